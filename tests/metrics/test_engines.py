"""Every metric on every dense engine, against the reference and against each other."""

import numpy as np
import pytest

from stnn.engines.brute import ExactScan
from stnn.engines.scan.screened import ScreenedScan
from stnn.engines.tree.engine import KdTree
from stnn.metrics.base import Space
from stnn.metrics.dense import points_of
from stnn.metrics.table import METRIC_NAMES
from tests.engines import all_distances, nearest, request_of, source_of, within
from tests.metric_reference import CASES
from tests.reference import assert_nearest, assert_same_bits, assert_within, hard_inputs

each_case = pytest.mark.parametrize("case", CASES, ids=str)


def bounding_engines(source):
    geometry = source.metric.geometry
    fits_tree = geometry is not None and geometry.space is not Space.INNER_PRODUCT
    return [ScreenedScan(source), *([KdTree(source)] if fits_tree else [])]


def assert_engines_agree(source, Q, k):
    exact = ExactScan(source)
    result = nearest(exact, request_of(Q), k)
    radii = result.distances[:, -1]
    hits = within(exact, request_of(Q, radii))
    assert (np.diff(hits.indptr) >= k).all()
    for engine in bounding_engines(source):
        assert_same_bits(nearest(engine, request_of(Q), k), result)
        assert_same_bits(within(engine, request_of(Q, radii)), hits)
    return result, hits


def in_domain(case, values):
    if case.values in ("radians", "degrees"):
        return np.clip(values[:, :2], [-1.5, -np.inf], [1.5, np.inf])
    return np.abs(values) if case.values == "non-negative" else values


def test_every_metric_has_a_case():
    assert {case.metric for case in CASES} == set(METRIC_NAMES)


@each_case
@pytest.mark.parametrize("width", [5, 21])
def test_engines_match_the_reference(case, width):
    X, Q = case.rows(1200, width), case.rows(15, width, seed=1)
    Q[0] = X[7] = X[700]
    result, hits = assert_engines_agree(source_of(X, **case.options(X.shape[1])), Q, 12)
    matrix = case.matrix(X, Q)
    assert_nearest(result, matrix, 12, atol=case.atol)
    assert_within(hits, matrix, result.distances[:, -1], atol=case.atol)


@each_case
def test_far_rows_match_the_reference_too(case):
    X, Q = case.rows(200, 40), case.rows(4, 40, seed=1)
    distances = all_distances(X, Q, **case.options(X.shape[1]))
    np.testing.assert_allclose(distances, case.matrix(X, Q), rtol=1e-12, atol=case.atol)


@each_case
def test_engines_agree_on_hard_inputs(case):
    for name, pair in hard_inputs(n=500, p=4, m=6).items():
        if case.metric in ("seuclidean", "mahalanobis") and name in ("all equal", "one huge outlier"):
            continue  # The covariance is singular.
        X, Q = (in_domain(case, each.astype(np.float64)) for each in pair)
        assert_engines_agree(source_of(X, **case.options(X.shape[1])), Q, 5)


@each_case
def test_engines_agree_on_queries_far_outside_the_rows(case):
    X = case.rows(400, 4)
    far = in_domain(case, 1e13 + np.random.default_rng(2).standard_normal((40, 4)))
    options = case.options(X.shape[1])
    if case.metric in ("seuclidean", "mahalanobis"):
        options["metric_params"] = source_of(X, **options).metric.options
    assert_engines_agree(source_of(np.vstack([X, far[5:]]), **options), far[:5], 5)


@each_case
@pytest.mark.parametrize(("offset", "spread"), [(0, 1), (1, 1e-9), (1e9, 1), (0, 1e-120), (0, 1e120)])
def test_points_lie_within_the_embedded_radius_of_their_distance(case, offset, spread):
    X = in_domain(case, offset + spread * case.rows(60, 7))
    metric = source_of(X, **case.options(X.shape[1])).metric
    if metric.geometry is None or metric.geometry.space is Space.INNER_PRODUCT:
        return
    points = points_of(metric.geometry, metric.params, X)
    order = {Space.EUCLIDEAN: 2, Space.MANHATTAN: 1, Space.CHEBYSHEV: np.inf}[metric.geometry.space]
    apart = np.linalg.norm(points[:8, None] - points, order, axis=2)
    distances = all_distances(X, X[:8], **case.options(X.shape[1]))
    assert (apart <= np.vectorize(lambda d: metric.geometry.reach(d, metric.params))(distances)).all()


@pytest.mark.parametrize(
    ("metric", "dtype"), [("correlation", np.float16), ("jaccard", np.bool_), ("manhattan", np.uint8)]
)
def test_narrow_dtypes_give_the_bits_of_float64(metric, dtype):
    values = np.random.default_rng(3).integers(0, 2 if dtype is np.bool_ else 256, (700, 37)).astype(dtype)
    X, Q = values[10:], values[:10]
    result, _ = assert_engines_agree(source_of(X, metric), Q, 6)
    assert_same_bits(result, nearest(ExactScan(source_of(X.astype(np.float64), metric)), request_of(Q), 6))
