"""The searches of `predict` and `tune`, which need every row at the k-th distance."""

from collections.abc import Iterator
from typing import Any

from stnn.cli.model import Model
from stnn.cli.queries import Searcher
from stnn.cli.report import Report
from stnn.cli.settings import QueryOptions, ReadOptions
from stnn.core.results import Array, Matrix
from stnn.prediction.neighborhood_search import NeighborhoodSearch
from stnn.prediction.summands import Summands


class NeighborhoodSearcher(Searcher):
    """A `Searcher` that returns `Neighborhoods` instead of `Neighbors`."""

    def __init__(
        self, model: Model, query_options: QueryOptions, read_options: ReadOptions, report: Report, summands: Summands
    ) -> None:
        super().__init__(model, query_options, read_options, report)
        self._summands = summands

    def _search(self, queries: Matrix | None, groups: Array | None, batch_size: int) -> Iterator[tuple[slice, Any]]:
        query_options = self._query_options
        if query_options.radius is not None:
            return super()._search(queries, groups, batch_size)
        filters: dict[str, Any] = {
            "query_groups": groups,
            "match": query_options.match,
            "max_distance": query_options.max_distance,
        }
        search = NeighborhoodSearch(self._model.index, queries, query_options.k, batch_size=batch_size, **filters)
        return search.iter_neighborhoods(self._summands)
