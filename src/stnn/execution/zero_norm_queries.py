"""Queries without a direction: zero ones under cosine, and constant ones under correlation.

Every row is at distance 1 from them, so no bound excludes one, and the first k rows are the result.
"""

import numpy as np

from stnn.core.results import NO_ROW, Array, Neighbors
from stnn.core.threads import split_range
from stnn.engines.base import Request
from stnn.metrics.base import Metric, ZeroNorm

_CHUNK_VALUES = 1 << 16
_NONE = np.empty(0, np.int64)


def find_zero_norm_queries(request: Request, metric: Metric) -> Array:
    """Return the indices of the queries that `fill_zero_norm_results` can serve."""
    queries, needs_zeros = request.queries, metric.traits.zero_norm is ZeroNorm.ZERO_ROWS
    if not metric.traits.zero_norm or type(queries) is not np.ndarray:
        return _NONE
    width = queries.shape[1]
    candidates = (queries[:, width // 2] == (0 if needs_zeros else queries[:, 0])).nonzero()[0]
    if not candidates.size or request.row_filter.query_groups.size:
        return _NONE
    is_zero_norm = request.limits[candidates] >= 1
    for span in split_range(len(candidates), _CHUNK_VALUES // width):
        values = queries[candidates[span]]
        is_zero_norm[span] &= (values == values[:, width // 2, None]).all(axis=1)
    return candidates[is_zero_norm]


def fill_zero_norm_results(
    out: Neighbors, queries: Array, row_count: int, allowed: Array, first_own_row: int | None
) -> None:
    """Write their results. Query i excludes row `first_own_row + i`."""
    k = out.indices.shape[1]
    first_rows = np.full(k + 1, NO_ROW)
    allowed_rows = (allowed.nonzero()[0] if allowed.size else np.arange(min(row_count, k + 1)))[: k + 1]
    first_rows[: len(allowed_rows)] = allowed_rows
    for span in split_range(len(queries), _CHUNK_VALUES // k):
        indices = first_rows[:-1]
        if first_own_row is not None:
            own = first_own_row + queries[span, None]
            indices = np.where(np.isin(own, allowed_rows) & (indices >= own), first_rows[1:], indices)
        out.indices[queries[span]], out.distances[queries[span]] = indices, np.where(indices < row_count, 1.0, np.inf)
