"""The tree gives the exact scan's bits."""

import numpy as np
import pytest

from stnn.engines.base import SearchStats
from stnn.engines.brute import ExactScan
from stnn.engines.tree import filtering, jobs
from stnn.engines.tree.engine import KdTree
from stnn.filters import Filter
from tests.engines import nearest, request_of, source_of, within
from tests.reference import assert_nearest, assert_same_bits, assert_within, distance_matrix, hard_inputs


def assert_matches_scan(X, Q, ks=(1, 5, 40), metric="euclidean", p=None, row_filter=None, **params):
    source = source_of(X, metric, p)._replace(params=params)
    Q = source.rows if Q is None else Q
    tree, scan, request = KdTree(source), ExactScan(source), request_of(Q, row_filter=row_filter)
    for k in ks:
        expected = nearest(scan, request, k)
        assert_same_bits(nearest(tree, request, k), expected)
    # Limits at which rows lie exactly, and limits just short of those.
    limits = expected.distances[:, k // 2].copy()
    limits[::2] = np.nextafter(limits[::2], -np.inf)
    request = request_of(Q, limits, row_filter)
    hits = within(scan, request)
    assert_same_bits(within(tree, request), hits)
    for by_shells in (False, True):
        np.testing.assert_array_equal(tree.count_hits(request, by_shells=by_shells), np.diff(hits.indptr))
    for k in ks:
        assert_same_bits(nearest(tree, request, k), nearest(scan, request, k))


@pytest.mark.parametrize("width", [1, 3, 20])
def test_hard_inputs_match_the_reference(width):
    for X, Q in hard_inputs(p=width).values():
        tree, matrix = KdTree(source_of(X, "euclidean")), distance_matrix(X, Q)
        for k in (1, 7, 60):
            result = nearest(tree, request_of(Q), k)
            assert_nearest(result, matrix, k)
        radii = result.distances[:, 20]
        assert_within(within(tree, request_of(Q, radii)), matrix, radii)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "chebyshev"])
def test_leaves_add_in_the_order_of_the_exact_function(metric):
    rng = np.random.default_rng(0)
    for width in range(1, 11):
        assert_matches_scan(rng.standard_normal((700, width)), rng.standard_normal((40, width)), metric=metric)


@pytest.mark.parametrize(("metric", "p"), [("cosine", None), ("minkowski", 3), ("minkowski", 0.5), ("haversine", None)])
def test_embedded_and_loosely_bounded_metrics(metric, p):
    rng = np.random.default_rng(1)
    X = rng.uniform(-1.5, 1.5, (3000, 2))
    X[::9], X[1::9], X[2::9] = 0, X[1], X[2] / rng.integers(1, 4, (len(X[2::9]), 1))
    assert_matches_scan(X, X[:60] * rng.choice([1, 0.99], (60, 1)), metric=metric, p=p)


@pytest.mark.parametrize("count", [1, 2, 7, 8, 9, 32, 33, 100, 1500])
def test_any_k_up_to_every_row(count):
    rng = np.random.default_rng(count)
    ks = [k for k in (1, 2, 15, 16, 17, 33, 700) if k < count]
    assert_matches_scan(rng.integers(0, 9, (count, 3)), rng.uniform(0, 9, (20, 3)), [*ks, count])


@pytest.mark.parametrize("scale", [1e-310, 1e-200, 1e-150, 1e153, 1e200, 1e307])
def test_any_scale(scale):
    rng = np.random.default_rng(2)
    X, Q = rng.standard_normal((900, 3)), rng.standard_normal((30, 3))
    assert_matches_scan(X * scale, Q * scale)
    assert_matches_scan(np.vstack([X * scale, X[:300]]), np.vstack([Q * scale, Q]))
    assert_matches_scan(np.vstack([X[:300] * scale, X]), np.vstack([Q * scale, Q]), metric="manhattan")


def test_distances_that_overflow_come_last():
    X = np.random.default_rng(3).uniform(-1, 1, (200, 2)) * 1.7e308
    assert_matches_scan(X, X[:20], ks=(1, 150, 200))


@pytest.mark.parametrize("queries", [20, 1500])
@pytest.mark.parametrize("share", [1, 0.5, 0.01, 0])
@pytest.mark.parametrize("match", [None, "same", "other"])
def test_filters(queries, share, match):
    rng = np.random.default_rng(4)
    X = rng.integers(0, 40, (2500, 2)).astype(np.float64)
    X[::3] = X[0]
    groups = np.where(rng.random(len(X)) < 0.8, X[:, 0] // 8, rng.integers(5, 60, len(X))).astype(np.int64)
    row_filter = Filter(own_rows=np.arange(queries))
    if share < 1:
        row_filter = row_filter._replace(allowed=rng.random(len(X)) < share)
    if match:
        query_groups = np.where(np.arange(queries) % 10, groups[:queries], -1)
        row_filter = row_filter._replace(row_groups=groups, query_groups=query_groups, same_group=match == "same")
    assert_matches_scan(X, X[:queries], (1, 20), row_filter=row_filter)


def test_rows_searched_against_themselves():
    X = np.random.default_rng(5).integers(0, 12, (2000, 2)).astype(np.float32)
    assert_matches_scan(X, None, row_filter=Filter(own_rows=np.arange(len(X))))


def test_an_own_row_outside_the_tree_excludes_nothing():
    X = np.random.default_rng(5).random((300, 2))
    assert_matches_scan(X, X[:2], row_filter=Filter(own_rows=np.array([-1, 300])))


@pytest.mark.parametrize("leaf_size", [1, 50, 10**30])
def test_any_leaf_size(leaf_size):
    rng = np.random.default_rng(6)
    assert_matches_scan(rng.integers(0, 5, (1000, 3)), rng.random((30, 3)), leaf_size=leaf_size)


def test_batches_and_short_calls_lose_no_query(monkeypatch):
    monkeypatch.setattr(jobs, "WORKING_BYTES", 100_000)
    monkeypatch.setattr(jobs, "_POINT_OVERHEAD", 10_000)
    rng = np.random.default_rng(7)
    X, Q = rng.random((2500, 2)), rng.random((2, 4000)).astype(">f4").T
    assert_matches_scan(X, Q, (3,))
    finished = []
    nearest(KdTree(source_of(X, "euclidean")), request_of(Q)._replace(stats=SearchStats(finished.append)), 3)
    assert sum(finished) == len(Q)


def test_a_filter_gets_no_tree_of_its_own_beyond_the_working_memory(monkeypatch):
    monkeypatch.setattr(filtering, "WORKING_BYTES", 10_000)
    monkeypatch.delattr(filtering, "build_tree")
    X, groups = np.random.default_rng(8).random((2000, 2)), np.arange(2000) % 40
    assert_matches_scan(X, X, (3,), row_filter=Filter(row_groups=groups, query_groups=groups, same_group=True))


def test_too_many_hits_are_rejected_before_any_is_stored():
    X = np.random.default_rng(8).random((200_000, 2))
    with pytest.raises(MemoryError, match="smaller radius"):
        within(KdTree(source_of(X, "euclidean")), request_of(X, 2.0)._replace(stats=SearchStats(hit_limit=1e6)))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_wide_rows_that_boxes_cannot_prune(metric):
    rng = np.random.default_rng(9)
    X, Q = rng.standard_t(5, (4000, 40)), rng.standard_t(5, (250, 40))
    assert_matches_scan(X, Q, (5, 300), metric)


def test_multiples_of_one_row_are_not_all_measured_under_cosine():
    X = np.random.default_rng(10).standard_normal((5000, 1))
    assert_matches_scan(X, X[:20], (1, 40), "cosine", row_filter=Filter(own_rows=np.arange(20)))
    request = request_of(X[:20])
    nearest(KdTree(source_of(X, "cosine")), request, 5)
    assert request.stats.totals["verified"] < 20 * 400


def test_distances_that_differ_only_in_their_last_bits_are_ordered():
    X = 1 + np.random.default_rng(11).integers(0, 300, (2000, 1)) * 2.0**-52
    assert_matches_scan(X, np.zeros((2, 1)), (2, 32, 100))


def test_threads_with_jobs_of_their_own_lose_no_query(monkeypatch):
    monkeypatch.setattr(jobs, "_CACHED_VALUES", 0)
    rng = np.random.default_rng(12)
    X, Q, groups = rng.random((300, 2)), rng.random((2, 15_000)).T, rng.integers(3, size=15_000)
    source = source_of(X, "euclidean")
    request = request_of(Q, row_filter=Filter(row_groups=groups[:300], query_groups=groups))._replace(threads=3)
    assert_same_bits(nearest(KdTree(source), request, 3), nearest(ExactScan(source), request, 3))
