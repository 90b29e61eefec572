"""Distances that are ratios: Canberra, Bray-Curtis, Hamming and Jaccard."""

import triton
import triton.language as tl

from stnn.engines.gpu.distances.walk import LARGEST_FLOAT, TOO_SMALL, Options, Side, any_of, total

_SHRINK = tl.constexpr(2.0**-40)


@triton.jit
def _relative_difference(q: tl.tensor, x: tl.tensor, column: tl.tensor, argument: tl.tensor) -> tl.tensor:
    scale = tl.where(tl.abs(q) + tl.abs(x) > LARGEST_FLOAT, 0.5, tl.full(x.shape, 1, tl.float64))
    size = tl.abs(q * scale) + tl.abs(x * scale)
    return tl.abs(q * scale - x * scale) / tl.where(size > 0, size, 1)


@triton.jit
def canberra(query: Side, row: Side, options: Options) -> tl.tensor:
    return total(_relative_difference, query, row, 0)


@triton.jit
def _absolute_sum(q: tl.tensor, x: tl.tensor, column: tl.tensor, scales: tl.tensor) -> tl.tensor:
    return tl.abs(q * scales[0] + x * scales[1])


@triton.jit
def braycurtis(query: Side, row: Side, options: Options) -> tl.tensor:
    difference, size = total(_absolute_sum, query, row, (1.0, -1.0)), total(_absolute_sum, query, row, (1.0, 1.0))
    distance, overflowed = difference / size, tl.maximum(difference, size) > LARGEST_FLOAT
    if any_of(overflowed):
        shrunk = total(_absolute_sum, query, row, (_SHRINK, -_SHRINK))
        distance = tl.where(overflowed, shrunk / total(_absolute_sum, query, row, (_SHRINK, _SHRINK)), distance)
    return tl.where(difference == 0, 0, tl.where(distance > 0, distance, TOO_SMALL))


@triton.jit
def _mismatch(q: tl.tensor, x: tl.tensor, column: tl.tensor, argument: tl.tensor) -> tl.tensor:
    return tl.where(q != x, tl.full(x.shape, 1, tl.float64), 0)


@triton.jit
def hamming(query: Side, row: Side, options: Options) -> tl.tensor:
    return total(_mismatch, query, row, 0) / (row.zeros + row.width)


@triton.jit
def _in_both(q: tl.tensor, x: tl.tensor, column: tl.tensor, argument: tl.tensor) -> tl.tensor:
    return (q != 0).to(tl.float64) * (x != 0).to(tl.float64)


@triton.jit
def jaccard(query: Side, row: Side, options: Options) -> tl.tensor:
    both = total(_in_both, query, row, 0)
    either = total(_in_both, query, query, 0) + total(_in_both, row, row, 0) - both
    return (either - both) / tl.where(either > 0, either, 1)
