"""The paper's equation: how large a ball around a query must be to cover a share of the unit ball.

Volumes overflow from about 170 features, so everything here is the logarithm of a ratio of volumes.
"""

import numbers
from typing import Any

import numpy as np
from scipy.special import betainc, betaln

from stnn.core.results import Array

_UNDERFLOWING = 1e-290
_PRECISION = 2.0**-50
_MAX_STEPS = 200


def _log_cap(width: int, depth: Array) -> Array:
    """The share of a ball that lies in a cap, given the cap's depth as a share of the diameter."""
    a, depth = (width + 1) / 2, np.clip(depth, 0, 1)
    shares = betainc(a, a, depth)
    logs = np.log(shares)
    if (tiny := (shares < _UNDERFLOWING) & (depth > 0)).any():
        # The incomplete beta function's series, summed here since SciPy's `hyp2f1` is wrong at these parameters.
        z = depth[tiny]
        term, total, i = np.ones_like(z), np.ones_like(z), 0
        while term.max() > _PRECISION:
            term *= z * ((2 * a + i) / (a + 1 + i))
            total, i = total + term, i + 1
        logs[tiny] = a * np.log(z * (1 - z)) - np.log(a) - betaln(a, a) + np.log(total)
    return logs


def _log_covered(width: int, d: Array, s: Array) -> Array:
    """The share of the unit ball within s of a point at d > 0 from its center: a cap of each ball."""
    # Bracketed so that a small s survives when d is near 1.
    past_center, overlap, shortfall = s + (d - 1), s + (1 - d), np.maximum((1 + d) - s, 0)
    past_center, overlap = np.maximum(past_center, 0), np.maximum(overlap, 0)
    own_cap = _log_cap(width, overlap * past_center / (4 * d))
    query_cap = _log_cap(width, overlap / s * shortfall / (4 * d))
    return np.logaddexp(own_cap, width * np.log(s) + query_cap)


def _solve(width: int, d: Array, log_tau: Array, low: Array, high: Array) -> Array:
    """The root in each bracket, by the Illinois method. SciPy's solvers take longer to import than to search."""

    def excess(indices: Array, s: Array) -> Array:
        # The width-th root of the covered share is finite and concave in s, so secants converge quickly.
        return np.expm1((_log_covered(width, d[indices], s) - log_tau[indices]) / width)

    all_indices = np.arange(len(d))
    at_low, at_high = excess(all_indices, low), excess(all_indices, high)
    roots = np.where(at_low >= 0, low, high)
    active = np.flatnonzero((at_low < 0) & (at_high > 0))
    old, at_old, new, at_new = low[active], at_low[active], high[active], at_high[active]
    for _ in range(_MAX_STEPS):
        if not active.size:
            break
        # From the lower end, so that a root far smaller than the bracket keeps its digits.
        weight = np.where(old < new, at_old, -at_new) / (at_old - at_new)
        roots[active] = s = np.minimum(old, new) + weight * np.abs(new - old)
        at_s = excess(active, s)
        crossed = (at_s < 0) != (at_new < 0)
        old, at_old = np.where(crossed, new, old), np.where(crossed, at_new, at_old / 2)
        is_active = (at_s != 0) & (np.abs(s - old) > _PRECISION * s)
        active, old, at_old, new, at_new = (each[is_active] for each in (active, old, at_old, s, at_s))
    return roots


def radius(n_features: int, d_over_r: Any, tau: Any) -> Any:
    """Compute the paper's r_i / r: the radius around a query that covers the share `tau` of the training ball.

    Parameters
    ----------
    n_features : int
        The dimension of the training ball, whose radius is r.
    d_over_r : float or array-like
        The query's distance from the ball's center, divided by r.
    tau : float or array-like
        Above 0 and at most 1. It broadcasts with `d_over_r`.

    Returns
    -------
    float or ndarray
        The radius, divided by r.

    Examples
    --------
    >>> round(stnn.stnnfr.radius(20, 1.0, 0.16), 3)
    1.211
    """
    if not isinstance(n_features, numbers.Integral) or isinstance(n_features, bool) or n_features < 1:
        raise ValueError(f"n_features must be a positive integer, not {n_features!r}.")
    d, tau = np.broadcast_arrays(np.asarray(d_over_r, np.float64), np.asarray(tau, np.float64))
    if not ((d >= 0) & (d < np.inf)).all():
        raise ValueError("d_over_r must be finite and not negative.")
    if not ((tau > 0) & (tau <= 1)).all():
        raise ValueError("tau must be above 0 and at most 1.")
    width = int(n_features)
    concentric = tau ** (1 / width)  # the answer while the query's ball lies inside the training ball
    radii = np.where(tau == 1, d + 1, np.maximum(concentric, d - 1))
    lens = (tau < 1) & (concentric > 1 - d) & (d * _PRECISION < 1)
    with np.errstate(divide="ignore", under="ignore", over="ignore"):
        radii[lens] = _solve(width, d[lens], np.log(tau[lens]), radii[lens], (d + concentric)[lens])
    return radii if radii.ndim else float(radii)
