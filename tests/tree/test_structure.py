"""The tree is well formed, and prunes on data that defeat simple trees."""

import numpy as np
import pytest

from stnn.engines.tree.engine import KdTree
from stnn.engines.tree.nodes import BRANCHES
from stnn.filters import Filter
from tests.engines import nearest, request_of, source_of
from tests.reference import assert_same_bits


def create_adversarial_rows(count=150_000):
    rng = np.random.default_rng(0)
    uniform = rng.random((count, 3))
    return {
        "uniform": uniform,
        "all equal": np.full((count, 3), 0.1),
        "mostly one row": np.where(rng.random((count, 1)) < 0.99, 0.5, uniform),
        "signed zeros": np.round(uniform - 0.5),
        "few distinct rows": np.floor(uniform * 4),
        "constant columns": uniform * [0, 1, 0],
        "sorted": uniform[np.argsort(uniform[:, 0])],
        "a line": np.arange(count)[:, None] * [1.0, -2.0, 3.0],
        "many magnitudes": 10 ** (uniform[:, :1] * 200 - 100) * [1, 2, 3],
        "far from the origin": uniform + 1e9,
        "tiny": uniform * 1e-250,
        "huge": uniform * 1e250,
        "one huge outlier": np.vstack([uniform, [1e300, 0, 0]]),
    }


ROWS = create_adversarial_rows()


def scored_per_query(tree, request, k):
    nearest(tree, request, k)
    return request.stats.totals["scored"] / len(request.limits)


@pytest.mark.parametrize("name", ROWS)
def test_leaves_hold_every_row_once_inside_tight_boxes(name):
    X = ROWS[name]
    tree = KdTree(source_of(X, "euclidean")).structure
    points = tree.columns[:, : len(X)].T
    np.testing.assert_array_equal(np.sort(tree.rows), np.arange(len(X)))
    np.testing.assert_array_equal(points, X[tree.rows] * tree.scale)
    starts, stops, children = tree.branches.T
    leaves = np.flatnonzero((children < 0) & (stops > starts))
    leaves = leaves[np.argsort(starts[leaves])]
    np.testing.assert_array_equal(np.append(starts[leaves], len(X)), np.append(0, stops[leaves]))
    for side, extreme in enumerate((np.minimum, np.maximum)):
        sides = tree.boxes[leaves // BRANCHES, :, side, leaves % BRANCHES]
        np.testing.assert_array_equal(sides, extreme.reduceat(points, starts[leaves]))


@pytest.mark.parametrize("name", ROWS)
def test_a_query_scores_few_rows(name):
    X = ROWS[name]
    own_rows = np.arange(0, len(X) - 1, 50)
    request = request_of(X[own_rows], row_filter=Filter(own_rows=own_rows))
    assert scored_per_query(KdTree(source_of(X, "euclidean")), request, 10) < 250


def test_filters_do_not_make_queries_score_rejected_rows():
    X, rng = ROWS["uniform"], np.random.default_rng(1)
    tree, regions, strata = KdTree(source_of(X, "euclidean")), (X[:, 0] > 0.5) * 1, rng.integers(500, size=len(X))
    for row_filter in (
        Filter(allowed=rng.random(len(X)) < 0.01),
        Filter(row_groups=strata, query_groups=strata[:5000], same_group=True),
        Filter(row_groups=regions, query_groups=regions[:5000], same_group=False),
    ):
        assert scored_per_query(tree, request_of(X[:5000], row_filter=row_filter), 5) < 600


def test_a_tree_adopts_a_saved_structure():
    source = source_of(ROWS["tiny"], "euclidean")
    tree, request = KdTree(source), request_of(ROWS["tiny"][:100] * 1.01)
    saved = type(tree.structure)(*map(np.array, tree.structure))
    assert_same_bits(nearest(KdTree(source, saved), request, 4), nearest(tree, request, 4))
