"""The byte, bit and float32 screens: never wrong, tight enough to matter, and not slack."""

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir
from numba import njit

from stnn.bounds.terms import bound_power
from stnn.engines.brute import ExactScan
from stnn.engines.scan.bit_screen import BitScreen
from stnn.engines.scan.gap_screen import GapScreen
from stnn.engines.scan.screened import ScreenedScan
from stnn.engines.scan.term_screen import TermScreen
from stnn.engines.specs import BIT_SCREEN, TERM_SCREEN
from stnn.filters import Filter
from stnn.kernels.simd.abs_diff import SAD_TARGETS, create_sad_intrinsic, emit_sad, get_supported_sad_targets
from stnn.kernels.simd.lanes import load, store
from tests.engines import nearest, request_of, source_of, within
from tests.reference import assert_same_bits


def rng():
    return np.random.default_rng(0)


def count_missed_hits(values, metric, p=None, **spec_options):
    """How many rows the screened scan loses at radii that each touch a row."""
    source, Q = source_of(values[200:], metric, p, **spec_options), values[:200]
    exact = ExactScan(source)
    radii = nearest(exact, request_of(Q), 4).distances[:, -1]
    return len(within(exact, request_of(Q, radii)).indices) - len(
        within(ScreenedScan(source), request_of(Q, radii)).indices
    )


@pytest.mark.parametrize(
    ("screen", "metric", "p", "values", "shrunk"),
    [
        (GapScreen, "manhattan", None, rng().random((1200, 2)), "shifts"),
        (GapScreen, "chebyshev", None, rng().random((1200, 3)), "shifts"),
        (GapScreen, "manhattan", None, rng().integers(0, 256, (1200, 30)) * 1.0, "gains"),
        (BitScreen, "hamming", None, rng().integers(0, 2, (1200, 70)) * 1.0, "gains"),
        (BitScreen, "jaccard", None, rng().integers(0, 2, (1200, 70)) * 1.0, "gains"),
        (TermScreen, "hamming", None, rng().integers(0, 5, (1200, 30)) * 1.0, "gains"),
        (TermScreen, "canberra", None, rng().random((1200, 30)), "gains"),
        (TermScreen, "braycurtis", None, rng().normal(size=(1200, 30)), "gains"),
        (TermScreen, "jensenshannon", None, rng().random((1200, 200)) + 0.3, "gains"),
        (TermScreen, "minkowski", 3, rng().random((1200, 30)), "gains"),
        (TermScreen, "minkowski", 12, rng().random((1200, 30)), "gains"),
        (TermScreen, "minkowski", 0.7, rng().random((1200, 30)), "gains"),
    ],
)
def test_a_smaller_bound_loses_rows(monkeypatch, screen, metric, p, values, shrunk):
    assert type(ScreenedScan(source_of(values, metric, p))._screen) is screen
    assert count_missed_hits(values, metric, p) == 0
    prepare, factor = screen.prepare, 0.5 if shrunk == "shifts" else 0.99

    def prepare_smaller(self, queries, notes):
        batch = prepare(self, queries, notes)
        return batch._replace(**{shrunk: getattr(batch, shrunk) * factor})

    monkeypatch.setattr(screen, "prepare", prepare_smaller)
    assert count_missed_hits(values, metric, p) > 0


def test_smaller_row_errors_lose_rows(monkeypatch):
    build = GapScreen.__init__

    def build_smaller(self, *arguments):
        build(self, *arguments)
        self.structure.errors[:] //= 2

    monkeypatch.setattr(GapScreen, "__init__", build_smaller)
    assert count_missed_hits(rng().random((1200, 2)), "manhattan") > 0


def create_adversarial_rows(kind):
    values = rng().standard_normal((6040, 24))
    if kind == "outliers":
        values[::50] *= 1e30
    elif kind == "unscaled":
        values *= 10.0 ** rng().integers(-3, 4, 24)
    elif kind == "clusters":
        values += 1e5 * rng().standard_normal((5, 24))[np.arange(6040) % 5]
    elif kind == "heavy tails":
        values = rng().standard_cauchy((6040, 24))
    return values * {"huge": 1e250, "tiny": 1e-250}.get(kind, 1)


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev"])
@pytest.mark.parametrize("kind", ["outliers", "unscaled", "clusters", "heavy tails", "huge", "tiny"])
def test_the_grid_keeps_pruning_on_adversarial_rows(metric, kind):
    values = create_adversarial_rows(kind)
    source, request = source_of(values[40:], metric), request_of(values[1:40])
    result = nearest(ScreenedScan(source), request, 5)
    # Some heavy-tailed queries have a radius wider than any grid that suits the others.
    assert request.stats.totals["verified"] / 39 < (1000 if kind == "heavy tails" else 400)
    assert_same_bits(result, nearest(ExactScan(source), request, 5))


@pytest.mark.parametrize("offset", [3, -40, 1e6])
def test_manhattan_keeps_pruning_for_queries_outside_the_rows(offset):
    values = rng().standard_normal((6040, 24))
    source, request = source_of(values[40:], "manhattan"), request_of(values[:40] + offset)
    result = nearest(ScreenedScan(source), request, 5)
    assert request.stats.totals["verified"] / 40 < 100
    assert_same_bits(result, nearest(ExactScan(source), request, 5))


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
@pytest.mark.parametrize(("count", "width"), [(3, 1), (64, 16), (65, 64), (577, 65), (3000, 300)])
def test_bit_planes_count_rows_of_every_size(metric, count, width):
    values = (rng().random((count + 21, width)) < np.random.default_rng(1).random((count + 21, 1)) ** 2) * 1.0
    values[0], values[1], values[2, 0], values[21], values[-1] = 0, 1, 7, 0, 1
    source, Q = source_of(values[21:], metric), values[:21]
    assert source.spec.screen == BIT_SCREEN
    request = request_of(Q, row_filter=Filter(allowed=np.arange(count) % 5 != 1))
    assert_same_bits(nearest(ScreenedScan(source), request, 2), nearest(ExactScan(source), request, 2))
    assert_same_bits(within(ScreenedScan(source), request), within(ExactScan(source), request))


@pytest.mark.parametrize(
    "metric", [("manhattan",), ("canberra",), ("braycurtis",), ("minkowski", 3), ("minkowski", 0.7)]
)
def test_rows_of_wildly_mixed_sizes_are_never_lost(metric):
    generator = rng()
    centers = generator.standard_normal((70, 3)) * 10.0 ** generator.integers(-300, 300, (70, 1))
    values = generator.permutation(np.repeat(centers, 10, axis=0)) * (1 + 1e-7 * generator.standard_normal((700, 3)))
    assert count_missed_hits(values, *metric) == 0


def test_the_jensenshannon_bound_holds_for_zero_disjoint_and_nearly_equal_rows():
    values = rng().random((1200, 200)) ** 3 * (rng().random((1200, 200)) < 0.5)
    values[:100] = values[300:400] * (1 + np.geomspace(1e-16, 1e-2, 100)[:, None] * rng().normal(size=(100, 200)))
    values[400:700] = np.tile(values[300:400], (3, 1)) * (1 + 1e-8 * rng().normal(size=(300, 200)))
    values[100], values[101], values[1199] = 0, np.arange(200) == 0, 0
    assert count_missed_hits(values, "jensenshannon", screen=TERM_SCREEN) == 0


def test_the_approximate_power_is_below_the_true_one_and_close_to_it():
    @njit
    def apply(values, exponent):
        for offset in range(0, values.size, 8):
            store(values, offset, bound_power(load(values, offset, 8), exponent))

    values = np.exp2(rng().uniform(-5, 5, 80_000)).astype(np.float32)
    for exponent in (0.01, 0.7, 2.5, 12):
        apply(floors := values.copy(), np.float32(exponent))
        ratios = floors / values.astype(np.float64) ** exponent
        assert ratios.max() <= 1
        assert ratios.min() > 0.99 ** (exponent * 1.1 + 1)


@pytest.mark.parametrize("target", get_supported_sad_targets(), ids=lambda target: target.name)
def test_each_instruction_set_sums_the_same_gaps(target):
    gap_sums = create_sad_intrinsic(target)
    apply = njit(lambda a, b, out: store(out, 0, gap_sums(load(a, 0, 16), load(b, 0, 16))))
    a, b = rng().integers(0, 256, (2, 16, 8), np.uint8)
    a[0], b[0] = 255, 0
    apply(a.view(np.int64), b.view(np.int64), sums := np.empty(16, np.int64))
    np.testing.assert_array_equal(sums, np.abs(a.astype(int) - b).sum(axis=1))


@pytest.mark.parametrize(
    ("name", "triple", "features", "instruction"),
    [("arm", "aarch64-linux-gnu", "+neon", "uabd"), ("avx512", "x86_64-linux-gnu", "+avx512bw", "vpsadbw")],
)
def test_other_machines_get_their_own_instruction(name, triple, features, instruction):
    lanes, module = ir.VectorType(ir.IntType(64), 16), ir.Module()
    function = ir.Function(module, ir.FunctionType(lanes, [lanes, lanes]), "gap_sums")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(emit_sad(builder, next(each for each in SAD_TARGETS if each.name == name), *function.args))
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(features=features)
    assert instruction in machine.emit_assembly(llvm.parse_assembly(str(module)))
