"""Rows as float32 codes, whose gains sum to the overlap of two rows."""

import math
from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.kernels.compiler.jit import inline, kernel, subroutine
from stnn.kernels.simd.hints import optimize_for_size
from stnn.kernels.simd.lanes import (
    convert,
    load,
    load_partial,
    maximum,
    minimum,
    reduce_sum,
    reinterpret,
    splat,
    store,
    where,
)
from stnn.kernels.simd.memory import Pointer, pointer
from stnn.metrics.base import SMALLEST_NORMAL
from stnn.metrics.sparse import Entries, Row, SparseMetric, center, power_term, raised, row_of
from stnn.metrics.sparse_forms import ANGLE, CORRELATION, COUNT, INNER, POWER_SUM

# The largest value of the rows gets the top code. Codes are clamped, so no gain or sum leaves float32's normal range.
TOP_CODE, LOWEST_CODE, HIGHEST_CODE = 2.0**40, 2.0**-60, 2.0**50
TOP_SQUARE, HIGHEST_SQUARE = TOP_CODE**2, HIGHEST_CODE**2
_SAFE_HIGH = 2.0**200
_LANES = 8


class Scale(NamedTuple):
    """The divisors of values and weights, and the statistics of the codes that the margins depend on."""

    value: float
    weight: float
    any_negative: bool
    max_row_length: int
    largest_size: float = 0.0
    relative_margin: float = 2.0**-23  # for each shared feature: twice the error of one float32 operation
    absolute_margin: float = 4 * LOWEST_CODE  # likewise, for clamped codes


class EncodedRows(NamedTuple):
    codes: Array  # float32, for each entry
    sizes: Array  # for each row; under INNER and CORRELATION, the norm of its codes
    terms: Array  # for each row: the argument of `disjoint_distance`
    units: Array  # for each query: the divisor of its values


@subroutine
def compute_power_ratio(numerator: float, denominator: float, power: float) -> float:
    """Return (numerator / denominator)^power, in an order that overflows or underflows only if the result does."""
    return (
        raised(numerator / denominator, power) if power >= 1 else raised(numerator, power) / raised(denominator, power)
    )


@subroutine
def _sum_squares(values: Pointer, count: int) -> float:
    optimize_for_size()
    total = 0.0
    for i in range(count):
        total += values[i] * values[i]
    return total


@inline
def _encode_correlation(row: Row, width: int, codes: Pointer) -> float:
    """Write the values divided by the norm of the centered row, and return the row's term."""
    for i in range(row.length):
        codes[i] = row.values[i]
    unit, mean = center(codes, row.length, width)
    squares = _sum_squares(codes, row.length + 1)
    inverse = 1 / math.sqrt(squares) if squares else 0.0
    for i in range(row.length):
        codes[i] = row.values[i] / unit * inverse
    return mean * math.sqrt(width) * inverse


@inline
def _encode_powers(metric: SparseMetric, unit: float, weight_unit: float, row: Row, codes: Pointer) -> float:
    """Write the powers of the values divided by `unit`, and return the row's size."""
    form, size, inverse = metric.form, 0.0, 1 / unit
    if form.power == 1 and form.signed and not metric.weights.size:
        sizes = splat(0.0, _LANES)
        for i in range(0, row.length, _LANES):
            chunk = load_partial(row.values, i, row.length - i, _LANES) * inverse * TOP_CODE
            store(codes, i, chunk)
            sizes += chunk * chunk if form.squared else abs(chunk)
        return float(reduce_sum(sizes))
    for i in range(row.length):
        code = compute_power_ratio(abs(row.values[i]), unit, form.power) * TOP_CODE if form.power else 1.0
        if metric.weights.size:
            weight = metric.weights[row.columns[i]]
            weight_factor = compute_power_ratio(weight, weight_unit, form.power / form.p)
            code = 0.0 if weight == 0 else code * weight_factor if code < _SAFE_HIGH else np.inf
        codes[i] = math.copysign(code, row.values[i]) if form.signed else code
        size += code * code if form.squared else code
    return size


@kernel
def _encode(
    metric: SparseMetric, scale: Scale, entries: Entries, encoded: EncodedRows, queries: bool, scratch: Array
) -> None:
    optimize_for_size()
    form, codes = metric.form, pointer(scratch, 0)
    normalize = form.kind == ANGLE or (form.kind == INNER and queries)
    for row_index in range(entries.starts.size - 1):
        row = row_of(entries, row_index)
        term, unit, size, factor = 1.0 if row.length or form.disjoint == form.both_empty else 0.0, scale.value, 0.0, 1.0
        if form.kind == CORRELATION:
            term = _encode_correlation(row, metric.width, codes)
            size = _sum_squares(codes, row.length)
        for _ in range(0 if form.kind == CORRELATION else 2):
            size = _encode_powers(metric, unit, scale.weight, row, codes)
            if not normalize or 1 / _SAFE_HIGH < size < _SAFE_HIGH:
                break
            unit = SMALLEST_NORMAL  # The row is far from the common scale, so it uses its own.
            for i in range(row.length):
                unit = max(unit, abs(row.values[i]))
        if normalize:
            factor, unit, size = 1 / math.sqrt(size), unit * (math.sqrt(size) / TOP_CODE), 1.0
        out = pointer(encoded.codes, entries.starts[row_index] - entries.starts[0])
        for i in range(0, row.length, _LANES):
            chunk = load(codes, i, _LANES)
            sizes = minimum(maximum(abs(chunk) * factor, LOWEST_CODE), HIGHEST_CODE)
            store(out, i, convert(where(reinterpret(chunk, np.int64) < 0, 0.0 - sizes, sizes), np.float32))
        if form.kind == POWER_SUM:
            term = power_term(metric, row)
        elif form.kind == COUNT:
            size = term = row.length
        elif form.kind == INNER or form.kind == CORRELATION:
            size = math.sqrt(size)
        encoded.sizes[row_index], encoded.terms[row_index] = size, term
        if queries:
            encoded.units[row_index] = unit


def encode(metric: SparseMetric, scale: Scale, entries: Entries, max_length: int, *, queries: bool) -> EncodedRows:
    """Encode the rows that `entries.starts` spans, none of which has more than `max_length` entries."""
    starts = entries.starts
    encoded = EncodedRows(np.empty(int(starts[-1] - starts[0]) + _LANES, np.float32), *np.empty((3, starts.size - 1)))
    _encode(metric, scale, entries, encoded, queries, np.zeros(max_length + _LANES))
    return encoded
