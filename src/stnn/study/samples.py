"""The paper's data: three simulated distributions, and draws that imitate the DARWIN handwriting study."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stnn.core.results import Array

DARWIN = ("DARWIN, standardized", "DARWIN, raw")
_DEGREES_OF_FREEDOM = 10
_QUERY_FRACTION = 0.1


def sample_normal(rng: np.random.Generator, rows: int, width: int) -> Array:
    return rng.standard_normal((rows, width))


def sample_uniform_ball(rng: np.random.Generator, rows: int, width: int) -> Array:
    """Sample uniformly by volume, so that the norm to the power `width` is uniform."""
    points = sample_normal(rng, rows, width)
    points *= (rng.random(rows) ** (1 / width) / np.linalg.norm(points, axis=1))[:, None]
    return points


def sample_student_t(rng: np.random.Generator, rows: int, width: int) -> Array:
    """Sample a multivariate t with identity covariance: a row's features share one random scale."""
    points = sample_normal(rng, rows, width)
    points *= np.sqrt((_DEGREES_OF_FREEDOM - 2) / rng.chisquare(_DEGREES_OF_FREEDOM, (rows, 1)))
    return points


DISTRIBUTIONS: dict[str, Callable[[np.random.Generator, int, int], Array]] = {
    "uniform ball": sample_uniform_ball,
    "normal": sample_normal,
    "t(10)": sample_student_t,
}


class Split(NamedTuple):
    """Training rows and queries, with their classes if they have any."""

    X: Array
    Q: Array
    y: Array = np.empty(0)
    query_y: Array = np.empty(0)

    def standardize(self) -> "Split":
        """Standardize by the training rows' means and standard deviations. Constant columns are only centered."""
        mean, deviation = self.X.mean(axis=0), self.X.std(axis=0)
        deviation[deviation == 0] = 1
        return self._replace(X=(self.X - mean) / deviation, Q=(self.Q - mean) / deviation)


def read_darwin(path: Path) -> tuple[Array, Array]:
    """Read the features and classes of the UCI file, whose first column is `ID` and whose last is `class`."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            header, *records = filter(None, csv.reader(file))
        if len(header) < 3 or (header[0], header[-1]) != ("ID", "class"):
            raise ValueError("its columns must be ID, the features, and class")
        if any(len(record) != len(header) for record in records):
            raise ValueError(f"every row must have {len(header)} values")
        features = np.array([record[1:-1] for record in records], np.float64)
        classes = np.array([record[-1] for record in records])
        if not records or not np.isfinite(features).all() or np.unique(classes, return_counts=True)[1].min() < 2:
            raise ValueError("each class needs at least two rows, all of finite values")
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path} is not the DARWIN table (UCI data set 732): {error}.") from error
    return features, classes


def sample_darwin(path: Path, draws_per_class: int = 50_000) -> Split:
    """Sample normals with each class's mean and covariance, split 90/10 within each class, and shuffled."""
    features, classes = read_darwin(path)
    rng, names = np.random.default_rng(0), np.unique(classes)
    labels = rng.permutation(np.repeat(names, draws_per_class))
    points, is_query = np.empty((len(labels), features.shape[1])), np.zeros(len(labels), np.bool_)
    for name in names:
        class_rows, indices = features[classes == name], np.flatnonzero(labels == name)
        # With fewer rows than features the covariance is singular, but the centered rows are a square root of it.
        root = (class_rows - class_rows.mean(axis=0)) / np.sqrt(len(class_rows) - 1)
        points[indices] = sample_normal(rng, draws_per_class, len(class_rows)) @ root + class_rows.mean(axis=0)
        is_query[indices[: round(_QUERY_FRACTION * draws_per_class)]] = True
    return Split(points[~is_query], points[is_query], labels[~is_query], labels[is_query])
