"""Allocating arrays for SIMD kernels."""

import math
from typing import Any

import numpy as np

from stnn.core.results import Array

_CACHE_LINE_BYTES, _HUGE_PAGE_BYTES = 64, 2 << 20


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned_empty(shape: tuple[int, ...], dtype: Any, alignment: int = _CACHE_LINE_BYTES) -> Array:
    """Allocate an aligned array. The default alignment is a cache line, so that no vector load spans two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(round_up(size, alignment) + alignment, np.uint8)
    start = -buffer.__array_interface__["data"][0] % alignment
    return buffer[start : start + size].view(dtype).reshape(shape)


def huge_page_empty(shape: tuple[int, ...], dtype: Any) -> Array:
    """Allocate an array in whole huge pages, whose page faults cost a tenth as much as those of ordinary pages.

    NumPy requests huge pages only for arrays of two or more, and gets none for the unaligned ends.
    """
    is_small = 3 * math.prod(shape) * np.dtype(dtype).itemsize < _HUGE_PAGE_BYTES
    return aligned_empty(shape, dtype, _CACHE_LINE_BYTES if is_small else _HUGE_PAGE_BYTES)


def huge_page_full(shape: tuple[int, ...], value: Any, dtype: Any) -> Array:
    array = huge_page_empty(shape, dtype)
    array.fill(value)
    return array


def as_read_only(array: Array, dtype: type | None = None) -> Array:
    """Return a read-only view. Kernels take inputs in this form, so that a memory map needs no recompilation."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view
