"""Calling a kernel without Numba's dispatch, which takes microseconds for nested tuples of arrays."""

from collections.abc import Callable
from typing import Any

from numba import typeof


def bypass_dispatch(kernel: Any) -> Callable[..., Any]:
    """Wrap `kernel` as compiled for the first call. Later arguments must have the same dtypes and layouts."""
    entry_point = None

    def call(*arguments: Any) -> Any:
        nonlocal entry_point
        if entry_point is None:
            entry_point = kernel.compile(tuple(map(typeof, arguments)))
        return entry_point(*arguments)

    return call
