"""The choice of screen, from the metric's bounds and a sample of the rows."""

import numpy as np

from stnn.bounds.bound import MAX_WIDTH
from stnn.core.results import Array
from stnn.core.sampling import sample_rows
from stnn.engines.specs import BIT_SCREEN, DOT_SCREEN, GAP_SCREEN, TERM_SCREEN
from stnn.metrics.base import Metric, Space, TermBound

# Below this relative spread of distances, too many rows fall within the 20% that the Hellinger bound adds.
_NARROW_SPREAD = 0.08


def _is_nearly_binary(rows: Array) -> bool:
    sample = rows[sample_rows(len(rows), 31)]
    bits = sample != sample.min(axis=0)
    return bool((bits[1:] != bits[:-1]).sum() >= 0.95 * (sample[1:] != sample[:-1]).sum())


def _are_evenly_spaced(distributions: Array) -> bool:
    roots = np.sqrt(distributions[sample_rows(len(distributions), 32)], dtype=np.float64)
    with np.errstate(all="ignore"):
        roots /= np.linalg.norm(roots, axis=1, keepdims=True)
        distances = np.sqrt(1 - np.einsum("ij,kj->ik", roots[:4], roots[4:]))
        return len(roots) > 4 and bool(np.median(distances.std(axis=1) / distances.mean(axis=1)) < _NARROW_SPREAD)


def choose_screen(rows: Array, metric: Metric) -> str | None:
    """The result does not depend on the job, so a saved structure always matches it."""
    bit_bound, term_bound = metric.traits.bit_bound, metric.traits.term_bound
    if rows.shape[1] > MAX_WIDTH:
        return None
    if bit_bound and (not term_bound or _is_nearly_binary(rows)):
        return BIT_SCREEN
    if term_bound and (term_bound is not TermBound.DIVERGENCE or _are_evenly_spaced(rows)):
        return TERM_SCREEN
    if metric.geometry is None:
        return None
    return GAP_SCREEN if metric.geometry.space in (Space.MANHATTAN, Space.CHEBYSHEV) else DOT_SCREEN
