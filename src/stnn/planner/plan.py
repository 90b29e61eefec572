"""The plan of one request: steps that together search every accepted row for every query."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.core.threads import split_evenly
from stnn.engines.base import Request
from stnn.engines.specs import LISTED_SCAN, EngineSpec
from stnn.filters import NO_FILTER, Filter
from stnn.planner.choice import ProbeSource, choose_spec, get_no_probes
from stnn.planner.filtering import Route, RouteCosts, RowSets, choose_routes
from stnn.segments import Segment, count_stored_bytes

# Below this many (query, row) pairs, choosing a route costs more than it can save.
_MIN_PREFILTERED_PAIRS = 4096


class Step(NamedTuple):
    """One engine's search of some rows of a segment, for some queries of the request."""

    segment: Segment
    spec: EngineSpec | None  # None for a copied subset, which is planned once its rows can be profiled
    row_filter: Filter = NO_FILTER  # over the segment's rows and all queries of the request
    weight: float = 1.0  # its fraction of the rows that each of its queries needs
    queries: Array | None = None  # indices into the request; None for all
    rows: Array | None = None  # ascending indices of the rows to copy; None to search the segment in place
    query_data: Array | None = None  # as in `Request`, for the step's queries
    is_checked: bool = False  # whether the running check may replace `spec`


type Plan = list[Step]


class PlanOptions(NamedTuple):
    """Choices that the planner must take as given."""

    spec: EngineSpec | None = None  # for every segment and subset
    routes: Sequence[Route] | None = None  # for the sets of rows of a selective filter, cyclically
    max_subset_bytes: int = 32 << 20


class Workload(NamedTuple):
    """The job that a request belongs to."""

    remaining_count: int  # its queries still to search, those of the request included
    device: str | None = None
    query_segment: Segment | None = None  # the segment whose rows are the request's queries, if any
    get_probes: ProbeSource = get_no_probes
    options: PlanOptions = PlanOptions()


def create_plan(request: Request, segments: Sequence[Segment], workload: Workload) -> Plan:
    plan: Plan = []
    for segment in segments:
        row_filter = segment.localize_filter(request.row_filter, workload.query_segment)
        weight = segment.size / segments[-1].stop
        if (row_filter.same_group or row_filter.allowed.size) and _may_prefilter(segment, request, workload):
            plan += _plan_prefiltered(Step(segment, None, row_filter, weight), request, workload)
        else:
            plan.append(_plan_inline(segment, row_filter, weight, None, request, workload))
    return plan


def _may_prefilter(segment: Segment, request: Request, workload: Workload) -> bool:
    return (
        workload.device in (None, "cpu")
        and segment.config.algorithm in ("auto", "brute")
        and not segment.config.metric.traits.precomputed
        and (len(request.limits) * segment.size >= _MIN_PREFILTERED_PAIRS or workload.options.routes is not None)
    )


def _plan_inline(
    segment: Segment, row_filter: Filter, weight: float, queries: Array | None, request: Request, workload: Workload
) -> Step:
    if workload.options.spec:
        return Step(segment, workload.options.spec, row_filter, weight, queries)
    count = len(request.limits if queries is None else queries)
    remaining_count, k = workload.remaining_count * count // len(request.limits), request.mode.k
    spec = choose_spec(segment, count, remaining_count, k, request.threads, workload.device, workload.get_probes)
    return Step(segment, spec, row_filter, weight, queries, None, None, True)


def _plan_prefiltered(template: Step, request: Request, workload: Workload) -> Iterator[Step]:
    segment, row_filter, options = template.segment, template.row_filter, workload.options
    sets, costs = RowSets(segment, row_filter, len(request.limits)), RouteCosts.from_segment(segment, request.mode.k)
    if not len(sets.row_counts):
        return
    if options.routes is None:
        routes = choose_routes(segment, costs, sets.row_counts, sets.query_counts)
    else:
        routes = np.resize(options.routes, len(sets.row_counts))
    inline, listed, copied = (
        (routes == route).nonzero()[0] for route in (Route.INLINE_FILTER, Route.ROW_LIST, Route.COPIED_SUBSET)
    )
    if inline.size:
        yield _plan_inline(segment, row_filter, template.weight, sets.get_queries(inline), request, workload)
    if not listed.size and not copied.size:
        return
    # The rows of one set already pass the mask and `same_group`.
    lists, unmasked_filter = sets.list_rows(), row_filter._replace(allowed=NO_FILTER.allowed)
    single_set_filter = Filter(own_rows=row_filter.own_rows) if row_filter.same_group else unmasked_filter
    if listed.size:
        # In order of group, a list's rows stay in cache from one query to the next.
        ranges = lists.bounds[sets.row_groups[listed, None] + (0, 1)].repeat(sets.query_counts[listed], axis=0)
        spec, queries = EngineSpec(LISTED_SCAN, row_list=lists.members), sets.get_queries(listed, by_group=True)
        yield Step(segment, spec, single_set_filter, template.weight, queries, None, ranges)
    if copied.size:
        max_rows = options.max_subset_bytes * segment.size // (1 + count_stored_bytes(segment.rows))
        bundles = np.floor(costs.estimate_setup_fractions(sets.row_counts[copied], sets.query_counts[copied]).cumsum())
        for bundle in np.split(copied, np.diff(bundles).nonzero()[0] + 1):
            rows, queries = lists.get_members(sets.row_groups[bundle]), sets.get_queries(bundle)
            rows, subset_filter = (rows, single_set_filter) if len(bundle) == 1 else (np.sort(rows), unmasked_filter)
            for span in split_evenly(len(rows), max_rows, 1):
                weight = template.weight * ((span.stop - span.start) / len(rows))
                yield Step(segment, options.spec, subset_filter, weight, queries, rows[span])
