"""Searching by sweeps over tiles of rows: the build, the batches, and the rounds that a batch needs."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from stnn.bounds.bound import MAX_WIDTH
from stnn.core.results import Array
from stnn.core.threads import split_evenly
from stnn.engines.base import BuildArguments, SearchStats
from stnn.engines.gpu import rounds
from stnn.engines.gpu.codes import get_code_depth
from stnn.engines.gpu.device_rows import Batch, DeviceRows
from stnn.engines.gpu.hardware import Hardware
from stnn.engines.gpu.hashing import choose_bucket_count
from stnn.engines.gpu.layouts import CellLayout, Layout, ShuffledLayout
from stnn.engines.gpu.metric_specs import GpuMetric
from stnn.engines.gpu.pairs import Pairs
from stnn.engines.gpu.planning import plan_points
from stnn.engines.gpu.points import PointMap
from stnn.engines.gpu.rounds import CandidateSource, Round
from stnn.engines.gpu.rows import Rows, SparseRows, is_sparse, upload
from stnn.engines.gpu.screen import Screen
from stnn.engines.gpu.selection import MISSED, OUT_OF_RANGE, select_within
from stnn.engines.gpu.tiles import Tiles

# These bound the working memory of a batch.
_QUERY_VALUES, _SCHEDULED_TILES = 6 << 20, 4 << 20
_MAX_BATCH, _MAX_SORTED_BATCH = 1 << 14, 1 << 20
# A radius search starts with room for this many rows inside each radius.
_USUAL_HITS = 64
_SECONDS_PER_LAUNCH = 0.3
# Where the screen passes more than this share of the rows that it scans, the tile kernel costs less than verifying.
_CROWDED_SHARE = 1 / 16

type Results = tuple[torch.Tensor, torch.Tensor]


def _get_point_width(source: BuildArguments, metric: GpuMetric) -> int | None:
    """The coordinates of a row's point, if the screen serves these rows."""
    row_count, width = source.rows.shape
    if is_sparse(source.rows):
        return choose_bucket_count(width, source.rows.nnz / row_count) if metric.screened else None
    return int(width) if metric.screened and width <= MAX_WIDTH else None


class ScanSearcher:
    """Never changes once built."""

    @staticmethod
    def estimate_row_bytes(source: BuildArguments, metric: GpuMetric) -> int:
        """What the build adds to each row."""
        return get_code_depth(width) if (width := _get_point_width(source, metric)) else 0

    def __init__(self, source: BuildArguments, hardware: Hardware, metric: GpuMetric, rows: Rows) -> None:
        width, points = source.rows.shape[1], None
        self._layout: Layout = ShuffledLayout(rows.size, hardware.device)
        if point_width := _get_point_width(source, metric):
            shuffled, bucket_count = self._layout.order[: rows.size], point_width * isinstance(rows, SparseRows)
            points = PointMap.fit(metric, rows, width, bucket_count, shuffled)
            points, centers = plan_points(source, rows, points, shuffled)
            if centers is not None:
                self._layout = CellLayout(rows, points, centers, shuffled)
        self.rows = DeviceRows(hardware, metric, rows, width, self._layout.order)
        if isinstance(rows, SparseRows):
            # A tile of the tile kernel takes as long as its longest row.
            self.rows.sort_within_groups(rows.lengths[self.rows.get_padded_rows(slice(None))], self._layout.tile_groups)
        self._tiles = Tiles(self.rows)
        strata = self._layout.tile_groups if isinstance(self._layout, ShuffledLayout) else None
        self._source: CandidateSource = Screen(self.rows, points, strata) if points else self._tiles

    def get_batch_size(self, k: int, *, filtered: bool) -> int:
        """How many queries to take at once. k is 0 for a radius search."""
        if isinstance(self._layout, CellLayout):
            return _MAX_SORTED_BATCH
        return self._fit_batch(self._source, self._estimate_candidates(self._source, k))

    def _estimate_candidates(self, source: CandidateSource, k: int) -> float:
        """More than nearly any query has."""
        sample = self._layout.choose_sample(k, source.verify_cost) if k else None
        hit_count = sample.hit_count if sample else len(self.rows.order) if k else _USUAL_HITS
        return min((hit_count + 16) * source.candidates_per_hit, len(self.rows.order))

    def _fit_batch(self, source: CandidateSource, candidate_count: float) -> int:
        size = min(_MAX_BATCH, rounds.CANDIDATE_SLOTS / candidate_count, _QUERY_VALUES / source.values_per_query)
        if isinstance(self._layout, CellLayout):
            size = min(size, _SCHEDULED_TILES / self.rows.tile_count * source.shape.items)
        size = int(min(size, _SECONDS_PER_LAUNCH / (source.seconds_per_query + 1e-9)))
        return size // source.shape.items * source.shape.items or max(size, 1)

    def _split_batch(self, batch: Batch, k: int) -> Sequence[torch.Tensor]:
        """Groups of queries. They are in the order of their cells, so that a block needs few."""
        if isinstance(self._layout, CellLayout):
            order = self._layout.find_homes(batch.queries).argsort()
        else:
            order = torch.arange(batch.size, device=batch.limits.device)
        return order.split(self._fit_batch(self._source, self._estimate_candidates(self._source, k)))

    def _start_round(self, batch: Batch, stats: SearchStats) -> Round:
        return Round(self.rows, self._layout, self._source, batch, 1, stats)

    def nearest(self, batch: Batch, out: Results, stats: SearchStats) -> bool:
        """Fill `out`, and tell whether it may have a distance that float64 cannot hold."""
        k, out_of_range = out[0].shape[1], False
        if isinstance(self._layout, ShuffledLayout) and batch.size <= self.get_batch_size(k, filtered=False):
            return self._search_nearest(self._start_round(batch, stats), None, out)
        for group in self._split_batch(batch, k):
            out_of_range |= self._search_group(self._start_round(batch.take(group), stats), None, group, out)
        return out_of_range

    def within(self, batch: Batch, stats: SearchStats) -> Iterator[Pairs]:
        """The pairs within the limits, in parts."""
        for group in self._split_batch(batch, 0):
            yield from self._search_within(self._start_round(batch.take(group), stats), group)

    def _search_group(self, work: Round, radii: torch.Tensor | None, group: torch.Tensor, out: Results) -> bool:
        shape = len(group), out[0].shape[1]
        found = out[0].new_empty(shape), out[1].new_empty(shape)
        out_of_range = self._search_nearest(work, radii, found)
        out[0][group], out[1][group] = found
        return out_of_range

    def _search_nearest(self, work: Round, radii: torch.Tensor | None, out: Results) -> bool:
        """A query needs another round if its candidates overflow, or if its sampled radius holds under k rows."""
        k = out[0].shape[1]
        radii = work.sample_radii(k) if radii is None else radii
        bounds = work.select_nearest(work.collect_candidates(radii), radii, out)
        counts, overflowed, flags = work.read_tallies()
        pending = overflowed | (flags & MISSED > 0)
        out_of_range = bool((flags[~pending] & OUT_OF_RANGE).any())
        if not pending.any():
            return out_of_range
        # The k-th candidate's distance holds k rows for certain.
        radii = torch.where(upload(overflowed, bounds.device), radii.minimum(bounds), bounds)
        for retry, group in self._create_retries(work, bounds, np.flatnonzero(pending), counts, k):
            out_of_range |= self._search_group(retry, radii[group] if retry.source is work.source else None, group, out)
        return out_of_range

    def _search_within(self, work: Round, numbers: torch.Tensor) -> Iterator[Pairs]:
        """`numbers` are those of the round's queries in the whole batch."""
        limits = work.batch.limits
        candidates = work.collect_candidates(limits)
        counts, overflowed, _ = work.read_tallies()
        candidates.counts.masked_fill_(upload(overflowed, limits.device), 0)
        yield select_within(candidates.narrow(int(counts[~overflowed].max(initial=0))), limits, numbers)
        del candidates
        for retry, group in self._create_retries(work, limits, np.flatnonzero(overflowed), counts, 0):
            yield from self._search_within(retry, numbers[group])

    def _create_retries(
        self, work: Round, limits: torch.Tensor, pending: Array, counts: Array, k: int
    ) -> Iterator[tuple[Round, torch.Tensor]]:
        """Rounds for the `pending` queries. Fewer queries have more slots each, and one alone has one for every row."""
        if not pending.size:
            return
        batch, counts = work.batch._replace(limits=limits), counts[pending]
        expected = self._estimate_candidates(work.source, k)
        crowded = counts > np.maximum(work.count_scored_rows()[pending] * _CROWDED_SHARE, 2 * expected)
        # Class 0 goes to the tile kernel. The queries of another class have about equal counts.
        classes = np.where(crowded & (work.source is not self._tiles), 0, 1 + np.log2(counts + 1) // 2)
        for each in np.unique(classes):
            source, members = work.source if each else self._tiles, classes == each
            needed = max(expected, 1.25 * counts[members].max()) if each else self._estimate_candidates(source, k)
            size = min(self._fit_batch(source, needed), batch.size // 2 if each else batch.size)
            for span in split_evenly(int(members.sum()), size, 1):
                group = upload(pending[members][span], limits.device)
                yield Round(self.rows, self._layout, source, batch.take(group), work.number + 1, work.stats), group
