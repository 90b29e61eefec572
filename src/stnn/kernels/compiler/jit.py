"""Decorators for compiled functions.

None of them allocates or counts references: callers pass in workspaces. That keeps compile times short and avoids
contention on the reference counts of shared arrays. None uses fast math.
"""

import os
from collections.abc import Callable
from typing import Any, cast

from numba import config, njit
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from stnn.kernels.compiler.cache import KernelCache
from stnn.kernels.compiler.pipeline import EntryCompiler, HelperCompiler

_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_HELPER_OPTIONS = {**_OPTIONS, "no_cfunc_wrapper": True, "pipeline_class": HelperCompiler}
_loaded_routines: list[CFunc] = []

# Held during compilation. A child forked at that time would deadlock on it, so `fork` acquires it too.
fork_lock = global_compiler_lock
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=fork_lock.acquire, after_in_parent=fork_lock.release, after_in_child=fork_lock.release)


def check_jit_enabled() -> None:
    if config.DISABLE_JIT:
        raise RuntimeError(
            "NUMBA_DISABLE_JIT is set, but stnn's kernels use LLVM intrinsics and cannot run as plain Python. "
            "Unset NUMBA_DISABLE_JIT, or set it to 0."
        )


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an entry point that Python calls. It releases the GIL and is cached on disk.

    Closures of the same function must have distinct `__qualname__`s, which are part of the cache key.
    """
    dispatcher = njit(nogil=True, pipeline_class=EntryCompiler, no_cfunc_wrapper=True, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a function callable from compiled code, also as an argument, and inline it at each call site."""
    return cast(Function, register_jitable(forceinline=True, **_HELPER_OPTIONS)(function))


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `inline`, for a function too large to duplicate at each call site."""
    return cast(Function, register_jitable(**_HELPER_OPTIONS)(function))


def compile_routine(function: Callable[..., Any], signature: Any) -> int:
    """Compile `function` and return its address. Calls by address let one kernel serve every metric and dtype."""
    routine = CFunc(function, (signature.args, signature.return_type), {}, dict(_OPTIONS), EntryCompiler)
    routine._cache = KernelCache(function)
    routine.compile()
    _loaded_routines.append(routine)
    return int(routine.address)
