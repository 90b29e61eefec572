"""The fixed order in which exact functions add their terms.

Features come in runs of eight, padded with zeros, and each lane keeps its own sum until `reduce_sum`.
`sum_terms` also keeps even and odd runs apart, so that one addition need not wait for the last.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from stnn.core.results import Array
from stnn.kernels.compiler.jit import inline, subroutine
from stnn.kernels.simd.lanes import Lanes, convert, load, load_partial, maximum, reduce_max, reduce_sum, splat
from stnn.kernels.simd.memory import Pointer

RUN = 8


def padded(values: Array) -> Array:
    """One value per feature, filled up with zeros to whole runs."""
    return np.concatenate([values, np.zeros(-len(values) % RUN)])


@inline
def padded_width(width: int) -> int:
    return (width + RUN - 1) // RUN * RUN


@inline
def read_run(row: Pointer, start: int, width: int) -> Lanes:
    """Eight features as float64, with zeros past the end of the row."""
    if start + RUN <= width:
        return convert(load(row, start, RUN), np.float64)
    return convert(load_partial(row, start, width - start, RUN), np.float64)


@inline
def sum_terms(term: Callable[..., Lanes], query: Pointer, row: Pointer, width: int, argument: Any) -> float:
    """The sum over features of `term(q, x, argument)`, which must be 0 where q and x are."""
    this = other = splat(0.0, RUN)
    whole = width - width % RUN
    for start in range(0, whole, RUN):
        q, x = convert(load(query, start, RUN), np.float64), convert(load(row, start, RUN), np.float64)
        this, other = other, this + term(q, x, argument)
    if whole < width:
        this += term(read_run(query, whole, width), read_run(row, whole, width), argument)
    return float(reduce_sum(this + other))


@inline
def accumulate(step: Callable[..., Any], state: Any, query: Pointer, row: Pointer, width: int, argument: Any) -> Any:
    """Pass `state` through `step(state, q, x, start, argument)` for each run of features, in order."""
    whole = width - width % RUN
    for start in range(0, whole, RUN):
        q, x = convert(load(query, start, RUN), np.float64), convert(load(row, start, RUN), np.float64)
        state = step(state, q, x, start, argument)
    if whole < width:
        state = step(state, read_run(query, whole, width), read_run(row, whole, width), whole, argument)
    return state


@inline
def _larger_size(largest: Lanes, q: Lanes, x: Lanes, start: int, argument: int) -> Lanes:
    return maximum(abs(x), largest)


@subroutine
def largest_size(row: Pointer, width: int) -> float:
    return float(reduce_max(accumulate(_larger_size, splat(0.0, RUN), row, row, width, width)))


@inline
def safe_scale(row: Pointer, width: int) -> float:
    """A power of two that brings a non-zero row's largest value between 2^-100 and 2^100."""
    size, scale = largest_size(row, width), 1.0
    while 0 < size * scale < 2.0**-100:
        scale *= 2.0**100
    while size * scale > 2.0**100:
        scale *= 2.0**-100
    return scale
