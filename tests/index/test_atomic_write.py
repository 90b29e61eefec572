"""A write that fails or is terminated names its file, keeps the old contents and leaves no temporary file."""

import errno
import operator
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import stnn
from stnn.storage import atomic
from stnn.storage.atomic import atomic_write


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "output").write_bytes(b"old")
    return path


@pytest.fixture(params=["main thread", "worker", "worker without O_TMPFILE", "worker without /proc"])
def run_in_thread(request, monkeypatch, tmp_path):
    if request.param.endswith("O_TMPFILE"):
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    elif request.param.endswith("/proc"):
        monkeypatch.setattr(atomic, "_DESCRIPTOR_DIRECTORY", tmp_path / "absent")
    with ThreadPoolExecutor(1) as pool:
        yield operator.call if request.param == "main thread" else lambda *call: pool.submit(*call).result()


def write_file(path, error=None):
    with atomic_write(path) as file:
        file.write(b"new")
        if error:
            raise error


def read_directory(path):
    return {entry.name: entry.read_bytes() for entry in path.parent.iterdir()}


def test_write_replaces_contents_and_keeps_mode_and_handlers(path, run_in_thread):
    path.chmod(0o640)
    handler = signal.getsignal(signal.SIGTERM)
    run_in_thread(write_file, path)
    assert (read_directory(path), path.stat().st_mode & 0o777) == ({"output": b"new"}, 0o640)
    assert signal.getsignal(signal.SIGTERM) == handler


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), OSError("8 requested, 0 written")])
def test_failed_write_names_target(path, error, run_in_thread):
    with pytest.raises(OSError, match=str(path)) as raised:
        run_in_thread(write_file, path, error)
    assert (raised.value.errno, read_directory(path)) == (error.errno, {"output": b"old"})


def test_error_about_another_file_is_unchanged(path):
    with pytest.raises(FileNotFoundError, match="input"), atomic_write(path):
        path.with_name("input").read_bytes()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_failed_write_to_device_names_it():
    with pytest.raises(OSError, match="No space left on device: '/dev/full'"):
        stnn.Index([[1]]).save("/dev/full")


def test_replacing_mapped_file_on_windows_explains_cause(path, monkeypatch):
    def deny_replace(source, target):
        raise PermissionError(errno.EACCES, "Access is denied", str(source))

    monkeypatch.setattr(os, "replace", deny_replace)
    with pytest.raises(PermissionError, match=rf"On Windows.*memory-mapped.*another path.*{path}"):
        stnn.Index([[1]]).save(path)
    assert read_directory(path) == {"output": b"old"}


TERMINATED_WRITE = """
import os, sys, threading
from stnn.storage.atomic import atomic_write

def write():
    with atomic_write(sys.argv[1]) as file:
        file.write(b"new")
        os.kill(os.getpid(), int(sys.argv[2]))
        threading.Event().wait(30)
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs O_TMPFILE")


@pytest.mark.parametrize(
    ("signal_name", "call"),
    [
        ("SIGTERM", "write()"),
        ("SIGHUP", "write()"),
        pytest.param("SIGTERM", "threading.Thread(target=write).start()", marks=linux_only),
    ],
)
def test_signal_leaves_no_temporary_file(path, signal_name, call):
    number = getattr(signal, signal_name)
    # `nohup` makes child processes ignore SIGHUP.
    script = f"import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL){TERMINATED_WRITE}{call}"
    result = subprocess.run([sys.executable, "-c", script, path, str(int(number))])
    assert (result.returncode, read_directory(path)) == (-number, {"output": b"old"})
