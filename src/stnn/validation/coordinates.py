"""Rejecting frames whose names show that longitude comes before latitude."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from stnn.core.errors import ArgumentValueError

# Splits at separators, digits and camel case: "pickupLon_1" gives "pickup" and "Lon".
_WORD = r"[A-Z]+(?![^\W\d_A-Z])|[A-Z]?[^\W\d_A-Z]+"
_LATITUDE = r"latt?itud[a-z]*|lats?|(?:geo)?breite(?:ngrad)?|широта|纬度|緯度|위도"
_LONGITUDE = r"longt?itud[a-z]*|longs?|lons?|lng|lgt|(?:geo)?l(?:ä|ae)nge(?:ngrad)?|долгота|经度|経度|經度|경도"


def _has_word(words: set[str], pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in words)


@functools.lru_cache
def is_longitude_first(first_name: str, second_name: str) -> bool:
    """Whether the first name says longitude or the second says latitude, and neither says the opposite."""
    first_words, second_words = (set(map(str.lower, re.findall(_WORD, name))) for name in (first_name, second_name))
    # A word in both names, as in "long_beach_lat" and "long_beach_lon", says nothing about the order.
    first_words, second_words = first_words - second_words, second_words - first_words
    if _has_word(first_words, _LATITUDE) or _has_word(second_words, _LONGITUDE):
        return False
    if _has_word(first_words, _LONGITUDE) or _has_word(second_words, _LATITUDE):
        return True
    # Names without separators, such as "INTPTLONG" and "INTPTLAT", are equal once the coordinate is removed.
    return not _remove_each_match(first_name, _LONGITUDE).isdisjoint(_remove_each_match(second_name, _LATITUDE))


def _remove_each_match(name: str, pattern: str) -> set[tuple[str, str]]:
    name = name.lower()
    return {(name[: match.start()], name[match.end() :]) for match in re.finditer(pattern, name)}


def are_coordinates_reversed(metric: Any, columns: Sequence[Any] | None) -> bool:
    """`metric` is a name, or an object that computes distances."""
    # scikit-learn's `DistanceMetric` for it is a `HaversineDistance64` or a `HaversineDistance32`.
    name = metric if isinstance(metric, str) else type(metric).__name__
    is_pair = columns is not None and len(columns) == 2
    return is_pair and name.lower().startswith("haversine") and is_longitude_first(*map(str, columns or ()))


def check_coordinate_order(metric: Any, columns: tuple[Any, ...] | None, name: str) -> None:
    """Swapping the columns instead would leave the order of unnamed queries ambiguous."""
    if columns and are_coordinates_reversed(metric, columns):
        raise ArgumentValueError(
            name,
            f"has the columns {list(columns)}, but the haversine metrics take latitude first, then longitude",
            suffix=f" Select the columns in the order {list(columns[::-1])}.",
        )
