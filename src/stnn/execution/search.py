"""One validated search, cut into requests so that its working memory stays bounded."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stnn.core.results import Array, Matrix
from stnn.core.sampling import sample_rows
from stnn.engines.base import Probes, Request, SearchStats
from stnn.execution.building import get_engine
from stnn.execution.duplicate_queries import expand_results, find_distinct_queries
from stnn.execution.executor import execute_plan
from stnn.execution.out_of_range import check_distance_range
from stnn.execution.zero_norm_queries import fill_zero_norm_results, find_zero_norm_queries
from stnn.filters import Filter
from stnn.kernels.compiler.lazy import load_module
from stnn.modes import RADIUS, Result, SearchMode
from stnn.planner.checks import should_count_by_shells
from stnn.planner.choice import choose_spec
from stnn.planner.plan import PlanOptions, Workload, create_plan
from stnn.segments import Segment, check_files
from stnn.validation.rows import convert_to_format, get_conversion_batch_size

# Large, because a tree sorts a request's queries so that they share its leaves.
_MAX_REQUEST_SIZE = 1 << 20
_PROBE_COUNT, _COUNTING_PROBE_COUNT = 48, 4
_FREE_CHOICE = PlanOptions()


def _get_ball(segments: Sequence[Segment], threads: int) -> Any:
    """STNNfr's ball is around the first segment, which holds most of the rows."""
    if (first := segments[0]).ball is None:
        first.ball = load_module("stnn.stnnfr.ball").Ball.around(first.config.metric, first.rows, threads)
    return first.ball


def prepare_segments(segments: Sequence[Segment], k: int, query_count: int, threads: int) -> None:
    """Build the engines for a future job. With no queries to profile, the planner profiles the rows."""
    check_files(segments)
    for segment in segments:
        spec = choose_spec(segment, 0, query_count, min(k, segment.size), threads, segment.config.device)
        get_engine(segment, spec, threads)
    if segments[0].config.algorithm == "stnnfr":
        _get_ball(segments, threads)


class Search:
    """Queries, their limits and their filter, against the segments that the index had when it was called."""

    def __init__(
        self,
        segments: tuple[Segment, ...],
        queries: Matrix | None,
        limits: float | Array,
        row_filter: Filter,
        threads: int,
        mode: SearchMode,
    ) -> None:
        self.segments, self.limits, self.threads, self.mode = segments, limits, threads, mode
        self.queries = queries  # None for the rows themselves
        self.row_filter = row_filter  # over all rows and queries; the segments supply `row_groups` and `own_rows`
        self.row_count, self.config = segments[-1].stop, segments[0].config
        self.count: int = self.row_count if queries is None else queries.shape[0]
        self.device, self.plan_options = self.config.device, _FREE_CHOICE
        self.engine_names: dict[str, None] = {}  # in order of first use

    def run(self, start: int, stop: int, stats: SearchStats) -> Result:
        """Return the result of a range of the queries."""
        out, results = self.mode.allocate_result(stop - start), []
        for first, request in self._iter_requests(start, stop, stats):
            count = len(request.limits)
            view = (
                out if out is None or count == stop - start else out.part(slice(first - start, first - start + count))
            )
            results.append(self._run_deduplicated(first, request, view))
            check_files(self.segments)
            check_distance_range(results[-1], first, self.config.metric)
        return self.mode.concatenate_results(results, out)

    def _run_deduplicated(self, first: int, request: Request, out: Result) -> Result:
        if not self.mode.k or not (distinct := find_distinct_queries(request, self.row_count)):
            return self._run_request(first, request, self.count - first, out)
        count, distinct_count = len(request.limits), len(distinct.rows)
        request = request._replace(queries=distinct.rows, limits=request.limits[:distinct_count])
        self._run_request(
            first, request, (self.count - first) * distinct_count // count, out.part(slice(distinct_count))
        )
        expand_results(out, distinct, self.threads)
        request.stats.add_counts(repeated=count - distinct_count)
        request.stats.update_progress(count - distinct_count)
        return out

    def _run_request(self, first: int, request: Request, remaining_count: int, out: Result) -> Result:
        if not self.mode.k or not (zero_norm := find_zero_norm_queries(request, self.config.metric)).size:
            return self._run_algorithm(first, request, remaining_count, out)
        request.limits[zero_norm] = 0.0  # The engine then finds nothing for them, and does so quickly.
        self._run_algorithm(first, request, remaining_count, out)
        first_own_row = first if self.queries is None else None
        fill_zero_norm_results(out, zero_norm, self.row_count, self.row_filter.allowed, first_own_row)
        return out

    def _run_algorithm(self, first: int, request: Request, remaining_count: int, out: Result) -> Result:
        if self.config.algorithm != "stnnfr":
            return self._execute(first, remaining_count, self.engine_names, request, out)
        self.engine_names["stnnfr"], execute = None, functools.partial(self._execute, first, remaining_count, None)
        if not self.mode.k:
            return execute(request, out)
        ball, count_hits = _get_ball(self.segments, self.threads), functools.partial(self._count_hits, first)
        arguments = self.config.metric, self.config.params, ball, self.row_count, execute, count_hits
        return load_module("stnn.stnnfr.search").WideningSearch(*arguments).run(request, out)

    def _execute(
        self, first: int, remaining_count: int, engine_names: dict[str, None] | None, request: Request, out: Result
    ) -> Result:
        get_probes = functools.partial(self._sample_probes, request)
        workload = Workload(remaining_count, self.device, self._get_query_segment(first), get_probes, self.plan_options)
        return execute_plan(create_plan(request, self.segments, workload), request, out, engine_names, get_probes)

    def _count_hits(self, first: int, request: Request) -> Array:
        """Count the rows within each query's limit with the segments' trees, for STNNfr's k'."""
        count, hit_counts = len(request.limits), np.zeros(len(request.limits), np.int64)
        for segment in self.segments:
            spec = choose_spec(segment, 0, count, self.mode.k, self.threads, self.device)
            tree: Any = get_engine(segment, spec, self.threads)
            row_filter = segment.localize_filter(request.row_filter, self._get_query_segment(first))
            local = request._replace(row_filter=row_filter, mode=RADIUS)
            counts = tree.count_operations(local.part(sample_rows(count, _COUNTING_PROBE_COUNT)))
            hit_counts += tree.count_hits(local, by_shells=should_count_by_shells(segment, count, counts))
        return hit_counts

    def _sample_probes(self, request: Request) -> Probes | None:
        """Sample the request's queries, or those of the whole search if the request has too few."""
        queries, limits = request.queries, request.limits
        if len(limits) < _PROBE_COUNT:
            if self.queries is not None and type(self.queries) not in (np.ndarray, np.memmap):
                return None
            queries, limits = self.queries, np.broadcast_to(self.limits, self.count)
        indices = sample_rows(len(limits), _PROBE_COUNT)
        sample = None if self.queries is None else np.array(queries[indices], np.float64, order="C")
        return Probes(sample, limits[indices])

    def _get_query_segment(self, query: int) -> Segment | None:
        """Return the segment whose row is this query, if the rows are searched against themselves."""
        return next(each for each in self.segments if query < each.stop) if self.queries is None else None

    def _get_query_matrix(self, query: int) -> tuple[Matrix, int]:
        """Return the matrix that holds this query, and the number of its first query."""
        segment = self._get_query_segment(query)
        return (self.queries, 0) if segment is None else (segment.rows, segment.start)

    def _create_request(self, start: int, stop: int, limits: Array, stats: SearchStats, create_range: Any) -> Request:
        """For queries that lie in one matrix."""
        check_files(self.segments)
        (queries, offset), row_filter = self._get_query_matrix(start), self.row_filter
        if stop - start < self.count:
            queries, row_filter = queries[start - offset : stop - offset], row_filter.for_queries(slice(start, stop))
        if self.queries is None:
            row_filter = row_filter._replace(own_rows=create_range(start - offset, stop - offset))
        return Request(queries, limits, row_filter, self.threads, stats, self.mode)

    def _iter_requests(self, start: int, stop: int, stats: SearchStats) -> Iterator[tuple[int, Request]]:
        """Yield the number of each request's first query, and the request in the format of the rows."""
        while start < stop:
            queries, offset = self._get_query_matrix(start)
            like = queries if self.config.metric.traits.precomputed else self.segments[0].rows
            max_converted = get_conversion_batch_size(queries, like)
            end = min(stop, offset + queries.shape[0], start + min(_MAX_REQUEST_SIZE, max_converted or stop))
            limits = np.empty(end - start)
            limits[...] = self.limits if isinstance(self.limits, float) else self.limits[start:end]
            request = self._create_request(start, end, limits, stats, np.arange)
            if max_converted is not None:
                request = request._replace(queries=convert_to_format(request.queries, like))
            yield start, request
            start = end
