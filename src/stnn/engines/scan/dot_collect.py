"""The loops around the dot-product tile: cells, chunks of rows, groups of queries, blocks."""

import math

import numpy as np

from stnn.bounds.bound import compute_euclidean_bound
from stnn.bounds.codes import BLOCK_ROWS, Codes, Quantizer
from stnn.core.results import Array
from stnn.engines.scan.dot_queries import (
    FIRST_ROUND_BLOCKS,
    TILE_SIZE,
    QueryCodes,
    QueryPoints,
    assign_slots,
    estimate_radius,
    get_error_terms,
    get_header,
    get_mean_error,
)
from stnn.engines.scan.screen import BlockRanges, Candidates
from stnn.filters import Filter, accepts
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.simd.dot_tile import ERROR, SLOPE, THRESHOLD, TILE_QUERIES, create_dot_tile
from stnn.kernels.simd.lanes import bitmask, count_trailing_zeros, load, multiply_add
from stnn.kernels.simd.memory import pointer
from stnn.kernels.simd.targets import TARGET

_PRODUCTS_PER_CALL = int(0.05 / TARGET.seconds_per_product)
_SLOT_BITS = 3
_full_tile, _single_tile = create_dot_tile(TARGET, TILE_QUERIES), create_dot_tile(TARGET, 1)


@inline
def _scan_blocks(
    codes: Codes, first: int, count: int, query_codes: QueryCodes, slot: int, is_single_query: bool
) -> int:
    """Run the tiles of a group of queries, or of one. Lists the lines of scores that have a hit, and counts them."""
    depth, lines, listed = codes.words.shape[1], pointer(query_codes.hits, 0), 0
    queries = pointer(query_codes.records, 0), pointer(query_codes.starts, slot)
    for offset in range(count):
        block, scores = first + offset, pointer(query_codes.scores, offset * TILE_SIZE)
        rows = pointer(codes.words, block * depth * BLOCK_ROWS), pointer(codes.terms, block * 3 * BLOCK_ROWS)
        hits = (
            _single_tile((*rows, *queries, depth, scores))
            if is_single_query
            else _full_tile((*rows, *queries, depth, scores))
        )
        for tile_slot in range(TILE_QUERIES):
            lines[listed] = offset << _SLOT_BITS | tile_slot
            listed += hits >> tile_slot & 1
    return listed


@inline
def _compute_lower_bound(score: float, error: float, query: tuple[float, float, float]) -> float:
    squares, query_error, error_factor = query
    squared_bound = compute_euclidean_bound(score, error, squares) - 2 * error_factor * error
    lower_bound = math.sqrt(squared_bound if squared_bound > 0 else 0.0) - error - query_error
    return lower_bound if lower_bound > 0 else 0.0


@inline
def _add_tile_hits(
    codes: Codes,
    order: Array,
    query_codes: QueryCodes,
    tile_hits: tuple[int, int, int, bool],
    row_filter: Filter,
    candidates: Candidates,
) -> bool:
    (first_block, first_slot, lines, products), is_full = tile_hits, False
    unfiltered = row_filter.own_rows.size + row_filter.allowed.size + row_filter.query_groups.size == 0
    for number in range(lines):
        line = pointer(query_codes.hits, 0)[number]
        offset, tile_slot = line >> _SLOT_BITS, line & (1 << _SLOT_BITS) - 1
        block, query = first_block + offset, pointer(query_codes.queries, first_slot)[tile_slot]
        errors, rows = pointer(codes.terms, (block * 3 + ERROR) * BLOCK_ROWS), pointer(order, block * BLOCK_ROWS)
        scores = pointer(query_codes.scores, offset * TILE_SIZE + tile_slot * BLOCK_ROWS)
        header = get_header(query_codes, query)
        slope, limit, facts = header[SLOPE], header[THRESHOLD], get_error_terms(query_codes, query)
        rows_hit = bitmask(multiply_add(load(errors, 0, BLOCK_ROWS), slope, load(scores, 0, BLOCK_ROWS)) < limit)
        count, start = pointer(candidates.counts, query)[0], query * candidates.rows.shape[1]
        lower_bounds, candidate_rows = pointer(candidates.lower_bounds, start), pointer(candidates.rows, start)
        while rows_hit:
            lane_index = count_trailing_zeros(rows_hit)
            rows_hit &= rows_hit - 1
            score, error = np.float64(scores[lane_index]), np.float64(errors[lane_index])
            lower_bounds[count] = score + slope * error if products else _compute_lower_bound(score, error, facts)
            candidate_rows[count] = rows[lane_index]
            if unfiltered or accepts(row_filter, query, rows[lane_index]):
                count += 1
        pointer(candidates.counts, query)[0] = count
        is_full |= count > candidates.max_count
    return is_full


@kernel
def collect(
    codes: Codes,
    order: Array,
    batch: QueryPoints,
    workspace: tuple[QueryCodes, Quantizer],
    ranges: BlockRanges,
    row_filter: Filter,
    candidates: Candidates,
) -> bool:
    """As `Screen.collect`."""
    (query_codes, rounder), budget = workspace, _PRODUCTS_PER_CALL
    for query in range(query_codes.stale.size):
        query_codes.stale[query] = True
    for cell in range(ranges.spans.shape[0]):
        first, last = ranges.spans[cell, 0], ranges.spans[cell, 1]
        slot_count = (
            assign_slots(codes, cell, batch, ranges, candidates.radii, query_codes, rounder) if first < last else 0
        )
        while slot_count and first < last:
            count, slot, is_full = FIRST_ROUND_BLOCKS if ranges.first_round_rank else query_codes.chunk_blocks, 0, False
            count = count if first + count < last else last - first
            while slot < slot_count:
                is_single_query = slot_count - slot <= 2
                tile_hits = (
                    first,
                    slot,
                    _scan_blocks(codes, first, count, query_codes, slot, is_single_query),
                    batch.products,
                )
                next_slot = slot + 1 if is_single_query else slot + TILE_QUERIES
                for each in range(
                    slot, (next_slot if next_slot < slot_count else slot_count) if ranges.first_round_rank else slot
                ):
                    estimate_radius(
                        query_codes,
                        each,
                        (slot, count, get_mean_error(codes, first)),
                        ranges.first_round_rank,
                        batch,
                        candidates,
                    )
                is_full |= _add_tile_hits(codes, order, query_codes, tile_hits, row_filter, candidates)
                slot = next_slot
            budget -= count * BLOCK_ROWS * (slot_count + TILE_QUERIES) * (4 * codes.words.shape[1] + 32)
            ranges.spans[cell, 0] = first = first + count
            if is_full or budget < 0:
                return False
        ranges.spans[cell, 0] = last
    return True
