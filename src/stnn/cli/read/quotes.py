"""Stray quotes, which make a CSV parser merge the following rows into one cell."""

import csv
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from stnn.cli.arrow import fullmatch_cells
from stnn.cli.read.header import is_missing_text, is_value_text

_LINE_BREAK = re.compile(r"\r\n?|\n")


def has_literal_quotes(lines: Sequence[str], separator: str) -> bool:
    """Whether quotes in `lines` are ordinary characters: none encloses a cell, and one merges lines in invalid CSV."""
    reader, row_start = csv.reader(lines, delimiter=separator, strict=True), 0
    try:
        for _ in reader:
            row_start = reader.line_num
    except csv.Error:
        enclosed = re.compile(rf'(^|{re.escape(separator)}) *"[^"]*" *({re.escape(separator)}|$)')
        # The sample may end inside a valid multi-line cell, whose lines have other widths.
        widths = {line.count(separator) for line in lines[row_start:] if line.strip()}
        spans_rows = reader.line_num > row_start + 1 and len(widths) == 1
        return spans_rows and not any(enclosed.search(line.rstrip("\r\n")) for line in lines)
    return False


def _is_numeric_field(text: str) -> bool:
    return is_value_text(text) or is_missing_text(text)


def _contains_rows(row: list[str], column: int, separator: str) -> bool:
    """Whether `row[column]` has lines that are as wide as `row` without quoting, with a number where `row` has one."""
    first, *rest = (line.split(separator) for line in _LINE_BREAK.split(row[column]))
    if column + len(first) != len(row):
        return False
    # Only the fields inside the cell are evidence. Prose has empty ones, after a comma at the end of a line.
    closing = [rest[-1] + [""] * (len(row) - len(rest[-1]))] if len(rest[-1]) > column else []
    lines = [[""] * column + first, *rest[:-1], *closing]
    return any(
        index != column and field.strip() and _is_numeric_field(field) and _is_numeric_field(row[index])
        for fields in lines
        if len(fields) == len(row)
        for index, field in enumerate(fields)
    )


def find_merged_row(batch: pa.RecordBatch, separator: str) -> int | None:
    """The index of the first row of a parsed batch that has other rows inside a quoted cell."""
    text = (pa.concat_arrays(batch.columns).buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    if b"\n" not in text and b"\r" not in text:
        return None
    escaped = rf"\x{ord(separator):02x}"
    pattern = rf".*([\r\n].*{escaped}|{escaped}.*[\r\n]).*"
    for row, column in np.argwhere(
        np.column_stack([fullmatch_cells(cells, pattern) for cells in batch.columns])
    ).tolist():
        if _contains_rows([cells[row].as_py() for cells in batch.columns], column, separator):
            return int(row)
    return None
