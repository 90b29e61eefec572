"""Brute force: the exact distance to every row of a range or a list, in tiles that stay in cache."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.core.threads import raise_if_cancelled
from stnn.engines.base import BuildArguments, Request
from stnn.engines.coefficients import estimate_pair_seconds
from stnn.engines.schedule import Partition, Schedule
from stnn.filters import Filter, accepts
from stnn.kernels.compiler.jit import kernel
from stnn.kernels.selection import Collector, add
from stnn.kernels.simd.memory import pointer
from stnn.metrics.dense import RowRoutine, compute_row_distances, get_distance_routine
from stnn.modes import Result

_TILE_BYTES, _MAX_TILE_ROWS = 24 << 10, 256
_RANGE_BATCH_SIZE, _LIST_BATCH_SIZE = 128, 32
_SECONDS_PER_CALL = 5e-3
_MAX_HITS_PER_CALL = 1 << 17
_NO_RANGES = np.empty((2, 0), np.int64)


class _Work(NamedTuple):
    """The rows of one kernel call. Without `ranges`, all queries take rows `start:stop`, and `rows` is workspace."""

    start: int
    stop: int  # with `ranges`, the length of the longest
    rows: Array
    ranges: Array  # int64[(start, stop), query]: each query's part of `rows`
    distances: Array  # workspace for one tile


@kernel
def _scan(routine: RowRoutine, work: _Work, queries: Array, row_filter: Filter, collector: Collector) -> None:
    tile_size, distances = work.distances.size, pointer(work.distances, 0)
    starts, stops = pointer(work.ranges, 0), pointer(work.ranges, len(queries))
    for offset in range(work.start, work.stop, tile_size):
        for i in range(0 if work.ranges.size else tile_size):
            pointer(work.rows, 0)[i] = offset + i
        for query in range(len(queries)):
            first, count, prefetches = 0, work.stop - offset, False
            if work.ranges.size:
                first = starts[query] + offset
                count = stops[query] - first
                prefetches = query == 0 or starts[query] != starts[query - 1]
            if count > 0:
                rows, count = pointer(work.rows, first), count if count < tile_size else tile_size
                compute_row_distances(
                    routine, rows, count, pointer(queries, query * routine.width), distances, prefetches
                )
                for i in range(count):
                    if distances[i] <= collector.limits[query] and accepts(row_filter, query, rows[i]):
                        add(collector, query, distances[i], rows[i])


class ExactScan:
    """Serves what no screen can speed up: small jobs, k near n, and metrics without a bound."""

    structure = None

    def __init__(self, source: BuildArguments, structure: Any = None) -> None:
        self._source, self._routine = source, get_distance_routine(source.metric, source.rows)
        self._pair_seconds = estimate_pair_seconds(source.rows, source.metric)
        self._pairs_per_call = 1 + int(_SECONDS_PER_CALL / self._pair_seconds)
        self._tile_size = min(_MAX_TILE_ROWS, 1 + _TILE_BYTES // (source.rows.itemsize * source.rows.shape[1]))

    def search(self, request: Request, out: Result) -> Result:
        return self._create_schedule(request).run(self._search_batch, request, out)

    def _create_schedule(self, request: Request) -> Schedule:
        row_count, width = self._source.rows.shape
        max_batch_size = max(_RANGE_BATCH_SIZE, self._pairs_per_call // row_count)
        return Schedule.create(request, self._source.spec, row_count * self._pair_seconds, 8 * width, max_batch_size)

    def _iter_work(self, request: Request, partition: Partition, max_pairs: int) -> Iterator[tuple[_Work, int]]:
        """Yield the work of each kernel call, and its number of (query, row) pairs."""
        (first, last), count = partition.select_range(0, len(self._source.rows)), len(request.limits)
        rows, distances, size = np.empty(self._tile_size, np.int64), np.empty(self._tile_size), max_pairs // count or 1
        for start in range(first, last, size):
            stop = min(start + size, last)
            yield _Work(start, stop, rows, _NO_RANGES, distances), (stop - start) * count

    def _search_batch(self, request: Request, partition: Partition, out: Result) -> list[Result]:
        queries, stats = request.copy_dense_queries(), request.stats
        buffer = request.mode.create_buffer(request.limits, stats.add_hits)
        max_pairs = self._pairs_per_call if request.mode.k else min(self._pairs_per_call, _MAX_HITS_PER_CALL)
        for work, pair_count in self._iter_work(request, partition, max_pairs):
            raise_if_cancelled()
            _scan(self._routine, work, queries, request.row_filter, buffer.reserve(pair_count))
            stats.add_counts(collected=pair_count, verified=pair_count)
        return buffer.finish(out)


class ListedScan(ExactScan):
    """Searches, for each query, the range of `EngineSpec.row_list` that `Request.query_data` gives."""

    def _create_schedule(self, request: Request) -> Schedule:
        assert request.query_data is not None
        starts, stops = request.query_data.T
        seconds = (1 + int((stops - starts).sum()) / len(starts)) * self._pair_seconds
        # Smaller batches leave memory for the executor's copies of the queries and results.
        workspace_bytes = 3 * request.mode.get_bytes_per_query() + 32 * self._routine.width
        max_batch_size = max(_LIST_BATCH_SIZE, int(_SECONDS_PER_CALL / seconds))
        return Schedule.create(request, self._source.spec, seconds, workspace_bytes, max_batch_size)

    def _iter_work(self, request: Request, partition: Partition, max_pairs: int) -> Iterator[tuple[_Work, int]]:
        row_list, distances = self._source.spec.row_list, np.empty(self._tile_size)
        assert request.query_data is not None and row_list is not None
        starts, stops = request.query_data.T
        call_count = 1 + int((stops - starts).sum()) // partition.total // max_pairs
        for call in range(partition.number * call_count, (partition.number + 1) * call_count):
            ranges = np.array(Partition(call, partition.total * call_count).select_range(starts, stops))
            lengths = ranges[1] - ranges[0]
            yield _Work(0, int(lengths.max()), row_list, ranges, distances), int(lengths.sum())
