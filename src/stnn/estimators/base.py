"""What every estimator shares: fitting an `Index`, and searching it."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self, TypedDict

import numpy as np
from sklearn.neighbors import BallTree, KDTree
from sklearn.utils.validation import check_is_fitted, validate_data

from stnn.core.results import Array, Hits, Matrix, Neighbors
from stnn.core.threads import get_thread_count
from stnn.estimators.docstrings import IGNORED, TRAINING_ROWS, document
from stnn.estimators.index_parameters import IndexParameters
from stnn.estimators.parameters import check_count, get_effective_metric, get_engine_options
from stnn.estimators.types import DataLike, OutputArray
from stnn.estimators.validation import append_sklearn_error, check_query_features, read_sample_weight
from stnn.index import Index
from stnn.prediction.outputs import as_output, results_to_host
from stnn.validation.device import import_if_foreign
from stnn.validation.options import read_mask
from stnn.validation.rows import is_sparse


def _get_shaped(X: Any) -> Any:
    """scikit-learn needs a `shape`, which the device array protocols do not promise."""
    return X if hasattr(X, "shape") else import_if_foreign(X)


class QueryOptions(TypedDict, total=False):
    """The keyword-only options of a query."""

    # The filters of `Index.search`.
    where: DataLike | None
    query_groups: DataLike | None
    match: str | None
    max_distance: DataLike | None
    # cuML's. Nothing is cast down and every distance is exact, so they have no effect.
    convert_dtype: bool
    two_pass_precision: bool


class TrainingRows(NamedTuple):
    """Queries taken from the index, which have lost their feature names."""

    rows: Matrix


# As in scikit-learn, a tree or a fitted estimator can stand for its rows.
type TrainingData = DataLike | NeighborsBase | KDTree | BallTree


class NeighborsBase(IndexParameters):
    """An `Index` behind scikit-learn's protocol. Subclasses add parameters and override `_fit_targets`.

    Each public class lists its scikit-learn counterpart as its last base. That supplies the mixins, the tags and the
    results of `isinstance`; every method that fits or searches is overridden here.
    """

    # Without this, metadata routing would stop at groups that are meant for a splitter alone.
    __metadata_request__fit: ClassVar[dict[str, Any]] = {"groups": False, "convert_dtype": False}

    _fitted = False
    # scikit-learn's `fit` copies these, with `_fit_X`, from a fitted estimator that is passed as X.
    _tree, _fit_method = None, "brute"

    @document(X=TRAINING_ROWS, y=IGNORED)
    def fit(
        self, X: TrainingData, y: object = None, *, groups: DataLike | None = None, convert_dtype: bool = True
    ) -> Self:
        """Index the training rows.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import stnn
        >>> stnn.NearestNeighbors().fit([[0.0], [1.0], [3.0]]).n_samples_fit_
        3
        """
        return self._fit(X, None, None, groups)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Self:
        # After a failed fit, the model must not combine the rows of one fit with the targets of another.
        self._fitted = False
        self._check_parameters()
        self.effective_metric_, self.effective_metric_params_ = get_effective_metric(
            self.metric, self.p, self.metric_params
        )
        if isinstance(X, NeighborsBase | KDTree | BallTree):
            X = X._fit_X if isinstance(X, NeighborsBase) else np.asarray(X.data)
        # scikit-learn accepts "kd_tree" for sparse rows and for its own metric objects.
        lacks_tree_support = is_sparse(X) or hasattr(self.metric, "pairwise")
        with append_sklearn_error(X):
            if not self._has_no_feature_names(X) or (y is None and self.__sklearn_tags__().target_tags.required):
                validate_data(self, _get_shaped(X), y, skip_check_array=True)
            self._index = Index(
                X,
                self.effective_metric_,
                metric_params=self.effective_metric_params_,
                n_jobs=self.n_jobs,
                device=self.device,
                groups=groups,
                **get_engine_options(self.algorithm, self.algo_params, lacks_tree_support),
            )
        self.n_samples_fit_, self.n_features_in_ = self._index.shape
        self._sample_weight = None if sample_weight is None else read_sample_weight(sample_weight, self.n_samples_fit_)
        self._nonzero_weight_mask = (
            None if self._sample_weight is None or self._sample_weight.all() else self._sample_weight > 0
        )
        self._fit_targets(X, y, groups)
        self._fitted = True
        return self

    def _fit_targets(self, X: Any, y: Any, groups: Any) -> None:
        """Fit the state that the subclass stores in addition to the index."""

    @property
    def _fit_X(self) -> Matrix:
        """The training rows, under the name by which tools built on scikit-learn read them."""
        return self._index.rows

    @property
    def _threads(self) -> int:
        return get_thread_count(self.n_jobs)

    def _check_fitted(self) -> None:
        if not self._fitted:
            check_is_fitted(self)

    def _convert_output(self, values: Array, X: object) -> OutputArray:
        return as_output(values, self.output_type, self._fit_X if X is None else X)

    def _get_search_options(self, options: QueryOptions) -> dict[str, Any]:
        if unknown := options.keys() - QueryOptions.__optional_keys__:
            raise TypeError(f"{type(self).__name__} has no query option {min(unknown)!r}.")
        filters = {
            name: value for name, value in options.items() if name not in ("convert_dtype", "two_pass_precision")
        }
        if self._nonzero_weight_mask is not None:
            where = filters.get("where")
            mask = self._nonzero_weight_mask if where is None else read_mask(where, len(self._nonzero_weight_mask))
            filters["where"] = mask & self._nonzero_weight_mask
        return {**filters, "progress": True} if self.verbose else filters

    def _has_no_feature_names(self, X: Any) -> bool:
        """Whether `validate_data`, which takes longer than a small search, would have no feature names to handle."""
        return type(X) is np.ndarray and not hasattr(self, "feature_names_in_")

    def _search[Result](self, search: Callable[..., Result], X: Any, k_or_radius: Any, options: QueryOptions) -> Result:
        """Call `search` like a method of the index, with k or a radius. X is queries, `TrainingRows`, or None."""
        self._index.n_jobs = self.n_jobs
        with append_sklearn_error(X):
            if isinstance(X, TrainingRows):
                X = X.rows
            elif X is not None and not (self._has_no_feature_names(X) and X.shape[1:] == (self.n_features_in_,)):
                check_query_features(self, _get_shaped(X))
            return search(self._index, X, k_or_radius, **self._get_search_options(options))

    def _count_available_rows(self, X: Any) -> int:
        return int(
            self.n_samples_fit_ if self._nonzero_weight_mask is None else np.count_nonzero(self._nonzero_weight_mask)
        ) - (X is None)

    def _validate_k(self, X: Any, k: Any) -> int:
        check_count("n_neighbors", k)
        if k > (available := self._count_available_rows(X)):
            raise ValueError(
                f"n_neighbors is {k}, but only {available} rows are available as neighbors"
                f" (n_samples = {self.n_samples_fit_}"
                f"{'' if self._nonzero_weight_mask is None else ', less those of zero weight'}"
                f"{', less the query itself' if X is None else ''})."
            )
        return int(k)

    def _search_nearest(self, X: Any, k: Any, options: QueryOptions) -> Neighbors:
        return results_to_host(self._search(Index.search, X, self._validate_k(X, k), options))

    def _search_radius(self, X: Any, radius: Any, options: QueryOptions) -> Hits:
        return results_to_host(self._search(Index.search_radius, X, radius, options))

    def __sklearn_is_fitted__(self) -> bool:
        """Return whether `fit` has completed."""
        return self._fitted
