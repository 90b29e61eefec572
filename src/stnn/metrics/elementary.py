"""Logarithm and exponential on lanes, from additions, products and one quotient: the same bits on every CPU."""

import math

import numpy as np

from stnn.kernels.compiler.jit import inline
from stnn.kernels.simd.lanes import Lanes, maximum, reinterpret, where

_ONE_BITS = 0x3FF0000000000000
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_FRACTION_BITS = (1 << 52) - 1
# The low bits of these floats count in ones.
_WHOLE, _WHOLE_BITS = 2.0**52, 0x4330000000000000
_ROUNDER = 1.5 * _WHOLE + 1023

# log2((1 + s) / (1 - s)) is s times this series in s², and 2^r is the other series in r.
_LOG = tuple(2 / math.log(2) / (2 * term + 1) for term in range(10))
_EXP = tuple(math.log(2) ** term / math.factorial(term) for term in range(14))


@inline
def log2_parts(values: Lanes) -> tuple[Lanes, Lanes]:
    """The logarithm of a normal positive number, as an integer and a rest within ±1/2. Zero gives (-1023, 0)."""
    bits = reinterpret(values, np.int64) + (_ONE_BITS - _ROOT_HALF_BITS)
    exponent = reinterpret((bits >> 52) | _WHOLE_BITS, np.float64) - (_WHOLE + 1023)
    near_one = reinterpret((bits & _FRACTION_BITS) + _ROOT_HALF_BITS, np.float64)
    s = (near_one - 1.0) / (near_one + 1.0)
    z = s * s
    z2 = z * z
    z4 = z2 * z2
    low = (z * _LOG[2] + _LOG[1]) + z2 * (z * _LOG[4] + _LOG[3])
    high = (z * _LOG[6] + _LOG[5]) + z2 * (z * _LOG[8] + _LOG[7]) + z4 * _LOG[9]
    return exponent, s * (z * (low + z4 * high) + _LOG[0])


@inline
def exp2(exponents: Lanes) -> Lanes:
    """2 to a power of at most 1023. Powers below -1000 give 0."""
    kept = maximum(exponents, -1000.0)
    rounded = kept + _ROUNDER
    r = kept - (rounded - _ROUNDER)
    r2 = r * r
    r4 = r2 * r2
    low = (r * _EXP[2] + _EXP[1]) + r2 * (r * _EXP[4] + _EXP[3])
    middle = (r * _EXP[6] + _EXP[5]) + r2 * (r * _EXP[8] + _EXP[7])
    high = (r * _EXP[10] + _EXP[9]) + r2 * (r * _EXP[12] + _EXP[11]) + r4 * _EXP[13]
    series = r * (low + r4 * (middle + r4 * high)) + 1.0
    return where(exponents < -1000.0, 0.0, series * reinterpret(reinterpret(rounded, np.int64) << 52, np.float64))
