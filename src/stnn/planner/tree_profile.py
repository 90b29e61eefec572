"""The profile that predicts a KD-tree's work: how fast the row count grows with the distance from a query."""

import numpy as np

from stnn.core.results import Array
from stnn.engines.base import OperationCounts, Probes
from stnn.kernels.compiler.jit import kernel
from stnn.kernels.simd.memory import pointer
from stnn.metrics.base import Metric
from stnn.metrics.dense import RowRoutine, compute_row_distances, embed_radii, get_distance_routine, get_radius_routine

PROBE_COUNT = 16
# Assumed for a radius search that has not been profiled.
TYPICAL_HITS = 10
_TILE_ROWS = 64
# The nearest few sampled rows give the dimension, which extends each probe's curve to shorter distances.
_NEAREST = 6
# At the shorter distances that a search meets, edges matter less and the dimension is higher.
_DIMENSION_FACTOR = 1.2
_LEAF_ROWS = 22
# Fitted on uniform, clustered, correlated and real rows: a search scores about the rows within the k-th
# distance plus this share of a leaf's radius, added as this power.
_LEAF_RADIUS_FRACTION, _POWER = 0.63, 0.73
# Boxes fit loosely around rows in a subspace that is not axis-aligned.
_ROTATION_EXPONENT = 0.6


@kernel
def _fill_distances(routine: RowRoutine, reach: tuple[int, int], probes: Array, rows: Array, distances: Array) -> None:
    for start in range(0, rows.size, _TILE_ROWS):
        for probe in range(len(probes)):
            out = pointer(distances, probe * rows.size + start)
            compute_row_distances(
                routine, pointer(rows, start), _TILE_ROWS, pointer(probes, probe * routine.width), out, probe == 0
            )
            embed_radii(reach, out, _TILE_ROWS, out)


class TreeProfile:
    """The embedded distances from a few queries, or else rows, to about `size` rows. It needs 80 rows."""

    def __init__(self, rows: Array, metric: Metric, size: int, sample: Probes | None = None) -> None:
        assert metric.geometry is not None
        size = min(size, len(rows) - PROBE_COUNT) // _TILE_ROWS * _TILE_ROWS
        # A prime step visits no row twice, and does not alias with periodic data.
        indices = np.arange(size + PROBE_COUNT) * 2654435761 % len(rows)
        probes, distances = rows[indices[size:]].astype(np.float64), np.empty((PROBE_COUNT, size))
        limits = np.full(PROBE_COUNT, np.inf)
        if sample is not None:
            limits = np.resize(sample.embed_limits(metric), PROBE_COUNT)
            probes = probes if sample.queries is None else np.resize(sample.queries, probes.shape)
        _fill_distances(
            get_distance_routine(metric, rows),
            get_radius_routine(metric.geometry, metric.params),
            probes,
            indices[:size],
            distances,
        )
        distances.sort(axis=1)
        self._row_count, self._step = len(rows), len(rows) / size
        # Rows that have many duplicates cost a search almost nothing, as queries or as neighbors.
        is_distinct = distances[:, 0] > metric.geometry.reach(0.0, metric.params)
        self._distances, self._limits = (each[is_distinct].clip(1e-300, 1e300) for each in (distances, limits))
        self._has_limits = sample is not None
        logs = np.log(self._distances[:, :_NEAREST])
        growths = np.sort(logs[:, -1] - logs[:, :-1].mean(axis=1))
        growth = growths[len(growths) // 2] if len(growths) else 1.0
        width = metric.geometry.point_width or rows.shape[1]
        self.dimension = float(min(max(_DIMENSION_FACTOR / max(growth, 1e-3), 1), width))
        looseness = min(width / self.dimension, self.dimension) ** _ROTATION_EXPONENT
        self._rows_per_rank = self._step * looseness * len(logs) / PROBE_COUNT
        # Where a curve would reach its last near row. The real one may lie beyond a gap, in another cluster.
        stretches = np.log(_NEAREST / np.arange(1, _NEAREST + 1)) / self.dimension
        self._anchors = np.exp((logs + stretches).min(axis=1))
        self._counts: dict[int, OperationCounts] = {}

    def _estimate_radii(self, count: int) -> Array:
        """For each probe, the radius that holds this many of all the rows."""
        rank = count / self._step
        if rank >= _NEAREST:
            return self._distances[:, min(int(rank), self._distances.shape[1]) - 1]
        return self._anchors * (rank / _NEAREST) ** (1 / self.dimension)

    def estimate_relative_radius(self, k: int) -> float:
        """The usual distance of the k-th neighbor, as a share of the usual distance of any row."""
        medians = self._distances[:, self._distances.shape[1] // 2]
        return float(np.median(self._estimate_radii(k) / medians)) if len(medians) else 1.0

    def _estimate_ranks(self, radii: Array) -> float:
        """Return the sum over the probes of the sampled rows within `radii`, extrapolated below the nearest."""
        counted = [distances.searchsorted(radius) for distances, radius in zip(self._distances, radii, strict=True)]
        extrapolated = _NEAREST * (np.minimum(radii, self._anchors) / self._anchors) ** self.dimension
        return float(np.maximum(extrapolated, counted).sum())

    def estimate_counts(self, k: int) -> OperationCounts:
        """For one query in a KD-tree. k is 0 for a radius search."""
        if k not in self._counts:
            radii, results = np.minimum(self._estimate_radii(k or TYPICAL_HITS), self._limits), float(k or TYPICAL_HITS)
            if self._has_limits and not k:
                radii, results = self._limits, max(1.0, self._estimate_ranks(self._limits) * self._step / PROBE_COUNT)
            radii = (radii**_POWER + (_LEAF_RADIUS_FRACTION * self._estimate_radii(_LEAF_ROWS)) ** _POWER) ** (
                1 / _POWER
            )
            scored = _LEAF_ROWS + k + self._estimate_ranks(radii) / PROBE_COUNT * self._rows_per_rank
            self._counts[k] = OperationCounts(min(self._row_count, scored), results, results)
        return self._counts[k]
