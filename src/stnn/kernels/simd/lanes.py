"""A SIMD vector type for compiled code, with arithmetic, comparisons and `abs` as on scalars.

Each operation is elementwise and rounds like the scalar operation, so results are bitwise identical on every
instruction set. A scalar operand is cast to the type of the lanes. Lane counts must be constants.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from stnn.kernels.simd import emit
from stnn.kernels.simd.emit import call, f32, get_element_pointer, get_type_suffix, i1, i32, i64
from stnn.kernels.simd.memory import get_data_pointer, half

type Lanes = Any


class LanesType(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{dtype}x{count}")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: LanesType) -> None:
        super().__init__(
            manager, value_type, ir.VectorType(manager.lookup(value_type.dtype).get_value_type(), value_type.count)
        )


def _get_common_type(*operands: Any) -> LanesType | None:
    value_types = {value_type for value_type in operands if isinstance(value_type, LanesType)}
    return value_types.pop() if len(value_types) == 1 else None


def _broadcast_operands(context: Any, builder: Any, value_types: Any, values: Any) -> list[Any]:
    common: Any = _get_common_type(*value_types)
    return [
        value
        if value_type == common
        else emit.splat(builder, context.cast(builder, value, value_type, common.dtype), common.count)
        for value_type, value in zip(value_types, values, strict=True)
    ]


def _define_operator(functions: list[Any], build: Callable[..., Any], *, is_comparison: bool = False) -> None:
    def infer(left: Any, right: Any) -> Any:
        common = _get_common_type(left, right)
        return LanesType(types.boolean, common.count) if common and is_comparison else common

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        common: Any = _get_common_type(*signature.args)
        return build(
            builder, isinstance(common.dtype, types.Float), *_broadcast_operands(context, builder, signature.args, args)
        )

    for function in functions:
        type_callable(function)(lambda _: infer)
        for operands in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
            lower_builtin(function, *operands)(lower)


def _create_arithmetic(on_floats: str, on_integers: str) -> Callable[..., Any]:
    return lambda builder, is_float, a, b: getattr(builder, on_floats if is_float else on_integers)(a, b)


def _create_comparison(symbol: str) -> Callable[..., Any]:
    on_floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
    return lambda builder, is_float, a, b: getattr(builder, on_floats if is_float else "icmp_signed")(symbol, a, b)


for _name, _on_floats, _on_integers in [
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", ""),
    ("and", "", "and_"),
    ("or", "", "or_"),
    ("xor", "", "xor"),
    ("lshift", "", "shl"),
    ("rshift", "", "lshr"),
]:
    _functions = [getattr(operator, f"__{_name}__"), getattr(operator, f"__i{_name}__")]
    _define_operator(_functions, _create_arithmetic(_on_floats, _on_integers))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_operator([getattr(operator, _name)], _create_comparison(_symbol), is_comparison=True)


def _create_llvm_call(name: str) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = _broadcast_operands(context, builder, signature.args, args)
        return call(builder, f"llvm.{name}.{get_type_suffix(vectors[0].type)}", vectors[0].type, *vectors)

    return lower


type_callable(abs)(lambda _: lambda values: _get_common_type(values))
lower_builtin(abs, LanesType)(_create_llvm_call("fabs"))


@intrinsic
def sqrt(_: Any, values: Any) -> Any:
    return values(values), _create_llvm_call("sqrt")


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c, fused if the CPU supports it. For bounds only: an exact function must not use it."""
    common: Any = _get_common_type(a, b, c)
    return common(a, b, c), _create_llvm_call("fmuladd")


@intrinsic
def where(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_broadcast_operands(context, builder, signature.args[1:], args[1:]))

    common: Any = _get_common_type(if_true, if_false)
    return common(condition, if_true, if_false), generate


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, count: Any) -> Any:
    """Broadcast a scalar to `count` lanes."""
    value_type = LanesType(types.unliteral(value), count.literal_value)
    return value_type(value_type.dtype, count), lambda _, builder, __, args: emit.splat(
        builder, args[0], value_type.count
    )


def _get_address(context: Any, builder: Any, source: Any, args: Any, count: int) -> tuple[Any, Any]:
    """Return the address for `args` (source, offset, ...), and the alignment of one element."""
    vector = ir.VectorType(context.get_data_type(source.dtype), count)
    base = get_data_pointer(context, builder, source, args[0])
    return get_element_pointer(builder, base, args[1], vector), source.dtype.bitwidth // 8


@intrinsic(prefer_literal=True)
def load(_: Any, source: Any, offset: Any, count: Any) -> Any:
    """Load `count` elements from a pointer, or from a C-contiguous array at a flat `offset`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, alignment = _get_address(context, builder, source, args, count.literal_value)
        return builder.load(address, align=alignment)

    return LanesType(source.dtype, count.literal_value)(source, types.int64, count), generate


@intrinsic(prefer_literal=True)
def load_partial(_: Any, source: Any, offset: Any, available: Any, count: Any) -> Any:
    """Masked `load`: read only the first `available` elements, and set the other lanes to zero."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = count.literal_value
        address, alignment = _get_address(context, builder, source, args, lanes)
        vector = ir.VectorType(context.get_data_type(source.dtype), lanes)
        mask = emit.emit_prefix_mask(builder, args[2], lanes)
        name = f"llvm.masked.load.{get_type_suffix(vector)}.p0"
        return call(builder, name, vector, address, i32(alignment), mask, vector(None))

    return LanesType(source.dtype, count.literal_value)(source, types.int64, types.int64, count), generate


@intrinsic
def store(_: Any, target: Any, offset: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, alignment = _get_address(context, builder, target, args, values.count)
        builder.store(args[2], address, align=alignment)

    return (types.void(target, types.int64, values), generate) if target.dtype == values.dtype else None


def _convert(builder: Any, vector: Any, source: Any, target: Any, target_element: Any) -> Any:
    result = ir.VectorType(target_element, vector.type.count)
    if source == half:
        # Shifted to their float32 positions, the exponent and fraction give the value times 2^-112, subnormals
        # included.
        words = ir.VectorType(i32, result.count)
        bits = builder.and_(builder.shl(builder.sext(vector, words), words(13)), words(0x8FFFE000 - 2**32))
        float_vector = ir.VectorType(f32, result.count)
        vector, source = builder.fmul(builder.bitcast(bits, float_vector), float_vector(2.0**112)), types.float32
    if vector.type == result:
        return vector
    wider, signed = source == types.boolean or source.bitwidth < target.bitwidth, getattr(source, "signed", False)
    if isinstance(source, types.Float):
        operation = ("fpext" if wider else "fptrunc") if isinstance(target, types.Float) else "fptosi"
    elif isinstance(target, types.Float):
        operation = "sitofp" if signed else "uitofp"
    else:
        operation = ("sext" if signed else "zext") if wider else "trunc"
    return getattr(builder, operation)(vector, result)


@intrinsic
def convert(_: Any, values: Any, dtype: Any) -> Any:
    """Cast each lane to `dtype`, such as `np.float64`. Floats become integers by truncation."""
    target = dtype.instance_type

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _convert(builder, args[0], values.dtype, target, context.get_value_type(target))

    return LanesType(target, values.count)(values, dtype), generate


@intrinsic
def reinterpret(_: Any, values: Any, dtype: Any) -> Any:
    """Bit-cast `values` to lanes of `dtype`."""
    value_type = LanesType(dtype.instance_type, values.count * values.dtype.bitwidth // dtype.instance_type.bitwidth)
    return value_type(values, dtype), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(value_type)
    )


@intrinsic
def extract_lane(_: Any, values: Any, position: Any) -> Any:
    return values.dtype(values, types.int64), lambda _, builder, __, args: builder.extract_element(*args)


@intrinsic
def bitmask(_: Any, condition: Any) -> Any:
    """Return an int64 with one bit for each true lane, of at most 64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(condition.count)), i64)

    return types.int64(condition), generate


@intrinsic
def count_trailing_zeros(_: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit of a non-zero int64."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], i1(1))


def _define_reduction(combine: Callable[[Any, bool, Any, Any], Any]) -> Any:
    def define(_: Any, values: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vector, is_float = args[0], isinstance(values.dtype, types.Float)
            while (count := vector.type.count) > 1:
                low, high = (
                    emit.shuffle(builder, vector, range(offset, offset + count // 2)) for offset in (0, count // 2)
                )
                vector = combine(builder, is_float, low, high)
            return builder.extract_element(vector, i32(0))

        return values.dtype(values), generate

    return intrinsic(define)


def create_select(symbol: str) -> Callable[..., Any]:
    """Return an emitter of `a if a <symbol> b else b`, which takes (builder, is_float, a, b)."""
    return lambda builder, is_float, a, b: builder.select(_create_comparison(symbol)(builder, is_float, a, b), a, b)


# Each reduction combines the upper half with the lower until one lane is left: for eight lanes the sum is `((v0 + v4) +
# (v2 + v6)) + ((v1 + v5) + (v3 + v7))`.
reduce_sum = _define_reduction(_create_arithmetic("fadd", "add"))
reduce_max = _define_reduction(create_select(">"))
reduce_min = _define_reduction(create_select("<"))


def _define_select(symbol: str) -> Any:
    def define(_: Any, a: Any, b: Any) -> Any:
        common: Any = _get_common_type(a, b)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vectors = _broadcast_operands(context, builder, signature.args, args)
            return create_select(symbol)(builder, isinstance(common.dtype, types.Float), *vectors)

        return common(a, b), generate

    return intrinsic(define)


# Each returns its second operand if either is NaN.
maximum = _define_select(">")
minimum = _define_select("<")
