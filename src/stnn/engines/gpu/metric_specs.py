"""Each metric of the table as the device computes it: its exact function, and the twin of its geometry."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from stnn.core.results import Array
from stnn.engines.gpu.distances import angular, norms, ratios, reaches
from stnn.engines.gpu.distances.haversine import haversine
from stnn.engines.gpu.embeddings import Embed, as_given, create_embedding
from stnn.engines.gpu.rows import upload
from stnn.metrics import mahalanobis
from stnn.metrics.base import ROUNDING, Metric, Space

_MAX_MULTIPLIED_EXPONENT = 32
# A reach reads no more of the metric's `params`.
_REACH_PARAM_COUNT = 4


class ExactFunction(NamedTuple):
    distance: Any  # a Triton function from `distances`
    numbers: Any = None  # this and the next two make the function's `Options`
    weighted: bool = False
    halves: int = 0


class GpuMetric(NamedTuple):
    exact: ExactFunction
    space: Space | None  # None if the metric has no geometry; `embed` and `reach` then change nothing
    embed: Embed
    reach: Any  # a Triton function from `distances.reaches`
    reach_params: torch.Tensor
    screened: bool  # whether products of points bound the distance closely enough for the 8-bit screen
    hashed_power: int | None  # for the screen of sparse rows; see `hashing`
    reordering_error: float  # relative, if the terms of a distance are added in another order


_EXACT_FUNCTIONS = {
    "euclidean": norms.euclidean,
    "sqeuclidean": norms.sqeuclidean,
    "manhattan": norms.manhattan,
    "chebyshev": norms.chebyshev,
    "cosine": angular.cosine,
    "correlation": angular.correlation,
    "inner_product": angular.inner_product,
    "canberra": ratios.canberra,
    "braycurtis": ratios.braycurtis,
    "hamming": ratios.hamming,
    "jaccard": ratios.jaccard,
    "jensenshannon": angular.jensenshannon,
    "hellinger": angular.hellinger,
    "haversine": haversine,
    "haversine_km": haversine,
}
# The squared coordinates of a row's point are proportional to this power of its absolute values.
_HASHED_POWERS = {
    **dict.fromkeys(("euclidean", "sqeuclidean", "cosine", "inner_product"), 2),
    **dict.fromkeys(("hellinger", "jensenshannon"), 1),
    "jaccard": 0,
}


def _get_exponent(metric: Metric) -> float:
    return float(metric.options.get("p", {"manhattan": 1, "chebyshev": math.inf}.get(metric.name, 2)))


def _create_minkowski(metric: Metric) -> ExactFunction:
    p, vectors = _get_exponent(metric), list[Array]()
    weights = 1 / metric.options["V"] if metric.name == "seuclidean" else metric.options.get("w")
    if weights is not None:
        used = (weights > 0).astype(np.float64)
        vectors = [weights, used * weights ** (1 / p), used] if p >= 1 else [weights, used, weights]
    numbers = np.concatenate([[p], *vectors])
    if p <= _MAX_MULTIPLIED_EXPONENT and (2 * p).is_integer():
        return ExactFunction(norms.multiplied_minkowski, numbers, bool(vectors), int(2 * p))
    return ExactFunction(norms.weighted_chebyshev if p == math.inf else norms.minkowski, numbers, bool(vectors))


def _create_mahalanobis(metric: Metric) -> ExactFunction:
    factor = mahalanobis.point_map(metric)[0]
    units = np.ldexp(1.0, np.frexp(np.abs(factor).max(axis=1))[1]) * factor.any(axis=1)
    numbers = np.concatenate([[2], units, units, (factor / np.where(units, units, 1)[:, None]).T.ravel()])
    return ExactFunction(norms.mahalanobis, numbers, weighted=True)


def create_gpu_metric(metric: Metric, device: torch.device, *, sparse: bool) -> GpuMetric:
    hashed_power, geometry, exponent = None, metric.geometry, _get_exponent(metric)
    if metric.name == "mahalanobis":
        exact = _create_mahalanobis(metric)
    elif metric.name in _EXACT_FUNCTIONS and "w" not in metric.options:
        exact = ExactFunction(_EXACT_FUNCTIONS[metric.name], np.append(metric.params, 0.0))
        hashed_power = _HASHED_POWERS.get(metric.name)
    else:
        exact = _create_minkowski(metric)
    if sparse and hashed_power is None:
        geometry = None
    return GpuMetric(
        exact._replace(numbers=upload(exact.numbers, device)),
        geometry and geometry.space,
        create_embedding(metric, device) if geometry else as_given,
        getattr(reaches, geometry.reach.__name__) if geometry else reaches.get_distance,
        upload(np.append(metric.params[:_REACH_PARAM_COUNT], 0.0), device),
        geometry is not None and exponent == 2,
        hashed_power if sparse else None,
        4 * ROUNDING / min(exponent, 1),
    )
