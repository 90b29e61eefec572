"""The CV classes give the scores that refitting for every setting would."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.metrics import r2_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
)

import stnn
from stnn.estimators import supervised
from stnn.prediction import curve

RNG = np.random.default_rng(0)
X = RNG.random((60, 3))
TARGET = X[:, 0] + RNG.normal(0, 0.2, 60)
LABEL = np.array(["low", "mid", "high"])[np.digitize(TARGET, [0.35, 0.65])]
GROUPS = np.arange(60) // 6
BOOTSTRAP = [(train := RNG.integers(0, 60, 60), np.setdiff1d(np.arange(60), train))]
MORE_HELD_OUT_THAN_ROWS = [(np.arange(40), np.arange(40, 60).repeat(4))]
GRID = {
    "n_neighbors": [1, 4, 9],
    "weights": ["uniform", "distance", lambda distances: 1.1 - distances / distances.max()],
}


@pytest.mark.parametrize(
    ("kind", "y", "cv", "scoring"),
    [
        ("Classifier", LABEL, 3, None),
        ("Classifier", LABEL, ShuffleSplit(2, random_state=0), "f1_macro"),
        ("Classifier", LABEL, 2, "neg_log_loss"),
        ("Classifier", LABEL, BOOTSTRAP, "accuracy"),
        ("Classifier", X[:, :2] > 0.5, 2, None),
        ("Regressor", TARGET, TimeSeriesSplit(3), None),
        ("Regressor", TARGET, BOOTSTRAP, "neg_mean_absolute_error"),
        ("Regressor", TARGET, MORE_HELD_OUT_THAN_ROWS, "r2"),
        ("Regressor", TARGET, MORE_HELD_OUT_THAN_ROWS, "neg_median_absolute_error"),
        ("Regressor", TARGET, 2, lambda model, rows, y: -np.abs(model.predict(rows) - y).max()),
        ("Regressor", np.column_stack([TARGET, X[:, 1], np.zeros(60)]), 2, "r2"),
        ("Regressor", X[:, :2], 2, "neg_root_mean_squared_error"),
        ("Regressor", X[:, :2], 2, "neg_mean_squared_error"),
    ],
)
def test_results_are_those_of_a_grid_search(kind, y, cv, scoring):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    ours = getattr(stnn, f"KNeighbors{kind}CV")(**GRID, cv=cv, scoring=scoring).fit(frame, y)
    theirs = GridSearchCV(getattr(neighbors, f"KNeighbors{kind}")(), GRID, cv=cv, scoring=scoring).fit(frame, y)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for column in ("split0_test_score", "mean_test_score", "std_test_score"):
        assert_allclose(ours.cv_results_[column], theirs.cv_results_[column], atol=1e-12)
    assert ours.best_params_ == theirs.best_params_
    assert ours.cv_results_["params"][ours.cv_results_["rank_test_score"].argmin()] == ours.best_params_
    compare = assert_allclose if kind == "Regressor" else assert_array_equal
    compare(ours.predict(frame / 2), theirs.predict(frame / 2))


@pytest.mark.parametrize(
    ("cv", "groups", "splitter"),
    [(None, None, LeaveOneOut()), (LeaveOneOut(), None, LeaveOneOut()), (None, GROUPS, LeaveOneGroupOut())],
)
def test_leave_one_out_scores_all_predictions_together(cv, groups, splitter):
    model = stnn.KNeighborsRegressorCV([5], weights="distance", cv=cv).fit(X, TARGET, groups=groups)
    reference = neighbors.KNeighborsRegressor(5, weights="distance")
    predictions = cross_val_predict(reference, X, TARGET, groups=groups, cv=splitter)
    assert model.best_score_ == pytest.approx(r2_score(TARGET, predictions))


@pytest.mark.parametrize("cv", [None, 3, GroupKFold(3)])
def test_groups_keep_repeated_visits_from_predicting_each_other(cv):
    patients = np.tile(np.arange(60), 3)
    rows, noise = X[patients], (np.arange(60) % 2)[patients]
    assert stnn.KNeighborsClassifierCV(2).fit(rows, noise).best_score_ == 1
    assert stnn.KNeighborsClassifierCV(2, cv=cv).fit(rows, noise, groups=patients).best_score_ < 0.7


@pytest.mark.parametrize("scoring", ["r2", "explained_variance"])
def test_sample_weight_counts_in_votes_and_in_scores(scoring):
    weights, grid = np.arange(60) % 4, {"n_neighbors": [2, 5], "weights": ["distance"]}
    ours = stnn.KNeighborsRegressorCV(**grid, cv=3, scoring=scoring).fit(X, TARGET, weights)
    refit = GridSearchCV(stnn.KNeighborsRegressor(), grid, cv=3, scoring=scoring).fit(X, TARGET, sample_weight=weights)
    assert_allclose(ours.curve_.scores[:, 0], refit.cv_results_["mean_test_score"])


def test_the_curve_is_the_same_for_every_form_of_the_rows(monkeypatch):
    expected = stnn.KNeighborsClassifierCV(8, cv=3).fit(X, LABEL).curve_.scores
    monkeypatch.setattr(curve, "_PREDICTIONS_PER_TASK", 50)
    for rows, metric in [(X.tolist(), "l2"), (sparse.coo_array(X), "l2"), (cdist(X, X), "precomputed")]:
        assert_allclose(stnn.KNeighborsClassifierCV(8, cv=3, metric=metric).fit(rows, LABEL).curve_.scores, expected)


@pytest.mark.parametrize(
    ("cv", "groups", "max_count"), [(None, None, 59), (None, GROUPS, 54), (TimeSeriesSplit(5), None, 10)]
)
def test_k_is_capped_by_the_available_rows(cv, groups, max_count):
    model = stnn.KNeighborsRegressorCV(100, cv=cv).fit(X, TARGET, groups=groups)
    assert_array_equal(model.curve_.ks, np.arange(1, max_count + 1))
    with pytest.raises(ValueError, match=f"only {max_count} rows"):
        model.set_params(n_neighbors=[1, max_count + 1]).fit(X, TARGET, groups=groups)


@pytest.mark.parametrize("cv", [None, 3, BOOTSTRAP])
@pytest.mark.parametrize(("kind", "y"), [(stnn.KNeighborsClassifierCV, LABEL), (stnn.KNeighborsRegressorCV, TARGET)])
def test_scoring_in_batches_changes_no_score(monkeypatch, kind, y, cv):
    def scores():
        return kind(100, cv=cv).fit(X, y, np.arange(60) % 4, groups=np.minimum(GROUPS, 7)).curve_.scores

    expected = scores()
    monkeypatch.setattr(supervised, "NEIGHBORS_PER_BATCH", 300)
    assert_allclose(scores(), expected, atol=1e-12)


def test_a_scorer_cannot_search_the_held_out_rows():
    with pytest.raises(ValueError, match="X object that it received"):
        stnn.KNeighborsRegressorCV(scoring=lambda model, rows, y: model.score(rows + 0, y)).fit(X, TARGET)


def test_the_plot_shows_each_weighting_and_the_best_setting():
    model = stnn.KNeighborsClassifierCV(10).fit(X, LABEL)
    uniform, distance, best = model.plot(Figure().subplots()).lines
    assert_array_equal(np.column_stack([uniform.get_ydata(), distance.get_ydata()]), model.curve_.scores)
    assert best.get_xydata().tolist() == [[model.n_neighbors_, model.best_score_]]
