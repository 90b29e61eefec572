"""Finding rows that cannot be among the k nearest, because enough duplicates precede them.

No bound separates duplicates, so without this a query near a frequent row would verify all of its duplicates.
"""

from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.core.sampling import sample_rows
from stnn.core.threads import split_range
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.simd.lanes import Lanes, bitmask, load, load_partial, reduce_sum, reinterpret, splat
from stnn.kernels.simd.memory import Pointer, pointer

_MAX_SAMPLE_ROWS = 128
# With fewer duplicates in the sample, verifying them costs less than finding them.
_MIN_SAMPLE_DUPLICATES = 6
_MIN_KEPT_DUPLICATES = 32
_SLOT_BITS = 16
_LANE_FACTORS = np.array([0x1B873593CC9E2D51, 0x27D4EB2F165667C5, 0x3C79AC492BA7B653, 0x1C69B3F74AC4AE35])
_BYTES_PER_CALL = 1 << 27


class Duplicates(NamedTuple):
    """Rows that follow at least `kept_count` identical rows, and so are not among that many nearest."""

    rows: Array  # a boolean mask, or empty
    kept_count: int


NO_DUPLICATES = Duplicates(np.empty(0, np.bool_), 0)


@inline
def _load_chunk(row: Pointer, offset: int, size: int) -> Lanes:
    return reinterpret(
        load(row, offset, 32) if offset + 32 <= size else load_partial(row, offset, size - offset, 32), np.int64
    )


@kernel
def _mark_duplicates(rows: Array, first: int, stop: int, kept_count: int, table: Array, is_excess: Array) -> None:
    """Count duplicates in a hash table of (row, count) that evicts rare rows. Undercounting is safe."""
    size = rows.shape[1]
    for row_index in range(first, stop):
        row, hashes = pointer(rows, row_index * size), splat(0, 4)
        for offset in range(0, size, 32):
            hashes = ((hashes ^ (hashes >> 29)) + _load_chunk(row, offset, size)) * 0x2545F4914F6CDD1D
        hashes = (hashes ^ (hashes >> 32)) * load(_LANE_FACTORS, 0, 4)
        slot = (reduce_sum(hashes) >> (64 - _SLOT_BITS)) & ((1 << _SLOT_BITS) - 1)
        stored_row, differs = pointer(rows, table[slot, 0] * size), 0
        for offset in range(0, size, 32):
            differs |= bitmask(_load_chunk(row, offset, size) != _load_chunk(stored_row, offset, size))
            if differs:
                break
        if not differs:
            table[slot, 1] += 1
            is_excess[row_index] = table[slot, 1] > kept_count
        elif table[slot, 1] <= 1:
            table[slot, 0], table[slot, 1] = row_index, 1


def find_excess_duplicates(rows: Array, k: int) -> Duplicates:
    """Find the rows that a search for `k` neighbors can skip, even if it excludes the query's own row."""
    kept_count = max(_MIN_KEPT_DUPLICATES, k + 1)
    if len(rows) < 16 * kept_count:
        return NO_DUPLICATES
    sample = rows[sample_rows(len(rows), min(_MAX_SAMPLE_ROWS, 24 + len(rows) // 128))]
    if len(sample) - len({row.tobytes() for row in sample}) < _MIN_SAMPLE_DUPLICATES:
        return NO_DUPLICATES
    table, is_excess = np.zeros((1 << _SLOT_BITS, 2), np.int64), np.zeros(len(rows), np.bool_)
    as_bytes = rows.view(np.uint8)
    as_bytes.flags.writeable = False  # Avoids a second compilation for read-only rows.
    for span in split_range(len(rows), _BYTES_PER_CALL // as_bytes.shape[1]):
        _mark_duplicates(as_bytes, span.start, span.stop, kept_count, table, is_excess)
    return Duplicates(is_excess, kept_count)
