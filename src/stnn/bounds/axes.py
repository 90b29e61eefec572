"""PCA of a sample. LAPACK would leave its threads spinning on cores that the search needs."""

import math

import numpy as np

from stnn.bounds.linear import compute_inner_products
from stnn.core.results import Array
from stnn.kernels.arrays import aligned_empty, round_up
from stnn.kernels.compiler.jit import inline, kernel
from stnn.kernels.simd.lanes import load, multiply_add, reduce_sum, splat, store
from stnn.kernels.simd.memory import Pointer, pointer

_LANES = 32


@inline
def _dot(first: Pointer, second: Pointer, width: int) -> float:
    total = splat(0.0, _LANES)
    for offset in range(0, width, _LANES):
        total = multiply_add(load(first, offset, _LANES), load(second, offset, _LANES), total)
    return float(reduce_sum(total))


@kernel
def _run_gram_schmidt(vectors: Array, passes: int) -> None:
    """Orthonormalize in place. Repeat until a pass keeps half of a vector's norm; if none does, zero the vector."""
    width = vectors.shape[1]
    for i in range(len(vectors)):
        vector = pointer(vectors, i * width)
        previous_squares = squares = _dot(vector, vector, width)
        for _ in range(passes):
            for j in range(i):
                axis = pointer(vectors, j * width)
                coefficient = _dot(vector, axis, width)
                for offset in range(0, width, _LANES):
                    store(
                        vector,
                        offset,
                        multiply_add(load(axis, offset, _LANES), -coefficient, load(vector, offset, _LANES)),
                    )
            previous_squares, squares = squares, _dot(vector, vector, width)
            if 4 * squares > previous_squares:
                break
        scale = 1 / math.sqrt(squares) if 4 * squares > previous_squares or (passes == 1 and squares > 0) else 0.0
        for offset in range(0, width, _LANES):
            store(vector, offset, load(vector, offset, _LANES) * scale)


def orthonormalize(rows: Array, passes: int) -> Array:
    """Return the Gram-Schmidt basis of `rows`. Two passes make it orthonormal up to rounding."""
    vectors = aligned_empty((len(rows), round_up(rows.shape[1], _LANES)), np.float64)
    vectors[:, : rows.shape[1]], vectors[:, rows.shape[1] :] = rows, 0
    _run_gram_schmidt(vectors, passes)
    return vectors[:, : rows.shape[1]]


def compute_principal_axes(centered: Array, count: int, threads: int = 1) -> Array:
    """Approximate the leading `count` axes of a float32 sample, in order, as float64 columns: orthonormal, or zero."""
    covariance = compute_inner_products(centered.T, centered.T, threads)
    covariance /= max(covariance.trace(), 1e-30)
    # Sampled rows are already correlated with the leading axes, so three steps of orthogonal iteration suffice.
    initial_basis = orthonormalize(compute_inner_products(centered[:count], covariance, threads), 1)
    return orthonormalize(
        compute_inner_products(compute_inner_products(initial_basis, covariance, threads), covariance, threads), 2
    ).T
