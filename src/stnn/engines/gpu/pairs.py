"""Pairs of a query and a row with their distances, and their order."""

from typing import NamedTuple

import torch

from stnn.core.results import NO_ROW

# Bounds the working memory: sorting takes about 60 bytes a pair.
MAX_PAIRS = 3 << 19


class Pairs(NamedTuple):
    queries: torch.Tensor  # int32, never decreasing
    rows: torch.Tensor
    distances: torch.Tensor

    @classmethod
    def none(cls, device: torch.device) -> "Pairs":
        return cls(*(torch.empty(0, dtype=kind, device=device) for kind in (torch.int32, torch.int32, torch.float64)))

    @classmethod
    def join(cls, parts: list["Pairs"]) -> "Pairs":
        """All the pairs, which are in no order until `ordered`."""
        parts = [part for part in parts if len(part.rows)] or parts[:1]
        return parts[0] if len(parts) == 1 else cls(*map(torch.cat, zip(*parts, strict=True)))

    def take(self, chosen: torch.Tensor | slice) -> "Pairs":
        return Pairs(*(each[chosen] for each in self))

    def to(self, device: torch.device) -> "Pairs":
        return Pairs(*(each.to(device) for each in self))

    def ordered(self) -> "Pairs":
        """By query, then distance, then row."""
        order = self.rows.argsort()
        for keys in (self.distances, self.queries):
            order = order[keys[order].argsort(stable=True)]
        return self.take(order)

    def starts(self, queries: int) -> torch.Tensor:
        """Where the pairs of each query start, and where the last end."""
        return torch.searchsorted(self.queries, torch.arange(queries + 1, dtype=torch.int32, device=self.rows.device))

    def first(self, queries: int, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The distances and the rows of each query's first k ordered pairs, padded with (inf, NO_ROW)."""
        starts = self.starts(queries)[:, None]
        offsets = starts[:-1] + torch.arange(k, device=starts.device)
        offsets = offsets.where(offsets < starts[1:], -1)
        distances = torch.cat([self.distances, self.distances.new_full((1,), torch.inf)])
        return distances[offsets], torch.cat([self.rows.long(), starts.new_full((1,), NO_ROW)])[offsets]

    @classmethod
    def from_neighbors(cls, distances: torch.Tensor, rows: torch.Tensor) -> "Pairs":
        """The reverse of `first`."""
        offsets = (rows != NO_ROW).nonzero(as_tuple=True)
        return cls(offsets[0].int(), rows[offsets], distances[offsets])
