"""UMAP and scanpy on our neighbors. They are slow to install and to compile, so each test imports its own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors
from sklearn.datasets import make_blobs

import stnn

pytestmark = pytest.mark.ecosystem
X, Y = make_blobs(300, n_features=8, centers=3, random_state=0)
WITH_DUPLICATES = np.vstack([X, X[:30]])


def test_umap_takes_precomputed_neighbors():
    import umap

    distances, indices = stnn.NearestNeighbors(n_neighbors=15).fit(X).kneighbors(X)
    ours = umap.UMAP(15, precomputed_knn=(indices, distances), random_state=0).fit(X)
    theirs = umap.UMAP(15, random_state=0).fit(X)
    assert_array_equal(ours._knn_indices, indices)
    assert_allclose(ours.graph_.toarray(), theirs.graph_.toarray(), atol=1e-3)
    assert stnn.KNeighborsClassifier().fit(ours.embedding_, Y).score(None, Y) == 1


def test_umap_takes_a_graph_with_duplicate_rows():
    import umap

    graph = stnn.KNeighborsTransformer(n_neighbors=14).fit_transform(WITH_DUPLICATES)
    knn = graph.indices.reshape(-1, 15), graph.data.reshape(-1, 15)
    model = umap.UMAP(15, precomputed_knn=knn, random_state=0).fit(WITH_DUPLICATES)
    assert np.isfinite(model.embedding_).all()
    assert_array_equal(model.graph_.diagonal(300), 1)


def get_neighbor_graphs(rows, transformer):
    import anndata
    import scanpy

    data = anndata.AnnData(rows)
    scanpy.pp.neighbors(data, transformer=transformer)
    return data.obsp


def test_scanpy_takes_the_transformer():
    ours, theirs = (
        get_neighbor_graphs(X, module.KNeighborsTransformer(n_neighbors=15)) for module in (stnn, neighbors)
    )
    for graph in ("distances", "connectivities"):
        assert_allclose(ours[graph].toarray(), theirs[graph].toarray(), atol=1e-6)


def test_scanpy_links_duplicates_to_each_other_and_not_to_themselves():
    connectivities = get_neighbor_graphs(WITH_DUPLICATES, stnn.KNeighborsTransformer(n_neighbors=15))["connectivities"]
    assert_array_equal(connectivities.diagonal(), 0)
    assert_array_equal(connectivities.diagonal(300), 1)
