"""Building the data structures of the sparse engine."""

from functools import partial
from itertools import pairwise
from operator import call
from typing import Any, NamedTuple

import numpy as np

from stnn.core.results import Array, Hits
from stnn.core.threads import parallel_map, raise_if_cancelled, split_evenly, split_range
from stnn.engines.sparse.codes import Scale, encode
from stnn.engines.sparse.duplicates import FIRST, DuplicateGroups, find_duplicates
from stnn.engines.sparse.postings import (
    SWEEP_ROWS,
    Postings,
    allocate_postings,
    assign_slots,
    count_slots,
    fill_postings,
)
from stnn.kernels.arrays import as_read_only, huge_page_empty, huge_page_full
from stnn.kernels.selection import merge_hits
from stnn.metrics.base import SMALLEST_NORMAL
from stnn.metrics.sparse import Entries, SparseMetric
from stnn.metrics.sparse_forms import CORRELATION, PEAK, Form

_ENTRIES_PER_CALL = 1 << 16
# The row count from which a radix sort saves more than its compile time.
_MIN_RADIX_SORT_ROWS = 4096


class Ranking(NamedTuple):
    """The distinct rows by (term, row). Under CORRELATION, a second half has them by (-term, row)."""

    rows: Array
    terms: Array


class Structure(NamedTuple):
    duplicates: DuplicateGroups
    postings: Postings
    ranking: Ranking
    weights: Array  # float32, of each distinct row, padded for a sweep
    scale: Scale


def split_rows_by_entries(starts: Array, max_entries: int) -> list[slice]:
    """Split the rows with offsets `starts` into slices of up to about `max_entries` entries and rows each."""
    count = len(starts) - 1
    if starts[-1] - starts[0] <= max_entries:
        return split_range(count, max_entries)
    by_entries = np.searchsorted(starts, np.arange(starts[0], starts[-1], max_entries))
    edges = sorted({*by_entries.tolist(), *range(0, count, max_entries), count})
    return list(map(slice, edges, edges[1:]))


def get_max_row_length(entries: Entries) -> int:
    return int((entries.starts[1:] - entries.starts[:-1]).max())


def _build_ranking(form: Form, terms: Array, dtype: Any) -> Ranking:
    if form.kind != CORRELATION and not (terms[1:] < terms[:-1]).any():
        return Ranking(as_read_only(np.arange(len(terms), dtype=dtype)), as_read_only(terms))
    rows = _argsort_stable(terms)
    if form.kind == CORRELATION:
        rows = np.concatenate([rows, _argsort_stable(-terms)])
    return Ranking(as_read_only(rows, dtype), as_read_only(terms.take(rows)))


def _argsort_stable(terms: Array) -> Array:
    count = len(terms)
    if count < _MIN_RADIX_SORT_ROWS or np.count_nonzero(terms[1:] < terms[:-1]) < _MIN_RADIX_SORT_ROWS:
        return np.argsort(terms, kind="stable")
    return merge_hits([Hits(np.array([0, count]), np.arange(count), terms.copy())]).indices


def _compute_scale(entries: Entries, metric: SparseMetric) -> Scale:
    lowest, highest = float(entries.values.min(initial=0)), float(entries.values.max(initial=0))
    value, weight = max(-lowest, highest, SMALLEST_NORMAL), float(metric.weights.max(initial=0)) or 1.0
    return Scale(value, weight, metric.form.signed and lowest < 0, get_max_row_length(entries))


def _split_into_shards(records: Array, chunks: list[slice], count: int) -> list[list[slice]]:
    """Group the distinct rows of `chunks` into up to `count` consecutive shards, each a list of chunks."""
    edges = [0, *np.searchsorted(records[:, FIRST], np.array([item.stop for item in chunks], records.dtype)).tolist()]
    distinct = [slice(start, stop) for start, stop in pairwise(edges) if start < stop]
    return [distinct[shard] for shard in split_evenly(len(distinct), len(distinct), count)]


def build_structure(entries: Entries, metric: SparseMetric, threads: int, query_count: int) -> Structure:
    """Build the index. Each thread counts the columns of one shard of rows, then fills its part of every list."""
    chunks = split_rows_by_entries(entries.starts, _ENTRIES_PER_CALL)
    threads = min(threads, len(chunks))
    tasks: list[Any] = [
        partial(find_duplicates, entries, chunks),
        partial(
            assign_slots, entries.columns, metric.width, query_count * entries.columns.size // (entries.starts.size - 1)
        ),
        partial(_compute_scale, entries, metric),
    ]
    duplicates, slots, scale = parallel_map(call, tasks, threads)
    records = duplicates.records
    # Each shard has a cursor per slot, so the shard count is capped to use no more memory than the pairs.
    shards = _split_into_shards(records, chunks, min(threads, 2 + 2 * entries.columns.size // slots.size))
    cursors = huge_page_full((len(shards), slots.size), 0, records.dtype)
    terms = huge_page_empty((len(records),), np.float64)
    weights = huge_page_empty((len(records) + SWEEP_ROWS,), np.float32)
    weights[-SWEEP_ROWS:] = 0

    def count_shard(shard: int) -> None:
        for chunk in shards[shard]:
            raise_if_cancelled()
            count_slots(slots.entry_slots, records[chunk], cursors[shard])

    def fill_chunk(shard: int, chunk: slice) -> float:
        """Return the largest size of a row."""
        raise_if_cancelled()
        first_rows = records[chunk, FIRST]
        rows = entries._replace(starts=entries.starts[first_rows[0] : int(first_rows[-1]) + 2])
        encoded, offsets = encode(metric, scale, rows, scale.max_row_length, queries=False), first_rows - first_rows[0]
        fill_postings(postings, slots.entry_slots, cursors[shard], encoded.codes, records[chunk], chunk.start)
        terms[chunk], sizes = encoded.terms.take(offsets), encoded.sizes.take(offsets)
        weights[chunk] = terms[chunk] if metric.form.kind == CORRELATION else sizes
        return float(sizes.max())

    def fill_shard(shard: int) -> float:
        return max(fill_chunk(shard, chunk) for chunk in shards[shard])

    parallel_map(count_shard, range(len(shards)), threads)
    postings = allocate_postings(slots.keys, cursors, len(records), allow_dense=metric.form.kind != PEAK)
    scale = scale._replace(largest_size=max(parallel_map(fill_shard, range(len(shards)), threads)))
    ranking = _build_ranking(metric.form, terms, records.dtype)
    return Structure(duplicates, Postings(*map(as_read_only, postings)), ranking, as_read_only(weights), scale)
