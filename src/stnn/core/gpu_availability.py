"""Whether a GPU can be used. This loads without PyTorch and Triton, so it can say what is missing."""

import importlib.util

# Triton has integer tensor-core products from Ampere on.
_OLDEST_GPU = (8, 0)


def check_device(device: str) -> None:
    """Raise an error that names what a search on this device lacks."""
    if missing := [name for name in ("torch", "triton") if importlib.util.find_spec(name) is None]:
        raise ImportError(f"device={device!r} needs {' and '.join(missing)}. In a checkout: pip install '.[gpu]'")
    import torch
    import triton

    if triton.knobs.runtime.interpret:
        return
    if torch.version.cuda is None:
        raise RuntimeError(f"device={device!r} needs PyTorch with CUDA, but PyTorch {torch.__version__} has none.")
    if not torch.cuda.is_available():
        raise RuntimeError(f"device={device!r} needs an NVIDIA GPU and its driver, but PyTorch finds none.")
    number = int(device.partition(":")[2] or torch.cuda.current_device())
    if number >= torch.cuda.device_count():
        raise RuntimeError(f"There is no device {device!r}: PyTorch finds {torch.cuda.device_count()}, from 'cuda:0'.")
    if (capability := torch.cuda.get_device_capability(number)) < _OLDEST_GPU:
        raise RuntimeError(
            f"device={device!r} needs compute capability 8.0 (Ampere) or later, "
            f"but the {torch.cuda.get_device_name(number)} has {capability[0]}.{capability[1]}."
        )


def has_gpu() -> bool:
    """Whether `device="cuda"` would work."""
    try:
        check_device("cuda")
    except (ImportError, RuntimeError):
        return False
    return True
