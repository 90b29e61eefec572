"""The interface between the screened scan and a screen, which selects candidates by a lower bound."""

from typing import Any, NamedTuple, Protocol

from stnn.bounds.layout import Layout
from stnn.core.results import Array
from stnn.engines.base import BuildArguments
from stnn.filters import Filter, accepts
from stnn.kernels.compiler.jit import inline

# A screen adds at most this many candidates to a query between two tests of `Candidates.max_count`.
CHUNK_ROWS = 512

# The same limit for ranges that have a `first_round_rank`.
FIRST_ROUND_ROWS = 1024


class Batch(NamedTuple):
    """Queries prepared for a screen. In its units, a query's radius is `embedded radius * gain + shift`."""

    gains: Array
    shifts: Array
    # float32[cell, query]: at most the distance to any row of the cell, and -inf for the query's own; or None
    lower_bounds: Array | None
    prepared: Any  # specific to the screen
    first_round_rows: int = 0  # the most rows from which the screen can estimate a radius without verification


class BlockRanges(NamedTuple):
    """Blocks still to scan."""

    spans: Array  # int64[cell, (first, stop)]; the screen advances `first`
    is_needed: Array  # bool[cell, query]
    first_round_rank: int = 0  # if set, the screen should estimate radii that hold this many of these rows


class Candidates(NamedTuple):
    """Rows that await verification, for each query of a batch."""

    radii: Array  # in the screen's units, and within ±2^60: only a row strictly beyond may be excluded
    estimated_radii: Array  # the radii that the screen estimated, or inf
    lower_bounds: Array  # float32[query, position]: at most the distance, in the same units
    rows: Array
    counts: Array
    max_count: int  # a query with more than this must be verified before another chunk is scanned


@inline
def add_candidate(candidates: Candidates, row_filter: Filter, query: int, row: int, lower_bound: float) -> bool:
    """Add a row if the filter accepts it. Return whether the query's candidate list is now full."""
    count = candidates.counts[query]
    if accepts(row_filter, query, row):
        candidates.lower_bounds[query, count], candidates.rows[query, count] = lower_bound, row
        candidates.counts[query] = count + 1
    return bool(count >= candidates.max_count)


class Screen(Protocol):
    structure: Any  # as `Engine.structure`
    layout: Layout
    radius_routine: tuple[int, int]  # as `metrics.dense.get_radius_routine` gives it
    seconds_per_query: float  # roughly, on one core

    def __init__(self, source: BuildArguments, structure: Any = None) -> None: ...

    def prepare(self, queries: Array, query_data: Array | None = None) -> Batch:
        """`queries` are C-contiguous float64, and `query_data` is as in `Request`. One thread uses the batch."""

    def collect(self, batch: Batch, ranges: BlockRanges, row_filter: Filter, candidates: Candidates) -> bool:
        """Add candidates until a query's list is full, or for about 0.1 s. Return whether `ranges` are finished."""
