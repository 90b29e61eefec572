"""The screen for Jaccard distance, and Hamming distance on two-valued columns: counting shared bits.

A query adds up the planes of the columns that it bits. The counters are planes too, one for each binary
digit, so that one bitwise operation serves a whole block of rows.
"""

from typing import Any, NamedTuple

import numpy as np

from stnn.bounds.planes import BLOCK_ROWS, BLOCK_WORDS, MAX_INITIAL_COUNT, BitPlanes, build_planes
from stnn.core.results import Array
from stnn.core.sampling import sample_rows
from stnn.engines.base import BuildArguments
from stnn.engines.coefficients import estimate_screen_seconds
from stnn.engines.scan.blocks import ChunkSizes, Output, add_candidate_lanes, scan_ranges
from stnn.engines.scan.screen import Batch, BlockRanges, Candidates
from stnn.engines.specs import BIT_SCREEN
from stnn.filters import Filter
from stnn.kernels.arrays import aligned_empty
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.simd.lanes import (
    Lanes,
    bitmask,
    convert,
    count_trailing_zeros,
    load,
    maximum,
    reinterpret,
    splat,
    store,
)
from stnn.kernels.simd.memory import Pointer, pointer
from stnn.metrics.base import BitBound
from stnn.metrics.dense import get_radius_routine
from stnn.metrics.euclidean import EUCLIDEAN

# Planes are added this many at a time, into the four lowest digits.
_GROUP = 16
# Covers the float32 rounding of a quotient of counts.
GAIN = 1 + 2.0**-20
_BIT_NUMBERS = np.arange(8, dtype=np.int32)


class _Operands(NamedTuple):
    words: Array
    head_starts: Array
    sizes: Array
    size_ranges: Array
    filled: Array
    width: int  # the divisor of Hamming distance, or 0 for Jaccard
    query_sizes: Array
    starts: Array  # of each query's `offsets`, which fill whole groups
    offsets: Array  # of the planes that the queries mark, within a block
    digits: Array  # workspace: int64[digit, word]
    digit_bytes: Array  # the same memory


@inline
def _add(digit: Lanes, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """A full adder: the new digit, and the carry."""
    odd = a ^ b
    return digit ^ odd, (a & b) | (digit & odd)


@inline
def _add_four(ones: Lanes, twos: Lanes, planes: Pointer, offsets: Pointer) -> tuple[Lanes, Lanes, Lanes]:
    ones, first = _add(ones, load(planes, offsets[0], BLOCK_WORDS), load(planes, offsets[1], BLOCK_WORDS))
    ones, second = _add(ones, load(planes, offsets[2], BLOCK_WORDS), load(planes, offsets[3], BLOCK_WORDS))
    twos, carry = _add(twos, first, second)
    return ones, twos, carry


@inline
def _add_eight(ones: Lanes, twos: Lanes, fours: Lanes, planes: Pointer, offsets: Pointer) -> tuple[Lanes, ...]:
    ones, twos, first = _add_four(ones, twos, planes, offsets)
    ones, twos, second = _add_four(ones, twos, planes, pointer(offsets, 4))
    fours, carry = _add(fours, first, second)
    return ones, twos, fours, carry


@inline
def _count(starts: Pointer, planes: Pointer, offsets: Pointer, count: int, digits: Pointer) -> int:
    """Add `count` planes to the head starts, and write the digits, lowest first. Returns the number of digits."""
    ones, twos = load(starts, 0, BLOCK_WORDS), load(starts, BLOCK_WORDS, BLOCK_WORDS)
    fours, eights = load(starts, 2 * BLOCK_WORDS, BLOCK_WORDS), load(starts, 3 * BLOCK_WORDS, BLOCK_WORDS)
    length = 4
    for offset in range(0, count, _GROUP):
        ones, twos, fours, first = _add_eight(ones, twos, fours, planes, pointer(offsets, offset))
        ones, twos, fours, second = _add_eight(ones, twos, fours, planes, pointer(offsets, offset + 8))
        eights, carry = _add(eights, first, second)
        for digit_index in range(4 * BLOCK_WORDS, length * BLOCK_WORDS, BLOCK_WORDS):
            digit = load(digits, digit_index, BLOCK_WORDS)
            store(digits, digit_index, digit ^ carry)
            carry &= digit
        store(digits, length * BLOCK_WORDS, carry)
        length += (offset + _GROUP) >> length
    store(digits, 0, ones)
    store(digits, BLOCK_WORDS, twos)
    store(digits, 2 * BLOCK_WORDS, fours)
    store(digits, 3 * BLOCK_WORDS, eights)
    return length


@inline
def _compare_at_least(digits: Pointer, length: int, needed: int) -> Lanes:
    mask = splat(-1, BLOCK_WORDS)
    for digit_index in range(length):
        digit = load(digits, digit_index * BLOCK_WORDS, BLOCK_WORDS)
        mask = (mask & digit) | ((mask | digit) & (((needed >> digit_index) & 1) - 1))
    return mask


@inline
def _compute_lower_bounds(operands: _Operands, slot: int, query: int, length: int) -> Lanes:
    """The distances between the bits of the query and of the eight rows from `slot` on."""
    shared, byte = splat(np.int32(0), 8), (slot & (BLOCK_ROWS - 1)) >> 3
    for digit_index in range(length - 1, -1, -1):
        bits = splat(np.int32(operands.digit_bytes[digit_index, byte]), 8)
        shared = (shared << 1) | ((bits >> load(_BIT_NUMBERS, 0, 8)) & 1)
    union_sizes = load(operands.sizes, slot, 8) + operands.query_sizes[query] - shared
    divisors = splat(np.int32(operands.width), 8) if operands.width else maximum(union_sizes, 1)
    return convert(union_sizes - shared, np.float32) / convert(divisors, np.float32)


@inline
def _scan(operands: _Operands, blocks: range, query: int, output: Output) -> bool:
    """A chunk is a single block."""
    block, size = blocks.start, operands.query_sizes[query]
    radius, both = max(0.0, min(output.candidates.radii[query], 1.0)), size + operands.size_ranges[block, 0]
    min_shared = (both - radius * operands.width) * 0.5 if operands.width else both * (1 - radius) / (2 - radius)
    needed = max(0, int(min_shared + (1 - 2.0**-20)))
    if needed > min(size + (MAX_INITIAL_COUNT if operands.width else 0), operands.size_ranges[block, 1]):
        return False
    planes, digits = pointer(operands.words, block * operands.words.shape[1] * BLOCK_WORDS), pointer(operands.digits, 0)
    first, head_starts = operands.starts[query], pointer(operands.head_starts, block * 4 * BLOCK_WORDS)
    length = _count(head_starts, planes, pointer(operands.offsets, first), operands.starts[query + 1] - first, digits)
    groups = bitmask(reinterpret(_compare_at_least(digits, length, needed), np.int8) != 0) & operands.filled[block]
    is_full = False
    while groups:
        slot = block * BLOCK_ROWS + 8 * count_trailing_zeros(groups)
        groups &= groups - 1
        lower_bounds = _compute_lower_bounds(operands, slot, query, length)
        is_full |= add_candidate_lanes(output, query, slot, bitmask(lower_bounds <= radius), lower_bounds)
    return is_full


@kernel
def _collect(operands: _Operands, chunk_sizes: ChunkSizes, ranges: BlockRanges, output: Output) -> bool:
    return scan_ranges(_scan, 1, operands, chunk_sizes, ranges, output)


def find_common_values(rows: Array) -> Array:
    """For a column of two values, probably the commoner one, which leaves the queries fewer planes to add."""
    sample = rows[sample_rows(len(rows), 31)]
    low, high = sample.min(axis=0), sample.max(axis=0)
    return np.where((sample == high).sum(axis=0) * 4 > 3 * len(sample), high, low)


class BitScreen:
    def __init__(self, source: BuildArguments, structure: Any = None) -> None:
        rows = source.rows
        self._width = rows.shape[1] if source.metric.traits.bit_bound is BitBound.HAMMING else 0
        if structure is None:
            bases = find_common_values(rows) if self._width else np.zeros(rows.shape[1], rows.dtype)
            structure = build_planes(rows, bases, source.threads, source.k, hamming=bool(self._width))
        self.structure: BitPlanes = structure
        self.layout, self.radius_routine = self.structure.layout, get_radius_routine(EUCLIDEAN, source.metric.params)
        self.seconds_per_query = estimate_screen_seconds(BIT_SCREEN, source.metric, *source.rows.shape)
        self._chunk_sizes = ChunkSizes.from_blocks(self.structure.words, BLOCK_ROWS, self.seconds_per_query)._replace(
            chunk_blocks=1
        )

    def prepare(self, queries: Array, query_data: Array | None = None) -> Batch:
        planes, (count, width) = self.structure, queries.shape
        bits = np.empty((count, width + _GROUP), np.bool_)
        sizes = np.count_nonzero(np.not_equal(queries, planes.bases, out=bits[:, :width]), axis=1)
        padding = -sizes % _GROUP
        bits[:, width:] = np.arange(_GROUP) < padding[:, None]
        columns = np.minimum(np.arange(width + _GROUP, dtype=np.int32), planes.words.shape[1] - 1)
        offsets = np.tile(columns * BLOCK_WORDS, count)[np.flatnonzero(bits)]
        starts, digits = np.append(0, np.cumsum(sizes + padding)), aligned_empty((32, BLOCK_WORDS), np.int64)
        rows = planes.words, planes.initial_counts, planes.sizes, planes.size_ranges, planes.valid_groups, self._width
        operands = _Operands(*rows, sizes, starts, offsets, digits, digits.view(np.uint8))
        return Batch(np.full(count, GAIN), np.zeros(count), None, operands)

    def collect(self, batch: Batch, ranges: BlockRanges, row_filter: Filter, candidates: Candidates) -> bool:
        return _collect(batch.prepared, self._chunk_sizes, ranges, Output(self.layout.order, row_filter, candidates))
