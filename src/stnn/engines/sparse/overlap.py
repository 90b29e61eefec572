"""The search by overlap: collect and verify, in rounds."""

from collections.abc import Iterator

import numpy as np

from stnn.core.results import Array
from stnn.engines.base import SearchStats
from stnn.engines.sparse.batch import Batch, Found
from stnn.engines.sparse.candidates import CandidateBlock
from stnn.engines.sparse.collect import UNTOUCHED, CandidateBuffer, RowChunk, collect_candidates
from stnn.engines.sparse.postings import SWEEP_ROWS, get_accumulator_address
from stnn.engines.sparse.structure import Structure
from stnn.engines.sparse.verify import Candidates, IndexedRows, verify_candidates
from stnn.kernels.arrays import huge_page_full
from stnn.metrics.sparse import Entries, Merged, SparseMetric
from stnn.metrics.sparse_forms import Gain

# If the bound is loose, an estimated threshold admits this many times k rows.
_LOOSE_BOUND_OVERSAMPLING = 4
# Capacity for the candidates of several queries, beyond what one query may need.
_EXTRA_CANDIDATES = 1 << 16
# Limits a block of long rows to a small fraction of the work of a kernel call.
_WORK_PER_BLOCK_VALUE = 256


class OverlapSearch:
    def __init__(self, entries: Entries, metric: SparseMetric, structure: Structure, gain: Gain) -> None:
        self._entries, self._metric, self._structure = entries, metric, structure
        self._accumulator = get_accumulator_address(gain)
        # Initializing the overlaps would cost more than a single query, so they are pooled.
        self._overlap_pool: list[Array] = []

    def _acquire_overlaps(self, row_count: int) -> Array:
        try:
            overlaps = self._overlap_pool.pop()
        except IndexError:
            overlaps = np.empty(0)
        if overlaps.size < row_count + SWEEP_ROWS:
            overlaps = huge_page_full((row_count + SWEEP_ROWS,), UNTOUCHED, np.float32)
        return overlaps

    def _allocate_candidates(self, batch: Batch, results: Found, row_count: int) -> CandidateBuffer:
        target_count = results.collector.k * (1 if self._metric.form.tight else _LOOSE_BOUND_OVERSAMPLING) + (
            batch.row_filter.own_rows.size > 0
        )
        size = row_count + 2 * SWEEP_ROWS + min(_EXTRA_CANDIDATES, row_count * (batch.order.size - 1))
        ends = np.zeros(batch.order.size + 1, np.int64)
        target_count = 0 if results.hits.indices.size else target_count
        return CandidateBuffer(
            np.empty(size, np.float32), np.empty(size, np.int64), ends, target_count, results.work_limit
        )

    def search(
        self, batch: Batch, chunks: list[slice], merge_buffer: Merged, results: Found, stats: SearchStats
    ) -> Iterator[None]:
        """Search `chunks` of distinct rows, of which the first is the longest. Yield after each kernel call."""
        (duplicates, postings, ranking, weights, scale), metric = self._structure, self._metric
        overlaps = self._acquire_overlaps(chunks[0].stop)
        buffer = self._allocate_candidates(batch, results, chunks[0].stop)
        block = CandidateBlock.allocate(merge_buffer.row_capacity, results.work_limit // _WORK_PER_BLOCK_VALUE)
        positions = np.empty(chunks[0].stop, np.int32)
        collect_arguments = (
            metric.form,
            scale,
            duplicates,
            batch.walk,
            batch.row_filter,
            batch.plans,
            results.collector.limits,
        )
        verify_arguments = (metric, scale, batch.entries, batch.terms, batch.row_filter, batch.plans)
        for rows in chunks:
            chunk = RowChunk(
                rows.start, rows.stop, self._accumulator, postings.pairs, postings.dense, weights, overlaps
            )
            stored, pending = IndexedRows(self._entries, duplicates, ranking, rows.start, rows.stop), batch.order
            while pending.size:
                buffer.ends[0] = 0
                count = collect_candidates(chunk, *collect_arguments, pending, buffer)
                queries, buffered, done_count = pending[:count], int(buffer.ends[count]), 0
                np.negative(buffer.scores[:buffered], out=buffer.scores[:buffered])
                while done_count < count:
                    candidates = Candidates(
                        queries[done_count:], buffer.ends[done_count:], buffer.scores, buffer.rows, positions
                    )
                    done_count += verify_candidates(stored, *verify_arguments, candidates, merge_buffer, block, results)
                    yield
                retries = queries[batch.plans["max_score"][queries] < np.inf]
                pending = np.concatenate([retries, pending[count:]])
                stats.add_counts(rounds=1 + bool(retries.size), collected=buffered)
            batch.walk.begins[:] = batch.walk.cursors
        self._overlap_pool.append(overlaps)
