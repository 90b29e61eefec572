"""The study's results as Markdown tables, aligned so that they are also readable as plain text."""

import math
from collections import Counter, defaultdict
from statistics import fmean

from stnn.study.grid import ASSUMED_DISTRIBUTION, MAIN_METHODS, MORE_QUERIES_THAN_ROWS, QUERY_COUNTS
from stnn.study.methods import BRUTE_FORCE, DEFAULT, METHODS, PUBLISHED
from stnn.study.samples import DARWIN, DISTRIBUTIONS
from stnn.study.trials import Trials


def select_trials(trials: Trials, **criteria: object) -> Trials:
    """Return the trials whose runs have the field values in `criteria`."""
    return {
        run: result for run, result in trials.items() if all(getattr(run, key) == criteria[key] for key in criteria)
    }


def compute_mean(trials: Trials, field: str, **criteria: object) -> float:
    values = [getattr(outcome, field) for outcome in select_trials(trials, **criteria).values()]
    return fmean(values) if values else math.nan


def select_simulated(trials: Trials) -> Trials:
    """Return the trials on the paper's simulation grid."""
    return {run: result for run, result in trials.items() if run.data in DISTRIBUTIONS and run.m in QUERY_COUNTS}


def _format_number(value: float, format_spec: str) -> str:
    return "" if math.isnan(value) else format(value, format_spec)


def _format_percentage(value: float) -> str:
    return "" if math.isnan(value) else f"{100 * value:.{6 if value > 0.9999 else 4 if value > 0.99 else 3}g}%"


def _format_table(title: str, header: list[str], rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = ([cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])] for cells in (header, rule, *rows))
    return "\n".join([title, "", *(f"| {' | '.join(cells)} |" for cells in lines)])


def _format_cost_table(title: str, trials: Trials) -> str:
    """Format each method's means over the `trials` of one cell."""
    rows, has_accuracy = [], not math.isnan(compute_mean(trials, "accuracy"))
    for method in METHODS:
        if method_trials := select_trials(trials, method=method):
            seconds = compute_mean(method_trials, "seconds")
            rows.append(
                [
                    method,
                    f"{seconds:.3g}",
                    f"{compute_mean(trials, 'seconds', method=BRUTE_FORCE) / seconds:.2f}x",
                    f"{compute_mean(method_trials, 'cpu_seconds'):.3g}",
                    _format_number(compute_mean(method_trials, "peak_bytes") / 1e6, ".0f"),
                    _format_number(compute_mean(method_trials, "iterations"), ".2f"),
                    _format_percentage(compute_mean(method_trials, "inside")),
                    _format_percentage(compute_mean(method_trials, "scanned")),
                    *[_format_percentage(compute_mean(method_trials, "accuracy"))] * has_accuracy,
                ]
            )
    header = ["method", "seconds", "speed-up", "CPU seconds", "peak MB", "iterations", "k'/n", "passed to a scan"]
    return _format_table(title, header + ["accuracy"] * has_accuracy, rows)


def _format_pruning_table(trials: Trials, n: int) -> str:
    rows = []
    for data in DISTRIBUTIONS:
        for p in sorted({run.p for run in trials}):
            cell = select_trials(trials, data=data, n=n, p=p, k=1, m=QUERY_COUNTS[0])
            percentages = (
                _format_percentage(compute_mean(cell, "inside", method=method)) for method in (PUBLISHED, DEFAULT)
            )
            rows.append([data, str(p), f"{compute_mean(cell, 'iterations', method=PUBLISHED):.2f}", *percentages])
    header = ["data", "p", "STNNfr iterations", "STNNfr k'/n", "stnn default k'/n"]
    return _format_table(f"Rows inside the radius, at n = {n:,} and k = 1:", header, rows)


def _format_k_table(trials: Trials, n: int, p: int, m: int) -> str:
    cell = select_trials(trials, data=ASSUMED_DISTRIBUTION, n=n, p=p, m=m)
    rows = [
        [f"{k:,}", *(f"{compute_mean(cell, 'seconds', k=k, method=method):.3g}" for method in MAIN_METHODS)]
        for k in sorted({run.k for run in cell})
    ]
    return _format_table(
        f"Seconds in the largest cell ({ASSUMED_DISTRIBUTION}, n = {n:,}, m = {m}, p = {p}):",
        ["k", *MAIN_METHODS],
        rows,
    )


def _format_agreement(trials: Trials) -> str:
    cells: dict[object, dict[str, float]] = defaultdict(dict)
    for run, outcome in trials.items():
        cells[run.cell][run.method] = outcome.checksum
    differing = Counter(run.method for run, result in trials.items() if result.checksum != cells[run.cell][DEFAULT])
    agreeing = sum(len(set(checksums.values())) == 1 for checksums in cells.values())
    text = f"Every method returned the same neighbors in the same order in {agreeing:,} of {len(cells):,} searches."
    return text + "".join(f" {method} differed from {DEFAULT} in {count}." for method, count in differing.items())


def format_summary(trials: Trials) -> str:
    grid = select_simulated(trials)
    n, p, m = max(run.n for run in grid), max(run.p for run in grid), QUERY_COUNTS[0]
    sections = [
        _format_agreement(trials),
        _format_k_table(grid, n, p, QUERY_COUNTS[-1]),
        _format_cost_table(
            f"Every method ({ASSUMED_DISTRIBUTION}, n = {n:,}, m = {m}, p = {p}, k = 1):",
            select_trials(grid, data=ASSUMED_DISTRIBUTION, n=n, p=p, m=m, k=1),
        ),
        _format_pruning_table(grid, n),
    ]
    for data, criteria in ((ASSUMED_DISTRIBUTION, {"m": MORE_QUERIES_THAN_ROWS[1]}), *((data, {}) for data in DARWIN)):
        if cell := select_trials(trials, data=data, **criteria):
            run, name = next(iter(cell)), data if data in DARWIN else "More queries than rows"
            sections.append(
                _format_cost_table(f"{name} (n = {run.n:,}, m = {run.m:,}, p = {run.p}, k = {run.k}):", cell)
            )
    return "\n\n".join(sections)
