"""Dask collections as lists of delayed blocks of rows, and back."""

import contextlib
import dataclasses
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from numpy.typing import DTypeLike

from stnn.core.errors import ArgumentValueError
from stnn.core.results import Array

SEARCH_TASK = "stnn-search"


class Blocks(NamedTuple):
    blocks: list[Delayed]
    sizes: Sequence[float]  # rows in each; NaN where unknown


def delay_call(name: str, function: Callable[..., Any], *arguments: Any) -> Delayed:
    """Create a delayed call. Bind constants with `partial`, since Dask traverses the arguments."""
    return dask.delayed(function, name=name)(*arguments, dask_key_name=f"{name}-{uuid.uuid4().hex}")


@contextlib.contextmanager
def prefix_errors(context: str) -> Iterator[None]:
    """Prefix a `ValueError` with `context`, which its row numbers are relative to."""
    try:
        yield
    except ArgumentValueError as error:
        raise dataclasses.replace(error, prefix=f"In {context}: {error.prefix}") from None
    except ValueError as error:
        raise ValueError(f"In {context}: {error}") from None


def get_blocks(data: Any) -> Blocks:
    """The partitions of a Dask array, frame or series. Anything else is one partition."""
    if isinstance(data, da.Array):
        row_blocks = (
            data if math.prod(data.numblocks[1:]) == 1 else data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
        )
        return Blocks(row_blocks.to_delayed().ravel().tolist(), row_blocks.chunks[0])
    blocks = data.to_delayed() if dask.is_dask_collection(data) else [dask.delayed(data, traverse=False)]
    return Blocks(blocks, [math.nan] * len(blocks))


def _join_slices(spans: list[slice], *blocks: Array) -> Array:
    return np.concatenate([block[span] for block, span in zip(blocks, spans, strict=True)])


def rechunk_blocks(source: Blocks, sizes: Sequence[int]) -> list[Delayed]:
    """Rechunk array blocks of known sizes to `sizes`, which are all positive."""
    if sum(source.sizes) != sum(sizes):
        raise ValueError(f"y has {sum(source.sizes):,} rows, but X has {sum(sizes):,}.")
    bounds, stops, blocks = np.cumsum([0, *source.sizes]), np.cumsum(sizes), []
    for start, stop in zip(stops - sizes, stops, strict=True):
        overlapping = range(np.searchsorted(bounds, start, "right") - 1, np.searchsorted(bounds, stop))
        non_empty = [i for i in overlapping if source.sizes[i]]
        spans = [slice(max(0, start - bounds[i]), stop - bounds[i]) for i in non_empty]
        blocks.append(delay_call("stnn-cut", partial(_join_slices, spans), *(source.blocks[i] for i in non_empty)))
    return blocks


class AnnotatedArray(da.Array):
    """Dask's default optimization would drop the annotations that restrict each search to its worker."""

    __slots__ = ()

    @staticmethod
    def __dask_optimize__(graph: Any, keys: Any, **options: Any) -> Any:
        return graph.cull(set(dask.core.flatten(keys)))


def _get_output_block(batch: Any, output: int, i: int) -> Array:
    return np.asarray(batch[output][i])


def as_array(
    batches: list[Blocks], results: list[Any], output: int, row_shape: tuple[int, ...], dtype: DTypeLike
) -> da.Array:
    """One output of the batches' results, each of which has a list of blocks for each output."""
    name, tasks = f"stnn-result-{uuid.uuid4().hex}", dict[Any, Any]()
    for batch, result in zip(batches, results, strict=True):
        for i in range(len(batch.sizes)):
            key = (name, len(tasks), *(0 for _ in row_shape))
            tasks[key] = Task(key, _get_output_block, TaskRef(result.key), output, i)
    chunks = (tuple(size for batch in batches for size in batch.sizes), *((length,) for length in row_shape))
    return AnnotatedArray(HighLevelGraph.from_collections(name, tasks, results), name, chunks, dtype)
