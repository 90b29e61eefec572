"""Exact distances between sparse rows.

Rows that share a feature are laid side by side as two short dense rows for the metric's own function. The distance of
rows that share none is defined by one term of each, so that such rows can be taken from a list sorted by term.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stnn.core.results import Array, Matrix
from stnn.kernels.arrays import as_read_only
from stnn.kernels.compiler.jit import inline, subroutine
from stnn.kernels.simd.hints import optimize_for_size
from stnn.kernels.simd.lanes import load, splat, store
from stnn.kernels.simd.memory import Pointer, pointer
from stnn.metrics.angular import NEARLY_PARALLEL, SAFE_HIGH, SAFE_LOW
from stnn.metrics.base import SMALLEST_NORMAL, TOO_SMALL, Metric
from stnn.metrics.dense import RowRoutine, compute_row_distances, get_distance_routine
from stnn.metrics.minkowski import narrow_params, root_of
from stnn.metrics.sparse_forms import CORRELATION, COUNT, POWER_SUM, Form
from stnn.metrics.summation import RUN
from stnn.metrics.table import fit_metric

# Stands for a term that float64 cannot hold safely. Such a row is always merged.
NO_TERM = -np.inf
_SAFE_LOW, _SAFE_HIGH, _SAFE_WEIGHT = 2.0**-800, 2.0**900, 2.0**100
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MAX_TABLE_WIDTH = 1 << 16
_ONE_ROW = np.empty((1, 1))


class Entries(NamedTuple):
    """Canonical CSR rows as kernels take them. Offsets and columns are int32, or int64 if the matrix needs it."""

    starts: Array
    columns: Array
    values: Array

    @classmethod
    def of(cls, rows: Matrix, part: slice = slice(None)) -> "Entries":
        first, stop, _ = part.indices(rows.shape[0])
        starts = rows.indptr[first : stop + 1]
        span = slice(starts[0], starts[-1])
        starts = starts - starts[0] if first else starts
        return cls(as_read_only(starts), as_read_only(rows.indices[span]), as_read_only(rows.data[span], np.float64))


class Row(NamedTuple):
    columns: Pointer
    values: Pointer
    length: int


@inline
def row_between(entries: Entries, start: int, stop: int) -> Row:
    return Row(pointer(entries.columns, start), pointer(entries.values, start), stop - start)


@inline
def row_of(entries: Entries, number: int) -> Row:
    starts = pointer(entries.starts, number)
    return row_between(entries, starts[0], starts[1])


class SparseMetric(NamedTuple):
    form: Form
    address: int  # of the dense routine
    width: int
    params: Array  # the dense function's
    weights: Array  # of each feature's power, or empty

    @classmethod
    def of(cls, metric: Metric, form: Form, width: int) -> "SparseMetric":
        dense = fit_metric("cosine", None, None, _ONE_ROW) if form.kind == CORRELATION else metric
        weights = 1 / metric.options["V"] if metric.name == "seuclidean" else metric.options.get("w", np.empty(0))
        return cls(
            form,
            get_distance_routine(dense, _ONE_ROW).address,
            width,
            as_read_only(dense.params),
            as_read_only(weights),
        )


class Merged(NamedTuple):
    """One thread's workspace for pairs of rows as dense ones: the query's columns, then the row's others.

    Positions count from 1, and 0 stands for a column that the query lacks.
    """

    values: Array  # this and the next two hold the fields of `ScatteredQuery`
    integers: Array
    table: Array
    bits: int  # of a hash; 0 if each column has its own position in the table
    row_capacity: int  # the values that `scatter_row` may need
    params: Array

    @classmethod
    def start(cls, metric: SparseMetric, longest_query: int, longest_row: int) -> "Merged":
        size = longest_query + longest_row + 2 * RUN
        params = np.empty(3 * size + 32) if metric.weights.size else metric.params.copy()
        # Small enough to stay in cache, a table of all columns needs no hashing.
        hashes = min(16 * longest_query, 2 * longest_query + (1 << 12)) + 32
        bits = hashes.bit_length() if metric.width > max(_MAX_TABLE_WIDTH, hashes) else 0
        table = np.zeros(1 << bits if bits else metric.width, np.int32)
        return cls(np.zeros((2, size)), np.zeros((2, size), np.int64), table, bits, size, params)


class ScatteredQuery(NamedTuple):
    """A query in a workspace."""

    length: int
    squares: float
    values: Pointer  # by position, and then zeros
    columns: Pointer  # by position: the query's, and if the metric has weights, the row's others
    previous: Pointer  # by position: the position before it with the same hash
    table: Pointer  # for each hash of a column: the last position that has it, negated if others do too
    bits: int
    spare: Pointer  # for a distance, or a centered copy of the values
    params: Pointer


@inline
def scramble(number: Any) -> np.uint64:
    """Spreads numbers evenly over the leading bits."""
    return np.uint64(number) * GOLDEN


@inline
def _slot(column: int, bits: int) -> int:
    return int(np.int64(scramble(column) >> np.uint64(64 - bits)) if bits else column)


@inline
def _find_position(held: ScatteredQuery, column: int) -> int:
    position = np.int64(held.table[_slot(column, held.bits)])
    if not held.bits:
        return int(position)
    if position < 0:
        position = -position
        while position and held.columns[position] != column:
            position = held.previous[position]
    # Whether the query has the column is a coin toss, which must not become a branch.
    return int(position & ((held.columns[position] ^ column) - 1) >> 63)


@inline
def scatter_query(merged: Merged, query: Row) -> ScatteredQuery:
    values, columns, table = pointer(merged.values, 0), pointer(merged.integers, 0), pointer(merged.table, 0)
    previous, squares = pointer(columns, merged.integers.shape[1]), 0.0
    for position in range(1, previous[0] + 1):
        table[_slot(columns[position], merged.bits)], values[position] = 0, 0.0
    previous[0] = query.length  # for the next query to clear
    for position in range(1, query.length + 1):
        column, value = query.columns[position - 1], query.values[position - 1]
        slot, columns[position], values[position] = _slot(column, merged.bits), column, value
        previous[position], table[slot] = abs(table[slot]), -position if table[slot] else position
        squares += value * value
    workspace = pointer(values, merged.row_capacity), pointer(merged.params, 0)
    return ScatteredQuery(query.length, squares, values, columns, previous, table, merged.bits, *workspace)


@inline
def raised(value: float, power: float) -> float:
    if power == 1:
        return value
    if power == 2:
        return value * value
    return math.sqrt(value) if power == 0.5 else value**power


@subroutine
def center(values: Pointer, count: int, width: int) -> tuple[float, float]:
    """Scale and center a row in place, with one more value that stands for all the zeros left out.

    Returns what the values were divided by, and then their mean.
    """
    optimize_for_size()
    largest, zeros = 0.0, width - count
    for i in range(count):
        largest = max(largest, abs(values[i]))
    # A power of two divides without rounding.
    unit = max(np.int64(np.float64(largest).view(np.int64) & (0x7FF << 52)).view(np.float64), SMALLEST_NORMAL)
    pivot, total = 0.0 if zeros else values[0] / unit, 0.0
    for i in range(count):
        values[i] = values[i] / unit - pivot
        total += values[i]
    mean = total / width
    for i in range(count):
        values[i] -= mean
    values[count] = -mean * math.sqrt(zeros)
    return unit, mean + pivot


@inline
def power_term(metric: SparseMetric, row: Row) -> float:
    """The weighted sum of a row's powers."""
    total, counted = 0.0, False
    for i in range(row.length):
        weight = metric.weights[row.columns[i]] if metric.weights.size else 1.0
        if weight > _SAFE_WEIGHT:
            return NO_TERM
        if weight > 0:
            total, counted = total + weight * raised(abs(row.values[i]), metric.form.p), True
    return total if _SAFE_LOW < total < _SAFE_HIGH or not counted else NO_TERM


@inline
def plain_cosine(held: ScatteredQuery, row: Row) -> tuple[float, bool]:
    """The cosine distance, or NaN if it needs the dense function's care; and whether the rows share a feature."""
    product, squares, positions = 0.0, 0.0, 0
    for i in range(row.length):
        position, value = _find_position(held, row.columns[i]), row.values[i]
        product, squares, positions = (
            product + held.values[position] * value,
            squares + value * value,
            positions | position,
        )
    distance = 1 - product / math.sqrt(held.squares * squares)
    safe = (SAFE_LOW < held.squares < SAFE_HIGH) & (SAFE_LOW < squares < SAFE_HIGH) & (distance >= NEARLY_PARALLEL)
    return (distance if distance < 2 else 2.0) if safe else np.nan, positions != 0


@inline
def scatter_row(held: ScatteredQuery, row: Row, values: Pointer) -> int:
    """Write a row's `values` beside the query's, and return how many columns the two have in all.

    The positions just before and after those are overwritten too.
    """
    count = held.length
    for i in range(0, count, RUN):
        store(values, i, splat(0.0, RUN))
    for i in range(row.length):
        position = _find_position(held, row.columns[i]) - 1
        # Writing both positions needs no branch. One of them is spare.
        values[count] = values[position] = row.values[i]
        count -= position >> 63
    return count


@subroutine
def _narrow(metric: SparseMetric, held: ScatteredQuery, row: Row, count: int) -> None:
    """Write the weights of the merged columns."""
    optimize_for_size()
    position = held.length + 1
    for i in range(row.length):
        held.columns[position], position = row.columns[i], position + (_find_position(held, row.columns[i]) == 0)
    narrow_params(pointer(metric.params, 0), metric.width, pointer(held.columns, 1), count, held.params)


@inline
def compute_scattered_distance(
    metric: SparseMetric, held: ScatteredQuery, row: Row, values: Pointer, count: int
) -> float:
    """The distance of a row, given what `scatter_row` wrote and returned."""
    query_values, out = pointer(held.values, 1), held.spare
    if count == 0:
        return metric.form.both_empty
    if metric.form.kind == CORRELATION:
        query_values = pointer(held.spare, 1)
        for i in range(0, count, RUN):
            store(query_values, i, load(held.values, 1 + i, RUN))
        center(query_values, count, metric.width)
        center(values, count, metric.width)
        count += 1
    if metric.weights.size:
        _narrow(metric, held, row, count)
    # The dense routine takes a list of row numbers, and the column of position 0 is always 0.
    compute_row_distances(
        RowRoutine(metric.address, values, count, held.params), held.columns, 1, query_values, out, False
    )
    if metric.form.kind == COUNT and metric.form.factor != 1:  # A fraction of the merged columns, not of them all.
        return np.int64(out[0] * count + 0.5) / metric.form.factor
    return out[0]


@inline
def disjoint_distance(form: Form, query_term: float, row_term: float) -> float:
    """The distance of rows that share no feature.

    Rounding apart, it rises with non-zero row terms, or falls with them if the query's term is negative.
    """
    total = query_term + row_term
    if form.kind == POWER_SUM:
        root = root_of(total, form.root)
        return root if root or not total else TOO_SMALL
    if form.kind == COUNT:
        return total / form.factor
    if form.kind == CORRELATION:
        return min(max(1 + query_term * row_term, 0.0), 2.0)
    return form.disjoint if total else form.both_empty
