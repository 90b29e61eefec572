"""Reading pandas and Polars frames and Arrow tables without importing any of them."""

from typing import Any

import numpy as np

from stnn.core.errors import ArgumentValueError
from stnn.core.results import Array
from stnn.validation.values import (
    convert_arrow_array,
    convert_polars_series,
    find_invalid_value,
    get_invalid_cell_cause,
    may_have_rounded,
    unwrap_native,
)


def is_frame(data: Any) -> bool:
    # Inspecting the type avoids pandas building the dtypes, and a frame looking up a column.
    kind = type(data)
    return hasattr(kind, "columns") and ((hasattr(kind, "dtypes") and hasattr(kind, "to_numpy")) or _is_arrow(data))


def _is_arrow(data: Any) -> bool:
    return hasattr(type(data), "column_names")


def _is_pandas(data: Any) -> bool:
    return hasattr(type(data), "iloc")


def get_frame_columns(frame: Any) -> tuple[Any, ...]:
    """Return the column names as strings or integers, which a saved index can store."""
    names = frame.columns.tolist() if _is_pandas(frame) else frame.column_names if _is_arrow(frame) else frame.columns
    return tuple(name if type(name) in (str, int) else str(name) for name in names)


def _get_row_names(data: Any) -> tuple[Any, ...] | None:
    """A row taken from a pandas frame keeps the column names as its index."""
    names = tuple(data.index.tolist()) if _is_pandas(data) else ()
    return names if names and all(type(name) is str for name in names) else None


def get_column_names(data: Any) -> tuple[Any, ...] | None:
    """The column names of a frame, or of a row taken from one. Other input has none."""
    data = unwrap_native(data)
    return get_frame_columns(data) if is_frame(data) else _get_row_names(data)


def _convert_column(frame: Any, column_index: int, name: str, first_row: int) -> Array:
    if _is_arrow(frame):
        column = frame.column(column_index)
        values, to_list = convert_arrow_array(column), column.to_pylist
    elif _is_pandas(frame):
        column = frame.iloc[:, column_index]
        values, to_list = column.to_numpy(), column.to_list
    else:
        column = frame.to_series(column_index)
        values, to_list = convert_polars_series(column), column.to_list
    if values.dtype.kind not in "biuf" or values.ndim != 1 or values.itemsize > 8:
        cells = to_list()
        for row, cell in enumerate(cells):
            if cause := get_invalid_cell_cause(cell):
                raise ArgumentValueError(name, cause, first_row + row, get_frame_columns(frame)[column_index])
        values = np.array(cells, np.float64)
    if invalid := find_invalid_value(values):
        raise ArgumentValueError(name, invalid[0], first_row + invalid[1][0], get_frame_columns(frame)[column_index])
    return values


def _convert_whole_frame(frame: Any) -> Array | None:
    """Convert with the frame's own `to_numpy`, or return None if that could hide an invalid value."""
    if _is_arrow(frame):
        return None
    if not _is_pandas(frame):
        first, *others = frame.dtypes
        plain = (first.is_float() or first.is_integer()) and not str(first).endswith("Int128")
        return frame.to_numpy() if plain and all(kind == first for kind in others) else None
    kinds = set(frame.dtypes.tolist())
    if not all(isinstance(kind, np.dtype) and kind.kind in "biuf" and kind.itemsize <= 8 for kind in kinds):
        return None
    values: Array = frame.to_numpy(np.result_type(*kinds))
    has_wide_integers = any(kind.kind in "iu" and kind.itemsize == 8 for kind in kinds)
    return None if has_wide_integers and may_have_rounded(values) else values


def convert_frame(frame: Any, name: str, first_row: int = 0) -> Array:
    """Convert the frame to one numeric array, which still needs `check_values`."""
    if 0 in frame.shape:
        return np.empty(frame.shape)
    if (values := _convert_whole_frame(frame)) is not None:
        return values
    columns = [_convert_column(frame, column_index, name, first_row) for column_index in range(frame.shape[1])]
    return np.array(columns, np.result_type(*{column.dtype for column in columns})).T


class LazyFrame:
    """A frame that is converted one slice of rows at a time, where converting it whole would take too much memory."""

    ndim = 2

    def __init__(self, frame: Any, name: str) -> None:
        self._frame, self._name, self.shape = frame, name, frame.shape
        self.dtype = self[:1].dtype

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: slice) -> Array:
        return convert_frame(
            (self._frame.iloc if _is_pandas(self._frame) else self._frame)[rows], self._name, rows.start or 0
        )

    @property
    def is_view(self) -> bool:
        """Whether the frame is one NumPy array already, so that converting it copies nothing."""
        return _is_pandas(self._frame) and bool(np.may_share_memory(self[:1], self[:1]))
