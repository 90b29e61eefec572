"""Invalid input is rejected with its cause, and cuML's arguments are accepted."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KDTree

import stnn

X, Y = np.random.default_rng(0).random((30, 2)), np.arange(30) % 3
ONE_INVALID = np.arange(30) == 4


def replace_cell(value, dtype=object):
    rows = np.ones((30, 2), dtype)
    rows[4, 1] = value
    return rows


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (replace_cell(np.nan, float), "NaN"),
        (replace_cell(np.inf, np.float32), "infinity"),
        (replace_cell(2**53 + 1, np.int64), "integer"),
        (replace_cell(2**53 + 1).tolist(), "integer"),
        (replace_cell(10**400), "integer"),
        (replace_cell("1.5"), "text"),
        (replace_cell(None), "missing"),
        (replace_cell(1j, complex), "complex"),
        (np.ma.masked_equal(replace_cell(7, float), 7), "masked"),
        (sparse.csr_array(replace_cell(np.nan, float)), "NaN"),
    ],
)
def test_values_are_never_cast_silently(rows, cause):
    message = rf"^X has .*{cause}.* at row 4, column 1"
    with pytest.raises(ValueError, match=message):
        stnn.KNeighborsClassifier().fit(rows, Y)
    with pytest.raises(ValueError, match=message):
        stnn.KNeighborsClassifier().fit(X, Y).predict(rows)
    with pytest.raises(ValueError, match=message):
        stnn.LocalOutlierFactor(novelty=True).fit(X).score_samples(rows)


def test_queries_are_not_cast_down_to_the_training_rows():
    model = stnn.NearestNeighbors(n_neighbors=1).fit(np.float32([[1], [2]]))
    assert model.kneighbors([[1.5 + 1e-12]])[1] == 1


@pytest.mark.parametrize("kind", [stnn.KNeighborsClassifier, stnn.KNeighborsRegressor])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((Y[1:],), "inconsistent"),
        ((np.where(ONE_INVALID, np.nan, Y),), "NaN at row 4"),
        ((np.ma.array(Y, mask=ONE_INVALID),), "masked value at row 4"),
        ((pd.Series(list("abc") * 10).mask(ONE_INVALID),), "missing|text"),
        (([*"abc" * 9, "a", "b", np.nan],), "missing|text"),
        ((Y, np.where(ONE_INVALID, -1, 1)), "negative value at row 4"),
        ((Y, np.where(ONE_INVALID, np.inf, 1)), "infinity at row 4"),
        ((Y, ["1"] * 30), "text"),
    ],
)
def test_invalid_targets_and_weights_leave_the_model_unfitted(kind, arguments, cause):
    model = kind().fit(X[:10], Y[:10])
    with pytest.raises(ValueError, match=cause):
        model.fit(X, *arguments)
    with pytest.raises(NotFittedError):
        model.predict(X)


NUMBERS, TEXTS = [1, 2, None, 2], ["a", "b", None, "b"]
WITH_NULL = {
    "Arrow integers": pa.array(NUMBERS),
    "Arrow booleans": pa.array([True, False, None, True]),
    "Arrow dictionary": pa.chunked_array([pa.array(NUMBERS).dictionary_encode()]),
    "Arrow text dictionary": pa.chunked_array([pa.array(TEXTS).dictionary_encode()]),
    "Arrow null in the dictionary": pa.DictionaryArray.from_arrays([0, 1, 2, 1], [1, 2, None]),
    "Arrow table": pa.table({"y": pa.array(NUMBERS).dictionary_encode()}),
    "Arrow scalars": list(pa.array(NUMBERS)),
    "pandas nullable": pd.Series(NUMBERS, dtype="Int64"),
    "pandas boolean": pd.Series([True, False, None, True], dtype="boolean"),
    "pandas text": pd.Series(TEXTS, dtype="string"),
    "pandas categories": pd.Categorical(TEXTS),
    "pandas Arrow dictionary": pd.Series(pd.arrays.ArrowExtensionArray(pa.array(NUMBERS).dictionary_encode())),
    "pandas frame": pd.DataFrame({"y": pd.Categorical(NUMBERS)}),
    "pandas dates": pd.to_datetime(pd.Series(NUMBERS), unit="D"),
    "Polars integers": pl.Series(NUMBERS),
    "Polars enum": pl.Series(TEXTS, dtype=pl.Enum(["a", "b"])),
    "Polars frame": pl.DataFrame({"y": pl.Series(TEXTS, dtype=pl.Categorical)}),
    "NumPy text": np.array(TEXTS, np.dtypes.StringDType(na_object=None)),
    "NaN among objects": np.array([1, 2, np.nan, 2], object),
    "masked among text": ["a", "b", np.ma.masked, "b"],
}


@pytest.mark.parametrize("kind", [stnn.KNeighborsClassifier, stnn.KNeighborsRegressor])
@pytest.mark.parametrize("values", WITH_NULL.values(), ids=WITH_NULL)
def test_missing_targets_and_weights_are_never_coerced(kind, values):
    model = kind(1).fit(X[:4], Y[:4])
    for method in (model.score, model.fit):
        with pytest.raises(ValueError, match=r"^y .*(missing value|NaN) at row 2"):
            method(X[:4], values)
        with pytest.raises(ValueError, match=r"^sample_weight .*(missing value|NaN) at row 2"):
            method(X[:4], Y[:4], values)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (stnn.KNeighborsClassifier(0), "n_neighbors"),
        (stnn.KNeighborsClassifier(2.0), "n_neighbors"),
        (stnn.KNeighborsClassifier(weights="near"), "weights"),
        (stnn.KNeighborsClassifier(algorithm="octree"), "algorithm"),
        (stnn.KNeighborsClassifier(algo_params={"nlists": 4}), "nlists"),
        (stnn.KNeighborsClassifier(output_type="list"), "output_type"),
        (stnn.KNeighborsClassifier(p=0), "p must"),
        (stnn.KNeighborsClassifier(n_jobs=0), "n_jobs"),
        (stnn.RadiusNeighborsRegressor(-1), "radius"),
        (stnn.KNeighborsTransformer(mode="both"), "mode"),
        (stnn.LocalOutlierFactor(contamination=0.7), "contamination"),
        (stnn.LocalOutlierFactor(metric="inner_product"), "inner_product"),
        (stnn.RadiusNeighborsRegressor(weights="distance", metric="inner_product"), "inner_product"),
        (stnn.KNeighborsRegressorCV(metric="inner_product"), "inner_product"),
        (stnn.KNeighborsRegressorCV([]), "at least one"),
        (stnn.KNeighborsRegressorCV(scoring=["r2"]), "scoring"),
    ],
)
def test_invalid_parameters_are_rejected_by_fit(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(X, Y)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": lambda distances: distances[:, :1]}, "same shape"),
        ({"weights": lambda distances: distances * np.nan}, "NaN"),
        ({"weights": lambda distances: -distances}, "negative"),
        ({"weights": np.zeros_like}, "zero weights"),
        ({"weights": "distance", "metric": lambda a, b: -a @ b}, "negative"),
    ],
)
def test_unusable_weights_are_rejected_by_predict(options, cause):
    with pytest.raises(ValueError, match=cause):
        stnn.KNeighborsClassifier(**options).fit(X, Y).predict(X)


def test_a_misspelled_query_option_is_rejected():
    with pytest.raises(TypeError, match="max_dist"):
        stnn.NearestNeighbors().fit(X).kneighbors(X, max_dist=1)


def test_later_edits_do_not_change_a_fitted_model():
    rows, targets, weights = X.copy(), X[:, 0].copy(), np.ones(30)
    model = stnn.KNeighborsRegressor().fit(rows, targets, weights)
    expected = model.predict(X)
    rows[:], targets[:], weights[:15] = 0, 0, 9
    assert_array_equal(model.predict(X), expected)


def test_fit_takes_the_rows_of_a_tree_or_of_a_fitted_model():
    model = stnn.NearestNeighbors().fit(X)
    for source in (model, KDTree(X)):
        assert_array_equal(stnn.NearestNeighbors().fit(source).kneighbors(), model.kneighbors())


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree", "rbc", "ivfflat", "ivfpq"])
def test_other_libraries_algorithms_and_arguments_give_the_exact_result(algorithm):
    model = stnn.NearestNeighbors(algorithm=algorithm, algo_params={"nlist": 4, "nprobe": 1}, output_type="numpy")
    result = model.fit(X, convert_dtype=True).kneighbors(X, two_pass_precision=True, convert_dtype=False)
    assert_array_equal(result, stnn.search(X, X, 5))


def test_output_type_chooses_the_container():
    frame = pd.DataFrame(X, index=np.arange(30) + 100, columns=["a", "b"])
    model = stnn.KNeighborsClassifier().fit(frame, Y)
    expected = model.predict(frame)
    assert type(expected) is np.ndarray
    for output_type in ("input", "pandas"):
        model.set_params(output_type=output_type)
        pd.testing.assert_series_equal(model.predict(frame), pd.Series(expected, frame.index))
        assert model.kneighbors(frame)[0].index.equals(frame.index)
    polars = pl.DataFrame(X, ["a", "b"])
    assert isinstance(model.set_params(output_type="input").predict_proba(polars), pl.DataFrame)
    assert model.predict(polars).to_list() == expected.tolist()


@pytest.mark.parametrize("verbose", [False, True])
def test_verbose_shows_progress(verbose, capsys):
    stnn.KNeighborsRegressor(verbose=verbose).fit(X, Y).predict(X)
    assert ("30/30" in capsys.readouterr().err) == verbose
