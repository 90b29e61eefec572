"""The search under Chebyshev distance and high Minkowski powers, where no sum bounds the distance.

A row's peak is its largest absolute value. It is a lower bound on the distance to any row that lacks that column.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.core.threads import split_range
from stnn.engines.base import SearchStats
from stnn.engines.sparse.batch import HITS, VERIFIED, Batch, Found, Walk, accepts_any_duplicate, can_win, keep
from stnn.engines.sparse.duplicates import FIRST, DuplicateGroups, get_distinct_row
from stnn.engines.sparse.structure import Structure
from stnn.filters import Filter
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.simd.memory import pointer
from stnn.metrics.base import LARGEST_FLOAT, ROUNDING, SMALLEST_NORMAL
from stnn.metrics.sparse import (
    Entries,
    Merged,
    Row,
    SparseMetric,
    compute_scattered_distance,
    row_between,
    scatter_query,
    scatter_row,
    scramble,
)

_HASH_BITS = 14


class _Rows(NamedTuple):
    entries: Entries
    duplicates: DuplicateGroups
    pairs: Array
    peaks: Array  # for each distinct row
    peak_hashes: Array  # the hash of the column that has its peak


class _Queries(NamedTuple):
    entries: Entries
    lists: Walk
    states: Array
    row_filter: Filter
    aligned_row: Array  # a buffer for one row
    has_hash: Array  # for each hash: whether the current query has such a column


@inline
def _hash_column(column: int) -> int:
    return int(np.int64(scramble(column) >> np.uint64(64 - _HASH_BITS)))


@inline
def _bound_unmatched_entry(metric: SparseMetric, row: Row, entry: int) -> float:
    """Return a lower bound on the distance to a row that lacks this entry's column."""
    weight = metric.weights[row.columns[entry]] if metric.weights.size else 1.0
    value = abs(row.values[entry]) * (weight if weight == 0 or weight == 1 else weight ** (1 / metric.form.p))
    if metric.form.p == np.inf:
        return float(value)
    return float(max(min(value, LARGEST_FLOAT) * (1 - ROUNDING) - SMALLEST_NORMAL, 0.0))


@kernel
def _fill_peaks(rows: _Rows, metric: SparseMetric, start: int, stop: int) -> None:
    for distinct in range(start, stop):
        row = get_distinct_row(rows.entries, rows.duplicates, distinct)
        for entry in range(row.length):
            value = _bound_unmatched_entry(metric, row, entry)
            if value > rows.peaks[distinct]:
                rows.peaks[distinct], rows.peak_hashes[distinct] = value, _hash_column(row.columns[entry])


@inline
def _find_query_peak(metric: SparseMetric, query_lists: Walk, first: int, row: Row) -> tuple[float, int]:
    """Return the query's peak and, among the entries that attain it, the one with the shortest posting list."""
    peak, peak_entry, shortest = 0.0, -1, 0
    for entry in range(first, first + row.length):
        value = _bound_unmatched_entry(metric, row, entry - first)
        pairs = query_lists.ends[entry] - query_lists.begins[entry]
        if value > peak or (value == peak and pairs < shortest):
            peak, peak_entry, shortest = value, entry, pairs
    return peak, peak_entry


@kernel
def _search(
    rows: _Rows,
    metric: SparseMetric,
    row_range: tuple[int, int],
    queries: _Queries,
    order: Array,
    merge_buffer: Merged,
    results: Found,
) -> int:
    """Search `row_range` for a prefix of `order`, until the work or hit limit is reached. Return its length.

    Rows are visited in ascending order, so a row that ties with the k-th distance can be skipped.
    """
    duplicates, query_lists, collector, work = rows.duplicates, queries.lists, results.collector, 0
    for position in range(order.size):
        if work > results.work_limit or results.counts[HITS] > results.hit_limit:
            return position
        query = order[position]
        query_row = row_between(queries.entries, query_lists.starts[query], query_lists.starts[query + 1])
        peak, entry = _find_query_peak(metric, query_lists, query_lists.starts[query], query_row)
        pair, end = (query_lists.begins[entry], query_lists.ends[entry]) if entry >= 0 else (0, 0)
        while pair < end and rows.pairs[pair, 0] < row_range[0]:
            pair += 1
        for i in range(query_row.length):
            queries.has_hash[_hash_column(query_row.columns[i])] = True
        distinct = row_range[0] + queries.states[query].resume_offset
        loaded_query = scatter_query(merge_buffer, query_row)
        state = queries.states[query]
        while distinct < row_range[1] and work <= results.work_limit:
            next_listed = np.int64(rows.pairs[pair, 0]) if pair < end else row_range[1]
            first = duplicates.records[distinct, FIRST]
            if distinct < next_listed and not can_win(collector, query, peak, first):
                distinct = next_listed
                continue
            lower_bound = 0.0 if queries.has_hash[rows.peak_hashes[distinct]] else rows.peaks[distinct]
            if can_win(collector, query, lower_bound, first) and accepts_any_duplicate(
                duplicates, queries.row_filter, query, distinct
            ):
                row = get_distinct_row(rows.entries, rows.duplicates, distinct)
                width = scatter_row(loaded_query, row, pointer(queries.aligned_row, 1))
                distance = compute_scattered_distance(metric, loaded_query, row, pointer(queries.aligned_row, 1), width)
                work += 50 + 32 * width + 16 * keep(duplicates, queries.row_filter, results, query, distinct, distance)
                results.counts[VERIFIED] += 1
            pair, distinct, work = pair + (distinct == next_listed), distinct + 1, work + 4
        for i in range(query_row.length):
            queries.has_hash[_hash_column(query_row.columns[i])] = False
        if entry >= 0:
            query_lists.begins[entry] = pair
        state.resume_offset, work = (
            distinct - row_range[0] if distinct < row_range[1] else 0,
            work + 20 * query_row.length,
        )
        if distinct < row_range[1]:
            return position
    return order.size


class PeakSearch:
    def __init__(self, entries: Entries, metric: SparseMetric, structure: Structure) -> None:
        count, self._metric = len(structure.duplicates.records), metric
        self._rows = _Rows(
            entries, structure.duplicates, structure.postings.pairs, np.zeros(count), np.zeros(count, "u2")
        )
        for chunk in split_range(count, (1 << 22) // (1 + structure.scale.max_row_length)):
            _fill_peaks(self._rows, metric, chunk.start, chunk.stop)

    def search(
        self, batch: Batch, chunks: list[slice], merge_buffer: Merged, results: Found, stats: SearchStats
    ) -> Iterator[None]:
        """Search `chunks` of distinct rows. Yield after each kernel call."""
        buffers = np.empty(merge_buffer.row_capacity), np.zeros(1 << _HASH_BITS, np.bool_)
        queries = _Queries(batch.entries, batch.walk, batch.plans, batch.row_filter, *buffers)
        for chunk in chunks:
            done_count = 0
            while done_count < batch.order.size:
                done_count += _search(
                    self._rows,
                    self._metric,
                    (chunk.start, chunk.stop),
                    queries,
                    batch.order[done_count:],
                    merge_buffer,
                    results,
                )
                yield
        stats.add_counts(collected=int(results.counts[VERIFIED]))
