"""Rows as points of the metric's space, stored by column."""

from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.core.threads import parallel_map, split_range
from stnn.metrics.base import LARGEST_FLOAT, Geometry
from stnn.metrics.dense import points_of
from stnn.metrics.euclidean import as_given

# Kernels read this many points at a time, so each column is padded with this many infinities.
POINTS_PER_STEP = 32

_VALUES_PER_TASK = 1 << 16
_MIN_VALUES_PER_THREAD = 1 << 18
_SAFE_EXPONENT = 300
_GROUP_SPACING = 2.0**900


class Points(NamedTuple):
    columns: Array  # (coordinates, points and padding), finite
    rows: Array  # the row index of each point


def allocate_columns(width: int, count: int) -> Array:
    # An odd number of cache lines per column avoids cache set conflicts between columns.
    columns = np.empty((width, 8 * ((count + POINTS_PER_STEP + 7) // 8 | 1)))
    columns[:, count:] = np.inf
    return columns


class Embedding(NamedTuple):
    """A metric's embedding, times a power of two that keeps the squares of typical points in range."""

    geometry: Geometry
    params: Array
    scale: float = 1.0

    @property
    def is_identity(self) -> bool:
        return self.geometry.embed is as_given and self.scale == 1

    def fit_scale(self, rows: Array) -> "Embedding":
        magnitudes = np.abs(self.transform(rows[:: len(rows) // 32 + 1]))
        magnitudes = np.sort(magnitudes[magnitudes > 0])
        exponent = int(np.frexp(magnitudes[len(magnitudes) // 2])[1]) if len(magnitudes) else 0
        return self._replace(scale=2.0 ** min(-exponent, 1000)) if abs(exponent) > _SAFE_EXPONENT else self

    def transform(self, rows: Array) -> Array:
        """Return one point per row. Clamping increases no distance, and keeps differences from being NaN."""
        if self.is_identity:
            return rows.astype(np.float64, copy=False)
        points = points_of(self.geometry, self.params, np.ascontiguousarray(rows))
        with np.errstate(over="ignore", under="ignore"):
            return np.clip(points if self.scale == 1 else points * self.scale, -LARGEST_FLOAT, LARGEST_FLOAT, points)

    def create_points(
        self, rows: Array, threads: int, row_indices: Array | None = None, groups: Array | None = None
    ) -> Points:
        """Embed all rows, or those of `row_indices`. The result takes ownership of that array.

        With `groups`, one per row, an extra last coordinate separates the groups by a large distance.
        """
        count, width = len(rows if row_indices is None else row_indices), self.geometry.point_width or rows.shape[1]
        columns = allocate_columns(width + (groups is not None), count)

        def fill(span: slice) -> None:
            columns[:width, span] = self.transform(
                rows[span] if row_indices is None else rows.take(row_indices[span], axis=0)
            ).T
            if groups is not None:
                columns[width, span] = groups[span if row_indices is None else row_indices[span]] * _GROUP_SPACING

        threads = min(threads, columns.size * (1 if self.is_identity else 16) // _MIN_VALUES_PER_THREAD)
        parallel_map(fill, split_range(count, max(8, _VALUES_PER_TASK // width)), threads)
        return Points(columns, np.arange(count) if row_indices is None else row_indices)
