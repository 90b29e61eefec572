"""Rejecting results with a distance that float64 cannot hold."""

import math
from typing import Any

import numpy as np

from stnn.core.results import NO_ROW, Array, Hits, Neighbors
from stnn.core.threads import split_range
from stnn.metrics.base import TINY_PRODUCT, TOO_SMALL, Metric

_CHUNK_SIZE = 1 << 16


def find_out_of_range(distances: Any, indices: Any, metric: Metric) -> Any:
    """Return a mask of the results to reject. It uses only operators, so it serves device arrays too."""
    magnitudes = abs(distances)
    out_of_range = (magnitudes == math.inf) & (indices != NO_ROW)
    return out_of_range | (magnitudes == TINY_PRODUCT) if metric.traits.signed else out_of_range


def _find_first_out_of_range(distances: Array, indices: Array, metric: Metric) -> int | None:
    for span in split_range(distances.size, _CHUNK_SIZE):
        needs_check = metric.traits.signed or np.isinf(distances[span]).any()
        if needs_check and (out_of_range := find_out_of_range(distances[span], indices[span], metric)).any():
            return int(span.start + out_of_range.argmax())
    return None


def check_distance_range(result: Neighbors | Hits, first_query: int, metric: Metric) -> None:
    distances, signed = result.distances, metric.traits.signed
    # Each query's distances are sorted, so an infinite one shows at an end.
    ends = distances[:, :: distances.shape[1] - 1] if distances.ndim == 2 and distances.shape[1] > 16 else distances
    if ends.size <= 16 * _CHUNK_SIZE and not signed and not np.count_nonzero(np.isinf(ends)):
        return
    if (position := _find_first_out_of_range(distances.ravel(), result.indices.ravel(), metric)) is None:
        return
    query = (
        np.searchsorted(result.indptr, position, "right") - 1
        if isinstance(result, Hits)
        else position // distances.shape[1]
    )
    small = abs(distances.flat[position]) == TINY_PRODUCT if signed else distances.flat[position] == TOO_SMALL
    raise ValueError(
        f"The distance from query {first_query + query} to row {result.indices.flat[position]} is too "
        f"{'small' if small else 'large'} for float64 to hold. Rescale the data."
    )
