"""Voting and averaging over neighbors, for one k or for many in one pass."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from stnn.core.results import Array
from stnn.core.threads import get_thread_count, parallel_map, split_evenly
from stnn.prediction.labels import Labels
from stnn.prediction.summands import get_first_columns
from stnn.prediction.vote_kernels import VoteResult, compute_means, count_votes
from stnn.prediction.weights import WeightedNeighbors

_NO_PROBABILITIES = np.empty((0, 0))
_VALUES_PER_TASK = 1 << 20
_MIN_VALUES_PER_THREAD = 1 << 16
# Keeps the workspaces of two threads off one cache line.
_PADDING = 16


def iter_outputs(weighted: WeightedNeighbors, outputs: Sequence[Labels]) -> Iterator[tuple[WeightedNeighbors, Labels]]:
    """The arguments of a vote for each output, where the ties were summed with `ClassSummands(outputs)`."""
    yield weighted, outputs[0]
    for first_column, labels in zip(get_first_columns(outputs)[1:-1], outputs[1:], strict=True):
        yield weighted._replace(ties=weighted.ties._replace(first_column=first_column)), labels


def map_query_spans(task: Callable[[slice], None], queries: int, values: int, n_jobs: int | None) -> None:
    """Run a task that touches `values` numbers in all, on spans of the queries."""
    if values < 2 * _MIN_VALUES_PER_THREAD:
        return task(slice(0, queries))
    # Reading the limits takes as long as a small vote.
    threads = min(get_thread_count(n_jobs), values // _MIN_VALUES_PER_THREAD)
    parallel_map(task, split_evenly(queries, queries * _VALUES_PER_TASK // values, threads), threads)


def _select_class(
    weighted: WeightedNeighbors, labels: Labels, ks: Array, probabilities: Array, n_jobs: int | None
) -> Array:
    if weighted.custom_weights.min(initial=0) < 0:
        raise ValueError("The weights function returned a negative weight, which a vote cannot have.")
    winners = np.empty((weighted.query_count, len(ks)), np.int64)

    def count_span(span: slice) -> None:
        workspace, result = (
            np.zeros((4, len(labels.classes) + _PADDING)),
            VoteResult(winners[span], probabilities[span]),
        )
        count_votes(weighted.part(span), labels.codes, len(labels.classes), ks, workspace, result)

    map_query_spans(count_span, weighted.query_count, int(weighted.indptr[-1] - weighted.indptr[0]), n_jobs)
    return winners


def vote_by_k(weighted: WeightedNeighbors, labels: Labels, ks: Array, n_jobs: int | None = 1) -> Array:
    """(queries, ks): `vote` among the first k neighbors, for each of the increasing `ks`."""
    return _select_class(weighted, labels, ks, _NO_PROBABILITIES, n_jobs)


def vote(weighted: WeightedNeighbors, labels: Labels, n_jobs: int | None = 1) -> Array:
    """The code of each query's class of largest weight, the first in a tie; `NO_ROW` if no neighbor has weight."""
    return vote_by_k(weighted, labels, np.array([weighted.k]), n_jobs)[:, 0]


def vote_with_probabilities(weighted: WeightedNeighbors, labels: Labels, n_jobs: int | None = 1) -> tuple[Array, Array]:
    """The result of `vote`, and each class's fraction of the weight: (queries, classes), all 0 without a winner."""
    probabilities = np.zeros((weighted.query_count, len(labels.classes)))
    return _select_class(weighted, labels, np.array([weighted.k]), probabilities, n_jobs)[:, 0], probabilities


def average_by_k(weighted: WeightedNeighbors, targets: Array, ks: Array, n_jobs: int | None = 1) -> Array:
    """(queries, ks) or (queries, ks, outputs): `average` over the first k neighbors, for the increasing `ks`."""
    columns = np.ascontiguousarray(targets[:, None] if targets.ndim == 1 else targets, np.float64)
    outputs = columns.shape[1]
    means = np.empty((weighted.query_count, len(ks), outputs))

    def compute_span(span: slice) -> None:
        compute_means(weighted.part(span), columns, ks, np.zeros((3, outputs + _PADDING)), means[span])

    map_query_spans(compute_span, weighted.query_count, int(weighted.indptr[-1] - weighted.indptr[0]) * outputs, n_jobs)
    return means[:, :, 0] if targets.ndim == 1 else means


def average(weighted: WeightedNeighbors, targets: Array, n_jobs: int | None = 1) -> Array:
    """Each query's weighted mean of `targets`, which are (rows,) or (rows, outputs); NaN if no neighbor has weight."""
    return average_by_k(weighted, targets, np.array([weighted.k]), n_jobs)[:, 0]
