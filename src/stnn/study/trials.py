"""Measuring one run, and the log of results from which a study resumes."""

import csv
import io
import math
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba.core import event

from stnn.core.results import Array
from stnn.index import Index
from stnn.study.grid import Run
from stnn.study.measure import measure_call, wait_until_idle
from stnn.study.methods import INDEX_OPTIONS, METHODS
from stnn.study.samples import Split


class TrialResult(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: float
    checksum: float  # of the neighbor indices, so that methods can be compared without storing them
    iterations: float = math.nan
    inside: float = math.nan  # k'/n
    scanned: float = math.nan  # the fraction of STNNfr's searches that fell back from the tree to a scan
    accuracy: float = math.nan


Trials = dict[Run, TrialResult]
_COLUMNS = ["machine", *Run._fields, *TrialResult._fields]


def _compute_accuracy(split: Split, indices: Array) -> float:
    classes, codes = np.unique(split.y, return_inverse=True)
    votes = (codes[indices][:, :, None] == np.arange(len(classes))).sum(axis=1)
    return float(np.mean(classes[votes.argmax(axis=1)] == split.query_y))


def run_trial(run: Run, split: Split, threads: int) -> TrialResult:
    X, Q = split.X, split.Q[: run.m]
    compiled = True
    while compiled:  # Repeat a run that compiled or loaded a kernel.
        wait_until_idle()
        with event.install_recorder("numba:compiler_lock") as compiler:
            (_, indices), cost = measure_call(lambda: METHODS[run.method](X, Q, run.k, threads))
        compiled = bool(compiler.buffer)
    result = TrialResult(*cost, zlib.crc32(np.ascontiguousarray(indices, np.int64).data))
    if split.y.size:
        result = result._replace(accuracy=_compute_accuracy(split, indices))
    if run.method in INDEX_OPTIONS:
        # Collecting statistics costs time, so it takes a separate search.
        index = Index(X, n_jobs=threads, **INDEX_OPTIONS[run.method])
        explanation = index.explain(Q, run.k)
        result = result._replace(inside=explanation.collected / run.n)
        if "iterations" in explanation.details:
            iterations = explanation.details["iterations"]
            result = result._replace(
                iterations=iterations, scanned=explanation.details.get("passed_to_a_scan", 0) / iterations
            )
    return result


class ResultLog:
    """A CSV file with one line per finished run. Only the runs of the same machine and release are loaded."""

    def __init__(self, path: Path, machine: str) -> None:
        self._path, self._machine = path, machine
        self.trials: Trials = {}
        contents = path.read_bytes() if path.exists() else b""
        if not contents:
            self._append(_COLUMNS)
            return
        complete_lines = contents[: contents.rfind(b"\n") + 1]
        try:
            header, *records = csv.reader(io.StringIO(complete_lines.decode()))
            if header != _COLUMNS:
                raise ValueError("unexpected header")
            for record_machine, data, n, p, draw, m, k, method, *measured in records:
                if record_machine == machine:
                    run = Run(data, int(n), int(p), int(draw), int(m), int(k), method)
                    self.trials[run] = TrialResult._make(map(float, measured))
        except (ValueError, TypeError, csv.Error) as error:
            raise ValueError(f"{path} is not a study result log ({error}). Choose another output directory.") from error
        if complete_lines != contents:  # An interrupted write left a partial line.
            with path.open("r+b") as file:
                file.truncate(len(complete_lines))

    def _append(self, values: list[object] | list[str]) -> None:
        with self._path.open("a", newline="", encoding="utf-8") as file:
            csv.writer(file).writerow(values)

    def add(self, run: Run, result: TrialResult) -> None:
        self._append([self._machine, *run, *result])
        self.trials[run] = result
