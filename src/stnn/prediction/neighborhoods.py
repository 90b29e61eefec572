"""The k nearest rows of each query, with sums over all the rows that tie at the k-th distance."""

from typing import NamedTuple, Self

import numpy as np

from stnn.core.results import NO_ROW, Array, Neighbors
from stnn.prediction.exact_sums import EncodedSums, decode_values
from stnn.prediction.summands import FIRST_VALUE_COLUMN

NO_TIE = -1


class Ties(NamedTuple):
    """For the queries whose k-th distance is shared by more rows than fit in k: sums over all the rows at it."""

    indices: Array  # per query: its row in the CSR matrix below, or `NO_TIE`; empty if no query has a tie
    indptr: Array
    columns: Array  # those of the `Summands`, sorted, so that each row starts with the count
    sums: Array
    first_column: int = FIRST_VALUE_COLUMN  # of the output that is being predicted

    @classmethod
    def from_sums(cls, result: Neighbors, k: int, queries: Array, encoded: EncodedSums) -> Self:
        """`encoded` has one row for each of `queries`."""
        indptr, columns, sums = decode_values(encoded)
        distances, indices = result.distances[queries, :k], np.full(len(result.indices), NO_TIE)
        counts = np.where(np.diff(indptr) > 0, np.append(sums, 0)[indptr[:-1]], 0)
        # A metric function that is not deterministic can give the second search fewer rows than the first.
        complete = np.flatnonzero(counts > (distances == distances[:, -1:]).sum(axis=1))
        indices[queries[complete]] = complete
        return cls(indices, indptr, columns, sums)

    def select(self, queries: slice | Array) -> Self:
        return self._replace(indices=self.indices[queries]) if self.indices.size else self

    def get_column(self, column: int) -> Array:
        """Each query's sum in one column, which is 0 without a tie."""
        entries, sums = np.flatnonzero(self.columns == column), np.zeros(len(self.indptr))
        sums[np.searchsorted(self.indptr, entries, "right") - 1] = self.sums[entries]
        return np.asarray(sums[self.indices])


NO_TIES = Ties(np.empty(0, np.int64), np.zeros(1, np.int64), np.empty(0, np.int64), np.empty(0))


class Neighborhoods(NamedTuple):
    """`Neighbors` of k or more columns. Where a query has a tie, its sums replace the rows at the last distance."""

    distances: Array
    indices: Array
    k: int
    ties: Ties = NO_TIES

    def select(self, queries: slice | Array) -> Self:
        return type(self)(self.distances[queries], self.indices[queries], self.k, self.ties.select(queries))


def find_tied_queries(result: Neighbors, k: int) -> Array:
    """The queries whose neighbors k and k + 1 are at the same distance."""
    if result.distances.shape[1] <= k:
        return np.empty(0, np.int64)
    queries = (result.distances[:, k] == result.distances[:, k - 1]).nonzero()[0]
    return queries[result.indices[queries, k] != NO_ROW] if queries.size else queries
