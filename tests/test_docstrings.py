"""Every public name has a numpydoc docstring, and its examples print what they show."""

import doctest
import inspect

import numpy as np
import pytest

import stnn
import stnn.dask

PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in (stnn, stnn.dask, stnn.stnnfr)
    for name in module.__all__
    if callable(value := getattr(module, name))
}


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_has_every_parameter_and_a_working_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docstring = inspect.getdoc(PUBLIC[name])
    parameters = docstring.partition("Parameters\n----------\n")[2].partition("\n---")[0]
    assert [each for each in inspect.signature(PUBLIC[name]).parameters if each not in parameters] == []
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(PUBLIC[name], name, extraglobs={"np": np, "stnn": stnn}):
        runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0
