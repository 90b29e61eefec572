"""The options that several commands share."""

import codecs
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)
COUNT = click.IntRange(min=1)


def _parse_separator(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    value = {"tab": "\t", r"\t": "\t", "space": " "}.get(value or "", value)
    if value is not None and (len(value) != 1 or not value.isascii() or value in '"\r\n'):
        raise click.BadParameter("it must be one character, 'tab' or 'space'.")
    return value


def _parse_encoding(context: click.Context, option: click.Parameter, value: str | None) -> str | None:
    try:
        return value and codecs.lookup(value).name
    except LookupError:
        raise click.BadParameter(f"{value!r} is no known encoding. Try utf-8, utf-16 or cp1252.") from None


def _check_not_nan(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and math.isnan(value):
        raise click.BadParameter("it must be a number.")
    return value


def _get_single_column(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> str | None:
    """Click would keep the last of several values, and the other columns would become features."""
    if len(set(names)) > 1:
        raise click.BadParameter(f"it takes one column, but got {', '.join(map(repr, names))}.")
    return names[0] if names else None


def combine_decorators(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


option = click.option

train = click.argument("train", type=INPUT)
query = click.argument("query", type=INPUT, required=False)
output = option(
    "-o", "--output", type=OUTPUT, help="A .csv, .tsv, .parquet, .xlsx or .npz file. Default: standard output."
)
match = option(
    "--match", type=click.Choice(["same", "other"]), help="Take neighbors only from the query's --group, or never."
)

neighbors = combine_decorators(
    option("-k", type=COUNT, metavar="N", help="The number of neighbors. Default: 5."),
    option(
        "--radius", type=float, callback=_check_not_nan, metavar="D", help="Take every row this near, instead of -k."
    ),
    option(
        "--max-distance",
        type=float,
        callback=_check_not_nan,
        metavar="D",
        help="Leave out any of the k that is farther.",
    ),
)


def create_weights_option(default: str) -> Decorator:
    choices = click.Choice(["uniform", "distance"])
    return option("--weights", type=choices, help=f"Equal votes, or more for nearer rows. Default: {default}.")


def create_target_option(purpose: str) -> Decorator:
    return option("--target", multiple=True, callback=_get_single_column, metavar="COLUMN", help=purpose)


task = option(
    "--task",
    type=click.Choice(["classify", "regress"]),
    help="Default: classify a text or two-valued target, regress a fractional one.",
)

model = combine_decorators(
    option(
        "--id",
        multiple=True,
        callback=_get_single_column,
        metavar="COLUMN",
        help="The column that names each row. Default: row numbers from 0.",
    ),
    option("--columns", multiple=True, metavar="A,B", help="Use just these columns. Default: all numeric ones."),
    option("--include", multiple=True, metavar="A,B", help="Use these columns even if they look like record numbers."),
    option("--exclude", multiple=True, metavar="A,B", help="Leave these columns out."),
    option(
        "--scale/--no-scale",
        default=None,
        help="Standardize each column by the training rows. Default: for tables under a Minkowski metric.",
    ),
    option("--metric", metavar="NAME", help="euclidean (default), manhattan, cosine, haversine_km and others."),
    option("--p", type=float, metavar="P", help="The exponent of the minkowski metric."),
    option("--algorithm", metavar="NAME", help="auto (default), brute, kd_tree or stnnfr. All give one result."),
    option(
        "--group",
        multiple=True,
        metavar="COLUMN",
        help="The column of each row's group, for --match. Repeat to combine columns.",
    ),
    option("--labels", type=INPUT, help="Another file that holds the --id, --target and --group columns of TRAIN."),
)
query_labels = option("--query-labels", type=INPUT, help="The same for QUERY.")

files = combine_decorators(
    option(
        "--missing",
        type=click.Choice(["error", "drop"]),
        default="error",
        help="Stop at a missing or non-numeric cell (default), or drop its row.",
    ),
    option("--sep", callback=_parse_separator, metavar="CHAR", help="What separates columns, such as ';' or tab."),
    option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    option("--encoding", callback=_parse_encoding, metavar="NAME", help="Such as utf-8 or cp1250."),
    option("--quotes/--no-quotes", default=None, help="Whether double quotes enclose cells, or are ordinary text."),
    option("--skip-rows", type=click.IntRange(min=0), metavar="N", help="The number of rows above the column names."),
    option("--header/--no-header", default=None, help="Whether the table has column names."),
    option("--sheet", metavar="NAME", help="The sheet of a workbook. Default: the first table."),
)

threads = option("--threads", type=COUNT, metavar="N", help="Default: one for each core.")
hardware = combine_decorators(
    option("--device", metavar="NAME", help="cpu (default), cuda, or auto for a GPU if there is one."),
    threads,
)
