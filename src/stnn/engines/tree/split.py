"""Reordering points so that each cell of the tree is a contiguous range."""

from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.core.threads import parallel_map
from stnn.engines.tree.points import Points
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.simd.hints import optimize_for_size
from stnn.kernels.simd.lanes import bitmask, convert, load, maximum, minimum, reduce_max, reduce_min, store
from stnn.kernels.simd.memory import Pointer, pointer
from stnn.kernels.simd.ranks import popcount

# A cell is sampled eight points at a time.
MIN_LEAF_SIZE = 8

_SWAP_BATCH = 512
# Each level of a cell's splitting passes over all of its values.
_VALUES_PER_CALL = 1 << 22
_MIN_VALUES_PER_THREAD = 1 << 17
# For each byte, the positions of its set bits, and then of the others.
_SET_BITS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, axis=1, kind="stable").astype(np.uint8)


class Cell(NamedTuple):
    start: int
    stop: int
    depth: int


@inline
def count_at_most(values: Pointer, count: int, threshold: float) -> int:
    """Count the values that are at most `threshold`."""
    total = 0
    for start in range(0, count - 7, 8):
        total += popcount(bitmask(load(values, start, 8) <= threshold))
    return int(total + popcount(bitmask(load(values, count & ~7, 8) <= threshold) & ((1 << (count & 7)) - 1)))


@inline
def compute_range(values: Pointer, count: int, step: int) -> tuple[float, float]:
    """Return the minimum and maximum over chunks of eight values, `step` apart and at the end. Needs `count >= 8`."""
    low = high = load(values, count - 8, 8)
    start = 0
    while start < count - 8:
        chunk = load(values, start, 8)
        low, high, start = minimum(chunk, low), maximum(chunk, high), start + step
    return reduce_min(low), reduce_max(high)


@inline
def _choose_split(columns: Array, start: int, count: int, depth: int) -> tuple[int, float]:
    """Return an axis, and a pivot with points on both sides. The axis is -1 if all points are equal."""
    width, stride = columns.shape
    best_axis, spread, pivot = -1, 0.0, 0.0
    for axis in range(width):
        low, high = compute_range(pointer(columns, axis * stride + start), count, max(16, count >> 4))
        if high - low > spread:
            middle = low / 2 + high / 2
            best_axis, spread, pivot = axis, high - low, middle if low <= middle < high else low
    # A sample of equal points suggests many duplicates of one point, so split directly next to it.
    for attempt in range(width if best_axis < 0 else 0):
        axis = (depth + attempt) % width
        low, high = compute_range(pointer(columns, axis * stride + start), count, 8)
        if low < high:
            common = columns[axis, start]
            return axis, common if common < high else np.nextafter(common, low)
    return best_axis, pivot


@inline
def _list_misplaced(
    column: Pointer, start: int, stop: int, pivot: float, flip: int, max_count: int, out: Pointer
) -> int:
    """List up to `max_count` positions whose value is above `pivot`, or not above it if `flip` is 255."""
    count = 0
    while count < max_count and start < stop:
        mask = (bitmask(load(column, start, 8) > pivot) ^ flip) & ((1 << min(8, stop - start)) - 1)
        store(out, count, convert(load(_SET_BITS, 8 * mask, 8), np.int64) + start)
        count, start = count + popcount(mask), start + 8
    return min(count, max_count)


@inline
def _swap(values: Pointer, left_indices: Pointer, right_indices: Pointer, count: int) -> None:
    for i in range(count):
        left, right = left_indices[i], right_indices[i]
        values[left], values[right] = values[right], values[left]


@inline
def _partition(points: Points, start: int, stop: int, axis: int, pivot: float, scratch: Pointer) -> int:
    """Move the points above the pivot to the end, and return where they start. Only misplaced points move."""
    width, stride = points.columns.shape
    column, lefts, rights = pointer(points.columns, axis * stride), scratch, pointer(scratch, _SWAP_BATCH + 8)
    middle = start + count_at_most(pointer(column, start), stop - start, pivot)
    left, right = start, middle
    while True:
        pairs = _list_misplaced(column, left, middle, pivot, 0, _SWAP_BATCH, lefts)
        _list_misplaced(column, right, stop, pivot, 255, pairs, rights)
        for coordinate in range(width):
            _swap(pointer(points.columns, coordinate * stride), lefts, rights, pairs)
        _swap(pointer(points.rows, 0), lefts, rights, pairs)
        if pairs < _SWAP_BATCH:
            return middle
        left, right = lefts[pairs - 1], rights[pairs - 1]


@kernel
def _split_cell(points: Points, cell: Cell, leaf_size: int, split_depths: Array, scratch: Array) -> int:
    """Split until cells fit `leaf_size` or hold equal points. Return the last split position, or 0."""
    optimize_for_size()
    start, stop, depth = cell
    stack, top, middle = pointer(scratch, 2 * (_SWAP_BATCH + 8)), 0, 0
    while True:
        if stop - start > leaf_size:
            axis, pivot = _choose_split(points.columns, start, stop - start, depth)
            if axis >= 0:
                middle = _partition(points, start, stop, axis, pivot, pointer(scratch, 0))
                split_depths[middle] = depth
                depth += 1
                # Pushing the larger side keeps the stack below 64 entries.
                if middle - start < stop - middle:
                    stack[top], stack[top + 1], stop = middle, stop, middle
                else:
                    stack[top], stack[top + 1], start = start, middle, middle
                stack[top + 2] = depth
                top += 3
                continue
        if top == 0:
            return middle
        top -= 3
        start, stop, depth = stack[top], stack[top + 1], stack[top + 2]


def split_points(points: Points, leaf_size: int, threads: int) -> Array:
    """Reorder `points`. Return an array with the split depth at each point that starts a new leaf."""
    count, width = len(points.rows), len(points.columns) + 1
    split_depths, cells = np.zeros(count, np.int32), [Cell(0, count, 1)]
    threads = max(1, min(threads, count * width // _MIN_VALUES_PER_THREAD))
    values_per_task = count * width // (4 * threads if threads > 1 else 1)
    max_task_size = max(leaf_size, min(values_per_task, _VALUES_PER_CALL) // width)

    def split_cell(cell: Cell) -> list[Cell]:
        scratch, size = np.empty(2 * (_SWAP_BATCH + 8) + 3 * 64, np.int64), cell.stop - cell.start
        if size <= max_task_size:
            _split_cell(points, cell, leaf_size, split_depths, scratch)
        elif middle := _split_cell(points, cell, size - 1, split_depths, scratch):
            return [Cell(cell.start, middle, cell.depth + 1), Cell(middle, cell.stop, cell.depth + 1)]
        return []

    # Split breadth-first at the top, and then whole subtrees, largest first.
    subtrees: list[Cell] = []
    while cells:
        cells.sort(key=lambda cell: cell.start - cell.stop)
        large = [cell for cell in cells if cell.stop - cell.start > max_task_size]
        subtrees += cells[len(large) :]
        cells = [half for halves in parallel_map(split_cell, large, threads) for half in halves]
    parallel_map(split_cell, sorted(subtrees, key=lambda cell: cell.start - cell.stop), threads)
    return split_depths
