"""Running a tree kernel on batches of queries: their order, their workspace, and their threads."""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stnn.core.results import WORKING_BYTES, Array
from stnn.core.threads import parallel_map, raise_if_cancelled, split_evenly
from stnn.engines.base import Request, SearchStats
from stnn.engines.schedule import Schedule, limit_threads
from stnn.engines.tree.filtering import NO_GROUP_BOXES, create_group_boxes
from stnn.engines.tree.gauge import BOUNDED, ScoreBounds
from stnn.engines.tree.nearest import get_pair_capacity
from stnn.engines.tree.nodes import BRANCHES, Tree
from stnn.engines.tree.points import Embedding
from stnn.engines.tree.split import split_points
from stnn.engines.tree.traversal import Batch, Workspace
from stnn.filters import Filter
from stnn.kernels.arrays import as_read_only
from stnn.modes import Result

Kernel = Callable[..., tuple[int, int, int, int]]

# Scoring a point is as much work as it has coordinates, plus this.
_POINT_OVERHEAD = 24
# If scores only bound the metric, every scored point may need an exact distance, at many times the cost.
_BOUNDED_METRIC_FACTOR = 8
_WORK_PER_CALL = 1 << 25
_FIRST_CALL_WORK = 1 << 17
_MIN_SECONDS_PER_SPAN = 1.5e-4
_SPANS_PER_THREAD = 6
_MAX_SPAN = 1 << 14
_BYTES_PER_PAIR = 40
_SMALL_K, _SMALL_WALK = 256, 512
# Queries are sorted by a tree of their own, so that each finds the previous one's leaves in cache.
_MIN_SORTED_QUERIES = 1024
_CACHED_VALUES = 1 << 14
_QUERY_LEAF = 32
_IDENTITY_ORDER = as_read_only(np.arange(_MAX_SPAN))
# A job reads the whole tree once, so its minimum size grows with the tree.
_MIN_JOB_SIZE, _VALUES_PER_QUERY = 2048, 16


class _ThreadState(threading.local):
    """Allocating a workspace takes longer than a typical query."""

    def __init__(self) -> None:
        self.workspace = Workspace.allocate(_SMALL_WALK, get_pair_capacity(_SMALL_K))


_thread_state = _ThreadState()


def _as_float64(values: Array) -> Array:
    """Return aligned, writable, C-contiguous float64 values, copied only if necessary."""
    values = np.asarray(values, np.float64, order="C")
    return values if values.flags.carray else values.copy()


class Job(NamedTuple):
    """A batch of queries for a tree."""

    tree: Tree
    score_bounds: ScoreBounds
    batch: Batch

    @classmethod
    def from_request(cls, tree: Tree, score_bounds: ScoreBounds, request: Request) -> "Job":
        queries, limits = _as_float64(request.queries), _as_float64(request.limits)
        return cls(
            tree,
            score_bounds,
            Batch(queries, limits, _IDENTITY_ORDER[: len(limits)], request.row_filter, NO_GROUP_BOXES),
        )

    def select(self, span: slice) -> "Job":
        return Job(self.tree, self.score_bounds, self.batch._replace(order=self.batch.order[span]))

    def get_workspace(self, k: int) -> Workspace:
        """Return a workspace for this thread, for at most `k` results per query."""
        walk = self.tree.height * BRANCHES + len(self.tree.columns)
        return (
            _thread_state.workspace
            if k <= _SMALL_K and walk <= _SMALL_WALK
            else Workspace.allocate(walk, get_pair_capacity(k))
        )

    def call(
        self, kernel: Kernel, out: Any, workspace: Workspace, stats: SearchStats | None, work: int = _WORK_PER_CALL
    ) -> int:
        """Search at least one query, and more until about `work` is done. Return the query count."""
        point = (len(self.tree.columns) + _POINT_OVERHEAD) * (
            _BOUNDED_METRIC_FACTOR if self.score_bounds.relation == BOUNDED else 1
        )
        done, scored, verified, rounds = kernel(*self, out, workspace, work // point + 1)
        if stats is not None:
            stats.add_counts(rounds=rounds, scored=scored, collected=verified, verified=verified)
            stats.update_progress(done)
        return done

    def run(self, kernel: Kernel, out: Any, k: int, stats: SearchStats | None, threads: int) -> None:
        """Search every query, for at most `k` results each. The first few determine the thread count."""

        def run_span(span: slice) -> None:
            rest, workspace = self.select(span), self.get_workspace(k)
            while (done := rest.call(kernel, out, workspace, stats)) < len(rest.batch.order):
                raise_if_cancelled()
                rest = rest.select(slice(done, None))

        if threads == 1:
            return run_span(slice(None))
        started = time.perf_counter()
        first = self.call(kernel, out, self.get_workspace(k), stats, _FIRST_CALL_WORK)
        if remaining_count := len(self.batch.order) - first:
            worthwhile_spans = int((time.perf_counter() - started) * remaining_count / first / _MIN_SECONDS_PER_SPAN)
            threads = max(1, min(_limit_threads(threads, k), worthwhile_spans))
            span_count = min(threads * _SPANS_PER_THREAD, worthwhile_spans // threads * threads) if threads > 1 else 1
            rest = [
                slice(first + span.start, first + span.stop)
                for span in split_evenly(remaining_count, _MAX_SPAN, span_count)
            ]
            parallel_map(run_span, rest, threads)


def _limit_threads(threads: int, k: int) -> int:
    return limit_threads(threads, _BYTES_PER_PAIR * get_pair_capacity(k))


def _sort_queries(queries: Array, tree: Tree, embedding: Embedding, row_filter: Filter, threads: int) -> Array:
    if len(queries) <= _MIN_SORTED_QUERIES or tree.columns.size <= _CACHED_VALUES:
        return (
            _IDENTITY_ORDER[: len(queries)]
            if len(queries) <= len(_IDENTITY_ORDER)
            else as_read_only(np.arange(len(queries)))
        )
    groups = row_filter.query_groups
    grouped = row_filter.same_group and groups.size
    points = embedding.create_points(queries, threads, None, groups if grouped else None)
    split_points(points, _QUERY_LEAF, threads)
    return as_read_only(points.rows)


def run_jobs(
    task: Callable[[Job, Result, int], Result],
    tree: Tree,
    score_bounds: ScoreBounds,
    rows: Array,
    embedding: Embedding,
    request: Request,
    out: Result,
) -> Result:
    """Call `task(job, job_out, threads)` on jobs that fit in the working memory, and join the results."""
    k, count = request.mode.k, len(request.limits)
    groups, threads = create_group_boxes(tree, request), _limit_threads(request.threads, k)
    max_size = WORKING_BYTES // (8 * (rows.shape[1] + len(tree.columns) + 4))
    min_size = max(_MIN_JOB_SIZE, tree.columns.size // _VALUES_PER_QUERY)
    is_self_search = request.queries is rows and count == len(tree.rows) <= max_size
    # A thread with its own job converts and sorts its own queries, and shares no cache line of the results.
    if k and not is_self_search and threads * min_size <= min(count // 2, max_size):
        size = max(min_size, min(count // (threads * _SPANS_PER_THREAD), _MAX_SPAN, max_size // threads))
        schedule, threads = Schedule(split_evenly(count, size, threads), threads), 1
    else:
        schedule = Schedule(split_evenly(count, max_size, 1), 1)

    def run(span: slice, job_out: Result) -> Result:
        part = request if span.stop - span.start == count else request.part(span)
        queries = _as_float64(part.queries)
        order = tree.rows if is_self_search else _sort_queries(queries, tree, embedding, part.row_filter, threads)
        batch = Batch(queries, _as_float64(part.limits), order, part.row_filter, groups)
        return task(Job(tree, score_bounds, batch), job_out, threads)

    return schedule.run_batches(run, request, out)
