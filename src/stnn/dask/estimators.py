"""cuML's multi-node estimators."""

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from stnn.core.results import Array
from stnn.dask import conversions
from stnn.dask.blocks import delay_call, rechunk_blocks
from stnn.dask.fitting import FittedShards, fit_shards
from stnn.dask.outputs import as_lazy_output
from stnn.dask.searching import Output, SearchSpec, build_search_graph
from stnn.dask.targets import encode, persist_targets
from stnn.estimators.docstrings import IGNORED, K_OVERRIDE, TRUE_TARGETS, document
from stnn.estimators.index_parameters import IndexParameters
from stnn.estimators.types import DataLike, MetricLike
from stnn.prediction.scores import compute_r2
from stnn.prediction.summands import TargetSummands
from stnn.prediction.weights import Weighting, check_weighting
from stnn.validation.options import read_count, read_jobs, read_k, read_radii

if TYPE_CHECKING:
    import dask.dataframe as dd
    from distributed import Client

type LazyOutput = da.Array | dd.DataFrame | dd.Series

_ROWS = "Dask array or data frame of shape"
_TRAINING_ROWS = f"{_ROWS} (n_samples, n_features)", "The training rows. In-memory input counts as one partition."
_QUERIES = (
    f"{_ROWS} (n_queries, n_features) or None",
    "The queries. None means the training rows, each excluded from its own neighbors.",
)
_document_constructor = document(
    metric=("str or callable", 'A metric of `stnn.NearestNeighbors`, except "precomputed".'),
    n_jobs=("int", "The number of threads of each search. None means those of the worker."),
    output_type=("str", 'The container of each partition of a result. "pandas" and "cudf" give a Dask data frame.'),
    verbose=IGNORED,
)


@_document_constructor
class NearestNeighbors(IndexParameters):
    """Exact neighbor search over Dask arrays and data frames.

    Results are lazy Dask arrays, in the blocks of the queries. Rows are numbered by position over all partitions.

    Attributes
    ----------
    $dask_attributes

    Examples
    --------
    >>> import dask.array as da
    >>> import stnn.dask
    >>> X = da.from_array([[0.0], [1.0], [5.0], [6.0]], chunks=2)
    >>> model = stnn.dask.NearestNeighbors(2).fit(X)
    >>> model.kneighbors(n_neighbors=1, return_distance=False).compute().ravel()
    array([1, 0, 3, 2])
    """

    _fitted: FittedShards | None = None

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        client: "Client | None" = None,
        radius: float = 1.0,
        metric: MetricLike = "euclidean",
        p: float | None = None,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        algo_params: dict[str, Any] | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        batch_size: int | None = None,
        streams_per_handle: int = 0,
        verbose: bool | int = False,
        output_type: str | None = None,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, algo_params, device)
        self.n_neighbors, self.radius, self.client, self.batch_size = n_neighbors, radius, client, batch_size
        self.streams_per_handle, self.verbose, self.output_type = streams_per_handle, verbose, output_type

    def __sklearn_is_fitted__(self) -> bool:
        """Return whether `fit` has completed."""
        return self._fitted is not None

    def _get_client(self) -> "Client | None":
        if self.client is not None or "distributed" not in sys.modules:
            return self.client
        try:
            return sys.modules["distributed"].default_client()
        except ValueError:
            return None

    @document(X=_TRAINING_ROWS, y=IGNORED)
    def fit(self, X: DataLike, y: DataLike | None = None, *, convert_dtype: bool = True) -> Self:
        """Index each partition of `X` on the worker that has it.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import dask.array as da
        >>> import stnn.dask
        >>> X = da.from_array([[0.0], [1.0], [5.0], [6.0]], chunks=2)
        >>> stnn.dask.NearestNeighbors().fit(X).n_samples_fit_
        4
        """
        return self._fit(X, None)

    def _fit(self, X: DataLike, targets: Callable[[list[int]], list[Delayed]] | None) -> Self:
        self._fitted = None
        self._check_parameters()
        options = {
            "metric": self.metric,
            "p": self.p,
            "metric_params": self.metric_params,
            "algorithm": self.algorithm,
            "algo_params": self.algo_params,
            "device": self.device,
        }
        self._fitted = fitted = fit_shards(X, targets, options, read_jobs(self.n_jobs), self._get_client())
        self.n_samples_fit_, self.n_features_in_ = sum(fitted.sizes), fitted.width
        self.effective_metric_params_ = fitted.metric_params
        return self

    def _check_fitted(self) -> FittedShards:
        if self._fitted is None:
            raise ValueError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    def _resolve_k(self, X: DataLike | None, n_neighbors: int | None = None) -> int:
        available = sum(self._check_fitted().sizes) - (X is None)
        return read_k(self.n_neighbors if n_neighbors is None else n_neighbors, available)

    def _build_graph(self, X: DataLike | None, spec: SearchSpec) -> list[da.Array]:
        batch_size = None if self.batch_size is None else read_count(self.batch_size, "batch_size")
        return build_search_graph(self._check_fitted(), X, spec, batch_size, read_jobs(self.n_jobs))

    def _convert_output(self, values: da.Array, X: DataLike | None) -> LazyOutput:
        return as_lazy_output(values, self.output_type, X)

    @document(X=_QUERIES, n_neighbors=K_OVERRIDE)
    def kneighbors(
        self,
        X: DataLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        convert_dtype: bool = True,
        two_pass_precision: bool = False,
    ) -> tuple[LazyOutput, LazyOutput] | LazyOutput:
        """Find the nearest training rows of each query, sorted by distance, then by index.

        Returns
        -------
        distances : Dask array of shape (n_queries, n_neighbors)
            The float64 distances. Returned only if `return_distance` is True.
        indices : Dask array of shape (n_queries, n_neighbors)
            The int64 indices of the training rows.

        Examples
        --------
        >>> import dask.array as da
        >>> import stnn.dask
        >>> X = da.from_array([[0.0], [1.0], [5.0], [6.0]], chunks=2)
        >>> model = stnn.dask.NearestNeighbors(2).fit(X)
        >>> da.compute(*model.kneighbors([[4.5]]))
        (array([[0.5, 1.5]]), array([[2, 3]]))
        """
        k = self._resolve_k(X, n_neighbors)
        outputs = [Output((k,), np.float64), Output((k,), np.int64)]
        result = self._build_graph(X, SearchSpec(k, np.inf, partial(conversions.to_neighbors, k), outputs))
        distances, indices = (self._convert_output(each, X) for each in result)
        return (distances, indices) if return_distance else indices

    @document(X=_QUERIES, radius=("float", "The inclusive radius. None means the constructor's value."))
    def radius_neighbors(
        self, X: DataLike | None = None, radius: float | None = None, return_distance: bool = True
    ) -> tuple[da.Array, da.Array] | da.Array:
        """Find the training rows within a radius of each query, sorted by distance, then by index.

        Returns
        -------
        distances : Dask array of shape (n_queries,) and dtype object
            One float64 array per query. Returned only if `return_distance` is True.
        indices : Dask array of shape (n_queries,) and dtype object
            One int64 array of training row indices per query.

        Examples
        --------
        >>> import dask.array as da
        >>> import stnn.dask
        >>> X = da.from_array([[0.0], [1.0], [5.0], [6.0]], chunks=2)
        >>> model = stnn.dask.NearestNeighbors(2).fit(X)
        >>> model.radius_neighbors([[4.5]], 1.5, return_distance=False).compute()[0]
        array([2, 3])
        """
        effective_radius = self.radius if radius is None else radius
        if np.ndim(effective_radius):
            raise ValueError("radius must be one number for all the queries.")
        spec = SearchSpec(
            None, float(read_radii(effective_radius, 0, "radius")), conversions.to_lists, [Output((), object)] * 2
        )
        distances, indices = self._build_graph(X, spec)
        return (distances, indices) if return_distance else indices


class _Supervised(NearestNeighbors):
    _is_categorical: bool

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting = "uniform",
        client: "Client | None" = None,
        radius: float = 1.0,
        metric: MetricLike = "euclidean",
        p: float | None = None,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        algo_params: dict[str, Any] | None = None,
        device: str | None = None,
        n_jobs: int | None = None,
        batch_size: int | None = None,
        streams_per_handle: int = 0,
        verbose: bool | int = False,
        output_type: str | None = None,
    ) -> None:
        super().__init__(
            n_neighbors,
            client=client,
            radius=radius,
            metric=metric,
            p=p,
            metric_params=metric_params,
            algorithm=algorithm,
            leaf_size=leaf_size,
            algo_params=algo_params,
            device=device,
            n_jobs=n_jobs,
            batch_size=batch_size,
            streams_per_handle=streams_per_handle,
            verbose=verbose,
            output_type=output_type,
        )
        self.weights = weights

    @document(X=_TRAINING_ROWS)
    def fit(self, X: DataLike, y: DataLike | None = None, *, convert_dtype: bool = True) -> Self:
        """Index each partition of `X`, with its targets, on the worker that has it.

        `y` is required. It may be a Dask collection, with other partitions than those of `X`.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import dask.array as da
        >>> import stnn.dask
        >>> X = da.from_array([[0.0], [1.0], [5.0], [6.0]], chunks=2)
        >>> y = da.from_array([0.0, 2.0, 10.0, 20.0], chunks=3)
        >>> stnn.dask.KNeighborsRegressor(2).fit(X, y).n_samples_fit_
        4
        """
        if y is None:
            raise ValueError(f"{type(self).__name__} needs y.")
        check_weighting(self.weights, self._metric_name)
        self._fitted = None
        target_blocks, self._row_shape, self._classes = persist_targets(
            y, self._get_client(), is_categorical=self._is_categorical
        )

        def get_target_blocks(sizes: list[int]) -> list[Delayed]:
            rechunked, encode_block = rechunk_blocks(target_blocks, sizes), partial(encode, self._classes)
            return (
                [delay_call("stnn-codes", encode_block, block) for block in rechunked]
                if self._is_categorical
                else rechunked
            )

        return self._fit(X, get_target_blocks)

    def _predict(self, X: DataLike | None) -> da.Array:
        raise NotImplementedError

    @document(X=_QUERIES)
    def predict(self, X: DataLike | None, convert_dtype: bool = True) -> LazyOutput:
        """Predict the class or the mean target of each query.

        All rows at the k-th distance share the remaining weight, so predictions do not depend on the row order.

        Returns
        -------
        Dask array of shape (n_queries,) or (n_queries, n_outputs)
            The predictions, in the blocks of the queries.

        Examples
        --------
        >>> import dask.array as da
        >>> import stnn.dask
        >>> X = da.from_array([[0.0], [1.0], [5.0], [6.0]], chunks=2)
        >>> model = stnn.dask.KNeighborsRegressor(2).fit(X, [0.0, 2.0, 10.0, 20.0])
        >>> model.predict(X).compute().tolist()
        [1.0, 1.0, 15.0, 15.0]
        """
        return self._convert_output(self._predict(X), X)

    def _align_targets(self, predicted: da.Array, y: DataLike) -> tuple[da.Array, da.Array]:
        """Predictions and true targets, as arrays of (rows, outputs) in the same blocks."""
        predictions, targets = (
            persist_targets(each, self._get_client(), is_categorical=self._is_categorical) for each in (predicted, y)
        )
        if np.prod(predictions.row_shape) != np.prod(targets.row_shape):
            raise ValueError(f"A row of y has shape {targets.row_shape}, but a prediction has {predictions.row_shape}.")
        sizes, width = [int(size) for size in predictions.blocks.sizes if size], int(np.prod(predictions.row_shape))

        def to_array(blocks: list[Delayed]) -> da.Array:
            parts = zip(blocks, sizes, strict=True)
            return da.concatenate([da.from_delayed(block, (size, width), predicted.dtype) for block, size in parts])

        return to_array(rechunk_blocks(predictions.blocks, sizes)), to_array(rechunk_blocks(targets.blocks, sizes))


@_document_constructor
class KNeighborsClassifier(_Supervised):
    """Classifier that votes among the exact nearest rows of a Dask collection.

    Attributes
    ----------
    $classes_attribute
    $dask_attributes

    Examples
    --------
    >>> import dask.array as da
    >>> import stnn.dask
    >>> X = da.from_array([[0.0], [1.0], [5.0], [6.0]], chunks=2)
    >>> model = stnn.dask.KNeighborsClassifier(3).fit(X, ["a", "a", "b", "b"])
    >>> model.predict([[2.0]]).compute().tolist()
    ['a']
    """

    _is_categorical = True

    @property
    def classes_(self) -> Array | list[Array]:
        """The sorted class labels, or a list with those of each column of `y`."""
        return self._classes[0] if len(self._classes) == 1 else self._classes

    def _vote(
        self, X: DataLike | None, k: int, convert: Callable[..., list[Array]], outputs: list[Output]
    ) -> list[da.Array]:
        convert = partial(convert, self.weights, self._classes)
        create_summands = partial(conversions.create_class_summands, self._classes)
        return self._build_graph(X, SearchSpec(k, np.inf, convert, outputs, create_summands))

    def _predict(self, X: DataLike | None) -> da.Array:
        k, output_count = self._resolve_k(X), len(self._classes)
        output = Output((output_count,) if output_count > 1 else (), np.result_type(*self._classes))
        return self._vote(X, k, conversions.to_classes, [output])[0]

    @document(X=_QUERIES)
    def predict_proba(self, X: DataLike | None, convert_dtype: bool = True) -> LazyOutput | list[LazyOutput]:
        """Estimate each class's probability as its fraction of the neighbors' weight.

        Returns
        -------
        Dask array of shape (n_queries, n_classes), or list of them
            The columns follow `classes_`. A list has one array per column of the training targets.

        Examples
        --------
        >>> import dask.array as da
        >>> import stnn.dask
        >>> X = da.from_array([[0.0], [1.0], [5.0], [6.0]], chunks=2)
        >>> model = stnn.dask.KNeighborsClassifier(3).fit(X, ["a", "a", "b", "b"])
        >>> model.predict_proba([[0.5]]).compute().round(2)
        array([[0.67, 0.33]])
        """
        k, outputs = self._resolve_k(X), [Output((len(classes),), np.float64) for classes in self._classes]
        probabilities = [
            self._convert_output(each, X) for each in self._vote(X, k, conversions.to_probabilities, outputs)
        ]
        return probabilities[0] if len(probabilities) == 1 else probabilities

    @document(X=_QUERIES, y=TRUE_TARGETS)
    def score(self, X: DataLike | None, y: DataLike, convert_dtype: bool = True) -> float:
        """Compute the accuracy of `predict`.

        Returns
        -------
        float
            The fraction of queries whose labels are all predicted correctly.

        Examples
        --------
        >>> import dask.array as da
        >>> import stnn.dask
        >>> X = da.from_array([[0.0], [1.0], [5.0], [6.0]], chunks=2)
        >>> model = stnn.dask.KNeighborsClassifier(3).fit(X, ["a", "a", "b", "b"])
        >>> model.score(X, ["a", "a", "b", "b"])
        1.0
        """
        predicted, expected = self._align_targets(self._predict(X), y)
        return float((predicted == expected).all(axis=1).mean().compute(scheduler=self._get_client()))


@_document_constructor
class KNeighborsRegressor(_Supervised):
    """Regressor that averages over the exact nearest rows of a Dask collection.

    Attributes
    ----------
    $dask_attributes

    Examples
    --------
    >>> import dask.array as da
    >>> import stnn.dask
    >>> X = da.from_array([[0.0], [1.0], [5.0], [6.0]], chunks=2)
    >>> model = stnn.dask.KNeighborsRegressor(2).fit(X, [0.0, 2.0, 10.0, 20.0])
    >>> model.predict([[2.0]]).compute()
    array([1.])
    """

    _is_categorical = False

    def _predict(self, X: DataLike | None) -> da.Array:
        k = self._resolve_k(X)
        convert = partial(conversions.to_means, self.weights, self._row_shape)
        return self._build_graph(
            X, SearchSpec(k, np.inf, convert, [Output(self._row_shape, np.float64)], TargetSummands)
        )[0]

    @document(X=_QUERIES, y=TRUE_TARGETS)
    def score(self, X: DataLike | None, y: DataLike, convert_dtype: bool = True) -> float:
        """Compute the R² of `predict`.

        Returns
        -------
        float
            The mean over the columns of `y`. As in scikit-learn, a constant column scores 1 or 0.

        Examples
        --------
        >>> import dask.array as da
        >>> import stnn.dask
        >>> X = da.from_array([[0.0], [1.0], [5.0], [6.0]], chunks=2)
        >>> model = stnn.dask.KNeighborsRegressor(2).fit(X, [0.0, 2.0, 10.0, 20.0])
        >>> model.score(X, [1.0, 1.0, 15.0, 15.0])
        1.0
        """
        predicted, expected = self._align_targets(self._predict(X), y)
        errors, variances = dask.compute(
            ((predicted - expected) ** 2).mean(axis=0), expected.var(axis=0), scheduler=self._get_client()
        )
        return float(np.mean(compute_r2(errors, variances)))
