"""Queries that are answered without a search of their own get the result that one would give."""

import numpy as np
import pytest

import stnn
from stnn.execution import duplicate_queries, search
from stnn.validation.distinct import estimate_distinct_count, find_distinct_rows
from tests.reference import assert_same_bits


def search_each_query(index, Q, k, **options):
    result = [index.search(query, k, **options) for query in Q]
    return stnn.Neighbors(*map(np.vstack, zip(*result, strict=True)))


@pytest.mark.parametrize(
    ("dtype", "width", "order"), [("u1", 3, "C"), ("f2", 5, "F"), ("f8", 40, "C"), (">f4", 2, "C")]
)
def test_a_repeated_query_is_searched_once(monkeypatch, dtype, width, order):
    monkeypatch.setattr(duplicate_queries, "_NEIGHBORS_PER_TASK", 50)
    rng = np.random.default_rng(0)
    X = rng.integers(0, 50, (2000, width)).astype(dtype)
    Q = np.asarray(X[rng.zipf(1.7, 300) % 100], order=order)
    index = stnn.Index(X[:1900])
    index.add(X[1900:])
    for options in ({}, {"where": rng.random(2000) < 0.3}, {"max_distance": 5.0}):
        assert_same_bits(index.search(Q, 7, **options), search_each_query(index, Q, 7, **options))
        assert index.explain(Q, 7, **options).details["repeated"] > 0.8


def test_equal_queries_with_their_own_limits_or_groups_differ():
    X, groups = np.arange(3000.0)[:, None], np.arange(3000) % 2
    index, Q = stnn.Index(X, groups=groups), np.zeros((200, 1))
    assert ((index.search(Q, 2, max_distance=groups[:200]).indices[:, 1] == 1) == groups[:200]).all()
    assert (index.search(Q, 1, query_groups=groups[:200], match="same").indices[:, 0] == groups[:200]).all()


def test_distinct_rows_are_numbered_in_order_of_appearance():
    rows = np.random.default_rng(1).integers(0, 12, (50_000, 3)).astype(np.int16)
    distinct = find_distinct_rows(rows, 12**3)
    np.testing.assert_array_equal(distinct.rows, rows[np.sort(np.unique(rows, return_index=True, axis=0)[1])])
    np.testing.assert_array_equal(distinct.rows[distinct.numbers], rows)
    assert find_distinct_rows(rows, 12**3 - 1) is None
    assert estimate_distinct_count(rows) == pytest.approx(12**3, rel=0.25)
    assert estimate_distinct_count(np.arange(50_000)[:, None]) == pytest.approx(50_000)


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("share", [1, 0.5, 0.02, 0])
def test_queries_without_a_direction_get_the_first_rows(monkeypatch, metric, share):
    rng = np.random.default_rng(2)
    X = rng.integers(0, 2, (200, 3)) * rng.integers(1, 4, (200, 1))
    X[:3] = 0
    index, mask = stnn.Index(X, metric), None if share == 1 else rng.random(200) < share
    jobs = [(Q, limit) for Q in (None, X[:50]) for limit in (None, 1, 0.9)]
    results = [index.search(Q, 8, where=mask, max_distance=limit) for Q, limit in jobs]
    monkeypatch.setattr(search, "find_zero_norm_queries", lambda *_: np.empty(0, np.int64))
    for (Q, limit), result in zip(jobs, results, strict=True):
        assert_same_bits(result, index.search(Q, 8, where=mask, max_distance=limit))
