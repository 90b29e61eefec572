"""The scheduler: it divides a request among threads by queries, and by rows when the queries are few."""

from collections.abc import Callable
from typing import Any, NamedTuple

from stnn.core.results import WORKING_BYTES
from stnn.core.threads import parallel_map, split_evenly
from stnn.engines.base import Request
from stnn.engines.specs import EngineSpec
from stnn.modes import QueryIndices, Result

# With fewer queries per thread, reading the rows costs more than comparing with them.
_MIN_QUERIES_PER_THREAD = 12


class Partition(NamedTuple):
    """One of `total` equal parts of the rows."""

    number: int = 0
    total: int = 1

    def select_range(self, start: Any, stop: Any) -> tuple[Any, Any]:
        """Return this partition's part of a range, or of arrays of ranges."""
        size = stop - start
        return start + size * self.number // self.total, start + size * (self.number + 1) // self.total


_ALL_ROWS = Partition()


def limit_threads(threads: int, bytes_per_thread: int, worthwhile_threads: float = 1 << 20) -> int:
    """Return how many of `threads` fit in the working memory and have enough work."""
    return max(1, min(threads, WORKING_BYTES // bytes_per_thread, int(worthwhile_threads)))


class Schedule(NamedTuple):
    batches: list[Any]  # consecutive slices of the queries; for a top-k search, also arrays of query indices
    threads: int
    partition_count: int = 1

    @classmethod
    def create(
        cls, request: Request, spec: EngineSpec, seconds_per_query: float, bytes_per_query: int, max_batch_size: int
    ) -> "Schedule":
        """`bytes_per_query` is the engine's workspace, beyond the collector."""
        count, bytes_per_query = len(request.limits), bytes_per_query + request.mode.get_bytes_per_query()
        # Each thread also needs about one query's memory for sorting.
        worthwhile_threads = count * seconds_per_query / spec.min_seconds_per_thread
        threads = limit_threads(request.threads, 2 * bytes_per_query, worthwhile_threads)
        if count == 1 == threads:
            return _SINGLE_QUERY
        max_batch_size = min(max_batch_size, WORKING_BYTES // bytes_per_query // threads - 1)
        if count < _MIN_QUERIES_PER_THREAD * threads and count <= max_batch_size:
            return cls([slice(0, count)], threads, threads)
        return cls(split_evenly(count, max_batch_size, threads), threads)

    def run_batches(self, task: Callable[[Any, Result], Result], request: Request, out: Result) -> Result:
        """Call `task(batch, batch_out)`, which returns a batch's final result, and join the results."""

        def run(batch: QueryIndices) -> Result:
            if isinstance(batch, slice):
                return task(batch, out and out.part(batch))
            out.distances[batch], out.indices[batch] = task(batch, request.mode.allocate_result(len(batch)))
            return None

        if len(self.batches) == 1:
            return task(self.batches[0], out)
        return request.mode.concatenate_results(parallel_map(run, self.batches, self.threads), out)

    def run(self, task: Callable[[Request, Partition, Result], list[Result]], request: Request, out: Result) -> Result:
        """Call `task(batch_request, partition, out or None)`, which returns partial results, and merge them."""

        def run_batch(batch: QueryIndices, batch_out: Result) -> Result:
            part = request if len(self.batches) == 1 else request.part(batch)

            def run_partition(number: int) -> list[Result]:
                return task(part, Partition(number, self.partition_count), None if number else batch_out)

            if self.partition_count == 1:
                results = task(part, _ALL_ROWS, batch_out)
            else:
                lists = parallel_map(run_partition, range(self.partition_count), self.threads)
                results = [each.pop(0) for each in lists for _ in range(len(each))]
            request.stats.update_progress(len(part.limits))
            return request.mode.merge_results(results)

        return self.run_batches(run_batch, request, out)


_SINGLE_QUERY = Schedule([slice(0, 1)], 1)
