"""An approximate k-th smallest value, by bisection and counting. No branch depends on a single value."""

import numpy as np

from stnn.kernels.compiler.jit import inline, subroutine
from stnn.kernels.simd.lanes import (
    bitmask,
    convert,
    load,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    splat,
    store,
    where,
)
from stnn.kernels.simd.memory import Pointer
from stnn.kernels.simd.ranks import popcount, prefix_mask

# Up to this many values are ranked exactly. `find_approximate_kth` needs this much padding after the values.
QUANTILE_PADDING = 32
_LANES = 16
_MAX_BISECTIONS = 20


@inline
def get_max_rank(k: int) -> int:
    """Return how many values may be at or below an approximate k-th value."""
    return k + 1 + (k >> 3 if k < 64 else 8 + (k >> 7))


@inline
def _find_exact_kth(values: Pointer, count: int, k: int) -> float:
    chunk, ranks = load(values, 0, QUANTILE_PADDING), splat(np.int32(0), QUANTILE_PADDING)
    for i in range(count):
        ranks += convert(values[i] < chunk, np.int32)
    return float(
        reduce_max(where(prefix_mask(count, QUANTILE_PADDING) & (ranks < k) & (chunk < np.inf), chunk, -np.inf))
    )


@subroutine
def find_approximate_kth(values: Pointer, count: int, k: int) -> float:
    """Return a threshold that admits `k` finite values, and few more unless they tie; or else the largest one."""
    if count <= QUANTILE_PADDING and k > 1:
        return _find_exact_kth(values, count, k)
    lows = maximum(splat(values[0], _LANES), np.inf)
    highs = minimum(lows, -np.inf)
    store(values, count, lows)
    for offset in range(0, count, _LANES):
        chunk = load(values, offset, _LANES)
        lows, highs = minimum(chunk, lows), maximum(where(chunk < np.inf, chunk, highs), highs)
    low, high, max_rank = reduce_min(lows), reduce_max(highs), get_max_rank(k)
    if k == 1:
        return float(low)
    for _ in range(_MAX_BISECTIONS if count > max_rank else 0):
        middle, rank = (low + high) * np.float32(0.5), 0
        for offset in range(0, count, _LANES):
            rank += popcount(bitmask(load(values, offset, _LANES) <= middle))
        low, high = (middle, high) if rank < k else (low, middle)
        if k <= rank <= max_rank:
            break
    return float(high)
