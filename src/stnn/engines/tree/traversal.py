"""Depth-first traversal of a query's branches, nearest first."""

from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.engines.tree.gauge import TINY, ScoreBounds, embed_query
from stnn.engines.tree.nodes import BRANCHES, Tree
from stnn.engines.tree.points import POINTS_PER_STEP
from stnn.engines.tree.scores import Combine, Probe, Term, compute_min_scores
from stnn.filters import Filter
from stnn.kernels.compiler.jit import inline
from stnn.kernels.simd.lanes import Lanes, load, maximum, minimum, reduce_min, reinterpret, store, where
from stnn.kernels.simd.memory import Pointer, pointer, prefetch
from stnn.kernels.sorting import allocate_sort_scratch
from stnn.metrics.base import LARGEST_FLOAT

_BRANCH_INDICES = np.arange(BRANCHES)
# Queries are processed in spatial order, not memory order, so their data is prefetched this many queries ahead.
PREFETCH_DISTANCE = 4


class Batch(NamedTuple):
    queries: Array  # C-contiguous float64
    radii: Array
    order: Array  # the indices of the queries to search for
    row_filter: Filter
    group_boxes: Array  # flat boxes of one coordinate, the rows' group; may be empty


class Traversal(NamedTuple):
    """The traversal state of one query."""

    probe: Probe
    path: Pointer  # the node at each level
    taken_branches: Pointer  # per level, which branch leads to the next node; -1 at the end of the path
    keys: Pointer  # per level, each branch's score with its index in the lowest bits; inf once visited
    scratch: Pointer  # POINTS_PER_STEP values


class Workspace(NamedTuple):
    floats: Array
    integers: Array
    sort_scratch: Array

    @classmethod
    def allocate(cls, traversal_size: int, pair_count: int) -> "Workspace":
        """Allocate `traversal_size` keys and coordinates, `pair_count` pairs, and the scratch space to sort them."""
        size = 8 + POINTS_PER_STEP + traversal_size + pair_count
        return cls(np.empty(size), np.empty(size, np.int64), allocate_sort_scratch(pair_count))


@inline
def start_traversal(tree: Tree, workspace: Workspace) -> tuple[Traversal, int]:
    """Return a traversal at the start of `workspace`, and the offset of the unused remainder."""
    (width, stride), first = tree.columns.shape, np.int64(-workspace.floats.ctypes.data % 64 // 8)
    scratch = pointer(workspace.floats, first)
    keys = pointer(scratch, POINTS_PER_STEP)
    probe = Probe(
        pointer(keys, tree.height * BRANCHES), width, pointer(tree.columns, 0), stride, pointer(tree.boxes, 0)
    )
    traversal = Traversal(
        probe, pointer(workspace.integers, 0), pointer(workspace.integers, tree.height + 1), keys, scratch
    )
    traversal.path[0], traversal.taken_branches[0] = len(tree.boxes) - 1, -1
    return traversal, first + POINTS_PER_STEP + tree.height * BRANCHES + width


@inline
def load_query(score_bounds: ScoreBounds, batch: Batch, position: int, probe: Probe) -> int:
    """Load the query `batch.order[position]` into `probe`, and return its index."""
    queries, upcoming = pointer(batch.queries, 0), batch.order[min(position + PREFETCH_DISTANCE, batch.order.size - 1)]
    prefetch(queries, 8 * upcoming * score_bounds.measure.width)
    prefetch(queries, 8 * (upcoming + 1) * score_bounds.measure.width - 8)
    prefetch(pointer(batch.radii, 0), 8 * upcoming)
    embed_query(score_bounds, queries, pointer(batch.order, position), probe.point, probe.width)
    return int(batch.order[position])


@inline
def _compute_keys(term: Term, combine: Combine, probe: Probe, node: int) -> Lanes:
    # Clamped, so that a key is a normal number whatever its lowest bits.
    scores = minimum(maximum(compute_min_scores(term, combine, probe, node), TINY / 2), LARGEST_FLOAT)
    return reinterpret(reinterpret(scores, np.int64) & -BRANCHES | load(_BRANCH_INDICES, 0, BRANCHES), np.float64)


@inline
def push_node(term: Term, combine: Combine, traversal: Traversal, level: int, node: int, branch: int) -> None:
    """Append `node`, the child of `branch`, to the path at `level`."""
    store(traversal.keys, level * BRANCHES, _compute_keys(term, combine, traversal.probe, node))
    traversal.path[level], traversal.taken_branches[level - 1], traversal.taken_branches[level] = (
        node,
        branch & (BRANCHES - 1),
        -1,
    )


@inline
def follow_previous_path(term: Term, combine: Combine, traversal: Traversal) -> int:
    """Follow the previous query's path while its branch is the nearest, and return the level reached.

    The nodes are known in advance, so the CPU can process all levels in parallel.
    """
    level = 0
    while True:
        keys = _compute_keys(term, combine, traversal.probe, traversal.path[level])
        key = reduce_min(keys)
        if np.float64(key).view(np.int64) & (BRANCHES - 1) != traversal.taken_branches[level]:
            store(traversal.keys, level * BRANCHES, keys)
            return level
        store(traversal.keys, level * BRANCHES, where(keys == key, np.inf, keys))
        level += 1


@inline
def pop_branch(traversal: Traversal, level: int, bound: float) -> tuple[int, int]:
    """Return the level and index of the next branch that may hold a score within `bound`; -1 at the end."""
    bound = min(bound, LARGEST_FLOAT)
    while level >= 0:
        keys = load(traversal.keys, level * BRANCHES, BRANCHES)
        key = reduce_min(keys)
        if key <= bound:
            store(traversal.keys, level * BRANCHES, where(keys == key, np.inf, keys))
            return level, traversal.path[level] * BRANCHES + (np.float64(key).view(np.int64) & (BRANCHES - 1))
        level -= 1
    return level, level


@inline
def is_excluded_by_group(batch: Batch, query: int, branch: int) -> bool:
    """Return whether the group filter excludes all rows of `branch` for `query`."""
    if not batch.group_boxes.size:
        return False
    group, offset = batch.row_filter.query_groups[query], 2 * branch - branch % BRANCHES
    low, high = batch.group_boxes[offset], batch.group_boxes[offset + BRANCHES]
    return bool(group < low or group > high if batch.row_filter.same_group else low == group and high == group)
