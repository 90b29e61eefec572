import numpy as np
import pytest
from numba import njit

from stnn.core.results import NO_ROW, Hits, Neighbors
from stnn.kernels.selection import (
    ADD_MANY_PADDING,
    Collector,
    add_many,
    finish,
    merge_hits,
    merge_neighbors,
    shrink_threshold,
)
from stnn.kernels.simd.memory import pointer

DISTRIBUTIONS = {
    "uniform": lambda rng, count: rng.random(count),
    "few values": lambda rng, count: rng.integers(-1, 3, count) * 1.0,
    "all equal": lambda rng, count: np.zeros(count),
    "every magnitude": lambda rng, count: rng.choice([-1, 1], count) * 10.0 ** rng.uniform(-320, 308, count),
    "tight with infinities": lambda rng, count: np.where(
        rng.random(count) < 0.02, np.inf, 1 + 1e-14 * rng.random(count)
    ),
}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("count", [0, 1, 24, 25, 1000, 30_000])
def test_merged_hits_sorted_by_distance_then_row(distribution, count):
    rng = np.random.default_rng(count)
    distances, rows, split_index = DISTRIBUTIONS[distribution](rng, count), rng.permutation(count) * 2**33, count // 3
    chunks = [
        Hits(np.array([0, 0, len(rows[span])]), rows[span], distances[span])
        for span in (np.s_[:split_index], np.s_[split_index:])
    ]
    merged, order = merge_hits(chunks), np.lexsort((rows, distances))
    assert merged.indptr.tolist() == [0, 0, count]
    np.testing.assert_array_equal(merged.indices, rows[order])
    np.testing.assert_array_equal(merged.distances, distances[order])


@njit
def add_and_shrink(collector, distances, rows, count):
    add_many(collector, 0, pointer(distances, 0), pointer(rows, 0), count)
    shrink_threshold(collector, 0, collector.k)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("k", [1, 48, 49, 500, 2990])
@pytest.mark.parametrize("chunk_count", [1, 7, 200])
def test_top_k_independent_of_chunking(distribution, k, chunk_count):
    rng, collector, actual = np.random.default_rng(k), Collector.start(k, np.array([np.inf])), Neighbors.empty(1, k)
    distances, rows = DISTRIBUTIONS[distribution](rng, 3000), rng.permutation(3000)
    for chunk in np.array_split(np.arange(3000), chunk_count):
        add_and_shrink(
            collector, *(np.pad(item[chunk], (0, ADD_MANY_PADDING)) for item in (distances, rows)), len(chunk)
        )
    finish(collector, actual)
    order = np.lexsort((rows, distances))[:k]
    np.testing.assert_array_equal(actual.indices[0], rows[order])
    np.testing.assert_array_equal(actual.distances[0], distances[order])


@pytest.mark.parametrize("other_k", [1, 4, 9])
def test_merge_neighbors_keeps_top_k(other_k):
    rng = np.random.default_rng(0)
    pairs = np.empty((50, 4 + other_k), [("distance", "f8"), ("row", "i8")])
    pairs["distance"], pairs["row"] = rng.integers(0, 3, pairs.shape), rng.random(pairs.shape).argsort()
    pairs[rng.random(pairs.shape) < 0.4] = (np.inf, NO_ROW)
    left, right, expected = (
        Neighbors(part["distance"].copy(), part["row"].copy())
        for part in (np.sort(pairs[:, :4]), np.sort(pairs[:, 4:]), np.sort(pairs)[:, :4])
    )
    merge_neighbors(left, right)
    np.testing.assert_array_equal(left.distances, expected.distances)
    np.testing.assert_array_equal(left.indices, expected.indices)
