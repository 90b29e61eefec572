"""The limits that the system and other libraries put on the number of threads."""

import functools
import os
import re
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from stnn.core.cgroups import read_cpu_quota

_QUOTA_REFRESH_SECONDS = 60
# NumPy's OpenBLAS starts at most this many threads, regardless of the core count.
_MAX_OPENBLAS_THREADS = 64
# NumPy's BLAS and scikit-learn's OpenMP reflect every limit. Other wheels may resize their own pools.
_THIRD_PARTY_WHEEL = re.compile(r"-packages[/\\](?!numpy|sklearn|scikit_learn)")


def _count_affinity_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


# Native thread pools take their size from these when they load.
_INITIAL_CORE_COUNT = _count_affinity_cores()
_INITIAL_ENVIRONMENT = {name: value for name, value in os.environ.items() if name.endswith("_NUM_THREADS")}


@functools.lru_cache(maxsize=1)
def _get_cpu_quota(period: int) -> int | None:
    return read_cpu_quota()


def count_usable_cores() -> int:
    """The cores in the affinity mask, capped by the cgroup CPU quota."""
    cores = _count_affinity_cores()
    return min(cores, _get_cpu_quota(int(time.monotonic()) // _QUOTA_REFRESH_SECONDS) or cores)


def _parse_thread_count(environment: Mapping[str, str], name: str) -> int:
    """The variable's first value, or 0 if it is unset or invalid."""
    value = environment.get(name, "").partition(",")[0].strip()
    return int(value) if value.isdecimal() else 0


def _get_initial_size(pool: Any) -> int:
    if getattr(pool, "threading_layer", None) in ("disabled", "sequential"):
        return 1
    size = (
        _parse_thread_count(_INITIAL_ENVIRONMENT, f"{pool.internal_api.upper()}_NUM_THREADS")
        or _parse_thread_count(_INITIAL_ENVIRONMENT, "OMP_NUM_THREADS")
        or _INITIAL_CORE_COUNT
    )
    return min(size, _INITIAL_CORE_COUNT, _MAX_OPENBLAS_THREADS if pool.internal_api == "openblas" else size)


@functools.lru_cache(maxsize=1)
def _find_native_pools(module_count: int) -> list[tuple[Callable[[], int | None], int]]:
    """Each BLAS or OpenMP pool's size getter and initial size. The scan takes milliseconds, so only imports redo it."""
    controller_class = getattr(sys.modules["threadpoolctl"], "ThreadpoolController", None)
    pools = controller_class().lib_controllers if controller_class else []  # Another thread may be importing it.
    return [
        (pool.get_num_threads, _get_initial_size(pool))
        for pool in pools
        if not _THIRD_PARTY_WHEEL.search(pool.filepath)
    ]


def get_default_thread_count() -> int:
    """The usable cores, capped by `OMP_NUM_THREADS` and by `threadpoolctl.threadpool_limits`."""
    count = count_usable_cores()
    # joblib and Dask limit their workers through this variable too.
    count = min(count, _parse_thread_count(os.environ, "OMP_NUM_THREADS") or count)
    # threadpoolctl keeps no record of its limits: they show as native pools below their initial size.
    if count > 1 and "threadpoolctl" in sys.modules:
        for get_size, initial_size in _find_native_pools(len(sys.modules)):
            if 0 < (size := get_size() or 0) < initial_size:
                count = min(count, size)
    return count
