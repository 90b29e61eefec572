"""The loops that the simpler screens share: chunks of blocks that stay in cache, and queries within a chunk."""

from collections.abc import Callable
from typing import Any, NamedTuple

from stnn.core.results import Array
from stnn.engines.scan.screen import CHUNK_ROWS, BlockRanges, Candidates, add_candidate
from stnn.filters import Filter
from stnn.kernels.compiler.jit import inline
from stnn.kernels.simd.lanes import Lanes, count_trailing_zeros, extract_lane

_CHUNK_BYTES = 16 << 10
_SECONDS_PER_CALL = 0.03


class ChunkSizes(NamedTuple):
    chunk_blocks: int
    blocks_per_call: int

    @classmethod
    def from_blocks(cls, blocks: Array, block_rows: int, seconds_per_query: float) -> "ChunkSizes":
        chunk = max(1, min(CHUNK_ROWS // block_rows, _CHUNK_BYTES // blocks[0].nbytes))
        return cls(chunk, int(_SECONDS_PER_CALL / seconds_per_query * len(blocks)))


class Output(NamedTuple):
    """Where a scan sends the rows that pass."""

    order: Array
    row_filter: Filter
    candidates: Candidates


@inline
def add_candidate_lanes(output: Output, query: int, first_slot: int, passed: int, lower_bounds: Lanes) -> bool:
    """Add the slot of each bit in `passed` as a candidate. Return whether the query's list is now full."""
    is_full = False
    while passed:
        lane_index = count_trailing_zeros(passed)
        passed &= passed - 1
        row = output.order[first_slot + lane_index]
        if row >= 0:
            is_full |= add_candidate(
                output.candidates, output.row_filter, query, row, extract_lane(lower_bounds, lane_index)
            )
    return is_full


@inline
def scan_ranges(
    scan: Callable[..., bool], group: int, operands: Any, chunk_sizes: ChunkSizes, ranges: BlockRanges, output: Output
) -> bool:
    """As `Screen.collect`. `scan(operands, blocks, query, output)` scans a range of blocks for `group` queries."""
    (first, last), queries = (ranges.spans[0, 0], ranges.spans[0, 1]), output.candidates.counts.size
    budget, is_full = chunk_sizes.blocks_per_call, False
    while first < last and budget >= 0 and not is_full:
        stop = min(first + chunk_sizes.chunk_blocks, last)
        for query in range(0, queries, group):
            is_full |= scan(operands, range(first, stop), query, output)
        budget, first = budget - (stop - first) * queries, stop
    ranges.spans[0, 0] = first
    return bool(first >= last and not is_full)
