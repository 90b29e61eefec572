"""Other libraries get from these classes what they get from scikit-learn's."""

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.under_sampling import CondensedNearestNeighbour, OneSidedSelection
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, neighbors
from sklearn.cluster import DBSCAN, SpectralClustering
from sklearn.datasets import make_blobs
from sklearn.ensemble import BaggingClassifier
from sklearn.manifold import TSNE, Isomap
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import stnn

X, Y = make_blobs([60, 40, 20], n_features=4, center_box=(-2, 2), random_state=0)
WITH_DUPLICATES = np.vstack([X, X[:20]])
pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")


def test_grid_search_over_a_pipeline_in_two_processes():
    def scores(module, n_jobs):
        pipeline = make_pipeline(StandardScaler(), module.KNeighborsClassifier())
        search = GridSearchCV(pipeline, {"kneighborsclassifier__n_neighbors": [1, 5, 9]}, cv=3, n_jobs=n_jobs)
        return search.fit(X, Y).cv_results_["mean_test_score"]

    assert_array_equal(scores(stnn, 2), scores(neighbors, None))


def test_routed_groups_reach_the_splitter_or_the_estimator_that_asks():
    groups = np.arange(120) // 4
    with config_context(enable_metadata_routing=True):
        ours, theirs = (
            cross_val_score(module.KNeighborsClassifier(), X, Y, cv=GroupKFold(2), params={"groups": groups})
            for module in (stnn, neighbors)
        )
        tuned = make_pipeline(stnn.KNeighborsClassifierCV()).fit(X, Y, groups=groups)[-1]
    assert_array_equal(ours, theirs)
    assert_array_equal(tuned.curve_.scores, stnn.KNeighborsClassifierCV().fit(X, Y, groups=groups).curve_.scores)


@threadpool_limits.wrap(1)  # its OpenMP threads are slow on a busy machine
def test_tsne():
    def embed(module):
        tsne = TSNE(metric="precomputed", init="random", perplexity=4, max_iter=250, random_state=0)
        return make_pipeline(module.KNeighborsTransformer(n_neighbors=14), tsne).fit_transform(X[:40])

    assert_allclose(embed(stnn), embed(neighbors))


def test_isomap():
    ours = make_pipeline(stnn.KNeighborsTransformer(n_neighbors=10), Isomap(n_neighbors=10, metric="precomputed"))
    assert_allclose(ours.fit(X).transform(X / 2), Isomap(n_neighbors=10).fit(X).transform(X / 2), atol=1e-9)


def test_dbscan_counts_duplicates():
    ours = make_pipeline(stnn.RadiusNeighborsTransformer(radius=1.1), DBSCAN(1.1, metric="precomputed"))
    expected = DBSCAN(1.1).fit_predict(WITH_DUPLICATES)
    assert len(set(expected)) > 2
    assert_array_equal(ours.fit_predict(WITH_DUPLICATES), expected)


def test_spectral_clustering():
    options = {"n_clusters": 3, "n_neighbors": 10, "random_state": 0}
    graph = stnn.KNeighborsTransformer(n_neighbors=10).fit_transform(X)
    ours = SpectralClustering(affinity="precomputed_nearest_neighbors", **options).fit_predict(graph)
    assert adjusted_rand_score(ours, SpectralClustering(affinity="nearest_neighbors", **options).fit_predict(X)) == 1


def test_smote():
    ours = SMOTE(k_neighbors=stnn.NearestNeighbors(n_neighbors=6), random_state=0).fit_resample(X, Y)
    assert_array_equal(ours[0], SMOTE(k_neighbors=5, random_state=0).fit_resample(X, Y)[0])


@pytest.mark.parametrize("sampler", [CondensedNearestNeighbour, OneSidedSelection])
def test_samplers_that_test_the_type_of_the_classifier(sampler):
    def select_rows(module, rows, y):
        return sampler(n_neighbors=module.KNeighborsClassifier(1), random_state=0).fit_resample(rows, y)[0]

    assert select_rows(stnn, [[0], [1], [2.5], [4.5], [10], [11]], [0, 0, 0, 0, 1, 1]) == [[0], [10], [11]]
    assert_array_equal(select_rows(stnn, X, Y), select_rows(neighbors, X, Y))


def test_scikit_learn_takes_a_fitted_model_in_place_of_its_rows():
    model = stnn.NearestNeighbors().fit(X)
    assert_array_equal(neighbors.kneighbors_graph(model, 3).toarray(), neighbors.kneighbors_graph(X, 3).toarray())
    assert_array_equal(neighbors.NearestNeighbors().fit(model).kneighbors()[1], model.kneighbors()[1])


def test_bagging_draws_its_samples_as_weights():
    bag = BaggingClassifier(stnn.KNeighborsClassifier(1), 1, random_state=0).fit(X, Y)
    drawn = bag.estimators_samples_[0]
    assert_array_equal(bag.predict(X), neighbors.KNeighborsClassifier(1).fit(X[drawn], Y[drawn]).predict(X))
