"""Which engines support the rows, the metric and the user's options."""

import re
from typing import Any

import numpy as np

from stnn.core import gpu_availability as availability
from stnn.engines.base import BuildArguments
from stnn.kernels.compiler.lazy import load_module
from stnn.metrics.base import Space
from stnn.metrics.sparse_forms import check_sparse_support
from stnn.validation.rows import is_csr

ALGORITHMS = ("auto", "brute", "kd_tree", "stnnfr")
_PARAMS = {
    "leaf_size": ALGORITHMS,
    "device_bytes": ("auto", "brute", "kd_tree"),
    "rings": ("stnnfr",),
    "taus": ("stnnfr",),
}
_MAX_SPARSE_ROWS = 2**32 - 2


def supports_tree(source: BuildArguments) -> bool:
    geometry = source.metric.geometry
    return geometry is not None and geometry.space is not Space.INNER_PRODUCT


def supports_gpu_tree(source: BuildArguments) -> bool:
    max_width = load_module("stnn.engines.gpu.engine").MAX_TREE_WIDTH
    return supports_tree(source) and not is_csr(source.rows) and source.rows.shape[1] <= max_width


def _check_params(algorithm: str, params: dict[str, Any]) -> None:
    for name in params:
        if name not in _PARAMS:
            raise ValueError(f"Unknown algo_params entry {name!r}. Choose from {', '.join(_PARAMS)}.")
        if algorithm not in _PARAMS[name]:
            raise ValueError(f"algo_params[{name!r}] needs algorithm={_PARAMS[name][0]!r}, not {algorithm!r}.")
    for name in ("leaf_size", "device_bytes"):
        size = params.get(name, 1)
        if not isinstance(size, int | np.integer) or isinstance(size, bool) or size < 1:
            raise ValueError(f"{name} must be a positive integer, not {size!r}.")


def _get_gpu_unsupported_reason(algorithm: str, device: str, source: BuildArguments) -> str | None:
    if algorithm not in ("auto", "brute") and not (algorithm == "kd_tree" and supports_gpu_tree(source)):
        return f"For these rows, algorithm={algorithm!r} runs on the CPU only. With device={device!r}, use 'auto'."
    if not source.metric.compiled:
        return f"The metric {source.metric.name!r} runs on the CPU only, not on device={device!r}."
    return None


def _check_gpu(algorithm: str, device: Any, source: BuildArguments) -> None:
    if not isinstance(device, str) or not re.fullmatch(r"cuda(:[0-9]+)?", device):
        raise ValueError(f"Unknown device {device!r}. Choose from 'cpu', 'cuda', 'cuda:N' and 'auto'.")
    if reason := _get_gpu_unsupported_reason(algorithm, device, source):
        raise ValueError(reason)
    availability.check_device(device)


def resolve_device(
    algorithm: str, device: str | None, source: BuildArguments, rows_device: str | None = None
) -> str | None:
    """Turn "auto" into a GPU that supports these options, preferably `rows_device`, or else into "cpu"."""
    if device != "auto":
        return device
    return (
        (rows_device or "cuda")
        if not _get_gpu_unsupported_reason(algorithm, device, source) and availability.has_gpu()
        else "cpu"
    )


def check_algorithm(algorithm: str, device: str | None, source: BuildArguments) -> None:
    """Raise `ValueError`, when the index is created, for options that no engine supports."""
    if not isinstance(algorithm, str) or algorithm not in ALGORITHMS:
        raise ValueError(f"Unknown algorithm {algorithm!r}. Choose from {', '.join(ALGORITHMS)}.")
    if source.params:
        _check_params(algorithm, source.params)
    if device not in (None, "cpu"):
        _check_gpu(algorithm, device, source)
    elif algorithm in ("kd_tree", "stnnfr") and is_csr(source.rows):
        raise ValueError(f"algorithm={algorithm!r} needs dense rows. For sparse rows, use 'auto'.")
    elif algorithm == "stnnfr":
        load_module("stnn.stnnfr.options").check_options(source.metric, source.params)
    elif algorithm == "kd_tree" and not supports_tree(source):
        raise ValueError(f"A KD-tree cannot bound the metric {source.metric.name!r}. Use algorithm='auto'.")
    if is_csr(source.rows) and source.metric.compiled:
        check_sparse_support(source.metric)
        if (row_count := source.rows.shape[0]) > _MAX_SPARSE_ROWS:
            raise ValueError(f"A sparse index holds at most {_MAX_SPARSE_ROWS:,} rows, but X has {row_count:,}.")
