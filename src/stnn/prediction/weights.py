"""The weights of neighbors."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stnn.core.results import NO_ROW, Array, Hits, Neighbors
from stnn.kernels.compiler.jit import inline
from stnn.kernels.simd.memory import pointer
from stnn.prediction.neighborhoods import NO_TIES, Neighborhoods, Ties

type Weighting = str | Callable[[Array], Any] | None

_NO_WEIGHTS = np.empty(0)


class WeightedNeighbors(NamedTuple):
    """Each query's neighbors, nearest first, and their weights. A query's run ends early at `NO_ROW`."""

    indptr: Array
    rows: Array
    distances: Array
    by_distance: bool
    custom_weights: Array  # per neighbor, from the user's function; or empty
    row_weights: Array  # per indexed row; or empty
    k: int = NO_ROW  # how many neighbors vote; by default all
    ties: Ties = NO_TIES

    @property
    def query_count(self) -> int:
        return len(self.indptr) - 1

    def part(self, queries: slice) -> "WeightedNeighbors":
        if queries.stop - queries.start == self.query_count:
            return self
        return self._replace(indptr=self.indptr[queries.start : queries.stop + 1], ties=self.ties.select(queries))


@inline
def get_distance_weight(weighted: WeightedNeighbors, first: int, entry: int) -> float:
    """The weight that an entry shares with all those at its distance. `first` is the query's first entry."""
    if weighted.by_distance:
        # Unlike 1 / distance this cannot overflow, and a row at distance 0 gives all farther rows weight 0.
        nearest, distance = pointer(weighted.distances, first)[0], pointer(weighted.distances, entry)[0]
        return float(nearest / distance if distance > 0 else 1.0)
    return float(pointer(weighted.custom_weights, entry)[0] if weighted.custom_weights.size else 1.0)


@inline
def get_row_weight(weighted: WeightedNeighbors, row: int) -> float:
    return float(pointer(weighted.row_weights, row)[0] if weighted.row_weights.size else 1.0)


def as_hits(result: Neighbors | Neighborhoods | Hits) -> Hits:
    """Return any result in CSR form, with its padding."""
    if isinstance(result, Hits):
        return result
    queries, k = result.indices.shape
    return Hits(np.arange(0, queries * k + 1, k), result.indices.ravel(), result.distances.ravel())


def split_per_query(values: Array, indptr: Array) -> Array:
    """An array of objects: each query's part of the flat `values`."""
    parts = (values[start:stop] for start, stop in itertools.pairwise(indptr.tolist()))
    return np.fromiter(parts, object, len(indptr) - 1)


def check_weighting(weights: Any, metric: Any = None) -> None:
    if not (weights is None or callable(weights) or (isinstance(weights, str) and weights in ("uniform", "distance"))):
        raise ValueError(f"weights must be 'uniform', 'distance' or a function of the distances, not {weights!r}.")
    if weights == "distance" and metric == "inner_product":
        raise ValueError("weights='distance' cannot use inner_product, whose values can be negative. Try cosine.")


def _call_weight_function(function: Callable[[Array], Any], result: Neighbors | Hits) -> Array:
    """Return the flattened weights. `function` gets a copy of the distances, in scikit-learn's form."""
    if isinstance(result, Neighbors):
        custom_weights = np.array(function(result.distances.copy()), np.float64, order="C")
        if custom_weights.shape == result.distances.shape:
            return custom_weights.ravel()
    else:
        parts = list(function(split_per_query(result.distances.copy(), result.indptr)))
        if [np.size(part) for part in parts] == np.diff(result.indptr).tolist():
            return np.concatenate([_NO_WEIGHTS, *map(np.ravel, parts)]).astype(np.float64)
    raise ValueError("The weights function must return one weight for each distance, in the same shape.")


def _average_equal_distances(custom_weights: Array, hits: Hits) -> Array:
    """A function may weigh by rank, but rows at one distance have no order, so each gets the mean of their weights."""
    starts_run = np.append(True, hits.distances[1:] != hits.distances[:-1])[: len(custom_weights)]
    starts_run[hits.indptr[hits.indptr < len(custom_weights)]] = True
    if (starts_run[1:] | (custom_weights[1:] == custom_weights[:-1])).all():
        return custom_weights
    runs = np.cumsum(starts_run) - 1
    return np.asarray((np.bincount(runs, custom_weights) / np.bincount(runs))[runs])


def _compute_custom_weights(function: Callable[[Array], Any], result: Neighbors | Neighborhoods | Hits) -> Array:
    if isinstance(result, Neighborhoods):
        padded, first_k = np.zeros(result.indices.shape), np.s_[:, : result.k]
        custom_weights = _compute_custom_weights(
            function, Neighbors(result.distances[first_k], result.indices[first_k])
        )
        padded[first_k] = custom_weights.reshape(-1, result.k)
        return padded.ravel()
    custom_weights, hits = _call_weight_function(function, result), as_hits(result)
    custom_weights[hits.indices == NO_ROW] = 0
    if not (custom_weights > -np.inf).all():
        raise ValueError("The weights function returned NaN or -inf.")
    if (infinite := custom_weights == np.inf).any():
        # As with distance weights at distance 0, these neighbors alone count.
        query_indices = np.repeat(np.arange(len(hits.indptr) - 1), np.diff(hits.indptr))
        custom_weights = np.where(np.isin(query_indices, query_indices[infinite]), infinite, custom_weights)
    return _average_equal_distances(custom_weights, hits)


def weigh_neighbors(
    result: Neighbors | Neighborhoods | Hits, weights: Weighting = "uniform", sample_weight: Array | None = None
) -> WeightedNeighbors:
    """Attach weights to a search result. `sample_weight` has one float64 for each indexed row."""
    check_weighting(weights)
    by_distance = weights == "distance"
    if by_distance and (result.distances if isinstance(result, Hits) else result.distances[:, 0]).min(initial=0) < 0:
        raise ValueError("weights='distance' cannot use negative distances, such as those of inner_product.")
    custom_weights = _compute_custom_weights(weights, result) if callable(weights) else _NO_WEIGHTS
    k, ties = (result.k, result.ties) if isinstance(result, Neighborhoods) else (NO_ROW, NO_TIES)
    return WeightedNeighbors(
        *as_hits(result), by_distance, custom_weights, _NO_WEIGHTS if sample_weight is None else sample_weight, k, ties
    )
