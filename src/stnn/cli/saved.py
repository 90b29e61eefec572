"""A model as the extras of a saved index.

Users keep these files, so every later release must read what this one writes. Readers ignore keys that they do
not know; a change of meaning needs a higher `format`.

    table          JSON: format, columns, named, width, roles (as in `Layout`), and task
    table.center   float64 per column, only if the rows are standardized
    table.spread   likewise
    table.labels   the bytes of an Arrow IPC stream: `row`, and a column for each role, in the file's own types

Format 2 adds the roles `group2`, `group3` and so on. A file without them is written as format 1.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from stnn.cli.arrow import to_arrow, to_contiguous, to_numpy
from stnn.cli.model import Layout, Model
from stnn.cli.read.table import normalize_name
from stnn.cli.report import InputError, Report, format_count
from stnn.cli.scaling import Scaling
from stnn.cli.settings import ModelOptions, ReadOptions, get_group_roles
from stnn.index import Index
from stnn.metrics.table import canonical_name
from stnn.validation.coordinates import are_coordinates_reversed

_FORMAT = 2


def save_model(model: Model, path: Path) -> None:
    labels = pa.Table.from_arrays([to_arrow(model.row_indices), *model.labels.values()], ["row", *model.labels])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, labels.schema) as stream:
        stream.write_table(labels)
    layout = model.layout
    table = {"columns": layout.columns, "named": layout.named, "width": layout.width, "roles": layout.roles}
    extras: dict[str, Any] = {
        "table": {"format": _FORMAT if "group2" in layout.roles else 1, **table, "task": model.task},
        "table.labels": np.frombuffer(sink.getvalue(), np.uint8),
    }
    if model.scaling is not None:
        extras |= {"table.center": model.scaling.center, "table.spread": model.scaling.spread}
    model.index.save(path, extras)


def _restore(path: Path, index: Index, device: str | None) -> Model:
    extras = index.extras
    if "table.labels" not in extras:  # saved from Python
        columns = None if index.columns is None else [str(name) for name in index.columns]
        return Model(index, Layout(columns, bool(columns), index.width, {}), None, None, np.arange(len(index)), {})
    table = extras["table"]
    if table["format"] > _FORMAT:
        raise InputError(f"{path} was made by a newer release of stnn. Upgrade to read it.")
    stored = pa.ipc.open_stream(pa.py_buffer(extras["table.labels"])).read_all()
    stored.validate(full=True)
    if len(stored) != len(index):
        raise InputError(f"{path} has {len(index):,} rows but labels for {len(stored):,}. Run stnn index again.")
    columns = table["columns"]
    if are_coordinates_reversed(index.metric, columns):  # as release 0.1.0 saved them
        columns, rows = columns[::-1], index.rows[:, ::-1]
        index = Index(rows, index.metric, n_jobs=index.n_jobs, device=device, groups=index.groups)
    layout = Layout(columns, table["named"], table["width"], table["roles"])
    scaling = Scaling(extras["table.center"], extras["table.spread"]) if "table.center" in extras else None
    labels = {role: to_contiguous(stored[role]) for role in layout.roles}
    return Model(index, layout, scaling, table["task"], to_numpy(to_contiguous(stored["row"]), np.int64), labels)


def _find_conflicting_options(model: Model, requested: ModelOptions) -> list[str]:
    """Return the options that conflict with the saved model."""
    layout, index = model.layout, model.index
    used = [normalize_name(name) for name in layout.columns or ()]
    columns, included, excluded = (
        [normalize_name(name) for name in ",".join(names).split(",")]
        for names in (requested.columns, requested.include, requested.exclude)
    )
    if are_coordinates_reversed(index.metric, ",".join(requested.columns).split(",")):
        columns.reverse()
    groups = {normalize_name(layout.roles[role]) for role in get_group_roles(layout.roles)}
    differs = {
        **{
            role: normalize_name(name) != normalize_name(layout.roles.get(role, ""))
            for role, name in requested.roles.items()
            if role in ("id", "target")
        },
        "group": bool(requested.group) and set(map(normalize_name, requested.group)) != groups,
        "labels": requested.labels is not None,
        "columns": bool(requested.columns) and columns != used,
        "include": bool(requested.include) and bool(used) and not set(included).issubset(used),
        "exclude": bool(requested.exclude) and (not used or not set(excluded).isdisjoint(used)),
        "scale" if requested.scale else "no-scale": requested.scale not in (None, model.scaling is not None),
        "algorithm": requested.algorithm is not None,
        "task": requested.task not in (None, model.task),
        "metric": requested.metric is not None
        and canonical_name(requested.metric) != index.metric
        and requested.p is None,
        "p": requested.p
        not in (None, index.metric_params.get("p", {"manhattan": 1, "euclidean": 2}.get(index.metric))),
    }
    return [f"--{option}" for option, different in differs.items() if different]


def load_model(path: Path, model_options: ModelOptions, read_options: ReadOptions, report: Report) -> Model:
    index = Index.load(path, device=model_options.device)
    index.n_jobs = read_options.threads
    model = _restore(path, index, model_options.device)
    if options := _find_conflicting_options(model, model_options):
        raise InputError(f"{path} was not made with this {options[0]}. Leave the option out, or run stnn index again.")
    report.training += [f"{path}: {format_count(len(index), 'row')}", *model.summarize()]
    return model
