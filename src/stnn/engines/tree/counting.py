"""Counting the rows within each query's radius, without storing them."""

import functools
from collections.abc import Callable

from stnn.core.results import Array
from stnn.engines.tree.gauge import ScoreBounds, inner_score, outer_score
from stnn.engines.tree.nodes import BRANCHES, CHILD, START, STOP, Tree
from stnn.engines.tree.scores import NORMS, POINTS_PER_VECTOR, Combine, Term, compute_max_scores, score_points
from stnn.engines.tree.traversal import (
    Batch,
    Traversal,
    Workspace,
    is_excluded_by_group,
    load_query,
    pop_branch,
    push_node,
    start_traversal,
)
from stnn.filters import accepts
from stnn.kernels.compiler.direct import bypass_dispatch
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.simd.hints import optimize_for_size
from stnn.kernels.simd.lanes import bitmask, count_trailing_zeros
from stnn.kernels.simd.memory import pointer
from stnn.kernels.simd.ranks import popcount
from stnn.metrics.base import Space
from stnn.metrics.dense import compute_row_distances


@inline
def _is_within(
    score_bounds: ScoreBounds, batch: Batch, traversal: Traversal, query: int, rows: Array, position: int
) -> bool:
    values = pointer(batch.queries, query * score_bounds.measure.width)
    compute_row_distances(score_bounds.measure, pointer(rows, position), 1, values, traversal.scratch, False)
    return bool(traversal.scratch[0] <= batch.radii[query])


@inline
def _count_rows(
    term: Term, combine: Combine, tree: Tree, score_bounds: ScoreBounds, batch: Batch, traversal: Traversal, query: int
) -> tuple[int, int]:
    """Return the number of rows within the radius, and the number of points scored."""
    row_filter, radius = batch.row_filter, batch.radii[query]
    inner, outer = inner_score(score_bounds, radius), outer_score(score_bounds, radius, traversal.scratch)
    # Without a per-row filter, rows known to be inside are counted in bulk, and the query's own row is subtracted.
    bulk = row_filter.allowed.size + row_filter.query_groups.size == 0
    inside = pointer(traversal.taken_branches, tree.height)  # per level, a bit for each branch that lies wholly inside
    count, scored, level, branch, child = 0, 0, -1, 0, len(tree.boxes) - 1
    while True:
        if child >= 0:
            level += 1
            push_node(term, combine, traversal, level, child, branch)
            inside[level] = bitmask(compute_max_scores(term, combine, traversal.probe, child) <= inner) if bulk else 0
        level, branch = pop_branch(traversal, level, outer)
        if level < 0:
            break
        start, stop, child = tree.branches[branch, START], tree.branches[branch, STOP], tree.branches[branch, CHILD]
        if inside[level] >> (branch % BRANCHES) & 1:
            count, child = count + stop - start, -1
        elif is_excluded_by_group(batch, query, branch):
            child = -1
        elif child < 0:
            scored += stop - start
            while start < stop:
                scores = score_points(term, combine, traversal.probe, start)
                valid = (1 << min(POINTS_PER_VECTOR, stop - start)) - 1
                certain, uncertain = bitmask(scores <= inner) & valid, bitmask(scores <= outer) & valid
                if bulk:
                    count, uncertain = count + popcount(certain), uncertain & ~certain
                while uncertain:
                    offset = count_trailing_zeros(uncertain)
                    uncertain &= uncertain - 1
                    if bulk or accepts(row_filter, query, tree.rows[start + offset]):
                        count += certain >> offset & 1 or _is_within(
                            score_bounds, batch, traversal, query, tree.rows, start + offset
                        )
                start += POINTS_PER_VECTOR
    if bulk and row_filter.own_rows.size and 0 <= row_filter.own_rows[query] < tree.rows.size:
        count -= _is_within(score_bounds, batch, traversal, query, row_filter.own_rows, query)
    return count, scored


@functools.cache
def get_count_kernel(space: Space) -> Callable[..., tuple[int, int, int, int]]:
    term, combine = NORMS[space]

    def count(
        tree: Tree, score_bounds: ScoreBounds, batch: Batch, counts: Array, workspace: Workspace, budget: int
    ) -> tuple[int, int, int, int]:
        """Stops and returns like the kernel of `get_nearest_kernel`."""
        optimize_for_size()
        traversal, _ = start_traversal(tree, workspace)
        position = total_scored = 0
        while position < batch.order.size and total_scored < budget:
            query = load_query(score_bounds, batch, position, traversal.probe)
            counts[query], scored = _count_rows(term, combine, tree, score_bounds, batch, traversal, query)
            position, total_scored = position + 1, total_scored + scored
        return position, total_scored, 0, 1

    count.__qualname__ = f"count_{space.name}"
    return bypass_dispatch(kernel(count))
