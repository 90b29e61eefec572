"""A metric's functions applied to dense rows, compiled per dtype and called by address.

Kernels therefore compile once, whatever the metric and dtype.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from stnn.core.results import Array
from stnn.kernels.compiler.jit import compile_routine, inline, kernel
from stnn.kernels.simd.memory import Pointer, call_routine, get_item_size, half, pointer, prefetch
from stnn.metrics.base import Geometry, Metric

# Memory answers after hundreds of nanoseconds, so this much must be on its way. A wider row streams by itself.
_BYTES_AHEAD, _MAX_ROWS_AHEAD, _MAX_ROW_BYTES = 12 << 10, 32, 8 << 10
_FLOATS, _INTEGERS = types.CPointer(types.float64), types.CPointer(types.int64)


class RowRoutine(NamedTuple):
    """A routine and the C-contiguous rows that it reads. Whoever holds it keeps the rows and the metric alive."""

    address: int
    data: int
    width: int
    params: int


class RowList(NamedTuple):
    """The numbers of the rows that a routine should read."""

    rows: Pointer
    size: int
    listed: int  # how many to prefetch: 0, or at least `size`, if later calls go on with the same list
    opens: int  # whether no earlier call has prefetched the first ones


@inline
def _prefetch_halves(data: Pointer, size: int, front_row: int, back_row: int) -> None:
    """Running inward from the ends of two rows, the CPU's own prefetcher adds nothing that will not be read."""
    for offset in range(0, min(size // 2, _MAX_ROW_BYTES) + 63, 64):
        prefetch(data, front_row * size + offset)
        prefetch(data, back_row * size + size - 1 - offset)


@inline
def _prefetch_ahead(data: Pointer, width: int, row_list: RowList, position: int, ahead: int) -> None:
    first = -1 if row_list.opens and not position else position + ahead
    for i in range(first, position + ahead + 1 if position + ahead < row_list.listed else row_list.listed):
        front, back = row_list.rows[i if i > 0 else 0], row_list.rows[i + 1 if i + 1 < row_list.listed else i]
        _prefetch_halves(data, width * get_item_size(data), front, back)


@inline
def _count_rows_ahead(data: Pointer, width: int) -> int:
    return int(1 + min(_MAX_ROWS_AHEAD, _BYTES_AHEAD // (width * get_item_size(data))))


def _compile(routine: Callable[..., None], functions: tuple[Callable[..., Any], ...], *arguments: Any) -> int:
    names = (f"{function.__module__.replace('.', '_')}_{function.__name__}" for function in functions)
    routine.__qualname__ = "_".join([routine.__name__, *names])
    return compile_routine(routine, types.void(*arguments))


@inline
def _measure_one(
    distance: Any, row: Pointer, width: int, params: Pointer, i: int, query: Pointer, out: Pointer
) -> None:
    out[i] = distance(query, row, width, params)


@inline
def _embed_one(embed: Any, row: Pointer, width: int, params: Pointer, i: int, out: Pointer, step: int) -> None:
    embed(row, width, params, pointer(out, i * step))


@functools.cache
def _get_row_routine_address(
    visit: Callable[..., None], function: Callable[..., Any], dtype: np.dtype[Any], last: Any
) -> int:
    """A routine that visits each row of a `RowList` with a metric's function. `last` is its last argument's type."""

    def each_row(
        data: Pointer,
        width: int,
        params: Pointer,
        rows: Pointer,
        count: int,
        listed: int,
        opens: int,
        first: Pointer,
        second: Any,
    ) -> None:
        ahead = _count_rows_ahead(data, width) if listed > 1 else 0
        for i in range(count):
            if ahead:
                _prefetch_ahead(data, width, RowList(rows, count, listed, opens), i, ahead)
            visit(function, pointer(data, rows[i] * width), width, params, i, first, second)

    element, number = {"e": half, "?": types.uint8}.get(dtype.char) or from_dtype(dtype), types.int64
    arguments = types.CPointer(element), number, _FLOATS, _INTEGERS, number, number, number, _FLOATS, last
    return _compile(each_row, (visit, function), *arguments)


@functools.cache
def _get_reach_address(reach: Callable[..., float]) -> int:
    def reach_all(params: Pointer, distances: Pointer, count: int, out: Pointer) -> None:
        for i in range(count):
            out[i] = reach(distances[i], params)

    return _compile(reach_all, (reach,), _FLOATS, _FLOATS, types.int64, _FLOATS)


def _get_address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def get_distance_routine(metric: Metric, rows: Array) -> RowRoutine:
    """What `compute_row_distances` needs to give exact distances to these rows."""
    address = _get_row_routine_address(_measure_one, metric.distance, rows.dtype, _FLOATS)
    return RowRoutine(address, _get_address(rows), rows.shape[1], _get_address(metric.params))


def get_embedding_routine(geometry: Geometry, params: Array, rows: Array) -> RowRoutine:
    """What `embed_rows` needs to turn these rows into points."""
    address = _get_row_routine_address(_embed_one, geometry.embed, rows.dtype, types.int64)
    return RowRoutine(address, _get_address(rows), rows.shape[1], _get_address(params))


def get_radius_routine(geometry: Geometry, params: Array) -> tuple[int, int]:
    """What `embed_radii` needs to turn distances into reaches."""
    return _get_reach_address(geometry.reach), _get_address(params)


@inline
def _call_on(routine: RowRoutine, row_list: RowList, first: Any, second: Any) -> None:
    counts = np.int64(row_list.size), np.int64(row_list.listed), np.int64(row_list.opens)
    call_routine(routine.address, (routine.data, routine.width, routine.params, row_list.rows, *counts, first, second))


@inline
def compute_listed_distances(routine: RowRoutine, row_list: RowList, query: Pointer, out: Pointer) -> None:
    """Write the exact distances from a float64 query to some rows."""
    _call_on(routine, row_list, query, out)


@inline
def compute_row_distances(
    routine: RowRoutine, rows: Pointer, count: int, query: Pointer, out: Pointer, cold: bool
) -> None:
    """As `compute_listed_distances`, for a whole list. `cold` rows are prefetched."""
    _call_on(routine, RowList(rows, count, count * cold, True), query, out)


@inline
def embed_listed(routine: RowRoutine, row_list: RowList, out: Pointer, step: int) -> None:
    """Write the float64 points of some rows, `step` elements apart."""
    _call_on(routine, row_list, out, step)


@inline
def embed_rows(routine: RowRoutine, rows: Pointer, count: int, out: Pointer, step: int) -> None:
    """As `embed_listed`, for a whole list."""
    _call_on(routine, RowList(rows, count, count, True), out, step)


@inline
def embed_radii(routine: tuple[int, int], distances: Pointer, count: int, out: Pointer) -> None:
    call_routine(routine[0], (routine[1], distances, np.int64(count), out))


@kernel
def _fill_points(routine: RowRoutine, rows: Array, points: Array) -> None:
    embed_rows(routine, pointer(rows, 0), rows.size, pointer(points, 0), points.shape[1])


def points_of(geometry: Geometry, params: Array, rows: Array, chosen: Array | None = None) -> Array:
    """The float64 points of the `chosen` row numbers, or of all the rows."""
    chosen = np.arange(len(rows)) if chosen is None else chosen
    points = np.empty((len(chosen), geometry.point_width or rows.shape[1]))
    _fill_points(get_embedding_routine(geometry, params, rows), chosen, points)
    return points
