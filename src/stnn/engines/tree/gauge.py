"""How scores between points relate to a metric's exact distances."""

from typing import NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.engines.tree.points import Embedding
from stnn.kernels.compiler.jit import inline
from stnn.kernels.simd.memory import Pointer
from stnn.metrics.base import LARGEST_FLOAT, ROUNDING, Metric, Norm, Space
from stnn.metrics.dense import (
    RowRoutine,
    embed_radii,
    embed_rows,
    get_distance_routine,
    get_embedding_routine,
    get_radius_routine,
)

# Covers whatever underflow does to a score.
TINY = 2.0**-1000
_LOOSE_MARGIN = 2.0**-16

# A distance is the score, or its root, to rounding; or else the score only bounds it.
BOUNDED, SCORE, ROOT = range(3)


class ScoreBounds(NamedTuple):
    measure: RowRoutine
    reach: tuple[int, int]
    embed: int  # the routine for float64 queries; 0 if a query is its own point
    scale: float
    squared: bool
    relation: int
    above_rows: int  # the bits that no row number has
    margin: float  # these two are for `estimate_outer_score`
    slack: float

    @classmethod
    def of(cls, metric: Metric, rows: Array, embedding: Embedding) -> "ScoreBounds":
        geometry, params, scale = embedding
        embed = 0 if embedding.is_identity else get_embedding_routine(geometry, params, np.empty((0, 1))).address
        squared, relation = geometry.space is Space.EUCLIDEAN, BOUNDED
        if metric.traits.norm and embedding.is_identity:
            relation = ROOT if squared and metric.traits.norm is Norm.EQUAL else SCORE
        margin, slack = 1 + 8 * ROUNDING, 2 * TINY
        if relation == BOUNDED:
            # A reach allows a fixed length for rounding, which between near-duplicates outweighs any margin.
            min_radius = float(geometry.reach(0.0, params)) * scale
            margin = 1 + _LOOSE_MARGIN
            slack = slack + 2 * (min_radius * min_radius / _LOOSE_MARGIN if squared else min_radius)
        routines = (get_distance_routine(metric, rows), get_radius_routine(geometry, params), embed)
        above_rows = -1 << len(rows).bit_length()
        return cls(*routines, scale, squared, relation, above_rows, margin, slack)


@inline
def embed_query(score_bounds: ScoreBounds, queries: Pointer, number: Pointer, point: Pointer, width: int) -> None:
    """Write the point of query `number[0]`, as `Embedding.transform` would."""
    if score_bounds.embed:
        routine = RowRoutine(score_bounds.embed, queries, score_bounds.measure.width, score_bounds.measure.params)
        embed_rows(routine, number, 1, point, width)
        for axis in range(width):
            point[axis] = min(max(point[axis] * score_bounds.scale, -LARGEST_FLOAT), LARGEST_FLOAT)
    else:
        for axis in range(width):
            point[axis] = queries[number[0] * width + axis]


@inline
def outer_score(score_bounds: ScoreBounds, limit: float, scratch: Pointer) -> float:
    """No row within the radius scores more."""
    if limit == np.inf:
        return limit
    if score_bounds.relation != BOUNDED:
        return max(limit * abs(limit) if score_bounds.relation == ROOT else limit, 0.0) * (1 + 5 * ROUNDING) + TINY
    scratch[0] = limit
    embed_radii(score_bounds.reach, scratch, 1, scratch)
    reach = scratch[0] * score_bounds.scale
    return float((reach * reach if score_bounds.squared else reach) * (1 + 2 * ROUNDING) + TINY)


@inline
def inner_score(score_bounds: ScoreBounds, limit: float) -> float:
    """Every row that scores no more is within the radius."""
    if score_bounds.relation == BOUNDED or limit < 0:
        return -1.0
    return min(limit * limit if score_bounds.relation == ROOT else limit, LARGEST_FLOAT) * (1 - 4 * ROUNDING) - TINY


@inline
def estimate_outer_score(score_bounds: ScoreBounds, score: float) -> float:
    """What `outer_score` very probably stays under, for the distance of a row with this score."""
    return score * score_bounds.margin + score_bounds.slack
