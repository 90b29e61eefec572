"""Rejecting results that cannot fit in memory, before the system kills the process for them."""

import functools
import math
import time

import numpy as np

from stnn.core.cgroups import read_available_memory
from stnn.engines.base import SearchStats
from stnn.execution.search import Search

# Below this size, a result is allocated without a check of free memory.
MEMORY_CHECK_MIN_BYTES = 128 << 20
BYTES_PER_NEIGHBOR = 16
# Joining the hits of several threads takes memory too.
_BYTES_PER_HIT = 24
# If half of a random sample of queries have c hits, an eighth of all do, but for a chance below 1e-6.
_SAMPLED_QUERIES, _MIN_FRACTION_ABOVE = 32, 1 / 8
# Starting on the sample costs about a hundredth of searching for this many queries.
_MIN_QUERIES_FOR_SAMPLING = 2000


@functools.lru_cache(maxsize=1)
def _read_free_bytes(second: int) -> int:
    import psutil

    free = int(psutil.virtual_memory().available)
    # A container or a batch job sees the host's free memory, but is held to its own limit.
    if (available := read_available_memory()) is not None:
        free = min(free, available)
    return max(free, MEMORY_CHECK_MIN_BYTES)


def free_bytes() -> int:
    return _read_free_bytes(int(time.monotonic()))


def check_neighbors_fit(query_count: int, k: int) -> None:
    required_bytes = query_count * k * BYTES_PER_NEIGHBOR
    if required_bytes > MEMORY_CHECK_MIN_BYTES and required_bytes > (free := free_bytes()):
        raise MemoryError(
            f"{k:,} neighbors for each of {query_count:,} queries take {required_bytes / 1e9:,.1f} GB, but "
            f"{free / 1e9:,.1f} GB of memory is free. Use a smaller k, or take the results in batches with "
            "Index.search_batches."
        )


def get_hit_limit(pair_count: int) -> float:
    """Return the most hits that fit in memory, or inf if `pair_count` hits would."""
    if pair_count * _BYTES_PER_HIT <= MEMORY_CHECK_MIN_BYTES or pair_count <= (limit := free_bytes() // _BYTES_PER_HIT):
        return math.inf
    return limit


def check_result_fits(search: Search) -> float:
    """Raise `MemoryError` if k or a sample of the queries shows that the result cannot fit. Return the hit limit."""
    if search.mode.k:
        check_neighbors_fit(search.count, search.mode.k)
        return math.inf
    limit = get_hit_limit(search.count * search.row_count)
    if limit == math.inf or search.count < _MIN_QUERIES_FOR_SAMPLING:
        return limit
    query_limit, above_count, below_count = limit / (search.count * _MIN_FRACTION_ABOVE), 0, 0
    # Query 0 has the whole job ahead of it, so the engine is built for the whole job.
    for query in [0, *np.random.default_rng(0).integers(search.count, size=_SAMPLED_QUERIES - 1).tolist()]:
        try:
            search.run(query, query + 1, SearchStats(None, query_limit))
            below_count += 1
        except MemoryError:
            above_count += 1
        # A search that fits usually shows it at once. Stopping early can only lower the chance of an error.
        if below_count > above_count + 1:
            return limit
    raise MemoryError(
        f"A sample of the queries shows that the radius search would find more than {limit:,} neighbors, which exceeds "
        "available memory. Use a smaller radius, or take the results in batches with Index.search_radius_batches."
    )
