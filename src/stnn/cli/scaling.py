"""Standardizing columns by the training rows."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stnn.cli.report import InputError
from stnn.core.results import Array, Matrix
from stnn.core.threads import parallel_map, split_range
from stnn.metrics.estimates import Moments, moments_of

# Fixed, so that the result is the same for any number of threads.
_ROWS_PER_SUMMARY = 1 << 13
_VALUES_PER_TASK = 1 << 16


class Scaling(NamedTuple):
    """Each column becomes (value - center) / spread. A constant column has center 0 and spread 1."""

    center: Array
    spread: Array

    @classmethod
    def fit(cls, rows: Matrix, get_column_name: Callable[[int], str], threads: int) -> "Scaling":
        dense = isinstance(rows, np.ndarray)
        chunks = [rows[span] for span in split_range(len(rows), _ROWS_PER_SUMMARY)] if dense else [rows]
        summaries = parallel_map(functools.partial(moments_of, "seuclidean"), chunks, threads)
        moments = functools.reduce(Moments.merge, summaries)
        variance = np.where(moments.varies, moments.scatter / moments.rows, 1)
        if not (is_in_range := np.isfinite(variance) & (variance >= np.finfo(np.float64).smallest_normal)).all():
            raise InputError(
                f"The variance of column {get_column_name(int(is_in_range.argmin()))!r} "
                "is beyond the range of float64. "
                "Change its unit, or pass --no-scale."
            )
        # Centering would fill in every zero of sparse rows.
        return cls(np.where(moments.varies & dense, moments.origin + moments.mean, 0), np.sqrt(variance))

    def apply(self, rows: Matrix, threads: int) -> Matrix:
        """Overwrites `rows` where they are a writable float64 array."""
        if not isinstance(rows, np.ndarray):
            if self.center.any():
                return self.apply(rows.toarray(), threads)
            return type(rows)((rows.data / self.spread[rows.indices], rows.indices, rows.indptr), rows.shape)
        scaled = rows if rows.dtype == np.float64 and rows.flags.writeable else np.empty(rows.shape)

        def run(span: slice) -> None:
            with np.errstate(over="ignore"):
                np.subtract(rows[span], self.center, out=scaled[span])
                scaled[span] /= self.spread

        parallel_map(run, split_range(len(rows), _VALUES_PER_TASK // rows.shape[1]), threads)
        return scaled
