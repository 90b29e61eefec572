import numpy as np
import pytest
import torch
from scipy import sparse

import stnn
from stnn.engines.gpu.hardware import find_hardware
from stnn.engines.gpu.metric_specs import create_gpu_metric
from stnn.engines.gpu.thresholds import compute_reaches
from stnn.metrics.dense import points_of
from stnn.metrics.table import METRIC_NAMES, fit_metric
from tests.metric_reference import CASES
from tests.reference import assert_nearest, assert_within

TRANSFORMED = (
    "cosine",
    "correlation",
    "hellinger",
    "seuclidean",
    "mahalanobis",
    "haversine",
    "haversine_km",
    "jaccard",
)
SPARSE_CASES = [case for case in CASES if case.metric not in ("mahalanobis", "haversine", "haversine_km")]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_dense_rows_match_the_reference(case):
    X = case.rows(120, 11)
    Q = np.vstack([case.rows(6, 11, seed=1), X[[5, 119]]])
    index, matrix = stnn.Index(X, device="cuda", **case.options(X.shape[1])), case.matrix(X, Q)
    found = index.search(Q, 2)
    assert_nearest(found, matrix, 2, atol=case.atol)
    assert_within(index.search_radius(Q, found.distances[:, -1]), matrix, found.distances[:, -1], atol=case.atol)
    if case.metric != "inner_product":
        assert (found.distances[-2:, 0] == 0).all()


@pytest.mark.parametrize("case", SPARSE_CASES, ids=str)
def test_sparse_rows_match_the_reference(case):
    X, Q = case.rows(120, 4, zeros=0.5), case.rows(7, 4, seed=1, zeros=0.5)
    X[3], Q[0], Q[1] = 0, 0, X[8]
    found = stnn.search(sparse.csr_array(X), sparse.csr_array(Q), 2, device="cuda", **case.options(4))
    assert_nearest(found, case.matrix(X, Q), 2, atol=case.atol)


def test_the_cases_cover_the_metric_table():
    assert {case.metric for case in CASES} == set(METRIC_NAMES)


@pytest.mark.parametrize("case", [case for case in CASES if case.metric in TRANSFORMED], ids=str)
def test_points_are_those_that_the_metric_bounds(case):
    X = case.rows(40, 5)
    metric = fit_metric(case.metric, None, None, X)
    X[0], X[1, 1] = 0, 1e12
    points = create_gpu_metric(metric, torch.device("cpu"), sparse=False).embed(torch.tensor(X))
    np.testing.assert_allclose(points, points_of(metric.geometry, metric.params, X), rtol=1e-13, atol=1e-14)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_reaches_are_those_of_the_metric(case):
    X, hardware = case.rows(40, 5), find_hardware("cuda")
    metric = fit_metric(case.metric, case.p, case.options(X.shape[1])["metric_params"], X)
    radii = np.concatenate([[-np.inf, -1, 0, 5e-324, np.inf], 10.0 ** np.arange(-20, 6)])
    expected = [metric.geometry.reach(radius, metric.params) for radius in radii] if metric.geometry else radii
    twin = create_gpu_metric(metric, hardware.device, sparse=False)
    reaches = compute_reaches(torch.tensor(radii, device=hardware.device), twin, hardware.shapes.elementwise)
    np.testing.assert_allclose(reaches.cpu(), expected, rtol=1e-14)
