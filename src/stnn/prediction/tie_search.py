"""Sums over all the rows at exactly a given distance from each query.

A radius search finds those rows. When it returns too many, identical rows are merged, and it then searches only one
representative of each set, whose sum is computed once. A query's own row and its own group are subtracted from those
sums, which is exact.
"""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from stnn.core.results import Array, Hits, Matrix
from stnn.core.threads import split_range
from stnn.index import Index
from stnn.prediction.duplicates import (
    EXCLUDED,
    MergedRows,
    combine_ids,
    find_first_indices,
    get_row_ids,
    is_frequent,
)
from stnn.prediction.exact_sums import EncodedSums, create_csr
from stnn.prediction.outputs import results_to_host
from stnn.prediction.summands import Summands
from stnn.validation.groups import GroupEncoder
from stnn.validation.options import read_mask

# Ties up to this size never count toward merging duplicates.
_SMALL_TIE_SIZE = 32
# Encoding takes about 150 bytes for each value.
_VALUES_PER_CHUNK = 1 << 18


class TieQueries(NamedTuple):
    rows: Matrix
    radii: Array
    own_rows: Array  # the indexed row that each query leaves out, or `EXCLUDED`
    groups: Array | None = None


class _Term(NamedTuple):
    """One radius search, whose sums are added or subtracted."""

    sign: int
    where: Array | None
    match: str | None
    merged: MergedRows | None = None


def _select_ties(hits: Hits, radii: Array) -> Hits:
    entries = np.flatnonzero(hits.distances == np.repeat(radii, np.diff(hits.indptr)))
    return Hits(np.searchsorted(entries, hits.indptr), hits.indices[entries], hits.distances[entries])


def _has_hit(hits: Hits, row_count: int, queries: Array, rows: Array) -> Array:
    """Whether each of `queries` has the corresponding row among its hits, which are sorted by row."""
    keys = np.repeat(np.arange(len(hits.indptr) - 1) * row_count, np.diff(hits.indptr)) + hits.indices
    expected_keys = queries * row_count + rows
    return np.asarray(np.append(keys, -1)[np.searchsorted(keys, expected_keys)] == expected_keys)


def stack_sums(matrices: list[EncodedSums]) -> EncodedSums:
    from scipy.sparse import vstack

    return matrices[0] if len(matrices) == 1 else vstack(matrices, format="csr")


class TieSearch:
    """Sums `summands` over ties, under the filters `where` and `match`. Reuse one for all the batches of a search.

    `multiplicities` gives the number of times that each row counts, as in a bootstrap sample.
    """

    def __init__(
        self,
        index: Index,
        summands: Summands,
        where: Any = None,
        match: str | None = None,
        multiplicities: Array | None = None,
    ) -> None:
        self._index, self._summands, self._match, self._multiplicities = index, summands, match, multiplicities
        self._where = None if where is None else read_mask(where, len(index))
        self._terms = [_Term(1, self._where, match)]
        # Merging costs about as much as one hit for each row. Precomputed distances can differ between identical rows.
        self._hit_budget = np.inf if index.metric == "precomputed" else len(index)

    def sum_ties(self, queries: TieQueries) -> EncodedSums:
        """An encoded matrix with one row for each query."""
        sums = [self._sum_term(term, queries) for term in self._terms]
        if self._hit_budget >= 0:
            return functools.reduce(operator.add, sums)
        self._terms, self._hit_budget = self._merge_duplicates(), np.inf
        return self.sum_ties(queries)

    def _sum_term(self, term: _Term, queries: TieQueries) -> EncodedSums:
        """The signed sums of one term, or None if its search exceeds the hit budget."""
        rows, radii, own_rows, groups = queries
        query_ids = np.arange(len(radii))
        if term.match is None and len(radii) > 1:
            query_ids = combine_ids(get_row_ids(rows), radii)
            distinct = find_first_indices(query_ids)
            rows, radii = rows[distinct], radii[distinct]
        if term.merged is not None:
            own_rows = np.where(own_rows == EXCLUDED, EXCLUDED, term.merged.representatives[own_rows])
        parts, has_own_row = [], np.zeros(len(query_ids), np.bool_)
        filters: dict[str, Any] = {
            "where": term.where,
            "match": term.match,
            "query_groups": groups if term.match else None,
        }
        for span, batch in self._index.search_radius_batches(rows, radii, **filters):
            hits = _select_ties(results_to_host(batch), radii[span])
            self._hit_budget -= max(0, len(hits.indices) - _SMALL_TIE_SIZE * (span.stop - span.start))
            if self._hit_budget < 0:
                return None
            parts.append(self._sum_hits(hits, term.merged))
            in_span = np.flatnonzero((query_ids >= span.start) & (query_ids < span.stop) & (own_rows != EXCLUDED))
            has_own_row[in_span] = _has_hit(hits, len(self._index), query_ids[in_span] - span.start, own_rows[in_span])
        sums = stack_sums(parts)
        sums = sums if len(radii) == len(query_ids) else sums[query_ids]
        if has_own_row.any():
            own = Hits.from_counts(has_own_row, queries.own_rows[has_own_row], queries.radii[has_own_row])
            sums = sums - self._sum_hits(own)
        return sums if term.sign > 0 else -sums

    def _sum_hits(self, hits: Hits, merged: MergedRows | None = None) -> EncodedSums:
        """Each query's sum over its hits, among which a representative stands for its whole set."""
        counts = (
            np.ones(len(hits.indices), np.int64) if self._multiplicities is None else self._multiplicities[hits.indices]
        )
        if merged is None or not len(merged.set_rows):
            return self._sum_rows(hits, counts)
        sets = np.minimum(np.searchsorted(merged.set_rows, hits.indices), len(merged.set_rows) - 1)
        is_set = merged.set_rows[sets] == hits.indices
        if self._summands.equal_among_duplicates:
            return self._sum_rows(hits, np.where(is_set, merged.sums[sets], counts))
        entries = np.flatnonzero(~is_set)
        single_indptr = np.searchsorted(entries, hits.indptr)
        singles = Hits(single_indptr, hits.indices[entries], hits.distances[entries])
        incidence = create_csr(is_set[is_set], sets[is_set], hits.indptr - single_indptr, len(merged.set_rows))
        return incidence @ merged.sums + self._sum_rows(singles, counts[entries])

    def _sum_rows(self, hits: Hits, counts: Array) -> EncodedSums:
        """Each query's sum of `counts` times the summands of its hits, encoded a bounded chunk at a time."""

        def sum_chunk(span: slice) -> EncodedSums:
            size = span.stop - span.start
            incidence = create_csr(counts[span], np.arange(size), np.clip(hits.indptr - span.start, 0, size), size)
            return incidence @ self._summands.encode(hits.indices[span], hits.distances[span])

        chunks = split_range(len(counts), _VALUES_PER_CHUNK // self._summands.values_per_row)
        return functools.reduce(operator.add, map(sum_chunk, chunks or [slice(0, 0)]))

    def _create_term(self, sign: int, match: str | None, rows: Array, ids: Array) -> _Term:
        merged = MergedRows.from_ids(len(self._index), rows, ids)
        members = merged.members
        indptr = np.append(np.searchsorted(merged.representatives[members], merged.set_rows), len(members))
        if self._summands.equal_among_duplicates:
            sums = np.diff(indptr)
        else:
            sums = self._sum_hits(Hits(indptr, members, np.zeros(len(members))))
        return _Term(sign, merged.get_search_mask(), match, merged._replace(sums=sums))

    def _merge_duplicates(self) -> list[_Term]:
        index = self._index
        rows = np.arange(len(index)) if self._where is None else np.flatnonzero(self._where)
        ids = get_row_ids(index.rows)[rows]
        if not (frequent := is_frequent(ids)).any():
            return self._terms
        if self._match is None:
            return [self._create_term(1, None, rows, ids)]
        groups = GroupEncoder.from_rows(index.groups, len(index))[1][rows]
        ids_by_group = combine_ids(ids, groups)
        if self._match == "same":
            return [self._create_term(1, "same", rows, ids_by_group)]
        # The filter cannot apply to a set that spans several groups, so the query's group is subtracted from it.
        mixed = frequent & (np.bincount(ids)[ids] != np.bincount(ids_by_group)[ids_by_group])
        terms = [(1, "other", ~mixed, ids), (1, None, mixed, ids), (-1, "same", mixed, ids_by_group)]
        return [
            self._create_term(sign, match, rows[mask], keys[mask]) for sign, match, mask, keys in terms if mask.any()
        ]
