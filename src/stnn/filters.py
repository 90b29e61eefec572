"""Which rows a query may return."""

from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.kernels.compiler.jit import inline

_EMPTY_MASK = np.empty(0, np.bool_)
_EMPTY_INTEGERS = np.empty(0, np.int64)


class Filter(NamedTuple):
    """The filters of a search. An empty array disables its test; the others are contiguous and writable."""

    allowed: Array = _EMPTY_MASK  # per row
    row_groups: Array = _EMPTY_INTEGERS  # per row
    query_groups: Array = _EMPTY_INTEGERS  # per query
    same_group: bool = False  # whether a row must be in the query's group, or must not
    own_rows: Array = _EMPTY_INTEGERS  # per query: the row that it excludes

    @property
    def is_selective(self) -> bool:
        """Whether a query may exclude more rows than its own."""
        return bool(self.allowed.size or self.query_groups.size)

    def for_queries(self, queries: slice | Array) -> "Filter":
        query_groups, own_rows = (each[queries] if len(each) else each for each in (self.query_groups, self.own_rows))
        return Filter(self.allowed, self.row_groups, query_groups, self.same_group, own_rows)


NO_FILTER = Filter()


@inline
def accepts(row_filter: Filter, query: int, row: int) -> bool:
    if row_filter.own_rows.size and row_filter.own_rows[query] == row:
        return False
    if row_filter.allowed.size and not row_filter.allowed[row]:
        return False
    if row_filter.query_groups.size:
        return bool((row_filter.row_groups[row] == row_filter.query_groups[query]) == row_filter.same_group)
    return True
