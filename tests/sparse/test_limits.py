"""Memory use and the interval between cancellation checks are bounded, and an index is thread-safe."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import stnn
from stnn.engines import schedule
from stnn.engines.sparse import engine
from tests.reference import assert_same_bits
from tests.sparse.helpers import Searcher, generate_hard_rows, get_case


def test_working_memory_far_below_distance_matrix():
    rows = sparse.random_array((40_000, 3000), density=0.002, format="csr", rng=0)
    index = stnn.Index(rows, metric="cosine", n_jobs=2)
    index.search(rows[:1], 1)
    tracemalloc.start()
    try:
        index.search(k=1)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_memory_limits_thread_count_for_long_rows(monkeypatch):
    rows, thread_counts = sparse.random_array((16, 400_000), density=0.25, format="csr", rng=0), []
    monkeypatch.setattr(schedule.Schedule, "run_batches", lambda self, *_: thread_counts.append(self.threads))
    monkeypatch.setattr(schedule, "WORKING_BYTES", 32 << 20)
    Searcher(get_case("euclidean"), rows, rows, threads=16).nearest(1)
    assert thread_counts == [2]


def test_memory_limits_thread_count_for_large_k(monkeypatch):
    rows, thread_counts = generate_hard_rows()["text"], []
    searcher = Searcher(get_case("euclidean"), rows, rows, threads=16, min_seconds_per_thread=1e-12)
    monkeypatch.setattr(schedule.Schedule, "run_batches", lambda self, *_: thread_counts.append(self.threads))
    monkeypatch.setattr(schedule, "WORKING_BYTES", 100_000)
    searcher.nearest(1)
    searcher.nearest(300)
    assert thread_counts == [16, 2]


@pytest.mark.parametrize("name", ["euclidean", "minkowski200"])
def test_single_slow_query_is_interruptible(name, monkeypatch):
    rows, checks = 1e9 + np.random.default_rng(0).random((501, 50)), []
    monkeypatch.setattr(engine, "_WORK_PER_CALL", 10_000)
    monkeypatch.setattr(engine, "raise_if_cancelled", lambda: checks.append(1))
    searcher = Searcher(get_case(name), rows[1:], rows[:1])
    searcher.nearest(1)
    assert searcher.stats.totals["verified"] == 500
    assert len(checks) > 20


def test_index_usable_after_failed_search(monkeypatch):
    rows = sparse.csr_array(generate_hard_rows()["text"])
    index = stnn.Index(rows)
    expected = index.search(k=5)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(engine, "raise_if_cancelled", lambda: 1 / 0)
        index.search(k=5)
    with ThreadPoolExecutor(4) as pool:
        for actual in pool.map(lambda _: index.search(k=5), range(8)):
            assert_same_bits(actual, expected)


@pytest.mark.parametrize("metric", ["cosine", "chebyshev"])
def test_saved_index_with_dense_queries_gives_identical_results(metric, tmp_path):
    dense = generate_hard_rows()["duplicate and empty rows"]
    index = stnn.Index(sparse.csr_array(dense), metric=metric)
    expected = index.search(sparse.csr_array(dense[:20]), 5)
    index.save(tmp_path / "index")
    assert_same_bits(stnn.Index.load(tmp_path / "index").search(dense[:20], 5), expected)
