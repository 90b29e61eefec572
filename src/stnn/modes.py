"""What a search asks for: the k nearest rows, or all rows within a radius. Other code is written once for both."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stnn.core.results import NO_ROW, Array, Hits, Neighbors
from stnn.kernels.selection import Collector, drain_hits, finish, join_hits, merge_hits, merge_neighbors

# `Neighbors` under `TopK`, and `Hits` under `Radius`. The size of `Hits` is unknown beforehand, so their `out` is None.
type Result = Any
type QueryIndices = slice | Array


class NeighborBuffer:
    """Owns the top-k collector of one batch."""

    def __init__(self, k: int, limits: Array) -> None:
        self._collector = Collector.start(k, limits)

    def reserve(self, pair_count: int) -> Collector:
        """Return the collector for a kernel call that adds at most `pair_count` rows."""
        return self._collector

    def finish(self, out: Neighbors | None) -> list[Result]:
        """Return the partial results, for `merge_results`."""
        out = out or Neighbors.empty(len(self._collector.limits), self._collector.k)
        finish(self._collector, out)
        return [out]


class HitBuffer:
    """Owns the radius collector of one batch, and drains it when the next kernel call could overflow it."""

    def __init__(self, limits: Array, add_hits: Callable[[int], None]) -> None:
        self._limits, self._add_hits = limits, add_hits
        self._collector: Collector | None = None
        self._parts: list[Hits] = []

    def _drain(self, collector: Collector) -> None:
        self._add_hits(hit_count := collector.counts.item(-1))
        hits = Hits.from_counts(collector.counts[:-1], np.empty(hit_count, np.int64), np.empty(hit_count))
        drain_hits(collector, hits)
        self._parts.append(hits)

    def reserve(self, pair_count: int) -> Collector:
        collector = self._collector
        if collector and collector.counts.item(-1) + pair_count > collector.rows.size:
            self._drain(collector)
            collector = collector if 2 * pair_count <= collector.rows.size else None
        self._collector = collector or Collector.for_hits(pair_count * (2 if self._parts else 1), self._limits)
        return self._collector

    def finish(self, out: None) -> list[Result]:
        self._drain(self.reserve(0))
        return self._parts


class NeighborMerger:
    """Merges the results of steps, which search different rows for overlapping sets of queries."""

    def __init__(self, out: Neighbors, *, initialized: bool) -> None:
        self._out = out
        if not initialized:
            out.distances.fill(np.inf)
            out.indices.fill(NO_ROW)

    def tighten_limits(self, queries: QueryIndices, limits: Array) -> Array:
        return np.minimum(limits, self._out.distances[queries, -1])

    def add(self, queries: QueryIndices, result: Neighbors) -> None:
        merged = Neighbors(self._out.distances[queries], self._out.indices[queries])
        merge_neighbors(merged, result)
        if not isinstance(queries, slice):
            self._out.distances[queries], self._out.indices[queries] = merged

    def finish(self) -> Neighbors:
        return self._out


class HitMerger:
    """As `NeighborMerger`, for a radius search."""

    def __init__(self, query_count: int) -> None:
        self._has_hits, self._needs_sort = np.zeros(query_count, np.bool_), False
        self._parts: list[tuple[QueryIndices, Hits]] = []

    def tighten_limits(self, queries: QueryIndices, limits: Array) -> Array:
        return limits

    def add(self, queries: QueryIndices, result: Hits) -> None:
        has_hits = result.indptr[1:] > result.indptr[:-1]
        self._needs_sort |= bool((has_hits & self._has_hits[queries]).any())
        self._has_hits[queries] |= has_hits
        self._parts.append((queries, result))

    def finish(self) -> Hits:
        # In order of query, the output is paged in as fast as the parts are freed.
        self._parts.sort(key=lambda part: part[0].start if isinstance(part[0], slice) else part[0][0])
        joined = join_hits(self._parts, len(self._has_hits))
        return merge_hits([joined]) if self._needs_sort else joined


class TopK(NamedTuple):
    """The first k accepted rows within each query's limit, padded with (inf, NO_ROW)."""

    k: int

    def allocate_result(self, query_count: int) -> Result:
        return Neighbors.empty(query_count, self.k)

    def get_bytes_per_query(self) -> int:
        """The collector's memory."""
        return 32 * self.k + 16

    def limit_to(self, row_count: int) -> "SearchMode":
        return self if self.k <= row_count else TopK(row_count)

    def create_buffer(self, limits: Array, add_hits: Callable[[int], None]) -> NeighborBuffer:
        return NeighborBuffer(self.k, limits)

    def create_merger(self, query_count: int, out: Result, *, initialized: bool) -> NeighborMerger:
        return NeighborMerger(out, initialized=initialized)

    def merge_results(self, results: list[Result]) -> Result:
        """Merge partial results of the same queries over different rows, into the first."""
        for result in results[1:]:
            merge_neighbors(results[0], result)
        return results[0]

    def concatenate_results(self, results: list[Result], out: Result) -> Result:
        """Join the results of consecutive batches, which were written to views of `out`."""
        return out


class Radius(NamedTuple):
    """Every accepted row within each query's limit. Its methods match those of `TopK`."""

    k: int = 0

    def allocate_result(self, query_count: int) -> Result:
        return None

    def get_bytes_per_query(self) -> int:
        return 16

    def limit_to(self, row_count: int) -> "SearchMode":
        return self

    def create_buffer(self, limits: Array, add_hits: Callable[[int], None]) -> HitBuffer:
        return HitBuffer(limits, add_hits)

    def create_merger(self, query_count: int, out: Result, *, initialized: bool) -> HitMerger:
        return HitMerger(query_count)

    def merge_results(self, results: list[Result]) -> Result:
        return merge_hits(results)

    def concatenate_results(self, results: list[Result], out: Result) -> Result:
        return Hits.stack(results)


type SearchMode = TopK | Radius
RADIUS = Radius()
