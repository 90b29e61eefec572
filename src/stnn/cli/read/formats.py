"""Detection of the input format, by file suffix or signature."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from stnn.cli.read.ipc import IpcTable
from stnn.cli.read.matrices import open_matrix_market, open_npy, open_npz
from stnn.cli.read.table import Table
from stnn.cli.report import InputError
from stnn.cli.settings import ReadOptions

# Any other file is delimited text.
_FORMATS_BY_SUFFIX = {
    (".parquet", ".pq"): "parquet",
    (".arrow", ".arrows", ".feather", ".ipc"): "ipc",
    (".xlsx", ".xlsm", ".xlsb", ".ods"): "workbook",
    (".zip",): "delimited",
    (".npy",): "npy",
    (".npz",): "npz",
    (".mtx", ".mtx.gz", ".mtx.bz2"): "matrix market",
}
# For other names, .xls among them, since many instruments give that name to delimited text.
_SUFFIXES_BY_SIGNATURE = {
    b"\xd0\xcf\x11\xe0": ".xlsx",
    b"PK\x03\x04": ".xlsx",
    b"PAR1\x15": ".parquet",
    b"ARROW1\0": ".arrow",
    b"\x93NUMPY": ".npy",
}


def _find_reader(path: Path) -> Callable[[Path, ReadOptions], Table]:
    with path.open("rb") as file:
        head = file.read(8)
    implied = [suffix for signature, suffix in _SUFFIXES_BY_SIGNATURE.items() if head.startswith(signature)]
    names = [path.name.lower(), *implied]
    formats = (each for name in names for suffixes, each in _FORMATS_BY_SUFFIX.items() if name.endswith(suffixes))
    # Only the library of the detected format is imported.
    match next(formats, None):
        case "parquet":
            from stnn.cli.read.parquet import ParquetTable

            return ParquetTable
        case "workbook":
            from stnn.cli.read.workbook import WorkbookTable

            return WorkbookTable
        case "ipc":
            return IpcTable
        case "npy":
            return open_npy
        case "npz":
            return open_npz
        case "matrix market":
            return open_matrix_market
    from stnn.cli.read.delimited import DelimitedTable

    return DelimitedTable


@contextlib.contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Add `path` to the errors of the libraries that read it."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError | MemoryError):
            raise
        raise InputError(f"Cannot read {path}: {error}") from error


def open_table(path: Path, read_options: ReadOptions) -> Table:
    if not path.is_file():
        raise InputError(f"{path} is not a regular file. Save the data to one first.")
    with wrap_read_errors(path):
        return _find_reader(path)(path, read_options)
