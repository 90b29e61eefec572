"""The classes keep scikit-learn's protocol, signatures and tags."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn import neighbors
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import stnn
from stnn import estimators

CLASSES = [name for name in estimators.__all__ if name[0].isupper()]
SHARED = [name for name in estimators.__all__ if hasattr(neighbors, name)]
MODELS = [getattr(stnn, name)() for name in CLASSES] + [stnn.LocalOutlierFactor(novelty=True)]
NOT_EQUIVALENT = (stnn.KNeighborsClassifier, stnn.KNeighborsRegressor, stnn.RadiusNeighborsClassifier)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def get_expected_failures(model):
    # A row of weight 2 counts as one of the k neighbors; two copies count as two. And those checks' radii are empty.
    names = ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"]
    return dict.fromkeys(names, "a weight is not a number of copies") if type(model) in NOT_EQUIVALENT else {}


@parametrize_with_checks(MODELS, expected_failed_checks=get_expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_feature_names_are_recorded_and_checked(model):
    check_dataframe_column_names_consistency(type(model).__name__, model)


def assert_extends(ours, theirs):
    """Every call that `theirs` accepts means the same to `ours`."""
    ours, theirs = (inspect.signature(function).parameters for function in (ours, theirs))
    positional = [name for name, each in theirs.items() if each.kind == each.POSITIONAL_OR_KEYWORD]
    assert list(ours)[: len(positional)] == positional
    for name, expected in theirs.items():
        if expected.kind != expected.VAR_KEYWORD:
            assert (ours[name].kind, ours[name].default) == (expected.kind, expected.default), name
    for name in ours.keys() - theirs.keys() - {"sample_weight"}:
        assert ours[name].kind in (inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.VAR_KEYWORD), name


@pytest.mark.parametrize("name", SHARED)
def test_signatures_extend_scikit_learns(name):
    ours, theirs = getattr(stnn, name), getattr(neighbors, name)
    assert_extends(ours, theirs)
    if inspect.isclass(theirs):
        for method, function in inspect.getmembers(theirs, inspect.isfunction):
            if not method.startswith("_") and not method.endswith("_request"):
                assert_extends(getattr(ours, method), function)


@pytest.mark.parametrize("metric", ["minkowski", "precomputed"])
@pytest.mark.parametrize("name", [name for name in SHARED if name in CLASSES])
def test_tags_and_fitted_attributes_are_scikit_learns(name, metric):
    X, y = np.random.default_rng(0).random((30, 30)), np.arange(30) % 3
    ours, theirs = (getattr(module, name)(metric=metric, p=3).fit(X, y) for module in (stnn, neighbors))
    assert get_tags(ours) == get_tags(theirs)
    for attribute, expected in vars(theirs).items():
        if attribute.endswith("_") and not attribute.startswith("_") and metric != "precomputed":
            assert getattr(ours, attribute) == pytest.approx(expected), attribute
    assert not hasattr(ours, "index_")  # scanpy would take it for a pynndescent index


@pytest.mark.parametrize("name", CLASSES)
def test_classes_are_instances_of_scikit_learns_and_override_their_searches(name):
    ours, theirs = getattr(stnn, name), getattr(neighbors, name.removesuffix("CV"))
    assert all(isinstance(ours(), base) for base in theirs.__mro__)
    inherited = [
        method
        for method, function in inspect.getmembers(ours, inspect.isfunction)
        if not method.startswith("_") and function.__module__.startswith("sklearn.neighbors")
    ]
    assert not inherited


def test_a_pickled_model_predicts_the_same():
    X = np.random.default_rng(0).random((50, 3))
    model = stnn.KNeighborsRegressorCV().fit(X, X[:, 0], np.arange(50) % 3, groups=np.arange(50) // 2)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_voting_and_the_curve_load_without_scikit_learn():
    code = "import sys, stnn.prediction.curve; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
