"""The neighborhoods of the local outlier factor: the k nearest rows, and every other row at the k-th distance."""

import sys
from typing import ClassVar

import numpy as np

from stnn.core.results import NO_ROW, Array
from stnn.index import Index
from stnn.prediction.exact_sums import EncodedSums
from stnn.prediction.neighborhood_search import NeighborhoodSearch
from stnn.prediction.neighborhoods import NO_TIE, NO_TIES, Neighborhoods, Ties, find_tied_queries
from stnn.prediction.outputs import results_to_host
from stnn.prediction.summands import COUNT_COLUMN, FIRST_VALUE_COLUMN, Summands, TargetSummands, encode_dense
from stnn.prediction.votes import average, map_query_spans
from stnn.prediction.weights import weigh_neighbors


class _ReachabilitySummands:
    """The distance to a row, or that row's own k-th distance if it is larger."""

    equal_among_duplicates: ClassVar[bool] = True
    column_count = values_per_row = FIRST_VALUE_COLUMN + 1

    def __init__(self, radii: Array) -> None:
        self._radii = radii

    def encode(self, rows: Array, distances: Array) -> EncodedSums:
        return encode_dense(np.ones(len(rows)), np.maximum(self._radii[rows], distances))


class FullNeighborhoods:
    """Means over each query's neighborhood."""

    def __init__(self, search: NeighborhoodSearch, k: int, threads: int) -> None:
        ((_, neighbors),) = search.iter_neighbors()
        if neighbors.distances[:, 0].min(initial=0) < 0:
            raise ValueError("Outlier scores cannot use a metric that gives negative distances.")
        self.neighbors, self.k, self.radii = neighbors, k, neighbors.distances[:, k - 1]
        self._search, self._tied, self._threads = search, find_tied_queries(neighbors, k), threads
        # Neighbor k + 1 stays only where it is part of a tie.
        tied_rows = neighbors.indices[self._tied, k:]
        neighbors.indices[:, k:] = NO_ROW
        neighbors.indices[self._tied, k:] = tied_rows

    def _find_ties(self, summands: Summands) -> Ties:
        if not len(self._tied):
            return NO_TIES
        return self._search.find_ties(self._search.create_tie_search(summands), self.neighbors, self._tied)

    def average(self, values: Array) -> Array:
        """The mean of `values`, which has one for each indexed row."""
        neighborhoods = Neighborhoods(*self.neighbors, NO_ROW, self._find_ties(TargetSummands(values)))
        return average(weigh_neighbors(neighborhoods), values, self._threads)

    def average_reachability(self, row_radii: Array) -> Array:
        """The mean distance, where the distance to a row is at least its entry in `row_radii`."""
        distances, indices = (each[:, : self.k] for each in self.neighbors)
        ties = self._find_ties(_ReachabilitySummands(row_radii))
        totals, counts = np.empty(len(indices)), np.full(len(indices), float(self.k))

        def sum_reachability(span: slice) -> None:
            reachability = row_radii[indices[span]]
            np.maximum(reachability, distances[span], out=reachability)
            if ties.indices.size:
                in_tie = (distances[span] == self.radii[span, None]) & (ties.indices[span, None] != NO_TIE)
                reachability[in_tie] = 0
                counts[span] -= in_tie.sum(axis=1)
            reachability.sort(axis=1)  # Rounding must not depend on the order of equal distances.
            np.einsum("qk->q", reachability, out=totals[span])

        map_query_spans(sum_reachability, len(totals), indices.size, self._threads)
        if ties.indices.size:
            totals += ties.get_column(FIRST_VALUE_COLUMN)
            counts += ties.get_column(COUNT_COLUMN)
        return np.asarray(totals / counts)


def estimate_duplicate_radii(index: Index, neighborhoods: FullNeighborhoods, rows: Array) -> Array:
    """A positive k-th distance for `rows`, whose real one is 0, and would make their density infinite.

    It is the median of the k smallest positive distances, which neither a near-duplicate nor an outlier can distort.
    If only m < k rows differ, it is scaled by m / k, so that those rows still stand out.
    """
    k, row_count = neighborhoods.k, len(index)
    # Rows at distance 0 from each other all have the first of them as their first neighbor.
    representatives = np.arange(row_count)
    representatives[rows] = np.minimum(rows, neighborhoods.neighbors.indices[rows, 0])
    sizes = np.bincount(representatives, minlength=row_count)
    queries, query_ids = np.unique(representatives[rows], return_inverse=True)
    distances, indices = results_to_host(
        index.search(index.rows[queries], k + 1, where=sizes > 0, max_distance=sys.float_info.max)
    )
    counts = np.where((indices != NO_ROW) & (distances > 0), sizes[np.minimum(indices, row_count - 1)], 0)
    cumulative_counts = np.minimum(counts.cumsum(axis=1), k)
    other_counts = cumulative_counts[:, -1]
    medians = distances[np.arange(len(queries)), (2 * cumulative_counts >= other_counts[:, None]).argmax(axis=1)]
    # A precomputed graph may store no positive distance for a row.
    positive = neighborhoods.radii[neighborhoods.radii > 0]
    radii = np.full(len(queries), np.median(positive) if len(positive) else 0.0)
    np.multiply(medians, other_counts / k, out=radii, where=other_counts > 0)
    return radii[query_ids]
