"""Validation of targets and sample weights, and scikit-learn's error text for an invalid X."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import validate_data

from stnn.core.errors import ArgumentError, ArgumentTypeError
from stnn.core.results import Array
from stnn.estimators.present_values import read_present_values
from stnn.prediction.labels import Labels
from stnn.validation.device import to_host
from stnn.validation.rows import is_sparse
from stnn.validation.values import UNSUPPORTED_TYPE


def _get_sklearn_error(X: Any) -> Exception | None:
    try:
        check_array(to_host(X), accept_sparse=True, input_name="X")
    except (ValueError, TypeError, OverflowError) as error:
        return error
    return None


@contextlib.contextmanager
def append_sklearn_error(X: Any) -> Iterator[None]:
    """Append scikit-learn's message, which its checks and users match, to an error about X or the queries.

    `check_array` casts what it accepts, so it is called only on input that has already been rejected.
    """
    try:
        yield
    except ArgumentError as error:
        if error.argument not in ("X", "Q"):
            raise
        sklearn_error = _get_sklearn_error(X)
        is_type_error = isinstance(sklearn_error, TypeError) and error.cause.startswith(UNSUPPORTED_TYPE)
        suffix = error.suffix if sklearn_error is None else f"{error.suffix}\n{sklearn_error}"
        error_type = ArgumentTypeError if is_type_error else type(error)
        raise error_type("X", error.cause, error.row, error.column, error.template, error.prefix, suffix) from None


def check_query_features(estimator: BaseEstimator, X: Any) -> None:
    """Check the feature names and count. If X is also invalid, such as 1-D, the error says that too."""
    try:
        validate_data(estimator, X, reset=False, skip_check_array=True)
    except ValueError as error:
        if (sklearn_error := _get_sklearn_error(X)) is None:
            raise
        raise ValueError(f"{error}\n{sklearn_error}") from None


def _read_per_row_values(values: Any, name: str, row_count: int, max_ndim: int) -> Array:
    if is_sparse(values):
        raise TypeError(f"{name} must be dense. Pass {name}.toarray().")
    array = read_present_values(values, name)
    if not 1 <= array.ndim <= max_ndim or len(array) != row_count or not array.size:
        raise ValueError(f"{name} has shape {array.shape}, which is inconsistent with the {row_count} rows of X.")
    if array.dtype.kind == "c":
        raise ValueError(f"{name} has complex values.")
    return array


def _check_finite(values: Array, name: str) -> None:
    if not (finite := np.isfinite(values)).all():
        entry = tuple(np.argwhere(~finite)[0])
        raise ValueError(f"{name} contains {'NaN' if np.isnan(values[entry]) else 'infinity'} at row {entry[0]}.")


def _as_floats(values: Array, name: str) -> Array:
    """Return a float64 copy. NumPy alone would convert text and dates to numbers."""
    kind = values.dtype.kind
    if kind not in "biufO" or (kind == "O" and any(isinstance(cell, str | bytes) for cell in values.flat)):
        raise ValueError(f"{name} must hold numbers, not text or dates.")
    try:
        floats = np.array(values, np.float64, order="C")
    except TypeError as error:
        raise ValueError(f"{name} has a value that is not a number.") from error
    _check_finite(floats, name)
    return floats


def read_targets(y: Any, row_count: int) -> Array:
    """A regressor's y, as a float64 copy."""
    return _as_floats(_read_per_row_values(y, "y", row_count, 2), "y")


def _encode(column: Array) -> Labels:
    if column.dtype.kind == "f":
        _check_finite(column, "y")
    try:
        labels = Labels.encode(column)
    except TypeError as error:
        raise ValueError("Unknown label type: y has labels of more than one type.") from error
    if column.dtype.kind not in "biuU" and (kind := type_of_target(labels.classes, "y")) not in (
        "binary",
        "multiclass",
    ):
        raise ValueError(f"Unknown label type: {kind}. A classifier needs integers or strings in y.")
    return labels


def read_labels(y: Any, row_count: int) -> list[Labels]:
    """A classifier's y, column by column."""
    values = _read_per_row_values(y, "y", row_count, 2)
    if values.shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel() instead."
        warnings.warn(message, DataConversionWarning, stacklevel=5)
    return [_encode(column) for column in values.reshape(row_count, -1).T]


def read_sample_weight(sample_weight: Any, row_count: int) -> Array:
    """Float64 weights, scaled by a power of two so that their sums cannot overflow."""
    values = np.full(row_count, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = _as_floats(_read_per_row_values(values, "sample_weight", row_count, 1), "sample_weight")
    if weights.min() < 0:
        raise ValueError(f"sample_weight has a negative value at row {np.argmax(weights < 0)}.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero, so no row can be a neighbor.")
    if (is_max := weights == weights.max()).sum() == np.count_nonzero(weights):
        return np.asarray(is_max, np.float64)  # Sums of ones are exact, so tied votes stay tied.
    return np.asarray(np.ldexp(weights, -np.frexp(weights.max())[1]))
