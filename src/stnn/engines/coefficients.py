"""The cost coefficients, in seconds on one core, and the estimates that both the planner and the scheduler use.

Cost is operation counts times these coefficients. They affect speed only. Those that depend on the instruction set
come from `kernels/simd/targets.py`.
"""

import math
from typing import NamedTuple

from stnn.core.results import Array
from stnn.engines.specs import BIT_SCREEN, DOT_SCREEN, GAP_SCREEN, TERM_SCREEN
from stnn.kernels.simd.targets import CPU_FEATURES, TARGET
from stnn.metrics.base import Metric, TermBound


class LinearCost(NamedTuple):
    fixed: float
    per_unit: float  # the unit is a column, unless a comment names another

    def __call__(self, unit_count: float) -> float:
        return self.fixed + self.per_unit * unit_count


class ScreenCosts(NamedTuple):
    build: float
    build_row: LinearCost
    query: float
    query_row: LinearCost


# The exact scan.
EXACT_PAIR = LinearCost(3e-9, 7e-11)
EXACT_CALL = 1.5e-5
TOP_K_UPDATE = 1e-8
RESULT = 1.5e-8  # sorting and writing one neighbor

# The screened scan. The test at the end of a tile costs as much as 20 more columns.
_GAP_VALUE = 4e-12 if "avx512bw" in CPU_FEATURES else 9e-12
CODE_PAIR = LinearCost(20 * TARGET.seconds_per_product, TARGET.seconds_per_product)
SCREENS = {
    DOT_SCREEN: ScreenCosts(1.4e-4, LinearCost(3e-8, 4.5e-10), 0.0, CODE_PAIR),
    GAP_SCREEN: ScreenCosts(4e-4, LinearCost(3e-8, 7e-10), 1.5e-6, LinearCost(16 * _GAP_VALUE, _GAP_VALUE)),
    BIT_SCREEN: ScreenCosts(3e-4, LinearCost(3e-8, 1e-10), 4e-6, LinearCost(64 * 1.2e-12, 1.2e-12)),
    TERM_SCREEN: ScreenCosts(3e-4, LinearCost(3e-8, 1.2e-9), 2e-6, LinearCost(2, 1)),  # in terms, priced below
}
_TERMS = {
    TermBound.POWER: 1.8e-10,
    TermBound.RATIO: 5e-11,
    TermBound.RATIO_OF_SUMS: 3.5e-11,
    TermBound.MISMATCH: 2e-11,
    TermBound.DIVERGENCE: 1.1e-10,
}
_INTEGER_POWER_TERM = 1.3e-11  # times the exponent
_SAMPLING_ROUND, _FIRST_ROUND_ROWS, _QUERY_CODE_VALUE = 2e-7, 1024, 6e-10
SCREEN_SETUP = 7e-5  # per request
SCREEN_CALL, SCREEN_CALL_ROW = 5e-5, LinearCost(1.6e-10, 8e-12)  # beyond a tree's call: all codes are read again
CANDIDATE = 5e-9

# Choosing the dot-product screen's projection and cells.
SURVEY = LinearCost(1.5e-3, 5e-9)  # per sampled value
PASSING_ROW = 5e-8  # it becomes a candidate several times, as the radius shrinks
PASSING_VALUE, PASSING_BYTE, PASSING_BYTE_IN_CELLS = 6e-11, 4e-11, 3e-11
CELL_QUERY = LinearCost(2e-6, 8e-9)  # per cell
CELL_QUERY_CODE = LinearCost(3e-8, 3e-10)

# The KD-tree.
TREE_BUILD, TREE_BUILD_ROW = 1e-4, LinearCost(6e-9, 2.8e-9)
TREE_QUERY, TREE_POINT = LinearCost(1e-7, 2e-9), LinearCost(1.3e-9, 6e-11)
TREE_EMBEDDING = LinearCost(2.5e-8, 8e-10)
PROFILE_PAIR = 8e-9  # beyond the exact distance

# Prefiltering. The dense costs are multiples of the exact distance.
LISTED_PAIR_FACTOR, SCREENED_PAIR_FACTOR, SUBSET_ROW_FACTOR, SUBSET_SETUP = 1.5, 1 / 16, 8, 8e-4
SPARSE_PAIR, SPARSE_SUBSET_ROW = LinearCost(5e-10, 2e-11), LinearCost(1e-7, 3e-8)  # per non-zero of a row
SPARSE_SUBSET_SETUP = 1.5e-3
PYTHON_PAIR, PYTHON_SUBSET_ROW, PYTHON_SUBSET_SETUP = 1e-6, 1e-7, 1e-4

# The sparse engine's threads.
SPARSE_QUERY, SPARSE_QUERY_ENTRY = LinearCost(2.7e-6, 8e-11), 1.3e-7  # per distinct row; per non-zero of a query


def estimate_pair_seconds(rows: Array, metric: Metric) -> float:
    """For one exact distance."""
    return EXACT_PAIR(rows.shape[1] * metric.cost)


def estimate_screen_seconds(screen: str, metric: Metric, row_count: int, width: int) -> float:
    """For collecting the candidates of one query, from codes with `width` coordinates."""
    fixed, per_row = SCREENS[screen].query, SCREENS[screen].query_row(width)
    if screen == DOT_SCREEN:
        fixed = _SAMPLING_ROUND * (1 + max(0, math.log(row_count / _FIRST_ROUND_ROWS, 4))) + _QUERY_CODE_VALUE * width
    elif screen == TERM_SCREEN:
        assert metric.traits.term_bound is not None
        p = metric.options.get("p", math.nan)
        per_row *= _INTEGER_POWER_TERM * p if p.is_integer() else _TERMS[metric.traits.term_bound]
    return fixed + row_count * per_row


def estimate_verification_seconds(rows: Array, metric: Metric, result_count: float) -> float:
    """For verifying the candidates of one query."""
    row_count, width = rows.shape
    # Distances concentrate in more dimensions, so more rows lie within the screen's error of the k-th.
    verified = result_count * (1 + (1 - result_count / row_count) * (0.3 + math.sqrt(width) / 20))
    return result_count * RESULT + verified * (CANDIDATE + estimate_pair_seconds(rows, metric))
