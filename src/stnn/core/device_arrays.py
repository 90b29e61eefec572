"""Moving between NumPy and device arrays. Whoever holds an array has imported its library; nobody else does."""

import contextlib
import sys
from typing import Any

import numpy as np

from stnn.core.foreign_arrays import ForeignKind, import_array, is_cudf, is_foreign


def is_tensor(data: Any) -> bool:
    return "torch" in sys.modules and isinstance(data, getattr(sys.modules["torch"], "Tensor", ()))


def is_cupy(data: Any) -> bool:
    return "cupy" in sys.modules and isinstance(data, getattr(sys.modules["cupy"], "ndarray", ()))


def _is_cupy_sparse(data: Any) -> bool:
    return "cupyx.scipy.sparse" in sys.modules and bool(sys.modules["cupyx.scipy.sparse"].issparse(data))


def is_device(data: Any) -> bool:
    """Whether this is a dense PyTorch or CuPy array in a GPU's memory."""
    return is_cupy(data) or (is_tensor(data) and data.is_cuda and data.layout == sys.modules["torch"].strided)


def get_foreign_kind(data: Any) -> ForeignKind:
    return data if isinstance(data, ForeignKind) else ForeignKind.from_array(data)


def import_if_foreign(data: Any) -> Any:
    """Another library's device array as a tensor. Anything else is returned as it is."""
    return import_array(data) if is_foreign(data) else data


def get_device(data: Any) -> str | None:
    """The GPU that holds a dense or sparse array, if one does."""
    if is_tensor(data):
        return f"cuda:{data.get_device()}" if data.is_cuda else None
    if isinstance(data, ForeignKind) or is_foreign(data):
        return get_foreign_kind(data).device
    if _is_cupy_sparse(data):
        data = data.data
    return f"cuda:{data.device.id}" if is_cupy(data) else None


def to_host(data: Any) -> Any:
    """A tensor or a device array as a NumPy, SciPy or pandas one. Anything else is returned as it is."""
    if type(data) is np.ndarray:
        return data
    data = data.to_pandas() if is_cudf(data) else import_if_foreign(data)
    if is_cupy(data) or _is_cupy_sparse(data):
        return data.get()
    if not is_tensor(data):
        return data
    torch, data = sys.modules["torch"], data.detach().cpu()
    if data.layout != torch.strided:
        from scipy.sparse import coo_array

        entries = data.to_sparse_coo().coalesce()
        return coo_array((to_host(entries.values()), tuple(entries.indices().numpy())), shape=tuple(data.shape))
    if data.is_floating_point() and data.dtype not in (torch.float16, torch.float32, torch.float64):
        data = data.float()
    return data.numpy(force=True)


def as_tensor(data: Any) -> Any:
    """A tensor in the memory where the array is: a view, unless PyTorch cannot hold its layout."""
    import torch

    if is_tensor(data):
        return data.detach()
    if is_cupy(data):
        with data.device:
            return torch.from_dlpack(sys.modules["cupy"].ascontiguousarray(data))
    # NumPy leaves any stride on an axis of length 1, and has several names for each type.
    kind = np.dtype(f"{data.dtype.kind}{data.itemsize}")
    return torch.from_numpy(np.frombuffer(np.require(data, kind, ["C", "A", "W"]), kind).reshape(data.shape))


def convert_like(model: Any, array: Any) -> Any:
    """An array as the kind that `model` is, and in the same memory."""
    if is_tensor(model):
        return as_tensor(import_if_foreign(array)).to(model.device)
    if isinstance(model, ForeignKind) or is_foreign(model):
        kind = get_foreign_kind(model)
        return kind.export_tensor(as_tensor(import_if_foreign(array)).to(kind.device))
    if get_device(model) is None:
        return to_host(array)
    cupy = sys.modules["cupy"]
    with (model if is_cupy(model) else model.data).device:
        return cupy.from_dlpack(array.to(get_device(model))) if is_tensor(array) else cupy.asarray(array)


def use_caller_stream(data: Any) -> contextlib.AbstractContextManager[Any]:
    """Make PyTorch work on CuPy's current stream for a CuPy array. Otherwise its own is the caller's."""
    if not is_cupy(data):
        return contextlib.nullcontext()
    import torch

    number = data.device.id
    if address := sys.modules["cupy"].cuda.get_current_stream(number).ptr:
        return torch.cuda.stream(torch.cuda.get_stream_from_external(address, number))
    return torch.cuda.stream(torch.cuda.default_stream(number))
