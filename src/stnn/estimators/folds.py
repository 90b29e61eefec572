"""Searches for held-out rows, all on the one index of the training rows."""

import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import GroupKFold, LeaveOneOut, StratifiedGroupKFold, check_cv

from stnn.core.results import NO_ROW, Array
from stnn.estimators.base import QueryOptions, TrainingRows
from stnn.estimators.supervised import NearestSupervised
from stnn.prediction.neighborhoods import Neighborhoods
from stnn.validation.device import to_host


class Fold:
    """The neighbors of some held-out rows, in batches, padded where fewer rows were left to train on."""

    def __init__(self, held_out: Array | slice, batches: Iterable[tuple[slice, Neighborhoods]]) -> None:
        self.held_out, self._batches = held_out, batches
        self.min_neighbor_count = NO_ROW  # the minimum over the batches read so far

    def __iter__(self) -> Iterator[tuple[slice, Neighborhoods]]:
        for span, result in self._batches:
            padded = result.indices[result.indices[:, result.k - 1] == NO_ROW, : result.k]
            self.min_neighbor_count = min(self.min_neighbor_count, int((padded != NO_ROW).all(axis=0).sum()))
            yield span, result


def _get_splitter(cv: Any, y: Array, grouped: bool, classifier: bool) -> Any:
    # scikit-learn's own choice for a number of folds would spread each group over them.
    if grouped and isinstance(cv, numbers.Integral):
        return StratifiedGroupKFold(cv) if classifier and y.ndim == 1 else GroupKFold(cv)
    return check_cv(cv, y, classifier=classifier)


def search_folds(
    model: NearestSupervised, cv: Any, X: Any, y: Array, groups: Any, k: int, batched: bool
) -> Iterator[Fold]:
    """The k nearest training rows of each held-out row. Leaving out one row, or one group, at a time is one fold."""
    if cv is None or isinstance(cv, LeaveOneOut):
        options: QueryOptions = {"match": "other"} if cv is None and groups is not None else {}
        yield Fold(slice(None), model._iter_neighborhoods(None, k, options, batched))
        return
    row_indices = np.arange(model.n_samples_fit_)
    splitter = _get_splitter(cv, y, groups is not None, is_classifier(model))
    for train, test in splitter.split(to_host(X), y, to_host(groups)):
        held_out, multiplicities = row_indices[test], np.bincount(row_indices[train], minlength=len(row_indices))
        if not len(held_out):
            raise ValueError("cv has a split that holds out no rows.")
        queries, repeated = TrainingRows(model._fit_X[held_out]), multiplicities if multiplicities.max() > 1 else None
        yield Fold(held_out, model._iter_neighborhoods(queries, k, {"where": multiplicities > 0}, batched, repeated))
