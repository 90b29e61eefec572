"""The screen for Manhattan and Chebyshev distance: sums and maxima of the gaps between bytes."""

import threading
from typing import Any, NamedTuple

import numpy as np

from stnn.bounds.duplicates import find_excess_duplicates
from stnn.bounds.grid import BYTE_MARGIN, WORD_BYTES, Grid, create_empty_box, encode, encode_unblocked, fit_grid
from stnn.bounds.layout import Layout, create_layout
from stnn.core.results import Array
from stnn.core.sampling import sample_rows
from stnn.core.threads import parallel_map, split_range
from stnn.engines.base import BuildArguments
from stnn.engines.coefficients import estimate_screen_seconds
from stnn.engines.scan.blocks import ChunkSizes, Output, add_candidate_lanes, scan_ranges
from stnn.engines.scan.screen import Batch, BlockRanges, Candidates
from stnn.engines.specs import GAP_SCREEN
from stnn.filters import Filter
from stnn.kernels.arrays import aligned_empty
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.simd.abs_diff import max_abs_diffs, max_byte, sum_abs_diffs
from stnn.kernels.simd.lanes import Lanes, bitmask, convert, load, splat
from stnn.kernels.simd.memory import pointer
from stnn.metrics.base import ROUNDING, Space
from stnn.metrics.dense import get_embedding_routine, get_radius_routine, points_of

_BLOCK_ROWS = 16
_SAMPLE_ROWS = 512
_VALUES_PER_TASK = 1 << 19


class Structure(NamedTuple):
    grid: Grid
    layout: Layout
    words: Array  # int64[block, word, row of the block]
    errors: Array  # int32[block, row of the block]: at least what rounding lost in all, in steps
    box: Array  # holds the rounded positions of all the rows


class _Operands(NamedTuple):
    words: Array
    errors: Array
    query_words: Array


@inline
def _add_passing_rows(excess: Lanes, limit: int, block: int, query: int, output: Output) -> bool:
    """`excess` is each row's lower bound less the `limit`, which is the least lower bound that rules a row out."""
    return add_candidate_lanes(output, query, block * _BLOCK_ROWS, bitmask(excess < 0), excess + limit)


@inline
def _scan_sums(operands: _Operands, blocks: range, query: int, output: Output) -> bool:
    """Two queries share each load of the rows. An odd one out is paired with itself."""
    depth, other, is_full = operands.words.shape[1], min(query + 1, len(operands.query_words) - 1), False
    first, second = pointer(operands.query_words, query * depth), pointer(operands.query_words, other * depth)
    limit, other_limit = int(output.candidates.radii[query]) + 1, int(output.candidates.radii[other]) + 1
    for block in blocks:
        words = pointer(operands.words, block * depth * _BLOCK_ROWS)
        errors = convert(load(operands.errors, block * _BLOCK_ROWS, _BLOCK_ROWS), np.int64)
        sums, other_sums = -limit - errors, -other_limit - errors
        for word in range(depth):
            rows = load(words, word * _BLOCK_ROWS, _BLOCK_ROWS)
            sums += sum_abs_diffs(rows, splat(first[word], _BLOCK_ROWS))
            other_sums += sum_abs_diffs(rows, splat(second[word], _BLOCK_ROWS))
        if bitmask((sums | other_sums) < 0):
            is_full |= _add_passing_rows(sums, limit, block, query, output)
            if other != query:
                is_full |= _add_passing_rows(other_sums, other_limit, block, other, output)
    return is_full


@inline
def _scan_maxima(operands: _Operands, blocks: range, query: int, output: Output) -> bool:
    depth, limit, is_full = operands.words.shape[1], int(output.candidates.radii[query]) + 1, False
    query_words = pointer(operands.query_words, query * depth)
    for block in blocks:
        words, widest = pointer(operands.words, block * depth * _BLOCK_ROWS), splat(0, _BLOCK_ROWS)
        for word in range(depth):
            rows = load(words, word * _BLOCK_ROWS, _BLOCK_ROWS)
            widest = max_abs_diffs(widest, rows, splat(query_words[word], _BLOCK_ROWS))
        is_full |= _add_passing_rows(max_byte(widest) - limit, limit, block, query, output)
    return is_full


@kernel
def _collect_sums(operands: _Operands, chunk_sizes: ChunkSizes, ranges: BlockRanges, output: Output) -> bool:
    return scan_ranges(_scan_sums, 2, operands, chunk_sizes, ranges, output)


@kernel
def _collect_maxima(operands: _Operands, chunk_sizes: ChunkSizes, ranges: BlockRanges, output: Output) -> bool:
    return scan_ranges(_scan_maxima, 1, operands, chunk_sizes, ranges, output)


def _build(source: BuildArguments, summed: bool) -> Structure:
    rows, geometry, params = source.rows, source.metric.geometry, source.metric.params
    assert geometry is not None
    embed = get_embedding_routine(geometry, params, rows)
    layout = create_layout(len(rows), _BLOCK_ROWS, duplicates=find_excess_duplicates(rows, source.k))
    sampled = sample_rows(len(rows), min(max(len(rows) // 64, 32), _SAMPLE_ROWS, 16 + (1 << 20) // rows.shape[1]))
    grid = fit_grid(embed, sampled, points_of(geometry, params, rows, sampled), summed)
    order = layout.order.reshape(-1, _BLOCK_ROWS)
    words = aligned_empty((len(order), len(grid.origins) // WORD_BYTES, _BLOCK_ROWS), np.int64)
    errors = np.empty(order.shape, np.int32)

    box, lock = create_empty_box(grid), threading.Lock()

    def run(blocks: slice) -> None:
        coded = encode(embed, np.maximum(order[blocks].ravel(), 0), grid, words[blocks])
        errors[blocks] = np.ceil(coded.error_sums)
        with lock:
            box[:] = np.minimum(box[0], coded.box[0]), np.maximum(box[1], coded.box[1])

    parallel_map(run, split_range(len(order), _VALUES_PER_TASK // (_BLOCK_ROWS * (rows.shape[1] + 32))), source.threads)
    return Structure(grid, layout, words, errors, box)


class GapScreen:
    def __init__(self, source: BuildArguments, structure: Any = None) -> None:
        assert source.metric.geometry is not None
        self._geometry, self._params = source.metric.geometry, source.metric.params
        self._summed = self._geometry.space is Space.MANHATTAN
        self.structure: Structure = _build(source, self._summed) if structure is None else structure
        self.layout, self.radius_routine = self.structure.layout, get_radius_routine(self._geometry, self._params)
        self.seconds_per_query = estimate_screen_seconds(GAP_SCREEN, source.metric, *source.rows.shape)
        self._chunk_sizes = ChunkSizes.from_blocks(self.structure.words, _BLOCK_ROWS, self.seconds_per_query)

    def prepare(self, queries: Array, query_data: Array | None = None) -> Batch:
        grid, _, words, errors, box = self.structure
        coded = encode_unblocked(
            get_embedding_routine(self._geometry, self._params, queries), np.arange(len(queries)), grid, box
        )
        if self._summed:
            shifts = coded.error_sums[:, 0] - coded.outside[:, 0] * (1 - ROUNDING) + BYTE_MARGIN * len(grid.origins)
        else:
            shifts = coded.max_errors[:, 0] + 0.5 + BYTE_MARGIN
        return Batch(np.full(len(queries), grid.gain), shifts, None, _Operands(words, errors, coded.words))

    def collect(self, batch: Batch, ranges: BlockRanges, row_filter: Filter, candidates: Candidates) -> bool:
        collect = _collect_sums if self._summed else _collect_maxima
        return collect(batch.prepared, self._chunk_sizes, ranges, Output(self.layout.order, row_filter, candidates))
