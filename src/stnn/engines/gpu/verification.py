"""The exact distances of a batch's candidates."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from stnn.engines.gpu.device_rows import Batch, DeviceRows
from stnn.engines.gpu.distances.walk import Options, Side, locate
from stnn.engines.gpu.engine import MAX_TREE_WIDTH
from stnn.engines.gpu.hardware import MAX_GRID
from stnn.engines.gpu.rows import DenseRows, Rows
from stnn.engines.gpu.selection import Candidates


class _Inputs(NamedTuple):
    queries: Rows
    rows: Rows
    order: torch.Tensor
    numbers: torch.Tensor


@triton.jit(do_not_specialize=["capacity"])
def _verify(
    DISTANCE: tl.constexpr,
    inputs: _Inputs,
    own_rows: tl.tensor,
    candidates: Candidates,
    capacity: tl.tensor,
    WEIGHTED: tl.constexpr,
    HALVES: tl.constexpr,
    PAIRS: tl.constexpr,
    WIDTH: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    query, pairs = tl.program_id(0), tl.arange(0, PAIRS)[:, None, None]
    count, start = tl.minimum(tl.load(candidates.counts + query), capacity), query.to(tl.int64) * capacity
    SPARSE: tl.constexpr = len(inputs.rows) > 1
    for first in range(tl.program_id(1) * PAIRS, count, tl.num_programs(1) * PAIRS):
        slots = first + pairs
        positions = tl.load(candidates.rows + start + slots, slots < count, -1)
        rows = tl.load(inputs.order + positions, positions >= 0, -1)
        distances = DISTANCE(
            Side(*locate(inputs.queries, query + pairs * 0, WIDTH), SPARSE, WIDTH, 1, RUN),  # type: ignore[call-arg]
            Side(*locate(inputs.rows, tl.maximum(rows, 0), WIDTH), SPARSE, WIDTH, 1, RUN),  # type: ignore[call-arg]
            Options(inputs.numbers, WEIGHTED, HALVES),
        )
        real = (rows >= 0) & (rows != tl.load(own_rows + query))
        tl.store(candidates.distances + start + slots, tl.where(real, distances, float("nan")), slots < count)
        # Other warps may still have to read the positions that this overwrites.
        tl.debug_barrier()
        tl.store(candidates.rows + start + slots, rows, slots < count)


def verify_candidates(rows: DeviceRows, batch: Batch, positions: torch.Tensor, counts: torch.Tensor) -> Candidates:
    """Turn [query, slot] `positions` into rows, in place. Padding and a query's own row are at NaN."""
    exact, hardware = rows.metric.exact, rows.hardware
    shape, run = hardware.shapes.sparse_pairs, 1
    pair_count = shape.items
    if isinstance(rows.rows, DenseRows):
        shape = hardware.shapes.dense_pairs
        run = min(shape.run, triton.next_power_of_2(rows.width)) if rows.width > MAX_TREE_WIDTH else 1
        # A thread keeps its share of the block's values in registers from one pass over them to the next.
        pair_count = shape.items // 2 if rows.width > 4 * shape.run else shape.items * min(shape.run // run, 8)
    candidates = Candidates(positions, torch.empty_like(positions, dtype=torch.float64), counts)
    capacity = positions.shape[1]
    splits = min(triton.cdiv(hardware.processors * shape.programs, batch.size), triton.cdiv(capacity, pair_count))
    inputs = _Inputs(batch.queries, rows.rows, rows.order, exact.numbers)
    sizes = capacity, exact.weighted, exact.halves, pair_count, rows.width, run
    launch = _verify[batch.size, min(splits, MAX_GRID)]
    launch(exact.distance, inputs, batch.own_rows, candidates, *sizes, **shape.get_launch_options(fused=False))
    return candidates
