"""Batched search for the rows of the query file, or of the training set itself."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from stnn.cli.arrow import Cells, find_indices, to_arrow
from stnn.cli.groups import find_missing_groups, get_group_keys
from stnn.cli.model import Layout, Model
from stnn.cli.read.formats import wrap_read_errors
from stnn.cli.read.table import Columns, Table
from stnn.cli.report import InputError, Report, format_names
from stnn.cli.rows import Rows, Source, check_same_naming
from stnn.cli.settings import QueryOptions, ReadOptions, get_group_roles
from stnn.core.results import Array, Hits, Matrix, Neighbors

# The maximum number of result values in one batch.
_VALUES_PER_BATCH = 1 << 18
# A batch compares about this many pairs of values, so that the progress bar updates regularly.
_WORK_PER_BATCH = 1 << 39
_MIN_BATCH_SIZE = 2048


class ResultBatch(NamedTuple):
    """The neighbors of consecutive queries."""

    ids: Cells
    targets: Cells | None
    neighbors: Neighbors | Hits


def _match_columns(table: Table, layout: Layout) -> Columns:
    check_same_naming(table, layout.named)
    if not layout.named:
        used = layout.width if layout.columns is None else len(layout.columns)
        if table.width == layout.width and layout.columns is not None:
            return [int(name) for name in layout.columns]
        if table.width != used:
            raise InputError(f"{table.path} has {table.width} columns, but the training file has {layout.width}.")
        return range(used)
    names = layout.columns or []
    absent = [name for name in names if table.find_column(name) is None]
    purpose = "which the training file has"
    if len(absent) > 1:
        purpose = f"nor {format_names(absent[1:], 4)}, {purpose}"
    return [table.require_column(name, purpose) for name in absent[:1] or names]


class Searcher:
    """Iterates over the results of all queries."""

    def __init__(self, model: Model, query_options: QueryOptions, read_options: ReadOptions, report: Report) -> None:
        self._model, self._query_options, self._report = model, query_options, report
        self._source = (
            None
            if query_options.query is None
            else Source(query_options.query, query_options.query_labels, read_options)
        )
        self.decimal = "." if self._source is None else self._source.label_table.decimal
        if query_options.match and "group" not in model.labels:
            raise InputError("--match needs the column of each row's group: pass --group with the training table.")
        available = len(model.index) - (self._source is None)
        if query_options.radius is None and query_options.k > available:
            raise InputError(f"-k is {query_options.k}, but each query has only {available:,} rows to choose from.")
        if self._source is not None:
            self._find_columns(self._source)

    def _find_columns(self, source: Source) -> None:
        layout, labels = self._model.layout, source.label_table
        source.columns = _match_columns(source.table, layout)
        # In an array without label columns, the label indices refer to features.
        unlabeled_array = labels is source.table and labels.names is None and len(source.columns) == labels.width
        columns = {role: None if unlabeled_array else labels.find_column(name) for role, name in layout.roles.items()}
        source.label_columns = {role: column for role, column in columns.items() if column is not None}
        for role in get_group_roles(layout.roles):
            if not self._query_options.match:
                source.label_columns.pop(role, None)
            elif role not in source.label_columns:
                raise InputError(f"{labels.path} has no column {layout.roles[role]!r}, which --match needs.")

    @property
    def query_count(self) -> int | None:
        """The number of queries, if it is known before they are read."""
        return len(self._model.index) if self._source is None else self._source.table.rows

    def _iter_query_rows(self, source: Source) -> Iterator[Rows]:
        needed = (
            list(dict.fromkeys([*source.columns, *source.label_column_indices]))
            if source.label_column_indices
            else source.columns
        )
        with wrap_read_errors(source.table.path):
            for block in source.table.iter_blocks(needed):
                labels = source.read_labels(block)
                invalid_labels = find_missing_groups(labels)
                rows = source.validate_rows(
                    block, block.read_matrix(source.columns, source.threads), labels, invalid_labels
                )
                del block
                if self._model.scaling is not None:
                    rows = rows._replace(features=self._model.scaling.apply(rows.features, source.threads))
                yield rows
                del rows
            source.finish()

    def _search(
        self, queries: Matrix | None, groups: Array | None, batch_size: int
    ) -> Iterator[tuple[slice, Neighbors | Hits]]:
        index, query_options = self._model.index, self._query_options
        filters: dict[str, Any] = {"query_groups": groups, "match": query_options.match}
        if query_options.radius is not None:
            return index.search_radius_batches(queries, query_options.radius, **filters)
        return index.search_batches(
            queries, query_options.k, batch_size=batch_size, max_distance=query_options.max_distance, **filters
        )

    def _iter_training_results(self, batch_size: int) -> Iterator[ResultBatch]:
        ids, targets = self._model.ids, self._model.labels.get("target")
        for span, neighbors in self._search(None, None, batch_size):
            yield ResultBatch(ids[span], None if targets is None else targets[span], neighbors)

    def _iter_query_results(self, source: Source, batch_size: int) -> Iterator[ResultBatch]:
        model = self._model
        keys = get_group_keys(model.labels) if self._query_options.match else None
        for rows in self._iter_query_rows(source):
            ids = rows.labels["id"] if "id" in rows.labels else to_arrow(rows.row_indices)
            targets, groups = rows.labels.get("target"), None
            if keys is not None:
                first = find_indices(get_group_keys(rows.labels), keys)
                groups = np.where(first < 0, -1, np.asarray(model.index.groups)[first])
            with source.translate_error_locations(rows.lines):
                for span, neighbors in self._search(rows.features, groups, batch_size):
                    yield ResultBatch(ids[span], None if targets is None else targets[span], neighbors)
            del rows

    def iter_results(self, values_per_query: int = 0) -> Iterator[ResultBatch]:
        """Yield the results in batches. `values_per_query` is the size of the caller's output for one query."""
        index, source = self._model.index, self._source
        batch_size = max(_MIN_BATCH_SIZE, _WORK_PER_BATCH // (len(index) * index.width))
        batch_size = max(1, min(batch_size, _VALUES_PER_BATCH // max(self._query_options.k, values_per_query // 8)))
        with tqdm(total=self.query_count, unit=" queries", delay=1, leave=False, disable=None) as bar:
            for batch in (
                self._iter_training_results(batch_size)
                if source is None
                else self._iter_query_results(source, batch_size)
            ):
                yield batch
                bar.update(len(batch.ids))
        self._report.job[:0] = self._summarize()

    def _summarize(self) -> list[str]:
        query_options, source, roles = self._query_options, self._source, self._model.layout.roles
        metric = self._model.index.metric
        description = f"the {query_options.k:,} nearest" if query_options.radius is None else "all"
        limit = query_options.max_distance if query_options.radius is None else query_options.radius
        description += f" by {metric} distance" if limit is None else f" within {metric} distance {limit:g}"
        if query_options.match:
            names = [repr(roles[role]) for role in get_group_roles(roles)]
            description += (
                f" with the same {' and '.join(names)}"
                if query_options.match == "same"
                else f" with another {' or '.join(names)}"
            )
        if source is None:
            return ["Each row as a query, itself left out", description]
        numbered = "id" in roles and "id" not in source.label_columns
        return [
            source.summarize(),
            *([f"no {roles['id']!r} there, so numbered from 0"] if numbered else []),
            description,
        ]
