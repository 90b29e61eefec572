"""Byte codes on one shared grid, for the Manhattan and Chebyshev screen of docs/internals/metric-screens.md.

A coordinate is scaled to steps, clamped, rounded, and reflected into 0..255. Only the rounding can increase the
distance between two points, so any grid is correct, and an out-of-range value costs no accuracy.
"""

from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.kernels.arrays import round_up
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.simd.lanes import (
    Lanes,
    convert,
    extract_lane,
    load,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    reinterpret,
    splat,
    store,
)
from stnn.kernels.simd.memory import Pointer, pointer
from stnn.metrics.dense import RowRoutine, embed_rows

WORD_BYTES = 8
# Covers the float64 rounding of one byte's position, for a query and a row together.
BYTE_MARGIN = 2.0**-19
_LEVELS = 255
_MAX_POSITION = 2.0**30
_ROUNDING_CONSTANT = 1.5 * 2.0**52
_SAMPLE_QUERIES = 8
_NO_BOX = np.empty((2, 0), np.int32)
# The range of all rows is about this many times that of a sample.
_RANGE_FACTOR = 1.5


class Grid(NamedTuple):
    """Byte b holds `clamp((x - origins[b]) * gain + starts[b], bottoms[b], tops[b])`, rounded and folded."""

    gain: float  # steps per unit
    width: int
    extra_columns: Array  # the source column of each byte after the first `width`: a wide column takes several bytes
    origins: Array
    starts: Array
    bottoms: Array
    tops: Array


class GridCodes(NamedTuple):
    words: Array  # int64[block, word, row of the block]
    error_sums: Array  # per row, in steps: the sum of the rounding errors
    max_errors: Array  # and their maximum
    outside: Array  # the L1 distance from the row to the given box
    box: Array  # int32[(lowest, highest), byte]: the rounded positions of all these rows


@inline
def _compute_positions(grid: Grid, point: Pointer, offset: int) -> Lanes:
    steps = (load(point, offset, 8) - load(grid.origins, offset, 8)) * grid.gain + load(grid.starts, offset, 8)
    return minimum(maximum(steps, load(grid.bottoms, offset, 8)), load(grid.tops, offset, 8))


@kernel
def _encode(embed: RowRoutine, rows: Array, grid: Grid, box: Array, points: Array, out: GridCodes) -> None:
    (blocks, words, block_rows), step = out.words.shape, points.shape[1]
    for block in range(blocks):
        embed_rows(embed, pointer(rows, block * block_rows), block_rows, pointer(points, 0), step)
        for row in range(block_rows):
            point = pointer(points, row * step)
            error_sums = max_errors = outside = splat(0.0, 8)
            for extra in range(grid.extra_columns.size):
                point[grid.width + extra] = point[grid.extra_columns[extra]]
            for word in range(words):
                offset = word * WORD_BYTES
                positions = _compute_positions(grid, point, offset)
                if box.size:
                    low = convert(load(box, offset, 8), np.float64)
                    high = convert(load(box, step + offset, 8), np.float64)
                    inside = minimum(maximum(positions, low), high)
                    positions, outside = inside, outside + abs(positions - inside)
                rounded = (positions + _ROUNDING_CONSTANT) - _ROUNDING_CONSTANT
                errors, levels = abs(positions - rounded), convert(rounded, np.int32)
                error_sums, max_errors = error_sums + errors, maximum(errors, max_errors)
                store(out.box, offset, minimum(levels, load(out.box, offset, 8)))
                store(out.box, step + offset, maximum(levels, load(out.box, step + offset, 8)))
                folded = levels ^ (0 - ((levels >> 8) & 1))
                out.words[block, word, row] = extract_lane(reinterpret(convert(folded, np.uint8), np.int64), 0)
            out.error_sums[block, row], out.max_errors[block, row] = reduce_sum(error_sums), reduce_max(max_errors)
            out.outside[block, row] = reduce_sum(outside)


def create_empty_box(grid: Grid) -> Array:
    return np.repeat(np.array([[_MAX_POSITION], [-_MAX_POSITION]], np.int32), len(grid.origins), axis=1)


def encode(embed: RowRoutine, rows: Array, grid: Grid, words: Array, box: Array = _NO_BOX) -> GridCodes:
    """Encode the row indices `rows` into `words`, one per slot, clamped to `box` if given."""
    sums, maxima, outside = np.empty((3, *words.shape[::2]))
    out = GridCodes(words, sums, maxima, outside, create_empty_box(grid))
    _encode(embed, rows, grid, box, np.zeros((words.shape[2], len(grid.origins))), out)
    return out


def encode_unblocked(embed: RowRoutine, rows: Array, grid: Grid, box: Array = _NO_BOX) -> GridCodes:
    """Like `encode`, with a block size of one row."""
    return encode(embed, rows, grid, np.empty((len(rows), len(grid.origins) // WORD_BYTES, 1), np.int64), box)


class _Extent(NamedTuple):
    """Each column's median, and the extent of a sample below and above it."""

    middle: Array
    below: Array
    above: Array

    def create_grid(self, gain: float, counts: Array) -> Grid:
        """Create a grid in which column j has `counts[j]` bytes, which cover consecutive intervals."""
        gain, width = min(max(gain, 2.0**-980), 2.0**1000), len(counts)
        extra_columns = np.repeat(np.arange(width), counts - 1)
        columns = np.concatenate([np.arange(width), extra_columns])
        ranks = np.arange(len(extra_columns)) - np.searchsorted(extra_columns, extra_columns) + 1
        ranks, span = np.concatenate([np.zeros(width), ranks]), _LEVELS * counts
        ends = self.below * gain, span - self.above * gain
        starts = np.clip(span / 2, np.minimum(*ends), np.maximum(*ends)).clip(0, span).round()
        bottoms = np.where(ranks == 0, -_MAX_POSITION, 0)
        tops = np.where(ranks == counts[columns] - 1, _MAX_POSITION, _LEVELS)
        vectors = np.zeros((4, round_up(len(columns), WORD_BYTES)))
        vectors[:, : len(columns)] = self.middle[columns], starts[columns] - _LEVELS * ranks, bottoms, tops
        return Grid(gain, width, extra_columns, *vectors)


def _fit_covering_grid(extent: _Extent, sample: Array, is_manhattan: bool) -> Grid:
    """Return the finest grid that covers the whole sample without reflection."""
    ranges = np.minimum(extent.below + extent.above, 2.0**1000)
    max_range, counts = float(ranges.max()) or 1.0, np.ones(len(ranges), np.int64)
    gain = _LEVELS / max_range
    if 1 <= gain < np.inf and (sample[:16] == sample[:16].round()).all():
        return extent.create_grid(gain // 1, counts)
    max_range, ranges, gain = max_range * _RANGE_FACTOR, ranges * _RANGE_FACTOR, gain / _RANGE_FACTOR
    budget, refinement = round_up(len(ranges) + max(len(ranges) // 4, 4), WORD_BYTES), 2
    while (
        is_manhattan
        and refinement <= 64
        and (byte_counts := np.ceil(ranges / max_range * refinement).clip(1)).sum() <= budget
    ):
        gain, counts, refinement = _LEVELS / max_range * refinement, byte_counts.astype(np.int64), 2 * refinement
    return extent.create_grid(gain, counts)


def _compute_sample_distances(points: Array, is_manhattan: bool) -> Array:
    """Return the distances from each of the first few points to all the others."""
    query_count = min(_SAMPLE_QUERIES, len(points) // 2)
    differences = (np.abs(points[query_count:] - points[query]) for query in range(query_count))
    return np.array([item.sum(axis=1) if is_manhattan else item.max(axis=1) for item in differences], np.float64)


def fit_grid(embed: RowRoutine, sample_indices: Array, sample: Array, is_manhattan: bool) -> Grid:
    """Fit a grid to `sample`, the points of the rows `sample_indices`.

    If the covering grid is too coarse to separate neighbors, as with outliers or distant clusters, finer grids are
    evaluated on the sample, and the one with the fewest candidates is returned.
    """

    def get_errors(codes: GridCodes) -> Array:
        return (codes.error_sums if is_manhattan else codes.max_errors)[:, 0]

    def count_candidates(grid: Grid) -> int:
        codes, query_count = encode_unblocked(embed, sample_indices, grid), len(nearest)
        differences = _compute_sample_distances(codes.words[:, :, 0].view(np.uint8).astype(np.int16), is_manhattan)
        return int(
            (
                differences - get_errors(codes)[query_count:]
                <= (nearest * grid.gain + get_errors(codes)[:query_count])[:, None]
            ).sum()
        )

    with np.errstate(all="ignore"):
        middle = np.sort(sample[:15], axis=0)[min(len(sample), 15) // 2]
        extent = _Extent(middle, middle - sample.min(axis=0), sample.max(axis=0) - middle)
        grids = [_fit_covering_grid(extent, sample, is_manhattan)]
        if len(sample) < 2:
            return grids[0]
        distances = _compute_sample_distances(sample, is_manhattan)
        nearest = np.where(distances > 0, distances, np.inf).min(axis=1)
        radius, errors = float(np.median(nearest)), get_errors(encode_unblocked(embed, sample_indices[:32], grids[0]))
        if np.median(errors) * 40 <= radius * grids[0].gain >= 16:
            return grids[0]
        steps, unit_counts = 32, np.ones(len(middle), np.int64)
        while steps <= 32 * (len(middle) if is_manhattan else 1):
            if steps > 1.5 * radius * grids[0].gain:
                grids.append(extent.create_grid(steps / radius, unit_counts))
            steps *= 2
        return min(grids[:1] + grids[1:][-5:], key=count_candidates)
