"""Hellinger and Jensen-Shannon distance, between rows scaled to sum to 1."""

import math
from typing import Any

from stnn.kernels.compiler.jit import inline, subroutine
from stnn.kernels.simd.lanes import Lanes, maximum, reduce_sum, splat, sqrt
from stnn.kernels.simd.memory import Pointer
from stnn.metrics.angular import NEARLY_PARALLEL, SAFE_HIGH, SAFE_LOW, chord_reach, normalize, rescale
from stnn.metrics.base import SMALLEST_NORMAL, Geometry, Space
from stnn.metrics.elementary import log2_parts
from stnn.metrics.euclidean import as_given
from stnn.metrics.summation import RUN, accumulate, safe_scale, sum_terms

_LN2 = math.log(2)


@inline
def _value(q: Lanes, x: Lanes, scale: float) -> Lanes:
    return x * scale


@subroutine
def _mass(row: Pointer, width: int) -> tuple[float, float]:
    """A power of two that brings the row to a safe size, and its sum at that scale."""
    total = sum_terms(_value, row, row, width, 1.0)
    if SAFE_LOW < total < SAFE_HIGH:
        return 1.0, total
    scale = safe_scale(row, width)
    return scale, sum_terms(_value, row, row, width, scale)


@inline
def _geometric_mean(q: Lanes, x: Lanes, masses: Any) -> Lanes:
    return sqrt((q * masses[0]) * (x * masses[2]))


@inline
def _root_difference(q: Lanes, x: Lanes, masses: Any) -> Lanes:
    difference = sqrt(q * masses[0] / masses[1]) - sqrt(x * masses[2] / masses[3])
    return difference * difference


@inline
def hellinger(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    masses = _mass(query, width) + _mass(row, width)
    if masses[1] == 0 or masses[3] == 0:
        return 0.0 if masses[1] == masses[3] else 1.0
    squared = 1 - sum_terms(_geometric_mean, query, row, width, masses) / math.sqrt(masses[1] * masses[3])
    if squared < NEARLY_PARALLEL:
        squared = sum_terms(_root_difference, query, row, width, masses) / 2
    return math.sqrt(squared)


@inline
def divergence_share(q: Lanes, x: Lanes) -> Lanes:
    """The part of the probabilities q + x that counts, in bits: exactly 0 if they are equal, 1 if one is zero."""
    # The two shares sum to exactly 2, so the first-order terms of their logarithms cancel.
    larger = maximum(2.0 * maximum(q, x) / maximum(q + x, SMALLEST_NORMAL), 1.0)
    smaller = 2.0 - larger
    larger_log, smaller_log = log2_parts(larger), log2_parts(smaller)
    return (larger * (larger_log[0] + larger_log[1]) + smaller * (smaller_log[0] + smaller_log[1])) * 0.5


@inline
def _add_divergence(sums: Any, q: Lanes, x: Lanes, start: int, masses: Any) -> Any:
    q, x = q * masses[0] / masses[1], x * masses[2] / masses[3]
    return sums[0] + (q + x) * divergence_share(q, x), sums[1] + (q + x)


@inline
def jensenshannon(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    masses = _mass(query, width) + _mass(row, width)
    if masses[1] == 0 or masses[3] == 0:
        return 0.0 if masses[1] == masses[3] else math.sqrt(_LN2)
    sums = accumulate(_add_divergence, (splat(0.0, RUN), splat(0.0, RUN)), query, row, width, masses)
    # Dividing by the computed total, and not by 2, makes all disjoint rows tie exactly.
    bits = reduce_sum(sums[0]) / reduce_sum(sums[1])
    return math.sqrt(_LN2 * min(bits, 1.0)) if bits > 0 else 0.0


@inline
def unit_roots(row: Pointer, width: int, params: Pointer, point: Pointer) -> None:
    as_given(row, width, params, point)
    for feature in range(width):
        point[feature] = math.sqrt(point[feature])
    normalize(point, width)


@inline
def shares(row: Pointer, width: int, params: Pointer, point: Pointer) -> None:
    as_given(row, width, params, point)
    scale, total = _mass(point, width)
    rescale(point, width, scale)
    rescale(point, width, 1 / total if total else 0.0)


@inline
def hellinger_reach(distance: float, params: Pointer) -> float:
    return chord_reach(max(distance, 0.0) ** 2, params)


@inline
def jensenshannon_reach(distance: float, params: Pointer) -> float:
    """Feature by feature, the divergence in bits is at least the squared Hellinger distance."""
    return chord_reach(max(distance, 0.0) ** 2 / _LN2, params)


HELLINGER = Geometry(Space.EUCLIDEAN, unit_roots, hellinger_reach)
JENSENSHANNON = Geometry(Space.EUCLIDEAN, unit_roots, jensenshannon_reach)
