"""Sets of identical rows, each of which a radius search can find through one representative."""

from typing import Any, NamedTuple, Self

import numpy as np
import xxhash

from stnn.core.results import Array, Matrix
from stnn.validation.device import to_host
from stnn.validation.distinct import find_distinct_rows
from stnn.validation.rows import is_csr

EXCLUDED = -1
# Smaller sets stay separate rows, which bounds the memory for the sums of the sets.
_MIN_SET_SIZE = 8
# `find_distinct_rows` keeps a copy of each distinct row, so larger arrays are compared by their hashes.
_MAX_COPIED_BYTES = 64 << 20


def _hash_rows(rows: Matrix) -> Array:
    """A 128-bit hash of each row, as two columns."""
    if is_csr(rows):
        bounds = rows.indptr.tolist()
        keys = (rows.indices[span].tobytes() + rows.data[span].tobytes() for span in map(slice, bounds, bounds[1:]))
    else:
        keys = (row.tobytes() for row in rows)
    return np.fromiter(map(xxhash.xxh3_128_digest, keys), "V16", rows.shape[0]).view(np.int64).reshape(-1, 2)


def get_row_ids(rows: Matrix) -> Array:
    """Consecutive integers from 0, equal for the rows that have the same bytes."""
    rows = to_host(rows)
    if is_csr(rows) or (rows.nbytes > _MAX_COPIED_BYTES and rows[0].nbytes > 16):
        rows = _hash_rows(rows)
    distinct = find_distinct_rows(rows, len(rows))
    assert distinct is not None
    return distinct.numbers


def combine_ids(first: Array, second: Array) -> Array:
    """`get_row_ids` for pairs of 64-bit values."""
    return get_row_ids(np.column_stack([first.view(np.int64), second.view(np.int64)]))


def find_first_indices(ids: Array) -> Array:
    """For each ID up to the largest, the index at which it first occurs, or `len(ids)`."""
    first_indices = np.full(ids.max(initial=-1) + 1, len(ids))
    np.minimum.at(first_indices, ids, np.arange(len(ids)))
    return first_indices


def is_frequent(ids: Array) -> Array:
    """Whether each ID occurs often enough for its rows to be merged."""
    return np.asarray(np.bincount(ids)[ids] >= _MIN_SET_SIZE)


class MergedRows(NamedTuple):
    """Some of the indexed rows, with the frequent duplicates among them merged into sets."""

    representatives: Array  # per indexed row: the first row of its set, itself if it is in none, or `EXCLUDED`
    members: Array  # the rows that are in a set, ordered by set
    set_rows: Array  # the representative of each set, increasing
    sums: Any = None  # for each set: its encoded sum, or its size if the summands are equal among duplicates

    @classmethod
    def from_ids(cls, row_count: int, rows: Array, ids: Array) -> Self:
        """Merge those of `rows` that have equal `ids`."""
        representatives, merged = np.full(row_count, EXCLUDED), is_frequent(ids)
        representatives[rows] = np.where(merged, rows[find_first_indices(ids)[ids]], rows)
        members = rows[merged]
        set_rows = members[representatives[members] == members]
        return cls(representatives, members[np.argsort(representatives[members], kind="stable")], set_rows)

    def get_search_mask(self) -> Array:
        return np.asarray(self.representatives == np.arange(len(self.representatives)))
