"""Errors whose fields let a caller restate them in its own terms, and the check for an optional dependency."""

import dataclasses
import importlib.util
from collections.abc import Hashable

CELL_TEMPLATE = "{argument} has {cause} at row {row}, column {column!r}"


@dataclasses.dataclass(eq=False)
class ArgumentError(Exception):
    """Invalid data in an argument. Use `dataclasses.replace` for a copy with other fields, and a message to match."""

    argument: str  # such as "X" or "Q"
    cause: str
    row: int | None = None
    column: Hashable = None  # an index, or the name of a frame's column
    template: str | None = None  # a format string over the four fields above
    prefix: str = ""  # literal text before the formatted template
    suffix: str = ""  # literal text after it

    def __post_init__(self) -> None:
        default = "{argument} {cause}." if self.row is None else CELL_TEMPLATE + "."
        super().__init__(self.prefix + (self.template or default).format_map(vars(self)) + self.suffix)

    def __reduce__(self) -> tuple[object, ...]:
        # The default would pass the message as `argument`.
        return type(self), dataclasses.astuple(self), vars(self)


class ArgumentValueError(ArgumentError, ValueError):
    """An argument has an invalid value or shape."""


class ArgumentTypeError(ArgumentError, TypeError):
    """An argument, or a value in it, has an unsupported type."""


def check_matplotlib() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise ModuleNotFoundError(
            "Plotting needs matplotlib, from the extra `plot`. In a checkout: pip install '.[plot]'", name="matplotlib"
        )
