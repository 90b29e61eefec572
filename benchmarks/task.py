"""What is timed: a data specification, and the operation to run on it."""

from typing import Any, NamedTuple

from stnn.core.results import Array, Matrix


class Data(NamedTuple):
    """A real data set or a generator, by name. Real data has a fixed width, and by default all its rows are used."""

    name: str
    rows: int = 0
    queries: int = 10_000  # 0 searches the rows against themselves
    width: int = 0
    seed: int = 0


class Task(NamedTuple):
    data: Data
    k: int = 10
    radius: bool = False  # search within a radius that contains k rows on average
    metric: str = "euclidean"
    p: float | None = None
    dtype: str = "float32"  # stnn's input type; each peer gets its preferred type, converted outside the timing
    order: str = "C"  # or "F", or "strided"
    interface: str = "search"  # or "Index", "graph", "tuning", or the name of an estimator
    algorithm: str = "auto"
    built: bool = False  # exclude the fit from the time
    one_query_per_call: bool = False  # on a built index; the time is per call
    classes: int = 10
    mask: float = 1.0  # the fraction of rows that may be returned
    group_size: int = 0  # each query excludes one group of this many rows


class Problem(NamedTuple):
    """A task's data."""

    X: Matrix
    Q: Any  # None searches the rows against themselves
    y: Array | None = None
    radius: float = 0.0

    @property
    def queries(self) -> Matrix:
        return self.X if self.Q is None else self.Q
