"""CSV and TSV that a spreadsheet can open safely."""

import csv
import io
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stnn.cli.arrow import Cells, fullmatch_cells, is_text, to_arrow
from stnn.cli.numbers import NUMBER
from stnn.cli.report import format_count

# Spreadsheets ignore leading whitespace.
_FORMULA = r"[\s\pZ]*[-=+@].*"
# A spreadsheet in another locale splits at semicolons.
_NEEDS_QUOTES = '.*[,;\t"\r\n].*'


class DelimitedWriter:
    def __init__(self, file: IO[bytes], separator: str) -> None:
        self._file, self._separator, self._started, self._escaped_count = file, separator, False, 0

    def _escape_formulas(self, text: Cells) -> Cells:
        if not (is_formula := fullmatch_cells(text, _FORMULA)).any():
            return text
        is_formula &= ~fullmatch_cells(text, NUMBER)
        self._escaped_count += int(is_formula.sum())
        return pc.if_else(to_arrow(is_formula), pc.utf8_replace_slice(text, 0, 0, "'"), text)

    def write(self, batch: pa.RecordBatch) -> None:
        if not self._started:
            header = io.StringIO()
            plain = all(name.replace(".", "_").isidentifier() for name in batch.column_names)
            quoting: Any = csv.QUOTE_MINIMAL if plain else csv.QUOTE_ALL
            writer = csv.writer(header, delimiter=self._separator, lineterminator="\n", quoting=quoting)
            writer.writerow(batch.column_names)
            self._file.write(header.getvalue().encode())
            self._started = True
        columns = [self._escape_formulas(cells) if is_text(cells) else cells for cells in batch.columns]
        # Arrow quotes either all text or none.
        quotes = any(is_text(cells) and fullmatch_cells(cells, _NEEDS_QUOTES).any() for cells in columns)
        style = "needed" if quotes else "none"
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=self._separator, quoting_style=style)
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.RecordBatch.from_arrays(columns, batch.column_names), text, options)
        self._file.write(text.getvalue())

    def finish(self) -> list[str]:
        self._file.flush()
        note = f"put ' before {format_count(self._escaped_count, 'cell')} that a spreadsheet would run as a formula"
        return [note] if self._escaped_count else []

    def close(self) -> None:
        pass
