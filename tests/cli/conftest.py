import csv
import io
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from stnn.cli.main import commands


class CommandResult(NamedTuple):
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out, newline="")))

    def column(self, name, kind=str):
        return [kind(row[name]) for row in self.rows]


class Shell:
    """Runs `stnn` in this process, in an empty directory."""

    def _invoke(self, line, extra_arguments):
        return CliRunner().invoke(commands, [*line.split(), *map(str, extra_arguments)], catch_exceptions=False)

    def __call__(self, line, *extra_arguments):
        result = self._invoke(line, extra_arguments)
        assert result.exit_code == 0, result.stderr
        assert len(result.stderr.splitlines()) == 3
        return CommandResult(result.stdout, result.stderr)

    def fails(self, line, *extra_arguments):
        result = self._invoke(line, extra_arguments)
        assert result.exit_code != 0
        assert len(result.stderr.splitlines()) == 1
        assert "STNN_TRACEBACK" not in result.stderr
        return result.stderr


@pytest.fixture
def stnn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell()


@pytest.fixture
def tables(stnn):
    """train.csv and query.csv: an ID, three measurements of different scales, a site and a class."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(80, 3)) * [1, 30, 1000] + [0, 5, 1e6], columns=["a", "b", "c"])
    frame.insert(0, "patient", [f"{number:03}" for number in range(80)])
    frame["site"] = rng.choice(["north", "south", "west"], 80)
    frame["class"] = np.where(frame.a + rng.normal(size=80) / 2 > 0, "ill", "well")
    train, query = frame[:60], frame[60:].reset_index(drop=True)
    train.to_csv("train.csv", index=False)
    query.to_csv("query.csv", index=False)
    return train, query
