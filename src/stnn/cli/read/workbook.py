"""Excel and OpenDocument workbooks."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from stnn.cli.read.header import SAMPLE_ROWS, read_header
from stnn.cli.read.memory import check_memory
from stnn.cli.read.table import Block, Columns, Table, TextBlock, get_block_row_count, normalize_name
from stnn.cli.report import InputError, format_names
from stnn.cli.settings import ReadOptions
from stnn.core.threads import split_range

# Memory for each byte of the workbook's unpacked XML.
_EXPANSION = 4
# The same for an .xls file, which stores a number in as few as 6 bytes.
_XLS_EXPANSION = 20


def _estimate_memory(path: Path) -> int:
    if not zipfile.is_zipfile(path):
        return _XLS_EXPANSION * path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        return _EXPANSION * sum(member.file_size for member in archive.infolist())


def _format_cell(cell: object, decimal: str) -> str:
    """Format a cell as CSV text, at full precision."""
    return repr(cell).removesuffix(".0").replace(".", decimal) if isinstance(cell, float) else str(cell)


def _choose_sheet(path: Path, workbook: CalamineWorkbook, sheet_name: str | None) -> Any:
    """Return the sheet `sheet_name`, or by default the first visible sheet with several rows and columns."""
    if sheet_name is None:
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    else:
        names = [name for name in workbook.sheet_names if normalize_name(name) == normalize_name(sheet_name)]
    if not names:
        raise InputError(f"{path} has no sheet {sheet_name!r}. It has {format_names(workbook.sheet_names)}.")
    narrow = []
    for name in names:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.width > 1 and sheet.height > 1:
            return sheet
        narrow.append(sheet)
    return max(narrow, key=lambda sheet: sheet.height)


class WorkbookTable(Table):
    def __init__(self, path: Path, read_options: ReadOptions) -> None:
        check_memory(path, _estimate_memory(path))
        self.decimal = read_options.decimal or "."
        # Given a file instead of a path, calamine finds the format from the contents.
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            # --sheet is ignored for a workbook with one sheet, since it may refer to another input.
            has_several_sheets = len(workbook.sheet_names) > 1
            sheet = _choose_sheet(path, workbook, read_options.sheet if has_several_sheets else None)
        rows = [[_format_cell(cell, self.decimal) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
        header = read_header(path, rows[: (read_options.skip_rows or 0) + SAMPLE_ROWS], read_options)
        super().__init__(path, header.width, header.names)
        self.notes += [f"sheet {sheet.name!r}"] * has_several_sheets + header.notes
        body = rows[header.body_start :]
        columns = {str(i): pa.array([row[i] for row in body], pa.string()) for i in range(self.width)}
        self._table, self._lines = pa.table(columns), np.arange(len(body)) + header.body_start + 1

    def read_all(self) -> Block:
        return TextBlock(self._table, self._lines, self.decimal)

    def iter_blocks(self, columns: Columns) -> Iterator[Block]:
        for rows in split_range(len(self._lines), get_block_row_count(self.width)):
            yield TextBlock(self._table[rows], self._lines[rows], self.decimal)
