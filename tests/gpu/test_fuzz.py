"""Random configurations against the CPU. A GPU takes more and larger ones than the interpreter."""

import numpy as np
import pytest
import torch
from scipy import sparse

import stnn
from stnn.engines.gpu import planning, rounds
from tests.gpu.samples import create_clusters
from tests.reference import hard_inputs

ON_GPU = torch.cuda.is_available()
# Few widths and metrics, since each pair of them compiles.
SHAPES = [("euclidean", 3), ("euclidean", 20), ("cosine", 3), ("cosine", 150), ("inner_product", 20), ("manhattan", 20)]


@pytest.mark.parametrize("seed", range(240 if ON_GPU else 6))
def test_random_configuration_matches_the_cpu(seed, monkeypatch):
    rng, (metric, width) = np.random.default_rng(seed), SHAPES[seed % len(SHAPES)]
    row_count, query_count = (
        rng.choice([50, 700, 4200, 20_000 if ON_GPU else 300]),
        rng.integers(1, 300 if ON_GPU else 5),
    )
    inputs = [np.vstack(each).astype(float) for each in hard_inputs(row_count, width, query_count, seed).values()]
    inputs += [
        create_clusters(row_count + query_count, width, 10 ** rng.uniform(-3, 0), rank) for rank in (None, 2) * 3
    ]
    X, Q = np.split(inputs[rng.integers(len(inputs))], [row_count])
    if rng.random() < 0.15:
        X, Q = (sparse.csr_array(each * (rng.random(each.shape) < 0.3)) for each in (X, Q))
    if rng.random() < 0.5:
        monkeypatch.setattr(planning, "SECONDS_PER_CODE_PRODUCT", 1e-6)
    if rng.random() < 0.3:
        monkeypatch.setattr(rounds, rng.choice(["CANDIDATE_SLOTS", "LIST_ENTRIES"]), 300 * int(query_count))
    k, groups = min(row_count, rng.choice([1, 5, 40, 300])), rng.integers(4, size=row_count)
    filters = [
        {},
        {"where": rng.random(row_count) < rng.choice([0.01, 0.5])},
        {"query_groups": rng.integers(5, size=query_count), "match": str(rng.choice(["same", "other"]))},
    ][rng.integers(3)]

    index = stnn.Index(X, metric, groups=groups, device="cuda")
    found, expected = index.search(Q, k, **filters), stnn.search(X, Q, k, metric=metric, groups=groups, **filters)
    # Products and cosines cancel, so they agree to a share of their terms.
    terms = {"inner_product": float(abs(X).max()) * float(abs(Q).max()) * width, "cosine": 1e-3}.get(metric, 0)
    np.testing.assert_allclose(found.distances, expected.distances, rtol=1e-9, atol=1e-12 * terms)
    radii = np.minimum(found.distances[:, -1], np.finfo(float).max)
    hits = index.search_radius(Q, radii, **filters)
    for query, rows in enumerate(found.indices):
        np.testing.assert_array_equal(
            hits.indices[slice(*hits.indptr[query : query + 2])][:k], rows[rows != stnn.NO_ROW]
        )
