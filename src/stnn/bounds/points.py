"""The points that the screen quantizes: a metric's embedding of selected rows, optionally projected."""

from typing import NamedTuple

import numpy as np

from stnn.bounds.linear import LinearMap
from stnn.bounds.projection import Projection
from stnn.core.results import Array
from stnn.metrics.base import Geometry
from stnn.metrics.dense import RowRoutine, get_embedding_routine, points_of
from stnn.metrics.euclidean import EUCLIDEAN, as_given

_NO_PARAMS = np.empty(0)


class Points(NamedTuple):
    """Selected rows of an array, and their embedding."""

    geometry: Geometry
    params: Array
    rows: Array
    indices: Array
    errors: Array  # for each selected row, a bound on the distance from its point to the exact one

    @classmethod
    def from_rows(cls, geometry: Geometry, params: Array, rows: Array, indices: Array) -> "Points":
        return cls(geometry, params, rows, indices, np.zeros(len(indices)))

    @classmethod
    def from_array(cls, points: Array, errors: Array | None = None) -> "Points":
        errors = np.zeros(len(points)) if errors is None else errors
        return cls(EUCLIDEAN, _NO_PARAMS, points, np.arange(len(points)), errors)

    def get_embedder(self) -> RowRoutine:
        return get_embedding_routine(self.geometry, self.params, self.rows)

    def is_identity(self) -> bool:
        """Return whether `rows` equals `to_array()` when all rows are selected in order."""
        return self.geometry.embed is as_given and self.rows.dtype == np.float64

    def to_array(self) -> Array:
        """Return the points as a new float64 array."""
        return points_of(self.geometry, self.params, self.rows, self.indices)

    def project(self, projection: Projection | None, threads: int = 1) -> "Points":
        return (
            self
            if projection is None
            else Points.from_array(*projection.apply(self.get_embedder(), self.indices, threads))
        )

    def multiply(self, linear: LinearMap, threads: int = 1) -> tuple[Array, Array, Array]:
        """Return the products with `linear`, the squared norms and the errors."""
        return *linear.apply(self.get_embedder(), self.indices, threads), self.errors
