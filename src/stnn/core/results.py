"""Array types, and the results of a search."""

from typing import Any, NamedTuple

import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]

# Rows that passed the input checks: a 2-D array, or a CSR array with sorted, unique, non-zero entries.
type Matrix = Any

# Pads a result that has fewer than k rows. Unlike -1, it fails when used as an index.
NO_ROW = np.iinfo(np.int64).max

# What the working memory of one search may reach, over all its threads.
WORKING_BYTES = 128 << 20


class Neighbors(NamedTuple):
    """The nearest rows of each query, in (distance, row) order.

    Parameters
    ----------
    distances : ndarray of float64 of shape (n_queries, k)
        Padded with `inf`.
    indices : ndarray of int64 of shape (n_queries, k)
        Padded with `stnn.NO_ROW`.

    Examples
    --------
    >>> stnn.search([[0.0], [3.0]], k=1).indices
    array([[1],
           [0]])
    """

    distances: Array
    indices: Array

    @classmethod
    def empty(cls, queries: int, k: int) -> "Neighbors":
        return cls(np.empty((queries, k)), np.empty((queries, k), np.int64))

    def part(self, queries: slice) -> "Neighbors":
        """A view of the results of some queries."""
        return Neighbors(self.distances[queries], self.indices[queries])


class Hits(NamedTuple):
    """The rows within a radius of each query, in (distance, row) order.

    Parameters
    ----------
    indptr : ndarray of int64 of shape (n_queries + 1,)
        Query i owns `indptr[i]:indptr[i + 1]` of the other two.
    indices : ndarray of int64
        The rows.
    distances : ndarray of float64
        Their distances.

    Examples
    --------
    >>> hits = stnn.Index([[0.0], [3.0], [4.0]]).search_radius(radius=3.0)
    >>> hits.indices[hits.indptr[1] : hits.indptr[2]]
    array([2, 0])
    """

    indptr: Array
    indices: Array
    distances: Array

    @classmethod
    def from_counts(cls, counts: Array, indices: Array, distances: Array) -> "Hits":
        indptr = np.zeros(len(counts) + 1, np.int64)
        np.cumsum(counts, out=indptr[1:])
        return cls(indptr, indices, distances)

    @classmethod
    def stack(cls, batches: list["Hits"]) -> "Hits":
        """Join the hits of consecutive batches of queries. Empties `batches`, so memory does not double."""
        if len(batches) == 1:
            return batches.pop()
        counts = np.concatenate([np.empty(0, np.int64), *(np.diff(batch.indptr) for batch in batches)])
        end = int(counts.sum())
        joined = cls.from_counts(counts, np.empty(end, np.int64), np.empty(end))
        while batches:
            batch = batches.pop()
            span = slice(end - len(batch.indices), end)
            joined.indices[span], joined.distances[span], end = batch.indices, batch.distances, span.start
        return joined
