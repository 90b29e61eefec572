import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import stnn
from stnn.core import thread_limits
from stnn.core.threads import get_thread_count, parallel_map, raise_if_cancelled, split_evenly
from stnn.index import single


def test_nested_parallel_map_preserves_order():
    squares = parallel_map(lambda a: parallel_map(lambda b: a * b, range(5), 3), range(40), 4)
    assert squares == [[a * b for b in range(5)] for a in range(40)]


def test_exception_cancels_other_tasks_and_propagates():
    both_running = threading.Barrier(2, timeout=30)

    def task(number):
        both_running.wait()
        if number:
            raise KeyError("the cause")
        while True:
            raise_if_cancelled()

    with pytest.raises(KeyError, match="the cause"):
        parallel_map(task, [0, 1], 2)


def test_default_thread_count_obeys_omp_num_threads(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(thread_limits, "_get_cpu_quota", lambda _: None)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [get_thread_count(jobs) for jobs in (None, -1, -2, -99, 3)] == [8, 8, 7, 1, 3]
    monkeypatch.setenv("OMP_NUM_THREADS", "2,1")
    assert [get_thread_count(jobs) for jobs in (None, -1, 3)] == [2, 8, 3]


def run_with_thread_variables(script, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    return subprocess.check_output([sys.executable, "-c", script], env=environment | variables, text=True).split()


needs_two_cores = pytest.mark.skipif(get_thread_count(-1) < 2, reason="a limit of 1 needs a second core to show")


@needs_two_cores
@pytest.mark.parametrize("user_api", [None, "blas", "openmp"])
def test_default_thread_count_obeys_threadpoolctl(user_api):
    # The limit is set before stnn is imported, as it is when stnn's names load inside the block.
    script = f"""
import sklearn.neighbors, threadpoolctl
with threadpoolctl.threadpool_limits(1, {user_api!r}):
    from stnn.core.threads import get_thread_count
    print(get_thread_count(None), get_thread_count(2))
print(get_thread_count(None))
"""
    assert run_with_thread_variables(script) == ["1", "2", str(get_thread_count(-1))]


@needs_two_cores
def test_blas_variable_does_not_limit_thread_count():
    script = (
        "import numpy, threadpoolctl; from stnn.core.threads import get_thread_count; print(get_thread_count(None))"
    )
    assert run_with_thread_variables(script, OPENBLAS_NUM_THREADS="1") == [str(get_thread_count(-1))]


def test_single_query_uses_current_thread_limit(monkeypatch):
    index, thread_counts = stnn.Index(np.ones((50_000, 8)), "canberra"), []
    index.prepare()
    ((_, engine),) = index._segments[0].engines.values()
    monkeypatch.setattr(type(engine), "search", lambda _, request, out: thread_counts.append(request.threads) or out)
    monkeypatch.setattr(single, "check_distance_range", lambda *_: None)
    monkeypatch.setattr(thread_limits, "count_usable_cores", lambda: 8)
    for limit in ("1", "4"):
        monkeypatch.setenv("OMP_NUM_THREADS", limit)
        index.search(np.ones(8), 5)
    assert thread_counts == [1, 4]


def test_split_evenly_partitions_range():
    for count in range(60):
        chunks = split_evenly(count, 7, 3)
        assert [item for chunk in chunks for item in range(count)[chunk]] == list(range(count))
        assert all(chunk.stop - chunk.start <= 7 for chunk in chunks)


def test_parallel_map_runs_after_main_thread_exits():
    script = """
import threading, stnn
def work():
    threading.main_thread().join()
    from stnn.core.threads import parallel_map
    print(parallel_map(abs, [-1, -2, -3], 2))
threading.Thread(target=work).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[1, 2, 3]"
