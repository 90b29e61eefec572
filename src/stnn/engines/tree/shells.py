"""Counting hits where boxes cannot prune. By the triangle inequality, rows near the center need no distance."""

import numpy as np

from stnn.core.results import Array
from stnn.core.threads import parallel_map, raise_if_cancelled, split_evenly, split_range
from stnn.engines.base import Request
from stnn.engines.tree.gauge import BOUNDED, SCORE, ScoreBounds
from stnn.filters import Filter, accepts
from stnn.kernels.compiler.jit import kernel
from stnn.kernels.simd.memory import pointer
from stnn.metrics.base import ROUNDING, Space
from stnn.metrics.dense import RowRoutine, compute_row_distances
from stnn.metrics.euclidean import SAFE_LOW

_NORM_ORDERS = {Space.EUCLIDEAN: 2, Space.MANHATTAN: 1, Space.CHEBYSHEV: np.inf}
_BATCH_SIZE = 64
_TILE_ROWS = 16
_VALUES_PER_CALL = 1 << 26


@kernel
def _count_rows(
    routine: RowRoutine,
    rows: Array,
    queries: Array,
    ends: Array,
    limits: Array,
    row_filter: Filter,
    out: tuple[Array, Array],
) -> None:
    """Add to each query's count those of its first `ends` rows that are within its limit."""
    counts, distances = out
    for start in range(0, rows.size, _TILE_ROWS):
        for query in range(len(queries)):
            size = min(_TILE_ROWS, min(rows.size, ends[query]) - start)
            if size > 0:
                values = pointer(queries, query * routine.width)
                compute_row_distances(routine, pointer(rows, start), size, values, pointer(distances, 0), False)
                for i in range(size):
                    counts[query] += distances[i] <= limits[query] and accepts(row_filter, query, rows[start + i])


def _compute_norms(rows: Array, center: Array, order: float) -> Array:
    """Distances from the center, rounded up."""
    chunks = split_range(len(rows), (1 << 17) // rows.shape[1])
    norms = np.concatenate([np.linalg.norm(rows[chunk] - center, order, axis=1) for chunk in chunks])
    return np.nan_to_num(norms, nan=np.inf, posinf=np.inf) * (1 + 4 * ROUNDING) + SAFE_LOW**0.5


def count_by_shells(rows: Array, score_bounds: ScoreBounds, space: Space, request: Request) -> Array:
    """Count the accepted rows within each query's limit."""
    count, row_filter, order = len(rows), request.row_filter, _NORM_ORDERS[space]
    ascending, ends = np.arange(count), np.full(len(request.limits), count)
    if score_bounds.relation != BOUNDED and not row_filter.is_selective and not row_filter.own_rows.size:
        with np.errstate(all="ignore"):
            center = rows[:: count // 1024 + 1].mean(axis=0, dtype=np.float64)
            norms = _compute_norms(rows, center, order)
            radii = (
                np.sqrt(request.limits) if score_bounds.squared and score_bounds.relation == SCORE else request.limits
            )
            inner_radii = np.nan_to_num(
                radii * (1 - 4 * ROUNDING) - _compute_norms(request.queries, center, order), nan=-1
            )
        ascending = np.argsort(norms)
        ends -= np.searchsorted(norms[ascending], inner_radii)
    descending, counts = ascending[::-1].copy(), count - ends

    def run(batch: slice) -> None:
        part, out = request.part(batch), (counts[batch], np.empty(_TILE_ROWS))
        queries, limits = part.copy_dense_queries(), part.limits.copy()
        for span in split_range(int(ends[batch].max()), _VALUES_PER_CALL // queries.size):
            raise_if_cancelled()
            _count_rows(
                score_bounds.measure, descending[span], queries, ends[batch] - span.start, limits, part.row_filter, out
            )

    parallel_map(run, split_evenly(len(ends), _BATCH_SIZE, request.threads), request.threads)
    return counts
