"""The interface between the executor and the engines."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from stnn.core.results import Array, Matrix
from stnn.engines.specs import EngineSpec
from stnn.filters import Filter
from stnn.metrics.base import Metric
from stnn.modes import RADIUS, QueryIndices, Result, SearchMode


class SearchStats:
    """Thread-safe counters for one search.

    They update the progress bar, supply `Index.explain`, and raise `MemoryError` when the hit count exceeds
    `hit_limit`.
    """

    def __init__(
        self, advance: Callable[[float], Any] | None = None, hit_limit: float = np.inf, *, explaining: bool = False
    ) -> None:
        self.explaining = explaining  # whether to take the counts that cost extra work
        self._advance, self._hit_limit, self._lock = advance, hit_limit, threading.Lock()
        self.totals: Counter[str] = Counter()
        self.rounds = 1

    def update_progress(self, query_count: float) -> None:
        if self._advance is not None:
            with self._lock:
                self._advance(query_count)

    def add_counts(self, *, rounds: int = 1, **totals: int) -> None:
        """Add to the totals over all queries, such as the candidates `collected` and the rows `verified`."""
        with self._lock:
            self.rounds = max(self.rounds, rounds)
            self.totals.update(totals)

    def add_hits(self, hit_count: int) -> None:
        """Add to the hit count of a radius search."""
        self.add_counts(hits=hit_count)
        if self.totals["hits"] > self._hit_limit:
            raise MemoryError(
                f"The radius search found more than {self._hit_limit:,.0f} neighbors, which exceeds available memory. "
                "Use a smaller radius, or call Index.search_radius_batches."
            )


class Request(NamedTuple):
    """At least one validated query, in the format of the rows: dense (any dtype or strides) or CSR."""

    queries: Matrix
    limits: Array  # float64 per query: the inclusive radius, or inf
    row_filter: Filter
    threads: int
    stats: SearchStats
    mode: SearchMode = RADIUS
    query_data: Array | None = None  # one row per query, for the engine: its projected point, or its row list's range

    def part(self, indices: QueryIndices) -> "Request":
        """Return the request for some of the queries."""
        queries, limits, row_filter, threads, stats, mode, data = self
        data = None if data is None else data[indices]
        return Request(queries[indices], limits[indices], row_filter.for_queries(indices), threads, stats, mode, data)

    def copy_dense_queries(self) -> Array:
        """Return the queries as C-contiguous float64, which the exact functions take. Call it on a batch."""
        return np.array(self.queries, np.float64, order="C")


class OperationCounts(NamedTuple):
    """The mean work of one query."""

    scored: float = 0.0  # points in a tree's leaves
    verified: float = 0.0  # exact distances
    results: float = 0.0  # k, or the hits of a radius search


class Probes(NamedTuple):
    """A sample of a job's queries, for the planner."""

    queries: Array | None  # C-contiguous float64; None if the queries are the rows
    limits: Array

    def embed_limits(self, metric: Metric) -> Array:
        """Return the limits as distances between embedded points."""
        assert metric.geometry is not None
        with np.errstate(all="ignore"):
            return np.array([metric.geometry.reach(limit, metric.params) for limit in self.limits])


class BuildArguments(NamedTuple):
    """What an engine is built from."""

    rows: Matrix  # C-contiguous or CSR, and never modified
    metric: Metric
    threads: int  # for the build
    queries: int  # the expected query count, which determines how much preparation is worthwhile
    k: int  # the expected k; 0 for a radius search
    params: dict[str, Any]  # the user's `algo_params`
    spec: EngineSpec = EngineSpec()


class TooManyHitsError(Exception):
    """The queries exceed `EngineSpec.max_hits_per_query`. The executor passes them to the exact scan."""


class Engine(Protocol):
    """Searches one segment. It is immutable, so threads may share it. No kernel call runs for over about 0.2 s."""

    # What the build made: a named tuple of arrays, numbers and named tuples; None if not worth saving.
    structure: Any

    def __init__(self, source: BuildArguments, structure: Any = None) -> None:
        """Build, or reuse the `structure` of an equal engine, whose arrays may be read-only."""

    def search(self, request: Request, out: Result) -> Result:
        """Return what `request.mode` asks for. `out` comes from its `allocate_result`, and is returned if not None."""
