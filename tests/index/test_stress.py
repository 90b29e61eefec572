import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import stnn
from stnn.storage import container
from tests.reference import assert_same_bits

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def run_in_child(task):
    child = multiprocessing.get_context("fork").Process(target=task)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode


def test_eight_threads_search_while_another_adds(rng):
    X, Q, step = rng.standard_normal((4000, 24)), rng.standard_normal((8, 24)), 100
    # Each batch holds a row nearer to every query than any before, so no two states answer alike.
    X[::step] = 0
    X[::step, 0], Q[:, 0] = np.arange(40) * 10, 1000
    index, states = stnn.Index(X[:2000]), range(2000, 4001, step)
    expected = {size: stnn.search(X[:size], Q, 5) for size in states}
    index.search(Q, 5)
    done = threading.Event()

    def search():
        while True:
            last, before = done.is_set(), len(index)
            result = index.search(Q, 5)
            size = result.indices[0, 0] + step
            assert before <= size <= len(index)
            assert_same_bits(result, expected[size])
            if last:
                return size

    with ThreadPoolExecutor(8) as pool:
        searchers = [pool.submit(search) for _ in range(8)]
        try:
            for size in states[:-1]:
                index.add(X[size : size + step])
                time.sleep(0.005)
        finally:
            done.set()
    assert [searcher.result() for searcher in searchers] == [4000] * 8


def test_adds_from_many_threads_lose_no_row():
    index = stnn.Index([[0]])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda row: index.add([row]), range(1, 400)))
    assert sorted(index.rows[:, 0]) == list(range(400))


@forks
def test_a_forked_child_searches_and_adds_though_the_parent_held_the_locks(rng):
    X = rng.standard_normal((3000, 24))
    expected, index = stnn.search(X, k=3, n_jobs=2), stnn.Index(X, n_jobs=2)

    def child():
        assert_same_bits(index.search(k=3), expected)
        index.add(X[:1])

    with index._add_lock.get(), index._segments[0].lock.get():
        assert run_in_child(child) == 0


@forks
def test_ctrl_c_stops_a_search_and_leaves_the_index_usable(rng):
    X = rng.standard_normal((20_000, 64), np.float32)
    Q = np.lib.stride_tricks.sliding_window_view(rng.standard_normal(3_000_000, np.float32), 64)
    index = stnn.Index(X, algorithm="brute", n_jobs=2)
    index.prepare(3)
    expected = index.search(X[:1000], 3)

    def child():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sent = []
        threading.Timer(0.5, lambda: (sent.append(time.process_time()), os.kill(os.getpid(), signal.SIGINT))).start()
        with pytest.raises(KeyboardInterrupt):
            index.search(Q, 3)
        # Processor time, over both threads, does not depend on how busy the machine is.
        assert time.process_time() - sent[0] < 2
        assert_same_bits(index.search(X[:1000], 3), expected)

    assert run_in_child(child) == 0


@forks
def test_a_kill_during_save_leaves_the_old_file_whole(data, tmp_path):
    path, write_array = tmp_path / "index.stnn", container._write_array
    stnn.Index(data[1]).save(path)
    old, newer = path.read_bytes(), stnn.Index(data[0])
    newer.prepare()

    def write_and_die(values, file):
        write_array(values, file)
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)

    def child():
        container._write_array = write_and_die
        newer.save(path)

    assert run_in_child(child) == -signal.SIGKILL
    assert path.read_bytes() == old
