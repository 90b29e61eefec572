"""Regression by the mean of neighbors."""

import warnings
from typing import Any, Unpack

import numpy as np
from sklearn import neighbors
from sklearn.metrics import r2_score

from stnn.core.results import Array
from stnn.estimators.base import QueryOptions
from stnn.estimators.docstrings import (
    SCORE_WEIGHTS,
    TRUE_TARGETS,
    document,
)
from stnn.estimators.present_values import check_present
from stnn.estimators.supervised import NearestSupervised, RadiusSupervised, Supervised
from stnn.estimators.types import DataLike, MetricLike, OutputArray
from stnn.estimators.validation import read_targets
from stnn.prediction.summands import TargetSummands
from stnn.prediction.votes import average
from stnn.prediction.weights import Weighting


class Regressor(Supervised):
    """Averages each column of y."""

    def _fit_targets(self, X: Any, y: Any, groups: Any) -> None:
        self._y = read_targets(y, self.n_samples_fit_)
        self._summands = TargetSummands(self._y, self._sample_weight)

    def _predict(self, X: Any, options: QueryOptions) -> Array:
        (means,) = self._map_batches(X, options, lambda weighted: [average(weighted, self._y, self.n_jobs)])
        if np.isnan(means).any():
            warnings.warn("Some queries have no neighbors with any weight, and are predicted as NaN.", stacklevel=3)
        return means

    @document()
    def predict(self, X: DataLike | None, **options: Unpack[QueryOptions]) -> OutputArray:
        """Predict the weighted mean target of each query's neighbors.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The means. A query without neighbors gets NaN, with a warning.

        Examples
        --------
        >>> import stnn
        >>> model = stnn.KNeighborsRegressor(2).fit([[0.0], [1.0], [5.0], [6.0]], [0.0, 2.0, 10.0, 20.0])
        >>> model.predict([[0.5], [7.0]]).tolist()
        [1.0, 15.0]
        """
        return self._convert_output(self._predict(X, options), X)

    @document(y=TRUE_TARGETS, sample_weight=SCORE_WEIGHTS)
    def score(self, X: DataLike | None, y: DataLike, sample_weight: DataLike | None = None) -> float:
        """Return the R² of `predict`. With ``X=None``, it is the leave-one-out R².

        Returns
        -------
        float
            The coefficient of determination, averaged over the outputs.

        Examples
        --------
        >>> import stnn
        >>> model = stnn.KNeighborsRegressor(2).fit([[0.0], [1.0], [5.0], [6.0]], [0.0, 2.0, 10.0, 20.0])
        >>> model.score([[0.5], [7.0]], [1.0, 15.0])
        1.0
        """
        y, sample_weight = check_present(y, "y"), check_present(sample_weight, "sample_weight")
        return float(r2_score(y, self._predict(X, {}), sample_weight=sample_weight))


@document()
class KNeighborsRegressor(Regressor, NearestSupervised, neighbors.KNeighborsRegressor):
    """Regressor that averages the targets of the `n_neighbors` nearest training rows.

    All rows at the k-th distance share the remaining weight, so predictions do not depend on the row order.

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> import stnn
    >>> model = stnn.KNeighborsRegressor(2).fit([[0.0], [1.0], [5.0], [6.0]], [0.0, 2.0, 10.0, 20.0])
    >>> model.predict([[2.0]])
    array([1.])
    """


@document()
class RadiusNeighborsRegressor(Regressor, RadiusSupervised, neighbors.RadiusNeighborsRegressor):
    """Regressor that averages the targets of the training rows within `radius`.

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> import stnn
    >>> model = stnn.RadiusNeighborsRegressor(1.0).fit([[0.0], [1.0], [5.0], [6.0]], [0.0, 2.0, 10.0, 20.0])
    >>> model.predict([[5.5]])
    array([15.])
    """

    def __init__(
        self,
        radius: float = 1.0,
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
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, algo_params, device)
        self.radius, self.weights = radius, weights
