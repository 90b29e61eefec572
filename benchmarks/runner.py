"""Running a task with each library in turn, each in its own process.

Process isolation stops a library from patching another, sharing its BLAS, hiding its memory use or aborting the run.
"""

import importlib.util
import math
import multiprocessing
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest import mock

import joblib

from benchmarks.adapters import LibraryAdapter, StnnAdapter
from benchmarks.datasets import make_problem
from benchmarks.peers import ADAPTERS
from benchmarks.settings import Settings
from benchmarks.task import Task
from benchmarks.timing import Timing, TimingBudget, time_library
from benchmarks.verification import compute_error_rates, count_queries_to_check
from stnn.study.measure import wait_until_idle

_TIMEOUT_SECONDS = 180
# A peer within this factor of the fastest in the preliminary run is timed again with the full budget.
_RETIME_RATIO = 1.5
_PRELIMINARY_FRACTION = 1 / 12
_REPEAT_FRACTION = 1 / 5


class LibraryError(Exception):
    """A library raised an exception, crashed or timed out."""


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            return
        try:
            result = function(*arguments)
        except Exception as error:
            result = LibraryError(f"{type(error).__name__}: {error}")
        wait_until_idle()
        connection.send(result)


class BenchmarkRunner:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.peers = tuple(name for name in settings.peers if importlib.util.find_spec(ADAPTERS[name].module))
        self._workers: dict[str, tuple[Any, Connection]] = {}
        self._directory = tempfile.TemporaryDirectory(prefix="stnn-benchmark-")
        self._file = Path(self._directory.name, "problem")
        self._timings: dict[tuple[Task, tuple[str, ...]], list[Timing]] = {}

    def __enter__(self) -> "BenchmarkRunner":
        return self

    def __exit__(self, *error: object) -> None:
        for library in list(self._workers):
            self._stop(library)
        self._directory.cleanup()

    def _stop(self, library: str) -> None:
        process, _ = self._workers.pop(library)
        process.kill()
        process.join()

    def call(self, library: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a function in a library's process, and wait until that process is idle again."""
        if library not in self._workers:
            context = multiprocessing.get_context("spawn")
            parent_end, child_end = context.Pipe()
            process = context.Process(target=_serve, args=(child_end,), daemon=True)
            with mock.patch.dict(os.environ, self.settings.build_environment(library), clear=True), child_end:
                process.start()
            self._workers[library] = process, parent_end
        connection = self._workers[library][1]
        connection.send((function, arguments))
        try:
            if not connection.poll(_TIMEOUT_SECONDS):
                raise EOFError
            result = connection.recv()
        except EOFError:
            self._stop(library)
            raise LibraryError(f"crashed, or timed out after {_TIMEOUT_SECONDS} s") from None
        if isinstance(result, LibraryError):
            raise result
        return result

    def run_comparison(self, task: Task, peers: tuple[str, ...] = ()) -> list[Timing]:
        """Return stnn's timing, then each peer's best, fastest first. The result is cached."""
        if (task, peers) not in self._timings:
            self._timings[task, peers] = timings = self._time_libraries(task, peers)
            self._timings.setdefault((task, ()), timings[:1])
        return self._timings[task, peers]

    def _time_libraries(self, task: Task, peers: tuple[str, ...]) -> list[Timing]:
        problem, time_limit = make_problem(task, self.settings.darwin), self.settings.time_limit
        joblib.dump(problem, self._file)
        wait_until_idle()
        final = TimingBudget(time_limit, time_limit * _REPEAT_FRACTION, count_queries_to_check(task, problem))
        preliminary = final._replace(
            max_run_seconds=time_limit * _PRELIMINARY_FRACTION,
            repeat_seconds=final.repeat_seconds * _PRELIMINARY_FRACTION,
        )
        timings, results = {}, {}

        def run(adapter: LibraryAdapter, budget: TimingBudget) -> None:
            try:
                timings[adapter.name], results[adapter.name] = self.call(
                    adapter.library, time_library, adapter, self._file, budget
                )
            except LibraryError as error:
                if adapter.library == "stnn":
                    raise
                print(f"{adapter.name} failed: {error}", file=sys.stderr)

        adapters = [
            ADAPTERS[name](task, self.settings, variant)
            for name in peers
            for variant in ADAPTERS[name].get_variants(task, problem)
        ]
        if len(adapters) > 1:
            for adapter in adapters:
                run(adapter, preliminary)
            cutoff = _RETIME_RATIO * min((timing.seconds for timing in timings.values()), default=math.inf)
            adapters = [
                adapter for adapter in adapters if adapter.name in timings and timings[adapter.name].seconds <= cutoff
            ]
            # A run on all queries that was too long to repeat is already final.
            finished = {
                name
                for name, measured in timings.items()
                if measured.query_fraction == 1 and measured.seconds > final.repeat_seconds
            }
            adapters = [adapter for adapter in adapters if adapter.name not in finished]
        for adapter in (StnnAdapter(task, self.settings), *adapters):
            run(
                adapter,
                final._replace(expected_seconds=timings[adapter.name].seconds) if adapter.name in timings else final,
            )

        error_rates = compute_error_rates(task, problem, results)
        best: dict[str, Timing] = {}
        for timing in sorted(timings.values(), key=lambda timing: (timing.library != "stnn", timing.seconds)):
            best.setdefault(timing.library, timing._replace(error_rate=error_rates.get(timing.name)))
        return list(best.values())
