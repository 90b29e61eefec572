"""Building the dot-product screen: project the rows, assign them to cells, and code them."""

import functools
from typing import NamedTuple

import numpy as np

from stnn.bounds.cells import Cells, Centers, Extents
from stnn.bounds.codes import BLOCK_ROWS, Codes, Slots, encode
from stnn.bounds.duplicates import find_excess_duplicates
from stnn.bounds.frame import Frame
from stnn.bounds.layout import Layout, create_layout
from stnn.bounds.points import Points
from stnn.bounds.projection import Projection
from stnn.core.results import WORKING_BYTES, Array
from stnn.core.threads import parallel_map, raise_if_cancelled, split_evenly, split_range
from stnn.engines.base import BuildArguments
from stnn.engines.scan.dot_plan import CodePlan, fit_code_plan
from stnn.metrics.base import Space

_VALUES_PER_TASK = 1 << 19


class Structure(NamedTuple):
    frame: Frame
    projection: Projection | None
    cells: Cells | None
    layout: Layout
    codes: Codes
    planned_queries: int


class _RowPoints:
    """The points of any rows. Projections that are needed twice are kept, if they fit."""

    def __init__(self, source: BuildArguments, plan: CodePlan) -> None:
        self._source, self._projection = source, plan.projection
        self._kept: tuple[Array, Array] | None = None
        rows, width = len(source.rows), len(plan.code_frame.center)
        if plan.projection is not None and plan.centers is not None and rows * (4 * width + 8) <= WORKING_BYTES:
            points, errors = np.empty((rows, width), np.float32), np.empty(rows)

            def keep(span: slice) -> None:
                projected = self.take(np.arange(span.start, span.stop))
                points[span], errors[span] = projected.rows, projected.errors

            parallel_map(keep, split_range(rows, _VALUES_PER_TASK // len(plan.frame.center)), source.threads)
            self._kept = points, errors

    def take(self, chosen: Array) -> Points:
        if self._kept is not None:
            return Points.from_array(self._kept[0][:0])._replace(
                rows=self._kept[0], indices=chosen, errors=self._kept[1][chosen]
            )
        metric = self._source.metric
        assert metric.geometry is not None
        return Points.from_rows(metric.geometry, metric.params, self._source.rows, chosen).project(self._projection)


def _assign_rows(source: BuildArguments, points: _RowPoints, centers: Centers) -> tuple[Array, Cells]:
    row_cells = np.empty(len(source.rows), np.int16)

    def assign(row_range: slice) -> Extents:
        extents, numbers = centers.create_empty_extents(), range(len(row_cells))[row_range]
        for span in split_range(len(numbers), _VALUES_PER_TASK // (len(centers.half_squares) + source.rows.shape[1])):
            raise_if_cancelled()
            chosen = np.arange(numbers[span].start, numbers[span].stop)
            row_cells[chosen] = centers.assign(*points.take(chosen).multiply(centers.linear), extents)
        return extents

    extents_list = parallel_map(assign, split_evenly(len(row_cells), len(row_cells), source.threads), source.threads)
    return row_cells, Cells.from_extents(centers, functools.reduce(Extents.merge, extents_list))


def build(source: BuildArguments) -> Structure:
    assert source.metric.geometry is not None
    plan = source.spec.code_plan or fit_code_plan(source, source.spec.code_options)
    products = source.metric.geometry.space is Space.INNER_PRODUCT
    points, (center, scale) = _RowPoints(source, plan), plan.code_frame
    row_cells, cells = (None, None) if plan.centers is None else _assign_rows(source, points, plan.centers)
    cell_count = 1 if plan.centers is None else len(plan.centers.points)
    layout = create_layout(
        len(source.rows), BLOCK_ROWS, row_cells, cell_count, find_excess_duplicates(source.rows, source.k)
    )
    origins, block_origins = center[None], np.zeros(layout.cell_starts[-1], np.int64)
    if plan.centers is not None and plan.own_origins:
        origins = center + plan.centers.points / scale
        block_origins = np.repeat(np.arange(cell_count), np.diff(layout.cell_starts))
    codes = Codes.empty(len(block_origins), len(center), origins, scale, products=products)

    def code(span: slice) -> None:
        rows = layout.order[span.start * BLOCK_ROWS : span.stop * BLOCK_ROWS]
        taken = points.take(np.maximum(rows, 0))
        slots = Slots(span.start, np.where(rows < 0, -1, taken.indices), block_origins[span], taken.errors)
        encode(taken.get_embedder(), slots, codes, products=products)

    size = _VALUES_PER_TASK // (BLOCK_ROWS * (len(plan.frame.center) + 32))
    parallel_map(code, split_range(len(block_origins), size), source.threads)
    return Structure(plan.frame, plan.projection, cells, layout, codes, source.queries)
