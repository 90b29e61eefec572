"""Great-circle distance between rows of (latitude, longitude)."""

import math

import numpy as np

from stnn.kernels.compiler.jit import inline
from stnn.kernels.simd.lanes import convert, extract_lane, load
from stnn.kernels.simd.memory import Pointer
from stnn.metrics.base import ROUNDING, TOO_SMALL, Geometry, Space

EARTH_RADIUS_KM = 6371.0088

# `params`: half a turn in the units of the rows, what its float64 lacks, radians per unit, and the sphere's radius.
_HALF_TURN, _HALF_TURN_REST, _TO_RADIANS, _RADIUS = range(4)
IN_RADIANS = (math.pi, math.sin(math.pi), 1.0, 1.0)
IN_DEGREES = (180.0, 0.0, math.pi / 180, EARTH_RADIUS_KM)


@inline
def _position(row: Pointer, params: Pointer) -> tuple[float, float]:
    """The latitude, and the longitude within one turn of zero."""
    values, half_turn = convert(load(row, 0, 2), np.float64), params[_HALF_TURN]
    latitude, longitude = min(max(extract_lane(values, 0), -half_turn / 2), half_turn / 2), extract_lane(values, 1)
    if abs(longitude) > 2 * half_turn:
        exact_turn = params[_HALF_TURN_REST] == 0
        longitude = np.fmod(longitude, 2 * half_turn) if exact_turn else 2 * math.atan(math.tan(longitude / 2))
    return latitude, longitude


@inline
def _latitude_cosine(latitude: float, params: Pointer) -> float:
    """Taken from the angle to the pole, so that it keeps its digits there."""
    return math.sin(((params[_HALF_TURN] / 2 - abs(latitude)) + params[_HALF_TURN_REST] / 2) * params[_TO_RADIANS])


@inline
def _longitude_gap(first: float, second: float, params: Pointer) -> float:
    """The short way round. Turns come off before the subtraction, which is then exact across the date line."""
    outer, inner = (first, second) if abs(first) > abs(second) else (second, first)
    turns = math.floor(abs(outer - inner) / (2 * params[_HALF_TURN]) + 0.5)
    half_turns = math.copysign(2.0 * turns, outer)
    return float(abs(((outer - half_turns * params[_HALF_TURN]) - inner) - half_turns * params[_HALF_TURN_REST]))


@inline
def haversine(query: Pointer, row: Pointer, width: int, params: Pointer) -> float:
    (query_latitude, query_longitude), (row_latitude, row_longitude) = _position(query, params), _position(row, params)
    half = params[_TO_RADIANS] / 2
    rise, gap = abs(query_latitude - row_latitude), _longitude_gap(query_longitude, row_longitude, params)
    cosines = _latitude_cosine(query_latitude, params) * _latitude_cosine(row_latitude, params)
    north, east = math.sin(rise * half), math.sin(gap * half)
    squared = north * north + cosines * (east * east)
    if squared < 2.0**-900:
        distance = math.hypot(rise, math.sqrt(cosines) * gap) * (params[_TO_RADIANS] * params[_RADIUS])
        return float(distance) if distance > 0 or cosines * gap == 0 else TOO_SMALL
    if squared <= 0.5:
        return float(2 * math.asin(math.sqrt(squared)) * params[_RADIUS])
    # The arcsine loses half its digits near 1, so measure from the antipode instead.
    north, east = math.sin((query_latitude + row_latitude) * half), math.cos(gap * half)
    return float((math.pi - 2 * math.asin(math.sqrt(north * north + cosines * (east * east)))) * params[_RADIUS])


@inline
def on_unit_sphere(row: Pointer, width: int, params: Pointer, point: Pointer) -> None:
    latitude, longitude = _position(row, params)
    latitude, longitude = latitude * params[_TO_RADIANS], longitude * params[_TO_RADIANS]
    cosine = math.cos(latitude)
    point[0], point[1], point[2] = cosine * math.cos(longitude), cosine * math.sin(longitude), math.sin(latitude)


@inline
def arc_reach(distance: float, params: Pointer) -> float:
    return 2 * math.sin(min(max(distance, 0.0) / params[_RADIUS], math.pi) / 2) * (1 + ROUNDING) + 2.0**-46


HAVERSINE = Geometry(Space.EUCLIDEAN, on_unit_sphere, arc_reach, point_width=3)
