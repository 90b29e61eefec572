"""The table of cases. A task is fit plus search at k = 10 on float32, unless it says otherwise."""

from collections.abc import Iterator

from benchmarks.lifecycle import MAKE_SPARSE, AddTimeTarget, IndexMemoryTarget, StartupTarget, StartupTimer
from benchmarks.settings import Settings
from benchmarks.targets import (
    BaselineTarget,
    MemoryRatioTarget,
    SpeedupTarget,
    Target,
    TimeLimitTarget,
    TimeRatioTarget,
)
from benchmarks.task import Data, Task

Cases = Iterator[tuple[str, Target]]

DARWIN = Task(Data("darwin"), k=15)
FASHION = Task(Data("fashion"))
SIFT = Task(Data("sift"))
NORMAL = Task(Data("normal", 200_000, width=128))
MINILM = Task(Data("minilm", queries=5000))
HEADLINE = {"darwin": DARWIN, "fashion": FASHION, "sift": SIFT, "normal": NORMAL}
SPARSE = {name: Task(Data(name), metric="cosine") for name in ("wordnet", "orgnames", "placenames")}
LOW_DIMENSIONAL = {
    "cities": Task(Data("cities", queries=100_000), dtype="float64"),
    "diamonds": Task(Data("diamonds", queries=20_000), dtype="float64"),
    "million": Task(Data("uniform", 1_000_000, 200_000, 3), dtype="float64"),
}
TREES = ("scipy", "pykdtree", "napf")
ESTIMATORS = (
    "NearestNeighbors",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "LocalOutlierFactor",
)


def _with_queries(task: Task, queries: int) -> Task:
    return task._replace(data=task.data._replace(queries=queries))


def _dense_cases(settings: Settings) -> Cases:
    for name, task in HEADLINE.items():
        yield f"dense/{name}", SpeedupTarget(task, 2, with_vnni=5)
        if task is not NORMAL:
            yield f"peak/{name}", SpeedupTarget(task, None, with_vnni=10)
        yield f"float64/{name}", TimeRatioTarget(task._replace(dtype="float64"), 1.25, {"float32": task})
        for interface in ("Index", "NearestNeighbors"):
            yield (
                f"interface/{name}/{interface}",
                TimeRatioTarget(task._replace(interface=interface), 1.25, {"search": task}),
            )
        if settings.script:
            yield f"script/{name}", SpeedupTarget(task, 1 / 1.1, peers=("script",))
    yield "memory/index/sift", IndexMemoryTarget(SIFT)
    yield "memory/index/minilm", IndexMemoryTarget(MINILM)
    one_query = _with_queries(SIFT, 100)._replace(built=True, one_query_per_call=True)
    yield "one-query/sift", SpeedupTarget(one_query, 3, peers=("faiss",))
    for name, task in {"fashion": FASHION, "sift": SIFT}.items():
        yield f"peak/all-of-{name}", SpeedupTarget(_with_queries(task, 0)._replace(k=15), None, with_vnni=15)
    yield "peak/minilm", SpeedupTarget(MINILM, 2, with_vnni=4)
    yield "peak/k=100", SpeedupTarget(Task(Data("normal", 100_000, 5000, 128), k=100), 2, with_vnni=4)
    yield "peak/tight-clusters", SpeedupTarget(Task(Data("tight_clusters", 108_000, 2000, 64)), 2, with_vnni=4)


def _tree_cases(settings: Settings) -> Cases:
    for name, task in LOW_DIMENSIONAL.items():
        task = task._replace(algorithm="kd_tree")
        for k in (1, 10):
            yield f"tree/{name}/k={k}", SpeedupTarget(task._replace(k=k), 2, peers=TREES)
        yield f"tree/{name}/radius", SpeedupTarget(task._replace(radius=True, k=20), 2, peers=("scipy",))
    one_query = Task(
        Data("cities", queries=1000), dtype="float64", algorithm="kd_tree", built=True, one_query_per_call=True
    )
    yield "one-query/tree", SpeedupTarget(one_query, 1, peers=("scipy",))

    synthetic = [
        Data(kind, 50_000, 2000, width) for kind in ("uniform", "clustered") for width in (1, 3, 6, 10, 16, 32, 64)
    ]
    real = [Data(name, queries=5000) for name in ("cities", "diamonds", "letter")]
    for data in (*synthetic, Data("hidden", 50_000, 2000, 30), *real):
        engines = {algorithm: Task(data, algorithm=algorithm) for algorithm in ("brute", "kd_tree")}
        yield (
            f"auto/{data.name}" + (f"/p={data.width}" if data.width else ""),
            TimeRatioTarget(Task(data), 1.3, engines),
        )


def _paper_cases(settings: Settings) -> Cases:
    yield "paper/stnnfr-darwin", TimeLimitTarget(DARWIN._replace(algorithm="stnnfr", dtype="float64"), 30)
    for k in (16_000, 50_000):
        yield f"paper/largest-cell/k={k}", SpeedupTarget(Task(Data("uniform_ball", 100_000, 200, 250), k=k), 2)


def _metric_cases(settings: Settings) -> Cases:
    for name, task in {"minilm": MINILM, "fashion": FASHION}.items():
        for metric in ("cosine", "inner_product"):
            yield f"metric/{metric}/{name}", TimeRatioTarget(task._replace(metric=metric), 1.2, {"euclidean": task})
    for name in ("sift", "fashion", "normal"):
        task = _with_queries(HEADLINE[name], 2000)._replace(metric="manhattan")
        yield f"metric/manhattan/{name}", SpeedupTarget(task, 5, peers=("faiss", "scikit-learn"))
    normal, proportions = (Data(kind, 50_000, 1000, 96) for kind in ("normal", "proportions"))
    bits = Data("binary", 100_000, 2000, 256)
    for task in (
        Task(normal, metric="chebyshev"),
        Task(normal, metric="minkowski", p=3),
        Task(proportions, metric="canberra"),
        Task(proportions, metric="jensenshannon"),
        Task(bits, metric="hamming", dtype="bool"),
        Task(bits, metric="jaccard", dtype="bool"),
    ):
        yield f"metric/{task.metric}", SpeedupTarget(task, 2)
    yield (
        "metric/haversine",
        SpeedupTarget(LOW_DIMENSIONAL["cities"]._replace(metric="haversine"), 10, peers=("scikit-learn",)),
    )
    for name, task in SPARSE.items():
        yield f"sparse/{name}/cosine", SpeedupTarget(task, 3, peers=("sparse_dot_topn",))
        for metric in ("euclidean", "manhattan", "jaccard"):
            yield f"sparse/{name}/{metric}", TimeRatioTarget(task._replace(metric=metric), 2, {"cosine": task})
    yield (
        "sparse/all-of-placenames",
        SpeedupTarget(_with_queries(SPARSE["placenames"], 0), 3, peers=("sparse_dot_topn",)),
    )


def _estimator_cases(settings: Settings) -> Cases:
    classifier = SIFT._replace(interface="KNeighborsClassifier")
    for name, task in {
        "classifier": classifier,
        "classifier/1000-classes": classifier._replace(classes=1000),
        "regressor": SIFT._replace(interface="KNeighborsRegressor"),
        "graph": SIFT._replace(interface="graph"),
    }.items():
        yield f"estimator/{name}", TimeRatioTarget(task, 1.15, {"search": SIFT})
    yield "filter/half-mask", TimeRatioTarget(SIFT._replace(mask=0.5), 1.5, {"unfiltered": SIFT})
    yield "filter/1%-mask", TimeRatioTarget(SIFT._replace(mask=0.01), 1, {"unfiltered": SIFT})
    yield "filter/other-groups", TimeRatioTarget(SIFT._replace(group_size=10), 1.5, {"unfiltered": SIFT})
    yield "add/2000-rows", AddTimeTarget(200_000, 2000, 64)
    tuning = Task(Data("normal", 10_000, 1, 100), interface="tuning")
    yield "estimator/tuning", SpeedupTarget(tuning, 20, peers=("scikit-learn",))
    for name, task in {
        "iris": Task(Data("iris", queries=30)),
        "digits": Task(Data("digits", queries=300)),
        "one-row": Task(Data("digits", queries=20), built=True, one_query_per_call=True),
    }.items():
        for estimator in ESTIMATORS:
            small = task._replace(k=5, dtype="float64", interface=estimator, radius=estimator.startswith("Radius"))
            yield f"small/{name}/{estimator}", SpeedupTarget(small, 1, peers=("scikit-learn",))


def _scaling_cases(settings: Settings) -> Cases:
    """Ten times the rows. A tree's build grows as n log n, which is 12 times at these sizes."""
    for name, small in {
        "scan": Task(Data("normal", 50_000, 2000, 64)),
        "tree": Task(Data("uniform", 200_000, 50_000, 3)),
        "sparse": Task(Data("phrases", 50_000, 2000, 100_000), metric="cosine"),
    }.items():
        large = small._replace(data=small.data._replace(rows=10 * small.data.rows))
        yield f"growth/{name}/time", TimeRatioTarget(large, 12 if name == "tree" else 10, {"a tenth": small})
        yield f"growth/{name}/memory", MemoryRatioTarget(large, 10, small)


def _baseline_cases(settings: Settings) -> Cases:
    """A few fixed edge cases; `benchmarks.sweep` generates random ones."""
    yield "floor/tiny", BaselineTarget(Task(Data("normal", 100, 10, 5), k=3, built=True))
    yield "floor/wide", BaselineTarget(Task(Data("decaying", 5000, 500, 4096)))
    yield "floor/radius", BaselineTarget(_with_queries(SIFT, 2000)._replace(radius=True, k=50))
    for kind in ("heavy_tails", "dominant_column", "duplicates", "far_queries"):
        yield f"floor/{kind}", BaselineTarget(Task(Data(kind, 50_000, 2000, 80)))


def _startup_cases(settings: Settings) -> Cases:
    for name, timer in {
        "scan": StartupTimer(128),
        "tree": StartupTimer(3),
        "stnnfr": StartupTimer(20, algorithm="stnnfr"),
        "manhattan": StartupTimer(128, metric="manhattan"),
        "sparse": StartupTimer(500, MAKE_SPARSE, metric="cosine"),
    }.items():
        yield f"start/{name}/first-ever", StartupTarget(timer, first_ever=True)
        yield f"start/{name}/later", StartupTarget(timer, first_ever=False)


def get_all_cases(settings: Settings) -> dict[str, Target]:
    groups = (
        _dense_cases,
        _tree_cases,
        _paper_cases,
        _metric_cases,
        _estimator_cases,
        _scaling_cases,
        _baseline_cases,
        _startup_cases,
    )
    return {name: target for group in groups for name, target in group(settings)}
