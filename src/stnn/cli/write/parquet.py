"""Parquet output."""

from typing import IO

import pyarrow as pa
import pyarrow.parquet


class ParquetWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._writer: pyarrow.parquet.ParquetWriter | None = None

    def write(self, batch: pa.RecordBatch) -> None:
        if self._writer is None:
            repeating = [name for name in batch.column_names if name != "distance"]
            self._writer = pyarrow.parquet.ParquetWriter(self._file, batch.schema, use_dictionary=repeating)
        self._writer.write_batch(batch)

    def finish(self) -> list[str]:
        return []

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
