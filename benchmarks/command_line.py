"""The command line as whole processes: help, the darwin job from Parquet to Parquet, and its memory."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.datasets import load_data
from benchmarks.report import ReportRow, format_duration, format_megabytes
from benchmarks.settings import Settings
from benchmarks.task import Data

_STNN = [sys.executable, "-m", "stnn"]
_K = 15
_HELP_SECONDS = 0.3
_MIN_SPEEDUP = 5
_MAX_MEMORY_RATIO = 1.1

# What a user would write instead of `stnn predict`, with one search for both the classes and their probabilities.
_SCRIPT = f"""
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

train, query = pd.read_parquet("train.parquet"), pd.read_parquet("query.parquet")
labels = train.pop("class")
model = make_pipeline(StandardScaler(), KNeighborsClassifier({_K})).fit(train, labels)
shares = model.predict_proba(query[train.columns])
result = pd.DataFrame(shares, columns=[f"probability_{{label}}" for label in model.classes_])
result.insert(0, "prediction", model.classes_[shares.argmax(axis=1)])
result.to_parquet("script.parquet")
"""

# A child's peak memory starts at the size of its parent, so a small intermediate process launches it.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024))
"""


class _Cost(NamedTuple):
    seconds: float
    peak_bytes: float


def _measure_fastest(runs: int, command: list[str], directory: Path, environment: dict[str, str]) -> _Cost:
    def measure_once() -> _Cost:
        launch = [sys.executable, "-c", _LAUNCHER, *command]
        process = subprocess.run(launch, cwd=directory, env=environment, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(process.stderr)
        return _Cost(*map(float, process.stdout.split()))

    return min(measure_once() for _ in range(runs))


def _write_tables(directory: Path, darwin: Path | None) -> None:
    problem = load_data(Data("darwin"), darwin)
    names = [f"x{column}" for column in range(problem.X.shape[1])]
    pd.DataFrame(problem.X, columns=names).assign(**{"class": problem.y}).to_parquet(directory / "train.parquet")
    pd.DataFrame(problem.Q, columns=names).to_parquet(directory / "query.parquet")
    # Parquet would dictionary-encode exact duplicates, which would make them easier to stream.
    many_queries = np.concatenate([problem.Q * (1 + copy / 1000) for copy in range(10)])
    pd.DataFrame(many_queries, columns=names).to_parquet(directory / "many.parquet")


def _build_predict_command(queries: str) -> list[str]:
    return [*_STNN, "predict", "train.parquet", queries, "--target", "class", "-k", str(_K), "-o", "stnn.parquet"]


def _compare_with_script(stnn_cost: _Cost, directory: Path, settings: Settings) -> ReportRow:
    row = ReportRow("command_line/darwin", format_duration(stnn_cost.seconds), f"{_MIN_SPEEDUP}x as fast", None)
    if "scikit-learn" not in settings.peers:
        return row
    script = _measure_fastest(2, [sys.executable, "-c", _SCRIPT], directory, settings.build_environment("scikit-learn"))
    actual, expected = (pd.read_parquet(directory / name) for name in ("stnn.parquet", "script.parquet"))
    mismatch_count = int((actual["prediction"] != expected["prediction"]).sum())
    script_cost = f"{format_duration(script.seconds)}, {format_megabytes(script.peak_bytes)}"
    reference = f"script {script_cost}; {mismatch_count} predictions differ"
    ratio = script.seconds / stnn_cost.seconds
    return row._replace(met=ratio >= _MIN_SPEEDUP, reference=reference, ratio=ratio)


def rows(settings: Settings) -> Iterator[ReportRow]:
    environment = settings.build_environment()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        seconds = _measure_fastest(5, [*_STNN, "--help"], directory, environment).seconds
        yield ReportRow(
            "command_line/help", format_duration(seconds), f"under {_HELP_SECONDS} s", seconds < _HELP_SECONDS
        )

        _write_tables(directory, settings.darwin)
        # The first run may compile.
        baseline = _measure_fastest(3, _build_predict_command("query.parquet"), directory, environment)
        yield _compare_with_script(baseline, directory, settings)

        large = _measure_fastest(1, _build_predict_command("many.parquet"), directory, environment)
        ratio = large.peak_bytes / baseline.peak_bytes
        yield ReportRow(
            "command_line/memory at 10x the queries",
            format_megabytes(large.peak_bytes),
            f"at most {_MAX_MEMORY_RATIO}x",
            ratio <= _MAX_MEMORY_RATIO,
            f"the usual queries {format_megabytes(baseline.peak_bytes)}",
            ratio,
        )
