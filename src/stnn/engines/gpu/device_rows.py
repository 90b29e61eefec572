"""The rows that the device holds, in search order, and a batch of queries for them."""

from typing import NamedTuple

import torch

from stnn.engines.gpu.hardware import Hardware
from stnn.engines.gpu.lists import TILE_ROWS, Labels
from stnn.engines.gpu.metric_specs import GpuMetric
from stnn.engines.gpu.rows import Rows


class DeviceRows(NamedTuple):
    hardware: Hardware
    metric: GpuMetric
    rows: Rows
    width: int
    order: torch.Tensor  # int32: the row at each position, or -1 for the padding of a tile

    @property
    def tile_count(self) -> int:
        return len(self.order) // TILE_ROWS

    def get_padded_rows(self, positions: slice) -> torch.Tensor:
        return fill_padding(self.order[positions])

    def sort_within_groups(self, keys: torch.Tensor, tile_groups: torch.Tensor) -> None:
        """Order the rows of each group of consecutive tiles by a non-negative int32 key for each position."""
        keys = keys.where(self.order >= 0, 2**31 - 1).view(-1, TILE_ROWS) + (tile_groups[:, None] << 31)
        self.order.copy_(self.order[keys.flatten().argsort()])


def pad_order(rows: torch.Tensor) -> torch.Tensor:
    """Row numbers as a `DeviceRows.order`."""
    return torch.nn.functional.pad(rows.int(), (0, -len(rows) % TILE_ROWS), value=-1)


def fill_padding(order: torch.Tensor) -> torch.Tensor:
    """The rows in some whole tiles of an order. The padding repeats its tile's first row."""
    rows = order.view(-1, TILE_ROWS)
    return rows.where(rows >= 0, rows[:, :1]).flatten()


class Batch(NamedTuple):
    queries: Rows
    limits: torch.Tensor
    own_rows: torch.Tensor  # int32: the row that each query leaves out, or -1
    labels: Labels | None

    @property
    def size(self) -> int:
        return self.queries.size

    def take(self, numbers: torch.Tensor) -> "Batch":
        """Some of the queries, as float64."""
        labels = self.labels and self.labels._replace(queries=self.labels.queries[numbers])
        return Batch(self.queries.take(numbers), self.limits[numbers], self.own_rows[numbers], labels)
