"""The methods that the study compares. Each builds its index and then searches, on all threads."""

import functools
from collections.abc import Callable
from typing import Any

from sklearn.neighbors import NearestNeighbors

from stnn.core.results import Array
from stnn.index import search
from stnn.study.brute_force import search_brute_force

BRUTE_FORCE, PUBLISHED, DEFAULT = "brute force", "STNNfr", "stnn default"
RINGS = {PUBLISHED: 1, "STNNfr, G = 2": 2, "STNNfr, G = 5": 5, "STNNfr, G = 10": 10}
TREES = {"scikit-learn KD-tree": "kd_tree", "scikit-learn ball tree": "ball_tree"}
INDEX_OPTIONS: dict[str, dict[str, Any]] = {
    **{name: {"algorithm": "stnnfr", "algo_params": {"rings": rings}} for name, rings in RINGS.items()},
    DEFAULT: {},
}
# Starting scikit-learn's threads takes about 10 ms.
_MIN_VALUES_FOR_JOBS = 10**7


def _search_stnn(options: dict[str, Any], X: Array, Q: Array, k: int, threads: int) -> tuple[Array, Array]:
    return search(X, Q, k, n_jobs=threads, **options)


def _search_sklearn(algorithm: str, X: Array, Q: Array, k: int, threads: int) -> tuple[Array, Array]:
    jobs = threads if X.size * len(Q) > _MIN_VALUES_FOR_JOBS else None
    return NearestNeighbors(n_neighbors=k, algorithm=algorithm, n_jobs=jobs).fit(X).kneighbors(Q)


# (X, Q, k, threads) to (distances, indices)
METHODS: dict[str, Callable[[Array, Array, int, int], tuple[Array, Array]]] = {
    BRUTE_FORCE: search_brute_force,
    **{name: functools.partial(_search_stnn, options) for name, options in INDEX_OPTIONS.items()},
    **{name: functools.partial(_search_sklearn, algorithm) for name, algorithm in TREES.items()},
}
