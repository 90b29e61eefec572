"""Keys that order points along a Hilbert curve, so that consecutive points have a small bounding box."""

import torch
import triton
import triton.language as tl

from stnn.engines.gpu.hardware import Shape

# The grid is fitted to all but this share of a sample at each end, and is twice that wide.
_TRIMMED_SHARE = 1 / 256


def fit_grid(sample: torch.Tensor) -> torch.Tensor:
    """The center of the curve's cube, then the inverse of its side. Any grid is correct; a good one is fast."""
    trimmed, ordered = int(len(sample) * _TRIMMED_SHARE), sample.sort(dim=0).values
    low, high = ordered[trimmed] / 2, ordered[-1 - trimmed] / 2
    inverse = (0.25 / (high - low).amax(0, keepdim=True)).nan_to_num(1, 1)
    return torch.cat([low + high, inverse.clamp(2.0**-1000, 2.0**1000)])


@triton.jit
def _rotate_left(bits: tl.tensor, count: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return ((bits << count) | (bits >> (-count + WIDTH))) & ((1 << WIDTH) - 1)


@triton.jit(do_not_specialize=["count"])
def _compute_keys(
    points: tl.tensor,
    grid: tl.tensor,
    keys: tl.tensor,
    count: tl.tensor,
    WIDTH: tl.constexpr,
    BITS: tl.constexpr,
    POINTS: tl.constexpr,
) -> None:
    """Each level has a sub-cube's entry corner and axis, which map the corners to the order of a Gray code."""
    numbers = tl.program_id(0) * POINTS + tl.arange(0, POINTS)
    cells: tl.tuple = ()
    for column in tl.static_range(WIDTH):
        values = tl.load(points + numbers.to(tl.int64) * WIDTH + column, numbers < count).to(tl.float64)
        shares = (values - tl.load(grid + column)) * tl.load(grid + WIDTH) + 0.5
        cell = (tl.where(shares > 0, tl.where(shares < 1, shares, 1), 0) * (1 << BITS)).to(tl.int32)
        cells = cells + (tl.minimum(cell, (1 << BITS) - 1),)  # noqa: RUF005 - Triton has no starred expressions
    key, entry, axis = tl.full((POINTS,), 0, tl.int64), tl.full((POINTS,), 0, tl.int32), tl.full((POINTS,), 0, tl.int32)
    for level in range(BITS - 1, -1, -1):
        corner, turn = entry, tl.where(axis + 1 == WIDTH, 0, axis + 1)
        for column in tl.static_range(WIDTH):
            corner ^= ((cells[column] >> level) & 1) << column
        rank = _rotate_left(corner, -turn + WIDTH, WIDTH)
        for shift in tl.static_range(3):
            rank ^= rank >> (1 << shift)
        key, even = (key << WIDTH) | rank, tl.maximum(rank - 1, 0) & -2
        entry ^= _rotate_left(even ^ (even >> 1), turn, WIDTH)
        # The next axis is as many further on as `rank`, or the odd number before it, has trailing ones.
        odd, axis = tl.where(rank > 0, (rank - 1) | 1, 0), turn
        for ones in tl.static_range(1, WIDTH + 1):
            axis += ((odd & ((1 << ones) - 1)) == (1 << ones) - 1).to(tl.int32)
        axis = tl.where(axis >= WIDTH, axis - WIDTH, axis)
    tl.store(keys + numbers, key, numbers < count)


def compute_keys(points: torch.Tensor, grid: torch.Tensor, shape: Shape) -> torch.Tensor:
    """For points of up to 8 coordinates."""
    (count, width), keys = points.shape, points.new_empty(len(points), dtype=torch.int64)
    sizes = count, width, min(30, 63 // width), shape.items
    _compute_keys[(triton.cdiv(count, shape.items),)](points, grid, keys, *sizes, **shape.get_launch_options())
    return keys
