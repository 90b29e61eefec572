"""Rows or queries sorted by group."""

from typing import NamedTuple

import numpy as np

from stnn.core.results import Array


class Grouping(NamedTuple):
    """Group i has the code `codes[i]`, and the members `members[bounds[i]:bounds[i + 1]]`. Both ascend."""

    codes: Array
    bounds: Array
    members: Array

    @classmethod
    def from_codes(cls, codes: Array) -> "Grouping":
        low, shift = int(codes.min()), len(codes).bit_length()
        if int(codes.max()) - low < 1 << (63 - shift):
            # Sorting values is many times as fast as a stable `argsort`.
            keys = (codes - low) << shift | np.arange(len(codes))
            keys.sort()
            members = keys & ((1 << shift) - 1)
            keys >>= shift
        else:
            members = np.argsort(codes, kind="stable")
            keys = codes[members]
        bounds = np.concatenate([[0], (keys[1:] != keys[:-1]).nonzero()[0] + 1, [len(codes)]])
        return cls(codes[members[bounds[:-1]]], bounds, members)

    @classmethod
    def from_members(cls, members: Array) -> "Grouping":
        return cls(np.zeros(1, np.int64), np.array([0, len(members)]), members)

    def restrict(self, allowed: Array) -> "Grouping":
        """The same groups, with just the allowed members."""
        kept = allowed[self.members].nonzero()[0]
        return Grouping(self.codes, np.searchsorted(kept, self.bounds), self.members[kept])

    def get_sizes(self, groups: Array) -> Array:
        return self.bounds[groups + 1] - self.bounds[groups]

    def get_members(self, groups: Array) -> Array:
        """The members of at least one group, one group after another."""
        if len(groups) == 1:
            return self.members[self.bounds[groups[0]] : self.bounds[groups[0] + 1]]
        sizes = self.get_sizes(groups)
        ends = np.cumsum(sizes)
        return self.members[np.repeat(self.bounds[groups + 1] - ends, sizes) + np.arange(ends[-1])]
