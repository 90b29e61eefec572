"""Dimensionality reduction: the leading principal components, plus the residual's norm as one more coordinate.

This increases no distance and decreases no inner product, so a bound on the projections holds for the points.
docs/internals/bound.md accounts for the rounding.
"""

import math
from typing import NamedTuple

import numpy as np

from stnn.bounds.frame import Frame
from stnn.bounds.linear import LinearMap
from stnn.core.results import Array
from stnn.metrics.dense import RowRoutine

_UNIT_ROUNDOFF = 2.0**-24
# Added under the residual's square root, so that the rounding error of a residual near zero is not amplified.
SOFTENING = 2.0**-6


def rotate_axes(axes: Array) -> Array:
    """Rotate within the subspace, by a Hartley transform, so that every coordinate uses all the levels of a code."""
    spectrum = np.fft.fft(axes, norm="ortho")
    return spectrum.real - spectrum.imag


class Projection(NamedTuple):
    linear: LinearMap  # its last column is zero, and reserved for the residual
    softening: float

    @classmethod
    def from_axes(cls, axes: Array, frame: Frame, softening: float) -> "Projection":
        return cls(LinearMap.from_matrix(frame, np.column_stack([rotate_axes(axes), np.zeros(len(axes))])), softening)

    def remove_centering(self) -> "Projection":
        return self._replace(linear=self.linear._replace(center=np.zeros_like(self.linear.center), scale=1.0))

    def apply(self, embed: RowRoutine, rows: Array, threads: int = 1) -> tuple[Array, Array]:
        """Return the float32 projections, and a bound on the error of each."""
        points, squares = self.linear.apply(embed, rows, threads)
        width, columns = self.linear.panels.shape[1], self.linear.columns
        product_error = 1.01 * _UNIT_ROUNDOFF * math.sqrt(columns) * (width + 4)
        unbounded = squares == np.inf
        squares[unbounded] = 0
        residuals = squares - np.einsum("ij,ij->i", points, points)
        uncertainty = (2 * product_error + product_error**2 + 2 * _UNIT_ROUNDOFF * columns) * squares
        lower, upper = (
            np.sqrt(np.maximum(residuals + shift, 0) + self.softening) for shift in (-uncertainty, uncertainty)
        )
        points[:, -1] = (lower + upper) / 2
        errors = np.hypot(product_error * np.sqrt(squares), (upper - lower) / 2) + _UNIT_ROUNDOFF * upper
        errors[unbounded] = np.inf
        return points, errors
