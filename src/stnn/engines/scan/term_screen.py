"""The screen for metrics that no byte code follows closely: their own terms, in float32."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stnn.bounds import terms
from stnn.bounds.duplicates import find_excess_duplicates
from stnn.bounds.layout import Layout, create_layout
from stnn.bounds.terms import BLOCK_ROWS, EPSILON, MAX_COORDINATE
from stnn.core.results import Array
from stnn.core.sampling import sample_rows
from stnn.core.threads import parallel_map, split_range
from stnn.engines.base import BuildArguments
from stnn.engines.coefficients import estimate_screen_seconds
from stnn.engines.scan.blocks import ChunkSizes, Output, add_candidate_lanes, scan_ranges
from stnn.engines.scan.screen import Batch, BlockRanges, Candidates
from stnn.engines.specs import TERM_SCREEN
from stnn.filters import Filter
from stnn.kernels.arrays import aligned_empty
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.simd.lanes import Lanes, bitmask, minimum
from stnn.kernels.simd.memory import Pointer, pointer
from stnn.metrics.base import LARGEST_FLOAT, SMALLEST_NORMAL, Geometry, Metric, TermBound
from stnn.metrics.dense import RowRoutine, embed_rows, get_embedding_routine, get_radius_routine
from stnn.metrics.distributions import shares
from stnn.metrics.euclidean import EUCLIDEAN

_VALUES_PER_TASK = 1 << 19
_SAMPLE_ROWS = 63
_MAX_LOWER_BOUND = 2.0**59


class Units(NamedTuple):
    """A value becomes `clamp((x - center) * scales, ±edge)`, and a distance d becomes `(d * gain)^exponent`."""

    center: Array
    scales: Array
    edge: float
    gain: float


class Structure(NamedTuple):
    units: Units
    layout: Layout
    values: Array  # float32[block, feature, row of the block]


class _Form(NamedTuple):
    lower_bound: Callable[..., Lanes]
    exponent: float = 1.0
    geometry: Geometry = EUCLIDEAN  # only its embedding is used


_FORMS = {
    TermBound.RATIO: _Form(terms.bound_canberra),
    TermBound.RATIO_OF_SUMS: _Form(terms.bound_braycurtis),
    TermBound.MISMATCH: _Form(terms.bound_hamming),
    TermBound.DIVERGENCE: _Form(terms.bound_jensenshannon, 2.0, EUCLIDEAN._replace(embed=shares)),
}


def _get_form(metric: Metric) -> _Form:
    if metric.traits.term_bound in _FORMS:
        return _FORMS[metric.traits.term_bound]
    if (p := metric.options["p"]).is_integer():
        return _Form(terms.bound_cubic if p == 3 else terms.bound_integer_power, p)
    return _Form(terms.bound_minkowski, p)


def _find_positive_median(sizes: Array) -> Array:
    """Along the first axis, the median of the positive sizes, or 1."""
    ordered, zeros = np.sort(sizes, axis=0), (sizes == 0).sum(axis=0, keepdims=True)
    middle = np.take_along_axis(ordered, np.minimum((zeros + len(sizes)) // 2, len(sizes) - 1), axis=0)[0]
    return np.where(middle > 0, middle.clip(2.0**-900, 2.0**900), 1.0)


def _fit_units(metric: Metric, rows: Array) -> Units:
    sample, width = rows[sample_rows(len(rows), _SAMPLE_ROWS)].astype(np.float64), rows.shape[1]
    if metric.traits.term_bound is TermBound.DIVERGENCE:
        return Units(np.zeros(width), np.ones(width), MAX_COORDINATE, 2.0)
    if metric.traits.term_bound is TermBound.RATIO:
        return Units(np.zeros(width), 1 / _find_positive_median(np.abs(sample)), MAX_COORDINATE, 1.0)
    if metric.traits.term_bound is TermBound.RATIO_OF_SUMS:
        return Units(
            np.zeros(width), np.full(width, 1 / _find_positive_median(np.abs(sample).max(axis=1))), np.inf, 1.0
        )
    center = np.sort(sample, axis=0)[len(sample) // 2]
    with np.errstate(all="ignore"):
        offsets = np.abs(sample - center).clip(max=LARGEST_FLOAT)
        if metric.traits.term_bound is TermBound.MISMATCH:
            return Units(center, 1 / _find_positive_median(offsets), MAX_COORDINATE, float(width))
        # A scale that is too small is still a valid one.
        scales = np.minimum(metric.options.get("w", np.ones(width)) ** (1 / metric.options["p"]), LARGEST_FLOAT)
        scales[scales < SMALLEST_NORMAL] = 0
        gain = 1 / float(_find_positive_median((offsets * scales).max(axis=1)))
        scales = np.minimum(scales * gain, LARGEST_FLOAT)
    return Units(center, np.where(scales < SMALLEST_NORMAL, 0, scales), MAX_COORDINATE, gain)


@kernel
def _encode(embed: RowRoutine, rows: Array, units: Units, point: Array, values: Array) -> None:
    for slot in range(rows.size):
        embed_rows(embed, pointer(rows, slot), 1, pointer(point, 0), 0)
        for feature in range(point.size):
            offset = min(max(point[feature] - units.center[feature], -LARGEST_FLOAT), LARGEST_FLOAT)
            point[feature] = min(max(offset * units.scales[feature], -units.edge), units.edge)
        block, row = divmod(slot, values.shape[2])
        for feature in range(point.size):
            values[block, feature, row] = point[feature]


@inline
def embed_radius(distance: float, params: Pointer) -> float:
    """`params` are the gain and the exponent."""
    return float(((max(distance, 0.0) + SMALLEST_NORMAL) * params[0]) ** params[1])


@inline
def _scan(operands: Any, blocks: range, query: int, output: Output) -> bool:
    lower_bound, values, queries, exponent = operands
    width, radius, is_full = values.shape[1], np.float32(output.candidates.radii[query]), False
    for block in blocks:
        lower_bounds = lower_bound(
            pointer(queries, query * width), pointer(values, block * width * BLOCK_ROWS), width, exponent
        )
        lower_bounds = minimum(lower_bounds, _MAX_LOWER_BOUND)
        is_full |= add_candidate_lanes(output, query, block * BLOCK_ROWS, bitmask(lower_bounds <= radius), lower_bounds)
    return is_full


@functools.cache
def _create_collect_kernel(lower_bound: Callable[..., Lanes]) -> Callable[..., bool]:
    def collect(
        values: Array, queries: Array, exponent: float, chunk_sizes: ChunkSizes, ranges: BlockRanges, output: Output
    ) -> bool:
        return scan_ranges(_scan, 1, (lower_bound, values, queries, np.float32(exponent)), chunk_sizes, ranges, output)

    collect.__qualname__ = f"collect_{lower_bound.__name__}"
    return kernel(collect)


def _build(source: BuildArguments) -> Structure:
    rows, (count, width) = source.rows, source.rows.shape
    units = _fit_units(source.metric, rows)
    layout = create_layout(count, BLOCK_ROWS, duplicates=find_excess_duplicates(rows, source.k))
    order = layout.order.reshape(-1, BLOCK_ROWS)
    embed = get_embedding_routine(_get_form(source.metric).geometry, source.metric.params, rows)
    values = aligned_empty((len(order), width, BLOCK_ROWS), np.float32)

    def run(blocks: slice) -> None:
        _encode(embed, np.maximum(order[blocks].ravel(), 0), units, np.empty(width), values[blocks])

    parallel_map(run, split_range(len(order), _VALUES_PER_TASK // (BLOCK_ROWS * (width + 32))), source.threads)
    return Structure(units, layout, values)


class TermScreen:
    def __init__(self, source: BuildArguments, structure: Any = None) -> None:
        self.structure: Structure = _build(source) if structure is None else structure
        lower_bound, self._exponent, self._geometry = _get_form(source.metric)
        self._collect = _create_collect_kernel(lower_bound)
        self._params = np.array([self.structure.units.gain, self._exponent])
        self.layout, self.radius_routine = (
            self.structure.layout,
            get_radius_routine(EUCLIDEAN._replace(reach=embed_radius), self._params),
        )
        self.seconds_per_query = estimate_screen_seconds(TERM_SCREEN, source.metric, *source.rows.shape)
        self._chunk_sizes = ChunkSizes.from_blocks(self.structure.values, BLOCK_ROWS, self.seconds_per_query)

    def prepare(self, queries: Array, query_data: Array | None = None) -> Batch:
        count, width = queries.shape
        values = np.empty((count, width, 1), np.float32)
        embed = get_embedding_routine(self._geometry, self._params, queries)
        _encode(embed, np.arange(count), self.structure.units, np.empty(width), values)
        return Batch(np.full(count, _compute_sum_margin(width, self._exponent)), np.full(count, 2.0**-80), None, values)

    def collect(self, batch: Batch, ranges: BlockRanges, row_filter: Filter, candidates: Candidates) -> bool:
        output = Output(self.layout.order, row_filter, candidates)
        return self._collect(self.structure.values, batch.prepared, self._exponent, self._chunk_sizes, ranges, output)


def _compute_sum_margin(width: int, exponent: float) -> float:
    """Covers the relative rounding of each term, of two float32 sums, and of their quotient."""
    return float((1 + EPSILON) ** (width + 4 * exponent + 8))
