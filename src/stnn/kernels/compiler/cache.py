"""The disk cache of compiled kernels.

Numba's own cache misses edits to imported helpers, raises when no directory is writable, and can pair a signature with
the wrong code when processes compile concurrently. This cache has one file per signature, replaced atomically and
checksummed together with every source file that the kernel imports.
"""

import contextlib
import functools
import hashlib
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.runtime import rtsys

_SOURCE_ROOT = Path(__file__).parents[3]
_PACKAGE_IMPORT = re.compile(rb"^from (stnn[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


@functools.cache
def _read_module(module: str) -> tuple[bytes, list[str]]:
    """Return a module's digest and the dotted names that it imports from this package."""
    base = _SOURCE_ROOT.joinpath(*module.split("."))
    files = [path for path in (base.with_suffix(".py"), base / "__init__.py") if path.is_file()]
    source = files[0].read_bytes() if files else b""
    imported = []
    for parent, names in _PACKAGE_IMPORT.findall(source):
        imported.append(parent.decode())
        imported += [f"{parent.decode()}.{name.decode()}" for name in re.findall(rb"\b[a-z]\w*", names)]
    return hashlib.sha256(source).digest(), imported


@functools.cache
def hash_sources(*modules: str) -> bytes:
    """Return a digest of `modules` and of their transitive imports from this package."""
    visited, pending = set(), list(modules)
    while pending:
        if (module := pending.pop()) not in visited:
            visited.add(module)
            pending += _read_module(module)[1]
    return hashlib.sha256(b"".join(_read_module(module)[0] for module in sorted(visited))).digest()


class KernelCache(NullCache):
    """Replaces the cache of a Numba dispatcher or C callback."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        closure_values = [cell.cell_contents for cell in function.__closure__ or ()]
        self._modules = [item.__module__ for item in (function, *closure_values) if callable(item)]

    @functools.cached_property
    def _serializer(self) -> Any:
        try:
            return CompileResultCacheImpl(self._function)
        except RuntimeError:  # No directory is writable, so each process recompiles.
            return None

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        name = f"{self._function.__module__}.{self._function.__qualname__}"
        key = (name, str(signature), codegen.magic_tuple(), sys.version, numba.__version__, llvmlite.__version__)
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:24]
        return Path(self._serializer.locator.get_cache_path(), f"{self._function.__name__}-{digest}.kernel")

    def _compute_checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(hash_sources(*self._modules) + payload).digest()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if self._serializer is None:
            return None
        try:
            stored = self._get_path(sig, target_context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, payload = stored[:32], stored[32:]
        if checksum != self._compute_checksum(payload):
            return None
        # Loading needs only the runtime; a full refresh of the context would import half of SciPy.
        rtsys.initialize(target_context)
        return self._serializer.rebuild(target_context, pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if self._serializer is None or not self._serializer.check_cachable(cres):
            return
        payload = numba.core.serialize.dumps(self._serializer.reduce(cres))
        path = self._get_path(sig, cres.codegen)
        temporary_path = path.with_suffix(f".{uuid.uuid4().hex}")
        with contextlib.suppress(OSError):  # A full disk must not fail the search.
            try:
                temporary_path.write_bytes(self._compute_checksum(payload) + payload)
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)
