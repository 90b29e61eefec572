"""Lane operations for counting and ranking."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from stnn.kernels.simd.emit import call, emit_prefix_mask, get_element_pointer, get_type_suffix, i32, i64, shuffle
from stnn.kernels.simd.lanes import LanesType
from stnn.kernels.simd.targets import CPU_FEATURES


@intrinsic
def popcount(_: Any, mask: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic(prefer_literal=True)
def prefix_mask(_: Any, true_count: Any, count: Any) -> Any:
    """Return `count` lanes of which the first `true_count` are true. `true_count` must fit in 32 bits."""
    mask_type = LanesType(types.boolean, count.literal_value)
    return mask_type(types.int64, count), lambda _, builder, __, args: emit_prefix_mask(
        builder, args[0], mask_type.count
    )


@intrinsic
def compress_store(_: Any, target: Any, count: Any, values: Any, selected: Any) -> Any:
    """Append the `selected` lanes after `count` elements, and return the new count. May overwrite a whole vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        base, end, vector, mask = args
        # LLVM's portable compress intrinsic crashes if it must split a vector.
        use_avx512 = "avx512f" in CPU_FEATURES and values.count * values.dtype.bitwidth % 512 == 0
        step = 512 // values.dtype.bitwidth if use_avx512 else 1
        for first in range(0, values.count, step):
            chunk, chunk_mask = (shuffle(builder, item, range(first, first + step)) for item in (vector, mask))
            if use_avx512:
                name = f"llvm.x86.avx512.mask.compress.{get_type_suffix(chunk.type)}"
                chunk = call(builder, name, chunk.type, chunk, chunk.type(None), chunk_mask)
            builder.store(chunk, get_element_pointer(builder, base, end, chunk.type), align=values.dtype.bitwidth // 8)
            end = builder.add(end, builder.ctpop(builder.zext(builder.bitcast(chunk_mask, ir.IntType(step)), i64)))
        return end

    return types.int64(target, types.int64, values, selected), generate


@intrinsic
def swap_neighbors(_: Any, values: Any) -> Any:
    """Swap lane 0 with 1, 2 with 3, and so on."""
    order = [lane ^ 1 for lane in range(values.count)]
    return values(values), lambda _, builder, __, args: shuffle(builder, args[0], order)


@intrinsic
def shift_in(_: Any, values: Any, first: Any) -> Any:
    """Shift every lane up by one, and insert `first` in lane 0."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.insert_element(shuffle(builder, args[0], [0, *range(values.count - 1)]), args[1], i32(0))

    return values(values, values.dtype), generate
