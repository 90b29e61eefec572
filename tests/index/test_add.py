import numpy as np
import pytest
from scipy import sparse

import stnn
from stnn import segments
from tests.reference import assert_same_bits


@pytest.fixture(autouse=True)
def many_parts(monkeypatch):
    monkeypatch.setattr(segments, "_TINY_BYTES", 0)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_grown_index_searches_as_one_built_in_one_call(data, form):
    X, Q = data
    whole, grown = stnn.Index(form(X)), stnn.Index(form(X[:2]))
    for number, more in enumerate(np.split(X[2:], [200, 200, 240, 280, 295, 297])):
        grown.add(sparse.csr_array(more) if number % 2 else more)
        grown.search(Q, 2)
    assert len(grown._segments) > 2
    for queries in (Q, None):
        assert_same_bits(grown.search(queries, 25), whole.search(queries, 25))
        assert_same_bits(grown.search_radius(queries, 4), whole.search_radius(queries, 4))
    assert (grown.rows != whole.rows).sum() == 0


def test_added_values_are_never_cast_down():
    index = stnn.Index(np.zeros((1, 1), np.int8))
    index.add([[0.1]])
    assert index.search([0], 2).distances.tolist() == [[0, 0.1]]


def test_rows_added_one_at_a_time_are_seldom_copied(monkeypatch):
    copied, merged = [], segments.merge_segments
    monkeypatch.setattr(
        segments, "merge_segments", lambda some: copied.append(some[-1].stop - some[0].start) or merged(some)
    )
    index = stnn.Index(np.zeros((100_000, 1)))
    for row in range(2000):
        index.add([row])
    assert sum(copied) < 20 * 2000
    assert len(index._segments) <= 8


def test_a_rejected_add_changes_nothing():
    index = stnn.Index([[0.0]], groups=["a"])
    for rows, groups in (([[np.nan]], ["a"]), ([[1, 2]], ["a"]), ([[1]], None), ([[1]], [1]), ([[1]], ["a", "b"])):
        with pytest.raises(ValueError, match=r"NaN|columns|groups"):
            index.add(rows, groups)
    index.add([[1]], ["b"])
    assert index.groups.tolist() == ["a", "b"]


def test_what_the_metric_estimated_stays(data):
    X, Q = data
    index = stnn.Index(X[:50], "seuclidean")
    index.add(X[50:] * 3)
    expected = stnn.search(index.rows, Q, 3, metric="seuclidean", metric_params={"V": index.metric_params["V"]})
    np.testing.assert_allclose(index.metric_params["V"], X[:50].var(axis=0, ddof=1))
    assert_same_bits(index.search(Q, 3), expected)
