"""The values of a row that are summed over a tie. Column 0 is always 1, so its sum counts the rows."""

import itertools
from collections.abc import Sequence
from typing import ClassVar, Protocol

import numpy as np

from stnn.core.results import Array
from stnn.prediction.exact_sums import EncodedSums, encode_values
from stnn.prediction.labels import Labels

COUNT_COLUMN, WEIGHT_COLUMN, FIRST_VALUE_COLUMN = range(3)


class Summands(Protocol):
    """Encodes rows for `TieSearch`."""

    # If so, the values may depend on the distance. If not, they must not.
    equal_among_duplicates: ClassVar[bool]
    column_count: int
    values_per_row: int  # the columns that are not zero

    def encode(self, rows: Array, distances: Array) -> EncodedSums:
        """An `encode_values` matrix with one row for each of `rows`."""


def _get_weights(sample_weight: Array | None, rows: Array) -> Array:
    return np.ones(len(rows)) if sample_weight is None else sample_weight[rows]


def encode_dense(weights: Array, values: Array) -> EncodedSums:
    """The columns 1, `weights` and `values`."""
    table = np.column_stack([np.ones(len(weights)), weights, values])
    return encode_values(table, np.arange(table.shape[1]), table.shape[1])


def get_first_columns(outputs: Sequence[Labels]) -> list[int]:
    """The column of each output's first class, followed by the number of columns."""
    return list(itertools.accumulate((len(labels.classes) for labels in outputs), initial=FIRST_VALUE_COLUMN))


class ClassSummands:
    """A row's sample weight, in `WEIGHT_COLUMN` and in the column of its class for each output."""

    equal_among_duplicates: ClassVar[bool] = False

    def __init__(self, outputs: Sequence[Labels], sample_weight: Array | None = None) -> None:
        self._outputs, self._sample_weight = outputs, sample_weight
        *self._first_columns, self.column_count = get_first_columns(outputs)
        self.values_per_row = FIRST_VALUE_COLUMN + len(outputs)

    def encode(self, rows: Array, distances: Array) -> EncodedSums:
        columns = np.empty((len(rows), self.values_per_row), np.int64)
        columns[:, :FIRST_VALUE_COLUMN] = COUNT_COLUMN, WEIGHT_COLUMN
        columns[:, FIRST_VALUE_COLUMN:] = np.column_stack([each.codes[rows] for each in self._outputs])
        columns[:, FIRST_VALUE_COLUMN:] += self._first_columns
        values = np.where(columns == COUNT_COLUMN, 1.0, _get_weights(self._sample_weight, rows)[:, None])
        return encode_values(values, columns, self.column_count)


class TargetSummands:
    """A row's sample weight, and its targets multiplied by that weight."""

    equal_among_duplicates: ClassVar[bool] = False

    def __init__(self, targets: Array, sample_weight: Array | None = None) -> None:
        self._targets, self._sample_weight = targets.reshape(len(targets), -1), sample_weight
        self.column_count = self.values_per_row = FIRST_VALUE_COLUMN + self._targets.shape[1]

    def encode(self, rows: Array, distances: Array) -> EncodedSums:
        weights = _get_weights(self._sample_weight, rows)
        return encode_dense(weights, weights[:, None] * self._targets[rows])
