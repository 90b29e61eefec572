"""Votes, means and outlier scores, against scikit-learn where distances do not tie and by hand where they do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors

import stnn
from stnn.estimators import supervised
from stnn.prediction.labels import Labels
from stnn.prediction.votes import average, vote_with_probabilities
from stnn.prediction.weights import weigh_neighbors

RNG = np.random.default_rng(0)
X, Q = RNG.random((200, 4)), RNG.random((40, 4))
CLASSES = RNG.integers(0, 4, 200)
LABELS = {
    "integers": CLASSES,
    "negative": CLASSES * 10**12 - 5,
    "floats": CLASSES * 2.0,
    "bools": CLASSES > 1,
    "strings": np.array(["pear", "fig", "apple", "kiwi"])[CLASSES],
    "objects": np.array(["pear", "fig", "apple", "kiwi"], object)[CLASSES],
    "two columns": np.column_stack([CLASSES, RNG.integers(5, 8, 200)]),
}
WEIGHTS = ["uniform", None, "distance", lambda distances: 1 / (0.1 + distances**2)]
SIZES = {"KNeighbors": 7, "RadiusNeighbors": 0.6}
LINE = [[0.0], [1.0], [2.0], [3.0]]


def create_both_estimators(name, *arguments, **options):
    return (getattr(module, name)(*arguments, **options) for module in (stnn, neighbors))


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("family", SIZES)
def test_classifiers_agree_with_scikit_learn(family, labels, weights):
    ours, theirs = (
        m.fit(X, LABELS[labels]) for m in create_both_estimators(f"{family}Classifier", SIZES[family], weights=weights)
    )
    for queries in (Q, None):
        assert_array_equal(ours.predict(queries), theirs.predict(queries), strict=True)
        assert_allclose(np.column_stack(ours.predict_proba(queries)), np.column_stack(theirs.predict_proba(queries)))


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("shape", [(200,), (200, 1), (200, 3)])
@pytest.mark.parametrize("family", SIZES)
def test_regressors_agree_with_scikit_learn(family, shape, weights):
    y = np.random.default_rng(1).normal(size=shape)
    ours, theirs = (m.fit(X, y) for m in create_both_estimators(f"{family}Regressor", SIZES[family], weights=weights))
    for queries in (Q, None):
        assert_allclose(ours.predict(queries), theirs.predict(queries), strict=True)
    assert ours.score(None, y) == pytest.approx(theirs.score(None, y))


@pytest.mark.parametrize(
    "options",
    [
        {"p": 1},
        {"p": 3, "metric_params": {"w": [1, 2, 0, 4]}},
        {"p": None, "metric_params": {"p": 1.5}},
        {"metric": "cosine", "p": 7},
        {"metric": "seuclidean", "metric_params": {"V": np.arange(1.0, 5)}},
        {"metric": lambda a, b, power: np.abs(a - b).sum() ** power, "metric_params": {"power": 0.5}},
    ],
)
def test_metric_options_mean_what_they_do_in_scikit_learn(options):
    ours, theirs = (
        m.fit(X, X[:, 0]) for m in create_both_estimators("KNeighborsRegressor", weights="distance", **options)
    )
    assert_allclose(ours.predict(Q), theirs.predict(Q))


def test_sparse_and_precomputed_input_predict_as_dense_rows_do():
    expected = stnn.KNeighborsClassifier(weights="distance").fit(X, CLASSES).predict_proba(Q)
    graph = stnn.KNeighborsTransformer().fit(X)
    for metric, rows, queries in [
        ("euclidean", sparse.csr_array(X), sparse.coo_matrix(Q)),
        ("precomputed", cdist(X, X), cdist(Q, X)),
        ("precomputed", graph.transform(X), graph.transform(Q)),
        ("precomputed", graph.transform(X), cdist(Q, X)),
        ("precomputed", cdist(X, X), graph.transform(Q)),
    ]:
        model = stnn.KNeighborsClassifier(weights="distance", metric=metric).fit(rows, CLASSES)
        assert_allclose(model.predict_proba(queries), expected)


def test_a_tied_vote_goes_to_the_first_class():
    assert stnn.KNeighborsClassifier(4).fit(LINE, ["c", "b", "c", "b"]).predict([[0]]) == ["b"]


@pytest.mark.parametrize("weights", ["distance", lambda distances: np.where(distances > 0, 1.0, np.inf)])
def test_rows_at_distance_zero_take_all_the_weight(weights):
    model = stnn.KNeighborsRegressor(3, weights=weights).fit([[0], [0], [1]], [1, 5, 100], sample_weight=[3, 1, 50])
    assert model.predict([[0]]) == [2]


@pytest.mark.parametrize("scale", [1e-310, 1e300])
def test_distance_weights_are_scale_invariant(scale):
    model = stnn.KNeighborsRegressor(2, weights="distance").fit([[scale], [3 * scale]], [0, 4e20])
    assert_allclose(model.predict([[0]]), [1e20])


@pytest.mark.parametrize("scale", [1, 1e308 / 3])
def test_sample_weight_multiplies_votes_and_zero_removes_a_row(scale):
    model = stnn.KNeighborsClassifier(3).fit(LINE, ["a", "b", "c", "c"], np.array([0, 3, 1, 1]) * scale)
    assert_array_equal(model.kneighbors([[0]])[1], [[1, 2, 3]])
    assert_allclose(model.predict_proba([[0]]), [[0, 0.6, 0.4]])
    assert model.predict([[0]], where=np.array([True, False, True, True])) == ["c"]
    with pytest.raises(ValueError, match=r"only 3 rows.*zero weight"):
        model.kneighbors([[0]], 4)


def test_filters_restrict_the_voting_rows():
    model = stnn.KNeighborsRegressor(2).fit(LINE, [1, 2, 4, 8], groups=["x", "x", "y", "y"])
    assert_array_equal(model.predict(None, match="other"), [6, 6, 1.5, 1.5])
    assert_array_equal(model.predict([[0]], query_groups=["y"], match="same"), [6])
    with pytest.warns(UserWarning, match="no neighbors"):
        assert_array_equal(model.predict([[0], [9]], max_distance=0.5), [1, np.nan])
    with pytest.raises(ValueError, match="row 1"):
        stnn.KNeighborsClassifier(2).fit(LINE, [0, 0, 1, 1]).predict([[0], [9]], max_distance=0.5)


def test_queries_outside_every_radius_get_the_outlier_label():
    y, queries = ["a", "b", "b", "c"], [[0], [9]]
    with pytest.raises(ValueError, match="larger radius"):
        stnn.RadiusNeighborsClassifier(0.5).fit(LINE, y).predict(queries)
    model = stnn.RadiusNeighborsClassifier(0.5, outlier_label="most_frequent")
    assert_array_equal(model.fit(LINE, y).predict_proba(queries), [[1, 0, 0], [0, 1, 0]])
    assert_array_equal(model.fit(LINE, y, [1, 1, 1, 5]).predict(queries), ["a", "c"])
    model.set_params(outlier_label="unknown").fit(LINE, y)
    assert_array_equal(model.predict(queries), ["a", "unknown"])
    with pytest.warns(UserWarning, match="not among the classes"):
        assert_array_equal(model.predict_proba(queries), [[1, 0, 0], [0, 0, 0]])


@pytest.mark.parametrize(("y", "label"), [(list("abab"), -1), ([0, 1, 0, 1], "x"), (np.uint8([0, 1, 0, 1]), -1)])
def test_an_outlier_label_of_incompatible_dtype_is_rejected(y, label):
    with pytest.raises(TypeError, match="outlier_label"):
        stnn.RadiusNeighborsClassifier(outlier_label=label).fit(LINE, y)


def test_batches_of_queries_leave_predictions_unchanged(monkeypatch):
    model = stnn.KNeighborsClassifier(weights="distance").fit(X, LABELS["two columns"])
    labels, probabilities = model.predict(None), model.predict_proba(Q)
    monkeypatch.setattr(supervised, "NEIGHBORS_PER_BATCH", 35)
    assert_array_equal(model.predict(None), labels)
    assert_array_equal(np.hstack(model.predict_proba(Q)), np.hstack(probabilities))
    assert model.predict(Q[:0]).shape == (0, 2)


@pytest.mark.parametrize("dtype", [np.int16, np.uint64, float, "U6", ">U3", object])
@pytest.mark.parametrize("classes", [3, 30_000])
def test_labels_are_encoded_as_unique_would(dtype, classes):
    y = np.random.default_rng(3).integers(classes, size=(25_000, 2)).astype(dtype)[:, 0]
    for ours, expected in zip(Labels.encode(y), np.unique(y, return_inverse=True), strict=True):
        assert_array_equal(ours, expected)


def test_threads_share_the_votes_of_many_classes():
    rng = np.random.default_rng(2)
    result = stnn.Neighbors(np.sort(rng.random((3000, 50))), rng.integers(0, 5000, (3000, 50)))
    y = rng.permutation(5000) % 1000
    expected = np.zeros((3000, 1000))
    np.add.at(expected, (np.arange(3000)[:, None], y[result.indices]), 1)
    winners, probabilities = vote_with_probabilities(weigh_neighbors(result), Labels.encode(y), n_jobs=3)
    assert_array_equal(winners, expected.argmax(axis=1))
    assert_array_equal(probabilities, expected / 50)
    assert_allclose(average(weigh_neighbors(result), y, n_jobs=3), y[result.indices].mean(axis=1))


@pytest.mark.parametrize("contamination", ["auto", 0.1])
def test_outlier_scores_agree_with_scikit_learn(contamination):
    ours, theirs = create_both_estimators("LocalOutlierFactor", 6, contamination=contamination)
    assert_array_equal(ours.fit_predict(X), theirs.fit_predict(X))
    assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_)
    assert not hasattr(ours, "predict")
    ours, theirs = (model.set_params(novelty=True).fit(X) for model in (ours, theirs))
    assert_allclose(ours.decision_function(2 * Q), theirs.decision_function(2 * Q))
    assert_array_equal(ours.predict(2 * Q), theirs.predict(2 * Q))


@pytest.mark.parametrize("scale", [1e-24, 1e150])
def test_outlier_scores_are_scale_invariant(scale):
    plain, scaled = (stnn.LocalOutlierFactor().fit(rows).negative_outlier_factor_ for rows in (X, X * scale))
    assert_allclose(scaled, plain, rtol=1e-6)
