"""`predict` and `tune` share the k-th weight among tied rows, so the order of the rows does not matter."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import r2_score

from tests.tie_reference import get_means, get_probabilities, get_vote_weights

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.integers(0, 3, (400, 2)) / 2, columns=["a", "b"]).assign(
    label=RNG.choice(["no", "yes"], 400), amount=RNG.normal(size=400), site=RNG.choice(list("uvw"), 400)
)
DISTANCES = cdist(TABLE[["a", "b"]], TABLE[["a", "b"]])
NOT_SELF, OTHER_SITE = ~np.eye(400, dtype=bool), TABLE.site.to_numpy()[:, None] != TABLE.site.to_numpy()
OPTIONS = "--columns a,b --no-scale"


@pytest.mark.parametrize(
    ("arguments", "allowed"),
    [("", NOT_SELF), ("t.csv", True), ("t.csv --group site --match other", OTHER_SITE)],
    ids=["self", "queries", "groups"],
)
@pytest.mark.parametrize("k", [5, 60])
def test_predict_shares_the_weight_among_ties(stnn, arguments, allowed, k):
    TABLE.to_csv("t.csv", index=False)
    votes = get_vote_weights(DISTANCES, k, allowed=allowed)
    probabilities = stnn(f"predict t.csv {arguments} --target label -k {k} {OPTIONS}").column("probability_yes", float)
    np.testing.assert_allclose(probabilities, get_probabilities(votes, TABLE.label.to_numpy())[:, 1])
    means = stnn(f"predict t.csv {arguments} --target amount -k {k} {OPTIONS}").column("prediction", float)
    np.testing.assert_allclose(means, get_means(votes, TABLE.amount.to_numpy()))


@pytest.mark.parametrize(
    ("arguments", "allowed"), [("", NOT_SELF), ("--group site", OTHER_SITE)], ids=["rows", "groups"]
)
def test_tune_shares_the_weight_among_ties(stnn, arguments, allowed):
    TABLE.to_csv("t.csv", index=False)
    scores = stnn(f"tune t.csv {arguments} --target amount -k 50 {OPTIONS}").column("r2_uniform", float)
    for k in (1, 5, 43, 50):
        predicted = get_means(get_vote_weights(DISTANCES, k, allowed=allowed), TABLE.amount.to_numpy())
        assert scores[k - 1] == pytest.approx(r2_score(TABLE.amount, predicted))


def test_tune_does_not_depend_on_the_row_order(stnn):
    # The row at site x has no neighbor, and so no score.
    table = TABLE.assign(site=["x", *TABLE.site[1:]])
    table.to_csv("t.csv", index=False)
    table.sort_values("label").to_csv("sorted.csv", index=False)
    first, second = (
        stnn(f"tune {name} --target label --group site --match same {OPTIONS}") for name in ("t.csv", "sorted.csv")
    )
    assert first.out == second.out
    assert "no score, for 1 row" in first.err
