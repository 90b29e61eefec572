"""The margins are necessary, and the bounds prune most rows."""

import numpy as np
import pytest
from scipy import sparse

from tests.sparse.helpers import Searcher, generate_hard_rows, get_case

HARD_ROWS = generate_hard_rows()
TIGHT_BOUND_METRICS = [
    "euclidean",
    "sqeuclidean",
    "manhattan",
    "minkowski2-weighted",
    "cosine",
    "correlation",
    "inner_product",
]
TIGHT_BOUND_METRICS += ["canberra", "braycurtis", "hellinger", "hamming", "jaccard"]


def assert_margin_required(name, rows, **smaller_margin):
    case, X, Q = get_case(name), rows[40:], rows[:40]
    full_ranking = Searcher(case, X, Q).rank_all_rows()
    Searcher(case, X, Q).assert_matches_full_ranking(full_ranking, (1, 3, 9))
    with pytest.raises(AssertionError):
        Searcher(case, X, Q, scale_overrides=smaller_margin).assert_matches_full_ranking(full_ranking, (1, 3, 9))


# Hamming sums multiples of 0.5, which is exact in float32.
@pytest.mark.parametrize("name", [name for name in TIGHT_BOUND_METRICS if name != "hamming"])
def test_smaller_relative_margin_loses_neighbors(name):
    assert_margin_required(name, HARD_ROWS["text"], relative_margin=2.0**-36)


@pytest.mark.parametrize("name", ["euclidean", "sqeuclidean"])
def test_zero_absolute_margin_loses_neighbors(name):
    rows = HARD_ROWS["signed counts"].copy()
    rows[-1, 0] = 1e33
    assert_margin_required(name, rows, absolute_margin=0.0)


def generate_documents(count, width=3000, length=10):
    rng = np.random.default_rng(0)
    columns = np.minimum(rng.zipf(1.2, count * length) + rng.integers(0, 3, count * length), 10**9) % width
    entries = (rng.uniform(0.5, 1.5, count * length), (np.repeat(np.arange(count), length), columns))
    return sparse.csr_array(entries, shape=(count, width))


@pytest.mark.parametrize("name", TIGHT_BOUND_METRICS)
def test_tight_bound_takes_one_round_and_verifies_few_rows(name):
    rows = generate_documents(3050)
    searcher = Searcher(get_case(name), rows[50:], rows[:50])
    searcher.nearest(10)
    assert searcher.stats.rounds == 1
    assert searcher.stats.totals["verified"] < 50 * 60


def test_loose_bound_takes_two_rounds():
    rows = generate_documents(1050)
    searcher = Searcher(get_case("minkowski3"), rows[50:], rows[:50])
    searcher.nearest(3)
    assert searcher.stats.rounds == 2


@pytest.mark.parametrize("name", ["euclidean", "cosine", "jaccard", "correlation", "chebyshev"])
def test_tied_disjoint_rows_and_duplicates_are_pruned(name):
    X = sparse.vstack([sparse.eye_array(2000, 2010), np.tile(np.eye(1, 2010, 2000), (500, 1))])
    searcher = Searcher(get_case(name), X, sparse.eye_array(10, 2010, k=2000))
    np.testing.assert_array_equal(searcher.nearest(4).indices, [range(2000, 2004), *[range(4)] * 9])
    assert searcher.stats.totals["verified"] <= 10 * 6


@pytest.mark.parametrize("name", ["euclidean", "cosine"])
def test_disjoint_rows_skipped_after_overlap_scan(name):
    rows = sparse.eye_array(300, format="csr")
    searcher = Searcher(get_case(name), rows, rows[:10])
    assert searcher.nearest(200).indices[3].tolist() == [3, 0, 1, 2, *range(4, 200)]
    assert searcher.stats.totals["verified"] == 10


def test_large_k_takes_one_round():
    rows = generate_documents(1020)
    searcher = Searcher(get_case("cosine"), rows[20:], rows[:20])
    searcher.nearest(200)
    assert searcher.stats.rounds == 1
