"""Files with an Arrow schema, whose metadata may describe the index of a pandas frame."""

from pathlib import Path

import pyarrow as pa

from stnn.cli.arrow import Cells, to_arrow
from stnn.cli.read.table import Table
from stnn.core.results import Array


class FrameTable(Table):
    """A named `RangeIndex`, which pandas stores only as metadata, is one more column after the stored ones."""

    def __init__(self, path: Path, schema: pa.Schema, row_count: int) -> None:
        self.fields, self.stored_width = list(schema), len(schema)
        index_names = []
        for level in (schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(level, str):
                index_names.append(level)
            elif level["name"] is not None and str(level["name"]) not in schema.names:
                self._range_index = range(level["start"], level["stop"], level["step"])
                # Arrow keeps the metadata when rows are filtered.
                if len(self._range_index) == row_count:
                    index_names.append(str(level["name"]))
                    self.fields.append(pa.field(index_names[-1], pa.int64()))
        names = [field.name for field in self.fields]
        super().__init__(path, len(names), names, row_count)
        self.index_columns = [column for column, name in enumerate(names) if name in index_names]
        if len(self.index_columns) == 1 and not names[self.index_columns[0]].startswith("__index_level_"):
            self.id_column = self.index_columns[0]

    def get_range_index(self, lines: Array) -> Cells:
        """The values of the named `RangeIndex` in the rows numbered `lines`, from 1."""
        return to_arrow(self._range_index.start + self._range_index.step * (lines - 1))
