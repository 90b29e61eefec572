"""Validation of scikit-learn's and cuML's constructor parameters, and their translation for `Index`."""

import numbers
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np

from stnn.metrics.table import canonical_name

# Algorithms of other libraries, which all map to "auto".
_AUTO_ALIASES = ("ball_tree", "rbc", "ivfflat", "ivfpq")
# These tune cuML's indexes and batches, which have no counterpart here.
_CUML_TUNING = {"nlist", "nprobe", "M", "n_bits", "usePrecomputedTables", "batch_size_index", "batch_size_query"}
_NAMED_POWERS = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


def is_number(value: object, kind: type = numbers.Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def check_count(name: str, value: Any) -> None:
    if not is_number(value, numbers.Integral) or value < 1:
        raise ValueError(f"{name} must be an integer of at least 1, not {value!r}.")


def check_radius(radius: Any, metric_name: str) -> None:
    minimum = -np.inf if metric_name == "inner_product" else 0
    if not (is_number(radius) and radius >= minimum):
        raise ValueError(f"radius must be a number of at least {minimum}, not {radius!r}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if np.ndim(value) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def get_effective_metric(metric: Any, p: Any, metric_params: Any) -> tuple[Any, dict[str, Any]]:
    """The metric and its options, as scikit-learn's fitted attributes give them."""
    if metric_params is not None and not isinstance(metric_params, dict):
        raise ValueError(f"metric_params must be a dict or None, not {metric_params!r}.")
    params = dict(metric_params or {})
    if "p" in params and p is not None and p != params["p"]:
        warnings.warn(f"metric_params has its own p, so the parameter p={p} is ignored.", SyntaxWarning, stacklevel=4)
    if p is not None and not (is_number(p) and p > 0):
        raise ValueError(f"p must be a number above 0, not {p!r}.")
    if canonical_name(metric) != "minkowski":
        return metric, params
    power, scales = params.pop("p", 2 if p is None else p), params.pop("w", None)
    if scales is None and is_number(power) and power in _NAMED_POWERS:
        return _NAMED_POWERS[power], params
    return "minkowski", {**params, "p": power, "w": scales}


def get_engine_options(algorithm: Any, algo_params: Any, lacks_tree_support: bool) -> dict[str, Any]:
    """Return `Index`'s `algorithm` and `algo_params`. With `lacks_tree_support`, "kd_tree" maps to "auto"."""
    if algo_params is not None and not isinstance(algo_params, dict):
        raise ValueError(f"algo_params must be a dict or None, not {algo_params!r}.")
    params = {name: value for name, value in (algo_params or {}).items() if name not in _CUML_TUNING}
    automatic = algorithm in _AUTO_ALIASES or (lacks_tree_support and algorithm == "kd_tree")
    return {"algorithm": "auto" if automatic else algorithm, "algo_params": params}
