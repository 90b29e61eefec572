"""The task graph of a search: each batch of queries is sent to every worker, and the results are merged."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from numpy.typing import DTypeLike

from stnn.core.results import Array, Matrix, Neighbors
from stnn.core.sampling import sample_rank
from stnn.dask.blocks import SEARCH_TASK, Blocks, as_array, delay_call, get_blocks, prefix_errors
from stnn.dask.checksums import BatchValue, apply_to_batch, create_batch, delay_on_batch
from stnn.dask.fitting import FittedShards, restrict_to_worker, to_host_block
from stnn.dask.results import PartialResult, merge
from stnn.dask.shards import SAMPLE_FRACTION, Search, Shard
from stnn.prediction.duplicates import EXCLUDED
from stnn.prediction.neighborhoods import NO_TIES, Neighborhoods, Ties, find_tied_queries
from stnn.prediction.summands import Summands
from stnn.prediction.tie_search import TieQueries
from stnn.validation.coordinates import check_coordinate_order
from stnn.validation.frames import get_column_names
from stnn.validation.rows import Names, read_queries

_BATCH_BYTES = 64 << 20
# The probability that an estimated radius is too small, which costs a second round for that query.
_MISS_RATE = 1e-3


class Output(NamedTuple):
    """The shape and dtype of one query's output."""

    row_shape: tuple[int, ...]
    dtype: DTypeLike


def _read_query_block(partition: int, width: int, columns: Names, metric: Any, block: Any) -> Matrix:
    if np.shape(block)[:1] == (0,):
        return np.empty((0, width))
    with prefix_errors(f"partition {partition}"):
        check_coordinate_order(metric, get_column_names(block), "X")
        return read_queries(to_host_block(block), width, columns, 1)


def _get_query_blocks(fitted: FittedShards, X: Any) -> Blocks:
    if X is not None:
        blocks, sizes = get_blocks(X)
        reads = (
            partial(_read_query_block, partition, fitted.width, fitted.columns, fitted.metric)
            for partition in range(len(blocks))
        )
        return Blocks(
            [delay_call("stnn-queries", read, block) for read, block in zip(reads, blocks, strict=True)], sizes
        )
    blocks, first = [], 0
    for partition, size in enumerate(fitted.sizes):
        if size:
            with restrict_to_worker(fitted.shards_by_partition[partition].worker):
                blocks.append(
                    delay_call(
                        SEARCH_TASK, Shard.get_rows, fitted.shards_by_partition[partition].shards[0], first, size
                    )
                )
        else:
            blocks.append(delay_call("stnn-queries", np.empty, (0, fitted.width)))
        first += size
    return Blocks(blocks, fitted.sizes)


def _group_into_batches(queries: Blocks, max_rows: int) -> list[Blocks]:
    """Small blocks of known size share their tasks."""
    batches, row_count = list[Blocks](), math.nan
    for block, size in zip(*queries, strict=True):
        if not (row_count := row_count + size) <= max_rows:
            batches.append(Blocks([], ()))
            row_count = size
        batches[-1] = Blocks([*batches[-1].blocks, block], (*batches[-1].sizes, size))
    return batches


def _broadcast(fitted: FittedShards, task: Callable[..., Any], *arguments: Any) -> list[Delayed]:
    results = []
    for worker_shards in fitted.worker_shards:
        with restrict_to_worker(worker_shards.worker):
            results.append(delay_on_batch(SEARCH_TASK, task, *arguments, *worker_shards.shards))
    return results


def _estimate_radii(rank: int, *sampled: PartialResult) -> Neighbors:
    return merge(rank, *sampled).get_kth(rank)


def _get_incomplete_queries(k: int, queries: Matrix, result: PartialResult) -> Matrix:
    return queries[(result.counts < k).nonzero()[0]]


def _merge_retries(k: int, result: PartialResult, *retries: PartialResult) -> PartialResult:
    incomplete = result.counts < k
    return (
        merge(k, result.select(result.repeat_per_hit(~incomplete)), merge(k, *retries).expand_queries(incomplete))
        if incomplete.any()
        else result
    )


def _search_nearest(fitted: FittedShards, search: Search, k: int, queries: Delayed) -> Delayed:
    workers, rank = len(fitted.worker_shards), sample_rank(k, SAMPLE_FRACTION, _MISS_RATE)
    # Requesting fewer than `rank` sampled rows from each worker can only increase the radius.
    rank_per_worker = min(rank, 1 + math.ceil(2 * rank / workers))
    if rank_per_worker * workers + rank / SAMPLE_FRACTION >= k * workers:
        return delay_on_batch(
            "stnn-merge", merge, k, *_broadcast(fitted, partial(search.search_nearest, k), queries, None)
        )
    last = delay_on_batch(
        "stnn-guess",
        _estimate_radii,
        rank,
        *_broadcast(fitted, partial(search.search_samples, rank_per_worker), queries),
    )
    result = delay_on_batch(
        "stnn-merge", merge, k, *_broadcast(fitted, partial(search.search_nearest, k), queries, last)
    )
    incomplete = delay_on_batch("stnn-short", _get_incomplete_queries, k, queries, result)
    return delay_on_batch(
        "stnn-merge",
        _merge_retries,
        k,
        result,
        *_broadcast(fitted, partial(search.search_nearest, k), incomplete, None),
    )


def _get_row_counts(*blocks: Matrix) -> list[int]:
    return [block.shape[0] for block in blocks]


def _exclude_own_rows(first_row: int, k: int | None, result: PartialResult) -> PartialResult:
    result = result.select(result.hits.indices != result.repeat_per_hit(first_row + np.arange(len(result.counts))))
    return result if k is None else result.take_first(k)


def _get_tie_queries(k: int, first_row: int | None, queries: Matrix, result: PartialResult) -> TieQueries:
    neighbors = result.to_neighbors(k + 1)
    tied = find_tied_queries(neighbors, k)
    own_rows = np.full(len(tied), EXCLUDED) if first_row is None else first_row + tied
    return TieQueries(queries[tied], neighbors.distances[tied, k - 1], own_rows)


class SearchSpec(NamedTuple):
    """The k nearest rows or those within a radius, and how to turn them into outputs.

    `convert` gets a `PartialResult`. With `create_summands`, which takes a shard's targets, it gets
    `Neighborhoods` and the targets that their indices refer to.
    """

    k: int | None
    radius: float
    convert: Callable[..., list[Array]]
    outputs: list[Output]
    create_summands: Callable[[Array], Summands] | None = None


def _convert(spec: SearchSpec, result: PartialResult, *worker_sums: list[Any]) -> list[Array]:
    if (k := spec.k) is not None and (result.counts < k).any():
        raise ValueError("The distance from a query to one of its neighbors is too large for float64 to hold.")
    if k is None or spec.create_summands is None:
        return spec.convert(result)
    neighbors, ties = result.to_neighbors(k + 1), NO_TIES
    if sums := [matrix for each in worker_sums for matrix in each]:
        ties = Ties.from_sums(neighbors, k, find_tied_queries(neighbors, k), sum(sums[1:], sums[0]))
    return spec.convert(Neighborhoods(*neighbors, k, ties), result.targets)


def _split_outputs(spec: SearchSpec, sizes: list[int], *results: BatchValue) -> list[list[Array]]:
    """Return each output, split into the batch's blocks."""
    outputs = apply_to_batch(partial(_convert, spec), *results).value
    return [np.split(output, np.cumsum(sizes)[:-1]) for output in outputs]


def _search_batch(
    fitted: FittedShards, search: Search, spec: SearchSpec, queries: Any, first_row: int | None
) -> list[Any]:
    """The delayed arguments of `_convert`. `first_row` is the number of the first query, if the queries are rows."""
    k, excludes_self = spec.k, first_row is not None
    if k is None:
        within = partial(search.search_radius, spec.radius)
        result = delay_on_batch("stnn-merge", merge, None, *_broadcast(fitted, within, queries))
    else:
        k = min(k + (spec.create_summands is not None), sum(fitted.sizes) - excludes_self)
        result = _search_nearest(fitted, search, k + excludes_self, queries)
    if excludes_self:
        result = delay_on_batch("stnn-exclude", _exclude_own_rows, first_row, k, result)
    if spec.create_summands is None:
        return [result]
    tied = delay_on_batch("stnn-tied", _get_tie_queries, spec.k, first_row, queries, result)
    return [result, *_broadcast(fitted, partial(search.sum_ties, spec.create_summands), tied)]


def build_search_graph(
    fitted: FittedShards, X: Any, spec: SearchSpec, batch_size: int | None, n_jobs: int | None
) -> list[da.Array]:
    """Return lazy outputs, in the blocks of X. Without X, each indexed row is a query that excludes itself."""
    queries = _get_query_blocks(fitted, X)
    max_rows = batch_size or _BATCH_BYTES // (8 * fitted.width + 16 * (spec.k or 256) * len(fitted.worker_shards))
    search = Search(n_jobs, int(np.nansum(queries.sizes)))
    batches, results, first = _group_into_batches(queries, max_rows), [], 0.0
    for batch in batches:
        stacked = delay_call("stnn-batch", create_batch, batch.blocks)
        result = _search_batch(fitted, search, spec, stacked, int(first) if X is None else None)
        sizes = (
            delay_call("stnn-sizes", _get_row_counts, *batch.blocks)
            if math.isnan(sum(batch.sizes))
            else list(batch.sizes)
        )
        results.append(delay_call("stnn-finish", partial(_split_outputs, spec), sizes, *result))
        first += sum(batch.sizes)
    return [as_array(batches, results, output_index, *output) for output_index, output in enumerate(spec.outputs)]
