"""Building the input arrays of a task from its data specification."""

import functools
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.downloads import REAL_DATASETS, load_real_rows
from benchmarks.generators import DENSE, SPARSE
from benchmarks.task import Data, Problem, Task
from benchmarks.verification import compute_distances
from stnn.core.results import Matrix
from stnn.study.samples import sample_darwin

_MAX_HITS = 20_000_000
_VALUES_FOR_RADIUS = 100_000_000


class UnavailableError(Exception):
    """A case cannot run on this machine."""


@functools.lru_cache(maxsize=1)
def load_data(data: Data, darwin: Path | None = None) -> Problem:
    """Load rows and queries in random order. `darwin` is the path of the DARWIN table."""
    rng = np.random.default_rng(data.seed)
    if data.name == "darwin":
        if darwin is None:
            raise UnavailableError("needs --darwin")
        split = sample_darwin(darwin).standardize()
        rows = slice(data.rows or None)
        return Problem(split.X[rows], split.Q[: data.queries] if data.queries else None, split.y[rows])
    if data.name in REAL_DATASETS:
        points = load_real_rows(data.name)
        points = points[rng.permutation(points.shape[0])[: data.rows + data.queries if data.rows else None]]
    else:
        points = (DENSE | SPARSE)[data.name](rng, data.rows + data.queries, data.width)
    X, Q = points[data.queries :], points[: data.queries]
    if data.name == "sorted_rows":
        X = X[np.argsort(-np.linalg.norm(X, axis=1) if data.seed % 2 else X[:, 0])]
    if data.name == "far_queries":
        Q = Q + 30 * rng.standard_normal(data.width)
    if scale := {"central_queries": 0.05, "off_subspace_queries": 3}.get(data.name):
        Q = scale * rng.standard_normal(Q.shape)
    return Problem(X, Q if data.queries else None)


def _cast(matrices: list[Matrix], dtype: np.dtype) -> list[Matrix]:
    """Cast `matrices` to `dtype`, with a common shift and scale if their values would not fit otherwise."""
    values = [matrix.data if sparse.issparse(matrix) else matrix for matrix in matrices]
    if dtype.kind == "b" and not sparse.issparse(matrices[0]):
        threshold = matrices[0].mean()
        return [matrix > threshold for matrix in matrices]
    if dtype.kind in "iu" and values[0].dtype.kind == "f":
        low = 0.0 if sparse.issparse(matrices[0]) else min(item.min() for item in values)
        scale = min(np.iinfo(dtype).max, 1 << 20) / (max(item.max() for item in values) - low or 1)
        matrices = [(matrix - low) * scale for matrix in matrices]
    if dtype == np.float16:
        matrices = [matrix.clip(-60_000, 60_000) if matrix.dtype.kind == "f" else matrix for matrix in matrices]
    return [matrix.astype(dtype, copy=False) for matrix in matrices]


def _add_radius(task: Task, problem: Problem) -> Problem:
    """Add a radius that contains k rows on average. If ties make it contain far more, keep fewer queries."""
    X, Q = problem.X, problem.queries
    sample_size = min(Q.shape[0], 64, max(4, _VALUES_FOR_RADIUS // (X.size * (20 if sparse.issparse(X) else 1))))
    sample_distances = compute_distances(task, Q[:sample_size], X).ravel()
    rank = min(task.k * sample_size, sample_distances.size) - 1
    # Slightly larger, since some peers exclude rows at exactly the radius.
    radius = float(np.partition(sample_distances, rank)[rank]) * (1 + 1e-4) + 1e-12
    max_queries = max(1, int(_MAX_HITS * sample_size / (sample_distances <= radius).sum()))
    return problem._replace(Q=Q[:max_queries] if max_queries < Q.shape[0] else problem.Q, radius=radius)


def make_problem(task: Task, darwin: Path | None = None) -> Problem:
    loaded = load_data(task.data, darwin)
    matrices = [matrix for matrix in (loaded.X, loaded.Q) if matrix is not None]
    if task.metric == "haversine":
        matrices = [np.radians(matrix) for matrix in matrices]
    X, Q, *_ = *_cast(matrices, np.dtype(task.dtype)), None
    problem = Problem(X, Q, np.random.default_rng(1).integers(task.classes, size=X.shape[0]))
    return _add_radius(task, problem) if task.radius else problem
