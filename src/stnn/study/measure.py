"""The time and memory of one call, and the machine that they were measured on."""

import ctypes
import math
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_POLL_SECONDS = 0.005
_IDLE_TIMEOUT_SECONDS = 0.5


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: float  # resident memory above its level at the start; NaN except on Linux


def read_status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])


def _reset_peak() -> float:
    """Reset the process's peak resident size to its current size, and return that."""
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return math.nan
    return read_status_bytes("VmRSS")


def wait_until_idle() -> None:
    """Wait for BLAS and OpenMP threads to stop spinning, which would slow the next measurement."""
    for _ in range(int(_IDLE_TIMEOUT_SECONDS / _POLL_SECONDS)):
        before = time.process_time()
        time.sleep(_POLL_SECONDS)
        if time.process_time() - before < _POLL_SECONDS / 10:
            return


def measure_call[Result](call: Callable[[], Result]) -> tuple[Result, Cost]:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)  # Freed memory that the allocator kept would hide part of the peak.
    resident = _reset_peak()
    start, cpu_start = time.perf_counter(), time.process_time()
    result = call()
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    peak = resident if math.isnan(resident) else max(0, read_status_bytes("VmHWM") - resident)
    return result, Cost(seconds, cpu_seconds, peak)


def get_cpu_name() -> str:
    """Return the CPU's model and microarchitecture, such as "AMD EPYC (znver3)"."""
    from llvmlite import binding

    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return f"{names[0] if names else platform.machine()} ({binding.get_host_cpu_name()})"
