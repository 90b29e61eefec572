"""The KD-tree as an engine."""

import functools
from typing import Any

import numpy as np

from stnn.core.results import Array, Hits
from stnn.engines.base import BuildArguments, OperationCounts, Request, SearchStats, TooManyHitsError
from stnn.engines.tree.counting import get_count_kernel
from stnn.engines.tree.filtering import build_filtered_tree
from stnn.engines.tree.gauge import ScoreBounds
from stnn.engines.tree.jobs import Job, run_jobs
from stnn.engines.tree.nearest import create_output, get_nearest_kernel
from stnn.engines.tree.nodes import Tree, build_tree
from stnn.engines.tree.points import POINTS_PER_STEP, Embedding
from stnn.engines.tree.shells import count_by_shells
from stnn.engines.tree.split import MIN_LEAF_SIZE
from stnn.kernels.arrays import as_read_only
from stnn.metrics.summation import RUN
from stnn.modes import RADIUS, Result

# So few queries need no sorting and no division into jobs.
_MAX_UNPREPARED_QUERIES = 64
_NO_INDICES, _NO_DISTANCES = np.empty(0, np.int64), np.empty(0)


class KdTree:
    """Serves rows of low intrinsic dimension, whatever their number of columns."""

    def __init__(self, source: BuildArguments, structure: Any = None) -> None:
        rows, metric, geometry = source.rows, source.metric, source.metric.geometry
        assert geometry is not None
        self._source, self._space, self._search_kernel = source, geometry.space, get_nearest_kernel(geometry.space)
        default_leaf_size = POINTS_PER_STEP if (geometry.point_width or rows.shape[1]) <= RUN else 2 * POINTS_PER_STEP
        self._leaf_size = int(max(min(source.params.get("leaf_size", default_leaf_size), len(rows)), MIN_LEAF_SIZE))
        if structure is None:
            self._embedding = Embedding(geometry, metric.params).fit_scale(rows)
            self.structure = build_tree(rows, self._embedding, self._leaf_size, source.threads)
        else:
            *arrays, height, scale = structure
            self._embedding = Embedding(geometry, metric.params, float(scale))
            self.structure = Tree._make((*map(as_read_only, arrays), int(height), float(scale)))
        self._score_bounds = ScoreBounds.of(metric, rows, self._embedding)

    def search(self, request: Request, out: Result) -> Result:
        count, row_filter, k = len(request.limits), request.row_filter, request.mode.k
        if row_filter.allowed.size or count > (1 if row_filter.query_groups.size else _MAX_UNPREPARED_QUERIES):
            return self._run_jobs(functools.partial(self._search_job, stats=request.stats), request, out)
        job = Job.from_request(self.structure, self._score_bounds, request)
        if k and count == 1:
            job.call(
                self._search_kernel, create_output(out.distances, out.indices, k), job.get_workspace(k), request.stats
            )
            return out
        return self._search_job(job, out, request.threads if count > 1 else 1, request.stats)

    def count_operations(self, request: Request) -> OperationCounts:
        """Measure the work of a few queries. A radius search only counts its hits."""
        job = Job.from_request(self.structure, self._score_bounds, request)
        stats = SearchStats()
        count = len(request.limits)
        if result_count := request.mode.k:
            self._search_job(job, request.mode.allocate_result(count), request.threads, stats)
        else:
            result_count = int(self._count_job(job, request.threads, stats).sum()) // count
        return OperationCounts(stats.totals["scored"] / count, stats.totals["verified"] / count, result_count)

    def count_hits(self, request: Request, *, by_shells: bool) -> Array:
        """Count the accepted rows within each query's limit. `by_shells` suits rows that the boxes cannot prune."""
        if by_shells:
            return count_by_shells(self._source.rows, self._score_bounds, self._space, request)
        counts = []

        def count_job(job: Job, out: None, threads: int) -> Hits:
            counts.append(self._count_job(job, threads))  # The jobs of a radius search run in order.
            return Hits(np.zeros(1, np.int64), _NO_INDICES, _NO_DISTANCES)

        self._run_jobs(count_job, request._replace(mode=RADIUS), None)
        return np.concatenate(counts)

    def _run_jobs(self, task: Any, request: Request, out: Result) -> Result:
        rows, embedding = self._source.rows, self._embedding
        tree = build_filtered_tree(self.structure, rows, embedding, self._leaf_size, request)
        return run_jobs(task, tree, self._score_bounds, rows, embedding, request, out)

    def _count_job(self, job: Job, threads: int, stats: SearchStats | None = None) -> Array:
        counts = np.empty(len(job.batch.radii), np.int64)
        job.run(get_count_kernel(self._space), counts, 0, stats, threads)
        return counts

    def _search_job(self, job: Job, out: Result, threads: int, stats: SearchStats) -> Result:
        if out:
            k = out.indices.shape[1]
            job.run(self._search_kernel, create_output(out.distances, out.indices, k), k, stats, threads)
            return out
        # Counting first lets hits be written in place, and detects a result that is too large before storing it.
        counts = self._count_job(job, threads)
        indptr = np.zeros(len(counts) + 1, np.int64)
        np.add.accumulate(counts, out=indptr[1:])
        stats.add_hits(total := indptr.item(-1))
        if total > self._source.spec.max_hits_per_query * len(counts):
            stats.add_hits(-total)  # The exact scan counts them again.
            raise TooManyHitsError
        hits = Hits(indptr, np.empty(total, np.int64), np.empty(total))
        hit_output = create_output(hits.distances[None], hits.indices[None], 0, indptr)
        job.run(self._search_kernel, hit_output, counts.item(counts.argmax()), stats, threads)
        return hits
