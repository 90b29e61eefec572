"""Each part of the bound holds where it is tight, and the tests notice when it is shrunk."""

import numpy as np
import pytest
from scipy import stats

from stnn.bounds.axes import compute_principal_axes
from stnn.bounds.frame import Frame
from stnn.bounds.layout import create_layout
from stnn.bounds.points import Points
from stnn.bounds.projection import SOFTENING, Projection
from stnn.core.sampling import MISS_RATE, sample_rank
from stnn.engines.brute import ExactScan
from stnn.engines.scan.screened import ScreenedScan
from stnn.engines.specs import CodeOptions
from stnn.kernels.simd.dot_tile import ERROR
from tests.reference import assert_same_bits
from tests.scan.engines import build, nearest, within


def assert_finds_rows_on_the_radius(engine, X, Q, metric):
    exact = build(ExactScan, X, metric)
    radii = nearest(exact, Q, 10).distances[:, -1]
    assert_same_bits(within(engine, Q, radii), within(exact, Q, radii))


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_shrinking_the_error_of_the_codes_loses_rows(metric):
    rng = np.random.default_rng(0)
    X, Q = rng.standard_normal((2000, 3)), rng.standard_normal((2000, 3))
    engine = build(ScreenedScan, X, metric)
    assert_finds_rows_on_the_radius(engine, X, Q, metric)
    engine.structure.codes.terms[:, ERROR] *= 0.1
    with pytest.raises(AssertionError):
        assert_finds_rows_on_the_radius(engine, X, Q, metric)


def test_raising_the_lower_bounds_of_the_cells_loses_rows():
    rng = np.random.default_rng(0)
    X, Q = rng.standard_normal((2000, 2)), rng.standard_normal((2000, 2))
    engine = build(ScreenedScan, X, code_options=CodeOptions(None, 16, True))
    assert_finds_rows_on_the_radius(engine, X, Q, "euclidean")
    engine.structure.cells.inverses[:] *= 1.05
    with pytest.raises(AssertionError):
        assert_finds_rows_on_the_radius(engine, X, Q, "euclidean")


@pytest.mark.parametrize("softening", [0.0, SOFTENING])
@pytest.mark.parametrize("noise", [0.0, 1e-4, 0.3])
def test_projected_points_lie_within_their_errors(noise, softening):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((500, 5)) @ rng.standard_normal((5, 300)) + noise * rng.standard_normal((500, 300))
    X *= 10.0 ** rng.uniform(-6, 2, (500, 1))
    projection = Projection.from_axes(
        compute_principal_axes(X.astype(np.float32), 15), Frame(np.zeros(300), 0.25), softening
    )
    left, _, right = np.linalg.svd(np.hstack(projection.linear.panels)[:, :15].astype(np.float64), full_matrices=False)
    axes, result = left @ right, Points.from_array(X).project(projection)
    remainders = ((X / 4 - X / 4 @ axes @ axes.T) ** 2).sum(axis=1)
    exact = np.column_stack([X / 4 @ axes, np.sqrt(remainders + softening)])
    assert (np.linalg.norm(result.rows - exact, axis=1) <= result.errors).all()


@pytest.mark.parametrize("decay", [1, 0.9, 0.01, 0])
@pytest.mark.parametrize("copies", [1, 40])
def test_principal_axes_are_orthonormal_or_zero_and_hold_most_of_the_rows(decay, copies):
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.standard_normal((90, 90)))[0]
    X = np.repeat(rng.standard_normal((400 // copies, 90)) * decay ** np.arange(90.0) @ turn, copies, axis=0)
    axes = compute_principal_axes(X[rng.permutation(400)].astype(np.float32), 30)
    np.testing.assert_allclose(axes.T @ axes, np.diag(axes.any(axis=0) * 1.0), atol=1e-13)
    assert ((X @ axes) ** 2).sum() > 0.9 * (np.linalg.svd(X)[1][:30] ** 2).sum()


@pytest.mark.parametrize("k", [1, 2, 10, 100, 50_000])
@pytest.mark.parametrize("share", [3e-4, 1 / 64, 1 / 4, 0.9])
def test_the_sample_rank_is_the_least_that_rarely_misses(k, share):
    rank = sample_rank(k, share)
    assert 1 <= rank <= k
    assert stats.binom.sf(rank - 1, k - 1, share) <= MISS_RATE < stats.binom.sf(rank - 2, k - 1, share)


def test_a_stage_samples_all_parts_of_the_rows():
    order = create_layout(100_001, 16).order
    np.testing.assert_array_equal(np.sort(order[order >= 0]), np.arange(100_001))
    first = order[: len(order) // 64]
    assert stats.chisquare(np.bincount(first // 10_001)).pvalue > 1e-3
    assert stats.chisquare(np.bincount(first % 8)).pvalue > 1e-3
