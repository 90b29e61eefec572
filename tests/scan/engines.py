"""Short forms of `tests.engines` for the two scans."""

from tests import engines


def build(kind, X, metric="euclidean", *, k=5, queries=100, **spec_options):
    return kind(engines.source_of(X, metric, queries=queries, k=k, **spec_options))


def nearest(engine, Q, k, **options):
    return engines.nearest(engine, engines.request_of(Q, **options), k)


def within(engine, Q, radius, **options):
    return engines.within(engine, engines.request_of(Q, radius, **options))
