"""Driving an engine directly, or an index with a given plan, whatever the planner would choose."""

import numpy as np

from stnn.engines.base import BuildArguments, Request, SearchStats
from stnn.engines.brute import ExactScan
from stnn.engines.specs import EngineSpec
from stnn.filters import Filter
from stnn.metrics.table import fit_metric
from stnn.modes import RADIUS, TopK
from stnn.planner.screens import choose_screen


def source_of(X, metric, p=None, metric_params=None, *, threads=2, queries=1000, k=10, **spec_options):
    X = np.ascontiguousarray(X) if isinstance(X, np.ndarray) else X
    metric = fit_metric(metric, p, metric_params, X)
    screen = choose_screen(X, metric) if isinstance(X, np.ndarray) else None
    return BuildArguments(X, metric, threads, queries, k, {}, EngineSpec(**{"screen": screen} | spec_options))


def request_of(Q, limits=np.inf, row_filter=None, *, threads=2, stats=None):
    limits = np.array(np.broadcast_to(limits, Q.shape[0]), np.float64)
    return Request(Q, limits, row_filter or Filter(), threads, stats or SearchStats())


def nearest(engine, request, k):
    return engine.search(request._replace(mode=TopK(k)), TopK(k).allocate_result(len(request.limits)))


def within(engine, request):
    return engine.search(request._replace(mode=RADIUS), None)


def search_with_plan(index, plan_options, Q, k=RADIUS, limit=None, where=None, query_groups=None, match=None):
    """`Index.search`, or without `k` `Index.search_radius`, with the choices that `plan_options` fixes."""
    search = index._create_search(Q, k, limit, where, query_groups, match)
    search.plan_options = plan_options
    return search.run(0, search.count, SearchStats())


def all_distances(X, Q, metric, p=None, metric_params=None):
    """The exact function on every pair, as a (queries, rows) matrix."""
    X, Q = np.asarray(X, np.float64), np.asarray(Q, np.float64)
    distances, indices = nearest(ExactScan(source_of(X, metric, p, metric_params)), request_of(Q), len(X))
    return np.take_along_axis(distances, np.argsort(indices, axis=1), axis=1)
