"""Distances that ignore a row's size (cosine, correlation, Hellinger, Jensen-Shannon), and the inner product."""

import math

import triton
import triton.language as tl

from stnn.engines.gpu.distances.walk import (
    LARGEST_FLOAT,
    SMALLEST_NORMAL,
    TOO_SMALL,
    Options,
    Side,
    any_of,
    identical,
    largest,
    largest_size,
    scaled_value,
    total,
    unit_scale,
)
from stnn.metrics import angular as cpu
from stnn.metrics.base import ROUNDING

_SAFE_LOW, _SAFE_HIGH = tl.constexpr(cpu.SAFE_LOW), tl.constexpr(cpu.SAFE_HIGH)
_NEARLY_PARALLEL = tl.constexpr(cpu.NEARLY_PARALLEL)
_PRODUCT_RESCALE = tl.constexpr(2.0**540)
_ROUNDING, _LN2 = tl.constexpr(ROUNDING), tl.constexpr(math.log(2))


@triton.jit
def _seen(values: tl.tensor, view: tl.tensor) -> tl.tensor:
    """A view is a scale, then a pivot and a mean to take off. The pivot keeps every digit at any offset."""
    return (values * view[0] - view[1]) - view[2]


@triton.jit
def _seen_value(q: tl.tensor, x: tl.tensor, column: tl.tensor, view: tl.tensor) -> tl.tensor:
    return _seen(x, view)


@triton.jit
def _product(q: tl.tensor, x: tl.tensor, column: tl.tensor, views: tl.tensor) -> tl.tensor:
    return _seen(q, views[0]) * _seen(x, views[1])


@triton.jit
def _chord(q: tl.tensor, x: tl.tensor, column: tl.tensor, argument: tl.tensor) -> tl.tensor:
    views, query_length, row_length = argument
    difference = _seen(q, views[0]) / query_length - _seen(x, views[1]) / row_length
    return difference * difference


@triton.jit
def _one_minus_cosine(query: Side, row: Side, views: tl.tensor, q_squares: tl.tensor, squares: tl.tensor) -> tl.tensor:
    distance = -total(_product, query, row, views) / tl.sqrt(q_squares * squares) + 1
    distance = tl.where((q_squares > 0) & (squares > 0), tl.where(distance > 2, 2, distance), 1)
    if any_of(distance < _NEARLY_PARALLEL):
        chords = total(_chord, query, row, (views, tl.sqrt(q_squares), tl.sqrt(squares)))
        distance = tl.where(distance < _NEARLY_PARALLEL, tl.where(identical(query, row), 0, chords / 2), distance)
    return distance


@triton.jit
def _squares(side: Side, view: tl.tensor) -> tl.tensor:
    return total(_product, side, side, (view, view))


@triton.jit
def cosine(query: Side, row: Side, options: Options) -> tl.tensor:
    q_squares, squares = _squares(query, (1.0, 0.0, 0.0)), _squares(row, (1.0, 0.0, 0.0))
    distance = _one_minus_cosine(query, row, ((1.0, 0.0, 0.0), (1.0, 0.0, 0.0)), q_squares, squares)
    safe = (tl.minimum(q_squares, squares) > _SAFE_LOW) & (tl.maximum(q_squares, squares) < _SAFE_HIGH)
    if any_of(~safe):
        views = ((unit_scale(largest_size(query)), 0.0, 0.0), (unit_scale(largest_size(row)), 0.0, 0.0))
        rescaled = _one_minus_cosine(query, row, views, _squares(query, views[0]), _squares(row, views[1]))
        distance = tl.where(safe, distance, rescaled)
    return distance


@triton.jit
def _centered(side: Side) -> tl.tensor:
    """The view that takes off a row's mean, and its squared length then."""
    above, below = largest(scaled_value, side, side, 1.0), largest(scaled_value, side, side, -1.0)
    scale = unit_scale(tl.maximum(above, below))
    pivot = (above - below) * scale
    if side.sparse:
        pivot = tl.where(side.lengths < side.width, 0, pivot)
    view = (scale, pivot, total(_seen_value, side, side, (scale, pivot, 0.0)) / (side.zeros + side.width))
    return view, _squares(side, view)


@triton.jit
def correlation(query: Side, row: Side, options: Options) -> tl.tensor:
    query_view, query_squares = _centered(query)
    row_view, row_squares = _centered(row)
    return _one_minus_cosine(query, row, (query_view, row_view), query_squares, row_squares)


@triton.jit
def _scaled_product(q: tl.tensor, x: tl.tensor, column: tl.tensor, scale: tl.tensor) -> tl.tensor:
    return (q * scale) * (x * scale)


@triton.jit
def inner_product(query: Side, row: Side, options: Options) -> tl.tensor:
    product = total(_scaled_product, query, row, 1.0)
    if any_of(~(tl.abs(product) <= LARGEST_FLOAT)):
        shrunk = total(_scaled_product, query, row, (row.zeros + 1) / _PRODUCT_RESCALE)
        product = tl.where(tl.abs(product) <= LARGEST_FLOAT, product, shrunk * _PRODUCT_RESCALE * _PRODUCT_RESCALE)
    distance = tl.where(product == 0, 0, -product)
    if any_of(tl.abs(product) < SMALLEST_NORMAL):
        query_size, row_size = largest_size(query), largest_size(row)
        vanished = (query_size > 0) & (row_size > 0) & (query_size * row_size < SMALLEST_NORMAL)
        vanished &= tl.abs(product) < SMALLEST_NORMAL
        if any_of(vanished):
            query_scale, row_scale = unit_scale(query_size), unit_scale(row_size)
            grown = total(_product, query, row, ((query_scale, 0.0, 0.0), (row_scale, 0.0, 0.0)))
            size = tl.abs(grown) / tl.minimum(query_scale, row_scale) / tl.maximum(query_scale, row_scale)
            # `TINY_PRODUCT`, the least float64, stands for a product too small to hold.
            size = tl.where(size > 0, size, tl.full(size.shape, 1, tl.int64).to(tl.float64, bitcast=True))
            distance = tl.where(vanished, tl.where(grown == 0, 0, tl.where(grown > 0, -size, size)), distance)
    return distance


@triton.jit
def _generous_product(q: tl.tensor, x: tl.tensor, column: tl.tensor, argument: tl.tensor) -> tl.tensor:
    product = q * x
    return product + tl.abs(product) * _ROUNDING


@triton.jit
def product_floor(query: Side, row: Side, options: Options) -> tl.tensor:
    """At most `inner_product`, in whatever order that adds."""
    product = total(_generous_product, query, row, 0)
    return tl.where(tl.abs(product) <= LARGEST_FLOAT, -product, TOO_SMALL)


@triton.jit
def _mass(side: Side) -> tl.tensor:
    """A power of two that brings a row to a safe size, and its sum at that scale."""
    scale = unit_scale(largest_size(side))
    return scale, total(scaled_value, side, side, scale)


@triton.jit
def _geometric_mean(q: tl.tensor, x: tl.tensor, column: tl.tensor, masses: tl.tensor) -> tl.tensor:
    return tl.sqrt((q * masses[0][0]) * (x * masses[1][0]))


@triton.jit
def _shares(q: tl.tensor, x: tl.tensor, masses: tl.tensor) -> tl.tensor:
    return q * masses[0][0] / masses[0][1], x * masses[1][0] / masses[1][1]


@triton.jit
def _root_difference(q: tl.tensor, x: tl.tensor, column: tl.tensor, masses: tl.tensor) -> tl.tensor:
    q_share, x_share = _shares(q, x, masses)
    difference = tl.sqrt(q_share) - tl.sqrt(x_share)
    return difference * difference


@triton.jit
def _between_distributions(share: tl.tensor, query: Side, row: Side, masses: tl.tensor) -> tl.tensor:
    """Settle the share of the greatest squared distance for equal rows and for rows of zeros."""
    return tl.where(identical(query, row), 0, tl.where((masses[0][1] > 0) & (masses[1][1] > 0), share, 1))


@triton.jit
def hellinger(query: Side, row: Side, options: Options) -> tl.tensor:
    masses = (_mass(query), _mass(row))
    squared = -total(_geometric_mean, query, row, masses) / tl.sqrt(masses[0][1] * masses[1][1]) + 1
    if any_of(squared < _NEARLY_PARALLEL):
        squared = tl.where(squared < _NEARLY_PARALLEL, total(_root_difference, query, row, masses) / 2, squared)
    return tl.sqrt(_between_distributions(squared, query, row, masses))


@triton.jit
def _divergence(q: tl.tensor, x: tl.tensor, column: tl.tensor, masses: tl.tensor) -> tl.tensor:
    """In bits. The two ratios sum to exactly 2, so the first-order terms of their logarithms cancel."""
    q_share, x_share = _shares(q, x, masses)
    both = q_share + x_share
    larger = tl.where(both > 0, tl.maximum(q_share, x_share) * 2 / both, 1)
    smaller = -larger + 2
    return both * (larger * tl.log2(larger) + tl.where(smaller > 0, smaller * tl.log2(smaller), 0)) / 4


@triton.jit
def _shared(q: tl.tensor, x: tl.tensor, column: tl.tensor, argument: tl.tensor) -> tl.tensor:
    return tl.minimum(q, x)


@triton.jit
def jensenshannon(query: Side, row: Side, options: Options) -> tl.tensor:
    masses = (_mass(query), _mass(row))
    bits = total(_divergence, query, row, masses)
    # Disjoint rows tie exactly.
    bits = tl.where((bits > 1) | (largest(_shared, query, row, 0) == 0), 1, tl.where(bits > 0, bits, 0))
    return tl.sqrt(_between_distributions(bits, query, row, masses) * _LN2)
