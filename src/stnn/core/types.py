"""The types of public arguments."""

from collections.abc import Callable
from typing import Any, Protocol

from numpy.typing import ArrayLike, NDArray


class SupportsShape(Protocol):
    """A frame, an Arrow table, a sparse matrix or a device array."""

    @property
    def shape(self) -> tuple[int, ...]: ...


type DataLike = ArrayLike | SupportsShape
type MetricLike = str | Callable[[NDArray[Any], NDArray[Any]], float]
