"""Heuristics that distinguish record numbers from measurements."""

import re

import numpy as np

from stnn.cli.read.cells import YEARS
from stnn.core.results import Array

_ID_NAME = re.compile(
    r"Unnamed: 0|__index_level_\d+__|\.\.\.1|.*[a-z]I[Dd]"
    r"|(?i:(.*[ _.])?id|id[ _.].*|idx|index|nr|no\.|#|row[ _.]?(id|names?|num|number)?)"
)
_KEY_NAME = re.compile(
    r"(?i:(.*[ _.])?(code|key|no|nr|num|number|account|case|mrn|patient|record|sample|serial|subject|ticket))[.#]?"
    r"|.*([a-z](Code|Key|No|Nr|Num|Number)|#)"
)
# Shorter runs arise by chance.
_MIN_ROWS = 5
_MIN_SORTED_ROWS = 20
# A key may have some duplicates, such as a ticket number that a family shares.
_MIN_DISTINCT_FRACTION = 0.75
# Thresholds on the probability that a measurement has no duplicates, for values with and without gaps.
_MAX_PROBABILITY_WITH_GAPS, _MAX_PROBABILITY_WITHOUT_GAPS = 0.001, 0.5
_MIN_LONG_NUMBER = 1000


def has_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name))


def is_row_counter(values: Array) -> bool:
    return len(values) >= _MIN_ROWS and bool((np.diff(values) == 1).all())


def _count_repeats(values: Array) -> int:
    ordered = np.sort(values)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def is_mostly_unique(values: Array) -> bool:
    return len(values) - _count_repeats(values) >= _MIN_DISTINCT_FRACTION * len(values)


def are_long_keys(values: Array) -> bool:
    """Whether integers are mostly unique, have four digits or more, and are not years."""
    if len(values) < _MIN_ROWS or values.min() < 0 or (YEARS.start <= values.min() and values.max() < YEARS.stop):
        return False
    return bool(2 * np.count_nonzero(values >= _MIN_LONG_NUMBER) > len(values)) and is_mostly_unique(values)


def may_be_keys(name: str, values: Array, column_count: int) -> bool:
    """Whether integers are mostly unique, and their name, order or density is unusual for a measurement."""
    row_count = len(values)
    if row_count < _MIN_ROWS or not is_mostly_unique(values):
        return False
    if _KEY_NAME.fullmatch(name) or (row_count >= _MIN_SORTED_ROWS and (np.diff(values) > 0).all()):
        return True
    if _count_repeats(values):
        return False
    value_range = np.ptp(values) + 1
    probability = column_count * np.prod(1 - np.arange(row_count) / value_range)
    return bool(
        probability < (_MAX_PROBABILITY_WITHOUT_GAPS if value_range == row_count else _MAX_PROBABILITY_WITH_GAPS)
    )
