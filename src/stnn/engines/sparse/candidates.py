"""Candidates of one query that are processed as a block, which avoids data dependencies between consecutive rows."""

from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.engines.sparse.duplicates import DuplicateGroups, get_distinct_row
from stnn.kernels.compiler.jit import inline, subroutine
from stnn.kernels.rank_sort import claim_slot, compute_ranks
from stnn.kernels.simd.lanes import load, splat, store
from stnn.kernels.simd.memory import Pointer, pointer
from stnn.metrics.sparse import (
    Entries,
    ScatteredQuery,
    SparseMetric,
    compute_scattered_distance,
    plain_cosine,
    scatter_row,
)

BLOCK_SIZE = 64


class CandidateBlock(NamedTuple):
    rows: Array  # indices of distinct rows
    distances: Array  # NaN until known
    widths: Array
    keys: Array  # `keys` and `ranks` are sort buffers
    ranks: Array
    values: Array  # a buffer for the aligned values of `capacity` rows
    capacity: int

    @classmethod
    def allocate(cls, row_size: int, total_size: int) -> "CandidateBlock":
        """Allocate `row_size` values per row, for as many rows as fit in about `total_size` values."""
        (rows, widths), capacity = np.empty((2, BLOCK_SIZE), np.int64), min(total_size // row_size + 1, BLOCK_SIZE)
        sort_buffers = np.empty(BLOCK_SIZE, np.float32), np.empty(2 * BLOCK_SIZE, np.int32)
        return cls(rows, np.empty(BLOCK_SIZE), widths, *sort_buffers, np.empty(capacity * row_size), capacity)


@inline
def sort_block(keys: Pointer, rows: Pointer, count: int, block: CandidateBlock) -> None:
    """Sort up to BLOCK_SIZE rows by their keys."""
    old_keys, old_rows, ranks = pointer(block.keys, 0), pointer(block.rows, 0), pointer(block.ranks, 0)
    compute_ranks(keys, count, np.inf, np.int32(0), old_keys, ranks)
    store(ranks, BLOCK_SIZE, splat(np.int32(0), BLOCK_SIZE))
    for i in range(0, count, 8):
        store(old_rows, i, load(rows, i, 8))
    for i in range(count):
        index = claim_slot(ranks[i], pointer(ranks, BLOCK_SIZE))
        keys[index], rows[index] = old_keys[i], old_rows[i]


@subroutine
def compute_distances(
    entries: Entries,
    duplicates: DuplicateGroups,
    metric: SparseMetric,
    query: ScatteredQuery,
    block: CandidateBlock,
    count: int,
    expect_shared: bool,
) -> int:
    """Fill in the distances; NaN where sharing a feature with `query` differs from `expect_shared`. Return the work."""
    rows, distances, widths = pointer(block.rows, 0), pointer(block.distances, 0), pointer(block.widths, 0)
    values, used, work = pointer(block.values, 1), 0, 0
    for i in range(count):
        row, width = get_distinct_row(entries, duplicates, rows[i]), -1
        distance, has_shared = plain_cosine(query, row) if metric.form.cosine else (np.nan, False)
        if distance != distance:
            distance, width = distances[i], scatter_row(query, row, pointer(values, used))
            has_shared = width < query.length + row.length
        distances[i] = distance if has_shared == expect_shared else np.nan
        widths[i] = width if has_shared == expect_shared and distance != distance else -1
        used, work = used + widths[i] + 1, work + 50 + 8 * (query.length + row.length)
    while used:
        count -= 1
        if widths[count] >= 0:
            row, used = get_distinct_row(entries, duplicates, rows[count]), used - widths[count] - 1
            distances[count] = compute_scattered_distance(metric, query, row, pointer(values, used), widths[count])
    return work
