"""`stnn tune`."""

import contextlib
import dataclasses
from pathlib import Path
from typing import cast

import numpy as np

from stnn.cli.arrow import to_arrow
from stnn.cli.jobs.common import Job
from stnn.cli.model import Model
from stnn.cli.neighborhoods import NeighborhoodSearcher
from stnn.cli.report import InputError, format_count
from stnn.cli.target import CLASSIFY, Classes, describe_task, get_regression_targets
from stnn.cli.write.output import open_output
from stnn.core.results import NO_ROW, Array
from stnn.execution.memory import check_neighbors_fit
from stnn.prediction.curve import Curve, HeldOutSearch, compute_accuracy_curve, compute_regression_curve
from stnn.prediction.neighborhoods import Neighborhoods
from stnn.prediction.summands import ClassSummands, Summands, TargetSummands
from stnn.storage.atomic import atomic_write

_DEFAULT_MAX_K = 30


def _search(job: Job, model: Model, k: int, summands: Summands) -> tuple[Array, list[tuple[slice, Neighborhoods]]]:
    """The rows that have a neighbor, and their neighborhoods in batches."""
    match = job.query_options.match or ("other" if "group" in model.labels else None)
    query_options = dataclasses.replace(job.query_options, k=k, match=match)
    searcher = NeighborhoodSearcher(model, query_options, job.read_options, job.report, summands)
    check_neighbors_fit(len(model.index), k)
    masks, batches, start = [], [], 0
    for batch in searcher.iter_results():
        neighborhoods = cast(Neighborhoods, batch.neighbors)
        masks.append(has_neighbor := neighborhoods.indices[:, 0] != NO_ROW)
        if count := int(has_neighbor.sum()):
            batches.append(
                (
                    slice(start, start + count),
                    neighborhoods if has_neighbor.all() else neighborhoods.select(has_neighbor),
                )
            )
            start += count
    return np.flatnonzero(np.concatenate(masks)), batches


def _save_plot(curve: Curve, title: str, path: Path, files: contextlib.ExitStack) -> None:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    curve.plot(figure.subplots()).set_title(title, parse_math=False)
    figure.savefig(files.enter_context(atomic_write(path)), format=path.suffix[1:].lower(), dpi=150)


def run(job: Job) -> None:
    model, plot = job.get_predictive_model(), job.query_options.plot
    k = job.query_options.max_k or max(1, min(_DEFAULT_MAX_K, len(model.index) - 1))
    name, targets = model.layout.roles["target"], model.labels["target"]
    classes = Classes.from_cells(targets) if model.task == CLASSIFY else None
    summands = TargetSummands(get_regression_targets(targets)) if classes is None else ClassSummands([classes.labels])
    scored, batches = _search(job, model, k, summands)
    if not len(scored):
        raise InputError("No row has a neighbor that --group and --match allow.")
    if unmatched_count := len(model.index) - len(scored):
        job.report.job.append(f"no neighbor, so no score, for {format_count(unmatched_count, 'row')}")

    default_weights = ("uniform",) if model.index.metric == "inner_product" else ("uniform", "distance")
    weights = (job.query_options.weights,) if job.query_options.weights else default_weights
    search = HeldOutSearch(batches, np.arange(1, k + 1), weights, scored, threads=job.threads)
    curve = (
        compute_regression_curve(search, get_regression_targets(targets))
        if classes is None
        else compute_accuracy_curve(search, [classes.labels])
    )
    best_k, best_weights, score = curve.best()

    job.report.job.append(describe_task(name, classes))
    job.report.output.append(f"best: -k {best_k} --weights {best_weights}, with {curve.scoring} {score:.4f}")
    scores = {
        f"{curve.scoring}_{weighting}": to_arrow(column)
        for weighting, column in zip(weights, curve.scores.T, strict=True)
    }
    with contextlib.ExitStack() as files:
        if plot is not None:
            _save_plot(curve, f"Predicting {name}, each row held out in turn", plot, files)
            job.report.output.append(f"drew {plot}")
        with open_output(job.output, job.report, preview_rows=_DEFAULT_MAX_K) as write:
            write({"k": to_arrow(curve.ks), **scores})
