"""The scan order of a screen's rows, in which every sampling round is a random sample."""

from typing import NamedTuple

import numpy as np

from stnn.bounds.duplicates import NO_DUPLICATES, Duplicates
from stnn.core.results import Array
from stnn.kernels.compiler.jit import kernel
from stnn.kernels.simd.lanes import count_trailing_zeros
from stnn.kernels.simd.memory import pointer

_STRATUM_COUNT = 16


class Layout(NamedTuple):
    """Rows in scan order: by cell, each padded to whole blocks; then by random stratum, excess duplicates last."""

    order: Array  # the row in each slot, or -1
    cell_starts: Array  # in blocks, followed by the end of the last cell
    needed_blocks: Array  # per cell; later blocks hold only excess duplicates
    kept_duplicates: int  # `Duplicates.kept_count`


@kernel
def _distribute_rows(row_count: int, cells: Array, is_excess: Array, cursors: Array, order: Array) -> None:
    """Run one pass of a counting sort by cell and stratum: advance `cursors`, and fill `order` unless it is empty."""
    for row in range(row_count):
        row_hash = np.uint64(row + 1) * np.uint64(0x9E3779B97F4A7C15)
        row_hash = (row_hash ^ (row_hash >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
        # Like the sampling rounds, each stratum is three times the size of all previous ones together.
        stratum = (
            _STRATUM_COUNT
            - 1
            - count_trailing_zeros(np.int64(row_hash >> np.uint64(32)) | (1 << 2 * _STRATUM_COUNT - 2)) // 2
        )
        cursor = pointer(cursors, (cells[row] if cells.size else 0) * (_STRATUM_COUNT + 1))
        stratum = _STRATUM_COUNT if is_excess.size and is_excess[row] else stratum
        if order.size:
            order[cursor[stratum]] = row
        cursor[stratum] += 1


def create_layout(
    row_count: int,
    block_rows: int,
    cells: Array | None = None,
    cell_count: int = 1,
    duplicates: Duplicates = NO_DUPLICATES,
) -> Layout:
    """Create a scan order. Rows keep their order within a stratum, so that reads stay sequential."""
    keys = row_count, np.empty(0, np.int16) if cells is None else cells, duplicates.rows
    counts = np.zeros((cell_count, _STRATUM_COUNT + 1), np.int64)
    _distribute_rows(*keys, counts, np.empty(0, np.int64))
    ends = counts.cumsum(axis=1)
    cell_starts = np.zeros(cell_count + 1, np.int64)
    np.cumsum(-(-ends[:, -1] // block_rows), out=cell_starts[1:])
    order = np.full(cell_starts[-1] * block_rows, -1)
    _distribute_rows(*keys, ends - counts + cell_starts[:-1, None] * block_rows, order)
    return Layout(order, cell_starts, -(-ends[:, -2] // block_rows), duplicates.kept_count)
