import numpy as np
import pytest
import torch

import stnn
from stnn.engines.gpu import hardware, hilbert, tree
from tests.gpu.samples import create_normal
from tests.metric_reference import CASES, Case
from tests.reference import assert_nearest, assert_same_bits, assert_within, distance_matrix, hard_inputs

HARD = hard_inputs(n=200, p=3, m=3)
UNBOUNDED = ("inner_product", "canberra", "braycurtis", "hamming")


def create_tree(X, **options):
    return stnn.Index(X, device="cuda", algorithm="kd_tree", **options)


@pytest.mark.parametrize(("width", "side"), [(1, 64), (2, 16), (3, 8), (5, 4), (8, 2)])
def test_consecutive_keys_are_adjacent_cells(width, side):
    gpu = hardware.find_hardware("cuda")
    cells = np.indices([side] * width).reshape(width, -1).T.copy()
    points, grid = (
        torch.tensor(each, device=gpu.device) for each in (cells + 0.5, np.r_[[side / 2] * width, 1 / side])
    )
    order = hilbert.compute_keys(points, grid, gpu.shapes.elementwise).argsort().cpu()
    assert (np.abs(np.diff(cells[order], axis=0)).sum(axis=1) == 1).all()


@pytest.mark.parametrize("name", HARD)
def test_hard_inputs_match_the_reference(name):
    X, Q = HARD[name]
    assert_nearest(create_tree(X).search(Q, 5), distance_matrix(X, Q), 5)


@pytest.mark.parametrize("case", [case for case in CASES if case.metric not in UNBOUNDED], ids=str)
def test_the_tree_has_the_bits_of_the_scan(case):
    X, Q = case.rows(130, 3), case.rows(2, 3, seed=1)
    options = case.options(X.shape[1])
    found = create_tree(X, **options).search(Q, 3)
    assert_nearest(found, case.matrix(X, Q), 3, atol=case.atol)
    assert_same_bits(found, stnn.search(X, Q, 3, device="cuda", algorithm="brute", **options))


@pytest.mark.parametrize(("row_count", "width", "k"), [(1, 1, 1), (32, 2, 32), (33, 8, 33), (1025, 2, 70)])
def test_sizes_around_the_nodes(row_count, width, k):
    X, Q = (rows.round() for rows in create_normal(row_count, 2, width))
    assert_nearest(create_tree(X).search(Q, k), distance_matrix(X, Q), k)


@pytest.mark.parametrize("scale", [1, 1e-300, 1e300])
def test_a_million_points_leave_nearly_every_pair_unscored(scale):
    row_count = 1_000_000 if torch.cuda.is_available() or scale == 1 else 100_000
    points = np.random.default_rng(0).random((row_count + 3, 3)) * scale
    X, Q = points[3:], points[:3]
    index = stnn.Index(X, device="cuda")
    assert_nearest(index.search(Q, 10), distance_matrix(X, Q), 10)
    stats = index.explain(Q, 10)
    assert stats.engine == "gpu tree"
    assert stats.details["rows_scored"] < 500


def test_duplicates_are_not_all_visited():
    index = create_tree(np.ones((3000, 2)))
    assert index.search([1, 1], 3).indices.tolist() == [[0, 1, 2]]
    assert index.explain([1, 1], 3).verified == 32


@pytest.mark.parametrize("dtype", [bool, np.uint16, np.int64, np.float16])
def test_rows_keep_their_type(dtype):
    X, Q = ((np.abs(rows) * 3).round().astype(dtype) for rows in create_normal(100, 2, 3))
    assert_nearest(create_tree(X).search(Q, 3), distance_matrix(X, Q), 3)


def test_a_self_search_in_sorted_batches(monkeypatch, on_device):
    monkeypatch.setattr(tree, "_MIN_SORTED_QUERIES", 2)
    monkeypatch.setattr(tree, "_MAX_BATCH", 15)
    X = np.repeat(create_normal(20, 0, 2)[0], 2, axis=0)
    found = stnn.search(on_device(X), k=2, algorithm="kd_tree")
    assert_nearest([each.cpu().numpy() for each in found], distance_matrix(X), 2)


@pytest.mark.parametrize("match", ["same", "other"])
def test_filters_and_radii(monkeypatch, match):
    monkeypatch.setattr(tree, "MAX_PAIRS", 20)
    (X, Q), rng = create_normal(200, 4, 2), np.random.default_rng(1)
    allowed, groups, query_groups = rng.random(200) < 0.5, rng.integers(0, 3, 200), np.arange(4)
    index, matrix, limits = (
        create_tree(X, metric="manhattan", groups=groups),
        Case("manhattan").matrix(X, Q),
        [1, 9] * 2,
    )
    matrix[~allowed | ((groups == query_groups[:, None]) != (match == "same"))] = np.nan
    filters = {"where": allowed, "query_groups": query_groups, "match": match}
    assert_within(index.search_radius(Q, limits, **filters), matrix, limits)
    matrix[matrix > np.array(limits)[:, None]] = np.nan
    assert_nearest(index.search(Q, 8, max_distance=limits, **filters), matrix, 8)


def test_a_radius_at_the_kth_distance_finds_that_row():
    X, Q = create_normal(300, 3, 3)
    index = create_tree(X)
    found = index.search(Q, 4)
    assert_same_bits(index.search_radius(Q, found.distances[:, -1])[1:], (found[1].ravel(), found[0].ravel()))
    assert index.search_radius(X[:1], -0.0).indices.tolist() == [0]


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_device_results_beyond_float64_are_refused(on_device, algorithm, scale):
    X, Q = (on_device(rows * np.float64(scale)) for rows in create_normal(40, 2, 2))
    with pytest.raises(ValueError, match="float64"):
        stnn.search(X, Q, 1, metric="sqeuclidean", algorithm=algorithm)
