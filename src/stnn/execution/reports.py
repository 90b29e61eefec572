"""What a search reports besides its result: a progress bar, or an explanation."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from stnn.engines.base import SearchStats


class NullStats(SearchStats):
    """Discards all counts, for searches without a progress bar, an explanation or a hit limit."""

    def add_counts(self, *, rounds: int = 1, **totals: int) -> None:
        pass

    def add_hits(self, hit_count: int) -> None:
        pass


class StepStats(SearchStats):
    """Forwards the counts of one step, and scales its progress by its `weight`."""

    def __init__(self, parent: SearchStats, weight: float) -> None:
        self._parent, self._weight, self.explaining = parent, weight, parent.explaining

    def update_progress(self, query_count: float) -> None:
        self._parent.update_progress(query_count * self._weight)

    def add_counts(self, *, rounds: int = 1, **totals: int) -> None:
        self._parent.add_counts(rounds=rounds, **totals)

    def add_hits(self, hit_count: int) -> None:
        self._parent.add_hits(hit_count)


NULL_STATS = NullStats()
_PROGRESS_LOCK = threading.RLock()


@contextlib.contextmanager
def progress_bar(queries: int, enabled: bool) -> Iterator[Callable[[float], None] | None]:
    """Yield the function that counts finished queries. Searching some of the rows counts as a fraction."""
    if not enabled:
        yield None
        return
    from tqdm.auto import tqdm

    class ThreadLockedBar(tqdm):
        """The default lock creates a semaphore and fixes the start method of `multiprocessing` for the process."""

    ThreadLockedBar.set_lock(_PROGRESS_LOCK)
    finished = 0.0

    def advance(count: float) -> None:
        nonlocal finished
        finished += count
        bar.update(min(round(finished), queries) - bar.n)

    with ThreadLockedBar(total=queries, unit="query", desc="stnn") as bar:
        yield advance
        advance(queries)


@dataclass(frozen=True)
class Explanation:
    """How a search went. The counts are means over its queries."""

    engine: str
    queries: int
    rows: int
    seconds: float
    rounds: int
    collected: float  # rows that may lie inside the radius
    verified: float  # rows whose exact distance was computed
    details: dict[str, float]  # whatever else the engine counts

    @classmethod
    def from_stats(
        cls, stats: SearchStats, engines: list[str], queries: int, rows: int, seconds: float
    ) -> "Explanation":
        means = {name: total / max(queries, 1) for name, total in stats.totals.items()}
        collected, verified = means.pop("collected", 0.0), means.pop("verified", 0.0)
        return cls(" + ".join(engines) or "none", queries, rows, seconds, stats.rounds, collected, verified, means)

    def __str__(self) -> str:
        means = {"rows inside the radius": self.collected, "rows verified": self.verified, **self.details}
        lines = {
            "engine": self.engine,
            "searched": f"{self.rows:,} rows for {self.queries:,} queries in {self.seconds:.3g} s",
            "rounds": str(self.rounds),
            **{name.replace("_", " "): f"{mean:,.1f} per query" for name, mean in means.items()},
        }
        width = max(map(len, lines))
        return "\n".join(f"{name:<{width}}  {value}" for name, value in lines.items())
