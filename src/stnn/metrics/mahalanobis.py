"""Mahalanobis distance: the length of a difference after a triangular map that whitens it."""

import math
from typing import Any

import numpy as np

from stnn.core.results import Array, Matrix
from stnn.kernels.compiler.jit import inline, subroutine
from stnn.kernels.simd.lanes import Lanes, convert, extract_lane, load, reduce_sum, splat
from stnn.kernels.simd.memory import Pointer, pointer
from stnn.metrics.angular import rescale
from stnn.metrics.base import LARGEST_FLOAT, ROUNDING, SMALLEST_NORMAL, TOO_SMALL, Geometry, Metric, Space
from stnn.metrics.estimates import placement
from stnn.metrics.euclidean import SAFE_HIGH, SAFE_LOW
from stnn.metrics.minkowski import chebyshev

# `params` starts with these numbers, then the center, then the map: for each block of outputs, the
# coefficients of every feature from the block's first on.
_STRETCH, _SLACK, _EDGE, _CENTER = range(4)
_BLOCK = 16
_RESCALE = 2.0**400
# Points are drawn in to this many typical distances from the center, which bounds their rounding.
_CLAMP = 2.0**10
# Eigenvalues of a matrix with a unit diagonal are zero, for all that its digits say, within this much.
_NOISE = 1e-6


@inline
def _whitened_block(origin: Pointer, row: Pointer, span: tuple[int, int], factor: Pointer, scale: float) -> Lanes:
    # Shrinking comes before the subtraction and growing after it, so that neither overflows.
    shrink, grow = min(scale, 1.0), max(scale, 1.0)
    outputs = splat(0.0, _BLOCK)
    for feature in range(span[0], span[1]):
        value = extract_lane(convert(load(row, feature, 1), np.float64), 0)
        outputs += load(factor, (feature - span[0]) * _BLOCK, _BLOCK) * (
            (value * shrink - origin[feature] * shrink) * grow
        )
    return outputs


@inline
def _whitened_squares(query: Pointer, row: Pointer, width: int, params: Pointer, scale: float) -> float:
    factor, squares = pointer(params, _CENTER + width), splat(0.0, _BLOCK)
    for first in range(0, width, _BLOCK):
        outputs = _whitened_block(query, row, (first, width), factor, scale)
        squares += outputs * outputs
        factor = pointer(factor, (width - first) * _BLOCK)
    return float(reduce_sum(squares))


@subroutine
def _rescaled_distance(query: Pointer, row: Pointer, width: int, params: Pointer, squares: float) -> float:
    if chebyshev(query, row, width, params) == 0:
        return 0.0
    small, scale = squares <= SAFE_LOW, 1.0
    for _ in range(2):
        scale *= _RESCALE if small else 1 / _RESCALE
        squares = _whitened_squares(query, row, width, params, scale)
        if SAFE_LOW < squares <= LARGEST_FLOAT:
            distance = math.sqrt(squares) / scale
            return distance if distance > 0 else TOO_SMALL
        if not small and squares <= SAFE_LOW:
            return math.sqrt(squares) / scale
    # A difference that still vanishes lies along a direction that a singular VI ignores.
    return 0.0 if small else math.inf


@inline
def mahalanobis(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    squares = _whitened_squares(query, row, width, params, 1.0)
    return (
        math.sqrt(squares) if SAFE_LOW < squares < SAFE_HIGH else _rescaled_distance(query, row, width, params, squares)
    )


@inline
def whitened_point(row: Pointer, width: int, params: Pointer, point: Pointer) -> None:
    """Drawing far points in to a sphere never moves two points apart."""
    scale = 1.0
    while True:
        factor, squares = pointer(params, _CENTER + width), 0.0
        for first in range(0, width, _BLOCK):
            outputs = _whitened_block(pointer(params, _CENTER), row, (first, width), factor, scale)
            squares += reduce_sum(outputs * outputs)
            factor = pointer(factor, (width - first) * _BLOCK)
            for output in range(min(_BLOCK, width - first)):
                point[first + output] = extract_lane(outputs, output)
        if squares <= LARGEST_FLOAT:
            break
        scale *= 2.0**-260
    if math.sqrt(squares) > params[_EDGE] * scale:
        rescale(point, width, params[_EDGE] / math.sqrt(squares))
    elif scale < 1:
        rescale(point, width, 1 / scale)


@inline
def whitened_reach(distance: float, params: Pointer) -> float:
    return float(max(distance, 0.0) * params[_STRETCH] + params[_SLACK])


MAHALANOBIS = Geometry(Space.EUCLIDEAN, whitened_point, whitened_reach)


def _factorise(precision: Array) -> tuple[Array, float]:
    """A lower triangle L with L L' = VI, and a bound on the relative rounding of multiplying by it."""
    width = len(precision)
    sizes = np.sqrt(np.abs(np.diag(precision)))
    sizes[sizes == 0] = 1
    with np.errstate(over="ignore"):
        balanced = np.clip((precision / 2 + precision.T / 2) / sizes / sizes[:, None], -2, 2)
    values = np.linalg.eigvalsh(balanced)
    if values[0] < -_NOISE * values[-1]:
        raise ValueError("VI must be positive semi-definite, or some distances would be roots of negative numbers.")
    if values[0] > width * 2.0**-50 * values[-1]:
        return np.linalg.cholesky(balanced) * sizes[:, None], (width + 4) * 2.0**-51 * math.sqrt(width / values[0])
    values, vectors = np.linalg.eigh(balanced)
    values[values <= width * 2.0**-52 * values[-1]] = 0
    return np.linalg.qr((vectors * np.sqrt(values)).T).R.T * sizes[:, None], math.inf


def fit_mahalanobis(options: dict[str, Any], rows: Matrix) -> Metric:
    factor, rounding = _factorise(options["VI"])
    width = len(factor)
    with np.errstate(over="ignore", invalid="ignore"):
        location = placement(options, rows, lambda offsets: np.linalg.norm(offsets @ factor, axis=1))
    edge = min(max(location.get("spread", 0) * _CLAMP, 2.0**-400), 2.0**400)
    bounds = [1 + 2 * rounding + ROUNDING, 4 * rounding * edge + SMALLEST_NORMAL, edge]
    wide = np.hstack([factor, np.zeros((width, -width % _BLOCK))])
    blocks = [wide[first:, first : first + _BLOCK].ravel() for first in range(0, width, _BLOCK)]
    params = np.concatenate([bounds, location.get("center", np.zeros(width)), *blocks])
    geometry = MAHALANOBIS if location and rounding < 2.0**-10 else None
    return Metric("mahalanobis", mahalanobis, geometry, params, options | location, cost=2 + width / 2)


def point_map(metric: Metric) -> tuple[Array, Array, float]:
    """The factor, center and edge: a point is `(row - center) @ factor`, drawn in to the length `edge`."""
    factor = _factorise(metric.options["VI"])[0]
    return factor, metric.params[_CENTER : _CENTER + len(factor)], float(metric.params[_EDGE])
