"""Duplicate rows, which are indexed and verified once."""

from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.core.threads import raise_if_cancelled, split_range
from stnn.kernels.arrays import as_read_only, huge_page_empty, huge_page_full
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.simd.hints import optimize_for_size
from stnn.kernels.simd.lanes import Lanes, convert, load_partial, reduce_sum, reinterpret, splat
from stnn.kernels.simd.memory import pointer, prefetch
from stnn.metrics.sparse import GOLDEN, Entries, Row, row_between, row_of

# The fields of a distinct row's record. They share a cache line, since verifying the row reads them all.
START, STOP, FIRST, OTHERS = range(4)
RECORD_SIZE = 4
NO_DUPLICATE = -1
_PREFETCH_DISTANCE, _LANES = 32, 16
_MAX_HASH_SLOTS = 1 << 18
_ROWS_PER_CALL = 1 << 20


class DuplicateGroups(NamedTuple):
    records: Array  # for each distinct row, by first occurrence: its entries, first row index and offset in `others`
    others: Array  # the later duplicates of each row, then NO_DUPLICATE; rows without any point to the one at index 0


@inline
def get_distinct_row(entries: Entries, duplicates: DuplicateGroups, distinct: int) -> Row:
    record = pointer(duplicates.records, RECORD_SIZE * distinct)
    return row_between(entries, record[START], record[STOP])


@inline
def _mix_bits(values: Lanes) -> Lanes:
    return (values ^ (values >> 32)) * GOLDEN


@inline
def _hash_row(row: Row) -> np.uint64:
    total = splat(0, _LANES)
    for i in range(0, row.length, _LANES):
        columns = convert(load_partial(row.columns, i, row.length - i, _LANES), np.int64)
        values = reinterpret(load_partial(row.values, i, row.length - i, _LANES), np.int64)
        total += _mix_bits(_mix_bits(values + columns * GOLDEN))
    return np.uint64(reduce_sum(total))


@inline
def _are_identical(row: Row, other: Row) -> bool:
    same = row.length == other.length
    for i in range(row.length if same else 0):
        same &= (row.columns[i] == other.columns[i]) & (row.values[i] == other.values[i])
    return same


@kernel
def _link_duplicates(
    entries: Entries,
    first: int,
    stop: int,
    hash_table: Array,
    tag_mask: int,
    scratch: Array,
    out: tuple[Array, Array],
    count: int,
) -> int:
    """Link rows `first:stop` to their next duplicates, and return the updated `count` of distinct rows.

    Each slot of `hash_table` holds 1 + the last row with that hash, tagged with more hash bits in the unused high bits.
    A collision evicts the older row, which only leaves some rare duplicates to be verified separately.
    """
    optimize_for_size()
    previous, table, starts = pointer(scratch, -first), pointer(hash_table, 0), pointer(entries.starts, 0)
    next_rows = pointer(out[1], 0)
    for row in range(first, stop):
        previous[row] = _hash_row(row_of(entries, row))
    for row in range(first, stop):
        slot, tag = (previous[row] >> 46) & (hash_table.size - 1), (previous[row] >> 14) & tag_mask
        old, table[slot] = table[slot], tag | (row + 1)
        previous[row] = (old ^ tag) * (old & tag_mask == tag) - 1
    for row in range(first, stop):
        prefetch(pointer(starts, previous[row + 2 * _PREFETCH_DISTANCE]), 0)
        prefetch_entry = starts[previous[row + _PREFETCH_DISTANCE] & ~(previous[row + _PREFETCH_DISTANCE] >> 63)]
        prefetch(pointer(entries.columns, prefetch_entry), 0)
        prefetch(pointer(entries.values, prefetch_entry), 0)
        prefetch(pointer(entries.values, prefetch_entry), 64)
        next_rows[row], other = NO_DUPLICATE, previous[row]
        if other >= 0 and _are_identical(row_of(entries, row), row_of(entries, other)):
            next_rows[other] = row
        else:
            record = pointer(out[0], RECORD_SIZE * count)
            record[START], record[STOP], record[FIRST] = starts[row], starts[row + 1], row
            count += 1
    return count


@kernel
def _gather_duplicates(records: Array, next_rows: Array, others: Array, count: int) -> int:
    """Append the duplicate chains of `records` after the first `count` elements of `others`. Return the new count."""
    for record in range(len(records)):
        row = next_rows[records[record, FIRST]]
        records[record, OTHERS], others[count] = count * (row != NO_DUPLICATE), row
        count += row != NO_DUPLICATE
        while row != NO_DUPLICATE:
            row = others[count] = next_rows[row]
            count += 1
    return count


def find_duplicates(entries: Entries, chunks: list[slice]) -> DuplicateGroups:
    row_count, count, dtype = entries.starts.size - 1, 0, entries.starts.dtype
    records, next_rows = huge_page_empty((row_count, RECORD_SIZE), dtype), huge_page_empty((row_count,), dtype)
    hash_table = huge_page_full((min(8 << row_count.bit_length(), _MAX_HASH_SLOTS),), 0, np.uint32)
    tag_mask = 2**32 - (1 << row_count.bit_length())
    scratch = np.zeros(max(chunk.stop - chunk.start for chunk in chunks) + 2 * _PREFETCH_DISTANCE, np.int64)
    for chunk in chunks:
        raise_if_cancelled()
        count = _link_duplicates(
            entries, chunk.start, chunk.stop, hash_table, tag_mask, scratch, (records, next_rows), count
        )
    records = records[:count]
    others = np.full(2 + row_count - count + min(count, row_count - count), NO_DUPLICATE, dtype)
    used = 1
    for chunk in split_range(count, _ROWS_PER_CALL):
        raise_if_cancelled()
        used = _gather_duplicates(records[chunk], next_rows, others, used)
    return DuplicateGroups(as_read_only(records), as_read_only(others[:used]))
