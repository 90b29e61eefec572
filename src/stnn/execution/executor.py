"""Running a plan: build each step's engine, check it on a few queries, search, and merge the results."""

from collections.abc import Iterator

import numpy as np

from stnn.core.results import NO_ROW, Array
from stnn.core.threads import split_range
from stnn.engines.base import Engine, Request, TooManyHitsError
from stnn.engines.specs import EngineSpec
from stnn.execution.building import build_engine, get_engine
from stnn.execution.reports import StepStats
from stnn.filters import Filter
from stnn.modes import QueryIndices, Result
from stnn.planner.checks import revise_spec, select_probes
from stnn.planner.choice import EXACT_SCAN_SPEC, ProbeSource, choose_spec, get_no_probes
from stnn.planner.plan import Plan, Step
from stnn.segments import Segment, count_stored_bytes

# For the copies of queries and results that one chunk of a step makes.
_CHUNK_BYTES = 24 << 20
_RENUMBERED_CHUNK_SIZE = 1 << 16
# Hits come in about this many chunks, each freed as it is joined, so that joining does not double their memory.
_RADIUS_CHUNKS, _MIN_RADIUS_CHUNK_SIZE = 32, 1024
_NO_OWN_ROW = -1


def execute_plan(
    plan: Plan,
    request: Request,
    out: Result,
    engine_names: dict[str, None] | None = None,
    get_probes: ProbeSource = get_no_probes,
) -> Result:
    """Return the result of `request`, in `out` if the mode has one. Adds the planned engines to `engine_names`."""
    merger, mode, count = None, request.mode, len(request.limits)
    for step in plan:
        runner = _StepRunner(step, request, get_probes)
        if engine_names is not None:
            engine_names[runner.engine_name] = None
        # A first step for all queries needs no merging. In top-k, its distances then limit the later steps.
        if merger is None and step.queries is None and mode.k <= runner.row_count and (mode.k or len(plan) == 1):
            out = runner.search(runner.request, out)
            if len(plan) == 1:
                return out
            merger = mode.create_merger(count, out, initialized=True)
            continue
        merger = merger or mode.create_merger(count, out, initialized=False)
        for queries, chunk in runner.iter_chunks():
            chunk = chunk._replace(limits=merger.tighten_limits(queries, chunk.limits))
            merger.add(queries, runner.search(chunk, chunk.mode.allocate_result(len(chunk.limits))))
        del runner  # Frees a copied subset before the next one is made.
    return (merger or mode.create_merger(count, out, initialized=False)).finish()


def _copy_subset(segment: Segment, rows: Array, row_filter: Filter) -> tuple[Segment, Filter]:
    values = segment.rows.take(rows, axis=0) if isinstance(segment.rows, np.ndarray) else segment.rows[rows]
    allowed, row_groups = (each[rows] if each.size else each for each in (row_filter.allowed, row_filter.row_groups))
    return Segment(segment.config, values, None, 0), row_filter._replace(allowed=allowed, row_groups=row_groups)


class _StepRunner:
    """A step with its engine. `request` holds all queries, with the step's filter."""

    def __init__(self, step: Step, request: Request, get_probes: ProbeSource) -> None:
        segment, spec, row_filter, self._step = step.segment, step.spec, step.row_filter, step
        self._query_count = count = len(request.limits if step.queries is None else step.queries)
        if step.rows is not None:
            segment, row_filter = _copy_subset(segment, step.rows, row_filter)
        self._segment, self.row_count, mode = segment, segment.size, request.mode.limit_to(segment.size)
        spec = spec or choose_spec(segment, 0, count, mode.k, request.threads, None, get_probes)
        stats = request.stats if step.weight == 1 else StepStats(request.stats, step.weight)
        query_data = step.query_data if step.queries is None else None
        self.request = Request(request.queries, request.limits, row_filter, request.threads, stats, mode, query_data)
        self.engine_name = spec.name
        self._engine: Engine = (get_engine if spec.row_list is None else build_engine)(segment, spec, request.threads)
        if step.is_checked or step.spec is None:
            self._check_engine(spec, get_probes)

    def _check_engine(self, spec: EngineSpec, get_probes: ProbeSource) -> None:
        segment, count, request = self._segment, self._query_count, self.request
        if (indices := select_probes(segment, spec, count)) is None:
            return
        probe = self._localize(request.part(indices if self._step.queries is None else self._step.queries[indices]))
        # A tree skips rejected rows in bulk only for a large batch, so a filtered probe would overstate its work.
        probe = probe._replace(row_filter=Filter(own_rows=probe.row_filter.own_rows))
        counts = self._engine.count_operations(probe)  # type: ignore[attr-defined]
        if (revised := revise_spec(segment, spec, probe, count, counts, get_probes)) is None:
            return
        if revised.name == spec.name:  # The segment keeps its own layout, which suits its other queries.
            self._engine = build_engine(segment, revised, request.threads)
        else:
            request.stats.add_counts(passed_to_a_scan=count)
            self._engine = get_engine(segment, revised, request.threads)
            self._check_engine(revised, get_probes)

    def _localize(self, request: Request) -> Request:
        """Translate `own_rows` to the indices of a copied subset."""
        rows, own_rows = self._step.rows, request.row_filter.own_rows
        if rows is None or not own_rows.size:
            return request
        positions = np.minimum(np.searchsorted(rows, own_rows), len(rows) - 1)
        own_rows = np.where(rows[positions] == own_rows, positions, _NO_OWN_ROW)
        return request._replace(row_filter=request.row_filter._replace(own_rows=own_rows))

    def iter_chunks(self) -> Iterator[tuple[QueryIndices, Request]]:
        """Yield the indices of the step's queries and their request, a bounded number at a time."""
        step, request, count = self._step, self.request, len(self.request.limits)
        size = _CHUNK_BYTES // (40 * request.mode.k + count_stored_bytes(request.queries) // count + 32)
        if not request.mode.k:
            size = min(size, max(_MIN_RADIUS_CHUNK_SIZE, count // _RADIUS_CHUNKS))
        for span in split_range(self._query_count, size):
            queries = span if step.queries is None else step.queries[span]
            chunk = request.part(queries)
            yield queries, chunk if step.query_data is None else chunk._replace(query_data=step.query_data[span])

    def search(self, request: Request, out: Result) -> Result:
        """Return the result with the row numbers of the index."""
        request, rows, row_offset = self._localize(request), self._step.rows, self._step.segment.start
        try:
            result = self._engine.search(request, out)
        except TooManyHitsError:
            request.stats.add_counts(passed_to_a_scan=len(request.limits))
            result = get_engine(self._segment, EXACT_SCAN_SPEC, request.threads).search(request, out)
        if rows is not None or row_offset:
            for span in split_range(result.indices.size, _RENUMBERED_CHUNK_SIZE):
                indices = result.indices.reshape(-1)[span]
                local = indices if rows is None else rows.take(indices, mode="clip")
                np.add(local, row_offset, out=indices, where=indices != NO_ROW)
        return result
