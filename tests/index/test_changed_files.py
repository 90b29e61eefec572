"""An index whose mapped file changes gives its first answer or raises; it never gives another answer or crashes."""

import copy
import os
import pickle
import shutil
import tempfile

import joblib
import numpy as np
import pytest
from scipy import sparse

import stnn
from stnn.engines.brute import ExactScan
from stnn.planner import choice
from stnn.storage.mapped import MappedFile, Region

ROWS = np.arange(5000.0)[:, None]
QUERY = np.array([7.0])
OPERATIONS = {
    "single query": lambda index, _: index.search(QUERY, 1),
    "single radius query": lambda index, _: index.search_radius(QUERY, 1),
    "search": lambda index, _: index.search([[7], [8]], 1),
    "self-search": lambda index, _: index.search(k=1),
    "filtered search": lambda index, _: index.search([7], 1, where=ROWS[:, 0] < 9),
    "radius search": lambda index, _: index.search_radius([[7], [8]], 1),
    "batches": lambda index, _: list(index.search_batches(k=1)),
    "radius batches": lambda index, _: list(index.search_radius_batches(radius=1)),
    "explain": lambda index, _: index.explain([7], 1),
    "prepare": lambda index, _: index.prepare(),
    "rows": lambda index, _: index.rows,
    "add": lambda index, _: index.add(ROWS),
    "save": lambda index, directory: index.save(directory / "output.stnn"),
    "pickle": lambda index, _: pickle.dumps(index),
    "deepcopy": lambda index, _: copy.deepcopy(index),
    "copy": lambda index, _: copy.copy(index).search(QUERY, 1),
}


def write_npy(path, rows):
    with path.open("wb") as file:
        np.save(file, rows)


def write_index(path, rows, form=np.asarray):
    stnn.Index(form(rows)).save(other := path.with_name("other"), {"ids": np.arange(len(rows))})
    shutil.copy(other, path)


def add_memmap(path):
    index = stnn.Index(np.full((30_000, 1), -1.0))
    index.add(np.load(path, mmap_mode="r"))
    return index


SOURCES = {
    "memmap": (write_npy, lambda path: stnn.Index(np.load(path, mmap_mode="r"))),
    "memmap slice": (write_npy, lambda path: stnn.Index(np.load(path, mmap_mode="r")[:4000])),
    "memmap without copy": (write_npy, lambda path: stnn.Index(np.load(path, mmap_mode="r"), copy=False)),
    "added memmap": (write_npy, add_memmap),
    "saved": (write_index, stnn.Index.load),
    "saved, unverified": (write_index, lambda path: stnn.Index.load(path, verify=False)),
    "saved sparse": (lambda path, rows: write_index(path, rows, sparse.csr_array), stnn.Index.load),
    "joblib": (lambda path, rows: joblib.dump(stnn.Index(rows), path), lambda path: joblib.load(path, mmap_mode="r")),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mapped"


def open_index(source, path):
    write, read = SOURCES[source]
    write(path, ROWS)
    index = read(path)
    index.search(QUERY, 1)
    return index, write


def flip_bit(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        (byte,) = file.read(1)
        file.seek(offset)
        file.write(bytes([byte ^ 0x40]))


@pytest.mark.parametrize("new_rows", [ROWS[::-1], ROWS[:10]], ids=["same shape", "smaller"])
@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("source", ["memmap", "saved"])
def test_every_operation_raises_after_rewrite(source, operation, new_rows, path):
    index, write = open_index(source, path)
    write(path, new_rows)
    with pytest.raises(ValueError, match=r"mapped has changed since it was opened"):
        OPERATIONS[operation](index, path.parent)
    assert not (path.parent / "output.stnn").exists()


@pytest.mark.parametrize("new_rows", [ROWS[::-1], ROWS[:10], np.vstack([ROWS[::-1], ROWS])], ids=len)
@pytest.mark.parametrize("source", SOURCES)
def test_every_source_is_watched(source, new_rows, path):
    index, write = open_index(source, path)
    write(path, new_rows)
    with pytest.raises(ValueError, match="has changed"):
        index.search(QUERY, 1)


@pytest.mark.parametrize("source", ["memmap", "saved"])
class TestTimestamps:
    def test_edit_with_restored_mtime_raises(self, source, path):
        (index, _), status = open_index(source, path), path.stat()
        flip_bit(path, 1007)
        while True:  # until a coarse clock has advanced
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
            if path.stat().st_ctime_ns != status.st_ctime_ns:
                break
        with pytest.raises(ValueError, match="has changed"):
            index.search(QUERY, 1)

    def test_rewrite_without_new_timestamps_raises(self, source, path, monkeypatch):
        monkeypatch.setattr(MappedFile, "_get_version", lambda _: (1, 1, 1))
        index, write = open_index(source, path)
        write(path, ROWS[::-1])
        with pytest.raises(ValueError, match="has changed"):
            index.search(QUERY, 1)

    def test_edit_without_new_timestamps_is_not_saved(self, source, path, monkeypatch):
        monkeypatch.setattr(MappedFile, "_get_version", lambda _: (1, 1, 1))
        index, _ = open_index(source, path)
        flip_bit(path, 1007)
        with pytest.raises(ValueError, match="checksum"):
            index.save(path.with_name("output.stnn"))

    def test_unchanged_contents_keep_first_answer(self, source, path):
        index, _ = open_index(source, path)
        contents = path.read_bytes()
        for change in (path.touch, lambda: path.chmod(0o600), lambda: path.write_bytes(contents), path.unlink):
            change()
            assert index.search(QUERY, 1).indices.item() == 7

    def test_rename_over_file_keeps_first_answer_without_reading_it(self, source, path, monkeypatch):
        index, _ = open_index(source, path)
        monkeypatch.setattr(Region, "is_intact", lambda _: False)
        stnn.Index(ROWS[::-1]).save(path)
        assert index.search(QUERY, 1).indices.item() == 7


def test_error_persists_after_contents_are_restored(path):
    index, write = open_index("memmap", path)
    for rows in (ROWS[::-1], ROWS):
        write(path, rows)
        with pytest.raises(ValueError, match="has changed"):
            index.search(QUERY, 1)


def test_rewrite_between_batches_raises(path):
    index, write = open_index("memmap", path)
    batches = index.search_batches(k=1, batch_size=10)
    next(batches)
    write(path, ROWS[:10])
    with pytest.raises(ValueError, match="shrank"):
        next(batches)


@pytest.mark.parametrize("new_rows", [ROWS[::-1], ROWS[:10]], ids=len)
@pytest.mark.parametrize("method", ["search_batches", "search_radius_batches"])
def test_rewrite_of_queries_between_batches_raises(method, new_rows, path):
    write_npy(path, ROWS)
    batches = getattr(stnn.Index(ROWS), method)(np.load(path, mmap_mode="r"), 1, batch_size=10)
    next(batches)
    write_npy(path, new_rows)
    with pytest.raises(ValueError, match="has changed"):
        next(batches)


@pytest.mark.parametrize("queries", [QUERY, [[7], [8]]])
def test_rewrite_during_search_raises(path, queries, monkeypatch):
    write_npy(path, ROWS)
    index = stnn.Index(np.load(path, mmap_mode="r"), "canberra")
    monkeypatch.setattr(choice, "choose_screen", lambda *_: None)
    monkeypatch.setattr(ExactScan, "search", lambda *_: write_npy(path, ROWS[::-1]))
    with pytest.raises(ValueError, match="has changed"):
        index.search(queries, 1)


def test_memmap_truncated_before_indexing_raises(path):
    write_npy(path, ROWS)
    rows = np.load(path, mmap_mode="r")
    os.truncate(path, 0)
    with pytest.raises(ValueError, match="shrank"):
        stnn.Index(rows)


def test_memmap_of_unnamed_file_is_watched():
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(ROWS.tobytes())
        index = stnn.Index(np.memmap(file, np.float64, "r", shape=ROWS.shape))
        assert index.search(QUERY, 1).indices.item() == 7
        file.truncate(0)
        with pytest.raises(ValueError, match="shrank"):
            index.search(QUERY, 1)


def test_copied_memmap_keeps_first_result(path):
    write_npy(path, ROWS.astype(">f8"))
    index = stnn.Index(np.load(path, mmap_mode="r"))
    os.truncate(path, 0)
    assert index.search(QUERY, 1).indices.item() == 7


def test_extras_raise_after_rewrite(path):
    index, write = open_index("saved", path)
    index.add(ROWS)  # The rows are now in memory, but the extras are still mapped.
    write(path, ROWS[:10])
    assert index.search(QUERY, 1).indices.item() == 7
    with pytest.raises(ValueError, match="has changed"):
        index.extras["ids"]


@pytest.mark.parametrize("operation", ["save", "pickle", "deepcopy", "add"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_unverified_corrupt_rows_are_not_copied(form, operation, path):
    write_index(path, ROWS, form)
    OPERATIONS[operation](stnn.Index.load(path, verify=False), path.parent)
    flip_bit(path, 71)
    index = stnn.Index.load(path, verify=False)
    with pytest.raises(ValueError, match=r"corrupt.*checksum"):
        OPERATIONS[operation](index, path.parent)
