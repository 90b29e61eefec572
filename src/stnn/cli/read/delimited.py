"""CSV and TSV files, compressed or not."""

import bz2
import codecs
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.csv
from pyarrow.csv import InvalidRow

from stnn.cli.read.encoding import Encoding, detect_encoding
from stnn.cli.read.header import SAMPLE_ROWS, read_decimal, read_header
from stnn.cli.read.memory import check_memory
from stnn.cli.read.quotes import find_merged_row, has_literal_quotes
from stnn.cli.read.table import BLOCK_BYTES, BLOCK_ROWS, Block, Columns, Table, TextBlock
from stnn.cli.report import InputError, format_count
from stnn.cli.settings import ReadOptions
from stnn.core.results import Array

_SEPARATORS = [",", ";", "\t", "|"]
_HEAD_BYTES = 4 << 20
# Detection takes time in proportion to its sample.
_DIALECT_LINES, _DIALECT_CHARACTERS = 40, 30_000
_SAMPLE_CELLS = 50_000
_PARSED_BYTES = 1 << 20
_QUOTES_ADVICE = "Pass --no-quotes if quotes are ordinary characters"
# NUL and ESC are not listed, since text exports have them as padding and color codes.
_BINARY_CHARACTER = re.compile(r"[\x01-\x08\x0e-\x19]")


def _open_zip(path: Path) -> IO[bytes]:
    archive = zipfile.ZipFile(path)
    members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(members) != 1:
        raise InputError(f"{path} contains {len(members)} files instead of one table.")
    return archive.open(members[0])


DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _open_zip,
}


def _open(path: Path) -> IO[bytes]:
    return DECOMPRESSORS.get(path.suffix.lower(), pa.input_stream)(path)


def _check_text(path: Path, text: str, separator: str | None) -> None:
    sample = text[:4096].replace("\0", "").replace(separator or ",", ",")
    if len(_BINARY_CHARACTER.findall(sample)) > max(1, len(sample) // 100):
        raise InputError(f"{path} is a binary file in an unsupported format. Save it as CSV, Parquet, xlsx or .npy.")


class DelimitedTable(Table):
    def __init__(self, path: Path, read_options: ReadOptions) -> None:
        self.path = path
        with _open(path) as stream:
            head = stream.read(_HEAD_BYTES)
        encoding = Encoding(read_options.encoding, True) if read_options.encoding else detect_encoding(head)
        self._encoding = encoding.name
        self.unreliable_encoding = None if encoding.is_reliable else encoding.name
        text = head.decode(self._encoding, "replace").removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")
        _check_text(path, text, read_options.sep)
        csv.field_size_limit(_HEAD_BYTES)
        sample = list(itertools.islice(io.StringIO(text, newline=""), (read_options.skip_rows or 0) + SAMPLE_ROWS))
        self._sep = read_options.sep or self._find_separator(sample[read_options.skip_rows :])
        self._has_quotes = (
            not has_literal_quotes(sample, self._sep) if read_options.quotes is None else read_options.quotes
        )
        self._are_quotes_assumed = self._has_quotes and read_options.quotes is None
        quoting: Any = csv.QUOTE_MINIMAL if self._has_quotes else csv.QUOTE_NONE
        lines = csv.reader(io.StringIO(text, newline=""), delimiter=self._sep, quoting=quoting)
        rows, ends = [], [0]
        for row in itertools.islice(lines, (read_options.skip_rows or 0) + SAMPLE_ROWS):
            rows.append(row)
            ends.append(lines.line_num)
            if len(rows) > 10 + (read_options.skip_rows or 0) and len(rows) * len(row) > _SAMPLE_CELLS:
                break
        header = read_header(path, rows, read_options)
        super().__init__(path, header.width, header.names)
        self.decimal = read_decimal(path, rows[header.body_start :], self._sep, read_options)
        self._preamble_rows, self._preamble_lines = header.body_start, ends[header.body_start]
        self._has_body = len(rows) > header.body_start
        self._line_bytes = len(head) // max(1, text.count("\n") or text.count("\r"))
        self.notes += header.notes
        if not read_options.encoding and not self._encoding.lower().startswith("utf"):
            self.notes.append(f"read as {self._encoding}, unless you pass --encoding")
        if read_options.quotes is None and not self._has_quotes:
            self.notes.append("quotes are ordinary characters")
        if not read_options.decimal and self.decimal == ",":
            self.notes.append("decimal commas")

    def _find_separator(self, lines: list[str]) -> str:
        sample = "".join(lines[:_DIALECT_LINES])[:_DIALECT_CHARACTERS].replace("\0", "")
        dialect = clevercsv.Detector().detect(sample, delimiters=_SEPARATORS)
        if dialect is None:
            raise InputError(f"Cannot detect the delimiter of {self.path}. Pass --sep.")
        return str(dialect.delimiter or ",")

    def _iter_batches(self, skipped: list[InvalidRow]) -> Iterator[pa.RecordBatch]:
        """Parse the data as text. Rows of another width go to `skipped`."""

        def skip(row: InvalidRow) -> str:
            skipped.append(row)
            return "skip"

        names = [str(column) for column in range(self.width)]
        read = pyarrow.csv.ReadOptions(
            use_threads=False,  # so that skipped rows have numbers
            block_size=max(_PARSED_BYTES, 32 * self._line_bytes),
            skip_rows=self._preamble_lines,
            column_names=names,
            # Arrow passes "utf-8" through unchecked, and invalid bytes in a skipped row would print a traceback.
            encoding="utf-8-sig" if codecs.lookup(self._encoding).name == "utf-8" else self._encoding,
        )
        parse = pyarrow.csv.ParseOptions(
            delimiter=self._sep,
            quote_char='"' if self._has_quotes else False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=skip,
        )
        convert = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        try:
            with _open(self.path) as stream:
                yield from pyarrow.csv.open_csv(stream, read, parse, convert) if self._has_body else ()
        except UnicodeDecodeError as error:
            raise InputError(
                f"{self.path} is not all {self._encoding} text: it has the byte sequence "
                f"{error.object[error.start : error.end].hex(' ')}. Pass --encoding with the file's code page."
            ) from error
        except pa.ArrowInvalid as error:
            if self._has_quotes and "straddl" in str(error):
                raise InputError(f"{self.path} has a very long row or a stray quote. {_QUOTES_ADVICE}.") from error
            raise

    def _check_field_counts(self, skipped: list[InvalidRow]) -> None:
        for row in skipped:
            if row.text.replace(self._sep, "").strip():
                raise InputError(
                    f"{self.path}, row {row.number - self._preamble_lines + self._preamble_rows}: expected "
                    f"{format_count(self.width, 'field')} with delimiter {self._sep!r}, got {row.actual_columns}: "
                    f"{row.text[:40]!r}. Correct the row, or set --sep or --skip-rows."
                    + f" {_QUOTES_ADVICE}."
                    * (self._has_quotes and '"' in row.text)
                )

    def _get_row_numbers(self, rows: Array | int, skipped: list[InvalidRow]) -> Array:
        """The numbers in the file of the parsed rows with these indices."""
        gaps = [row.number - self._preamble_lines - 1 - before for before, row in enumerate(skipped)]
        return self._preamble_rows + 1 + rows + np.searchsorted(gaps, rows, "right")

    def _check_quotes(self, batch: pa.RecordBatch, first_row: int, skipped: list[InvalidRow]) -> None:
        if self._are_quotes_assumed and (row := find_merged_row(batch, self._sep)) is not None:
            raise InputError(
                f"{self.path}, row {self._get_row_numbers(first_row + row, skipped)} has a quoted cell that spans "
                f"lines which look like rows. {_QUOTES_ADVICE}, or --quotes if it is one cell."
            )

    def _create_block(self, batches: list[pa.RecordBatch], first: int, skipped: list[InvalidRow]) -> Block:
        schema = pa.schema([(str(column), pa.string()) for column in range(self.width)])
        table = pa.Table.from_batches(batches, schema)
        lines = self._get_row_numbers(np.arange(first, first + len(table)), skipped)
        # The parser reads an unclosed quote to the end of the file.
        if len(table) and (last := table.columns[-1][-1].as_py()).endswith(("\n", "\r")) and self._sep in last:
            raise InputError(f"{self.path}, row {lines[-1]} has a quote that is never closed. {_QUOTES_ADVICE}.")
        return TextBlock(table, lines, self.decimal)

    def _iter_blocks(self, max_bytes: float, max_rows: float) -> Iterator[Block]:
        skipped: list[InvalidRow] = []
        batches, first, rows, size, checked_count = [], 0, 0, 0, 0
        for batch in self._iter_batches(skipped):
            self._check_field_counts(skipped[checked_count : (checked_count := len(skipped))])
            self._check_quotes(batch, first + rows, skipped)
            batches.append(batch)
            rows, size = rows + len(batch), size + batch.get_total_buffer_size()
            check_memory(self.path, 8 * rows * self.width)
            if size >= max_bytes or rows >= max_rows:
                yield self._create_block(batches, first, skipped)
                batches, first, rows, size = [], first + rows, 0, 0
        self._check_field_counts(skipped[checked_count:])
        yield self._create_block(batches, first, skipped)

    def read_all(self) -> Block:
        # Each cell needs its text, a 4-byte offset and an 8-byte float.
        size = self.path.stat().st_size
        check_memory(self.path, size + 12 * self.width * size / max(1, self._line_bytes))
        return next(self._iter_blocks(np.inf, np.inf))

    def iter_blocks(self, columns: Columns) -> Iterator[Block]:
        return self._iter_blocks(BLOCK_BYTES, BLOCK_ROWS)
