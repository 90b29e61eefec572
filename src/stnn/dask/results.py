"""The partial results that workers exchange: the hits and their targets."""

from typing import NamedTuple

import numpy as np

from stnn.core.results import NO_ROW, Array, Hits, Neighbors
from stnn.kernels.selection import merge_hits


class PartialResult(NamedTuple):
    """Hits under global row numbers. `targets` has a row for each hit, and no columns without supervision."""

    hits: Hits
    targets: Array

    @property
    def counts(self) -> Array:
        return np.diff(self.hits.indptr)

    def repeat_per_hit(self, values: Array) -> Array:
        """Each query's value, once for each of its hits."""
        return np.repeat(values, self.counts)

    def select(self, kept: Array) -> "PartialResult":
        entries, hits = kept.nonzero()[0], self.hits
        return PartialResult(
            Hits(np.searchsorted(entries, hits.indptr), hits.indices[entries], hits.distances[entries]),
            self.targets[entries],
        )

    def take_first(self, k: int) -> "PartialResult":
        counts, hits = np.minimum(self.counts, k), self.hits
        entries = np.repeat(hits.indptr[:-1] + counts - np.cumsum(counts), counts)
        entries += np.arange(len(entries))
        return PartialResult(
            Hits.from_counts(counts, hits.indices[entries], hits.distances[entries]), self.targets[entries]
        )

    def get_kth(self, k: int) -> Neighbors:
        """Each query's k-th distance and row, or padding."""
        is_complete = self.counts >= k
        last, entries = (
            Neighbors(np.full(len(is_complete), np.inf), np.full(len(is_complete), NO_ROW)),
            self.hits.indptr[:-1][is_complete],
        )
        last.distances[is_complete], last.indices[is_complete] = (
            self.hits.distances[entries + k - 1],
            self.hits.indices[entries + k - 1],
        )
        return last

    def truncate_after(self, last: Neighbors) -> "PartialResult":
        """Keep each query's hits up to `last`, in (distance, row) order. The row number bounds the ties."""
        distances, rows = self.repeat_per_hit(last.distances), self.repeat_per_hit(last.indices)
        return self.select((self.hits.distances < distances) | (self.hits.indices <= rows))

    def to_neighbors(self, k: int) -> Neighbors:
        """Each query's first k hits, padded. The indices are those of `targets`."""
        entries = self.hits.indptr[:-1, None] + np.arange(k)
        entries[entries >= self.hits.indptr[1:, None]] = NO_ROW
        return Neighbors(np.append(self.hits.distances, np.inf).take(entries, mode="clip"), entries)

    def expand_queries(self, queries: Array) -> "PartialResult":
        """Assign the hits to the True entries of the mask `queries`. The other queries get none."""
        counts = np.zeros(len(queries), np.int64)
        counts[queries] = self.counts
        return PartialResult(Hits.from_counts(counts, self.hits.indices, self.hits.distances), self.targets)


def merge(k: int | None, *results: PartialResult) -> PartialResult:
    """Merge disjoint `results`, keeping each query's first k hits, or all if k is None."""
    if len(results) == 1:
        return results[0]
    # Each row number encodes its source during the merge, which preserves the order within a source.
    hits = merge_hits(
        [
            result.hits._replace(indices=result.hits.indices * len(results) + source)
            for source, result in enumerate(results)
        ]
    )
    rows, sources = np.divmod(hits.indices, len(results))
    targets = np.concatenate([result.targets for result in results])
    if targets.size:
        targets[np.argsort(sources.astype(np.min_scalar_type(len(results))), kind="stable")] = targets.copy()
    merged = PartialResult(hits._replace(indices=rows), targets)
    return merged if k is None else merged.take_first(k)
