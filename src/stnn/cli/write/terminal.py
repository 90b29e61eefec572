"""The first rows of a result, as a table on a terminal."""

import itertools
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence

import click
import pyarrow as pa
from tqdm.utils import disp_len

from stnn.cli.arrow import is_text
from stnn.cli.report import escape_controls, format_count

_PADDING = 3
_MAX_CELL_WIDTH = 40


def _format_cell(cell: object, *, is_label: bool) -> str:
    if cell is None:
        return ""
    return f"{cell:.6g}" if isinstance(cell, float) and not is_label else escape_controls(str(cell))


class Preview:
    def __init__(self, max_rows: int) -> None:
        self._max_rows = max_rows
        self._columns: dict[str, list[str]] = {}
        self._is_left_aligned: dict[str, bool] = {}

    def write(self, batch: pa.RecordBatch) -> None:
        for name, cells in zip(batch.column_names, batch.columns, strict=True):
            column, is_label = self._columns.setdefault(name, []), name in ("query", "neighbor")
            values = cells[: self._max_rows - len(column)].to_pylist()
            column += [_format_cell(value, is_label=is_label) for value in values]
            self._is_left_aligned[name] = is_text(cells)

    def _format_row(self, cells: Sequence[str], widths: dict[str, int]) -> Iterator[str]:
        for line in itertools.zip_longest(*(textwrap.wrap(cell, _MAX_CELL_WIDTH) for cell in cells), fillvalue=""):
            padded = []
            for text, (name, width) in zip(line, widths.items(), strict=True):
                padding = " " * (width - disp_len(text))
                padded.append(text + padding if self._is_left_aligned[name] else padding + text)
            yield (" " * _PADDING).join(padded).rstrip()

    def finish(self) -> list[str]:
        widths, table_width = dict[str, int](), -_PADDING
        for name, cells in self._columns.items():
            width = min(_MAX_CELL_WIDTH, max(map(disp_len, [escape_controls(name), *cells])))
            if table_width + _PADDING + width > shutil.get_terminal_size().columns and name.startswith("probability_"):
                break
            widths[name], table_width = width, table_width + _PADDING + width
        rule = "─" if sys.stdout.encoding.lower().startswith("utf") else "-"
        lines = [*self._format_row([escape_controls(name) for name in widths], widths), rule * table_width]
        for row in zip(*(self._columns[name] for name in widths), strict=True):
            lines += self._format_row(row, widths)
        click.echo("\n".join(lines))
        hidden_count = len(self._columns) - len(widths)
        return [f"no room for {format_count(hidden_count, 'more column')}"] if hidden_count else []

    def close(self) -> None:
        pass
