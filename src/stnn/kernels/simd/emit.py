"""Helpers for emitting LLVM IR."""

import contextlib
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils

i1, i8, i16, i32, i64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
f32, f64 = ir.FloatType(), ir.DoubleType()


def call(builder: Any, name: str, return_type: Any, *args: Any) -> Any:
    signature = ir.FunctionType(return_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def get_type_suffix(vector_type: Any) -> str:
    """Return a vector type as it appears in the name of an overloaded LLVM intrinsic."""
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def splat(builder: Any, scalar: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, count), None)
    return shuffle(builder, builder.insert_element(empty, scalar, i32(0)), [0] * count)


def shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(vector, vector, ir.VectorType(i32, len(lanes))(lanes))


def emit_prefix_mask(builder: Any, true_count: Any, lanes: int) -> Any:
    lane_indices = ir.VectorType(i32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", lane_indices, splat(builder, builder.trunc(true_count, i32), lanes))


def get_element_pointer(builder: Any, base: Any, offset: Any, pointee: Any) -> Any:
    """Return a pointer to `pointee` at `offset` elements from `base`."""
    offset = i64(offset) if isinstance(offset, int) else offset
    return builder.bitcast(builder.gep(base, [offset]), pointee.as_pointer())


@contextlib.contextmanager
def rolled_loop(builder: Any, first: Any, stop: Any) -> Iterator[Any]:
    """Emit a do-while loop with unrolling disabled: in a tile, the remainder loop would cost more than it saves."""
    before, body, after = builder.block, builder.append_basic_block("loop"), builder.append_basic_block("loop.end")
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.phi(i64)
    index.add_incoming(first, before)
    yield index
    next_index = builder.add(index, i64(1), flags=["nsw"])
    index.add_incoming(next_index, builder.block)
    latch = builder.cbranch(builder.icmp_signed("<", next_index, stop), body, after)
    # LLVM requires the first operand of a loop's metadata node to be the node itself.
    loop = ir.MDValue(builder.module, [], name=str(len(builder.module.metadata)))
    loop.operands = (loop, builder.module.add_metadata(["llvm.loop.unroll.disable"]))
    latch.set_metadata("llvm.loop", loop)
    builder.position_at_end(after)
