"""The plain float64 search that every engine must match, and the hard inputs to match it on."""

import numpy as np

from stnn import NO_ROW


def euclidean(q, X):
    differences = X - q
    scale = 2.0 ** np.frexp(np.abs(differences).max(axis=1))[1].clip(max=1023)
    return np.sqrt(((differences / scale[:, None]) ** 2).sum(axis=1)) * scale


def sqeuclidean(q, X):
    return ((X - q) ** 2).sum(axis=1)


def cosine(q, X):
    rows = np.vstack([q, X])
    lengths = euclidean(0.0, rows)
    units = rows / np.where(lengths > 0, lengths, 1)[:, None]
    return np.where((lengths[0] > 0) & (lengths[1:] > 0), sqeuclidean(units[0], units[1:]) / 2, 1.0)


DISTANCES = {"euclidean": euclidean, "sqeuclidean": sqeuclidean, "cosine": cosine}


def distance_matrix(X, Q=None, metric="euclidean"):
    """NaN marks a row that a query may not return. `metric` is a name above, or such a function."""
    distance = DISTANCES.get(metric, metric)
    X = np.asarray(X, np.float64)
    queries = X if Q is None else np.asarray(Q, np.float64)
    matrix = np.array([distance(q, X) for q in queries]).reshape(len(queries), len(X))
    if Q is None:
        np.fill_diagonal(matrix, np.nan)
    return matrix


def _assert_first_rows(distances, rows, true_distances, rtol, atol):
    """The rows are the nearest, in order. Only rows that differ by mere rounding may change places."""
    expected = np.argsort(true_distances, kind="stable")[: len(rows)]
    assert len(set(rows.tolist())) == len(rows)
    assert not np.isnan(true_distances[rows]).any()
    np.testing.assert_allclose(distances, true_distances[rows], rtol=rtol, atol=atol)
    np.testing.assert_allclose(distances, true_distances[expected], rtol=rtol, atol=atol)
    assert (np.lexsort((rows, distances)) == np.arange(len(rows))).all()
    small_integers = (distances == np.round(distances)).all() and (np.abs(distances) < 2**26).all()
    if small_integers and (distances == true_distances[rows]).all() and not atol:
        np.testing.assert_array_equal(rows, expected)


def assert_nearest(result, matrix, k, rtol=1e-12, atol=0.0):
    distances, indices = result
    assert distances.shape == indices.shape == (len(matrix), k)
    assert (distances.dtype, indices.dtype) == (np.float64, np.int64)
    for query, true_distances in enumerate(matrix):
        count = min(k, int((~np.isnan(true_distances)).sum()))
        assert (indices[query, count:] == NO_ROW).all()
        assert (distances[query, count:] == np.inf).all()
        _assert_first_rows(distances[query, :count], indices[query, :count], true_distances, rtol, atol)


def assert_within(hits, matrix, radius, rtol=1e-12, atol=0.0):
    assert hits.indptr.shape == (len(matrix) + 1,)
    assert hits.indptr[-1] == len(hits.indices) == len(hits.distances)
    for query, (true_distances, limit) in enumerate(zip(matrix, np.broadcast_to(radius, len(matrix)), strict=True)):
        span = slice(*hits.indptr[query : query + 2])
        margin = rtol * abs(limit) + atol if np.isfinite(limit) else 0
        assert (
            (true_distances < limit - margin).sum()
            <= span.stop - span.start
            <= (true_distances <= limit + margin).sum()
        )
        assert (hits.distances[span] <= limit).all()
        _assert_first_rows(hits.distances[span], hits.indices[span], true_distances, rtol, atol)


def assert_same_bits(result, expected):
    for actual, reference in zip(result, expected, strict=True):
        np.testing.assert_array_equal(actual, reference)


def hard_inputs(n=1500, p=20, m=30, seed=0):
    """{name: (X, Q)} on which popular libraries return wrong neighbors."""
    rng = np.random.default_rng(seed)

    def normal():
        return rng.standard_normal((n + m, p))

    def sides():
        return rng.choice([-1000.0, 1000.0], (n + m, 1))

    outlier, zeros, near = normal(), normal(), normal() * 1e-3
    outlier[m + n // 2] = 1e30
    zeros[::7] = 0
    near[m:] = normal()[m:]
    near[m:] = near[m:][np.argsort(-np.linalg.norm(near[m:], axis=1))]
    sets = {
        "float32 at an offset": (normal() + 1000).astype(np.float32),
        "two tight clusters": (normal() * 0.01 + sides()).astype(np.float32),
        "unix time column": np.column_stack([normal(), 1.7e9 + rng.integers(0, 3, n + m) * 86400.0]),
        "near duplicates": 1 + normal() * 1e-7,
        "huge": (normal() * 1e20).astype(np.float32),
        "tiny": (normal() * 1e-24).astype(np.float32),
        "integer grid": rng.integers(0, 3, (n + m, p)),
        "12 copies": rng.permutation(np.repeat(normal(), 12, axis=0)[: n + m]),
        "all equal": np.full((n + m, p), 0.1),
        "sorted by distance": near,
        "one huge outlier": outlier,
        "zero rows": zeros,
    }
    return {name: (rows[m:], rows[:m]) for name, rows in sets.items()}
