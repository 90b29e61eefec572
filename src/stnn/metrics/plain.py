"""Metrics with no compiled function: a callable, SciPy's other metrics, and precomputed distances."""

import functools
from typing import Any

import numpy as np

from stnn.core.results import Array, Matrix
from stnn.kernels.compiler.lazy import load_module
from stnn.metrics.base import SMALLEST_NORMAL, TOO_SMALL, Metric, Traits
from stnn.metrics.domains import check_distances

# As in scikit-learn, these see only whether each value is non-zero.
_ON_BOOLEANS = {"dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"}


def _to_dense(rows: Matrix, dtype: type) -> Array:
    return np.array(rows if isinstance(rows, np.ndarray) else rows.toarray(), dtype, order="C")


def _cdist(queries: Array, rows: Array, name: str, **options: Any) -> Array:
    return np.asarray(load_module("scipy.spatial.distance").cdist(queries, rows, name, **options))


def _normalize_scale(rows: Array, weights: Array) -> Array:
    """Each row times a power of two that keeps its weighted squares in range. Angles keep their bits."""
    rows = np.where(weights > 0, rows, 0)
    sizes = (np.abs(rows) * np.sqrt(weights / weights.max())).max(axis=1, keepdims=True)
    return np.asarray(np.ldexp(rows, -np.frexp(sizes)[1]))


def _weighted_squares(queries: Array, rows: Array, weights: Array) -> Array:
    queries, rows = np.where(weights > 0, queries, 0), np.where(weights > 0, rows, 0)
    distances = _cdist(queries, rows, "sqeuclidean", w=weights)
    if (underflowed := distances < SMALLEST_NORMAL).any():
        distances[underflowed & (_cdist(queries, rows, "hamming") > 0)] = TOO_SMALL
    return distances


def _from_scipy(name: str, options: dict[str, Any], queries: Matrix, rows: Matrix) -> Array:
    dtype = bool if name in _ON_BOOLEANS else float
    queries, rows = _to_dense(queries, dtype), _to_dense(rows, dtype)
    with np.errstate(all="ignore"):
        if name == "sqeuclidean":
            return _weighted_squares(queries, rows, options["w"])
        if name in ("cosine", "correlation"):
            queries, rows = _normalize_scale(queries, options["w"]), _normalize_scale(rows, options["w"])
        return _cdist(queries, rows, name, **options)


def _from_pairwise(metric: Any, queries: Matrix, rows: Matrix) -> Array:
    """For an object such as scikit-learn's `DistanceMetric`."""
    return np.asarray(metric.pairwise(_to_dense(queries, float), _to_dense(rows, float)))


def _from_callable(options: dict[str, Any], queries: Matrix, rows: Matrix) -> Array:
    """The function gets float64 copies: 1-D arrays, or sparse matrices of one row."""
    function = functools.partial(options["func"], **{key: options[key] for key in options if key != "func"})
    query_list, row_list = (
        list(each.astype(float))
        if isinstance(each, np.ndarray)
        else [each[[i]].astype(float) for i in range(each.shape[0])]
        for each in (queries, rows)
    )
    distances = np.array([[function(query, row) for row in row_list] for query in query_list], np.float64)
    if distances.size != len(query_list) * len(row_list):
        raise ValueError("A callable metric must return one number for two rows.")
    return distances.reshape(len(query_list), len(row_list))


def _as_given(queries: Matrix, rows: Matrix) -> Matrix:
    return queries


def fit_precomputed(rows: Matrix) -> Metric:
    if rows.shape[0] != rows.shape[1]:
        raise ValueError(f"With metric='precomputed', X must be a square matrix, but its shape is {rows.shape}.")
    traits = Traits(precomputed=True)
    return Metric("precomputed", _as_given, None, np.empty(0), {}, check_distances, compiled=False, traits=traits)


def fit_callable(options: dict[str, Any]) -> Metric:
    if hasattr(options.get("func"), "pairwise"):
        distance = functools.partial(_from_pairwise, options["func"])
    elif callable(options.get("func")):
        distance = functools.partial(_from_callable, options)
    else:
        raise ValueError("metric='pyfunc' needs metric_params={'func': a function of two rows}.")
    # A user's function holds the GIL, and may not be thread-safe.
    return Metric("pyfunc", distance, None, np.empty(0), options, compiled=False, traits=Traits(thread_safe=False))


def is_scipy_metric(name: str) -> bool:
    try:
        _cdist(np.eye(2), np.eye(2), name)
    except ValueError:
        return False
    return True


def fit_scipy(name: str, options: dict[str, Any], rows: Matrix) -> Metric:
    distance = functools.partial(_from_scipy, name, options)
    try:
        distance(rows[:1], rows[:1])
    except (TypeError, ValueError) as error:
        raise ValueError(f"SciPy's {name} metric does not accept these metric_params: {', '.join(options)}.") from error
    return Metric(name, distance, None, np.empty(0), options, compiled=False)
