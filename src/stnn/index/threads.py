"""The thread count of one call. Reading the limits takes microseconds, which a small call should not pay."""

import math
from typing import Any

import numpy as np

from stnn.core.threads import get_thread_count

# No metric takes long enough on fewer values for a second thread to start.
_MIN_VALUES_FOR_THREADS = 1 << 15


def count_values(data: Any) -> float:
    """The size of a NumPy array. Other input has yet to be read, and counts as infinite."""
    return data.size if type(data) is np.ndarray else math.inf


def count_threads_for(value_count: float, n_jobs: int | None) -> int:
    """The threads for a call that reads or compares `value_count` values."""
    return 1 if n_jobs is None and value_count < _MIN_VALUES_FOR_THREADS else get_thread_count(n_jobs)
