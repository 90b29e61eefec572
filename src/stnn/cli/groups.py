"""Each row's group: the combination of its values in the --group columns."""

import pyarrow as pa
import pyarrow.compute as pc

from stnn.cli.arrow import Cells
from stnn.cli.read.cells import get_label_keys
from stnn.cli.settings import get_group_roles
from stnn.cli.target import is_unlabeled
from stnn.core.results import Array


def get_group_keys(labels: dict[str, Cells]) -> Cells:
    """One string for each row, equal for the rows of a group. `labels` has the columns by role."""
    first, *others = (get_label_keys(labels[role]) for role in get_group_roles(labels))
    return pc.binary_join_element_wise(first, *others, pa.scalar("\0")) if others else first


def find_missing_groups(labels: dict[str, Cells]) -> dict[str, Array]:
    """For each group role in `labels`, the mask of the rows without a value."""
    return {role: is_unlabeled(labels[role]) for role in get_group_roles(labels)}
