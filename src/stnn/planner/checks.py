"""The running check: the executor counts the work of a few queries, and the planner may then replace the engine."""

from stnn.core.results import Array
from stnn.core.sampling import sample_rows
from stnn.engines import coefficients
from stnn.engines.base import OperationCounts, Request
from stnn.engines.specs import DOT_SCREEN, KD_TREE, SCREENED_SCAN, EngineSpec
from stnn.planner import cost
from stnn.planner.choice import Chooser, ProbeSource
from stnn.segments import Segment

# Below these, even a tree that prunes nothing takes little longer than the check and a scan.
_MIN_TREE_QUERIES, _MIN_TREE_VALUES = 48, 1 << 25
_MIN_SCAN_QUERIES, _MIN_SCAN_SECONDS = 256, 0.015
_MIN_PROBES, _MAX_PROBES, _QUERIES_PER_PROBE = 4, 32, 256
# After a passed check, this many queries in small calls skip it. A tree of wider points is always checked.
_UNCHECKED_QUERIES, _MAX_NARROW_WIDTH = 2000, 8
# An engine is replaced if its estimate is this many times that of the alternative, the build included.
_MIN_SPEEDUP, _MIN_SPEEDUP_IF_REQUESTED = 1.8, 2.5
# If a query scores more than this fraction of the rows, counting by shells is faster than by the tree.
_MAX_PRUNED_FRACTION = 0.2


def select_probes(segment: Segment, spec: EngineSpec, query_count: int) -> Array | None:
    """Return the indices of the queries with which to check a built engine, or None to skip the check."""
    if query_count < _MIN_TREE_QUERIES:
        return None
    width, history = segment.rows.shape[1], segment.history
    if spec.name == KD_TREE:
        if query_count * segment.rows.size < _MIN_TREE_VALUES:
            return None
    elif (
        spec.screen != DOT_SCREEN
        or query_count < _MIN_SCAN_QUERIES
        or (code_width := _get_code_width(segment)) >= width
        or query_count * segment.size * coefficients.CODE_PAIR(code_width) < _MIN_SCAN_SECONDS
    ):
        return None
    if (spec.name != KD_TREE or width <= _MAX_NARROW_WIDTH) and query_count <= history.unchecked_allowance:
        history.unchecked_allowance -= query_count
        return None
    return sample_rows(query_count, min(max(query_count // _QUERIES_PER_PROBE, _MIN_PROBES), _MAX_PROBES))


def _get_code_width(segment: Segment) -> int:
    return int(segment.engines[SCREENED_SCAN][1].structure.codes.origins.shape[1])


def revise_spec(
    segment: Segment, spec: EngineSpec, probe: Request, query_count: int, counts: OperationCounts, probes: ProbeSource
) -> EngineSpec | None:
    """Return a scan that finishes `query_count` queries with these `counts` much sooner than `spec`, if any does."""
    source = segment.config.create_arguments(segment.rows, probe.threads, query_count, probe.mode.k)
    chooser, result_count, revised = Chooser(segment, source, probes), max(counts.results, 1), None
    if spec.name == KD_TREE:
        speedup = _MIN_SPEEDUP if segment.config.algorithm == "auto" else _MIN_SPEEDUP_IF_REQUESTED
        name, scan_seconds = chooser.choose_scan(result_count)
        if cost.estimate_tree_seconds(source, counts, is_built=True) > speedup * scan_seconds:
            with segment.lock.get():
                revised = chooser.get_spec(name)
    else:  # The projection was chosen for other queries, and these may lie far from its subspace.
        code_width, pair_seconds = _get_code_width(segment), coefficients.estimate_pair_seconds(*source[:2])
        seconds = segment.size * coefficients.CODE_PAIR(code_width)
        seconds += counts.verified * (coefficients.CANDIDATE + pair_seconds)
        unprojected_seconds = cost.estimate_screened_seconds(source, DOT_SCREEN, result_count, is_built=False)
        if query_count * seconds > _MIN_SPEEDUP * unprojected_seconds:
            candidate = chooser.create_spec(SCREENED_SCAN)
            revised = candidate if len(candidate.code_plan.code_frame.center) > code_width else None
    segment.history.unchecked_allowance = 0 if revised else _UNCHECKED_QUERIES
    return revised


def should_count_by_shells(segment: Segment, query_count: int, counts: OperationCounts) -> bool:
    return query_count >= _MIN_TREE_QUERIES and counts.scored > _MAX_PRUNED_FRACTION * segment.size
