"""Rank sort for few keys: more comparisons than insertion sort, but almost no branch mispredictions."""

from typing import Any

from stnn.kernels.compiler.jit import inline
from stnn.kernels.simd.lanes import load, splat, store, where
from stnn.kernels.simd.memory import Pointer
from stnn.kernels.simd.ranks import prefix_mask

LANES = 16


@inline
def compute_ranks(keys: Pointer, count: int, max_key: Any, base: Any, scratch: Pointer, ranks_out: Pointer) -> None:
    """Write `base` plus the number of smaller keys, for each key. No key exceeds `max_key`; buffers are padded."""
    for start in range(0, count, LANES):
        store(scratch, start, where(prefix_mask(count - start, LANES), load(keys, start, LANES), max_key))
    for start in range(0, count, LANES):
        chunk, ranks = load(scratch, start, LANES), splat(base, LANES)
        for other_start in range(0, count, LANES // 2):
            for other in range(LANES // 2):
                ranks = where(chunk > scratch[other_start + other], ranks + 1, ranks)
        store(ranks_out, start, ranks)


@inline
def claim_slot(rank: int, rank_counts: Pointer) -> int:
    """Return the next free output index for `rank`. Equal keys have the same rank, and keep their order."""
    rank_counts[rank] += 1
    return int(rank + rank_counts[rank] - 1)
