"""Conversion of input to NumPy arrays, and rejection of values that have no exact float64."""

import contextlib
import decimal
import numbers
import sys
from collections.abc import Sequence
from typing import Any, NoReturn, cast

import numpy as np

from stnn.core.errors import ArgumentValueError
from stnn.core.results import Array

# Every integer up to this size is a float64.
MAX_EXACT_INTEGER = 2**53
# The start of the cause for an object that is neither a number nor text.
UNSUPPORTED_TYPE = "a value of type"
TOO_PRECISE = "an extended-precision value that float64 cannot hold"
_HALF_EXPONENT = 0x7C00
_PLAIN_ITEM_TYPES = frozenset({float, int, list, tuple, np.ndarray})


def _raise_at_first(is_invalid: Array, name: str, cause: str) -> NoReturn:
    row, column = np.argwhere(np.atleast_2d(is_invalid))[0, :2].tolist()
    raise ArgumentValueError(name, cause, row, column)


def is_missing(value: Any) -> bool:
    """Whether one Python object is None, masked, NaN, NaT or pandas' NA."""
    if value is None or value is np.ma.masked or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float | np.floating | np.datetime64 | np.timedelta64) and bool(value != value)


def _convert_items(items: Sequence[Any]) -> Sequence[Any]:
    """Apply `to_numpy` to the items that NumPy would otherwise convert through their own `__array__`."""
    item_types = set(map(type, items)) - _PLAIN_ITEM_TYPES
    if item_types and any(
        hasattr(item_type, "__array__") and not issubclass(item_type, np.generic) for item_type in item_types
    ):
        return [to_numpy(item)[()] if hasattr(item, "__array__") else item for item in items]
    return items


def to_object_array(items: Sequence[Any]) -> Array:
    """`to_numpy` for a list or tuple, without the promotion of its values to a common dtype."""
    return np.array(_convert_items(items), object)


def find_missing(values: Array) -> Array:
    """`is_missing` for each element."""
    if values.dtype.kind != "O":
        return np.asarray(values != values)
    return np.fromiter(map(is_missing, values.flat), np.bool_, values.size).reshape(values.shape)


def _convert_sequence(items: Sequence[Any]) -> Array:
    values = np.asarray(_convert_items(items))
    if values.dtype.kind in "SU" and not set(map(type, items)) <= {str, bytes}:
        # Next to text, NumPy converts NaN to "nan" and a masked value to "0.0".
        cells = to_object_array(items)
        if (nulls := find_missing(cells)).any():
            return np.where(nulls, np.array(None), cells)
    return values


def _mark_nulls(values: Array, nulls: Array) -> Array:
    if nulls.any():
        # NumPy stores None as NaN or NaT in the dtypes that have one.
        values = values.astype(values.dtype if values.dtype.kind in "fcmM" else object)
        values[nulls] = None
    return values


def convert_arrow_array(data: Any) -> Array:
    # `null_count` omits the nulls in the child arrays of a dictionary, run-end encoded, union or extension type.
    data_type = data.type
    has_children = data_type.num_fields or hasattr(data_type, "value_type") or hasattr(data_type, "storage_type")
    # A chunked dictionary array converts each null to a dictionary value, and a union does not convert at all.
    if not data.null_count and not (has_children and np.asarray(data.is_null()).any()):
        with contextlib.suppress(NotImplementedError, ValueError):
            return np.asarray(data)
    return np.fromiter(data.to_pylist(), object, len(data))


def convert_polars_series(data: Any) -> Array:
    if str(data.dtype).endswith("Int128"):  # Polars cannot convert these.
        return np.fromiter(data.to_list(), object, len(data))
    values: Array = data.to_numpy()
    return _mark_nulls(values, data.is_null().to_numpy()) if data.has_nulls() else values


def unwrap_native(data: Any) -> Any:
    """The frame or series inside a Narwhals wrapper. Other input is returned unchanged."""
    return data.to_native() if hasattr(type(data), "to_native") else data


def to_numpy(data: Any) -> Array:
    """`np.asarray`, except that each null or masked value stays visible as None, NaN, NaT or pandas' NA."""
    if type(data) is np.ndarray:
        return data
    if isinstance(data, (list, tuple)):
        return _convert_sequence(data)
    data = unwrap_native(data)
    data_type = type(data)
    if hasattr(data_type, "itercolumns") and data.num_columns:  # an Arrow table or record batch
        return np.stack([to_numpy(column) for column in data.itercolumns()], axis=1)
    if hasattr(data_type, "to_pylist"):
        return convert_arrow_array(data)
    if hasattr(data_type, "has_nulls") and hasattr(data_type, "to_numpy"):
        return convert_polars_series(data)
    if hasattr(data_type, "hasnans"):  # a pandas series or index, whose `__array__` is slower
        return cast(Array, data.to_numpy())
    if hasattr(data_type, "isna") and hasattr(data_type, "to_numpy"):  # a pandas frame or extension array
        # Next to an integer column, a null in a categorical or sparse column is cast to an integer.
        with np.errstate(invalid="ignore"):
            return _mark_nulls(np.asarray(data), np.asarray(data.isna()))
    if isinstance(data, np.ma.MaskedArray):
        return _mark_nulls(np.asarray(data), np.ma.getmaskarray(data))
    return np.asarray(data)


def get_invalid_cell_cause(value: Any) -> str | None:
    """Return why a Python object has no exact float64, or None if it has one."""
    if isinstance(value, str | bytes):
        return f"text ({value[:40]!r}) instead of a number"
    if isinstance(value, np.timedelta64):  # NumPy counts these among its integers.
        return "a duration instead of a number"
    if isinstance(value, np.longdouble) and np.isfinite(value) and value != float(value):
        return TOO_PRECISE
    if isinstance(value, decimal.Decimal) and value.is_finite() and value == value.to_integral_value():
        value = int(value) if value.adjusted() < 400 else 2**1024
    if isinstance(value, numbers.Integral):
        exact = abs(int(value)) <= sys.float_info.max and int(float(value)) == int(value)
        return None if exact else "an integer that float64 cannot hold"
    if isinstance(value, numbers.Real | decimal.Decimal | np.bool_):
        return None
    if isinstance(value, numbers.Complex):
        return "a complex value"
    if is_missing(value):
        return "a missing value"
    return f"{UNSUPPORTED_TYPE} {type(value).__name__} instead of a number"


def _check_cells(cells: Array, name: str) -> None:
    for flat_index, value in enumerate(cells.flat):
        plain = type(value) is float or (type(value) is int and -MAX_EXACT_INTEGER <= value <= MAX_EXACT_INTEGER)
        if not plain and (
            invalid := get_invalid_cell_cause(value.item() if isinstance(value, np.character) else value)
        ):
            row, column = np.unravel_index(flat_index, np.atleast_2d(cells).shape)[:2]
            raise ArgumentValueError(name, invalid, int(row), int(column))


def may_have_rounded(values: Array) -> bool:
    """Whether a conversion that gave these values may have rounded an integer."""
    return values.dtype.kind == "f" and not (
        -MAX_EXACT_INTEGER < float(values.min(initial=0)) <= float(values.max(initial=0)) < MAX_EXACT_INTEGER
    )


def to_numeric_array(data: Any, name: str) -> Array:
    """Convert to an array of bools, integers or floats of up to 64 bits, which still needs `check_values`."""
    if type(data) is np.ndarray and data.dtype.char in "fd":
        return data
    if type(data) is not np.ndarray and np.ma.is_masked(data):
        _raise_at_first(np.ma.getmaskarray(data), name, "a masked value")
    try:
        values = to_numpy(data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} must all have the same length.") from error
    if isinstance(data, list | tuple):
        if any(isinstance(row, np.ma.MaskedArray) for row in data):
            return to_numeric_array(np.ma.array(data), name)
        if values.dtype.kind not in "biuf" or may_have_rounded(values):
            values = to_object_array(data)
    if values.dtype.kind == "c" and values.size:
        _raise_at_first((values.imag != 0) | ~values.imag.any(), name, "a complex value")
    if values.dtype.kind in "mM":
        raise ArgumentValueError(name, f"holds dates or durations ({values.dtype}); convert them to numbers first")
    if values.dtype.kind not in "biuf":
        _check_cells(values, name)
        return values.astype(np.float64) if values.size else np.empty(values.shape)
    if values.itemsize > 8:
        with np.errstate(over="ignore"):
            narrowed = values.astype(np.float64)
        if (rounded := (narrowed != values) & np.isfinite(values)).any():
            _raise_at_first(rounded, name, TOO_PRECISE)
        return narrowed
    return values


def _all_finite(values: Array) -> bool:
    if values.itemsize == 2 and values.dtype.isnative:  # NumPy has no vector loops for float16.
        return bool((values.view(np.uint16) & _HALF_EXPONENT).max(initial=0) < _HALF_EXPONENT)
    finite = np.isfinite(values)
    # On small arrays, `count_nonzero` has less overhead than a reduction.
    return bool(np.count_nonzero(finite) == values.size if values.size < 4096 else finite.all())


def find_invalid_value(values: Array) -> tuple[str, tuple[int, ...]] | None:
    """Return the cause and the index of the first value that has no finite, exact float64, or None."""
    if values.dtype.kind == "f":
        if _all_finite(values):
            return None
        index = tuple(np.argwhere(~np.isfinite(values))[0].tolist())
        return "NaN" if np.isnan(values[index]) else "infinity", index
    if (
        values.itemsize < 8
        or -MAX_EXACT_INTEGER <= int(values.min(initial=0)) <= int(values.max(initial=0)) <= MAX_EXACT_INTEGER
    ):
        return None
    floats = values.astype(np.float64)
    fits = floats < float(np.iinfo(values.dtype).max)
    rounded = np.argwhere(np.where(fits, floats, 0).astype(values.dtype) != values)
    return ("an integer that float64 cannot hold", tuple(rounded[0].tolist())) if len(rounded) else None


def check_values(values: Array, name: str, first_row: int = 0, columns: tuple[Any, ...] | None = None) -> None:
    if invalid := find_invalid_value(values):
        cause, (row, column) = invalid
        raise ArgumentValueError(name, cause, first_row + row, columns[column] if columns else column)
