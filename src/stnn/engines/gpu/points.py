"""The points that the screen codes: rows embedded, hashed if they are sparse, and projected if the plan says so."""

from typing import NamedTuple

import numpy as np
import torch

from stnn.bounds.frame import Frame, fit_frame
from stnn.bounds.projection import SOFTENING
from stnn.core.results import Array
from stnn.core.threads import split_range
from stnn.engines.gpu.embeddings import as_given
from stnn.engines.gpu.hashing import hash_rows
from stnn.engines.gpu.lists import TILE_ROWS
from stnn.engines.gpu.metric_specs import GpuMetric
from stnn.engines.gpu.rows import DenseRows, Rows, SparseRows, upload
from stnn.metrics.base import Space

# In float64, a projection of a point up to 8 long is this close to the exact one. A code's error covers longer ones,
# given that the codes' center is at most _MAX_CENTER long.
PROJECTION_ERROR, _MAX_CENTER = 2.0**-30, 4.0
_FRAME_ROWS = 256
_VALUES_PER_PIECE, _ROWS_PER_PIECE = 1 << 23, 1 << 20


def _upload_frame(frame: Frame, device: torch.device) -> torch.Tensor:
    return upload(np.append(frame.center, frame.scale), device)


def _apply_frame(points: torch.Tensor, frame: torch.Tensor) -> torch.Tensor:
    return (points - frame[:-1]).mul_(frame[-1])


class PointMap(NamedTuple):
    metric: GpuMetric
    row_width: int
    bucket_count: int  # of sparse rows
    frame: torch.Tensor  # the center of the codes, then their scale
    reach_scale: torch.Tensor  # turns a reach into the units of the codes
    projection: tuple[torch.Tensor, torch.Tensor] | None = None  # the frame of the embedded rows, and the axes

    @classmethod
    def fit(cls, metric: GpuMetric, rows: Rows, width: int, bucket_count: int, shuffled: torch.Tensor) -> "PointMap":
        """Center and scale from the first few of the `shuffled` row numbers."""
        unfitted = cls(metric, width, bucket_count, torch.empty(0), torch.empty(0))
        count = min(rows.size, _FRAME_ROWS, 1 + _VALUES_PER_PIECE // (bucket_count or width))
        points = unfitted.embed(rows.take(shuffled[:count])).cpu().numpy()
        # Products change with the center. Hashed points have a rounding error in proportion to their own length.
        if metric.space is Space.INNER_PRODUCT or bucket_count:
            frame = Frame(np.zeros(points.shape[1]), fit_frame(np.vstack([points, -points])).scale)
        else:
            frame = fit_frame(points)
        uploaded = _upload_frame(frame, shuffled.device)
        return unfitted._replace(frame=uploaded, reach_scale=uploaded[-1:].clone())

    def project(self, axes: Array, center: Array) -> "PointMap":
        """Keep only these orthonormal `axes` and the remainder's length, as `bounds.projection` does."""
        frame = _upload_frame(Frame(center.clip(-_MAX_CENTER, _MAX_CENTER), 1.0), self.frame.device)
        return self._replace(frame=frame, projection=(self.frame, upload(axes, frame.device)))

    @property
    def width(self) -> int:
        return len(self.frame) - 1

    @property
    def values_per_row(self) -> int:
        return self.bucket_count or self.row_width

    def embed(self, rows: Rows) -> torch.Tensor:
        """The points of float64 rows."""
        if isinstance(rows, SparseRows):
            points = hash_rows(rows, self.metric, self.row_width, self.bucket_count)
        else:
            points = self.metric.embed(rows.data)
        if self.projection is None:
            return points
        points = _apply_frame(points, self.projection[0])
        projected = points @ self.projection[1]
        squares = (torch.linalg.vector_norm(each, dim=1, keepdim=True).square_() for each in (points, projected))
        return torch.cat([projected, torch.sub(*squares).clamp_(min=0).add_(SOFTENING).sqrt_()], dim=1)

    def embed_in_frame(self, rows: Rows) -> torch.Tensor:
        """As `embed`, in the units of the codes."""
        return _apply_frame(self.embed(rows), self.frame)

    @property
    def _is_identity(self) -> bool:
        return self.metric.embed is as_given and not self.bucket_count and self.projection is None

    def gather(self, rows: Rows, numbers: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The points of some rows, and their numbers in it unless it holds just those."""
        if isinstance(rows, DenseRows) and self._is_identity:
            return rows.data, numbers
        return self.embed(rows.take(numbers)), None

    def split_positions(self, count: int) -> list[slice]:
        """Whole tiles, as many at a time as `gather` takes in bounded memory."""
        size = _ROWS_PER_PIECE if self._is_identity else _VALUES_PER_PIECE // max(self.values_per_row, 32)
        return split_range(count, max(1, size // TILE_ROWS) * TILE_ROWS)
