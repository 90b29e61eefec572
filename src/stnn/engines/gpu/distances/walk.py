"""Walking the features of a block of pairs, dense or sparse, so that each metric is written once.

A query block and a row block broadcast against each other, and their last axis is for features. A term is a
function of `(q, x, column, argument)`.

Triton turns the constants in a tuple into tensors if it is assigned or returned, so such tuples are only ever
passed. Version 3.6 can fail to compile an `if` whose result has the shape of one side only. The interpreter needs
tensors on the left of named constants.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from stnn.metrics import base

TOO_SMALL = tl.constexpr(base.TOO_SMALL)
SMALLEST_NORMAL = tl.constexpr(base.SMALLEST_NORMAL)
LARGEST_FLOAT = tl.constexpr(base.LARGEST_FLOAT)


class Side(NamedTuple):
    """A block of queries, or of rows."""

    data: Any  # pointers to the first value of each
    columns: Any  # pointers to the first column number of each, if sparse
    lengths: Any  # stored values of each, if sparse
    zeros: Any  # float64, in the shape of the block
    sparse: Any  # this and the rest are constants
    width: Any
    stride: Any  # from one dense feature to the next
    run: Any  # dense features read at once


class Options(NamedTuple):
    """What a metric knows besides the rows."""

    numbers: Any  # float64, laid out as its function says
    weighted: Any  # this and the next are constants
    halves: Any  # twice a Minkowski exponent that is taken by multiplying


@triton.jit
def locate(rows: tl.tensor, numbers: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """The tensors of a `Side`, for these rows of a `DenseRows` or a `SparseRows`."""
    zeros = tl.full(numbers.shape, 0, tl.float64)
    if len(rows) == 1:
        return rows.data + numbers.to(tl.int64) * WIDTH, zeros, zeros, zeros
    else:
        starts = tl.load(rows.starts + numbers)
        return rows.data + starts, rows.columns + starts, tl.load(rows.lengths + numbers), zeros


@triton.jit
def any_of(mask: tl.tensor) -> tl.tensor:
    return tl.max(mask.to(tl.int32)) > 0


@triton.jit
def _walk_dense(TERM: tl.constexpr, query: Side, row: Side, argument: tl.tensor, LARGEST: tl.constexpr) -> tl.tensor:
    run = tl.arange(0, row.run)[None, None, :]
    state = query.zeros + row.zeros + tl.full(run.shape, 0, tl.float64)
    for first in range(0, row.width, row.run):
        column = run + first
        if row.width % row.run == 0:
            q, x = tl.load(query.data + column * query.stride), tl.load(row.data + column * row.stride)
            term = TERM(q.to(tl.float64), x.to(tl.float64), column, argument)
        else:
            inside = column < row.width
            q = tl.load(query.data + column * query.stride, inside)
            x = tl.load(row.data + column * row.stride, inside)
            term = tl.where(inside, TERM(q.to(tl.float64), x.to(tl.float64), tl.where(inside, column, 0), argument), 0)
        state = tl.where(term > state, term, state) if LARGEST else state + term
    return tl.max(state, 2, keep_dims=True) if LARGEST else tl.sum(state, 2, keep_dims=True)


@triton.jit
def _walk_sparse(TERM: tl.constexpr, query: Side, row: Side, argument: tl.tensor, LARGEST: tl.constexpr) -> tl.tensor:
    """Merge the two rows of each pair. The order of the terms is that of the columns, whatever the block."""
    state = query.zeros + row.zeros
    i, j, visited = state.to(tl.int32), state.to(tl.int32), state.to(tl.int32)
    for _ in range(tl.minimum(tl.max(query.lengths) + tl.max(row.lengths), row.width)):
        left = tl.load(query.columns + i, i < query.lengths, row.width)
        right = tl.load(row.columns + j, j < row.lengths, row.width)
        column = tl.minimum(left, right)
        inside = column < row.width
        in_query, in_row = inside & (left == column), inside & (right == column)
        q, x = tl.load(query.data + i, in_query, 0.0), tl.load(row.data + j, in_row, 0.0)
        term = tl.where(inside, TERM(q, x, tl.where(inside, column, 0), argument), 0)
        state = tl.where(term > state, term, state) if LARGEST else state + term
        i, j, visited = i + in_query.to(tl.int32), j + in_row.to(tl.int32), visited + inside.to(tl.int32)
    if not LARGEST:
        # Columns that both rows lack count only under correlation.
        absent, zeros = -visited.to(tl.float64) + row.width, tl.full(state.shape, 0, tl.float64)
        state += tl.where(absent > 0, absent * TERM(zeros, zeros, visited * 0, argument), 0)
    return state


@triton.jit
def total(TERM: tl.constexpr, query: Side, row: Side, argument: tl.tensor) -> tl.tensor:
    """The sum of a term over the features of each pair."""
    if row.sparse:
        return _walk_sparse(TERM, query, row, argument, False)
    else:
        return _walk_dense(TERM, query, row, argument, False)


@triton.jit
def largest(TERM: tl.constexpr, query: Side, row: Side, argument: tl.tensor) -> tl.tensor:
    """The largest term of each pair, or 0. NaN terms are ignored."""
    if row.sparse:
        return _walk_sparse(TERM, query, row, argument, True)
    else:
        return _walk_dense(TERM, query, row, argument, True)


@triton.jit
def absolute_difference(q: tl.tensor, x: tl.tensor, column: tl.tensor, argument: tl.tensor) -> tl.tensor:
    return tl.abs(q - x)


@triton.jit
def scaled_value(q: tl.tensor, x: tl.tensor, column: tl.tensor, scale: tl.tensor) -> tl.tensor:
    return x * scale


@triton.jit
def identical(query: Side, row: Side) -> tl.tensor:
    """Sums over a query and over an equal row may be added in different orders, so equality needs its own test."""
    return largest(absolute_difference, query, row, 0) == 0


@triton.jit
def unit_scale(size: tl.tensor) -> tl.tensor:
    """A power of two that brings a non-zero size between 2^-51 and 4."""
    exponent = size.to(tl.int64, bitcast=True) >> 52
    return (tl.maximum(-exponent + 2046, 1) << 52).to(tl.float64, bitcast=True)


@triton.jit
def largest_size(side: Side) -> tl.tensor:
    return largest(_size, side, side, 0)


@triton.jit
def _size(q: tl.tensor, x: tl.tensor, column: tl.tensor, argument: tl.tensor) -> tl.tensor:
    return tl.abs(x)


@triton.jit
def max_float64(values: tl.tensor, BOUND: tl.constexpr) -> tl.tensor:
    """`tl.maximum` would round a constant to float32. NaN gives the bound."""
    bound = tl.full(values.shape, BOUND, tl.float64)
    return tl.where(values > bound, values, bound)
