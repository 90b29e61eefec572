"""Arrow IPC files and streams, which include Feather."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from stnn.cli.read.frames import FrameTable
from stnn.cli.read.memory import check_memory
from stnn.cli.read.table import ArrowBlock, Block, Columns, get_block_row_count
from stnn.cli.settings import ReadOptions
from stnn.core.threads import split_range

_STREAM_SIGNATURE = b"\xff\xff\xff\xff"


class IpcTable(FrameTable):
    def __init__(self, path: Path, read_options: ReadOptions) -> None:
        check_memory(path, path.stat().st_size)
        with pa.OSFile(str(path)) as file:
            is_stream = file.read(len(_STREAM_SIGNATURE)) == _STREAM_SIGNATURE
            file.seek(0)
            if is_stream:
                reader = source = pa.ipc.open_stream(file)
            else:
                reader = pa.ipc.open_file(file)
                source = map(reader.get_batch, range(reader.num_record_batches))
            batches, byte_count = [], 0
            for batch in source:
                batches.append(batch)
                check_memory(path, byte_count := byte_count + batch.nbytes)
        self._table = pa.Table.from_batches(batches, reader.schema)
        # The reader does not check offsets or dictionary codes, and kernels would read out of bounds.
        self._table.validate(full=True)
        super().__init__(path, reader.schema, len(self._table))
        self._lines = np.arange(len(self._table)) + 1
        if self.width > self.stored_width:
            self._table = self._table.append_column(self.fields[-1], self.get_range_index(self._lines))

    def read_all(self) -> Block:
        check_memory(self.path, 8 * len(self._table) * self.width)
        return ArrowBlock(self._table, range(self.width), self._lines)

    def iter_blocks(self, columns: Columns) -> Iterator[Block]:
        for rows in split_range(len(self._table), get_block_row_count(len(columns))):
            yield ArrowBlock(self._table[rows], range(self.width), self._lines[rows])
