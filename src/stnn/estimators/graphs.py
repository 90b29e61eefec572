"""Search results as sparse graphs."""

import numpy as np
from scipy import sparse
from sklearn import get_config

from stnn.core.results import NO_ROW, Array, Hits, Neighbors
from stnn.estimators.types import Graph
from stnn.kernels.compiler.jit import kernel
from stnn.prediction.votes import map_query_spans
from stnn.prediction.weights import as_hits

MODES = ("connectivity", "distance")


@kernel
def move_self_first(hits: Hits, max_duplicate_distance: float) -> None:
    """Move row i to the front of query i's neighbors, past rows that tie with it.

    If duplicates at a distance from 0 to `max_duplicate_distance` have displaced it, it replaces the last neighbor.
    """
    for row in range(hits.indptr.size - 1):
        first, stop = hits.indptr[row], hits.indptr[row + 1]
        for entry in range(first, stop):
            distance = hits.distances[entry]
            if distance != hits.distances[first]:
                break
            if hits.indices[entry] == row or (entry == stop - 1 and 0 <= distance <= max_duplicate_distance):
                for moved in range(entry, first, -1):
                    hits.indices[moved] = hits.indices[moved - 1]
                hits.indices[first] = row
                break


def remove_padding(result: Neighbors) -> Hits:
    if not (result.indices[:, -1] == NO_ROW).any():
        return as_hits(result)
    kept = result.indices != NO_ROW
    return Hits.from_counts(kept.sum(axis=1), result.indices[kept], result.distances[kept])


def as_graph(hits: Hits, columns: int, mode: str, threads: int) -> Graph:
    """Build a CSR graph that keeps each row's order and explicit zeros. It reuses the arrays of `hits`."""
    entries = len(hits.indices)
    # SciPy's graph routines need 32-bit indices where those are enough.
    index_type = sparse.get_index_dtype(maxval=max(entries, columns))
    indices: Array = np.empty(entries, index_type)

    def fill(span: slice) -> None:
        indices[span] = hits.indices[span]
        if mode == "connectivity":
            hits.distances[span] = 1.0

    map_query_spans(fill, entries, entries, threads)
    container = sparse.csr_array if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix
    return container((hits.distances, indices, hits.indptr.astype(index_type)), (len(hits.indptr) - 1, columns))
