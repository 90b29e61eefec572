"""Targets other than search speed: startup time, index memory, and adding rows."""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from typing import NamedTuple

import numpy as np

import stnn
from benchmarks.datasets import make_problem
from benchmarks.report import ReportRow, format_duration, format_megabytes
from benchmarks.runner import BenchmarkRunner, LibraryError
from benchmarks.task import Problem, Task

_FIRST_CALL_SECONDS, _LATER_PROCESS_SECONDS = 10, 1
_FRESH_PROCESS = """
import time
import numpy as np
X = np.random.default_rng(0).random((20_000, {width}), np.float32)
{prepare}
Q = X[:1000]
start = time.perf_counter()
import stnn
stnn.search(X, Q, 10, **{options})
print(time.perf_counter() - start)
"""
MAKE_SPARSE = "from scipy.sparse import csr_array; X = csr_array(X * (X > 0.97))"


class StartupTimer:
    """Times `import stnn` plus one search: with an empty compile cache, and in later processes."""

    def __init__(self, width: int, prepare: str = "", **options: str) -> None:
        self._program = _FRESH_PROCESS.format(width=width, prepare=prepare, options=options)
        self._seconds: list[float] = []

    def measure_seconds(self, runner: BenchmarkRunner) -> list[float]:
        with tempfile.TemporaryDirectory() as cache:
            environment = runner.settings.build_environment() | {"NUMBA_CACHE_DIR": cache}
            while len(self._seconds) < 3:
                process = subprocess.run(
                    [sys.executable, "-c", self._program], env=environment, capture_output=True, text=True
                )
                if process.returncode:
                    raise LibraryError(process.stderr.strip().rpartition("\n")[2])
                self._seconds.append(float(process.stdout))
        return self._seconds


class StartupTarget(NamedTuple):
    timer: StartupTimer
    first_ever: bool

    def evaluate(self, name: str, runner: BenchmarkRunner) -> ReportRow:
        first, *later = self.timer.measure_seconds(runner)
        seconds, limit = (first, _FIRST_CALL_SECONDS) if self.first_ever else (min(later), _LATER_PROCESS_SECONDS)
        return ReportRow(name, format_duration(seconds), f"under {limit} s", seconds < limit)


def _measure_index_bytes(problem: Problem, k: int) -> int:
    stnn.Index(problem.X).search(problem.Q, k)  # so that loading kernels is not counted
    tracemalloc.start()
    index = stnn.Index(problem.X)
    index.search(problem.Q, k)
    index_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return index_bytes


class IndexMemoryTarget(NamedTuple):
    """After a search, an index holds the data, one byte for each value and 32 for each row."""

    task: Task

    def evaluate(self, name: str, runner: BenchmarkRunner) -> ReportRow:
        problem = make_problem(self.task, runner.settings.darwin)
        index_bytes, X = runner.call("stnn", _measure_index_bytes, problem, self.task.k), problem.X
        max_bytes = X.nbytes + X.size + 32 * len(X)
        reference = f"data + 1 B a value + 32 B a row {format_megabytes(max_bytes)}"
        return ReportRow(
            name,
            format_megabytes(index_bytes),
            "at most 1x the memory",
            index_bytes <= max_bytes,
            reference,
            index_bytes / max_bytes,
        )


def _measure_add_seconds(rows: int, added: int, width: int) -> float:
    """Return the mean time of `Index.add`, including the work that it defers to the next search."""
    rng, rounds = np.random.default_rng(0), 8
    X, extra = rng.standard_normal((rows, width), np.float32), rng.standard_normal((rounds, added, width), np.float32)
    index = stnn.Index(X)

    def time_search() -> float:
        start = time.perf_counter()
        index.search(X[:1], 10)
        return time.perf_counter() - start

    index.search(X[:2000], 10)
    search_seconds = min(time_search() for _ in range(5))
    start = time.perf_counter()
    for batch in extra:
        index.add(batch)
        time_search()
    return (time.perf_counter() - start) / rounds - search_seconds


class AddTimeTarget(NamedTuple):
    """Adding the same rows to an index ten times as large costs at most twice as much."""

    rows: int
    added: int
    width: int

    def evaluate(self, name: str, runner: BenchmarkRunner) -> ReportRow:
        small, large = (
            min(runner.call("stnn", _measure_add_seconds, rows, self.added, self.width) for _ in range(2))
            for rows in (self.rows // 10, self.rows)
        )
        reference = f"to a tenth of the rows {format_duration(small)}"
        return ReportRow(
            name, format_duration(large), "at most 2x the time", large <= 2 * small, reference, large / small
        )
