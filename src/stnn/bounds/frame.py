"""The center and scale that bring points into the range of float32 and of 8-bit codes."""

import math
from typing import NamedTuple

import numpy as np

from stnn.core.results import Array

_OUTLIER_FACTOR = 16


class Frame(NamedTuple):
    center: Array
    scale: float  # a power of two that gives typical centered points a norm near 1


def _compute_median(values: Array) -> Array:
    return np.partition(values, len(values) // 2, axis=0)[len(values) // 2]


def fit_frame(sample: Array) -> Frame:
    """Fit a frame to `sample`, robustly against outliers. The frame affects speed, never correctness."""
    with np.errstate(all="ignore"):
        pivot = _compute_median(sample[:15])
        pivot[~np.isfinite(pivot)] = 0
        offsets = sample - pivot
        magnitudes = np.abs(offsets).max(axis=1)
        usable = magnitudes[(magnitudes > 0) & (magnitudes < np.inf)]
        if not usable.size:
            return Frame(pivot, _get_inverse_scale(float(np.abs(pivot).max())))
        typical = float(_compute_median(usable))
        scale = _get_inverse_scale(typical)
        inliers = offsets[magnitudes / _OUTLIER_FACTOR <= typical] * scale
        norm = math.sqrt(np.einsum("ij,ij->", inliers, inliers) / len(inliers))
        return Frame(pivot + inliers.mean(axis=0) / scale, scale * _get_inverse_scale(norm, 20))


def _get_inverse_scale(magnitude: float, max_exponent: int = 1000) -> float:
    """Return a power of two near `1 / magnitude`."""
    return 2.0 ** -max(-max_exponent, min(max_exponent, math.frexp(magnitude)[1]))
