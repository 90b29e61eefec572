"""Searches whose queries are tensors or device arrays, and whose results have the same type."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from stnn.core.device_arrays import use_caller_stream
from stnn.core.foreign_arrays import ForeignKind
from stnn.core.results import Hits, Neighbors
from stnn.engines.base import Request, SearchStats
from stnn.execution.building import get_engine
from stnn.execution.out_of_range import check_distance_range, find_out_of_range
from stnn.execution.reports import StepStats
from stnn.execution.search import Search
from stnn.modes import Result
from stnn.planner.plan import Workload, create_plan
from stnn.segments import check_files
from stnn.validation.device import allocate_neighbors, convert_results_like, create_range, is_device, to_host


class TensorSearch(Search):
    """If the queries are on a device, their results are merged and returned there."""

    model: Any  # an array of the type to return, or a `ForeignKind`

    def run(self, start: int, stop: int, stats: SearchStats) -> Result:
        if start == stop or not is_device(queries := self._get_query_matrix(start)[0]):
            return convert_results_like(self.model, super().run(start, stop, stats))
        result = (self._run_top_k if self.mode.k else self._run_radius)(queries, start, stop, stats)
        check_files(self.segments)
        return convert_results_like(self.model, result) if isinstance(self.model, ForeignKind) else result

    def _run_top_k(self, queries: Any, start: int, stop: int, stats: SearchStats) -> Result:
        from stnn.engines.gpu.merging import merge_neighbors

        result, out_of_range = allocate_neighbors(queries, stop - start, self.mode.k), False
        for first, request in self._iter_requests_on_device(start, stop, stats):
            count = len(request.limits)
            out = result if count == stop - start else result.part(slice(first - start, first - start + count))
            for row_offset, engine, local in self._iter_steps(first, request):
                step_out = allocate_neighbors(queries, count, self.mode.k) if row_offset else out
                out_of_range |= engine.search_nearest(local, step_out)
                if row_offset:
                    with use_caller_stream(queries):
                        merge_neighbors(out, step_out, row_offset)
        if out_of_range:
            self._check_distance_range(result, start)
        return result

    def _run_radius(self, queries: Any, start: int, stop: int, stats: SearchStats) -> Result:
        from stnn.engines.gpu.merging import merge_hits, stack_hits

        batches = []
        with use_caller_stream(queries):
            for first, request in self._iter_requests_on_device(start, stop, stats):
                steps = self._iter_steps(first, request)
                batches += merge_hits({row_offset: engine.within(local) for row_offset, engine, local in steps})
            hits = stack_hits(batches, queries)
        self._check_distance_range(hits, start)
        return hits

    def _iter_requests_on_device(self, start: int, stop: int, stats: SearchStats) -> Iterator[tuple[int, Request]]:
        while start < stop:
            queries, offset = self._get_query_matrix(start)
            end = min(stop, offset + len(queries))
            # Filling an array of limits on the host can take longer than the search.
            limits = np.broadcast_to(self.limits, self.count)[start:end]
            yield start, self._create_request(start, end, limits, stats, functools.partial(create_range, queries))
            start = end

    def _iter_steps(self, first: int, request: Request) -> Iterator[tuple[int, Any, Request]]:
        """Yield each step's row offset, engine and request. A plan for a device has one step per segment."""
        workload = Workload(self.count - first, self.device, self._get_query_segment(first))
        for step in create_plan(request, self.segments, workload):
            assert step.spec is not None
            self.engine_names[step.spec.name] = None
            local = request._replace(row_filter=step.row_filter, stats=StepStats(request.stats, step.weight))
            yield step.segment.start, get_engine(step.segment, step.spec, self.threads), local

    def _check_distance_range(self, result: Neighbors | Hits, first_query: int) -> None:
        if find_out_of_range(result.distances, result.indices, self.config.metric).any():
            check_distance_range(type(result)(*map(to_host, result)), first_query, self.config.metric)
