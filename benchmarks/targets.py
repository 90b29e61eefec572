"""The types of target. Each runs its measurements and returns a row of the report."""

import subprocess
from typing import NamedTuple, Protocol

from benchmarks.datasets import UnavailableError
from benchmarks.report import ReportRow, format_duration, format_megabytes, format_timing
from benchmarks.runner import BenchmarkRunner, LibraryError
from benchmarks.task import Task
from benchmarks.timing import Timing

# If the fastest peer takes less than this, the baseline target is a difference instead of a ratio.
_SHORT_RUN_SECONDS, _MAX_EXTRA_SECONDS = 20e-3, 0.2e-3


class Target(Protocol):
    def evaluate(self, name: str, runner: BenchmarkRunner) -> ReportRow: ...


def run_case(name: str, target: Target, runner: BenchmarkRunner) -> ReportRow:
    """Evaluate `target`. An exception or a wrong result from stnn misses any target."""
    try:
        row = target.evaluate(name, runner)
    except (UnavailableError, ImportError, OSError, subprocess.CalledProcessError) as error:
        return ReportRow(name, "skipped", "", None, str(error))
    except LibraryError as error:
        return ReportRow(name, "failed", "", False, str(error))
    return row._replace(met=False) if row.timings and row.timings[0].error_rate else row


def _create_comparison_row(name: str, timings: list[Timing], target: str) -> ReportRow:
    stnn_timing, *peers = timings
    row = ReportRow(name, format_duration(stnn_timing.seconds), target, None, timings=tuple(timings))
    return (
        row._replace(reference=format_timing(peers[0]), ratio=peers[0].seconds / stnn_timing.seconds) if peers else row
    )


class SpeedupTarget(NamedTuple):
    """At least `factor` times as fast as the fastest peer."""

    task: Task
    factor: float | None  # None if there is a target only with VNNI
    with_vnni: float | None = None
    peers: tuple[str, ...] | None = None  # by default, all that support the task

    def evaluate(self, name: str, runner: BenchmarkRunner) -> ReportRow:
        available = (*runner.peers, "script") if runner.settings.script else runner.peers
        peers = runner.peers if self.peers is None else tuple(peer for peer in self.peers if peer in available)
        factor = self.with_vnni if self.with_vnni and runner.settings.has_vnni else self.factor
        target = f"{factor:.3g}x as fast" if factor else f"{self.with_vnni:g}x as fast with VNNI"
        row = _create_comparison_row(name, runner.run_comparison(self.task, peers), target)
        return row._replace(met=row.ratio >= factor) if factor and row.ratio else row


class BaselineTarget(NamedTuple):
    """Twice as fast as the fastest peer, or at most _MAX_EXTRA_SECONDS slower in a short run."""

    task: Task

    def evaluate(self, name: str, runner: BenchmarkRunner) -> ReportRow:
        stnn_timing, *peers = timings = runner.run_comparison(self.task, runner.peers)
        if not peers or peers[0].seconds > _SHORT_RUN_SECONDS:
            return SpeedupTarget(self.task, 2).evaluate(name, runner)
        row = _create_comparison_row(name, timings, f"at most {format_duration(_MAX_EXTRA_SECONDS)} behind")
        return row._replace(met=stnn_timing.seconds <= peers[0].seconds + _MAX_EXTRA_SECONDS)


class TimeRatioTarget(NamedTuple):
    """At most `factor` times the time that stnn takes for the fastest of `others`."""

    task: Task
    factor: float
    others: dict[str, Task]

    def evaluate(self, name: str, runner: BenchmarkRunner) -> ReportRow:
        seconds, label = min((runner.run_comparison(task)[0].seconds, label) for label, task in self.others.items())
        stnn_timing = runner.run_comparison(self.task)[0]
        ratio, target = stnn_timing.seconds / seconds, f"at most {self.factor:g}x the time"
        return ReportRow(
            name,
            format_duration(stnn_timing.seconds),
            target,
            ratio <= self.factor,
            f"{label} {format_duration(seconds)}",
            ratio,
            (stnn_timing,),
        )


class TimeLimitTarget(NamedTuple):
    task: Task
    seconds: float

    def evaluate(self, name: str, runner: BenchmarkRunner) -> ReportRow:
        timings = runner.run_comparison(self.task)
        return _create_comparison_row(name, timings, f"under {self.seconds:g} s")._replace(
            met=timings[0].seconds < self.seconds
        )


class MemoryRatioTarget(NamedTuple):
    """At most `factor` times the peak memory of a smaller task."""

    task: Task
    factor: float
    smaller: Task

    def evaluate(self, name: str, runner: BenchmarkRunner) -> ReportRow:
        small, large = (runner.run_comparison(task)[0].peak_bytes for task in (self.smaller, self.task))
        if not small > 0:
            raise UnavailableError("peak memory cannot be measured here")
        target = f"at most {self.factor:g}x the memory"
        return ReportRow(
            name,
            format_megabytes(large),
            target,
            large <= self.factor * small,
            f"a tenth {format_megabytes(small)}",
            large / small,
        )
