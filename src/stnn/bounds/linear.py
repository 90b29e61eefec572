"""Multiplying embedded rows by a matrix, in float32.

BLAS would need a converted copy of the rows, and would use its own threads rather than the caller's.
"""

from typing import NamedTuple

import numpy as np

from stnn.bounds.bound import MAX_NORM
from stnn.bounds.frame import Frame
from stnn.core.results import Array
from stnn.core.threads import parallel_map, split_range
from stnn.kernels.arrays import aligned_empty, round_up
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.simd.lanes import convert, load, multiply_add, reduce_sum, splat, store
from stnn.kernels.simd.memory import Pointer, pointer
from stnn.kernels.simd.targets import TARGET
from stnn.metrics.dense import RowList, RowRoutine, embed_listed, get_embedding_routine
from stnn.metrics.euclidean import EUCLIDEAN

_PANEL_COLUMNS = max(16, 2 * TARGET.lanes)
_TILE_ROWS = 6
_CHUNK_ROWS = 4 * _TILE_ROWS
SECONDS_PER_PRODUCT = 3.5e-10 / _PANEL_COLUMNS
_MIN_PRODUCTS_PER_THREAD = int(2e-4 / SECONDS_PER_PRODUCT)


class LinearMap(NamedTuple):
    """Maps a point x to `(x - center) * scale @ matrix`."""

    center: Array  # padded with zeros to whole vectors
    scale: float
    panels: Array  # float32[panel, coordinate, column]
    columns: int

    @classmethod
    def from_matrix(cls, frame: Frame, matrix: Array) -> "LinearMap":
        width, columns = matrix.shape
        center = np.zeros(round_up(width, 8))
        panels = aligned_empty((-(-columns // _PANEL_COLUMNS), width, _PANEL_COLUMNS), np.float32)
        center[:width], panels[-1] = frame.center, 0
        for panel, span in zip(panels, split_range(columns, _PANEL_COLUMNS), strict=True):
            panel[:, : span.stop - span.start] = matrix[:, span]
        return cls(center, frame.scale, panels, columns)

    def apply(self, embed: RowRoutine, rows: Array, threads: int = 1) -> tuple[Array, Array]:
        """Return the products and each centered point's squared norm. A norm above MAX_NORM gives zeros and inf."""
        products = np.empty((round_up(len(rows), _TILE_ROWS), len(self.panels) * _PANEL_COLUMNS), np.float32)
        squares, shape = np.empty(len(rows)), (_CHUNK_ROWS, len(self.center))

        def multiply_chunk(span: slice) -> None:
            workspace = np.zeros(shape), np.zeros(shape, np.float32)
            _multiply(self, embed, rows[span], workspace, products[span.start :], squares[span])

        threads = max(1, min(threads, len(rows) * self.panels.size // _MIN_PRODUCTS_PER_THREAD))
        parallel_map(multiply_chunk, split_range(len(rows), round_up(-(-len(rows) // threads), _TILE_ROWS)), threads)
        return np.ascontiguousarray(products[: len(rows), : self.columns]), squares


def compute_inner_products(rows: Array, others: Array, threads: int = 1) -> Array:
    """Return `rows @ others.T` in float32. BLAS would leave its threads spinning on cores that the search needs."""
    rows, linear = (
        np.ascontiguousarray(rows, np.float32),
        LinearMap.from_matrix(Frame(np.zeros(rows.shape[1]), 1.0), others.T),
    )
    return linear.apply(get_embedding_routine(EUCLIDEAN, np.empty(0), rows), np.arange(len(rows)), threads)[0]


@inline
def _center(linear: LinearMap, point: Pointer, centered: Pointer) -> float:
    squares = splat(0.0, 8)
    for offset in range(0, linear.center.size, 8):
        values = (load(point, offset, 8) - load(linear.center, offset, 8)) * linear.scale
        store(centered, offset, convert(values, np.float32))
        squares = multiply_add(values, values, squares)
    if reduce_sum(squares) < MAX_NORM * MAX_NORM:
        return float(reduce_sum(squares))
    for offset in range(linear.center.size):
        centered[offset] = 0
    return np.inf


@inline
def _multiply_tile(rows: Pointer, stride: int, panel: Pointer, width: int, out: Pointer, out_stride: int) -> None:
    a = b = c = d = e = f = splat(np.float32(0), _PANEL_COLUMNS)
    for i in range(width):
        panel_row = load(panel, i * _PANEL_COLUMNS, _PANEL_COLUMNS)
        a, b = multiply_add(panel_row, rows[i], a), multiply_add(panel_row, rows[i + stride], b)
        c, d = multiply_add(panel_row, rows[i + 2 * stride], c), multiply_add(panel_row, rows[i + 3 * stride], d)
        e, f = multiply_add(panel_row, rows[i + 4 * stride], e), multiply_add(panel_row, rows[i + 5 * stride], f)
    store(out, 0, a)
    store(out, out_stride, b)
    store(out, 2 * out_stride, c)
    store(out, 3 * out_stride, d)
    store(out, 4 * out_stride, e)
    store(out, 5 * out_stride, f)


@kernel
def _multiply(
    linear: LinearMap, embed: RowRoutine, rows: Array, workspace: tuple[Array, Array], products: Array, squares: Array
) -> None:
    (points, centered), stride, width = workspace, linear.center.size, linear.panels.shape[1]
    for first in range(0, rows.size, _CHUNK_ROWS):
        count = _CHUNK_ROWS if first + _CHUNK_ROWS < rows.size else rows.size - first
        embed_listed(
            embed, RowList(pointer(rows, first), count, rows.size - first, not first), pointer(points, 0), stride
        )
        for row in range(count):
            squares[first + row] = _center(linear, pointer(points, row * stride), pointer(centered, row * stride))
        for panel_index in range(linear.panels.shape[0]):
            panel = pointer(linear.panels, panel_index * width * _PANEL_COLUMNS)
            for row in range(0, count, _TILE_ROWS):
                out = pointer(products, (first + row) * products.shape[1] + panel_index * _PANEL_COLUMNS)
                _multiply_tile(pointer(centered, row * stride), stride, panel, width, out, products.shape[1])
