"""The interface through which a library runs a task, and stnn's adapter."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

import stnn
from benchmarks.settings import Settings
from benchmarks.task import Problem, Task
from stnn.core.results import Array, Matrix

Search = Callable[[Matrix], Any]

# 30 settings, scored on five folds.
TUNING_GRID = {"n_neighbors": list(range(1, 30, 2)), "weights": ["uniform", "distance"]}
TUNING_FOLDS = 5


@dataclass
class LibraryAdapter:
    """One way of using one library. Libraries are imported in `fit`, which runs in a separate process."""

    library: ClassVar[str]
    module: ClassVar[str]
    task: Task
    settings: Settings
    variant: str = ""

    @property
    def name(self) -> str:
        return f"{self.library} ({self.variant})" if self.variant else self.library

    @classmethod
    def get_variants(cls, task: Task, problem: Problem) -> list[str]:
        """Return the variants that might be the fastest for `task`; none if the library does not support it."""
        return [""]

    def convert(self, matrix: Matrix) -> Matrix:
        """Convert `matrix` to the library's preferred format. This is not timed."""
        return matrix.astype(np.float32, copy=False)

    def fit(self, problem: Problem) -> Search:
        raise NotImplementedError

    def extract_rows(self, result: Any, count: int) -> list[Array]:
        """Return the row indices that a search found for its first `count` queries."""
        if sparse.issparse(result):
            return split_rows(result.indptr, result.indices, count)
        if not isinstance(result, tuple):
            return []  # predictions
        return [np.ravel(rows) for rows in result[1][:count]]

    def get_k(self, problem: Problem) -> int:
        """Return k, plus one in a self-search: peers cannot exclude a row from its own neighbors."""
        return self.task.k + (problem.Q is None)

    def fit_estimator(self, module: ModuleType, name: str, problem: Problem, **options: Any) -> Search:
        """Fit a scikit-learn-compatible neighbor estimator, and return its main method."""
        task = self.task
        options |= {"metric": task.metric, "n_jobs": self.settings.threads} | ({"p": task.p} if task.p else {})
        options |= {"radius": problem.radius} if task.radius else {"n_neighbors": self.get_k(problem)}
        options |= {
            "RadiusNeighborsClassifier": {"outlier_label": "most_frequent"},
            "LocalOutlierFactor": {"novelty": True},
        }.get(name, {})
        if name.endswith(("Classifier", "Regressor")) or name == "LocalOutlierFactor":
            return getattr(module, name)(**options).fit(problem.X, problem.y).predict
        if name.endswith("Transformer"):
            transform = getattr(module, name)(**options).fit(problem.X).transform
            return lambda Q: transform(Q).data  # Not verified: a transformer returns k + 1 rows.
        fitted = module.NearestNeighbors(**options).fit(problem.X)
        if name == "graph":
            return fitted.radius_neighbors_graph if task.radius else fitted.kneighbors_graph
        return fitted.radius_neighbors if task.radius else fitted.kneighbors


def split_rows(indptr: Array, indices: Array, count: int) -> list[Array]:
    bounds = indptr[: count + 1].astype(np.int64)
    return np.split(indices[: bounds[-1]], bounds[1:-1]) if count else []


class StnnAdapter(LibraryAdapter):
    library = module = "stnn"
    _excludes_own_row = False

    def convert(self, matrix: Matrix) -> Matrix:
        if sparse.issparse(matrix) or self.task.order == "C":
            return matrix
        return np.asfortranarray(matrix) if self.task.order == "F" else np.repeat(matrix, 2, axis=1)[:, ::2]

    def fit(self, problem: Problem) -> Search:
        task, X = self.task, problem.X
        if task.interface == "tuning":
            return lambda Q: stnn.KNeighborsClassifierCV(**TUNING_GRID, cv=TUNING_FOLDS).fit(X, problem.y)
        if task.interface not in ("search", "Index"):
            return self.fit_estimator(stnn, task.interface, problem, algorithm=task.algorithm)
        self._excludes_own_row = problem.Q is None
        options, filters = {"metric": task.metric, "p": task.p, "algorithm": task.algorithm}, {}
        if task.mask < 1:
            filters["where"] = np.random.default_rng(2).random(X.shape[0]) < task.mask
        if task.group_size:
            options["groups"] = np.arange(X.shape[0]) // task.group_size
            filters |= {"query_groups": options["groups"][: problem.queries.shape[0]], "match": "other"}
        if task.interface == "search" and not (task.radius or task.built or filters):
            return lambda Q: stnn.search(X, None if Q is X else Q, task.k, **options)
        index = stnn.Index(X, **options)
        if task.radius:
            return lambda Q: index.search_radius(None if Q is X else Q, problem.radius, **filters)
        return lambda Q: index.search(None if Q is X else Q, task.k, **filters)

    def extract_rows(self, result: Any, count: int) -> list[Array]:
        is_hits = isinstance(result, stnn.Hits)
        result_rows = (
            split_rows(result.indptr, result.indices, count) if is_hits else super().extract_rows(result, count)
        )
        return (
            [np.append(rows, own_row) for own_row, rows in enumerate(result_rows)]
            if self._excludes_own_row
            else result_rows
        )
