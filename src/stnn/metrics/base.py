"""What the engines know about a metric."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stnn.core.results import Array, Matrix
from stnn.kernels.simd.memory import Pointer

# What an exact function returns for a non-zero distance too small for float64. It sorts first, so the
# search sees it and raises, as it does for the `inf` of a distance too large.
TOO_SMALL = -np.inf

# Inner products have both signs, so one that is too small is given this size, and sorts where it belongs.
TINY_PRODUCT = 5e-324

# Covers the relative rounding of any exact function or embedding, up to a million features.
ROUNDING = 2.0**-32

SMALLEST_NORMAL = 2.0**-1022
LARGEST_FLOAT = float(np.finfo(np.float64).max)


class Space(enum.Enum):
    """How two embedded points are compared."""

    EUCLIDEAN = enum.auto()
    MANHATTAN = enum.auto()
    CHEBYSHEV = enum.auto()
    INNER_PRODUCT = enum.auto()  # the negative product, so that smaller is nearer


class Geometry(NamedTuple):
    """How a metric is bounded: rows become points in a space that engines can screen or partition.

    If the exact function gives at most d for two rows, their points, as computed, lie at most `reach(d)`
    apart in exact arithmetic. Under INNER_PRODUCT they may exceed it by `ROUNDING * |q| * |x|`.
    """

    space: Space
    # (row, width, params, point): writes the float64 point; a coordinate may overflow to inf
    embed: Callable[[Pointer, int, Pointer, Pointer], None]
    # (distance, params): never decreases, and takes -inf and inf
    reach: Callable[[float, Pointer], float]
    # coordinates of a point, if not one per feature
    point_width: int | None = None


class Norm(enum.Enum):
    """How the distance relates to the norm of `Geometry.space`, if the rows are their own points."""

    EQUAL = enum.auto()
    SQUARED = enum.auto()


class BitBound(enum.Enum):
    """The function of bit counts that bounds the distance."""

    HAMMING = enum.auto()
    JACCARD = enum.auto()


class TermBound(enum.Enum):
    """The sum of float32 terms, one per column, that bounds the distance."""

    POWER = enum.auto()  # |q - x|^p, with p from `Metric.options`
    RATIO = enum.auto()  # |q - x| / (|q| + |x|)
    RATIO_OF_SUMS = enum.auto()
    MISMATCH = enum.auto()
    DIVERGENCE = enum.auto()


class ZeroNorm(enum.Enum):
    """The queries that have no direction, and are at distance 1 from every row."""

    ZERO_ROWS = enum.auto()
    CONSTANT_ROWS = enum.auto()


class Traits(NamedTuple):
    """Optional facts about a metric. The planner and the engines read these, never the metric's name."""

    norm: Norm | None = None
    # Maps Euclidean distances between embedded points to the metric's distances. STNNfr needs it.
    from_euclidean: Callable[[Array], Array] | None = None
    bit_bound: BitBound | None = None
    term_bound: TermBound | None = None
    zero_norm: ZeroNorm | None = None
    signed: bool = False  # whether a distance may be negative, and so underflows to `TINY_PRODUCT`
    precomputed: bool = False  # whether each query is a row of distances
    thread_safe: bool = True


NO_TRAITS = Traits()


@dataclass(frozen=True)
class Metric:
    """A metric, fitted to its options and the training rows. Its functions are `kernels.jit.inline`."""

    name: str
    # (float64 query, row of any dtype, width, params): the one exact function; it never gives NaN or -0.0
    distance: Callable[..., Any]
    geometry: Geometry | None
    params: Array  # float64, as the functions above read it
    # plain numbers and arrays, estimates included, from which `fit_metric(name, ...)` makes this metric again
    options: dict[str, Any]
    # (rows, their name in messages): raises for values outside the metric's domain
    check: Callable[[Matrix, str], None] | None = None
    # If not, `distance(queries, rows)` is Python that gives a matrix, and only the pairwise engine serves the metric.
    compiled: bool = True
    cost: float = 1.0  # roughly how many times slower than the Euclidean function, for planning only
    traits: Traits = NO_TRAITS
