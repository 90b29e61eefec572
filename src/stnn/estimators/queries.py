"""The methods that return neighbors and their graphs."""

from typing import Any, Unpack

import numpy as np

from stnn.core.results import Array, Hits
from stnn.estimators.base import NeighborsBase, QueryOptions, TrainingRows
from stnn.estimators.docstrings import K_OVERRIDE, document
from stnn.estimators.graphs import MODES, as_graph, move_self_first, remove_padding
from stnn.estimators.parameters import check_choice, check_count, check_radius
from stnn.estimators.types import DataLike, Graph, OutputArray
from stnn.index import Index
from stnn.prediction.weights import as_hits, split_per_query

# Under other metrics no row is nearer to a row than itself. Under these, that holds only up to this distance.
_SELF_IS_NEAREST_UP_TO = {"pyfunc": 0.0, "precomputed": 0.0, "inner_product": -np.inf}


_document_radius_query = document(
    radius=("float or array-like of shape (n_queries,)", "The inclusive radius. None means the constructor's value.")
)


class KNeighborsMixin(NeighborsBase):
    """Queries for the k nearest rows."""

    n_neighbors: Any

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_n_neighbors()

    def _check_n_neighbors(self) -> None:
        if self.n_neighbors is not None:
            check_count("n_neighbors", self.n_neighbors)

    def _resolve_k(self, n_neighbors: int | None = None) -> Any:
        return self.n_neighbors if n_neighbors is None else n_neighbors

    @document(n_neighbors=K_OVERRIDE)
    def kneighbors(
        self,
        X: DataLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        **options: Unpack[QueryOptions],
    ) -> tuple[OutputArray, OutputArray] | OutputArray:
        """Find the nearest training rows of each query, sorted by distance, then by index.

        Where filters leave fewer rows than `n_neighbors`, the result is padded with ``inf`` and `stnn.NO_ROW`.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors)
            The float64 distances. Returned only if `return_distance` is True.
        indices : ndarray of shape (n_queries, n_neighbors)
            The int64 indices of the training rows.

        Examples
        --------
        >>> import stnn
        >>> model = stnn.NearestNeighbors(n_neighbors=2).fit([[0.0], [1.0], [3.0]])
        >>> model.kneighbors([[2.5]])
        (array([[0.5, 1.5]]), array([[2, 1]]))
        """
        self._check_fitted()
        result = self._search(Index.search, X, self._validate_k(X, self._resolve_k(n_neighbors)), options)
        indices = self._convert_output(result.indices, X)
        return (self._convert_output(result.distances, X), indices) if return_distance else indices

    @document(n_neighbors=K_OVERRIDE)
    def kneighbors_graph(
        self,
        X: DataLike | None = None,
        n_neighbors: int | None = None,
        mode: str = "connectivity",
        **options: Unpack[QueryOptions],
    ) -> Graph:
        """Return the result of `kneighbors` as a sparse graph.

        Returns
        -------
        $graph

        Examples
        --------
        >>> import stnn
        >>> model = stnn.NearestNeighbors(n_neighbors=2).fit([[0.0], [1.0], [3.0]])
        >>> model.kneighbors_graph([[2.5]], mode="distance").toarray()
        array([[0. , 1.5, 0.5]])
        """
        self._check_fitted()
        check_choice("mode", mode, MODES)
        return as_graph(
            remove_padding(self._search_nearest(X, self._resolve_k(n_neighbors), options)),
            self.n_samples_fit_,
            mode,
            self._threads,
        )

    def _build_nearest_graph_with_self(self, k: int, mode: str) -> Graph:
        hits = as_hits(self._search_nearest(TrainingRows(self._fit_X), k, {}))
        move_self_first(hits, _SELF_IS_NEAREST_UP_TO.get(self._index.metric, np.inf))
        return as_graph(hits, self.n_samples_fit_, mode, self._threads)


class RadiusNeighborsMixin(NeighborsBase):
    """Queries for the rows within a radius."""

    radius: Any

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.radius is not None:
            check_radius(self.radius, self._metric_name)

    def _get_hits(self, X: Any, radius: Any, options: QueryOptions) -> Hits:
        self._check_fitted()
        return self._search_radius(X, self.radius if radius is None else radius, options)

    @_document_radius_query
    def radius_neighbors(
        self,
        X: DataLike | None = None,
        radius: DataLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
        **options: Unpack[QueryOptions],
    ) -> tuple[Array, Array] | Array:
        """Find the training rows within a radius of each query, sorted by distance, then by index.

        Returns
        -------
        distances : ndarray of shape (n_queries,) and dtype object
            One float64 array per query. Returned only if `return_distance` is True.
        indices : ndarray of shape (n_queries,) and dtype object
            One int64 array of training row indices per query.

        Examples
        --------
        >>> import stnn
        >>> model = stnn.NearestNeighbors(radius=1.5).fit([[0.0], [1.0], [3.0]])
        >>> distances, indices = model.radius_neighbors([[2.5]])
        >>> distances[0], indices[0]
        (array([0.5, 1.5]), array([2, 1]))
        """
        hits = self._get_hits(X, radius, options)
        indices = split_per_query(hits.indices, hits.indptr)
        return (split_per_query(hits.distances, hits.indptr), indices) if return_distance else indices

    @_document_radius_query
    def radius_neighbors_graph(
        self,
        X: DataLike | None = None,
        radius: DataLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
        **options: Unpack[QueryOptions],
    ) -> Graph:
        """Return the result of `radius_neighbors` as a sparse graph.

        Returns
        -------
        $graph

        Examples
        --------
        >>> import stnn
        >>> model = stnn.NearestNeighbors(radius=1.5).fit([[0.0], [1.0], [3.0]])
        >>> model.radius_neighbors_graph([[2.5]]).toarray()
        array([[0., 1., 1.]])
        """
        check_choice("mode", mode, MODES)
        return as_graph(self._get_hits(X, radius, options), self.n_samples_fit_, mode, self._threads)

    def _build_radius_graph_with_self(self, radius: Any, mode: str) -> Graph:
        hits = self._get_hits(TrainingRows(self._fit_X), radius, {})
        move_self_first(hits, -np.inf)  # A radius search never omits the row itself.
        return as_graph(hits, self.n_samples_fit_, mode, self._threads)
