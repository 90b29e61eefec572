"""Conversions between Arrow and NumPy.

Arrow's own (`pa.array`, `to_numpy`, Python scalars as arguments) import pandas wherever it is installed, which
takes longer than reading most files.
"""

import os
import tempfile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from stnn.core.results import Array

# A contiguous Arrow array.
type Cells = pa.Array

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


def to_contiguous(column: pa.ChunkedArray) -> Cells:
    """Return a chunked column as one array, with dictionary and run-end encodings decoded."""
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if pa.types.is_dictionary(column.type):
        # Arrow cannot decode a dictionary of `string_view`, which Polars writes.
        if column.type.value_type in _TEXT_TYPES:
            column = column.cast(pa.dictionary(column.type.index_type, pa.string()))
        column = column.cast(column.type.value_type)
    if is_text(column):
        column = column.cast(pa.string())
    if column.num_chunks == 0:
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def is_text(cells: Cells) -> bool:
    return cells.type in _TEXT_TYPES


def to_numpy(cells: Cells, dtype: DTypeLike) -> Array:
    """A read-only view of numbers or bools as `dtype`. Nulls have arbitrary values."""
    if dtype is bool:
        return to_numpy(cells, np.uint8).view(bool)
    cells = cells.cast(pa.from_numpy_dtype(dtype), safe=False)
    return np.frombuffer(cells.buffers()[1] or b"", dtype, len(cells) + cells.offset)[cells.offset :]


def to_arrow(values: Array, nulls: Array | None = None) -> Cells:
    """A 1-D array of numbers or bools."""
    if values.dtype == bool:
        return to_arrow(values.view(np.uint8), nulls).cast(pa.bool_())
    validity = None if nulls is None else pa.py_buffer(np.packbits(~nulls, bitorder="little"))
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(values)])


def is_null(cells: Cells) -> Array:
    return to_numpy(cells.is_null(nan_is_null=True), bool)


def fullmatch_cells(text: Cells, pattern: str) -> Array:
    """Return the mask of the cells that fully match `pattern`, ignoring case."""
    result = pc.match_substring_regex(text, f"(?is)^(?:{pattern})$")
    return to_numpy(result, bool) & ~is_null(text)


def take(cells: Any, rows: Array) -> Any:
    return cells.take(to_arrow(rows))


def find_indices(cells: Cells, value_set: Cells) -> Array:
    """Return the index of each cell in `value_set`, or -1."""
    result = pc.index_in(cells, value_set=value_set, skip_nulls=True)
    return np.where(is_null(result), -1, to_numpy(result, np.int64))


class Spool:
    """Buffers record batches in a temporary file, which the system deletes when the process exits."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def put(self, batch: pa.RecordBatch) -> int:
        offset = self._file.seek(0, os.SEEK_END)
        with pa.ipc.new_stream(self._file, batch.schema) as stream:
            stream.write_batch(batch)
        return offset

    def get(self, offset: int) -> pa.RecordBatch:
        self._file.seek(offset)
        return pa.ipc.open_stream(self._file).read_next_batch()

    def close(self) -> None:
        self._file.close()
