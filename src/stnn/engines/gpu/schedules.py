"""The tiles that each block of queries must sweep, from bounds on their distances to the cells."""

from typing import NamedTuple

import torch

from stnn.engines.gpu.lists import Schedule


class CellBounds(NamedTuple):
    floors: torch.Tensor  # float32[query, cell]: lower bounds, in the units of the codes
    nearest: torch.Tensor  # the few nearest cells of each query
    tile_cells: torch.Tensor
    reach_scale: torch.Tensor

    def schedule_sample(self, block_size: int, tile_count: int) -> Schedule:
        """The nearest cells of each query, and the next nearest until a block has `tile_count` tiles."""
        ranks = self.floors.clamp(min=0).add_(1).scatter_(1, self.nearest, 0)
        schedule = self._create_schedule(ranks, block_size)
        used = schedule.used.index_fill(0, schedule.tiles[:, :tile_count].flatten().long(), True)
        return Schedule(schedule.tiles, schedule.counts.clamp_(min=min(tile_count, len(used))), used)

    def schedule_reached(self, block_size: int, reaches: torch.Tensor) -> Schedule:
        """The cells that may hold a point within each reach."""
        beyond = self.floors > (reaches * self.reach_scale).float()[:, None]
        return self._create_schedule(beyond.view(torch.uint8), block_size)

    def _create_schedule(self, ranks: torch.Tensor, block_size: int) -> Schedule:
        """Tiles by the least rank that a query of the block gives their cell. Those at zero are listed."""
        ranks = torch.cat([ranks, ranks[-1:].expand(-len(ranks) % block_size, -1)])
        ranks = ranks.view(-1, block_size, ranks.shape[1]).amin(1)[:, self.tile_cells]
        listed = ranks == 0
        return Schedule(ranks.sort(dim=1, stable=True).indices.int(), listed.sum(1, dtype=torch.int32), listed.any(0))
