"""Excel output, in which text is never interpreted as a formula or a number."""

import math
import tempfile
from typing import IO, Any

import pyarrow as pa
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from stnn.cli.report import InputError

_MAX_ROWS = 1_048_576
_MAX_CHARACTERS = 32_767
# Excel keeps 15 digits of a number.
_LARGEST_INTEGER = 10**15


def _preserve_label(cell: object) -> Any:
    """A float that Excel would round becomes text, so that distinct labels stay distinct."""
    is_rounded = isinstance(cell, float) and not (math.isfinite(cell) and float(f"{cell:.15g}") == cell)
    return repr(cell) if is_rounded else cell


class WorkbookWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._temporary_directory = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        options = {"constant_memory": True, "tmpdir": self._temporary_directory.name, "use_zip64": True}
        self._workbook = xlsxwriter.Workbook(file, options)
        self._sheet, self._rows = self._workbook.add_worksheet("stnn"), 0
        self._text = self._workbook.add_format({"num_format": "@"})

    def _write_row(self, cells: Any, style: Any) -> None:
        for column, cell in enumerate(cells):
            if isinstance(cell, bool):
                self._sheet.write_boolean(self._rows, column, cell)
            elif isinstance(cell, float) or (isinstance(cell, int) and abs(cell) < _LARGEST_INTEGER):
                self._sheet.write_number(self._rows, column, cell)
            elif cell is not None:
                if len(str(cell)) > _MAX_CHARACTERS:
                    raise InputError(f"A label is longer than the {_MAX_CHARACTERS:,} characters of an xlsx cell.")
                self._sheet.write_string(self._rows, column, str(cell), style)
        self._rows += 1

    def write(self, batch: pa.RecordBatch) -> None:
        if not self._rows:
            for column, name in enumerate(batch.column_names):
                self._sheet.set_column(column, column, min(40, max(12, len(name) + 2)))
            self._sheet.freeze_panes(1, 0)
            self._write_row(batch.column_names, self._workbook.add_format({"bold": True}))
        if self._rows + len(batch) > _MAX_ROWS:
            raise InputError(f"The result has more than the {_MAX_ROWS:,} rows of a sheet. Write .csv or .parquet.")
        columns = batch.to_pydict()
        has_classes = any(name.startswith("probability_") for name in columns)
        for name in columns.keys() & {"query", "neighbor", *["prediction"] * has_classes}:
            columns[name] = map(_preserve_label, columns[name])
        for row in zip(*columns.values(), strict=True):
            self._write_row(row, self._text)

    def finish(self) -> list[str]:
        try:
            self._workbook.close()
        except FileCreateError as error:
            raise error.args[0] from None  # the OSError that it wraps
        return []

    def close(self) -> None:
        self._temporary_directory.cleanup()
