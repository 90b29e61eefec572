"""The sampled radius.

Rows are scanned in a random order, so those seen so far are a sample. The j-th nearest of a fraction f of the
rows lies nearer than the k-th of all only if j of the k - 1 nearest were drawn: a binomial tail, whatever
the data. After each round the radius shrinks to the distance of the least j that makes this unlikely.
"""

import functools
import math

import numpy as np

from stnn.core.results import Array

MISS_RATE = 1e-4
# Each round ends at this many times the rows of the one before.
_GROWTH = 4
_FIRST_ROUND_ROWS = 112


@functools.lru_cache(4096)
def sample_rank(k: int, fraction: float, miss_rate: float = MISS_RATE) -> int:
    """The least j, at most k, whose distance in this fraction of the rows holds k rows but for `miss_rate`."""
    if fraction >= 1:
        return k
    trials, tail = k - 1, 0.0
    # The tail beyond ten standard deviations is far below any rate worth asking for.
    for drawn in range(min(trials, int(trials * fraction + 10 * math.sqrt(trials * fraction) + 30)), -1, -1):
        ways = math.lgamma(k) - math.lgamma(drawn + 1) - math.lgamma(k - drawn)
        tail += math.exp(ways + drawn * math.log(fraction) + (trials - drawn) * math.log1p(-fraction))
        if tail > miss_rate:
            return drawn + 1
    return 1


def get_round_fractions(rows: int, first_round_rows: int = 0) -> list[float]:
    """The fraction of the rows that has been scanned at the end of each round; the last is 1."""
    fractions = [1.0]
    while rows * fractions[0] > max(first_round_rows, _FIRST_ROUND_ROWS):
        fractions.insert(0, fractions[0] / _GROWTH)
    return fractions


def sample_rows(rows: int, count: int) -> Array:
    """Up to `count` distinct row numbers, spread over all the rows so that any prefix is too."""
    if rows <= count:
        return np.argsort(np.arange(rows) * 0.6180339887498949 % 1)
    stride = int(rows * 0.6180339887498949)
    while math.gcd(stride, rows) != 1:
        stride += 1
    return np.arange(1, count + 1) * stride % rows
