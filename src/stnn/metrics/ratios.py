"""Metrics that are ratios: Canberra, Bray-Curtis, Hamming and Jaccard."""

import math
from typing import Any

from stnn.kernels.compiler.jit import inline, subroutine
from stnn.kernels.simd.lanes import Lanes, maximum, reduce_sum, splat, where
from stnn.kernels.simd.memory import Pointer
from stnn.metrics.angular import normalize
from stnn.metrics.base import LARGEST_FLOAT, ROUNDING, TOO_SMALL, Geometry, Space
from stnn.metrics.euclidean import as_given
from stnn.metrics.summation import RUN, accumulate, sum_terms


@inline
def relative_difference(q: Lanes, x: Lanes, argument: float) -> Lanes:
    scale = where(abs(q) + abs(x) > LARGEST_FLOAT, 0.5, splat(1.0, RUN))
    q, x = q * scale, x * scale
    size = abs(q) + abs(x)
    return abs(q - x) / where(size > 0.0, size, 1.0)


@inline
def canberra(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    return sum_terms(relative_difference, query, row, width, 0.0)


@inline
def _add_difference_and_sum(sums: Any, q: Lanes, x: Lanes, start: int, scale: float) -> Any:
    q, x = q * scale, x * scale
    return sums[0] + abs(q - x), sums[1] + abs(q + x)


@inline
def _difference_and_sum(query: Pointer, row: Pointer, width: int, scale: float) -> tuple[float, float]:
    sums = accumulate(_add_difference_and_sum, (splat(0.0, RUN), splat(0.0, RUN)), query, row, width, scale)
    return reduce_sum(sums[0]), reduce_sum(sums[1])


@subroutine
def _shrunk_difference_and_sum(query: Pointer, row: Pointer, width: int) -> tuple[float, float]:
    return _difference_and_sum(query, row, width, 2.0**-40)


@inline
def braycurtis(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    difference, total = _difference_and_sum(query, row, width, 1.0)
    if difference == 0:
        return 0.0
    if max(difference, total) > LARGEST_FLOAT:
        difference, total = _shrunk_difference_and_sum(query, row, width)
    distance = difference / total
    return distance if distance > 0 else TOO_SMALL


@inline
def mismatch(q: Lanes, x: Lanes, argument: float) -> Lanes:
    return where(q != x, splat(1.0, RUN), 0.0)


@inline
def hamming(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    return sum_terms(mismatch, query, row, width, 0.0) / width


@inline
def _count_members(counts: Any, q: Lanes, x: Lanes, start: int, argument: float) -> Any:
    in_query, in_row = mismatch(q, splat(0.0, RUN), 0.0), mismatch(x, splat(0.0, RUN), 0.0)
    return counts[0] + abs(in_query - in_row), counts[1] + maximum(in_query, in_row)


@inline
def jaccard(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    in_one, in_either = accumulate(_count_members, (splat(0.0, RUN), splat(0.0, RUN)), query, row, width, 0.0)
    return float(reduce_sum(in_one) / max(reduce_sum(in_either), 1.0))


@inline
def unit_members(row: Pointer, width: int, params: Pointer, point: Pointer) -> None:
    as_given(row, width, params, point)
    for feature in range(width):
        point[feature] = 1.0 if point[feature] else 0.0
    normalize(point, width)


@inline
def jaccard_reach(distance: float, params: Pointer) -> float:
    """The cosine distance of two sets is at most their Dice distance, which is d / (2 - d)."""
    distance = min(max(distance, 0.0), 1.0)
    return math.sqrt(2 * distance / (2 - distance)) + ROUNDING


JACCARD = Geometry(Space.EUCLIDEAN, unit_members, jaccard_reach)
