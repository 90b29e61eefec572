"""scikit-learn's neighbors classes, on `Index`.

The names in `__init__.pyi` load on first use, so Dask workers can import `parameters` without scikit-learn.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
