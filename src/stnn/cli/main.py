"""The `stnn` command. It defers slow imports, so that help and usage errors are immediate."""

import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

import stnn
from stnn.cli import options
from stnn.cli.checks import check_options
from stnn.cli.report import Report, escape_controls

if TYPE_CHECKING:
    from stnn.cli.jobs.common import Job

_INTERRUPTED_STATUS = 130
_OBJECTS_BETWEEN_COLLECTIONS = 500_000


def _exit_with_error(message: str, status: int) -> NoReturn:
    click.echo(f"stnn: {escape_controls(' '.join(message.splitlines()))}", err=True)
    sys.exit(status)


class _CommandGroup(click.Group):
    """Reports every exception as one line on stderr."""

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)

    def main(self, *arguments: Any, **settings: Any) -> Any:
        settings["standalone_mode"] = False
        try:
            sys.exit(super().main(*arguments, **settings))
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(error.exit_code)
        except click.ClickException as error:
            _exit_with_error(error.format_message(), error.exit_code)
        except click.Abort:
            _exit_with_error("Interrupted.", _INTERRUPTED_STATUS)
        except Exception as error:
            if os.environ.get("STNN_TRACEBACK"):
                raise
            expected = isinstance(error, ValueError | OSError | MemoryError | ImportError | RuntimeError)
            _exit_with_error(
                str(error) if expected and str(error) else f"{error!r}. Set STNN_TRACEBACK=1 for details.", 1
            )


def _set_progress_lock() -> None:
    """Replace tqdm's default lock, whose semaphore `os._exit` would leak."""
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())


@contextlib.contextmanager
def _open_job(command: str, arguments: dict[str, Any]) -> Iterator["Job"]:
    """Check the options before the slow imports, and print the report if the block succeeds."""
    report = Report()
    check_options(command, arguments)
    _set_progress_lock()
    from stnn.cli.jobs.common import Job

    yield Job(arguments, report)
    report.show()


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(stnn.__version__, prog_name="stnn")
def commands() -> None:
    """Exact nearest neighbors for data in files.

    Reads CSV and TSV (compressed too), Parquet, Arrow, Excel, .npy, sparse .npz and Matrix Market.

    \b
      stnn search  train.csv query.csv -k 15 --id patient -o neighbors.parquet
      stnn predict train.csv query.csv --target class -o predictions.csv
      stnn tune    train.csv --target class --plot curve.png
      stnn index   train.parquet --target class -o train.stnn
    """


@commands.command()
@options.combine_decorators(options.train, options.query, options.output, options.neighbors)
@options.create_target_option("A column to keep out of the distances.")
@options.combine_decorators(options.model, options.query_labels, options.match, options.files, options.hardware)
def search(**arguments: Any) -> None:
    """Find the nearest rows of each query.

    TRAIN is a table, an array or a saved index. Without QUERY, each of its rows is a query, itself left out.
    The result has the columns query, rank, neighbor and distance.
    """
    with _open_job("search", arguments) as job:
        from stnn.cli.jobs.search import run

        run(job)


@commands.command()
@options.combine_decorators(
    options.train, options.query, options.output, options.create_target_option("The column to predict.")
)
@options.combine_decorators(options.task, options.neighbors, options.create_weights_option("uniform"))
@options.combine_decorators(options.model, options.query_labels, options.match, options.files, options.hardware)
def predict(**arguments: Any) -> None:
    """Classify or regress by the nearest rows.

    TRAIN is a table, an array or a saved index. Without QUERY, each of its rows is predicted from the others.
    Where the queries have the target too, the score is printed.
    """
    with _open_job("predict", arguments) as job:
        from stnn.cli.jobs.predict import run

        run(job)


@commands.command()
@options.combine_decorators(
    options.train, options.output, options.create_target_option("The column to predict."), options.task
)
@click.option("-k", "--max-k", type=options.COUNT, metavar="N", help="Try every k up to this. Default: 30.")
@click.option("--plot", type=options.OUTPUT, help="Draw the scores in a .png, .svg or .pdf file.")
@options.combine_decorators(
    options.create_weights_option("try both"), options.model, options.match, options.files, options.hardware
)
def tune(**arguments: Any) -> None:
    """Score every k, and name the best.

    Each row of TRAIN is predicted from the others or, with --group, from the other groups.
    The score is accuracy for classes and R2 for regression.
    """
    with _open_job("tune", arguments) as job:
        from stnn.cli.jobs.tune import run

        run(job)


@commands.command()
@options.train
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="A .stnn file.")
@options.combine_decorators(options.create_target_option("The column to predict."), options.task)
@options.combine_decorators(options.model, options.files, options.threads)
def index(**arguments: Any) -> None:
    """Save a training set for later commands.

    Search, predict and tune take the result in place of TRAIN. It remembers the columns, scaling, metric, IDs,
    groups and target.
    """
    with _open_job("index", arguments) as job:
        from stnn.cli.jobs.index import run

        run(job)


@commands.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="stnn-study",
    show_default=True,
    help="The directory for tables and figures. A study that was stopped resumes from it.",
)
@click.option(
    "--grid",
    type=click.Choice(["small", "default", "full"]),
    default="default",
    help="Small takes seconds and default minutes. Full has the paper's 25 replications.",
)
@click.option("--darwin", type=options.INPUT, help="The DARWIN table (UCI data set 732), to add that application.")
def study(output: Path, grid: str, darwin: Path | None) -> None:
    """Repeat the experiments of the STNNfr paper."""
    from stnn.core.errors import check_matplotlib

    check_matplotlib()
    from stnn.study.run import run_study

    _set_progress_lock()
    click.echo(run_study(output, grid=grid, darwin=darwin, progress=sys.stderr.isatty()))


def main() -> None:
    # Exit as on Ctrl-C, so that partial files are removed.
    for name in "SIGTERM", "SIGHUP":
        if hasattr(signal, name) and signal.getsignal(number := getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    # Most objects come from imports and live until exit, so frequent garbage collection only costs time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        commands(prog_name="stnn")
    except SystemExit as exit_request:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        sys.stderr.flush()
        # Arrow's threads read ahead through Python, and hang the interpreter if it shuts down while they do.
        os._exit(int(exit_request.code or 0))
