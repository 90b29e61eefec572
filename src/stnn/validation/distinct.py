"""Deduplication of rows by their bytes. `np.unique` would sort them all."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.core.sampling import sample_rows
from stnn.core.threads import split_range
from stnn.kernels.compiler.jit import kernel

_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_WORDS_PER_CALL = 1 << 15


class DistinctRows(NamedTuple):
    rows: Array  # each once, in order of appearance
    numbers: Array  # for every row, its index in `rows`


@kernel
def _assign_row_ids(words: Array, slots: Array, seen: Array, count: int, numbers: Array) -> int:
    """Add the new rows to the `count` seen so far. Return the new count, or -1 if `seen` is full.

    `slots` is a hash table of their indices + 1.
    """
    for row in range(len(words)):
        digest = 0
        for index in range(words.shape[1]):
            digest = (digest + words[row, index]) * _HASH_MULTIPLIER
            digest ^= digest >> 32
        slot = (digest * _HASH_MULTIPLIER >> 32) & (slots.size - 1)
        while slots[slot]:
            difference = 0
            for index in range(words.shape[1]):
                difference |= words[row, index] ^ seen[slots[slot] - 1, index]
            if not difference:
                break
            slot = (slot + 1) & (slots.size - 1)
        else:
            if count == len(seen):
                return -1
            for index in range(words.shape[1]):
                seen[count, index] = words[row, index]
            count += 1
            slots[slot] = count
        numbers[row] = slots[slot] - 1
    return count


def find_distinct_rows(rows: Array, max_count: int) -> DistinctRows | None:
    """The distinct rows of a 2-D array, or None if there are over `max_count`."""
    size = rows.shape[1] * rows.itemsize
    width = -(-size // 8)

    def as_rows(words: Array) -> Array:
        return words.view(np.uint8)[:, :size].view(rows.dtype)

    words = np.zeros((min(len(rows), 1 + _WORDS_PER_CALL // width), width), np.int64)
    slots, seen = np.zeros(2 << max_count.bit_length(), np.int32), np.empty((max_count, width), np.int64)
    numbers, count = np.empty(len(rows), np.int64), 0
    for span in split_range(len(rows), len(words)):
        chunk = words[: span.stop - span.start]
        as_rows(chunk)[:] = rows[span]
        if (count := _assign_row_ids(chunk, slots, seen, count, numbers[span])) < 0:
            return None
    return DistinctRows(as_rows(seen[:count]), numbers)


def get_sample_size(rows: int) -> int:
    """A sample size that contains about eight pairs of duplicates, if each row has one duplicate."""
    return int(4 * rows**0.5)


def estimate_distinct_count(rows: Array) -> float:
    """Estimate the number of distinct rows from those that occur once and twice in a sample (Chao's estimator)."""
    sample = np.ascontiguousarray(rows[sample_rows(len(rows), get_sample_size(len(rows)))])
    counts = list(Counter(sample.view(f"V{sample[0].nbytes}").ravel().tolist()).values())
    singletons, doubletons, odds = counts.count(1), counts.count(2), len(sample) / max(1, len(rows) - len(sample))
    return len(counts) + (singletons and singletons**2 / (2 * doubletons + singletons * odds))
