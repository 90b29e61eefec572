"""Whether a large job projects its points and groups them in cells: the CPU's planner, with the GPU's rates."""

import numpy as np
import torch

from stnn.bounds.cells import Centers
from stnn.bounds.frame import Frame
from stnn.bounds.projection import rotate_axes
from stnn.core.results import Array
from stnn.engines.base import BuildArguments
from stnn.engines.gpu.codes import get_code_depth
from stnn.engines.gpu.metric_specs import GpuMetric
from stnn.engines.gpu.points import PointMap
from stnn.engines.gpu.rows import Rows
from stnn.engines.scan.dot_plan import MAX_PLANNED_ROWS, CellTrial, Planner
from stnn.metrics.base import Space
from stnn.metrics.table import fit_metric

# Estimates for an H100. The test at the end of a tile costs as much as _TILE_OVERHEAD more features.
SECONDS_PER_CODE_PRODUCT, _TILE_OVERHEAD = 1.5e-15, 64
_SECONDS_PER_VERIFIED_ROW, _SECONDS_PER_VERIFIED_VALUE = 1.5e-10, 2e-12
_SECONDS_PER_FLOAT64_PRODUCT, _SECONDS_PER_FLOAT64_VALUE = 5e-14, 3e-11
# Cells cost this many times the share that one query needs: a block needs more of them, and rows have own biases.
_CELL_SCAN_FACTOR = 3.0
# Planning runs on the host, so only a longer scan can repay it.
MIN_PLANNED_SECONDS = 0.08
_MIN_PLANNED_ROWS, _MAX_PLANNED_WIDTH = 4096, 4096


def estimate_scan_seconds(row_count: float, width: int) -> float:
    """For one query."""
    return row_count * (get_code_depth(width) + _TILE_OVERHEAD) * SECONDS_PER_CODE_PRODUCT


def is_worth_planning(metric: GpuMetric, shape: tuple[int, int], query_count: int) -> bool:
    fits = shape[0] >= _MIN_PLANNED_ROWS and shape[1] <= _MAX_PLANNED_WIDTH
    is_large = query_count * estimate_scan_seconds(*shape) > MIN_PLANNED_SECONDS
    return fits and is_large and metric.screened and metric.space is Space.EUCLIDEAN


class _GpuPlanner(Planner):
    def _projecting_seconds(self, width: int) -> float:
        per_value = width * _SECONDS_PER_FLOAT64_PRODUCT + _SECONDS_PER_FLOAT64_VALUE
        return (2 * self._rows + self._queries) * self._width * per_value

    def _seconds(self, width: int, passing: float, trial: CellTrial | None, own_origins: bool) -> float:
        if own_origins:  # A block of queries has one code for all cells.
            return np.inf
        verifying = passing * (_SECONDS_PER_VERIFIED_ROW + self._width * _SECONDS_PER_VERIFIED_VALUE)
        build, scanned = self._projecting_seconds(width) if width < self._width else 0.0, 1.0
        if trial is not None:
            per_score = width * _SECONDS_PER_FLOAT64_PRODUCT + _SECONDS_PER_FLOAT64_VALUE
            build = 2 * build + (self._rows + 2 * self._queries) * trial.cells * per_score
            scanned = _CELL_SCAN_FACTOR * trial.scanned
        return build + self._queries * (verifying + estimate_scan_seconds(scanned * self._rows, width))


def plan_points(
    source: BuildArguments, rows: Rows, points: PointMap, shuffled: torch.Tensor
) -> tuple[PointMap, Centers | None]:
    """The points to code, and the centers of their cells in the units of the codes."""
    if not is_worth_planning(points.metric, source.rows.shape, source.queries):
        return points, None
    numbers = shuffled[: min(rows.size, MAX_PLANNED_ROWS)]
    pieces = (points.embed_in_frame(rows.take(each)).float().cpu() for each in numbers.split(2048))
    sample: Array = torch.cat(list(pieces)).numpy()
    source = source._replace(rows=sample, metric=fit_metric("euclidean", None, None, sample))
    planner = _GpuPlanner(source, Frame(np.zeros(points.width), 1.0), rows.size)
    plan = planner.plan()
    if plan.projection is not None:
        points = points.project(rotate_axes(planner.axes[:, : len(plan.code_frame.center) - 1]), plan.code_frame.center)
    return points, plan.centers
