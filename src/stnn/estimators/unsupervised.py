"""`NearestNeighbors` and the graph functions."""

from typing import Any, TypedDict, Unpack

import numpy as np
from sklearn import neighbors

from stnn.estimators.base import NeighborsBase, TrainingData
from stnn.estimators.docstrings import (
    TRAINING_ROWS,
    document,
)
from stnn.estimators.graphs import MODES
from stnn.estimators.parameters import check_choice, check_count, check_radius
from stnn.estimators.queries import KNeighborsMixin, RadiusNeighborsMixin
from stnn.estimators.types import Graph, MetricLike
from stnn.metrics.table import canonical_name


@document()
class NearestNeighbors(KNeighborsMixin, RadiusNeighborsMixin, neighbors.NearestNeighbors):
    """Exact search for the nearest training rows, or for those within a radius.

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> import stnn
    >>> model = stnn.NearestNeighbors(n_neighbors=2).fit([[0.0], [1.0], [3.0]])
    >>> model.kneighbors([[2.5]], return_distance=False)
    array([[2, 1]])
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        algo_params: dict[str, Any] | None = None,
        device: str | None = None,
        verbose: bool | int = False,
        output_type: str | None = None,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, algo_params, device)
        self.n_neighbors, self.radius, self.verbose, self.output_type = n_neighbors, radius, verbose, output_type


class GraphOptions(TypedDict, total=False):
    """The parameters of `NearestNeighbors` that the graph functions pass on."""

    algorithm: str
    leaf_size: int
    algo_params: dict[str, Any] | None
    device: str | None
    verbose: bool | int


_document_graph_function = document(
    X=(f"{TRAINING_ROWS[0]}, or a fitted estimator", "The rows, which are also the queries."),
    options=("dict", "Passed to `NearestNeighbors`: `algorithm`, `leaf_size`, `algo_params`, `device` and `verbose`."),
)


def _includes_self(include_self: bool | str, mode: str) -> bool:
    check_choice("mode", mode, MODES)
    check_choice("include_self", include_self, (True, False, "auto"))
    return mode == "connectivity" if include_self == "auto" else bool(include_self)


def _get_fitted_estimator[Fitted: NeighborsBase](
    X: TrainingData, estimator_type: type[Fitted], /, n_jobs: int | None, **options: Any
) -> Fitted | NearestNeighbors:
    """Return X if it is a fitted estimator with these options, or else a new estimator fitted on X."""
    if not isinstance(X, estimator_type):
        return NearestNeighbors(n_jobs=n_jobs, **options).fit(X)
    X._check_fitted()
    for name, value in options.items():
        if not _are_equal(value, getattr(X, name)):
            raise ValueError(f"{name} is {value!r}, but the estimator passed as X has {getattr(X, name)!r}.")
    return X


def _are_equal(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_are_equal(first[key], second[key]) for key in first)
    return np.array_equal(first, second)


@_document_graph_function
def kneighbors_graph(
    X: TrainingData,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    **options: Unpack[GraphOptions],
) -> Graph:
    """Return the sparse graph from each row of `X` to its nearest rows.

    Returns
    -------
    $graph

    Examples
    --------
    >>> import stnn
    >>> stnn.kneighbors_graph([[0.0], [1.0], [3.0]], 1).indices.tolist()
    [1, 0, 1]
    """
    check_count("n_neighbors", n_neighbors)
    with_self = _includes_self(include_self, mode)
    model = _get_fitted_estimator(
        X, KNeighborsMixin, n_jobs, metric=metric, p=p, metric_params=metric_params, **options
    )
    if with_self:
        return model._build_nearest_graph_with_self(n_neighbors, mode)
    return model.kneighbors_graph(None, n_neighbors, mode)


@_document_graph_function
def radius_neighbors_graph(
    X: TrainingData,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: MetricLike = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    **options: Unpack[GraphOptions],
) -> Graph:
    """Return the sparse graph from each row of `X` to the rows within `radius`.

    Returns
    -------
    $graph

    Examples
    --------
    >>> import stnn
    >>> stnn.radius_neighbors_graph([[0.0], [1.0], [3.0]], 1.0).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """
    check_radius(radius, canonical_name(metric))
    with_self = _includes_self(include_self, mode)
    model = _get_fitted_estimator(
        X, RadiusNeighborsMixin, n_jobs, metric=metric, p=p, metric_params=metric_params, **options
    )
    return (
        model._build_radius_graph_with_self(radius, mode)
        if with_self
        else model.radius_neighbors_graph(None, radius, mode)
    )
