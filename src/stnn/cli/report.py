"""The summary and error messages that a command prints on stderr."""

import re
import time
from collections.abc import Sequence

import click

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_MAX_LISTED_NAMES = 8


class InputError(ValueError):
    """An error whose message is shown to the user unchanged."""


def escape_controls(text: str) -> str:
    """Escape terminal control characters."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_names(names: Sequence[str], max_count: int = _MAX_LISTED_NAMES) -> str:
    """Join `names`, eliding the middle if there are more than `max_count`."""
    return ", ".join(names if len(names) <= max_count else [*names[: max_count - 2], "...", names[-1]])


class Report:
    """Collects three summary lines: the training rows, the job, and the output."""

    def __init__(self) -> None:
        self.training: list[str] = []
        self.job: list[str] = []
        self.output: list[str] = []
        self._start = time.perf_counter()

    def show(self) -> None:
        last_line = "; ".join([*self.output, f"took {time.perf_counter() - self._start:.1f} s"])
        for line in "; ".join(self.training), "; ".join(self.job), last_line[0].upper() + last_line[1:]:
            click.echo(f"{escape_controls(line)}.", err=True)
