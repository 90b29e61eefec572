"""The types in the estimators' public signatures. The aliases are lazy, so this imports no other library."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from scipy import sparse
    from sklearn.metrics import DistanceMetric
    from sklearn.model_selection import BaseCrossValidator

    from stnn.core.results import Array


class HasShape(Protocol):
    """A data frame, a SciPy sparse matrix, a device array or a Dask collection."""

    @property
    def shape(self) -> object: ...


type DataLike = ArrayLike | HasShape
type MetricLike = str | Callable[..., float] | DistanceMetric
type Splits = int | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]]
type Graph = sparse.csr_matrix | sparse.csr_array
# The default container. `output_type`, or queries on a device, select another at run time.
type OutputArray = Array
