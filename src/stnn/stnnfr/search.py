"""The widening search: steps 1 to 8 of the paper's Table 1, as a loop above the executor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stnn.core.results import NO_ROW, WORKING_BYTES, Array, Neighbors
from stnn.core.threads import split_range
from stnn.engines.base import Request, SearchStats
from stnn.metrics.base import Metric
from stnn.stnnfr.ball import Ball, ring_edges
from stnn.stnnfr.options import Options


class WideningSearch:
    """Searches within a radius that would hold a fraction τ of uniform rows, and raises τ where that holds too few."""

    def __init__(
        self,
        metric: Metric,
        params: dict[str, Any],
        ball: Ball,
        row_count: int,
        execute: Callable[[Request, Neighbors], Neighbors],
        count_hits: Callable[[Request], Array],
    ) -> None:
        self._metric, self._options, self._ball, self._row_count = metric, Options.read(params), ball, row_count
        self._execute, self._count_hits = execute, count_hits

    def run(self, request: Request, out: Neighbors) -> Neighbors:
        k, offsets = request.mode.k, self._ball.offsets(self._metric, request.queries, request.threads)
        if self._options.rings is not None:
            offsets = ring_edges(offsets, self._options.rings, len(self._ball.centroid))
        first_tau, *later_taus = self._options.schedule(k, self._row_count)
        pending = np.flatnonzero(self._run_iteration(request, offsets, first_tau, out, 1))
        batch_size = WORKING_BYTES // 4 // (16 * k + 8 * request.queries.shape[1])
        for iteration, tau in enumerate(later_taus, start=2):
            is_pending = np.empty(len(pending), np.bool_)
            for batch in split_range(len(pending), batch_size):
                queries = pending[batch]
                result = Neighbors.empty(len(queries), k)
                is_pending[batch] = self._run_iteration(request.part(queries), offsets[queries], tau, result, iteration)
                out.distances[queries], out.indices[queries] = result
            pending = pending[is_pending]
        return out

    def _run_iteration(self, request: Request, offsets: Array, tau: float, out: Neighbors, iteration: int) -> Array:
        """Keep the k nearest rows within each query's radius for `tau`. Return a mask of those with fewer than k."""
        assert self._metric.traits.from_euclidean is not None
        with np.errstate(over="ignore", under="ignore"):
            radii = self._metric.traits.from_euclidean(self._ball.search_lengths(offsets, tau))
        stats = SearchStats(request.stats.update_progress if iteration == 1 else None)
        bounded = request._replace(limits=np.minimum(radii, request.limits), stats=stats)
        self._execute(bounded, out)
        is_pending = (out.indices[:, -1] == NO_ROW) & (radii < request.limits)
        del stats.totals["collected"]  # STNNfr reports k' under that name.
        request.stats.add_counts(rounds=iteration, iterations=len(is_pending), **stats.totals)
        # The search skips rows beyond its k-th distance so far, so k' needs a traversal of its own.
        if request.stats.explaining:
            request.stats.add_counts(collected=int(self._count_hits(bounded)[~is_pending].sum()))
        return is_pending
