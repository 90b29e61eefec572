"""Time stnn and its peers on every case, and report which targets are met."""

import argparse
import fnmatch
import importlib
from collections.abc import Iterator
from pathlib import Path

from benchmarks import report
from benchmarks.cases import get_all_cases
from benchmarks.datasets import UnavailableError
from benchmarks.runner import BenchmarkRunner
from benchmarks.settings import add_options, read_settings
from benchmarks.targets import Target, run_case

# Modules that do their own timing, each with a function `rows(settings) -> Iterator[Row]`.
SUITES = ("command_line", "large_data", "gpu")


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "patterns", nargs="*", metavar="PATTERN", help="run the cases whose names contain one of these; * is a wildcard"
    )
    add("--list", action="store_true", help="list the cases and exit")
    add("--darwin", type=Path, metavar="CSV", help="the DARWIN table (UCI data set 732), for the cases that need it")
    add("--script", type=Path, metavar="FILE", help="also time a Python file's search(X, Q, k)")
    add("--chart", type=Path, metavar="FILE", help="plot the ratios to the fastest peer")
    add_options(parser, time_limit=4.0)
    return parser


def _run_cases(names: list[str], cases: dict[str, Target], runner: BenchmarkRunner) -> Iterator[report.ReportRow]:
    for name in names:
        if name in cases:
            yield run_case(name, cases[name], runner)
        else:
            try:
                yield from importlib.import_module(f"benchmarks.{name}").rows(runner.settings)
            except (UnavailableError, ImportError) as error:
                yield report.ReportRow(name, "skipped", "", None, str(error))


def main(arguments: list[str] | None = None) -> None:
    parser = _create_parser()
    options = parser.parse_intermixed_args(arguments)
    settings = read_settings(options)
    cases, patterns = get_all_cases(settings), options.patterns or [""]
    names = [name for name in (*cases, *SUITES) if any(fnmatch.fnmatch(name, f"*{pattern}*") for pattern in patterns)]
    if not names:
        parser.error("no case matches; use --list to list them")
    if options.list:
        print(*names, sep="\n")
        return
    rows = []
    with BenchmarkRunner(settings) as runner:
        header = report.describe_machine(runner)
        print(*header, "", sep="\n", flush=True)
        for row in _run_cases(names, cases, runner):
            report.print_row(row, details=not rows or row.timings != rows[-1].timings)
            rows.append(row)
            if options.markdown:  # after every row, so that an interrupted run keeps its results
                report.write_markdown(options.markdown, header, rows)
    report.print_summary(rows)
    if options.chart:
        report.write_chart(options.chart, header[0], rows)


if __name__ == "__main__":
    main()
