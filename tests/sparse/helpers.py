"""A direct interface to the sparse engine, and numerically difficult inputs."""

import numpy as np
from scipy import sparse

from stnn.core.results import NO_ROW
from stnn.engines.sparse.engine import SparseEngine
from stnn.metrics.sparse_forms import SPARSE_METRICS
from stnn.validation.sparse import to_canonical_csr
from tests.engines import nearest, request_of, source_of, within
from tests.metric_reference import CASES
from tests.reference import assert_same_bits

SPARSE_CASES = [case for case in CASES if case.metric in SPARSE_METRICS]


def get_case(name):
    return next(case for case in SPARSE_CASES if str(case) == name)


class Searcher:
    def __init__(self, case, X, Q, threads=1, scale_overrides=None, **spec_options):
        self.rows, self.queries = (to_canonical_csr(sparse.csr_array(item), "X") for item in (X, Q))
        source = source_of(self.rows, **case.options(X.shape[1]), threads=threads, **spec_options)
        self.engine, self.threads = SparseEngine(source), threads
        if scale_overrides:
            structure = self.engine.structure
            self.engine = SparseEngine(source, structure._replace(scale=structure.scale._replace(**scale_overrides)))

    def _create_request(self, radii, row_filter):
        request = request_of(self.queries, radii, row_filter, threads=self.threads)
        self.stats = request.stats
        return request

    def nearest(self, k, radii=np.inf, row_filter=None):
        return nearest(self.engine, self._create_request(radii, row_filter), k)

    def within(self, radii, row_filter=None):
        return within(self.engine, self._create_request(radii, row_filter))

    def rank_all_rows(self):
        """Search with k = n, where nothing is pruned. Every pruned search must agree with the result."""
        return self.nearest(self.rows.shape[0])

    def assert_matches_full_ranking(self, full_ranking, ks, row_filter=None, accepted=True):
        distances, rows = full_ranking
        accepted = np.take_along_axis(np.broadcast_to(accepted, rows.shape), rows, 1)

        def select_top_k(k, mask):
            indices = np.argsort(~mask, axis=1, kind="stable")[:, :k]
            kept, top_distances, top_rows = (np.take_along_axis(item, indices, 1) for item in (mask, distances, rows))
            return np.where(kept, top_distances, np.inf), np.where(kept, top_rows, NO_ROW)

        for k in ks:
            radii = distances[:, k - 1]
            inside = accepted & (distances <= radii[:, None])
            assert_same_bits(self.nearest(k, row_filter=row_filter), select_top_k(k, accepted))
            assert_same_bits(self.nearest(k + 1, radii, row_filter), select_top_k(k + 1, inside))
            hits = self.within(radii, row_filter)
            assert_same_bits((np.diff(hits.indptr), *hits[1:]), (inside.sum(axis=1), rows[inside], distances[inside]))


def generate_hard_rows(count=330, width=120, seed=0):
    """Return {name: dense rows}. Column densities vary widely, so that every collection strategy is used."""
    rng = np.random.default_rng(seed)
    shape = (count, width)

    def sample_pattern(max_density=0.5):
        present = rng.random(shape) < max_density / (1 + np.arange(width)) ** 0.8 + 0.005
        present[rng.integers(0, count, (3, width)), np.arange(width)] = True
        return present

    def sample_values(max_density=0.5):
        return sample_pattern(max_density) * rng.uniform(0.2, 1, shape)

    def sample_signs():
        return rng.choice([-1.0, 1.0], shape)

    unit, timestamps, outlier, duplicates = sample_values(0.02), sample_values(), sample_values(), sample_values()
    unit /= np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), 1e-9)
    timestamps[:, 3] = 1.7e9 + rng.integers(0, 3, count)
    outlier[[2, count // 2], 1] = 1e45, 1e30
    duplicates[rng.random(count) < 0.5] = duplicates[1]
    duplicates[::5] = 0
    return {
        "text": sample_values(),
        "unit rows with little overlap": unit,
        "binary": sample_pattern() * 1.0,
        "rare binary": sample_pattern(0.02) * 1.0,
        "signed counts": sample_pattern() * rng.integers(1, 4, shape) * sample_signs(),
        "products that cancel": sample_pattern(0.05) * sample_signs(),
        "all negative": -sample_values(),
        "near duplicates": sample_values()[rng.integers(0, 12, count)] * (1 + 1e-7 * rng.standard_normal(shape)),
        "unix time column": timestamps,
        "dense rows with an offset": 1e6 + rng.standard_normal(shape),
        "outliers": outlier,
        "duplicate and empty rows": duplicates,
        "huge": sample_values() * 1e120,
        "tiny": sample_values() * 1e-120,
        "rows of every magnitude": sample_values() * sample_signs() * 10.0 ** rng.integers(-40, 40, (count, 1)),
        "values of every magnitude": sample_values() * 10.0 ** rng.integers(-60, 60, shape),
    }
