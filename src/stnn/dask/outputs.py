"""cuML's `output_type`, for lazy results."""

import importlib
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from stnn.prediction.outputs import as_output
from stnn.validation.frames import is_frame


def as_lazy_output(values: da.Array, output_type: str | None, X: Any) -> Any:
    """A Dask array or frame whose partitions have the container that `output_type` names. X is the queries."""
    if output_type in (None, "numpy", "array") or (output_type == "input" and not is_frame(getattr(X, "_meta", X))):
        return values
    if output_type in ("cupy", "numba"):
        convert = partial(as_output, output_type=output_type, X=None)
        return values.map_blocks(convert, meta=convert(np.empty((0,) * values.ndim, values.dtype)))
    import dask.dataframe as dd

    if hasattr(X, "iloc") and not isinstance(X, dd.DataFrame):
        X = dd.from_pandas(X, npartitions=1, sort=False)
    table = dd.from_dask_array(values, index=X.index if isinstance(X, dd.DataFrame) else None)
    return table.map_partitions(importlib.import_module("cudf").from_pandas) if output_type == "cudf" else table
