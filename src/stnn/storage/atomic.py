"""Atomic file replacement."""

import contextlib
import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")
_TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` when the block exits without an error.

    A symbolic link is followed, and an existing file keeps its permissions. A device or a pipe is written directly.
    """
    if Path(path).exists() and not Path(path).is_file():
        with _add_path_to_errors(path), Path(path).open("wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {os.fspath(path)}: its directory does not exist.")
    temporary_path = target.with_name(f".{target.name[:40]}.{uuid.uuid4().hex[:12]}.partial")
    # Only the main thread may set signal handlers, so other threads use an unnamed file, which needs no cleanup.
    is_main_thread = threading.current_thread() is threading.main_thread()
    with (
        _add_path_to_errors(path, temporary_path),
        _remove_on_exit(temporary_path, _TERMINATION_SIGNALS if is_main_thread else []),
    ):
        unnamed = None if is_main_thread else _open_unnamed(target.parent)
        with unnamed or temporary_path.open("xb") as file:
            if target.exists():
                os.chmod(file.fileno() if unnamed else temporary_path, target.stat().st_mode & 0o7777)  # noqa: PTH101
            yield file
            _sync_file(file)
            if unnamed:
                _link_unnamed(unnamed, temporary_path)
        try:
            temporary_path.replace(target)
        except PermissionError as error:
            reason = (
                f"{error.strerror}. On Windows, a file cannot be replaced while it is open or memory-mapped, as by "
                "Index.load: write to another path, or close the file and delete any index loaded from it"
            )
            raise PermissionError(error.errno, reason, os.fspath(path)) from error


def _sync_file(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _open_unnamed(directory: Path) -> BinaryIO | None:
    """Open an `O_TMPFILE` file, or return None. Only Linux supports these, on most filesystems."""
    try:
        return os.fdopen(os.open(directory, os.O_TMPFILE | os.O_RDWR, 0o666), "r+b")
    except (AttributeError, OSError):
        return None


def _link_unnamed(file: BinaryIO, path: Path) -> None:
    try:
        # The absolute source ignores `src_dir_fd`, which makes Python call `linkat`: `link` would not follow it.
        os.link(_DESCRIPTOR_DIRECTORY / str(file.fileno()), path, src_dir_fd=file.fileno())
    except OSError:  # /proc is not mounted, or a sandbox forbids links.
        with path.open("xb") as copy:
            os.fchmod(copy.fileno(), os.fstat(file.fileno()).st_mode & 0o7777)
            file.seek(0)
            shutil.copyfileobj(file, copy)
            _sync_file(copy)


@contextlib.contextmanager
def _remove_on_exit(path: Path, signals: list[signal.Signals]) -> Iterator[None]:
    """Delete `path` when the block exits, or when one of `signals` arrives that the program does not handle."""

    def remove_and_terminate(signal_number: int, _: object) -> None:
        path.unlink(missing_ok=True)
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)

    with contextlib.ExitStack() as stack:
        for signal_number in signals:
            if signal.getsignal(signal_number) == signal.SIG_DFL:
                stack.callback(signal.signal, signal_number, signal.signal(signal_number, remove_and_terminate))
        stack.callback(path.unlink, missing_ok=True)
        yield


@contextlib.contextmanager
def _add_path_to_errors(path: str | os.PathLike[str], temporary_path: Path | None = None) -> Iterator[None]:
    """Put `path` in any `OSError` that names no file, a descriptor or the temporary file."""
    try:
        yield
    except OSError as error:
        if isinstance(error.filename, str | os.PathLike) and Path(error.filename) != temporary_path:
            raise
        if error.errno is not None:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        if type(error) is OSError:  # NumPy and Arrow report short writes without an errno.
            raise OSError(f"Cannot write {os.fspath(path)}: {error}") from error
        raise
