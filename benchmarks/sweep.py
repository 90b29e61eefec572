"""Find slow cases: time random tasks against the fastest peer, and list them worst first."""

import argparse
import itertools
import math
import secrets
import time
from collections.abc import Iterator

import numpy as np

from benchmarks import report
from benchmarks.generators import DENSE, SPARSE
from benchmarks.runner import BenchmarkRunner
from benchmarks.settings import add_options, read_settings
from benchmarks.targets import BaselineTarget, run_case
from benchmarks.task import Data, Task

_DTYPES = ("float32",) * 5 + ("float64",) * 4 + ("float16", "uint8", "int8", "int16", "int32", "int64", "bool")
_DENSE_METRICS = ("euclidean",) * 7 + ("cosine", "cosine", "manhattan", "chebyshev")
_SPARSE_METRICS = ("cosine",) * 3 + ("euclidean", "manhattan")
_INTERFACES = ("search",) * 3 + ("Index",) * 2 + ("NearestNeighbors", "KNeighborsClassifier", "KNeighborsRegressor")
_FEW_QUERIES = 100  # below this, both sides are timed on a built index

# Limits that keep a task to a few seconds.
_MAX_VALUES = 30_000_000
_MAX_RESULTS = 10_000_000
_MAX_PRODUCTS = 4e10
_MAX_SPARSE_PAIRS = 1e9


def _draw_log_uniform(rng: np.random.Generator, low: int, high: int) -> int:
    """An integer whose logarithm is uniform."""
    return int(math.exp(rng.uniform(math.log(low), math.log(high + 1))))


def _is_affordable(task: Task) -> bool:
    data = task.data
    if data.queries * task.k > _MAX_RESULTS:
        return False
    if data.name in SPARSE:
        return data.rows + data.queries <= 300_000 and data.rows * data.queries <= _MAX_SPARSE_PAIRS
    if (data.rows + data.queries) * data.width > _MAX_VALUES:
        return False
    trees_prune = data.width <= 4 and task.metric != "cosine" and not data.name.endswith(("_queries", "binary"))
    trees_prune &= task.dtype != "bool"
    return trees_prune or data.rows * data.queries * (data.width + 16) <= _MAX_PRODUCTS


def _draw_task(rng: np.random.Generator) -> Task:
    def pick(*choices: str) -> str:
        return choices[rng.integers(len(choices))]

    is_sparse = rng.random() < 0.15
    rows, queries = _draw_log_uniform(rng, 100, 5_000_000), _draw_log_uniform(rng, 1, 1_000_000)
    width = _draw_log_uniform(rng, 100, 1_000_000) if is_sparse else _draw_log_uniform(rng, 1, 4096)
    radius, through = bool(rng.random() < 0.2), pick(*_INTERFACES)
    return Task(
        Data(pick(*(SPARSE if is_sparse else DENSE)), rows, queries, width, int(rng.integers(1 << 30))),
        k=_draw_log_uniform(rng, 1, rows // 2 if rng.random() < 0.3 else 50),
        radius=radius,
        metric=pick(*(_SPARSE_METRICS if is_sparse else _DENSE_METRICS)),
        dtype=pick("float32", "float64") if is_sparse else pick(*_DTYPES),
        order="C" if is_sparse else pick("C", "C", "C", "F", "strided"),
        interface=through.replace("KNeighbors", "RadiusNeighbors") if radius else through,
        built=queries < _FEW_QUERIES,
    )


def task_named(name: str) -> Task:
    """The task called SEED:NUMBER."""
    rng = np.random.default_rng([int(part) for part in name.split(":")])
    return next(task for task in map(_draw_task, itertools.repeat(rng)) if _is_affordable(task))


def _describe(name: str, task: Task) -> str:
    data, size = task.data, f"radius~{task.k}" if task.radius else f"k={task.k}"
    shape = f"n={data.rows} m={data.queries} p={data.width} {size}"
    words = (name, data.name, shape, task.metric, task.dtype, task.order, task.interface, "built" * task.built)
    return f"{' '.join(words):104}"


def _iter_task_names(seed: int, seconds: float) -> Iterator[str]:
    deadline = time.monotonic() + seconds
    for number in itertools.count():
        yield f"{seed}:{number}"
        if time.monotonic() > deadline:
            return


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="SEED:NUMBER", help="run these tasks of an earlier sweep again")
    add("--seed", type=int, default=secrets.randbelow(10_000), help="default: a fresh one")
    add("--seconds", type=float, default=300, help="start no task after this long (default: %(default)s)")
    add("--only", default="", metavar="TEXT", help="skip the tasks whose description lacks this")
    add_options(parser, time_limit=2.0)
    options = parser.parse_intermixed_args(arguments)
    rows = []
    with BenchmarkRunner(read_settings(options)) as runner:
        heading = report.describe_machine(runner)
        print(*heading, "", sep="\n", flush=True)
        for name in options.names or _iter_task_names(options.seed, options.seconds):
            task = task_named(name)
            if options.only in (description := _describe(name, task)):
                rows.append(run_case(description, BaselineTarget(task), runner))
                report.print_row(rows[-1], details=bool(options.names))
    rows.sort(key=lambda row: (row.met is not False, row.ratio or 0))
    print("\nMisses first, then by the ratio to the fastest peer:")
    for row in rows:
        report.print_row(row, details=row.met is False)
    print(f"\n{sum(row.met is False for row in rows)} of {len(rows)} tasks miss the floor.")
    if options.markdown:
        report.write_markdown(options.markdown, heading, rows)


if __name__ == "__main__":
    main()
