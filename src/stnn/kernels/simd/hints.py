"""Hints to the compiler."""

from typing import Any

from numba import types
from numba.extending import intrinsic


@intrinsic
def optimize_for_size(_: Any) -> Any:
    """Optimize the calling function for size. Short loops then have less overhead, and compile much faster."""
    return types.void(), lambda _, builder, __, ___: builder.function.attributes.add("optsize")
