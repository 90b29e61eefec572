"""Collecting candidates: the rows that share a feature with a query and may lie within its threshold."""

from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.engines.sparse.batch import Walk, accepts_any_duplicate
from stnn.engines.sparse.bounds import QueryState, compute_min_score, estimate_min_score
from stnn.engines.sparse.codes import Scale
from stnn.engines.sparse.duplicates import DuplicateGroups
from stnn.engines.sparse.postings import PREFETCH_BYTES, SWEEP_ROWS, load_four_rows
from stnn.filters import Filter
from stnn.kernels.compiler.jit import inline, kernel, subroutine
from stnn.kernels.simd.hints import optimize_for_size
from stnn.kernels.simd.lanes import (
    bitmask,
    count_trailing_zeros,
    load,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    reduce_sum,
    splat,
    store,
    where,
)
from stnn.kernels.simd.memory import Pointer, call_routine, pointer, prefetch
from stnn.kernels.simd.ranks import compress_store, prefix_mask
from stnn.metrics.sparse_forms import Form

# The overlap of a row that is in none of the query's posting lists. No sum of gains is -0.0.
UNTOUCHED = np.float32(-0.0)
_UNTOUCHED_BITS = np.int32(-(2**31))
_LANES, _HALF_SWEEP = 16, SWEEP_ROWS // 2
_INITIAL_CAPACITY = 48
_ROUNDING_FACTOR = np.float32(1 - 2.0**-20)
_ONE, _HALF, _INFINITY = np.float32(1), np.float32(0.5), np.float32(np.inf)
_LOWEST_FINITE = np.finfo(np.float32).min


class RowChunk(NamedTuple):
    """A range of distinct rows to collect from, and one thread's overlap accumulators for them."""

    start: int
    stop: int
    accumulator: int  # the address of the routine
    pairs: Array
    dense: Array
    weights: Array
    overlaps: Array  # UNTOUCHED between queries


class CandidateBuffer(NamedTuple):
    """The candidates of several queries. Those of query i end at `ends[i + 1]`."""

    scores: Array  # float32
    rows: Array
    ends: Array
    target_count: int  # how many rows an estimated threshold should admit, or 0 to disable the estimate
    work_limit: int  # the work after which the kernel returns


class _ScoreFilter(NamedTuple):
    """Appends the rows whose overlap minus `slope` times their weight is at least `min_score`, up to `capacity`."""

    slope: np.float32
    min_score: np.float32
    weights: Pointer
    overlaps: Pointer  # by row
    scores: Pointer
    rows: Pointer
    capacity: int


@subroutine
def _sweep(score_filter: _ScoreFilter, position: int, stop: int, skips_zero: bool, count: int) -> tuple[int, int]:
    """Filter and reset the overlaps of all rows from `position`. Return the next row and the candidate count."""
    slope, min_score, weights, overlaps, scores, rows, capacity = score_filter
    weighted = np.float32(slope).view(np.int32)  # An integer is faster to test.
    while position < stop:
        low, high = load(overlaps, position, _HALF_SWEEP), load(overlaps, position + _HALF_SWEEP, _HALF_SWEEP)
        if weighted:
            low -= load(weights, position, _HALF_SWEEP) * slope
            high -= load(weights, position + _HALF_SWEEP, _HALF_SWEEP) * slope
        if bitmask(maximum(low, high) >= min_score):
            if count >= capacity:
                break
            mask = bitmask(low >= min_score) | bitmask(high >= min_score) << _HALF_SWEEP
            mask &= bitmask(load(overlaps, position, SWEEP_ROWS) != 0) if skips_zero else -1
            while mask:
                row = position + count_trailing_zeros(mask)
                scores[count], rows[count] = overlaps[row], row
                mask, count = mask & (mask - 1), count + (row < stop)
        store(overlaps, position, splat(UNTOUCHED, SWEEP_ROWS))
        position += SWEEP_ROWS
    return position, count


@inline
def _compute_group_maxima(
    score_filter: _ScoreFilter, state: QueryState, start: int, row_count: int, group_count: int
) -> None:
    """Distribute rows round-robin over `group_count` groups, a multiple of _LANES, and write each one's best score."""
    for group in range(0, group_count, _LANES):
        collector = splat(-_INFINITY, _LANES)
        for offset in range(start + group, start + row_count - _LANES + 1, group_count):
            weights = load(score_filter.weights, offset, _LANES)
            scores = load(score_filter.overlaps, offset, _LANES) - weights * state.slope
            collector = maximum(scores / (weights * state.damping + _ONE) if state.damping else scores, collector)
        store(score_filter.scores, group, collector)


@inline
def _passes(score_filter: _ScoreFilter, row: np.int64) -> bool:
    overlap = score_filter.overlaps[row]
    return (
        overlap - score_filter.weights[row] * score_filter.slope if score_filter.slope else overlap
    ) >= score_filter.min_score


@subroutine
def _revisit_list(score_filter: _ScoreFilter, pairs: Pointer, position: int, stop: int, count: int) -> tuple[int, int]:
    """Filter and reset the overlaps of the rows of a posting list. Return the next pair and the candidate count."""
    optimize_for_size()
    overlaps = score_filter.overlaps
    while position < stop and count < score_filter.capacity:
        while position + 4 <= stop:
            a, b, c, d = load_four_rows(pairs, position)
            if (
                _passes(score_filter, a)
                | _passes(score_filter, b)
                | _passes(score_filter, c)
                | _passes(score_filter, d)
            ):
                break
            overlaps[a] = overlaps[b] = overlaps[c] = overlaps[d] = UNTOUCHED
            position += 4
        for _ in range(4 if position + 4 <= stop else stop - position):
            row = np.int64(pairs[2 * position])
            overlap, passes = overlaps[row], _passes(score_filter, row)
            overlaps[row], score_filter.scores[count], score_filter.rows[count] = UNTOUCHED, overlap, row
            position, count = position + 1, count + (passes & (np.float32(overlap).view(np.int32) != _UNTOUCHED_BITS))
    return position, count


@subroutine
def _find_kth_score(scores: Pointer, count: int, k: int) -> np.float32:
    """Bisect for a score that `k` of `scores` reach, and few more unless they tie."""
    optimize_for_size()
    store(scores, count, splat(-_INFINITY, _LANES))
    low, high, middle = -_INFINITY, _INFINITY, _LOWEST_FINITE
    for step in range(32):
        above, below, counts = splat(_INFINITY, _LANES), splat(-_INFINITY, _LANES), splat(np.int32(0), _LANES)
        for start in range(0, count, _LANES):
            values = load(scores, start, _LANES)
            is_above = values >= middle
            counts = where(is_above, counts + 1, counts)
            above = minimum(where(is_above, values, _INFINITY), above)
            below = maximum(where(is_above, -_INFINITY, values) if step else values, below)
        excess = reduce_sum(counts) - k
        low = reduce_min(above) if excess >= 0 else low
        high = reduce_max(below) if excess < 0 or step == 0 else high
        if 0 <= excess <= 4 + k // 16 or low >= high:
            break
        middle = (low + high) * _HALF
        middle = middle if middle > low else high
    return low


@subroutine
def _keep_between(
    scores: Pointer, rows: Pointer, kept: int, count: int, min_score: np.float32, max_score: np.float32
) -> int:
    optimize_for_size()
    for offset in range(kept, count, _LANES):
        values, value_rows = load(scores, offset, _LANES), load(rows, offset, _LANES)
        selected = (values >= min_score) & (values < max_score) & prefix_mask(count - offset, _LANES)
        compress_store(scores, kept, values, selected)
        kept = compress_store(rows, kept, value_rows, selected)
    return kept


@inline
def _collect_one(
    chunk: RowChunk,
    query_lists: Walk,
    duplicates: DuplicateGroups,
    row_filter: Filter,
    query: int,
    state: QueryState,
    score_filter: _ScoreFilter,
    target_count: int,
) -> int:
    """Collect the rows scoring from `min_score`, or a higher estimate, to `state.max_score`. Return their count."""
    _, min_score, weights, _, scores, rows, capacity = score_filter
    first, last, pairs = query_lists.starts[query], query_lists.starts[query + 1], pointer(chunk.pairs, 0)
    index = (pairs, pointer(chunk.dense, 0), chunk.dense.shape[1])
    lists = (
        pointer(query_lists.codes, first),
        pointer(query_lists.cursors, first),
        pointer(query_lists.ends, first),
        last - first,
    )
    for entry in range(first, last):
        query_lists.cursors[entry] = query_lists.begins[entry]
    position = block_start = block_stop = chunk.start
    # Lists are revisited in reverse: the last ones are still in cache, and `min_score` rises before the longest.
    entry, pair, list_end = last, 0, 0
    count, done, state.estimate = 0, first == last, -_INFINITY
    filtered = row_filter.allowed.size + row_filter.query_groups.size > 0
    group_count = (3 * target_count + SWEEP_ROWS) // SWEEP_ROWS * SWEEP_ROWS
    # While `min_score` is -inf, a sweep branches at nearly every step, so it is first estimated from one block.
    needs_estimate = (
        target_count > 0
        and min_score == -_INFINITY
        and not filtered
        and 4 * group_count <= state.block
        and 4 * group_count <= chunk.stop - position
    )
    while not done:
        scored_count, slope, relaxed_score = count, state.slope, min_score
        if state.damping and min_score > 0:  # Multiplied out, the test needs no division.
            slope, relaxed_score = min_score * state.damping * _ROUNDING_FACTOR, min_score * _ROUNDING_FACTOR
        while count < capacity and not done:
            if position >= block_stop:
                block_start = position
                block_stop = position + state.block if 0 < state.block < chunk.stop - position else chunk.stop
                call_routine(chunk.accumulator, index + lists + (block_start, block_stop, score_filter.overlaps))
            block_filter = _ScoreFilter(
                slope, relaxed_score, weights, pointer(score_filter.overlaps, -block_start), scores, rows, capacity
            )
            if needs_estimate:
                _compute_group_maxima(block_filter, state, position, block_stop - position, group_count)
                break
            if state.block:
                position, count = _sweep(block_filter, position, block_stop, state.skips_zero, count)
                done = position >= chunk.stop
            else:
                if pair == list_end:
                    entry -= 1
                    pair, list_end = query_lists.begins[entry], query_lists.cursors[entry]
                pair, count = _revisit_list(block_filter, pairs, pair, list_end, count)
                done = pair == list_end and entry == first
        if state.slope or state.damping:
            for i in range(scored_count, count):
                scores[i] = (scores[i] - weights[rows[i]] * state.slope) / (_ONE + weights[rows[i]] * state.damping)
        if filtered:
            for i in range(scored_count, count):
                scores[i] = scores[i] if accepts_any_duplicate(duplicates, row_filter, query, rows[i]) else _INFINITY
        if state.damping or state.max_score < _INFINITY or filtered:
            count = _keep_between(scores, rows, scored_count, count, min_score, state.max_score)
        if needs_estimate or (target_count and count > target_count + 4 + target_count // 16):
            estimate = estimate_min_score(
                state, _find_kth_score(scores, group_count if needs_estimate else count, target_count)
            )
            needs_estimate = False
            if estimate > min_score:
                min_score = state.estimate = estimate
                count = _keep_between(scores, rows, 0, count, min_score, _INFINITY)
        capacity = capacity if capacity > 2 * count else 2 * count
    return count


@inline
def _prefetch_queries(chunk: RowChunk, query_lists: Walk, states: Array, next_query: int, later_query: int) -> None:
    for entry in range(query_lists.starts[next_query], query_lists.starts[next_query + 1]):
        pairs = pointer(chunk.pairs, 2 * query_lists.begins[entry])
        size = 8 * (query_lists.ends[entry] - query_lists.begins[entry])
        for offset in range(
            0, (size if size < PREFETCH_BYTES else PREFETCH_BYTES) if query_lists.begins[entry] >= 0 else 0, 256
        ):
            for line in range(0, 256, 64):
                prefetch(pairs, offset + line if offset + line < size else size - 1)
    first = query_lists.starts[later_query]
    for offset in range(0, 2 * 56, 56):
        prefetch(pointer(query_lists.begins, first), offset)
        prefetch(pointer(query_lists.cursors, first), offset)
        prefetch(pointer(query_lists.ends, first), offset)
        prefetch(pointer(query_lists.codes, first), offset)
        prefetch(pointer(states, later_query), offset)


@kernel
def collect_candidates(
    chunk: RowChunk,
    form: Form,
    scale: Scale,
    duplicates: DuplicateGroups,
    query_lists: Walk,
    row_filter: Filter,
    states: Array,
    thresholds: Array,
    queries: Array,
    buffer: CandidateBuffer,
) -> int:
    """Collect for a prefix of `queries`, until the work limit or the buffer size is reached. Return its length."""
    optimize_for_size()
    work, rows = 0, chunk.stop - chunk.start
    # A filter may have to test every duplicate of every row.
    per_query = 1000 + (
        len(duplicates.records) + duplicates.others.size
        if row_filter.allowed.size or row_filter.query_groups.size
        else 0
    )
    for i in range(queries.size):
        query, buffered = queries[i], buffer.ends[i]
        if i and (work > buffer.work_limit or buffered + rows + 2 * SWEEP_ROWS > buffer.rows.size):
            return i
        if i + 2 < queries.size:
            _prefetch_queries(chunk, query_lists, states, queries[i + 1], queries[i + 2])
        state = states[query]
        target_count = buffer.target_count if state.can_prune and state.max_score == _INFINITY else 0
        min_score = compute_min_score(state, form, scale, thresholds[query])
        capacity = _INITIAL_CAPACITY + 2 * target_count
        targets = (pointer(chunk.overlaps, 0), pointer(buffer.scores, buffered), pointer(buffer.rows, buffered))
        score_filter = _ScoreFilter(state.slope, min_score, pointer(chunk.weights, 0), *targets, capacity)
        buffer.ends[i + 1] = buffered + _collect_one(
            chunk, query_lists, duplicates, row_filter, query, state, score_filter, target_count
        )
        min_score = min_score if min_score > state.estimate else state.estimate
        below_all = min_score == -_INFINITY or (min_score <= 0 and state.skips_zero and state.slope == 0)
        state.complete = below_all and (state.skips_zero or not state.block)
        work += per_query + (rows // 4 if state.block else 0)
        for entry in range(query_lists.starts[query], query_lists.starts[query + 1]):
            work += 20 + (
                4 * (query_lists.cursors[entry] - query_lists.begins[entry])
                if query_lists.begins[entry] >= 0
                else rows // 4
            )
    return queries.size
