"""The ball around the training rows, its rings, and the radius that each ring's queries search."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.core.threads import parallel_map, split_range
from stnn.metrics.base import Metric
from stnn.metrics.dense import points_of
from stnn.stnnfr.geometry import radius

_BLOCK_VALUES = 1 << 17
_SOLVER_CHUNK_SIZE = 1 << 14


def _map_points[Result](function: Callable[[Array], Result], metric: Metric, rows: Array, threads: int) -> list[Result]:
    """Apply a function to the Euclidean points of each block of rows."""

    def apply(block: slice) -> Result:
        assert metric.geometry is not None
        with np.errstate(all="ignore"):
            return function(points_of(metric.geometry, metric.params, np.ascontiguousarray(rows[block])))

    return parallel_map(apply, split_range(len(rows), _BLOCK_VALUES // rows.shape[1]), threads)


def _compute_lengths(centroid: Array, metric: Metric, rows: Array, threads: int) -> Array:
    def from_centroid(points: Array) -> Array:
        points -= centroid
        return np.sqrt(np.einsum("ij,ij->i", points, points))

    return np.concatenate(_map_points(from_centroid, metric, rows, threads))


def ring_edges(offsets: Array, rings: int, width: int) -> Array:
    """The outer edge of each query's ring, of `rings` with equal volumes. A query outside the ball is its own group."""
    with np.errstate(under="ignore"):
        ring = np.maximum(np.ceil(rings * np.minimum(offsets, 1) ** width), 1)
    return np.where(offsets <= 1, (ring / rings) ** (1 / width), offsets)


class Ball(NamedTuple):
    """The smallest ball around the centroid that holds every row."""

    centroid: Array
    radius: float

    @classmethod
    def around(cls, metric: Metric, rows: Array, threads: int) -> "Ball":
        with np.errstate(all="ignore"):
            centroid = np.sum(_map_points(lambda points: points.sum(axis=0), metric, rows, threads), axis=0) / len(rows)
        return cls(centroid, float(_compute_lengths(centroid, metric, rows, threads).max()))

    def offsets(self, metric: Metric, queries: Array, threads: int) -> Array:
        """Each query's d / r. It is not finite if the rows all coincide, or if their squares are beyond float64."""
        with np.errstate(all="ignore"):
            return _compute_lengths(self.centroid, metric, queries, threads) / (
                self.radius if self.radius < np.inf else np.nan
            )

    def search_lengths(self, offsets: Array, tau: float) -> Array:
        """The Euclidean radius for each offset, solved once for each that differs; `inf` takes every row."""
        lengths = np.full(len(offsets), np.inf)
        # At a fraction of 1 the radius is d + r, which rounding could leave short of the farthest row.
        if tau < 1 and (is_finite := np.isfinite(offsets)).any():
            distinct, inverse = np.unique(offsets[is_finite], return_inverse=True)
            blocks = split_range(len(distinct), _SOLVER_CHUNK_SIZE)
            ratios = np.concatenate([radius(len(self.centroid), distinct[block], tau) for block in blocks])
            lengths[is_finite] = self.radius * ratios[inverse]
        return lengths
