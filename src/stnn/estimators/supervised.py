"""The base of classifiers and regressors: sample weights, and batches of weighted neighbors."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from stnn.core.results import Array, Hits, Neighbors
from stnn.estimators.base import NeighborsBase, QueryOptions, TrainingData
from stnn.estimators.docstrings import TRAINING_ROWS, document
from stnn.estimators.queries import KNeighborsMixin, RadiusNeighborsMixin
from stnn.estimators.types import DataLike, MetricLike
from stnn.index import Index
from stnn.prediction.neighborhood_search import NeighborhoodSearch
from stnn.prediction.neighborhoods import Neighborhoods
from stnn.prediction.outputs import results_to_host
from stnn.prediction.summands import Summands
from stnn.prediction.weights import WeightedNeighbors, Weighting, check_weighting, weigh_neighbors

# 64 MB. One batch is still in memory during the search for the next.
NEIGHBORS_PER_BATCH = 1 << 22


class Supervised(NeighborsBase):
    """Subclasses define the neighbor search, and the prediction from the neighbors' targets."""

    weights: Any
    _summands: Summands

    @document(X=TRAINING_ROWS)
    def fit(  # type: ignore[override]
        self,
        X: TrainingData,
        y: DataLike,
        sample_weight: DataLike | None = None,
        *,
        groups: DataLike | None = None,
        convert_dtype: bool = True,
    ) -> Self:
        """Index the training rows and store their targets.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import stnn
        >>> model = stnn.KNeighborsRegressor(2).fit([[0.0], [1.0]], [0.0, 4.0], sample_weight=[3, 1])
        >>> model.predict([[0.5]])
        array([1.])
        """
        return self._fit(X, y, sample_weight, groups)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        for weights in self._get_weightings():
            check_weighting(weights, self._metric_name)

    def _get_weightings(self) -> tuple[Weighting, ...]:
        """Every weighting that the parameters name."""
        return (self.weights,)

    def _get_weighting(self) -> Weighting:
        """Return the weighting that predictions use."""
        return self.weights

    def _iter_batches(self, X: Any, options: QueryOptions, batched: bool) -> Iterable[Neighborhoods | Hits]:
        """Yield the neighbors of consecutive queries: in bounded batches if `batched`, or else all at once."""
        raise NotImplementedError

    def _map_batches(
        self, X: Any, options: QueryOptions, predict_batch: Callable[[WeightedNeighbors], list[Array]]
    ) -> list[Array]:
        """Apply `predict_batch` to each batch of weighted neighbors, and concatenate each of its outputs."""
        self._check_fitted()
        weights = self._get_weighting()
        check_weighting(weights, self._index.metric)
        # A weight function may need all the distances at once, for example to choose a bandwidth.
        batches = self._iter_batches(X, options, not callable(weights))
        parts = [predict_batch(weigh_neighbors(result, weights, self._sample_weight)) for result in batches]
        if len(parts) > 1:
            return [np.concatenate(each) for each in zip(*parts, strict=True)]
        return parts[0] if parts else predict_batch(weigh_neighbors(Neighbors.empty(0, 1)))


class NearestSupervised(Supervised, KNeighborsMixin):
    """Predicts from the k nearest rows."""

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        algo_params: dict[str, Any] | None = None,
        device: str | None = None,
        verbose: bool | int = False,
        output_type: str | None = None,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, algo_params, device)
        self.n_neighbors, self.weights, self.verbose, self.output_type = n_neighbors, weights, verbose, output_type

    def _iter_neighborhoods(
        self, X: Any, k: int, options: QueryOptions, batched: bool, multiplicities: Array | None = None
    ) -> Iterable[tuple[slice, Neighborhoods]]:
        k = self._validate_k(X, k)
        batch_size = max(1, NEIGHBORS_PER_BATCH // (k + 1)) if batched else None
        start_search = functools.partial(NeighborhoodSearch, batch_size=batch_size, multiplicities=multiplicities)
        return self._search(start_search, X, k, options).iter_neighborhoods(self._summands)

    def _iter_batches(self, X: Any, options: QueryOptions, batched: bool) -> Iterable[Neighborhoods]:
        return (result for _, result in self._iter_neighborhoods(X, self._resolve_k(), options, batched))


class RadiusSupervised(Supervised, RadiusNeighborsMixin):
    """Predicts from the rows within a radius."""

    def _iter_batches(self, X: Any, options: QueryOptions, batched: bool) -> Iterable[Hits]:
        if not batched:
            return [self._search_radius(X, self.radius, options)]
        return (results_to_host(hits) for _, hits in self._search(Index.search_radius_batches, X, self.radius, options))
