"""Queries as the dot-product tile reads them: each coded about an origin, with its limit."""

import math
from typing import NamedTuple

import numpy as np

from stnn.bounds.bound import MARGIN, MIN_ERROR, UNBOUNDED, compute_euclidean_threshold, compute_product_slope
from stnn.bounds.codes import BLOCK_ROWS, LANES, TYPICAL_ERROR, Codes, Quantizer, load_centered, quantize_point
from stnn.core.results import Array
from stnn.engines.scan.screen import CHUNK_ROWS, FIRST_ROUND_ROWS, BlockRanges, Candidates
from stnn.kernels.arrays import aligned_empty
from stnn.kernels.compiler.jit import inline
from stnn.kernels.quantile import QUANTILE_PADDING, find_approximate_kth
from stnn.kernels.simd.dot_tile import ERROR, INITIAL_SUMS, SLOPE, THRESHOLD, TILE_QUERIES, WEIGHT
from stnn.kernels.simd.lanes import load, minimum, reduce_min, reduce_sum, splat, store
from stnn.kernels.simd.memory import Pointer, as_float_pointer, pointer
from stnn.kernels.simd.targets import TARGET

TILE_SIZE = TILE_QUERIES * BLOCK_ROWS
FIRST_ROUND_BLOCKS = FIRST_ROUND_ROWS // BLOCK_ROWS
_CHUNK_BYTES = 96 << 10
_NO_LIMIT = np.float32(-np.inf).view(np.int32)
_QUERY_LEVELS = float(TARGET.query_levels)


class QueryPoints(NamedTuple):
    points: Array  # float64
    errors: Array  # each point's error before it is coded
    products: bool  # whether the screen is of inner products; the points then have length 1, and are not centered
    no_origin: Array


class QueryCodes(NamedTuple):
    """The queries that scan the current cell, and what the tiles of one chunk found."""

    queries: Array  # by slot
    starts: Array  # by slot: where the query's record starts
    records: Array  # int32[query, word]; the last, which finds nothing, fills empty slots
    origins: Array  # the one that each query is coded about, or -1
    roundings: Array  # [query, (its code's squared length, its code's error)]
    # A near query is replaced by its code, within an error. A far one is kept exact, and has an error factor instead:
    # a row's error times that factor covers the rounding of the query's code in their product.
    facts: Array  # [query, (squares, error, error factor)]
    stale: Array  # whether the query's radius or origin has changed since its limit was set
    scores: Array  # float32[block, slot in the tile, row]
    hits: Array  # the lines of `scores` that have a hit
    min_scores: Array  # workspace
    chunk_blocks: int

    @classmethod
    def start(cls, queries: int, codes: Codes, rounder: Quantizer) -> "QueryCodes":
        (slot_count, starts), origins = np.empty((2, queries + TILE_QUERIES), np.int64), np.full(queries, -1)
        records = np.empty((queries + 1, INITIAL_SUMS + rounder.code_size), np.int32)
        records[-1] = 0
        records[-1, THRESHOLD] = _NO_LIMIT
        by_query = origins, np.empty((queries, 2)), np.empty((queries, 3)), np.empty(queries, np.bool_)
        scores = aligned_empty((FIRST_ROUND_BLOCKS, TILE_QUERIES, BLOCK_ROWS), np.float32)
        hit_arrays = scores, np.empty(FIRST_ROUND_BLOCKS * TILE_QUERIES + 1, np.int64)
        chunk_blocks = max(1, min(CHUNK_ROWS, _CHUNK_BYTES // (4 * codes.words.shape[1])) // BLOCK_ROWS)
        min_scores = np.empty(FIRST_ROUND_ROWS + QUANTILE_PADDING, np.float32)
        return cls(slot_count, starts, records, *by_query, *hit_arrays, min_scores, chunk_blocks)


@inline
def get_header(query_codes: QueryCodes, query: int) -> Pointer:
    """A query's weight, slope and limit."""
    return as_float_pointer(pointer(query_codes.records, query * query_codes.records.shape[1]))


@inline
def get_error_terms(query_codes: QueryCodes, query: int) -> tuple[float, float, float]:
    facts = pointer(query_codes.facts, 3 * query)
    return facts[0], facts[1], facts[2]


@inline
def _set_radius(query_codes: QueryCodes, query: int, radius: float, products: bool) -> None:
    header, (squares, error, error_factor) = get_header(query_codes, query), get_error_terms(query_codes, query)
    if products:
        header[SLOPE], header[THRESHOLD] = compute_product_slope(error), radius + abs(radius) * MARGIN + MIN_ERROR
    else:
        header[SLOPE], header[THRESHOLD] = (
            -2 * (radius + error + error_factor),
            compute_euclidean_threshold(radius + error, squares),
        )


@inline
def get_mean_error(codes: Codes, block: int) -> float:
    """Return the mean error of the first rows of a block."""
    return float(reduce_sum(load(codes.terms, (block * 3 + ERROR) * BLOCK_ROWS, 8))) / 8


@inline
def _squared_length(point: Pointer, width: int, frame: tuple[Pointer, float]) -> float:
    squares = splat(0.0, LANES)
    for offset in range(0, width, LANES):
        offsets = load_centered(point, width, *frame, offset)
        squares += offsets * offsets
    return float(reduce_sum(squares))


@inline
def assign_slots(
    codes: Codes,
    cell: int,
    batch: QueryPoints,
    ranges: BlockRanges,
    radii: Array,
    query_codes: QueryCodes,
    rounder: Quantizer,
) -> int:
    """Assign tile slots to the queries that need this cell, code them for it, and return their number."""
    slot_count, is_needed, size = 0, pointer(ranges.is_needed, cell * radii.size), query_codes.records.shape[1]
    queries, starts = pointer(query_codes.queries, 0), pointer(query_codes.starts, 0)
    for query in range(radii.size):
        queries[slot_count], starts[slot_count] = query, query * size
        slot_count += is_needed[query]
    store(starts, slot_count, splat(radii.size * size, TILE_QUERIES))
    far, width = get_mean_error(codes, ranges.spans[cell, 0]) / codes.min_relative_error, batch.points.shape[1]
    origin = cell if len(codes.origins) > 1 else 0
    frame = pointer(codes.origins, origin * codes.origins.shape[1]), codes.scale
    frame = (pointer(batch.no_origin, 0), 1.0) if batch.products else frame
    for slot in range(slot_count):
        query = queries[slot]
        point, rounding = pointer(batch.points, query * width), pointer(query_codes.roundings, 2 * query)
        if query_codes.origins[query] != origin:
            quantize_point(
                rounder, point, width, frame, _QUERY_LEVELS, pointer(query_codes.records, starts[slot] + INITIAL_SUMS)
            )
            get_header(query_codes, query)[WEIGHT] = rounder.stats[0] * (-1 if batch.products else -2)
            query_codes.origins[query], rounding[0], rounding[1] = origin, rounder.stats[1], rounder.stats[2]
        elif not query_codes.stale[query]:
            continue
        squares, error, error_factor, facts = rounding[0], rounding[1], 0.0, pointer(query_codes.facts, 3 * query)
        if not batch.products and far < radii[query] and far * far < squares:
            squares, error, error_factor = (
                _squared_length(point, width, frame),
                MIN_ERROR,
                error / codes.min_relative_error,
            )
        error += batch.errors[query]
        facts[0], facts[1], facts[2] = squares, error if error < UNBOUNDED else UNBOUNDED, error_factor
        _set_radius(query_codes, query, radii[query], batch.products)
        query_codes.stale[query] = False
    return slot_count


@inline
def _estimate_score_at_rank(scores: Pointer, blocks: int, rank: int, minima: Pointer) -> float:
    """At least the score of this rank, and not much more: it is taken among the least scores of groups of rows."""
    groups = (3 * rank + BLOCK_ROWS - 1) // BLOCK_ROWS
    groups = groups if groups < blocks else blocks
    for group in range(groups):
        lowest = load(scores, group * TILE_SIZE, BLOCK_ROWS)
        for block in range(group + groups, blocks, groups):
            lowest = minimum(load(scores, block * TILE_SIZE, BLOCK_ROWS), lowest)
        if rank == 1:
            return float(reduce_min(lowest))
        store(minima, group * BLOCK_ROWS, lowest)
    count = groups * BLOCK_ROWS
    if count == 2 * QUANTILE_PADDING and 3 * rank <= QUANTILE_PADDING:
        store(minima, 0, minimum(load(minima, 0, QUANTILE_PADDING), load(minima, QUANTILE_PADDING, QUANTILE_PADDING)))
        count = QUANTILE_PADDING
    return find_approximate_kth(minima, count, rank) if rank < count else np.inf


@inline
def estimate_radius(
    query_codes: QueryCodes,
    slot: int,
    chunk: tuple[int, int, float],
    rank: int,
    batch: QueryPoints,
    candidates: Candidates,
) -> None:
    """Shrink a query's radius, before any row is verified, to one that should hold `rank` rows of the chunk.

    `chunk` is the slot of the tile's first query, the number of blocks, and their rows' mean error.
    """
    tile_slot, blocks, row_error = slot - chunk[0], chunk[1], chunk[2]
    query = query_codes.queries[slot]
    squares, error, error_factor = get_error_terms(query_codes, query)
    radius = _estimate_score_at_rank(
        pointer(query_codes.scores, tile_slot * BLOCK_ROWS), blocks, rank, pointer(query_codes.min_scores, 0)
    )
    if not batch.products:
        radius += squares + 4 * MARGIN * (squares + abs(radius))
        radius = math.sqrt(radius if radius > 0 else 0.0)
    # Rounding errors are isotropic, so little of them lies along the line between two points.
    error_fraction = 4 / math.sqrt(batch.points.shape[1] + 15)
    radius += error_fraction * (
        error + (4 * row_error if error_factor else TYPICAL_ERROR * (math.sqrt(squares) + abs(radius)))
    )
    if -UNBOUNDED / 1024 < radius < candidates.radii[query]:
        candidates.radii[query] = candidates.estimated_radii[query] = radius
        _set_radius(query_codes, query, radius, batch.products)
