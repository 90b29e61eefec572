"""The inverted index: for each column, a posting list of the distinct rows that have it, with their codes."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types

from stnn.core.results import Array
from stnn.core.threads import raise_if_cancelled, split_range
from stnn.engines.sparse.duplicates import START, STOP
from stnn.kernels.arrays import as_read_only, huge_page_empty, huge_page_full, round_up
from stnn.kernels.compiler.jit import compile_routine, inline, kernel
from stnn.kernels.simd.hints import optimize_for_size
from stnn.kernels.simd.memory import Pointer, pointer, prefetch
from stnn.metrics.sparse import scramble
from stnn.metrics.sparse_forms import Gain

# A column that at least one row in this many has is stored densely: vector adds are then faster than scatters.
DENSE_COLUMN_RATIO = 8
_EMPTY = -1
_PREFETCH_DISTANCE = 24
_HASHES_PER_CALL = 1 << 20
_MAX_UNUSED_SLOTS = 1 << 21
# A sweep reads the overlaps and weights of this many rows at once.
SWEEP_ROWS = 32
# The prefetch distance within a posting list.
PREFETCH_BYTES = 1024


class Postings(NamedTuple):
    keys: Array  # a hash table of the columns in use; empty if a column's slot is its index
    lists: Array  # for each slot: its span of `pairs`, or (-1 - i, 0) for `dense[i]`
    pairs: Array  # uint32 (row, the bits of its code), by column and then by row
    dense: Array  # float32 (column, row)


@inline
def _hash_to_slot(keys: Array, column: int) -> Any:
    mixed = scramble(column)
    return np.int64(scramble(mixed ^ (mixed >> np.uint64(32))) >> np.uint64(24)) & (keys.size - 1)


@inline
def find_slot(keys: Array, column: int) -> int:
    """Return the slot of `column`, or else the empty slot where linear probing would insert it."""
    if not keys.size:
        return column
    slot = _hash_to_slot(keys, column)
    while keys[slot] != column and keys[slot] != _EMPTY:
        slot = (slot + 1) & (keys.size - 1)
    return int(slot)


class Slots(NamedTuple):
    keys: Array  # as in `Postings`
    entry_slots: Array
    size: int


@kernel
def _insert_columns(keys: Array, columns: Array, slots: Array, free_slots: int) -> int:
    """Insert `columns` into the hash table. Return the remaining `free_slots`, or -1 on overflow."""
    for entry in range(columns.size):
        prefetch(
            pointer(
                keys,
                _hash_to_slot(
                    keys, columns[entry + _PREFETCH_DISTANCE if entry + _PREFETCH_DISTANCE < columns.size else entry]
                ),
            ),
            0,
        )
        slot = slots[entry] = find_slot(keys, columns[entry])
        keys[slot], free_slots = columns[entry], free_slots - (keys[slot] == _EMPTY)
        if free_slots < 0:
            break
    return free_slots


def assign_slots(columns: Array, width: int, lookups: int) -> Slots:
    """Use one slot per column, unless that costs more than hashing the entries and the `lookups` of queries."""
    max_size = 1 << (columns.size * 4 // 3 + 1).bit_length()
    # A slot index must fit in the dtype of `columns`.
    if width <= max(2 * columns.size, max_size, 1 << 12, min(2 * lookups, _MAX_UNUSED_SLOTS)):
        return Slots(np.empty(0, columns.dtype), columns, width)
    size, slots = max(max_size // 8, 2), np.empty_like(columns)
    while True:
        keys, free_slots = np.full(size, _EMPTY, columns.dtype), size if size >= max_size else size // 2
        for chunk in split_range(columns.size, _HASHES_PER_CALL):
            raise_if_cancelled()
            if (free_slots := _insert_columns(keys, columns[chunk], slots[chunk], free_slots)) < 0:
                break
        else:
            return Slots(keys, as_read_only(slots), size)
        size = min(4 * size, max_size)


@kernel
def count_slots(slots: Array, records: Array, counts: Array) -> None:
    """Add the entries of the distinct rows in `records` to the count of each slot."""
    start, lengths = records[0, START], pointer(counts, 0)
    for row in range(1, len(records) + 1):
        # One loop covers all adjacent rows, since a loop exit costs as much as a short row.
        if row == len(records) or records[row, START] != records[row - 1, STOP]:
            for entry in range(start, records[row - 1, STOP]):
                lengths[pointer(slots, entry)[0]] += 1
            start = records[row if row < len(records) else 0, START]


@kernel
def _compute_list_offsets(cursors: Array, min_dense_length: int, lists: Array) -> tuple[int, int]:
    """Convert each shard's counts to its offsets in the lists. Return the numbers of pairs and of dense columns."""
    optimize_for_size()
    end = dense_count = 0
    for slot in range(len(lists)):
        begin = end
        for shard in range(len(cursors)):
            cursors[shard, slot], end = end, end + cursors[shard, slot]
        lists[slot, 0], lists[slot, 1] = begin, end
        if end - begin >= min_dense_length:
            dense_count, end = dense_count + 1, begin
            lists[slot, 0], lists[slot, 1] = -dense_count, 0
            for shard in range(len(cursors)):
                cursors[shard, slot] = -dense_count
    return end, dense_count


def allocate_postings(keys: Array, cursors: Array, row_count: int, allow_dense: bool) -> Postings:
    """Allocate the lists, and convert `cursors` from each shard's counts to the offsets for `fill_postings`."""
    lists = huge_page_empty((cursors.shape[1], 2), cursors.dtype)
    pairs, columns = _compute_list_offsets(
        cursors, -(-max(row_count, 64) // DENSE_COLUMN_RATIO) if allow_dense else row_count + 1, lists
    )
    dense = huge_page_full((columns, round_up(row_count, SWEEP_ROWS)), 0, np.float32)
    return Postings(keys, lists, huge_page_empty((pairs, 2), np.uint32), dense)


@kernel
def fill_postings(postings: Postings, slots: Array, cursors: Array, codes: Array, records: Array, first: int) -> None:
    """Insert distinct rows, numbered from `first`. `codes` starts at the first entry of the first row.

    Threads may call this concurrently, each with the cursors of its own shard.
    """
    pairs, positions, last = pointer(postings.pairs, 0), pointer(cursors, 0), slots.size - 2 * _PREFETCH_DISTANCE
    slot, code = pointer(slots, 0), pointer(codes, -records[0, START])
    for row in range(len(records)):
        for entry in range(records[row, START], records[row, STOP]):
            if entry < last:
                prefetch(pointer(positions, slot[entry + 2 * _PREFETCH_DISTANCE]), 0)
                prefetch(pairs, 8 * positions[slot[entry + _PREFETCH_DISTANCE]])
            position = positions[slot[entry]]
            if position < 0:
                postings.dense[-1 - position, first + row] = code[entry]
            else:
                positions[slot[entry]] = position + 1
                pairs[2 * position], pairs[2 * position + 1] = first + row, np.float32(code[entry]).view(np.uint32)


@inline
def load_four_rows(pairs: Pointer, position: int) -> tuple[np.int64, ...]:
    """Load four rows at once, which avoids stalls on CPUs that do not reorder loads past stores of unknown address."""
    return (
        np.int64(pairs[2 * position]),
        np.int64(pairs[2 * position + 2]),
        np.int64(pairs[2 * position + 4]),
        np.int64(pairs[2 * position + 6]),
    )


@inline
def _load_code(pairs: Pointer, position: int) -> np.float32:
    return np.uint32(pairs[2 * position + 1]).view(np.float32)


@functools.cache
def get_accumulator_address(gain: Gain) -> int:
    """Compile a routine that adds the gains of a query's entries to a range of overlaps, and advances the cursors.

    Only this routine depends on `gain`, so the kernels compile once for all metrics.
    """

    def add_gains(
        pairs: Pointer,
        dense: Pointer,
        row_count: int,
        codes: Pointer,
        cursors: Pointer,
        ends: Pointer,
        length: int,
        start: int,
        stop: int,
        overlaps: Pointer,
    ) -> None:
        by_row = pointer(overlaps, -start)
        for entry in range(length):
            code, cursor, end = codes[entry], cursors[entry], ends[entry]
            if cursor < 0:
                column = pointer(dense, (-1 - cursor) * row_count + start)
                for i in range(stop - start):
                    overlaps[i] += gain(code, column[i])
            else:
                while cursor + 4 <= end and pairs[2 * cursor + 6] < stop:
                    prefetch(pairs, 8 * cursor + PREFETCH_BYTES)
                    a, b, c, d = load_four_rows(pairs, cursor)
                    by_row[a] += gain(code, _load_code(pairs, cursor))
                    by_row[b] += gain(code, _load_code(pairs, cursor + 1))
                    by_row[c] += gain(code, _load_code(pairs, cursor + 2))
                    by_row[d] += gain(code, _load_code(pairs, cursor + 3))
                    cursor += 4
                while cursor < end and pairs[2 * cursor] < stop:
                    by_row[pairs[2 * cursor]] += gain(code, _load_code(pairs, cursor))
                    cursor += 1
                cursors[entry] = cursor

    add_gains.__qualname__ = f"add_gains_{gain.__name__}"
    floats, integers, integer = types.CPointer(types.float32), types.CPointer(types.int64), types.int64
    pairs = types.CPointer(types.uint32)
    arguments = (pairs, floats, integer, floats, integers, integers, integer, integer, integer, floats)
    return compile_routine(add_gains, types.void(*arguments))
