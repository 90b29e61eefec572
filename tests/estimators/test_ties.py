"""Predictions do not depend on the row order: the rows at the k-th distance share the weight that is left."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV

import stnn
from stnn.estimators import supervised
from stnn.prediction import duplicates, neighborhood_search, tie_search
from stnn.prediction.exact_sums import decode_values, encode_values
from stnn.prediction.neighborhood_search import NeighborhoodSearch
from stnn.prediction.summands import TargetSummands
from stnn.validation import rows as input_rows
from tests.tie_reference import get_means, get_probabilities, get_vote_weights

RNG = np.random.default_rng(0)
ROW_COUNT = 600
TABLES = {
    "small ties": RNG.integers(0, 6, (ROW_COUNT, 3)).astype(float),
    # Large enough sets of duplicates to be merged, beside small sets and single rows.
    "large ties": np.where(RNG.random((ROW_COUNT, 1)) < 0.8, 1, RNG.integers(1, 4, (ROW_COUNT, 3)))
    * RNG.integers(0, 2, (ROW_COUNT, 3)).astype(float),
}
QUERIES = RNG.integers(0, 5, (200, 3)) / 2
LABELS, TARGETS = RNG.integers(0, 3, (ROW_COUNT, 2)), RNG.normal(size=(ROW_COUNT, 2))
SAMPLE_WEIGHT = RNG.integers(0, 8, ROW_COUNT) / 10
GROUPS, QUERY_GROUPS = RNG.integers(0, 4, ROW_COUNT), RNG.integers(0, 4, len(QUERIES))
NOT_SELF = ~np.eye(ROW_COUNT, dtype=bool)
each_table = pytest.mark.parametrize("X", TABLES.values(), ids=TABLES)


def weigh_by_rank(distances):
    return 1 / np.arange(1, distances.shape[1] + 1) / (1 + distances)


def test_equal_rows_vote_in_proportion_to_their_labels():
    for y in (["no"] * 3 + ["yes"] * 7, ["yes"] * 7 + ["no"] * 3):
        model = stnn.KNeighborsClassifier(3).fit(np.zeros((10, 1)), y)
        assert model.predict_proba([[0]]).tolist() == [[0.3, 0.7]]
        assert model.kneighbors([[0]])[1].tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("weights", ["uniform", weigh_by_rank])
def test_a_prediction_is_the_mean_over_all_row_orders(weights):
    distances, y = np.array([1.0, 1, 2, 2, 2, 3]), np.array([1.0, 2, 4, 8, 16, 32])
    slot_weights = weights(distances[None, :4])[0] if callable(weights) else None
    orders = (np.array(order) for order in itertools.permutations(range(6)))
    votes = [np.average(y[order[distances[order].argsort(stable=True)[:4]]], weights=slot_weights) for order in orders]
    model = stnn.KNeighborsRegressor(4, weights=weights).fit(distances[:, None], y)
    assert_allclose(model.predict([[0]]), np.mean(votes))


@each_table
@pytest.mark.parametrize("weights", ["uniform", "distance", weigh_by_rank])
@pytest.mark.parametrize("match", [None, "same", "other"])
@pytest.mark.parametrize("sample_weight", [None, SAMPLE_WEIGHT], ids=["unweighted", "weighted"])
def test_predictions_follow_the_definition(X, weights, match, sample_weight):
    row_weights, names = np.ones(ROW_COUNT) if sample_weight is None else sample_weight, np.array(list("abcd"))
    classifier = stnn.KNeighborsClassifier(7, weights=weights).fit(X, LABELS, sample_weight, groups=names[GROUPS])
    regressor = stnn.KNeighborsRegressor(7, weights=weights).fit(X, TARGETS, sample_weight, groups=names[GROUPS])
    for Q, groups in [(QUERIES, QUERY_GROUPS), (None, None), (None, GROUPS[::-1])]:
        options = {"match": match, "query_groups": None if groups is None else names[groups].tolist()} if match else {}
        allowed = (row_weights > 0) & (NOT_SELF if Q is None else True)
        if match:
            allowed = allowed & (((GROUPS if groups is None else groups)[:, None] == GROUPS) == (match == "same"))
        votes = get_vote_weights(cdist(X if Q is None else Q, X), 7, weights, allowed) * row_weights
        assert_allclose(regressor.predict(Q, **options), get_means(votes, TARGETS), atol=1e-12)
        for output, probabilities in enumerate(classifier.predict_proba(Q, **options)):
            assert_allclose(probabilities, get_probabilities(votes, LABELS[:, output]), atol=1e-12)
            predicted = classifier.predict(Q, **options)[:, output]
            assert_array_equal(probabilities[np.arange(len(probabilities)), predicted], probabilities.max(axis=1))


@each_table
@pytest.mark.parametrize("weights", ["uniform", "distance", weigh_by_rank])
def test_shuffled_rows_give_the_same_bits(X, weights):
    def predict(order):
        arguments = {"X": X[order], "sample_weight": SAMPLE_WEIGHT[order]}
        classifier = stnn.KNeighborsClassifier(9, weights=weights).fit(y=LABELS[order, 0], **arguments)
        regressor = stnn.KNeighborsRegressor(9, weights=weights).fit(y=TARGETS[order], **arguments)
        methods = (classifier.predict, classifier.predict_proba, regressor.predict)
        return np.column_stack([np.concatenate([each(QUERIES), each(None)[order.argsort()]]) for each in methods])

    assert_array_equal(predict(np.random.default_rng(1).permutation(ROW_COUNT)), predict(np.arange(ROW_COUNT)))


@each_table
def test_a_constant_sample_weight_changes_no_tied_vote(X):
    plain, weighted = (stnn.KNeighborsClassifier(20).fit(X, LABELS, each).predict(None) for each in (None, 0.1))
    assert_array_equal(weighted, plain)


@each_table
def test_every_form_of_the_rows_gives_the_same_predictions(X, monkeypatch):
    expected = [stnn.KNeighborsRegressor().fit(X, TARGETS).predict(Q) for Q in (QUERIES, None)]
    monkeypatch.setattr(supervised, "NEIGHBORS_PER_BATCH", 1500)
    monkeypatch.setattr(neighborhood_search, "_SUMS_PER_BATCH", 400)
    monkeypatch.setattr(neighborhood_search, "_QUERY_VALUES_PER_SLICE", 200)
    monkeypatch.setattr(duplicates, "_MAX_COPIED_BYTES", 0)
    monkeypatch.setattr(input_rows, "_CONVERSION_BYTES", 2000)
    monkeypatch.setattr(tie_search, "_VALUES_PER_CHUNK", 1000)
    columns = ["a", "b", "c"]
    for options, rows, queries in [
        ({"algorithm": "kd_tree"}, X.astype(np.uint8), QUERIES.tolist()),
        ({"algorithm": "brute"}, pd.DataFrame(X, columns=columns), pd.DataFrame(QUERIES, columns=columns)),
        ({}, pd.DataFrame(X).astype({0: np.uint8}), pd.DataFrame(QUERIES).astype({1: np.float32})),
        ({}, sparse.csr_array(X), sparse.coo_array(QUERIES)),
        ({"metric": "precomputed"}, cdist(X, X), cdist(QUERIES, X)),
    ]:
        model = stnn.KNeighborsRegressor(**options).fit(rows, TARGETS)
        assert_array_equal(model.predict(queries), expected[0])
        assert_array_equal(model.predict(None), expected[1])


@pytest.mark.parametrize("metric", ["cosine", "inner_product", "hamming", "seuclidean", "yule"])
def test_a_tie_is_an_equal_returned_distance(metric):
    X = TABLES["large ties"]
    model = stnn.KNeighborsRegressor(metric=metric).fit(X, TARGETS)
    distances, indices = model.kneighbors(X, ROW_COUNT)
    votes = get_vote_weights(np.take_along_axis(distances, indices.argsort(axis=1), 1), 5, allowed=NOT_SELF)
    assert_allclose(model.predict(None), get_means(votes, TARGETS), atol=1e-12)


def test_max_distance_includes_a_tie_at_the_limit():
    model = stnn.KNeighborsRegressor(2).fit([[0], [1], [1], [-1]], [0, 2, 4, 12])
    assert model.predict([[0], [0]], max_distance=[1, 0.5]).tolist() == [3, 0]


def test_neighbor_k_plus_one_need_not_exist(monkeypatch):
    graph = sparse.csr_array(([1.0, 2, 1, 1, 1], [0, 1, 0, 1, 2], [0, 2, 5]), (2, 3))
    model = stnn.KNeighborsRegressor(2, metric="precomputed").fit(np.ones((3, 3)), [1, 2, 6])
    assert model.predict(graph).tolist() == [1.5, 3]
    with pytest.raises(ValueError, match="3 neighbors per sample"):
        model.set_params(n_neighbors=3).predict(graph)
    monkeypatch.setattr(supervised, "NEIGHBORS_PER_BATCH", 1)
    model = stnn.KNeighborsRegressor(1, metric="sqeuclidean").fit([[1], [-1], [1e200]], [1, 3, 9])
    assert model.predict([[0], [1e200], [1]]).tolist() == [2, 9, 1]


def test_mapped_queries_that_change_between_batches_are_rejected(tmp_path):
    np.save(path := tmp_path / "queries.npy", QUERIES)
    search = NeighborhoodSearch(stnn.Index(TABLES["small ties"]), np.load(path, mmap_mode="r"), 5, batch_size=50)
    batches = search.iter_neighborhoods(TargetSummands(TARGETS))
    next(batches)
    np.save(path, np.vstack([QUERIES[::-1], QUERIES]))
    with pytest.raises(ValueError, match=r"queries\.npy"):
        next(batches)


@pytest.mark.parametrize("match", [None, "other"])
def test_excluding_a_large_target_loses_no_precision(match):
    y = np.append(1e300, np.full(499, 0.25))
    model = stnn.KNeighborsRegressor().fit(np.zeros((500, 1)), y, groups=np.arange(500) // 2)
    assert model.predict(None, match=match)[0] == 0.25


def test_encoded_sums_are_exact_at_any_scale():
    values = np.array([[5e-324, -1.7e308, 0.1, 0], [5e-324, 1.7e308, 0.2, 0], [1e-310, 3, 0.3, -(2.0**-27)]])
    _, columns, sums = decode_values(sparse.csr_array([[1, 1, 1]]) @ encode_values(values, np.arange(4), 4))
    assert (columns.tolist(), sums.tolist()) == ([0, 1, 2, 3], [math.fsum(column) for column in values.T])


@pytest.mark.parametrize("query", ["new", "self", "same", "other", "tuner", "outliers"])
@pytest.mark.filterwarnings("ignore:Duplicate")
def test_duplicates_take_a_linear_number_of_hits(query, monkeypatch):
    row_count, hit_counts, select_ties = 20_000, [], tie_search._select_ties

    def count_hits(hits, radii):
        hit_counts.append(len(hits.indices))
        return select_ties(hits, radii)

    monkeypatch.setattr(tie_search, "_select_ties", count_hits)
    rng = np.random.default_rng(0)
    X, y = rng.integers(20, size=(row_count, 1)), rng.integers(2, size=row_count)
    groups = np.arange(row_count) % (2 if query == "same" else 5000)
    if query == "outliers":
        stnn.LocalOutlierFactor().fit(X)
    elif query == "tuner":
        stnn.KNeighborsClassifierCV().fit(X, y, groups=groups)
    else:
        options = {"match": query} if query in ("same", "other") else {}
        model = stnn.KNeighborsClassifier().fit(X, y, groups=groups)
        model.predict(20 * rng.random(X.shape) if query == "new" else None, **options)
    # The first 256 queries are searched before any rows are merged.
    assert 0 < sum(hit_counts) < 20 * row_count


@each_table
@pytest.mark.parametrize("groups", [None, GROUPS], ids=["rows", "groups"])
@pytest.mark.parametrize("scoring", [None, lambda model, rows, y: r2_score(y, model.predict(rows))])
def test_the_curve_follows_the_definition(X, groups, scoring):
    ks, weightings = [1, 2, 5, 12, 70], ["uniform", "distance", weigh_by_rank]
    model = stnn.KNeighborsRegressorCV(ks, weights=weightings, scoring=scoring).fit(X, TARGETS, groups=groups)
    allowed = NOT_SELF if groups is None else groups[:, None] != groups
    votes = (get_vote_weights(cdist(X, X), k, weights, allowed) for k in ks for weights in weightings)
    assert_allclose(model.curve_.scores.ravel(), [r2_score(TARGETS, get_means(each, TARGETS)) for each in votes])


@each_table
@pytest.mark.parametrize(
    "cv", [3, [(RNG.integers(0, 400, 700), np.arange(400, ROW_COUNT))]], ids=["folds", "bootstrap"]
)
@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss"])
def test_tuning_with_ties_equals_refitting(X, cv, scoring):
    grid = {"n_neighbors": [1, 2, 3, 8, 60], "weights": ["uniform", "distance"]}
    tuned = stnn.KNeighborsClassifierCV(**grid, cv=cv, scoring=scoring).fit(X, LABELS[:, 0])
    refitted = GridSearchCV(stnn.KNeighborsClassifier(), grid, cv=cv, scoring=scoring).fit(X, LABELS[:, 0])
    assert_allclose(tuned.cv_results_["mean_test_score"], refitted.cv_results_["mean_test_score"])


def test_rounding_does_not_choose_between_equal_settings():
    X = np.arange(ROW_COUNT)[:, None] % 5
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(ROW_COUNT)
        model = stnn.KNeighborsRegressorCV(weights=["uniform", lambda distances: 0.1 + distances])
        assert model.fit(X[order], TARGETS[order]).best_params_ == {"n_neighbors": 1, "weights": "uniform"}


def test_a_tuner_leaves_out_the_groups_that_it_was_fitted_with():
    rng, patients = np.random.default_rng(0), np.tile(np.arange(60), 3)
    X, y = rng.random((60, 3))[patients], rng.integers(2, size=60)[patients]
    for tuner in (stnn.KNeighborsClassifierCV(2), stnn.KNeighborsRegressorCV(2)):
        assert tuner.fit(X, y, groups=patients).score(None, y) == pytest.approx(tuner.best_score_)
        assert tuner.best_score_ < 0.7
        assert_array_equal(tuner.predict(None), tuner.predict(None, match="other"))
        assert_array_equal(tuner.predict(None, match="same"), y)
        assert tuner.fit(X, y).score(None, y) == 1
