"""The 8-bit screen: integer tensor-core products, tested in registers against the bound of `stnn.bounds.bound`.

Up to 128 features, a product costs less than testing it row by row. There the rows are sorted by length and a tile
shares one step, its least bias and its greatest error, which leaves one integer comparison for each pair.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from stnn.bounds import bound
from stnn.engines.gpu.codes import MAX_NARROW_DEPTH, Codes, encode, get_code_depth
from stnn.engines.gpu.device_rows import Batch, DeviceRows
from stnn.engines.gpu.embeddings import peaks, unit_length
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
from stnn.engines.gpu.points import PointMap
from stnn.engines.gpu.thresholds import QueryCodes, compute_thresholds
from stnn.metrics.base import Space

_TILE_ROWS = tl.constexpr(TILE_ROWS)
_UNPICKED = tl.constexpr(UNPICKED[torch.float32])
# Up to 128 features, a product and its distance from this both fit in 24 bits.
_PAST_ANY_DOT = tl.constexpr(2.0**22)


class _Table(NamedTuple):
    """The rows' codes by position, and their float32 terms by position or by tile."""

    levels: torch.Tensor
    steps: torch.Tensor
    biases: torch.Tensor
    errors: torch.Tensor
    guesses: torch.Tensor  # stand in for the biases where a score need only be about right


class _Probe(NamedTuple):
    """The queries' codes, padded to whole blocks."""

    levels: torch.Tensor
    steps: torch.Tensor
    thresholds: torch.Tensor | None  # the slopes, then the limits; None while picking


@triton.jit
def _load_levels(
    levels: tl.tensor, numbers: tl.tensor, first: tl.tensor, DEPTH: tl.constexpr, RUN: tl.constexpr
) -> tl.tensor:
    return tl.load(levels + numbers[:, None] * DEPTH + (tl.arange(0, RUN)[None, :] + first))


@triton.jit(do_not_specialize=["tile_count", "query_count", "capacity"])
def _screen(
    probe: _Probe,
    table: _Table,
    labels: Labels,
    schedule: Schedule,
    out: tl.tensor,
    tile_count: tl.tensor,
    query_count: tl.tensor,
    capacity: tl.tensor,
    step_factor: tl.tensor,
    PICKING: tl.constexpr,
    SHARED_BIAS: tl.constexpr,
    QUERIES: tl.constexpr,
    DEPTH: tl.constexpr,
    RUN: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    queries, rows = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES), tl.arange(0, _TILE_ROWS)
    weight = (tl.load(probe.steps + queries).to(tl.float32) * step_factor)[:, None]
    state, labeled = load_state(out, queries, query_count, 0, WARPS), tl.minimum(queries, query_count - 1)[:, None]
    if not PICKING:
        slope = tl.load(probe.thresholds + queries)[:, None]
        limit = tl.load(probe.thresholds + tl.num_programs(0) * QUERIES + queries)[:, None]
    if DEPTH == RUN:
        query_levels, inverse_weight = _load_levels(probe.levels, queries, 0, DEPTH, RUN), 1 / weight
    slot_count = count_scheduled(schedule, tile_count)
    for slot in tl.range(tl.program_id(1), slot_count, tl.num_programs(1), flatten=DEPTH > RUN):
        tile = get_scheduled(schedule, slot, tile_count)
        levels = table.levels + tl.cast(tile, tl.int64) * (_TILE_ROWS * DEPTH)
        positions = rows[None, :] + tile * _TILE_ROWS
        offsets = table.guesses if PICKING else table.biases
        if DEPTH == RUN:
            step, error = tl.load(table.steps + tile), tl.load(table.errors + tile)
            bias = tl.load(offsets + tile) if SHARED_BIAS else tl.load(offsets + positions)
            dots = tl.dot(query_levels, tl.trans(_load_levels(levels, rows, 0, DEPTH, RUN)), out_dtype=tl.int32)
        else:
            dots = tl.full((QUERIES, _TILE_ROWS), 0, tl.int32)
            for first in range(0, DEPTH, RUN):
                left = _load_levels(probe.levels, queries, first, DEPTH, RUN)
                dots = tl.dot(left, tl.trans(_load_levels(levels, rows, first, DEPTH, RUN)), dots, out_dtype=tl.int32)
            step, error = tl.load(table.steps + positions), tl.load(table.errors + positions)
            bias = tl.load(offsets + positions)
        if PICKING:
            scores = dots.to(tl.float32) * (weight * step) + bias
            state = keep_best(state, where_eligible(scores, _UNPICKED, labels, labeled, positions), tile, WARPS)
        else:
            if SHARED_BIAS:
                # The same test, solved for the product. Dropping the fraction only lets more through.
                cut = (limit - bias - slope * error) * inverse_weight * (1 / step)
                marks = (tl.minimum(tl.maximum(cut, -_PAST_ANY_DOT), _PAST_ANY_DOT).to(tl.int32) - 1) - dots
            elif DEPTH == RUN:
                marks = tl.where(dots.to(tl.float32) * (step * weight) + bias < limit - slope * error, -1, 0)
            else:
                marks = tl.where(dots.to(tl.float32) * step * weight + bias + slope * error < limit, -1, 0)
            state = append(state, where_eligible(marks, 0, labels, labeled, positions), tile, out, capacity, WARPS)
    store_state(out, state)


class Screen:
    """Sorts the rows within each stratum, so it must be made before anything else reads their order."""

    score_type = torch.float32
    # Verifying what one more row inside the radius lets through costs about as much as screening this many rows.
    verify_cost = 4000

    def __init__(self, rows: DeviceRows, points: PointMap, strata: torch.Tensor | None) -> None:
        """`strata` gives the stratum of each tile. Cells have none: a cell has too few rows of equal length."""
        self._rows, self._points, self._products = rows, points, rows.metric.space is Space.INNER_PRODUCT
        self.code_depth, shapes = get_code_depth(points.width), rows.hardware.shapes
        self._narrow = self.code_depth <= MAX_NARROW_DEPTH
        self._shared_bias = self._narrow and strata is not None
        shape = shapes.narrow_screen if self._narrow else shapes.wide_screen
        self.shape = shape._replace(run=math.gcd(self.code_depth, shape.run))
        if self._narrow and strata is not None:
            self._sort_by_length(strata)
        self._table = self._encode_rows()
        self.seconds_per_query = self._table.levels.numel() * 1e-14
        self.values_per_query = points.values_per_row
        # More features let more rows through the screen.
        self.candidates_per_hit = 5 + min(points.values_per_row, 1024) / 64

    def _encode_piece(self, piece: slice, levels: torch.Tensor, *, shared: bool) -> Codes:
        points, numbers = self._points.gather(self._rows.rows, self._rows.get_padded_rows(piece))
        return encode(points, numbers, self._points.frame, levels, self._rows.hardware.shapes.row_codes, shared=shared)

    def _allocate_levels(self, count: int) -> torch.Tensor:
        return self._rows.order.new_empty((count, self.code_depth), dtype=torch.int8)

    def _sort_by_length(self, strata: torch.Tensor) -> None:
        keys = torch.empty_like(self._rows.order, dtype=torch.float32)
        for piece in self._points.split_positions(len(keys)):
            codes = self._encode_piece(piece, self._allocate_levels(piece.stop - piece.start), shared=False)
            keys[piece] = codes.squares.where(codes.lost < bound.UNBOUNDED, math.inf)
        self._rows.sort_within_groups(keys.view(torch.int32), strata)

    def _encode_rows(self) -> _Table:
        count, step_rows = len(self._rows.order), TILE_ROWS if self._narrow else 1
        bias_rows = TILE_ROWS if self._shared_bias else 1
        levels = self._allocate_levels(count)
        steps, squares, lost = levels.new_empty((3, count), dtype=torch.float64)
        for piece in self._points.split_positions(count):
            _, steps[piece], squares[piece], lost[piece] = self._encode_piece(piece, levels[piece], shared=self._narrow)
        errors: torch.Tensor = bound.bound_code_error(lost, squares.sqrt())
        if self._products:
            errors, squares = errors.maximum(squares.sqrt() * bound.MIN_RELATIVE_ERROR), torch.zeros_like(squares)
        errors = errors.clamp(max=bound.UNBOUNDED).float().double()
        biases: torch.Tensor = squares if self._products else bound.compute_euclidean_bias(squares, errors)
        guesses = squares.where(errors < bound.UNBOUNDED, UNPICKED[torch.float32])
        steps, errors = (each.view(-1, step_rows).amax(1) for each in (steps, errors))
        biases, guesses = biases.view(-1, bias_rows).amin(1), guesses.view(-1, bias_rows).amax(1)
        return _Table(levels, *(each.float() for each in (steps, biases, errors, guesses)))

    def prepare(self, batch: Batch) -> QueryCodes:
        points, frame, sizes = self._points.embed(batch.queries), self._points.frame, []
        if self._products:
            units = unit_length(points)
            sizes = [peaks(points).flatten(), peaks(units).flatten().reciprocal()]
            points, frame = units, torch.cat([frame[:-1], frame.new_ones(1)])
        levels = self._allocate_levels(batch.size + -batch.size % self.shape.items)
        codes = encode(points, None, frame, levels, self._rows.hardware.shapes.query_codes, shared=False)
        return QueryCodes(codes, *sizes)

    def sweep(self, queries: QueryCodes, sweep: Sweep, radii: torch.Tensor | None = None) -> None:
        thresholds, shape, rows = None, self.shape, self._rows
        if radii is not None:
            elementwise = rows.hardware.shapes.elementwise
            thresholds = compute_thresholds(queries, radii, rows.metric, self._points.reach_scale, elementwise)
        if sweep.labels is not None or not self._shared_bias:
            shape = shape._replace(registers=None)
        _screen[sweep.get_grid(shape)](
            _Probe(queries.codes.levels, queries.codes.steps, thresholds),
            self._table,
            sweep.labels,
            sweep.schedule,
            sweep.out,
            *(sweep.tile_count, sweep.query_count, sweep.capacity, -1.0 if self._products else -2.0),
            *(sweep.picking, self._shared_bias, shape.items, self.code_depth, shape.run, shape.warps),
            **shape.get_launch_options(),
        )
