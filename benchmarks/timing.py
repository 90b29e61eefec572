"""Timing one library on one task. This runs in the library's own process."""

import functools
import importlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import joblib
from threadpoolctl import threadpool_info

from benchmarks.adapters import LibraryAdapter, Search
from benchmarks.task import Problem
from stnn.core.results import Array, Matrix
from stnn.study.measure import measure_call

_MIN_QUERIES = 16
# Libraries process queries in blocks, so fewer queries may not show their speed.
_REPRESENTATIVE_QUERIES = 1024
_MAX_RUNS = 20


class Timing(NamedTuple):
    """The measurements of one library variant."""

    name: str
    library: str
    seconds: float
    peak_bytes: float
    query_fraction: float = 1.0  # the fraction of the queries that was timed; `seconds` is extrapolated from it
    error_rate: float | None = None


class TimingBudget(NamedTuple):
    max_run_seconds: float  # above this, only a subset of the queries is timed
    repeat_seconds: float  # the time to spend on repeating a short run; the fastest run counts
    verified_queries: int  # how many queries' results to return for verification
    expected_seconds: float = 0.0  # the time of the preliminary run, which also warmed up the process


def describe_blas(module: str) -> str:
    """Return the BLAS kernels that `module` uses in this process."""
    importlib.import_module(module)
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    library_pools = [pool for pool in pools if module in pool["filepath"]] or pools
    return ", ".join(
        sorted({f"{pool['internal_api']} {pool.get('architecture', '')}".strip() for pool in library_pools})
    )


def _time_call(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _estimate_query_count(search: Search, Q: Matrix, max_run_seconds: float, time_limit: float) -> int:
    """Estimate how many queries fit in `max_run_seconds`, from growing trials that also warm up the library."""
    count, total = _MIN_QUERIES, Q.shape[0]
    search(Q[:2])
    while count < total:
        per_second = count / _time_call(functools.partial(search, Q[:count]))
        max_count = int(
            max(count, per_second * max_run_seconds, min(_REPRESENTATIVE_QUERIES, per_second * time_limit / 5))
        )
        if min(max_count, total) <= 12 * count:
            return min(max_count, total)
        count *= 4
    return total


def time_library(adapter: LibraryAdapter, problem_file: Path, budget: TimingBudget) -> tuple[Timing, list[Array]]:
    task, problem = adapter.task, joblib.load(problem_file)
    problem: Problem = problem._replace(
        X=adapter.convert(problem.X), Q=None if problem.Q is None else adapter.convert(problem.Q)
    )
    queries, total = problem.queries, problem.queries.shape[0]
    built = adapter.fit(problem) if task.built else None
    if budget.expected_seconds:
        queries = queries[: max(_MIN_QUERIES, int(total * budget.max_run_seconds / budget.expected_seconds))]
    elif adapter.library != "stnn" and task.interface != "tuning":
        time_limit = adapter.settings.time_limit
        queries = queries[
            : _estimate_query_count(built or adapter.fit(problem), queries, budget.max_run_seconds, time_limit)
        ]
    count = queries.shape[0]
    batches = [queries[i : i + 1] for i in range(count)] if task.one_query_per_call else [queries]
    times = []

    def run() -> Any:
        start = time.perf_counter()
        fitted = built or adapter.fit(problem)
        search_start = time.perf_counter()
        for batch in batches:
            result = fitted(batch)
        seconds = search_start - start + (time.perf_counter() - search_start) * total / count
        times.append(seconds / total if task.one_query_per_call else seconds)
        return result

    if adapter.library == "stnn":
        run()  # The warm-up is the whole job, because its size determines which kernels are compiled.
    result, cost = measure_call(run)
    result_rows = adapter.extract_rows(
        built(queries) if task.one_query_per_call else result, min(count, budget.verified_queries)
    )
    result_rows = [rows.astype("int64") for rows in result_rows]
    del result
    elapsed = cost.seconds
    while elapsed < budget.repeat_seconds and len(times) < _MAX_RUNS:
        elapsed += _time_call(run)
    return Timing(adapter.name, adapter.library, min(times), cost.peak_bytes, count / total), result_rows
