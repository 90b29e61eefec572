"""Euclidean distance and its square."""

import math

from stnn.kernels.compiler.jit import inline, subroutine
from stnn.kernels.simd.lanes import Lanes, extract_lane, store
from stnn.kernels.simd.memory import Pointer
from stnn.metrics.base import ROUNDING, SMALLEST_NORMAL, TOO_SMALL, Geometry, Space
from stnn.metrics.summation import RUN, read_run, sum_terms

# Sums of squares outside this range may have lost terms, and are taken again at another scale.
SAFE_LOW, SAFE_HIGH = 2.0**-900, 2.0**900
RESCALE = 2.0**600


@inline
def squared_difference(q: Lanes, x: Lanes, scale: float) -> Lanes:
    difference = (q - x) * scale
    return difference * difference


@subroutine
def _rescaled_distance(query: Pointer, row: Pointer, width: int, squares: float) -> float:
    scale = RESCALE if squares < 1 else 1 / RESCALE
    return math.sqrt(sum_terms(squared_difference, query, row, width, scale)) / scale


@inline
def euclidean(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    squares = sum_terms(squared_difference, query, row, width, 1.0)
    return math.sqrt(squares) if SAFE_LOW < squares < SAFE_HIGH else _rescaled_distance(query, row, width, squares)


@inline
def sqeuclidean(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    squares = sum_terms(squared_difference, query, row, width, 1.0)
    if squares < SMALLEST_NORMAL and _rescaled_distance(query, row, width, squares) > 0:
        return TOO_SMALL
    return squares


@inline
def as_given(row: Pointer, width: int, params: Pointer, point: Pointer) -> None:
    whole = width - width % RUN
    for start in range(0, whole, RUN):
        store(point, start, read_run(row, start, whole))
    rest = read_run(row, whole, width)
    for feature in range(whole, width):
        point[feature] = extract_lane(rest, feature - whole)


@inline
def same_reach(distance: float, params: Pointer) -> float:
    return max(distance, 0.0) * (1 + ROUNDING) + SMALLEST_NORMAL


@inline
def root_reach(distance: float, params: Pointer) -> float:
    return math.sqrt(max(distance, SMALLEST_NORMAL)) * (1 + ROUNDING)


EUCLIDEAN = Geometry(Space.EUCLIDEAN, as_given, same_reach)
SQEUCLIDEAN = Geometry(Space.EUCLIDEAN, as_given, root_reach)
