"""Conversion of file blocks to validated rows. An invalid cell raises an error, or its row is dropped."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stnn.cli.arrow import Cells, fullmatch_cells, is_text, take
from stnn.cli.numbers import FRACTION, THOUSANDS_GROUP
from stnn.cli.read.cells import as_labels, describe_invalid_cell, get_unparsed_text
from stnn.cli.read.formats import open_table, wrap_read_errors
from stnn.cli.read.table import Block, Columns, Table
from stnn.cli.report import InputError, format_count
from stnn.cli.settings import ReadOptions
from stnn.core.errors import ArgumentValueError
from stnn.core.results import Array, Matrix
from stnn.core.threads import get_thread_count, parallel_map, split_range

_VALUES_PER_TASK = 1 << 18


class Rows(NamedTuple):
    features: Matrix
    row_indices: Array  # the index of each row among the file's data rows
    lines: Array  # each row's number in error messages
    labels: dict[str, Cells]  # by role: id, target, group


def select_in_place(matrix: Matrix, rows: Array | None = None, columns: Array | None = None) -> Matrix:
    """Select `rows` or `columns`. A writable array is overwritten, since it may occupy most of the memory."""
    if not (isinstance(matrix, np.ndarray) and matrix.flags.writeable and matrix.flags.c_contiguous):
        return matrix[rows] if columns is None else matrix[:, columns]
    shape = (len(matrix if rows is None else rows), matrix.shape[1] if columns is None else len(columns))
    result = matrix.reshape(-1)[: shape[0] * shape[1]].reshape(shape)
    for span in split_range(shape[0], _VALUES_PER_TASK // matrix.shape[1]):
        chunk = matrix[span if rows is None else rows[span]]
        result[span] = chunk if columns is None else chunk.take(columns, axis=1)
    return result


def _find_invalid_rows(matrix: Matrix, threads: int) -> Array:
    is_invalid = np.zeros(matrix.shape[0], bool)
    if not isinstance(matrix, np.ndarray):
        is_invalid[np.searchsorted(matrix.indptr, np.flatnonzero(~np.isfinite(matrix.data)), "right") - 1] = True
    elif matrix.dtype.kind == "f":

        def check(span: slice) -> None:
            if not (finite := np.isfinite(matrix[span])).all():
                is_invalid[span] = ~finite.all(axis=1)

        parallel_map(check, split_range(len(matrix), _VALUES_PER_TASK // matrix.shape[1]), threads)
    return is_invalid


class Source:
    """An input file, its optional label file, and the counts of rows read and dropped."""

    def __init__(self, path: Path, labels: Path | None, read_options: ReadOptions) -> None:
        self.read_options, self.threads = read_options, get_thread_count(read_options.threads)
        self.table = open_table(path, read_options)
        self.label_table = open_table(labels, read_options) if labels else self.table
        with wrap_read_errors(self.label_table.path):
            self._label_block = self.label_table.read_all() if labels else None
        self._label_cells: dict[int, Cells] = {}
        self.label_columns: dict[str, int] = {}  # by role
        self.columns: Columns = ()
        self.read_count = self.dropped_count = 0

    @property
    def label_column_indices(self) -> list[int]:
        """The label columns of the data file itself."""
        return list(self.label_columns.values()) if self._label_block is None else []

    def _read_label_column(self, block: Block, column: int) -> Cells:
        table, cells = self.label_table, as_labels(block.cells(column))
        if (encoding := table.unreliable_encoding) and (non_ascii := ~fullmatch_cells(cells, "[[:ascii:]]*")).any():
            row = int(non_ascii.argmax())
            raise InputError(
                f"The code page of {table.path} is uncertain: as {encoding}, row {block.lines[row]}, column "
                f"{table.get_name(column)!r} is {cells[row].as_py()[:40]!r}. "
                f"Pass --encoding {encoding} if that is correct, or else the file's code page, such as cp1252."
            )
        return cells

    def read_labels(self, block: Block) -> dict[str, Cells]:
        """The labels of the next block."""
        if self._label_block is None:
            return {role: self._read_label_column(block, column) for role, column in self.label_columns.items()}
        if self.read_count + len(block) > len(self._label_block):
            raise self._create_row_count_error("fewer")
        for column in set(self.label_columns.values()) - set(self._label_cells):
            self._label_cells[column] = self._read_label_column(self._label_block, column)
        span = slice(self.read_count, self.read_count + len(block))
        return {role: self._label_cells[column][span] for role, column in self.label_columns.items()}

    def _create_row_count_error(self, relation: str) -> InputError:
        return InputError(f"{self.label_table.path} has {relation} rows than {self.table.path}. It needs one for each.")

    def finish(self) -> None:
        if self._label_block is not None and self.read_count < len(self._label_block):
            raise self._create_row_count_error("more")
        if self.dropped_count == self.read_count:
            cause = "has a missing or non-numeric cell in every row" if self.read_count else "has no data rows"
            raise InputError(f"{self.table.path} {cause}.")

    def validate_rows(
        self, block: Block, matrix: Matrix, labels: dict[str, Cells], invalid_labels: dict[str, Array]
    ) -> Rows:
        """Return the valid rows of the next block. `invalid_labels` has a row mask for each role."""
        is_invalid = np.logical_or.reduce([_find_invalid_rows(matrix, self.threads), *invalid_labels.values()])
        if is_invalid.any() and not self.read_options.drops_rows:
            raise self._create_cell_error(block, matrix, invalid_labels, int(is_invalid.argmax()))
        kept = np.flatnonzero(~is_invalid)
        rows = Rows(matrix, self.read_count + kept, block.lines[kept], labels)
        self.read_count, self.dropped_count = self.read_count + len(block), self.dropped_count + len(block) - len(kept)
        if len(kept) == len(block):
            return rows
        labels = {role: take(cells, kept) for role, cells in labels.items()}
        return rows._replace(features=select_in_place(matrix, rows=kept), labels=labels)

    def _create_cell_error(
        self, block: Block, matrix: Matrix, invalid_labels: dict[str, Array], row: int
    ) -> InputError:
        values = matrix[row] if isinstance(matrix, np.ndarray) else matrix[[row]].toarray()[0]
        table, advice = self.table, "Correct it, or pass --missing drop to leave such rows out"
        if not np.isfinite(values).all():
            column = self.columns[int(np.isfinite(values).argmin())]
            advice = "Correct it, or pass --exclude to leave the column out or --missing drop to leave such rows out"
        else:
            table, column = (
                self.label_table,
                next(self.label_columns[role] for role in invalid_labels if invalid_labels[role][row]),
            )
            if self._label_block is not None:
                block, row = self._label_block, self.read_count + row
        cell = block.cells(column)[row : row + 1]
        description, text = describe_invalid_cell(cell), get_unparsed_text(cell)
        if (fraction := re.fullmatch(FRACTION, text, re.IGNORECASE)) and fraction[1] != table.decimal:
            advice = f"If {fraction[1]!r} marks decimals, pass --decimal '{fraction[1]}' and use it in every number"
        elif is_text(cell) and fullmatch_cells(cell, rf".*\d{THOUSANDS_GROUP}\b.*")[0]:
            advice = "Save the file without thousands separators"
        elif not self.read_count and not row and not table.is_array and text[:1].isalpha():
            advice += ". If the column names are in this row, pass --skip-rows"
        return InputError(
            f"{table.path}, row {block.lines[row]}, column {table.get_name(column)!r} has {description}. {advice}."
        )

    @contextlib.contextmanager
    def translate_error_locations(self, lines: Array) -> Iterator[None]:
        """Restate an error about X or Q with the file's path, row numbers and column names."""
        try:
            yield
        except ArgumentValueError as error:
            if error.argument not in ("X", "Q"):
                raise
            row = None if error.row is None else int(lines[error.row])
            column = self.table.get_name(self.columns[error.column]) if isinstance(error.column, int) else error.column
            raise dataclasses.replace(error, argument=str(self.table.path), row=row, column=column) from error

    def summarize(self) -> str:
        notes = [*self.table.notes]
        if self.dropped_count:
            notes.append(f"dropped {self.dropped_count:,} more with missing or non-numeric cells")
        suffix = f" ({'; '.join(notes)})" if notes else ""
        return f"{self.table.path}: {format_count(self.read_count - self.dropped_count, 'row')}{suffix}"


def check_same_naming(table: Table, named: bool) -> None:
    if named != (table.names is not None):
        with_names, without_names = ("the training file", table.path) if named else (table.path, "the training file")
        raise InputError(f"Columns are matched by name, and {with_names} has names while {without_names} has none.")
