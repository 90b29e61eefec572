"""The local outlier factor takes every tie, and duplicates do not distort it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

import stnn
from tests.tie_reference import get_outlier_factors

pytestmark = pytest.mark.filterwarnings("error")
WITH_DUPLICATES = np.array([5.0, 5, 5, 5, 6, 8, 11, 15, 90])[:, None]


def fit_with_duplicates(X, k, **options):
    with pytest.warns(UserWarning, match="Duplicate"):
        return stnn.LocalOutlierFactor(k, **options).fit(X)


@pytest.mark.parametrize(
    ("values", "k", "expected"),
    [
        ([0, 1, 3, 5, 9], 1, [1, 1, 3 / 2, 1, 2]),
        ([0, 10, 20, 30, 40], 3, [44 / 45, 44 / 45, 15 / 14, 44 / 45, 44 / 45]),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_every_tie_is_a_neighbor(values, k, expected, step):
    model = stnn.LocalOutlierFactor(k).fit(np.array(values)[::step, None])
    assert_allclose(-model.negative_outlier_factor_[::step], expected)


@pytest.mark.parametrize(("value_count", "k"), [(9, 8), (3, 45)], ids=["small ties", "large ties"])
def test_factors_follow_the_paper_in_any_row_order(value_count, k):
    rng = np.random.default_rng(0)
    X, Q = rng.integers(value_count, size=(700, 3)), rng.integers(-2, 2 * value_count, size=(200, 3)) / 2
    model, order = stnn.LocalOutlierFactor(k, novelty=True).fit(X), rng.permutation(len(X))
    factors = model.negative_outlier_factor_, model.score_samples(Q)
    assert_allclose(-np.concatenate(factors), np.concatenate(get_outlier_factors(cdist(X, X), cdist(Q, X), k)))
    assert_array_equal(model.fit(X[order]).negative_outlier_factor_, factors[0][order])
    assert_array_equal(model.score_samples(Q), factors[1])


def test_a_distant_outlier_is_not_reported_as_duplicates():
    assert stnn.LocalOutlierFactor(2).fit_predict([[0], [1], [2.5], [4.5], [1e9]]).tolist() == [1, 1, 1, 1, -1]


@pytest.mark.parametrize(
    ("convert", "metric"),
    [(np.asarray, "l2"), (sparse.csr_array, "l2"), (lambda rows: cdist(rows, WITH_DUPLICATES), "precomputed")],
)
def test_rows_near_duplicates_are_not_outliers(convert, metric):
    model = fit_with_duplicates(convert(WITH_DUPLICATES), 3, novelty=True, contamination=0.1, metric=metric)
    assert np.flatnonzero(model.predict() == -1).tolist() == [8]
    near, far = model.score_samples(convert([[5.01], [500]]))
    assert near == pytest.approx(-1)
    assert far < -20


@pytest.mark.parametrize("others", [[], [1e-9], [1.0] * 3, [1.0] * 19, [1.0] * 50 + [2.0] * 50])
def test_an_outlier_is_detected_among_any_number_of_duplicates(others):
    X = np.array([0.0] * 100 + others + [90])[:, None]
    factors = -fit_with_duplicates(X, 20).negative_outlier_factor_
    assert factors.argmax() == len(X) - 1
    assert factors[-1] > 5
    assert_array_equal(-fit_with_duplicates(X[::-1], 20).negative_outlier_factor_[::-1], factors)


def test_duplicates_inside_a_cluster_barely_change_its_factors():
    X = np.random.default_rng(0).normal(size=(300, 2))
    X[-1], X[1] = 8, X[0] + 1e-9
    factors = -fit_with_duplicates(np.vstack([X, np.repeat(X[:1], 40, 0)]), 20).negative_outlier_factor_
    assert factors.argmax() == 299
    assert_allclose(factors[:300], -stnn.LocalOutlierFactor(20).fit(X).negative_outlier_factor_, rtol=0.75)


def test_if_all_rows_are_equal_any_other_value_is_an_outlier():
    model = fit_with_duplicates(np.ones((9, 2)), 3, novelty=True)
    assert_allclose(model.negative_outlier_factor_, -1)
    assert model.predict([[1, 1], [1, 2]]).tolist() == [1, -1]
