"""A metric stays the same through saving, pickling and adding rows."""

import pickle

import pytest

import stnn
from tests.metric_reference import Case
from tests.reference import assert_same_bits

CASES = [
    Case("minkowski", 1, weighted=True),
    Case("minkowski", 3),
    Case("jaccard"),
    Case("seuclidean"),
    Case("mahalanobis"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_saved_or_pickled_index_gives_the_same_bits(case, tmp_path):
    X, Q = case.rows(3000, 24), case.rows(200, 24, seed=1)
    index = stnn.Index(X, algorithm="brute", **case.options(24))
    index.search(Q, 5)
    index.add(case.rows(500, 24, seed=2) * 3 + 1)
    expected = index.search(Q, 5)
    index.save(tmp_path / "index")
    assert_same_bits(stnn.Index.load(tmp_path / "index").search(Q, 5), expected)
    assert_same_bits(pickle.loads(pickle.dumps(index)).search(Q, 5), expected)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_added_rows_do_not_change_an_estimate(metric):
    X = Case(metric).rows(100, 4)
    index = stnn.Index(X, metric)
    before = index.search(X[:10], 3)
    index.add(X + 1000)
    assert_same_bits(index.search(X[:10], 3), before)
