"""Refusing rows that a metric is not defined on."""

from collections.abc import Callable

import numpy as np

from stnn.core.errors import CELL_TEMPLATE, ArgumentValueError
from stnn.core.results import Array, Matrix
from stnn.core.threads import split_range

_VALUES_PER_PIECE = 1 << 18
# Rounded to float32, a pole lies just past pi / 2.
_POLE_IN_RADIANS = float(np.float32(np.pi / 2))


def _first_offence(rows: Matrix, offends: Callable[[Array, Array], Array]) -> tuple[float, int, int] | None:
    """The first non-zero value for which `offends(values, columns)` holds, and its row and column."""
    if not hasattr(rows, "indptr"):
        columns = np.arange(rows.shape[1])
        for piece in split_range(len(rows), _VALUES_PER_PIECE // rows.shape[1]):
            if (bad := offends(rows[piece], columns)).any():
                row, column = np.argwhere(bad)[0]
                return float(rows[piece][row, column]), piece.start + int(row), int(column)
    elif (bad := offends(rows.data, rows.indices)).any():
        entry = int(bad.argmax())
        row = np.searchsorted(rows.indptr, entry, "right") - 1
        return float(rows.data[entry]), int(row), int(rows.indices[entry])
    return None


def _refuse_negative(rows: Matrix, name: str, reason: str) -> None:
    if rows.dtype.kind in "if" and (found := _first_offence(rows, lambda values, _: values < 0)):
        raise ArgumentValueError(
            name,
            f"the negative value {found[0]:g}",
            *found[1:],
            prefix="Negative values in data: ",
            suffix=f" {reason}",
        )


def check_distributions(rows: Matrix, name: str) -> None:
    _refuse_negative(rows, name, "The jensenshannon and hellinger metrics compare counts or probabilities.")


def check_distances(rows: Matrix, name: str) -> None:
    _refuse_negative(rows, name, "With metric='precomputed', each value is a distance.")


def _check_latitudes(rows: Matrix, name: str, pole: float, advice: str) -> None:
    if rows.shape[1] != 2:
        raise ArgumentValueError(
            name, f"has {rows.shape[1]}", prefix="The haversine metrics need 2 columns, latitude and longitude, but "
        )
    if found := _first_offence(rows, lambda values, columns: (np.abs(values, dtype=float) > pole) & (columns == 0)):
        raise ArgumentValueError(name, f"the latitude {found[0]:g}", *found[1:], CELL_TEMPLATE, suffix=f", {advice}")


def check_radians(rows: Matrix, name: str) -> None:
    advice = "outside ±π/2: haversine takes radians. For degrees, use metric='haversine_km'."
    _check_latitudes(rows, name, _POLE_IN_RADIANS, advice)


def check_degrees(rows: Matrix, name: str) -> None:
    _check_latitudes(rows, name, 90, "outside ±90: haversine_km takes latitude first, then longitude, in degrees.")
