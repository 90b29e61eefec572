"""Rows as bit sets of columns, stored as one bit plane per column. docs/internals/metric-screens.md has the bound."""

from typing import NamedTuple

import numpy as np

from stnn.bounds.duplicates import Duplicates, find_excess_duplicates
from stnn.bounds.layout import Layout, create_layout
from stnn.core.results import Array
from stnn.core.sampling import get_round_fractions
from stnn.core.threads import parallel_map, split_range
from stnn.kernels.arrays import aligned_empty, round_up
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.simd.lanes import load, store
from stnn.kernels.simd.memory import Pointer, pointer

BLOCK_WORDS = 8
BLOCK_ROWS = 64 * BLOCK_WORDS
MAX_INITIAL_COUNT = 15
# The first block is short because there is no threshold yet, so all of its rows become candidates.
_FIRST_BLOCK_ROWS = 64
_VALUES_PER_TASK = 1 << 19


class BitPlanes(NamedTuple):
    bases: Array  # per column: any other value sets the bit
    layout: Layout
    words: Array  # int64[block, column, word]: one bit for each row; the last column is all zero
    initial_counts: Array  # int64[block, bit, word]: the four bits of each row's initial count
    sizes: Array  # int32[block, row of the block]: each row's number of set bits, plus twice its initial count
    size_ranges: Array  # int64[block, (minimum size, maximum count)]
    valid_groups: Array  # int64[block]: one bit for each group of eight slots that holds a row


@inline
def _transpose(matrix: Pointer) -> None:
    """Transpose `BLOCK_WORDS` interleaved 64 x 64 bit matrices, by recursively swapping quadrants."""
    span, mask = 32, 0xFFFFFFFF
    while span:
        for bit_row in range(64):
            if not bit_row & span:
                upper, lower = bit_row * BLOCK_WORDS, (bit_row + span) * BLOCK_WORDS
                swapped = ((load(matrix, upper, BLOCK_WORDS) >> span) ^ load(matrix, lower, BLOCK_WORDS)) & mask
                store(matrix, upper, load(matrix, upper, BLOCK_WORDS) ^ (swapped << span))
                store(matrix, lower, load(matrix, lower, BLOCK_WORDS) ^ swapped)
        span >>= 1
        mask ^= mask << span


@kernel
def _fill_planes(packed: Array, order: Array, words: Array) -> None:
    for block in range(len(words)):
        for slot in range(BLOCK_ROWS):
            row = order[block, slot]
            for matrix in range(packed.shape[1]):
                words[block, 64 * matrix + (slot & 63), slot >> 6] = packed[row, matrix] if row >= 0 else 0
        for matrix in range(packed.shape[1]):
            _transpose(pointer(words, (block * words.shape[1] + 64 * matrix) * BLOCK_WORDS))


def _create_layout_by_size(sizes: Array, duplicates: Duplicates) -> Layout:
    """Sort each sampling round by size: a block has one threshold, so its rows should have similar sizes."""
    rows, _, (needed_rows,), kept_duplicates = create_layout(len(sizes), 1, duplicates=duplicates)
    padding = BLOCK_ROWS - min(_FIRST_BLOCK_ROWS, len(rows))
    blocks = -(-(int(needed_rows) + padding) // BLOCK_ROWS)
    ends = [
        int(np.ceil(blocks * fraction)) * BLOCK_ROWS - padding for fraction in get_round_fractions(blocks * BLOCK_ROWS)
    ]
    for round_rows in np.split(rows, ends):
        round_rows[:] = round_rows[np.argsort(sizes[round_rows], kind="stable")]
    order = np.full(round_up(len(rows) + padding, BLOCK_ROWS), -1)
    order[: BLOCK_ROWS - padding], order[BLOCK_ROWS : len(rows) + padding] = np.split(rows, [BLOCK_ROWS - padding])
    return Layout(order, np.array([0, len(order) // BLOCK_ROWS]), np.array([blocks]), kept_duplicates)


def build_planes(rows: Array, bases: Array, threads: int, k: int, *, hamming: bool) -> BitPlanes:
    count, width = rows.shape
    packed, sizes = np.zeros((count, round_up(width, 64) // 64), "<u8"), np.empty(count, np.int32)

    def pack(chunk: slice) -> None:
        bits = rows[chunk] != (bases if bases.any() else bases[0])
        packed[chunk].view(np.uint8)[:, : -(-width // 8)] = np.packbits(bits, axis=1, bitorder="little")
        sizes[chunk] = np.einsum("ij->i", np.bitwise_count(packed[chunk]), dtype=np.int32)

    parallel_map(pack, split_range(count, _VALUES_PER_TASK // width), threads)
    layout = _create_layout_by_size(
        sizes.astype(np.min_scalar_type(width)), find_excess_duplicates(rows if hamming else packed, k)
    )
    order = layout.order.reshape(-1, BLOCK_ROWS)
    words = aligned_empty((len(order), 64 * packed.shape[1] + 1, BLOCK_WORDS), np.int64)
    words[:, -1] = 0
    blocks = split_range(len(order), 16 * _VALUES_PER_TASK // (BLOCK_ROWS * width))
    parallel_map(lambda chunk: _fill_planes(packed.view("<i8"), order[chunk], words[chunk]), blocks, threads)
    sizes = sizes[np.where(order >= 0, order, order[:, :1])]
    min_sizes = sizes.min(axis=1, keepdims=True)
    # Hamming distance is unchanged if a row gains 1 in its count and 2 in its size, which equalizes the sizes.
    row_counts = np.maximum(MAX_INITIAL_COUNT * hamming - ((sizes - min_sizes) >> 1), 0)
    count_bits = row_counts.astype(np.uint8)[:, None] & np.array([[1], [2], [4], [8]], np.uint8)
    initial_counts = np.packbits(count_bits, axis=2, bitorder="little").view("<i8")
    ranges = np.column_stack([(sizes + 2 * row_counts).min(axis=1), (sizes + row_counts).max(axis=1)]).astype(np.int64)
    valid_groups = np.packbits(order[:, ::8] >= 0, bitorder="little").view("<i8")
    return BitPlanes(bases, layout, words, initial_counts, sizes + 2 * row_counts, ranges, valid_groups)
