"""The screen for Euclidean distances and inner products: 8-bit dot products."""

from typing import Any

import numpy as np

from stnn.bounds.bound import UNBOUNDED
from stnn.bounds.codes import BLOCK_ROWS, Quantizer
from stnn.bounds.frame import Frame
from stnn.bounds.points import Points
from stnn.core.results import Array
from stnn.engines.base import BuildArguments
from stnn.engines.coefficients import estimate_screen_seconds
from stnn.engines.scan.dot_build import Structure, build
from stnn.engines.scan.dot_collect import collect
from stnn.engines.scan.dot_queries import FIRST_ROUND_BLOCKS, QueryCodes, QueryPoints
from stnn.engines.scan.screen import Batch, BlockRanges, Candidates
from stnn.engines.specs import DOT_SCREEN
from stnn.filters import Filter
from stnn.metrics.base import ROUNDING, Space
from stnn.metrics.dense import get_radius_routine


def _unit_queries(points: Array, frame: Frame) -> tuple[Array, Array]:
    """Scale queries to length 1, in place. Returns the gain and shift from -q·x to -q·(x - center), scaled."""
    with np.errstate(all="ignore"):
        sizes = np.abs(points).max(axis=1)
        points /= sizes[:, None]
        lengths = np.sqrt(np.einsum("ij,ij->i", points, points))
        points /= lengths[:, None]
        center, gains = frame.center * frame.scale, frame.scale / sizes / lengths
        # The last term covers products that underflow in the exact function.
        shifts = np.einsum("ij,j->i", points, center) + 4 * ROUNDING * np.abs(center).sum() + 2.0**-1000 * gains
    unbounded = ~((gains > 2.0**-1000) & (gains < np.inf) & np.isfinite(shifts))
    points[unbounded], gains[unbounded], shifts[unbounded] = 0, 0, UNBOUNDED
    return gains, shifts


class DotScreen:
    def __init__(self, source: BuildArguments, structure: Any = None) -> None:
        assert source.metric.geometry is not None
        self._geometry, self._params = source.metric.geometry, source.metric.params
        self.structure: Structure = build(source) if structure is None else structure
        self.layout, self.radius_routine = self.structure.layout, get_radius_routine(self._geometry, self._params)
        width = self.structure.codes.origins.shape[1]
        self.seconds_per_query = estimate_screen_seconds(DOT_SCREEN, source.metric, len(source.rows), width)

    def _points(self, queries: Array) -> Points:
        return Points.from_rows(self._geometry, self._params, queries, np.arange(len(queries)))

    def find_nearest_cells(self, queries: Array, query_data: Array | None) -> Array:
        """Return each query's cell. With a projection, also write its point and error to `query_data`."""
        assert self.structure.cells is not None
        points, centers = self._points(queries).project(self.structure.projection), self.structure.cells.centers
        if query_data is not None:
            query_data[:, :-1], query_data[:, -1] = points.rows, points.errors
        return centers.assign(*points.multiply(centers.linear))

    def prepare(self, queries: Array, query_data: Array | None = None) -> Batch:
        frame, projection, cells, _, codes, _ = self.structure
        points, products = self._points(queries), self._geometry.space is Space.INNER_PRODUCT
        if products:
            points, projection = Points.from_array(points.to_array()), projection and projection.remove_centering()
            gains, shifts = _unit_queries(points.rows, frame)
        else:
            gains, shifts = np.full(len(queries), frame.scale), np.zeros(len(queries))
        points = (
            points.project(projection)
            if query_data is None
            else Points.from_array(query_data[:, :-1].copy(), query_data[:, -1].copy())
        )
        lower_bounds = None if cells is None else cells.compute_lower_bounds(*points.multiply(cells.centers.linear))
        values = points.rows if points.is_identity() else points.to_array()
        batch = QueryPoints(values, points.errors, products, np.zeros(codes.origins.shape[1]))
        rounder = Quantizer.allocate(codes)
        # Scores of projections are too far below the distances to estimate a radius from.
        first_round_rows = FIRST_ROUND_BLOCKS * BLOCK_ROWS if projection is None else 0
        return Batch(
            gains,
            shifts,
            lower_bounds,
            (batch, (QueryCodes.start(len(queries), codes, rounder), rounder)),
            first_round_rows,
        )

    def collect(self, batch: Batch, ranges: BlockRanges, row_filter: Filter, candidates: Candidates) -> bool:
        queries, workspace = batch.prepared
        return collect(self.structure.codes, self.layout.order, queries, workspace, ranges, row_filter, candidates)
