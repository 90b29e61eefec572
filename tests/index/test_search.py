import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import stnn
from stnn.execution import batches, memory
from stnn.execution import search as search_module
from stnn.validation import rows
from tests.reference import assert_nearest, assert_same_bits, assert_within, distance_matrix


def test_results_are_the_first_rows_by_distance_and_number(data):
    X, Q = data
    matrix = distance_matrix(X, Q, "sqeuclidean")
    assert_nearest(stnn.search(X, Q, 7, metric="sqeuclidean"), matrix, 7)
    assert_within(stnn.Index(X, "sqeuclidean").search_radius(Q, 15), matrix, 15)


def test_self_search_excludes_the_row_and_not_its_duplicates():
    result = stnn.search(np.ones((4, 2)), k=3)
    assert result.indices.tolist() == [[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]]


def test_limits_are_inclusive_and_short_results_are_padded(data):
    X, Q = data
    index, matrix = stnn.Index(X), distance_matrix(X, Q)
    limits = index.search(Q, 3).distances[:, -1]
    assert_nearest(index.search(Q, 9, max_distance=limits), np.where(matrix <= limits[:, None], matrix, np.nan), 9)
    assert_within(index.search_radius(Q, limits), matrix, limits)
    with pytest.raises(IndexError):
        X[index.search(Q, 1, max_distance=-1).indices]


@pytest.mark.parametrize(("queries", "count"), [(np.empty((0, 12)), 0), ([], 0), (np.zeros(12), 1), ([0] * 12, 1)])
def test_results_always_have_a_row_per_query(data, queries, count):
    index = stnn.Index(data[0])
    assert index.search(queries, 3).indices.shape == (count, 3)
    assert index.search_radius(queries, 5).indptr.shape == (count + 1,)
    assert index.explain(queries, 3).queries == count


@pytest.mark.parametrize("row_form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("query_form", [np.asarray, sparse.coo_matrix, lambda Q: Q.astype(">f2")])
def test_slabs_and_forms_do_not_change_results(data, monkeypatch, row_form, query_form):
    X, Q = data
    monkeypatch.setattr(search_module, "_MAX_REQUEST_SIZE", 17)
    monkeypatch.setattr(rows, "_CONVERSION_BYTES", 2000)
    index, radii = stnn.Index(row_form(X), "sqeuclidean"), np.arange(len(Q))
    assert_nearest(index.search(query_form(Q), 4), distance_matrix(X, Q, "sqeuclidean"), 4)
    assert_within(index.search_radius(query_form(Q), radii), distance_matrix(X, Q, "sqeuclidean"), radii)
    assert_nearest(index.search(k=4), distance_matrix(X, None, "sqeuclidean"), 4)


def test_sparse_queries_never_become_dense_all_in_one_call():
    index, Q = stnn.Index(np.eye(2, 20_000)), sparse.eye_array(2000, 20_000, format="csr")
    index.search(Q[:2], 1)
    tracemalloc.start()
    result = index.search(Q, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.indices[:3, 0].tolist() == [0, 1, 0]
    assert peak < 200 << 20


@pytest.mark.parametrize("size", [None, 7])
@pytest.mark.parametrize("own", [False, True])
def test_batches_concatenate_to_the_whole_result(data, monkeypatch, size, own):
    monkeypatch.setattr(batches, "_NEIGHBORS_PER_BATCH", 100)
    index, Q = stnn.Index(data[0]), None if own else data[1]
    spans, result = zip(*index.search_batches(Q, 6, batch_size=size), strict=True)
    assert len(spans) > 1
    assert [span.start for span in spans] == [0, *(span.stop for span in spans[:-1])]
    assert_same_bits(map(np.vstack, zip(*result, strict=True)), index.search(Q, 6))
    hits = [each for _, each in index.search_radius_batches(Q, 4.5, batch_size=size)]
    assert size or all(len(each.indices) <= 200 or len(each.indptr) == 2 for each in hits)
    assert_same_bits(stnn.Hits.stack(hits), index.search_radius(Q, 4.5))


@pytest.mark.parametrize(
    ("metric", "value", "size"),
    [("euclidean", 1.7e308, "large"), ("sqeuclidean", 1e160, "large"), ("sqeuclidean", 1e-170, "small")],
)
def test_distances_beyond_float64_are_rejected_by_query_and_row(metric, value, size):
    index, Q = stnn.Index([[0.0], [value]], metric), [[value], [-value]]
    message = rf"query \d to row \d is too {size}"
    with pytest.raises(ValueError, match=message):
        index.search(Q, 2)
    with pytest.raises(ValueError, match=message):
        index.search_radius(Q, np.inf)


def test_one_query_at_a_time_is_searched_and_validated_as_a_batch_is(data):
    (X, Q), index = data, stnn.Index(data[0], "sqeuclidean")
    assert_same_bits(map(np.vstack, zip(*(index.search(q, 3) for q in Q), strict=True)), index.search(Q, 3))
    assert_same_bits(stnn.Hits.stack([index.search_radius(q, 15) for q in Q]), index.search_radius(Q, 15))
    for message, query in (("NaN", Q[0] * np.nan), ("columns", Q[0, 1:]), ("too small", X[0] + (X[0] == 0) * 1e-170)):
        for search in (index.search, index.search_radius):
            with pytest.raises(ValueError, match=message):
                search(query, 1)
    with pytest.raises(ValueError, match="too large"):
        index.search(Q[0] * 1e200, 1)


def test_a_huge_distance_outside_the_result_does_not_raise():
    assert stnn.search([[1.0], [1e200]], [[0.0]], 1, metric="sqeuclidean").distances.tolist() == [[1.0]]


def test_results_too_large_for_memory_are_rejected(monkeypatch):
    X = np.zeros((1_000_000, 1))
    with pytest.raises(MemoryError, match="search_batches"):
        stnn.search(X, k=len(X) - 1)
    monkeypatch.setattr(memory, "MEMORY_CHECK_MIN_BYTES", 1 << 20)
    monkeypatch.setattr(memory, "free_bytes", lambda: 1 << 20)
    with pytest.raises(MemoryError, match="batches"):
        stnn.Index(X[:1000]).search_radius(radius=1)


def test_a_sample_of_the_queries_rejects_a_too_large_radius_before_memory_fills():
    index = stnn.Index(np.zeros((200_000, 1)))
    with pytest.raises(MemoryError, match="sample of the queries"):
        index.search_radius(np.zeros((2_000_000, 1)), 1)


def test_an_index_is_not_changed_by_its_inputs_and_does_not_change_them(data):
    X, Q = data
    index, kept = stnn.Index(X), (X.copy(), Q.copy())
    before = index.search(Q, 3)
    assert_same_bits((X, Q), kept)
    X[:] = 0
    assert_same_bits(index.search(Q, 3), before)
    with pytest.raises(ValueError, match="read-only"):
        index.rows[0] = 1


@pytest.mark.parametrize(("mode", "shared"), [("r", True), ("r+", False), ("c", False)])
def test_only_a_read_only_map_is_not_copied(data, tmp_path, mode, shared):
    np.save(tmp_path / "rows.npy", data[0])
    mapped = np.load(tmp_path / "rows.npy", mmap_mode=mode)
    index = stnn.Index(mapped)
    assert np.shares_memory(index.rows, mapped) == shared
    assert_same_bits(index.search(mapped, 3), stnn.search(data[0], data[0], 3))


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda index: pickle.loads(pickle.dumps(index))])
def test_a_clone_gives_the_same_results_and_grows_alone(data, clone):
    X, Q = data
    index = stnn.Index(X, groups=["a", "b"] * 150)
    expected, clone_index = index.search(Q, 3, query_groups=["a"] * 40, match="same"), clone(index)
    assert_same_bits(clone_index.search(Q, 3, query_groups=["a"] * 40, match="same"), expected)
    clone_index.add(Q[0], ["c"])
    assert (len(index), len(clone_index)) == (300, 301)


def test_explain_names_the_engine_and_counts_per_query(data):
    explanation = stnn.Index(data[0][:20]).explain(data[1], 3)
    assert (explanation.engine, explanation.queries, explanation.rounds, explanation.verified) == (
        "exact scan",
        40,
        1,
        20,
    )
    assert all(word in str(explanation) for word in ("engine", "rounds", "rows inside the radius", "rows verified"))
    assert stnn.Index(data[0][:20]).explain(data[1], radius=100).details["hits"] == 20


def test_progress_is_shown_only_on_request(data, capsys):
    X, Q = data
    stnn.search(X, Q, 3)
    assert capsys.readouterr() == ("", "")
    stnn.search(X, Q, 3, where=X[:, 0] > 2, progress=True)
    assert "40/40" in capsys.readouterr().err


def test_an_inner_product_that_underflows_is_rejected():
    with pytest.raises(ValueError, match="query 0 to row 0 is too small"):
        stnn.search([[1e-200]], [[1e-200]], 1, metric="inner_product")


def test_a_precomputed_graph_keeps_its_stored_zeros():
    graph = sparse.csr_array(([0.0, 2.0, 3.0], [1, 0, 1], [0, 1, 2, 3]), (3, 3))
    index = stnn.Index(graph, "precomputed")
    assert index.search(k=1).distances.tolist() == [[0], [2], [3]]
    assert index.search([[5, 0, 1]], 2).indices.tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="cannot take more rows"):
        index.add(graph)


def test_a_function_serves_as_a_metric_under_filters(data):
    X, groups = data[0][:80], np.arange(80) % 20
    result = stnn.search(X, k=2, metric=lambda a, b: ((a - b) ** 2).sum(), groups=groups, match="same")
    assert_same_bits(result, stnn.search(X, k=2, metric="sqeuclidean", groups=groups, match="same"))
