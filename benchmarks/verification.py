"""Verifying results against float64 distances that are computed independently of stnn.

A full float64 scan of many queries would take longer than the benchmark. So a query's candidates are the rows that any
library returned, and for the first few queries every row. A result is wrong if it omits a candidate that is clearly
nearer than one of its rows, or clearly inside the radius. Ties may be broken in any way.
"""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from benchmarks.task import Problem, Task
from stnn.core.results import Array, Matrix

_TOLERANCE = 1e-11
_MAX_QUERIES = 200
_VALUES_TO_CHECK = 50_000_000
_BLOCK_VALUES = 1 << 18


def _compute_sparse_distances(metric: str, query: Matrix, rows: Matrix) -> Array:
    def sum_rows(matrix: Matrix) -> Array:
        return np.asarray(matrix.sum(axis=1)).ravel()

    repeated_query = query[np.zeros(rows.shape[0], np.int64)]
    if metric == "cosine":
        norms = np.sqrt(sum_rows(rows.power(2)) * query.power(2).sum())
        return 1 - sum_rows(rows.multiply(repeated_query)) / np.where(norms > 0, norms, 1)
    if metric == "jaccard":
        query_mask, row_mask = repeated_query != 0, rows != 0
        return sum_rows(query_mask != row_mask) / np.maximum(sum_rows(query_mask + row_mask), 1)
    power = {"manhattan": 1, "euclidean": 2}[metric]
    return sum_rows(abs(rows - repeated_query).power(power)) ** (1 / power)


def _compute_dense_distances(task: Task, Q: Array, X: Array) -> Array:
    if task.metric == "inner_product":
        return -Q @ X.T
    if task.metric == "haversine":
        haversines = np.sin((Q[:, None] - X) / 2) ** 2
        return 2 * np.arcsin(
            np.sqrt(haversines[..., 0] + np.outer(np.cos(Q[:, 0]), np.cos(X[:, 0])) * haversines[..., 1])
        )
    name = "cityblock" if task.metric == "manhattan" else task.metric
    return np.nan_to_num(cdist(Q, X, name, **({"p": task.p} if task.p else {})), nan=1.0)  # zero rows under cosine


def compute_distances(task: Task, Q: Matrix, X: Matrix) -> Array:
    """Return the distance from every query to every row."""
    Q = Q.astype(np.float64)
    if sparse.issparse(X):
        return np.array([_compute_sparse_distances(task.metric, query, X.astype(np.float64)) for query in Q])
    blocks = np.array_split(X, 1 + X.size // _BLOCK_VALUES)
    return np.hstack([_compute_dense_distances(task, Q, block.astype(np.float64)) for block in blocks])


def count_queries_to_check(task: Task, problem: Problem) -> int:
    if task.mask < 1 or task.group_size:
        return 0
    values_per_row = 32 + problem.X.size // problem.X.shape[0]
    return min(problem.queries.shape[0], _MAX_QUERIES, max(2, _VALUES_TO_CHECK // (task.k * values_per_row)))


def _is_wrong(task: Task, problem: Problem, returned_rows: Array, candidates: Array, row_distances: Array) -> bool:
    if len(np.unique(returned_rows)) < len(returned_rows) or not np.isin(returned_rows, candidates).all():
        return True
    returned_distances = np.sort(row_distances[np.searchsorted(candidates, returned_rows)])
    absolute_tolerance = 1e-14 if task.metric == "cosine" else 0.0  # the cancellation error of `1 - cos`
    if task.radius:
        margin = _TOLERANCE * problem.radius + absolute_tolerance
        missed = (row_distances < problem.radius - margin).sum() > (returned_distances < problem.radius - margin).sum()
        return bool(missed or (returned_distances > problem.radius + margin).any())
    expected = np.sort(row_distances)[: task.k + (problem.Q is None)]
    if sparse.issparse(problem.X) and task.metric == "cosine":
        # Sparse products omit the rows that share no feature with the query, which all tie.
        returned_distances = np.pad(
            returned_distances, (0, max(0, len(expected) - len(returned_distances))), constant_values=1.0
        )
    return len(returned_distances) != len(expected) or bool(
        (returned_distances > expected + _TOLERANCE * np.abs(expected) + absolute_tolerance).any()
    )


def compute_error_rates(task: Task, problem: Problem, results: dict[str, list[Array]]) -> dict[str, float]:
    """Return each library's fraction of wrong results, given the rows that it returned for the first queries."""
    X, Q = problem.X, problem.queries
    checked_count = max(map(len, results.values()), default=0)
    if not checked_count:
        return {}
    scanned_count = min(
        checked_count, max(1, _VALUES_TO_CHECK // (X.size * (20 if sparse.issparse(X) else 1) + 8 * X.shape[0]))
    )
    full_scans = compute_distances(task, Q[:scanned_count], X)
    errors: dict[str, list[bool]] = {name: [] for name, rows in results.items() if rows}
    for query in range(checked_count):
        returned = {name: rows[query] for name, rows in results.items() if query < len(rows)}
        if query < scanned_count:
            candidates, row_distances = np.arange(X.shape[0]), full_scans[query]
        else:
            candidates = np.unique(np.concatenate([[0], *returned.values()]).clip(0, X.shape[0] - 1))
            row_distances = compute_distances(task, Q[query : query + 1], X[candidates])[0]
        for name, returned_rows in returned.items():
            errors[name].append(_is_wrong(task, problem, returned_rows, candidates, row_distances))
    return {name: float(np.mean(flags)) for name, flags in errors.items()}
