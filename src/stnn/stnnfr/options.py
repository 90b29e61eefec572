"""The method's options, and the metrics that it serves."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from stnn.core.results import Array
from stnn.metrics.base import Metric
from stnn.metrics.table import EUCLIDEAN_METRIC_NAMES

_STEPS = 10


def check_options(metric: Metric, params: dict[str, Any]) -> None:
    if metric.traits.from_euclidean is None or metric.geometry is None:
        raise ValueError(
            f"algorithm='stnnfr' needs a metric that reduces to Euclidean ({', '.join(EUCLIDEAN_METRIC_NAMES)}), "
            f"which {metric.name!r} as given does not. Use algorithm='auto'."
        )
    Options.read(params)


class Options(NamedTuple):
    rings: int | None  # the paper's G; None solves the equation for each query
    taus: Array | None  # the paper's T; None takes even steps from k/n

    @classmethod
    def read(cls, params: dict[str, Any]) -> "Options":
        rings, taus = params.get("rings", 1), params.get("taus")
        if rings is not None and (not isinstance(rings, numbers.Integral) or isinstance(rings, bool) or rings < 1):
            raise ValueError(f"algo_params['rings'] must be a positive integer or None, not {rings!r}.")
        if taus is not None:
            taus = np.asarray(taus)
            numeric = taus.dtype.kind in "iuf" and taus.ndim == 1 and taus.size > 0
            if not (numeric and taus[0] > 0 and taus[-1] <= 1 and (taus[1:] > taus[:-1]).all()):
                raise ValueError(
                    f"algo_params['taus'] must list rising shares above 0 and at most 1, not {params['taus']!r}."
                )
        return cls(None if rings is None else min(int(rings), 2**53), taus)

    def schedule(self, k: int, rows: int) -> Array:
        """The fractions to try in turn. The last is 1, which means every row."""
        return np.union1d(np.linspace(min(k / rows, 1), 1, _STEPS) if self.taus is None else self.taus, [1.0])
