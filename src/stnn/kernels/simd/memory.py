"""Raw pointers for compiled code: from arrays and addresses, prefetching, and calls by address."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from stnn.kernels.simd.emit import call, i8, i32, i64

type Pointer = Any

# Numba has no float16 on the CPU. `lanes.convert` decodes values of this type.
half = types.Integer("half", 16, False)


def get_data_pointer(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    """Return a pointer to the first element of an array. A pointer is returned unchanged."""
    return (
        context.make_array(value_type)(context, builder, value).data if isinstance(value_type, types.Array) else value
    )


@intrinsic
def pointer(_: Any, source: Any, offset: Any) -> Any:
    """Return a pointer `offset` elements into a C-contiguous array, or past another pointer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(get_data_pointer(context, builder, source, args[0]), [args[1]])

    return types.CPointer(source.dtype)(source, types.int64), generate


@intrinsic
def as_float_pointer(_: Any, source: Any) -> Any:
    """Cast a pointer to float32."""
    value_type = types.CPointer(types.float32)
    return value_type(source), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(value_type)
    )


@intrinsic
def prefetch(_: Any, source: Any, byte_offset: Any) -> Any:
    """Prefetch the cache line at `byte_offset` from a pointer. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        line = builder.gep(builder.bitcast(args[0], i8.as_pointer()), [args[1]])
        call(builder, "llvm.prefetch.p0", ir.VoidType(), line, i32(0), i32(3), i32(1))

    return types.void(source, types.int64), generate


@intrinsic
def get_item_size(_: Any, source: Any) -> Any:
    """Return the size in bytes of a pointer's element type."""
    return types.int64(source), lambda *_: i64(source.dtype.bitwidth // 8)


@intrinsic
def call_routine(_: Any, address: Any, arguments: Any) -> Any:
    """Call the routine at `address` with a tuple of pointers and int64s; an address passes as a pointer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(args[0], function_type.as_pointer()), values)

    return types.void(types.int64, arguments), generate
