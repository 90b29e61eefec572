"""PyTorch and CuPy arrays, and what `device="cuda"` says when it cannot run."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import sparse

import stnn
from stnn.validation.device import to_host
from tests.gpu.samples import create_normal
from tests.metric_reference import Case
from tests.reference import assert_nearest, assert_within, distance_matrix

ROWS = np.random.default_rng(0).standard_normal((106, 20), np.float32)
X, Q = ROWS[:100], ROWS[100:]


def on_host(results):
    return type(results)(*map(to_host, results))


def test_device_arrays_choose_the_gpu_and_get_their_own_kind_back(on_device):
    index, queries = stnn.Index(on_device(X).requires_grad_()), on_device(Q.T).T
    found, hits = index.search(queries, 3), index.search_radius(queries, on_device(np.full(6, 5.0)))
    assert all(isinstance(each, torch.Tensor) and each.device == queries.device for each in (*found, *hits))
    assert_nearest(on_host(found), distance_matrix(X, Q), 3)
    assert_within(on_host(hits), distance_matrix(X, Q), 5)
    assert isinstance(index.search(Q, 3).indices, np.ndarray)
    assert index.search(queries[:0], 3).indices.shape == (0, 3)
    assert "gpu" in str(stnn.Index(X).explain(queries, 3))


def test_host_arrays_stay_on_the_cpu():
    index = stnn.Index(torch.tensor(X))
    assert "gpu" not in str(index.explain(torch.tensor(Q), 3))
    assert isinstance(index.search(torch.tensor(Q), 3).distances, torch.Tensor)


@pytest.mark.parametrize(
    "case", [Case("hellinger", values="non-negative"), Case("seuclidean"), Case("mahalanobis")], ids=str
)
def test_no_array_passes_through_the_host(on_device, monkeypatch, case):
    rows, queries, sizes, numpy = case.rows(1100, 4), case.rows(3, 4, seed=1), [], torch.Tensor.numpy
    monkeypatch.setattr(torch.Tensor, "numpy", lambda self, **how: sizes.append(len(self)) or numpy(self, **how))
    found = stnn.search(on_device(rows), on_device(queries), 3, metric=case.metric)
    assert max(sizes) < 512
    assert_nearest(on_host(found), case.matrix(rows, queries), 3, atol=1e-15)


def test_the_index_copies_device_rows_and_survives_pickling(on_device):
    rows = on_device(X).bfloat16()
    index, matrix = stnn.Index(rows), distance_matrix(to_host(rows), Q)
    rows.zero_()
    assert_nearest(index.search(Q, 3), matrix, 3)
    assert_nearest(pickle.loads(pickle.dumps(index)).search(Q, 3), matrix, 3)


def test_added_rows_are_merged_on_the_device(on_device, monkeypatch):
    monkeypatch.setattr("stnn.segments._TINY_BYTES", 0)
    index = stnn.Index(on_device(X[:30]))
    index.add(on_device(X[30:32]))
    found, hits = index.search(k=3), index.search_radius(radius=5.5)
    assert all(isinstance(each, torch.Tensor) for each in (*found, *hits))
    assert_nearest(on_host(found), distance_matrix(X[:32]), 3)
    assert_within(on_host(hits), distance_matrix(X[:32]), 5.5)


def test_sparse_and_dense_mix(on_device):
    rows, queries = X * (X > 1), Q * (Q > 1)
    matrix = distance_matrix(rows, queries)
    assert_nearest(on_host(stnn.search(sparse.csr_array(rows), on_device(queries), 3)), matrix, 3)
    assert_nearest(on_host(stnn.search(on_device(rows), on_device(queries).to_sparse(), 3)), matrix, 3)


@pytest.mark.parametrize(
    ("value", "metric", "message"),
    [
        (np.nan, "euclidean", "NaN at row 7, column 2"),
        (-np.inf, "euclidean", "infinity at row 7, column 2"),
        (2**53 + 1, "euclidean", "integer that float64 cannot hold at row 7, column 2"),
        (1j, "euclidean", "complex value at row 7, column 2"),
        (-1.0, "hellinger", "negative value -1 at row 7, column 2"),
    ],
)
def test_bad_device_values_are_named(on_device, value, metric, message):
    good, bad = np.ones((9, 3)), np.ones((9, 3), np.asarray(value).dtype)
    bad[7, 2] = value
    for rows, queries in ((bad, good), (good, bad)):
        with pytest.raises(ValueError, match=message):
            stnn.search(on_device(rows), on_device(queries), 1, metric=metric)


def test_estimators_run_on_the_gpu(on_device):
    labels = np.arange(100) % 3
    expected = stnn.KNeighborsClassifier(3).fit(X, labels).predict(Q)
    assert (stnn.KNeighborsClassifier(3, device="cuda").fit(X, labels).predict(Q) == expected).all()
    predicted = stnn.KNeighborsClassifier(3).fit(on_device(X), on_device(labels)).predict(on_device(Q))
    assert isinstance(predicted, torch.Tensor)
    assert (to_host(predicted) == expected).all()


@pytest.mark.parametrize(
    "use",
    [
        lambda X, y: stnn.KNeighborsClassifier(3).fit(X, y).predict_proba(X[:4]),
        lambda X, y: stnn.KNeighborsClassifier(3).fit(X, y).score(X, y),
        lambda X, y: stnn.NearestNeighbors(n_neighbors=3).fit(X).kneighbors()[1],
        lambda X, y: stnn.KNeighborsTransformer(n_neighbors=3).fit_transform(X).toarray(),
        lambda X, y: stnn.KNeighborsRegressorCV([1, 3], cv=2).fit(X, y).predict(X[:4]),
        lambda X, y: stnn.LocalOutlierFactor(3).fit_predict(X),
    ],
    ids=["predict_proba", "score", "kneighbors", "transformer", "cross-validation", "outliers"],
)
def test_estimators_take_device_arrays(on_device, use):
    labels = np.arange(16) % 3
    np.testing.assert_allclose(to_host(use(on_device(X[:16]), on_device(labels))), use(X[:16], labels))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_work_is_on_the_callers_stream(library):
    """The queries are written behind a long delay on a side stream, so work on any other would read zeros."""
    side = torch.cuda.Stream()
    if library == "cupy":
        cupy = pytest.importorskip("cupy")
        make, current = cupy.asarray, cupy.cuda.ExternalStream(side.cuda_stream)
    else:
        make, current = lambda array: torch.tensor(array, device="cuda"), torch.cuda.stream(side)
    index, source, queries = stnn.Index(make(X)), make(Q), make(Q * 0)
    index.search(source, 3)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**9)
    with current:
        queries += source
        found, hits = index.search(queries, 3), index.search_radius(queries, 5)
        assert all(type(each) is type(queries) for each in (*found, *hits))
        assert_nearest(on_host(found), distance_matrix(X, Q), 3)
        assert_within(on_host(hits), distance_matrix(X, Q), 5)


@pytest.mark.parametrize(
    ("cuda", "count", "capability", "message"),
    [
        (None, 0, None, "PyTorch with CUDA"),
        ("13.0", 0, None, "NVIDIA GPU and its driver"),
        ("13.0", 1, None, "no device 'cuda:1'"),
        ("13.0", 2, (7, 5), "compute capability 8.0"),
    ],
)
def test_a_missing_gpu_is_named(monkeypatch, cuda, count, capability, message):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setattr(torch.version, "cuda", cuda)
    facts = {
        "is_available": count > 0,
        "device_count": count,
        "get_device_capability": capability,
        "get_device_name": "T4",
    }
    for name, fact in facts.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, fact=fact: fact)
    with pytest.raises(RuntimeError, match=message):
        stnn.Index(X, device="cuda:1")


def test_torch_is_not_imported_unasked_and_is_named_when_missing():
    script = (
        "import sys, stnn; stnn.Index([[0.0]]); assert 'torch' not in sys.modules\n"
        "sys.modules['torch'] = None; stnn.Index([[0.0]], device='cuda')"
    )
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert errors.endswith("device='cuda' needs torch. In a checkout: pip install '.[gpu]'\n")


@pytest.mark.parametrize(("width", "algorithm"), [(20, "brute"), (3, "kd_tree")])
def test_a_batch_waits_for_the_device_once(on_device, monkeypatch, width, algorithm):
    rows, queries = map(on_device, create_normal(1100, 3, width))
    index, reads = stnn.Index(rows, algorithm=algorithm), []
    index.search(queries, 3)
    for name in ("cpu", "item", "tolist", "nonzero", "__bool__", "__int__", "__float__"):
        read = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda self, read=read: reads.append(self.shape) or read(self))
    monkeypatch.setattr(torch, "from_numpy", lambda array: pytest.fail("an array came from the host"))
    index.search(queries, 3)
    # The first is the check of the queries' values, which is made once for a call.
    assert reads == [(), (3, 4) if algorithm == "brute" else (2,)]
