"""A query's candidates: pruning them by score, then refining them with exact distances."""

import math
from typing import NamedTuple

import numpy as np

from stnn.core.results import NO_ROW
from stnn.engines.tree.gauge import BOUNDED, ROOT, ScoreBounds
from stnn.engines.tree.scores import Probe
from stnn.engines.tree.split import compute_range, count_at_most
from stnn.kernels.compiler.jit import inline
from stnn.kernels.rank_sort import LANES, compute_ranks
from stnn.kernels.simd.memory import Pointer, call_routine, pointer
from stnn.kernels.sorting import insert_pair, precedes
from stnn.metrics.dense import compute_row_distances
from stnn.metrics.euclidean import SAFE_HIGH, SAFE_LOW
from stnn.metrics.summation import RUN

# Up to this many pairs, a branchless rank sort is faster than a comparison sort.
_MAX_RANK_SORT = 128


class Pairs(NamedTuple):
    """Scores and positions in the tree, or distances and row indices."""

    values: Pointer
    indices: Pointer


class Sorter(NamedTuple):
    routine: int  # `get_sorter_address()`, or 0 to use rank sort for any number of pairs
    scratch: Pointer
    high_bits_mask: int  # the bits that no row index uses


@inline
def keep_at_most(pairs: Pairs, count: int, threshold: float) -> int:
    kept = 0
    for i in range(count):
        value = pairs.values[i]
        pairs.values[kept], pairs.indices[kept] = value, pairs.indices[i]
        kept += value <= threshold
    return kept


@inline
def estimate_kth_score(scores: Pointer, count: int, k: int) -> float:
    """Return a value that at least `k` scores do not exceed, and usually few more. `count` must be at least 8."""
    low, high = compute_range(scores, count, 8)
    for _ in range(24):
        middle = low / 2 + high / 2
        if middle >= high:
            break
        rank = count_at_most(scores, count, middle)
        if rank < k:
            low = middle
        elif rank > k + (k >> 4):
            high = middle
        else:
            return middle
    return high


@inline
def _equals_query(probe: Probe, position: int) -> bool:
    """Return whether the point equals the query, in which case a score of 0 is not an underflow."""
    differs = False
    for axis in range(probe.width):
        differs |= probe.columns[axis * probe.stride + position] != probe.point[axis]
    return not differs


@inline
def compute_distances(
    score_bounds: ScoreBounds, rows: Pointer, query: Pointer, pairs: Pairs, count: int, probe: Probe
) -> None:
    """Convert scores and positions to exact distances and row indices."""
    score_is_exact = score_bounds.relation != BOUNDED and probe.width <= RUN
    for i in range(count):
        score, position = pairs.values[i], pairs.indices[i]
        pairs.indices[i] = rows[position]
        if score_is_exact and SAFE_LOW < score < SAFE_HIGH:
            pairs.values[i] = math.sqrt(score) if score_bounds.relation == ROOT else score
        elif score_is_exact and not _equals_query(probe, position):
            compute_row_distances(
                score_bounds.measure, pointer(pairs.indices, i), 1, query, pointer(pairs.values, i), False
            )
    if not score_is_exact:
        compute_row_distances(score_bounds.measure, pairs.indices, count, query, pairs.values, True)


@inline
def _argsort_approximate(pairs: Pairs, count: int, sorter: Sorter) -> Pointer:
    """Return the sort order of `pairs`, exact except for distances that differ only in their low bits.

    The row index replaces those bits, so that one integer comparison orders two pairs in a branchless rank sort.
    """
    keys = sorter.scratch
    order, ranks = pointer(keys, count + LANES), pointer(keys, 2 * count + LANES)
    for i in range(count):
        keys[i] = np.float64(pairs.values[i]).view(np.int64) & sorter.high_bits_mask | pairs.indices[i]
    compute_ranks(keys, count, NO_ROW, 0, keys, ranks)
    for i in range(count):
        order[ranks[i]] = i
    return order


@inline
def _is_sorted(pairs: Pairs, count: int) -> bool:
    """Detect sorted input, such as duplicate rows, which is the slowest to sort."""
    i = 1
    while i < count and precedes(pairs.values[i - 1], pairs.indices[i - 1], pairs.values[i], pairs.indices[i]):
        i += 1
    return i >= count


@inline
def merge_top_k(pairs: Pairs, count: int, top_k: Pairs, kept: int, k: int, sorter: Sorter) -> int:
    """Merge `count` new pairs into the `kept` sorted pairs of `top_k`, and keep the first `k`. Return the new count."""
    for i in range(kept):
        pairs.values[count + i], pairs.indices[count + i] = top_k.values[i], top_k.indices[i]
    count += kept
    if count == 1:
        top_k.values[0], top_k.indices[0] = pairs.values[0], pairs.indices[0]
    elif count > _MAX_RANK_SORT and sorter.routine:
        if not _is_sorted(pairs, count):
            call_routine(sorter.routine, (pairs.values, pairs.indices, count, sorter.scratch))
        for i in range(min(count, k)):
            top_k.values[i], top_k.indices[i] = pairs.values[i], pairs.indices[i]
    else:
        order = _argsort_approximate(pairs, count, sorter)
        for i in range(count):
            distance, row = pairs.values[order[i]], pairs.indices[order[i]]
            if i < k or precedes(distance, row, top_k.values[k - 1], top_k.indices[k - 1]):
                insert_pair(top_k.values, top_k.indices, min(i, k - 1), distance, row)
    return min(count, k)
