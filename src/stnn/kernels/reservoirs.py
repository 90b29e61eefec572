"""For a large k, a query's rows go to an unsorted reservoir, which is trimmed at a distance quantile."""

import functools

from numba import types

from stnn.kernels.compiler.jit import compile_routine, inline
from stnn.kernels.quantile import find_approximate_kth
from stnn.kernels.simd.lanes import load
from stnn.kernels.simd.memory import Pointer
from stnn.kernels.simd.ranks import compress_store, prefix_mask
from stnn.kernels.sorting import sort_pairs

_LANES = 16


@inline
def copy_within(threshold: float, pairs: tuple[Pointer, Pointer], count: int, target: tuple[Pointer, Pointer]) -> int:
    """Copy the pairs within `threshold`, possibly in place, and count them. Both need one vector of padding."""
    kept = 0
    for i in range(0, count, _LANES):
        distances, rows = load(pairs[0], i, _LANES), load(pairs[1], i, _LANES)
        within = (distances <= threshold) & prefix_mask(count - i if count - i < _LANES else _LANES, _LANES)
        compress_store(target[0], kept, distances, within)
        kept = compress_store(target[1], kept, rows, within)
    return kept


def _trim(
    distances: Pointer, rows: Pointer, count: Pointer, threshold: Pointer, rank: int, sort: int, scratch: Pointer
) -> None:
    """Lower `threshold` to about the distance at `rank`. With `sort`, also sort and keep the first `rank` pairs."""
    if count[0] >= rank:
        cutoff, count_below = find_approximate_kth(distances, count[0], rank), 0
        for i in range(count[0]):
            count_below += distances[i] <= cutoff
        if count_below >= rank and cutoff < threshold[0]:  # Infinite distances are not counted in a cut.
            threshold[0] = cutoff
        count[0] = copy_within(threshold[0], (distances, rows), count[0], (distances, rows))
    if sort:
        sort_pairs(distances, rows, count[0], scratch)
        if count[0] >= rank:
            count[0], threshold[0] = rank, distances[rank - 1]


@functools.cache
def trimmer_address() -> int:
    """`_trim` as a routine, so that only a search for a large k compiles it."""
    floats, integers, count = types.CPointer(types.float64), types.CPointer(types.int64), types.int64
    return compile_routine(_trim, types.void(floats, integers, integers, floats, count, count, integers))
