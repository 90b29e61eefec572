"""The fused tile kernel: a float64 distance for every pair, tested in registers.

It serves sparse rows, metrics without points, and queries for which 8 bits are too coarse. It adds terms in another
order than verification does, so it too only rules rows out.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from stnn.core.threads import split_range
from stnn.engines.gpu.device_rows import Batch, DeviceRows
from stnn.engines.gpu.distances.angular import product_floor
from stnn.engines.gpu.distances.norms import euclidean
from stnn.engines.gpu.distances.walk import LARGEST_FLOAT, SMALLEST_NORMAL, Options, Side, locate, max_float64
from stnn.engines.gpu.lists import (
    TILE_ROWS,
    UNPICKED,
    Labels,
    Schedule,
    Sweep,
    append,
    count_scheduled,
    get_scheduled,
    keep_best,
    load_state,
    store_state,
    where_eligible,
)
from stnn.engines.gpu.metric_specs import ExactFunction
from stnn.engines.gpu.rows import DenseRows, Rows, SparseRows
from stnn.engines.gpu.thresholds import compute_reaches
from stnn.metrics.base import Space

_TILE_ROWS, _UNPICKED = tl.constexpr(TILE_ROWS), tl.constexpr(UNPICKED[torch.float64])
_VALUES_PER_LAUNCH = 1 << 23
# Past this many terms in a launch the host waits for it, so that Ctrl-C takes effect.
_MAX_QUEUED_TERMS = 1 << 34


@triton.jit
def _locate_block(rows: tl.tensor, block: tl.tensor, members: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """Dense blocks are stored feature by feature."""
    SIZE: tl.constexpr = members.shape[0] * members.shape[1]
    if len(rows) == 1:
        zeros = tl.full(members.shape, 0, tl.float64)
        return rows.data + tl.cast(block, tl.int64) * (SIZE * WIDTH) + members, zeros, zeros, zeros
    else:
        return locate(rows, members + block * SIZE, WIDTH)


@triton.jit(do_not_specialize=["first", "stop", "tile_count", "query_count", "capacity", "resumes"])
def _compare(
    DISTANCE: tl.constexpr,
    probe: tl.tensor,
    rows: tl.tensor,
    labels: Labels,
    schedule: Schedule,
    out: tl.tensor,
    first: tl.tensor,
    stop: tl.tensor,
    tile_count: tl.tensor,
    query_count: tl.tensor,
    capacity: tl.tensor,
    resumes: tl.tensor,
    REORDERING_ERROR: tl.constexpr,
    PICKING: tl.constexpr,
    WEIGHTED: tl.constexpr,
    HALVES: tl.constexpr,
    QUERIES: tl.constexpr,
    WIDTH: tl.constexpr,
    RUN: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    queries = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    query_block = _locate_block(probe.queries, tl.program_id(0), tl.arange(0, QUERIES)[:, None, None], WIDTH)
    SPARSE: tl.constexpr = len(rows) > 1
    state = load_state(out, queries, query_count, resumes, WARPS)
    queries = tl.minimum(queries, query_count - 1)[:, None]
    limits = max_float64(tl.load(probe.limits + queries), -LARGEST_FLOAT)
    limits += tl.abs(limits) * REORDERING_ERROR + SMALLEST_NORMAL
    # A tile belongs to the same split in every launch.
    splits = tl.num_programs(1)
    start = first + (tl.program_id(1) + splits - first % splits) % splits if schedule is None else tl.program_id(1)
    for slot in range(start, count_scheduled(schedule, stop), splits):
        tile = get_scheduled(schedule, slot, tile_count)
        if (tile >= first) & (tile < stop):
            row_block = _locate_block(rows, tile - first, tl.arange(0, _TILE_ROWS)[None, :, None], WIDTH)
            distances = DISTANCE(
                Side(*query_block, SPARSE, WIDTH, QUERIES, RUN),  # type: ignore[call-arg]
                Side(*row_block, SPARSE, WIDTH, _TILE_ROWS, RUN),  # type: ignore[call-arg]
                Options(probe.numbers, WEIGHTED, HALVES),
            )
            distances = tl.reshape(distances, (QUERIES, _TILE_ROWS))
            positions = tile * _TILE_ROWS + tl.arange(0, _TILE_ROWS)[None, :]
            if PICKING:
                scores = tl.where(distances < _UNPICKED, tl.maximum(distances, -_UNPICKED), _UNPICKED)
                state = keep_best(state, where_eligible(scores, _UNPICKED, labels, queries, positions), tile, WARPS)
            else:
                marks = where_eligible(tl.where(distances > limits, 0, -1), 0, labels, queries, positions)
                state = append(state, marks, tile, out, capacity, WARPS)
    store_state(out, state)


class _Probe(NamedTuple):
    queries: Rows
    numbers: torch.Tensor
    limits: torch.Tensor


class Tiles:
    score_type = torch.float64
    code_depth = 0
    verify_cost = 50
    candidates_per_hit = 2.0
    # Launches are short, however many the queries.
    seconds_per_query = 0.0

    def __init__(self, rows: DeviceRows) -> None:
        self._rows, self._sparse = rows, isinstance(rows.rows, SparseRows)
        self.shape = rows.hardware.shapes.sparse_tile if self._sparse else rows.hardware.shapes.dense_tile
        # The points' own distance costs less than the metric's.
        self._compares_points, self._function = rows.metric.screened and not self._sparse, rows.metric.exact
        if self._compares_points:
            floor = product_floor if rows.metric.space is Space.INNER_PRODUCT else euclidean
            self._function = ExactFunction(floor, rows.metric.exact.numbers)
        self.values_per_query = max(1, rows.rows.data.numel() // rows.rows.size)

    def _get_blocks(self, rows: Rows, size: int) -> Rows:
        if isinstance(rows, SparseRows):
            return rows
        points = self._rows.metric.embed(rows.data) if self._compares_points else rows.data
        return DenseRows(points.view(-1, size, points.shape[1]).mT.contiguous())

    def prepare(self, batch: Batch) -> tuple[Rows, torch.Tensor]:
        numbers = torch.arange(batch.size + -batch.size % self.shape.items, device=batch.limits.device)
        return self._get_blocks(batch.queries.take(numbers.clamp_(max=batch.size - 1)), self.shape.items), batch.limits

    def sweep(self, prepared: tuple[Rows, torch.Tensor], sweep: Sweep, radii: torch.Tensor | None = None) -> None:
        rows, function, shape, (queries, limits) = self._rows, self._function, self.shape, prepared
        if radii is not None:
            elementwise = rows.hardware.shapes.elementwise
            limits = compute_reaches(radii, rows.metric, elementwise) if self._compares_points else radii
        width = rows.width if self._sparse else queries.data.shape[1]
        constants = sweep.picking, function.weighted, function.halves, shape.items, width, shape.run, shape.warps
        pieces = split_range(sweep.tile_count, _VALUES_PER_LAUNCH // (self.values_per_query * TILE_ROWS))
        if sweep.schedule is not None:
            used = sweep.schedule.used.cpu().numpy()
            pieces = [tiles for tiles in pieces if used[tiles].any()] or pieces[:1]
        for index, tiles in enumerate(pieces):
            numbers = rows.get_padded_rows(slice(tiles.start * TILE_ROWS, tiles.stop * TILE_ROWS))
            _compare[sweep.get_grid(shape)](
                function.distance,
                _Probe(queries, function.numbers, limits),
                self._get_blocks(rows.rows.take(numbers), TILE_ROWS),
                sweep.labels,
                sweep.schedule,
                sweep.out,
                *(tiles.start, tiles.stop, sweep.tile_count, sweep.query_count, sweep.capacity, index),
                rows.metric.reordering_error,
                *constants,
                # Sparse sums, which may cancel, come out in the bits of verification so long as nothing is fused.
                **shape.get_launch_options(fused=not self._sparse),
            )
            if sweep.query_count * len(numbers) * self.values_per_query > _MAX_QUEUED_TERMS:
                rows.hardware.synchronize()
