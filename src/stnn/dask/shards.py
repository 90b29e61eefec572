"""The worker side: the indexes of a worker's partitions, and the searches of them."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from stnn.core.results import NO_ROW, Array, Hits, Matrix, Neighbors
from stnn.core.threads import get_thread_count
from stnn.dask.blocks import prefix_errors
from stnn.dask.results import PartialResult, merge
from stnn.estimators.parameters import get_engine_options
from stnn.index import Index
from stnn.prediction.duplicates import EXCLUDED
from stnn.prediction.summands import Summands
from stnn.prediction.tie_search import TieQueries, TieSearch
from stnn.segments import count_stored_bytes
from stnn.validation.rows import is_csr, stack_rows

SAMPLE_FRACTION = 1 / 16
_worker_locks: dict[str | None, threading.Lock] = {}


def _get_worker() -> Any:
    """The worker that runs this task, or None under the local scheduler."""
    try:
        return sys.modules["distributed"].get_worker() if "distributed" in sys.modules else None
    except ValueError:
        return None


@contextlib.contextmanager
def _acquire_threads(n_jobs: int | None) -> Iterator[int]:
    """Lock the worker and yield its thread count, so that tasks run one at a time, on all its threads."""
    address, threads = (
        (worker.address, worker.state.nthreads) if (worker := _get_worker()) else (None, get_thread_count(None))
    )
    with _worker_locks.setdefault(address, threading.Lock()):
        yield n_jobs or threads


class Shard:
    """An `Index` of some partitions, their targets, and their global row numbers."""

    def __init__(self, index: Index, targets: Array, starts: Array, shifts: Array, options: dict[str, Any]) -> None:
        self.index, self._targets, self._options = index, targets, options
        self._sample: Shard | None = None
        # The global number of a row is its own plus the shift of the last start at or before it.
        self._starts, self._shifts = starts, shifts
        self._bytes = count_stored_bytes(index.rows) * 4 // 3 + targets.nbytes

    @classmethod
    def build(
        cls,
        options: dict[str, Any],
        n_jobs: int | None,
        row_offsets: list[int],
        blocks: list[Matrix],
        targets: list[Array],
    ) -> "Shard":
        starts = np.cumsum([0, *(block.shape[0] for block in blocks)])
        # A single block can be the caller's own mutable array only in the caller's process.
        is_caller_owned = len(blocks) == 1 and (_get_worker() is None or _get_worker().address.startswith("inproc"))
        with _acquire_threads(n_jobs) as threads, prefix_errors(f"the rows of X from {row_offsets[0]:,} on"):
            rows = stack_rows(blocks)
            options = options | get_engine_options(options["algorithm"], options["algo_params"], is_csr(rows))
            index = Index(rows, **options, n_jobs=threads, copy=is_caller_owned)
        all_targets = np.concatenate(targets) if targets else np.empty((starts[-1], 0))
        return cls(index, all_targets, starts[:-1], np.array(row_offsets) - starts[:-1], options)

    def __sizeof__(self) -> int:
        """Dask uses this size to schedule tasks and to spill."""
        return self._bytes

    def get_rows(self, first: int, count: int) -> Matrix:
        """The partition that starts at this global row."""
        start = self._starts[np.searchsorted(self._starts + self._shifts, first)]
        return self.index.rows[start : start + count]

    def _to_global(self, rows: Array) -> Array:
        return rows + self._shifts[np.searchsorted(self._starts, rows, "right") - 1]

    def _to_local(self, rows: Array) -> Array:
        """The inverse of `_to_global`, with `EXCLUDED` for the rows of other shards."""
        local = rows - self._shifts[np.searchsorted(self._starts + self._shifts, rows, "right") - 1]
        return np.where((local >= 0) & (local < len(self.index)) & (self._to_global(local) == rows), local, EXCLUDED)

    def get_sample(self) -> "Shard":
        """Return a shard of a random sample of the rows, or of the first row if the sample is empty."""
        if self._sample is None:
            is_sampled = np.random.default_rng(self._shifts[0]).random(len(self.index)) < SAMPLE_FRACTION
            rows = is_sampled.nonzero()[0] if is_sampled.any() else np.zeros(1, np.int64)
            index = Index(self.index.rows[rows], **self._options, copy=False)
            starts = np.arange(len(rows))
            self._sample = Shard(index, np.empty((len(rows), 0)), starts, self._to_global(rows) - starts, self._options)
        return self._sample

    def _to_result(self, hits: Hits) -> PartialResult:
        return PartialResult(hits._replace(indices=self._to_global(hits.indices)), self._targets[hits.indices])

    def search_nearest(self, queries: Matrix, k: int, radii: Array, expected_queries: int) -> PartialResult:
        k = min(k, len(self.index))
        self.index.prepare(k, max(1, expected_queries))
        distances, indices = self.index.search(queries, k, max_distance=radii)
        is_valid = indices != NO_ROW
        return self._to_result(Hits.from_counts(is_valid.sum(axis=1), indices[is_valid], distances[is_valid]))

    def search_radius(self, queries: Matrix, radius: float) -> PartialResult:
        return self._to_result(self.index.search_radius(queries, radius))

    def sum_ties(self, create_summands: Callable[[Array], Summands], queries: TieQueries) -> Any:
        local_queries = queries._replace(own_rows=self._to_local(queries.own_rows))
        return TieSearch(self.index, create_summands(self._targets)).sum_ties(local_queries)


class Search(NamedTuple):
    """The tasks that search all of one worker's shards."""

    n_jobs: int | None
    expected_queries: int  # queries in all the batches, or 0 if unknown

    @contextlib.contextmanager
    def _lock_shard(self, shard: Shard) -> Iterator[None]:
        with _acquire_threads(self.n_jobs) as threads, prefix_errors("a batch of queries and a shard of rows"):
            shard.index.n_jobs = threads
            yield

    def search_nearest(self, k: int, queries: Matrix, last: Neighbors | None, *shards: Shard) -> PartialResult:
        """Each query's first k rows, up to its `last`.

        Rows at a distance too large for float64 are left out, since other workers may have nearer ones.
        """
        radii = np.full(queries.shape[0], sys.float_info.max)
        radii = radii if last is None else np.minimum(radii, last.distances)
        results: list[PartialResult] = []
        for shard in shards:
            radii = np.minimum(radii, results[0].get_kth(k).distances) if results else radii
            with self._lock_shard(shard):
                results = [merge(k, *results, shard.search_nearest(queries, k, radii, self.expected_queries))]
        return results[0] if last is None else results[0].truncate_after(last)

    def search_samples(self, k: int, queries: Matrix, *shards: Shard) -> PartialResult:
        with _acquire_threads(self.n_jobs):
            samples = [shard.get_sample() for shard in shards]
        return self.search_nearest(k, queries, None, *samples)

    def search_radius(self, radius: float, queries: Matrix, *shards: Shard) -> PartialResult:
        results = []
        for shard in shards:
            with self._lock_shard(shard):
                results.append(shard.search_radius(queries, radius))
        return merge(None, *results)

    def sum_ties(self, create_summands: Callable[[Array], Summands], queries: TieQueries, *shards: Shard) -> list[Any]:
        """The encoded sums over the ties in all the shards: one matrix, or none without queries."""
        sums: list[Any] = []
        for shard in shards if len(queries.radii) else ():
            with self._lock_shard(shard):
                sums = [sum(sums, shard.sum_ties(create_summands, queries))]
        return sums
