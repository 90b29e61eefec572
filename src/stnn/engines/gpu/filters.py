"""A search's filters in the form that kernels test, for one piece of the rows."""

from typing import NamedTuple

import torch

from stnn.engines.gpu.device_rows import DeviceRows
from stnn.engines.gpu.lists import EXCLUDED, Labels
from stnn.engines.gpu.rows import upload
from stnn.filters import Filter


class RowFilter(NamedTuple):
    piece: slice
    labels: torch.Tensor | None  # per position
    groups: torch.Tensor | None  # those of the piece, in order: a label is an index into them, so it fits in 32 bits
    device: torch.device

    @classmethod
    def from_filter(cls, rows: DeviceRows, piece: slice, row_filter: Filter) -> "RowFilter":
        device, groups = rows.hardware.device, None
        if not row_filter.allowed.size and not row_filter.query_groups.size:
            return cls(piece, None, None, device)
        labels = torch.zeros(rows.rows.size, dtype=torch.int32, device=device)
        if row_filter.query_groups.size:
            groups, labels = upload(row_filter.row_groups[piece], device).unique(return_inverse=True)
        if row_filter.allowed.size:
            labels = labels.where(upload(row_filter.allowed[piece], device), EXCLUDED)
        return cls(piece, labels.int()[rows.get_padded_rows(slice(None))], groups, device)

    def get_own_rows(self, row_filter: Filter, query_count: int) -> torch.Tensor:
        """The row of this piece that each query leaves out, or a number that no row has."""
        if not len(row_filter.own_rows):
            return torch.full((query_count,), -1, dtype=torch.int32, device=self.device)
        return (upload(row_filter.own_rows, self.device) - self.piece.start).clamp_(-1, 2**31 - 1).int()

    def for_queries(self, row_filter: Filter, queries: int) -> Labels | None:
        if self.labels is None:
            return None
        if self.groups is None:
            return Labels(self.labels, self.labels.new_zeros(queries), self.labels.new_ones(1))
        groups = upload(row_filter.query_groups, self.device)
        indices = torch.searchsorted(self.groups, groups).clamp_(max=len(self.groups) - 1)
        labels = indices.where(self.groups[indices] == groups, -1).int()
        return Labels(self.labels, labels, labels.new_full((1,), int(row_filter.same_group)))
