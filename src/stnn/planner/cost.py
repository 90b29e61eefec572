"""The estimated seconds of a job on one core, for each dense CPU engine: operation counts times coefficients."""

import math

from stnn.engines import coefficients
from stnn.engines.base import BuildArguments, OperationCounts
from stnn.engines.coefficients import estimate_pair_seconds, estimate_screen_seconds, estimate_verification_seconds
from stnn.metrics.base import Geometry, Space
from stnn.metrics.euclidean import as_given
from stnn.metrics.summation import RUN

_CACHE_BYTES = 1 << 20


def estimate_exact_seconds(source: BuildArguments, result_count: float) -> float:
    row_count = len(source.rows)
    update_count = result_count * (1 + math.log(1 + row_count / result_count))
    pair_seconds = estimate_pair_seconds(source.rows, source.metric)
    return source.queries * (row_count * pair_seconds + update_count * coefficients.TOP_K_UPDATE)


def estimate_screened_seconds(source: BuildArguments, screen: str, result_count: float, *, is_built: bool) -> float:
    (row_count, width), costs = source.rows.shape, coefficients.SCREENS[screen]
    build = 0 if is_built else costs.build + row_count * costs.build_row(width) + coefficients.SCREEN_SETUP
    query = estimate_screen_seconds(screen, source.metric, row_count, width)
    query += estimate_verification_seconds(source.rows, source.metric, min(result_count, row_count))
    return build + source.queries * query


def get_geometry(source: BuildArguments) -> Geometry:
    assert source.metric.geometry is not None
    return source.metric.geometry


def get_point_width(source: BuildArguments) -> int:
    return int(get_geometry(source).point_width or source.rows.shape[1])


def estimate_looseness(source: BuildArguments, dimension: float) -> float:
    """Return how many times more points a tree query scores than under Euclidean distance."""
    exponent = source.metric.options.get("p", 2)
    if exponent < 1:
        return float(4 ** min(get_point_width(source) * (1 / exponent - 1) / 2, 30))
    # Under Manhattan distance, a box's corners get nearer than its points as the dimension grows.
    corner_factor = min(max(1, dimension / 2.7), 2.5) if get_geometry(source).space is Space.MANHATTAN else 1
    return corner_factor * (1.0 if exponent in (1, 2) else 2.5)


def estimate_tree_counts(source: BuildArguments, dimension: int, result_count: float) -> OperationCounts:
    """For a query among rows that are uniform in `dimension` dimensions."""
    scored = estimate_looseness(source, dimension) * (24 + 1.5 * result_count) * 1.8 ** min(dimension - 1, 64)
    return OperationCounts(min(len(source.rows), scored), result_count, result_count)


def estimate_tree_seconds(source: BuildArguments, counts: OperationCounts, *, is_built: bool) -> float:
    row_count, width = len(source.rows), get_point_width(source)
    # Larger trees are read from slower cache levels.
    cache_level = min(max(math.log(8 * row_count * width / _CACHE_BYTES, 30), 0), 1.3)
    embedding = 0 if get_geometry(source).embed is as_given else coefficients.TREE_EMBEDDING(width)
    build_row = coefficients.TREE_BUILD_ROW(width) * (1 + 1.3 * cache_level) + embedding
    build = 0 if is_built else coefficients.TREE_BUILD + row_count * build_row
    scoring = counts.scored * coefficients.TREE_POINT(width) * (1 + 3 * cache_level)
    # A radius search traverses twice: to count, and to fill.
    traversal = (coefficients.TREE_QUERY(width) + embedding + scoring) * (1 if source.k else 2)
    pair_seconds = estimate_pair_seconds(source.rows, source.metric) if embedding or width > RUN else 0
    return build + source.queries * (traversal + counts.results * (coefficients.RESULT + pair_seconds))
