"""Manhattan, Chebyshev and Minkowski distance, with or without weights, and standardized Euclidean distance."""

import math
from typing import Any

import numpy as np

from stnn.core.results import Array, Matrix
from stnn.kernels.compiler.jit import inline, subroutine
from stnn.kernels.simd.lanes import Lanes, load, maximum, reduce_max, reduce_sum, splat, sqrt, where
from stnn.kernels.simd.memory import Pointer, pointer
from stnn.metrics.base import LARGEST_FLOAT, ROUNDING, SMALLEST_NORMAL, TOO_SMALL, Geometry, Metric, Space
from stnn.metrics.elementary import exp2, log2_parts
from stnn.metrics.estimates import placement
from stnn.metrics.euclidean import SAFE_HIGH, SAFE_LOW, as_given, same_reach
from stnn.metrics.summation import RUN, accumulate, padded, padded_width, sum_terms

# `params` starts with these numbers. If there are weights, a padded vector of each kind below follows.
_EXPONENT, _WEIGHTED, _STRETCH, _SLACK, _EDGE, _VECTORS = range(6)
# A term is weight * |d|^p, or, where that may overflow, outer * (inner * |d|)^p. A point is scale * (row - center).
_WEIGHTS, _INNER, _OUTER, _SCALES, _CENTER = range(5)

# Up to this exponent, whole and half powers are taken by multiplying, which is exact on small integers.
_MULTIPLIED = 32
# Points are clamped this many typical distances from the center, which bounds the rounding of each coordinate.
_CLAMP = 2.0**16


@inline
def absolute_difference(q: Lanes, x: Lanes, argument: float) -> Lanes:
    return abs(q - x)


@inline
def manhattan(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    return sum_terms(absolute_difference, query, row, width, 0.0)


@inline
def _larger_difference(largest: Lanes, q: Lanes, x: Lanes, start: int, argument: float) -> Lanes:
    return maximum(abs(q - x), largest)


@inline
def chebyshev(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    return float(reduce_max(accumulate(_larger_difference, splat(0.0, RUN), query, row, width, 0.0)))


@inline
def _vector(params: Pointer, width: int, kind: int) -> Pointer:
    return pointer(params, _VECTORS + np.int64(kind) * padded_width(width))


@inline
def narrow_params(params: Pointer, width: int, columns: Pointer, count: int, out: Pointer) -> None:
    """Write the weighted `params` for rows cut down to `count` columns. `out` needs 3 * count + 32 elements."""
    for at in range(_VECTORS):
        out[at] = params[at]
    for kind in range(_SCALES):
        whole, narrow = _vector(params, width, kind), _vector(out, count, kind)
        for at in range(padded_width(count)):
            narrow[at] = whole[columns[at]] if at < count else 0.0


@inline
def _weigh(values: Lanes, start: int, params: Pointer, factors: Pointer) -> Lanes:
    return values * load(factors, start, RUN) if params[_WEIGHTED] else values


@inline
def _inner_difference(q: Lanes, x: Lanes, start: int, view: Any) -> Lanes:
    """NaN where a difference overflows but has no weight; callers drop those lanes by comparing."""
    params, width, shrink = view
    return _weigh(abs(q * shrink - x * shrink), start, params, _vector(params, width, _INNER))


@inline
def _larger_inner(largest: Lanes, q: Lanes, x: Lanes, start: int, view: Any) -> Lanes:
    return maximum(_inner_difference(q, x, start, view), largest)


@inline
def _log2_any(values: Lanes) -> tuple[Lanes, Lanes]:
    small = values < SMALLEST_NORMAL
    whole, rest = log2_parts(where(small, values * 2.0**64, values))
    return where(small, whole - 64.0, whole), rest


@inline
def _add_relative_power(total: Lanes, q: Lanes, x: Lanes, start: int, argument: Any) -> Lanes:
    view, largest = argument
    params, differences = view[0], _inner_difference(q, x, start, view)
    whole, rest = _log2_any(differences)
    logarithm = (whole - largest[0]) + (rest - largest[1])
    powers = where(differences > 0.0, exp2(where(logarithm < 0.0, logarithm, 0.0) * params[_EXPONENT]), 0.0)
    return total + _weigh(powers, start, params, _vector(params, view[1], _OUTER))


@inline
def _count_differences(count: Lanes, q: Lanes, x: Lanes, start: int, weights: Pointer) -> Lanes:
    return count + where(q != x, load(weights, start, RUN), 0.0)


@subroutine
def _relative_distance(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    """Any exponent at any scale: each difference is taken relative to the largest."""
    zero, shrink = splat(0.0, RUN), 1.0
    while True:
        view = (params, width, shrink)
        largest = reduce_max(accumulate(_larger_inner, zero, query, row, width, view))
        if largest <= LARGEST_FLOAT or shrink < 1:
            break
        shrink = 0.5
    if largest == 0:
        weights = _vector(params, width, _WEIGHTS)
        vanished = params[_WEIGHTED] and reduce_sum(accumulate(_count_differences, zero, query, row, width, weights))
        return TOO_SMALL if vanished else 0.0
    if largest > LARGEST_FLOAT or params[_EXPONENT] == math.inf:
        return float(largest / shrink)
    total = reduce_sum(accumulate(_add_relative_power, zero, query, row, width, (view, _log2_any(splat(largest, RUN)))))
    root = total ** (1 / params[_EXPONENT])
    if SMALLEST_NORMAL < root <= LARGEST_FLOAT:
        distance = largest * root / shrink
    else:
        root = total ** (1 / params[_EXPONENT] / 3)
        distance = largest * root * root * root / shrink
    return float(distance) if distance > 0 else TOO_SMALL


@inline
def minkowski(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    return _relative_distance(query, row, width, params)


@inline
def _times_power(start: Any, base: Any, exponent: int) -> Any:
    """One factor at a time, so that each partial product lies between the first and the last."""
    for _ in range(exponent):
        start = start * base
    return start


@inline
def root_of(total: float, p: float) -> float:
    """The p-th root of a sum of powers."""
    if p == 2:
        return math.sqrt(total)
    if p == 1 or p == 0.5:
        return total if p == 1 else total * total
    root, halves = total ** (1 / p), int(2 * min(p, _MULTIPLIED))
    if halves != 2 * p or not SAFE_LOW < total < SAFE_HIGH:
        return float(root)
    power = _times_power(math.sqrt(root) if halves & 1 else root, root, (halves - 1) >> 1)
    # A Newton step undoes the rounding of 1 / p, so that a perfect power has an exact root.
    return float(root - root * ((power - total) / (power * p)))


@inline
def _add_multiplied_power(total: Lanes, q: Lanes, x: Lanes, start: int, argument: Any) -> Lanes:
    params, weights, halves = argument
    differences = abs(q - x)
    first = _weigh(sqrt(differences) if halves & 1 else differences, start, params, weights)
    return total + _times_power(first, differences, (halves - 1) >> 1)


@inline
def _multiplied_distance(query: Pointer, row: Pointer, width: int, params: Pointer, halves: int) -> float:
    """The distance for the exponent `halves / 2`."""
    argument = (params, _vector(params, width, _WEIGHTS), np.int64(halves))
    total = float(reduce_sum(accumulate(_add_multiplied_power, splat(0.0, RUN), query, row, width, argument)))
    if not SAFE_LOW**0.5 < total < SAFE_HIGH**0.5:
        return _relative_distance(query, row, width, params)
    return root_of(total, halves / 2)


@inline
def multiplied_minkowski(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    return _multiplied_distance(query, row, width, params, int(2 * params[_EXPONENT]))


@inline
def weighted_manhattan(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    return _multiplied_distance(query, row, width, params, 2)


@inline
def weighted_euclidean(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    return _multiplied_distance(query, row, width, params, 4)


@inline
def cubic_minkowski(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    return _multiplied_distance(query, row, width, params, 6)


@inline
def scaled_point(row: Pointer, width: int, params: Pointer, point: Pointer) -> None:
    """Clamping never moves two points apart."""
    as_given(row, width, params, point)
    scales, center, edge = _vector(params, width, _SCALES), _vector(params, width, _CENTER), params[_EDGE]
    for feature in range(width):
        offset = min(max(point[feature] - center[feature], -LARGEST_FLOAT), LARGEST_FLOAT)
        point[feature] = min(max(offset * scales[feature], -edge), edge)


@inline
def stretched_reach(distance: float, params: Pointer) -> float:
    return float((max(distance, 0.0) + SMALLEST_NORMAL) * params[_STRETCH] + params[_SLACK])


MANHATTAN = Geometry(Space.MANHATTAN, as_given, same_reach)
CHEBYSHEV = Geometry(Space.CHEBYSHEV, as_given, same_reach)

_FIXED_EXPONENTS = {1.0: weighted_manhattan, 2.0: weighted_euclidean, 3.0: cubic_minkowski}


def _bounding_space(p: float, width: int) -> tuple[Space, float]:
    """The space whose norm follows this one most closely, and how many times larger that norm can be."""
    if p > max(4, 1 + math.log(width)):
        return Space.CHEBYSHEV, 1.0
    space, norm = (Space.EUCLIDEAN, 2) if p >= 2 else (Space.MANHATTAN, 1)
    return space, width ** max(1 / norm - 1 / p, 0)


def fit_minkowski(name: str, p: float, weights: Array | None, options: dict[str, Any], rows: Matrix) -> Metric:
    """The metric (sum of weights * |d|^p)^(1/p)."""
    multiplied = p <= _MULTIPLIED and (2 * p).is_integer()
    distance = _FIXED_EXPONENTS.get(p, multiplied_minkowski if multiplied else minkowski)
    cost = (2.5 if p <= 3 and p.is_integer() else 4 + p / 4) if multiplied else 25
    space, stretch = _bounding_space(p, rows.shape[1])
    stretch *= 1 + 2 * ROUNDING / min(p, 1)
    if weights is None:
        return Metric(
            name,
            distance,
            Geometry(space, as_given, stretched_reach),
            np.array([p, 0, stretch, 0, 0]),
            options,
            cost=cost,
        )
    with np.errstate(over="ignore", under="ignore"):
        used = (weights > 0).astype(np.float64)
        roots = used * weights ** (1 / p)
        scales = np.where(roots < SMALLEST_NORMAL, 0, np.minimum(roots, LARGEST_FLOAT))
        location = placement(options, rows, lambda offsets: np.abs(offsets * scales).max(axis=1))
    vectors = [weights, roots, used] if p >= 1 else [weights, used, weights]
    edge = min(location.get("spread", 0) * _CLAMP, 2.0**900)
    slack = rows.shape[1] * (edge * 2.0**-50 + SMALLEST_NORMAL)
    vectors += [scales, location["center"]] if location else []
    params = np.concatenate([[p, 1, stretch, slack, edge], *map(padded, vectors)])
    geometry = Geometry(space, scaled_point, stretched_reach) if location else None
    return Metric(name, distance, geometry, params, options | location, cost=cost)


def point_map(metric: Metric) -> tuple[Array, Array, float]:
    """The scales, center and edge of a weighted metric that has a geometry, as `scaled_point` applies them."""
    center = metric.options["center"]
    scales = metric.params[_VECTORS:].reshape(_CENTER + 1, -1)[_SCALES, : len(center)]
    return scales, center, float(metric.params[_EDGE])
