"""Classification by the vote of neighbors."""

import itertools
import warnings
from typing import Any, Unpack

import numpy as np
from sklearn import neighbors
from sklearn.metrics import accuracy_score

from stnn.core.results import NO_ROW, Array
from stnn.estimators.base import QueryOptions
from stnn.estimators.docstrings import (
    SCORE_WEIGHTS,
    TRUE_TARGETS,
    document,
)
from stnn.estimators.present_values import check_present
from stnn.estimators.supervised import NearestSupervised, RadiusSupervised, Supervised
from stnn.estimators.types import DataLike, MetricLike, OutputArray
from stnn.estimators.validation import read_labels
from stnn.prediction.labels import Labels
from stnn.prediction.summands import ClassSummands
from stnn.prediction.votes import iter_outputs, vote, vote_with_probabilities
from stnn.prediction.weights import WeightedNeighbors, Weighting


class Classifier(Supervised):
    """Votes in each column of y."""

    _no_votes_advice = "Its filters leave it none, or all have zero weights."

    def _fit_targets(self, X: Any, y: Any, groups: Any) -> None:
        self._columns = read_labels(y, self.n_samples_fit_)
        self._summands = ClassSummands(self._columns, self._sample_weight)
        self.outputs_2d_ = len(self._columns) > 1
        self.classes_ = self._unwrap_single_output([labels.classes for labels in self._columns])

    def _unwrap_single_output(self, results: list[Array]) -> Array | list[Array]:
        return results if self.outputs_2d_ else results[0]

    def _stack_outputs(self, columns: list[Array]) -> Array:
        return np.stack(columns, axis=1) if self.outputs_2d_ else columns[0]

    def _get_fallback_label(self, output: int, queries: Array) -> Any:
        """Return the label for `queries`, which have no votes."""
        raise ValueError(
            f"No neighbors found to vote on the class of the query in row {queries[0]} ({len(queries)} such in all). "
            + self._no_votes_advice
        )

    def _decode_labels(self, output: int, winners: Array) -> Array:
        classes = self._columns[output].classes
        if not len(unlabeled_queries := np.flatnonzero(winners == NO_ROW)):
            return classes[winners]
        choices = np.append(classes, np.array(self._get_fallback_label(output, unlabeled_queries), classes.dtype.type))
        return choices[np.minimum(winners, len(classes))]

    def _predict(self, X: Any, options: QueryOptions) -> Array:
        winners = self._map_batches(
            X,
            options,
            lambda weighted: [vote(*output, self.n_jobs) for output in iter_outputs(weighted, self._columns)],
        )
        return self._stack_outputs([self._decode_labels(output, each) for output, each in enumerate(winners)])

    def _fill_outlier_probabilities(self, output: int, winners: Array, probabilities: Array) -> Array:
        if len(unlabeled_queries := np.flatnonzero(winners == NO_ROW)):
            label = self._get_fallback_label(output, unlabeled_queries)
            probabilities[unlabeled_queries] = is_label = self._columns[output].classes == label
            if not is_label.any():
                message = f"The outlier label {label} is not among the classes, so outliers get probabilities of 0."
                warnings.warn(message, stacklevel=4)
        return probabilities

    @document()
    def predict(self, X: DataLike | None, **options: Unpack[QueryOptions]) -> OutputArray:
        """Predict the class with the largest weight among the neighbors of each query.

        A tied vote goes to the class that comes first in `classes_`.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The class labels.

        Examples
        --------
        >>> import stnn
        >>> model = stnn.KNeighborsClassifier(3).fit([[0.0], [1.0], [5.0], [6.0]], ["a", "a", "b", "b"])
        >>> model.predict([[0.5], [7.0]]).tolist()
        ['a', 'b']
        """
        return self._convert_output(self._predict(X, options), X)

    @document()
    def predict_proba(self, X: DataLike | None, **options: Unpack[QueryOptions]) -> OutputArray | list[OutputArray]:
        """Estimate each class's probability as its fraction of the neighbors' weight.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or list of ndarray
            The columns follow `classes_`. A list has one array per column of the training targets.

        Examples
        --------
        >>> import stnn
        >>> model = stnn.KNeighborsClassifier(3).fit([[0.0], [1.0], [5.0], [6.0]], ["a", "a", "b", "b"])
        >>> model.predict_proba([[0.5]]).round(2)
        array([[0.67, 0.33]])
        """

        def count_votes(weighted: WeightedNeighbors) -> list[Array]:
            outputs = iter_outputs(weighted, self._columns)
            return [part for output in outputs for part in vote_with_probabilities(*output, self.n_jobs)]

        results = self._map_batches(X, options, count_votes)
        tables = map(self._fill_outlier_probabilities, itertools.count(), results[::2], results[1::2])
        return self._unwrap_single_output([self._convert_output(table, X) for table in tables])

    @document(y=TRUE_TARGETS, sample_weight=SCORE_WEIGHTS)
    def score(self, X: DataLike | None, y: DataLike, sample_weight: DataLike | None = None) -> float:
        """Return the accuracy of `predict`. With ``X=None``, it is the leave-one-out accuracy.

        Returns
        -------
        float
            The weighted fraction of queries whose labels are all predicted correctly.

        Examples
        --------
        >>> import stnn
        >>> model = stnn.KNeighborsClassifier(3).fit([[0.0], [1.0], [5.0], [6.0]], ["a", "a", "b", "b"])
        >>> model.score([[0.5], [7.0]], ["a", "a"])
        0.5
        """
        y, sample_weight = check_present(y, "y"), check_present(sample_weight, "sample_weight")
        return float(accuracy_score(y, self._predict(X, {}), sample_weight=sample_weight))


@document()
class KNeighborsClassifier(Classifier, NearestSupervised, neighbors.KNeighborsClassifier):
    """Classifier that votes among the `n_neighbors` nearest training rows.

    All rows at the k-th distance share the remaining weight, so predictions do not depend on the row order.

    Attributes
    ----------
    $classes_attribute
    $attributes

    Examples
    --------
    >>> import stnn
    >>> model = stnn.KNeighborsClassifier(3).fit([[0.0], [1.0], [5.0], [6.0]], ["a", "a", "b", "b"])
    >>> model.predict([[2.0]]).tolist()
    ['a']
    """


@document()
class RadiusNeighborsClassifier(Classifier, RadiusSupervised, neighbors.RadiusNeighborsClassifier):
    """Classifier that votes among the training rows within `radius`.

    Attributes
    ----------
    $classes_attribute
    outlier_label_ : list or None
        The label of a query without neighbors, for each column of `y`.
    $attributes

    Examples
    --------
    >>> import stnn
    >>> model = stnn.RadiusNeighborsClassifier(1.0, outlier_label="none")
    >>> model.fit([[0.0], [1.0], [5.0], [6.0]], ["a", "a", "b", "b"]).predict([[0.5], [3.0]]).tolist()
    ['a', 'none']
    """

    _no_votes_advice = "Use a larger radius, or set outlier_label."

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: MetricLike = "minkowski",
        outlier_label: object = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        algo_params: dict[str, Any] | None = None,
        device: str | None = None,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, algo_params, device)
        self.radius, self.weights, self.outlier_label = radius, weights, outlier_label

    def _fit_targets(self, X: Any, y: Any, groups: Any) -> None:
        super()._fit_targets(X, y, groups)
        self.outlier_label_ = None if self.outlier_label is None else self._read_outlier_labels(self.outlier_label)

    def _read_outlier_labels(self, outlier_label: Any) -> list[Any]:
        if isinstance(outlier_label, str) and outlier_label == "most_frequent":
            # Sums in order of weight do not depend on the order of the rows.
            order = slice(None) if self._sample_weight is None else self._sample_weight.argsort()
            weights = None if self._sample_weight is None else self._sample_weight[order]
            return [each.classes[np.bincount(each.codes[order], weights).argmax()] for each in self._columns]
        labels = [outlier_label] * len(self._columns) if np.isscalar(outlier_label) else list(outlier_label)
        if len(labels) != len(self._columns):
            raise ValueError(f"outlier_label has {len(labels)} labels, but y has {len(self._columns)} columns.")
        for label, column in zip(labels, self._columns, strict=True):
            _check_outlier_label(label, column)
        return labels

    def _get_fallback_label(self, output: int, queries: Array) -> Any:
        return (
            super()._get_fallback_label(output, queries) if self.outlier_label_ is None else self.outlier_label_[output]
        )


def _check_outlier_label(label: Any, column: Labels) -> None:
    if not np.isscalar(label):
        raise TypeError(f"Each outlier_label must be a scalar, not {label!r}.")
    dtype = column.classes.dtype
    if dtype.kind == "O":
        return
    if isinstance(label, str) != (dtype.kind == "U") or np.array(label).astype(dtype.type) != label:
        raise TypeError(f"The dtype of the classes, {dtype}, cannot hold the outlier_label {label!r}.")
