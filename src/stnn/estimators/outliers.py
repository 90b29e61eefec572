"""The local outlier factor (Breunig, Kriegel, Ng and Sander, 2000)."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import neighbors
from sklearn.utils.metaestimators import available_if

from stnn.core.results import Array
from stnn.estimators.docstrings import (
    IGNORED,
    QUERIES,
    TRAINING_ROWS,
    document,
)
from stnn.estimators.parameters import check_choice, check_count, is_number
from stnn.estimators.queries import KNeighborsMixin
from stnn.estimators.types import DataLike, MetricLike, OutputArray
from stnn.prediction.neighborhood_search import NeighborhoodSearch
from stnn.prediction.reachability import FullNeighborhoods, estimate_duplicate_radii

_AUTOMATIC_OFFSET = -1.5
# Added to mean distances, so that the density is finite even if all rows are equal. The value is scikit-learn's.
_SMOOTHING = 1e-10
# Below this median k-th distance, the smoothing is scaled down, so that it does not dominate the distances.
_SMALL_SCALE = 1e-3


def _require_novelty(expected: bool) -> Callable[["LocalOutlierFactor"], bool]:
    def check(model: "LocalOutlierFactor") -> bool:
        if bool(model.novelty) != expected:
            purpose = "new rows" if expected else "the training rows"
            raise AttributeError(f"This method evaluates {purpose}, and is not available when novelty={model.novelty}.")
        return True

    return check


@document()
class LocalOutlierFactor(KNeighborsMixin, neighbors.LocalOutlierFactor):
    """Outlier detector that compares the local density of a row with those of its neighbors.

    A neighborhood includes every row at the k-th distance, so scores do not depend on the row order.

    Attributes
    ----------
    negative_outlier_factor_ : ndarray of shape (n_samples,)
        The negated factor of each training row: near -1 for inliers, and lower for outliers.
    offset_ : float
        The score below which a row is an outlier.
    n_neighbors_ : int
        The number of neighbors in use, which is below the number of training rows.
    $attributes

    Examples
    --------
    >>> import stnn
    >>> model = stnn.LocalOutlierFactor(2).fit([[0.0], [1.0], [2.0], [3.0], [20.0]])
    >>> int(model.negative_outlier_factor_.argmin())
    4
    """

    contamination: Any

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: float | str = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        algo_params: dict[str, Any] | None = None,
        device: str | None = None,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, algo_params, device)
        self.n_neighbors, self.contamination, self.novelty = n_neighbors, contamination, novelty

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_count("n_neighbors", self.n_neighbors)
        check_choice("novelty", self.novelty, (True, False))
        if not (0 < self.contamination <= 0.5 if is_number(self.contamination) else self.contamination == "auto"):
            raise ValueError(f"contamination must be 'auto', or above 0 and at most 0.5, not {self.contamination!r}.")
        if self._metric_name == "inner_product":
            raise ValueError("Outlier scores cannot use inner_product, whose values can be negative. Try cosine.")

    def _fit_targets(self, X: Any, y: Any, groups: Any) -> None:
        self.n_neighbors_ = max(1, min(self.n_neighbors, self.n_samples_fit_ - 1))
        if self.n_neighbors > self.n_samples_fit_:
            message = f"n_neighbors is {self.n_neighbors}, more than the rows of X; using {self.n_neighbors_}."
            warnings.warn(message, stacklevel=4)
        neighborhoods = self._find_neighborhoods(None)
        self._radii = neighborhoods.radii.copy()
        if len(duplicates := np.flatnonzero(self._radii == 0)):
            message = (
                f"Duplicate values fill the whole neighborhood of {len(duplicates):,} rows, the first in row "
                f"{duplicates[0]}. Their density is estimated from the distances to the nearest other values."
            )
            warnings.warn(message, stacklevel=4)
            self._radii[duplicates] = estimate_duplicate_radii(self._index, neighborhoods, duplicates)
        positive_radii = self._radii[self._radii > 0]
        self._smoothing = _SMOOTHING * min(
            1.0, np.median(positive_radii) / _SMALL_SCALE if len(positive_radii) else 1.0
        )
        reachability = neighborhoods.average_reachability(self._radii) + self._smoothing
        self._densities = 1 / reachability
        self.negative_outlier_factor_ = scores = -reachability * neighborhoods.average(self._densities)
        automatic = self.contamination == "auto"
        self.offset_ = _AUTOMATIC_OFFSET if automatic else np.percentile(scores, 100 * self.contamination)

    def _find_neighborhoods(self, X: Any) -> FullNeighborhoods:
        k = self._validate_k(X, self.n_neighbors_)
        return FullNeighborhoods(self._search(NeighborhoodSearch, X, k, {}), k, self._threads)

    def _score_queries(self, X: Any) -> Array:
        self._check_fitted()
        neighborhoods = self._find_neighborhoods(X)
        reachability = neighborhoods.average_reachability(self._radii) + self._smoothing
        return np.asarray(-reachability * neighborhoods.average(self._densities))

    def _predict_labels(self, scores: Array) -> Array:
        return np.where(scores < self.offset_, -1, 1)

    @available_if(_require_novelty(False))
    @document(X=TRAINING_ROWS, y=IGNORED)
    def fit_predict(self, X: DataLike, y: object = None) -> OutputArray:
        """Fit, and label the outliers among the training rows. Requires ``novelty=False``.

        Returns
        -------
        ndarray of shape (n_samples,)
            -1 for an outlier, and 1 for an inlier.

        Examples
        --------
        >>> import stnn
        >>> stnn.LocalOutlierFactor(2).fit_predict([[0.0], [1.0], [2.0], [3.0], [20.0]]).tolist()
        [1, 1, 1, 1, -1]
        """
        return self._convert_output(self._predict_labels(self.fit(X).negative_outlier_factor_), X)

    @available_if(_require_novelty(True))
    @document()
    def predict(self, X: DataLike | None = None) -> OutputArray:
        """Label the outliers among new rows. Requires ``novelty=True``.

        Returns
        -------
        ndarray of shape (n_queries,)
            -1 for an outlier, and 1 for an inlier.

        Examples
        --------
        >>> import stnn
        >>> model = stnn.LocalOutlierFactor(2, novelty=True).fit([[0.0], [1.0], [2.0], [3.0]])
        >>> model.predict([[1.5], [20.0]]).tolist()
        [1, -1]
        """
        self._check_fitted()
        return self._convert_output(
            self._predict_labels(self.negative_outlier_factor_ if X is None else self._score_queries(X)), X
        )

    @available_if(_require_novelty(True))
    @document(X=QUERIES)
    def decision_function(self, X: DataLike) -> OutputArray:
        """Return `score_samples` minus `offset_`. Requires ``novelty=True``.

        Returns
        -------
        ndarray of shape (n_queries,)
            Negative for outliers.

        Examples
        --------
        >>> import stnn
        >>> model = stnn.LocalOutlierFactor(2, novelty=True).fit([[0.0], [1.0], [2.0], [3.0]])
        >>> (model.decision_function([[1.5], [20.0]]) < 0).tolist()
        [False, True]
        """
        return self._convert_output(self._score_queries(X) - self.offset_, X)

    @available_if(_require_novelty(True))
    @document(X=QUERIES)
    def score_samples(self, X: DataLike) -> OutputArray:
        """Return the negated local outlier factor of new rows. Requires ``novelty=True``.

        Returns
        -------
        ndarray of shape (n_queries,)
            Near -1 for inliers, and lower for outliers.

        Examples
        --------
        >>> import stnn
        >>> model = stnn.LocalOutlierFactor(2, novelty=True).fit([[0.0], [1.0], [2.0], [3.0]])
        >>> model.score_samples([[1.5], [20.0]]).round().tolist()
        [-1.0, -12.0]
        """
        return self._convert_output(self._score_queries(X), X)
