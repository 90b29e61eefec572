"""The study's figures: the paper's 1 to 8, and two additional ones."""

from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

from stnn.study import diagrams
from stnn.study.grid import ASSUMED_DISTRIBUTION, QUERY_COUNTS
from stnn.study.methods import BRUTE_FORCE, DEFAULT, PUBLISHED, RINGS, TREES
from stnn.study.samples import DISTRIBUTIONS
from stnn.study.tables import compute_mean, select_simulated, select_trials
from stnn.study.trials import Trials

# A line's label, and its value from the trials at one point of a panel.
Lines = dict[str, Callable[[Trials], float]]

_SAVINGS_TITLE = "Brute force minus each method: above 0, the method wins"


def _draw_panels(
    title: str, label: str, panels: dict[str, Trials], lines: Lines, dashed: Lines | None = None
) -> Figure:
    """Plot lines over n, in a row of panels. Each dashed line has the color of the solid one with the same index."""
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (name, trials) in zip(row, panels.items(), strict=True):
        sizes = sorted({run.n for run in trials})
        for index, (line, value) in enumerate(lines.items()):
            styled = [
                (line, value, "o-"),
                *((*item, "x--") for item in list((dashed or {}).items())[index : index + 1]),
            ]
            for text, function, style in styled:
                values = [function(select_trials(trials, n=n)) for n in sizes]
                axes.plot(sizes, values, style, color=diagrams.COLORS[index], markersize=4, label=text)
        axes.set(title=name, xscale="log", xlabel="training rows, n", xticks=sizes)
        axes.minorticks_off()
        axes.grid(color="#e4e4e4")
    row[0].set_ylabel(label)
    figure.suptitle(title)
    figure.legend(
        *row[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(lines), frameon=False, fontsize=9
    )
    return figure


def _group_by_width(trials: Trials) -> dict[str, Trials]:
    return {f"p = {p}": select_trials(trials, p=p) for p in sorted({run.p for run in trials})}


def _create_mean_getter(field: str, **criteria: object) -> Callable[[Trials], float]:
    return lambda trials: compute_mean(trials, field, **criteria)


def _create_saving_getter(field: str, method: str, unit: float = 1.0, **criteria: object) -> Callable[[Trials], float]:
    get_baseline, get_value = (_create_mean_getter(field, method=item, **criteria) for item in (BRUTE_FORCE, method))
    return lambda trials: (get_baseline(trials) - get_value(trials)) / unit


def _add_zero_line(figure: Figure) -> Figure:
    for axes in figure.axes:
        axes.axhline(0, color="black", linewidth=0.8)
    return figure


def _set_log_scale(figure: Figure) -> Figure:
    figure.axes[0].set_yscale("log")
    return figure


def _draw_ring_times(trials: Trials) -> Figure:
    lines = {f"G = {rings}": _create_mean_getter("seconds", method=method) for method, rings in RINGS.items()}
    panels = _group_by_width(select_trials(trials, data=ASSUMED_DISTRIBUTION, m=QUERY_COUNTS[0]))
    title = f"STNNfr by the number of rings ({ASSUMED_DISTRIBUTION}, m = {QUERY_COUNTS[0]}, mean over k)"
    return _set_log_scale(_draw_panels(title, "elapsed seconds", panels, lines))


def _draw_savings_by_queries(trials: Trials, field: str, label: str, unit: float = 1.0) -> Figure:
    solid, dashed = (
        {f"{method}, m = {m}": _create_saving_getter(field, method, unit, m=m) for m in QUERY_COUNTS}
        for method in (PUBLISHED, DEFAULT)
    )
    title = f"{_SAVINGS_TITLE} ({ASSUMED_DISTRIBUTION}, mean over k)"
    return _add_zero_line(
        _draw_panels(title, label, _group_by_width(select_trials(trials, data=ASSUMED_DISTRIBUTION)), solid, dashed)
    )


def _draw_by_distribution(
    trials: Trials, title: str, label: str, line: Callable[[str, int], Callable[[Trials], float]]
) -> Figure:
    widths = sorted({run.p for run in trials})
    solid, dashed = ({f"{method}, p = {p}": line(method, p) for p in widths} for method in (PUBLISHED, DEFAULT))
    panels = {data: select_trials(trials, data=data, m=QUERY_COUNTS[0]) for data in DISTRIBUTIONS}
    return _draw_panels(title, label, panels, solid, dashed)


def _draw_savings_by_distribution(trials: Trials) -> Figure:
    title = f"{_SAVINGS_TITLE} (m = {QUERY_COUNTS[0]}, mean over k)"
    figure = _draw_by_distribution(
        trials, title, "CPU seconds saved", lambda method, p: _create_saving_getter("cpu_seconds", method, p=p)
    )
    return _add_zero_line(figure)


def _draw_fractions_inside(trials: Trials) -> Figure:
    title = f"The share of the training rows inside the radius (k = 1, m = {QUERY_COUNTS[0]})"
    figure = _draw_by_distribution(
        trials, title, "k'/n", lambda method, p: _create_mean_getter("inside", method=method, p=p, k=1)
    )
    _set_log_scale(figure).axes[0].yaxis.set_major_formatter(lambda fraction, _: f"{100 * fraction:g}%")
    return figure


def _draw_method_times(trials: Trials) -> Figure:
    lines = {
        method: _create_mean_getter("seconds", method=method) for method in (PUBLISHED, DEFAULT, BRUTE_FORCE, *TREES)
    }
    panels = _group_by_width(select_trials(trials, data=ASSUMED_DISTRIBUTION, m=QUERY_COUNTS[0], k=1))
    title = f"Build plus search ({ASSUMED_DISTRIBUTION}, m = {QUERY_COUNTS[0]}, k = 1)"
    return _set_log_scale(_draw_panels(title, "elapsed seconds", panels, lines))


def draw_figures(trials: Trials, output_directory: Path) -> None:
    trials = select_simulated(trials)
    figures = {
        "1-sample-space": diagrams.draw_sample_space(),
        "2-widening": diagrams.draw_radius_growth(),
        "3-rings": diagrams.draw_ring_groups(),
        "4-time-by-rings": _draw_ring_times(trials),
        "5-cpu-time": _draw_savings_by_queries(trials, "cpu_seconds", "CPU seconds saved"),
        "6-elapsed-time": _draw_savings_by_queries(trials, "seconds", "elapsed seconds saved"),
        "7-memory": _draw_savings_by_queries(trials, "peak_bytes", "peak MB saved", 1e6),
        "8-distributions": _draw_savings_by_distribution(trials),
        "9-inside-the-radius": _draw_fractions_inside(trials),
        "10-methods": _draw_method_times(trials),
    }
    for name, figure in figures.items():
        figure.savefig(output_directory / f"figure-{name}.png", dpi=100)
