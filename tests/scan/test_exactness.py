"""The exact scan matches the reference, and the screened scan gives the exact scan's bits."""

import itertools

import numpy as np
import pytest

from stnn.bounds.bound import MAX_WIDTH
from stnn.bounds.codes import BLOCK_ROWS
from stnn.core.results import WORKING_BYTES
from stnn.engines import schedule
from stnn.engines.base import Request, SearchStats
from stnn.engines.brute import ExactScan
from stnn.engines.scan.dot_plan import choose_code_plan
from stnn.engines.scan.screen import CHUNK_ROWS
from stnn.engines.scan.screened import ScreenedScan
from stnn.engines.specs import EngineSpec
from stnn.filters import Filter
from stnn.kernels.simd.dot_tile import TILE_QUERIES
from tests.engines import source_of
from tests.reference import assert_nearest, assert_same_bits, assert_within, distance_matrix, hard_inputs
from tests.scan.engines import build, nearest, within

HARD = hard_inputs()


def assert_scans_agree(X, Q, metric="euclidean", ks=(1, 5, 60), **spec_options):
    exact, screen = build(ExactScan, X, metric), build(ScreenedScan, X, metric, **spec_options)
    for k in ks:
        expected = nearest(exact, Q, min(k, len(X)))
        assert_same_bits(nearest(screen, Q, min(k, len(X))), expected)
    radii = expected.distances[:, -1]
    assert_same_bits(within(screen, Q, radii), within(exact, Q, radii))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine"])
@pytest.mark.parametrize("name", HARD)
def test_exact_scan_matches_the_reference(name, metric):
    (X, Q), tolerance = HARD[name], {"rtol": 1e-8, "atol": 1e-24} if metric == "cosine" else {}
    engine, matrix = build(ExactScan, X, metric), distance_matrix(X, Q, metric)
    for k in (1, 5, 49, len(X)):
        assert_nearest(nearest(engine, Q, k), matrix, k, **tolerance)
    assert_within(within(engine, Q, np.median(matrix)), matrix, np.median(matrix), **tolerance)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "inner_product"])
@pytest.mark.parametrize("name", HARD)
def test_screen_loses_nothing_on_hard_inputs(name, metric, layout):
    assert_scans_agree(*HARD[name], metric, code_options=layout(HARD[name][0]))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize(
    "scales", [(1e-310, 1e-310), (1e-200, 1), (1, 1e-200), (1e150, 1e150), (1e-20, 1e20), (1e300, 1e-300)]
)
def test_screen_loses_nothing_at_any_scale(scales, metric, layout):
    rng = np.random.default_rng(0)
    X, Q = rng.standard_normal((600, 9)) * scales[0], rng.standard_normal((8, 9)) * scales[1]
    assert_scans_agree(X, Q, metric, code_options=layout(X))
    if metric != "inner_product":  # Products of the small rows are refused, as beyond float64.
        X[::5] = rng.standard_normal((120, 9)) * scales[1]
        assert_scans_agree(X, np.vstack([Q, X[:3]]), metric, code_options=layout(X))


@pytest.mark.parametrize("width", [2, 80])
@pytest.mark.parametrize("distance", [3, 30, 1e3, 1e7, 1e13])
def test_far_queries_lose_nothing(distance, width, layout):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, width)) * rng.choice([0, 1e-3, 1, 1, 1, 1, 3], (3000, 1))
    assert_scans_agree(X, distance * rng.standard_normal((200, width)), code_options=layout(X))


def test_far_queries_verify_few_rows():
    rng, stats = np.random.default_rng(0), SearchStats()
    nearest(build(ScreenedScan, rng.standard_normal((5000, 80))), 100 * rng.standard_normal((50, 80)), 5, stats=stats)
    assert stats.totals["verified"] < 50 * 50


def around(*sizes):
    return sorted({1, *(size + step for size in sizes for step in (-1, 0, 1))})


@pytest.mark.parametrize("width", around(4, 8, 128, 256))
def test_every_tile_edge(width):
    rng = np.random.default_rng(width)
    for rows, queries in itertools.product(around(BLOCK_ROWS, CHUNK_ROWS), around(2, TILE_QUERIES)):
        X, Q = rng.standard_normal((rows, width)), rng.standard_normal((queries, width))
        assert_scans_agree(X, Q, ks=(1, 48, 49))


@pytest.mark.parametrize("width", [128, 1000, MAX_WIDTH])
def test_sums_do_not_overflow_on_the_longest_codes(width):
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], (20, width))
    signs[0], signs[1, ::4], signs[1, 1::4] = 1, 0, 0
    X = np.vstack([signs, -signs]).astype(np.float32)
    assert_scans_agree(X, X[::3] * 1.01, ks=(1, 2))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u4", "i8", "f2", "f4"])
def test_every_dtype_gives_the_bits_of_its_float64_values(dtype):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (300, 19)) if dtype == "?" else rng.uniform(0 if dtype[0] == "u" else -100, 100, (300, 19))
    X, Q = X.astype(dtype), rng.uniform(-50, 50, (7, 19))
    if dtype == "f2":
        X[:, 0] = rng.choice([6e-8, -3e-5, 65504, -0.0], 300)
    expected = nearest(build(ExactScan, X.astype(np.float64)), Q, 9)
    assert_same_bits(nearest(build(ScreenedScan, X), Q, 9), expected)


def test_a_missed_radius_is_searched_again():
    for X, Q in HARD.values():
        assert_scans_agree(X, Q, miss_rate=1.0)
    (X, Q), stats = HARD["float32 at an offset"], SearchStats()
    nearest(build(ScreenedScan, X, miss_rate=1.0), Q, 20, stats=stats)
    assert stats.rounds == 2


def test_retry_in_one_thread_keeps_its_partition(monkeypatch):
    run_pass = ScreenedScan._run_pass

    def first_thread_misses(engine, scan, stops, out, estimates_radius):
        missed = run_pass(engine, scan, stops, out, estimates_radius=estimates_radius)
        return np.union1d(missed, [0]) if scan.partition.number == 0 else missed

    monkeypatch.setattr(ScreenedScan, "_run_pass", first_thread_misses)
    X, Q = hard_inputs(n=30_000, m=5)["float32 at an offset"]
    engine = build(ScreenedScan, X, min_seconds_per_thread=1e-12)
    assert_same_bits(nearest(engine, Q, 60, threads=3), nearest(build(ExactScan, X), Q, 60))


@pytest.mark.parametrize("kind", [ExactScan, ScreenedScan])
@pytest.mark.parametrize("queries", [1, 5, 300])
def test_threads_and_batches_change_no_bit(kind, queries, layout):
    X, Q = hard_inputs(m=300)["integer grid"]
    engine, Q = build(kind, X, code_options=layout(X), min_seconds_per_thread=1e-12), Q[:queries]
    expected = nearest(engine, Q, 7, threads=1), within(engine, Q, 3.0, threads=1)
    for threads in (2, 7):
        assert_same_bits(nearest(engine, Q, 7, threads=threads), expected[0])
        assert_same_bits(within(engine, Q, 3.0, threads=threads), expected[1])


@pytest.mark.parametrize("kind", [ExactScan, ScreenedScan])
@pytest.mark.parametrize("k", [3, 31, 32, 100])
def test_filters_and_limits_apply_among_many_duplicates(kind, k, layout):
    rng = np.random.default_rng(k)
    X = rng.integers(0, 4, (1200, 6)) * (rng.random((1200, 1)) < 0.3)
    own, mask, groups = np.arange(40), rng.random(1200) < 0.05, rng.integers(0, 9, 1200)
    same, full, engine = groups[:40, None] == groups, distance_matrix(X, X[:40]), build(kind, X, code_options=layout(X))
    for row_filter, allowed in [
        (Filter(own_rows=own), own[:, None] != np.arange(1200)),
        (Filter(allowed=mask), mask),
        (Filter(row_groups=groups, query_groups=groups[:40], same_group=True), same),
        (Filter(row_groups=groups, query_groups=groups[:40]), ~same),
    ]:
        matrix = np.where(allowed, full, np.nan)
        assert_nearest(nearest(engine, X[:40], k, row_filter=row_filter), matrix, k)
        assert_nearest(
            nearest(engine, X[:40], k, row_filter=row_filter, limits=1.0), np.where(full <= 1, matrix, np.nan), k
        )
        assert_within(within(engine, X[:40], 2.0, row_filter=row_filter), matrix, 2.0)


def build_planned(X, query_count):
    code_plan = choose_code_plan(source_of(X, "euclidean", queries=query_count, k=5), lambda: None)
    return build(ScreenedScan, X, queries=query_count, code_plan=code_plan)


def test_a_large_job_on_flat_clustered_rows_projects_skips_and_stays_exact():
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((40, 12))[rng.integers(0, 40, 80_040)] * 5 + rng.standard_normal((80_040, 12))
    rows = (latent @ rng.standard_normal((12, 200)) + 0.05 * rng.standard_normal((80_040, 200))).astype(np.float32)
    X, Q, stats = rows[40:], rows[:40], SearchStats()
    engine = build_planned(X, 50_000)
    assert engine.structure.projection is not None
    assert engine.structure.cells is not None
    assert_same_bits(nearest(engine, Q, 10, stats=stats), nearest(build(ExactScan, X), Q, 10))
    assert stats.totals["verified"] < 100 * len(Q)
    assert build_planned(X, 10).structure.projection is None


def test_even_a_small_job_on_two_tight_clusters_verifies_few_rows():
    rng, stats = np.random.default_rng(0), SearchStats()
    rows = rng.standard_normal((20_200, 30)) + rng.choice([-1000, 1000], (20_200, 1))
    X, Q = rows[200:], rows[:200]
    result = nearest(build_planned(X, 200), Q, 5, stats=stats)
    assert_same_bits(result, nearest(build(ExactScan, X), Q, 5))
    assert stats.totals["verified"] < 100 * len(Q)


def test_duplicates_of_a_common_row_are_not_all_verified():
    (X, Q), stats = HARD["all equal"], SearchStats()
    nearest(build(ScreenedScan, X), Q, 5, stats=stats, threads=1)
    assert stats.totals["verified"] < 100 * len(Q)


def test_thread_count_is_limited_by_working_memory():
    request = Request(np.empty((64, 1)), np.zeros(64), Filter(), 64, SearchStats())
    plan = schedule.Schedule.create(request, EngineSpec(), 1.0, WORKING_BYTES // 9, 64)
    assert (plan.threads, max(batch.stop - batch.start for batch in plan.batches)) == (4, 1)
