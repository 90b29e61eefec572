"""Device arrays of libraries other than PyTorch and CuPy, and `device="auto"`."""

import importlib
import os
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import stnn
from stnn.core import foreign_arrays as foreign
from stnn.core import gpu_availability as availability
from stnn.core.device_arrays import to_host
from tests.gpu.samples import create_normal
from tests.reference import assert_nearest, assert_within, distance_matrix

X, Q = create_normal(40, 3, 10)
LABELS = np.arange(40) % 3
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class DlpackArray:
    """Has the protocol and nothing else. This module is its library."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None, **options):
        return self.tensor.__dlpack__(**options | ({"stream": stream} if self.tensor.device.type == "cuda" else {}))


class InterfaceArray:
    def __init__(self, tensor, **overrides):
        self.tensor, self.__cuda_array_interface__ = tensor, tensor.__cuda_array_interface__ | overrides


@pytest.fixture
def create_array(request, monkeypatch, on_device):
    """A function that makes a device array of the library named by the parameter."""
    if request.param == "dlpack":
        monkeypatch.setattr(DlpackArray, "__module__", "other_library")
        monkeypatch.setitem(sys.modules, "other_library", SimpleNamespace(from_dlpack=DlpackArray))
        if not torch.cuda.is_available():
            monkeypatch.setattr(torch, "from_dlpack", lambda array: array.tensor)
        return lambda values: DlpackArray(on_device(values))
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    monkeypatch.setitem(os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    library = pytest.importorskip(request.param)
    return library.to_device if request.param == "numba.cuda" else library.asarray


@pytest.mark.parametrize("create_array", ["dlpack", "jax.numpy", "numba.cuda", "cupy"], indirect=True)
def test_rows_queries_and_labels_of_any_library(create_array):
    index, queries = stnn.Index(create_array(X[:30])), create_array(Q)
    index.add(create_array(X[30:]))
    found, hits, own = index.search(queries, 3), index.search_radius(queries, 4), index.search(k=1)
    assert all(type(each) is type(queries) for each in (*found, *hits, *own))
    assert_nearest([to_host(each) for each in found], distance_matrix(X, Q), 3)
    assert_within(stnn.Hits(*map(to_host, hits)), distance_matrix(X, Q), 4)
    assert_nearest([to_host(each) for each in own], distance_matrix(X), 1)
    assert stnn.Index(X).explain(queries, 3).engine == "gpu"
    assert_nearest([to_host(each) for each in stnn.search(X, queries, 3, device="cpu")], distance_matrix(X, Q), 3)

    predicted = stnn.KNeighborsClassifier(3).fit(create_array(X), create_array(LABELS)).predict(queries)
    assert type(predicted) is type(queries)
    np.testing.assert_array_equal(to_host(predicted), stnn.KNeighborsClassifier(3).fit(X, LABELS).predict(Q))


@needs_gpu
def test_the_interface_may_be_read_only_reversed_or_masked():
    tensor = torch.tensor(X, device="cuda")
    flipped = InterfaceArray(tensor, data=(tensor[-1].data_ptr(), True), strides=(-40, 4))
    assert_nearest(stnn.search(flipped, Q, 3), distance_matrix(X[::-1], Q), 3)
    with pytest.raises(ValueError, match="has a mask"):
        stnn.Index(InterfaceArray(tensor, mask=InterfaceArray(tensor > 0)))


@needs_gpu
def test_the_producers_stream_is_waited_for():
    """The queries are written behind a long delay on a side stream, so reading them at once would give zeros."""
    index, source, side = stnn.Index(X, device="cuda"), torch.tensor(Q, device="cuda"), torch.cuda.Stream()
    index.search(queries := source * 0, 3)
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**9)
        queries += source
    found = index.search(InterfaceArray(queries, version=3, stream=side.cuda_stream), 3)
    assert_nearest([to_host(each) for each in found], distance_matrix(X, Q), 3)


@pytest.fixture
def create_cudf(monkeypatch, on_device):
    """Stands in for cuDF, whose objects refuse `np.asarray`."""

    class Table:
        __module__ = "cudf.core"
        columns, dtypes = (property(lambda self, name=name: getattr(self.host, name)) for name in ("columns", "dtypes"))
        iloc = to_numpy = None

        def __init__(self, host):
            self.host, self.ndim, self.shape, self.isna = host, host.ndim, host.shape, host.isna

        def __array__(self, *arguments, **options):
            raise TypeError("Implicit conversion to a host NumPy array is not allowed.")

        def to_pandas(self):
            return self.host

        def to_cupy(self):
            return on_device(self.host.to_numpy())

    if not torch.cuda.is_available():
        monkeypatch.setattr(torch, "from_dlpack", lambda tensor: tensor)
        monkeypatch.setattr(foreign, "_exports_dlpack", torch.is_tensor)
        cuda = SimpleNamespace(Device=lambda: SimpleNamespace(id=0))
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    elif importlib.util.find_spec("cupy") is None:
        pytest.skip("needs CuPy")
    return Table


@pytest.mark.parametrize("dtypes", [{}, {"a": "f8"}], ids=["uniform", "mixed"])
def test_cudf_frames_and_labels(create_cudf, dtypes):
    rows, queries = (pd.DataFrame(each, columns=list("abcdefghij")).astype(dtypes) for each in (X, Q))
    index = stnn.Index(create_cudf(rows))
    assert_nearest([to_host(each) for each in index.search(create_cudf(queries), 3)], distance_matrix(X, Q), 3)
    assert index.explain(Q, 3).engine == "gpu"
    with pytest.raises(ValueError, match="column names"):
        index.search(create_cudf(queries.iloc[:, ::-1]), 3)
    with pytest.raises(ValueError, match="NaN at row 0"):
        stnn.Index(create_cudf(rows.shift()))
    names = pd.Series(np.array(["x", "y", "z"])[LABELS])
    predicted = stnn.KNeighborsClassifier(3).fit(X, create_cudf(names)).predict(Q)
    np.testing.assert_array_equal(predicted, stnn.KNeighborsClassifier(3).fit(X, names).predict(Q))


def test_auto_takes_a_gpu_that_serves_the_options(monkeypatch, on_device, tmp_path):
    def get_engine(rows=X, **options):
        return stnn.Index(rows, device="auto", **options).explain(Q, 2).engine

    stnn.Index(X).save(tmp_path / "index.stnn")
    assert get_engine() == stnn.Index.load(tmp_path / "index.stnn", device="auto").explain(Q, 2).engine == "gpu"
    assert get_engine(algorithm="stnnfr") == "stnnfr"
    assert get_engine(on_device(X), metric=lambda a, b: abs(a - b).sum()) == "plain"
    monkeypatch.setattr(availability, "has_gpu", lambda: False)
    assert "gpu" not in get_engine()


@pytest.mark.parametrize("width", [2, 10])
def test_tied_rows_share_their_vote_on_the_gpu(on_device, width):
    rows, queries = (np.sign(each[:, :width]) for each in (X, Q))
    expected = stnn.KNeighborsClassifier(4).fit(rows, LABELS).predict_proba(queries)
    model = stnn.KNeighborsClassifier(4, algorithm="kd_tree" if width == 2 else "auto").fit(on_device(rows), LABELS)
    np.testing.assert_allclose(to_host(model.predict_proba(on_device(queries))), expected)
    assert (expected * 4 % 1).any()
