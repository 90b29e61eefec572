"""Verifying candidates with the exact function, nearest lower bound first."""

from typing import NamedTuple

import numpy as np

from stnn.core.results import Array, Hits
from stnn.engines.scan.screen import Batch, Candidates
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.quantile import find_approximate_kth, get_max_rank
from stnn.kernels.reservoirs import copy_within
from stnn.kernels.selection import ADD_MANY_PADDING, Collector, add_many, shrink_threshold
from stnn.kernels.simd.lanes import load, store, where
from stnn.kernels.simd.memory import Pointer, pointer
from stnn.kernels.simd.ranks import compress_store, prefix_mask
from stnn.metrics.dense import RowList, RowRoutine, compute_listed_distances, embed_radii

_MAX_RADIUS, _MIN_RADIUS = 2.0**60, -(2.0**50)
_CACHE_BYTES = 256 << 10
_MIN_PIECE_SIZE = 6
_LIST_SIZE = 1024
_LANES = 16


class Verifier(NamedTuple):
    """What one thread needs to verify a batch. The rows of many queries go on one list, to be prefetched far ahead."""

    routine: RowRoutine
    radius_routine: tuple[int, int]
    queries: Array
    gains: Array
    shifts: Array
    rows: Array  # the list
    distances: Array  # of the listed rows
    starts: Array  # where each query's part of the list begins
    cutoffs: Array  # a float32 per query
    active: Array

    @classmethod
    def start(
        cls, routine: RowRoutine, radius: tuple[int, int], queries: Array, batch: Batch, capacity: int
    ) -> "Verifier":
        count, capacity = len(queries), capacity + _LIST_SIZE + ADD_MANY_PADDING
        listing = np.empty(capacity, np.int64), np.empty(capacity), np.empty(count + 1, np.int64)
        by_query = np.empty(count, np.float32), np.empty(count, np.int64)
        return cls(routine, radius, queries, batch.gains, batch.shifts, *listing, *by_query)


class ReadOrder(NamedTuple):
    """Candidates are listed in scanning order. Taking all lists a piece at a time reads each row from memory once."""

    rows: float  # about how many the pending candidates were drawn from
    max_pieces: int
    cold: bool  # whether to prefetch

    @classmethod
    def from_rows(cls, rows: float, row_bytes: int, pending_fraction: float) -> "ReadOrder":
        """`pending_fraction` of the candidates among `rows` rows are pending at a time."""
        span = rows * min(1.0, pending_fraction)
        return cls(span, max(1, int(span * row_bytes / _CACHE_BYTES)), rows * row_bytes > 2 * _CACHE_BYTES)


@inline
def _pieces(chunk_sizes: ReadOrder, queries: int, listed: int) -> int:
    pieces = listed // (queries * _MIN_PIECE_SIZE) if listed > 2 * chunk_sizes.rows else 1
    return chunk_sizes.max_pieces if pieces > chunk_sizes.max_pieces else pieces if pieces else 1


@inline
def _update_radius(verifier: Verifier, limits: Array, candidates: Candidates, query: int) -> None:
    embed_radii(verifier.radius_routine, pointer(limits, query), 1, pointer(candidates.radii, query))
    radius = candidates.radii[query] * verifier.gains[query] + verifier.shifts[query]
    radius = (radius if radius > _MIN_RADIUS else _MIN_RADIUS) if radius < _MAX_RADIUS else _MAX_RADIUS
    candidates.radii[query] = (
        radius if radius < candidates.estimated_radii[query] else candidates.estimated_radii[query]
    )


@kernel
def set_radii(verifier: Verifier, limits: Array, candidates: Candidates) -> None:
    for query in range(limits.size):
        _update_radius(verifier, limits, candidates, query)


@inline
def _list_piece(candidates: Candidates, query: int, cutoff: float, piece: int, pieces: int, rows: Pointer) -> int:
    """List the candidates up to the cut in one piece of the query's, and mark them with a lower bound of inf."""
    start, count, taken = query * candidates.rows.shape[1], candidates.counts[query], 0
    lower_bounds, pending = pointer(candidates.lower_bounds, start), pointer(candidates.rows, start)
    first, stop = (count * piece // pieces, count * (piece + 1) // pieces) if pieces > 1 else (0, count)
    for i in range(first, stop, _LANES):
        chunk = load(lower_bounds, i, _LANES)
        chosen = (chunk <= cutoff) & prefix_mask(stop - i, _LANES)
        store(lower_bounds, i, where(chosen, np.inf, chunk))
        taken = compress_store(rows, taken, load(pending, i, _LANES), chosen)
    return taken


@inline
def _compute_distances(verifier: Verifier, queries: Pointer, count: int, cold: bool) -> None:
    """Compute the exact distances to the listed rows of these queries."""
    starts, listed = pointer(verifier.starts, 0), verifier.starts[count]
    for i in range(count):
        start, query = starts[i], pointer(verifier.queries, queries[i] * verifier.queries.shape[1])
        chunk = RowList(pointer(verifier.rows, start), starts[i + 1] - start, (listed - start) * cold, start == 0)
        compute_listed_distances(verifier.routine, chunk, query, pointer(verifier.distances, start))


@inline
def _verify_piece(
    verifier: Verifier, candidates: Candidates, collector: Collector, active: int, piece: tuple[int, int], cold: bool
) -> int:
    starts, done, verified = pointer(verifier.starts, 0), 0, 0
    while done < active:
        queries, count, starts[0] = pointer(verifier.active, done), 0, 0
        while starts[count] < _LIST_SIZE and done + count < active:
            rows, cutoff = pointer(verifier.rows, starts[count]), verifier.cutoffs[queries[count]]
            starts[count + 1] = starts[count] + _list_piece(candidates, queries[count], cutoff, *piece, rows)
            count += 1
        _compute_distances(verifier, queries, count, cold)
        for i in range(count - 1, -1, -1):  # Backwards, since `add_many` overwrites what follows its pairs.
            pairs = pointer(verifier.distances, starts[i]), pointer(verifier.rows, starts[i])
            add_many(collector, queries[i], *pairs, starts[i + 1] - starts[i])
        done, verified = done + count, verified + starts[count]
    return verified


@inline
def _drop_beyond_radius(candidates: Candidates, query: int) -> None:
    start = query * candidates.rows.shape[1]
    pending = pointer(candidates.lower_bounds, start), pointer(candidates.rows, start)
    candidates.counts[query] = copy_within(candidates.radii[query], pending, candidates.counts[query], pending)


@kernel
def refine(
    verifier: Verifier,
    candidates: Candidates,
    collector: Collector,
    rank: int,
    max_remaining: int,
    chunk_sizes: ReadOrder,
) -> int:
    """Shrink each limit to the `rank`-th distance, and verify until at most `max_remaining` candidates are left.

    With `rank` 0, only queries with more than `max_remaining` are touched. Return the number of rows verified.
    """
    verified, min_count, queries, rank = 0, 0 if rank else max_remaining, verifier.active, rank if rank else collector.k
    # About a quarter of the rows within the new limit were found in earlier rounds.
    target_count = rank - rank // 5 if collector.counts[0] else rank
    active = 0
    for query in range(collector.counts.size):
        queries[active] = query
        active += candidates.counts[query] > min_count
    while active:
        listed = 0
        for query in queries[:active]:
            lower_bounds = pointer(candidates.lower_bounds, query * candidates.rows.shape[1])
            count = candidates.counts[query]
            cutoff = (
                find_approximate_kth(lower_bounds, count, target_count)
                if count > get_max_rank(target_count)
                else np.inf
            )
            radius = np.float32(candidates.radii[query])
            verifier.cutoffs[query] = cutoff if cutoff < radius else radius
            listed += count if count < target_count else target_count
        pieces = _pieces(chunk_sizes, active, listed)
        for piece in range(pieces):
            verified += _verify_piece(verifier, candidates, collector, active, (piece, pieces), chunk_sizes.cold)
        visited, active, target_count = queries[:active], 0, 3 * target_count + 4
        for query in visited:
            shrink_threshold(collector, query, rank)
            _update_radius(verifier, collector.limits, candidates, query)
            _drop_beyond_radius(candidates, query)
            queries[active] = query
            active += candidates.counts[query] > max_remaining
    return verified


@kernel
def _verify_all(verifier: Verifier, candidates: Candidates, limits: Array, hits: Hits) -> None:
    listed = hit_count = start = 0
    for query in range(limits.size):
        for i in range(candidates.counts[query]):
            hits.indices[listed + i] = candidates.rows[query, i]
        listed += candidates.counts[query]
    for query in range(limits.size):
        count, point = candidates.counts[query], pointer(verifier.queries, query * verifier.queries.shape[1])
        chunk = RowList(pointer(hits.indices, start), count, listed - start, start == 0)
        compute_listed_distances(verifier.routine, chunk, point, pointer(hits.distances, start))
        for i in range(start, start + count):
            distance = hits.distances[i]
            hits.indices[hit_count], hits.distances[hit_count] = hits.indices[i], distance
            hit_count += distance <= limits[query]
        hits.indptr[query + 1], candidates.counts[query], start = hit_count, 0, start + count


def verify_all(verifier: Verifier, candidates: Candidates, limits: Array) -> Hits:
    """The candidates within the limits, unsorted. Clears the candidates."""
    pending = int(candidates.counts.sum())
    hits = Hits(np.zeros(len(limits) + 1, np.int64), np.empty(pending, np.int64), np.empty(pending))
    _verify_all(verifier, candidates, limits, hits)
    return Hits(hits.indptr, hits.indices[: hits.indptr[-1]].copy(), hits.distances[: hits.indptr[-1]].copy())
