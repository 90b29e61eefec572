"""Transformers from rows to their neighbors graph."""

from typing import Any

from sklearn import neighbors

from stnn.estimators.base import NeighborsBase
from stnn.estimators.docstrings import (
    IGNORED,
    QUERIES,
    TRAINING_ROWS,
    document,
)
from stnn.estimators.graphs import MODES
from stnn.estimators.parameters import check_choice
from stnn.estimators.queries import KNeighborsMixin, RadiusNeighborsMixin
from stnn.estimators.types import DataLike, Graph, MetricLike


class _GraphTransformer(NeighborsBase):
    mode: str

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("mode", self.mode, MODES)

    def _fit_targets(self, X: Any, y: Any, groups: Any) -> None:
        self._n_features_out = self.n_samples_fit_


@document()
class KNeighborsTransformer(_GraphTransformer, KNeighborsMixin, neighbors.KNeighborsTransformer):
    """Transformer from rows to a sparse graph of their nearest training rows.

    The graph is the input of estimators with ``metric="precomputed"``.

    A distance graph has ``n_neighbors + 1`` entries per row, since its consumers do not count a row as its own
    neighbor.

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> import stnn
    >>> stnn.KNeighborsTransformer(n_neighbors=1).fit_transform([[0.0], [1.0], [3.0]]).nnz
    6
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        algo_params: dict[str, Any] | None = None,
        device: str | None = None,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, algo_params, device)
        self.mode, self.n_neighbors = mode, n_neighbors

    def _get_entries_per_row(self) -> int:
        return int(self.n_neighbors + (self.mode == "distance"))

    @document(X=QUERIES)
    def transform(self, X: DataLike) -> Graph:
        """Return the graph from the rows of `X` to the training rows.

        Returns
        -------
        $graph

        Examples
        --------
        >>> import stnn
        >>> model = stnn.KNeighborsTransformer(n_neighbors=1).fit([[0.0], [1.0], [3.0]])
        >>> model.transform([[2.5]]).toarray()
        array([[0. , 1.5, 0.5]])
        """
        return self.kneighbors_graph(X, self._get_entries_per_row(), self.mode)

    @document(X=TRAINING_ROWS, y=IGNORED)
    def fit_transform(self, X: DataLike, y: object = None) -> Graph:
        """Fit, and return the graph of `X`. Each row is its own first neighbor, even among duplicates.

        Returns
        -------
        $graph

        Examples
        --------
        >>> import stnn
        >>> stnn.KNeighborsTransformer(n_neighbors=1).fit_transform([[0.0], [0.0]]).indices.tolist()
        [0, 1, 1, 0]
        """
        return self.fit(X)._build_nearest_graph_with_self(self._get_entries_per_row(), self.mode)


@document()
class RadiusNeighborsTransformer(_GraphTransformer, RadiusNeighborsMixin, neighbors.RadiusNeighborsTransformer):
    """Transformer from rows to a sparse graph of the training rows within `radius`.

    The graph is the input of estimators with ``metric="precomputed"``.

    Attributes
    ----------
    $attributes

    Examples
    --------
    >>> import stnn
    >>> stnn.RadiusNeighborsTransformer(radius=1.5).fit_transform([[0.0], [1.0], [3.0]]).nnz
    5
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: MetricLike = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        algo_params: dict[str, Any] | None = None,
        device: str | None = None,
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs, algo_params, device)
        self.mode, self.radius = mode, radius

    @document(X=QUERIES)
    def transform(self, X: DataLike) -> Graph:
        """Return the graph from the rows of `X` to the training rows.

        Returns
        -------
        $graph

        Examples
        --------
        >>> import stnn
        >>> model = stnn.RadiusNeighborsTransformer(radius=1.5).fit([[0.0], [1.0], [3.0]])
        >>> model.transform([[2.5]]).toarray()
        array([[0. , 1.5, 0.5]])
        """
        return self.radius_neighbors_graph(X, mode=self.mode)

    @document(X=TRAINING_ROWS, y=IGNORED)
    def fit_transform(self, X: DataLike, y: object = None) -> Graph:
        """Fit, and return the graph of `X`. Each row is its own first neighbor, even among duplicates.

        Returns
        -------
        $graph

        Examples
        --------
        >>> import stnn
        >>> stnn.RadiusNeighborsTransformer(radius=1.5).fit_transform([[0.0], [0.0]]).indices.tolist()
        [0, 1, 1, 0]
        """
        return self.fit(X)._build_radius_graph_with_self(self.radius, self.mode)
