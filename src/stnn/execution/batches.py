"""Results in batches, for those that need not fit in memory all at once."""

from collections.abc import Iterator

from stnn.core.results import Hits, Neighbors
from stnn.core.threads import split_range
from stnn.engines.base import SearchStats
from stnn.execution.memory import BYTES_PER_NEIGHBOR, check_neighbors_fit, get_hit_limit
from stnn.execution.reports import NULL_STATS, progress_bar
from stnn.execution.search import Search
from stnn.storage.mapped import MappedFile

_NEIGHBORS_PER_BATCH = (32 << 20) // BYTES_PER_NEIGHBOR
_FIRST_RADIUS_BATCH = 256


def iter_neighbor_batches(search: Search, size: int | None, progress: bool) -> Iterator[tuple[slice, Neighbors]]:
    k = search.mode.k
    with progress_bar(search.count, progress) as advance:
        for batch in split_range(search.count, size or _NEIGHBORS_PER_BATCH // k):
            check_neighbors_fit(batch.stop - batch.start, k)
            yield batch, search.run(batch.start, batch.stop, SearchStats(advance) if advance else NULL_STATS)


def iter_hit_batches(search: Search, size: int | None, progress: bool) -> Iterator[tuple[slice, Hits]]:
    """Without a `size`, each batch is sized from the one before, and split if it finds far more than that did."""
    start, query_count = 0, size or _FIRST_RADIUS_BATCH
    with progress_bar(search.count, progress) as advance:
        while start < search.count:
            query_count = min(query_count, search.count - start)
            may_split = size is None and query_count > 1
            limit = 2 * _NEIGHBORS_PER_BATCH if may_split else get_hit_limit(query_count * search.row_count)
            try:
                hits = search.run(start, start + query_count, SearchStats(None, limit))
            except MemoryError:
                if not may_split:
                    raise
                query_count = max(1, query_count // 4)
                continue
            if advance:
                advance(query_count)
            yield slice(start, start + query_count), hits
            start += query_count
            fitting_count = query_count * _NEIGHBORS_PER_BATCH // (len(hits.indices) + query_count)
            query_count = size or max(1, min(fitting_count, 16 * query_count))


def check_between_batches[Batch](batches: Iterator[Batch], query_file: MappedFile | None) -> Iterator[Batch]:
    """Raise if memory-mapped queries change, since they were validated only before the first batch."""
    if query_file is None:
        yield from batches
        return
    query_file.check_unchanged()
    for batch in batches:
        query_file.check_unchanged()
        yield batch
        query_file.check_unchanged()
