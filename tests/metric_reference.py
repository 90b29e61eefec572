"""Every metric as a direct float64 formula, written apart from the product's code.

`reference(name, **options)` gives a function of (query, rows) for `tests.reference.distance_matrix`.
"""

import functools
from typing import NamedTuple

import numpy as np

from tests.reference import cosine, distance_matrix, euclidean, sqeuclidean


def _ratio(top, bottom):
    with np.errstate(divide="ignore"):
        return np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=top != 0)


def minkowski(q, X, p=2, w=None):
    w = np.ones(X.shape[1]) if w is None else np.asarray(w, float)
    differences = np.abs(X - q) * (w > 0)
    largest = differences.max(axis=1)
    if p == np.inf:
        return largest
    unit = largest if p > 20 else 2.0 ** (np.frexp(largest)[1] - 1)
    return (w * _ratio(differences, unit[:, None]) ** p).sum(axis=1) ** (1 / p) * unit


def correlation(q, X):
    rows = np.vstack([q, X])
    rows = rows - np.median(rows, axis=1, keepdims=True)
    rows = rows - rows.mean(axis=1, keepdims=True)
    return cosine(rows[0], rows[1:])


def _between_distributions(q, X, squared, farthest):
    rows = np.vstack([q, X])
    totals = rows.sum(axis=1)
    shares = _ratio(rows, totals[:, None])
    distances = np.sqrt(np.maximum(squared(shares[0], shares[1:]), 0))
    disjoint = ~((q > 0) & (X > 0)).any(axis=1)
    return np.where(disjoint, np.where((totals[0] == 0) & (totals[1:] == 0), 0.0, farthest), distances)


def hellinger(q, X):
    return _between_distributions(q, X, lambda a, b: sqeuclidean(np.sqrt(a), np.sqrt(b)) / 2, 1.0)


def jensenshannon(q, X):
    def divergence(a, b):
        tilt = _ratio(a - b, a + b)
        up, down = (np.log1p(np.where(each > -1, each, 0)) * (1 + each) for each in (tilt, -tilt))
        return ((a + b) * (up + down)).sum(axis=1) / 4

    return _between_distributions(q, X, divergence, np.sqrt(np.log(2)))


def haversine(q, X):
    """By the arctangent form, which shares no step with the haversine formula."""
    a, b, gap = q[0], X[:, 0], X[:, 1] - q[1]
    across = np.hypot(np.cos(b) * np.sin(gap), np.cos(a) * np.sin(b) - np.sin(a) * np.cos(b) * np.cos(gap))
    return np.arctan2(across, np.sin(a) * np.sin(b) + np.cos(a) * np.cos(b) * np.cos(gap))


FORMULAS = {
    "euclidean": lambda q, X, w=None: euclidean(q, X) if w is None else minkowski(q, X, 2, w),
    "sqeuclidean": sqeuclidean,
    "manhattan": functools.partial(minkowski, p=1),
    "chebyshev": functools.partial(minkowski, p=np.inf),
    "minkowski": minkowski,
    "cosine": cosine,
    "correlation": correlation,
    "inner_product": lambda q, X: 0.0 - (X * q).sum(axis=1),
    "canberra": lambda q, X: _ratio(np.abs(X - q), np.abs(X) + np.abs(q)).sum(axis=1),
    "braycurtis": lambda q, X: _ratio(np.abs(X - q).sum(axis=1), np.abs(X + q).sum(axis=1)),
    "jensenshannon": jensenshannon,
    "hellinger": hellinger,
    "hamming": lambda q, X: (q != X).mean(axis=1),
    "jaccard": lambda q, X: _ratio(((X != 0) ^ (q != 0)).sum(axis=1), ((X != 0) | (q != 0)).sum(axis=1)),
    "seuclidean": lambda q, X, V: euclidean(0.0, (X - q) / np.sqrt(V)),
    "mahalanobis": lambda q, X, VI: np.sqrt((((X - q) @ VI) * (X - q)).sum(axis=1)),
    "haversine": haversine,
    "haversine_km": lambda q, X: 6371.0088 * haversine(np.radians(q), np.radians(X)),
}


def reference(name, **options):
    return functools.partial(FORMULAS[name], **options)


class Case(NamedTuple):
    """A metric with its options, and the values that it is defined on."""

    metric: str
    p: float | None = None
    weighted: bool = False
    values: str = "signed"  # or "non-negative", "radians", "degrees"
    atol: float = 0.0  # for formulas that cancel

    def __str__(self):
        return f"{self.metric}{'' if self.p is None else self.p}{'-weighted' * self.weighted}"

    def options(self, width):
        """Keyword arguments for `Index`."""
        weights = {"w": (np.arange(width) * 7 + 3) % 5 / 2} if self.weighted else None
        return {"metric": self.metric, "p": self.p, "metric_params": weights}

    def rows(self, count, width, seed=0, zeros=0.3):
        rng = np.random.default_rng(seed)
        if self.values in ("radians", "degrees"):
            return rng.uniform(-1, 1, (count, 2)) * [0.5, 1] * (np.pi if self.values == "radians" else 180)
        values = rng.standard_normal((count, width)) * (rng.random((count, width)) >= zeros)
        return np.abs(values) if self.values == "non-negative" else values

    def matrix(self, X, Q=None):
        """The reference distances, for dense X and Q."""
        X = np.asarray(X, np.float64)
        options = (self.options(X.shape[1])["metric_params"] or {}) | ({} if self.p is None else {"p": self.p})
        if self.metric == "seuclidean":
            options["V"] = (X - X[0]).var(axis=0, ddof=1)
        if self.metric == "mahalanobis":
            options["VI"] = np.linalg.inv(np.atleast_2d(np.cov((X - X[0]).T)))
        return distance_matrix(X, Q, reference(self.metric, **options))


CASES = [
    Case("euclidean"),
    Case("sqeuclidean"),
    Case("manhattan"),
    Case("chebyshev"),
    *(Case("minkowski", p) for p in (0.5, 0.7, 1.5, 3, 4, 200)),
    *(Case("minkowski", p, weighted=True) for p in (0.7, 1, 2, 3, np.inf)),
    Case("cosine", atol=1e-15),
    Case("correlation", atol=1e-15),
    Case("inner_product", atol=1e-13),
    Case("canberra"),
    Case("braycurtis", values="non-negative"),
    Case("jensenshannon", values="non-negative", atol=1e-15),
    Case("hellinger", values="non-negative", atol=1e-15),
    Case("hamming"),
    Case("jaccard"),
    Case("seuclidean"),
    Case("mahalanobis"),
    Case("haversine", values="radians", atol=1e-15),
    Case("haversine_km", values="degrees", atol=1e-11),
]
