"""Searching once for a query that a batch holds many times, as batches of counts, codes or colors do."""

import numpy as np

from stnn.core.results import Neighbors
from stnn.core.threads import parallel_map, split_range
from stnn.engines.base import Request
from stnn.validation.distinct import DistinctRows, estimate_distinct_count, find_distinct_rows, get_sample_size

# Below either, deduplication costs more than a few percent of the search.
_MIN_QUERIES, _MIN_PAIRS = 100, 1 << 15
_DISTINCT_BYTES = 32 << 20
_SAFETY_FACTOR = 0.8
_NEIGHBORS_PER_TASK, _MIN_NEIGHBORS_PER_THREAD = 1 << 16, 1 << 18


def find_distinct_queries(request: Request, row_count: int) -> DistinctRows | None:
    """Return the distinct queries, if most are duplicates and all have the same limit and filter."""
    queries, count, row_filter = request.queries, len(request.limits), request.row_filter
    if count < _MIN_QUERIES or count * row_count < _MIN_PAIRS or not isinstance(queries, np.ndarray):
        return None
    max_count = min(count // 2, _DISTINCT_BYTES // (queries[0].nbytes + 8))
    if row_filter.own_rows.size or row_filter.query_groups.size or get_sample_size(count) > max_count:
        return None
    if estimate_distinct_count(queries) > _SAFETY_FACTOR * max_count or (request.limits != request.limits[0]).any():
        return None
    return find_distinct_rows(queries, max_count)


def expand_results(out: Neighbors, distinct: DistinctRows, threads: int) -> None:
    """Give every query its result, where `out` starts with those of the distinct ones."""
    count, size = len(distinct.rows), _NEIGHBORS_PER_TASK // out.indices.shape[1]
    threads = min(threads, out.indices.size // _MIN_NEIGHBORS_PER_THREAD)

    def fill(span: slice) -> None:
        for values in out:
            values[:count].take(distinct.numbers[count:][span], 0, values[count:][span], "clip")

    parallel_map(fill, split_range(len(distinct.numbers) - count, size), threads)
    # No result moves to a lower index, so going backwards overwrites none that is still needed.
    for span in reversed(split_range(count, size)):
        for values in out:
            values[span] = values.take(distinct.numbers[span], 0)
