"""One warp walks the tree for one query: a lane for each child of a node, and for each row of a leaf.

It takes the nearest child first, and computes exact distances in the leaves, so nothing is left to verify.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from stnn.engines.gpu.distances.walk import Options, Side, any_of, locate
from stnn.engines.gpu.lists import Labels, where_eligible
from stnn.engines.gpu.rows import DenseRows
from stnn.engines.gpu.selection import (
    PAGE_SIZE,
    create_page,
    create_start,
    get_lanes,
    is_between,
    merge_into,
    store_page,
    to_distance,
)

# Five levels of boxes hold 2^30 rows. The upper ones of a smaller tree have one child each.
LEVEL_COUNT, FANOUT = 5, 32
_LEVEL_COUNT, _FANOUT, _VISITED = tl.constexpr(LEVEL_COUNT), tl.constexpr(FANOUT), tl.constexpr(2**31 - 1)


class Tree(NamedTuple):
    rows: DenseRows  # by position
    order: torch.Tensor
    # float64[node, side, coordinate, child], the lowest level first: the children's lower ends, then the negative
    # upper ends. NaN stands for no bound.
    boxes: torch.Tensor
    first_rows: torch.Tensor  # int32[node, child]: the least row number in each child
    scale: torch.Tensor  # brings distances into the range of float32
    numbers: torch.Tensor  # of the exact function
    reach_params: torch.Tensor


class Queries(NamedTuple):
    rows: DenseRows
    points: torch.Tensor
    limits: torch.Tensor
    own_rows: torch.Tensor
    order: torch.Tensor  # the sequence in which to search


class _Constants(NamedTuple):
    within: Any  # whether this is a radius search
    norm: Any  # of the points: 1, 2, or 0 for the largest coordinate
    point_width: Any
    width: Any
    weighted: Any
    halves: Any


@triton.jit
def _to_threshold(REACH: tl.constexpr, end: tl.tensor, tree: Tree, constants: _Constants) -> tl.tensor:
    """The largest key of a child that may hold a row before the entry `end`, and the largest first row."""
    distance = to_distance(end[0])
    reach = REACH(distance, tree.reach_params) * tl.load(tree.scale)
    size = (reach * reach if constants.norm == 2 else reach) * (1 + 2.0**-20) + 2.0**-120
    # No distance is below zero, so only earlier rows can precede one at zero.
    last_row = tl.where(distance == 0, end[1], _VISITED)
    return tl.max(size.to(tl.float32).to(tl.int32, bitcast=True) | (_FANOUT - 1)), tl.max(last_row)


@triton.jit
def _bound_children(node: tl.tensor, point: tl.tensor, tree: Tree, constants: _Constants) -> tl.tensor:
    """Keys that order the children by a lower bound on their distance, with the child in the lowest bits."""
    children, scale = tl.arange(0, _FANOUT), tl.load(tree.scale)
    lows = tree.boxes + node * (2 * _FANOUT * constants.point_width) + children
    size = tl.full((_FANOUT,), 0, tl.float64)
    for column in tl.static_range(constants.point_width):
        below = tl.load(lows + column * _FANOUT) - point[column]
        above = tl.load(lows + (constants.point_width + column) * _FANOUT) + point[column]
        gap = tl.where(below > 0, below, tl.where(above > 0, above, 0)) * scale
        if constants.norm == 0:
            size = tl.maximum(size, gap)
        else:
            size += gap * gap if constants.norm == 2 else gap
    return (size.to(tl.float32).to(tl.int32, bitcast=True) & -_FANOUT) | children


@triton.jit
def _scan_leaf(
    DISTANCE: tl.constexpr,
    REACH: tl.constexpr,
    leaf: tl.tensor,
    state: tl.tensor,
    search: tl.tensor,
    tree: Tree,
    labels: Labels,
    constants: _Constants,
) -> tl.tensor:
    page, end, threshold, hit_count, leaf_count = state
    query, query_rows, own_row, _, start, last_lane, out, offset, _ = search
    positions = leaf * _FANOUT + tl.arange(0, _FANOUT)[None, :]
    rows, members = tl.load(tree.order + positions), leaf * _FANOUT + tl.arange(0, _FANOUT)[None, :, None]
    distances = DISTANCE(
        Side(*locate(query_rows, query + members * 0, constants.width), False, constants.width, 1, 1),  # type: ignore[call-arg]
        Side(*locate(tree.rows, members, constants.width), False, constants.width, 1, 1),  # type: ignore[call-arg]
        Options(tree.numbers, constants.weighted, constants.halves),
    )
    distances = tl.reshape(distances, (1, _FANOUT))
    accepted = is_between(distances, rows, start, end) & (rows >= 0) & (rows != own_row)
    accepted = where_eligible(accepted, False, labels, query, positions)
    if any_of(accepted):
        if constants.within:
            slots = offset + hit_count + tl.cumsum(accepted.to(tl.int32), 1) - 1
            tl.store(out[0] + slots, distances, accepted & (slots >= 0))
            tl.store(out[1] + slots, rows, accepted & (slots >= 0))
            hit_count += tl.sum(accepted.to(tl.int32))
        else:
            page = merge_into(page, distances, rows, accepted)
            end = get_lanes(page, last_lane)
            threshold = _to_threshold(REACH, end, tree, constants)
    return page, end, threshold, hit_count, leaf_count + 1


@triton.jit
def _visit(
    DISTANCE: tl.constexpr,
    REACH: tl.constexpr,
    LEVEL: tl.constexpr,
    node: tl.tensor,
    state: tl.tensor,
    search: tl.tensor,
    tree: Tree,
    labels: Labels,
    constants: _Constants,
) -> tl.tensor:
    """The children of a node at level 0 are leaves."""
    point, last_row, stored, children = search[3], search[8], node, tl.arange(0, _FANOUT)
    for lower in tl.static_range(LEVEL):
        stored += (last_row >> (5 * lower + 10)) + 1
    keys = _bound_children(stored, point, tree, constants)
    first_rows = tl.load(tree.first_rows + stored * _FANOUT + children)
    keys = tl.where(first_rows < state[2][1], keys, _VISITED)
    nearest = tl.min(keys)
    while nearest <= state[2][0]:
        child = node * _FANOUT + (nearest & (_FANOUT - 1))
        if LEVEL == 0:
            state = _scan_leaf(DISTANCE, REACH, child, state, search, tree, labels, constants)
        else:
            state = _visit(DISTANCE, REACH, LEVEL - 1, child, state, search, tree, labels, constants)
        keys = tl.where((keys != nearest) & (first_rows < state[2][1]), keys, _VISITED)
        nearest = tl.min(keys)
    return state


@triton.jit(
    do_not_specialize=["row_count", "query_count", "queries_per_program", "k"],
    do_not_specialize_on_alignment=["distances", "indices", "offsets"],
)
def traverse(
    DISTANCE: tl.constexpr,
    REACH: tl.constexpr,
    tree: Tree,
    queries: Queries,
    labels: Labels,
    distances: tl.tensor,
    indices: tl.tensor,
    offsets: tl.tensor,
    totals: tl.tensor,
    row_count: tl.tensor,
    query_count: tl.tensor,
    queries_per_program: tl.tensor,
    k: tl.tensor,
    NORM: tl.constexpr,
    POINT_WIDTH: tl.constexpr,
    WIDTH: tl.constexpr,
    WEIGHTED: tl.constexpr,
    HALVES: tl.constexpr,
) -> None:
    """Write each query's k nearest rows or, given `offsets`, its hits from there on.

    Hits at negative offsets are only counted. Their number replaces the offset. `totals` gains the leaves
    scanned, and the number of programs that wrote a distance that float64 may not hold.
    """
    WITHIN: tl.constexpr = offsets is not None
    zero, out = tl.full((), 0, tl.int32), (distances, indices)
    first_index, leaf_count = tl.program_id(0) * queries_per_program, zero
    out_of_range = tl.full((1, PAGE_SIZE), 0, tl.int1)
    for index in range(first_index, tl.minimum(first_index + queries_per_program, query_count)):
        query, end = tl.load(queries.order + index), create_start(1)
        point: tl.tuple = ()
        for column in tl.static_range(POINT_WIDTH):
            point = point + (tl.load(queries.points + query * POINT_WIDTH + column).to(tl.float64),)  # noqa: RUF005
        own_row, offset = tl.load(queries.own_rows + query), tl.load(offsets + query) if WITHIN else zero
        for first in range(0, k, PAGE_SIZE):
            page = create_page(tl.load(queries.limits + query + tl.full((1, 1), 0, tl.int32)))
            threshold = _to_threshold(REACH, page, tree, _Constants(WITHIN, NORM, POINT_WIDTH, WIDTH, WEIGHTED, HALVES))
            last_lane = tl.minimum(k - first, PAGE_SIZE) - 1
            page, end, _, hit_count, leaf_count = _visit(
                DISTANCE,
                REACH,
                _LEVEL_COUNT - 1,
                zero,
                (page, page, threshold, zero, leaf_count),
                (query, queries.rows, own_row, point, end, last_lane, out, offset, row_count - 1),
                tree,
                labels,
                _Constants(WITHIN, NORM, POINT_WIDTH, WIDTH, WEIGHTED, HALVES),
            )
            if WITHIN:
                tl.store(offsets + query, hit_count)
            else:
                out_of_range |= store_page(page, out, query + tl.full((1, 1), 0, tl.int32), first, k)
    tl.atomic_add(totals, leaf_count.to(tl.int64), sem="relaxed")
    tl.atomic_add(totals + 1, 1, any_of(out_of_range), sem="relaxed")
