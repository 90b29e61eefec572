import numpy as np
import pytest
import torch
from scipy import sparse

import stnn
from stnn.engines.gpu import driver, hardware, layouts, merging, rounds, scan, screen, thresholds, tiles
from tests.gpu.samples import create_normal
from tests.metric_reference import Case
from tests.reference import assert_nearest, assert_same_bits, assert_within, distance_matrix, hard_inputs

HARD = hard_inputs(n=600, m=8)


def gpu_index(X, **options):
    return stnn.Index(X, device="cuda", **options)


@pytest.mark.parametrize("name", HARD)
def test_hard_inputs_match_the_reference(name):
    X, Q = HARD[name]
    assert_nearest(gpu_index(X).search(Q, 5), distance_matrix(X, Q), 5)


@pytest.mark.parametrize(
    ("metric", "name"),
    [
        ("cosine", "near duplicates"),
        ("cosine", "zero rows"),
        ("correlation", "float32 at an offset"),
        ("inner_product", "one huge outlier"),
        ("inner_product", "zero rows"),
        ("manhattan", "integer grid"),
    ],
)
def test_hard_inputs_match_the_reference_under_other_metrics(metric, name):
    X, Q = HARD[name]
    assert_nearest(gpu_index(X, metric=metric).search(Q, 5), Case(metric).matrix(X, Q), 5, rtol=1e-7)


@pytest.mark.parametrize(("n", "m", "p", "k"), [(1, 1, 1, 1), (127, 33, 128, 1), (129, 1, 129, 2), (256, 32, 450, 256)])
def test_sizes_around_the_tiles(n, m, p, k):
    X, Q = create_normal(n, m, p)
    assert_nearest(gpu_index(X).search(Q, k), distance_matrix(X, Q), k)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_scale_costs_neither_digits_nor_pruning(scale):
    X, Q = (rows * np.float64(scale) for rows in create_normal(500, 5, 20))
    index = gpu_index(X)
    assert_nearest(index.search(Q, 3), distance_matrix(X, Q), 3)
    assert index.explain(Q, 3).verified < 100


@pytest.mark.parametrize(
    ("metric", "scale"), [("sqeuclidean", 1e200), ("sqeuclidean", 1e-200), ("inner_product", 1e-200)]
)
def test_distances_beyond_float64_are_refused(metric, scale):
    X, Q = (rows * np.float64(scale) for rows in create_normal(100, 2, 20))
    with pytest.raises(ValueError, match="float64"):
        gpu_index(X, metric=metric).search(Q, 1)


@pytest.mark.parametrize("dtype", [bool, np.uint16, np.int64, np.float16, ">f4"])
def test_rows_keep_their_type(dtype):
    X, Q = create_normal(100, 3, 20)
    X = (np.abs(X) * 3).round().astype(dtype)
    assert_nearest(gpu_index(X).search(Q[::-1][:1], 3), distance_matrix(X, Q[-1:]), 3)


@pytest.mark.parametrize("shapes", [hardware.HOPPER, hardware.AMPERE], ids=["hopper", "ampere"])
@pytest.mark.parametrize(("metric", "p"), [("euclidean", 20), ("euclidean", 130), ("manhattan", 3)])
def test_the_block_shapes_of_each_gpu(monkeypatch, shapes, metric, p):
    if torch.cuda.is_available() and shapes is hardware.HOPPER and torch.cuda.get_device_capability()[0] != 9:
        pytest.skip("Hopper's tiles may not fit in this GPU")
    monkeypatch.setattr(driver, "find_hardware", lambda name: hardware.find_hardware(name)._replace(shapes=shapes))
    X, Q = create_normal(200, 3, p)
    assert_nearest(gpu_index(X, metric=metric).search(Q, 2), Case(metric).matrix(X, Q), 2)


@pytest.mark.parametrize(("metric", "p"), [("euclidean", 20), ("cosine", 130), ("inner_product", 20)])
def test_the_screen_rules_out_nearly_every_row(metric, p):
    X, Q = create_normal(2100, 4, p)
    stats = gpu_index(X, metric=metric).explain(Q, 5)
    assert stats.rounds == 1
    assert stats.verified < 80


def compute_without_errors(queries, *arguments):
    codes = queries.codes._replace(lost=queries.codes.lost * 0)
    return thresholds.compute_thresholds(queries._replace(codes=codes), *arguments)


@pytest.mark.parametrize("p", [4, 130])
def test_a_smaller_bound_loses_rows(monkeypatch, p):
    X, Q = create_normal(60, 30, p)
    X = np.repeat(X[:1], 128, axis=0)
    radii = distance_matrix(X, Q)[:, 0] * (1 + 1e-12)
    assert len(gpu_index(X).search_radius(Q, radii).indices) == 128 * 30
    monkeypatch.setattr(screen.bound, "bound_code_error", lambda lost, length: lost * 0)
    monkeypatch.setattr(screen, "compute_thresholds", compute_without_errors)
    assert len(gpu_index(X).search_radius(Q, radii).indices) < 128 * 30


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_missed_radius_goes_round_again(monkeypatch, metric):
    X, Q = create_normal(400, 9, 20)
    index = gpu_index(X, metric=metric)
    expected = index.search(Q, 6)
    monkeypatch.setattr(layouts, "sample_rank", lambda k, share, rate: 1)
    index = gpu_index(X, metric=metric)
    assert_same_bits(index.search(Q, 6), expected)
    assert index.explain(Q, 6).rounds == 2
    monkeypatch.setattr(rounds.Round, "sample_radii", lambda self, k: torch.zeros_like(self.batch.limits))
    assert_same_bits(index.search(Q, 6), expected)


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
@pytest.mark.parametrize("bound", ["LIST_ENTRIES", "CANDIDATE_SLOTS"])
def test_full_lists_lose_no_row(monkeypatch, metric, bound):
    X, Q = (rows.round() for rows in create_normal(380, 3, 3))
    index, matrix = gpu_index(X, metric=metric), Case(metric).matrix(X, Q)
    monkeypatch.setattr(rounds, bound, 8)
    monkeypatch.setattr(scan.ScanSearcher, "_fit_batch", lambda *_: 2)
    monkeypatch.setattr(tiles, "_VALUES_PER_LAUNCH", 128 * 3)
    for module in (merging, driver):
        monkeypatch.setattr(module, "MAX_PAIRS", 300)
    monkeypatch.setattr(rounds.Round, "_count_splits", lambda self, count, least=1: 2)
    assert index.explain(Q, 6).rounds > 1
    assert_nearest(index.search(Q, 6), matrix, 6)
    assert_within(index.search_radius(Q, 1), matrix, 1)


def test_queries_that_crowd_the_screen_go_to_the_tile_kernel(monkeypatch):
    X, Q = hard_inputs(n=1600, m=6)["two tight clusters"]
    monkeypatch.setattr(rounds, "CANDIDATE_SLOTS", 6 * 200)
    index, matrix = gpu_index(X), distance_matrix(X, Q)
    found = index.search(Q, 3)
    assert_nearest(found, matrix, 3)
    assert_same_bits((index.search_radius(Q, found.distances[:, -1]).distances,), (found.distances.ravel(),))
    stats = index.explain(Q, 3)
    assert stats.rounds == 2
    assert stats.verified < 300


def test_the_rows_themselves_leave_each_out_by_number():
    X = np.repeat(create_normal(20, 0, 20)[0], 3, axis=0)
    found = gpu_index(X).search(k=3)
    assert_nearest(found, distance_matrix(X), 3)
    assert (found.distances[:, :2] == 0).all()
    assert (found.indices[::3, :2] == np.arange(60).reshape(20, 3)[:, 1:]).all()


def test_a_result_is_a_prefix_of_a_longer_one():
    X, Q = HARD["12 copies"]
    index = gpu_index(X, metric="cosine")
    assert_same_bits(index.search(Q[3:], 7), (each[3:, :7] for each in index.search(Q, 100)))


@pytest.mark.parametrize(
    ("metric", "p", "match"),
    [("euclidean", 20, None), ("euclidean", 20, "other"), ("euclidean", 130, "same"), ("manhattan", 3, "same")],
)
def test_filters(metric, p, match):
    (X, Q), rng = create_normal(300, 8, p), np.random.default_rng(1)
    allowed, groups, query_groups = rng.random(300) < 0.5, rng.integers(0, 3, 300) << 40, np.arange(8) % 4 << 40
    matrix = Case(metric).matrix(X, Q)
    limit = np.quantile(matrix, 0.02, axis=1) + [0, 100] * 4
    matrix[~allowed | (matrix > limit[:, None])] = np.nan
    filters = {"where": allowed}
    if match:
        matrix[(groups == query_groups[:, None]) != (match == "same")] = np.nan
        filters |= {"query_groups": query_groups, "match": match}
    assert_nearest(gpu_index(X, metric=metric, groups=groups).search(Q, 4, max_distance=limit, **filters), matrix, 4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rows_beyond_the_memory_stream_through(monkeypatch, form):
    X = create_normal(300, 0, 4)[0].round()
    loads, load = [], driver.Driver._load
    monkeypatch.setattr(driver.Driver, "_load", lambda self, piece: loads.append(piece) or load(self, piece))
    index, matrix = gpu_index(form(X), algo_params={"device_bytes": 20_000}), distance_matrix(X)[:20]
    assert_nearest(next(index.search_batches(k=4, batch_size=20))[1], matrix, 4)
    assert len(loads) == 3
    allowed = np.arange(300) % 3 > 0
    matrix = np.where(allowed, distance_matrix(X, X[:5]), np.nan)
    assert_within(index.search_radius(X[:5], 1, where=allowed), matrix, 1)


def test_a_radius_that_holds_nothing():
    X, Q = create_normal(100, 3, 20)
    hits = gpu_index(X).search_radius(Q, [-1, 0, 0.1])
    assert hits.indptr.tolist() == [0] * 4
    assert (hits.indices.dtype, hits.distances.dtype, len(hits.indices)) == (np.int64, np.float64, 0)


def test_ten_million_sparse_columns_cost_only_their_values():
    X = (create_normal(60, 0, 6)[0] > 0.5).astype(np.float32)
    narrow = sparse.csr_array(X)
    wide = sparse.csr_array((narrow.data, narrow.indices * 10**6, narrow.indptr), (60, 10**7))
    assert_nearest(gpu_index(wide).search(wide[:9], 20), distance_matrix(X, X[:9]), 20)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="too large for the interpreter")
@pytest.mark.parametrize(
    ("metric", "p", "k"),
    [("euclidean", 128, 10), ("cosine", 768, 100), ("inner_product", 450, 15), ("manhattan", 20, 10)],
)
def test_a_job_that_fills_the_gpu(metric, p, k):
    X, Q = create_normal(100_000, 3000, p)
    index = gpu_index(X, metric=metric)
    index.prepare()
    torch.cuda.reset_peak_memory_stats()
    held, found = torch.cuda.memory_allocated(), index.search(Q, k)
    assert torch.cuda.max_memory_allocated() - held < 256 << 20
    rows, queries = (torch.tensor(each, device="cuda").double() for each in (X, Q))
    if metric == "cosine":
        rows, queries = map(torch.nn.functional.normalize, (rows, queries))
    if metric in ("euclidean", "manhattan"):
        matrix = torch.cat([torch.cdist(part, rows, p=1 + (metric == "euclidean")) for part in queries.split(100)])
    else:
        matrix = float(metric == "cosine") - queries @ rows.T
    expected = matrix.topk(k, largest=False)
    np.testing.assert_array_equal(found.indices, expected.indices.cpu())
    np.testing.assert_allclose(found.distances, expected.values.cpu(), rtol=1e-11)


@pytest.mark.parametrize("k", [31, 32, 33, 70, 300])
def test_ties_across_pages_of_results_go_by_row(k):
    X, Q = (rows.round() for rows in create_normal(330, 3, 9))
    assert_nearest(gpu_index(X, metric="sqeuclidean").search(Q, k), distance_matrix(X, Q, "sqeuclidean"), k)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product", "hellinger", "jaccard"])
def test_hashed_sparse_rows_are_screened(metric):
    rng = np.random.default_rng(0)
    columns = rng.integers(10**4, size=(30, 6))[rng.integers(30, size=400)]
    X = np.zeros((400, 10**4))
    np.put_along_axis(X, columns, 1 + rng.random(columns.shape) * (rng.random(columns.shape) < 0.8), axis=1)
    X *= 1 if metric == "hellinger" else rng.choice([-1, 1], 10**4)
    index, queries = gpu_index(sparse.csr_array(X), metric=metric), sparse.csr_array(X[:3])
    assert_nearest(index.search(queries, 2), Case(metric).matrix(X, X[:3]), 2, atol=1e-15)
    assert index.explain(queries, 2).verified < 100


@pytest.mark.parametrize(("metric", "scale"), [("euclidean", 1e300), ("euclidean", 1e-300), ("cosine", 1e-320)])
def test_hashing_loses_no_row_at_extreme_scales(metric, scale):
    X = sparse.random_array((150, 2000), density=0.01, rng=0, format="csr") * scale
    expected = stnn.search(X, X[:3], 2, metric=metric)
    found = gpu_index(X, metric=metric).search(X[:3], 2)
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_allclose(found.distances, expected.distances, rtol=1e-12)


def test_a_filter_that_leaves_few_rows_needs_one_round():
    X, Q = create_normal(1200, 3, 20)
    allowed = np.arange(1200) % 300 == 0
    index = gpu_index(X)
    assert_nearest(index.search(Q, 5, where=allowed), np.where(allowed, distance_matrix(X, Q), np.nan), 5)
    assert index.explain(Q, 5, where=allowed).rounds == 1
