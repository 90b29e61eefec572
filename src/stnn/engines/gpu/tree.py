"""A tree of bounding boxes over rows in Hilbert order, for points of few coordinates."""

import math
from collections.abc import Iterator

import torch
import triton
from torch.nn.functional import pad

from stnn.engines.base import BuildArguments, SearchStats
from stnn.engines.gpu.device_rows import Batch, DeviceRows, pad_order
from stnn.engines.gpu.embeddings import as_given
from stnn.engines.gpu.hardware import Hardware
from stnn.engines.gpu.hilbert import compute_keys, fit_grid
from stnn.engines.gpu.merging import split_by_total
from stnn.engines.gpu.metric_specs import GpuMetric
from stnn.engines.gpu.pairs import MAX_PAIRS, Pairs
from stnn.engines.gpu.rows import DenseRows, Rows
from stnn.engines.gpu.traversal import FANOUT, LEVEL_COUNT, Queries, Tree, traverse
from stnn.metrics.base import Space

_NORMS = {Space.MANHATTAN: 1, Space.EUCLIDEAN: 2, Space.CHEBYSHEV: 0}
_GRID_ROWS = 1024
_MAX_BATCH, _EMBEDDED_VALUES = 1 << 21, 1 << 22
# A filter can make a query visit every leaf, and Ctrl-C cannot stop a launch.
_MAX_FILTERED_PAIRS = 1 << 36
# Fewer queries find too few of each other's leaves in the cache to repay sorting them.
_MIN_SORTED_QUERIES = 1 << 15
_MAX_QUERIES_PER_PROGRAM, _MIN_PROGRAMS_PER_PROCESSOR = 8, 256


class TreeSearcher:
    """Never changes once built."""

    @staticmethod
    def estimate_row_bytes(source: BuildArguments, metric: GpuMetric) -> int:
        """What the build adds to each row."""
        return int(source.rows.shape[1] * (source.rows.dtype.itemsize + 1))

    def __init__(self, source: BuildArguments, hardware: Hardware, metric: GpuMetric, rows: Rows) -> None:
        assert isinstance(rows, DenseRows)
        self._metric, self._shape, width = metric, hardware.shapes.elementwise, rows.data.shape[1]
        # Points that are the rows themselves take no memory.
        self._piece_size = _EMBEDDED_VALUES // width // FANOUT * FANOUT if self._copies(rows.data) else 1 << 30
        self._grid = fit_grid(metric.embed(rows.data[:: math.ceil(rows.size / _GRID_ROWS)].double()))
        keys = torch.cat([compute_keys(each, self._grid, self._shape) for each in self._iterate_points(rows)])
        self.rows = DeviceRows(hardware, metric, rows, width, pad_order(keys.argsort(stable=True)))
        numbers = self.rows.get_padded_rows(slice(None))
        ordered = rows.copy(numbers)
        boxes, first_rows = self._build_levels(ordered, numbers)
        scale, parameters = self._grid[-1:].clone(), (metric.exact.numbers, metric.reach_params)
        self._tree = Tree(ordered, self.rows.order, boxes, first_rows, scale, *parameters)

    def _copies(self, values: torch.Tensor) -> bool:
        return self._metric.embed is not as_given or not values.is_floating_point()

    def _embed(self, values: torch.Tensor) -> torch.Tensor:
        return self._metric.embed(values.double()) if self._copies(values) else values

    def _iterate_points(self, rows: DenseRows) -> Iterator[torch.Tensor]:
        return map(self._embed, rows.data.split(self._piece_size))

    def _build_levels(self, ordered: DenseRows, numbers: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        ends = [each.view(-1, FANOUT, each.shape[1]).aminmax(dim=1) for each in self._iterate_points(ordered)]
        sides = torch.cat([torch.cat([low, -high], dim=1) for low, high in ends]).double()
        # With the first row as one more column, one minimum takes all. No query visits the padding, at infinity.
        level = torch.cat([sides, numbers.view(-1, FANOUT).amin(1, keepdim=True)], dim=1)
        level, levels = level[: triton.cdiv(self.rows.rows.size, FANOUT)], []
        for _ in range(LEVEL_COUNT):
            levels.append(pad(level, (0, 0, 0, -len(level) % FANOUT), value=math.inf).view(-1, FANOUT, level.shape[1]))
            level = levels[-1].amin(1)
        nodes = torch.cat(levels)
        return nodes[:, :, :-1].mT.contiguous(), nodes[:, :, -1].clamp(max=2**31 - 1).int().contiguous()

    def get_batch_size(self, k: int, *, filtered: bool) -> int:
        """How many queries to take at once. k is 0 for a radius search."""
        size = min(_MAX_BATCH * FANOUT // max(k, FANOUT), self._piece_size)
        return min(size, _MAX_FILTERED_PAIRS // self.rows.rows.size) if filtered else size

    def _prepare(self, batch: Batch) -> Queries:
        assert isinstance(batch.queries, DenseRows)
        points = self._embed(batch.queries.data).contiguous()
        if batch.size < _MIN_SORTED_QUERIES:
            order = torch.arange(batch.size, device=points.device)
        else:
            order = compute_keys(points, self._grid, self._shape).argsort()
        return Queries(batch.queries, points, batch.limits, batch.own_rows, order)

    def _traverse(
        self,
        batch: Batch,
        queries: Queries,
        out: tuple[torch.Tensor, torch.Tensor],
        offsets: torch.Tensor | None,
        stats: SearchStats,
    ) -> bool:
        """Wait for the device, and tell whether `out` may have a distance that float64 cannot hold."""
        metric, count, totals = self._metric, len(queries.order), queries.order.new_zeros(2)
        assert metric.space is not None
        # Consecutive queries share their leaves, which one program finds in its processor's cache.
        programs = self.rows.hardware.processors * _MIN_PROGRAMS_PER_PROCESSOR
        per_program = min(_MAX_QUERIES_PER_PROGRAM, 1 + count // programs)
        traverse[(triton.cdiv(count, per_program),)](
            *(metric.exact.distance, metric.reach, self._tree, queries, batch.labels, *out, offsets, totals),
            *(self.rows.rows.size, count, per_program, out[0].shape[1] if offsets is None else 1),
            *(_NORMS[metric.space], queries.points.shape[1], self.rows.width),
            *(metric.exact.weighted, metric.exact.halves),
            **self.rows.hardware.shapes.traversal.get_launch_options(fused=False),
        )
        leaf_count, out_of_range = totals.tolist()
        stats.add_counts(collected=leaf_count * FANOUT, verified=leaf_count * FANOUT, rows_scored=leaf_count * FANOUT)
        return bool(out_of_range)

    def nearest(self, batch: Batch, out: tuple[torch.Tensor, torch.Tensor], stats: SearchStats) -> bool:
        """Fill `out`, and tell whether it may have a distance that float64 cannot hold."""
        return self._traverse(batch, self._prepare(batch), out, None, stats)

    def within(self, batch: Batch, stats: SearchStats) -> Iterator[Pairs]:
        """The pairs within the limits, in parts. One walk counts them, and a second writes them."""
        queries, counts = self._prepare(batch), torch.full_like(batch.limits, -(2**31), dtype=torch.int64)
        self._traverse(batch, queries, (batch.limits.new_empty(1), batch.own_rows.new_empty(1)), counts, stats)
        ends = counts.cumsum(0)
        host_ends = ends.cpu().numpy()
        for span in split_by_total(host_ends, MAX_PAIRS):
            start = int(host_ends[span.start - 1]) if span.start else 0
            if (size := int(host_ends[span.stop - 1]) - start) > 0:
                order = torch.arange(span.start, span.stop, device=ends.device)
                out = batch.limits.new_empty(size), batch.own_rows.new_empty(size)
                self._traverse(batch, queries._replace(order=order), out, ends - counts - start, SearchStats())
                yield Pairs(order.int().repeat_interleave(counts[span], output_size=size), out[1], out[0])
