"""The lower bound of the 8-bit screen, in scalar arithmetic. docs/internals/bound.md proves it.

Points are centered and scaled to a norm near 1. A code is within `bound_code_error` of its point. With `score = weight
* step * dot + bias`, a row is pruned only if `score + slope * error >= threshold` in float32.
"""

from stnn.kernels.compiler.jit import inline

# Covers every float32 rounding in a tile, relative to the squares that enter it.
MARGIN = 2.0**-19
# The minimum error, so that no significant term underflows in float32.
MIN_ERROR = 2.0**-40
# A point with this norm, or a non-finite one, gets a zero code and the error UNBOUNDED, which passes every test.
MAX_NORM = 2.0**40
UNBOUNDED = 2.0**60
# Under inner product a row's error is at least this fraction of its norm, and so also covers the query's error.
MIN_RELATIVE_ERROR = 0.01
# 127 * 127 * this fits in 32 bits.
MAX_WIDTH = 1 << 17


@inline
def bound_code_error(residual_norm: float, norm: float) -> float:
    """Bound a code's error, given the norm of its quantization residual, summed in float32, and its own norm."""
    return residual_norm * (1 + 2.0**-8) + norm * MARGIN + MIN_ERROR


@inline
def compute_euclidean_bias(squared_norm: float, error: float) -> float:
    return squared_norm * (1 - MARGIN) - error * error * (1 + MARGIN)


@inline
def compute_euclidean_threshold(radius: float, query_squared_norm: float) -> float:
    """The embedded `radius` includes the query's error. The weight is -2 * the query's step, the slope -2 * radius."""
    return radius * radius * (1 + MARGIN) - query_squared_norm * (1 - MARGIN)


@inline
def compute_euclidean_bound(score: float, error: float, query_squared_norm: float) -> float:
    """Return a lower bound on the squared distance between the two codes."""
    return score + error * error + query_squared_norm * (1 - MARGIN)


@inline
def compute_product_slope(query_error: float) -> float:
    """Return the slope for a unit query. The weight is minus its step, the bias 0 and the threshold the radius."""
    return -(1 + query_error / MIN_RELATIVE_ERROR) * (1 + 2.0**-8)
