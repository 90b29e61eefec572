"""What metrics estimate from the training rows, a bounded piece at a time."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stnn.core.errors import ArgumentValueError
from stnn.core.results import Array, Matrix
from stnn.core.threads import split_range
from stnn.metrics.base import LARGEST_FLOAT, SMALLEST_NORMAL

_VALUES_PER_PIECE = 1 << 17
_SAMPLED_ROWS = 255
_SINGULAR_TEMPLATE = "{argument} is singular: column {column} {cause}."


class Moments(NamedTuple):
    """A summary of at least one row. Summaries of separate rows combine with `merge`."""

    rows: int
    origin: Array  # near the rows, so that their offset costs no digits
    mean: Array  # measured from the origin
    scatter: Array  # summed products of deviations: the diagonal alone, or the whole matrix
    varies: Array  # which columns hold two different values

    def merge(self, other: "Moments") -> "Moments":
        rows = self.rows + other.rows
        with np.errstate(all="ignore"):
            gap = (other.origin - self.origin) + (other.mean - self.mean)
            between = (gap * gap if self.scatter.ndim == 1 else np.outer(gap, gap)) * (self.rows * other.rows / rows)
            mean, scatter = self.mean + gap * (other.rows / rows), self.scatter + other.scatter + between
        return Moments(rows, self.origin, mean, scatter, self.varies | other.varies | (gap != 0))

    def options(self) -> dict[str, Array]:
        """The `metric_params` that these rows imply: V for seuclidean, or VI for mahalanobis."""
        covariance = self.scatter / max(self.rows - 1, 1)
        variances = covariance if covariance.ndim == 1 else np.diag(covariance)
        key = "V" if covariance.ndim == 1 else "VI"
        if not self.varies.all():
            raise ArgumentValueError(
                "X",
                "is constant: its variance is zero, so the covariance is singular",
                column=int(self.varies.argmin()),
                template="Column {column} of {argument} {cause}.",
                suffix=f" Drop the column, or pass metric_params={{'{key}': ...}}.",
            )
        if not (held := (variances >= SMALLEST_NORMAL) & (variances <= 1 / SMALLEST_NORMAL)).all():
            raise ArgumentValueError(
                "X",
                "is beyond the range of float64",
                column=int(held.argmin()),
                template="The variance of column {column} of {argument} {cause}. Rescale it.",
            )
        return {key: covariance if covariance.ndim == 1 else invert_covariance(covariance, "X", "The covariance of ")}


def _dense_moments(rows: Array, whole_matrix: bool) -> Moments:
    origin = rows[0].astype(np.float64)
    deviations = np.subtract(rows, origin, dtype=np.float64, order="C")
    varies, mean = deviations.any(axis=0), deviations.mean(axis=0)
    deviations -= mean
    scatter = deviations.T @ deviations if whole_matrix else np.square(deviations, out=deviations).sum(axis=0)
    return Moments(len(rows), origin, mean, scatter, varies)


def _sparse_moments(rows: Matrix) -> Moments:
    count, width = rows.shape
    pieces = split_range(rows.nnz, max(width, _VALUES_PER_PIECE))

    def column_sums(term: Callable[[Array], Array], origin: Array) -> Array:
        terms = ((rows.indices[piece], term(rows.data[piece] - origin[rows.indices[piece]])) for piece in pieces)
        return sum((np.bincount(columns, values, width) for columns, values in terms), zeros * term(-origin))

    zeros = count - sum((np.bincount(rows.indices[piece], minlength=width) for piece in pieces), np.zeros(width))
    first = rows[:1].toarray()[0].astype(np.float64)
    varies = column_sums(np.abs, first) > 0
    origin = first + column_sums(np.positive, first) / count
    mean = column_sums(np.positive, origin) / count
    return Moments(count, origin, mean, column_sums(np.square, origin) - count * mean * mean, varies)


def moments_of(name: str, rows: Matrix) -> Moments:
    """The summary from which the metric `name`, seuclidean or mahalanobis, estimates its options."""
    whole_matrix = name == "mahalanobis"
    with np.errstate(all="ignore"):
        if not isinstance(rows, np.ndarray):
            return _sparse_moments(rows)
        size = max(_VALUES_PER_PIECE // rows.shape[1], 1024 if whole_matrix else 8)
        pieces = (rows[piece] for piece in split_range(rows.shape[0], size))
        return functools.reduce(Moments.merge, (_dense_moments(piece, whole_matrix) for piece in pieces))


def estimate(name: str, rows: Matrix) -> dict[str, Array]:
    count, width = rows.shape
    if count < (needed := width + 1 if name == "mahalanobis" else 2):
        raise ArgumentValueError(
            "X",
            f"{name} needs at least {needed} rows to estimate it",
            template=f"The covariance of {{argument}} is singular: {{cause}}, but {{argument}} has n_samples={count}.",
        )
    if not isinstance(rows, np.ndarray) and rows.nnz < width:
        raise ArgumentValueError(
            "X", "has columns that are all zero, so their variance is zero", suffix=" Drop them, or pass V."
        )
    return moments_of(name, rows).options()


def invert_covariance(covariance: Array, name: str, prefix: str = "") -> Array:
    """The columns are brought to one scale first, so that their units do not make the matrix look singular."""
    if (np.diag(covariance) <= 0).any():
        raise ArgumentValueError(
            name, "has no positive variance", None, int(np.diag(covariance).argmin()), _SINGULAR_TEMPLATE, prefix
        )
    sizes = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh((covariance / 2 + covariance.T / 2) / sizes / sizes[:, None])
    if not values[0] > (len(values) + 16) * 2.0**-48 * values[-1]:
        raise ArgumentValueError(
            name,
            "is a combination of other columns",
            column=int(np.abs(vectors[:, 0]).argmax()),
            template=_SINGULAR_TEMPLATE,
            prefix=prefix,
            suffix=" Drop it, or pass metric_params={'VI': ...}.",
        )
    with np.errstate(over="ignore"):
        return (vectors / values) @ vectors.T / sizes / sizes[:, None]


def placement(options: dict[str, Any], rows: Matrix, lengths: Callable[[Array], Array]) -> dict[str, Any]:
    """A `center` for dense rows, and their typical `spread` from it. These steer the bounds, never a distance."""
    if "center" in options and "spread" in options:
        return {"center": options["center"], "spread": options["spread"]}
    if not isinstance(rows, np.ndarray) or not len(rows):
        return {}
    count = min(len(rows), max(3, min(_SAMPLED_ROWS, 16 * _VALUES_PER_PIECE // rows.shape[1])))
    sample = rows[np.linspace(0, len(rows) - 1, count).astype(np.int64)].astype(np.float64)
    center = np.sort(sample, axis=0)[count // 2]
    spreads = lengths(np.clip(sample - center, -LARGEST_FLOAT, LARGEST_FLOAT))
    spreads = np.sort(spreads[(spreads > 0) & (spreads < np.inf)])
    return {"center": center, "spread": float(spreads[len(spreads) * 3 // 4]) if len(spreads) else 1.0}
