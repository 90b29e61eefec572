"""Taking a request through the device: queries in batches, and rows in pieces if they do not all fit."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from stnn.core.device_arrays import as_tensor, get_device, is_device, use_caller_stream
from stnn.core.results import Hits, Neighbors
from stnn.core.threads import split_evenly, split_range
from stnn.engines.base import BuildArguments, Request
from stnn.engines.gpu.device_rows import Batch
from stnn.engines.gpu.filters import RowFilter
from stnn.engines.gpu.hardware import find_hardware
from stnn.engines.gpu.lists import TILE_ROWS
from stnn.engines.gpu.merging import iter_ordered_hits, merge_neighbors, split_by_total, stack_hits
from stnn.engines.gpu.metric_specs import create_gpu_metric
from stnn.engines.gpu.pairs import MAX_PAIRS, Pairs
from stnn.engines.gpu.planning import is_worth_planning
from stnn.engines.gpu.rows import is_sparse, upload, upload_dense_rows, upload_sparse_rows
from stnn.engines.gpu.scan import ScanSearcher
from stnn.engines.gpu.tree import TreeSearcher

# Left free for a search, with room for the allocator's waste.
_WORKING_BYTES = 512 << 20
# Streaming takes this share of the free memory, so that it survives others' allocations between searches.
_STREAMING_SHARE = 0.25
# A row's order and terms, and the sort that finds them.
_BYTES_PER_ROW = 80
# A sparse value and its column, and the copies that converting them takes.
_BYTES_PER_ENTRY = 28
# Keeps positions in 32 bits, and lets the lists of one query hold every row.
_MAX_CHUNK_ROWS = 1 << 28
# For the copies of queries and results that lie elsewhere.
_STAGING_BYTES = 96 << 20

type Searcher = ScanSearcher | TreeSearcher


class _Step(NamedTuple):
    """One batch of the queries against one piece of the rows."""

    searcher: Searcher
    rows: slice
    queries: slice
    batch: Batch


class Driver:
    """Never changes once built."""

    def __init__(self, source: BuildArguments, searcher_type: type[Searcher]) -> None:
        self._source, self._searcher_type, self._sparse = source, searcher_type, is_sparse(source.rows)
        self._hardware = find_hardware(source.params["device"])
        with use_caller_stream(source.rows), self._hardware.use_device():
            self._metric = create_gpu_metric(source.metric, self._hardware.device, sparse=self._sparse)
            self._chunks = self._plan_chunks(source.params.get("device_bytes"))
            self._resident = self._load(self._chunks[0]) if len(self._chunks) == 1 else None
            # A search may come on any stream.
            self._hardware.synchronize()

    def _plan_chunks(self, allowed: int | None) -> list[slice]:
        rows, (count, width) = self._source.rows, self._source.rows.shape
        room = allowed or int(0.9 * self._hardware.get_free_bytes()) - _WORKING_BYTES
        piece_bytes = allowed or max(int(room * _STREAMING_SHARE), 32 << 20)
        row_bytes = _BYTES_PER_ROW + self._searcher_type.estimate_row_bytes(self._source, self._metric)
        if self._sparse:
            ends = rows.indptr[1:] * np.int64(_BYTES_PER_ENTRY) + np.arange(1, count + 1) * row_bytes
            return split_by_total(ends, min(room if ends[-1] <= room else piece_bytes, _MAX_CHUNK_ROWS * row_bytes))
        if not self._holds(rows):
            row_bytes += width * rows.dtype.itemsize
        if count * row_bytes <= room:
            return split_range(count, _MAX_CHUNK_ROWS)
        return split_range(count, min(max(1, piece_bytes // row_bytes // TILE_ROWS) * TILE_ROWS, _MAX_CHUNK_ROWS))

    def is_worth_replanning(self, query_count: int) -> bool:
        """Whether the job has grown to a size that repays planning, and a second build fits beside this one."""
        was_worth, is_worth = (
            is_worth_planning(self._metric, self._source.rows.shape, count)
            for count in (self._source.queries, query_count)
        )
        return is_worth and not was_worth and len(self._plan_chunks(None)) == 1

    def _holds(self, array: Any) -> bool:
        return is_device(array) and get_device(array) == self._hardware.name

    def _load(self, piece: slice) -> Searcher:
        source = self._source if len(self._chunks) == 1 else self._source._replace(rows=self._source.rows[piece])
        rows = (upload_sparse_rows if self._sparse else upload_dense_rows)(source.rows, self._hardware.device)
        return self._searcher_type(source, self._hardware, self._metric, rows)

    def _create_batch(self, request: Request, row_filter: RowFilter) -> Batch:
        device, request_filter, count = self._hardware.device, request.row_filter, len(request.limits)
        queries = (upload_sparse_rows if self._sparse else upload_dense_rows)(request.queries, device)
        labels = row_filter.for_queries(request_filter, count)
        return Batch(queries, upload(request.limits, device), row_filter.get_own_rows(request_filter, count), labels)

    def _count_staged_bytes(self, queries: Any, k: int) -> int:
        """For each query."""
        if self._sparse:
            return int(_BYTES_PER_ENTRY * getattr(queries, "nnz", np.prod(queries.shape)) // queries.shape[0] + 16 * k)
        if self._holds(queries):
            return 0 if self._resident else 16 * k
        return int(queries.shape[1] * queries.dtype.itemsize + 16 * k)

    def _iter_steps(self, request: Request, k: int) -> Iterator[_Step]:
        """Upload each piece of the rows once, and search it with every batch."""
        count, batches = len(request.limits), None
        staged_count = _STAGING_BYTES // max(1, self._count_staged_bytes(request.queries, k))
        for piece in self._chunks:
            searcher = self._resident or self._load(piece)
            row_filter = RowFilter.from_filter(searcher.rows, piece, request.row_filter)
            batches = batches or split_evenly(
                count, min(searcher.get_batch_size(k, filtered=row_filter.labels is not None), staged_count), 1
            )
            for span in batches:
                part = request if len(batches) == 1 else request.part(span)
                yield _Step(searcher, piece, span, self._create_batch(part, row_filter))
                if piece == self._chunks[-1]:
                    request.stats.update_progress(span.stop - span.start)
            del searcher

    def nearest(self, request: Request, out: Neighbors) -> bool:
        """Fill `out`, and tell whether it may have a distance that float64 cannot hold."""
        out_of_range = False
        with use_caller_stream(request.queries), self._hardware.use_device():
            results = Neighbors(*(as_tensor(each) if is_device(each) else torch.from_numpy(each) for each in out))
            for step in self._iter_steps(request, out.indices.shape[1]):
                part = results if step.batch.size == len(request.limits) else results.part(step.queries)
                out_of_range |= self._search_step(part, step, request)
                del step  # or the next piece would load beside this one
        return out_of_range

    def _search_step(self, results: Any, step: _Step, request: Request) -> bool:
        batch, device = step.batch, self._hardware.device
        if not step.rows.start and results.indices.device == device and results.indices.is_contiguous():
            return step.searcher.nearest(batch, results, request.stats)
        found: Any = Neighbors(*(torch.empty(each.shape, dtype=each.dtype, device=device) for each in results))
        if step.rows.start:
            batch = batch._replace(limits=batch.limits.minimum(results.distances[:, -1].to(device)))
        out_of_range = step.searcher.nearest(batch, found, request.stats)
        if step.rows.start:
            merge_neighbors(results, found, step.rows.start)
        else:
            results.distances[:], results.indices[:] = found
        return out_of_range

    def within(self, request: Request) -> Hits:
        waiting: dict[int, list[Pairs]] = defaultdict(list)
        finished: list[Hits] = []
        with use_caller_stream(request.queries), self._hardware.use_device():
            home = as_tensor(request.queries).device if is_device(request.queries) else torch.device("cpu")
            for step in self._iter_steps(request, 0):
                waiting[step.queries.start] += self._iter_hits(step, request, home)
                if step.rows == self._chunks[-1]:
                    count = step.queries.stop - step.queries.start
                    finished += iter_ordered_hits(waiting.pop(step.queries.start), count, self._hardware.device, home)
                del step
            return stack_hits(finished, request.queries)

    def _iter_hits(self, step: _Step, request: Request, home: torch.device) -> Iterator[Pairs]:
        """Beyond what can be ordered at once, hits wait in the memory where the result will be."""
        held = 0
        for pairs in step.searcher.within(step.batch, request.stats):
            request.stats.add_hits(len(pairs.rows))
            pairs, held = pairs._replace(rows=pairs.rows.long() + step.rows.start), held + len(pairs.rows)
            yield pairs if self._resident and held <= MAX_PAIRS else pairs.to(home)
