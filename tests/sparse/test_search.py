"""The sparse engine returns the same results as the dense form, regardless of pruning and scheduling."""

import numpy as np
import pytest
from scipy import sparse

from stnn.engines.sparse import engine, overlap, structure
from stnn.filters import Filter
from tests.reference import assert_nearest, assert_same_bits
from tests.sparse.helpers import SPARSE_CASES, Searcher, generate_hard_rows, get_case

HARD_ROWS = generate_hard_rows()
REPRESENTATIVE_METRICS = ["euclidean", "cosine", "jaccard", "correlation", "chebyshev", "jensenshannon"]


def split_rows_and_queries(case, rows):
    rows = np.abs(rows) if case.values == "non-negative" else rows
    return rows[12:], rows[:12]


@pytest.mark.parametrize("case", SPARSE_CASES, ids=str)
@pytest.mark.parametrize("rows", HARD_ROWS)
def test_metric_matches_reference_and_pruning_is_exact(case, rows):
    X, Q = split_rows_and_queries(case, HARD_ROWS[rows])
    if case.metric == "seuclidean":  # It rejects constant columns.
        X, Q = (item[:, (X[0] != X).any(axis=0)] for item in (X, Q))
    searcher = Searcher(case, X, Q)
    full_ranking = searcher.rank_all_rows()
    atol = 1e-14 * (np.abs(Q) @ np.abs(X).T).max() if case.metric == "inner_product" else case.atol
    assert_nearest(full_ranking, case.matrix(X, Q), len(X), rtol=1e-11, atol=atol)
    searcher.assert_matches_full_ranking(full_ranking, (1, 6, 70))


@pytest.mark.parametrize("name", ["euclidean", "manhattan", "minkowski3", "minkowski0.5", "cosine", "correlation"])
@pytest.mark.parametrize("scale", [1e-305, 1e-160, 1e160, 1e300])
def test_distances_scale_with_rows(name, scale):
    case = get_case(name)
    X, Q = split_rows_and_queries(case, HARD_ROWS["text"])
    searcher = Searcher(case, X * scale, Q * scale)
    full_ranking = searcher.rank_all_rows()
    assert_nearest(full_ranking, case.matrix(X, Q) * (1 if case.atol else scale), len(X), atol=case.atol)
    searcher.assert_matches_full_ranking(full_ranking, (1, 6))


@pytest.mark.parametrize("name", REPRESENTATIVE_METRICS)
@pytest.mark.parametrize("rows", ["duplicate and empty rows", "rare binary"])
def test_filters_apply_to_each_duplicate(name, rows):
    X, rng = HARD_ROWS[rows], np.random.default_rng(0)
    own_rows, allowed, groups = np.arange(40), rng.random(len(X)) < 0.2, rng.integers(0, 25, len(X))
    searcher = Searcher(get_case(name), X, X[own_rows])
    full_ranking = searcher.rank_all_rows()
    other = own_rows[:, None] != np.arange(len(X))
    same = groups[own_rows, None] == groups
    for row_filter, accepted in [
        (Filter(own_rows=own_rows), other),
        (Filter(allowed), allowed),
        (Filter(np.zeros(len(X), bool)), False),
        (Filter(row_groups=groups, query_groups=groups[own_rows], same_group=True, own_rows=own_rows), same & other),
        (Filter(allowed, groups, groups[own_rows], False, own_rows), allowed & ~same),
    ]:
        searcher.assert_matches_full_ranking(full_ranking, (1, 9, 60), row_filter, accepted)


@pytest.mark.parametrize("name", REPRESENTATIVE_METRICS)
@pytest.mark.parametrize("rows", ["text", "rare binary", "duplicate and empty rows", "signed counts"])
def test_results_independent_of_chunks_batches_and_threads(name, rows, monkeypatch):
    case = get_case(name)
    X, Q = split_rows_and_queries(case, HARD_ROWS[rows])
    full_ranking = Searcher(case, X, Q).rank_all_rows()
    for constant, value in {"MAX_RUN_LENGTH": 64, "_MAX_BATCH_SIZE": 5, "_HITS_PER_CALL": 9}.items():
        monkeypatch.setattr(engine, constant, value)
    monkeypatch.setattr(engine, "_WORK_PER_CALL", 4000)
    monkeypatch.setattr(structure, "_ENTRIES_PER_CALL", 50)
    monkeypatch.setattr(overlap, "_EXTRA_CANDIDATES", 20)
    searcher = Searcher(case, X, Q, threads=3, min_seconds_per_thread=1e-12)
    searcher.assert_matches_full_ranking(full_ranking, (1, 6, 70))


@pytest.mark.parametrize("case", [case for case in SPARSE_CASES if case.metric != "seuclidean"], ids=str)
def test_distance_independent_of_other_rows(case):
    X, Q = split_rows_and_queries(case, HARD_ROWS["outliers"])

    def get_distances_by_row(rows, queries):
        distances, indices = Searcher(case, rows, queries).rank_all_rows()
        return np.take_along_axis(distances, indices.argsort(axis=1), 1)

    assert_same_bits(
        [np.hstack([get_distances_by_row(X[:100], Q[:5]), get_distances_by_row(X[100:], Q[:5])])],
        [get_distances_by_row(X, Q)[:5]],
    )


@pytest.mark.parametrize("name", ["euclidean", "manhattan", "jaccard", "inner_product"])
def test_sweep_correct_across_block_boundaries(name):
    rng = np.random.default_rng(0)
    rows = (rng.random((9012, 40)) < 0.6 / np.arange(1, 41) ** 0.6) * rng.integers(1, 9, (9012, 40))
    case = get_case(name)
    X, Q = split_rows_and_queries(case, rows)
    assert_nearest(Searcher(case, X, Q).nearest(10), case.matrix(X, Q), 10)


@pytest.mark.parametrize("name", ["euclidean", "cosine", "chebyshev", "minkowski2-weighted"])
@pytest.mark.parametrize("rows", ["text", "dense rows with an offset"])
def test_column_hash_collisions(name, rows):
    case, width = get_case(name), 70_000
    X, Q = split_rows_and_queries(case, HARD_ROWS[rows][:80])
    used_columns = np.sort(np.random.default_rng(0).choice(width, X.shape[1], replace=False))
    column_map = sparse.csr_array(
        (np.ones(len(used_columns)), (np.arange(len(used_columns)), used_columns)), (len(used_columns), width)
    )
    X, Q = (sparse.csr_array(item) @ column_map for item in (X, Q[:3]))
    expected = case.matrix(X.toarray(), Q.toarray())
    assert_nearest(Searcher(case, X, Q).nearest(30), expected, 30, rtol=1e-11, atol=case.atol)
