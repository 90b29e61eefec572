"""The pairwise engine, named "plain": blocks of distances that Python computes, or that the user has precomputed."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stnn.core.results import NO_ROW, WORKING_BYTES, Array, Matrix, Neighbors
from stnn.core.threads import raise_if_cancelled, split_evenly, split_range
from stnn.engines.base import BuildArguments, Request
from stnn.engines.schedule import Schedule, limit_threads
from stnn.filters import Filter, accepts
from stnn.kernels.compiler.jit import kernel
from stnn.kernels.selection import Collector, add
from stnn.modes import Result

_PAIRS_PER_BLOCK = 1 << 16
_VALUES_PER_BLOCK = 1 << 17
_MAX_BATCH_SIZE = 64


class _Block(NamedTuple):
    """Query i owns `indptr[i]:indptr[i + 1]`. If `rows` is empty, its distances are to rows `first_row` onward."""

    indptr: Array
    rows: Array
    first_row: int
    distances: Array

    @classmethod
    def from_matrix(cls, matrix: Matrix, first_row: int) -> "_Block":
        # Adding zero turns -0.0 into 0.0.
        if isinstance(matrix, np.ndarray):
            distances = np.add(matrix, 0.0, dtype=np.float64, order="C").ravel()
            return cls(np.arange(len(matrix) + 1) * matrix.shape[1], np.empty(0, np.int64), first_row, distances)
        distances = np.add(matrix.data, 0.0, dtype=np.float64)
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), first_row, distances)


@kernel
def _add_block(block: _Block, row_filter: Filter, collector: Collector) -> None:
    for query in range(collector.limits.size):
        for entry in range(block.indptr[query], block.indptr[query + 1]):
            if block.distances[entry] <= collector.limits[query]:
                row = block.rows[entry] if block.rows.size else block.first_row + entry - block.indptr[query]
                if accepts(row_filter, query, row):
                    add(collector, query, block.distances[entry], row)


class PairwiseEngine:
    """Serves callables, SciPy's other metrics, and precomputed matrices or neighbor graphs."""

    structure = None

    def __init__(self, source: BuildArguments, structure: Any = None) -> None:
        self._rows, self._metric = source.rows, source.metric

    def search(self, request: Request, out: Result) -> Result:
        def search_batch(batch: slice, batch_out: Result) -> Result:
            part = request.part(batch)
            buffer = request.mode.create_buffer(part.limits, request.stats.add_hits)
            for block in self._iter_blocks(part.queries, batch.start):
                request.stats.add_counts(collected=block.distances.size, verified=block.distances.size)
                _add_block(block, part.row_filter, buffer.reserve(block.distances.size))
            request.stats.update_progress(len(part.limits))
            return request.mode.merge_results(buffer.finish(batch_out))

        result = self._create_schedule(request).run_batches(search_batch, request, out)
        if request.mode.k and self._is_graph(request) and not request.row_filter.is_selective:
            _check_graph_degree(request, result)
        return result

    def _is_graph(self, request: Request) -> bool:
        return self._metric.traits.precomputed and not isinstance(request.queries, np.ndarray)

    def _create_schedule(self, request: Request) -> Schedule:
        width, bytes_per_query = self._rows.shape[1], request.mode.get_bytes_per_query()
        if self._is_graph(request):
            max_batch_size = 16 * _PAIRS_PER_BLOCK // (1 + int(np.diff(request.queries.indptr).max()))
        elif self._metric.traits.precomputed:
            max_batch_size = _PAIRS_PER_BLOCK // width
        else:
            max_batch_size = min(_MAX_BATCH_SIZE, _VALUES_PER_BLOCK // width)
        threads = limit_threads(request.threads if self._metric.traits.thread_safe else 1, 2 * bytes_per_query)
        max_batch_size = min(max_batch_size, WORKING_BYTES // threads // bytes_per_query)
        return Schedule(split_evenly(len(request.limits), max_batch_size, threads), threads)

    def _iter_blocks(self, queries: Matrix, first_query: int) -> Iterator[_Block]:
        if self._metric.traits.precomputed:
            yield _Block.from_matrix(queries, 0)
            return
        row_count, width = self._rows.shape
        for rows in split_range(row_count, min(_PAIRS_PER_BLOCK // queries.shape[0], _VALUES_PER_BLOCK // width)):
            raise_if_cancelled()
            matrix = self._metric.distance(queries, self._rows[rows])
            if np.isnan(matrix).any():
                query, row = np.argwhere(np.isnan(matrix))[0] + (first_query, rows.start)
                raise ValueError(f"The {self._metric.name} metric gave NaN for query {query} and row {row}.")
            yield _Block.from_matrix(matrix, rows.start)


def _check_graph_degree(request: Request, result: Neighbors) -> None:
    if (is_incomplete := (result.indices[:, -1] == NO_ROW) & (request.limits == np.inf)).any():
        query = int(is_incomplete.argmax())
        raise ValueError(
            f"{request.mode.k} neighbors per sample are required, but row {query} of the precomputed graph has only "
            f"{(result.indices[query] != NO_ROW).sum()}. Reduce k, or build the graph with more neighbors."
        )
