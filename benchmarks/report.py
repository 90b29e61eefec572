"""The results as lines on a terminal, as a Markdown table and as a chart."""

import importlib.metadata
import math
import platform
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.peers import ADAPTERS
from benchmarks.runner import BenchmarkRunner
from benchmarks.timing import Timing, describe_blas
from stnn.study.measure import get_cpu_name

_DISTRIBUTIONS = {"faiss": "faiss-cpu", "intelex": "scikit-learn-intelex"}
_STATUS_LABELS = {True: "met", False: "MISSED", None: "-"}


class ReportRow(NamedTuple):
    """One target and stnn's result."""

    name: str
    measured: str  # stnn's figure, with its unit
    target: str
    met: bool | None  # None if the target could not be evaluated on this machine
    reference: str = ""  # what stnn was compared with, and its figure
    ratio: float | None = None  # as the target states it
    timings: tuple[Timing, ...] = ()  # stnn's, then its peers' from the fastest


def format_duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds:,.0f} s" if seconds >= 100 else f"{seconds * scale:.3g} {unit}"


def format_megabytes(size: float) -> str:
    return "-" if math.isnan(size) else f"{size / 1e6:,.0f} MB"


def format_timing(timing: Timing) -> str:
    return f"{timing.name} {format_duration(timing.seconds)}" + ("" if timing.query_fraction == 1 else " scaled")


def _format_error_rate(timing: Timing) -> str:
    return "-" if timing.error_rate is None else f"{100 * timing.error_rate:.3g}%"


def _format_ratio(row: ReportRow) -> str:
    return "" if row.ratio is None else f"{row.ratio:.2f}x" if row.ratio < 10 else f"{row.ratio:,.1f}x"


def describe_machine(runner: BenchmarkRunner) -> list[str]:
    """Return lines that describe the hardware, and each library's version and BLAS kernels."""
    settings, version = runner.settings, importlib.metadata.version
    extensions = [
        name
        for name in ("avx2", "avx512f", "avxvnni", "avx512vnni", "dotprod")
        if settings.get_cpu_features().get(name)
    ]
    lines = [
        f"{get_cpu_name()}, {psutil.virtual_memory().total / 2**30:.0f} GiB, {settings.threads} threads, "
        f"using {', '.join(extensions) or 'no wide vectors'}",
        f"Python {platform.python_version()}, NumPy {version('numpy')}, Numba {version('numba')}",
    ]
    for peer in runner.peers:
        uses_blas = peer in ("faiss", "scikit-learn", "numpy")
        kernels = f", on {runner.call(peer, describe_blas, ADAPTERS[peer].module)}" if uses_blas else ""
        lines.append(f"{peer} {version(_DISTRIBUTIONS.get(peer, peer))}{kernels}")
    if settings.avx2 and "intelex" in runner.peers:
        lines.append("intelex has no switch for its own kernels, so only its BLAS is limited to AVX2")
    if missing := [peer for peer in settings.peers if peer not in runner.peers]:
        lines.append(f"Not installed: {', '.join(missing)}")
    return lines


def print_row(row: ReportRow, details: bool = True) -> None:
    result = f"{row.measured:>9} {_format_ratio(row):>8}  {_STATUS_LABELS[row.met]:6}"
    print(f"{row.name:44} {result}  {row.target:28} {row.reference}")
    for timing in row.timings if details else ():
        peak = format_megabytes(timing.peak_bytes)
        print(f"    {format_timing(timing):44} peak {peak:>9}   wrong {_format_error_rate(timing)}")
    print(end="", flush=True)


def print_summary(rows: list[ReportRow]) -> None:
    evaluated = [row for row in rows if row.met is not None]
    print(f"\n{sum(bool(row.met) for row in evaluated)} of {len(evaluated)} targets met.")
    for row in evaluated:
        if not row.met:
            print_row(row, details=False)


def write_markdown(path: Path, header: list[str], rows: list[ReportRow]) -> None:
    table = [
        ["Case", "stnn", "Against", "Ratio", "Target", "Result", "Peak memory (stnn, peer)", "Wrong answers"],
        ["---", "--:", "---", "--:", "---", "---", "--:", "---"],
    ]
    for row in rows:
        memory = ", ".join(format_megabytes(timing.peak_bytes) for timing in row.timings[:2])
        error_rates = ", ".join(
            f"{peer_timing.library} {_format_error_rate(peer_timing)}"
            for peer_timing in row.timings
            if peer_timing.error_rate is not None
        )
        table.append(
            [
                row.name,
                row.measured,
                row.reference,
                _format_ratio(row),
                row.target,
                _STATUS_LABELS[row.met],
                memory,
                error_rates,
            ]
        )
    lines = [*(f"- {line}" for line in header), "", *(f"| {' | '.join(cells)} |" for cells in table), ""]
    path.write_text("\n".join(lines), encoding="utf-8")


def write_chart(path: Path, title: str, rows: list[ReportRow]) -> None:
    """Plot stnn's speedup over the fastest peer, for each comparison in which that peer took over 20 ms."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import FormatStrFormatter, LogLocator, NullLocator

    comparisons = {}
    for row in rows:
        if len(row.timings) > 1 and row.timings[1].seconds > 0.02 and row.timings[1].library != "script":
            comparisons.setdefault(row.timings, row.name)
    ratios = [peer.seconds / stnn_timing.seconds for stnn_timing, peer, *_ in comparisons]
    figure = Figure(figsize=(8, 1.2 + 0.22 * len(comparisons)), layout="constrained")
    axes = figure.subplots()
    colors = ["#2a6fb0" if ratio >= 1 else "#c8452d" for ratio in ratios]
    bars = axes.barh(list(comparisons.values()), [ratio - 1 for ratio in ratios], left=1, color=colors)
    axes.bar_label(
        bars,
        [f" {ratio:.1f}x {comparison[1].library} " for ratio, comparison in zip(ratios, comparisons, strict=True)],
        size=8,
    )
    axes.set(xscale="log", xlabel="Times as fast as the fastest peer", ylim=(len(comparisons) - 0.3, -0.7))
    axes.set_xlim(min([1, *(ratio / 5 for ratio in ratios if ratio < 1)]), 12 * max([1, *ratios]))
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter(FormatStrFormatter("%gx"))
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(title, size=9)
    figure.savefig(path, dpi=110)
