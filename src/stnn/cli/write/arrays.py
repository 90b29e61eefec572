"""NumPy's .npz: one array for each column, none of which needs pickle."""

import zipfile
from typing import IO
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stnn.cli.arrow import Cells, Spool, is_null, to_numpy
from stnn.cli.read.cells import has_numeric_type
from stnn.core.results import Array


def _get_dtype(cells: Cells) -> np.dtype:
    """A type that holds these cells, with NaN or the empty string for null."""
    if not has_numeric_type(cells):
        return np.dtype(("U", pc.max(pc.utf8_length(cells.cast(pa.string()))).as_py() or 1))
    return np.dtype(np.float64 if cells.null_count else cells.type.to_pandas_dtype())


def _to_array(cells: Cells, dtype: np.dtype) -> Array:
    if dtype.kind == "U":
        return np.array([text or "" for text in cells.cast(pa.string()).to_pylist()], dtype)
    values = to_numpy(cells, bool if dtype.kind == "b" else dtype)
    return np.where(is_null(cells), np.nan, values) if cells.null_count else values


class NpzWriter:
    """An array's header needs its length and dtype, so batches are buffered in a temporary file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._spool, self._rows = file, Spool(), 0
        self._dtypes: dict[str, np.dtype] = {}
        self._offsets: dict[str, list[int]] = {}

    def write(self, batch: pa.RecordBatch) -> None:
        self._rows += len(batch)
        for name, cells in zip(batch.column_names, batch.columns, strict=True):
            dtype = _get_dtype(cells)
            self._dtypes[name] = np.promote_types(self._dtypes.get(name, dtype), dtype)
            self._offsets.setdefault(name, []).append(self._spool.put(batch.select([name])))

    def finish(self) -> list[str]:
        with zipfile.ZipFile(self._file, "w") as archive:
            for name, dtype in self._dtypes.items():
                # A class name must not create a directory when the archive is extracted.
                with archive.open(f"{quote(name, ' ')}.npy", "w", force_zip64=True) as member:
                    header = {"descr": dtype.str, "fortran_order": False, "shape": (self._rows,)}
                    np.lib.format.write_array_header_1_0(member, header)
                    for offset in self._offsets[name]:
                        member.write(_to_array(self._spool.get(offset).column(0), dtype).tobytes())
        return []

    def close(self) -> None:
        self._spool.close()
