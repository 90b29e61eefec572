"""One round of a scan: sample a radius, sweep the tiles for candidates, and verify them.

Each query has a fixed number of slots for its candidates, so nothing waits for the host before `read_tallies`.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
import triton

from stnn.core.results import Array
from stnn.engines.base import SearchStats
from stnn.engines.gpu.device_rows import Batch, DeviceRows
from stnn.engines.gpu.hardware import MAX_GRID
from stnn.engines.gpu.layouts import Layout
from stnn.engines.gpu.lists import LANES, TILE_ROWS, Lists, Picks, Schedule, Sweep, expand_lists
from stnn.engines.gpu.screen import Screen
from stnn.engines.gpu.selection import Candidates, select_nearest
from stnn.engines.gpu.thresholds import compute_reaches
from stnn.engines.gpu.tiles import Tiles
from stnn.engines.gpu.verification import verify_candidates

# These bound the working memory: 8 bytes for an entry of a list, and 12 for a slot.
LIST_ENTRIES, CANDIDATE_SLOTS = 12 << 20, 7 << 20

type CandidateSource = Screen | Tiles


class Tallies(NamedTuple):
    """For each query, on the host."""

    counts: Array  # its candidates
    overflowed: Array  # whether any were lost
    flags: Array  # from `select_nearest`


class Round:
    def __init__(
        self, rows: DeviceRows, layout: Layout, source: CandidateSource, batch: Batch, number: int, stats: SearchStats
    ) -> None:
        self._rows, self._layout, self.source, self.number, self.stats = rows, layout, source, number, stats
        self.batch = batch._replace(queries=batch.queries.to_float64())
        self._cells = layout.bound_cells(self.batch.queries)
        self._prepared: Any = source.prepare(self.batch)
        self._schedule: Schedule | None = None
        self._capacity = len(rows.order) if batch.size == 1 else min(len(rows.order), CANDIDATE_SLOTS // batch.size + 1)
        # The candidates, those that full lists dropped, and the flags. Triton compiles again for another alignment.
        self._tallies = batch.own_rows.new_zeros((3, batch.size + -batch.size % 4))

    def _count_splits(self, tile_count: int, least: int = 1) -> int:
        shape = self.source.shape
        programs = self._rows.hardware.processors * shape.programs
        return int(min(tile_count, max(least, programs // triton.cdiv(self.batch.size, shape.items)), MAX_GRID))

    def sample_radii(self, k: int) -> torch.Tensor:
        """The `rank`-th exact distance among rows picked from the sample: never less than that of the whole sample."""
        batch, source = self.batch, self.source
        if (sample := self._layout.choose_sample(k, source.verify_cost)) is None:
            return batch.limits
        schedule = self._cells and self._cells.schedule_sample(source.shape.items, sample.rank + 2)
        shape = batch.size, self._count_splits(sample.tile_count, sample.rank + 2), LANES
        picks = Picks(batch.limits.new_empty(shape, dtype=source.score_type), batch.own_rows.new_empty(shape))
        source.sweep(self._prepared, Sweep(picks, batch.labels, schedule, sample.tile_count))
        tried = min(shape[1] * LANES, sample.rank + sample.rank // 2 + 8)
        best = picks.scores.flatten(1).topk(tried, largest=False, sorted=False).indices
        counts = torch.full_like(batch.own_rows, tried)
        candidates = verify_candidates(self._rows, batch, picks.positions.flatten(1).gather(1, best), counts)
        self.stats.add_counts(verified=batch.size * tried)
        nearest = batch.limits.new_empty((batch.size, sample.rank)), best.new_empty((batch.size, sample.rank))
        return self.select_nearest(candidates, batch.limits, nearest)

    def collect_candidates(self, radii: torch.Tensor) -> Candidates:
        """Verified candidates that include every row within each radius, unless they overflow."""
        batch, tile_count, shapes = self.batch, self._rows.tile_count, self._rows.hardware.shapes
        if self._cells is not None:
            reaches = compute_reaches(radii, self._rows.metric, shapes.elementwise)
            self._schedule = self._cells.schedule_reached(self.source.shape.items, reaches)
        shape, allocate = (batch.size, self._count_splits(tile_count), LANES), batch.own_rows.new_empty
        list_capacity = triton.cdiv(tile_count, shape[1])
        if batch.size > 1:
            list_capacity = min(list_capacity, LIST_ENTRIES // (batch.size * shape[1] * LANES) + 1)
        lists = Lists(allocate(shape), allocate(shape), allocate((*shape, list_capacity), dtype=torch.int64))
        self.source.sweep(self._prepared, Sweep(lists, batch.labels, self._schedule, tile_count), radii)
        positions, counts = allocate((batch.size, self._capacity)), self._tallies[0, : batch.size]
        expand_lists(lists, positions, counts, self._tallies[1], shapes.lists)
        del lists
        self._prepared = self._cells = None  # Later rounds run while this one is alive.
        return verify_candidates(self._rows, batch, positions, counts)

    def select_nearest(
        self, candidates: Candidates, radii: torch.Tensor, out: tuple[torch.Tensor, torch.Tensor]
    ) -> torch.Tensor:
        """Fill `out` and the flags. Return each k-th distance, or else the limit."""
        shape = self._rows.hardware.shapes.selection
        return select_nearest(candidates, self.batch.limits, radii, out, self._tallies[2], shape)

    def count_scored_rows(self) -> Array:
        if self._schedule is None:
            return np.full(self.batch.size, len(self._rows.order))
        tile_counts: Array = self._schedule.counts.cpu().numpy().astype(np.int64)
        return tile_counts.repeat(self.source.shape.items)[: self.batch.size] * TILE_ROWS

    def read_tallies(self) -> Tallies:
        """Wait for the device."""
        counts, dropped, flags = self._tallies.cpu().numpy()[:, : self.batch.size]
        if self.stats.explaining:
            scored, verified = int(self.count_scored_rows().sum()), int(np.minimum(counts, self._capacity).sum())
            work = {"rows_scored": scored, "code_bytes": scored * self.source.code_depth}
            self.stats.add_counts(rounds=self.number, collected=verified, verified=verified, **work)
        return Tallies(counts + dropped, (counts > self._capacity) | (dropped > 0), flags)
