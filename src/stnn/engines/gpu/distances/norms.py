"""Distances that are a norm of the difference: Euclidean, Manhattan, Chebyshev, Minkowski and Mahalanobis.

`options.numbers` holds the exponent, then a vector each of weights, inner factors and outer factors: a term is
weight * |d|^p or, where that may overflow, outer * (inner * |d|)^p.
"""

import triton
import triton.language as tl

from stnn.engines.gpu.distances.walk import (
    LARGEST_FLOAT,
    SMALLEST_NORMAL,
    TOO_SMALL,
    Options,
    Side,
    absolute_difference,
    any_of,
    identical,
    largest,
    total,
    unit_scale,
)
from stnn.metrics import euclidean as cpu

_SAFE_LOW, _SAFE_HIGH, _RESCALE = tl.constexpr(cpu.SAFE_LOW), tl.constexpr(cpu.SAFE_HIGH), tl.constexpr(cpu.RESCALE)
_POWER_LOW, _POWER_HIGH = tl.constexpr(cpu.SAFE_LOW**0.5), tl.constexpr(cpu.SAFE_HIGH**0.5)
_WEIGHTS, _INNER, _OUTER = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


@triton.jit
def _squared_difference(q: tl.tensor, x: tl.tensor, column: tl.tensor, scale: tl.tensor) -> tl.tensor:
    difference = (q - x) * scale
    return difference * difference


@triton.jit
def euclidean(query: Side, row: Side, options: Options) -> tl.tensor:
    squares = total(_squared_difference, query, row, 1.0)
    distance, safe = tl.sqrt(squares), (squares > _SAFE_LOW) & (squares < _SAFE_HIGH)
    if any_of(~safe):
        ones = tl.full(squares.shape, 1, tl.float64)
        scale = tl.where(squares < 1, ones * _RESCALE, ones / _RESCALE)
        distance = tl.where(safe, distance, tl.sqrt(total(_squared_difference, query, row, scale)) / scale)
    return distance


@triton.jit
def sqeuclidean(query: Side, row: Side, options: Options) -> tl.tensor:
    squares = total(_squared_difference, query, row, 1.0)
    if any_of(squares < SMALLEST_NORMAL):
        squares = tl.where((squares < SMALLEST_NORMAL) & ~identical(query, row), TOO_SMALL, squares)
    return squares


@triton.jit
def manhattan(query: Side, row: Side, options: Options) -> tl.tensor:
    return total(absolute_difference, query, row, 0)


@triton.jit
def chebyshev(query: Side, row: Side, options: Options) -> tl.tensor:
    return largest(absolute_difference, query, row, 0)


@triton.jit
def _weigh(values: tl.tensor, column: tl.tensor, view: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    """`view` starts with the options and the width. No weight gives 0, even for an infinite value."""
    if view[0].weighted:
        factors = tl.load(view[0].numbers + column + (1 + VECTOR * view[1]))
        values = tl.where(factors > 0, values * factors, 0)
    return values


@triton.jit
def _inner_difference(q: tl.tensor, x: tl.tensor, column: tl.tensor, view: tl.tensor) -> tl.tensor:
    return _weigh(tl.abs(q * view[2] - x * view[2]), column, view, _INNER)


@triton.jit
def _counted_difference(q: tl.tensor, x: tl.tensor, column: tl.tensor, view: tl.tensor) -> tl.tensor:
    return _weigh((q != x).to(tl.float64), column, view, _WEIGHTS)


@triton.jit
def _peak(query: Side, row: Side, options: Options) -> tl.tensor:
    """The largest inner difference, and the factor, 1 or 1/2, that keeps its subtraction from overflowing."""
    peak = largest(_inner_difference, query, row, (options, row.width, 1.0))
    shrink = tl.where(peak > LARGEST_FLOAT, 0.5, tl.full(peak.shape, 1, tl.float64))
    if any_of(shrink < 1):
        peak = largest(_inner_difference, query, row, (options, row.width, shrink))
    return peak, shrink


@triton.jit
def _unless_vanished(distance: tl.tensor, query: Side, row: Side, options: Options) -> tl.tensor:
    if any_of(distance == 0):
        differs = largest(_counted_difference, query, row, (options, row.width)) > 0
        distance = tl.where((distance == 0) & differs, TOO_SMALL, distance)
    return distance


@triton.jit
def weighted_chebyshev(query: Side, row: Side, options: Options) -> tl.tensor:
    return largest(_inner_difference, query, row, (options, row.width, 1.0))


@triton.jit
def _relative_power(q: tl.tensor, x: tl.tensor, column: tl.tensor, view: tl.tensor) -> tl.tensor:
    peak, peak_log, exponent = view[3]
    difference = _inner_difference(q, x, column, view)
    ratio = difference / peak
    held = ratio >= SMALLEST_NORMAL
    logarithm = tl.log2(tl.where(held, ratio, difference)) - tl.where(held, 0, peak_log)
    return _weigh(tl.where(difference > 0, tl.exp2(logarithm * exponent), 0), column, view, _OUTER)


@triton.jit
def minkowski(query: Side, row: Side, options: Options) -> tl.tensor:
    """Any exponent at any scale: each difference is taken relative to the largest."""
    exponent = tl.load(options.numbers)
    peak, shrink = _peak(query, row, options)
    powers = total(_relative_power, query, row, (options, row.width, shrink, (peak, tl.log2(peak), exponent)))
    # Under a small exponent the root may overflow although the distance does not.
    third = tl.exp2(tl.log2(powers) / exponent / 3)
    distance = tl.where((peak > 0) & (peak <= LARGEST_FLOAT), peak * third * third * third, peak) / shrink
    return _unless_vanished(distance, query, row, options)


@triton.jit
def _half_power(start: tl.tensor, base: tl.tensor, HALVES: tl.constexpr) -> tl.tensor:
    """One factor at a time, so that each partial product lies between the first and the last."""
    for _ in tl.static_range((HALVES - 1) // 2):
        start = start * base
    return start


@triton.jit
def _multiplied_power(q: tl.tensor, x: tl.tensor, column: tl.tensor, view: tl.tensor) -> tl.tensor:
    difference = tl.abs(q - x)
    first = tl.sqrt(difference) if view[0].halves % 2 == 1 else difference
    return _half_power(_weigh(first, column, view, _WEIGHTS), difference, view[0].halves)


@triton.jit
def multiplied_minkowski(query: Side, row: Side, options: Options) -> tl.tensor:
    """For a whole or half exponent, whose sums are exact on small integers."""
    powers = total(_multiplied_power, query, row, (options, row.width))
    if options.halves == 1:
        distance = powers * powers
    elif options.halves == 2:
        distance = powers
    elif options.halves == 4:
        distance = tl.sqrt(powers)
    else:
        root = tl.exp2(tl.log2(powers) * 2 / options.halves)
        power = _half_power(tl.sqrt(root) if options.halves % 2 == 1 else root, root, options.halves)
        # A Newton step, so that a perfect power has an exact root.
        distance = root - root * ((power - powers) * 2 / (power * options.halves))
    safe = (powers > _POWER_LOW) & (powers < _POWER_HIGH)
    if any_of(~safe):
        distance = tl.where(safe, distance, minkowski(query, row, options))
    return distance


@triton.jit
def _whitened(q: tl.tensor, x: tl.tensor, column: tl.tensor, view: tl.tensor) -> tl.tensor:
    scale, coefficients = view[3]
    return _weigh(q * view[2] - x * view[2], column, view, _INNER) * scale * tl.load(coefficients + column)


@triton.jit
def mahalanobis(query: Side, row: Side, options: Options) -> tl.tensor:
    """The inner factors bring the features to one unit. The whitening map follows them, an output at a time."""
    peak, shrink = _peak(query, row, options)
    scale, squares = unit_scale(peak), tl.full(peak.shape, 0, tl.float64)
    coefficients = options.numbers + (1 + 2 * row.width)
    for _ in range(row.width):
        output = total(_whitened, query, row, (options, row.width, shrink, (scale, coefficients)))
        squares += output * output
        coefficients += row.width
    distance = tl.where(peak > LARGEST_FLOAT, peak, tl.sqrt(squares) / scale / shrink)
    return tl.where((distance == 0) & (squares > 0), TOO_SMALL, distance)
