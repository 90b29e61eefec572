"""Validation of partitions on their workers, and construction of each worker's shards."""

import functools
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import dask
import numpy as np
from dask.delayed import Delayed

from stnn.core.results import Array, Matrix
from stnn.dask.blocks import delay_call, get_blocks, prefix_errors
from stnn.dask.checksums import check_unchanged, compute_checksum
from stnn.dask.shards import Shard
from stnn.metrics.estimates import Moments, moments_of
from stnn.metrics.table import canonical_name, needs_estimate
from stnn.segments import count_stored_bytes
from stnn.validation.coordinates import check_coordinate_order
from stnn.validation.device import to_host
from stnn.validation.rows import Names, check_column_names, read_rows

if TYPE_CHECKING:
    from distributed import Client

# Small partitions share an index, up to this size.
_SHARD_BYTES = 512 << 20
# A worker keeps its local partitions, up to this multiple of the mean number of rows per worker.
_MAX_IMBALANCE = 1.1


class ValidatedBlock:
    """The validated rows of a partition, or None if it is empty. Not a tuple, which Dask would traverse."""

    def __init__(self, rows: Matrix | None, columns: Names = None) -> None:
        self.rows, self.columns = rows, columns

    def __sizeof__(self) -> int:
        return 0 if self.rows is None else count_stored_bytes(self.rows)


class _Summary(NamedTuple):
    rows: int
    width: int
    columns: Names
    bytes: int
    moments: Moments | None
    checksum: int


class WorkerShards(NamedTuple):
    """The shards of one worker. One task searches them all, so traffic does not grow with the partitions."""

    worker: str | None
    shards: list[Delayed]


class FittedShards(NamedTuple):
    worker_shards: list[WorkerShards]
    sizes: list[int]  # of every partition
    shards_by_partition: dict[int, WorkerShards]  # for each partition that has rows: its worker, and just its own shard
    width: int
    columns: Names
    metric: Any
    metric_params: dict[str, Any]


def restrict_to_worker(worker: str | None) -> Any:
    """Annotate the tasks created in this block to run on `worker`, or on any other if it dies."""
    return dask.annotate() if worker is None else dask.annotate(workers=[worker], allow_other_workers=True)


def to_host_block(block: Any) -> Any:
    """Dask's own sparse arrays are those of the `sparse` package."""
    return block.to_scipy_sparse() if hasattr(block, "to_scipy_sparse") else to_host(block)


def _validate_block(partition: int, block: Any) -> ValidatedBlock:
    if np.shape(block)[:1] == (0,):
        return ValidatedBlock(None)
    with prefix_errors(f"partition {partition}"):
        return ValidatedBlock(*read_rows(to_host_block(block), 1, copy=False))


def _summarize(estimated_metric: str | None, block: ValidatedBlock) -> _Summary | None:
    if (rows := block.rows) is None:
        return None
    moments = moments_of(estimated_metric, rows) if estimated_metric else None
    return _Summary(
        rows.shape[0], rows.shape[1], block.columns, count_stored_bytes(rows), moments, compute_checksum(rows)
    )


def _build_shard(
    build: Callable[..., Shard], checksums: dict[int, int], blocks: list[ValidatedBlock], targets: list[Array]
) -> Shard:
    """`checksums` has the number and the checksum of each block."""
    pairs = zip(checksums.items(), blocks, strict=True)
    return build([check_unchanged("X", *expected, block.rows) for expected, block in pairs], targets)


def _assign_partitions(
    client: "Client | None", blocks: list[Delayed], summaries: dict[int, _Summary]
) -> dict[str | None, list[int]]:
    """The partitions of each worker, in order."""
    if client is None:
        return {None: list(summaries)}
    holders = client.who_has(client.futures_of(blocks))
    loads = Counter(dict.fromkeys(client.nthreads(), 0))
    max_rows = _MAX_IMBALANCE * sum(summary.rows for summary in summaries.values()) / len(loads)
    assigned: dict[str | None, list[int]] = {}
    for partition, summary in summaries.items():
        local_workers = [
            worker
            for worker in holders[blocks[partition].key]
            if not loads[worker] or loads[worker] + summary.rows <= max_rows
        ]
        worker = min(local_workers or loads, key=loads.__getitem__)
        loads[worker] += summary.rows
        assigned.setdefault(worker, []).append(partition)
    return assigned


def _group_into_shards(assigned_partitions: list[int], summaries: dict[int, _Summary]) -> list[list[int]]:
    groups, byte_count = list[list[int]](), _SHARD_BYTES
    for partition in assigned_partitions:
        if (byte_count := byte_count + summaries[partition].bytes) > _SHARD_BYTES or not groups:
            groups.append([])
            byte_count = summaries[partition].bytes
        groups[-1].append(partition)
    return groups


def _check_columns_match(summaries: dict[int, _Summary]) -> _Summary:
    if not summaries:
        raise ValueError("X is empty: an index needs at least one row.")
    first = next(iter(summaries.values()))
    for partition, summary in summaries.items():
        if summary.width != first.width:
            raise ValueError(
                f"Partition {partition} of X has {summary.width} columns, but the first has {first.width}."
            )
        check_column_names(summary.columns, first.columns, f"partition {partition}")
    return first


def fit_shards(
    X: Any,
    targets: Callable[[list[int]], list[Delayed]] | None,
    options: dict[str, Any],
    n_jobs: int | None,
    client: "Client | None",
) -> FittedShards:
    """Build the shards. `targets` gives delayed blocks of targets, for the sizes of the partitions that have rows."""
    metric = canonical_name(options["metric"])
    if metric == "precomputed":
        raise ValueError("metric='precomputed' cannot be split into partitions of rows. Use stnn.NearestNeighbors.")
    estimated_metric = metric if needs_estimate(metric, options["metric_params"]) else None
    checks = [
        delay_call("stnn-check", partial(_validate_block, partition), block)
        for partition, block in enumerate(get_blocks(X).blocks)
    ]
    blocks = list(dask.persist(*checks, scheduler=client))
    all_summaries = dask.compute(
        *(delay_call("stnn-summary", partial(_summarize, estimated_metric), block) for block in blocks),
        scheduler=client,
    )
    summaries = {partition: summary for partition, summary in enumerate(all_summaries) if summary}
    first, params = _check_columns_match(summaries), dict(options["metric_params"] or {})
    check_coordinate_order(options["metric"], first.columns, "X")
    if estimated_metric:
        params |= functools.reduce(Moments.merge, (each.moments for each in summaries.values())).options()
    sizes = [summary.rows if summary else 0 for summary in all_summaries]
    row_offsets = np.cumsum([0, *sizes]).tolist()
    labels = dict(zip(summaries, targets([size for size in sizes if size]), strict=True)) if targets else {}
    plan = [
        (worker, partitions)
        for worker, assigned_partitions in _assign_partitions(client, blocks, summaries).items()
        for partitions in _group_into_shards(assigned_partitions, summaries)
    ]
    builds = []
    for worker, partitions in plan:
        build = partial(
            Shard.build,
            options | {"metric_params": params},
            n_jobs,
            [row_offsets[partition] for partition in partitions],
        )
        build = partial(_build_shard, build, {partition: summaries[partition].checksum for partition in partitions})
        with restrict_to_worker(worker):
            rows, own_targets = (
                [blocks[partition] for partition in partitions],
                [labels[partition] for partition in partitions if labels],
            )
            builds.append(delay_call("stnn-shard", build, rows, own_targets))
    shards = dask.persist(*builds, scheduler=client)
    if client is not None:
        from distributed import wait

        from stnn.dask.placement import PinSearchTasks

        client.register_plugin(PinSearchTasks())

        for future in wait(shards).done:
            if future.status != "finished":
                future.result()
    worker_shards, shards_by_partition = (
        {worker: WorkerShards(worker, []) for worker, _ in plan},
        dict[int, WorkerShards](),
    )
    for (worker, partitions), shard in zip(plan, shards, strict=True):
        worker_shards[worker].shards.append(shard)
        shards_by_partition |= dict.fromkeys(partitions, WorkerShards(worker, [shard]))
    return FittedShards(
        list(worker_shards.values()), sizes, shards_by_partition, first.width, first.columns, options["metric"], params
    )
