"""Lower bounds in float32 for metrics that sum a term over the features: see docs/internals/metric-screens.md.

Each bound takes a query, a block of rows in feature-major order, the width, and the metric's exponent.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from stnn.kernels.compiler.jit import inline
from stnn.kernels.simd.lanes import Lanes, convert, load, maximum, minimum, multiply_add, reinterpret, splat, where
from stnn.kernels.simd.memory import Pointer

BLOCK_ROWS = 32
# Twice the relative rounding of one float32 operation.
EPSILON = 2.0**-23
# Coordinates are clamped to this, where clamping increases no distance, so that no difference overflows.
MAX_COORDINATE = 2.0**30
# The one-sided errors of the quadratic approximations of log2 and 2^x below.
LOG_ERROR, EXP_ERROR = 0.0078, 0.0047
_TINY = 2.0**-60
_ONE_BITS, _FRACTION_BITS = 127 << 23, (1 << 23) - 1


@inline
def _sum_terms(add: Callable[..., Any], total: Any, query: Pointer, rows: Pointer, width: int, exponent: float) -> Any:
    for feature in range(width):
        total = add(total, query[feature], load(rows, feature * BLOCK_ROWS, BLOCK_ROWS), exponent)
    return total


@inline
def _zeros() -> Lanes:
    return splat(np.float32(0), BLOCK_ROWS)


@inline
def _add_mismatch(total: Lanes, q: float, x: Lanes, exponent: float) -> Lanes:
    return total + where(x != q, 1.0, _zeros())


@inline
def bound_hamming(query: Pointer, rows: Pointer, width: int, exponent: float) -> Lanes:
    return _sum_terms(_add_mismatch, _zeros(), query, rows, width, exponent)


@inline
def _add_relative(total: Lanes, q: float, x: Lanes, exponent: float) -> Lanes:
    return total + abs(x - q) / (abs(x) + (abs(q) + np.float32(_TINY)))


@inline
def bound_canberra(query: Pointer, rows: Pointer, width: int, exponent: float) -> Lanes:
    return _sum_terms(_add_relative, _zeros(), query, rows, width, exponent) - 2 * EPSILON * width


@inline
def _add_difference_and_sum(sums: Any, q: float, x: Lanes, exponent: float) -> Any:
    return sums[0] + abs(x - q), sums[1] + abs(x + q)


@inline
def bound_braycurtis(query: Pointer, rows: Pointer, width: int, exponent: float) -> Lanes:
    """Any overflow makes the quotient NaN, and so the bound 0."""
    differences, sums = _sum_terms(_add_difference_and_sum, (_zeros(), _zeros()), query, rows, width, exponent)
    uncertainty = (differences + sums) * EPSILON + _TINY
    return maximum((differences - uncertainty) / (sums + uncertainty), 0.0)


@inline
def _add_divergence(total: Lanes, q: float, x: Lanes, exponent: float) -> Lanes:
    """The series of t^2k / (k (2k - 1)), with the terms from k = 5 to 8 all taken at the last power."""
    pair_sum = x + q
    ratio = maximum(abs(x - q) / (pair_sum + _TINY) - 2 * EPSILON, 0.0)
    z = ratio * ratio
    tail = multiply_add((z * z) * (z * z), 0.0566, 0.0357)
    series = multiply_add(multiply_add(multiply_add(tail, z, 0.0666), z, 0.1666), z, 1.0)
    return multiply_add(pair_sum * z, series, total)


@inline
def bound_jensenshannon(query: Pointer, rows: Pointer, width: int, exponent: float) -> Lanes:
    """Return a lower bound on four times the divergence."""
    return _sum_terms(_add_divergence, _zeros(), query, rows, width, exponent)


@inline
def _bound_difference(q: float, x: Lanes) -> Lanes:
    """Return `abs(x - q)` minus the largest error from rounding to float32."""
    return maximum(abs(x - q) - (abs(q) * np.float32(2 * EPSILON) + np.float32(_TINY)), 0.0)


@inline
def _add_integer_power(total: Lanes, q: float, x: Lanes, exponent: float) -> Lanes:
    power = difference = _bound_difference(q, x)
    for _ in range(int(exponent) - 2):
        power = power * difference
    return multiply_add(power, difference, total)


@inline
def bound_integer_power(query: Pointer, rows: Pointer, width: int, exponent: float) -> Lanes:
    return _sum_terms(_add_integer_power, _zeros(), query, rows, width, exponent)


@inline
def bound_cubic(query: Pointer, rows: Pointer, width: int, exponent: float) -> Lanes:
    return bound_integer_power(query, rows, width, 3.0)


@inline
def _compute_parabola(bits: Lanes) -> Lanes:
    """Return f * (1 - f), where f is the fraction field of a float's bits."""
    mantissa = reinterpret((bits & _FRACTION_BITS) | _ONE_BITS, np.float32)
    return multiply_add(mantissa, 3.0 - mantissa, -2.0)


@inline
def bound_power(values: Lanes, exponent: float) -> Lanes:
    """Return at most values^exponent + 2^-100. A float's bits approximate its log2, with a quadratic correction."""
    bits = reinterpret(values, np.int32)
    logarithm = multiply_add(_compute_parabola(bits), 0.3466 * 2**23, convert(bits - _ONE_BITS, np.float32))
    start = np.float32(_ONE_BITS - (LOG_ERROR * exponent + EXP_ERROR) * 2**23)
    bits = convert(minimum(maximum(multiply_add(logarithm, exponent, start), 2**24), 200 << 23), np.int32)
    bits = bits - convert(_compute_parabola(bits) * (0.3431 * 2**23), np.int32)
    return where(values > 0.0, reinterpret(bits, np.float32), 0.0)


@inline
def _add_power(total: Lanes, q: float, x: Lanes, exponent: float) -> Lanes:
    return total + bound_power(_bound_difference(q, x), exponent)


@inline
def bound_minkowski(query: Pointer, rows: Pointer, width: int, exponent: float) -> Lanes:
    return _sum_terms(_add_power, _zeros(), query, rows, width, exponent)
