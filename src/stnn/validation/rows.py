"""Conversion of X and Q to validated rows."""

import functools
import sys
from typing import Any, NamedTuple

import numpy as np

from stnn.core.errors import ArgumentValueError
from stnn.core.results import Array, Matrix
from stnn.core.threads import parallel_map, split_evenly, split_range
from stnn.validation.device import check_on_device, import_if_foreign, is_device, join_on_device, to_host
from stnn.validation.frames import LazyFrame, _get_row_names, convert_frame, get_frame_columns, is_frame
from stnn.validation.values import check_values, to_numeric_array, unwrap_native

# A chunk stays in cache between its copy and its check.
_CHUNK_BYTES = 1 << 19
# Threads that write to the same new huge page block each other while the kernel zeroes it.
_CHUNKS_PER_TASK = 32
_MAX_NARROW_WIDTH = 6
_MIN_BYTES_PER_THREAD = 1 << 21
_CONVERSION_BYTES = 32 << 20


type Names = tuple[Any, ...] | None


class ValidatedRows(NamedTuple):
    values: Matrix
    columns: Names  # a frame's column names


def is_sparse(data: Any) -> bool:
    # A sparse matrix implies that SciPy is imported, so dense input need not import it.
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(data))


def is_csr(rows: Matrix) -> bool:
    """Whether checked rows are sparse, as opposed to dense on the host or on a device."""
    return hasattr(rows, "indptr")


def is_read_only_map(data: Any) -> bool:
    return isinstance(data, np.memmap) and data.mode == "r"


def get_read_only_view(rows: Matrix) -> Matrix:
    """A view through which the rows cannot be changed. Device arrays have no such view."""
    if is_device(rows):
        return rows
    if isinstance(rows, np.ndarray):
        view = rows.view()
        view.flags.writeable = False
        return view
    view = type(rows)(rows.shape, dtype=rows.dtype)
    view.data, view.indices, view.indptr = (
        get_read_only_view(rows.data),
        get_read_only_view(rows.indices),
        get_read_only_view(rows.indptr),
    )
    return view


def _read_frame(frame: Any, name: str) -> Array | LazyFrame:
    row_count, width = frame.shape
    if row_count * width * 8 > _CONVERSION_BYTES and row_count > 1 and not (lazy := LazyFrame(frame, name)).is_view:
        return lazy
    return convert_frame(frame, name)


def _convert_input(data: Any, name: str, threads: int, keep_zeros: bool) -> tuple[Matrix, Names]:
    if type(data) is not np.ndarray:
        if is_device(imported := import_if_foreign(data)):
            return imported, get_frame_columns(data) if is_frame(data) else None
        data = to_host(imported)
        if is_sparse(data):
            from stnn.validation.sparse import to_canonical_csr

            return to_canonical_csr(data, name, threads, keep_zeros=keep_zeros), None
        data = unwrap_native(data)
        if is_frame(data):
            return _read_frame(data, name), get_frame_columns(data)
        return to_numeric_array(data, name), _get_row_names(data)
    return to_numeric_array(data, name), None


def _copy(source: Array, target: Array) -> None:
    if source.flags.c_contiguous or source.shape[1] > _MAX_NARROW_WIDTH:
        target[...] = source
    else:  # NumPy would restart its inner loop for each row.
        for column in range(source.shape[1]):
            target[:, column] = source[:, column]


def _validate_dense(values: Array, columns: Names, name: str, threads: int, *, copy: bool) -> Array:
    """Check the values, and copy them to C order if asked, in one pass over memory."""
    if values.dtype == np.bool_:
        # Pillow, for one, stores True as 255, and kernels read the bytes.
        bits = _validate_dense(values.view(np.uint8), columns, name, threads, copy=copy)
        return np.not_equal(bits, 0, order="C") if bits.max(initial=0) > 1 else bits.view(np.bool_)
    if values.nbytes <= _CHUNK_BYTES:
        values = values.astype(values.dtype.newbyteorder("="), "C") if copy else values
        check_values(values, name, 0, columns)
        return values
    result = np.empty(values.shape, values.dtype.newbyteorder("=")) if copy else values

    chunk_rows = max(1, _CHUNK_BYTES // (values.shape[1] * values.itemsize))

    def run(task: slice) -> None:
        for start in range(task.start, task.stop, chunk_rows):
            chunk = slice(start, min(start + chunk_rows, task.stop))
            if copy:
                _copy(values[chunk], result[chunk])
            check_values(result[chunk], name, start, columns)

    threads = max(1, min(threads, values.nbytes // _MIN_BYTES_PER_THREAD))
    parallel_map(run, split_evenly(len(values), chunk_rows * _CHUNKS_PER_TASK, threads), threads)
    return result


def _check_lazy_frame(frame: LazyFrame, columns: Names, name: str, *, keep: bool) -> Matrix:
    """Check each slice of rows. With `keep`, return them all as one array in C order; otherwise return `frame`."""
    result = np.empty(frame.shape, frame.dtype) if keep else frame
    for span in split_range(len(frame), _count_convertible_rows(frame, 8)):
        check_values(values := frame[span], name, span.start, columns)
        if isinstance(result, np.ndarray):
            # A pandas sparse column has a wider dtype in the slices that contain its fill value.
            result = result.astype(np.result_type(result, values), copy=False)
            _copy(values, result[span])
    return result


def _validate_rows(data: Any, values: Matrix, columns: Names, name: str, threads: int, *, copy: bool) -> Matrix:
    if isinstance(values, LazyFrame):
        return _check_lazy_frame(values, columns, name, keep=True)
    if not isinstance(values, np.ndarray):
        return values if is_csr(values) else check_on_device(values, name, copy=copy)
    usable = values.flags.c_contiguous and values.flags.aligned and values.dtype.isnative
    return _validate_dense(values, columns, name, threads, copy=not usable or (copy and not is_read_only_map(data)))


def read_rows(data: Any, threads: int, *, copy: bool, name: str = "X", keep_zeros: bool = False) -> ValidatedRows:
    """Rows to index. Without `copy`, and for a read-only memory map, they may be the caller's own."""
    values, columns = _convert_input(data, name, threads, keep_zeros)
    if values.shape[:1] == (0,):
        raise ArgumentValueError(name, "is empty: an index needs at least one row")
    if values.ndim != 2:
        advice = f" For a single feature, pass {name}.reshape(-1, 1)." if values.ndim == 1 else ""
        raise ArgumentValueError(
            name, f"must be 2-D, one row per point, but its shape is {values.shape}", suffix=advice
        )
    if values.shape[1] == 0:
        raise ArgumentValueError(name, "has no columns")
    return ValidatedRows(_validate_rows(data, values, columns, name, threads, copy=copy), columns)


def check_column_names(names: Names, columns: Names, name: str) -> None:
    if names is None or columns is None or names == columns:
        return
    # The 0, 1, 2, ... that pandas gives to unnamed columns match any names but the same in another order.
    if tuple(range(len(names))) not in (names, columns) or set(names) == set(columns):
        i = next(i for i, (actual, expected) in enumerate(zip(names, columns, strict=True)) if actual != expected)
        raise ValueError(
            f"The column names of {name} differ from the index's: "
            f"column {i} is {names[i]!r}, but the index has {columns[i]!r} there."
        )


def _match_columns(values: Matrix, names: Names, width: int, columns: Names, name: str) -> Matrix:
    """Check that `values` has the width and column names of the index. A 1-D input is one row."""
    if values.ndim == 1:
        values = values[None] if values.shape[0] else values.reshape(0, width)
    elif values.ndim != 2:
        raise ArgumentValueError(
            name, f"must be one row, or 2-D with one row per point, but its shape is {values.shape}"
        )
    if values.shape[1] != width:
        raise ArgumentValueError(name, f"has {values.shape[1]} columns, but the index has {width}")
    if names is not None:
        check_column_names(names, columns, name)
    return values


def read_queries(
    data: Any, width: int, columns: Names, threads: int, keep_zeros: bool = False, *, lazy: bool = False
) -> Matrix:
    """Queries for an index with these columns. Dense ones keep their dtype and strides, and are not copied.

    With `lazy`, a large frame stays a `LazyFrame`, to be sliced by `get_conversion_batch_size`.
    """
    values, names = _convert_input(data, "Q", threads, keep_zeros)
    values = _match_columns(values, names, width, columns, "Q")
    if isinstance(values, np.ndarray):
        return _validate_dense(values, names, "Q", threads, copy=False)
    if lazy and isinstance(values, LazyFrame):
        return _check_lazy_frame(values, names, "Q", keep=False)
    return _validate_rows(data, values, names, "Q", threads, copy=False)


def read_new_rows(data: Any, like: Matrix, columns: Names, threads: int) -> Matrix:
    """Validate rows to add to an index, and convert them to the format of `like`."""
    values, names = _convert_input(data if is_device(like) else to_host(data), "X", threads, False)
    values = _validate_rows(
        data, _match_columns(values, names, like.shape[1], columns, "X"), names, "X", threads, copy=True
    )
    values = values if get_conversion_batch_size(values, like) is None else convert_to_format(values, like)
    return join_on_device(like[:0], values) if is_device(like) else values


def _count_convertible_rows(rows: Matrix, bytes_per_value: int) -> int:
    return max(1, _CONVERSION_BYTES // (int(rows.shape[1]) * bytes_per_value))


def get_conversion_batch_size(rows: Matrix, like: Matrix) -> int | None:
    """How many of these rows `convert_to_format` can take within bounded memory, or None if they need no conversion."""
    if isinstance(rows, np.ndarray):
        if not is_csr(like) and rows.dtype.isnative and rows.flags.aligned:
            return None
    elif not isinstance(rows, LazyFrame) and (is_csr(like) or not is_csr(rows)):
        return None
    # Making a sparse matrix takes two coordinates and a few copies for each value.
    return _count_convertible_rows(rows, 32 if is_csr(like) else 8)


def convert_to_format(rows: Matrix, like: Matrix) -> Matrix:
    """Checked rows as dense or sparse, whichever `like` is."""
    if not isinstance(rows, np.ndarray):
        return rows.toarray()
    # SciPy has no sparse float16.
    rows = np.require(rows, np.float32 if rows.dtype.char == "e" else rows.dtype.newbyteorder("="), "A")
    if not is_csr(like):
        return rows
    from stnn.validation.sparse import to_canonical_csr

    return to_canonical_csr(type(like)(rows), "Q")


def stack_rows(matrices: list[Matrix]) -> Matrix:
    """Checked rows as one matrix, sparse if any is. Each value has an exact float64, so promotion rounds none."""
    matrices = [rows for rows in matrices if rows.shape[0]] or matrices[:1]
    if len(matrices) == 1:
        return matrices[0]
    if is_device(matrices[0]):
        return functools.reduce(join_on_device, matrices)
    if (like := next(filter(is_csr, matrices), None)) is None:
        return np.concatenate(matrices)
    from scipy import sparse

    return sparse.vstack([rows if is_csr(rows) else convert_to_format(rows, like) for rows in matrices], format="csr")
