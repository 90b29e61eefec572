"""Callables, SciPy's other metrics and precomputed distances."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import DistanceMetric

import stnn
from stnn.engines.pairwise import PairwiseEngine
from stnn.filters import Filter
from tests.engines import nearest, request_of, source_of, within
from tests.reference import assert_nearest, assert_within

X, Q = np.split(np.random.default_rng(0).integers(0, 4, (330, 12)).astype(float), [300])
W = np.arange(1.0, 13)


def scaled_gap(a, b, factor):
    return factor * abs(a - b).sum()


@pytest.mark.parametrize(
    ("metric", "params", "matrix"),
    [
        (scaled_gap, {"factor": 2}, 2 * cdist(Q, X, "cityblock")),
        ("dice", None, cdist(Q > 0, X > 0, "dice")),
        ("cosine", {"w": W}, cdist(Q, X, "cosine", w=W)),
        (DistanceMetric.get_metric("chebyshev"), None, cdist(Q, X, "chebyshev")),
    ],
)
def test_python_metrics_match_their_own_matrix(metric, params, matrix):
    index, radius = stnn.Index(X, metric, metric_params=params), np.median(matrix)
    assert_nearest(index.search(Q, 60), matrix, 60)
    assert_within(index.search_radius(Q, radius), matrix, radius)


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("scale", [1e-300, 1e-90, 1e90, 1e300])
def test_weighted_angles_are_right_at_any_scale(metric, scale):
    rows, weights = np.random.default_rng(2).standard_normal((40, 12)), W - 1
    scaled = rows * scale
    scaled[:, 0] = 1e200  # has no weight
    result = stnn.search(scaled[5:], scaled[:5], 4, metric=metric, metric_params={"w": weights})
    assert_nearest(result, cdist(rows[:5], rows[5:], metric, w=weights), 4)


def test_weighted_squares_that_underflow_are_rejected():
    options = {"metric": "sqeuclidean", "metric_params": {"w": [1, 0]}}
    assert stnn.search([[1.0, 5], [3, 0]], [[1.0, 1e200]], 2, **options).distances.tolist() == [[0, 4]]
    with pytest.raises(ValueError, match="float64"):
        stnn.search([[2e-170, 0], [1e-170, 0]], [[0.0, 0]], 1, **options)


def test_a_callable_gets_sparse_rows_and_cannot_edit_the_index():
    def vandal(a, b):
        total = abs(a - b).sum()
        (b.data if sparse.issparse(b) else b)[:] = 0
        return total

    for form in (np.array, sparse.csr_array):
        index = stnn.Index(form(X[:20]), vandal)
        for _ in range(2):
            assert_nearest(index.search(form(Q[:1]), 3), cdist(Q[:1], X[:20], "cityblock"), 3)


def test_rows_span_several_blocks():
    rows = np.random.default_rng(1).random((9000, 30)) < 0.5
    matrix = cdist(rows[:70], rows, "russellrao")
    assert_nearest(stnn.search(rows, rows[:70], 7, metric="russellrao"), matrix, 7)
    assert_within(stnn.Index(rows, "russellrao").search_radius(rows[:70], 0.6), matrix, 0.6)


def test_nan_is_rejected_with_its_location():
    with pytest.raises(ValueError, match="NaN for query 0 and row 1"):
        stnn.search([[1.0], [2.0]], [[0.0]], 1, metric=lambda a, b: np.nan if b[0] == 2 else 1)


def test_precomputed_distances_obey_filters_and_limits():
    square, matrix = cdist(X, X, "cityblock"), cdist(Q, X, "cityblock")
    allowed, groups = np.arange(300) % 3 > 0, np.arange(300) % 2
    request = request_of(matrix, 9, Filter(allowed, groups, groups[:30].copy(), True))
    true_distances = np.where(allowed & (groups == groups[:30, None]) & (matrix <= 9), matrix, np.nan)
    engine = PairwiseEngine(source_of(square, "precomputed"))
    assert_nearest(nearest(engine, request, 8), true_distances, 8)
    assert_within(within(engine, request), true_distances, 9)
    assert_nearest(stnn.Index(square, "precomputed").search(k=4), square + np.diag(np.full(300, np.nan)), 4)
    with pytest.raises(ValueError, match="Negative values"):
        stnn.search(square, -matrix, 1, metric="precomputed")


def test_a_graph_offers_only_its_stored_entries_zeros_included():
    graph = sparse.csr_array(([3.0, 0, 0, 2, 3, 2], [2, 1, 0, 2, 0, 1], [0, 2, 4, 6]), shape=(3, 3))
    engine = PairwiseEngine(source_of(graph, "precomputed"))
    true_distances = np.array([[np.nan, 0, 3], [0, np.nan, 2], [3, 2, np.nan]])
    assert_nearest(nearest(engine, request_of(graph), 2), true_distances, 2)
    assert_within(within(engine, request_of(graph, 2)), true_distances, 2)
    with pytest.raises(ValueError, match="row 0 of the precomputed graph has only 2"):
        nearest(engine, request_of(graph), 3)
