"""Exact k-nearest-neighbor search. The names in `__init__.pyi` load on first use, so importing this package is fast."""

import concurrent.futures.thread  # noqa: F401 - it cannot be imported once the main thread has ended

import lazy_loader

__version__ = "0.1.0"

__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
# `import *` and `help` must not import the subpackages, since Dask is optional.
__all__ = [name for name in __all__ if name not in ("dask", "stnnfr")]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
