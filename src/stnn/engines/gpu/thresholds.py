"""Each query's side of the screen's test, from its radius. The arithmetic is that of `stnn.bounds.bound`, compiled."""

import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from stnn.bounds import bound
from stnn.engines.gpu.codes import Codes
from stnn.engines.gpu.distances.walk import max_float64, unit_scale
from stnn.engines.gpu.hardware import Shape
from stnn.engines.gpu.metric_specs import GpuMetric
from stnn.engines.gpu.points import PROJECTION_ERROR


def _compile_bound(function: Callable[..., float]) -> Any:
    """Triton reads a global only if it is a `constexpr`."""
    constants = {name: tl.constexpr(value) for name, value in vars(bound).items() if name.isupper()}
    return triton.jit(types.FunctionType(function.__code__, {"__name__": bound.__name__, "tl": tl, **constants}))


_code_error, _product_slope = _compile_bound(bound.bound_code_error), _compile_bound(bound.compute_product_slope)
_euclidean_limit = _compile_bound(bound.compute_euclidean_threshold)
_UNBOUNDED, _PROJECTION_ERROR = tl.constexpr(bound.UNBOUNDED), tl.constexpr(PROJECTION_ERROR)


class QueryCodes(NamedTuple):
    codes: Codes
    # Under inner product, a query was divided by its largest absolute value, and then by its length.
    peaks: torch.Tensor | None = None
    lengths: torch.Tensor | None = None


@triton.jit(do_not_specialize=["query_count", "padded_count"])
def _compute_thresholds(
    REACH: tl.constexpr,
    reach_params: tl.tensor,
    radii: tl.tensor,
    codes: Codes,
    peaks: tl.tensor,
    lengths: tl.tensor,
    scale_pointer: tl.tensor,
    out: tl.tensor,
    query_count: tl.tensor,
    padded_count: tl.tensor,
    QUERIES: tl.constexpr,
) -> None:
    numbers = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    queries, scale = tl.minimum(numbers, query_count - 1), tl.load(scale_pointer)
    reaches, squares = REACH(tl.load(radii + queries), reach_params), tl.load(codes.squares + queries)
    errors = _code_error(tl.load(codes.lost + queries), tl.sqrt(squares))
    if peaks is None:
        code_reaches = -max_float64(-(reaches * scale + errors + _PROJECTION_ERROR), -_UNBOUNDED)
        slopes, limits = code_reaches * -2, _euclidean_limit(code_reaches, squares)
    else:
        peak = tl.load(peaks + queries)
        unit = unit_scale(peak)
        # In this order of the two powers of two, only a result out of range overflows.
        limits = tl.where((unit > 1) == (scale > 1), reaches * scale * unit, reaches * (scale * unit))
        limits = limits / (peak * unit * tl.load(lengths + queries))
        limits = tl.where(peak > 0, limits, tl.where(reaches >= 0, float("inf"), float("-inf")))
        slopes, limits = _product_slope(errors), max_float64(limits, -_UNBOUNDED / 2)
    tl.store(out + numbers, slopes, numbers < padded_count)
    tl.store(out + padded_count + numbers, limits, numbers < padded_count)


def compute_thresholds(
    queries: QueryCodes, radii: torch.Tensor, metric: GpuMetric, scale: torch.Tensor, shape: Shape
) -> torch.Tensor:
    """The float32 slope of each code, then its limit."""
    padded_count = len(queries.codes.levels)
    out = radii.new_empty((2, padded_count), dtype=torch.float32)
    arguments = metric.reach, metric.reach_params, radii, *queries, scale, out, len(radii), padded_count, shape.items
    _compute_thresholds[(triton.cdiv(padded_count, shape.items),)](*arguments, **shape.get_launch_options())
    return out


@triton.jit(do_not_specialize=["query_count"])
def _compute_reaches(
    REACH: tl.constexpr,
    reach_params: tl.tensor,
    radii: tl.tensor,
    out: tl.tensor,
    query_count: tl.tensor,
    QUERIES: tl.constexpr,
) -> None:
    queries = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    radius = tl.load(radii + queries, queries < query_count, 0.0)
    tl.store(out + queries, REACH(radius, reach_params), queries < query_count)


def compute_reaches(radii: torch.Tensor, metric: GpuMetric, shape: Shape) -> torch.Tensor:
    """How far apart the points of two rows can be if the rows are within each radius."""
    out, grid = torch.empty_like(radii), (triton.cdiv(len(radii), shape.items),)
    _compute_reaches[grid](
        metric.reach, metric.reach_params, radii, out, len(radii), shape.items, **shape.get_launch_options()
    )
    return out
