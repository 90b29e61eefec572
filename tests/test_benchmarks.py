import numpy as np
import pytest

from benchmarks import report, sweep
from benchmarks.cases import get_all_cases
from benchmarks.datasets import make_problem
from benchmarks.generators import DENSE, SPARSE
from benchmarks.runner import BenchmarkRunner, LibraryError
from benchmarks.settings import Settings
from benchmarks.targets import BaselineTarget, SpeedupTarget, TimeRatioTarget, run_case
from benchmarks.task import Data, Task
from benchmarks.timing import Timing
from benchmarks.verification import compute_distances, compute_error_rates

SMALL = Task(Data("normal", 300, 10, 4), k=3)


class FakeRunner:
    """A BenchmarkRunner with fixed timings for stnn and one peer."""

    settings, peers = Settings(1, avx2=True), ("faiss",)

    def __init__(self, stnn_seconds, peer_seconds, error_rate=0.0):
        self.timings = [
            Timing("stnn", "stnn", stnn_seconds, 0, error_rate=error_rate),
            Timing("faiss", "faiss", peer_seconds, 0),
        ]

    def run_comparison(self, task, peers=()):
        return self.timings[: 1 + len(peers)] if task == SMALL else self.timings[1:]


@pytest.mark.parametrize("radius", [False, True])
def test_verification_detects_each_type_of_error(radius):
    task = SMALL._replace(radius=radius, k=30)
    problem = make_problem(task)
    all_distances = np.linalg.norm(problem.Q[:, None].astype(float) - problem.X, axis=2)
    counts = (all_distances <= problem.radius).sum(axis=1) if radius else [task.k] * len(all_distances)
    expected = [np.argsort(row)[:count] for row, count in zip(all_distances, counts, strict=True)]
    largest_query = int(np.argmax(counts))

    def replace_result(rows):
        return [rows if query == largest_query else item for query, item in enumerate(expected)]

    kept = expected[largest_query][:-1]
    results = {
        "correct": expected,
        "any order": [rows[::-1] for rows in expected],
        "too few": replace_result(kept),
        "a far row": replace_result(np.append(kept, all_distances[largest_query].argmax())),
        "a duplicate": replace_result(np.append(kept, kept[0])),
        "no row": replace_result(np.append(kept, -1)),
    }
    assert list(compute_error_rates(task, problem, results).values()) == [0, 0, 0.1, 0.1, 0.1, 0.1]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "jaccard"])
def test_verification_sparse_distances_match_dense(metric):
    task = Task(Data("phrases", 40, 5, 60), metric=metric)
    X, Q, *_ = make_problem(task)
    np.testing.assert_allclose(
        compute_distances(task, Q, X), compute_distances(task, Q.toarray(), X.toarray()), atol=1e-14
    )


@pytest.mark.parametrize(
    ("target", "runner", "met"),
    [
        (SpeedupTarget(SMALL, 2), FakeRunner(1, 2.1), True),
        (SpeedupTarget(SMALL, 2), FakeRunner(1, 1.9), False),
        (SpeedupTarget(SMALL, 2), FakeRunner(1, 9, error_rate=0.01), False),
        (SpeedupTarget(SMALL, None, with_vnni=10), FakeRunner(1, 20), None),
        (BaselineTarget(SMALL), FakeRunner(0.0101, 0.01), True),
        (BaselineTarget(SMALL), FakeRunner(0.0103, 0.01), False),
        (BaselineTarget(SMALL), FakeRunner(0.02, 0.03), False),
        (TimeRatioTarget(SMALL, 1.25, {"other": SMALL._replace(k=1)}), FakeRunner(1.2, 1), True),
        (TimeRatioTarget(SMALL, 1.25, {"other": SMALL._replace(k=1)}), FakeRunner(1.3, 1), False),
    ],
)
def test_target_evaluation(target, runner, met):
    assert run_case("case", target, runner).met is met


@pytest.mark.parametrize("name", [*DENSE, *SPARSE])
def test_generated_data_has_requested_shape_and_dtype(name):
    for dtype in ["float32"] if name in SPARSE else ["float16", "int8", "bool"]:
        X, Q, *_ = make_problem(Task(Data(name, 200, 7, 30), dtype=dtype))
        assert (X.shape, Q.shape, X.dtype, Q.dtype) == ((200, 30), (7, 30), dtype, dtype)
        assert -np.inf < X.min() < X.max() < np.inf


def test_sweep_task_determined_by_name():
    tasks = [sweep.task_named(f"3:{number}") for number in range(40)]
    assert len(set(tasks)) == 40
    assert sweep.task_named("3:17") == tasks[17]


def test_comparison_is_verified_and_reported(tmp_path):
    settings = Settings(1, peers=("scipy",), time_limit=0.05)
    with BenchmarkRunner(settings) as runner:
        row = run_case("small", SpeedupTarget(SMALL._replace(data=SMALL.data._replace(queries=0)), 2), runner)
        assert run_case("darwin", get_all_cases(settings)["dense/darwin"], runner).reference == "needs --darwin"
        with pytest.raises(LibraryError, match="ValueError"):
            runner.call("scipy", int, "text")
    assert [(timing.library, timing.error_rate) for timing in row.timings] == [("stnn", 0), ("scipy", 0)]
    report.write_markdown(tmp_path / "table.md", ["a machine"], [row])
    assert "stnn 0%, scipy 0%" in (tmp_path / "table.md").read_text()
