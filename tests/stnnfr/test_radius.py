import mpmath
import numpy as np
import pytest

from stnn.stnnfr import radius
from stnn.stnnfr.ball import ring_edges
from stnn.study.samples import sample_uniform_ball


def covered(p, d, s):
    """The paper's own formula for the share of the unit ball within s of a point at d."""

    def cap(size, offset):
        if offset < 0:
            return size**p - cap(size, -offset)
        return size**p / 2 * mpmath.betainc((p + 1) / 2, 0.5, 0, 1 - (offset / size) ** 2, regularized=True)

    d, s = mpmath.mpf(d), mpmath.mpf(s)
    if d >= s + 1:
        return 0
    if d <= abs(s - 1):
        return min(s, 1) ** p
    return cap(mpmath.mpf(1), (d**2 + 1 - s**2) / (2 * d)) + cap(s, (d**2 - 1 + s**2) / (2 * d))


@pytest.mark.parametrize("p", [1, 2, 3, 20, 171, 450, 4096])
def test_the_radius_is_the_root_to_ten_digits(p):
    offsets, taus = np.array([0, 1e-9, 0.3, 0.999, 1, 1.2, 40]), np.array([1e-300, 1e-30, 1e-9, 1e-3, 0.5, 0.99])
    radii = radius(p, offsets[:, None], taus)
    with mpmath.workdps(700 if p <= 20 else 40):
        for (i, j), s in np.ndenumerate(radii):
            assert covered(p, offsets[i], s * (1 - 1e-10)) <= taus[j] <= covered(p, offsets[i], s * (1 + 1e-10))


def test_the_radius_holds_its_share_of_uniform_rows():
    rows = sample_uniform_ball(np.random.default_rng(0), 100_000, 12)
    lengths = np.linalg.norm(rows - 0.8 * np.eye(12)[0], axis=1)
    for tau in (0.01, 0.3, 0.9):
        assert (lengths <= radius(12, 0.8, tau)).mean() == pytest.approx(tau, abs=4 * np.sqrt(tau / len(rows)))


def test_the_edges_of_the_domain_have_closed_forms():
    assert radius(7, 0.25, 1) == 1.25
    assert radius(2, 0, 0.25) == 0.5
    assert radius(1, 0.5, 0.8) == pytest.approx(1.1, rel=1e-14)
    assert radius(50, 1e300, 0.5) == 1e300
    assert radius(3, [], 0.5).shape == (0,)
    assert type(radius(3, 1, 0.5)) is float


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((0, 1, 0.5), "n_features"),
        ((2.5, 1, 0.5), "n_features"),
        ((2, -1, 0.5), "d_over_r"),
        ((2, np.nan, 0.5), "d_over_r"),
        ((2, np.inf, 0.5), "d_over_r"),
        ((2, 1, 0), "tau"),
        ((2, 1, [0.5, 1.1]), "tau"),
    ],
)
def test_arguments_outside_the_domain_are_rejected(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        radius(*arguments)


def test_a_query_takes_the_outer_edge_of_its_ring_or_its_own_offset():
    edges = ring_edges(np.array([0, 0.5, 0.51, 0.8, 1, 1.5]), 4, 2)
    np.testing.assert_allclose(edges, [0.5, 0.5, 0.5**0.5, 0.75**0.5, 1, 1.5])
