"""Tasks that convert the merged hits of a batch to neighbors or predictions."""

import numpy as np

from stnn.core.results import Array
from stnn.dask.results import PartialResult
from stnn.prediction.labels import Labels
from stnn.prediction.neighborhoods import Neighborhoods
from stnn.prediction.summands import ClassSummands
from stnn.prediction.votes import average, iter_outputs, vote, vote_with_probabilities
from stnn.prediction.weights import Weighting, split_per_query, weigh_neighbors


def to_neighbors(k: int, result: PartialResult) -> list[Array]:
    return [result.hits.distances.reshape(-1, k), result.hits.indices.reshape(-1, k)]


def to_lists(result: PartialResult) -> list[Array]:
    return [split_per_query(values, result.hits.indptr) for values in (result.hits.distances, result.hits.indices)]


def _get_labels(classes: list[Array], targets: Array) -> list[Labels]:
    return [
        Labels(column_classes, np.ascontiguousarray(codes))
        for column_classes, codes in zip(classes, targets.T, strict=True)
    ]


def create_class_summands(classes: list[Array], targets: Array) -> ClassSummands:
    return ClassSummands(_get_labels(classes, targets))


def to_classes(weights: Weighting, classes: list[Array], result: Neighborhoods, targets: Array) -> list[Array]:
    columns = []
    for weighted, labels in iter_outputs(weigh_neighbors(result, weights), _get_labels(classes, targets)):
        if ((winners := vote(weighted, labels)) >= len(labels.classes)).any():
            raise ValueError("All the neighbors of a query have zero weight.")
        columns.append(labels.classes[winners])
    return [columns[0] if len(columns) == 1 else np.column_stack(columns)]


def to_probabilities(weights: Weighting, classes: list[Array], result: Neighborhoods, targets: Array) -> list[Array]:
    return [
        vote_with_probabilities(*output)[1]
        for output in iter_outputs(weigh_neighbors(result, weights), _get_labels(classes, targets))
    ]


def to_means(weights: Weighting, row_shape: tuple[int, ...], result: Neighborhoods, targets: Array) -> list[Array]:
    return [average(weigh_neighbors(result, weights), targets).reshape(-1, *row_shape)]
