"""Compare random configurations with the float64 reference: `python -m tests.fuzz --count 100000 --seed 0`.

Each draws a metric, data, dtype, layout, queries, plan, filter and k or radius. The result must match the reference to
rounding and, if dense, the exact scan bit for bit. Repeat a failure with `--first NUMBER --count 1`.
"""

import argparse
import functools
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy import sparse
from tqdm import tqdm

import stnn
from stnn.core.sampling import MISS_RATE
from stnn.engines.specs import EXACT_SCAN, KD_TREE, SCREENED_SCAN, EngineSpec
from stnn.metrics.base import Space
from stnn.metrics.table import fit_metric
from stnn.modes import RADIUS
from stnn.planner.filtering import Route
from stnn.planner.plan import PlanOptions
from stnn.planner.screens import choose_screen
from tests.engines import search_with_plan
from tests.metric_reference import CASES
from tests.reference import assert_nearest, assert_same_bits, assert_within
from tests.scan.conftest import create_code_options

DOT_CASES = [case for case in CASES if str(case) in ("euclidean", "cosine", "inner_product")]
ESTIMATED, NOT_SPARSE = ("seuclidean", "mahalanobis"), ("mahalanobis", "haversine", "haversine_km")
# Larger inputs are left to the planner.
MAX_FORCED_ROWS = 2500
KINDS = {
    "normal": lambda rng, rows: rows,
    "offset": lambda rng, rows: rows + 1000,
    "heavy tails": lambda rng, rows: rows / np.abs(rng.standard_normal((len(rows), 1))) ** 2,
    "unscaled": lambda rng, rows: rows * 10.0 ** rng.uniform(-4, 4, rows.shape[1]),
    "tight clusters": lambda rng, rows: rows[rng.integers(0, min(len(rows), 9), len(rows))] * 1000 + rows / 100,
    "flat": lambda rng, rows: rows[:, :3] @ rng.standard_normal((min(3, rows.shape[1]), rows.shape[1])),
    "grid": lambda rng, rows: np.round(rows),
    "binary": lambda rng, rows: (rows > 0.5) * 1.0,
    "duplicates": lambda rng, rows: rows[rng.zipf(1.5, len(rows)) % len(rows)],
    "mostly zeros": lambda rng, rows: rows * (rng.random(rows.shape) < 0.1),
    "sorted": lambda rng, rows: np.sort(rows, axis=0),
    "outliers": lambda rng, rows: rows * np.where(rng.random((len(rows), 1)) < 0.01, 1e15, 1),
    "any scale": lambda rng, rows: rows * 10.0 ** rng.integers(-120, 120),
}


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_log_uniform(rng, maximum):
    return int(np.exp(rng.uniform(0, np.log(maximum + 1))))


def draw_rows(rng, case, count, max_width):
    rows = case.rows(count, draw_log_uniform(rng, max_width), rng.integers(1 << 30), zeros=0)
    if case.values in ("radians", "degrees"):
        return rows[rng.integers(0, count, count)] * pick(rng, (1, 1e-3))
    # With heavy tails a covariance is so ill-conditioned that the reference cannot invert it to the tolerance.
    kinds = {"mahalanobis": ["normal", "offset"], "seuclidean": ["normal", "offset", "heavy tails"]}
    kind = pick(rng, kinds.get(case.metric, list(KINDS)))
    rows = KINDS[kind](rng, rows)
    rows = np.abs(rows) if case.values == "non-negative" else rows
    dtypes = {"binary": ("?", "u1", "f4"), "grid": ("i1", "i8", "f2"), "any scale": ("f8",)}.get(kind, ("f4", "f8"))
    return pick(rng, (np.asarray, np.asfortranarray))(rows.astype(pick(rng, dtypes)))


def draw_filter(rng, rows, queries, is_self_search):
    """Options of the index and of the search, and which pairs they allow."""
    groups, kind = (
        rng.integers(0, draw_log_uniform(rng, 30), rows),
        pick(rng, (None, None, None, "mask", "same", "other")),
    )
    if kind is None:
        return {}, {}, True
    if kind == "mask":
        mask = rng.random(rows) < rng.random() ** 3
        return {}, {"where": mask}, mask
    labels = groups if is_self_search else rng.choice(groups, queries)
    return {"groups": groups}, {"query_groups": labels, "match": kind}, (labels[:, None] == groups) == (kind == "same")


def draw_queries(rng, case, X, Q):
    """Mostly `Q`; otherwise some of the rows, or queries from another distribution than the rows'."""
    choice, in_any_range = rng.random(), case.values not in ("radians", "degrees")
    if choice < 0.15:
        return np.resize(X, Q.shape)
    if choice > 0.4 or not in_any_range or case.metric in ESTIMATED:
        return Q
    center, scale = X.mean(axis=0, dtype=np.float64), np.abs(X, dtype=np.float64).max()
    queries = center + scale * pick(rng, (1e-3, 1, 30)) * rng.standard_normal(Q.shape)
    return np.abs(queries) if case.values == "non-negative" else queries


def draw_plan(rng, X, metric):
    """An `algorithm` and `PlanOptions`, which reach on small inputs the paths that the planner takes for large ones."""
    space, choice, screen = metric.geometry and metric.geometry.space, rng.random(), choose_screen(X, metric)
    has_tree = space not in (None, Space.INNER_PRODUCT)
    if choice < 0.04 and has_tree and metric.traits.from_euclidean:
        return "stnnfr", PlanOptions()
    if choice > 0.9 or len(X) > MAX_FORCED_ROWS:
        return "auto", PlanOptions()
    is_projected, has_cells, own_origins = rng.random(3) < (0.4, 0.4, 0.6)
    spec = EngineSpec(
        KD_TREE if choice < 0.25 and has_tree else SCREENED_SCAN if screen else EXACT_SCAN,
        k=10,
        screen=screen,
        code_options=create_code_options(X.shape[1], is_projected, 16 * int(has_cells), bool(own_origins)),
        miss_rate=1.0 if rng.random() < 0.1 else MISS_RATE,
        max_hits_per_query=3 if rng.random() < 0.1 else 1 << 21,
        min_seconds_per_thread=1e-12 if rng.random() < 0.1 else 4e-4,
    )
    return "auto", PlanOptions(spec, rng.choice(list(Route), 3) if rng.random() < 0.5 else None)


def check_configuration(seed, number):
    rng = np.random.default_rng([seed, number])
    case, is_self_search = pick(rng, pick(rng, (CASES, DOT_CASES))), rng.random() < 0.05
    rows, queries = (
        max(draw_log_uniform(rng, 60 if is_self_search else MAX_FORCED_ROWS), 2 if is_self_search else 1),
        draw_log_uniform(rng, 14),
    )
    if is_large := not is_self_search and case in DOT_CASES and rng.random() < 0.004:
        rows, queries = int(rng.integers(20_000, 200_000)), int(rng.integers(48, 400))
    rows = max(rows, 100) if case.metric in ESTIMATED else rows
    values = draw_rows(rng, case, rows + queries, 24 if is_large else 160 if case in DOT_CASES else 40)
    X, Q = values[:rows], None if is_self_search else draw_queries(rng, case, values[:rows], values[rows:])
    options, is_sparse = case.options(X.shape[1]), rng.random() < 0.15 and case.metric not in NOT_SPARSE + ESTIMATED
    grouping, filters, allowed = draw_filter(rng, rows, queries, is_self_search)
    matrix = np.where(allowed, case.matrix(X, Q), np.nan)
    k, by_radius = draw_log_uniform(rng, 1000 if is_large else rows - is_self_search), rng.random() < 0.25
    radii = np.nan_to_num(np.sort(matrix, axis=1)[:, k - 1], nan=np.inf)

    def search(data, plan, **more):
        first = rows if case.metric in ESTIMATED or rng.random() < 0.85 else draw_log_uniform(rng, rows)
        index = stnn.Index(data[:first], **options, **{name: each[:first] for name, each in grouping.items()}, **more)
        index.add(data[first:], **{name: each[first:] for name, each in grouping.items()})
        return search_with_plan(index, plan, Q, *((RADIUS, radii) if by_radius else (k, None)), **filters)

    if is_sparse:
        result = search(sparse.csr_array(X.astype(np.float32) if X.dtype == np.float16 else X), PlanOptions())
    else:
        algorithm, plan = draw_plan(rng, X, fit_metric(*options.values(), np.ascontiguousarray(X)))
        result = search(X, plan, algorithm=algorithm, n_jobs=int(rng.integers(1, 4)))
        assert_same_bits(result, search(X, PlanOptions(EngineSpec(EXACT_SCAN), [Route.INLINE_FILTER])))
    # Products cancel, so they are right only to the rounding of their terms.
    max_value = max(np.abs(each, dtype=np.float64).max() for each in (values, X if is_self_search else Q))
    size = X.shape[1] * max_value**2 if case.metric == "inner_product" else 1
    tolerance = {"rtol": 1e-7 if case.metric in ESTIMATED else 1e-11, "atol": 10 * case.atol * size}
    if by_radius:
        assert_within(result, matrix, radii, **tolerance)
    else:
        assert_nearest(result, matrix, k, **tolerance)


def get_failure(seed, number):
    try:
        check_configuration(seed, number)
    except Exception:
        return f"Configuration {number} of seed {seed}:\n{traceback.format_exc()}"


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    for name, default in {"--count": 100_000, "--seed": 0, "--first": 0, "--processes": None}.items():
        parser.add_argument(name, type=int, default=default)
    options, failures = parser.parse_args(), 0
    numbers = range(options.first, options.first + options.count)
    with ProcessPoolExecutor(options.processes) as pool:
        results = pool.map(functools.partial(get_failure, options.seed), numbers, chunksize=50)
        for message in filter(None, tqdm(results, total=len(numbers), disable=None)):
            failures += 1
            tqdm.write(message)
    print(f"{options.count - failures} passed, {failures} failed")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
