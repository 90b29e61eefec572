"""Group labels, and the int64 codes that engines compare instead."""

import datetime
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from stnn.core.results import Array
from stnn.validation.device import to_host
from stnn.validation.values import MAX_EXACT_INTEGER, to_numpy, to_object_array

_NO_GROUP = -1


def _normalize_label(label: Any) -> str | int | float | None:
    """Convert a label to text or a number. Return None if it is missing or of another type."""
    if isinstance(label, np.datetime64 | datetime.date):
        if label != label:
            return None
        if isinstance(label, datetime.datetime) and label.tzinfo is not None:
            label = label.astimezone(datetime.UTC).replace(tzinfo=None)
        timestamp = label.to_datetime64() if hasattr(label, "to_datetime64") else np.datetime64(label)
        return str(np.datetime_as_string(timestamp, "auto"))
    if isinstance(label, str | bytes):
        return str(label) if isinstance(label, str) else label.decode()
    if isinstance(label, numbers.Integral | np.bool_):
        return int(label)
    return float(label) if isinstance(label, numbers.Real) and np.isfinite(float(label)) else None


def _read_labels(data: Any, count: int, name: str, unit: str) -> Array:
    if np.ma.is_masked(data):
        raise ValueError(f"{name} has a masked label at position {np.ma.getmaskarray(data).argmax()}.")
    labels = np.atleast_1d(to_numpy(to_host(data)))
    if isinstance(data, list | tuple) and labels.dtype.kind in "fSU":  # NumPy may have promoted mixed types.
        labels = to_object_array(data)
    if labels.shape != (count,):
        raise ValueError(f"{name} must have one label per {unit}, {count} in all, but its shape is {labels.shape}.")
    return labels


def _are_codes(labels: Array) -> bool:
    """A tree holds codes as float64."""
    return (
        labels.dtype.kind in "biu" and max(-int(labels.min(initial=0)), int(labels.max(initial=0))) < MAX_EXACT_INTEGER
    )


def _factorize(labels: Array, name: str) -> tuple[list[Any], Array]:
    """Return the normalized distinct labels, and the index of each label among them."""
    if labels.dtype.kind in "biufM":
        unique, inverse = np.unique(labels, return_inverse=True)
        distinct = list(unique)
    else:
        cells = labels.tolist()
        indices_by_label = {label: index for index, label in enumerate(dict.fromkeys(cells))}
        distinct, inverse = (
            list(indices_by_label),
            np.fromiter(map(indices_by_label.__getitem__, cells), np.int64, len(cells)),
        )
    normalized = [label if type(label) is str else _normalize_label(label) for label in distinct]
    if None in normalized:
        invalid_index = normalized.index(None)
        raise ValueError(
            f"{name} has {distinct[invalid_index]} at position {(inverse == invalid_index).argmax()}. "
            "A label must be text, a finite number or a date."
        )
    return normalized, inverse


class GroupEncoder:
    """The group labels of an index. Integers below 2**53 are their own codes; others are numbered in order.

    The numbering only grows, so searches may read it while `add` extends it.
    """

    def __init__(self, names: Iterable[Any] | None) -> None:
        self._codes = None if names is None else {name: code for code, name in enumerate(names)}
        self._kinds = {int} if self._codes is None else _get_label_types(self._codes)

    @classmethod
    def from_rows(cls, data: Any, count: int) -> tuple["GroupEncoder", Array]:
        labels = _read_labels(data, count, "groups", "row")
        encoder = cls(None if _are_codes(labels) else ())
        return encoder, encoder._encode(labels, "groups", extend=True)

    def encode_new_rows(self, data: Any, count: int) -> Array:
        return self._encode(_read_labels(data, count, "groups", "row"), "groups", extend=True)

    def encode_queries(self, data: Any, count: int) -> Array:
        return self._encode(_read_labels(data, count, "query_groups", "query"), "query_groups", extend=False)

    @property
    def names(self) -> list[Any] | None:
        """The constructor argument that restores these labels."""
        return None if self._codes is None else list(self._codes)

    def decode(self, codes: Array) -> Array:
        return codes if self._codes is None else np.array(self.names, object)[codes]

    def _encode(self, labels: Array, name: str, *, extend: bool) -> Array:
        if self._codes is None and _are_codes(labels):
            return labels.astype(np.int64)
        distinct, inverse = _factorize(labels, name)
        kinds = _get_label_types(distinct)
        # Otherwise 7 against "7" would silently match nothing.
        if self._kinds and kinds and not kinds & self._kinds:
            index_kind, label_kind = (
                ("text or dates", "numbers") if str in self._kinds else ("numbers", "text or dates")
            )
            raise ValueError(f"The labels in {name} are {label_kind}, but those of the index are {index_kind}.")
        if self._codes is None:
            for label in distinct:
                if isinstance(label, str) or label != int(label) or abs(label) >= MAX_EXACT_INTEGER:
                    raise ValueError(f"{name} has the label {label!r}, but the index has integers below 2**53.")
            codes = [int(label) for label in distinct]
        elif extend:
            self._kinds = self._kinds | kinds
            codes = [self._codes.setdefault(label, len(self._codes)) for label in distinct]
        else:
            codes = [self._codes.get(label, _NO_GROUP) for label in distinct]
        return np.array(codes, np.int64)[inverse]


def _get_label_types(labels: Iterable[Any]) -> set[type]:
    return {str if kind is str else int for kind in set(map(type, labels))}
