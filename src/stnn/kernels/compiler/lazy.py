"""Importing a module on first use."""

import functools
import importlib
from typing import Any

from stnn.kernels.compiler.jit import fork_lock


@functools.cache
def load_module(name: str) -> Any:
    """Import `name` while holding `fork_lock`: a child forked during the import would deadlock on the import lock."""
    with fork_lock:
        return importlib.import_module(name)
