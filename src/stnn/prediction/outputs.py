"""The container type of results: cuML's `output_type`."""

import importlib
from typing import Any, cast

import numpy as np

from stnn.core.device_arrays import convert_like, get_device, to_host
from stnn.core.results import Array, Hits, Neighbors
from stnn.validation.frames import is_frame

_PANDAS_NAMES = ("pandas", "dataframe", "series", "df_obj")
OUTPUT_TYPES = (None, "input", "array", "numpy", *_PANDAS_NAMES, "cupy", "cudf", "numba")


def results_to_host[Results: Neighbors | Hits](result: Results) -> Results:
    return cast(Results, type(result)(*map(to_host, result)))


def _as_table(values: Array, library_name: str, X: Any) -> Any:
    library = importlib.import_module(library_name)
    table = library.Series(values) if values.ndim == 1 else library.DataFrame(values)
    if library_name == "pandas" and hasattr(X, "iloc"):
        table.index = X.index
    return table


def as_output(values: Any, output_type: str | None, X: Any) -> Any:
    """Convert `values`, which have one row per query in X, to the container that `output_type` names."""
    if output_type == "input" and is_frame(X):
        return _as_table(to_host(values), type(X).__module__.partition(".")[0], X)
    if output_type in (*_PANDAS_NAMES, "cudf"):
        return _as_table(to_host(values), "cudf" if output_type == "cudf" else "pandas", X)
    if output_type == "numpy" or (isinstance(values, np.ndarray) and values.dtype.kind not in "biuf"):
        return to_host(values)
    if output_type == "cupy":
        return importlib.import_module("cupy").asarray(to_host(values))
    if output_type == "numba":
        return importlib.import_module("numba.cuda").to_device(to_host(values))
    if get_device(values) is not None:  # The search has returned the right container.
        return values
    # scikit-learn returns a NumPy array for a tensor in host memory.
    return to_host(values) if output_type is None and get_device(X) is None else convert_like(X, values)
