"""Floats as integer limbs, whose sums and differences are exact, and so independent of the order of the terms.

An encoded matrix is a sparse int64 array. Its column `c * _LIMB_COUNT + j` holds limb j of the values in column c,
which counts multiples of `2 ** (j * _LIMB_BITS - _EXPONENT_BIAS)`. Encoded matrices can be added, subtracted and
multiplied by matrices of counts.
"""

from typing import TYPE_CHECKING

import numpy as np

from stnn.core.results import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type EncodedSums = csr_array

# A mantissa spans at most three limbs, and 2**36 limbs can be added within an int64.
_LIMB_BITS, _LIMBS_PER_VALUE = 27, 3
_MANTISSA_BITS = 53
# These cover every finite float64.
_EXPONENT_BIAS, _LIMB_COUNT = 1073 + _MANTISSA_BITS, 80


def create_csr(data: Array, columns: Array, indptr: Array, column_count: int) -> "csr_array":
    # SciPy takes longer to import than a small prediction takes, and only ties need it.
    from scipy.sparse import csr_array

    return csr_array((data, columns, indptr), (len(indptr) - 1, column_count))


def encode_values(values: Array, columns: Array, column_count: int) -> EncodedSums:
    """The encoded matrix with `values[i, j]` in row i and column `columns[i, j]`. `columns` is broadcast."""
    mantissas, exponents = np.frexp(values)
    first_limbs, shifts = np.divmod(exponents + (_EXPONENT_BIAS - _MANTISSA_BITS), _LIMB_BITS)
    remainders = np.ldexp(mantissas, shifts + _MANTISSA_BITS)
    limbs = np.empty((*values.shape, _LIMBS_PER_VALUE), np.int64)
    for limb in reversed(range(_LIMBS_PER_VALUE)):
        unit = 2.0 ** (limb * _LIMB_BITS)
        limbs[..., limb] = remainders / unit
        remainders -= limbs[..., limb] * unit
    limb_columns = (np.asarray(columns, np.int64) * _LIMB_COUNT + first_limbs)[..., None] + np.arange(_LIMBS_PER_VALUE)
    indptr = np.arange(len(values) + 1) * (values.shape[1] * _LIMBS_PER_VALUE)
    matrix = create_csr(limbs.ravel(), limb_columns.ravel(), indptr, column_count * _LIMB_COUNT)
    matrix.eliminate_zeros()
    return matrix


def decode_values(matrix: EncodedSums) -> tuple[Array, Array, Array]:
    """The CSR `indptr`, sorted columns and float64 values of an encoded matrix."""
    matrix = matrix.sorted_indices()
    columns, limbs = np.divmod(matrix.indices.astype(np.int64), _LIMB_COUNT)
    starts_value = np.diff(columns, prepend=-1) != 0
    starts_value[matrix.indptr[matrix.indptr < len(columns)]] = True
    terms = np.ldexp(matrix.data.astype(np.float64), limbs * _LIMB_BITS - _EXPONENT_BIAS)
    # `bincount` adds in order, so from the least significant limb up.
    values = np.bincount(np.cumsum(starts_value) - 1, terms).astype(np.float64, copy=False)
    starts = np.flatnonzero(starts_value)
    return np.searchsorted(starts, matrix.indptr), columns[starts], values
