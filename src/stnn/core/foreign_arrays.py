"""Device arrays of other libraries, such as JAX, Numba and cuDF. They enter as PyTorch views of their memory."""

import contextlib
import importlib
import inspect
import sys
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from stnn.core.gpu_availability import has_gpu

_DLPACK_CUDA = 2
_NATIVE_LIBRARIES = ("builtins", "numpy", "scipy", "pandas", "polars", "torch", "cupy")


def _get_library(data: Any) -> str:
    return type(data).__module__.partition(".")[0]


def is_cudf(data: Any) -> bool:
    return _get_library(data) == "cudf" and hasattr(data, "to_pandas")


def _exports_dlpack(data: Any) -> bool:
    # An array on several devices, or of a type that DLPack lacks, refuses.
    with contextlib.suppress(BufferError, TypeError, ValueError):
        return hasattr(type(data), "__dlpack_device__") and data.__dlpack_device__()[0] == _DLPACK_CUDA
    return False


def is_foreign(data: Any) -> bool:
    """Without a usable GPU engine, such an array is read through its `__array__`, as any other object is."""
    if isinstance(data, np.ndarray) or _get_library(data) in _NATIVE_LIBRARIES:
        return False
    if hasattr(type(data), "__dlpack_device__"):
        return _exports_dlpack(data) and has_gpu()
    # A static look-up spares a frame the search for a column of this name.
    has_interface = inspect.getattr_static(data, "__cuda_array_interface__", None) is not None
    return (has_interface or is_cudf(data)) and has_gpu()


def _import_interface(data: Any) -> Any:
    import torch

    interface = dict(data.__cuda_array_interface__)
    if interface.pop("mask", None) is not None:
        raise ValueError("The device array has a mask, so some of its values are missing. Drop or fill them.")
    # PyTorch takes neither negative strides nor the read-only flag. Nothing here writes to its input.
    address, strides = interface["data"][0], interface.get("strides") or ()
    reversed_axes = [axis for axis, stride in enumerate(strides) if stride < 0]
    address += sum(strides[axis] * (interface["shape"][axis] - 1) for axis in reversed_axes)
    stream = interface.pop("stream", None)
    interface |= {"data": (address, False), "strides": tuple(map(abs, strides)) or None}
    tensor = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface, owner=data))
    if stream is not None:
        # PyTorch has no handle for the per-thread default stream, so this waits for all.
        torch.cuda.synchronize(tensor.device)
    return tensor.flip(reversed_axes) if reversed_axes else tensor


def import_array(data: Any) -> Any:
    """A tensor that PyTorch's current stream may read, or a pandas object if cuDF's needs the checks of a frame."""
    import torch

    if is_cudf(data):
        kinds = set(data.dtypes) if data.ndim == 2 else set()
        uniform = len(kinds) == 1 and isinstance(kind := kinds.pop(), np.dtype) and kind.kind in "biuf"
        return import_array(data.to_cupy()) if uniform and not data.isna().any().any() else data.to_pandas()
    return torch.from_dlpack(data) if _exports_dlpack(data) else _import_interface(data)


class ForeignKind(NamedTuple):
    """The library and the GPU of such an array, which are those of its results."""

    library: str
    device: str

    @classmethod
    def from_array(cls, data: Any) -> "ForeignKind":
        if is_cudf(data):
            return cls("cupy", f"cuda:{importlib.import_module('cupy').cuda.Device().id}")
        index = data.__dlpack_device__()[1] if _exports_dlpack(data) else import_array(data).get_device()
        return cls(_get_library(data), f"cuda:{index}")

    def export_tensor(self, tensor: Any) -> Any:
        """The tensor as this library's array, if it can make one."""
        if self.library in ("jax", "jaxlib"):
            with sys.modules["jax"].enable_x64(True):  # or it would round the results to 32 bits
                return sys.modules["jax"].numpy.from_dlpack(tensor)
        if self.library in ("numba", "numba_cuda"):
            sys.modules["torch"].cuda.current_stream(tensor.device).synchronize()
            return importlib.import_module("numba.cuda").as_cuda_array(tensor)
        return getattr(sys.modules.get(self.library), "from_dlpack", lambda array: array)(tensor)
