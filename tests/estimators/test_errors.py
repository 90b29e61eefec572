"""Errors about data carry their location as fields."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest

import stnn
from stnn.core.errors import ArgumentTypeError, ArgumentValueError


def get_fields(error):
    return type(error), error.argument, error.row, error.column, error.cause, error.args


def test_fields_survive_pickling():
    with pytest.raises(ValueError, match="X has NaN") as caught:
        stnn.Index(pd.DataFrame({"a": [1.0, 2.0], "{b}": [1.0, np.nan]}))
    expected = ArgumentValueError, "X", 1, "{b}", "NaN", ("X has NaN at row 1, column '{b}'.",)
    assert get_fields(caught.value) == get_fields(pickle.loads(pickle.dumps(caught.value))) == expected


@pytest.mark.parametrize(("value", "error_type"), [(np.inf, ArgumentValueError), ({}, ArgumentTypeError)])
def test_estimators_name_the_queries_x_and_keep_the_location(value, error_type):
    model = stnn.NearestNeighbors(n_neighbors=1).fit([[0, 0]])
    with pytest.raises(error_type, match=r"^X has .* at row 0, column 1\.\n") as caught:
        model.kneighbors(np.array([[0, value]], object))
    assert (caught.value.argument, caught.value.row, caught.value.column) == ("X", 0, 1)


def test_plot_without_matplotlib_names_the_extra(monkeypatch):
    model = stnn.KNeighborsClassifierCV().fit([[0], [1], [5], [6]], [0, 0, 1, 1])
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"\[plot\]"):
        model.plot()
