"""The collector, which keeps each query's nearest rows or hits inside a kernel, and the merging of results."""

from typing import NamedTuple

import numpy as np

from stnn.core.results import NO_ROW, Array, Hits, Neighbors
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.quantile import QUANTILE_PADDING
from stnn.kernels.reservoirs import copy_within, trimmer_address
from stnn.kernels.simd.lanes import convert, load, reduce_sum, splat, store
from stnn.kernels.simd.memory import Pointer, call_routine, pointer
from stnn.kernels.sorting import allocate_sort_scratch, get_sorter_address, insert_pair, precedes

# Up to this k a query's rows stay sorted. Above it they go to an unsorted reservoir, which is trimmed when full.
_MAX_SORTED_K = 48
ADD_MANY_PADDING = _MAX_SORTED_K + 8
ALL_QUERIES = slice(None)
_EMPTY = np.empty(0, np.int64)


class Collector(NamedTuple):
    """The results so far of one batch of queries on one thread. Both search modes use this one Numba type."""

    k: int  # 0 for a radius search, whose hits are appended to `distances[0]` and `rows[0]`
    distances: Array
    rows: Array
    counts: Array  # per query; a radius search adds the total as a last element
    sorted_counts: Array  # for a reservoir, how many of each query's first rows are sorted
    limits: Array  # each query's inclusive threshold, which engines may read and lower
    scratch: Array  # workspace for sorting; in a radius search, the query of each hit
    trimmer: int  # the address of the routine that trims a reservoir

    @classmethod
    def start(cls, k: int, limits: Array) -> "Collector":
        shape = (len(limits), k if k <= _MAX_SORTED_K else 2 * k + QUANTILE_PADDING)
        rows, counts = np.empty(shape, np.int64), np.zeros(len(limits), np.int64)
        trimming = allocate_sort_scratch(shape[1]), 0 if k <= _MAX_SORTED_K else trimmer_address()
        return cls(k, np.empty(shape), rows, counts, counts.copy(), np.array(limits), *trimming)

    @classmethod
    def for_hits(cls, capacity: int, limits: Array) -> "Collector":
        buffers = np.empty((1, capacity)), np.empty((1, capacity), np.int64), np.zeros(len(limits) + 1, np.int64)
        return cls(0, *buffers, _EMPTY, np.array(limits), np.empty(capacity, np.int64), 0)


@inline
def _get_pairs(collector: Collector, query: int, first: int) -> tuple[Pointer, Pointer]:
    start = query * collector.rows.shape[1] + first
    return pointer(collector.distances, start), pointer(collector.rows, start)


@inline
def _trim(collector: Collector, query: int, rank: int, sort: bool) -> None:
    state = pointer(collector.counts, query), pointer(collector.limits, query)
    call_routine(
        collector.trimmer,
        (*_get_pairs(collector, query, 0), *state, rank, np.int64(sort), pointer(collector.scratch, 0)),
    )
    collector.sorted_counts[query] = collector.counts[query] if sort else 0


@inline
def sort_reservoir(collector: Collector, query: int) -> None:
    """Sort a query's reservoir, keep its first k rows, and update its threshold."""
    if collector.k > _MAX_SORTED_K and collector.sorted_counts[query] < collector.counts[query]:
        _trim(collector, query, collector.k, True)


@inline
def has_kth_distance(collector: Collector, query: int) -> bool:
    """Whether position k holds the k-th nearest row so far. A reservoir must be sorted first."""
    return bool((collector.sorted_counts if collector.k > _MAX_SORTED_K else collector.counts)[query] >= collector.k)


@inline
def shrink_threshold(collector: Collector, query: int, rank: int) -> None:
    """Lower a query's threshold to its distance at `rank`, or slightly more. A reservoir stays unsorted."""
    if collector.k > _MAX_SORTED_K:
        _trim(collector, query, rank, False)
    elif rank <= collector.counts[query] and collector.distances[query, rank - 1] < collector.limits[query]:
        collector.limits[query] = collector.distances[query, rank - 1]


@inline
def add_nearest(collector: Collector, query: int, distance: float, row: int) -> None:
    """Keep a row if it can be among the k nearest. The caller has checked `distance <= best.limits[query]`."""
    k, count, (distances, rows) = collector.k, collector.counts[query], _get_pairs(collector, query, 0)
    if k > _MAX_SORTED_K:
        distances[count], rows[count] = distance, row
        collector.counts[query] = count + 1
        if count + 1 >= 2 * k:
            sort_reservoir(collector, query)
    elif count < k or precedes(distance, row, distances[k - 1], rows[k - 1]):
        count = count if count < k else k - 1
        insert_pair(distances, rows, count, distance, row)
        collector.counts[query] = count + 1
        if count + 1 == k:
            collector.limits[query] = (
                distances[k - 1] if distances[k - 1] < collector.limits[query] else collector.limits[query]
            )


@inline
def add(collector: Collector, query: int, distance: float, row: int) -> None:
    """As `add_nearest`, in either search mode. In a radius search, the caller has reserved capacity for the hit."""
    if collector.k:
        add_nearest(collector, query, distance, row)
    else:
        counts, (distances, rows) = pointer(collector.counts, 0), _get_pairs(collector, 0, 0)
        hit = counts[collector.limits.size]
        distances[hit], rows[hit], pointer(collector.scratch, 0)[hit] = distance, row, query
        counts[query], counts[collector.limits.size] = counts[query] + 1, hit + 1


@inline
def _rank_sort(distances: Pointer, rows: Pointer, count: int, collector: Collector, query: int) -> None:
    """Rank sort: more comparisons than insertion, but no branch to mispredict."""
    store(distances, count, splat(np.inf, 4))
    store(rows, count, splat(NO_ROW, 4))
    start, overflow_index = query * collector.k, collector.scratch.size - 1
    for i in range(count):
        distance, row, predecessors = distances[i], rows[i], splat(0, 4)
        for other in range(0, count, 4):
            vector = load(distances, other, 4)
            predecessors += convert(
                (vector < distance) | ((vector == distance) & (load(rows, other, 4) < row)), np.int64
            )
        rank = reduce_sum(predecessors)
        collector.scratch[rank if rank < collector.k else overflow_index] = i
    collector.counts[query] = count = count if count < collector.k else collector.k
    for rank in range(count):
        i = collector.scratch[rank]
        pointer(collector.distances, start)[rank], pointer(collector.rows, start)[rank] = distances[i], rows[i]
    if count == collector.k and collector.distances[query, count - 1] < collector.limits[query]:
        collector.limits[query] = collector.distances[query, count - 1]


@inline
def add_many(collector: Collector, query: int, distances: Pointer, rows: Pointer, count: int) -> None:
    """As `add_nearest` for each pair within the threshold. Overwrites the pairs and their padding."""
    old_count = collector.counts[query]
    if collector.k > _MAX_SORTED_K and old_count + count < 2 * collector.k:
        collector.counts[query] += copy_within(
            collector.limits[query], (distances, rows), count, _get_pairs(collector, query, old_count)
        )
        return
    kept = copy_within(collector.limits[query], (distances, rows), count, (distances, rows))
    # Ranking costs the square of all the pairs, and insertion about a hundred times as much for each new one.
    if collector.k <= _MAX_SORTED_K and 4 < (kept + old_count) * (kept + old_count) < 100 * kept:
        for i in range(old_count):
            distances[kept + i], rows[kept + i] = collector.distances[query, i], collector.rows[query, i]
        _rank_sort(distances, rows, kept + old_count, collector, query)
        return
    for i in range(kept):
        if distances[i] <= collector.limits[query]:
            add_nearest(collector, query, distances[i], rows[i])


@kernel
def finish(collector: Collector, out: Neighbors) -> None:
    """Write each query's rows in order, padded to k."""
    for query in range(collector.counts.size):
        sort_reservoir(collector, query)
        for rank in range(collector.k):
            found = rank < collector.counts[query]
            out.distances[query, rank] = collector.distances[query, rank] if found else np.inf
            out.indices[query, rank] = collector.rows[query, rank] if found else NO_ROW


@kernel
def merge_neighbors(into: Neighbors, other: Neighbors) -> None:
    """Keep in `into` the k nearest of two results for the same queries over different rows."""
    k, other_k = into.indices.shape[1], other.indices.shape[1]
    for query in range(into.indices.shape[0]):
        distances, rows = pointer(into.distances, query * k), pointer(into.indices, query * k)
        new_distances, new_rows = pointer(other.distances, query * other_k), pointer(other.indices, query * other_k)
        kept = taken = 0
        while kept + taken < k:
            if taken < other_k and precedes(new_distances[taken], new_rows[taken], distances[kept], rows[kept]):
                taken += 1
            else:
                kept += 1
        while taken:  # Backwards, so that nothing is overwritten before it moves.
            position = kept + taken - 1
            if kept and precedes(new_distances[taken - 1], new_rows[taken - 1], distances[kept - 1], rows[kept - 1]):
                kept -= 1
                distances[position], rows[position] = distances[kept], rows[kept]
            else:
                taken -= 1
                distances[position], rows[position] = new_distances[taken], new_rows[taken]


@kernel
def drain_hits(collector: Collector, hits: Hits) -> None:
    """Move the hits of a radius collector to `hits`, unsorted. `hits.indptr` holds the sums of its counts."""
    for hit in range(hits.indices.size):
        query = collector.scratch[hit]
        position = hits.indptr[query + 1] - collector.counts[query]
        hits.indices[position], hits.distances[position] = collector.rows[0, hit], collector.distances[0, hit]
        collector.counts[query] -= 1
    collector.counts[collector.limits.size] = 0


@kernel
def _copy_hits(part: Hits, joined: Hits, cursors: Array) -> None:
    for query in range(cursors.size):
        for hit in range(part.indptr[query], part.indptr[query + 1]):
            joined.indices[cursors[query]], joined.distances[cursors[query]] = part.indices[hit], part.distances[hit]
            cursors[query] += 1


@kernel
def _sort_hits(hits: Hits, sorter: int, scratch: Array) -> None:
    for query in range(hits.indptr.size - 1):
        start = hits.indptr[query]
        count = hits.indptr[query + 1] - start
        call_routine(sorter, (pointer(hits.distances, start), pointer(hits.indices, start), count, pointer(scratch, 0)))


def join_hits(parts: list[tuple[slice | Array, Hits]], query_count: int) -> Hits:
    """Concatenate each query's hits from pairs of (query indices, their hits). Empties `parts`, to free them early."""
    counts = np.zeros(query_count, np.int64)
    for queries, part in parts:
        counts[queries] += part.indptr[1:] - part.indptr[:-1]
    total = int(counts.sum())
    joined = Hits.from_counts(counts, np.empty(total, np.int64), np.empty(total))
    cursors = joined.indptr[:-1].copy()
    while parts:
        queries, part = parts.pop()
        _copy_hits(part, joined, advanced := cursors[queries])
        cursors[queries] = advanced
    return joined


def merge_hits(parts: list[Hits]) -> Hits:
    """Join hits of the same queries over different rows, sorted or not, and sort them. Empties `parts`."""
    if len(parts) == 1:
        joined = parts.pop()
    else:
        query_count = len(parts[0].indptr) - 1
        joined = join_hits([(ALL_QUERIES, parts.pop()) for _ in range(len(parts))], query_count)
    max_count = int((joined.indptr[1:] - joined.indptr[:-1]).max(initial=0))
    _sort_hits(joined, get_sorter_address(), allocate_sort_scratch(max_count))
    return joined
