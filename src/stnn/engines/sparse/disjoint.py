"""Finding neighbors among the rows that share no feature with a query, by scanning the ranking."""

import numpy as np

from stnn.engines.sparse.batch import can_win
from stnn.engines.sparse.duplicates import FIRST, DuplicateGroups
from stnn.engines.sparse.structure import Ranking
from stnn.kernels.compiler.jit import inline
from stnn.kernels.selection import Collector
from stnn.kernels.simd.memory import Pointer, pointer
from stnn.metrics.sparse import NO_TERM, disjoint_distance
from stnn.metrics.sparse_forms import Form

# A computed root is monotonic only up to one rounding step.
_ROOT_MARGIN = 1 - 2.0**-48


@inline
def _find_run_end(terms: Pointer, position: int, stop: int) -> int:
    """Return the first index before `stop` whose term differs from that at `position`, by galloping search."""
    term, step = terms[position], 1
    if terms[stop - 1] == term:
        return stop
    while step:
        position, step = (
            (position + step, 2 * step)
            if position + step < stop and terms[position + step] == term
            else (position, step // 2)
        )
    return position + 1


@inline
def find_next_disjoint(
    duplicates: DuplicateGroups,
    ranking: Ranking,
    form: Form,
    collector: Collector,
    query: int,
    term: float,
    position: int,
    stop: int,
) -> tuple[int, float]:
    """Return the next rank whose row can be a neighbor if disjoint, and its distance in that case (NaN if unknown)."""
    while position < stop:
        if term == NO_TERM or ranking.terms[position] == NO_TERM:
            return position, np.nan
        distance = disjoint_distance(form, term, ranking.terms[position])
        if ranking.terms[position] and distance * _ROOT_MARGIN > collector.limits[query]:
            break
        if can_win(collector, query, distance, duplicates.records[ranking.rows[position], FIRST]):
            return position, distance
        position = _find_run_end(pointer(ranking.terms, 0), position, stop)
    return stop, np.nan
