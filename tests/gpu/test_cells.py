"""Large jobs, whose plan has a projection or cells. A slow rate for the scan makes small ones count as large."""

import numpy as np
import pytest

import stnn
from stnn.engines.gpu import planning, rounds, scan, schedules
from tests.gpu.samples import create_clusters
from tests.metric_reference import Case
from tests.reference import assert_nearest, assert_within, distance_matrix

ROW_COUNT = 5000


@pytest.fixture(autouse=True)
def _plan_small_jobs(monkeypatch):
    monkeypatch.setattr(planning, "SECONDS_PER_CODE_PRODUCT", 1e-6)


def create_job(width, **options):
    """The queries are the three rows nearest to one."""
    X = create_clusters(ROW_COUNT + 3, width, **options)
    nearest = np.linalg.norm(X - X[0], axis=1).argsort()[:3]
    return np.delete(X, nearest, axis=0), X[nearest]


@pytest.mark.parametrize(("metric", "width", "rank"), [("euclidean", 20, None), ("cosine", 150, 10)])
def test_cells_are_skipped(metric, width, rank):
    X, Q = create_job(width, rank=rank)
    index, matrix = stnn.Index(X, metric, device="cuda"), Case(metric).matrix(X, Q)
    found = index.search(Q, 4)
    assert_nearest(found, matrix, 4, rtol=1e-9)
    assert_within(index.search_radius(Q, found.distances[:, -1]), matrix, found.distances[:, -1], rtol=1e-9)
    assert index.explain(Q, 4).details["rows_scored"] < ROW_COUNT / 4


def test_rows_near_a_subspace_are_projected():
    X, Q = create_job(150, spread=1, rank=10)
    index = stnn.Index(X, device="cuda")
    assert_nearest(index.search(Q, 3), distance_matrix(X, Q), 3)
    assert index.explain(Q, 3).details["code_bytes"] <= 32 * ROW_COUNT * 1.5


def test_outliers_filters_and_far_queries_lose_no_row():
    X, Q = (rows.astype(np.float64) for rows in create_job(20))
    X[7], X[8], Q[1], Q[2] = 1e30, 1e300, 1e30, 5
    allowed = np.arange(ROW_COUNT) % 7 == 0
    matrix = np.where(allowed, distance_matrix(X, Q), np.nan)
    assert_nearest(stnn.search(X, Q, 2, where=allowed, device="cuda"), matrix, 2)


def test_the_tile_kernel_skips_cells_too(monkeypatch):
    monkeypatch.setattr(rounds, "CANDIDATE_SLOTS", 300)
    monkeypatch.setattr(scan.ScanSearcher, "_fit_batch", lambda *_: 3)
    X, Q = create_job(20, spread=1e-3)
    index = stnn.Index(X, device="cuda")
    assert_nearest(index.search(Q, 1), distance_matrix(X, Q), 1)
    stats = index.explain(Q, 1)
    assert stats.rounds == 2
    assert stats.details["rows_scored"] < ROW_COUNT / 2


def test_higher_bounds_lose_rows(monkeypatch):
    X, Q = create_job(20)
    radius, schedule = np.median(distance_matrix(X, Q[:1])), schedules.CellBounds.schedule_reached
    assert len(stnn.Index(X, device="cuda").search_radius(Q[:1], radius).indices) == ROW_COUNT // 2
    monkeypatch.setattr(
        schedules.CellBounds, "schedule_reached", lambda self, size, reaches: schedule(self, size, reaches / 3)
    )
    assert len(stnn.Index(X, device="cuda").search_radius(Q[:1], radius).indices) < ROW_COUNT // 2


def test_a_radius_comes_from_more_cells_if_the_nearest_have_too_few_tiles():
    X, Q = create_job(20, spread=0.3)
    index = stnn.Index(X, device="cuda")
    assert_nearest(index.search(Q, 50), distance_matrix(X, Q), 50)
    assert index.explain(Q, 50).verified < ROW_COUNT * 0.9
