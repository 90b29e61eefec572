"""Reading SciPy sparse matrices."""

from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from stnn.core.errors import ArgumentTypeError, ArgumentValueError
from stnn.core.results import Array, Matrix
from stnn.core.threads import parallel_map, split_range
from stnn.kernels.arrays import huge_page_empty
from stnn.kernels.compiler.jit import kernel
from stnn.kernels.rank_sort import LANES, claim_slot, compute_ranks
from stnn.kernels.simd.memory import pointer
from stnn.validation.values import TOO_PRECISE, find_invalid_value

_ENTRIES_PER_TASK = 1 << 16
# Up to this length, a row is sorted by counting the entries that go before each one.
_SHORT_ROW = 512


class _EntryFlags(NamedTuple):
    has_duplicates: bool
    has_zeros: bool
    has_non_finite: bool


def _raise_invalid_structure(name: str, cause: str) -> NoReturn:
    raise ArgumentValueError(name, f"is not a valid sparse matrix: {cause}")


def _check_offsets(data: Any, count: int, name: str) -> None:
    starts = data.indptr
    if len(starts) != count + 1 or starts[0] != 0 or (starts[1:] < starts[:-1]).any():
        _raise_invalid_structure(name, f"its indptr must be {count + 1} offsets that rise from 0")
    if starts[-1] > min(len(data.indices), len(data.data)):
        _raise_invalid_structure(name, "its indptr points past its entries")


def _check_range(numbers: Array, count: int, name: str) -> None:
    if len(numbers) and not 0 <= numbers.min() <= numbers.max() < count:
        _raise_invalid_structure(name, "it has an entry outside its shape")


def _get_csr_arrays(data: Any, name: str) -> tuple[Array, Array, Array]:
    """Return row offsets, columns and values. Duplicate entries stay separate, in their stored order."""
    if data.format == "csr":
        _check_offsets(data, data.shape[0], name)
        return data.indptr, data.indices, data.data
    if data.format == "csc":
        _check_offsets(data, data.shape[1], name)
        _check_range(data.indices[: data.indptr[-1]], data.shape[0], name)
        rows = data.tocsr()
        return rows.indptr, rows.indices, rows.data
    cells = data.tocoo()
    _check_range(cells.row, data.shape[0], name)
    # Transposing one tall column is a stable counting sort by row.
    order = sparse.csc_array((np.arange(cells.nnz), cells.row, [0, cells.nnz]), (data.shape[0], 1)).tocsr()
    return order.indptr, cells.col[order.data], cells.data[order.data]


@kernel
def _sort_short_rows(rows: tuple[Array, Array, Array], width: int, workspace: Array, out: tuple[Array, Array]) -> None:
    """Copy each short row in stable order. The columns are padded, and `workspace` has three rows of as many zeros."""
    starts, columns, values = rows
    destinations, claimed = pointer(workspace[1], 0), pointer(workspace[2], 0)
    for row in range(starts.size - 1):
        start, length = starts[row], starts[row + 1] - starts[row]
        if length <= _SHORT_ROW:
            compute_ranks(
                pointer(columns, start), length, width, start, pointer(workspace, 0), pointer(destinations, start)
            )
        else:
            for entry in range(start, start + length):
                destinations[entry] = entry
    for entry in range(values.size):
        index = claim_slot(destinations[entry], claimed)
        pointer(out[0], 0)[index], pointer(out[1], 0)[index] = columns[entry], values[entry]


def _is_strictly_sorted(starts: Array, columns: Array) -> bool:
    is_increasing = np.empty(len(columns) + 1, np.bool_)
    np.greater(columns[1:], columns[:-1], out=is_increasing[1:-1])
    is_increasing[starts] = True
    return bool(is_increasing.all())


def _copy_sorted(rows: tuple[Array, Array, Array], width: int, new_columns: Array, new_values: Array) -> _EntryFlags:
    (starts, columns, values), has_duplicates = rows, False
    if _is_strictly_sorted(starts, columns):
        new_columns[:], new_values[:] = columns, values
    else:
        padded = np.concatenate([columns, np.zeros(LANES, np.int32)], dtype=new_columns.dtype)
        workspace = np.zeros((3, len(padded)), padded.dtype)
        _sort_short_rows((starts, padded, values.astype(np.float64)), width, workspace, (new_columns, new_values))
        for row in np.flatnonzero(np.diff(starts) > _SHORT_ROW):
            span = slice(starts[row], starts[row + 1])
            order = np.argsort(columns[span], kind="stable")
            new_columns[span], new_values[span] = columns[span][order], values[span][order]
        has_duplicates = not _is_strictly_sorted(starts, new_columns)
    return _EntryFlags(has_duplicates, bool((values == 0).any()), not np.isfinite(values).all())


def _check_values(values: Array, starts: Array, columns: Array, name: str) -> None:
    invalid: tuple[str, tuple[int, ...]] | None
    if values.dtype.kind == "c":
        invalid = "a complex value", (int(np.argmax(values.imag != 0)),)
    elif (invalid := find_invalid_value(values)) is None and values.itemsize > 8:
        with np.errstate(over="ignore"):
            is_rounded = values.astype(np.float64) != values
        invalid = (TOO_PRECISE, (int(is_rounded.argmax()),)) if is_rounded.any() else None
    if invalid:
        (entry,) = invalid[1]
        raise ArgumentValueError(
            name, invalid[0], int(np.searchsorted(starts, entry, "right")) - 1, int(columns[entry])
        )


def _sum_duplicates(starts: Array, columns: Array, values: Array, dtype: np.dtype[Any]) -> tuple[Array, Array, Array]:
    """Sum duplicate entries in the matrix's dtype and in stored order, as `toarray` does."""
    starts_cell = np.ones(len(columns) + 1, np.bool_)
    starts_cell[1:-1] = columns[1:] != columns[:-1]
    starts_cell[starts] = True
    cells = np.cumsum(starts_cell) - 1
    sums = np.zeros(cells[-1], dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        np.add.at(sums, cells[:-1], values.astype(dtype, copy=False))
    return cells[starts].astype(starts.dtype), columns[starts_cell[:-1]], sums


def _copy_sorted_rows(
    rows: tuple[Array, Array, Array], width: int, name: str, threads: int
) -> tuple[Array, Array, _EntryFlags]:
    """Return columns in the dtype of the offsets, and float64 values, with each row stably sorted."""
    starts, columns, values = rows
    count, total = len(starts) - 1, len(columns)
    new_columns, new_values = huge_page_empty((total,), starts.dtype), huge_page_empty((total,), np.float64)

    def run(chunk: slice) -> _EntryFlags:
        span = slice(starts[chunk.start], starts[chunk.stop])
        _check_range(columns[span], width, name)
        offsets = starts[chunk.start : chunk.stop + 1] - span.start
        return _copy_sorted((offsets, columns[span], values[span]), width, new_columns[span], new_values[span])

    flags = parallel_map(run, split_range(count, _ENTRIES_PER_TASK * count // (total + 1)) or [slice(0, 0)], threads)
    return new_columns, new_values, _EntryFlags(*map(any, zip(*flags, strict=True)))


def to_canonical_csr(data: Any, name: str, threads: int = 1, *, keep_zeros: bool = False) -> Matrix:
    """Return a validated float64 CSR copy with sorted columns, duplicate entries summed and no stored zeros."""
    if data.ndim == 1 and name == "Q":
        data = data.reshape(1, -1)
    if data.ndim != 2:
        raise ArgumentValueError(name, f"must be 2-D, one row per point, but its shape is {data.shape}")
    if keep_zeros and data.format in ("bsr", "dia", "dok"):
        raise ArgumentTypeError(
            name,
            f"is a graph in {data.format.upper()} format, which does not keep track of explicit zeros",
            suffix=" Use CSR, CSC, COO or LIL.",
        )
    starts, columns, values = _get_csr_arrays(data, name)
    starts, dtype = starts.astype(np.int32 if max(*data.shape, starts[-1]) < 2**31 else np.int64), values.dtype
    columns, values = columns[: starts[-1]], values[: starts[-1]]
    if dtype.kind not in "biuf" and not len(values):
        raise ArgumentValueError(name, f"must hold real numbers, not {dtype}")
    if dtype.kind != "f" or dtype.itemsize > 8:
        _check_values(values, starts, columns, name)
    columns, values, flags = _copy_sorted_rows((starts, columns, values), data.shape[1], name, threads)
    if flags.has_duplicates:
        starts, columns, values = _sum_duplicates(starts, columns, values, dtype)
    if flags.has_duplicates or flags.has_non_finite:
        _check_values(values, starts, columns, name)
    # Given the arrays, the constructor would copy those that are views of much larger ones.
    rows = sparse.csr_array(data.shape)
    rows.data, rows.indices, rows.indptr = values.astype(np.float64, copy=False), columns, starts
    if (flags.has_duplicates or flags.has_zeros) and not keep_zeros:
        rows.eliminate_zeros()
    rows.has_canonical_format = True
    return rows
