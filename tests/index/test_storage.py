import json
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xxhash
from scipy import sparse

import stnn
from stnn.index import saving
from stnn.storage.atomic import atomic_write
from stnn.storage.structures import unflatten
from tests.reference import assert_same_bits


@pytest.fixture
def path(tmp_path):
    return tmp_path / "index.stnn"


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (np.asarray, {"algorithm": "brute"}),
        (np.asarray, {"algorithm": "kd_tree", "algo_params": {"leaf_size": np.int64(16)}}),
        (np.asarray, {"metric": "seuclidean", "n_jobs": 1}),
        (sparse.csr_array, {"metric": "sqeuclidean"}),
    ],
)
def test_a_loaded_index_gives_the_same_results(rng, path, form, options):
    X, groups = rng.standard_normal((3000, 24)), rng.choice(["a", "b"], 3000)
    index = stnn.Index(form(X[:2990]), groups=groups[:2990], **options)
    index.add(X[2990:], groups[2990:])
    index.save(path)
    loaded, filters = stnn.Index.load(path), {"query_groups": groups[:50], "match": "other"}
    assert loaded._segments[0].engines
    assert_same_bits(loaded.search(X[:50], 4, **filters), index.search(X[:50], 4, **filters))
    loaded.add(X[:1], ["c"])
    loaded.save(path)
    assert stnn.Index.load(path).groups.tolist() == [*groups, "c"]


def test_a_cache_from_another_release_or_cpu_is_rebuilt(data, path, monkeypatch):
    index = stnn.Index(data[0], algorithm="kd_tree")
    index.save(path)
    monkeypatch.setattr(saving, "get_cache_tag", lambda: "another")
    loaded = stnn.Index.load(path)
    assert not loaded._segments[0].engines
    assert_same_bits(loaded.search(k=3), index.search(k=3))


def test_the_first_format_still_opens():
    """The file is never made again: every release must open these bytes."""
    index = stnn.Index.load(Path(__file__).with_name("format-1.stnn"))
    result = index.search([0, 0], 2, query_groups=["odd"], match="same")
    assert (index.metric, index.columns, index.extras["note"]) == ("seuclidean", ("x", "y"), "format 1")
    assert index.rows.tolist() == [[0, 0], [1, 4], [2, 8], [3, 12]]
    assert result.indices.tolist() == [[1, 3]]
    np.testing.assert_allclose(result.distances, [[1.2**0.5, 3 * 1.2**0.5]])


def test_extras_come_back(path):
    arrays = {
        "text": np.array(["é", ""]),
        "objects": np.array([["a", None]], object),
        "strided": np.arange(12).reshape(3, 4)[::2, ::2],
        "fortran": np.arange(12.0).reshape(3, 4).T,
        "empty": np.empty((0, 3)),
        "dates": np.array(["2020-01-01"], "M8[D]"),
    }
    value = {"array": [1, 2.5, None, True, {"dict": "x"}]}
    stnn.Index(pd.DataFrame({"a": [1.0]})).save(path, {**arrays, "value": value})
    extras = stnn.Index.load(path).extras
    assert extras.pop("value") == value
    assert_same_bits(extras.values(), arrays.values())


def test_what_a_file_cannot_hold_is_rejected_and_the_old_file_stays(path):
    path.write_bytes(b"old")
    with pytest.raises(TypeError, match="only arrays and JSON"):
        stnn.Index([[1]]).save(path, {"code": print})
    with pytest.raises(ValueError, match="function"):
        stnn.Index([[1]], lambda a, b: 0.0).save(path)
    assert [(each, each.read_bytes()) for each in path.parent.iterdir()] == [(path, b"old")]


def test_a_replaced_file_keeps_its_permissions_and_its_links(path):
    path.touch(0o600)
    (link := path.with_name("link")).symlink_to(path)
    with atomic_write(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), path.read_bytes(), path.stat().st_mode & 0o777) == (True, b"new", 0o600)


@pytest.fixture
def saved(data, path):
    stnn.Index(data[0][:20], algorithm="kd_tree", groups=np.arange(20) % 3).save(path, {"note": np.arange(3)})
    return path.read_bytes()


def test_any_truncation_or_changed_byte_is_rejected(saved, rng, path):
    for position in [*range(70), *rng.integers(0, len(saved), 300)]:
        changed = bytearray(saved)
        changed[position] ^= 1 << rng.integers(8)
        for damaged in (saved[:position], changed, saved + changed[: position + 1]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"corrupt|not a saved|newer"):
                stnn.Index.load(path)


def test_without_verify_only_the_values_of_rows_go_unchecked(saved, data, path):
    start = saved.index(data[0][:20].tobytes())
    for position in range(0, len(saved), 29):
        path.write_bytes(saved[:position] + bytes([saved[position] ^ 1]) + saved[position + 1 :])
        if start <= position < start + data[0][:20].nbytes:
            assert len(stnn.Index.load(path, verify=False)) == 20
        else:
            with pytest.raises(ValueError, match=r"corrupt|not a saved|newer"):
                stnn.Index.load(path, verify=False)


def test_a_newer_format_says_so(saved, path):
    path.write_bytes(saved[:8] + struct.pack("<Q", 2) + saved[16:])
    with pytest.raises(ValueError, match=r"version 2.*Upgrade"):
        stnn.Index.load(path)


def places_in(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places_in(node[key])


def test_a_malformed_table_with_a_good_checksum_is_rejected_or_harmless(saved, path, monkeypatch):
    monkeypatch.setattr(saving, "get_cache_tag", lambda: "another")
    offset, refused = struct.unpack_from("<Q", saved, 16)[0], 0
    document = json.loads(saved[offset:])
    document["dict"]["cache"]["dict"]["engines"] = []
    for node, key in list(places_in(document)):
        kept = node[key]
        for node[key] in (None, -1, 2**70, "O", [], {}):
            table = json.dumps(document).encode()
            sizes = struct.pack("<QQ", len(table), xxhash.xxh3_64_intdigest(table))
            path.write_bytes(saved[:24] + sizes + saved[40:offset] + table)
            try:
                assert stnn.Index.load(path).search(k=1).indices.shape == (20, 1)
            except ValueError:
                refused += 1
        node[key] = kept
    assert refused > 100


@pytest.mark.parametrize(("module", "name"), [("os", "system"), ("stnn.index.saving", "save_contents")])
def test_a_file_cannot_call_code(module, name):
    with pytest.raises(ValueError, match="not a structure"):
        unflatten({"module": module, "name": name, "fields": []})


@pytest.mark.parametrize("container", [list, tuple, np.array])
def test_extras_take_result_indices(path, container):
    names = container(["a", "b", "c"])
    stnn.Index([[0], [1], [5]]).save(path, {"names": names, "nested": {"names": names}})
    index = stnn.Index.load(path)
    indices = index.search([[4], [0]], 2).indices
    for loaded in (index.extras["names"], index.extras["nested"]["names"]):
        assert loaded[indices].tolist() == [["c", "b"], ["a", "b"]]
        assert loaded[np.array([True, False, True])].tolist() == ["a", "c"]
        assert (loaded[indices[0, 0]], list(loaded[1:])) == ("c", ["b", "c"])
        with pytest.raises(IndexError):
            loaded[np.array([stnn.NO_ROW])]


def test_masked_extras_stay_missing(path):
    stnn.Index([[0], [1]]).save(path, {"ages": np.ma.array([30, 99], mask=[False, True])})
    assert stnn.Index.load(path).extras["ages"].tolist() == [30, None]
