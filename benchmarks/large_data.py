"""Data larger than one machine's memory: a memory map above the process's allocation limit, and Dask."""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import stnn
from benchmarks.datasets import UnavailableError, load_data
from benchmarks.report import ReportRow, format_duration, format_megabytes
from benchmarks.settings import Settings
from benchmarks.task import Data
from stnn.core.results import Array, Neighbors
from stnn.core.threads import parallel_map, split_range
from stnn.study.measure import read_status_bytes

_K = 15
_MAPPED_SHAPE, _MAPPED_QUERIES = (1_500_000, 768), 200
_SCALED_ROWS, _SCALED_WIDTH, _SCALED_QUERIES = 100_000, 128, 1000
_PARTITIONS = 1000


def _time_fastest(call: Callable[[], Any], runs: int = 3) -> tuple[Any, float]:
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def _are_equal(actual: Neighbors, expected: Neighbors) -> bool:
    return all(map(np.array_equal, actual, expected))


def _write_rows(path: Path, threads: int) -> None:
    rows = np.lib.format.open_memmap(path, "w+", np.float32, _MAPPED_SHAPE)

    def fill(span: slice) -> None:
        np.random.default_rng(span.start).random(dtype=np.float32, out=rows[span])

    parallel_map(fill, split_range(len(rows), 10_000), threads)
    rows.flush()


def _search_file(path: Path, limit: int | None, threads: int) -> tuple[Neighbors, float]:
    """Index and search the file: memory-mapped under the allocation `limit`, or in memory if that is None."""
    if limit:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    X = np.load(path, mmap_mode="r" if limit else None)
    Q = np.random.default_rng(1).random((_MAPPED_QUERIES, X.shape[1]), np.float32)
    stnn.search(X[:20_000], Q, _K)  # loads the kernels
    return _time_fastest(lambda: stnn.Index(X, n_jobs=threads, copy=bool(limit)).search(Q, _K), 2)


def measure_memory_map(settings: Settings) -> Iterator[ReportRow]:
    if sys.platform != "linux":
        raise UnavailableError("only Linux can limit allocation apart from mapped files")
    with tempfile.TemporaryDirectory() as directory:
        _write_rows(path := Path(directory, "rows.npy"), settings.threads)
        size = path.stat().st_size
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as executor:
            actual, seconds = executor.submit(_search_file, path, size // 3, settings.threads).result()
            expected, in_memory = executor.submit(_search_file, path, None, settings.threads).result()
    ratio, target = in_memory / seconds, f"half the speed, {format_megabytes(size)} within {format_megabytes(size / 3)}"
    met = ratio >= 0.5 and _are_equal(actual, expected)
    yield ReportRow(
        "large_data/memory-map", format_duration(seconds), target, met, f"in memory {format_duration(in_memory)}", ratio
    )


def _persist(client: Any, array: Any) -> Any:
    from distributed import wait

    wait(array := client.persist(array))
    client.rebalance()
    return array


def _fit_and_search(X: Any, Q: Any) -> Neighbors:
    import dask

    return Neighbors(*dask.compute(*stnn.dask.NearestNeighbors(_K).fit(X).kneighbors(Q)))


def _scatter_rows(client: Any, rows: Array) -> Any:
    """Put half of `rows` on each worker."""
    import dask.array as da

    halves = zip(np.array_split(rows, 2), client.nthreads(), strict=True)
    return da.concatenate(
        [da.from_delayed(client.scatter(half, [worker], hash=False), half.shape, half.dtype) for half, worker in halves]
    )


def measure_two_workers(client: Any, settings: Settings) -> Iterator[ReportRow]:
    name, target = "large_data/dask-darwin", "80% of the speed"
    try:
        problem = load_data(Data("darwin"), settings.darwin)
    except UnavailableError as error:
        yield ReportRow(name, "skipped", target, None, str(error))
        return
    X, Q = (rows.astype(np.float32) for rows in (problem.X, problem.Q))
    expected, local_seconds = _time_fastest(lambda: stnn.Index(X, n_jobs=2).search(Q, _K))
    arrays = _scatter_rows(client, X), _scatter_rows(client, Q)
    actual, seconds = _time_fastest(lambda: _fit_and_search(*arrays), 4)
    met = local_seconds / seconds >= 0.8 and _are_equal(actual, expected)
    yield ReportRow(
        name,
        format_duration(seconds),
        target,
        met,
        f"one process, two threads {format_duration(local_seconds)}",
        local_seconds / seconds,
    )


def _read_peak_bytes() -> int:
    """Linux only. `getrusage` would report the parent process's peak, if that is higher."""
    return read_status_bytes("VmHWM")


def _sample_uniform(rows: int, partitions: int) -> Any:
    import dask.array as da

    return da.random.default_rng(rows).random((rows, _SCALED_WIDTH), np.float32, chunks=(rows // partitions, -1))


def measure_scaling(client: Any, settings: Settings) -> Iterator[ReportRow]:
    costs, Q = [], _persist(client, _sample_uniform(_SCALED_QUERIES, 1))
    for rows in (_SCALED_ROWS, 10 * _SCALED_ROWS):
        X = _persist(client, _sample_uniform(rows, rows // 50_000))
        seconds = _time_fastest(lambda: _fit_and_search(X, Q), 2)[1]  # noqa: B023
        costs.append((seconds, max(client.run(_read_peak_bytes).values())))
    for name, (small, large), format_value in zip(
        ("time", "memory"), zip(*costs, strict=True), (format_duration, format_megabytes), strict=True
    ):
        reference = f"a tenth of the rows {format_value(small)}"
        yield ReportRow(
            f"large_data/dask-growth-{name}",
            format_value(large),
            "at most 10x",
            large <= 10 * small,
            reference,
            large / small,
        )


def measure_many_partitions(client: Any, settings: Settings) -> Iterator[ReportRow]:
    X = _persist(client, _sample_uniform(20 * _PARTITIONS, _PARTITIONS))

    def search_itself() -> int:
        indices = stnn.dask.NearestNeighbors(_K).fit(X).kneighbors(return_distance=False)
        indices.compute()
        return len(indices.dask)

    tasks, seconds = _time_fastest(search_itself, 1)
    measured, target = f"{tasks:,} tasks, {format_duration(seconds)}", "at most 5 tasks a partition"
    yield ReportRow(f"large_data/dask-{_PARTITIONS}-partitions", measured, target, tasks <= 5 * _PARTITIONS)


def run_on_cluster(settings: Settings, *cases: Callable[[Any, Settings], Iterator[ReportRow]]) -> Iterator[ReportRow]:
    from distributed import Client, LocalCluster

    scheduler_options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=scheduler_options
        ) as cluster,
        Client(cluster) as client,
    ):
        for case in cases:
            yield from case(client, settings)


def rows(settings: Settings) -> Iterator[ReportRow]:
    with mock.patch.dict(os.environ, settings.build_environment(), clear=True):
        # Scaling runs first, since a worker's peak memory never decreases.
        yield from run_on_cluster(settings, measure_scaling, measure_two_workers, measure_many_partitions)
        yield from measure_memory_map(settings)
