"""The constructor parameters that the local and the Dask estimators share."""

from typing import Any

from sklearn.base import BaseEstimator

from stnn.estimators.parameters import check_choice, check_count
from stnn.estimators.types import MetricLike
from stnn.metrics.table import canonical_name
from stnn.prediction.outputs import OUTPUT_TYPES


class IndexParameters(BaseEstimator):
    """Stores the parameters unchanged, as `get_params` and `clone` require. `fit` validates them."""

    # Parameters only of the classes that cuML has.
    verbose: bool | int = False
    output_type: str | None = None

    def __init__(
        self,
        algorithm: str,
        leaf_size: int,
        metric: MetricLike,
        p: float | None,
        metric_params: dict[str, Any] | None,
        n_jobs: int | None,
        algo_params: dict[str, Any] | None,
        device: str | None,
    ) -> None:
        self.algorithm, self.leaf_size, self.algo_params = algorithm, leaf_size, algo_params
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.n_jobs, self.device = n_jobs, device

    def _check_parameters(self) -> None:
        check_count("leaf_size", self.leaf_size)
        check_choice("output_type", self.output_type, OUTPUT_TYPES)

    @property
    def _metric_name(self) -> str:
        return canonical_name(self.metric)
