"""Absolute differences of unsigned bytes, and their sums (SAD). A 64-bit lane holds eight bytes of one row."""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from stnn.kernels.simd.emit import call, get_type_suffix, i8, i16, i32, i64, shuffle


def _as_bytes(builder: Any, words: Any) -> Any:
    return builder.bitcast(words, ir.VectorType(i8, 8 * words.type.count))


def _emit_binary(builder: Any, name: str, a: Any, b: Any) -> Any:
    return call(builder, f"llvm.{name}.{get_type_suffix(a.type)}", a.type, a, b)


def _emit_abs_diff(builder: Any, a: Any, b: Any) -> Any:
    return builder.sub(_emit_binary(builder, "umax", a, b), _emit_binary(builder, "umin", a, b))


def _create_x86_sad(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: call(builder, name, ir.VectorType(i64, a.type.count // 8), a, b)


def _emit_arm_sad(builder: Any, a: Any, b: Any) -> Any:
    sums = call(builder, "llvm.aarch64.neon.uabd.v16i8", a.type, a, b)
    for element in (i16, i32, i64):
        wider = ir.VectorType(element, sums.type.count // 2)
        sums = call(
            builder, f"llvm.aarch64.neon.uaddlp.{get_type_suffix(wider)}.{get_type_suffix(sums.type)}", wider, sums
        )
    return sums


def _emit_portable_sad(builder: Any, a: Any, b: Any) -> Any:
    sums = _emit_abs_diff(builder, a, b)
    for element in (i16, i32, i64):
        wider, half = ir.VectorType(element, sums.type.count // 2), element.width // 2
        pairs = builder.bitcast(sums, wider)
        sums = builder.add(builder.and_(pairs, wider(2**half - 1)), builder.lshr(pairs, wider(half)))
    return sums


class SadTarget(NamedTuple):
    name: str
    is_supported: Callable[[str, list[str]], bool]  # (triple, features)
    lanes: int  # 64-bit lanes in a register
    emit_sums: Callable[..., Any]  # (builder, bytes, bytes): the sum of the eight absolute differences in each lane


SAD_TARGETS = (
    SadTarget("avx512", lambda _, features: "+avx512bw" in features, 8, _create_x86_sad("llvm.x86.avx512.psad.bw.512")),
    SadTarget("avx2", lambda _, features: "+avx2" in features, 4, _create_x86_sad("llvm.x86.avx2.psad.bw")),
    SadTarget("sse2", lambda triple, _: triple.startswith("x86_64"), 2, _create_x86_sad("llvm.x86.sse2.psad.bw")),
    SadTarget("arm", lambda triple, _: triple.startswith(("aarch64", "arm64")), 2, _emit_arm_sad),
    SadTarget("portable", lambda *_: True, 2, _emit_portable_sad),
)


def get_supported_sad_targets() -> list[SadTarget]:
    """Return the targets that Numba's target CPU supports, fastest first. That CPU may differ from the host."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    return [target for target in SAD_TARGETS if target.is_supported(triple, features.split(","))]


def emit_sad(builder: Any, target: SadTarget, a: Any, b: Any) -> Any:
    """Emit the SAD of each lane. The lane count must be a power of two, and at least `target.lanes`."""
    count = a.type.count
    if count == target.lanes:
        return target.emit_sums(builder, _as_bytes(builder, a), _as_bytes(builder, b))
    low, high = (
        emit_sad(builder, target, shuffle(builder, a, half), shuffle(builder, b, half))
        for half in (range(count // 2), range(count // 2, count))
    )
    return builder.shuffle_vector(low, high, ir.VectorType(i32, count)(list(range(count))))


def create_sad_intrinsic(target: SadTarget) -> Any:
    @intrinsic
    def sad(_: Any, a: Any, b: Any) -> Any:
        return a(a, b), lambda _, builder, __, args: emit_sad(builder, target, *args)

    return sad


sum_abs_diffs = create_sad_intrinsic(get_supported_sad_targets()[0])


@intrinsic
def max_abs_diffs(_: Any, maxima: Any, a: Any, b: Any) -> Any:
    """Return `max(maxima, abs(a - b))` for each byte."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        old, left, right = (_as_bytes(builder, words) for words in args)
        return builder.bitcast(_emit_binary(builder, "umax", old, _emit_abs_diff(builder, left, right)), args[0].type)

    return maxima(maxima, a, b), generate


@intrinsic
def max_byte(_: Any, words: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        largest, vector_type = args[0], args[0].type
        for shift in (32, 16, 8):
            halves = (_as_bytes(builder, item) for item in (largest, builder.lshr(largest, vector_type(shift))))
            largest = builder.bitcast(_emit_binary(builder, "umax", *halves), vector_type)
        return builder.and_(largest, vector_type(255))

    return words(words), generate
