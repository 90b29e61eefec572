"""An index as plain values and arrays: for a file, and for pickle."""

import os
import warnings
from typing import Any, NamedTuple

import numpy as np

from stnn.core.results import Matrix
from stnn.core.threads import get_thread_count
from stnn.execution.building import restore_engine
from stnn.index.extras import wrap_lists
from stnn.kernels.compiler.jit import check_jit_enabled
from stnn.metrics.table import fit_metric
from stnn.planner.options import check_algorithm, resolve_device
from stnn.segments import IndexConfig, Segment, check_files, get_mapped_file
from stnn.storage.container import BulkArray, create_corruption_error, read_container, write_container
from stnn.storage.mapped import MappedFile, watch_memmap
from stnn.storage.structures import flatten, get_cache_tag, unflatten
from stnn.validation.coordinates import are_coordinates_reversed
from stnn.validation.device import to_host
from stnn.validation.groups import GroupEncoder
from stnn.validation.options import read_jobs


class Contents(NamedTuple):
    segments: tuple[Segment, ...]
    columns: tuple[Any, ...] | None
    labels: GroupEncoder | None
    n_jobs: int | None
    extras: dict[str, Any]
    file: MappedFile | None = None  # the saved index that these were loaded from


def _describe_segment(segment: Segment) -> dict[str, Any]:
    rows = to_host(segment.rows)
    if isinstance(rows, np.ndarray):
        return {"values": rows, "groups": segment.groups}
    return {"values": rows.data, "indices": rows.indices, "indptr": rows.indptr, "groups": segment.groups}


def describe(contents: Contents) -> dict[str, Any]:
    """The lasting part of an index. Its keys are the file format: only add to them."""
    config = contents.segments[0].config
    return {
        "metric": config.metric.name,
        "metric_params": config.metric.options,
        "algorithm": config.algorithm,
        "algo_params": config.params,
        "device": config.device,
        "n_jobs": contents.n_jobs,
        "width": contents.segments[0].rows.shape[1],
        "columns": contents.columns,
        "labels": None if contents.labels is None else contents.labels.names,
        "parts": [_describe_segment(segment) for segment in contents.segments],
        "extras": dict(contents.extras),
    }


def _read_rows(segment: dict[str, Any], width: int) -> Matrix:
    rows = np.require(segment["values"], None, ["C", "A", "E"])
    if "indptr" in segment:
        from scipy import sparse

        rows = sparse.csr_array((rows, segment["indices"], segment["indptr"]), (len(segment["indptr"]) - 1, width))
        rows.check_format()
    if rows.dtype.kind not in "biuf" or rows.dtype.itemsize > 8 or rows.shape[1:] != (width,) or 0 in rows.shape:
        raise ValueError("its rows are malformed")
    return rows


def assemble(state: dict[str, Any], file: MappedFile | None = None) -> Contents:
    """Undo `describe`. `file` holds the arrays of `state`, if it came from a saved index."""
    check_jit_enabled()
    matrices, segments = [_read_rows(segment, state["width"]) for segment in state["parts"]], list[Segment]()
    metric = fit_metric(state["metric"], None, state["metric_params"], matrices[0])
    config = IndexConfig(metric, state["algorithm"], dict(state["algo_params"]), state["device"])
    config = config._replace(
        device=resolve_device(config.algorithm, config.device, config.create_arguments(matrices[0], 1))
    )
    grouped = state["parts"][0]["groups"] is not None
    for rows, segment in zip(matrices, state["parts"], strict=True):
        groups = np.array(segment["groups"], np.int64).reshape(rows.shape[0]) if grouped else None
        # `joblib.load(mmap_mode="r")` unpickles arrays as memory maps.
        values = segment["values"]
        rows_file = file or get_mapped_file(watch_memmap(values), values, rows.data if "indptr" in segment else rows)
        segments.append(Segment(config, rows, groups, segments[-1].stop if segments else 0, rows_file))
    columns = None if state["columns"] is None else tuple(state["columns"])
    labels = GroupEncoder(state["labels"]) if grouped else None
    return Contents(tuple(segments), columns, labels, read_jobs(state["n_jobs"]), dict(state["extras"]), file)


def save_contents(path: str | os.PathLike[str], contents: Contents) -> None:
    state = describe(contents)
    if state["metric"] == "pyfunc":
        raise ValueError("An index whose metric is a function cannot be saved, since the file holds no code.")
    for segment in state["parts"]:
        segment["values"] = BulkArray(segment["values"])
    engines = [
        {name: flatten(engine.structure) for name, (_, engine) in segment.engines.items() if engine.structure}
        for segment in contents.segments
    ]
    write_container(
        path,
        {**state, "device": None, "cache": {"tag": get_cache_tag(), "engines": engines}},
        lambda: check_files(contents.segments),
    )


def _put_latitude_first(state: dict[str, Any], path: str | os.PathLike[str]) -> dict[str, Any]:
    """Release 0.1.0 saved such an index, and took its longitudes for latitudes."""
    columns = list(state["columns"])[::-1]
    message = f"{os.fspath(path)} has longitude before latitude. It now has the columns {columns}, as its queries must."
    warnings.warn(message, stacklevel=4)
    segments = [segment | {"values": segment["values"][:, ::-1].copy()} for segment in state["parts"]]
    return state | {"columns": columns, "parts": segments, "cache": {"tag": None}}


def load_contents(path: str | os.PathLike[str], verify: bool, device: str | None) -> Contents:
    state, file = read_container(path, verify)
    try:
        if are_coordinates_reversed(state["metric"], state["columns"]):
            state = _put_latitude_first(state, path)
        contents = assemble({**state, "device": device}, file)
        on_cpu = contents.segments[0].config.device in (None, "cpu")
        cache = state["cache"]["engines"] if state["cache"]["tag"] == get_cache_tag() and on_cpu else []
        structures = [{name: unflatten(flattened) for name, flattened in engines.items()} for engines in cache]
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, ImportError) as error:
        raise create_corruption_error(path, f"its contents are not an index ({error})") from error
    config, threads = contents.segments[0].config, get_thread_count(contents.n_jobs)
    check_algorithm(config.algorithm, config.device, config.create_arguments(contents.segments[0].rows, threads))
    for segment, engines in zip(contents.segments, structures, strict=False):
        for name, structure in engines.items():
            restore_engine(segment, name, structure, threads)
    return contents._replace(extras=wrap_lists(contents.extras))
