"""Verifying the candidates, and then scanning the ranking for rows that share no feature with the query."""

from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.engines.sparse.batch import HITS, VERIFIED, Found, accepts_any_duplicate, keep
from stnn.engines.sparse.bounds import compute_min_score
from stnn.engines.sparse.candidates import BLOCK_SIZE, CandidateBlock, compute_distances, sort_block
from stnn.engines.sparse.codes import Scale
from stnn.engines.sparse.disjoint import find_next_disjoint
from stnn.engines.sparse.duplicates import OTHERS, RECORD_SIZE, START, STOP, DuplicateGroups
from stnn.engines.sparse.structure import Ranking
from stnn.filters import Filter
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.selection import Collector, has_kth_distance, sort_reservoir
from stnn.kernels.simd.hints import optimize_for_size
from stnn.kernels.simd.memory import Pointer, pointer, prefetch
from stnn.metrics.sparse import NO_TERM, Entries, Merged, SparseMetric, row_of, scatter_query

# Rows are prefetched this far ahead, across queries, and their records twice as far.
_PREFETCH_DISTANCE = 16


class IndexedRows(NamedTuple):
    """The indexed rows, and the range `start:stop` of their ranking to scan for disjoint rows."""

    entries: Entries
    duplicates: DuplicateGroups
    ranking: Ranking
    start: int
    stop: int


class Candidates(NamedTuple):
    """The candidates of query i are `rows[ends[i] : ends[i + 1]]`."""

    queries: Array
    ends: Array
    keys: Array  # float32 negative scores
    rows: Array
    positions: Array  # a sparse set, used if there is one chunk: each distinct row's last index in `rows`, or garbage


@inline
def _prefetch_row(entries: Entries, duplicates: DuplicateGroups, rows: Pointer, position: int, last: int) -> None:
    upcoming = position + _PREFETCH_DISTANCE if position + _PREFETCH_DISTANCE < last else last
    prefetch(pointer(duplicates.records, RECORD_SIZE * rows[upcoming]), 0)
    record = pointer(duplicates.records, RECORD_SIZE * rows[position])
    prefetch(pointer(duplicates.others, record[OTHERS]), 0)
    for entry in (np.int64(record[START]), record[STOP] - 1):
        prefetch(pointer(entries.columns, entry), 0)
        prefetch(pointer(entries.values, entry), 0)


@inline
def _prefetch_query(queries: Entries, states: Array, collector: Collector, query: int) -> None:
    for offset in range(0, 128, 64):
        prefetch(pointer(queries.columns, queries.starts[query]), offset)
        prefetch(pointer(queries.values, queries.starts[query]), offset)
        prefetch(pointer(states, query), offset)
        prefetch(pointer(collector.distances, query * collector.rows.shape[1]), offset)
        prefetch(pointer(collector.rows, query * collector.rows.shape[1]), offset)


@inline
def _is_candidate(candidates: Candidates, start: int, stop: int, row: int) -> bool:
    position = pointer(candidates.positions, row)[0]
    return bool(pointer(candidates.rows, position)[0] == row) if start <= position < stop else False


@inline
def _take_candidates(
    keys: Pointer,
    rows: Pointer,
    position: int,
    stop: int,
    min_score: np.float32,
    block: CandidateBlock,
    target_count: int,
) -> tuple[int, int]:
    """Move candidates that reach `min_score` into `block`. Return the next position and their count."""
    block_rows, distances, count = pointer(block.rows, 0), pointer(block.distances, 0), 0
    while count < target_count and position < stop:
        block_rows[count], distances[count] = rows[position], np.nan
        count, position = count + (-keys[position] >= min_score), position + 1
    return position, count


@kernel
def verify_candidates(
    indexed: IndexedRows,
    metric: SparseMetric,
    scale: Scale,
    queries: Entries,
    terms: Array,
    row_filter: Filter,
    states: Array,
    candidates: Candidates,
    merge_buffer: Merged,
    block: CandidateBlock,
    results: Found,
) -> int:
    """Finish a round for a prefix of the queries, until the work or hit limit is reached. Return its length.

    The next query may be left partially processed, to be resumed. A query whose estimated threshold was too strict gets
    a finite `max_score`, which requests a second round.
    """
    optimize_for_size()
    duplicates, collector, ends, keys = (
        indexed.duplicates,
        results.collector,
        candidates.ends,
        pointer(candidates.keys, 0),
    )
    rows, last, prefetched, work = pointer(candidates.rows, 0), ends[candidates.queries.size] - 1, ends[0], 0
    block_rows, distances = pointer(block.rows, 0), pointer(block.distances, 0)
    for query_index in range(candidates.queries.size):
        if results.counts[HITS] > results.hit_limit:
            return query_index
        query, position, end = candidates.queries[query_index], ends[query_index], ends[query_index + 1]
        state, query_row = states[query], row_of(queries, query)
        if query_index + 1 < candidates.queries.size:
            _prefetch_query(queries, states, collector, candidates.queries[query_index + 1])
        rank_offset = len(duplicates.records) if NO_TERM < terms[query] < 0 else 0
        rank = rank_offset + indexed.start + state.resume_offset
        last_rank = rank_offset + indexed.stop if state.max_score == np.inf else 0
        loaded_query, sorted_end = scatter_query(merge_buffer, query_row), position
        threshold, min_score, work = np.inf, np.float32(-np.inf), work + 100 + 20 * (end - position + query_row.length)
        # If all rows that share a feature were collected, the others are known to be disjoint.
        complete = state.complete and candidates.positions.size == len(duplicates.records)
        done = False
        has_positions = False
        while True:
            if done or (
                position == end and collector.counts[query] >= collector.k and not has_kth_distance(collector, query)
            ):
                sort_reservoir(collector, query)
            if threshold != collector.limits[query]:
                threshold = collector.limits[query]
                min_score = compute_min_score(state, metric.form, scale, threshold)
            if done:
                break
            # Once a query has k rows, its threshold prunes most of the others.
            is_shared = position < end
            count = 0
            missing_count = 0 if results.hits.indices.size else collector.k - collector.counts[query]
            target_count = missing_count if 0 < missing_count < block.capacity else block.capacity
            needs_distances = is_shared or not complete
            if is_shared:
                if position == sorted_end:
                    sorted_end = position + BLOCK_SIZE if position + BLOCK_SIZE < end else end
                    while prefetched < sorted_end + _PREFETCH_DISTANCE and prefetched <= last:
                        _prefetch_row(indexed.entries, duplicates, rows, prefetched, last)
                        prefetched += 1
                    # Best-first order helps only in a top-k search that is missing few rows.
                    if not results.hits.indices.size and missing_count < 2 * BLOCK_SIZE:
                        sort_block(pointer(keys, position), pointer(rows, position), sorted_end - position, block)
                position, count = _take_candidates(keys, rows, position, sorted_end, min_score, block, target_count)
            else:
                for i in range(ends[query_index], end if complete and not has_positions else 0):
                    candidates.positions[rows[i]] = i
                has_positions = True
                target_count = target_count if missing_count > 0 or results.hits.indices.size else 1
                while count < target_count and rank < last_rank:
                    rank, distances[count] = find_next_disjoint(
                        duplicates, indexed.ranking, metric.form, collector, query, terms[query], rank, last_rank
                    )
                    if rank < last_rank:
                        block_rows[count], rank, work = indexed.ranking.rows[rank], rank + 1, work + 20
                        if not complete:
                            count += accepts_any_duplicate(duplicates, row_filter, query, block_rows[count])
                        elif not _is_candidate(candidates, ends[query_index], end, block_rows[count]):
                            count, needs_distances = count + 1, needs_distances | (distances[count] != distances[count])
                done = count == 0
            if needs_distances:
                work += compute_distances(indexed.entries, duplicates, metric, loaded_query, block, count, is_shared)
                results.counts[VERIFIED] += count
            for i in range(count):
                work += 16 * keep(duplicates, row_filter, results, query, block_rows[i], distances[i])
            if work > results.work_limit and not done:
                ends[query_index], state.resume_offset, state.complete = (
                    position,
                    rank - rank_offset - indexed.start,
                    False,
                )
                return query_index
        state.max_score, state.resume_offset = state.estimate if state.estimate > min_score else np.inf, 0
        if work > results.work_limit:
            return query_index + 1
    return candidates.queries.size
