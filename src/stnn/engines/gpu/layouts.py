"""The order of a scan's rows, which says where a radius comes from and which tiles a query needs."""

from typing import Any, NamedTuple

import numpy as np
import torch

from stnn.bounds.bound import MARGIN, MAX_NORM
from stnn.bounds.cells import Cells, Centers, Extents
from stnn.core.sampling import sample_rank
from stnn.core.threads import split_range
from stnn.engines.gpu.device_rows import fill_padding, pad_order
from stnn.engines.gpu.lists import LANES, TILE_ROWS
from stnn.engines.gpu.points import PROJECTION_ERROR, PointMap
from stnn.engines.gpu.rows import Rows, upload
from stnn.engines.gpu.schedules import CellBounds

# A second round costs as much for one query as for a hundred, so a whole batch should seldom need one.
MISS_RATE = 1e-6
_MIN_STRATUM_TILES, _MAX_STRATUM_DIVISOR = 8, 64
_VALUES_PER_PIECE = 1 << 23
# A radius comes from this many of the cells nearest to each query.
_SAMPLED_CELLS = 3


class Sample(NamedTuple):
    """A query's radius is the distance of its `rank`-th nearest row in the first `tile_count` tiles."""

    tile_count: int
    rank: int
    hit_count: float  # rows that the radius should hold


class ShuffledLayout:
    """Rows in random order, so that the first tiles are a sample. Every query needs every tile."""

    def __init__(self, row_count: int, device: torch.device) -> None:
        generator = torch.Generator(device).manual_seed(0)
        self.order = pad_order(torch.randperm(row_count, generator=generator, dtype=torch.int32, device=device))
        self._row_count, self._strata = row_count, [len(self.order) // TILE_ROWS]
        while self._strata[0] // 2 >= max(_MIN_STRATUM_TILES, self._strata[-1] // _MAX_STRATUM_DIVISOR):
            self._strata.insert(0, self._strata[0] // 2)
        self._samples: dict[tuple[int, float], Sample | None] = {}
        # Rows may be reordered within a group.
        self.tile_groups = upload(np.arange(len(self._strata)).repeat(np.diff([0, *self._strata])), device)

    def choose_sample(self, k: int, verify_cost: float) -> Sample | None:
        """The stratum for which sweeping it, and verifying what its radius holds, costs least."""
        if (k, verify_cost) not in self._samples:
            self._samples[k, verify_cost] = self._find_cheapest_sample(k, verify_cost)
        return self._samples[k, verify_cost]

    def bound_cells(self, queries: Rows) -> None:
        """There are no cells."""

    def _find_cheapest_sample(self, k: int, verify_cost: float) -> Sample | None:
        samples = []
        for tile_count in self._strata:
            share = min(1, tile_count * TILE_ROWS / self._row_count)
            rank = sample_rank(k, share, MISS_RATE)
            if rank < tile_count * LANES * 0.8:
                samples.append(Sample(tile_count, rank, rank / share))
        return min(samples, key=lambda each: each.tile_count * TILE_ROWS + each.hit_count * verify_cost, default=None)


class CellLayout:
    """Rows by cell, each cell padded to whole tiles. `bounds.cells` bounds a query's distance to each."""

    def __init__(self, rows: Rows, points: PointMap, centers: Centers, shuffled: torch.Tensor) -> None:
        device, cell_count = shuffled.device, len(centers.points)
        self._points, self._centers = points, upload(centers.points.T, device)
        self._negative_halves = upload(-centers.half_squares.astype(np.float64), device)
        self._piece_size = max(1, _VALUES_PER_PIECE // max(cell_count, points.values_per_row) // TILE_ROWS) * TILE_ROWS
        homes = self.find_homes(rows)
        sizes = torch.bincount(homes, minlength=cell_count)
        padding = -sizes % TILE_ROWS
        homes, order = homes[shuffled].sort(stable=True)
        self.tile_groups = torch.repeat_interleave((sizes + padding) // TILE_ROWS)
        self.order = shuffled.new_full((len(self.tile_groups) * TILE_ROWS,), -1)
        self.order[torch.arange(rows.size, device=device) + (padding.cumsum(0) - padding)[homes]] = shuffled[order]
        cells = Cells.from_extents(centers, self._measure_extents(rows))
        tables = {name: upload(getattr(cells, name), device).float() for name in ("offsets", "inverses", "errors")}
        self._cells = cells._replace(**tables)

    def _score(self, rows: Rows) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Each point's score for each center, its squared length, and its error, which is infinite if it overflows."""
        points = self._points.embed_in_frame(rows)
        lengths = torch.linalg.vector_norm(points, dim=1)
        bounded = lengths < MAX_NORM
        scores = torch.addmm(self._negative_halves, points.where(bounded[:, None], 0), self._centers)
        errors = (lengths * MARGIN).add_(PROJECTION_ERROR).where(bounded, torch.inf)
        return scores, lengths.square().where(bounded, 0), errors

    def find_homes(self, rows: Rows) -> torch.Tensor:
        """The cell of each row or query."""
        numbers = torch.arange(rows.size, dtype=torch.int32, device=self._centers.device)
        return torch.cat([self._score(rows.take(each))[0].argmax(1) for each in numbers.split(self._piece_size)])

    def _measure_extents(self, rows: Rows) -> Extents:
        count = len(self._negative_halves)
        # For each cell: the negative leads, the squared length and the error, so that one maximum takes all.
        largest = self._centers.new_full((count, count + 2), -torch.inf)
        for span in split_range(len(self.tile_groups), self._piece_size // TILE_ROWS):
            numbers, homes = self.order.view(-1, TILE_ROWS)[span], self.tile_groups[span]
            scores, *sizes = self._score(rows.take(fill_padding(numbers)))
            scores = scores.view(len(homes), TILE_ROWS, count)
            scores -= scores.gather(2, homes[:, None, None].expand(-1, TILE_ROWS, 1))
            tiles = torch.cat([scores.amax(1), *(each.view(-1, TILE_ROWS).amax(1, keepdim=True) for each in sizes)], 1)
            largest.scatter_reduce_(0, homes[:, None].expand_as(tiles), tiles, "amax")
        table = largest.cpu().numpy()
        return Extents(-table[:, :count].astype(np.float32), *table[:, count:].clip(0).T)

    def choose_sample(self, k: int, verify_cost: float) -> Sample | None:
        """Any k rows give a radius that holds k rows."""
        tile_count = len(self.tile_groups)
        return Sample(tile_count, k, 2 * k) if k < tile_count * LANES * 0.8 else None

    def bound_cells(self, queries: Rows) -> CellBounds:
        scores, squares, errors = self._score(queries)
        scores = scores.float()
        best = scores.topk(_SAMPLED_CELLS)
        tops = (best.values[:, 0] - self._cells.rounding * squares).float()
        floors: Any = self._cells.bound_distances(scores, best.indices[:, 0], tops, errors.float())
        return CellBounds(floors.nan_to_num_(-torch.inf), best.indices, self.tile_groups, self._points.reach_scale)


type Layout = ShuffledLayout | CellLayout
