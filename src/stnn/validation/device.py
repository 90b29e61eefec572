"""Validation of device arrays on the device. Values are copied to the host only for an error message."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stnn.core.device_arrays import (
    as_tensor,
    convert_like,
    get_device,
    import_if_foreign,
    is_device,
    is_tensor,
    to_host,
    use_caller_stream,
)
from stnn.core.results import Hits, Matrix, Neighbors
from stnn.core.threads import split_range
from stnn.metrics.base import Metric
from stnn.metrics.estimates import Moments
from stnn.metrics.table import canonical_name, fit_metric, needs_estimate
from stnn.validation.values import MAX_EXACT_INTEGER, check_values, to_numeric_array

__all__ = [
    "allocate_neighbors",
    "check_domain",
    "check_on_device",
    "convert_results_like",
    "create_range",
    "fit_metric_to_rows",
    "get_device",
    "import_if_foreign",
    "is_device",
    "join_on_device",
    "to_host",
]


_VALUES_PER_CHUNK = 1 << 22
_SAMPLED_ROWS = 255


def _split_rows(values: Any) -> list[slice]:
    return split_range(len(values), _VALUES_PER_CHUNK // values.shape[1])


def _get_column_ranges(values: Any) -> Any:
    """The minimum and maximum of each column, as two float64 rows on the host. NaN propagates to both."""
    import torch

    native = values.is_floating_point() and values.element_size() > 1
    chunks = [values] if native else (values[chunk].double() for chunk in _split_rows(values))
    extremes = torch.cat([torch.stack(chunk.aminmax(dim=0)) for chunk in chunks])
    return to_host(torch.stack(extremes.aminmax(dim=0)).double())


def check_on_device(values: Any, name: str, *, copy: bool) -> Matrix:
    """A 2-D device array, checked as `check_values` checks host arrays, in C order and of the same kind."""
    import torch

    with use_caller_stream(values):
        tensor = as_tensor(values)
        tensor = tensor.clone(memory_format=torch.contiguous_format) if copy else tensor.contiguous()
        if tensor.is_complex():
            to_numeric_array(to_host(tensor), name)
        bound = np.inf if tensor.is_floating_point() else MAX_EXACT_INTEGER
        # One reduction validates nearly all input. If the sum overflows, the full check below runs.
        native = tensor.is_floating_point() and tensor.element_size() > 1
        is_valid = not len(tensor) or (native and math.isfinite(tensor.sum().item()))
        if not is_valid and not (np.abs(_get_column_ranges(tensor)) < bound).all():
            for chunk in _split_rows(tensor):
                check_values(to_host(tensor[chunk]), name, chunk.start)
        return convert_like(values, tensor)


def check_domain(check: Callable[[Matrix, str], None], rows: Matrix, name: str) -> None:
    """Run a metric's domain check. A domain is a range per column, so the extremes of device rows suffice."""
    if not is_device(rows) or not len(rows):
        return check(to_host(rows), name)
    with use_caller_stream(rows):
        ranges = _get_column_ranges(as_tensor(rows))
    try:
        return check(ranges, name)
    except ValueError:
        pass
    return check(to_host(rows), name)


def _compute_moments(rows: Any, *, whole_matrix: bool) -> Moments:
    """As `estimates.moments_of`, for one chunk of device rows."""
    import torch

    origin = rows[0].double()
    deviations = rows.double() - origin
    varies, mean = deviations.any(dim=0), deviations.mean(dim=0)
    deviations -= mean
    scatter = deviations.T @ deviations if whole_matrix else torch.square(deviations).sum(dim=0)
    return Moments(len(rows), *(to_host(each).copy() for each in (origin, mean, scatter, varies)))


def fit_metric_to_rows(metric: Any, p: float | None, metric_params: dict[str, Any] | None, rows: Matrix) -> Metric:
    """`fit_metric` for host or device rows. Of device rows it gets the moments, and a sample for the bounds."""
    if not is_device(rows):
        return fit_metric(metric, p, metric_params, rows)
    with use_caller_stream(rows):
        tensor, name = as_tensor(rows), canonical_name(metric)
        count, width = tensor.shape
        if needs_estimate(name, metric_params):
            if count <= (width if name == "mahalanobis" else 1):  # too few rows: `fit_metric` raises
                return fit_metric(metric, p, metric_params, to_host(tensor))
            chunks = (
                _compute_moments(tensor[chunk], whole_matrix=name == "mahalanobis") for chunk in _split_rows(tensor)
            )
            metric_params = {**(metric_params or {}), **functools.reduce(Moments.merge, chunks).options()}
        sample = to_host(tensor[:: max(1, count // _SAMPLED_ROWS)]) if metric_params else np.zeros((1, width))
    return fit_metric(metric, p, metric_params, sample)


def join_on_device(rows: Any, new_rows: Any) -> Matrix:
    """Device rows followed by more dense rows, in a type that holds the values of both."""
    import torch

    with use_caller_stream(rows):
        first = as_tensor(rows)
        second = as_tensor(new_rows).to(first.device)
        if first.dtype != second.dtype:
            narrow = all(part.element_size() < 4 or part.dtype == torch.float32 for part in (first, second))
            first, second = (part.to(torch.float32 if narrow else torch.float64) for part in (first, second))
        return check_on_device(convert_like(rows, torch.cat([first, second])), "X", copy=False)


def allocate_neighbors(reference: Any, queries: int, k: int) -> Neighbors:
    """Allocate results with the array type and the device of `reference`."""
    import torch

    with use_caller_stream(reference):
        tensor = as_tensor(reference)
        return Neighbors(
            *(
                convert_like(reference, tensor.new_empty((queries, k), dtype=kind))
                for kind in (torch.float64, torch.int64)
            )
        )


def create_range(reference: Any, start: int, stop: int) -> Any:
    """Consecutive row numbers in the memory of a device array."""
    import torch

    with use_caller_stream(reference):
        return torch.arange(start, stop, device=as_tensor(reference).device)


def convert_results_like[Results: (Neighbors, Hits)](reference: Any, results: Results) -> Results:
    """Convert `results` to the array type of the queries `reference`, if that is a tensor or a device array."""
    if not is_tensor(reference) and get_device(reference) is None:
        return results
    return type(results)(*(convert_like(reference, array) for array in results))
