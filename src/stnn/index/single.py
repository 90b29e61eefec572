"""The fast path for one short query without filters. A tree takes microseconds, so the general path would dominate.

Each function returns None for any unusual input, which the general path then searches or rejects.
"""

import functools
import math
from typing import Any

import numpy as np

from stnn.core.results import Array, Hits, Neighbors
from stnn.engines.base import Request, TooManyHitsError
from stnn.engines.specs import KD_TREE
from stnn.execution.building import get_engine
from stnn.execution.out_of_range import check_distance_range
from stnn.execution.reports import NULL_STATS
from stnn.filters import NO_FILTER
from stnn.index.threads import count_threads_for
from stnn.modes import RADIUS, Result, SearchMode, TopK
from stnn.planner.choice import choose_spec
from stnn.segments import Segment
from stnn.validation.values import MAX_EXACT_INTEGER

_MAX_WIDTH = 32
_FLOAT_DTYPES = (np.dtype(np.float64), np.dtype(np.float32))


def _read_query(segments: tuple[Segment, ...], Q: Any) -> Array | None:
    rows, metric = segments[0].rows, segments[0].config.metric
    if type(Q) is not np.ndarray or type(rows) is not np.ndarray or len(segments) > 1 or metric.traits.signed:
        return None
    Q = Q[None] if Q.ndim == 1 else Q
    if Q.shape != (1, rows.shape[1]) or Q.size > _MAX_WIDTH or Q.dtype not in _FLOAT_DTYPES or not Q.flags.aligned:
        return None
    if not math.isfinite(sum(Q.tolist()[0])):
        return None
    if metric.check:
        metric.check(Q, "Q")
    return Q


def _search(segment: Segment, query: Array, mode: SearchMode, limit: float, out: Result, n_jobs: int | None) -> Result:
    if segment.file:
        segment.file.check_unchanged()
    spec = choose_spec(segment, 1, 1, mode.k, n_jobs, segment.config.device)
    threads = 1 if spec.name == KD_TREE else count_threads_for(segment.rows.size, n_jobs)
    request = Request(query, np.array((limit,)), NO_FILTER, threads, NULL_STATS, mode)
    result = get_engine(segment, spec, n_jobs).search(request, out)
    # A tree query ends microseconds after the first check, so a second would only slow it.
    if segment.file and spec.name != KD_TREE:
        segment.file.check_unchanged()
    if result.distances.size and not math.isfinite(result.distances.item(0) + result.distances.item(-1)):
        check_distance_range(result, 0, segment.config.metric)
    return result


_get_top_k = functools.lru_cache(64)(TopK)


def search_single(segments: tuple[Segment, ...], Q: Any, k: Any, n_jobs: int | None) -> Neighbors | None:
    if type(k) is not int or not 0 < k <= segments[0].size or (query := _read_query(segments, Q)) is None:
        return None
    out = Neighbors(np.empty((1, k)), np.empty((1, k), np.int64))
    return _search(segments[0], query, _get_top_k(k), math.inf, out, n_jobs)


def search_single_radius(segments: tuple[Segment, ...], Q: Any, radius: Any, n_jobs: int | None) -> Hits | None:
    if type(radius) not in (float, int, np.float64) or not abs(radius) < MAX_EXACT_INTEGER:
        return None
    if (query := _read_query(segments, Q)) is None:
        return None
    try:
        return _search(segments[0], query, RADIUS, float(radius), None, n_jobs)
    except TooManyHitsError:
        return None
