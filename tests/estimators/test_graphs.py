"""Neighbor lists and graphs have the order and the explicit zeros that their consumers rely on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, get_config, neighbors

import stnn
from tests.reference import assert_nearest, distance_matrix, hard_inputs

RNG = np.random.default_rng(0)
X, Q = RNG.random((80, 3)), RNG.random((10, 3))
COPIES = RNG.permutation(np.repeat(X[:10], 8, axis=0))
HARD = hard_inputs(n=200, m=5)


def get_graph_rows(graph):
    return zip(*(np.split(each, graph.indptr[1:-1]) for each in (graph.indices, graph.data)), strict=True)


@pytest.mark.parametrize("name", HARD)
def test_kneighbors_is_exact_on_hard_inputs(name):
    rows, queries = HARD[name]
    assert_nearest(stnn.NearestNeighbors().fit(rows).kneighbors(queries), distance_matrix(rows, queries), 5)


def test_radius_neighbors_gives_sorted_arrays_even_when_their_lengths_agree():
    model = stnn.NearestNeighbors(radius=1).fit([[0], [1], [3], [4]])
    distances, indices = model.radius_neighbors([[1], [4]])
    assert indices.shape == distances.shape == (2,)
    assert [each.tolist() for each in indices] == [[1, 0], [3, 2]]
    assert [each.tolist() for each in distances] == [[0, 1], [0, 1]]
    assert [each.tolist() for each in model.radius_neighbors(None, [0, 1, 2, 0], False)] == [[], [0], [3, 1], []]


@pytest.mark.parametrize("include_self", [False, True, "auto"])
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize(("name", "size"), [("kneighbors_graph", 4), ("radius_neighbors_graph", 0.3)])
def test_graphs_agree_with_scikit_learn(name, size, mode, include_self):
    ours, theirs = (
        getattr(module, name)(X, size, mode=mode, include_self=include_self) for module in (stnn, neighbors)
    )
    assert (type(ours), ours.nnz, ours.indices.dtype) == (sparse.csr_matrix, theirs.nnz, np.int32)
    assert_allclose(ours.toarray(), theirs.toarray())


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("name", ["KNeighborsTransformer", "RadiusNeighborsTransformer"])
def test_transformers_agree_with_scikit_learn(name, mode):
    ours, theirs = (getattr(module, name)(mode=mode) for module in (stnn, neighbors))
    assert_allclose(ours.fit_transform(X).toarray(), theirs.fit_transform(X).toarray())
    assert_allclose(ours.transform(Q).toarray(), theirs.transform(Q).toarray())
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())


@pytest.mark.parametrize(
    "build",
    [
        stnn.KNeighborsTransformer(n_neighbors=3).fit_transform,
        stnn.KNeighborsTransformer(n_neighbors=11).fit_transform,
        stnn.RadiusNeighborsTransformer(radius=0.5).fit_transform,
        lambda rows: stnn.kneighbors_graph(rows, 1, mode="distance", include_self=True),
        lambda rows: stnn.radius_neighbors_graph(sparse.csr_array(rows), 0, mode="distance", include_self=True),
    ],
)
def test_each_row_comes_first_among_its_duplicates(build):
    matrix = distance_matrix(COPIES, COPIES)
    for row, (indices, distances) in enumerate(get_graph_rows(build(COPIES))):
        others = [other for other in np.argsort(matrix[row], kind="stable") if other != row]
        assert_array_equal(indices, [row, *others][: len(indices)])
        assert_allclose(distances, matrix[row, indices])
        assert len(indices) > 0


def test_a_zero_row_comes_first_in_its_own_list_under_cosine():
    graph = stnn.KNeighborsTransformer(n_neighbors=2, metric="cosine").fit_transform(np.vstack([X, np.zeros(3)]))
    assert (graph[80].indices.tolist(), graph[80].data.tolist()) == ([80, 0, 1], [1, 1, 1])


def test_inner_product_keeps_distance_order_before_self():
    graph = stnn.kneighbors_graph([[1], [2], [3]], 1, mode="distance", metric="inner_product", include_self=True)
    assert (graph.indices.tolist(), graph.data.tolist()) == ([2, 2, 2], [-3, -6, -9])


def test_a_filtered_graph_has_no_padding():
    graph = stnn.NearestNeighbors().fit([[0], [1], [1], [9]]).kneighbors_graph(None, 3, "distance", max_distance=1)
    assert [indices.tolist() for indices, _ in get_graph_rows(graph)] == [[1, 2], [2, 0], [1, 0], []]


def test_graph_functions_take_a_fitted_estimator_with_the_same_metric():
    model = stnn.NearestNeighbors(metric="manhattan").fit(X)
    graph = stnn.kneighbors_graph(model, 3, metric="manhattan")
    assert_array_equal(graph.indices, stnn.kneighbors_graph(X, 3, p=1).indices)
    with pytest.raises(ValueError, match="manhattan"):
        stnn.radius_neighbors_graph(model, 1)


@pytest.mark.skipif("sparse_interface" not in get_config(), reason="needs a newer scikit-learn")
def test_graphs_follow_the_configured_sparse_interface():
    with config_context(sparse_interface="sparray"):
        assert type(stnn.kneighbors_graph(X, 2)) is sparse.csr_array
