"""Twins of the geometries' `embed`, which turn float64 rows into points."""

import functools
import math
from collections.abc import Callable

import torch

from stnn.engines.gpu.rows import upload
from stnn.metrics import angular, distributions, euclidean, haversine, mahalanobis, minkowski, ratios
from stnn.metrics.base import LARGEST_FLOAT, SMALLEST_NORMAL, Metric

type Embed = Callable[[torch.Tensor], torch.Tensor]


def as_given(rows: torch.Tensor) -> torch.Tensor:
    return rows


def _divided(rows: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
    return rows / sizes.where(sizes > 0, 1.0)


def peaks(rows: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vector_norm(rows, math.inf, dim=1, keepdim=True)


def _binary_units(sizes: torch.Tensor) -> torch.Tensor:
    """The power of two at or below each size, which divides without rounding."""
    return (sizes.view(torch.int64) & (0x7FF << 52)).view(torch.float64).clamp(min=SMALLEST_NORMAL)


def unit_length(rows: torch.Tensor) -> torch.Tensor:
    rows = _divided(rows, peaks(rows))
    return rows.div_(torch.linalg.vector_norm(rows, dim=1, keepdim=True).clamp_(min=1))


def _centered_unit_length(rows: torch.Tensor) -> torch.Tensor:
    rows = rows / _binary_units(peaks(rows))
    rows = rows - rows[:, :1]
    return unit_length(rows - rows.mean(dim=1, keepdim=True))


def _unit_roots(rows: torch.Tensor) -> torch.Tensor:
    return unit_length(rows.sqrt())


def _unit_members(rows: torch.Tensor) -> torch.Tensor:
    return unit_length((rows != 0).double())


def _on_unit_sphere(half_turn: float, rows: torch.Tensor) -> torch.Tensor:
    longitude = rows[:, 1] if half_turn == math.pi else rows[:, 1].fmod(2 * half_turn) * (math.pi / half_turn)
    latitude = rows[:, 0].clamp(-half_turn / 2, half_turn / 2) * (math.pi / half_turn)
    return torch.stack([latitude.cos() * longitude.cos(), latitude.cos() * longitude.sin(), latitude.sin()], dim=1)


def _scaled_points(scales: torch.Tensor, center: torch.Tensor, edge: float, rows: torch.Tensor) -> torch.Tensor:
    return (rows - center).clamp_(-LARGEST_FLOAT, LARGEST_FLOAT).mul_(scales).clamp_(-edge, edge)


def _whitened_points(factor: torch.Tensor, center: torch.Tensor, edge: float, rows: torch.Tensor) -> torch.Tensor:
    """A point that overflows comes out as NaN, which no screen rules out."""
    points = (rows - center) @ factor
    directions = unit_length(points)
    return torch.where(torch.linalg.vector_norm(points, dim=1, keepdim=True) <= edge, points, directions * edge)


_PLAIN: dict[Callable[..., None], Embed] = {
    euclidean.as_given: as_given,
    angular.unit_length: unit_length,
    angular.centered_unit_length: _centered_unit_length,
    distributions.unit_roots: _unit_roots,
    ratios.unit_members: _unit_members,
}
_FITTED = {
    minkowski.scaled_point: (_scaled_points, minkowski.point_map),
    mahalanobis.whitened_point: (_whitened_points, mahalanobis.point_map),
}


def create_embedding(metric: Metric, device: torch.device) -> Embed:
    assert metric.geometry is not None
    if metric.geometry is haversine.HAVERSINE:
        return functools.partial(_on_unit_sphere, float(metric.params[0]))
    if metric.geometry.embed in _FITTED:
        embed, get_map = _FITTED[metric.geometry.embed]
        factors, center, edge = get_map(metric)
        return functools.partial(embed, upload(factors, device), upload(center, device), edge)
    return _PLAIN[metric.geometry.embed]
