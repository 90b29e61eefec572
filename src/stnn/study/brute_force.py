"""Brute force by matrix product, as in most libraries. It suffers cancellation, so it is a baseline, not an oracle."""

import numpy as np

from stnn.core.results import Array, Neighbors
from stnn.core.threads import parallel_map, split_evenly, split_range

_MATRIX_VALUES = 1 << 24
_MIN_VALUES_PER_THREAD = 1 << 16


def search_brute_force(X: Array, Q: Array, k: int, threads: int) -> Neighbors:
    """Multiply each block of queries by X, then partially sort each row, in the precision of X."""
    neighbors, row_squares = Neighbors.empty(len(Q), k), np.einsum("ij,ij->i", X, X)
    for block in split_range(len(Q), _MATRIX_VALUES // len(X)):
        _search_block(X, row_squares, Q[block], neighbors.part(block), threads)
    return neighbors


def _search_block(X: Array, row_squares: Array, Q: Array, out: Neighbors, threads: int) -> None:
    k, products, query_squares = out.indices.shape[1], (-2 * Q) @ X.T, np.einsum("ij,ij->i", Q, Q)

    def select(queries: slice) -> None:
        scores = products[queries]
        scores += row_squares
        nearest = scores.argmin(axis=1, keepdims=True) if k == 1 else np.argpartition(scores, k - 1)[:, :k]
        scores = np.take_along_axis(scores, nearest, axis=1)
        order = np.argsort(scores)
        out.indices[queries] = np.take_along_axis(nearest, order, axis=1)
        squares = np.take_along_axis(scores, order, axis=1) + query_squares[queries, None]
        out.distances[queries] = np.sqrt(np.maximum(squares, 0))

    threads = min(threads, 1 + products.size // _MIN_VALUES_PER_THREAD)
    parallel_map(select, split_evenly(len(Q), 4 * _MIN_VALUES_PER_THREAD // len(X), threads), threads)
