"""What the exact functions promise: known values, any scale, exact ties."""

import decimal
import math
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import stnn
from stnn.kernels.compiler.jit import kernel
from stnn.kernels.simd.lanes import load, store
from stnn.metrics.elementary import exp2, log2_parts
from tests.engines import all_distances
from tests.metric_reference import CASES

FLAT = [case for case in CASES if not case.metric.startswith("haversine")]
# The power of the scale by which a distance grows; the other metrics ignore it.
DEGREES = {"euclidean": 1, "manhattan": 1, "chebyshev": 1, "minkowski": 1, "sqeuclidean": 2, "inner_product": 2}


def distance(q, x, metric, p=None, **params):
    return all_distances([x], [q], metric, p, params)[0, 0]


@pytest.mark.parametrize("case", [c for c in FLAT if c.metric not in ("inner_product", "hellinger")], ids=str)
def test_definitions_are_scipys(case):
    X = case.rows(60, 11)
    options = case.options(11)
    extra = (options["metric_params"] or {}) | ({"p": case.p} if case.p else {})
    extra |= {"seuclidean": {"V": X.var(axis=0, ddof=1)}, "mahalanobis": {"VI": np.linalg.inv(np.cov(X.T))}}.get(
        case.metric, {}
    )
    expected = cdist(X[:5] * 1.5 + X[5:10], X, case.metric.replace("manhattan", "cityblock"), **extra)
    np.testing.assert_allclose(all_distances(X, X[:5] * 1.5 + X[5:10], **options), expected, rtol=1e-10)


@pytest.mark.parametrize("case", [case for case in CASES if case.metric != "inner_product"], ids=str)
def test_identical_rows_are_at_zero_and_distances_are_symmetric(case):
    X = case.rows(40, 13)
    distances = all_distances(X, X, **case.options(X.shape[1]))
    assert not np.diag(distances).any()
    assert not np.signbit(distances).any()
    np.testing.assert_array_equal(distances, distances.T)


@pytest.mark.parametrize("case", FLAT, ids=str)
@pytest.mark.parametrize("power", [-1000, -480, 480, 1000])
def test_scale_changes_only_the_unit(case, power):
    degree, options, X = DEGREES.get(case.metric, 0), case.options(9), case.rows(30, 9)
    if case.metric in ("seuclidean", "mahalanobis"):
        degree, options["metric_params"] = 1, {"V": X.var(axis=0) if case.metric == "seuclidean" else np.cov(X.T)}
    if abs(degree * power) > 1000:
        with pytest.raises(ValueError, match="float64"):
            stnn.search(X * 2.0**power, X * 2.0**power, len(X), **options)
        return
    scaled = all_distances(X * 2.0**power, X * 2.0**power, **options) / 2.0 ** (degree * power)
    np.testing.assert_allclose(scaled, all_distances(X, X, **options), rtol=1e-13, atol=case.atol)


@pytest.mark.parametrize("metric", ["cosine", "correlation", "canberra", "braycurtis", "hellinger", "jensenshannon"])
@pytest.mark.parametrize("unit", [2.0**1020, 5e-324])
def test_ratios_hold_at_the_ends_of_float64(metric, unit):
    X = np.random.default_rng(0).integers(0, 16, (20, 9)).astype(float)
    np.testing.assert_allclose(all_distances(X * unit, X * unit, metric), all_distances(X, X, metric), rtol=1e-13)


def test_minkowski_200_is_right_near_100():
    X = np.random.default_rng(0).integers(0, 200, (20, 6))
    with decimal.localcontext(prec=40):
        sums = [decimal.Decimal(sum(abs(int(gap)) ** 200 for gap in row - X[0])) for row in X]
        expected = [float(total ** (1 / decimal.Decimal(200))) for total in sums]
    np.testing.assert_allclose(all_distances(X, X[:1], "minkowski", 200)[0], expected, rtol=1e-15)


def test_minkowski_is_exact_on_small_integers():
    assert distance([0, 0], [1, 12], "minkowski", 3) == distance([0, 0], [9, 10], "minkowski", 3)
    assert distance([0, 0, 0], [3, 4, 5], "minkowski", 3) == 6
    assert distance([0, 0], [1, 4], "minkowski", 0.5) == 9
    assert distance([0, 0], [3, 1], "minkowski", 2, w=[2, 7]) == 5
    steps = np.arange(1.0, 200)[:, None]
    for p in (1.5, 2.7, 3, 4, 7, 200):
        np.testing.assert_allclose(all_distances(steps, [[0]], "minkowski", p)[0], steps[:, 0], rtol=3e-16 * (p == 1.5))


def test_weights_may_hide_a_difference_that_overflows():
    q, x = [-1.5e308, 1.0], [1.5e308, 4.0]
    for p in (0.7, 1, 2, 3, np.inf):
        assert distance(q, x, "minkowski", p, w=[0, 1]) == pytest.approx(3, rel=1e-15)
    assert distance(q, x, "minkowski", 2, w=[1e-20, 1]) == pytest.approx(3e298, rel=1e-15)


def test_a_tiny_exponent_has_a_root_beyond_float64():
    assert distance([0] * 16, [2.0**-900] * 16, "minkowski", 1 / 300) == pytest.approx(2.0**300, rel=1e-12)


def test_inner_products_overflow_to_infinity_and_cancel_to_zero():
    assert distance([1e200, 1e200], [1e200, -1e200], "inner_product") == 0
    assert distance([1e200, 1e200], [1e200, -2e200], "inner_product") == np.inf
    assert distance([1e200, 1e200], [2e200, -1e200], "inner_product") == -np.inf
    assert not np.signbit(distance([1, 0], [0, 1], "inner_product"))


def test_an_inner_product_that_underflows_is_rejected_only_if_it_is_returned():
    X, q = np.array([[1e-200, 0], [1, 0], [0, 1e-200], [-5e-324, 0], [0, 1e300]]), [1e-200, 0]
    np.testing.assert_array_equal(all_distances(X, [q], "inner_product")[0], [-5e-324, -1e-200, 0, 5e-324, 0])
    assert distance([0, 0], [1e300, 1], "inner_product") == 0
    assert distance([5e-324], [5e-324], "inner_product") < 0
    assert stnn.search(X, q, 1, metric="inner_product").indices[0, 0] == 1
    with pytest.raises(ValueError, match="float64"):
        stnn.search(X, q, 2, metric="inner_product")


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_near_duplicates_keep_their_order(metric):
    steps = 2.0**-36 * np.arange(1, 30)
    X = np.array([1.0, -1, 0, 0]) + steps[:, None] * [0, 0, 1, -1]
    np.testing.assert_allclose(all_distances(X, [[1, -1, 0, 0]], metric)[0], steps**2 / 2, rtol=1e-9)


def test_correlation_ignores_any_offset():
    X = np.random.default_rng(0).integers(0, 9, (20, 11)).astype(float)
    np.testing.assert_array_equal(all_distances(X + 2.0**52, X, "correlation"), all_distances(X, X, "correlation"))


@pytest.mark.parametrize(
    ("metric", "to_other", "to_itself"),
    [
        ("cosine", 1, 1),
        ("correlation", 1, 1),
        ("canberra", 2, 0),
        ("braycurtis", 1, 0),
        ("jaccard", 1, 0),
        ("hellinger", 1, 0),
        ("jensenshannon", math.sqrt(math.log(2)), 0),
    ],
)
def test_zero_rows_have_their_documented_distance(metric, to_other, to_itself):
    expected = [[to_itself, to_other], [to_other, 0]]
    np.testing.assert_array_equal(all_distances(*[[[0, 0, 0], [0.3, 0, 7]]] * 2, metric), expected)


def test_constant_rows_are_at_one_under_correlation():
    assert (all_distances([[0.1] * 7, [1e300] * 7, range(7)], [[0.1] * 7, [-3e-320] * 7], "correlation") == 1).all()


@pytest.mark.parametrize("metric", ["cosine", "jaccard", "braycurtis", "hellinger", "jensenshannon"])
def test_disjoint_rows_tie_exactly(metric):
    X, Q = np.random.default_rng(0).random((2, 30, 21))
    X[:, ::2] = Q[:, 1::2] = 0
    assert len(np.unique(all_distances(X, Q, metric))) == 1


def test_haversine_keeps_its_digits_at_the_date_line_the_poles_and_the_antipode():
    km_per_degree, step = 6371.0088 * math.pi / 180, 2.0**-30
    for q, x, degrees in [
        ([0, 180 - step], [0, -180 + step], 2 * step),
        ([0, 360 - step], [0, 1e-12], step + 1e-12),
        ([0, 720 + step], [0, -1080], step),
        ([90 - step, 10], [90 - step, -170], 2 * step),
        ([90, 10], [90, 77], 0),
        ([12, 180], [12, -180], 0),
        ([30, 0], [-30 + step, 180], 180 - step),
        ([0, 0], [3e-200, 4e-200], 5e-200),
    ]:
        assert distance(q, x, "haversine_km") == pytest.approx(degrees * km_per_degree, rel=1e-14, abs=0)
    across = distance([0, math.pi - step], [0, step - math.pi], "haversine")
    assert across == pytest.approx(2 * step + 2 * math.sin(math.pi), rel=1e-14, abs=0)
    assert distance([0, 1e22], [0, 0], "haversine") == pytest.approx(math.acos(math.cos(1e22)), rel=1e-14)


def test_logarithm_and_exponential_are_accurate():
    @kernel
    def apply(values, exponents):
        for offset in range(0, values.size, 8):
            whole, rest = log2_parts(load(values, offset, 8))
            store(values, offset, whole + rest)
            store(exponents, offset, exp2(load(exponents, offset, 8)))

    rng = np.random.default_rng(0)
    exponents = np.concatenate([rng.uniform(-999, 999, 4000), rng.uniform(-1, 1, 4000), rng.normal(0, 1e-9, 800)])
    logarithms, powers = np.exp2(exponents), exponents.copy()
    apply(logarithms, powers)
    np.testing.assert_allclose(logarithms, np.log2(np.exp2(exponents)), rtol=1e-15)
    np.testing.assert_allclose(powers, np.exp2(exponents), rtol=1e-15)


SAME_BITS = """
import numpy as np
from tests.engines import all_distances
X = np.random.default_rng(0).random((40, 27))
result = b"".join(all_distances(X, X, *metric).tobytes() for metric in [("minkowski", 2.7), ("jensenshannon",)]).hex()
"""


def test_logarithms_and_powers_are_the_same_bits_without_vector_extensions():
    environment = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    there = subprocess.check_output([sys.executable, "-c", SAME_BITS + "print(result)"], env=environment, text=True)
    exec(SAME_BITS, here := {})
    assert there.strip() == here["result"]
