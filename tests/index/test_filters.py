import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import stnn
from stnn import segments
from stnn.core.grouping import Grouping
from stnn.execution import executor
from stnn.planner.filtering import Route
from stnn.planner.plan import PlanOptions
from tests.engines import search_with_plan
from tests.reference import assert_nearest, assert_same_bits, assert_within, distance_matrix

ROUTES = {
    "dense": [[route] for route in Route] + [list(Route)],
    "sparse": [[Route.COPIED_SUBSET], [Route.INLINE_FILTER, Route.COPIED_SUBSET]],
}


@pytest.mark.parametrize(("form", "routes"), [(form, routes) for form in ROUTES for routes in ROUTES[form]])
@pytest.mark.parametrize(("mquery_groups", "match"), [(True, None), (True, "same"), (True, "other"), (False, "same")])
@pytest.mark.parametrize("own", [False, True])
def test_every_route_returns_just_the_accepted_rows(data, rng, monkeypatch, form, routes, mquery_groups, match, own):
    monkeypatch.setattr(executor, "_CHUNK_BYTES", 10_000)
    monkeypatch.setattr(segments, "_TINY_BYTES", 0)
    plan = PlanOptions(routes=routes, max_subset_bytes=8000)
    X, Q = data[0], None if own else data[1]
    groups, where = rng.geometric(0.3, len(X)), rng.random(len(X)) < 0.6 if mquery_groups else None
    query_groups = groups if own else rng.integers(0, 9, len(Q))
    index = stnn.Index(sparse.csr_array(X[:250]) if form == "sparse" else X[:250], "sqeuclidean", groups=groups[:250])
    index.add(X[250:], groups[250:])
    matrix = distance_matrix(X, Q, "sqeuclidean")
    if mquery_groups:
        matrix[:, ~where] = np.nan
    if match:
        matrix[(query_groups[:, None] == groups) != (match == "same")] = np.nan
    filters = {"where": where, "match": match, "query_groups": query_groups if match and not own else None}
    assert_nearest(search_with_plan(index, plan, Q, 6, **filters), matrix, 6)
    assert_within(search_with_plan(index, plan, Q, limit=18, **filters), matrix, 18)


def test_a_mask_that_leaves_nothing_gives_padding(data):
    index, where = stnn.Index(data[0]), np.zeros(300, bool)
    assert (index.search(data[1], 2, where=where).indices == stnn.NO_ROW).all()
    assert not index.search_radius(data[1], 100, where=where).indptr.any()


def test_selective_filters_verify_only_accepted_rows(rng):
    X, groups = rng.standard_normal((20_000, 32)), rng.permutation(20_000) // 10
    index = stnn.Index(X, groups=groups)
    assert index.explain(k=3, match="same").verified <= 10
    assert index.explain(X[:5], 3, where=groups < 5).verified <= 50


DAYS = [datetime.date(2020, 1, day) for day in (1, 2, 1, 2)]


@pytest.mark.parametrize(
    ("groups", "label"),
    [
        ([-5, 7, -5, 7], 7.0),
        ([False, True, False, True], 1),
        (np.array([2**63, 2**63 + 1] * 2, np.uint64), 2**63 + 1),
        ([0.5, 1.0, 0.5, 1.0], 1),
        (["1", 1, "1", 1], 1),
        (np.array(["a", "bb", "a", "bb"]), "bb"),
        (pd.Categorical(["a", "b", "a", "b"]), "b"),
        (pl.Series(["a", "b", "a", "b"]), "b"),
        (pl.Series(DAYS), DAYS[1]),
        (pd.to_datetime(DAYS), pd.Timestamp(DAYS[1])),
    ],
)
def test_equal_labels_match_whatever_their_type(groups, label):
    result = stnn.search(np.arange(4)[:, None], [0], 3, groups=groups, query_groups=[label], match="same")
    assert result.indices.tolist() == [[1, 3, stnn.NO_ROW]]


def test_an_unknown_label_is_in_no_group():
    index = stnn.Index([[0], [1]], groups=["a", "b"])
    assert index.search([0], 1, query_groups="c", match="same").indices.tolist() == [[stnn.NO_ROW]]
    assert index.search([0], 1, query_groups="c", match="other").indices.tolist() == [[0]]


@pytest.mark.parametrize("scale", [1, 2**51])
def test_grouping_is_a_stable_sort(rng, scale):
    codes = rng.integers(-3, 4, 5000) * scale
    grouping = Grouping.from_codes(codes)
    assert_same_bits((grouping.members, grouping.codes), (np.argsort(codes, kind="stable"), np.unique(codes)))
