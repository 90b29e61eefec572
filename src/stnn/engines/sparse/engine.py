"""The sparse engine: it searches runs of distinct rows for batches of queries."""

from typing import Any

import numpy as np

from stnn.core.results import WORKING_BYTES, Hits
from stnn.core.threads import raise_if_cancelled, split_evenly, split_range
from stnn.engines.base import BuildArguments, Request
from stnn.engines.coefficients import SPARSE_QUERY, SPARSE_QUERY_ENTRY
from stnn.engines.schedule import Schedule, limit_threads
from stnn.engines.sparse.batch import HITS, VERIFIED, Found, prepare
from stnn.engines.sparse.overlap import OverlapSearch
from stnn.engines.sparse.peaks import PeakSearch
from stnn.engines.sparse.postings import SWEEP_ROWS
from stnn.engines.sparse.structure import build_structure, split_rows_by_entries
from stnn.kernels.arrays import as_read_only, round_up
from stnn.kernels.selection import Collector, finish, join_hits, merge_hits
from stnn.metrics.sparse import Entries, Merged, SparseMetric
from stnn.metrics.sparse_forms import PEAK, form_of
from stnn.modes import QueryIndices, Result

MAX_RUN_LENGTH = 1 << 18
_BYTES_PER_RUN_ROW = 48
_ENTRIES_PER_RUN = 1 << 24
_WORK_PER_CALL = 1 << 25
# The dense columns of a run stay in cache from one query to the next, but each run may verify k more rows.
_FULL_BYTES_PER_RUN = 4 << 20
_MAX_BATCH_SIZE = 4096
_BYTES_PER_ENTRY = 48
_BYTES_PER_MERGED_ENTRY = 80
_PAIRS_PER_RADIUS_BATCH = 1 << 26
_HITS_PER_CALL = 1 << 17
_NO_HITS = Hits(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


def _make_read_only(structure: Any) -> Any:
    """Give a saved structure the types that the kernels were compiled for."""
    if isinstance(structure, tuple):
        return type(structure)(*map(_make_read_only, structure))
    return as_read_only(structure) if isinstance(structure, np.ndarray) else structure


class SparseEngine:
    """Serves CSR rows at a cost that depends on their non-zeros, whatever their width."""

    def __init__(self, source: BuildArguments, structure: Any = None) -> None:
        (self._row_count, width), self._entry_count, self._spec = source.rows.shape, source.rows.nnz, source.spec
        (form, gain), entries = form_of(source.metric, width), Entries.of(source.rows)
        self._metric = SparseMetric.of(source.metric, form, width)
        if structure is None:
            structure = build_structure(entries, self._metric, source.threads, source.queries)
        self.structure = _make_read_only(structure)
        self._distinct_count, arguments = (
            len(self.structure.duplicates.records),
            (entries, self._metric, self.structure),
        )
        self._searcher = PeakSearch(*arguments) if form.kind == PEAK else OverlapSearch(*arguments, gain)

    def search(self, request: Request, out: Result) -> Result:
        # Each thread holds at least one query's collector, and three times as much to sort it.
        threads = limit_threads(request.threads, 4 * request.mode.get_bytes_per_query())
        request = request if threads == request.threads else request._replace(threads=threads)
        schedule = self._create_schedule(request)
        return schedule.run_batches(lambda batch, view: self._search_batch(request, batch, view), request, out)

    def _create_schedule(self, request: Request) -> Schedule:
        count, starts, threads = len(request.limits), request.queries.indptr, request.threads
        if request.mode.k:
            max_batch_size = WORKING_BYTES // (8 * threads * request.mode.get_bytes_per_query())
        else:
            max_batch_size = _PAIRS_PER_RADIUS_BATCH // self._row_count
        seconds = count * SPARSE_QUERY(self._distinct_count) + int(starts[-1]) * SPARSE_QUERY_ENTRY
        threads = limit_threads(threads, 1, seconds / self._spec.min_seconds_per_thread)
        if threads > 1:  # Each needs memory to merge the longest query with the longest row.
            merged_length = 1 + int((starts[1:] - starts[:-1]).max()) + self.structure.scale.max_row_length
            threads = limit_threads(threads, _BYTES_PER_MERGED_ENTRY * merged_length)
        max_entries = WORKING_BYTES // (4 * threads * _BYTES_PER_ENTRY)
        max_batch_size = min(max_batch_size, _MAX_BATCH_SIZE, max(64, count // (4 * threads)) if threads > 1 else count)
        batches = []
        for span in split_evenly(count, max_batch_size, threads):
            runs = split_rows_by_entries(starts[span.start : span.stop + 1] - starts[span.start], max_entries)
            batches += [slice(span.start + run.start, span.start + run.stop) for run in runs]
        return Schedule(batches, threads)

    def _split_rows(self, k: int, threads: int) -> list[slice]:
        """Return runs of distinct rows, of about equal length."""
        time_limit = _ENTRIES_PER_RUN * self._row_count // (1 + self._entry_count)
        cache_limit = max(2048, 100 * k, _FULL_BYTES_PER_RUN // max(4 * len(self.structure.postings.dense), 1))
        memory_limit = WORKING_BYTES // (2 * threads * _BYTES_PER_RUN_ROW)
        length = split_evenly(self._distinct_count, min(MAX_RUN_LENGTH, time_limit, cache_limit, memory_limit), 1)[
            0
        ].stop
        return split_range(self._distinct_count, round_up(length, SWEEP_ROWS))

    def _allocate_output(self, request: Request, queries: slice) -> Found:
        limits, hits, hit_limit, row_count = request.limits[queries], _NO_HITS, 0, self._row_count
        if not request.mode.k:
            hit_limit = min(row_count * len(limits), _HITS_PER_CALL)
            # A run gives a query its candidates, as many rows from the ranking, and their duplicates.
            size = hit_limit + min(row_count, 2 * MAX_RUN_LENGTH + row_count - self._distinct_count)
            hits = Hits(np.zeros(len(limits), np.int64), np.empty(size, np.int64), np.empty(size))
        return Found(
            Collector.start(request.mode.k or 1, limits), hits, np.zeros(2, np.int64), hit_limit, _WORK_PER_CALL
        )

    def _search_batch(self, request: Request, queries: slice, out: Result) -> Result:
        entries, row_filter = Entries.of(request.queries, queries), request.row_filter.for_queries(queries)
        batch = prepare(entries, row_filter, self._metric, self.structure)
        merged = Merged.start(self._metric, batch.longest_query, self.structure.scale.max_row_length)
        output, stats = self._allocate_output(request, queries), request.stats
        runs = self._split_rows(output.collector.k, request.threads)
        parts: list[tuple[QueryIndices, Hits]] = []
        for _ in self._searcher.search(batch, runs, merged, output, stats):  # It yields after each kernel call.
            raise_if_cancelled()
            if not request.mode.k and ((hit_count := int(output.counts[HITS])) or not parts):
                stats.add_hits(hit_count)
                counts, indices, distances = output.hits
                hits = Hits.from_counts(counts[batch.order], indices[:hit_count].copy(), distances[:hit_count].copy())
                parts.append((batch.order, hits))
                output.counts[HITS] = counts[:] = 0
        stats.add_counts(verified=int(output.counts[VERIFIED]))
        stats.update_progress(len(batch.order))
        if request.mode.k:
            finish(output.collector, out)
            return out
        is_in_order = len(parts) == len(batch.order) == 1
        return merge_hits([parts[0][1] if is_in_order else join_hits(parts, len(batch.order))])
