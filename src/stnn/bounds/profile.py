"""Estimating from a sample what a projection and cells would save. This affects only speed."""

import math

import numpy as np

from stnn.bounds.axes import orthonormalize
from stnn.bounds.codes import TYPICAL_ERROR
from stnn.bounds.linear import compute_inner_products
from stnn.bounds.projection import SOFTENING
from stnn.core.results import Array

PROBE_COUNT = 48
_TAIL_LENGTH = 12
# Neighbor distances, as fractions of the distance from the center.
_QUANTIZATION_RATIO, _NEAR_RATIO, _FAR_RATIO = 0.1, 0.5, 0.85
_VARIANCE_SAMPLE_ROWS = 256


class ScanProfile:
    """Uses the first rows of a centered, scaled sample as probe queries against the others."""

    def __init__(self, sample: Array, row_count: int, k: int, product_center: Array | None) -> None:
        """`product_center` is None for Euclidean distance; for inner products, what was subtracted from the sample."""
        self._rows, self._products = sample[PROBE_COUNT:], product_center is not None
        self._probes = sample[:PROBE_COUNT] if product_center is None else sample[:PROBE_COUNT] + product_center
        self._weight = row_count / len(self._rows) / PROBE_COUNT
        self._squares = [np.einsum("ij,ij->i", item, item) for item in (self._probes, self._rows)]
        self._dots = np.ascontiguousarray(compute_inner_products(self._rows, self._probes).T)
        self.radii = self._extrapolate_radii(k * len(self._rows) / row_count)
        # For each candidate code width, the inner products that the screen would compute.
        self._dots_by_width = {sample.shape[1]: self._dots}

    def _add_squared_norms(self) -> Array:
        return self._squares[0][:, None] + self._squares[1]

    def _extrapolate_radii(self, rank: float) -> Array:
        """Estimate each probe's distance at `rank`, which may be below 1, assuming an exponential tail."""
        keys = -self._dots if self._products else self._add_squared_norms() - 2 * self._dots
        last = min(keys.shape[1] - 1, max(_TAIL_LENGTH, int(rank)))
        nearest = np.sort(np.partition(keys, last, axis=1)[:, : last + 1], axis=1).astype(np.float64)
        if not self._products:
            nearest = np.log(np.maximum(nearest, 1e-30)) / 2
        spacing = (nearest[:, _TAIL_LENGTH, None] - nearest[:, :_TAIL_LENGTH]).mean(axis=1)
        # Probes with a small spacing cost the most, so their spacing is not replaced by the median.
        spacing = np.minimum(spacing, np.median(spacing))
        radii = nearest[:, 1] + spacing * math.log(rank / 2) if rank < 2 else nearest[:, min(last, int(rank) - 1)]
        return (radii if self._products else np.exp(radii)).astype(np.float32)

    def has_flat_spectrum(self, axis_count: int) -> bool:
        """Return whether the variance is so evenly distributed that `axis_count` axes would explain little of it."""
        # If neighbors are near, a small explained variance suffices.
        if self._products or np.median(self.radii**2 - _NEAR_RATIO**2 * self._squares[0]) < 0:
            return False
        basis = orthonormalize(self._probes[: self._probes.shape[1] // 2], 1)
        explained = np.square(compute_inner_products(self._rows[:_VARIANCE_SAMPLE_ROWS], basis)).sum(axis=0)
        total = self._squares[1][:_VARIANCE_SAMPLE_ROWS].sum()
        residual = total - explained.sum()
        # Further axes would each explain about as much variance as the later axes of the basis.
        return bool(
            residual > 0.4 * total and residual > (0.8 * axis_count - len(basis)) * explained[len(basis) // 2 :].mean()
        )

    def has_distant_neighbors(self) -> bool:
        """Return whether neighbors are about as far as the center, so that cells would not prune or refine codes."""
        norms = np.sqrt(self._squares[0])
        return bool(
            (self.radii > _FAR_RATIO * norms).mean() > 0.7 and (self.radii > _QUANTIZATION_RATIO * norms).mean() > 0.96
        )

    def evaluate_projections(self, axes: Array, widths: list[int], threads: int) -> None:
        """Add the ascending `widths` to those of `estimate_candidates`. Each includes the residual coordinate."""
        probes, rows = (compute_inner_products(item, axes.T, threads) for item in (self._probes, self._rows))
        softening = 0 if self._products else SOFTENING
        dots, squares = np.full_like(self._dots, -softening), self._squares
        for start, stop in zip([1, *widths], widths, strict=False):
            parts = [item[:, start - 1 : stop - 1] for item in (probes, rows)]
            dots += compute_inner_products(parts[1], parts[0]).T
            squares = [
                residual - np.einsum("ij,ij->i", part, part) for residual, part in zip(squares, parts, strict=True)
            ]
            self._dots_by_width[stop] = dots + np.outer(
                *(np.sqrt(np.maximum(residual, 0) + softening) for residual in squares)
            )

    def estimate_candidates(self, center_distances: Array | None = None) -> dict[int, float]:
        """Estimate the candidates per query for each width. With `center_distances`, assume codes relative to cells."""
        probe_norms, row_norms = np.sqrt(self._squares[0])[:, None], np.sqrt(self._squares[1])
        if center_distances is not None:
            probe_norms = row_norms = np.maximum(center_distances, self.radii)[:, None]
        norms = 2 * probe_norms * row_norms if self._products else probe_norms + row_norms
        thresholds = self.radii[:, None] + TYPICAL_ERROR * norms
        min_dots = -thresholds if self._products else (self._add_squared_norms() - thresholds * thresholds) / 2
        return {width: self._weight * np.count_nonzero(dots >= min_dots) for width, dots in self._dots_by_width.items()}
