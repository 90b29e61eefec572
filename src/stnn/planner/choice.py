"""The choice of engine for one segment. Engines already built count as free, and past queries amortize a build."""

import math
from collections.abc import Callable
from typing import NamedTuple

from stnn.core.threads import get_thread_count
from stnn.engines import coefficients
from stnn.engines.base import BuildArguments, OperationCounts, Probes
from stnn.engines.coefficients import estimate_pair_seconds
from stnn.engines.specs import (
    DOT_SCREEN,
    EXACT_SCAN,
    GPU_SCAN,
    GPU_TREE,
    KD_TREE,
    PAIRWISE,
    SCREENED_SCAN,
    SPARSE,
    EngineSpec,
)
from stnn.kernels.compiler.lazy import load_module
from stnn.metrics.base import Space
from stnn.planner import cost
from stnn.planner.options import check_algorithm, supports_gpu_tree, supports_tree
from stnn.planner.screens import choose_screen
from stnn.planner.tree_profile import PROBE_COUNT, TYPICAL_HITS, TreeProfile
from stnn.segments import Segment, check_files
from stnn.validation.rows import is_csr

EXACT_SCAN_SPEC = EngineSpec(EXACT_SCAN)

# An index is rarely kept for a few queries, so it is prepared for many, unless a scan of it is cheap.
_MIN_LARGE_SEARCH, _ASSUMED_QUERY_COUNT, _MAX_CHEAP_SCAN_VALUES = 100, 2000, 600_000
# No tree or screen is built and searched in less time.
_MIN_BUILD_SECONDS = 2e-4
# A tree takes nine times the memory of a scan's codes, and over a gigabyte is too much to spend on small calls.
_MAX_TREE_VALUES_FOR_SMALL_CALLS = 1 << 27
# The GPU's tree is traversed once for every 32 neighbors.
_MAX_GPU_TREE_K, _MIN_GPU_TREE_ROWS = 1024, 100
# Between these query counts, more queries change the layout of the codes.
_MIN_REPLANNED_QUERIES, _MAX_PLANNED_QUERIES = 1000, 16000
# On wider points, a tree that prunes little is slower than the exact scan.
_MAX_UNPRUNED_WIDTH = 64
# A profile may take this fraction of the search's time, and a quarter of it beyond `_AMPLE_PROFILE_SIZE` rows.
_PROFILE_FRACTION, _MIN_PROFILED_SECONDS, _MIN_PROFILED_ROWS = 0.03, 9e-4, 128
_MIN_PROFILE_SIZE, _AMPLE_PROFILE_SIZE, _MAX_PROFILE_SIZE = 256, 2048, 16384
# A scan's estimate assumes rows that its codes separate. On rows that suit a tree, it takes this many times as long.
_DENSE_ROWS_SLOWDOWN = 1.25
# Only the dot-product screen has cells. Below this relative radius, the other screens verify far more rows.
_MIN_RESOLVED_RADIUS, _UNRESOLVED_SLOWDOWN = 0.1, 4

type ProbeSource = Callable[[], Probes | None]


def get_no_probes() -> None:
    return None


class _Choice(NamedTuple):
    spec: EngineSpec
    max_query_count: int  # the expected query count up to which it stays valid
    min_call_size: float  # the exact scan finishes a smaller call before a screen is set up


def choose_spec(
    segment: Segment,
    call_size: int,
    remaining_count: int,
    k: int,
    n_jobs: int | None,
    device: str | None,
    get_probes: ProbeSource = get_no_probes,
) -> EngineSpec:
    """Choose the engine for the next `call_size` of a job's `remaining_count` queries. k is 0 for a radius search."""
    history, is_small = segment.history, remaining_count < _MIN_LARGE_SEARCH
    expected_count = history.served_counts[is_small] + remaining_count
    # If an engine exists, only the queries already served count toward a second build for small searches.
    if (
        expected_count < _ASSUMED_QUERY_COUNT
        and (any(history.served_counts) or (segment.is_long_lived and is_small))
        and remaining_count * segment.size * (segment.rows.shape[1] + 32) > _MAX_CHEAP_SCAN_VALUES
        and not (is_small and segment.is_prepared)
    ):
        expected_count = _ASSUMED_QUERY_COUNT
    history.served_counts[is_small] += call_size
    key = k, device, remaining_count.bit_length() if is_small else 0
    choice = history.choices.get(key)
    if choice is None or expected_count > choice.max_query_count:
        with segment.lock.get():
            check_files((segment,))
            source = segment.config.create_arguments(segment.rows, get_thread_count(n_jobs), expected_count, k)
            chooser = Chooser(segment, source, get_no_probes if is_small else get_probes)
            spec = chooser.choose(device, expected_count // remaining_count if is_small else 1)
            min_call_size = 0.0
            if spec.name == SCREENED_SCAN:
                scan_seconds = segment.size * estimate_pair_seconds(source.rows, source.metric)
                min_call_size = coefficients.SCREEN_SETUP / scan_seconds
            choice = history.choices[key] = _Choice(spec, expected_count + expected_count // 4, min_call_size)
    return EXACT_SCAN_SPEC if 0 < call_size < choice.min_call_size else choice.spec


class Chooser:
    """Compares the engines for one job on one segment. The caller holds the segment's lock."""

    def __init__(self, segment: Segment, source: BuildArguments, get_probes: ProbeSource) -> None:
        self._segment, self._history, self._source, self._get_probes = segment, segment.history, source, get_probes

    def choose(self, device: str | None, call_count: int) -> EngineSpec:
        source, config = self._source, self._segment.config
        if device != config.device:
            check_algorithm(config.algorithm, device, source)
        if device not in (None, "cpu"):
            uses_tree = config.algorithm == "kd_tree" or (config.algorithm == "auto" and self._is_gpu_tree_faster())
            return self.get_spec(GPU_TREE if uses_tree else GPU_SCAN, device)
        if not source.metric.compiled:
            return self.get_spec(PAIRWISE)
        if is_csr(source.rows):
            return self.get_spec(SPARSE)
        if config.algorithm in ("kd_tree", "stnnfr"):
            return self.get_spec(KD_TREE)
        may_use_tree = config.algorithm == "auto" and supports_tree(source)
        name, seconds = self.choose_scan(source.k or TYPICAL_HITS, call_count)
        return self.get_spec(KD_TREE if may_use_tree and self._is_tree_faster(seconds, call_count) else name)

    def get_spec(self, name: str, device: str | None = None) -> EngineSpec:
        """Return the spec of the segment's engine with this name, or record a new one that replaces it."""
        if name == EXACT_SCAN:
            return self._history.specs.setdefault(name, EXACT_SCAN_SPEC)
        spec = self._history.specs.get(name)
        if spec is None or self._is_outgrown(spec):
            spec = self._history.specs[name] = self.create_spec(name, device)
            self._history.choices = {}
        return spec

    def create_spec(self, name: str, device: str | None = None) -> EngineSpec:
        source, screen, code_plan = self._source, None, None
        if name == SCREENED_SCAN and (screen := choose_screen(source.rows, source.metric)) == DOT_SCREEN:
            code_plan = load_module("stnn.engines.scan.dot_plan").choose_code_plan(source, self._get_probes)
        return EngineSpec(name, source.queries, source.k, device, screen, code_plan=code_plan)

    def _is_outgrown(self, spec: EngineSpec) -> bool:
        """Whether so many more queries are expected than `spec` was made for that a rebuild would pay off."""
        if spec.device:
            _, engine = self._segment.engines.get(spec.name, (None, None))
            return engine is not None and hasattr(engine, "worth_rebuilding") and engine.worth_rebuilding(self._source)
        return (
            spec.screen == DOT_SCREEN
            and spec.query_count < _MAX_PLANNED_QUERIES
            and self._source.queries >= max(8 * spec.query_count, _MIN_REPLANNED_QUERIES)
            and load_module("stnn.engines.scan.dot_plan").may_plan(self._source)
        )

    def _is_gpu_tree_faster(self) -> bool:
        """Each further column about triples the leaves that a query visits."""
        source, (row_count, width) = self._source, self._source.rows.shape
        return supports_gpu_tree(source) and source.k <= _MAX_GPU_TREE_K and row_count >= _MIN_GPU_TREE_ROWS * 3**width

    def choose_scan(self, result_count: float, call_count: int = 1) -> tuple[str, float]:
        """Return the faster scan and its seconds, with what further calls cost it beyond what they cost a tree."""
        source, built = self._source, self._history.specs.get(SCREENED_SCAN)
        name, seconds = EXACT_SCAN, cost.estimate_exact_seconds(source, result_count)
        call_seconds, screen = coefficients.EXACT_CALL, built.screen if built else None
        if not built and seconds >= _MIN_BUILD_SECONDS:
            screen = choose_screen(source.rows, source.metric)
        if screen:
            screened = cost.estimate_screened_seconds(source, screen, result_count, is_built=built is not None)
            if screened < seconds:
                (row_count, width), name, seconds = source.rows.shape, SCREENED_SCAN, screened
                call_seconds = coefficients.SCREEN_CALL + row_count * coefficients.SCREEN_CALL_ROW(width)
        counts_calls = source.rows.size <= _MAX_TREE_VALUES_FOR_SMALL_CALLS
        return name, seconds + counts_calls * (call_count - 1) * call_seconds

    def _is_tree_faster(self, scan_seconds: float, call_count: int) -> bool:
        """Profile the queries only if the intrinsic dimension decides it."""
        source, is_built = self._source, KD_TREE in self._history.specs
        if scan_seconds < _MIN_BUILD_SECONDS and not is_built:
            return False
        width, result_count = cost.get_point_width(source), source.k or TYPICAL_HITS

        def estimate_seconds(counts: OperationCounts) -> float:
            is_unpruned = width > _MAX_UNPRUNED_WIDTH and 2 * counts.scored > len(source.rows)
            return math.inf if is_unpruned else cost.estimate_tree_seconds(source, counts, is_built=is_built)

        budget = _DENSE_ROWS_SLOWDOWN * scan_seconds
        if estimate_seconds(cost.estimate_tree_counts(source, 1, result_count)) >= budget:
            return False
        if estimate_seconds(cost.estimate_tree_counts(source, width, result_count)) < budget:
            return True
        if len(source.rows) < _MIN_PROFILED_ROWS or (scan_seconds < _MIN_PROFILED_SECONDS and not is_built):
            return False
        profile = self._get_tree_profile(scan_seconds)
        counts, slowdown = profile.estimate_counts(source.k), _DENSE_ROWS_SLOWDOWN
        has_cells = cost.get_geometry(source).space is Space.EUCLIDEAN
        if not has_cells and profile.estimate_relative_radius(result_count) < _MIN_RESOLVED_RADIUS:
            slowdown = _UNRESOLVED_SLOWDOWN
        counts = counts._replace(scored=counts.scored * cost.estimate_looseness(source, profile.dimension))
        return estimate_seconds(counts) < slowdown * self.choose_scan(counts.results, call_count)[1]

    def _get_tree_profile(self, seconds: float) -> TreeProfile:
        """Profile the job's own queries if there are any. A profile of the rows is kept for later jobs."""
        source, probes = self._source, self._get_probes()
        if probes is None and self._history.tree_profile is not None:
            return self._history.tree_profile
        row_seconds = PROBE_COUNT * (coefficients.PROFILE_PAIR + estimate_pair_seconds(source.rows, source.metric))
        size = _PROFILE_FRACTION * seconds / source.threads / row_seconds
        size = min(size, max(_AMPLE_PROFILE_SIZE, size / 4), _MAX_PROFILE_SIZE, len(source.rows) / 8)
        profile = TreeProfile(source.rows, source.metric, int(max(_MIN_PROFILE_SIZE, size)), probes)
        if probes is None:
            self._history.tree_profile = profile
        return profile
