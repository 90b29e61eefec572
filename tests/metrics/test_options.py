"""Names, options, estimates and refusals."""

import functools

import numpy as np
import pytest
from scipy import sparse

import stnn
from stnn.metrics.estimates import Moments, moments_of
from stnn.metrics.table import fit_metric
from tests.engines import all_distances
from tests.metric_reference import CASES, reference
from tests.reference import distance_matrix

X = np.random.default_rng(0).random((50, 4))


@pytest.mark.parametrize(
    ("name", "aliases", "p"),
    [
        ("euclidean", "l2 minkowski p lp Euclidean", None),
        ("manhattan", "l1 cityblock taxicab minkowski", 1),
        ("chebyshev", "linf infinity minkowski", np.inf),
        ("minkowski", "lp p", 3),
        ("hamming", "matching", None),
    ],
)
def test_aliases_give_the_canonical_metric(name, aliases, p):
    assert {fit_metric(alias, p, None, X).name for alias in aliases.split()} == {name}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_options_make_the_same_metric_on_other_rows(case):
    rows = case.rows(60, 5)
    first = fit_metric(case.metric, case.p, case.options(5)["metric_params"], rows)
    again = fit_metric(first.name, first.options.get("p"), first.options, rows[:2] / 2)
    assert (again.name, again.distance, again.geometry) == (first.name, first.distance, first.geometry)
    np.testing.assert_array_equal(again.params, first.params)


def test_a_metric_keeps_its_own_copy_of_its_options():
    weights = np.ones(4)
    metric = fit_metric("minkowski", 3, {"w": weights}, X)
    weights[:] = 5
    assert (metric.options["w"] == 1).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metric": "nearest"}, "Unknown metric 'nearest'"),
        ({"metric": "nan_euclidean"}, "NaN"),
        ({"p": 3}, "metric='minkowski'"),
        *(({"metric": "minkowski", "p": p}, "above 0") for p in (0, -1, np.nan, "2", True)),
        ({"metric": "minkowski", "metric_params": {"w": [1, 1, -1, 1]}}, "negative.*column 2"),
        ({"metric": "minkowski", "metric_params": {"w": [1, 1]}}, "shape"),
        ({"metric": "minkowski", "metric_params": {"w": [1, 1, np.nan, 1]}}, "finite"),
        ({"metric": "cosine", "metric_params": {"V": 1}}, "no parameter 'V'"),
        ({"metric": "dice", "metric_params": {"V": 1}}, "does not accept"),
        ({"metric": "seuclidean", "metric_params": {"V": [1, 0, 1, 1]}}, "column 1"),
        ({"metric": "seuclidean", "metric_params": {"VI": np.eye(4)}}, "no parameter 'VI'"),
        ({"metric": "mahalanobis", "metric_params": {"VI": np.diag([1, -1, 1, 1])}}, "semi-definite"),
        ({"metric": "mahalanobis", "metric_params": {"V": np.ones((4, 4))}}, "singular"),
        ({"metric": "haversine"}, "2 columns"),
        ({"metric": "precomputed"}, "square"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        stnn.Index(X, **options)


@pytest.mark.parametrize(
    ("metric", "rows", "cause"),
    [
        ("seuclidean", np.column_stack([X, np.full(50, 0.1)]), "Column 4 of X is constant"),
        ("mahalanobis", np.column_stack([X, np.full(50, 0.1)]), "singular"),
        ("mahalanobis", np.column_stack([X, X[:, 0] - X[:, 1]]), "singular.*combination"),
        ("mahalanobis", X[:4], "singular.*5 rows"),
        ("mahalanobis", sparse.csr_array(X), "dense"),
        ("seuclidean", X[:1], "2 rows"),
        ("seuclidean", X * 1e200, "range of float64"),
        ("seuclidean", X * 1e-200, "range of float64"),
        ("hellinger", X * [1, 1, -1, 1], "negative.*row 0, column 2"),
        ("jensenshannon", sparse.csr_array(np.diag([1, 2, -3])), "negative.*row 2, column 2"),
        ("haversine", [[0, 0], [48.9, 2.4]], "row 1.*haversine_km"),
        ("haversine_km", [[139.7, 35.7]], "latitude first"),
    ],
)
def test_rows_outside_a_metrics_domain_are_rejected(metric, rows, cause):
    with pytest.raises(ValueError, match=cause):
        stnn.Index(rows, metric)


def test_queries_outside_a_metrics_domain_are_rejected():
    with pytest.raises(ValueError, match=r"Q has the negative value"):
        stnn.search(X, -X, 1, metric="hellinger")


def test_a_pole_in_float32_is_a_pole():
    poles = np.radians(np.array([[90, 0], [90, 120]], np.float32)).astype(np.float64)
    assert stnn.search(poles, k=1, metric="haversine").distances.max() < 1e-15


def test_a_singular_vi_ignores_its_null_directions():
    basis = np.random.default_rng(1).standard_normal((4, 2))
    distances = all_distances(X, X[:5] + 1, "mahalanobis", metric_params={"VI": basis @ basis.T})
    np.testing.assert_allclose(distances, distance_matrix(X @ basis, (X[:5] + 1) @ basis), rtol=1e-12)


def test_mahalanobis_ignores_the_units_of_the_columns():
    units = [1e-90, 1, 1e9, 1e90]
    expected = distance_matrix(X, X[:5], reference("mahalanobis", VI=np.linalg.inv(np.cov(X.T))))
    np.testing.assert_allclose(all_distances(X * units, X[:5] * units, "mahalanobis"), expected, rtol=1e-12)


@pytest.mark.parametrize("name", ["seuclidean", "mahalanobis"])
def test_estimates_combine_across_parts_at_any_offset(name):
    rows = np.random.default_rng(2).integers(0, 1000, (70_000, 3)) / 8
    expected = rows.var(axis=0, ddof=1) if name == "seuclidean" else np.linalg.inv(np.cov(rows.T))
    parts = [moments_of(name, part) for part in np.split(rows + 1e14, [1, 2, 60_000])]
    (estimate,) = functools.reduce(Moments.merge, parts).options().values()
    np.testing.assert_allclose(estimate, expected, rtol=1e-10)


def test_sparse_rows_give_the_dense_variances():
    rows = np.column_stack([X * (X > 0.6), 1e12 + np.arange(50)])
    dense, stored = (fit_metric("seuclidean", None, None, each).options["V"] for each in (rows, sparse.csr_array(rows)))
    np.testing.assert_allclose(stored, dense, rtol=1e-12)
