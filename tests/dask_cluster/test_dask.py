import os
import signal
import subprocess
import sys
import time
import uuid

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
from dask.task_spec import DataNode
from distributed import Client, LocalCluster, futures_of, wait
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone

import stnn
from stnn.dask import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors, fitting, searching, shards
from tests.reference import assert_same_bits
from tests.tie_reference import get_means, get_vote_weights

RNG = np.random.default_rng(0)
# Small integers, so that distances tie across partitions.
X, Q = RNG.integers(0, 4, (400, 10)).astype(float), RNG.integers(0, 4, (30, 10)).astype(float)
CHUNKS = (3, 0, 150, 1, 96, 150, 0)


def create_chunked(values, sizes, form=np.asarray, known=True):
    """Unlike `da.concatenate`, this keeps empty blocks."""
    name, rest = uuid.uuid4().hex, values.shape[1:]
    parts = np.split(values, np.cumsum(sizes)[:-1])
    graph = {(name, i, *(0 for _ in rest)): form(part) for i, part in enumerate(parts)}
    return da.Array(graph, name, (sizes if known else (np.nan,) * len(sizes), *zip(rest)), values.dtype)


@pytest.fixture
def three_workers(monkeypatch):
    """The graph of three workers with several shards each, on the local scheduler."""
    monkeypatch.setattr(
        fitting, "_assign_partitions", lambda _, blocks, summaries: {f"w{i}": list(summaries)[i::3] for i in range(3)}
    )
    monkeypatch.setattr(fitting, "_SHARD_BYTES", 10_000)


def assert_same_lists(result, hits):
    distances, indices = dask.compute(*result)
    assert [len(each) for each in indices] == np.diff(hits.indptr).tolist()
    assert_same_bits(map(np.concatenate, (distances, indices)), (hits.distances, hits.indices))


@pytest.mark.usefixtures("three_workers")
@pytest.mark.parametrize(
    ("metric", "form", "known"),
    [("euclidean", np.asarray, True), ("inner_product", np.asarray, False), ("sqeuclidean", sparse.csr_array, True)],
)
def test_results_are_bitwise_equal_to_a_local_index(metric, form, known):
    model, index = NearestNeighbors(9, metric=metric), stnn.Index(form(X), metric)
    model.fit(create_chunked(X, CHUNKS, form, known))
    radius = np.median(index.search(Q, 9).distances)
    for queries, plain in ((create_chunked(Q, (1, 0, 29), form, known), Q), (None, None)):
        assert_same_bits(dask.compute(*model.kneighbors(queries)), index.search(plain, 9))
        assert_same_lists(model.radius_neighbors(queries, radius), index.search_radius(plain, radius))


@pytest.fixture
def sent(monkeypatch):
    """Twenty workers, and the rows that each of their searches returns."""
    monkeypatch.setattr(fitting, "_assign_partitions", lambda _, blocks, summaries: {f"w{i}": [i] for i in summaries})
    counts, nearest = [], shards.Search.search_nearest

    def count_sent_rows(*arguments):
        result = nearest(*arguments)
        counts.append(len(result.targets))
        return result

    monkeypatch.setattr(shards.Search, "search_nearest", count_sent_rows)
    return counts


@pytest.mark.parametrize("rows", [RNG.random((4000, 10)), np.ones((4000, 10))], ids=["distinct", "all tied"])
def test_workers_send_far_fewer_than_k_rows_each(sent, rows):
    result = NearestNeighbors(50).fit(da.from_array(rows, 200)).kneighbors(Q)
    assert_same_bits(dask.compute(*result), stnn.search(rows, Q, 50))
    assert sum(sent) < 0.35 * len(Q) * 50 * 20


def test_an_underestimated_radius_is_retried(sent, monkeypatch):
    monkeypatch.setattr(searching, "sample_rank", lambda *_: 1)
    y = RNG.random(len(X))
    model = KNeighborsRegressor(16).fit(da.from_array(X, 20), y)
    assert_same_bits(dask.compute(*model.kneighbors()), stnn.search(X, k=16))
    assert sum(sent[-20:]) > 0
    np.testing.assert_allclose(model.predict(Q).compute(), get_means(get_vote_weights(cdist(Q, X), 16), y))


@pytest.mark.usefixtures("three_workers")
def test_a_metric_estimates_from_all_partitions():
    model = NearestNeighbors(metric="seuclidean").fit(create_chunked(X, CHUNKS))
    np.testing.assert_allclose(model.effective_metric_params_["V"], X.var(axis=0, ddof=1))
    expected = stnn.search(X, Q, metric="seuclidean", metric_params=model.effective_metric_params_)
    assert_same_bits(dask.compute(*model.kneighbors(Q)), expected)


@pytest.mark.usefixtures("three_workers")
@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("outputs", [(), (2,)])
def test_predictions_equal_the_local_estimators(weights, outputs):
    numbers = RNG.integers(0, 3, (len(X), *outputs))
    for kind, y in ((KNeighborsRegressor, numbers * 0.3), (KNeighborsClassifier, np.array(list("abc"))[numbers])):
        model = kind(7, weights=weights).fit(create_chunked(X, CHUNKS), create_chunked(y, (399, 0, 1), known=False))
        single, queries = getattr(stnn, kind.__name__)(7, weights=weights).fit(X, y), create_chunked(Q, (0, 10, 20))
        np.testing.assert_array_equal(model.predict(queries).compute(), single.predict(Q))
        np.testing.assert_array_equal(model.predict(None).compute(), single.predict(None))
        expected = (single.predict(Q) == y[:30]).reshape(30, -1).all(axis=1).mean() if y.dtype.kind == "U" else None
        assert model.score(queries, y[:30]) == pytest.approx(single.score(Q, y[:30]) if expected is None else expected)
    assert_same_bits(dask.compute(model.predict_proba(queries))[0], single.predict_proba(Q))


@pytest.mark.usefixtures("three_workers")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("k", [1, 5, 399])
def test_large_ties_across_workers_share_the_weight(form, k):
    rows, y = X[:, :2] // 2, np.random.default_rng(1).normal(size=len(X))
    model = KNeighborsRegressor(k, batch_size=200).fit(create_chunked(rows, CHUNKS, form), y)
    for queries, allowed in ((None, ~np.eye(len(X), dtype=bool)), (X[:, 2:4] / 2, True)):
        votes = get_vote_weights(cdist(rows if queries is None else queries, rows), k, allowed=allowed)
        predicted = model.predict(None if queries is None else create_chunked(queries, (0, 400), known=False)).compute()
        np.testing.assert_allclose(predicted, get_means(votes, y), atol=1e-12)
        np.testing.assert_array_equal(predicted, stnn.KNeighborsRegressor(k).fit(form(rows), y).predict(queries))


@pytest.mark.parametrize(
    ("algorithm", "form"),
    [*((name, np.asarray) for name in ("ball_tree", "rbc", "ivfflat", "ivfpq")), ("kd_tree", sparse.csr_array)],
)
def test_other_libraries_algorithms_and_arguments_give_the_exact_result(algorithm, form):
    model = NearestNeighbors(algorithm=algorithm, algo_params={"nlist": 4}, leaf_size=10, output_type="numpy")
    result = model.fit(create_chunked(X, CHUNKS, form), convert_dtype=True).kneighbors(Q, two_pass_precision=True)
    assert_same_bits(dask.compute(*result), stnn.search(X, Q))


@pytest.mark.parametrize("output_type", ["input", "pandas"])
def test_output_type_chooses_the_container(output_type):
    table, y = pd.DataFrame(Q, index=np.arange(30) + 100), np.where(X[:, 0] > 1, "high", "low")
    model, single = KNeighborsClassifier(output_type=output_type), stnn.KNeighborsClassifier(output_type=output_type)
    model.fit(create_chunked(X, CHUNKS), y)
    single.fit(X, y)
    for queries in (dd.from_pandas(table, npartitions=3), table):
        assert model.predict(queries).compute().to_dict() == single.predict(table).to_dict()
        pd.testing.assert_frame_equal(model.predict_proba(queries).compute(), single.predict_proba(table))
        pd.testing.assert_frame_equal(model.kneighbors(queries)[1].compute(), single.kneighbors(table)[1])
        assert model.score(queries, y[:30]) == single.score(table, y[:30])
    assert type(model.predict(create_chunked(Q, (10, 20))).compute()) is type(single.predict(Q))
    with pytest.raises(ValueError, match="output_type"):
        NearestNeighbors(output_type="list").fit(X)


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
@pytest.mark.parametrize(
    "y",
    [
        pa.chunked_array([pa.array([1, None, 2]).dictionary_encode()]),
        pa.table({"y": pa.array([1, None, 2]).dictionary_encode()}),
        dd.from_pandas(pd.Series([1, None, 2], dtype="category"), npartitions=1),
        da.ma.masked_equal(da.from_array(np.array([1, 0, 2])), 0),
    ],
    ids=["Arrow array", "Arrow table", "categories", "masked"],
)
def test_a_missing_target_is_rejected(kind, y):
    with pytest.raises(ValueError, match=r"(missing|masked|NaN).* at row 1"):
        kind(1).fit(X[:3], y)


def test_frames_are_read_by_name_and_position():
    table = pd.DataFrame(X, columns=list("abcdefghij")).assign(label=np.where(X[:, 0] > 1, "high", "low"))
    frame = dd.from_pandas(table, npartitions=5)
    frame, table = frame.loc[100:], table[100:]
    model = KNeighborsClassifier(3).fit(frame.drop(columns="label"), frame.label)
    expected = stnn.KNeighborsClassifier(3).fit(X[100:], table.label).predict(X[100:])
    assert model.predict(frame.drop(columns="label")).compute().tolist() == expected.tolist()
    with pytest.raises(ValueError, match="column names"):
        model.predict(frame[list("bacdefghij")]).compute()


def test_invalid_input_is_rejected_with_its_partition():
    corrupted = X.copy()
    corrupted[10, 2] = np.nan
    with pytest.raises(ValueError, match="partition 2: X has NaN at row 7, column 2"):
        NearestNeighbors().fit(create_chunked(corrupted, CHUNKS))
    with pytest.raises(ValueError, match="y has 399 rows, but X has 400"):
        KNeighborsRegressor().fit(create_chunked(X, CHUNKS), np.ones(399))
    with pytest.raises(ValueError, match="missing label at row 1"):
        KNeighborsClassifier().fit(X[:2], np.array(["a", None]))
    with pytest.raises(ValueError, match="only 399 rows"):
        NearestNeighbors(400).fit(X).kneighbors()


@pytest.mark.usefixtures("three_workers")
def test_a_distance_too_large_is_rejected_only_in_the_result():
    model = NearestNeighbors(metric="sqeuclidean").fit(da.from_array(np.array([[1.0], [1e200], [2.0]]), 1))
    assert model.kneighbors([[0.0]], 2, return_distance=False).compute().tolist() == [[0, 2]]
    with pytest.raises(ValueError, match="too large"):
        model.kneighbors([[0.0]], 3, return_distance=False).compute()


def test_queries_that_are_recomputed_differently_are_rejected():
    """Every task is evaluated again for each of its dependents, as after the loss of its worker."""
    versions = iter(range(100))
    queries = da.from_delayed(dask.delayed(lambda: Q + next(versions))(), Q.shape, float)
    result = KNeighborsRegressor().fit(X, X[:, 0]).predict(queries)
    graph = dict(result.dask)

    def evaluate(key):
        dependencies = {each: DataNode(each, evaluate(each)) for each in dask.core.get_dependencies(graph, key)}
        return dask.get({**dependencies, key: graph[key]}, key)

    with pytest.raises(ValueError, match="recomputed a partition of the queries"):
        evaluate((result.name, 0))


def test_the_graph_grows_with_the_partitions_and_not_their_square():
    rows = RNG.random((2000, 10))
    result = NearestNeighbors(2).fit(da.from_array(rows, (2, 10))).kneighbors(return_distance=False)
    assert len(result.dask) < 4000
    np.testing.assert_array_equal(result.compute(), stnn.search(rows, k=2).indices)


@pytest.fixture(scope="module")
def cold_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture(scope="module")
def client(cold_cache):
    # The workers cannot import this module, so its functions are pickled by value.
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    options["scheduler_kwargs"]["dashboard"] = False
    options["env"] = {"NUMBA_CACHE_DIR": str(cold_cache)}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def get_shard_locations(client, model):
    return client.who_has(futures_of([shard for group in model._fitted.worker_shards for shard in group.shards]))


def get_listening_addresses():
    return {each.laddr for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN}


def test_a_search_opens_no_port(client):
    before = [get_listening_addresses(), *client.run(get_listening_addresses).values()]
    NearestNeighbors().fit(create_chunked(X, CHUNKS)).kneighbors(Q)[1].compute()
    assert [get_listening_addresses(), *client.run(get_listening_addresses).values()] == before
    assert {address.ip for addresses in before for address in addresses} == {"127.0.0.1"}


def test_concurrent_compilation_leaves_a_reusable_cache(client, cold_cache):
    def search():
        assert_same_bits(
            dask.compute(*NearestNeighbors().fit(create_chunked(X, CHUNKS)).kneighbors(Q)), stnn.search(X, Q)
        )
        return {path: path.stat().st_mtime_ns for path in cold_cache.rglob("*.kernel")}

    written = search()
    client.restart()
    assert written
    assert search() == written


def test_shards_stay_on_their_workers(client):
    model = KNeighborsClassifier(9, batch_size=1).fit(create_chunked(X, CHUNKS), X[:, 0])
    before = get_shard_locations(client, model)
    expected = stnn.KNeighborsClassifier(9).fit(X, X[:, 0]).predict(Q)
    np.testing.assert_array_equal(model.predict(da.from_array(Q, (1, 5))).compute(), expected)
    moved = client.run(lambda dask_worker: [str(entry["keys"]) for entry in dask_worker.transfer_incoming_log])
    assert len({locations[0] for locations in before.values()}) == 2
    assert "stnn-shard" not in str(moved)


def compute_slow_manhattan(first, second):
    time.sleep(0.002)
    return float(np.abs(first - second).sum())


def test_an_idle_worker_steals_no_search(client):
    model = NearestNeighbors(1, metric=compute_slow_manhattan, batch_size=1).fit(da.from_array(X[:50], 50))
    indices = model.kneighbors(da.from_array(Q, (1, 10)), return_distance=False).compute()
    np.testing.assert_array_equal(indices, stnn.search(X[:50], Q, 1, metric="manhattan").indices)
    assert [len(workers) for workers in get_shard_locations(client, model).values()] == [1]


@pytest.mark.parametrize("estimator_type", [NearestNeighbors, KNeighborsClassifier, KNeighborsRegressor])
def test_parameters_follow_scikit_learns_protocol(estimator_type):
    model = estimator_type(3, metric="cosine", batch_size=7, verbose=True).set_params(leaf_size=9)
    expected = {"n_neighbors": 3, "metric": "cosine", "batch_size": 7, "verbose": True, "leaf_size": 9}
    assert clone(model).get_params() == estimator_type().get_params() | expected


def test_worker_modules_do_not_import_scikit_learn():
    modules = "stnn.dask.conversions, stnn.dask.searching, stnn.dask.targets"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; sys.exit('sklearn' in sys.modules)"], check=True)


def test_a_worker_error_propagates_to_the_caller(client):
    with pytest.raises((ImportError, RuntimeError, ValueError), match="cuda:99"):
        NearestNeighbors(device="cuda:99", algorithm="kd_tree").fit(create_chunked(X, CHUNKS))


def load_parts(directory, name, values):
    """Write `values` to four files, and return a Dask array that reads them."""
    blocks = []
    for number, part in enumerate(np.split(values, 4)):
        np.save(path := directory / f"{name}-{number}.npy", part)
        blocks.append(da.from_delayed(dask.delayed(np.load)(path), part.shape, part.dtype))
    return da.concatenate(blocks)


@pytest.mark.parametrize("changed", ["X", "y"])
def test_a_partition_that_is_recomputed_differently_is_rejected(client, tmp_path, changed):
    data = {"X": X, "y": np.arange(len(X)) % 7}
    model = KNeighborsClassifier().fit(*(load_parts(tmp_path, *item) for item in data.items()))
    load_parts(tmp_path, changed, data[changed][::-1])
    worker = model._fitted.worker_shards[0].worker
    os.kill(client.run(os.getpid)[worker], signal.SIGKILL)
    with pytest.raises(ValueError, match=rf"recomputed partition \d of {changed}"):
        model.predict(Q).compute()
    client.wait_for_workers(2)


def wait_for_gate(block, gate):
    while not gate.exists():
        time.sleep(0.02)
    return block


def test_search_survives_a_killed_worker(client, tmp_path):
    model, gate = NearestNeighbors(9, batch_size=10).fit(create_chunked(X, CHUNKS)), tmp_path / "gate"
    delayed_queries = da.from_array(Q[10:], 10).map_blocks(wait_for_gate, gate, meta=Q)
    distances, indices = client.persist(
        list(model.kneighbors(da.concatenate([da.from_array(Q[:10]), delayed_queries])))
    )
    time.sleep(0.5)
    assert not all(future.done() for future in futures_of(indices))
    os.kill(client.run(os.getpid)[model._fitted.worker_shards[0].worker], signal.SIGKILL)
    gate.touch()
    wait(indices, timeout=120)
    assert_same_bits(dask.compute(distances, indices), stnn.search(X, Q, 9))


def test_frames_with_longitude_first_are_rejected():
    frame = dd.from_pandas(pd.DataFrame({"lon": [10.0, 11.5, 10.0], "lat": [60.0, 60.0, 61.0]}), npartitions=2)
    model = NearestNeighbors(n_neighbors=1, metric="haversine_km")
    with pytest.raises(ValueError, match="latitude first"):
        model.fit(frame)
    with pytest.raises(ValueError, match="latitude first"):
        model.fit(frame[["lat", "lon"]].to_dask_array(lengths=True)).kneighbors(frame)[1].compute()
