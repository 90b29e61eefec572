"""`stnn predict`."""

import functools

import numpy as np

from stnn.cli.arrow import Cells, to_arrow
from stnn.cli.jobs.common import Job
from stnn.cli.model import Model
from stnn.cli.neighborhoods import NeighborhoodSearcher
from stnn.cli.read.cells import as_text, is_missing, to_numbers
from stnn.cli.report import InputError, format_count
from stnn.cli.target import CLASSIFY, Classes, describe_task, get_regression_targets
from stnn.cli.write.output import open_output
from stnn.core.results import NO_ROW, Array
from stnn.metrics.estimates import Moments, moments_of
from stnn.prediction.scores import compute_r2
from stnn.prediction.summands import ClassSummands, TargetSummands
from stnn.prediction.votes import average, vote_with_probabilities
from stnn.prediction.weights import WeightedNeighbors, check_weighting, weigh_neighbors

# Each class takes a column of the output.
_MAX_CLASSES = 16_000


class _Classifier:
    def __init__(self, model: Model, threads: int) -> None:
        self.classes, self._threads = Classes.from_cells(model.labels["target"]), threads
        self.width = len(self.classes.keys)
        if self.width > _MAX_CLASSES:
            raise InputError(
                f"The target has {self.width:,} classes, and the limit is {_MAX_CLASSES:,}. "
                "If it is a quantity, pass --task regress."
            )
        self.summands = ClassSummands([self.classes.labels])
        self._names = [f"probability_{label}" for label in as_text(self.classes.cells).to_pylist()]
        self._correct_count = self._scored_count = self._unseen_count = 0

    def predict(self, neighbors: WeightedNeighbors, targets: Cells | None, decimal: str) -> dict[str, Cells]:
        codes, probabilities = vote_with_probabilities(neighbors, self.classes.labels, self._threads)
        is_unmatched = codes == NO_ROW
        if targets is not None:
            expected = self.classes.encode(targets)
            is_scored = ((expected >= 0) | ~is_missing(targets)) & ~is_unmatched
            self._scored_count += int(is_scored.sum())
            self._correct_count += int((codes == expected).sum())
            self._unseen_count += int((is_scored & (expected < 0)).sum())
        columns = {
            name: to_arrow(column, is_unmatched) for name, column in zip(self._names, probabilities.T, strict=True)
        }
        return {"prediction": self.classes.cells.take(to_arrow(codes, is_unmatched)), **columns}

    def format_score(self) -> list[str]:
        if not self._scored_count:
            return []
        unseen_note = f", {self._unseen_count:,} in classes that the training file lacks" if self._unseen_count else ""
        accuracy = self._correct_count / self._scored_count
        return [f"accuracy {accuracy:.4f} ({self._correct_count:,} of {self._scored_count:,}{unseen_note})"]


class _Regressor:
    width, classes = 1, None

    def __init__(self, model: Model, threads: int) -> None:
        self._targets, self._threads = get_regression_targets(model.labels["target"]), threads
        self.summands = TargetSummands(self._targets)
        self._target_moments: list[Moments] = []
        self._squared_error = 0.0

    def predict(self, neighbors: WeightedNeighbors, targets: Cells | None, decimal: str) -> dict[str, Cells]:
        means = average(neighbors, self._targets, self._threads)
        if targets is not None:
            self._accumulate_errors(means, to_numbers(targets, decimal))
        return {"prediction": to_arrow(means, np.isnan(means))}

    def _accumulate_errors(self, means: Array, expected: Array) -> None:
        if (is_scored := np.isfinite(expected) & ~np.isnan(means)).any():
            self._target_moments.append(moments_of("seuclidean", expected[is_scored, None]))
            self._squared_error += float(np.square(means[is_scored] - expected[is_scored]).sum())

    def format_score(self) -> list[str]:
        if not self._target_moments:
            return []
        moments = functools.reduce(Moments.merge, self._target_moments)
        r2 = f"R2 {compute_r2(self._squared_error, moments.scatter[0]):.4f}, " if moments.scatter[0] > 0 else ""
        return [f"{r2}RMSE {np.sqrt(self._squared_error / moments.rows):.6g} on {format_count(moments.rows, 'row')}"]


def run(job: Job) -> None:
    model, weights = job.get_predictive_model(), job.query_options.weights or "uniform"
    check_weighting(weights, model.index.metric)
    predictor = (_Classifier if model.task == CLASSIFY else _Regressor)(model, job.threads)
    searcher, unmatched_count = (
        NeighborhoodSearcher(model, job.query_options, job.read_options, job.report, predictor.summands),
        0,
    )
    with open_output(job.output, job.report) as write:
        for batch in searcher.iter_results(predictor.width):
            columns = predictor.predict(weigh_neighbors(batch.neighbors, weights), batch.targets, searcher.decimal)
            unmatched_count += columns["prediction"].null_count
            write({"query": batch.ids, **columns})
    job.report.job.append(f"{describe_task(model.layout.roles['target'], predictor.classes)}, {weights} weights")
    if unmatched_count:
        job.report.job.append(f"no neighbor, so no prediction, for {format_count(unmatched_count, 'row')}")
    job.report.output[:0] = predictor.format_score()
