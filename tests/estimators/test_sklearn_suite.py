"""Runs scikit-learn's installed neighbors tests against our classes: `python -m tests.estimators.test_sklearn_suite`.

Each test either passes or fails for a difference that docs/migration.md lists. Further arguments go to pytest.
"""

import inspect
import os
import re
import subprocess
import sys

import pytest
from sklearn import neighbors

import stnn
from stnn import estimators
from stnn.estimators.queries import KNeighborsMixin

MODULES = ["test_neighbors", "test_graph", "test_lof", "test_neighbors_pipeline"]

# The row of the migration page, and patterns for the names of the tests that it fails.
DIFFERENCES = {
    "Ties at the k-th distance": ["test_lof_values"],
    "Radius order": ["test_k_and_radius_neighbors_(duplicates|train_is_not_query)"],
    "Result types": ["test_lof_input_dtype_preservation.*float32"],
    "NaN": ["test_nan_euclidean_support", ".*nan_euclidean]"],
    "Mahalanobis": ["test_(kneighbors|radius_neighbors)_brute_backend.*mahalanobis"],
    "Private attributes": ["test_auto_algorithm.*_tree"],
    "Fewer refusals": [
        "test_neighbors_minkowski_semimetric_algo_error",
        "test_neighbors_metrics.*(haversine|mahalanobis|minkowski|seuclidean)",
        "test_precomputed_sparse_invalid",
        "test_predict_sparse_ball_kd_tree",
        "test_radius_neighbors_sort_results.*euclidean",
    ],
    "Fewer warnings": ["test_neighbors_minkowski_semimetric_algo_warn", "test_radius_neighbors_classifier_outlier_lab"],
    "Earlier refusals": ["test_neighbors_validate_parameters"],
    "Messages": ["test_novelty_errors"],
}


class Adapter:
    """Makes the tests ignore message text and private names."""

    @pytest.fixture(autouse=True)
    def adapt(self, monkeypatch, request):
        raises, warns = pytest.raises, pytest.warns
        monkeypatch.setattr(pytest, "raises", lambda kind, match=None: raises(kind))
        monkeypatch.setattr(pytest, "warns", lambda kind, match=None: warns(kind))
        monkeypatch.setattr(request.module, "KNeighborsMixin", KNeighborsMixin, raising=False)
        predict = inspect.unwrap(vars(stnn.LocalOutlierFactor)["predict"])
        monkeypatch.setattr(stnn.LocalOutlierFactor, "_predict", predict, raising=False)

    def pytest_collection_modifyitems(self, items):
        for item in items:
            for difference, patterns in DIFFERENCES.items():
                if any(re.match(pattern, item.name) for pattern in patterns):
                    item.add_marker(pytest.mark.xfail(reason=difference, strict=True))


def main():
    os.environ.setdefault("SKLEARN_RUN_FLOAT32_TESTS", "1")
    # Our classes inherit from scikit-learn's, so all are loaded before any is replaced.
    replacements = {name: getattr(stnn, name) for name in estimators.__all__}
    vars(neighbors).update({name: value for name, value in replacements.items() if hasattr(neighbors, name)})
    modules = [f"sklearn.neighbors.tests.{module}" for module in MODULES]
    return pytest.main(["-q", "-p", "no:cacheprovider", "--pyargs", *modules, *sys.argv[1:]], [Adapter()])


@pytest.mark.ecosystem
def test_scikit_learns_neighbors_tests_pass(pytestconfig):
    # `main` replaces scikit-learn's classes, so it needs its own process.
    command = [sys.executable, "-m", "tests.estimators.test_sklearn_suite"]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True)


if __name__ == "__main__":
    sys.exit(main())
