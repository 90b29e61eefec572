"""Searches for `Neighborhoods`: k + 1 neighbors show which queries have a tie, and `TieSearch` sums those ties."""

import collections
import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from stnn.core.results import Array, Matrix, Neighbors
from stnn.core.threads import get_thread_count, split_range
from stnn.index import Index
from stnn.prediction.duplicates import EXCLUDED
from stnn.prediction.neighborhoods import Neighborhoods, Ties, find_tied_queries
from stnn.prediction.outputs import results_to_host
from stnn.prediction.summands import Summands
from stnn.prediction.tie_search import TieQueries, TieSearch, stack_sums
from stnn.storage.mapped import watch_memmap
from stnn.validation.device import to_host
from stnn.validation.rows import is_csr, read_queries
from stnn.validation.values import to_numpy, to_object_array

type Batches = Iterator[tuple[slice, Neighbors]]

# Bounds the memory for the ties of one batch, even if each tie has a sum in every column.
_SUMS_PER_BATCH = 1 << 20
# Tied queries are copied from slices of at most this many values.
_QUERY_VALUES_PER_SLICE = 1 << 22


def _repeat_rows(result: Neighbors, multiplicities: Array) -> Neighbors:
    """Expand `result` as if the index had `multiplicities[i]` copies of row i, as a bootstrap sample does."""
    k = result.indices.shape[1]
    counts = np.append(multiplicities, k)[np.minimum(result.indices, len(multiplicities))]
    repeats = np.clip(k - (counts.cumsum(axis=1) - counts), 0, counts).ravel()
    return Neighbors(*(np.repeat(each, repeats).reshape(-1, k) for each in result))


class NeighborhoodSearch:
    """A search of `index` for the k nearest rows of the queries Q, which are validated immediately.

    `options` are those of `Index.search`. Without `batch_size`, all the queries form one batch. `multiplicities` gives
    the number of times that each row counts. Call one of `iter_neighbors` and `iter_neighborhoods`, once.
    """

    def __init__(
        self,
        index: Index,
        Q: Any,
        k: int,
        *,
        batch_size: int | None = None,
        multiplicities: Array | None = None,
        **options: Any,
    ) -> None:
        self._index, self._Q, self._k, self._options = index, Q, k, options
        self._batch_size, self._multiplicities = batch_size, multiplicities
        self._width = min(k + 1, len(index) - (Q is None))
        self._query_file = watch_memmap(Q)
        self._batches: Batches | None = None
        with contextlib.suppress(ValueError):
            self._batches = self._search(self._width, options)
        self._batches = self._batches or self._search_within_limit()

    def _search(self, k: int, options: dict[str, Any]) -> Batches:
        Q, batch_size = self._Q, self._batch_size
        if batch_size is None or (type(Q) is np.ndarray and Q.ndim == 2 and len(Q) <= batch_size):
            result = self._index.search(Q, k, **options)
            return iter([(slice(0, len(result.indices)), result)])
        return self._index.search_batches(Q, k, batch_size=batch_size, **options)

    def _search_within_limit(self) -> Batches:
        """Neighbor k + 1 may be absent from a precomputed graph, or too far for float64. A finite limit pads it."""
        if self._query_file is not None:
            self._query_file.check_unchanged()
        collections.deque(self._search(self._k, self._options), 0)  # Raises the errors that concern the first k.
        limit = self._options.get("max_distance")
        limit = np.minimum(np.inf if limit is None else to_numpy(to_host(limit)), sys.float_info.max, dtype=np.float64)
        return self._search(self._width, {**self._options, "max_distance": limit, "progress": False})

    def _iter_batches(self) -> Batches:
        assert self._batches is not None
        next_query = 0
        with contextlib.suppress(ValueError):
            for span, result in self._batches:
                yield span, result
                next_query = span.stop
            return
        yield from ((span, result) for span, result in self._search_within_limit() if span.start >= next_query)

    def iter_neighbors(self) -> Batches:
        """The k + 1 nearest rows, or the k nearest if the index has no more."""
        for span, result in self._iter_batches():
            yield (
                span,
                results_to_host(result)
                if self._multiplicities is None
                else _repeat_rows(results_to_host(result), self._multiplicities),
            )

    @functools.cached_property
    def _query_rows(self) -> Matrix:
        index = self._index
        if self._Q is None:
            return index.rows
        precomputed = index.metric == "precomputed"
        return read_queries(self._Q, index.width, index.columns, get_thread_count(index.n_jobs), precomputed, lazy=True)

    @functools.cached_property
    def _query_groups(self) -> Array:
        groups = self._options.get("query_groups")
        groups = self._index.groups if groups is None else to_host(groups)
        return np.atleast_1d(to_object_array(groups) if isinstance(groups, list | tuple) else to_numpy(groups))

    def create_tie_search(self, summands: Summands) -> TieSearch:
        return TieSearch(
            self._index, summands, self._options.get("where"), self._options.get("match"), self._multiplicities
        )

    def _get_tie_queries(self, queries: Array, radii: Array) -> TieQueries:
        # A large frame can only be sliced.
        rows = self._query_rows[int(queries[0]) : int(queries[-1]) + 1][queries - queries[0]]
        own_rows = queries if self._Q is None else np.full(len(queries), EXCLUDED)
        return TieQueries(rows, radii, own_rows, self._query_groups[queries] if self._options.get("match") else None)

    def find_ties(self, tie_search: TieSearch, result: Neighbors, tied: Array, first_query: int = 0) -> Ties:
        """The ties of the queries `tied` of `result`, which is the batch that starts at `first_query`."""
        width = 1 if is_csr(self._query_rows) else self._index.width
        chunks = np.split(tied, np.flatnonzero(np.diff(tied * width // _QUERY_VALUES_PER_SLICE)) + 1)
        queries = (self._get_tie_queries(first_query + each, result.distances[each, self._k - 1]) for each in chunks)
        return Ties.from_sums(result, self._k, tied, stack_sums([tie_search.sum_ties(each) for each in queries]))

    def iter_neighborhoods(self, summands: Summands) -> Iterator[tuple[slice, Neighborhoods]]:
        """Consecutive batches. With a `batch_size`, those that have many ties are split further."""
        tie_search = None
        for span, result in self.iter_neighbors():
            if not len(tied := find_tied_queries(result, self._k)):
                yield span, Neighborhoods(*result, self._k)
                continue
            tie_search = tie_search or self.create_tie_search(summands)
            start = 0
            for chunk in split_range(
                len(tied), _SUMS_PER_BATCH // summands.column_count if self._batch_size else len(tied)
            ):
                stop = int(tied[chunk.stop]) if chunk.stop < len(tied) else len(result.indices)
                part = result.part(slice(start, stop))
                ties = self.find_ties(tie_search, part, tied[chunk] - start, span.start + start)
                yield slice(span.start + start, span.start + stop), Neighborhoods(*part, self._k, ties)
                start = stop
