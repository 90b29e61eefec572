"""Cosine and correlation distance, and the inner product."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stnn.kernels.compiler.jit import inline, subroutine
from stnn.kernels.simd.lanes import Lanes, convert, extract_lane, load, reduce_sum, splat, where
from stnn.kernels.simd.memory import Pointer
from stnn.kernels.simd.ranks import prefix_mask
from stnn.metrics.base import LARGEST_FLOAT, ROUNDING, SMALLEST_NORMAL, TINY_PRODUCT, Geometry, Space
from stnn.metrics.euclidean import as_given
from stnn.metrics.summation import RUN, accumulate, largest_size, safe_scale, sum_terms

# Sums in this range have lost no term that matters, and can be multiplied together.
SAFE_LOW, SAFE_HIGH = 2.0**-400, 2.0**400
# Below this, 1 - cos has cancelled too many digits.
NEARLY_PARALLEL = 2.0**-10
_PRODUCT_RESCALE = 2.0**540


class _Centering(NamedTuple):
    """How a row loses its mean. Taking its first value off first keeps every digit at any offset."""

    scale: float
    first: float
    mean: float
    width: int


@inline
def _scaled(values: Lanes, start: int, scale: float) -> Lanes:
    return values * scale


@inline
def _centered(values: Lanes, start: int, centering: _Centering) -> Lanes:
    inside = prefix_mask(centering.width - start, RUN)
    return where(inside, (values * centering.scale - centering.first) - centering.mean, 0.0)


@inline
def _add_centered(total: Lanes, q: Lanes, x: Lanes, start: int, centering: _Centering) -> Lanes:
    return total + _centered(x, start, centering)


@inline
def _centering(row: Pointer, width: int, scale: float) -> _Centering:
    first = extract_lane(convert(load(row, 0, 1), np.float64), 0) * scale
    total = accumulate(_add_centered, splat(0.0, RUN), row, row, width, _Centering(scale, first, 0.0, width))
    return _Centering(scale, first, reduce_sum(total) / width, width)


@inline
def _add_products(sums: Any, q: Lanes, x: Lanes, start: int, view: Any) -> Any:
    q, x = view[0](q, start, view[1]), view[0](x, start, view[2])
    return sums[0] + q * q, sums[1] + x * x, sums[2] + q * x


@inline
def _add_chord(total: Lanes, q: Lanes, x: Lanes, start: int, argument: Any) -> Lanes:
    view, query_length, row_length = argument
    difference = view[0](q, start, view[1]) / query_length - view[0](x, start, view[2]) / row_length
    return total + difference * difference


@inline
def _one_minus_cosine(query: Pointer, row: Pointer, width: int, view: tuple[Callable[..., Lanes], Any, Any]) -> float:
    """Or -1 if a row is zero or of an unsafe size. `view` is (prepare, its query argument, its row argument)."""
    zero = splat(0.0, RUN)
    sums = accumulate(_add_products, (zero, zero, zero), query, row, width, view)
    query_squares, row_squares = reduce_sum(sums[0]), reduce_sum(sums[1])
    if not (SAFE_LOW < query_squares < SAFE_HIGH and SAFE_LOW < row_squares < SAFE_HIGH):
        return -1.0
    distance = 1 - reduce_sum(sums[2]) / math.sqrt(query_squares * row_squares)
    if distance >= NEARLY_PARALLEL:
        return float(min(distance, 2.0))
    argument = (view, math.sqrt(query_squares), math.sqrt(row_squares))
    return float(reduce_sum(accumulate(_add_chord, zero, query, row, width, argument)) / 2)


@subroutine
def _rescaled_cosine(query: Pointer, row: Pointer, width: int) -> float:
    return abs(_one_minus_cosine(query, row, width, (_scaled, safe_scale(query, width), safe_scale(row, width))))


@inline
def cosine(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    distance = _one_minus_cosine(query, row, width, (_scaled, 1.0, 1.0))
    return distance if distance >= 0 else _rescaled_cosine(query, row, width)


@subroutine
def _rescaled_correlation(query: Pointer, row: Pointer, width: int) -> float:
    view = (
        _centered,
        _centering(query, width, safe_scale(query, width)),
        _centering(row, width, safe_scale(row, width)),
    )
    return abs(_one_minus_cosine(query, row, width, view))


@inline
def correlation(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    distance = _one_minus_cosine(
        query, row, width, (_centered, _centering(query, width, 1.0), _centering(row, width, 1.0))
    )
    return distance if distance >= 0 else _rescaled_correlation(query, row, width)


@inline
def product(q: Lanes, x: Lanes, scale: float) -> Lanes:
    return (q * scale) * (x * scale)


@subroutine
def _extreme_product(query: Pointer, row: Pointer, width: int, total: float) -> float:
    """The negative product where the plain sum overflowed, or may have vanished."""
    if not abs(total) < SMALLEST_NORMAL:
        scale = 1 / _PRODUCT_RESCALE
    elif largest_size(query, width) * largest_size(row, width) < SMALLEST_NORMAL:
        scale = _PRODUCT_RESCALE
    else:
        return 0.0 - total
    scaled = sum_terms(product, query, row, width, scale)
    if scaled == 0 or math.isnan(scaled):  # NaN comes only from a zero row beside a huge one.
        return 0.0
    return math.copysign(max(abs(scaled) / scale / scale, TINY_PRODUCT), -scaled)


@inline
def inner_product(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    total = sum_terms(product, query, row, width, 1.0)
    return -total if SMALLEST_NORMAL <= abs(total) <= LARGEST_FLOAT else _extreme_product(query, row, width, total)


@inline
def rescale(point: Pointer, width: int, scale: float) -> None:
    for feature in range(width):
        point[feature] *= scale


@inline
def normalize(point: Pointer, width: int) -> None:
    """A zero row stays at the origin, which is nearer to every point than its distance of 1 asks."""
    squares = sum_terms(product, point, point, width, 1.0)
    if not SAFE_LOW < squares < SAFE_HIGH:
        rescale(point, width, safe_scale(point, width))
        squares = sum_terms(product, point, point, width, 1.0)
    rescale(point, width, 1 / math.sqrt(squares) if squares else 0.0)


@inline
def unit_length(row: Pointer, width: int, params: Pointer, point: Pointer) -> None:
    as_given(row, width, params, point)
    normalize(point, width)


@inline
def centered_unit_length(row: Pointer, width: int, params: Pointer, point: Pointer) -> None:
    as_given(row, width, params, point)
    centering = _centering(point, width, safe_scale(point, width))
    for feature in range(width):
        point[feature] = (point[feature] * centering.scale - centering.first) - centering.mean
    normalize(point, width)


@inline
def chord_reach(distance: float, params: Pointer) -> float:
    if distance < NEARLY_PARALLEL / 2:
        return math.sqrt(2 * max(distance, 0.0)) + ROUNDING
    return math.sqrt(2 * (distance + ROUNDING)) + ROUNDING


@inline
def product_reach(distance: float, params: Pointer) -> float:
    return max(distance, -LARGEST_FLOAT) + SMALLEST_NORMAL


COSINE = Geometry(Space.EUCLIDEAN, unit_length, chord_reach)
CORRELATION = Geometry(Space.EUCLIDEAN, centered_unit_length, chord_reach)
INNER_PRODUCT = Geometry(Space.INNER_PRODUCT, as_given, product_reach)
