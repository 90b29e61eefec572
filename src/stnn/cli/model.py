"""The index of a training file, with the metadata needed to read queries and label results."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stnn.cli.arrow import Cells, find_indices, to_arrow
from stnn.cli.columns import ColumnSelector, find_columns
from stnn.cli.groups import find_missing_groups, get_group_keys
from stnn.cli.read.cells import to_numbers
from stnn.cli.read.formats import wrap_read_errors
from stnn.cli.read.memory import check_memory
from stnn.cli.read.table import Table
from stnn.cli.report import InputError, Report, format_count, format_names
from stnn.cli.rows import Rows, Source, select_in_place
from stnn.cli.scaling import Scaling
from stnn.cli.settings import ModelOptions, ReadOptions, get_option_name
from stnn.cli.target import CLASSIFY, REGRESS, check_dropped_classes, choose_task, is_unlabeled
from stnn.core.results import Array, Matrix
from stnn.index import Index
from stnn.metrics.table import canonical_name
from stnn.validation.coordinates import is_longitude_first

_MINKOWSKI_FAMILY = ("euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski")
_MIN_ROWS_WITH_TOTAL = 5


class Layout(NamedTuple):
    """The columns of the training file."""

    columns: list[str] | None  # those in use; None for all the columns of an array
    named: bool  # whether those are names, or numbers
    width: int  # of the whole file
    roles: dict[str, str]  # the column for each of id, target and group


@dataclass(frozen=True)
class Model:
    index: Index
    layout: Layout
    scaling: Scaling | None
    task: str | None
    row_indices: Array  # the index of each indexed row among the file's data rows
    labels: dict[str, Cells]  # by role

    @property
    def ids(self) -> Cells:
        return self.labels["id"] if "id" in self.labels else to_arrow(self.row_indices)

    def summarize(self) -> list[str]:
        names = f" ({format_names(self.layout.columns, 6)})" if self.layout.columns else ""
        scaling = "not scaled" if self.scaling is None else "standardized"
        return [f"used {format_count(self.index.width, 'column')}{names}, {scaling}"]


def _choose_metric(model_options: ModelOptions) -> str:
    return canonical_name(model_options.metric or ("euclidean" if model_options.p is None else "minkowski"))


def _check_totals_row(source: Source, matrix: Array, line: int) -> None:
    if len(matrix) >= _MIN_ROWS_WITH_TOTAL and np.count_nonzero(matrix[-1]) > 1:
        with np.errstate(all="ignore"):
            # The first column rules out nearly every file, without a pass over the others.
            if all(np.allclose(columns[:-1].sum(axis=0), columns[-1], 1e-4, 0) for columns in (matrix[:, :1], matrix)):
                raise InputError(f"{source.table.path}, row {line} holds the totals of the rows above. Remove it.")


def _order_coordinates(source: Source, model_options: ModelOptions, rows: Rows) -> Rows:
    """Put latitude first in `rows` and `source.columns`, if the column names identify it."""
    if model_options.scale:
        raise InputError("The haversine metrics take coordinates as they are, so they cannot use --scale.")
    if source.table.names is None:
        return rows
    names = [source.table.get_name(column) for column in source.columns]
    if len(names) == 2 and is_longitude_first(*names):
        source.columns = source.columns[::-1]
        return rows._replace(features=select_in_place(rows.features, columns=np.array([1, 0])))
    if len(names) != 2 or not (model_options.columns or is_longitude_first(*names[::-1])):
        raise InputError(
            f"The haversine metrics take latitude, then longitude, but got {format_names(names)}. "
            "Name the two in --columns."
        )
    return rows


def _find_label_columns(table: Table, model_options: ModelOptions, *, has_features: bool) -> dict[str, int]:
    """The column of each role. A named pandas index is the ID, unless an option names it."""
    columns = {
        role: table.require_column(name, f"which --{get_option_name(role)} names")
        for role, name in model_options.roles.items()
    }
    if "id" in columns or table.id_column is None:
        return columns
    options = (
        {"--columns": model_options.columns, "--include": model_options.include, "--exclude": model_options.exclude}
        if has_features
        else {}
    )
    named = [column for option, names in options.items() for column in find_columns(table, names, option)]
    return columns if table.id_column in [*named, *columns.values()] else {"id": table.id_column, **columns}


def _read_rows(source: Source, model_options: ModelOptions, *, predicts: bool) -> tuple[Rows, str | None, list[str]]:
    table, block = source.table, source.table.read_all()
    if not len(block):
        source.finish()
    selector = ColumnSelector(table, block, model_options, source.label_column_indices)
    labels, task = source.read_labels(block), None
    invalid_labels = find_missing_groups(labels)
    if "target" in labels and predicts:
        decimal = source.label_table.decimal
        task = model_options.task or choose_task(labels["target"], decimal, str(model_options.target))
        if task == REGRESS:
            labels["target"] = to_arrow(values := to_numbers(labels["target"], decimal))
        invalid_labels["target"] = ~np.isfinite(values) if task == REGRESS else is_unlabeled(labels["target"])

    matrix = block.read_matrix(selector.columns, source.threads)
    if not (model_options.columns or table.is_array):
        kept = selector.drop_id_columns(matrix)
        matrix = matrix if len(kept) == matrix.shape[1] else select_in_place(matrix, columns=kept)
    if not table.is_array:
        _check_totals_row(source, matrix, block.lines[-1])
    source.columns = selector.columns
    rows = source.validate_rows(block, matrix, labels, invalid_labels)
    source.finish()
    notes = selector.get_notes()
    if task == CLASSIFY and source.dropped_count:
        notes += check_dropped_classes(labels["target"], rows.labels["target"], table.path)
    return rows, task, notes


def _standardize(source: Source, features: Matrix) -> tuple[Scaling, Matrix]:
    if source.table.is_array and isinstance(features, np.ndarray):
        check_memory(source.table.path, 8 * features.size)
    scaling = Scaling.fit(features, lambda index: source.table.get_name(source.columns[index]), source.threads)
    return scaling, scaling.apply(features, source.threads)


def build_model(
    path: Path, model_options: ModelOptions, read_options: ReadOptions, report: Report, *, predicts: bool
) -> Model:
    """Read a training file. Unless `predicts` is set, the target column is only excluded from the features."""
    metric = _choose_metric(model_options)
    source = Source(path, model_options.labels, read_options)
    table, label_table = source.table, source.label_table
    source.label_columns = _find_label_columns(label_table, model_options, has_features=label_table is table)
    with wrap_read_errors(path):
        rows, task, notes = _read_rows(source, model_options, predicts=predicts)
    if metric.startswith("haversine"):
        rows = _order_coordinates(source, model_options, rows)

    scaling, features, groups = None, rows.features, None
    if model_options.scale or (model_options.scale is None and not table.is_array and metric in _MINKOWSKI_FAMILY):
        scaling, features = _standardize(source, features)
    if "group" in rows.labels:
        keys = get_group_keys(rows.labels)
        groups = find_indices(keys, keys)
    with source.translate_error_locations(rows.lines):
        index = Index(
            features,
            metric,
            p=model_options.p,
            algorithm=model_options.algorithm or "auto",
            n_jobs=read_options.threads,
            device=model_options.device,
            groups=groups,
            copy=False,
        )

    uses_all = table.names is None and source.columns == range(table.width)
    names = None if uses_all else [table.get_name(column) for column in source.columns]
    roles = {role: label_table.get_name(column) for role, column in source.label_columns.items()}
    model = Model(
        index, Layout(names, table.names is not None, table.width, roles), scaling, task, rows.row_indices, rows.labels
    )
    report.training += [source.summarize(), *model.summarize(), *notes]
    return model
