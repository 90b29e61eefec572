"""Every SciPy format is converted to the same values as its dense form, and the input is not modified."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import stnn
from stnn.validation.sparse import to_canonical_csr
from tests.reference import assert_same_bits

DTYPES = [bool, np.int8, np.uint8, np.int32, np.uint64, np.float32, np.float64, np.longdouble]


def assert_matches_dense(matrix):
    before, rows = pickle.dumps(matrix), to_canonical_csr(matrix, "X", threads=2)
    assert pickle.dumps(matrix) == before
    expected = sparse.csr_array(matrix.toarray().astype(np.float64))
    assert_same_bits((rows.indptr, rows.indices, rows.data), (expected.indptr, expected.indices, expected.data))
    assert rows.shape == matrix.shape
    assert not any(np.shares_memory(rows.data, item) for item in vars(matrix).values() if isinstance(item, np.ndarray))


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_every_format_matches_dense(layout, kind):
    dense = np.random.default_rng(0).integers(-2, 3, (12, 8)) * (np.arange(12) % 3 > 0)[:, None]
    for values in (dense, 0 * dense):
        assert_matches_dense(getattr(sparse, f"{layout}_{kind}")(values))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
def test_unsorted_duplicate_and_zero_entries_match_toarray(dtype, index_dtype):
    rng = np.random.default_rng(0)
    starts = np.cumsum([0, 0, 1, 7, 8, 9, 0, 40, 512, 513, 900, 0]).astype(index_dtype)
    columns = rng.integers(0, 60, starts[-1]).astype(index_dtype)
    values = (rng.integers(0, 120, starts[-1]) * (np.float32(0.1) if dtype is np.float32 else 1)).astype(dtype)
    rows = sparse.csr_array((values, columns, starts), shape=(11, 60))
    entries, order = rows.tocoo(), rng.permutation(len(values))
    shuffled = sparse.coo_array((entries.data[order], (entries.row[order], entries.col[order])), shape=rows.shape)
    for matrix in (rows, rows.T, shuffled):
        assert_matches_dense(matrix)


def test_keep_zeros_preserves_explicit_zeros():
    graph = sparse.csr_array(([2.0, 0.0], [1, 0], [0, 2]), shape=(1, 3))
    assert to_canonical_csr(graph, "X", keep_zeros=True).data.tolist() == [0, 2]
    with pytest.raises(TypeError, match="explicit zeros"):
        to_canonical_csr(graph.tobsr(), "X", keep_zeros=True)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([1, np.nan, 1], "NaN"),
        ([1, -np.inf, 1], "infinity"),
        ([1, 1e308, 1e308], "infinity"),
        ([1, 1j, 1], "a complex value"),
        ([1, 2**53 + 1, 0], "an integer that float64 cannot hold"),
        ([1, 2**53, 1], "an integer that float64 cannot hold"),
    ],
)
def test_invalid_value_raises_with_row_and_column(values, cause):
    with pytest.raises(ValueError, match=f"X has {cause} at row 2, column 3"):
        stnn.Index(sparse.csr_array((values, [4, 3, 3], [0, 0, 0, 3]), shape=(3, 5)))


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize(
    ("field", "index", "value"), [("indices", 1, 3), ("indices", 1, -1), ("indptr", 1, 3), ("indptr", 3, 9)]
)
def test_corrupt_matrix_raises(layout, field, index, value):
    matrix = sparse.eye_array(3, format=layout)
    getattr(matrix, field)[index] = value
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        stnn.Index(matrix)


def test_sparse_vector_valid_as_query_but_not_as_rows():
    vector = sparse.coo_array(np.array([0, 1.0, 0]))
    assert stnn.Index(sparse.eye_array(3)).search(vector, 1).indices.tolist() == [[1]]
    with pytest.raises(ValueError, match="must be 2-D"):
        stnn.Index(vector)


@pytest.mark.parametrize("metric", ["haversine", "haversine_km", "mahalanobis"])
def test_dense_only_metric_raises(metric):
    with pytest.raises(ValueError, match="dense"):
        stnn.Index(sparse.csr_array(np.random.default_rng(0).random((9, 2))), metric=metric)


@pytest.mark.parametrize("width", [10**7, 2**40, 2**62])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "jaccard", "chebyshev"])
def test_memory_independent_of_unused_columns(metric, width):
    rng = np.random.default_rng(0)
    narrow = sparse.random_array((300, 900), density=0.01, format="csr", rng=rng)
    columns = np.sort(rng.choice(width // 4096, 900, replace=False))[narrow.indices] * 4096
    wide = sparse.csr_array((narrow.data, columns, narrow.indptr), shape=(300, width))
    expected = stnn.search(narrow[20:], narrow[:20], 5, metric=metric)
    X, Q = wide[20:], wide[:20]
    stnn.search(X, Q, 5, metric=metric)  # Compile the kernels for 64-bit column indices.
    tracemalloc.start()
    try:
        actual = stnn.search(X, Q, 5, metric=metric)
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()
    assert_same_bits(actual, expected)
