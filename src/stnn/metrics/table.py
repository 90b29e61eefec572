"""Every metric by name."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stnn.core.results import Array, Matrix
from stnn.metrics import angular, distributions, domains, euclidean, haversine, minkowski, plain, ratios
from stnn.metrics.base import SMALLEST_NORMAL, BitBound, Geometry, Metric, Norm, TermBound, Traits, ZeroNorm
from stnn.metrics.estimates import estimate, invert_covariance
from stnn.metrics.mahalanobis import fit_mahalanobis


class _Entry(NamedTuple):
    """A metric that has no options."""

    distance: Callable[..., float]
    geometry: Geometry | None
    traits: Traits
    cost: float = 1.0
    check: Callable[[Matrix, str], None] | None = None
    params: tuple[float, ...] = ()


def _convert_chord_to_arc(chord: Array) -> Array:
    return np.where(chord < 2, 2 * np.arcsin(np.minimum(chord / 2, 1)), np.inf)


_WHITENED = Traits(from_euclidean=np.positive)
_ANGULAR = Traits(from_euclidean=lambda length: length**2 / 2, zero_norm=ZeroNorm.ZERO_ROWS)
_FIXED = {
    "euclidean": _Entry(euclidean.euclidean, euclidean.EUCLIDEAN, Traits(Norm.EQUAL, np.positive)),
    "sqeuclidean": _Entry(euclidean.sqeuclidean, euclidean.SQEUCLIDEAN, Traits(Norm.SQUARED, np.square)),
    "manhattan": _Entry(minkowski.manhattan, minkowski.MANHATTAN, Traits(Norm.EQUAL)),
    "chebyshev": _Entry(minkowski.chebyshev, minkowski.CHEBYSHEV, Traits(Norm.EQUAL)),
    "cosine": _Entry(angular.cosine, angular.COSINE, _ANGULAR, cost=1.3),
    "correlation": _Entry(
        angular.correlation, angular.CORRELATION, _ANGULAR._replace(zero_norm=ZeroNorm.CONSTANT_ROWS), cost=3.5
    ),
    "inner_product": _Entry(angular.inner_product, angular.INNER_PRODUCT, Traits(signed=True)),
    "canberra": _Entry(ratios.canberra, None, Traits(term_bound=TermBound.RATIO), cost=4),
    "braycurtis": _Entry(ratios.braycurtis, None, Traits(term_bound=TermBound.RATIO_OF_SUMS), cost=2),
    "hamming": _Entry(ratios.hamming, None, Traits(bit_bound=BitBound.HAMMING, term_bound=TermBound.MISMATCH)),
    "jaccard": _Entry(ratios.jaccard, ratios.JACCARD, Traits(bit_bound=BitBound.JACCARD), cost=2),
    "jensenshannon": _Entry(
        distributions.jensenshannon,
        distributions.JENSENSHANNON,
        Traits(term_bound=TermBound.DIVERGENCE),
        cost=25,
        check=domains.check_distributions,
    ),
    "hellinger": _Entry(
        distributions.hellinger,
        distributions.HELLINGER,
        Traits(from_euclidean=lambda length: length / np.sqrt(2)),
        cost=4.5,
        check=domains.check_distributions,
    ),
    "haversine": _Entry(
        haversine.haversine,
        haversine.HAVERSINE,
        Traits(from_euclidean=_convert_chord_to_arc),
        cost=10,
        check=domains.check_radians,
        params=haversine.IN_RADIANS,
    ),
    "haversine_km": _Entry(
        haversine.haversine,
        haversine.HAVERSINE,
        Traits(from_euclidean=lambda length: haversine.EARTH_RADIUS_KM * _convert_chord_to_arc(length)),
        cost=10,
        check=domains.check_degrees,
        params=haversine.IN_DEGREES,
    ),
}
METRIC_NAMES = (*_FIXED, "minkowski", "seuclidean", "mahalanobis")
EUCLIDEAN_METRIC_NAMES = (*(name for name in _FIXED if _FIXED[name].traits.from_euclidean), "seuclidean", "mahalanobis")
# Above this exponent, Chebyshev distance is the tighter bound, and powers overflow float32.
_MAX_TERM_EXPONENT = 12

# From scikit-learn, cuML and SciPy.
_OTHER_NAMES = {
    "euclidean": "l2 euclid eu e",
    "sqeuclidean": "sqeuclid sqe",
    "manhattan": "l1 cityblock taxicab cblock cb c",
    "chebyshev": "linf infinity chebychev cheby cheb ch",
    "minkowski": "lp p pnorm mi m",
    "cosine": "cos",
    "correlation": "co",
    "hamming": "matching hamm ha h",
    "jaccard": "jacc ja j",
    "jensenshannon": "js",
    "seuclidean": "se s",
    "mahalanobis": "mahal mah",
}
_ALIASES = {alias: name for name, aliases in _OTHER_NAMES.items() for alias in aliases.split()}
_EXPONENTS = {"manhattan": 1.0, "euclidean": 2.0, "chebyshev": math.inf}


def canonical_name(metric: Any) -> str:
    """The name behind an alias, or "pyfunc" for a callable. Unknown names pass unchanged."""
    if callable(metric) or hasattr(metric, "pairwise"):
        return "pyfunc"
    if not isinstance(metric, str):
        raise TypeError(f"metric must be a name or a function of two rows, not {metric!r}.")
    return _ALIASES.get(metric.lower(), metric.lower())


def needs_estimate(metric: Any, metric_params: dict[str, Any] | None) -> bool:
    """Whether the metric's distances depend on the training rows."""
    has_option = any((metric_params or {}).get(key) is not None for key in ("V", "VI"))
    return canonical_name(metric) in ("seuclidean", "mahalanobis") and not has_option


def _read_array(key: str, value: Any, shape: tuple[int, ...]) -> Array:
    values = np.asarray(value)
    if values.dtype.kind not in "biuf" or np.ma.is_masked(value) or not np.isfinite(values).all():
        raise ValueError(f"metric_params[{key!r}] must hold finite real numbers.")
    if values.shape != shape:
        raise ValueError(f"metric_params[{key!r}] must have shape {shape} to match X, not {values.shape}.")
    return values.astype(np.float64)


def _read_options(name: str, options: dict[str, Any], shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    if unknown := [key for key in options if key not in shapes]:
        raise ValueError(f"The {name} metric has no parameter {unknown[0]!r}.")
    arrays = {key: _read_array(key, value, shapes[key]) for key, value in options.items()}
    return {key: value if value.ndim else abs(float(value)) for key, value in arrays.items()}


def _fit_norm(p: Any, options: dict[str, Any], rows: Matrix) -> Metric:
    if not isinstance(p, numbers.Real) or isinstance(p, bool) or not float(p) > 0:
        raise ValueError(f"p must be a number above 0, not {p!r}.")
    name = next((name for name, exponent in _EXPONENTS.items() if exponent == p), "minkowski")
    options = _read_options(name, options, {"w": rows.shape[1:], "center": rows.shape[1:], "spread": ()})
    if "w" not in options and name in _FIXED:
        return _fit_fixed(name, {}, rows)
    if "w" in options and (options["w"] < 0).any():
        raise ValueError(f"The weights w must not be negative, but that of column {options['w'].argmin()} is.")
    exponent = {"p": float(p)} if name == "minkowski" else {}
    metric = minkowski.fit_minkowski(name, float(p), options.get("w"), exponent | options, rows)
    if name in _FIXED:
        return dataclasses.replace(metric, traits=_FIXED[name].traits._replace(norm=None))
    term_bound = TermBound.POWER if float(p) <= _MAX_TERM_EXPONENT else None
    return dataclasses.replace(metric, traits=Traits(term_bound=term_bound))


def _fit_seuclidean(options: dict[str, Any], rows: Matrix) -> Metric:
    options = _read_options("seuclidean", options, {"V": rows.shape[1:], "center": rows.shape[1:], "spread": ()})
    if (options["V"] < SMALLEST_NORMAL).any():
        raise ValueError(f"Each variance in V must be positive, but that of column {options['V'].argmin()} is not.")
    return minkowski.fit_minkowski("seuclidean", 2.0, 1 / options["V"], options, rows)


def _fit_mahalanobis(options: dict[str, Any], rows: Matrix) -> Metric:
    square = rows.shape[1:] * 2
    options = _read_options("mahalanobis", options, {"V": square, "VI": square, "center": square[1:], "spread": ()})
    covariance = options.pop("V", None)
    if "VI" not in options:
        options["VI"] = _read_array("VI", invert_covariance(covariance, "The covariance V"), square)
    return fit_mahalanobis(options, rows)


def _fit_fixed(name: str, options: dict[str, Any], rows: Matrix) -> Metric:
    if "w" in options and plain.is_scipy_metric(name):
        return plain.fit_scipy(name, _read_options(name, options, {"w": rows.shape[1:]}), rows)
    _read_options(name, options, {})
    return _get_fixed(name)


@functools.cache
def _get_fixed(name: str) -> Metric:
    distance, geometry, traits, cost, check, params = _FIXED[name]
    return Metric(name, distance, geometry, np.array(params, np.float64), {}, check, cost=cost, traits=traits)


def fit_metric(metric: Any, p: float | None, metric_params: dict[str, Any] | None, rows: Matrix) -> Metric:
    """The metric that a user's options name, with whatever it estimates from `rows`."""
    name, options = canonical_name(metric), dict(metric_params or {})
    if name == "pyfunc":
        return plain.fit_callable(options if isinstance(metric, str) else options | {"func": metric})
    if name in _FIXED and p is None and not options:
        return _get_fixed(name)
    options = {key: value for key, value in options.items() if value is not None}
    p = options.pop("p", p)
    if name == "minkowski":
        return _fit_norm(2 if p is None else p, options, rows)
    if p not in (None, 2, _EXPONENTS.get(name)):
        raise ValueError(f"p={p!r} is the Minkowski exponent, but the metric is {metric!r}. Pass metric='minkowski'.")
    if name in _EXPONENTS:
        return _fit_norm(_EXPONENTS[name], options, rows)
    if name in _FIXED:
        return _fit_fixed(name, options, rows)
    if name in ("seuclidean", "mahalanobis"):
        if name == "mahalanobis" and not isinstance(rows, np.ndarray):
            raise ValueError("mahalanobis mixes all the columns, so it needs dense rows. Pass X.toarray().")
        options |= estimate(name, rows) if needs_estimate(name, options) else {}
        fit = _fit_seuclidean if name == "seuclidean" else _fit_mahalanobis
        return dataclasses.replace(fit(options, rows), traits=_WHITENED)
    if name == "precomputed":
        _read_options(name, options, {})
        return plain.fit_precomputed(rows)
    if name == "nan_euclidean":
        raise ValueError("nan_euclidean is not supported, since rows may not hold NaN. Impute, and use euclidean.")
    if plain.is_scipy_metric(name):
        return plain.fit_scipy(name, options, rows)
    raise ValueError(f"Unknown metric {metric!r}. Choose from {', '.join(METRIC_NAMES)}, or SciPy's other metrics.")
