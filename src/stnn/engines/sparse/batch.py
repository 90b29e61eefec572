"""A batch of queries, ready for the kernels, and what has been found for it."""

from typing import NamedTuple

import numpy as np

from stnn.core.results import Array, Hits
from stnn.engines.sparse.bounds import QUERY_STATE_DTYPE, set_bound
from stnn.engines.sparse.codes import EncodedRows, Scale, encode
from stnn.engines.sparse.duplicates import FIRST, NO_DUPLICATE, OTHERS, RECORD_SIZE, DuplicateGroups
from stnn.engines.sparse.postings import Postings, find_slot
from stnn.engines.sparse.structure import Structure, get_max_row_length
from stnn.filters import Filter, accepts
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.selection import Collector, add_nearest, has_kth_distance
from stnn.kernels.simd.hints import optimize_for_size
from stnn.kernels.simd.memory import Pointer, pointer, prefetch
from stnn.kernels.sorting import precedes
from stnn.metrics.sparse import Entries, SparseMetric
from stnn.metrics.sparse_forms import PEAK, Form

# With fewer than one pair for this many rows, revisiting the lists is cheaper than sweeping all rows.
SWEEP_RARITY = 12
# The overlaps of a block of rows stay in the first-level cache, unless that cuts the lists into short pieces.
_BLOCK, _PAIRS_PER_VISIT = 4096, 16
# The fields of `Found.counts`.
HITS, VERIFIED = range(2)


class Walk(NamedTuple):
    """The codes of those entries of some queries that have a list, and how far along it the search has come.

    Each query's longest list comes first. Under PEAK, the entries are all there, in their own order.
    """

    starts: Array
    codes: Array
    begins: Array  # the first pair of the rows being searched, or as in `Postings.lists`
    cursors: Array
    ends: Array


class Batch(NamedTuple):
    entries: Entries
    terms: Array
    walk: Walk
    plans: Array
    order: Array  # queries with the same longest list are adjacent, so they find its rows in cache
    longest_query: int
    row_filter: Filter


class Found(NamedTuple):
    collector: Collector  # a radius search reads only the limits
    hits: Hits  # empty unless it is a radius search; `indptr` counts the hits of each query
    counts: Array
    hit_limit: int  # a query may start only with at most this many hits held
    work_limit: int  # steps of about a nanosecond after which a kernel returns, so that Ctrl-C is handled


@kernel
def _plan_queries(
    postings: Postings,
    form: Form,
    scale: Scale,
    columns: Array,
    coded: EncodedRows,
    walk: Walk,
    plans: Array,
    keys: Array,
) -> None:
    optimize_for_size()
    rows, kept, last = postings.dense.shape[1], 0, 0
    codes, begins, ends = pointer(walk.codes, 0), pointer(walk.begins, 0), pointer(walk.ends, 0)
    for entry in range(columns.size):
        ends[entry] = find_slot(postings.keys, columns[entry])
        prefetch(pointer(postings.lists, 2 * ends[entry]), 0)
    for entry in range(columns.size):
        span = pointer(postings.lists, 2 * ends[entry])
        begins[entry], ends[entry] = span[0], span[1]
    for query in range(plans.size):
        plan, first, last, walk.starts[query] = plans[query], last, walk.starts[query + 1], kept
        plan.size, plan.unit, plan.resume_offset = coded.sizes[query], coded.units[query], 0
        set_bound(plan, form, scale, coded.terms[query], last - first)
        pairs, max_length, longest, positive = 0, 0, kept, not scale.any_negative
        for entry in range(first, last):
            length = ends[entry] - begins[entry] if begins[entry] >= 0 else rows
            max_length, longest = (length, kept) if length > max_length else (max_length, longest)
            codes[kept], begins[kept], ends[kept] = codes[entry], begins[entry], ends[entry]
            # A column that no row has adds nothing to any overlap.
            kept += (length > 0) | (form.kind == PEAK)
            pairs, positive = pairs + length, positive & (codes[entry] > 0)
        plan.skips_zero, keys[query], head = positive, begins[longest] if max_length else 0, walk.starts[query]
        if max_length and form.kind != PEAK:
            codes[head], codes[longest] = codes[longest], codes[head]
            begins[head], begins[longest] = begins[longest], begins[head]
            ends[head], ends[longest] = ends[longest], ends[head]
        plan.block = (
            (_BLOCK if 2 * rows > 3 * _BLOCK else rows) if max_length == rows or pairs * SWEEP_RARITY > rows else 0
        )
        while 0 < plan.block < rows and plan.block * pairs < _PAIRS_PER_VISIT * (kept - head) * rows:
            plan.block *= 2
    walk.starts[plans.size] = kept


def prepare(entries: Entries, row_filter: Filter, metric: SparseMetric, structure: Structure) -> Batch:
    count, longest = entries.starts.size - 1, get_max_row_length(entries)
    coded = encode(metric, structure.scale, entries, longest, queries=True)
    walk = Walk(entries.starts.astype(np.int64), coded.codes, *np.empty((3, entries.columns.size), np.int64))
    plans, keys = np.empty(count, QUERY_STATE_DTYPE), np.empty(count, np.int64)
    _plan_queries(structure.postings, metric.form, structure.scale, entries.columns, coded, walk, plans, keys)
    return Batch(entries, coded.terms, walk, plans, keys.argsort(), longest, row_filter)


@inline
def _get_duplicates(copies: DuplicateGroups, distinct: int) -> tuple[int, Pointer]:
    """The first duplicate, and where the others follow."""
    record = pointer(copies.records, RECORD_SIZE * distinct)
    return record[FIRST], pointer(copies.others, record[OTHERS])


@inline
def accepts_any_duplicate(copies: DuplicateGroups, row_filter: Filter, query: int, distinct: int) -> bool:
    row, others = _get_duplicates(copies, distinct)
    while row != NO_DUPLICATE and not accepts(row_filter, query, row):
        row, others = others[0], pointer(others, 1)
    return row != NO_DUPLICATE


@inline
def can_win(collector: Collector, query: int, distance: float, row: int) -> bool:
    """Whether this row, or a later one, may still be kept at this distance."""
    if distance != collector.limits[query] or not has_kth_distance(collector, query):
        return distance <= collector.limits[query]
    return precedes(distance, row, collector.distances[query, collector.k - 1], collector.rows[query, collector.k - 1])


@inline
def keep(copies: DuplicateGroups, row_filter: Filter, found: Found, query: int, distinct: int, distance: float) -> int:
    """Keep the duplicates of a distinct row that the query may return. Returns how many it visited."""
    collector, hits, (row, others), visited_count = found.collector, found.hits, _get_duplicates(copies, distinct), 0
    while row != NO_DUPLICATE and can_win(collector, query, distance, row):
        if accepts(row_filter, query, row):
            if hits.indices.size:
                hits.indices[found.counts[HITS]], hits.distances[found.counts[HITS]] = row, distance
                hits.indptr[query] += 1
                found.counts[HITS] += 1
            else:
                add_nearest(collector, query, distance, row)
        row, visited_count = others[visited_count], visited_count + 1
    return visited_count
