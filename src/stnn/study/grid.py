"""The parameter grid of the study."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from stnn.study.methods import BRUTE_FORCE, DEFAULT, METHODS, PUBLISHED, TREES
from stnn.study.samples import DISTRIBUTIONS

ASSUMED_DISTRIBUTION = "uniform ball"  # the distribution that the paper's radius assumes
QUERY_COUNTS = (50, 100, 200)
MORE_QUERIES_THAN_ROWS = (1000, 5000, 20)  # n, m and p
MAIN_METHODS = (BRUTE_FORCE, PUBLISHED, DEFAULT)
_K_FRACTIONS = (0.16, 0.33, 0.5)


class Run(NamedTuple):
    """One method on one draw of data."""

    data: str
    n: int
    p: int
    draw: int
    m: int
    k: int
    method: str

    @property
    def cell(self) -> tuple[str, int, int, int, int, int]:
        return self[:6]


def _compute_k_values(n: int, fractions: tuple[float, ...]) -> tuple[int, ...]:
    return (1, *(round(fraction * n) for fraction in fractions))


class Grid(NamedTuple):
    """An incomplete grid has two values of k, and varies one factor at a time: m, the data or the method."""

    replications: dict[int, int]  # for each n
    widths: tuple[int, ...]
    complete: bool
    darwin_draws: int  # for each class

    def get_k_values(self, n: int) -> tuple[int, ...]:
        return _compute_k_values(n, _K_FRACTIONS if self.complete else _K_FRACTIONS[:1])

    def iter_runs(self) -> Iterator[Run]:
        """Yield the runs in an order that generates each draw once, and completes one replication at a time."""
        largest = (ASSUMED_DISTRIBUTION, max(self.replications), max(self.widths), QUERY_COUNTS[-1])
        for draw in range(max(self.replications.values())):
            sizes = [n for n, count in self.replications.items() if draw < count]
            for data, n, p, m in itertools.product(DISTRIBUTIONS, sizes, self.widths, QUERY_COUNTS):
                k_values = _compute_k_values(n, _K_FRACTIONS) if (data, n, p, m) == largest else self.get_k_values(n)
                for k in k_values if m <= n else ():
                    yield from (Run(data, n, p, draw, m, k, method) for method in self._get_methods(data, m, k))
            n, m, p = MORE_QUERIES_THAN_ROWS
            yield from (Run(ASSUMED_DISTRIBUTION, n, p, draw, m, self.get_k_values(n)[1], method) for method in METHODS)

    def _get_methods(self, data: str, m: int, k: int) -> tuple[str, ...]:
        if self.complete or (data, m) == (ASSUMED_DISTRIBUTION, QUERY_COUNTS[0]):
            return tuple(method for method in METHODS if self.complete or k == 1 or method not in TREES)
        return MAIN_METHODS if data == ASSUMED_DISTRIBUTION or m == QUERY_COUNTS[0] else ()


GRIDS = {
    "small": Grid({100: 1, 1000: 1}, (20, 50), complete=False, darwin_draws=500),
    "default": Grid({100: 3, 1000: 3, 10_000: 1, 100_000: 1}, (20, 50, 100, 250), complete=False, darwin_draws=50_000),
    "full": Grid(
        dict.fromkeys((100, 1000, 10_000, 100_000), 25), (20, 50, 100, 250), complete=True, darwin_draws=50_000
    ),
}
