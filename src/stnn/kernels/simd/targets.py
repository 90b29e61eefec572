"""The instruction sets that the dot-product tile supports, and their detection."""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core.registry import cpu_target

from stnn.kernels.simd import arm
from stnn.kernels.simd.emit import call, i8, i16, i32, shuffle


def _as_bytes(builder: Any, words: Any) -> Any:
    return builder.bitcast(words, ir.VectorType(i8, 4 * words.type.count))


def _create_dot_emitter(name: str) -> Callable[..., Any]:
    def add_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
        return call(builder, name, sums.type, sums, _as_bytes(builder, rows), _as_bytes(builder, query))

    return add_products


def _emit_avx2_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    shorts = ir.VectorType(i16, 2 * sums.type.count)
    pairs = call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, _as_bytes(builder, rows), _as_bytes(builder, query))
    return builder.bitcast(builder.add(builder.bitcast(sums, shorts), pairs), sums.type)


def _emit_avx2_join_halves(builder: Any, sums: Any) -> Any:
    shorts = ir.VectorType(i16, 2 * sums.type.count)
    return call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, builder.bitcast(sums, shorts), shorts(1))


def _emit_portable_products(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    wide = ir.VectorType(i32, 4 * sums.type.count)
    products = builder.mul(*(builder.sext(_as_bytes(builder, words), wide) for words in (rows, query)))
    for byte in range(4):
        sums = builder.add(sums, shuffle(builder, products, range(byte, wide.count, 4)))
    return sums


class Target(NamedTuple):
    name: str
    features: tuple[str, ...]  # as LLVM names them
    lanes: int  # 32-bit lanes in a register
    vectors: int  # registers of rows in a tile
    # (builder, sums, rows, query): adds to each 32-bit lane the products of its four pairs of bytes
    add_products: Callable[..., Any]
    row_offset: int  # added to row codes if the instruction takes them unsigned
    seconds_per_product: float  # roughly, on one core; for planning only
    query_levels: int = 127
    # If set, each lane holds two 16-bit sums, which this adds into 32 bits. That is twice as fast as widening at every
    # step, but the codes' norms must be small enough to avoid overflow: see `bounds.codes`.
    join_halves: Callable[..., Any] | None = None

    @property
    def block_rows(self) -> int:
        return self.lanes * self.vectors


TARGETS = (
    Target(
        "avx512-vnni",
        ("avx512vnni", "avx512bw"),
        16,
        4,
        _create_dot_emitter("llvm.x86.avx512.vpdpbusd.512"),
        128,
        2.4e-12,
    ),
    Target("avx-vnni", ("avxvnni",), 8, 2, _create_dot_emitter("llvm.x86.avx512.vpdpbusd.256"), 128, 5e-12),
    # Pairs of products saturate at 16 bits, and 2 * 255 * 64 just fits.
    Target("avx2", ("avx2",), 8, 2, _emit_avx2_products, 128, 7e-12, 64, _emit_avx2_join_halves),
    Target("arm-sdot", ("dotprod",), 4, 4, _create_dot_emitter("llvm.aarch64.neon.sdot.v4i32.v16i8"), 0, 8e-12),
    Target("portable", (), 4, 2, _emit_portable_products, 0, 1e-10),
)


def detect_cpu_features(triple: str, cpu: str, features: str) -> set[str]:
    """Return the features of Numba's target, not of the host, so that `NUMBA_CPU_FEATURES` selects a path."""
    enabled = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    if (
        triple.startswith(("aarch64", "arm64"))
        and arm.host_has_dotprod()
        and arm.target_has_dotprod(triple, cpu, features)
    ):
        enabled.add("dotprod")
    return enabled


CPU_FEATURES = detect_cpu_features(*cpu_target.target_context.codegen().magic_tuple())


def get_supported_targets() -> list[Target]:
    """Return the targets that the CPU supports, fastest first."""
    return [target for target in TARGETS if CPU_FEATURES.issuperset(target.features)]


TARGET = get_supported_targets()[0]
