"""The target column: its task and its classes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from stnn.cli.arrow import Cells, find_indices, take, to_numpy
from stnn.cli.read.cells import get_label_keys, get_non_numeric_reason, is_blank, is_missing, to_numbers
from stnn.cli.report import InputError, format_names
from stnn.core.results import Array
from stnn.prediction.labels import Labels

CLASSIFY, REGRESS = "classify", "regress"


def choose_task(cells: Cells, decimal: str, name: str) -> str:
    if get_non_numeric_reason(cells):
        return CLASSIFY
    values = to_numbers(cells, decimal)
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) in (0, 2):
        return CLASSIFY
    if (distinct != np.floor(distinct)).any():
        return REGRESS
    raise InputError(
        f"The target {name!r} has integers ({len(distinct):,} distinct), which may be classes or quantities. "
        "Pass --task classify or --task regress."
    )


def is_unlabeled(cells: Cells) -> Array:
    """Return the mask of the rows without a class or group. In a text column, NA is a label, such as Namibia."""
    return is_blank(cells) if get_non_numeric_reason(cells) else is_missing(cells)


def check_dropped_classes(before: Cells, after: Cells, path: Path) -> list[str]:
    """Compare the targets before and after rows were dropped. Return a note on the classes that have no row left."""
    remaining = pc.unique(get_label_keys(after))
    keys = pc.unique(get_label_keys(take(before, np.flatnonzero(~is_unlabeled(before)))))
    if not (dropped_classes := take(keys, np.flatnonzero(find_indices(keys, remaining) < 0)).to_pylist()):
        return []
    names = format_names([repr(name[:20]) for name in dropped_classes], 5)
    cause = f"every row of class{'es' * (len(dropped_classes) > 1)} {names}"
    if len(remaining) == 1:
        raise InputError(
            f"--missing drop removes {cause} from {path}, which leaves 1 class. "
            "Fill in the missing cells, or pass --exclude for their columns."
        )
    return [f"dropped {cause}"]


class Classes(NamedTuple):
    """The distinct labels in sorted order, which breaks ties between votes."""

    labels: Labels
    keys: Cells
    cells: Cells  # in the file's own type

    @classmethod
    def from_cells(cls, cells: Cells) -> "Classes":
        row_keys = get_label_keys(cells)
        keys = pc.unique(row_keys).sort()
        if np.isfinite(numbers := to_numbers(keys, ".")).all():
            keys = take(keys, np.argsort(numbers, kind="stable"))
        codes = find_indices(row_keys, keys).astype(np.int32)
        return cls(Labels(np.arange(len(keys)), codes), keys, take(cells, find_indices(keys, row_keys)))

    def encode(self, cells: Cells) -> Array:
        return find_indices(get_label_keys(cells), self.keys)


def get_regression_targets(cells: Cells) -> Array:
    """Return the validated regression target, as the writable array that the kernels require."""
    return to_numpy(cells, np.float64).copy()


def describe_task(target: str, classes: Classes | None) -> str:
    if classes is None:
        return f"regression of {target!r}"
    names = format_names([name[:20] for name in classes.keys.to_pylist()], 5)
    markers = take(classes.keys, np.flatnonzero(is_missing(classes.keys))).to_pylist()
    note = f"; {markers[0]!r} counts as a class, so empty those cells if it means missing" if markers else ""
    return f"classification of {target!r} ({len(classes.keys):,} class{'es' * (len(classes.keys) != 1)}: {names}{note})"
