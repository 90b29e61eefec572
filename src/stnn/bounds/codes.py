"""Scalar quantization of points to 8-bit codes, each with its own step, in the layout of the dot-product tile."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numba import types

from stnn.bounds.bound import (
    MAX_NORM,
    MIN_ERROR,
    MIN_RELATIVE_ERROR,
    UNBOUNDED,
    bound_code_error,
    compute_euclidean_bias,
)
from stnn.core.results import Array
from stnn.kernels.arrays import aligned_empty, round_up
from stnn.kernels.compiler.jit import compile_routine, inline, kernel
from stnn.kernels.simd.dot_tile import BIAS, ERROR, SPAN_WORDS, STEP
from stnn.kernels.simd.lanes import (
    Lanes,
    convert,
    load,
    load_partial,
    maximum,
    multiply_add,
    reduce_max,
    reduce_sum,
    reinterpret,
    splat,
    store,
)
from stnn.kernels.simd.memory import Pointer, call_routine, pointer
from stnn.kernels.simd.targets import TARGET
from stnn.metrics.dense import RowList, RowRoutine, embed_listed

BLOCK_ROWS = TARGET.block_rows
_ROW_OFFSET = TARGET.row_offset
_ROW_XOR_MASK = np.array([_ROW_OFFSET] * 4, np.uint8).view(np.int32)[0]
_HAS_16_BIT_SUMS = TARGET.join_halves is not None
LANES = 16
# Sums of squared levels over a span are exact in float32.
_SPAN = 4 * SPAN_WORDS if _HAS_16_BIT_SUMS else 1024
# The lanes whose products go to the lower of the two 16-bit sums.
_LOWER_HALF = np.tile(np.array([1, 1, 0, 0], np.float32), LANES // 4)
# The typical error of a code, relative to its norm.
TYPICAL_ERROR = 0.013 if _HAS_16_BIT_SUMS else 0.007
# By Cauchy-Schwarz, a 16-bit sum cannot overflow if both its vectors have norms of at most 181. Rounding its 64 terms
# adds at most 4 to a norm.
_MAX_HALF_NORM = 177.0
# Adding and subtracting this rounds a float32 to an integer.
_ROUNDING_CONSTANT = 1.5 * 2.0**23


class Codes(NamedTuple):
    words: Array  # int32[block, depth, row]
    terms: Array  # float32[block, (step, bias, error), row]
    origins: Array  # float64[cell, padded width]: what was subtracted from each cell's points; or one for all
    scale: float
    min_relative_error: float  # every row's error is at least this fraction of its code's norm

    @classmethod
    def empty(cls, blocks: int, width: int, origins: Array, scale: float, *, products: bool) -> "Codes":
        padded = np.zeros((len(origins), round_up(width, LANES)))
        padded[:, :width] = origins
        words = aligned_empty((blocks, -(-width // 4), BLOCK_ROWS), np.int32)
        # Slightly below the typical error at this width, so that few errors are clamped.
        relative_error = (
            MIN_RELATIVE_ERROR if products else min(max(0.003, 0.00075 * math.sqrt(width)), 0.75 * TYPICAL_ERROR)
        )
        return cls(words, aligned_empty((blocks, 3, BLOCK_ROWS), np.float32), padded, scale, relative_error)


class Quantizer(NamedTuple):
    """One thread's workspace for `quantize_point`."""

    address: int
    values: Array
    stats: Array  # the last point's step, its code's squared norm, and its error
    spans: int
    code_size: int

    @classmethod
    def allocate(cls, codes: Codes) -> "Quantizer":
        width, spans = codes.origins.shape[1], -(-codes.words.shape[1] // SPAN_WORDS) if _HAS_16_BIT_SUMS else 1
        return cls(
            _get_quantizer_address(), aligned_empty((width,), np.float32), np.empty(3), spans, spans + width // 4
        )


@inline
def load_centered(point: Pointer, width: int, origin: Pointer, scale: float, offset: int) -> Lanes:
    chunk = (
        load(point, offset, LANES) if offset + LANES <= width else load_partial(point, offset, width - offset, LANES)
    )
    return (chunk - load(origin, offset, LANES)) * scale


@inline
def _center(point: Pointer, origin: Pointer, scale: float, width: int, levels: float, values: Pointer) -> float:
    """Write the centered point as float32. Return its step, or inf if its norm is too large to quantize."""
    largest, max_half_squares = splat(np.float32(0), LANES), 0.0
    for first in range(0, width, _SPAN):
        squares = splat(np.float32(0), LANES)
        for offset in range(first, first + _SPAN if first + _SPAN < width else width, LANES):
            value = convert(load_centered(point, width, origin, scale, offset), np.float32)
            store(values, offset, value)
            largest, squares = maximum(abs(value), largest), squares + value * value
        total = np.float64(reduce_sum(squares))
        if not total * width < MAX_NORM * MAX_NORM:
            return np.inf
        half = np.float64(reduce_sum(squares * load(_LOWER_HALF, 0, LANES)))
        half = half if 2 * half > total else total - half
        max_half_squares = half if half > max_half_squares else max_half_squares
    step = reduce_max(largest) / np.float32(levels)
    if _HAS_16_BIT_SUMS and step * _MAX_HALF_NORM < math.sqrt(max_half_squares):
        step = math.sqrt(max_half_squares) / _MAX_HALF_NORM
    return float(step + MIN_ERROR / 1024)


def _quantize(
    point: Pointer,
    origin: Pointer,
    scale: float,
    width: int,
    levels: float,
    values: Pointer,
    initial_sums: Pointer,
    words: Pointer,
    stats: Pointer,
) -> None:
    step, zeros = np.float32(_center(point, origin, scale, width, levels, values)), splat(np.float32(0), LANES)
    if step == np.inf:
        for offset in range(0, width, LANES):
            store(values, offset, zeros)
    inverse, residual_squares, squares, initial_sum = np.float32(1) / step, zeros, 0.0, np.int64(0)
    for first in range(0, width, _SPAN):
        level_sums = level_squares = zeros
        for offset in range(first, first + _SPAN if first + _SPAN < width else width, LANES):
            value = load(values, offset, LANES)
            level = multiply_add(value, inverse, _ROUNDING_CONSTANT) - _ROUNDING_CONSTANT
            store(words, offset >> 2, reinterpret(convert(convert(level, np.int32), np.int8), np.int32))
            residual = multiply_add(level, -step, value)
            residual_squares, level_sums = residual_squares + residual * residual, level_sums + level
            level_squares += level * level
        squares += reduce_sum(level_squares)
        total = -_ROW_OFFSET * np.int64(reduce_sum(level_sums))
        if _HAS_16_BIT_SUMS:
            initial_sum = -_ROW_OFFSET * np.int64(reduce_sum(level_sums * load(_LOWER_HALF, 0, LANES)))
            initial_sums[first // _SPAN] = (initial_sum & 0xFFFF) | ((total - initial_sum) << 16)
        else:
            initial_sum += total
            initial_sums[0] = initial_sum
    if step == np.inf:
        stats[0], stats[1], stats[2] = 0.0, 0.0, UNBOUNDED
    else:
        stats[0], stats[1] = step, squares * step * step
        stats[2] = bound_code_error(math.sqrt(reduce_sum(residual_squares)), math.sqrt(stats[1]))


@functools.cache
def _get_quantizer_address() -> int:
    doubles, singles, words = (types.CPointer(dtype) for dtype in (types.float64, types.float32, types.int32))
    real = types.float64
    return compile_routine(
        _quantize, types.void(doubles, doubles, real, types.int64, real, singles, words, words, doubles)
    )


@inline
def quantize_point(
    quantizer: Quantizer, point: Pointer, width: int, frame: tuple[Pointer, float], levels: float, code: Pointer
) -> None:
    """Quantize a float64 point, given a padded origin and a scale.

    `code` receives the sum that cancels the rows' offset in each span of a tile, then the signed levels, four per word.
    """
    results = pointer(quantizer.values, 0), code, pointer(code, quantizer.spans), pointer(quantizer.stats, 0)
    call_routine(quantizer.address, (point, *frame, width, levels, *results))


class Slots(NamedTuple):
    """Whole blocks of rows to encode."""

    first_block: int
    rows: Array  # row indices for `embed`; -1 pads the end of a block
    origins: Array  # per block, the index of its origin
    errors: Array  # per slot: the point's error before quantization, in the units of the codes


@inline
def _write_terms(codes: Codes, block: int, row: int, stats: Array, prior_error: float, products: bool) -> None:
    squares, error, terms = stats[1], stats[2] + prior_error, pointer(codes.terms, block * 3 * BLOCK_ROWS + row)
    min_error = codes.min_relative_error * math.sqrt(squares)
    error = min_error if error < min_error else error
    error = np.float64(np.float32(error if error < UNBOUNDED else UNBOUNDED))
    terms[STEP * BLOCK_ROWS], terms[ERROR * BLOCK_ROWS] = stats[0], error
    terms[BIAS * BLOCK_ROWS] = 0.0 if products else compute_euclidean_bias(squares, error)


@kernel
def _encode(
    embed: RowRoutine, slots: Slots, codes: Codes, products: bool, quantizer: Quantizer, workspace: tuple[Array, Array]
) -> None:
    (points, row_codes), depth, width = workspace, codes.words.shape[1], codes.origins.shape[1]
    for block_offset in range(slots.origins.size):
        block, first, row_count = slots.first_block + block_offset, block_offset * BLOCK_ROWS, BLOCK_ROWS
        frame = pointer(codes.origins, slots.origins[block_offset] * width), codes.scale
        while slots.rows[first + row_count - 1] < 0:
            row_count -= 1
        for row in range(BLOCK_ROWS):
            slot, point_index = first + row, row & (len(points) - 1)
            if row < row_count and not point_index:
                count = len(points) if row + len(points) < row_count else row_count - row
                row_list = RowList(pointer(slots.rows, slot), count, slots.rows.size - slot, slot == 0)
                embed_listed(embed, row_list, pointer(points, 0), width)
            if row < row_count:
                code = pointer(row_codes, row * quantizer.code_size)
                quantize_point(quantizer, pointer(points, point_index * width), width, frame, 127.0, code)
            _write_terms(codes, block, row, quantizer.stats, slots.errors[slot], products)
        for padding in range(row_count, BLOCK_ROWS):
            codes.terms[block, BIAS, padding] = np.inf
        for word in range(depth):
            source = pointer(row_codes, quantizer.spans + word)
            words = pointer(codes.words, (block * depth + word) * BLOCK_ROWS)
            for row in range(BLOCK_ROWS):
                words[row] = source[row * quantizer.code_size] ^ _ROW_XOR_MASK


def encode(embed: RowRoutine, slots: Slots, codes: Codes, *, products: bool) -> None:
    """Fill the blocks of `slots`, for a screen of inner products or of Euclidean distances."""
    quantizer = Quantizer.allocate(codes)
    # The point count is a power of two: large enough to avoid store-forwarding stalls, small enough to stay in cache.
    width = codes.origins.shape[1]
    points = aligned_empty((16 if width <= 64 else 4 if width <= 512 else 1, width), np.float64)
    points[:] = 0
    _encode(embed, slots, codes, products, quantizer, (points, np.zeros((BLOCK_ROWS, quantizer.code_size), np.int32)))
