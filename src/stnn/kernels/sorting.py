"""Sorting pairs by (distance, row), in about linear time."""

import functools

import numpy as np
from numba import types

from stnn.kernels.compiler.jit import compile_routine, inline, subroutine
from stnn.kernels.simd.lanes import load, store, where
from stnn.kernels.simd.memory import Pointer, pointer
from stnn.kernels.simd.ranks import swap_neighbors

_MAX_INSERTION_SORT = 24
_TRANSPOSITION_PASSES = 6
_UPPER_LANES = np.array([0, 1] * 4)


@inline
def precedes(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


@inline
def insert_pair(distances: Pointer, rows: Pointer, count: int, distance: float, row: int) -> None:
    """Insert a pair among `count` sorted pairs. The buffers must have capacity for one more."""
    while count > 0 and precedes(distance, row, distances[count - 1], rows[count - 1]):
        distances[count], rows[count] = distances[count - 1], rows[count - 1]
        count -= 1
    distances[count], rows[count] = distance, row


@inline
def _to_sort_key(distance: float) -> int:
    """Return an int64 with the same ordering as `distance`."""
    bits = np.float64(distance + 0.0).view(np.int64)
    return int(bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF))


@inline
def _split_into_buckets(
    distances: Pointer, rows: Pointer, count: int, scratch: Pointer, pending: Pointer, offset: int
) -> int:
    """Run one MSD radix pass. Write the (start, size) of large buckets to `pending`, and return its length."""
    keys, moved_rows, ends = scratch, pointer(scratch, count), pointer(scratch, 2 * count)
    low = high = _to_sort_key(distances[0])
    low_row = high_row = rows[0]
    for i in range(count):
        keys[i], moved_rows[i] = np.float64(distances[i]).view(np.int64), rows[i]
        key = _to_sort_key(distances[i])
        low, high = min(low, key), max(high, key)
        low_row, high_row = min(low_row, rows[i]), max(high_row, rows[i])
    all_tied = low == high
    if all_tied:
        low, high = low_row, high_row
    if low == high:
        return 0
    shift, extent = np.uint64(0), np.uint64(high - low)
    while extent >> shift >= np.uint64(2 * count):
        shift += np.uint64(1)
    bucket_count = np.int64(extent >> shift) + 1
    for bucket in range(bucket_count):
        ends[bucket] = 0
    for i in range(count):
        key = rows[i] if all_tied else _to_sort_key(distances[i])
        ends[np.int64(np.uint64(key - low) >> shift)] += 1
    start = written = 0
    for bucket in range(bucket_count):
        size, ends[bucket] = ends[bucket], start
        if size > _MAX_INSERTION_SORT:
            pending[written], pending[written + 1] = offset + start, size
            written += 2
        start += size
    for i in range(count):
        distance = np.int64(keys[i]).view(np.float64)
        key = moved_rows[i] if all_tied else _to_sort_key(distance)
        target_bucket = np.int64(np.uint64(key - low) >> shift)
        distances[ends[target_bucket]], rows[ends[target_bucket]] = distance, moved_rows[i]
        ends[target_bucket] += 1
    return written


@inline
def _run_transposition_passes(distances: Pointer, rows: Pointer, count: int) -> None:
    """Nearly sort each small bucket by odd-even transposition, which unlike insertion sort is branchless."""
    upper = load(_UPPER_LANES, 0, 8) > 0
    for pass_index in range(_TRANSPOSITION_PASSES):
        for offset in range(pass_index & 1, count - 7, 8):
            chunk, chunk_rows = load(distances, offset, 8), load(rows, offset, 8)
            others, other_rows = swap_neighbors(chunk), swap_neighbors(chunk_rows)
            swap = precedes(others, other_rows, chunk, chunk_rows) ^ upper
            store(distances, offset, where(swap, others, chunk))
            store(rows, offset, where(swap, other_rows, chunk_rows))


def allocate_sort_scratch(count: int) -> np.ndarray:
    """Allocate the workspace that `sort_pairs` needs for up to `count` pairs."""
    return np.empty(4 * count + 2 * (count // _MAX_INSERTION_SORT) + 2, np.int64)


@subroutine
def sort_pairs(distances: Pointer, rows: Pointer, count: int, scratch: Pointer) -> None:
    """Sort in place: MSD radix sort until the buckets are small, then insertion sort."""
    pending = pointer(scratch, 4 * count)
    pending[0], pending[1] = 0, count
    top = 2 if count > _MAX_INSERTION_SORT else 0
    while top:
        top -= 2
        start, size = pending[top], pending[top + 1]
        top += _split_into_buckets(
            pointer(distances, start), pointer(rows, start), size, scratch, pointer(pending, top), start
        )
    if count > _MAX_INSERTION_SORT:
        _run_transposition_passes(distances, rows, count)
    for i in range(1, count):
        insert_pair(distances, rows, i, distances[i], rows[i])


@functools.cache
def get_sorter_address() -> int:
    """Return the address of `sort_pairs`, so that its callers need not compile it again."""
    floats, integers = types.CPointer(types.float64), types.CPointer(types.int64)
    return compile_routine(sort_pairs, types.void(floats, integers, types.int64, integers))
