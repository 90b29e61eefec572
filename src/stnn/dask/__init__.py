"""Exact search over Dask collections, on a cluster or on Dask's local scheduler.

The names in `__init__.pyi` load on first use, so workers do not import scikit-learn.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
