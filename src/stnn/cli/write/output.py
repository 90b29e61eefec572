"""Output to a file, a pipe or a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Protocol

import pyarrow as pa

from stnn.cli.arrow import Cells
from stnn.cli.report import InputError, Report, format_count
from stnn.storage.atomic import atomic_write


class Writer(Protocol):
    """Takes at least one batch, all with the same columns."""

    def write(self, batch: pa.RecordBatch) -> None: ...

    def finish(self) -> list[str]:
        """Complete the output, and return notes for the report."""

    def close(self) -> None:
        """Release all resources, whether or not `finish` was called."""


def _create_writer(suffix: str, file: IO[bytes]) -> Writer:
    # Only the library of the chosen format is imported.
    match suffix.lower():
        case ".parquet":
            from stnn.cli.write.parquet import ParquetWriter

            return ParquetWriter(file)
        case ".xlsx":
            from stnn.cli.write.workbook import WorkbookWriter

            return WorkbookWriter(file)
        case ".npz":
            from stnn.cli.write.arrays import NpzWriter

            return NpzWriter(file)
    from stnn.cli.write.delimited import DelimitedWriter

    return DelimitedWriter(file, "\t" if suffix.lower() == ".tsv" else ",")


@contextlib.contextmanager
def wrap_write_errors(path: Path | None) -> Iterator[None]:
    """Name the output in an `OSError`. `path` is None for standard output."""
    try:
        yield
    except BrokenPipeError:  # Click exits quietly when the reader of a pipe has closed it.
        raise
    except OSError as error:
        raise InputError(f"Cannot write {path or 'standard output'}: {error.strerror or error}.") from error


@contextlib.contextmanager
def open_output(
    path: Path | None, report: Report, preview_rows: int = 20
) -> Iterator[Callable[[dict[str, Cells]], None]]:
    """Yield a function that writes the next rows. A terminal shows only the first `preview_rows`."""
    row_count, is_preview = 0, path is None and sys.stdout.isatty()

    def write(columns: dict[str, Cells]) -> None:
        nonlocal row_count
        batch = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
        writer.write(batch)
        row_count += len(batch)

    with wrap_write_errors(path), contextlib.ExitStack() as stack:
        if is_preview:
            from stnn.cli.write.terminal import Preview

            writer: Writer = Preview(preview_rows)
        elif path is None:
            writer = _create_writer(".csv", sys.stdout.buffer)
        else:
            writer = _create_writer(path.suffix, stack.enter_context(atomic_write(path)))
        stack.callback(writer.close)
        yield write
        notes = writer.finish()

    if not is_preview:
        report.output.append(f"wrote {format_count(row_count, 'row')}{f' to {path}' if path else ''}")
    elif row_count > preview_rows:
        report.output.append(f"showed {preview_rows} of {row_count:,} rows (pass -o FILE to keep them all)")
    report.output += notes
