"""Dask recomputes a lost partition from its graph. Checksums detect a result that differs from the first."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xxhash
from dask.delayed import Delayed
from dask.sizeof import sizeof

from stnn.core.results import Matrix
from stnn.core.threads import split_range
from stnn.dask.blocks import delay_call
from stnn.validation.rows import is_csr, stack_rows

_BYTES_PER_UPDATE = 1 << 20


def compute_checksum(values: Matrix | None) -> int:
    """A hash of the shape, dtype and values of an array, in any memory layout."""
    if values is None:
        return 0
    digest = xxhash.xxh3_128(repr((values.shape, values.dtype.str)).encode())
    for array in (values.data, values.indices, values.indptr) if is_csr(values) else (values,):
        for span in split_range(len(array), _BYTES_PER_UPDATE // max(1, array[:1].nbytes)):
            chunk = array[span]
            digest.update(repr(chunk.tolist()).encode() if chunk.dtype.hasobject else np.asarray(chunk).tobytes())
    return digest.intdigest()


def check_unchanged(name: str, partition: int, expected: int, values: Matrix | None) -> Matrix:
    """Return `values`, if their checksum is `expected`."""
    if compute_checksum(values) != expected:
        raise ValueError(
            f"Dask recomputed partition {partition} of {name}, and its values differ from those first read. "
            "Keep the source unchanged while the model is in use, or call fit again."
        )
    return values


class BatchValue:
    """A value derived from a batch of queries, with the checksum of that batch."""

    def __init__(self, value: Any, checksum: int) -> None:
        self.value, self.checksum = value, checksum

    def __sizeof__(self) -> int:
        return int(sizeof(self.value))


def create_batch(blocks: list[Matrix]) -> BatchValue:
    queries = stack_rows(blocks)
    return BatchValue(queries, compute_checksum(queries))


def apply_to_batch(function: Callable[..., Any], *arguments: Any) -> BatchValue:
    """Call `function` with each `BatchValue` unwrapped, after checking that all come from the same queries."""
    checksum, *others = {argument.checksum for argument in arguments if isinstance(argument, BatchValue)}
    if others:
        raise ValueError(
            "Dask recomputed a partition of the queries during the search, and its values differ from those first "
            "read. Keep the source unchanged until the result is computed."
        )
    return BatchValue(
        function(*(argument.value if isinstance(argument, BatchValue) else argument for argument in arguments)),
        checksum,
    )


def delay_on_batch(name: str, function: Callable[..., Any], *arguments: Any) -> Delayed:
    """A delayed `apply_to_batch`."""
    return delay_call(name, partial(apply_to_batch, function), *arguments)
