"""Every tile meets its contract: those that this CPU supports are run, and the others compiled."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest
from llvmlite import binding, ir
from numba import njit

from stnn.kernels.simd.dot_tile import INITIAL_SUMS, SPAN_WORDS, TILE_QUERIES, TileArguments, create_dot_tile, emit_tile
from stnn.kernels.simd.emit import f32, i32, i64
from stnn.kernels.simd.memory import pointer
from stnn.kernels.simd.targets import TARGETS, get_supported_targets

PORTABLE = TARGETS[-1]
MACHINES = {
    "avx512-vnni": ("x86_64-unknown-linux-gnu", "vpdpbusd\t%zmm"),
    "avx-vnni": ("x86_64-unknown-linux-gnu", "{vex}\tvpdpbusd\t%ymm"),
    "avx2": ("x86_64-unknown-linux-gnu", "vpmaddubsw\t%ymm"),
    "arm-sdot": ("aarch64-unknown-linux-gnu", "sdot\tv"),
    "portable": ("aarch64-unknown-linux-gnu", "mul"),
}


@functools.cache
def compile_tile(target):
    tile = create_dot_tile(target, TILE_QUERIES)

    @njit
    def run(words, terms, records, record_offsets, scores):
        operands = pointer(words, 0), pointer(terms, 0), pointer(records, 0), pointer(record_offsets, 0)
        return tile((*operands, len(words), pointer(scores, 0)))

    return run


def run_tile(target, rows, queries, terms, query_terms):
    """Return the scores and hit bits for signed codes, in the layout of the contract."""
    run, depth = compile_tile(target), rows.shape[1] // 4
    initial_sums = -target.row_offset * queries.sum(axis=1, dtype=np.int32)[None]
    if target.join_halves:
        pairs = queries.reshape(TILE_QUERIES, depth, 2, 2).sum(axis=3)
        halves = -target.row_offset * np.add.reduceat(pairs, np.arange(0, depth, SPAN_WORDS), axis=1)
        initial_sums = halves.astype(np.int16).view(np.int32)[..., 0].T
    records = np.column_stack([query_terms.view(np.int32).T, initial_sums.T, queries.astype(np.int8).view(np.int32)])[
        ::-1
    ].copy()
    record_offsets = records.shape[1] * np.arange(TILE_QUERIES - 1, -1, -1)
    assert len(query_terms) == INITIAL_SUMS
    scores, hits = np.empty((TILE_QUERIES, len(rows)), np.float32), 0
    for first in range(0, len(rows), target.block_rows):
        block, out = slice(first, first + target.block_rows), np.empty((TILE_QUERIES, target.block_rows), np.float32)
        words = (rows[block] + target.row_offset).astype(np.uint8).view(np.int32).T.copy()
        hits |= run(words, terms[:, block].copy(), records, record_offsets, out)
        scores[:, block] = out
    return scores, hits


@pytest.mark.parametrize("target", get_supported_targets(), ids=lambda target: target.name)
@pytest.mark.parametrize("depth", [1, 2 * SPAN_WORDS + 1])
def test_tile_matches_portable_tile_and_numpy(target, depth):
    rng, max_levels = np.random.default_rng(depth), (127, 64) if depth == 1 else (22, 22)
    rows, queries = (
        rng.integers(-level, level + 1, (count, 4 * depth)) for level, count in zip(max_levels, (64, 6), strict=True)
    )
    rows[0], rows[1], queries[0], queries[1] = max_levels[0], -max_levels[0], max_levels[1], -max_levels[1]
    # Rows that share a lane on any target share an error, so that the tile's test is exact.
    terms = np.vstack([np.full(64, 0.5), rng.integers(-99, 99, 64), np.tile(rng.integers(99, size=4), 16)])
    terms = terms.astype(np.float32)
    expected = -2 * terms[0] * (queries @ rows.T) + terms[1]
    thresholds = (expected - 4 * terms[2]).min(axis=1) + np.array([1, 0, 0, 1, 1, 0])
    query_terms = np.vstack([np.full(6, -2), np.full(6, -4), thresholds]).astype(np.float32)
    for tile_target in (target, PORTABLE):
        scores, hits = run_tile(tile_target, rows, queries, terms, query_terms)
        np.testing.assert_array_equal(scores, expected)
        assert hits == 0b011001


@pytest.mark.parametrize("target", get_supported_targets(), ids=lambda target: target.name)
def test_tile_accepts_row_within_error_margin(target):
    codes, query_terms = np.zeros((64, 4), int), np.array([[-2] * 6, [-4] * 6, [-4, -3, -5, -3, -4, -4]], np.float32)
    for row in range(0, 64, 13):
        terms = np.zeros((3, 64), np.float32)
        terms[2, row] = 1
        assert run_tile(target, codes, codes[:6], terms, query_terms)[1] == 0b001010


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_tile_compiles_to_expected_instruction(target):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    (triple, instruction), module = MACHINES[target.name], ir.Module()
    words, floats = i32.as_pointer(), f32.as_pointer()
    function = ir.Function(module, ir.FunctionType(i64, [words, floats, words, i64.as_pointer(), i64, floats]), "tile")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(emit_tile(builder, target, TILE_QUERIES, TileArguments(*function.args)))
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    features = ",".join(f"+{feature}" for feature in target.features)
    machine = binding.Target.from_triple(triple).create_target_machine(features=features)
    assert instruction in machine.emit_assembly(parsed).replace("\t(%", "\t%")


SEARCH_SCRIPT = """
import hashlib, sys
from stnn.kernels.simd import targets
if sys.argv[1] == "wide":
    # The AVX-512 tile's shape and unsigned rows, with its instruction emulated.
    def products(builder, sums, rows, query):
        flipped = builder.xor(rows, rows.type(-0x7F7F7F80))
        sums = targets._emit_portable_products(builder, sums, flipped, query)
        correction = targets._emit_portable_products(builder, sums.type(None), rows.type(-0x7F7F7F80), query)
        return builder.sub(sums, correction)
    targets.TARGET = targets.TARGETS[0]._replace(add_products=products)
from stnn.engines.scan.screened import ScreenedScan
from tests.reference import hard_inputs
from tests.scan.engines import build, nearest
digest = hashlib.sha256()
for X, Q in hard_inputs(p=141).values():
    for metric in ("euclidean", "cosine"):
        digest.update(b"".join(map(bytes, nearest(build(ScreenedScan, X.astype("f8"), metric), Q, 7))))
print(targets.TARGET.name, digest.hexdigest())
"""


def test_results_identical_across_instruction_sets(tmp_path, request):
    def search(shape, **environment):
        command, env = [sys.executable, "-c", SEARCH_SCRIPT, shape], {**os.environ, **environment}
        return subprocess.check_output(command, env=env, cwd=request.config.rootpath, text=True).split()

    _, expected = search("native")
    assert search("native", NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == ["portable", expected]
    assert search("wide", NUMBA_CACHE_DIR=str(tmp_path)) == ["avx512-vnni", expected]
