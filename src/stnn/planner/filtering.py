"""Prefiltering: the cheapest way to search each set of rows that a selective filter accepts."""

import enum
import math
from typing import NamedTuple

import numpy as np

from stnn.core.grouping import Grouping
from stnn.core.results import Array
from stnn.engines import coefficients
from stnn.filters import Filter
from stnn.planner.options import supports_tree
from stnn.planner.tree_profile import TYPICAL_HITS
from stnn.segments import Segment
from stnn.validation.rows import is_csr

# A scan waits for memory, so a few queries cost as much as this many more.
_MEMORY_BOUND_QUERIES = 3
# The fraction of a subset's build cost that is not the copy.
_BUILD_FRACTION = 0.6


class Route(enum.IntEnum):
    ROW_LIST = 0  # compute the distance to every row of the set, in place
    COPIED_SUBSET = 1  # copy the rows, and build an engine on them
    INLINE_FILTER = 2  # let the segment's engine skip the other rows


class RouteCosts(NamedTuple):
    """In seconds on one core."""

    listed_pair: float
    engine_pair: float
    subset_row: float  # copying and building
    subset_setup: float
    tree_query_rows: float = math.inf  # a tree query costs as much as scanning this many rows

    @classmethod
    def from_segment(cls, segment: Segment, k: int) -> "RouteCosts":
        config, rows, c = segment.config, segment.rows, coefficients
        if not config.metric.compiled:
            return cls(math.inf, c.PYTHON_PAIR, c.PYTHON_SUBSET_ROW, c.PYTHON_SUBSET_SETUP)
        if is_csr(rows):
            entries = rows.nnz / segment.size
            return cls(math.inf, c.SPARSE_PAIR(entries), c.SPARSE_SUBSET_ROW(entries), c.SPARSE_SUBSET_SETUP)
        pair, tree_query_rows = c.estimate_pair_seconds(rows, config.metric), math.inf
        if config.algorithm == "auto" and supports_tree(config.create_arguments(rows, 1)):
            tree_query_rows = 20 * (30 + 2 * (k or TYPICAL_HITS)) * 1.6 ** min(rows.shape[1], 64)
        pairs = c.LISTED_PAIR_FACTOR * pair, c.SCREENED_PAIR_FACTOR * pair
        return cls(*pairs, c.SUBSET_ROW_FACTOR * pair, c.SUBSET_SETUP, tree_query_rows)

    def estimate_setup_fractions(self, row_counts: Array, query_counts: Array) -> Array:
        """Small sets share one subset until its wasted pairs cost as much as its setup. Return each set's part."""
        return np.minimum(1, np.sqrt(row_counts * (self.engine_pair / self.subset_setup) * query_counts))


def choose_routes(segment: Segment, costs: RouteCosts, row_counts: Array, query_counts: Array) -> Array:
    """Return a `Route` for each set."""
    listed = row_counts * costs.listed_pair * (query_counts + 1)
    searching = np.minimum(row_counts, costs.tree_query_rows) * costs.engine_pair * query_counts
    engine = row_counts * costs.subset_row + searching
    copied = engine + costs.subset_setup * costs.estimate_setup_fractions(row_counts, query_counts)
    visited_rows = np.minimum(segment.size, costs.tree_query_rows * segment.size / row_counts)
    inline = visited_rows * costs.engine_pair * query_counts * (1 + _MEMORY_BOUND_QUERIES / query_counts.sum())
    if costs.tree_query_rows < segment.size:  # A tree builds its own subset, for all the sets at once.
        inline = np.minimum(inline, engine)
    prefiltered, routes = np.minimum(listed, copied), np.where(listed < copied, Route.ROW_LIST, Route.COPIED_SUBSET)
    saving, history = float(np.maximum(prefiltered - inline, 0).sum()), segment.history
    # The segment's engine is built once the savings forgone so far would have paid for it.
    if not history.specs and history.forgone_seconds + saving < segment.size * costs.subset_row * _BUILD_FRACTION:
        history.forgone_seconds += saving
        return routes
    return np.where(inline < prefiltered, Route.INLINE_FILTER, routes)


class RowSets:
    """The non-empty sets of accepted rows: one for each group under `same_group`, or else the mask."""

    def __init__(self, segment: Segment, row_filter: Filter, query_count: int) -> None:
        self._filter = row_filter
        if row_filter.same_group:
            rows = segment.grouping.restrict(row_filter.allowed) if row_filter.allowed.size else segment.grouping
            self._rows, self._queries = rows, Grouping.from_codes(row_filter.query_groups)
            groups = np.minimum(np.searchsorted(rows.codes, self._queries.codes), len(rows.codes) - 1)
            has_rows = (rows.codes[groups] == self._queries.codes) & (rows.get_sizes(groups) > 0)
            self._query_groups = has_rows.nonzero()[0]
            self.row_groups = groups[self._query_groups]
            self.row_counts = rows.get_sizes(self.row_groups)
        else:
            allowed_count = np.count_nonzero(row_filter.allowed)
            self._queries = Grouping.from_members(np.arange(query_count))
            self.row_groups = self._query_groups = np.zeros(1 if allowed_count else 0, np.int64)
            self.row_counts = self.row_groups + allowed_count
        self.query_counts = self._queries.get_sizes(self._query_groups)

    def list_rows(self) -> Grouping:
        """Listing a mask's rows can cost more than a search, so it is done only on demand."""
        return self._rows if self._filter.same_group else Grouping.from_members(self._filter.allowed.nonzero()[0])

    def get_queries(self, sets: Array, *, by_group: bool = False) -> Array | None:
        """Return the indices of the sets' queries, or None for all queries in their own order."""
        group_count = len(self._queries.codes)
        is_all = group_count == 1 if by_group else group_count == len(sets)
        return None if is_all else self._queries.get_members(self._query_groups[sets])
