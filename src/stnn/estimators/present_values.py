"""Targets and weights as NumPy arrays without missing values."""

from typing import Any

import numpy as np

from stnn.validation.device import to_host
from stnn.validation.rows import is_sparse
from stnn.validation.values import find_missing, to_numpy, to_object_array

_NEVER_MISSING_TYPES = {str, int, bool}


def read_present_values(data: Any, name: str, cause: str | None = None) -> Any:
    """`data` as an array, or a ValueError with `cause` if it has a null, NaN or NaT. None and sparse input pass."""
    if data is None or is_sparse(data := to_host(data)):
        return data
    if np.ma.is_masked(data):
        raise ValueError(f"{name} has a masked value at row {np.argwhere(np.ma.getmaskarray(data))[0, 0]}.")
    values = to_numpy(data)
    if isinstance(data, list | tuple) and values.dtype.kind == "U":
        cells = to_object_array(data)  # NumPy has turned any numbers among the strings into text.
        values = values if all(issubclass(kind, str) for kind in set(map(type, cells.flat))) else cells
    if hasattr(values.dtype, "na_object"):  # NumPy's variable-width strings
        values = values.astype(object)
    kind = values.dtype.kind
    cell_types = set(map(type, values.flat)) if kind == "O" else set()
    if kind in "biuSU" or (kind == "O" and cell_types <= _NEVER_MISSING_TYPES):
        return values
    if all(hasattr(cell_type, "as_py") for cell_type in cell_types) and cell_types:  # Arrow scalars
        return read_present_values(np.frompyfunc(lambda cell: cell.as_py(), 1, 1)(values).tolist(), name, cause)
    if (missing := np.atleast_1d(find_missing(values))).any():
        cause = cause or ("contains NaN" if kind == "f" else "has a missing value")
        raise ValueError(f"{name} {cause} at row {np.argwhere(missing)[0, 0]}.")
    return values


def check_present(data: Any, name: str) -> Any:
    """`data` on the host and in its own container, if `read_present_values` accepts it."""
    read_present_values(data := to_host(data), name)
    return data
