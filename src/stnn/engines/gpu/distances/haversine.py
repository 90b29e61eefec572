"""Great-circle distance. `options.numbers` is the metric's `params`."""

import math

import triton
import triton.language as tl

from stnn.engines.gpu.distances.walk import TOO_SMALL, Options, Side, any_of, total, unit_scale

_PI = tl.constexpr(math.pi)
_VANISHING = tl.constexpr(2.0**-900)


@triton.jit
def _angle(sine: tl.tensor, cosine: tl.tensor) -> tl.tensor:
    """Triton has no arctangent. Adding the sine of what is left cubes the error, which starts under 0.6."""
    half_turn = tl.full(sine.shape, _PI, tl.float64)
    angle = tl.where(cosine > 0, sine, tl.where(sine < 0, -half_turn, half_turn) - sine)
    for _ in range(4):
        angle += sine * tl.cos(angle) - cosine * tl.sin(angle)
    return angle


@triton.jit
def _in_column(q: tl.tensor, x: tl.tensor, column: tl.tensor, target_column: tl.tensor) -> tl.tensor:
    return tl.where(column == target_column, x, 0)


@triton.jit
def _position(side: Side, half_turn: tl.tensor, rest: tl.tensor) -> tl.tensor:
    """The latitude, and the longitude within one turn of zero."""
    latitude, longitude = total(_in_column, side, side, 0), total(_in_column, side, side, 1)
    while any_of(tl.abs(longitude) > half_turn * 2):
        # In degrees, up to 2^40 periods come off exactly.
        period = half_turn * 2 * tl.maximum((side.zeros + 1) / unit_scale(tl.abs(longitude)) / 2.0**40, 1.0)
        reduced = longitude - period * tl.floor(longitude / period + 0.5)
        reduced = tl.where(rest == 0, reduced, _angle(tl.sin(longitude), tl.cos(longitude)))
        longitude = tl.where(tl.abs(longitude) > half_turn * 2, reduced, longitude)
    return tl.minimum(tl.maximum(latitude, -half_turn / 2), half_turn / 2), longitude


@triton.jit
def _longitude_gap(first: tl.tensor, second: tl.tensor, half_turn: tl.tensor, rest: tl.tensor) -> tl.tensor:
    """The short way round. Turns come off before the subtraction, which is then exact across the date line."""
    first_is_outer = tl.abs(first) > tl.abs(second)
    outer, inner = tl.where(first_is_outer, first, second), tl.where(first_is_outer, second, first)
    half_turns = tl.floor(tl.abs(outer - inner) / (half_turn * 2) + 0.5) * tl.where(outer < 0, -2, 2)
    return tl.abs(((outer - half_turns * half_turn) - inner) - half_turns * rest)


@triton.jit
def haversine(query: Side, row: Side, options: Options) -> tl.tensor:
    half_turn, rest = tl.load(options.numbers), tl.load(options.numbers + 1)
    radians, radius = tl.load(options.numbers + 2), tl.load(options.numbers + 3)
    query_latitude, query_longitude = _position(query, half_turn, rest)
    row_latitude, row_longitude = _position(row, half_turn, rest)
    # Taken from the angles to the pole, the cosines keep their digits there.
    cosines = tl.sin(((half_turn / 2 - tl.abs(query_latitude)) + rest / 2) * radians)
    cosines = cosines * tl.sin(((half_turn / 2 - tl.abs(row_latitude)) + rest / 2) * radians)
    rise, gap = tl.abs(query_latitude - row_latitude), _longitude_gap(query_longitude, row_longitude, half_turn, rest)

    north, east = tl.sin(rise * (radians / 2)), tl.sin(gap * (radians / 2))
    squared = north * north + cosines * (east * east)
    north, east = tl.sin((query_latitude + row_latitude) * (radians / 2)), tl.cos(gap * (radians / 2))
    arc = _angle(tl.sqrt(squared), tl.sqrt(north * north + cosines * (east * east))) * 2 * radius

    scale = unit_scale(tl.maximum(rise, gap * tl.sqrt(cosines)))
    north, east = rise * scale, gap * tl.sqrt(cosines) * scale
    flat = tl.sqrt(north * north + east * east) * (radians * radius) / scale
    return tl.where(squared < _VANISHING, tl.where((flat > 0) | (cosines * gap == 0), flat, TOO_SMALL), arc)
