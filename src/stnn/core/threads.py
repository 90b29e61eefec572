"""A thread pool that is fork-safe, serves concurrent searches and stops on Ctrl-C."""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait

from stnn.core.thread_limits import count_usable_cores, get_default_thread_count

_MAX_WORKERS = 1024
_pool = ThreadPoolExecutor(_MAX_WORKERS, "stnn")
_thread_state = threading.local()


def _replace_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_MAX_WORKERS, "stnn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_pool)


def get_thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs` to a thread count. Negative values count back from all cores, as in joblib."""
    if n_jobs is None:
        return get_default_thread_count()
    return min(n_jobs, _MAX_WORKERS) if n_jobs > 0 else max(1, count_usable_cores() + 1 + n_jobs)


def raise_if_cancelled() -> None:
    """Raise if the enclosing `parallel_map` has failed or been interrupted. Long tasks call this between kernels."""
    stop = getattr(_thread_state, "stop", None)
    if stop is not None and stop.is_set():
        raise CancelledError


def parallel_map[Item, Result](task: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Run `task` on each item. The calling thread is one of the workers, and no task outlives the call."""
    if threads <= 1 or len(items) <= 1:
        return [task(item) for item in items]
    results: dict[int, Result] = {}
    errors: list[BaseException] = []
    counter, stop = itertools.count(), threading.Event()

    def run_worker() -> None:
        outer_stop, _thread_state.stop = getattr(_thread_state, "stop", None), stop
        try:
            while not stop.is_set() and (index := next(counter)) < len(items):
                results[index] = task(items[index])
        except BaseException as error:
            errors.append(error)
            stop.set()
        finally:
            _thread_state.stop = outer_stop

    futures: list[Future[None]] = []
    try:
        # The pool rejects tasks after the main thread has exited. The calling thread then runs them all.
        with contextlib.suppress(RuntimeError):
            futures.extend(_pool.submit(run_worker) for _ in range(min(threads, len(items)) - 1))
        run_worker()
        futures = [future for future in futures if not future.cancel()]
        wait(futures)
    except BaseException:
        stop.set()
        wait(futures)
        raise
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(items))]


def split_range(count: int, size: int) -> list[slice]:
    """Split `range(count)` into consecutive slices of at most `size` items."""
    size = max(1, size)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def split_evenly(count: int, max_size: int, threads: int) -> list[slice]:
    """Split `range(count)` into nearly equal slices of at most `max_size` items, balanced across `threads`."""
    rounds = -(-count // (max(1, max_size) * threads))
    return split_range(count, -(-count // max(1, rounds * threads)))
