"""The screened scan: estimate a radius, collect the rows that may lie inside it, verify them."""

from typing import Any

import numpy as np

from stnn.core.results import Array, Hits, Neighbors
from stnn.core.threads import parallel_map, split_evenly
from stnn.engines.base import BuildArguments, OperationCounts, Request, SearchStats
from stnn.engines.coefficients import estimate_verification_seconds
from stnn.engines.scan.batch_scan import BatchScan, get_candidate_limit
from stnn.engines.scan.dot_screen import DotScreen
from stnn.engines.scan.screen import FIRST_ROUND_ROWS, Screen
from stnn.engines.scan.verify import ReadOrder, refine, verify_all
from stnn.engines.schedule import Partition, Schedule
from stnn.engines.specs import BIT_SCREEN, DOT_SCREEN, GAP_SCREEN, TERM_SCREEN
from stnn.kernels.compiler.lazy import load_module
from stnn.kernels.selection import Collector, finish
from stnn.metrics.dense import get_distance_routine
from stnn.modes import Result

# Large batches share the reading of the codes. If the codes stay in cache, the queries should too.
_MAX_BATCH_SIZE, _SMALL_BATCH_SIZE, _CACHED_VALUES, _BATCH_VALUES = 960, 96, 1 << 20, 1 << 17
# Bounds the time of one call of `refine`.
_VALUES_PER_CALL = 1 << 29
# Bounds the memory of the queries' projections.
_MAX_PROJECTED_VALUES = 1 << 23
# Each is imported on first use.
_SCREEN_CLASSES = {
    DOT_SCREEN: ("stnn.engines.scan.dot_screen", "DotScreen"),
    GAP_SCREEN: ("stnn.engines.scan.gap_screen", "GapScreen"),
    BIT_SCREEN: ("stnn.engines.scan.bit_screen", "BitScreen"),
    TERM_SCREEN: ("stnn.engines.scan.term_screen", "TermScreen"),
}


class ScreenedScan:
    """Excludes most rows in low-precision arithmetic, by a proven lower bound."""

    def __init__(self, source: BuildArguments, structure: Any = None) -> None:
        assert source.spec.screen is not None
        module, name = _SCREEN_CLASSES[source.spec.screen]
        self._screen: Screen = getattr(load_module(module), name)(source, structure)
        self._source, self._routine = source, get_distance_routine(source.metric, source.rows)
        self.structure = self._screen.structure

    def search(self, request: Request, out: Result) -> Result:
        screen = self._screen
        if not request.mode.k:
            return self._create_schedule(request).run(self._search_radius, request, out)
        if not isinstance(screen, DotScreen) or screen.structure.cells is None:
            return self._create_schedule(request).run(self._search_nearest, request, out)
        width = screen.structure.codes.origins.shape[1]
        for chunk in split_evenly(len(request.limits), _MAX_PROJECTED_VALUES // width, 1):
            self._search_by_cell(screen, request.part(chunk), out.part(chunk))
        return out

    def count_operations(self, request: Request) -> OperationCounts:
        """Measure the work of a few queries."""
        stats, count = SearchStats(), len(request.limits)
        self.search(request._replace(stats=stats), request.mode.allocate_result(count))
        return OperationCounts(0.0, stats.totals["verified"] / count, request.mode.k or stats.totals["hits"] / count)

    def _create_schedule(self, request: Request) -> Schedule:
        source, (row_count, width), k = self._source, self._source.rows.shape, request.mode.k
        capacity, cell_count = (
            get_candidate_limit(row_count, k) + FIRST_ROUND_ROWS,
            len(self._screen.layout.cell_starts),
        )
        bytes_per_query = (12 if k else 44) * capacity + 32 * width + 16 * cell_count
        cached_size = max(_SMALL_BATCH_SIZE, _BATCH_VALUES // (width + 16))
        max_batch_size = min(
            _MAX_BATCH_SIZE if row_count * width > _CACHED_VALUES else cached_size,
            int(_VALUES_PER_CALL / (capacity * width * source.metric.cost)),
        )
        seconds = self._screen.seconds_per_query + estimate_verification_seconds(source.rows, source.metric, k)
        return Schedule.create(request, source.spec, seconds, bytes_per_query, max_batch_size)

    def _search_by_cell(self, screen: DotScreen, request: Request, out: Neighbors) -> None:
        """Batch queries by nearest cell, so that they skip the same cells and verify rows that are still in cache."""
        schedule, projection = self._create_schedule(request), screen.structure.projection
        if len(schedule.batches) > 1:
            if projection is not None:
                request = request._replace(query_data=np.empty((len(request.limits), projection.linear.columns + 1)))
            cells = parallel_map(
                lambda part: screen.find_nearest_cells(part.copy_dense_queries(), part.query_data),
                [request.part(batch) for batch in schedule.batches],
                schedule.threads,
            )
            order = np.argsort(np.concatenate(cells), kind="stable")
            schedule = schedule._replace(batches=[order[batch] for batch in schedule.batches])
        schedule.run(self._search_nearest, request, out)

    def _start_scan(self, request: Request, partition: Partition) -> BatchScan:
        return BatchScan(self._screen, self._routine, request, partition, self._source.spec.miss_rate)

    def _search_nearest(self, request: Request, partition: Partition, out: Result) -> list[Result]:
        out, scan = out or request.mode.allocate_result(len(request.limits)), self._start_scan(request, partition)
        # A partition is a part of each sampling round, so both passes need the same rounds to see the same rows.
        stops = scan.plan_stops()
        if (missed := self._run_pass(scan, stops, out, estimates_radius=True)).size:
            limits, retried = (
                np.minimum(request.limits, out.distances[:, -1]),
                request.mode.allocate_result(len(missed)),
            )
            scan = self._start_scan(request.part(missed)._replace(limits=limits[missed]), partition)
            self._run_pass(scan, stops, retried, estimates_radius=False)
            out.distances[missed], out.indices[missed] = retried
        return [out]

    def _run_pass(self, scan: BatchScan, stops: list[float], out: Neighbors, *, estimates_radius: bool) -> Array:
        """Find each query's k nearest rows within a radius. Return the queries whose estimated radius held too few."""
        request, k, verified = scan.request, out.indices.shape[1], 0
        rows, collector = len(self._source.rows) / scan.partition.total, Collector.start(k, request.limits)
        candidates, row_bytes = scan.candidates, self._source.rows[0].nbytes
        work, max_remaining = (scan.verifier, candidates, collector), candidates.max_count // 2
        for sampling_round in scan.iter_rounds(stops, estimates_radius=estimates_radius):
            read_order = ReadOrder.from_rows(
                rows * sampling_round.scanned_fraction, row_bytes, candidates.max_count / (sampling_round.rank or k)
            )
            while not scan.collect(sampling_round.ranges):
                verified += refine(*work, 0, max_remaining, read_order)
            if sampling_round.rank:
                verified += refine(*work, sampling_round.rank, max_remaining, read_order)
        verified += refine(*work, 0, 0, read_order)
        finish(collector, out)
        request.stats.add_counts(rounds=1 if estimates_radius else 2, verified=verified)
        too_small = collector.limits < np.minimum(request.limits, out.distances[:, -1])
        return np.flatnonzero(too_small | (candidates.radii >= candidates.estimated_radii))

    def _search_radius(self, request: Request, partition: Partition, out: None) -> list[Hits]:
        scan, parts = self._start_scan(request, partition), []
        for sampling_round in scan.iter_rounds([1.0], estimates_radius=False):
            is_finished = False
            while not is_finished:
                is_finished = scan.collect(sampling_round.ranges)
                request.stats.add_counts(verified=int(scan.candidates.counts.sum()))
                parts.append(verify_all(scan.verifier, scan.candidates, scan.limits))
                request.stats.add_hits(len(parts[-1].indices))
        return parts
