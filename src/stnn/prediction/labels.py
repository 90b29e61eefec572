"""Encoding of class labels as integers. `np.unique` would sort them all, which can take longer than the search."""

import itertools
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.validation.distinct import find_distinct_rows

_MIN_ROWS_FOR_KERNEL = 20_000


def _factorize_strings(y: Array) -> tuple[Array, Array]:
    distinct = find_distinct_rows(y[:, None], len(y))
    assert distinct is not None
    return distinct.rows[:, 0], distinct.numbers


def _factorize_objects(y: Array) -> tuple[Array, Array]:
    ids_by_label: dict[Any, int] = defaultdict(itertools.count().__next__)
    ids = np.fromiter(map(ids_by_label.__getitem__, y.tolist()), np.int64, len(y))
    return np.fromiter(ids_by_label, object, len(ids_by_label)), ids


class Labels(NamedTuple):
    """One column of class labels."""

    classes: Array  # sorted
    codes: Array  # int32 per row: its index in `classes`

    @classmethod
    def encode(cls, y: Array) -> "Labels":
        if y.dtype.kind in "iu" and len(y) and y.min() >= 0 and (max_label := int(y.max())) < 4 * len(y):
            ids = y.astype(np.intp, copy=False)
            present = np.zeros(max_label + 1, np.bool_)
            present[ids] = True
            ranks_by_value = np.cumsum(present, dtype=np.int32) - 1
            return cls(np.flatnonzero(present).astype(y.dtype), ranks_by_value[ids])
        if y.dtype.kind == "O" or (y.dtype.kind == "U" and len(y) > _MIN_ROWS_FOR_KERNEL):
            distinct, ids = _factorize_objects(y) if y.dtype.kind == "O" else _factorize_strings(y)
            classes, ranks = np.unique(distinct, return_inverse=True)
            return cls(classes, ranks.astype(np.int32)[ids])
        classes = np.unique(y)
        return cls(classes, np.searchsorted(classes, y).astype(np.int32))
