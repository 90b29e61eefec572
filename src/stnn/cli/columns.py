"""Selection of the feature columns of the training file."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from stnn.cli.identifiers import are_long_keys, has_id_name, is_mostly_unique, is_row_counter, may_be_keys
from stnn.cli.read.cells import get_non_numeric_reason, is_missing
from stnn.cli.read.table import Block, Columns, Table
from stnn.cli.report import InputError, format_names
from stnn.cli.settings import ModelOptions
from stnn.core.results import Array

_SAMPLE_ROWS = 64
_MAX_UNNAMED_KEYS = 2
_ROW_NUMBERS = "row numbers or IDs"


def find_columns(table: Table, values: Iterable[str], option: str) -> list[int]:
    """The columns in an option's values, each a name or several names with commas between them."""
    names = [
        name for value in values for name in ([value] if table.find_column(value) is not None else value.split(","))
    ]
    return list(dict.fromkeys(table.require_column(name, f"which {option} names") for name in names))


def _is_integral(values: Array) -> Array:
    return np.asarray(((values == np.floor(values)) | np.isnan(values)).all(axis=0))


def _get_finite(values: Array) -> Array:
    return np.asarray(values[np.isfinite(values)])


class ColumnSelector:
    """Selects the feature columns, and records why each other column is excluded."""

    def __init__(self, table: Table, block: Block, model_options: ModelOptions, label_columns: Iterable[int]) -> None:
        self._table, self._block = table, block
        self._excluded: dict[str, list[str]] = defaultdict(list)
        self._included = set(find_columns(table, model_options.include, "--include"))
        label_columns, excluded = set(label_columns), find_columns(table, model_options.exclude, "--exclude")
        self.columns: Columns = find_columns(table, model_options.columns, "--columns") or range(table.width)
        if model_options.columns and (conflicts := label_columns.intersection(self.columns)):
            raise InputError(
                f"Column {table.get_name(conflicts.pop())!r} is in --columns and in --id, --target or --group."
            )
        if conflicts := self._included.intersection([*label_columns, *excluded]):
            name = table.get_name(conflicts.pop())
            raise InputError(f"Column {name!r} is in --include and in --exclude, --id, --target or --group.")
        self._exclude(dict.fromkeys(excluded, "--exclude"))
        if label_columns:
            self.columns = [column for column in self.columns if column not in label_columns]
        if not (model_options.columns or table.is_array):
            index_columns = set(table.index_columns).intersection(self.columns) - self._included
            self._exclude(dict.fromkeys(sorted(index_columns), "pandas index"))
            unverified = [
                column for column in block.get_unverified_columns(self.columns) if column not in self._included
            ]
            self._exclude(
                {column: reason for column in unverified if (reason := get_non_numeric_reason(block.cells(column)))}
            )
        self._check_not_empty()

    def _exclude(self, reasons: dict[int, str]) -> None:
        if reasons:
            self.columns = [column for column in self.columns if column not in reasons]
        for column, reason in reasons.items():
            self._excluded[reason].append(self._table.get_name(column))

    def _check_not_empty(self) -> None:
        if not self.columns:
            advice = "Pass --sep if it has more than one column." if self._table.width == 1 else "Pass --columns."
            raise InputError(
                f"{self._table.path} has no numeric columns to use ({self._describe_exclusions()}). {advice}"
            )

    def _check_keys(self, matrix: Array, candidates: dict[int, int]) -> None:
        """Raise if a column may be a key. `candidates` maps integer columns to their indices in `matrix`."""
        table, keys, long_keys = self._table, [], []
        for column, index in candidates.items():
            values = _get_finite(matrix[:, index])
            if is_long := are_long_keys(values):
                long_keys.append(column)
            if may_be_keys(table.get_name(column), values, len(self.columns)) or (
                is_long and self._has_codes(column, len(values))
            ):
                keys.append(column)
        # A table of counts or coordinates has long numbers in many columns.
        if len(long_keys) < len(self.columns):
            first = int("Unnamed: 0" in self._excluded.get(_ROW_NUMBERS, ()))
            are_all_suspect = table.names is None and len(long_keys) <= _MAX_UNNAMED_KEYS
            keys += [column for column in long_keys if (are_all_suspect or column == first) and column not in keys]
        if keys and len(self.columns) > 1:
            names = format_names([repr(table.get_name(column)) for column in sorted(keys)])
            raise InputError(
                f"{table.path}, column{'s' * (len(keys) > 1)} {names} may hold record numbers: integers that "
                "rarely repeat. Pass --exclude or --id if so, or --include for measurements."
            )

    def _has_codes(self, column: int, number_count: int) -> bool:
        """Whether a column with `number_count` numbers also has text, such as "PC 17"."""
        return number_count < len(self._block) and number_count < (~is_missing(self._block.cells(column))).sum()

    def drop_id_columns(self, matrix: Array) -> Array:
        """Drop the columns of row numbers or IDs. Return the indices of the remaining columns of `matrix`."""
        initial_columns = np.array(self.columns)
        reasons, candidates = {}, {}
        for index in np.flatnonzero(
            _is_integral(matrix[:_SAMPLE_ROWS]) & ~np.isin(initial_columns, list(self._included))
        ):
            column, sample = int(initial_columns[index]), matrix[:_SAMPLE_ROWS, index]
            is_named_id = has_id_name(self._table.get_name(column))
            if not (is_named_id or is_mostly_unique(_get_finite(sample))):
                continue
            values = _get_finite(matrix[:, index])
            if not len(values):
                if reason := get_non_numeric_reason(self._block.cells(column)):
                    reasons[column] = reason
            elif _is_integral(values):
                if is_named_id or (len(initial_columns) > 1 and is_row_counter(values)):
                    reasons[column] = _ROW_NUMBERS
                else:
                    candidates[column] = int(index)
        self._exclude(reasons)
        self._check_not_empty()
        self._check_keys(matrix, candidates)
        return np.flatnonzero(np.isin(initial_columns, self.columns))

    def _describe_exclusions(self) -> str:
        return "left out " + (
            ", ".join(f"{format_names(names)} ({reason})" for reason, names in self._excluded.items()) or "none"
        )

    def get_notes(self) -> list[str]:
        return [self._describe_exclusions()] * bool(self._excluded)
