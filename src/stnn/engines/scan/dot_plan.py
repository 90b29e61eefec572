"""Fitting the dot-product screen's projection and cells. The CPU and GPU planners call it to choose them too."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stnn.bounds.axes import compute_principal_axes
from stnn.bounds.cells import CELL_MULTIPLE, Cells, Centers, find_centers
from stnn.bounds.codes import BLOCK_ROWS, TYPICAL_ERROR
from stnn.bounds.frame import Frame, fit_frame
from stnn.bounds.linear import SECONDS_PER_PRODUCT, compute_inner_products
from stnn.bounds.points import Points
from stnn.bounds.profile import PROBE_COUNT, ScanProfile
from stnn.bounds.projection import SOFTENING, Projection
from stnn.core.results import Array
from stnn.core.sampling import sample_rows
from stnn.core.threads import split_range
from stnn.engines import coefficients
from stnn.engines.base import BuildArguments, Probes
from stnn.engines.specs import CodeOptions
from stnn.metrics.base import Space

_FRAME_ROWS, _SURVEY_ROWS = 96, 1536
_WIDTHS = (16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 256, 384, 512)
_MAX_PROJECTED_WIDTH = 2560
# Bounds the memory of a sample.
_MAX_SAMPLED_VALUES, _CHUNK_VALUES = 1 << 23, 1 << 16
# The survey may cost this fraction of the job.
_SURVEY_FRACTION = 1 / 8
_MAX_CELLS, _MIN_CELL_ROWS, _QUERIES_PER_CELL, _SAMPLES_PER_CELL = 512, 384, 40, 12
# The planner reads no more rows than this.
MAX_PLANNED_ROWS = 2 * _SAMPLES_PER_CELL * _MAX_CELLS + PROBE_COUNT
_DEVIATION_FACTOR = 1.5
# Scaled points longer than this count as the center in samples, unless they are common, as a far cluster's are.
_OUTLIER, _COMMON, _MAX_LENGTH = 32, 0.03, 2.0**24


class CodePlan(NamedTuple):
    frame: Frame  # of the embedded points
    projection: Projection | None
    code_frame: Frame  # of the points that are coded, after any projection
    centers: Centers | None
    own_origins: bool = False  # whether each cell's rows, and the queries that scan them, are coded about its center


def _estimate_scan_seconds(rows: int, width: int) -> float:
    """For one query on one core."""
    return rows * coefficients.CODE_PAIR(width)


def _sample_points(source: BuildArguments, skipped: int, count: int) -> Points:
    assert source.metric.geometry is not None
    chosen = sample_rows(len(source.rows), skipped + count)[-count:]
    return Points.from_rows(source.metric.geometry, source.metric.params, source.rows, chosen)


def _scale_inliers(points: Points, frame: Frame) -> Array:
    """The points in the frame's units as float32."""
    scaled = np.empty((len(points.indices), len(frame.center)), np.float32)
    with np.errstate(all="ignore"):
        # Small pieces reuse their memory, where a whole float64 copy would have to be paged in.
        for span in split_range(len(scaled), _CHUNK_VALUES // scaled.shape[1]):
            values = points._replace(indices=points.indices[span]).to_array()
            values -= frame.center
            np.multiply(values, frame.scale, out=scaled[span], casting="same_kind")
        lengths = np.sqrt(np.einsum("ij,ij->i", scaled, scaled))
    common = np.sort(lengths)[int((1 - _COMMON) * len(lengths))]
    scaled[~(lengths < np.fmin(np.maximum(_OUTLIER, 2 * common), _MAX_LENGTH))] = 0
    return scaled


def _estimate_survey_seconds(source: BuildArguments) -> float:
    rows, width = source.rows.shape
    fits = rows >= 2 * _SURVEY_ROWS and _SURVEY_ROWS * width <= _MAX_SAMPLED_VALUES
    return coefficients.SURVEY(_SURVEY_ROWS * width) if fits else np.inf


def may_plan(source: BuildArguments) -> bool:
    """Whether the job is large enough to amortize a survey."""
    per_query = _estimate_scan_seconds(*source.rows.shape) + 1e-6
    return bool(
        _estimate_survey_seconds(source) * min(source.threads, 4) < _SURVEY_FRACTION * source.queries * per_query
    )


def _is_too_coarse(source: BuildArguments, sample: Array, frame: Frame) -> bool:
    """Whether so many rows lie within a code's error of each other that verifying them would outweigh a survey."""
    all_pairs = source.queries * len(source.rows) * coefficients.estimate_pair_seconds(source.rows, source.metric)
    affordable_fraction = 2 * _estimate_survey_seconds(source) / all_pairs if all_pairs else np.inf
    if affordable_fraction > 0.5:
        return False
    with np.errstate(all="ignore"):
        points = (sample - frame.center) * frame.scale
        gaps = np.array([np.linalg.norm(points - np.roll(points, shift, axis=0), axis=1) for shift in range(1, 4)])
        is_unresolved = (gaps > 0) & (gaps < 4 * TYPICAL_ERROR * np.linalg.norm(points, axis=1))
    return bool(is_unresolved.mean() > affordable_fraction)


class CellTrial(NamedTuple):
    """Cells fitted to a sample."""

    cells: int
    centers: Array
    scanned: float  # the fraction of the rows that a query would scan
    from_centers: Array  # how far each probe lies from its cell's


class _Option(NamedTuple):
    seconds: float
    width: int
    own_origins: bool = False


class Planner:
    """`source.rows` may be a sample of the `row_count` rows. Other hardware overrides the two estimates of time."""

    def __init__(self, source: BuildArguments, frame: Frame, row_count: int, probes: Probes | None = None) -> None:
        assert source.metric.geometry is not None
        self._source, self._frame, self._products = source, frame, source.metric.geometry.space is Space.INNER_PRODUCT
        self._rows, self._width, self._queries = row_count, len(frame.center), source.queries
        self._threads, sample = source.threads, _scale_inliers(_sample_points(source, 0, _SURVEY_ROWS), frame)
        self._probes = None
        if probes is not None and probes.queries is not None:
            queries, indices = probes.queries, np.arange(PROBE_COUNT) % len(probes.queries)
            self._probes = Points.from_rows(source.metric.geometry, source.metric.params, queries, indices)
            sample[:PROBE_COUNT] = _scale_inliers(self._probes, frame)
        with np.errstate(over="ignore"):
            self._center = (frame.center * frame.scale).clip(-_OUTLIER, _OUTLIER).astype(np.float32)
        self._survey = ScanProfile(sample, self._rows, source.k or 10, self._center if self._products else None)
        if probes is not None and not source.k and not self._products:
            # The codes also serve later searches, so a small radius must not make them coarser.
            with np.errstate(all="ignore"):
                radii = np.resize(probes.embed_limits(source.metric) * frame.scale, PROBE_COUNT).clip(max=_MAX_LENGTH)
            self._survey.radii = np.maximum(radii, self._survey.radii, dtype=np.float32)
        self.axes = np.empty(0)

    def _projecting_seconds(self, width: int) -> float:
        return (self._rows + self._queries) * self._width * (width + 32) * SECONDS_PER_PRODUCT

    def _seconds(self, width: int, passing: float, trial: CellTrial | None, own_origins: bool) -> float:
        """The job's time with codes this wide, if this many rows pass for each query."""
        # A row that passes becomes a candidate several times, as the radius shrinks, and then read.
        reading = self._source.rows.strides[0] * (
            coefficients.PASSING_BYTE_IN_CELLS if trial else coefficients.PASSING_BYTE
        )
        computing = self._width * coefficients.PASSING_VALUE * self._source.metric.cost
        search = passing * (coefficients.PASSING_ROW + max(reading, computing))
        build = self._projecting_seconds(width) if width < self._width else 0
        if trial is None:
            return build + self._queries * (search + _estimate_scan_seconds(self._rows, width))
        recoding = trial.cells * coefficients.CELL_QUERY_CODE(width) if own_origins else 0
        search += trial.scanned * (_estimate_scan_seconds(self._rows + trial.cells * BLOCK_ROWS, width) + recoding)
        build += (self._rows + 2 * self._queries) * (trial.cells + 32) * (width + 32) * SECONDS_PER_PRODUCT
        return build + self._queries * (search + coefficients.CELL_QUERY(trial.cells))

    def _choose_option(self, trial: CellTrial | None = None, *, own_origins: bool = False) -> _Option:
        passing = self._survey.estimate_candidates(trial.from_centers if trial and own_origins else None)
        return min(_Option(self._seconds(*each, trial, own_origins), each[0], own_origins) for each in passing.items())

    def _survey_projections(self) -> None:
        unprojected_seconds = self._choose_option().seconds
        widths = [width for width in _WIDTHS if width <= max(0.8 * min(self._width, 320), self._width / 3)]
        widths = [width for width in widths if self._projecting_seconds(width) < unprojected_seconds / 3]
        if not widths or self._width > _MAX_PROJECTED_WIDTH:
            return
        count = min(
            max(1024, 10 * widths[-1]), len(self._source.rows) - _SURVEY_ROWS, _MAX_SAMPLED_VALUES // self._width
        )
        fitting = (count * self._width**2 + 16 * self._width * widths[-1] ** 2) * SECONDS_PER_PRODUCT
        if fitting > _SURVEY_FRACTION * unprojected_seconds or self._survey.has_flat_spectrum(widths[-1]):
            return
        sample = _scale_inliers(_sample_points(self._source, _SURVEY_ROWS, count), self._frame)
        if self._products:  # Queries are not centered, so the center's direction must be among the axes.
            sample[0] = self._center * count**0.5
        self.axes = compute_principal_axes(sample, widths[-1], self._threads)
        self._survey.evaluate_projections(self.axes, widths, self._threads)

    def _with_width(self, width: int) -> CodePlan:
        if width == self._width:
            return CodePlan(self._frame, None, self._frame, None)
        projection = Projection.from_axes(self.axes[:, : width - 1], self._frame, 0.0 if self._products else SOFTENING)
        center = np.zeros(width)
        if not self._products:
            center[-1] = np.median(_sample_points(self._source, 0, _FRAME_ROWS).project(projection).rows[:, -1])
        return CodePlan(self._frame, projection, Frame(center, 1.0), None)

    def _try_cells(self, plan: CodePlan, count: int) -> CellTrial:
        size = _SAMPLES_PER_CELL * count
        points = _sample_points(self._source, 0, 2 * size + PROBE_COUNT).project(plan.projection, self._threads)
        sample = _scale_inliers(points, plan.code_frame)
        if self._probes is not None:
            sample[:PROBE_COUNT] = _scale_inliers(self._probes.project(plan.projection), plan.code_frame)
        centers = find_centers(sample[-size:], count, self._threads)
        trial = Centers.from_points(Frame(np.zeros(sample.shape[1]), 1.0), centers)
        extents = trial.create_empty_extents()
        row_cells = trial.assign(
            *Points.from_array(sample[PROBE_COUNT:-size]).multiply(trial.linear, self._threads), extents
        )
        # All the rows of a cell deviate more from the mean lead, half the squared gap, than its few in the sample.
        halves = np.einsum("ij,ij->i", trial.points, trial.points) / 2
        means = halves[:, None] + halves - compute_inner_products(trial.points, trial.points)
        leads = np.maximum(means + _DEVIATION_FACTOR * (extents.min_margins - means), 0)
        scores, squares, errors = Points.from_array(sample[:PROBE_COUNT]).multiply(trial.linear)
        lower_bounds = Cells.from_extents(trial, extents._replace(min_margins=leads)).compute_lower_bounds(
            scores, squares, errors
        )
        from_centers = np.sqrt(np.maximum(squares - 2 * scores.max(axis=1), 0))
        return CellTrial(count, centers, float((lower_bounds[row_cells] <= self._survey.radii).mean()), from_centers)

    def plan(self) -> CodePlan:
        self._survey_projections()
        without_cells = self._choose_option()
        plan, min_rows = self._with_width(without_cells.width), max(_MIN_CELL_ROWS, 8 * self._source.k)
        max_cells = max(CELL_MULTIPLE, min(_MAX_CELLS, self._rows // min_rows, self._queries // _QUERIES_PER_CELL))
        max_cells = min(max_cells, _MAX_SAMPLED_VALUES // (2 * _SAMPLES_PER_CELL * self._width))
        count = max_cells - max_cells % CELL_MULTIPLE
        if not count or self._products or self._survey.has_distant_neighbors():
            return plan
        trial = self._try_cells(plan, count)
        # With less to scan, wider codes may be better.
        chosen = min(self._choose_option(trial), self._choose_option(trial, own_origins=True))
        if chosen.seconds > without_cells.seconds:
            return plan
        if chosen.width != without_cells.width:
            plan = self._with_width(chosen.width)
            trial = self._try_cells(plan, count)
        return plan._replace(
            centers=Centers.from_points(plan.code_frame, trial.centers), own_origins=chosen.own_origins
        )

    def fit(self, options: CodeOptions) -> CodePlan:
        """Fit the given layout, whatever it costs. Inner products have no cells."""
        width = min(options.width or self._width, self._width)
        if width < self._width:
            self.axes = compute_principal_axes(
                _scale_inliers(_sample_points(self._source, 0, _SURVEY_ROWS), self._frame), width
            )
        plan = self._with_width(width)
        if not options.cell_count or self._products:
            return plan
        centers = Centers.from_points(plan.code_frame, self._try_cells(plan, options.cell_count).centers)
        return plan._replace(centers=centers, own_origins=options.own_origins)


def _sample_frame(source: BuildArguments) -> tuple[Array, Frame]:
    sample = _sample_points(source, 0, min(_FRAME_ROWS, 24 + len(source.rows) // 128)).to_array()
    return sample, fit_frame(sample)


def fit_code_plan(source: BuildArguments, options: CodeOptions) -> CodePlan:
    """Fit the layout that `options` give. With too few rows to sample, the codes have no projection and no cells."""
    _, frame = _sample_frame(source)
    if (
        options == CodeOptions()
        or len(source.rows) <= 2 * _SAMPLES_PER_CELL * max(options.cell_count, 16) + PROBE_COUNT
    ):
        return CodePlan(frame, None, frame, None)
    return Planner(source, frame, len(source.rows)).fit(options)


def choose_code_plan(source: BuildArguments, get_probes: Callable[[], Probes | None]) -> CodePlan:
    """Fit the cheapest layout for the job, by a survey if the job can afford one."""
    sample, frame = _sample_frame(source)
    if may_plan(source) or _is_too_coarse(source, sample, frame):
        return Planner(source, frame, len(source.rows), get_probes()).plan()
    return CodePlan(frame, None, frame, None)
