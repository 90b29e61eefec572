"""Scores of a regression."""

import numpy as np
from numpy.typing import ArrayLike

from stnn.core.results import Array


def compute_r2(squared_errors: ArrayLike, variances: ArrayLike) -> Array:
    """R² from two means, or two sums. As in scikit-learn, a constant target scores 1 if exact, and otherwise 0."""
    ratios = np.array(np.sign(squared_errors), np.float64)
    return np.asarray(1 - np.divide(squared_errors, variances, out=ratios, where=np.greater(variances, 0)))
