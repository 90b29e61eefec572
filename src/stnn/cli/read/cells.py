"""Classification and parsing of a column's cells: numbers, labels and missing values."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stnn.cli.arrow import Cells, fullmatch_cells, is_null, is_text, take, to_numpy
from stnn.cli.numbers import FLOAT, FORMATTED_NUMBER, MINUS, NUMBER_WITH_UNIT, ORDINAL
from stnn.core.results import Array
from stnn.validation.values import MAX_EXACT_INTEGER

MISSING = r"|na|n/a|nan|null|none|missing|[-.?]|#.*[!?]|#n/a"


SAMPLE_CELLS = 1000
YEARS = range(1800, 2200)


def has_numeric_type(cells: Cells) -> bool:
    return bool(pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type) or cells.type == pa.bool_())


def as_labels(cells: Cells) -> Cells:
    """The cells in a type that every output format has: bytes, UUIDs and the like become text."""
    if is_text(cells) or pa.types.is_primitive(cells.type) or pa.types.is_decimal(cells.type):
        return cells
    plain = (cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell for cell in cells.to_pylist())
    return pa.array([None if cell is None else str(cell) for cell in plain], pa.string())


def as_text(cells: Cells) -> Cells:
    return pc.utf8_trim_whitespace(cells.cast(pa.string()))


def is_blank(cells: Cells) -> Array:
    return is_null(cells) | fullmatch_cells(cells, r"[\s\pZ]*") if is_text(cells) else is_null(cells)


def is_missing(cells: Cells) -> Array:
    """Return the mask of the cells that are blank or contain a marker such as NA."""
    return is_null(cells) | fullmatch_cells(as_text(cells), MISSING) if is_text(cells) else is_null(cells)


def get_non_numeric_reason(cells: Cells) -> str | None:
    """Describe a non-numeric column from its first non-missing cells. Return None if most of them are numeric."""
    if not is_text(cells):
        if is_null(cells).all():
            return "empty"
        if has_numeric_type(cells) or pa.types.is_decimal(cells.type):
            return None
        return "dates or times" if pa.types.is_temporal(cells.type) else f"of type {cells.type}"
    non_missing = np.flatnonzero(~is_missing(cells[:SAMPLE_CELLS]))
    if not len(non_missing):
        non_missing = np.flatnonzero(~is_missing(cells))[:SAMPLE_CELLS]
    if not len(non_missing):
        return "empty"
    sample = as_text(take(cells, non_missing))
    if (numeric := fullmatch_cells(sample, FORMATTED_NUMBER)).mean() < 0.5:
        has_unit = fullmatch_cells(sample, NUMBER_WITH_UNIT) & ~fullmatch_cells(sample, ORDINAL)
        return "numbers with a unit; remove it to use them" if has_unit.mean() >= 0.5 else "text"
    are_codes = has_codes(sample) and fullmatch_cells(sample, r"\d+")[numeric].all()
    return "codes with leading zeros" if are_codes else None


def _normalize_decimal_mark(text: Cells, decimal: str) -> Cells:
    # With decimal commas, a point is a thousands separator or an inconsistent mark, and must not parse.
    return text if decimal == "." else pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")


def parse_plain_numbers(text: Cells, decimal: str) -> Array | None:
    """Return the numbers if Arrow casts every cell and none can be a rounded integer, or else None."""
    try:
        values = to_numpy(_normalize_decimal_mark(text, decimal), np.float64)
    except pa.ArrowInvalid:
        return None
    return values if np.abs(values).max(initial=0) < MAX_EXACT_INTEGER else None


def has_codes(text: Cells) -> bool:
    return bool(fullmatch_cells(text, r"0\d+").any())


def _parse_numbers(text: Cells, decimal: str) -> Array:
    text = _normalize_decimal_mark(text, decimal)
    try:
        return to_numpy(text.cast(pa.float64()), np.float64)
    except pa.ArrowInvalid:
        text = pc.replace_substring(as_text(text), MINUS, "-")
    values = np.full(len(text), np.nan)
    numbers = np.flatnonzero(fullmatch_cells(text, FLOAT))
    values[numbers] = to_numpy(take(text, numbers).cast(pa.float64()), np.float64)
    if not len(numbers):
        values[fullmatch_cells(text, "true")], values[fullmatch_cells(text, "false")] = 1, 0
    return values


def _is_rounded_integer(cell: object, value: float) -> bool:
    digits = str(cell).strip().lstrip("+-")
    return digits.isdecimal() and int(digits) != abs(int(value))


def to_numbers(cells: Cells, decimal: str) -> Array:
    """Convert to float64. Cells that are missing, non-numeric or would be rounded become non-finite."""
    if has_numeric_type(cells):
        values = to_numpy(cells, np.float64)
    elif is_text(cells):
        values = _parse_numbers(cells, decimal)
    elif pa.types.is_decimal(cells.type):
        values = _parse_numbers(cells.cast(pa.string()), ".")
    else:
        return np.full(len(cells), np.nan)
    if cells.null_count:
        values = np.where(is_null(cells), np.nan, values)
    if not pa.types.is_floating(cells.type):
        large = np.flatnonzero((np.abs(values) >= MAX_EXACT_INTEGER) & np.isfinite(values))
        if len(large):
            pairs = zip(take(cells, large).to_pylist(), values[large], strict=True)
            values = values.copy()
            values[large[[_is_rounded_integer(cell, value) for cell, value in pairs]]] = np.nan
    return values


def _get_text(cell: Cells) -> str:
    return "" if cell.null_count else str(cell[0].as_py()).strip()


def get_unparsed_text(cell: Cells) -> str:
    """The text of one invalid cell, or "" if it is missing or infinite."""
    text = _get_text(cell)
    return "" if is_missing(cell)[0] or "inf" in text.lower() else text


def describe_invalid_cell(cell: Cells) -> str:
    """Describe why one cell was not read as a finite number."""
    text = _get_text(cell)
    if is_missing(cell)[0]:
        return f"a missing value ({text!r})" if text else "a missing value"
    if text.lstrip("+-").isdigit() and text.isascii():
        return f"an integer that float64 cannot hold ({text[:40]})"
    return f"{text[:40]!r}, which is not a {'finite ' if 'inf' in text.lower() else ''}number"


def get_label_keys(cells: Cells) -> Cells:
    """Labels in a form that is the same in every file format: 7, 7.0 and "7" agree, while "007" differs."""
    text = pc.utf8_normalize(as_text(cells), "NFD")
    for pattern, plain in (r"^(-?\d+)[.,]0+$", r"\1"), ("(?i)^true$", "true"), ("(?i)^false$", "false"):
        text = pc.replace_substring_regex(text, pattern, plain)
    return text
