"""The interface of every input file."""

import functools
import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stnn.cli.arrow import Cells, take, to_contiguous
from stnn.cli.read.cells import SAMPLE_CELLS, has_codes, is_blank, parse_plain_numbers, to_numbers
from stnn.cli.report import InputError, format_names
from stnn.core.results import Array, Matrix
from stnn.core.threads import parallel_map, split_range

# The size of a block of queries: enough for the search to run at full speed.
BLOCK_BYTES = 40 << 20
BLOCK_ROWS = 1 << 16

# Columns are transposed this many at a time, so that each row fills whole cache lines.
_COLUMNS_PER_TASK = 16
_ROWS_PER_COPY = 2048

Columns = Sequence[int]


def normalize_name(name: str) -> str:
    """Normalize the Unicode form, whitespace and case of a column name."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def get_block_row_count(width: int) -> int:
    return min(BLOCK_ROWS, max(1, BLOCK_BYTES // (8 * max(1, width))))


class Block(ABC):
    """Consecutive rows of a file. `lines` has the row numbers that error messages show."""

    def __init__(self, lines: Array, decimal: str = ".") -> None:
        self.lines, self.decimal = lines, decimal

    def __len__(self) -> int:
        return len(self.lines)

    @abstractmethod
    def read(self, columns: Columns) -> list[Cells]:
        """Return `columns` in the file's own types. Thread-safe."""

    def cells(self, column: int) -> Cells:
        return self.read([column])[0]

    def get_unverified_columns(self, columns: Columns) -> Columns:
        """Return those of `columns` that may be non-numeric."""
        return columns

    def _read_numbers(self, columns: Columns) -> Sequence[Array]:
        return [to_numbers(cells, self.decimal) for cells in self.read(columns)]

    def read_matrix(self, columns: Columns, threads: int) -> Matrix:
        """Return `columns` as a numeric matrix, in which invalid cells are non-finite."""
        matrix = np.empty((len(self), len(columns)))

        def fill(span: slice) -> None:
            numbers = self._read_numbers(columns[span])
            for rows in split_range(len(self), _ROWS_PER_COPY):
                matrix[rows, span] = np.array([column[rows] for column in numbers]).T

        parallel_map(fill, split_range(len(columns), _COLUMNS_PER_TASK), threads)
        return matrix


class ArrowBlock(Block):
    """Rows of an Arrow table, which may hold only some of the file's columns."""

    def __init__(self, table: pa.Table, columns: Columns, lines: Array, decimal: str = ".") -> None:
        super().__init__(lines, decimal)
        self._columns = dict(zip(columns, table.columns, strict=True))

    def read(self, columns: Columns) -> list[Cells]:
        return [to_contiguous(self._columns[column]) for column in columns]


class TextBlock(ArrowBlock):
    """Rows of text cells. Blank rows are dropped, and cells are trimmed."""

    def __init__(self, table: pa.Table, lines: Array, decimal: str) -> None:
        blank = np.arange(len(lines))
        for column in table.itercolumns():
            if not len(blank := blank[is_blank(to_contiguous(take(column, blank)))]):
                break
        if len(blank):
            non_blank = np.delete(np.arange(len(lines)), blank)
            table, lines = take(table, non_blank), lines[non_blank]
        super().__init__(table, range(table.num_columns), lines, decimal)

    def read(self, columns: Columns) -> list[Cells]:
        return [pc.utf8_trim(cells, " \t\0\N{NO-BREAK SPACE}") for cells in super().read(columns)]

    # Parsing several columns as one array saves most of the time on tables with thousands of columns.
    def _stack_columns(self, columns: Columns, rows: int) -> Cells:
        chunks = [chunk for column in columns for chunk in self._columns[column][:rows].chunks]
        return pa.chunked_array(chunks, pa.string())

    def get_unverified_columns(self, columns: Columns) -> Columns:
        def is_plain(group: Columns) -> bool:
            sample = to_contiguous(self._stack_columns(group, SAMPLE_CELLS))
            return parse_plain_numbers(sample, self.decimal) is not None and not has_codes(sample)

        groups = (columns[span] for span in split_range(len(columns), _COLUMNS_PER_TASK))
        return [column for group in groups if not is_plain(group) for column in group]

    def _read_numbers(self, columns: Columns) -> Sequence[Array]:
        if len(self) <= _ROWS_PER_COPY:
            values = parse_plain_numbers(to_contiguous(self._stack_columns(columns, len(self))), self.decimal)
            if values is not None:
                return list(values.reshape(len(columns), len(self)))
        return super()._read_numbers(columns)


class Table(ABC):
    """An open file. Its columns have names or, in arrays and files without a header, numbers from 0."""

    is_array = False
    decimal = "."
    unreliable_encoding: str | None = None  # a detected code page that may be wrong
    index_columns: Columns = ()  # the index of the pandas frame that the file was saved from
    id_column: int | None = None  # the index, if it is one named column

    def __init__(self, path: Path, width: int, names: list[str] | None, rows: int | None = None) -> None:
        self.path, self.width, self.names, self.rows = path, width, names, rows
        self.notes: list[str] = []  # what was assumed about the file

    @abstractmethod
    def read_all(self) -> Block:
        """Return all rows as one block. Raise `MemoryError` if they do not fit."""

    @abstractmethod
    def iter_blocks(self, columns: Columns) -> Iterator[Block]:
        """Yield all rows in blocks of bounded size, with at least `columns`."""

    def get_name(self, column: int) -> str:
        if self.names is None:
            return str(column)
        return self.names[column].strip() or f"Unnamed: {column}"

    @functools.cached_property
    def _by_name(self) -> dict[str, list[int]]:
        columns = defaultdict(list)
        for column in range(self.width):
            columns[normalize_name(self.get_name(column))].append(column)
        return dict(columns)

    def find_column(self, name: str) -> int | None:
        """Return the index of the column `name`, or None. Case matters only if it distinguishes two columns."""
        if self.names is None:
            return int(name) if name.isdecimal() and int(name) < self.width else None
        candidates = self._by_name.get(normalize_name(name), [])
        matches = [column for column in candidates if self.get_name(column) == name.strip()] or candidates
        if len(matches) > 1:
            raise InputError(f"{self.path} has {len(matches)} columns named {name!r}. Give each its own name.")
        return matches[0] if matches else None

    def require_column(self, name: str, purpose: str) -> int:
        if (column := self.find_column(name)) is not None:
            return column
        if self.names is None:
            advice = f"Its columns are numbered 0 to {self.width - 1}."
        elif suggestions := get_close_matches(normalize_name(name), self._by_name, 1, 0.8):
            advice = f"The nearest name is {self.get_name(self._by_name[suggestions[0]][0])!r}."
        else:
            advice = f"It has {format_names([self.get_name(column)[:40] for column in range(self.width)])}."
        if self.unreliable_encoding:
            advice += f" Pass --encoding if the file is not {self.unreliable_encoding}."
        raise InputError(f"{self.path} has no column {name!r}, {purpose}. {advice}")
