"""The state of one batch of queries during a screened scan, and its sampling rounds."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.core.sampling import get_round_fractions, sample_rank
from stnn.core.threads import raise_if_cancelled
from stnn.engines.base import Request
from stnn.engines.scan.screen import FIRST_ROUND_ROWS, BlockRanges, Candidates, Screen
from stnn.engines.scan.verify import Verifier, set_radii
from stnn.engines.schedule import Partition
from stnn.kernels.quantile import QUANTILE_PADDING
from stnn.metrics.dense import RowRoutine

# Cells whose lower bound is within this fraction of the radius are scanned first, to shrink it for the others.
_NEAR_FRACTION = 0.25
_FEW_RESULTS = 64
# For a large k most candidates must be verified anyway, so they are verified in one pass over the rows.
_MAX_PENDING = 3072


def get_candidate_limit(rows: int, k: int) -> int:
    return min(rows, 1024 + 4 * k, _MAX_PENDING)


class SamplingRound(NamedTuple):
    ranges: BlockRanges
    scanned_fraction: float  # the fraction of all rows that has been scanned after it, at most
    rank: int  # the radius may then shrink to the distance of this rank; 0 if the screen has estimated it


class BatchScan:
    def __init__(
        self, screen: Screen, routine: RowRoutine, request: Request, partition: Partition, miss_rate: float
    ) -> None:
        self._screen, self.request, self.partition, self._miss_rate = screen, request, partition, miss_rate
        self._k = k = request.mode.k
        queries, layout, row_filter = request.copy_dense_queries(), screen.layout, request.row_filter
        self._batch = batch = screen.prepare(queries, request.query_data)
        unfiltered = not row_filter.is_selective
        self._first_round_rows = batch.first_round_rows if unfiltered else 0
        skips_duplicates = unfiltered and 0 < k < layout.kept_duplicates
        self._blocks = layout.needed_blocks if skips_duplicates else layout.cell_starts[1:] - layout.cell_starts[:-1]
        max_count = get_candidate_limit(len(layout.order), k)
        # Past the last chunk there is padding for a vector, and an odd size spreads the queries over the cache.
        shape = (len(queries), min(len(layout.order), max_count + FIRST_ROUND_ROWS) + QUANTILE_PADDING + 9)
        arrays = np.empty(shape, np.float32), np.empty(shape, np.int64), np.zeros(len(queries), np.int64)
        self.candidates = Candidates(np.empty(len(queries)), np.full(len(queries), np.inf), *arrays, max_count)
        self.verifier = Verifier.start(routine, screen.radius_routine, queries, batch, shape[1])
        self.limits = np.array(request.limits)
        set_radii(self.verifier, self.limits, self.candidates)

    def _select_ranges(self, start: float, stop: float, is_needed: Array) -> BlockRanges:
        """Return each cell's blocks between the fractions `start` and `stop`."""
        if len(self._blocks) == 1:
            blocks = int(self._blocks[0])
            return BlockRanges(
                np.array([self.partition.select_range(math.ceil(blocks * start), math.ceil(blocks * stop))]), is_needed
            )
        ends = self._screen.layout.cell_starts[:-1] + np.ceil(np.outer((start, stop), self._blocks)).astype(np.int64)
        return BlockRanges(np.column_stack(self.partition.select_range(*ends)), is_needed)

    def plan_stops(self) -> list[float]:
        """The fraction of the rows, or of the query's own cell, at which each sampling round should end."""
        layout, cells, first_round_rows = self._screen.layout, len(self._blocks), self._first_round_rows
        rows = (
            len(layout.order) * int(self._blocks.sum()) // int(layout.cell_starts[-1]) // cells // self.partition.total
        )
        # Some cells are much larger than the mean.
        fractions = get_round_fractions(rows, first_round_rows if cells == 1 else first_round_rows // 2)
        # For a few queries, a sampling round costs more than the candidates that it saves.
        return fractions[:1] + fractions[:0:-2][::-1] if len(self.limits) * self._k <= _FEW_RESULTS else fractions

    def iter_rounds(self, stops: list[float], *, estimates_radius: bool) -> Iterator[SamplingRound]:
        """Yield growing samples of the nearest cell, or all rows, then the other cells. An estimate may miss."""
        lower_bounds, k, start = self._batch.lower_bounds, self._k, 0.0
        nearest_cells = np.ones((1, len(self.limits)), np.bool_) if lower_bounds is None else lower_bounds == -np.inf
        for stop in stops:
            ranges = self._select_ranges(start, stop, nearest_cells)
            rank = sample_rank(k, stop, self._miss_rate) if estimates_radius and lower_bounds is None else k
            if estimates_radius and self._first_round_rows and not start:
                ranges, rank = ranges._replace(first_round_rank=rank + bool(self.request.row_filter.own_rows.size)), 0
            yield SamplingRound(ranges, stop, rank)
            start = stop
        if lower_bounds is not None:
            near = lower_bounds <= _NEAR_FRACTION * self.candidates.radii
            yield SamplingRound(self._select_ranges(0.0, 1.0, near & ~nearest_cells), 1.0, k)
            yield SamplingRound(self._select_ranges(0.0, 1.0, (lower_bounds <= self.candidates.radii) & ~near), 1.0, k)

    def collect(self, ranges: BlockRanges) -> bool:
        """As `Screen.collect`."""
        raise_if_cancelled()
        stats = self.request.stats
        pending_count = int(self.candidates.counts.sum()) if stats.explaining else 0
        is_finished = self._screen.collect(self._batch, ranges, self.request.row_filter, self.candidates)
        if stats.explaining:
            stats.add_counts(collected=int(self.candidates.counts.sum()) - pending_count)
        return is_finished
