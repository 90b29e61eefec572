"""Checks of a search's options."""

import numbers
from typing import Any

import numpy as np

from stnn.core.results import Array
from stnn.metrics.table import canonical_name
from stnn.validation.device import to_host
from stnn.validation.values import find_missing, to_numpy


def _is_integer(value: Any) -> bool:
    return type(value) is int or (isinstance(value, numbers.Integral) and not isinstance(value, bool))


def read_count(value: Any, name: str) -> int:
    if not _is_integer(value):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value}.")
    return int(value)


def read_k(k: Any, available: int) -> int:
    if type(k) is int and 0 < k <= available:
        return k
    if read_count(k, "k") > available:
        raise ValueError(f"k is {k}, but only {available} rows are available.")
    return int(k)


def read_jobs(n_jobs: Any) -> int | None:
    if n_jobs is not None and (not _is_integer(n_jobs) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    return n_jobs if n_jobs is None else int(n_jobs)


def _read_complete_array(data: Any, name: str) -> Array:
    """`data` as an array with no missing value. An object array gets the dtype of its cells."""
    values = to_numpy(to_host(data))
    if values.ndim and values.dtype.kind in "fO" and (nulls := find_missing(values)).any():
        raise ValueError(f"{name} has a missing value at position {nulls.argmax()}.")
    return np.array(values.tolist()) if values.dtype.kind == "O" else values


def read_radii(radius: Any, queries: int, name: str) -> float | Array:
    """One number for all the queries, or a float64 for each."""
    if type(radius) is float and radius == radius:
        return radius
    radii = _read_complete_array(radius, name)
    if radii.dtype.kind not in "iuf" or np.isnan(radii).any():
        raise ValueError(f"{name} must be a number, or one number per query, and not NaN or missing.")
    if radii.shape not in ((), (queries,)):
        raise ValueError(f"{name} has shape {radii.shape}, but there are {queries} queries.")
    return radii.astype(np.float64) if radii.ndim else float(radii)


def read_mask(where: Any, rows: int) -> Array:
    mask = _read_complete_array(where, "where")
    if mask.dtype.kind != "b":
        raise ValueError(f"where must hold one bool per indexed row, but it holds {mask.dtype}.")
    if mask.shape != (rows,):
        raise ValueError(f"where must hold one bool per indexed row, {rows} in all, but its shape is {mask.shape}.")
    return np.require(mask, None, ["C", "W"])


def read_match(match: Any) -> bool:
    """Whether rows must be in the query's group, as opposed to outside it."""
    if not isinstance(match, str) or match not in ("same", "other"):
        raise ValueError(f"To filter by group, match must be 'same' or 'other', not {match!r}.")
    return match == "same"


def read_metric_params(metric: Any, metric_params: dict[str, Any] | None) -> dict[str, Any] | None:
    """The options with each array converted by `to_numpy`. A callable metric gets its options as they are."""
    if not metric_params or canonical_name(metric) == "pyfunc":
        return metric_params
    return {
        key: to_numpy(to_host(value)) if key in ("w", "V", "VI") and value is not None else value
        for key, value in dict(metric_params).items()
    }
