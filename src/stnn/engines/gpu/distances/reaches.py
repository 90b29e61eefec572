"""Twins of the geometries' `reach`: the largest distance between the points of two rows within a given distance.

Each takes float64 distances and the metric's `params`.
"""

import math

import triton
import triton.language as tl

from stnn.engines.gpu.distances.walk import LARGEST_FLOAT, SMALLEST_NORMAL, max_float64
from stnn.metrics import angular, base

_ROUNDING, _NEARLY_PARALLEL = tl.constexpr(base.ROUNDING), tl.constexpr(angular.NEARLY_PARALLEL)
_PI, _LN2 = tl.constexpr(math.pi), tl.constexpr(math.log(2))


@triton.jit
def same_reach(distance: tl.tensor, params: tl.tensor) -> tl.tensor:
    return max_float64(distance, 0.0) * (_ROUNDING + 1) + SMALLEST_NORMAL


@triton.jit
def root_reach(distance: tl.tensor, params: tl.tensor) -> tl.tensor:
    return tl.sqrt(max_float64(distance, SMALLEST_NORMAL)) * (_ROUNDING + 1)


@triton.jit
def stretched_reach(distance: tl.tensor, params: tl.tensor) -> tl.tensor:
    return (max_float64(distance, 0.0) + SMALLEST_NORMAL) * tl.load(params + 2) + tl.load(params + 3)


@triton.jit
def whitened_reach(distance: tl.tensor, params: tl.tensor) -> tl.tensor:
    return max_float64(distance, 0.0) * tl.load(params) + tl.load(params + 1)


@triton.jit
def chord_reach(distance: tl.tensor, params: tl.tensor) -> tl.tensor:
    padded = tl.where(distance * 2 < _NEARLY_PARALLEL, max_float64(distance, 0.0), distance + _ROUNDING)
    return tl.sqrt(padded * 2) + _ROUNDING


@triton.jit
def product_reach(distance: tl.tensor, params: tl.tensor) -> tl.tensor:
    return max_float64(distance, -LARGEST_FLOAT) + SMALLEST_NORMAL


@triton.jit
def hellinger_reach(distance: tl.tensor, params: tl.tensor) -> tl.tensor:
    distance = max_float64(distance, 0.0)
    return chord_reach(distance * distance, params)


@triton.jit
def jensenshannon_reach(distance: tl.tensor, params: tl.tensor) -> tl.tensor:
    distance = max_float64(distance, 0.0)
    return chord_reach(distance * distance / _LN2, params)


@triton.jit
def jaccard_reach(distance: tl.tensor, params: tl.tensor) -> tl.tensor:
    clamped = -max_float64(-max_float64(distance, 0.0), -1.0)
    return tl.sqrt(clamped * 2 / (-clamped + 2)) + _ROUNDING


@triton.jit
def arc_reach(distance: tl.tensor, params: tl.tensor) -> tl.tensor:
    angle = -max_float64(-max_float64(distance, 0.0) / tl.load(params + 3), -_PI)
    return tl.sin(angle / 2) * 2 * (_ROUNDING + 1) + 2.0**-46


@triton.jit
def get_distance(distance: tl.tensor, params: tl.tensor) -> tl.tensor:
    """For kernels that compare the rows themselves, and not their points."""
    return distance
