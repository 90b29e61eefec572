import pickle

import numpy as np
import pytest
from scipy import sparse

import stnn
from stnn.stnnfr import radius
from stnn.study.samples import sample_uniform_ball
from tests.reference import assert_nearest, assert_same_bits, assert_within, distance_matrix, hard_inputs

HARD = hard_inputs(n=400, p=6, m=20)
RNG = np.random.default_rng(0)
X, Q = sample_uniform_ball(RNG, 600, 4), 1.1 * sample_uniform_ball(RNG, 80, 4)


def create_index(rows=X, metric="euclidean", **params):
    return stnn.Index(rows, metric, algorithm="stnnfr", algo_params=params)


def run_reference_steps(k, rings, taus):
    """Each query's iterations and k', from the paper's steps written out one query at a time."""
    centroid, (n, p) = X.mean(axis=0), X.shape
    r = np.linalg.norm(X - centroid, axis=1).max()
    edges = [] if rings is None else [(g / rings) ** (1 / p) for g in range(1, rings + 1)]
    for query, lengths in zip(Q, distance_matrix(X, Q), strict=True):
        d = np.linalg.norm(query - centroid) / r
        d = next((edge for edge in edges if d <= edge), d)
        for iteration, tau in enumerate(np.linspace(k / n, 1, 10) if taus is None else [*taus, 1], 1):
            if (inside := n if tau == 1 else (lengths <= r * radius(p, d, tau)).sum()) >= k:
                yield iteration, inside
                break


@pytest.mark.parametrize("rings", [1, 5, None])
@pytest.mark.parametrize(("k", "taus"), [(1, None), (60, None), (10, [0.001, 0.01, 0.02])])
def test_iterations_and_k_prime_are_the_papers(k, rings, taus):
    index = create_index(rings=rings, taus=taus)
    iterations, inside = np.array(list(run_reference_steps(k, rings, taus))).T
    explanation = index.explain(Q, k)
    assert (explanation.engine, explanation.rounds) == ("stnnfr", iterations.max())
    assert explanation.rounds > 1
    assert explanation.details["iterations"] == pytest.approx(iterations.mean())
    assert explanation.collected == pytest.approx(inside.mean())
    assert_nearest(index.search(Q, k), distance_matrix(X, Q), k)


@pytest.mark.parametrize("name", HARD)
def test_hard_inputs_are_searched_exactly(name):
    rows, queries = HARD[name]
    index = create_index(rows, rings=3)
    assert_nearest(index.search(queries, 5), distance_matrix(rows, queries), 5)
    assert_nearest(index.search(k=5), distance_matrix(rows), 5)


@pytest.mark.parametrize("scale", [1e-300, 1e-160, 1e160, 1e300])
def test_any_scale_is_searched_exactly(scale):
    assert_nearest(create_index(X * scale).search(Q * scale, 3), distance_matrix(X * scale, Q * scale), 3)


@pytest.mark.parametrize(("n", "p", "k"), [(1, 1, 1), (2, 1, 2), (50, 1, 7), (50, 300, 50)])
def test_the_smallest_and_widest_shapes_work(n, p, k):
    rows, queries = np.split(np.random.default_rng(n).standard_normal((n + 4, p)), [n])
    assert_nearest(create_index(rows).search(queries, k), distance_matrix(rows, queries), k)


@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine", "hellinger", "mahalanobis", "haversine_km"])
def test_metrics_that_reduce_to_euclidean_match_the_scan_and_still_prune(metric):
    rows, queries = (np.abs(each[:, : 2 if metric == "haversine_km" else 4]) for each in (X, Q))
    index = create_index(rows, metric)
    assert_same_bits(index.search(queries, 8), stnn.search(rows, queries, 8, metric=metric, algorithm="brute"))
    assert index.explain(queries, 8).collected < len(rows) / 2


def test_filters_that_leave_too_few_rows_pad_the_result():
    matrix, mask = distance_matrix(X, Q), np.arange(len(X)) % 100 == 0
    assert_nearest(create_index().search(Q, 8, where=mask), np.where(mask, matrix, np.nan), 8)
    assert_nearest(create_index().search(Q, 8, max_distance=0.3), np.where(matrix <= 0.3, matrix, np.nan), 8)


def test_a_radius_search_uses_the_same_tree():
    assert_within(create_index().search_radius(Q, 0.4), distance_matrix(X, Q), 0.4)


def test_an_index_survives_saving_and_pickling(tmp_path):
    index = create_index(rings=None, taus=np.array([0.01, 0.5]))
    result, explanation = index.search(Q, 9), index.explain(Q, 9)
    index.save(tmp_path / "index")
    for copy in (stnn.Index.load(tmp_path / "index"), pickle.loads(pickle.dumps(index))):
        assert_same_bits(copy.search(Q, 9), result)
        assert copy.explain(Q, 9).details == explanation.details


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metric": "manhattan"}, "reduces to Euclidean"),
        ({"metric": "inner_product"}, "reduces to Euclidean"),
        ({"rows": sparse.csr_array(X)}, "dense"),
        ({"rings": 0}, "rings"),
        ({"rings": 2.5}, "rings"),
        *(({"taus": taus}, "taus") for taus in ([], 0.5, [0, 1], [0.5, 0.2], [0.5, 2], [np.nan], ["a"])),
    ],
)
def test_what_the_method_cannot_serve_is_rejected_at_construction(options, cause):
    with pytest.raises(ValueError, match=cause):
        create_index(**options)
