"""Running the study: data generation, trials, tables and figures."""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from stnn import __version__
from stnn.core.errors import check_matplotlib
from stnn.core.threads import get_thread_count
from stnn.study.grid import GRIDS, MAIN_METHODS, MORE_QUERIES_THAN_ROWS, QUERY_COUNTS, Run
from stnn.study.measure import get_cpu_name
from stnn.study.samples import DARWIN, DISTRIBUTIONS, Split, sample_darwin
from stnn.study.tables import format_summary
from stnn.study.trials import ResultLog, run_trial

_DARWIN_K = 15


def _simulate(data: str, n: int, p: int, draw: int) -> Split:
    rng = np.random.default_rng([list(DISTRIBUTIONS).index(data), n, p, draw])
    queries = max(*QUERY_COUNTS, MORE_QUERIES_THAN_ROWS[1])
    return Split(DISTRIBUTIONS[data](rng, n, p), DISTRIBUTIONS[data](rng, queries, p))


def _create_darwin_runs(path: Path, raw: Split) -> list[Run]:
    draw = zlib.crc32(path.read_bytes())  # so that another file's results are never resumed
    n, p = raw.X.shape
    return [Run(data, n, p, draw, len(raw.Q), _DARWIN_K, method) for data in DARWIN for method in MAIN_METHODS]


def _create_data_loader(raw_darwin: Split | None) -> Callable[[str, int, int, int], Split]:
    @functools.lru_cache(maxsize=1)
    def load_data(data: str, n: int, p: int, draw: int) -> Split:
        if raw_darwin is None or data not in DARWIN:
            return _simulate(data, n, p, draw)
        return raw_darwin.standardize() if data == DARWIN[0] else raw_darwin

    return load_data


def run_study(out: Path, *, grid: str = "default", darwin: Path | None = None, progress: bool = True) -> str:
    """Run the paper's experiments, and return their tables as text. Requires the `plot` extra.

    Writes every measurement to `trials.csv`, the tables to `results.md`, and the figures, in the directory `out`. Runs
    that are already in `trials.csv` are not repeated. `darwin` is the path of the UCI file, and adds the paper's
    application.
    """
    if grid not in GRIDS:
        raise ValueError(f"Unknown grid {grid!r}. Choose from {', '.join(GRIDS)}.")
    check_matplotlib()
    from stnn.study.figures import draw_figures

    out, runs, raw_darwin = Path(out), list(GRIDS[grid].iter_runs()), None
    if darwin is not None:
        raw_darwin = sample_darwin(Path(darwin), GRIDS[grid].darwin_draws)
        runs += _create_darwin_runs(Path(darwin), raw_darwin)
    out.mkdir(parents=True, exist_ok=True)
    threads = get_thread_count(None)
    machine = f"stnn {__version__} on {get_cpu_name()} with {threads} threads"
    result_log, load_data = ResultLog(out / "trials.csv", machine), _create_data_loader(raw_darwin)
    pending = [run for run in runs if run not in result_log.trials]
    for run in tqdm(
        pending, "study", total=len(runs), initial=len(runs) - len(pending), unit="run", disable=not progress
    ):
        result_log.add(run, run_trial(run, load_data(run.data, run.n, run.p, run.draw), threads))

    trials = {run: result_log.trials[run] for run in runs}
    text = f"{machine}, {grid} grid.\n\n{format_summary(trials)}"
    (out / "results.md").write_text(text + "\n", encoding="utf-8")
    # The figures average over k, so they exclude the values of k that only the largest cell has.
    draw_figures({run: item for run, item in trials.items() if run.k in GRIDS[grid].get_k_values(run.n)}, out)
    return text
