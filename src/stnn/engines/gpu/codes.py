"""Rounding points to 8-bit codes on the device. All of it is in float64, so only the rounding itself is lost."""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from stnn.bounds import bound
from stnn.engines.gpu.hardware import Shape

# Codes up to this many bytes take one product, and their tiles share their terms.
MAX_NARROW_DEPTH = 128
_LONGEST, _UNBOUNDED = tl.constexpr(bound.MAX_NORM), tl.constexpr(bound.UNBOUNDED)
_LEAST_STEP = tl.constexpr(bound.MIN_ERROR / 1024)


class Codes(NamedTuple):
    levels: torch.Tensor  # int8[point, depth], padded with zeros
    steps: torch.Tensor  # float64 that float32 holds
    squares: torch.Tensor  # of the code's length
    lost: torch.Tensor  # the length of what rounding lost, or UNBOUNDED


def get_code_depth(width: int) -> int:
    """Bytes in a code: whole tensor-core steps."""
    return int(max(32, triton.next_power_of_2(width))) if width <= MAX_NARROW_DEPTH else -(-width // 64) * 64


@triton.jit
def _centered(starts: tl.tensor, frame: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    values = tl.load(starts + columns, columns < WIDTH).to(tl.float64)
    return tl.where(columns < WIDTH, (values - tl.load(frame + columns, columns < WIDTH)) * tl.load(frame + WIDTH), 0)


@triton.jit(do_not_specialize=["point_count"])
def _encode(
    points: tl.tensor,
    numbers: tl.tensor,
    frame: tl.tensor,
    out: Codes,
    point_count: tl.tensor,
    SHARED: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    positions, run = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, RUN)[None, :]
    rows = tl.minimum(positions, point_count - 1) if numbers is None else tl.load(numbers + positions)
    starts = points + rows.to(tl.int64)[:, None] * WIDTH
    sizes = tl.full((ROWS, RUN), 0, tl.float64)
    for first in range(0, WIDTH, RUN):
        size = tl.abs(_centered(starts, frame, run + first, WIDTH))
        sizes = tl.maximum(sizes, tl.where(size < _LONGEST, size, _LONGEST))
    peaks = tl.max(sizes, 1)
    bounded = peaks * peaks * WIDTH < _LONGEST * _LONGEST
    peaks = tl.where(bounded, peaks, 0)
    if SHARED:
        peaks = tl.maximum(peaks, tl.max(peaks))
    steps = (peaks / 127 + _LEAST_STEP).to(tl.float32).to(tl.float64)

    inverses = (tl.full((ROWS,), 1, tl.float64) / steps)[:, None]
    squares, lost = tl.full((ROWS, RUN), 0, tl.float64), tl.full((ROWS, RUN), 0, tl.float64)
    for first in range(0, DEPTH, RUN):
        values = tl.where(bounded[:, None], _centered(starts, frame, run + first, WIDTH), 0)
        levels = tl.floor(values * inverses + 0.5)
        tl.store(out.levels + positions.to(tl.int64)[:, None] * DEPTH + (run + first), levels.to(tl.int8))
        residues = values - levels * steps[:, None]
        squares, lost = squares + levels * levels, lost + residues * residues
    tl.store(out.steps + positions, steps)
    tl.store(out.squares + positions, tl.sum(squares, 1) * steps * steps)
    tl.store(out.lost + positions, tl.where(bounded, tl.sqrt(tl.sum(lost, 1)), _UNBOUNDED))


def encode(
    points: torch.Tensor,
    numbers: torch.Tensor | None,
    frame: torch.Tensor,
    levels: torch.Tensor,
    shape: Shape,
    *,
    shared: bool,
) -> Codes:
    """Fill `levels` from the numbered points, or from all, with the last repeated.

    `frame` is the center, then the scale. A `shared` block of points has one step.
    """
    out = Codes(levels, *frame.new_empty((3, len(levels))))
    sizes = points.shape[1], levels.shape[1], shape.items, math.gcd(shape.run, levels.shape[1])
    _encode[(len(levels) // shape.items,)](
        points, numbers, frame, out, len(points), shared, *sizes, **shape.get_launch_options()
    )
    return out
