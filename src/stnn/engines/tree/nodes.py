"""The tree structure: binary splits grouped into nodes of up to eight branches, each with a tight bounding box."""

from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.core.threads import parallel_map, split_evenly
from stnn.engines.tree.points import Embedding, Points
from stnn.engines.tree.split import compute_range, split_points
from stnn.kernels.arrays import aligned_empty, as_read_only
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.simd.hints import optimize_for_size
from stnn.kernels.simd.lanes import load, reduce_max, reduce_min
from stnn.kernels.simd.memory import Pointer, pointer

BRANCHES = 8
# A branch is the range of points START:STOP and a CHILD, which is a node index or one of these leaf types.
START, STOP, CHILD, FIELD_COUNT = range(4)
LEAF = -1
DUPLICATE_ROWS = -2  # identical rows, sorted by index
DUPLICATE_POINTS = -3  # likewise, for different rows with the same point, such as multiples under cosine

_VALUES_PER_CALL = 1 << 24
_MIN_VALUES_PER_THREAD = 1 << 19


class Tree(NamedTuple):
    """Children come before their parents, so the last node is the root. Unused branches are empty leaves."""

    columns: Array  # as in `Points`
    rows: Array
    branches: Array  # (nodes * BRANCHES, FIELD_COUNT)
    boxes: Array  # (nodes, coordinates, low and high, BRANCHES)
    height: int
    scale: float  # of the embedding


@inline
def _create_node(branches: Pointer, node: int, pending: Pointer, first: int, count: int, end: int) -> None:
    """Replace `count` of the `end` pending branches, starting at `first`, by one branch to a new node of them."""
    for branch in range(BRANCHES):
        source = pointer(pending, (first + branch) * FIELD_COUNT)
        target = pointer(branches, (node * BRANCHES + branch) * FIELD_COUNT)
        used = branch < count
        target[START], target[STOP], target[CHILD] = (
            (source[START], source[STOP], source[CHILD]) if used else (0, 0, LEAF)
        )
    pending[first * FIELD_COUNT + STOP], pending[first * FIELD_COUNT + CHILD] = (
        pending[(first + count - 1) * FIELD_COUNT + STOP],
        node,
    )
    for i in range((first + 1) * FIELD_COUNT, (end - count + 1) * FIELD_COUNT):
        pending[i] = pending[i + (count - 1) * FIELD_COUNT]


@kernel
def _group_branches(leaves: Array, split_depths: Array, branches: Array, pending: Array, cell_stack: Array) -> int:
    """Merge cells bottom-up, creating a node from a cell's branches when they and its sibling's exceed BRANCHES.

    Each entry of `cell_stack` is a cell's number of pending branches and the depth of the split after it. Returns the
    number of nodes.
    """
    optimize_for_size()
    node_count = end = top = 0
    for leaf in range(len(leaves)):
        for field in range(FIELD_COUNT):
            pending[end * FIELD_COUNT + field] = leaves[leaf, field]
        end, right = end + 1, 1
        depth = split_depths[leaves[leaf, STOP]] if leaf + 1 < len(leaves) else 0
        while top and cell_stack[top - 1, 1] > depth:
            top -= 1
            left = cell_stack[top, 0]
            while left + right > BRANCHES:
                if left > right:
                    first, count, left = end - right - left, left, 1
                else:
                    first, count, right = end - right, right, 1
                _create_node(pointer(branches, 0), node_count, pointer(pending, 0), first, count, end)
                node_count, end = node_count + 1, end - count + 1
            right += left
        cell_stack[top, 0], cell_stack[top, 1] = right, depth
        top += 1
    _create_node(pointer(branches, 0), node_count, pointer(pending, 0), 0, end, end)
    return node_count + 1


@inline
def _compute_leaf_range(values: Pointer, count: int) -> tuple[float, float]:
    if count >= 8:
        return compute_range(values, count, 8)
    low, high = np.inf, -np.inf
    for i in range(count):
        low, high = min(low, values[i]), max(high, values[i])
    return low, high


@kernel
def _fill_boxes(
    columns: Array, branches: Array, boxes: Array, heights: Array, node_range: tuple[int, int], leaves_only: bool
) -> None:
    """Compute the boxes of the leaves in `node_range`, or else of the inner branches, which requires the former."""
    optimize_for_size()
    width, stride = columns.shape
    for branch in range(node_range[0] * BRANCHES, node_range[1] * BRANCHES):
        start, child, node = branches[branch, START], branches[branch, CHILD], branch // BRANCHES
        if (child < 0) != leaves_only:
            continue
        for axis in range(width):
            if leaves_only:
                low, high = _compute_leaf_range(pointer(columns, axis * stride + start), branches[branch, STOP] - start)
            else:
                corners = pointer(boxes, (child * width + axis) * 2 * BRANCHES)
                low, high = reduce_min(load(corners, 0, BRANCHES)), reduce_max(load(corners, BRANCHES, BRANCHES))
                heights[node] = max(heights[node], heights[child] + 1)
            boxes[node, axis, 0, branch % BRANCHES], boxes[node, axis, 1, branch % BRANCHES] = low, high


@kernel
def _sort_duplicates(leaves: Array, row_indices: Array, row_bytes: Array, row_leaves: Array, cursors: Array) -> None:
    """Sort the rows of each leaf of equal points, and mark it DUPLICATE_POINTS if the bytes of its rows differ."""
    for leaf in range(len(leaves)):
        if leaves[leaf, CHILD] == DUPLICATE_ROWS:
            cursors[leaf] = leaves[leaf, START]
            for i in range(leaves[leaf, START], leaves[leaf, STOP]):
                row_leaves[row_indices[i]] = leaf + 1
    for row in range(row_leaves.size):
        leaf = row_leaves[row] - 1
        if leaf >= 0:
            row_indices[cursors[leaf]] = row
            cursors[leaf] += 1
            differs = False
            for byte in range(row_bytes.shape[1]):
                differs |= row_bytes[row, byte] != row_bytes[row_indices[leaves[leaf, START]], byte]
            if differs:
                leaves[leaf, CHILD] = DUPLICATE_POINTS


def _find_leaves(points: Points, split_depths: Array, leaf_size: int, rows: Array, *, points_are_rows: bool) -> Array:
    """Return one branch per leaf. A leaf larger than `leaf_size` holds only equal points."""
    edges = np.flatnonzero(split_depths > 0)
    leaves = np.empty((len(edges) + 1, FIELD_COUNT), np.int64)
    leaves[0, START], leaves[1:, START], leaves[:-1, STOP], leaves[-1, STOP] = 0, edges, edges, len(split_depths)
    leaves[:, CHILD] = LEAF
    equal = leaves[:, STOP] - leaves[:, START] > leaf_size
    if equal.any():
        leaves[equal, CHILD] = DUPLICATE_ROWS
        row_bytes = as_read_only(np.empty((0, 0), np.uint8) if points_are_rows else rows.view(np.uint8))
        _sort_duplicates(leaves, points.rows, row_bytes, np.zeros(len(rows), np.int64), np.empty(len(leaves), np.int64))
    return leaves


def _link_leaves(leaves: Array, split_depths: Array) -> Array:
    # Every node but the root has more than half of its branches in use.
    branches = np.empty(((len(leaves) // (BRANCHES // 2) + 1) * BRANCHES, FIELD_COUNT), np.int64)
    cell_stack = np.empty((int(split_depths.max()) + 1, 2), np.int64)
    pending = np.empty((len(cell_stack) + 1) * BRANCHES * FIELD_COUNT, np.int64)
    return branches[: _group_branches(leaves, split_depths, branches, pending, cell_stack) * BRANCHES]


def compute_boxes(columns: Array, branches: Array, threads: int) -> tuple[Array, int]:
    """Return the bounding box of each branch, and the height of the tree."""
    node_count = len(branches) // BRANCHES
    boxes, heights = aligned_empty((node_count, len(columns), 2, BRANCHES), np.float64), np.ones(node_count, np.int64)
    threads = max(1, min(threads, columns.size // _MIN_VALUES_PER_THREAD))
    batches = split_evenly(node_count, node_count * _VALUES_PER_CALL // columns.size, threads)
    branches = as_read_only(branches)
    parallel_map(
        lambda span: _fill_boxes(columns, branches, boxes, heights, (span.start, span.stop), True), batches, threads
    )
    _fill_boxes(columns, branches, boxes, heights, (0, node_count), False)
    return boxes, int(heights[-1])


def build_tree(
    rows: Array,
    embedding: Embedding,
    leaf_size: int,
    threads: int,
    row_indices: Array | None = None,
    groups: Array | None = None,
) -> Tree:
    """Build a tree of all rows, or of `row_indices`. With `groups`, split by group before splitting by coordinate."""
    points = embedding.create_points(rows, threads, row_indices, groups)
    split_depths = split_points(points, leaf_size, threads)
    branches = _link_leaves(
        _find_leaves(points, split_depths, leaf_size, rows, points_are_rows=embedding.is_identity), split_depths
    )
    columns = points.columns if groups is None else points.columns[:-1]
    boxes, height = compute_boxes(columns, branches, threads)
    return Tree(
        as_read_only(columns),
        as_read_only(points.rows),
        as_read_only(branches),
        as_read_only(boxes),
        height,
        embedding.scale,
    )
