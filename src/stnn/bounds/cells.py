"""k-means cells, as in an IVF index. Codes relative to a cell's center are finer, and a query can skip a whole cell.

A point x scores `x·c - |c|²/2` for the center c. If every row of cell A scores at least t more for A than for
B, and a query scores s more for B than for A, then A's rows lie at least `(s + t) / |A - B|` from the query.
"""

from typing import NamedTuple

import numpy as np

from stnn.bounds.frame import Frame
from stnn.bounds.linear import LinearMap, compute_inner_products
from stnn.core.results import Array
from stnn.kernels.compiler.jit import kernel
from stnn.kernels.simd.lanes import bitmask, count_trailing_zeros, load, maximum, minimum, reduce_max, splat, store

CELL_MULTIPLE = 16
_KMEANS_ITERATIONS = 2
_MIN_CELL_ROWS = 2


def find_centers(sample: Array, count: int, threads: int) -> Array:
    """Return at most `count` centers for a float32 sample, from a few iterations of k-means."""
    centers = sample[:count]
    for _ in range(_KMEANS_ITERATIONS):
        scores = compute_inner_products(sample, centers, threads)
        scores -= np.einsum("ij,ij->i", centers, centers) / 2
        nearest_cells = scores.argmax(axis=1)
        order, sizes = np.argsort(nearest_cells), np.bincount(nearest_cells)
        sizes = sizes[sizes > 0]
        means = np.add.reduceat(sample[order], sizes.cumsum() - sizes, dtype=np.float64) / sizes[:, None]
        centers = means[sizes >= _MIN_CELL_ROWS].astype(np.float32)
    return centers


class Extents(NamedTuple):
    """Statistics of the rows of each cell."""

    min_margins: Array  # float32[cell, other]: the minimum of a row's score for its cell minus that for the other
    squares: Array  # the largest squared norm
    errors: Array  # the largest error of a point

    def merge(self, other: "Extents") -> "Extents":
        largest = (np.maximum(left, right) for left, right in zip(self[1:], other[1:], strict=True))
        return Extents(np.minimum(self.min_margins, other.min_margins), *largest)


@kernel
def _assign_cells(
    products: Array, half_squares: Array, row_stats: tuple[Array, Array], nearest_cells: Array, extents: Extents
) -> None:
    (squares, errors), count = row_stats, half_squares.size
    for row in range(nearest_cells.size):
        best = splat(np.float32(-np.inf), CELL_MULTIPLE)
        for offset in range(0, count, CELL_MULTIPLE):
            scores = load(products, row * count + offset, CELL_MULTIPLE) - load(half_squares, offset, CELL_MULTIPLE)
            store(products, row * count + offset, scores)
            best = maximum(scores, best)
        best_score, nearest_cell = reduce_max(best), 0
        for offset in range(0, count, CELL_MULTIPLE):
            mask = bitmask(load(products, row * count + offset, CELL_MULTIPLE) == best_score)
            nearest_cell = offset + count_trailing_zeros(mask | 1 << CELL_MULTIPLE) if mask else nearest_cell
        nearest_cells[row] = nearest_cell
        for offset in range(0, count if extents.min_margins.size else 0, CELL_MULTIPLE):
            margins = best_score - load(products, row * count + offset, CELL_MULTIPLE)
            store(
                extents.min_margins,
                nearest_cell * count + offset,
                minimum(margins, load(extents.min_margins, nearest_cell * count + offset, CELL_MULTIPLE)),
            )
        if extents.min_margins.size and squares[row] > extents.squares[nearest_cell]:
            extents.squares[nearest_cell] = squares[row]
        if extents.min_margins.size and errors[row] > extents.errors[nearest_cell]:
            extents.errors[nearest_cell] = errors[row]


_NO_EXTENTS = Extents(np.empty((0, 0), np.float32), np.empty(0), np.empty(0))


class Centers(NamedTuple):
    """The cell centers, in the units of a frame, padded to CELL_MULTIPLE with centers that no row is assigned to."""

    points: Array
    linear: LinearMap
    half_squares: Array  # float32: half of each squared norm

    @classmethod
    def from_points(cls, frame: Frame, centers: Array) -> "Centers":
        points = np.zeros((-(-len(centers) // CELL_MULTIPLE) * CELL_MULTIPLE, centers.shape[1]))
        points[: len(centers)] = centers
        half_squares = (np.einsum("ij,ij->i", points, points) / 2).astype(np.float32)
        half_squares[len(centers) :] = np.inf
        return cls(points, LinearMap.from_matrix(frame, points.T), half_squares)

    def create_empty_extents(self) -> Extents:
        count = len(self.half_squares)
        return Extents(np.full((count, count), np.inf, np.float32), np.zeros(count), np.zeros(count))

    def assign(self, products: Array, squares: Array, errors: Array, extents: Extents = _NO_EXTENTS) -> Array:
        """Return each point's nearest cell from `linear.apply`. Turn `products` into scores; update `extents`."""
        nearest_cells = np.empty(len(products), np.int16)
        _assign_cells(products, self.half_squares, (squares, errors), nearest_cells, extents)
        return nearest_cells


class Cells(NamedTuple):
    """Tables by [query's cell, other cell]. The other's lower bound is `(margin + offset) * inverse - error`."""

    centers: Centers
    offsets: Array
    inverses: Array
    errors: Array
    rounding: float  # a score's rounding error, relative to the squares that enter it

    @classmethod
    def from_extents(cls, centers: Centers, extents: Extents) -> "Cells":
        rounding = 2.0**-22 * (centers.points.shape[1] + 16)
        squares = np.einsum("ij,ij->i", centers.points, centers.points)
        square_sums = squares[:, None] + squares + 2.0**-60
        center_distances = np.sqrt(
            np.maximum(square_sums - 2 * compute_inner_products(centers.points, centers.points), 0)
            + rounding * square_sums
        )
        with np.errstate(invalid="ignore"):
            offsets = extents.min_margins.T - rounding * (extents.squares + 2 * square_sums)
        offsets = np.fmax(offsets, -np.inf).astype(np.float32, order="C")  # NaN becomes -inf: no bound.
        return cls(centers, offsets, ((1 - rounding) / center_distances).astype(np.float32), extents.errors, rounding)

    def bound_distances(self, scores: Array, nearest_cells: Array, best_scores: Array, errors: Array) -> Array:
        """Return float32 lower bounds by [query, cell]. Uses only operators, so it also accepts device arrays.

        `best_scores` is each query's score for its nearest cell, minus `rounding` times its squared norm.
        """
        lower_bounds: Array = best_scores[:, None] - scores
        lower_bounds += self.offsets[nearest_cells]
        lower_bounds *= self.inverses[nearest_cells]
        lower_bounds -= self.errors * 1.001
        lower_bounds -= errors[:, None] * 1.001
        return lower_bounds

    def compute_lower_bounds(self, products: Array, squares: Array, errors: Array) -> Array:
        """Return lower bounds by [cell, query], given `centers.linear.apply` and the errors of the queries' points."""
        nearest_cells, queries = self.centers.assign(products, squares, errors), np.arange(len(products))
        with np.errstate(all="ignore"):
            best_scores = (products[queries, nearest_cells] - self.rounding * squares).astype(np.float32)
            float32_cells = self._replace(errors=self.errors.astype(np.float32))
            lower_bounds = float32_cells.bound_distances(
                products, nearest_cells, best_scores, errors.astype(np.float32)
            )
        lower_bounds = np.fmax(lower_bounds.T, 0, order="C")
        lower_bounds[nearest_cells, queries] = -np.inf
        return lower_bounds
