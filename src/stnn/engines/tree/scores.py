"""Scores: distances between points, squared if Euclidean. `term` scores one coordinate, and `combine` merges two."""

from collections.abc import Callable
from typing import NamedTuple

from stnn.engines.tree.nodes import BRANCHES
from stnn.kernels.compiler.jit import inline
from stnn.kernels.simd.lanes import Lanes, load, maximum, minimum, splat
from stnn.kernels.simd.memory import Pointer, pointer
from stnn.metrics.base import Space
from stnn.metrics.summation import RUN

type Term = Callable[[Lanes], Lanes]
type Combine = Callable[[Lanes, Lanes], Lanes]

# Points scored by one call.
POINTS_PER_VECTOR = 16


class Probe(NamedTuple):
    """A query's point, and pointers to the tree's points and boxes."""

    point: Pointer
    width: int
    columns: Pointer
    stride: int
    boxes: Pointer


@inline
def _square(differences: Lanes) -> Lanes:
    return differences * differences


@inline
def _absolute(differences: Lanes) -> Lanes:
    return abs(differences)


@inline
def _add(left: Lanes, right: Lanes) -> Lanes:
    return left + right


@inline
def _maximum(left: Lanes, right: Lanes) -> Lanes:
    return maximum(left, right)


NORMS: dict[Space, tuple[Term, Combine]] = {
    Space.EUCLIDEAN: (_square, _add),
    Space.MANHATTAN: (_absolute, _add),
    Space.CHEBYSHEV: (_absolute, _maximum),
}


@inline
def _compute_terms(term: Term, probe: Probe, start: int, axis: int) -> Lanes:
    return term(load(probe.columns, axis * probe.stride + start, POINTS_PER_VECTOR) - probe.point[axis])


@inline
def _combine_two_terms(term: Term, combine: Combine, probe: Probe, start: int, axis: int) -> Lanes:
    terms = _compute_terms(term, probe, start, axis)
    return combine(terms, _compute_terms(term, probe, start, axis + 4)) if axis + 4 < probe.width else terms


@inline
def _combine_four_terms(term: Term, combine: Combine, probe: Probe, start: int, axis: int) -> Lanes:
    terms = _combine_two_terms(term, combine, probe, start, axis)
    return (
        combine(terms, _combine_two_terms(term, combine, probe, start, axis + 2)) if axis + 2 < probe.width else terms
    )


@inline
def score_points(term: Term, combine: Combine, probe: Probe, start: int) -> Lanes:
    """Score POINTS_PER_VECTOR points. Up to RUN coordinates are added in the same order as in the exact functions."""
    scores = _combine_four_terms(term, combine, probe, start, 0)
    if probe.width > 1:
        scores = combine(scores, _combine_four_terms(term, combine, probe, start, 1))
    for axis in range(RUN, probe.width):
        scores = combine(scores, _compute_terms(term, probe, start, axis))
    return scores


@inline
def compute_min_scores(term: Term, combine: Combine, probe: Probe, node: int) -> Lanes:
    """Return the minimum score within each of a node's boxes."""
    scores, corners = splat(0.0, BRANCHES), pointer(probe.boxes, node * probe.width * 2 * BRANCHES)
    for axis in range(probe.width):
        low, high = load(corners, 2 * BRANCHES * axis, BRANCHES), load(corners, (2 * axis + 1) * BRANCHES, BRANCHES)
        scores = combine(scores, term(minimum(maximum(low, probe.point[axis]), high) - probe.point[axis]))
    return scores


@inline
def compute_max_scores(term: Term, combine: Combine, probe: Probe, node: int) -> Lanes:
    """Return the score of the farthest corner of each of a node's boxes."""
    scores, corners = splat(0.0, BRANCHES), pointer(probe.boxes, node * probe.width * 2 * BRANCHES)
    for axis in range(probe.width):
        low, high = load(corners, 2 * BRANCHES * axis, BRANCHES), load(corners, (2 * axis + 1) * BRANCHES, BRANCHES)
        scores = combine(scores, term(maximum(probe.point[axis] - low, high - probe.point[axis])))
    return scores
