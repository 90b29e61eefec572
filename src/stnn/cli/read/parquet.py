"""Parquet files."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from stnn.cli.arrow import Cells, Spool, to_contiguous
from stnn.cli.read.cells import has_numeric_type
from stnn.cli.read.frames import FrameTable
from stnn.cli.read.memory import check_memory
from stnn.cli.read.table import ArrowBlock, Block, Columns, get_block_row_count
from stnn.cli.settings import ReadOptions
from stnn.core.results import Matrix
from stnn.core.threads import split_range

# While it streams, the reader keeps a dictionary and a page of each column: a few megabytes.
_COLUMNS_AT_ONCE = 16
_BUFFER_BYTES = 1 << 16


class _RowGroups(Block):
    """Row groups whose columns are read on demand, so that the file and its matrix are never both in memory."""

    def __init__(self, table: "ParquetTable", groups: range) -> None:
        super().__init__(np.arange(table.starts[groups.start], table.starts[groups.stop]) + 1)
        self._table, self._groups = table, groups

    def read(self, columns: Columns) -> list[Cells]:
        names = {column: self._table.fields[column].name for column in columns if column < self._table.stored_width}
        with self._table.open() as file:
            table = file.read_row_groups(self._groups, list(names.values()), use_threads=False)
        return [
            to_contiguous(table[names[column]]) if column in names else self._table.get_range_index(self.lines)
            for column in columns
        ]

    def get_unverified_columns(self, columns: Columns) -> Columns:
        return [column for column in columns if not has_numeric_type(self._table.fields[column])]

    def read_matrix(self, columns: Columns, threads: int) -> Matrix:
        check_memory(self._table.path, 8 * len(self) * len(columns))
        return super().read_matrix(columns, threads)


class ParquetTable(FrameTable):
    def __init__(self, path: Path, read_options: ReadOptions) -> None:
        metadata = pyarrow.parquet.read_metadata(path)
        self.open = functools.partial(pyarrow.parquet.ParquetFile, path, metadata=metadata, pre_buffer=False)
        self.starts = np.cumsum([0, *(metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))])
        super().__init__(path, metadata.schema.to_arrow_schema(), metadata.num_rows)

    def read_all(self) -> Block:
        check_memory(self.path, 16 * self.starts[-1])
        return _RowGroups(self, range(len(self.starts) - 1))

    def iter_blocks(self, columns: Columns) -> Iterator[Block]:
        size, first = get_block_row_count(len(columns)), 0
        while first < len(self.starts) - 1:
            stop = int(np.searchsorted(self.starts, self.starts[first] + size, "right")) - 1
            yield from [_RowGroups(self, range(first, stop))] if stop > first else self._split(first, columns, size)
            first = max(stop, first + 1)

    def _split(self, group: int, columns: Columns, size: int) -> Iterator[Block]:
        """Split a large row group into blocks, through a temporary file, a few columns at a time."""
        start, stored = int(self.starts[group]) + 1, [column for column in columns if column < self.stored_width]
        with contextlib.closing(Spool()) as spool:
            parts = [
                [spool.put(batch) for batch in self._iter_batches(group, stored[span], size)]
                for span in split_range(len(stored), _COLUMNS_AT_ONCE)
            ]
            for offsets in zip(*parts, strict=True):
                cells = [column for offset in offsets for column in spool.get(offset).columns]
                lines = np.arange(start, start := start + len(cells[0]))
                cells += [self.get_range_index(lines) for _ in range(self.stored_width, self.width)]
                present = [*stored, *range(self.stored_width, self.width)]
                yield ArrowBlock(pa.Table.from_arrays(cells, [str(column) for column in present]), present, lines)

    def _iter_batches(self, group: int, columns: Columns, size: int) -> Iterator[pa.RecordBatch]:
        names = [self.fields[column].name for column in columns]
        with self.open(buffer_size=_BUFFER_BYTES) as file:
            for batch in file.iter_batches(size, [group], names, use_threads=False):
                yield batch.select(names)
