"""Arrays: dense .npy, SciPy's sparse .npz and Matrix Market."""

import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from stnn.cli.arrow import Cells, to_arrow
from stnn.cli.read.memory import check_memory
from stnn.cli.read.table import BLOCK_ROWS, Block, Columns, Table, get_block_row_count
from stnn.cli.report import InputError
from stnn.cli.settings import ReadOptions
from stnn.core.results import Matrix
from stnn.core.threads import split_range
from stnn.validation.rows import is_sparse

# A sparse matrix is stored three times: as read, as CSR, and in the index.
_SPARSE_COPIES = 3


class _MatrixBlock(Block):
    def __init__(self, values: Matrix, first: int) -> None:
        super().__init__(np.arange(first, first + values.shape[0]))
        self._values = values

    def read(self, columns: Columns) -> list[Cells]:
        values = self._values[:, list(columns)]
        values = values.toarray() if is_sparse(values) else values
        return [to_arrow(column) if values.dtype.kind in "biuf" else pa.array(column.tolist()) for column in values.T]

    def read_matrix(self, columns: Columns, threads: int) -> Matrix:
        if self._values.dtype.kind not in "biuf":
            return super().read_matrix(columns, threads)
        return self._values if columns == range(self._values.shape[1]) else self._values[:, list(columns)]


class _MatrixTable(Table):
    is_array = True

    def __init__(self, path: Path, load: Callable[[], Matrix]) -> None:
        self._load, values = load, load()
        if values.dtype.kind not in "biufUS":
            raise InputError(f"{path} holds values of type {values.dtype}, not real numbers.")
        super().__init__(path, values.shape[1], None, values.shape[0])

    def read_all(self) -> Block:
        return _MatrixBlock(self._load(), 0)

    def iter_blocks(self, columns: Columns) -> Iterator[Block]:
        size = BLOCK_ROWS if is_sparse(self._load()) else get_block_row_count(self.width)
        for rows in split_range(self.rows or 0, size):
            yield _MatrixBlock(self._load()[rows], rows.start)


def open_npy(path: Path, read_options: ReadOptions) -> Table:
    # A new memory map for each block releases the pages of the previous one.
    def load() -> Matrix:
        values = np.lib.format.open_memmap(path, "r")
        if values.ndim not in (1, 2):
            raise InputError(f"{path} has shape {values.shape}, but it must have one row per point.")
        return values[:, None] if values.ndim == 1 else values

    return _MatrixTable(path, load)


def open_npz(path: Path, read_options: ReadOptions) -> Table:
    from scipy import sparse

    with zipfile.ZipFile(path) as archive:
        check_memory(path, _SPARSE_COPIES * sum(member.file_size for member in archive.infolist()))
        if "format.npy" not in archive.namelist():
            raise InputError(f"{path} is not from scipy.sparse.save_npz. Save a dense array as .npy.")
    matrix = sparse.csr_array(sparse.load_npz(path))
    matrix.check_format()
    return _MatrixTable(path, lambda: matrix)


def open_matrix_market(path: Path, read_options: ReadOptions) -> Table:
    from scipy import io, sparse

    rows, _, entries, layout = io.mminfo(path)[:4]
    check_memory(path, 8 * entries if layout == "array" else _SPARSE_COPIES * (16 * entries + 8 * rows))
    matrix = io.mmread(path, spmatrix=False)
    matrix = matrix if layout == "array" else sparse.csr_array(matrix)
    return _MatrixTable(path, lambda: matrix)
