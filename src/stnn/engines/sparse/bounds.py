"""The minimum score of a row that lies within a given distance of a query.

All rounding margins of the sparse screen are here. docs/internals/sparse.md derives them.
"""

from typing import Any

import numpy as np

from stnn.engines.sparse.codes import (
    HIGHEST_CODE,
    HIGHEST_SQUARE,
    LOWEST_CODE,
    TOP_CODE,
    TOP_SQUARE,
    Scale,
    compute_power_ratio,
)
from stnn.kernels.compiler.jit import inline, subroutine
from stnn.metrics.base import ROUNDING, SMALLEST_NORMAL
from stnn.metrics.sparse import raised
from stnn.metrics.sparse_forms import CORRELATION, COUNT, INNER, JACCARD, POWER_SUM, RATIO, Form

# A query scores a row with overlap S and weight W as (S - slope * W) / (1 + damping * W).
QUERY_STATE_DTYPE = np.dtype(
    [
        ("slope", np.float32),
        ("damping", np.float32),
        ("estimate", np.float32),  # the lowest score that the last round collected
        ("max_score", np.float32),  # inf, or in a second round the estimate of the first
        ("size", np.float64),
        ("unit", np.float64),
        ("relative", np.float64),  # the margin, as a fraction of the summands
        ("margin", np.float64),  # beyond what the slope covers
        ("max_error", np.float64),  # a bound on the total error of a score
        ("block", np.int64),  # rows per block of a sweep, or 0 to revisit the posting lists instead
        ("resume_offset", np.int64),  # rows of the ranking, or of the chunk, that an interrupted kernel has processed
        ("can_prune", np.bool_),  # false if float32 gives no valid bound, and every row is verified
        ("skips_zero", np.bool_),  # whether an overlap of 0 proves that a row shares no feature
        ("complete", np.bool_),  # whether the last round collected exactly the rows that share a feature
    ],
    align=True,
)
type QueryState = Any

_MAX_SHARED_FEATURES = 1 << 20
_SAFE_LOW, _SAFE_HIGH = 2.0**-400, 2.0**400


@inline
def set_bound(state: QueryState, form: Form, scale: Scale, term: float, length: int) -> None:
    """Complete the state of a query with `length` entries, whose `size` and `unit` are set."""
    shared = length if length < scale.max_row_length else scale.max_row_length
    relative, absolute = (shared + 16) * scale.relative_margin, (shared + 1) * scale.absolute_margin
    slope, damping, extent = 0.0, 0.0, state.size
    can_prune = shared < _MAX_SHARED_FEATURES and state.size < (HIGHEST_SQUARE if form.squared else HIGHEST_CODE)
    if form.kind == POWER_SUM or form.kind == COUNT:
        slope = (1 - relative) / 2
    elif form.kind == RATIO or form.kind == JACCARD:
        state.size = max(state.size, LOWEST_CODE)
        damping = 1 / state.size
    elif form.kind == INNER:
        slope, extent = -relative, 0.0
        can_prune &= min(state.unit, scale.value) > _SAFE_LOW and max(state.unit, scale.value) < _SAFE_HIGH
    elif form.kind == CORRELATION:
        slope, extent = term, max(state.size, 1.0) * max(scale.largest_size, 1.0)
        can_prune &= extent < 2.0**20
    state.slope, state.damping, state.can_prune = slope if can_prune else 0.0, damping if can_prune else 0.0, can_prune
    state.relative, state.margin, state.max_score = relative, relative * extent + absolute, np.inf
    state.max_error = state.margin + (relative * scale.largest_size if form.kind == INNER else 0.0)


@subroutine
def compute_min_score(state: QueryState, form: Form, scale: Scale, threshold: float) -> np.float32:
    """Return a lower bound on the score of any row within the distance `threshold`."""
    if not state.can_prune or threshold == np.inf:
        return np.float32(-np.inf)
    radius = max(threshold, 0.0) * (1 + ROUNDING) + SMALLEST_NORMAL
    if form.kind == POWER_SUM:
        if form.p < 1:
            powers = (compute_power_ratio(radius, scale.value, form.p) + SMALLEST_NORMAL) / scale.weight
        else:
            length = raised(radius, form.root / form.p) / raised(scale.weight, 1 / form.p) + SMALLEST_NORMAL
            powers = raised(length / scale.value, form.p)
        score = (state.size - powers * (TOP_SQUARE if form.squared else TOP_CODE) * (1 + state.relative)) / 2
    elif form.kind == COUNT:
        score = (state.size - radius * form.factor * (1 + state.relative)) / 2
    elif form.kind == INNER:
        score = -threshold / state.unit / scale.value * TOP_CODE
    elif form.kind == RATIO or form.kind == JACCARD:
        radius = min(radius, 1.0)
        score = state.size * (1 - (radius if form.kind == RATIO else radius / (2 - radius))) / 2
    else:
        score = 1 - raised(radius, form.root) * form.factor
    return np.float32(score - state.margin)


@inline
def estimate_min_score(state: QueryState, kth_score: np.float32) -> np.float32:
    """Return slightly less than the minimum score of the k-th nearest row, assuming that the bound is tight."""
    return np.float32(kth_score - 6 * (state.max_error + state.relative * abs(kth_score)))
