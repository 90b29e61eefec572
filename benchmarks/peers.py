"""Adapters for the other exact libraries, with every variant that might be the fastest."""

import functools
import importlib
import runpy
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.adapters import TUNING_FOLDS, TUNING_GRID, LibraryAdapter, Search, split_rows
from benchmarks.task import Problem, Task
from stnn.core.results import Array, Matrix
from stnn.study.brute_force import search_brute_force

_MAX_TREE_WIDTH = 64
_EXPONENTS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf, "minkowski": None}


def _is_plain_search(task: Task) -> bool:
    """Return whether the task is a plain search, which needs no estimator."""
    return task.interface in ("search", "Index", "NearestNeighbors")


def _is_dense_search(task: Task, problem: Problem, *metrics: str) -> bool:
    return _is_plain_search(task) and not sparse.issparse(problem.X) and task.metric in metrics


def _is_low_dimensional(problem: Problem) -> bool:
    return not sparse.issparse(problem.X) and problem.X.shape[1] <= _MAX_TREE_WIDTH


class Faiss(LibraryAdapter):
    library = module = "faiss"
    _BLAS_THRESHOLD = 128_000  # of queries times features; by default, faiss uses no BLAS below it
    _METRICS = (
        ("euclidean", "L2"),
        ("cosine", "INNER_PRODUCT"),
        ("inner_product", "INNER_PRODUCT"),
        ("manhattan", "L1"),
        ("chebyshev", "Linf"),
        ("minkowski", "Lp"),
        ("canberra", "Canberra"),
        ("jensenshannon", "JensenShannon"),
        ("jaccard", "Jaccard"),
    )

    @classmethod
    def get_variants(cls, task: Task, problem: Problem) -> list[str]:
        if _is_dense_search(task, problem, "euclidean", "cosine", "inner_product"):
            is_small = task.one_query_per_call or problem.queries.size < cls._BLAS_THRESHOLD
            return ["", "no BLAS"] if is_small else [""]
        if _is_dense_search(task, problem, "hamming") and task.dtype == "bool" and not task.radius:
            return ["bits"]
        return [""] if _is_dense_search(task, problem, *dict(cls._METRICS)) and not task.radius else []

    def convert(self, matrix: Matrix) -> Matrix:
        return matrix if self.variant == "bits" else super().convert(matrix)

    def fit(self, problem: Problem) -> Search:
        import faiss

        task, k = self.task, self.get_k(problem)
        if self.variant == "bits":
            packed = np.packbits(problem.X, axis=1)
            index = faiss.IndexBinaryFlat(8 * packed.shape[1])
            index.add(packed)
            return lambda Q: index.search(np.packbits(Q, axis=1), k)

        def normalize_if_cosine(points: Array) -> Array:
            if task.metric == "cosine":
                faiss.normalize_L2(points := points.copy())
            return points

        faiss.cvar.distance_compute_blas_threshold = 2**30 if self.variant else 0
        X, metric = normalize_if_cosine(problem.X), getattr(faiss, f"METRIC_{dict(self._METRICS)[task.metric]}")
        if metric in (faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT) and not task.radius:
            return lambda Q: faiss.knn(
                normalize_if_cosine(Q), X, k, metric
            )  # as `IndexFlat`, without its copy of the rows
        index = faiss.IndexFlat(X.shape[1], metric)
        index.metric_arg = task.p or 0
        index.add(X)
        if task.radius:
            threshold = 1 - problem.radius if task.metric == "cosine" else problem.radius**2
            return lambda Q: index.range_search(normalize_if_cosine(Q), threshold)
        return lambda Q: index.search(Q, k)

    def extract_rows(self, result: Any, count: int) -> list[Array]:
        return split_rows(result[0], result[2], count) if self.task.radius else super().extract_rows(result, count)


class ScikitLearn(LibraryAdapter):
    library, module = "scikit-learn", "sklearn"

    @classmethod
    def get_variants(cls, task: Task, problem: Problem) -> list[str]:
        if task.metric in ("inner_product", "jensenshannon") or (
            task.metric == "jaccard" and sparse.issparse(problem.X)
        ):
            return []
        if task.metric == "haversine":
            return ["ball_tree"]
        trees = ["kd_tree"] if task.metric in _EXPONENTS and _is_low_dimensional(problem) else []
        return ["brute", *trees]

    def convert(self, matrix: Matrix) -> Matrix:
        if self.task.metric == "jaccard":
            return matrix.astype(np.bool_)
        return super().convert(matrix) if self.variant == "brute" else matrix.astype(np.float64, copy=False)

    def fit(self, problem: Problem) -> Search:
        neighbors = importlib.import_module(f"{self.module}.neighbors")
        if self.task.interface == "tuning":
            from sklearn.model_selection import GridSearchCV

            classifier = neighbors.KNeighborsClassifier(algorithm=self.variant, n_jobs=self.settings.threads)
            return lambda Q: GridSearchCV(classifier, TUNING_GRID, cv=TUNING_FOLDS).fit(problem.X, problem.y)
        # Multithreading helps only if the search takes longer than starting the threads.
        if self.task.one_query_per_call or problem.X.size * problem.queries.shape[0] < 10**7:
            self.settings = self.settings._replace(threads=None)
        return self.fit_estimator(neighbors, self.task.interface, problem, algorithm=self.variant)


class Intelex(ScikitLearn):
    """Imported by name in its own process, so it patches nothing."""

    library, module = "intelex", "sklearnex"

    @classmethod
    def get_variants(cls, task: Task, problem: Problem) -> list[str]:
        accelerated = _is_plain_search(task) or task.interface in (
            "graph",
            "KNeighborsClassifier",
            "KNeighborsRegressor",
        )
        if not accelerated or task.radius or sparse.issparse(problem.X) or task.metric not in (*_EXPONENTS, "cosine"):
            return []
        return ["brute", "kd_tree"] if task.metric == "euclidean" and _is_low_dimensional(problem) else ["brute"]

    convert = LibraryAdapter.convert


class _Tree(LibraryAdapter):
    def convert(self, matrix: Matrix) -> Matrix:
        return matrix if matrix.dtype == np.float64 else super().convert(matrix)


class Scipy(LibraryAdapter):
    library = module = "scipy"

    @classmethod
    def get_variants(cls, task: Task, problem: Problem) -> list[str]:
        if not (_is_dense_search(task, problem, *_EXPONENTS) and _is_low_dimensional(problem)):
            return []
        return ["median", "midpoint", *(["two trees"] if task.radius else [])]

    def convert(self, matrix: Matrix) -> Matrix:
        return matrix.astype(np.float64, copy=False)

    def fit(self, problem: Problem) -> Search:
        from scipy.spatial import cKDTree

        build = functools.partial(cKDTree, balanced_tree=self.variant == "median")
        tree, p = build(problem.X), _EXPONENTS[self.task.metric] or self.task.p
        workers = 1 if self.task.one_query_per_call or problem.queries.shape[0] < 100 else self.settings.threads
        if self.variant == "two trees":
            return lambda Q: build(Q).sparse_distance_matrix(tree, problem.radius, p, output_type="ndarray")
        if self.task.radius:
            return lambda Q: (None, tree.query_ball_point(Q, problem.radius, p, workers=workers, return_sorted=False))
        return functools.partial(tree.query, k=self.get_k(problem), p=p, workers=workers)

    def extract_rows(self, result: Any, count: int) -> list[Array]:
        if self.variant != "two trees":
            return super().extract_rows(result, count)
        pairs = result[result["i"] < count]
        return [pairs["j"][pairs["i"] == query] for query in range(count)]


class Pykdtree(_Tree):
    library = module = "pykdtree"

    @classmethod
    def get_variants(cls, task: Task, problem: Problem) -> list[str]:
        return (
            [""]
            if _is_dense_search(task, problem, "euclidean") and _is_low_dimensional(problem) and not task.radius
            else []
        )

    def fit(self, problem: Problem) -> Search:
        from pykdtree.kdtree import KDTree

        return functools.partial(KDTree(problem.X).query, k=self.get_k(problem))


class Napf(_Tree):
    """nanoflann."""

    library = module = "napf"

    @classmethod
    def get_variants(cls, task: Task, problem: Problem) -> list[str]:
        return (
            [""] if _is_dense_search(task, problem, "euclidean", "manhattan") and _is_low_dimensional(problem) else []
        )

    def fit(self, problem: Problem) -> Search:
        import napf

        power = _EXPONENTS[self.task.metric]
        tree = napf.KDT(problem.X, metric=power, nthread=self.settings.threads)
        threads = 1 if self.task.one_query_per_call else self.settings.threads
        if self.task.radius:
            return lambda Q: tree.radius_search(Q, problem.radius**power, False, threads)[::-1]
        return lambda Q: tree.knn_search(Q, self.get_k(problem), threads)

    def extract_rows(self, result: Any, count: int) -> list[Array]:
        return [np.array(result[1][query]) for query in range(count)]


class SparseDotTopn(LibraryAdapter):
    library = module = "sparse_dot_topn"

    @classmethod
    def get_variants(cls, task: Task, problem: Problem) -> list[str]:
        supported = (
            _is_plain_search(task) and sparse.issparse(problem.X) and task.metric == "cosine" and not task.radius
        )
        return [""] if supported else []

    def convert(self, matrix: Matrix) -> Matrix:
        from sklearn.preprocessing import normalize

        return normalize(super().convert(matrix))

    def fit(self, problem: Problem) -> Search:
        from sparse_dot_topn import sp_matmul_topn

        columns = problem.X.T.tocsr()
        return lambda Q: sp_matmul_topn(Q, columns, self.get_k(problem), sort=True, n_threads=self.settings.threads)


class Numpy(LibraryAdapter):
    """A matrix product and a partial sort, which is faster than the libraries' heaps when k is large."""

    library = module = "numpy"

    @classmethod
    def get_variants(cls, task: Task, problem: Problem) -> list[str]:
        return [""] if _is_dense_search(task, problem, "euclidean") and task.k >= 256 and not task.radius else []

    def fit(self, problem: Problem) -> Search:
        return lambda Q: search_brute_force(problem.X, Q, self.get_k(problem), self.settings.threads)


@functools.cache
def _load_script_search(path: Path) -> Any:
    return runpy.run_path(str(path))["search"]


class Script(LibraryAdapter):
    """The Euclidean `search(X, Q, k)` of the file given as --script."""

    library, module = "script", "runpy"

    def fit(self, problem: Problem) -> Search:
        return lambda Q: _load_script_search(self.settings.script)(problem.X, Q, self.get_k(problem))


ADAPTERS: dict[str, type[LibraryAdapter]] = {
    adapter.library: adapter
    for adapter in (Faiss, ScikitLearn, Intelex, Scipy, Pykdtree, Napf, SparseDotTopn, Numpy, Script)
}
