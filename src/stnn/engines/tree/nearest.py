"""The search for each query's k nearest rows.

The first round shrinks its bound to just above the k-th smallest score so far, so that about k rows are refined. If the
k-th distance then exceeds that bound, a second round searches up to that distance.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stnn.core.results import NO_ROW, Array
from stnn.engines.tree.candidates import Pairs, Sorter, compute_distances, estimate_kth_score, keep_at_most, merge_top_k
from stnn.engines.tree.gauge import ScoreBounds, estimate_outer_score, outer_score
from stnn.engines.tree.nodes import CHILD, DUPLICATE_POINTS, DUPLICATE_ROWS, FIELD_COUNT, LEAF, START, STOP, Tree
from stnn.engines.tree.points import POINTS_PER_STEP
from stnn.engines.tree.scores import NORMS, POINTS_PER_VECTOR, Combine, Term, score_points
from stnn.engines.tree.traversal import (
    PREFETCH_DISTANCE,
    Batch,
    Traversal,
    Workspace,
    follow_previous_path,
    is_excluded_by_group,
    load_query,
    pop_branch,
    push_node,
    start_traversal,
)
from stnn.filters import accepts
from stnn.kernels.compiler.direct import bypass_dispatch
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.simd.hints import optimize_for_size
from stnn.kernels.simd.lanes import (
    Lanes,
    bitmask,
    convert,
    count_trailing_zeros,
    extract_lane,
    load,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    splat,
    store,
    where,
)
from stnn.kernels.simd.memory import Pointer, pointer, prefetch
from stnn.kernels.simd.ranks import shift_in
from stnn.kernels.sorting import get_sorter_address
from stnn.metrics.base import Space
from stnn.metrics.summation import RUN

# Up to this k, the leading bits of the smallest scores stay sorted in registers.
_MAX_REGISTER_K = 32
# Up to this k, ranking the first leaf in one step is faster than inserting each of its points.
_MAX_LEAF_RANK_K = 8
# From offset k, this table of zeros and infinities puts the k-th in the last lane.
_NO_SCORES = np.repeat(np.array([0, 0x7FF00000], np.int32), _MAX_REGISTER_K)
_NO_INDPTR = np.empty(0, np.int64)


class Output(NamedTuple):
    """Output buffers with `k` slots per query, or, if `k` is 0, with the offsets `indptr`."""

    distances: Array
    indices: Array
    indptr: Array
    k: int
    sorter: int


def create_output(distances: Array, indices: Array, k: int, indptr: Array = _NO_INDPTR) -> Output:
    # A small k uses only rank sort, which avoids compiling the radix sort.
    return Output(distances, indices, indptr, k, 0 if 0 < k <= _MAX_REGISTER_K else get_sorter_address())


class _Query(NamedTuple):
    query_index: int
    values: Pointer
    k: int
    top_k: Pairs  # its part of the output
    candidates: Pairs
    sorter: Sorter


@inline
def _to_leading_bits(score: float) -> int:
    """Return the upper 32 bits of `score`, rounded up. As an integer, they have the same ordering as the score."""
    return int((np.float64(score).view(np.int64) + 0xFFFFFFFF) >> 32)


@inline
def _from_leading_bits(bits: int) -> float:
    return float(np.int64(np.int64(bits) << 32).view(np.float64))


@inline
def _get_max_candidates(k: int) -> int:
    return k + min(max(k // 2, 3 * POINTS_PER_STEP), 1 << 18)


def get_pair_capacity(k: int) -> int:
    """Return how many pairs a workspace must hold for queries with at most `k` neighbors."""
    return _get_max_candidates(k) + 2 * POINTS_PER_STEP + k


@inline
def _find_next_leaf(
    term: Term, combine: Combine, tree: Tree, batch: Batch, traversal: Traversal, query: int, level: int, bound: float
) -> tuple[int, Pointer]:
    """Like `pop_branch`, but descend to a leaf, and return a pointer to its fields."""
    while True:
        level, branch_index = pop_branch(traversal, level, bound)
        branch = pointer(tree.branches, branch_index * FIELD_COUNT)
        if level < 0:
            return level, branch
        if not is_excluded_by_group(batch, query, branch_index):
            if branch[CHILD] < 0:
                return level, branch
            level += 1
            push_node(term, combine, traversal, level, branch[CHILD], branch_index)


@inline
def _find_kth_lane(scores: Lanes, k: int, scratch: Pointer) -> float:
    if k == 1:
        return float(reduce_min(scores))
    store(scratch, 0, scores)
    ranks = splat(0, POINTS_PER_VECTOR)
    for other in range(POINTS_PER_VECTOR):
        ranks += convert(scores > scratch[other], np.int64)
    return float(reduce_max(where(ranks < k, scores, 0.0)))


@inline
def _score_points(
    term: Term,
    combine: Combine,
    score_bounds: ScoreBounds,
    traversal: Traversal,
    start: int,
    size: int,
    bound: float,
    sufficient_count: int,
) -> tuple[int, float]:
    """Score up to POINTS_PER_STEP points into the scratch buffer. Return a mask of those within `bound`, and `bound`.

    Unless `sufficient_count` is 0, any that many points include k that pass the filter.
    """
    low, high = score_points(term, combine, traversal.probe, start), splat(np.inf, POINTS_PER_VECTOR)
    # With few coordinates, scoring too many points costs less than a mispredicted branch.
    if size > POINTS_PER_VECTOR or traversal.probe.width <= RUN:
        high = score_points(term, combine, traversal.probe, start + POINTS_PER_VECTOR)
    if sufficient_count == 1 or (0 < sufficient_count <= _MAX_LEAF_RANK_K and bound == np.inf):
        bound = min(
            bound,
            estimate_outer_score(score_bounds, _find_kth_lane(minimum(low, high), sufficient_count, traversal.scratch)),
        )
    store(traversal.scratch, 0, low)
    store(traversal.scratch, POINTS_PER_VECTOR, high)
    return (bitmask(low <= bound) | bitmask(high <= bound) << POINTS_PER_VECTOR) & ((1 << size) - 1), bound


@inline
def _search_round(
    term: Term,
    combine: Combine,
    tree: Tree,
    score_bounds: ScoreBounds,
    batch: Batch,
    traversal: Traversal,
    query: _Query,
    threshold: float,
    estimate: bool,
) -> tuple[int, float, bool, int, int]:
    """Return the rows found, the new threshold, whether the result is final, and the points scored and refined."""
    k, candidates, row_filter, rows = query.k, query.candidates, batch.row_filter, pointer(tree.rows, 0)
    filtered = row_filter.own_rows.size + row_filter.allowed.size + row_filter.query_groups.size > 0
    bound = safe_bound = outer_score(score_bounds, threshold, traversal.scratch)
    in_registers = estimate and k <= _MAX_REGISTER_K
    smallest = load(_NO_SCORES, min(k, _MAX_REGISTER_K), _MAX_REGISTER_K)
    capacity = k if estimate and not in_registers else _get_max_candidates(k)
    excludes_only_self = row_filter.allowed.size + row_filter.query_groups.size == 0
    sufficient_count = k + filtered if estimate and excludes_only_self else 0
    start = stop = remaining = count = kept = scored = refined = 0
    level = follow_previous_path(term, combine, traversal)
    kind = LEAF
    while True:
        # No distance is below 0, so at a threshold of 0 only rows with smaller indices can enter the result.
        can_skip = (
            kind == DUPLICATE_POINTS
            and threshold == 0
            and kept == k
            and start < stop
            and rows[start] > query.top_k.indices[k - 1]
        )
        if start >= stop or remaining <= 0 or can_skip:
            level, branch = _find_next_leaf(term, combine, tree, batch, traversal, query.query_index, level, bound)
            if level >= 0:
                start, stop, kind = branch[START], branch[STOP], branch[CHILD]
                # Of duplicate rows, only the first k that pass the filter can enter the result.
                remaining = k if kind == DUPLICATE_ROWS else stop - start
        if level >= 0:
            size, max_count = min(POINTS_PER_STEP, stop - start), count + remaining
            mask, bound = _score_points(term, combine, score_bounds, traversal, start, size, bound, sufficient_count)
            while mask:
                offset = count_trailing_zeros(mask)
                mask &= mask - 1
                if not filtered or accepts(row_filter, query.query_index, rows[start + offset]):
                    score = traversal.scratch[offset]
                    candidates.values[count], candidates.indices[count], count = score, start + offset, count + 1
                    if in_registers:
                        smallest = minimum(smallest, maximum(shift_in(smallest, np.int32(0)), _to_leading_bits(score)))
            bound = min(
                bound,
                estimate_outer_score(score_bounds, _from_leading_bits(extract_lane(smallest, _MAX_REGISTER_K - 1))),
            )
            count = min(count, max_count)
            start, scored, remaining = start + POINTS_PER_STEP, scored + size, max_count - count
            if count < capacity:
                continue
        if estimate and not in_registers and count >= k:
            bound = min(bound, estimate_outer_score(score_bounds, estimate_kth_score(candidates.values, count, k)))
        count, capacity = keep_at_most(candidates, count, bound), _get_max_candidates(k)
        # Ties, or a loose bound, can leave more candidates than the buffer holds.
        if level < 0 or 2 * count > k + capacity:
            compute_distances(score_bounds, rows, query.values, candidates, count, traversal.probe)
            within_count = keep_at_most(candidates, count, threshold) if threshold < np.inf else count
            kept = merge_top_k(candidates, within_count, query.top_k, kept, k, query.sorter)
            refined, count = refined + count, 0
            if kept == k:
                threshold = query.top_k.values[k - 1]
                safe_bound = outer_score(score_bounds, threshold, traversal.scratch)
                bound = min(bound, safe_bound)
            if level < 0:
                return kept, threshold, safe_bound <= bound, scored, refined


@functools.cache
def get_nearest_kernel(space: Space) -> Callable[..., tuple[int, int, int, int]]:
    term, combine = NORMS[space]

    def search(
        tree: Tree, score_bounds: ScoreBounds, batch: Batch, out: Output, workspace: Workspace, budget: int
    ) -> tuple[int, int, int, int]:
        """Stop after scoring `budget` points. Return the counts of queries, scored and refined points, and rounds."""
        optimize_for_size()
        traversal, used = start_traversal(tree, workspace)
        candidates = Pairs(pointer(workspace.floats, used), pointer(workspace.integers, used))
        sorter = Sorter(out.sorter, pointer(workspace.sort_scratch, 0), score_bounds.above_rows)
        position, total_scored, total_refined, rounds = 0, 0, 0, 1
        while position < batch.order.size and total_scored < budget:
            query_index = load_query(score_bounds, batch, position, traversal.probe)
            start, k = query_index * out.k, out.k
            if k:
                prefetch_offset = 8 * k * batch.order[min(position + PREFETCH_DISTANCE, batch.order.size - 1)]
                for offset in range(prefetch_offset, prefetch_offset + 8 * min(k, _MAX_REGISTER_K) + 56, 64):
                    prefetch(pointer(out.distances, 0), offset)
                    prefetch(pointer(out.indices, 0), offset)
            else:
                start, k = out.indptr[query_index], out.indptr[query_index + 1] - out.indptr[query_index]
            top_k = Pairs(pointer(out.distances, start), pointer(out.indices, start))
            query = _Query(
                query_index,
                pointer(batch.queries, query_index * score_bounds.measure.width),
                k,
                top_k,
                candidates,
                sorter,
            )
            found_count, threshold, is_final, estimate = 0, batch.radii[query_index], k == 0, out.k > 0
            while not is_final:
                found_count, threshold, is_final, scored, refined = _search_round(
                    term, combine, tree, score_bounds, batch, traversal, query, threshold, estimate
                )
                total_scored, total_refined, estimate = total_scored + scored, total_refined + refined, False
                rounds = rounds if is_final else 2
            for rank in range(found_count, k):
                top_k.values[rank], top_k.indices[rank] = np.inf, NO_ROW
            position += 1
        return position, total_scored, total_refined, rounds

    search.__qualname__ = f"search_{space.name}"
    return bypass_dispatch(kernel(search))
