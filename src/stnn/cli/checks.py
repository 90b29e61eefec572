"""Validation of the options, before any file is read."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from click import UsageError

from stnn.cli.settings import INDEX_SUFFIX

_OUTPUT_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".npz")
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def _check_output(path: Path, suffixes: Collection[str], inputs: list[Path]) -> None:
    if path.exists() and any(path.samefile(input_path) for input_path in inputs):
        raise UsageError(f"{path} is an input, so it cannot be the output.")
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"The name of {path} must end in {' or '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise UsageError(f"Cannot write {path}: there is no directory {path.parent}.")
    if not os.access(path.parent, os.W_OK):
        raise UsageError(f"Cannot write {path}: its directory is read-only.")


def _check_neighbors(options: dict[str, Any], *, is_saved: bool) -> None:
    if options["radius"] is not None and (options["k"] is not None or options["max_distance"] is not None):
        raise UsageError("--radius takes every row that is near enough. For at most k, use -k with --max-distance.")
    for name in "radius", "max_distance":
        option = f"--{name.replace('_', '-')}"
        if options[name] is not None and options["scale"] is None and not is_saved:
            raise UsageError(f"{option} needs --scale or --no-scale, since that sets its unit.")
    if options["group"] and options["match"] is None:
        raise UsageError("--group needs --match same or --match other.")
    if options["query_labels"] is not None and options["query"] is None:
        raise UsageError("--query-labels needs a query file.")


def check_options(command: str, options: dict[str, Any]) -> None:
    is_saved = options["train"].suffix.lower() == INDEX_SUFFIX
    inputs = [options[name] for name in ("train", "query", "labels", "query_labels") if options.get(name)]
    if options["output"] is not None:
        _check_output(options["output"], [INDEX_SUFFIX] if command == "index" else _OUTPUT_SUFFIXES, inputs)
    if options.get("plot") is not None:
        from stnn.core.errors import check_matplotlib

        _check_output(options["plot"], _PLOT_SUFFIXES, inputs)
        check_matplotlib()
    if any(path.suffix.lower() == INDEX_SUFFIX for path in inputs[command != "index" :]):
        raise UsageError("A saved index can only be the first file of search, predict or tune.")
    if command in ("search", "predict"):
        _check_neighbors(options, is_saved=is_saved)
    if options["target"] is None and not is_saved and (command in ("predict", "tune") or options.get("task")):
        raise UsageError("Pass --target, the column to predict.")
    if options["columns"] and options["include"]:
        raise UsageError("--columns lists every column to use, so it cannot be combined with --include.")
    if options["target"] is not None and options["target"] == options["id"]:
        raise UsageError("--id and --target name the same column.")
