"""Detection of the header row and the decimal mark of a text table."""

import itertools
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from stnn.cli.numbers import AMBIGUOUS_FRACTION, FRACTION, VALUE
from stnn.cli.read.cells import MISSING, YEARS
from stnn.cli.report import InputError, format_count
from stnn.cli.settings import ReadOptions

SAMPLE_ROWS = 200
_CELLS_PER_COLUMN = 5
_MIN_NUMBERED_COLUMNS = 3
# A data row does not count from 0 across this many columns by chance.
_UNAMBIGUOUS_NUMBERED_COLUMNS = 10

_VALUE = re.compile(VALUE, re.IGNORECASE)
_MISSING = re.compile(MISSING, re.IGNORECASE)
_FRACTION = re.compile(FRACTION, re.IGNORECASE)
_AMBIGUOUS_FRACTION = re.compile(AMBIGUOUS_FRACTION)

Row = list[str]


class Header(NamedTuple):
    names: list[str] | None
    width: int
    body_start: int  # the index of the first data row
    notes: list[str]


def _get_non_empty_columns(row: Row) -> set[int]:
    return {column for column, cell in enumerate(row) if cell.strip()}


def is_value_text(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell.strip()))


def is_missing_text(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell.strip()))


def _are_years(cells: list[str]) -> bool:
    return all(len(cell) == 4 and cell.isdecimal() and int(cell) in YEARS for cell in cells)


def _sample_column(rows: list[Row], column: int) -> list[str]:
    cells = (row[column].strip() for row in rows if column < len(row) and not is_missing_text(row[column]))
    return list(itertools.islice(cells, _CELLS_PER_COLUMN))


def _are_numbered_names(cells: list[str], below: list[str], *, has_index: bool) -> bool:
    """Whether `cells` are consecutive years or pandas's 0, 1, 2, and unlike the values `below` them."""
    if len(cells) < _MIN_NUMBERED_COLUMNS or not all(cell.isdecimal() for cell in cells):
        return False
    if any(int(after) - int(before) != 1 for before, after in itertools.pairwise(cells)):
        return False
    if _are_years(cells):
        return not _are_years(below)
    are_floats = 2 * sum(cell.lstrip("-").isdecimal() for cell in below) < len(below)
    return cells[0] == "0" and (are_floats or has_index or len(cells) >= _UNAMBIGUOUS_NUMBERED_COLUMNS)


def _is_data(row: Row, below: list[Row]) -> bool:
    """Whether `row` may be data. It is a header only if it has names above the numeric columns."""
    row, samples = [cell.strip() for cell in row], [_sample_column(below, column) for column in range(len(row))]
    numeric = {column for column, sample in enumerate(samples) if any(map(is_value_text, sample))}
    if has_index := not row[0] and all(cell.isdecimal() or not is_value_text(cell) for cell in samples[0]):
        numeric.discard(0)
    numbered = [column for column in sorted(numeric) if is_value_text(row[column])]
    values = [row[column] for column in numbered]
    name_count = sum(not is_missing_text(row[column]) for column in numeric) - len(values)
    if not numeric or name_count > len(values) or (name_count == len(values) > 0 and _are_years(values)):
        return False
    repeats_text = any(cell in samples[column] for column, cell in enumerate(row) if column not in numeric)
    values_below = [cell for column in numbered for cell in samples[column]]
    return repeats_text or not _are_numbered_names(values, values_below, has_index=has_index)


def read_header(path: Path, rows: list[Row], read_options: ReadOptions) -> Header:
    """Find the header: the first row that names every column in use. The first column may be unnamed."""
    start = read_options.skip_rows or 0
    non_empty = {i: cells for i, row in enumerate(rows) if i >= start and (cells := _get_non_empty_columns(row))}
    if not non_empty:
        raise InputError(f"{path} is empty below row {start}." if start else f"{path} is empty.")
    typical_width = sorted(map(len, non_empty.values()))[len(non_empty) * 3 // 4]
    wide_rows = [i for i, cells in non_empty.items() if 2 * len(cells) > typical_width]
    width = Counter(len(rows[i]) for i in wide_rows).most_common(1)[0][0]
    usage_counts = Counter(column for i in wide_rows for column in non_empty[i])
    required = {column for column, count in usage_counts.items() if column and 2 * count > len(wide_rows)}
    header_row = min(non_empty)
    if read_options.skip_rows is None and read_options.header is not False:
        header_row = next((i for i in wide_rows if required <= non_empty[i]), header_row)
    if read_options.header is False:
        return Header(None, width, header_row, [])

    is_data = _is_data(rows[header_row], [rows[i] for i in wide_rows if i > header_row])
    is_below_row = header_row - 1 in wide_rows
    if is_data and is_below_row and len(rows[header_row - 1]) == len(non_empty[header_row - 1]) == width - 1:
        header_row -= 1
    elif is_data and is_below_row:
        raise InputError(
            f"{path}, row {header_row} has empty cells and row {header_row + 1} has numbers, "
            "so neither is clearly the header. "
            "Pass --skip-rows with the number of rows above the column names, or --no-header."
        )
    elif is_data and read_options.header is None:
        raise InputError(
            f"{path}, row {header_row + 1}: found numbers or missing values where the column names should be. "
            "Pass --no-header if they are data, --header if they are names, or --skip-rows to reach the names."
        )
    names, notes = rows[header_row], []
    if header_row > min(non_empty) or (read_options.header is None and all(map(is_value_text, names[1:] or names))):
        notes.append(f"names in row {header_row + 1}")
    if len(names) == width - 1 and usage_counts[width - 1]:
        if width - 1 not in required or not _are_row_names([rows[i][0].strip() for i in wide_rows if i > header_row]):
            raise InputError(
                f"{path}, row {header_row + 1} has {format_count(len(names), 'name')} for {width} columns. "
                f"Add the missing name, or pass --no-header --skip-rows {header_row + 1}."
            )
        names = ["", *names]
        notes.append("row names in the first column")
    if max(_get_non_empty_columns(names)) >= width:
        width = len(names)
    return Header((names + [""] * width)[:width], width, header_row + 1, notes)


def _are_row_names(cells: list[str]) -> bool:
    """Whether a first column can be the row names, for which R's `write.table` writes no header cell."""
    are_row_numbers = all(cell.isdecimal() for cell in cells) and len(set(cells)) == len(cells)
    return are_row_numbers or not all(is_value_text(cell) or is_missing_text(cell) for cell in cells)


def read_decimal(path: Path, rows: list[Row], sep: str, read_options: ReadOptions) -> str:
    """Detect the decimal mark of the data rows. Raise if it could be a thousands separator."""
    if read_options.decimal:
        return read_options.decimal
    fractions = [match for row in rows for cell in row if (match := _FRACTION.fullmatch(cell.strip()))]
    if marks := Counter(match[1] for match in fractions if not _AMBIGUOUS_FRACTION.fullmatch(match[0])):
        return str(marks.most_common(1)[0][0])
    if ambiguous := next((match[0] for match in fractions if match[1] == "," or sep == ";"), None):
        raise InputError(
            f"{path} has numbers such as {ambiguous}, where {ambiguous[-4]!r} may mark decimals or thousands. "
            f"Pass --decimal '{ambiguous[-4]}' for decimals, or save the file without thousands separators."
        )
    return "."
