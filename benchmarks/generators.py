"""Synthetic data. Each distribution has a property that some search method handles badly."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from stnn.core.results import Array, Matrix
from stnn.study.samples import sample_normal, sample_student_t, sample_uniform_ball

Random = np.random.Generator


def sample_uniform(rng: Random, rows: int, width: int) -> Array:
    return rng.random((rows, width))


def sample_clustered(rng: Random, rows: int, width: int) -> Array:
    """50 clusters of different spreads, which overlap in few dimensions."""
    cluster = rng.integers(50, size=rows)
    return (
        3 * sample_normal(rng, 50, width)[cluster]
        + sample_normal(rng, rows, width) * rng.uniform(0.2, 1, (50, 1))[cluster]
    )


def sample_tight_clusters(rng: Random, rows: int, width: int) -> Array:
    """200 clusters, each a hundredth as wide as the gaps between them."""
    return 100 * sample_normal(rng, 200, width)[rng.integers(200, size=rows)] + sample_normal(rng, rows, width)


def sample_hidden(rng: Random, rows: int, width: int) -> Array:
    """Three dimensions spread over all the columns, with a little noise."""
    return sample_normal(rng, rows, 3) @ sample_normal(rng, 3, width) + 0.01 * sample_normal(rng, rows, width)


def sample_unit_sphere(rng: Random, rows: int, width: int) -> Array:
    points = sample_normal(rng, rows, width)
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def sample_decaying(rng: Random, rows: int, width: int) -> Array:
    """Correlated columns whose variances decay as in most measured data."""
    rank = min(width, 128)
    return sample_normal(rng, rows, rank) @ (sample_normal(rng, rank, width) / np.arange(1, rank + 1)[:, None])


def sample_heavy_tails(rng: Random, rows: int, width: int) -> Array:
    return rng.standard_t(2, (rows, width))


def sample_unscaled(rng: Random, rows: int, width: int) -> Array:
    return (sample_normal(rng, rows, width) + rng.uniform(-5, 5, width)) * 10 ** rng.uniform(-2, 3, width)


def sample_dominant_column(rng: Random, rows: int, width: int) -> Array:
    points = sample_normal(rng, rows, width)
    points[:, rng.integers(width)] *= 1000
    return points


def sample_outliers(rng: Random, rows: int, width: int) -> Array:
    points = sample_normal(rng, rows, width)
    points[rng.integers(rows, size=1 + rows // 1000)] *= 1000
    return points


def sample_binary(rng: Random, rows: int, width: int) -> Array:
    return sample_uniform(rng, rows, width) < rng.uniform(0.05, 0.5, width)


def sample_duplicates(rng: Random, rows: int, width: int) -> Array:
    """90% of the rows are duplicates of a few."""
    points, is_duplicate = sample_normal(rng, rows, width), rng.random(rows) < 0.9
    points[is_duplicate] = points[rng.integers(1 + rows // 200, size=is_duplicate.sum())]
    return points


def sample_proportions(rng: Random, rows: int, width: int) -> Array:
    return rng.dirichlet(np.ones(width), rows)


def _sample_sparse_rows(rng: Random, rows: int, width: int, mean_length: int, skew: float) -> Matrix:
    """Sample positive rows of unit norm. With `skew` 1, column frequencies follow Zipf's law."""
    row_indices = np.repeat(np.arange(rows, dtype=np.int32), 1 + rng.poisson(min(mean_length, width // 10), rows))
    weights = np.arange(1.0, width + 1) ** -skew
    columns = rng.choice(width, len(row_indices), p=weights / weights.sum()).astype(np.int32)
    values = rng.uniform(0.5, 1.5, len(row_indices)) * np.log(2.0 + columns)
    matrix = sparse.csr_matrix((values, (row_indices, columns)), shape=(rows, width))
    matrix.data /= np.repeat(np.sqrt(np.add.reduceat(matrix.data**2, matrix.indptr[:-1])), np.diff(matrix.indptr))
    return matrix


def sample_documents(rng: Random, rows: int, width: int) -> Matrix:
    return _sample_sparse_rows(rng, rows, width, 60, 1.0)


def sample_phrases(rng: Random, rows: int, width: int) -> Matrix:
    return _sample_sparse_rows(rng, rows, width, 6, 1.0)


def sample_scattered(rng: Random, rows: int, width: int) -> Matrix:
    return _sample_sparse_rows(rng, rows, width, 12, 0.0)


def _index_by_name(
    *generators: Callable[[Random, int, int], Matrix],
) -> dict[str, Callable[[Random, int, int], Matrix]]:
    return {generator.__name__.removeprefix("sample_"): generator for generator in generators}


SPARSE = _index_by_name(sample_documents, sample_phrases, sample_scattered)
DENSE = _index_by_name(
    sample_normal,
    sample_uniform,
    sample_uniform_ball,
    sample_student_t,
    sample_clustered,
    sample_tight_clusters,
    sample_hidden,
    sample_decaying,
    sample_heavy_tails,
)
DENSE |= _index_by_name(
    sample_unscaled, sample_dominant_column, sample_outliers, sample_binary, sample_duplicates, sample_proportions
)
# These two differ from "normal" only after the split into rows and queries.
DENSE |= {"sorted_rows": sample_normal, "far_queries": sample_normal}
# The queries of these two are replaced by normal ones: near the center of a sphere, or away from a subspace.
DENSE |= {"central_queries": sample_unit_sphere, "off_subspace_queries": sample_hidden}
