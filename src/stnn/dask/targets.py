"""Class labels and regression targets, checked and encoded on the workers."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import dask
import numpy as np

from stnn.core.results import Array
from stnn.dask.blocks import Blocks, delay_call, get_blocks, prefix_errors
from stnn.dask.checksums import check_unchanged, compute_checksum
from stnn.estimators.present_values import read_present_values
from stnn.prediction.labels import Labels
from stnn.validation.device import to_host
from stnn.validation.frames import convert_frame, is_frame
from stnn.validation.values import check_values, to_numeric_array

if TYPE_CHECKING:
    from distributed import Client


class Targets(NamedTuple):
    blocks: Blocks  # each of shape (rows, outputs)
    row_shape: tuple[int, ...]  # the shape of one row of y
    classes: list[Array]  # for each output, if they are labels


def read_numbers(block: Any) -> Array:
    values = convert_frame(block, "y") if is_frame(block) else read_present_values(block, "y")
    values = to_numeric_array(_as_columns(values), "y").reshape(values.shape)
    check_values(_as_columns(values), "y")
    return values.astype(np.float64)


def read_labels(block: Any) -> Array:
    return np.asarray(read_present_values(block, "y", "has a missing label"))


def _as_columns(values: Array) -> Array:
    if values.ndim not in (1, 2):
        raise ValueError(f"y must be 1-D or 2-D, but its shape is {values.shape}.")
    return values[:, None] if values.ndim == 1 else values


def _read_block(read: Callable[[Any], Array], partition: int, block: Any) -> Array:
    with prefix_errors(f"partition {partition}"):
        return read(to_host(block))


def _summarize(is_categorical: bool, block: Array) -> tuple[tuple[int, ...], list[Array], int]:
    classes = [Labels.encode(column).classes for column in _as_columns(block).T if is_categorical]
    return block.shape, classes, compute_checksum(block)


def _verify(partition: int, checksum: int, block: Array) -> Array:
    return _as_columns(check_unchanged("y", partition, checksum, block))


def persist_targets(y: Any, client: "Client | None", *, is_categorical: bool) -> Targets:
    """Validate and persist y on the workers. The client receives only shapes, checksums and distinct classes."""
    read = read_labels if is_categorical else read_numbers
    reads = [
        delay_call("stnn-targets", partial(_read_block, read, i), block) for i, block in enumerate(get_blocks(y).blocks)
    ]
    blocks = dask.persist(*reads, scheduler=client)
    summaries = dask.compute(
        *(delay_call("stnn-summary", partial(_summarize, is_categorical), each) for each in blocks), scheduler=client
    )
    shapes, local_classes, checksums = zip(*summaries, strict=True)
    non_empty = [partition for partition, shape in enumerate(shapes) if shape[0]] or range(len(shapes))
    classes_by_output = zip(*(local_classes[partition] for partition in non_empty), strict=True)
    classes = [Labels.encode(np.concatenate(each)).classes for each in classes_by_output]
    verified = [delay_call("stnn-targets", partial(_verify, i, checksums[i]), block) for i, block in enumerate(blocks)]
    target_blocks = Blocks(verified, [shape[0] for shape in shapes])
    return Targets(target_blocks, shapes[non_empty[0]][1:], classes)


def encode(classes: list[Array], labels: Array) -> Array:
    """Return the index of each label among the classes of its column."""
    local = [Labels.encode(column) for column in labels.T]
    codes = [
        np.searchsorted(column_classes, each.classes)[each.codes]
        for column_classes, each in zip(classes, local, strict=True)
    ]
    return np.column_stack(codes).astype(np.int32)
