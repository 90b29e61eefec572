"""The register tile of the 8-bit screen, generated for any `Target`.

A tile compares up to TILE_QUERIES queries with one block of `target.block_rows` rows. Its contract:

    row words     int32[depth][block_rows]         four codes to a word, each plus `target.row_offset`
    row terms     float32[3][block_rows]           step, bias, error
    query record  32 bits[3 + spans + depth]       weight, slope, threshold, an initial sum for each span, then
                                                   words of four signed codes
    offsets       int64[queries]                   the start of each query's record

    dot   = the initial sums + the products of the bytes, in wrapping arithmetic
    score = float32(dot) * step * weight + bias

The tile writes float32[queries][block_rows] scores, and returns a bit for each query that may have a row with `score +
slope * error < threshold`: rows in the same lane are all tested with the largest of their errors, and the slope is
negative. No branch or address depends on the data.
"""

import functools
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from stnn.kernels.simd.emit import call, f32, get_element_pointer, get_type_suffix, i32, i64, rolled_loop, splat
from stnn.kernels.simd.lanes import create_select
from stnn.kernels.simd.targets import Target

TILE_QUERIES = 6
# 16-bit sums are widened after this many words. Targets with 32-bit sums have a single span.
SPAN_WORDS = 32
WEIGHT, SLOPE, THRESHOLD, INITIAL_SUMS = range(4)
STEP, BIAS, ERROR = range(3)


class TileArguments(NamedTuple):
    """Pointers and int64s, as IR values."""

    row_words: Any
    row_terms: Any
    records: Any
    record_offsets: Any
    depth: Any
    scores: Any


class _TileEmitter:
    """Emits one tile. `sums` holds the accumulators, ordered by query and then by vector of rows."""

    def __init__(self, builder: Any, target: Target, query_count: int, arguments: TileArguments) -> None:
        self.builder, self.target, self.query_count, self.arguments = builder, target, query_count, arguments
        self.words, self.floats = ir.VectorType(i32, target.lanes), ir.VectorType(f32, target.lanes)
        starts = (builder.load(builder.gep(arguments.record_offsets, [i64(query)])) for query in range(query_count))
        self.records = [builder.gep(arguments.records, [start]) for start in starts]
        self.sums = [cgutils.alloca_once(builder, self.words) for _ in range(query_count * target.vectors)]

    def _get_row_pointer(self, base: Any, row_index: Any, length: int) -> Any:
        return self.builder.gep(
            base, [self.builder.mul(i64(row_index) if isinstance(row_index, int) else row_index, i64(length))]
        )

    def _get_vector_pointer(self, base: Any, vector: int, value_type: Any) -> Any:
        return get_element_pointer(self.builder, base, vector * self.target.lanes, value_type)

    def _load_rows(self, base: Any, row_index: Any, value_type: Any) -> list[Any]:
        start = self._get_row_pointer(base, row_index, self.target.block_rows)
        return [
            self.builder.load(self._get_vector_pointer(start, vector, value_type), align=4)
            for vector in range(self.target.vectors)
        ]

    def _broadcast(self, query: int, word: Any, value_type: Any) -> Any:
        address = get_element_pointer(self.builder, self.records[query], word, value_type)
        return splat(self.builder, self.builder.load(address), self.target.lanes)

    def _get_sums(self, query: int) -> list[Any]:
        return self.sums[query * self.target.vectors : (query + 1) * self.target.vectors]

    def _sum_span(self, span: Any, spans: Any, first: Any, stop: Any) -> None:
        builder, arguments = self.builder, self.arguments
        for query in range(self.query_count):
            start = self._broadcast(query, builder.add(span, i64(INITIAL_SUMS)), i32)
            for total in self._get_sums(query):
                builder.store(start, total)
        with rolled_loop(builder, first, stop) as word:
            rows = self._load_rows(arguments.row_words, word, self.words)
            for query in range(self.query_count):
                codes = self._broadcast(query, builder.add(word, builder.add(spans, i64(INITIAL_SUMS))), i32)
                for total, row in zip(self._get_sums(query), rows, strict=True):
                    builder.store(self.target.add_products(builder, builder.load(total), row, codes), total)

    def sum_products(self) -> None:
        builder, depth, join_halves = self.builder, self.arguments.depth, self.target.join_halves
        if join_halves is None:
            self._sum_span(i64(0), i64(1), i64(0), depth)
            return
        # No register is free, so the totals of earlier spans are spilled to the score buffer.
        spilled = [self._get_vector_pointer(self.arguments.scores, i, self.words) for i in range(len(self.sums))]
        spans = builder.udiv(builder.add(depth, i64(SPAN_WORDS - 1)), i64(SPAN_WORDS))
        with rolled_loop(builder, i64(0), spans) as span:
            first = builder.mul(span, i64(SPAN_WORDS))
            stop = call(builder, "llvm.smin.i64", i64, builder.add(first, i64(SPAN_WORDS)), depth)
            self._sum_span(span, spans, first, stop)
            for total in self.sums:
                builder.store(join_halves(builder, builder.load(total)), total)
            with builder.if_then(builder.icmp_signed(">", span, i64(0))):
                for total, previous in zip(self.sums, spilled, strict=True):
                    builder.store(builder.add(builder.load(total), builder.load(previous, align=4)), total)
            with builder.if_then(builder.icmp_signed("<", stop, depth)):
                for total, previous in zip(self.sums, spilled, strict=True):
                    builder.store(builder.load(total), previous, align=4)

    def _multiply_add(self, *operands: Any) -> Any:
        return call(self.builder, f"llvm.fmuladd.{get_type_suffix(self.floats)}", self.floats, *operands)

    def _reduce_vectors(self, symbol: str, vectors: list[Any]) -> Any:
        return functools.reduce(functools.partial(create_select(symbol), self.builder, True), vectors)

    def emit_scores(self) -> Any:
        builder, arguments, hits = self.builder, self.arguments, i64(0)
        errors = self._reduce_vectors(">", self._load_rows(arguments.row_terms, ERROR, self.floats))
        for query in range(self.query_count):
            # Reloaded for each query: keeping them in registers would spill the sums.
            steps, biases = (self._load_rows(arguments.row_terms, i, self.floats) for i in (STEP, BIAS))
            weight, slope, threshold = (self._broadcast(query, i, f32) for i in (WEIGHT, SLOPE, THRESHOLD))
            dots = (builder.sitofp(builder.load(total), self.floats) for total in self._get_sums(query))
            products = map(builder.fmul, dots, steps)
            scores = [self._multiply_add(product, weight, bias) for product, bias in zip(products, biases, strict=True)]
            query_scores = self._get_row_pointer(arguments.scores, query, self.target.block_rows)
            for vector, score in enumerate(scores):
                builder.store(score, self._get_vector_pointer(query_scores, vector, self.floats), align=4)
            lowest = self._multiply_add(errors, slope, self._reduce_vectors("<", scores))
            passed = builder.bitcast(builder.fcmp_ordered("<", lowest, threshold), ir.IntType(self.target.lanes))
            hit = builder.zext(builder.icmp_unsigned("!=", passed, passed.type(0)), i64)
            hits = builder.or_(hits, builder.shl(hit, i64(query)))
        return hits


def emit_tile(builder: Any, target: Target, query_count: int, arguments: TileArguments) -> Any:
    """Emit one tile, and return the bit mask of the queries that have a hit."""
    tile = _TileEmitter(builder, target, query_count, arguments)
    tile.sum_products()
    return tile.emit_scores()


def create_dot_tile(target: Target, query_count: int) -> Any:
    """Return the tile as an intrinsic, which takes a tuple in the order of `TileArguments`."""

    @intrinsic
    def tile(_: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit_tile(builder, target, query_count, TileArguments(*cgutils.unpack_tuple(builder, args[0])))

        return types.int64(arguments), generate

    return tile
