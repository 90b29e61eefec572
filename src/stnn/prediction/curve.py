"""Scores for every k and weighting, from one search at the largest k."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stnn.core.errors import check_matplotlib
from stnn.core.results import Array
from stnn.core.threads import parallel_map, split_range
from stnn.prediction.labels import Labels
from stnn.prediction.neighborhoods import Neighborhoods
from stnn.prediction.scores import compute_r2
from stnn.prediction.votes import average_by_k, iter_outputs, vote_by_k
from stnn.prediction.weights import WeightedNeighbors, Weighting, weigh_neighbors

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TARGET_SCORES = ("r2", "neg_mean_squared_error", "neg_root_mean_squared_error", "neg_mean_absolute_error")

_PREDICTIONS_PER_TASK = 1 << 17
# Scores are sums over the rows, so those that differ by less than this fraction could swap with the row order.
_SCORE_TOLERANCE = 1e-12


def get_weighting_name(weights: Weighting) -> str:
    return getattr(weights, "__name__", str(weights or "uniform"))


class Curve(NamedTuple):
    """`scores[i, j]` is the score of `ks[i]` neighbors under `weights[j]`. Higher is better."""

    ks: Array
    weights: tuple[Weighting, ...]
    scores: Array
    scoring: str = "score"

    def get_ranks(self) -> Array:
        """1 plus the number of scores that are higher by more than rounding. NaN ranks last."""
        scores = np.where(np.isnan(self.scores), -np.inf, self.scores)
        # R² is a difference from 1, so its rounding does not shrink with it.
        margins = _SCORE_TOLERANCE * np.maximum(np.abs(np.nan_to_num(scores, neginf=0)), self.scoring == "r2")
        not_higher = np.searchsorted(np.sort(scores, axis=None), scores + margins, "right")
        return np.asarray(1 + scores.size - not_higher, np.int32)

    def best(self) -> tuple[int, Weighting, float]:
        """The k, weighting and score of the highest point. Ties go to the smaller k, then the earlier weighting."""
        if np.isnan(self.scores).all():
            raise ValueError(f"The {self.scoring} of every setting is NaN, so none can be chosen.")
        row, column = np.unravel_index(
            np.nanargmin(np.where(np.isnan(self.scores), np.nan, self.get_ranks())), self.scores.shape
        )
        return int(self.ks[row]), self.weights[column], float(self.scores[row, column])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a line for each weighting and mark the best point. Returns the Matplotlib axes."""
        check_matplotlib()
        from matplotlib import pyplot, ticker

        ax = pyplot.subplots(layout="constrained")[1] if ax is None else ax
        for weights, scores in zip(self.weights, self.scores.T, strict=True):
            ax.plot(self.ks, scores, marker=".", label=get_weighting_name(weights))
        k, weights, score = self.best()
        label = f"best: k = {k}, {get_weighting_name(weights)} ({score:.4g})"
        ax.plot(k, score, "o", color="black", fillstyle="none", markersize=11, label=label)
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        ax.set(xlabel="neighbors (k)", ylabel=self.scoring)
        ax.legend()
        return ax


class HeldOutSearch(NamedTuple):
    """Indexed rows that were held out and searched for, and the settings to score on them."""

    batches: Iterable[tuple[slice, Neighborhoods]]  # at the largest k, to be read once
    ks: Array  # int64, increasing
    weights: tuple[Weighting, ...] = ("uniform", "distance")
    held_out: Array | slice = slice(None)  # the row that each query is
    sample_weight: Array | None = None  # per indexed row: the weight of its vote and of its score
    threads: int = 1

    def get_query_weights(self) -> Array | None:
        """Return each query's weight in the score, or None if all are equal."""
        return None if self.sample_weight is None else self.sample_weight[self.held_out]


def _average_by_setting(
    search: HeldOutSearch, evaluate: Callable[[WeightedNeighbors, Array, slice], Array], outputs: int
) -> Array:
    """(ks, weights, ...): the mean over queries of `evaluate(weighted, ks, span)`, of shape (queries, ks, ...)."""
    custom_weights, score_sums, weight_sum = search.get_query_weights(), 0.0, 0.0

    def sum_scores(weighted: WeightedNeighbors, ks: Array, first: int, batch_weights: Array) -> Array:
        def run(span: slice) -> Array:
            values = evaluate(weighted.part(span), ks, slice(first + span.start, first + span.stop))
            return np.asarray(np.einsum("q,q...->...", batch_weights[span], values))

        tasks = split_range(weighted.query_count, _PREDICTIONS_PER_TASK // (len(ks) * outputs))
        return np.asarray(np.sum(parallel_map(run, tasks, search.threads), axis=0))

    def sum_batch(result: Neighborhoods, weights: Weighting, *arguments: Any) -> Array:
        if callable(weights):  # Its weights for k neighbors need not be a prefix of those for more.
            weighted = (
                weigh_neighbors(result._replace(k=k), weights, search.sample_weight) for k in search.ks.tolist()
            )
            return np.concatenate([sum_scores(each, np.array([each.k]), *arguments) for each in weighted])
        return sum_scores(weigh_neighbors(result, weights, search.sample_weight), search.ks, *arguments)

    for span, result in search.batches:
        batch_weights = np.ones(len(result.indices)) if custom_weights is None else custom_weights[span]
        score_sums += np.stack(
            [sum_batch(result, weights, span.start, batch_weights) for weights in search.weights], axis=1
        )
        weight_sum += batch_weights.sum()
    return np.asarray(score_sums / weight_sum)


def compute_accuracy_curve(search: HeldOutSearch, columns: Sequence[Labels]) -> Curve:
    """The fraction of queries whose labels are all predicted correctly."""
    expected_codes = [labels.codes[search.held_out, None] for labels in columns]

    def is_correct(weighted: WeightedNeighbors, ks: Array, span: slice) -> Array:
        outputs = zip(iter_outputs(weighted, columns), expected_codes, strict=True)
        each = [vote_by_k(*output, ks) == expected[span] for output, expected in outputs]
        return np.asarray(np.logical_and.reduce(each))

    return Curve(search.ks, search.weights, _average_by_setting(search, is_correct, len(columns)), "accuracy")


def _compute_r2_curve(squared_errors: Array, expected: Array, batch_weights: Array | None) -> Array:
    if len(expected) < 2:
        return np.full_like(squared_errors, np.nan)
    variance = np.average((expected - np.average(expected, 0, batch_weights)) ** 2, 0, batch_weights)
    return compute_r2(squared_errors, variance)


def compute_regression_curve(search: HeldOutSearch, targets: Array, scoring: str = "r2") -> Curve:
    """One of `TARGET_SCORES`, averaged over the outputs of `targets`, which are (rows,) or (rows, outputs)."""
    if scoring not in TARGET_SCORES:
        raise ValueError(f"Unknown scoring {scoring!r}. Choose from {', '.join(TARGET_SCORES)}.")
    columns = np.ascontiguousarray(targets, np.float64).reshape(len(targets), -1)
    expected, loss = columns[search.held_out], np.abs if scoring == "neg_mean_absolute_error" else np.square

    def compute_losses(weighted: WeightedNeighbors, ks: Array, span: slice) -> Array:
        return np.asarray(loss(average_by_k(weighted, columns, ks) - expected[span, None]))

    errors = _average_by_setting(search, compute_losses, columns.shape[1])
    if scoring == "r2":
        scores = _compute_r2_curve(errors, expected, search.get_query_weights())
    else:
        scores = -np.sqrt(errors) if scoring == "neg_root_mean_squared_error" else -errors
    return Curve(search.ks, search.weights, scores.mean(axis=2), scoring)
