"""Estimators that choose k and the weighting by cross-validation, with one search for all the settings."""

import copy
import inspect
import numbers
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn import neighbors
from sklearn.metrics import get_scorer

from stnn.core.results import Array, Matrix, Neighbors
from stnn.estimators.base import QueryOptions
from stnn.estimators.classifiers import Classifier
from stnn.estimators.docstrings import document
from stnn.estimators.folds import search_folds
from stnn.estimators.index_parameters import IndexParameters
from stnn.estimators.parameters import check_count
from stnn.estimators.regressors import Regressor
from stnn.estimators.supervised import NearestSupervised
from stnn.estimators.types import MetricLike, Splits
from stnn.index import Index
from stnn.prediction.curve import TARGET_SCORES, Curve, HeldOutSearch, compute_accuracy_curve, compute_regression_curve
from stnn.prediction.neighborhoods import Neighborhoods
from stnn.prediction.weights import Weighting

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_document_tuner = document(
    n_neighbors=(
        "int or iterable of int",
        "The values of k to try. An int means every k up to it that the data allow.",
    ),
    weights=("str, callable or iterable of them", "The weightings to try, each as for `KNeighborsClassifier`."),
)


class _RecordedSearch:
    """Returns recorded results for a scorer's searches. A real search would find the held-out rows themselves."""

    def __init__(self, result: Neighborhoods, queries: Matrix) -> None:
        self._neighborhoods, self._queries = result, queries

    def _check_request(self, is_recorded: bool, X: Any, options: QueryOptions) -> None:
        if X is not self._queries or options or not is_recorded:
            raise ValueError(
                "A scorer can only request predictions for the X object that it received, without options."
            )

    def search(self, search: Callable[..., object], X: Any, k: int, options: QueryOptions) -> Neighbors:
        self._check_request(search is Index.search and k <= self._neighborhoods.k, X, options)
        return Neighbors(self._neighborhoods.distances[:, :k], self._neighborhoods.indices[:, :k])

    def iter_neighborhoods(
        self, X: Any, k: int, options: QueryOptions, batched: bool
    ) -> list[tuple[slice, Neighborhoods]]:
        self._check_request(True, X, options)
        return [(slice(None), self._neighborhoods._replace(k=k))]


def _build_cv_results(curve: Curve, fold_scores: Array) -> dict[str, Any]:
    """Return the scores in the layout and order of `GridSearchCV.cv_results_`."""
    settings = [{"n_neighbors": k, "weights": weights} for k in curve.ks.tolist() for weights in curve.weights]
    by_fold, means = fold_scores.reshape(len(fold_scores), -1), curve.scores.ravel()
    return {
        "params": settings,
        "param_n_neighbors": np.repeat(curve.ks, len(curve.weights)),
        "param_weights": np.array([setting["weights"] for setting in settings], object),
        **{f"split{fold}_test_score": scores for fold, scores in enumerate(by_fold)},
        "mean_test_score": means,
        "std_test_score": by_fold.std(axis=0),
        "rank_test_score": curve.get_ranks().ravel(),
    }


class _TunedBase(NearestSupervised):
    __metadata_request__fit: ClassVar[dict[str, Any]] = {"groups": True}

    _direct_scorings: ClassVar[tuple[str | None, ...]]  # those that a single pass gives for every k

    def __init__(
        self,
        n_neighbors: int | Iterable[int] = 30,
        *,
        weights: Weighting | Iterable[Weighting] = ("uniform", "distance"),
        cv: Splits | None = None,
        scoring: str | Callable[..., float] | None = None,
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
        IndexParameters.__init__(self, algorithm, leaf_size, metric, p, metric_params, n_jobs, algo_params, device)
        self.n_neighbors, self.weights, self.cv, self.scoring = n_neighbors, weights, cv, scoring
        self.verbose, self.output_type = verbose, output_type

    def _check_n_neighbors(self) -> None:
        candidates = list(self.n_neighbors) if np.iterable(self.n_neighbors) else [self.n_neighbors]
        for k in candidates:
            check_count("n_neighbors", k)
        if not candidates or not self._get_weightings():
            raise ValueError("n_neighbors and weights must each have at least one value.")

    def _get_weightings(self) -> tuple[Weighting, ...]:
        is_collection = np.iterable(self.weights) and not isinstance(self.weights, str)
        return tuple(self.weights) if is_collection else (self.weights,)

    def _get_weighting(self) -> Weighting:
        return self.weights_

    def _resolve_k(self, n_neighbors: int | None = None) -> int:
        return self.n_neighbors_ if n_neighbors is None else n_neighbors

    def _iter_batches(self, X: Any, options: QueryOptions, batched: bool) -> Iterable[Neighborhoods]:
        # As in tuning, a training row is not predicted from its own group.
        if X is None and self._has_groups and options.get("match") is None:
            options = {**options, "match": "other"}
        return super()._iter_batches(X, options, batched)

    def _get_candidate_ks(self, available: int) -> Array:
        """Return the values of k to try when each held-out row has `available` neighbors."""
        if isinstance(self.n_neighbors, numbers.Integral):
            ks = np.arange(1, max(1, min(int(self.n_neighbors), available)) + 1)
        else:
            ks = np.unique(np.array(list(self.n_neighbors), np.int64))
        if ks[-1] > available:
            raise ValueError(
                f"n_neighbors reaches {ks[-1]}, but cross-validation leaves only {available} rows as neighbors "
                f"of some row (n_samples = {self.n_samples_fit_})."
            )
        return ks

    def _compute_direct_curve(self, search: HeldOutSearch) -> Curve:
        raise NotImplementedError

    def _compute_scorer_curve(self, search: HeldOutSearch, y: Array) -> Curve:
        """Call the scorer for each setting, on a copy of this estimator that returns the results of `search`."""
        scorer, queries, targets = get_scorer(self.scoring), self._fit_X[search.held_out], y[search.held_out]
        is_weighted = search.sample_weight is not None and "sample_weight" in inspect.signature(scorer).parameters
        score_options = {"sample_weight": search.get_query_weights()} if is_weighted else {}
        ((_, result),) = search.batches
        candidate, recorded = copy.copy(self), _RecordedSearch(result, queries)
        candidate.__dict__.update(
            _fitted=True, output_type="numpy", _search=recorded.search, _iter_neighborhoods=recorded.iter_neighborhoods
        )

        def score(k: int, weights: Weighting) -> float:
            candidate.n_neighbors_, candidate.weights_ = k, weights
            return float(scorer(candidate, queries, targets, **score_options))

        scores = np.array([[score(k, weights) for weights in search.weights] for k in search.ks.tolist()])
        return Curve(search.ks, search.weights, scores, self.scoring if isinstance(self.scoring, str) else "score")

    def _tune(self, X: Any, y: Array, groups: Any) -> None:
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be the name of one score, a scorer or None, not {self.scoring!r}.")
        self._has_groups = groups is not None
        ks, curves = self._get_candidate_ks(self._count_available_rows(None)), []
        direct = self.scoring in self._direct_scorings
        # Other scorers, and weight functions, need all of a fold's queries at once.
        batched = direct and not any(map(callable, self._get_weightings()))
        for fold in search_folds(self, self.cv, X, y, groups, int(ks[-1]), batched):
            batches = fold if batched else list(fold)
            ks = self._get_candidate_ks(min(int(ks[-1]), fold.min_neighbor_count))
            search = HeldOutSearch(
                batches, ks, self._get_weightings(), fold.held_out, self._sample_weight, self._threads
            )
            curves.append(self._compute_direct_curve(search) if direct else self._compute_scorer_curve(search, y))
            ks = self._get_candidate_ks(min(int(ks[-1]), fold.min_neighbor_count))  # Batches set it as they are read.
        if not curves:
            raise ValueError("cv gave no splits.")
        fold_scores = np.array([curve.scores[: len(ks)] for curve in curves])
        self.curve_ = curves[-1]._replace(ks=ks, scores=fold_scores.mean(axis=0))
        self.n_neighbors_, self.weights_, self.best_score_ = self.curve_.best()
        self.best_params_ = {"n_neighbors": self.n_neighbors_, "weights": self.weights_}
        self.cv_results_ = _build_cv_results(self.curve_, fold_scores)

    @document()
    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the score against k, with one line per weighting. Requires the extra ``plot``.

        Returns
        -------
        matplotlib.axes.Axes
            The axes of the plot.

        Examples
        --------
        >>> import stnn
        >>> from matplotlib.figure import Figure
        >>> model = stnn.KNeighborsClassifierCV([1, 3]).fit([[0.0], [1.0], [5.0], [6.0]], ["a", "a", "b", "b"])
        >>> model.plot(Figure().subplots()).get_ylabel()
        'accuracy'
        """
        self._check_fitted()
        return self.curve_.plot(ax)


@_document_tuner
class KNeighborsClassifierCV(Classifier, _TunedBase, neighbors.KNeighborsClassifier):
    """`KNeighborsClassifier` that chooses k and the weighting by cross-validation.

    One search at the largest k scores every setting.

    Attributes
    ----------
    $tuning_attributes
    $classes_attribute
    $attributes

    Examples
    --------
    >>> import stnn
    >>> model = stnn.KNeighborsClassifierCV([1, 3]).fit([[0.0], [1.0], [5.0], [6.0]], ["a", "a", "b", "b"])
    >>> model.best_params_
    {'n_neighbors': 1, 'weights': 'uniform'}
    """

    _direct_scorings = (None, "accuracy")

    def _fit_targets(self, X: Any, y: Any, groups: Any) -> None:
        super()._fit_targets(X, y, groups)
        self._tune(X, self._stack_outputs([labels.classes[labels.codes] for labels in self._columns]), groups)

    def _compute_direct_curve(self, search: HeldOutSearch) -> Curve:
        return compute_accuracy_curve(search, self._columns)


@_document_tuner
class KNeighborsRegressorCV(Regressor, _TunedBase, neighbors.KNeighborsRegressor):
    """`KNeighborsRegressor` that chooses k and the weighting by cross-validation.

    One search at the largest k scores every setting.

    Attributes
    ----------
    $tuning_attributes
    $attributes

    Examples
    --------
    >>> import stnn
    >>> model = stnn.KNeighborsRegressorCV(3).fit([[0.0], [1.0], [5.0], [6.0]], [0.0, 0.0, 9.0, 9.0])
    >>> model.n_neighbors_, model.best_score_
    (1, 1.0)
    """

    _direct_scorings = (None, *TARGET_SCORES)

    def _fit_targets(self, X: Any, y: Any, groups: Any) -> None:
        super()._fit_targets(X, y, groups)
        self._tune(X, self._y, groups)

    def _compute_direct_curve(self, search: HeldOutSearch) -> Curve:
        return compute_regression_curve(search, self._y, str(self.scoring or "r2"))
