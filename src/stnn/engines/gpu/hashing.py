"""Dense points for sparse rows, so that the 8-bit screen serves them too.

Columns are hashed to buckets, and a coordinate is the Euclidean length of a row's part in one bucket. By the
Cauchy-Schwarz inequality that keeps every length and lowers no inner product, so it brings no two rows farther apart.
"""

import torch
import triton
import triton.language as tl

from stnn.engines.gpu.distances.walk import unit_scale
from stnn.engines.gpu.embeddings import as_given, unit_length
from stnn.engines.gpu.metric_specs import GpuMetric
from stnn.engines.gpu.rows import SparseRows
from stnn.metrics.base import TINY_PRODUCT

# Two rows of v values each share about v / this many buckets by chance.
_BUCKETS_PER_VALUE = 64
_MIN_BUCKETS, _MAX_BUCKETS = 256, 4096
_RUN = tl.constexpr(64)


def choose_bucket_count(width: int, values_per_row: float) -> int | None:
    """None if rows are so long that most of their buckets would collide."""
    if width > _MAX_BUCKETS and 16 * values_per_row > _MAX_BUCKETS:
        return None
    count = triton.next_power_of_2(int(max(_BUCKETS_PER_VALUE * values_per_row, _MIN_BUCKETS)))
    return int(min(count, _MAX_BUCKETS, width))


@triton.jit(do_not_specialize=["bucket_count", "hashed"])
def _add_to_buckets(
    rows: SparseRows,
    sums: tl.tensor,
    scales: tl.tensor,
    bucket_count: tl.tensor,
    hashed: tl.tensor,
    POWER: tl.constexpr,
) -> None:
    row = tl.program_id(0)
    start, length = tl.load(rows.starts + row), tl.load(rows.lengths + row)
    run, peaks = tl.arange(0, _RUN), tl.full((_RUN,), 0, tl.float64)
    for first in range(0, length, _RUN):
        peaks = tl.maximum(peaks, tl.abs(tl.load(rows.data + start + first + run, first + run < length, 0.0)))
    scale = unit_scale(tl.max(peaks))
    tl.store(scales + row, scale)
    for first in range(0, length, _RUN):
        inside = first + run < length
        values = tl.load(rows.data + start + first + run, inside, 0.0)
        columns = tl.load(rows.columns + start + first + run, inside, 0).to(tl.int64)
        # Fibonacci hashing spreads consecutive columns evenly.
        buckets = tl.where(hashed != 0, (((columns * 0x61C88647) & 0xFFFFFFFF) * bucket_count) >> 32, columns)
        terms = (values != 0).to(tl.float64)
        for _ in tl.static_range(POWER):
            terms *= tl.abs(values) * scale
        tl.atomic_add(sums + row.to(tl.int64) * bucket_count + buckets, terms, inside, sem="relaxed")


def hash_rows(rows: SparseRows, metric: GpuMetric, width: int, bucket_count: int) -> torch.Tensor:
    """The float64 point of each row."""
    sums, scales = rows.data.new_zeros((rows.size, bucket_count)), rows.data.new_empty((rows.size, 1))
    hashed = int(bucket_count < width)
    _add_to_buckets[(rows.size,)](rows, sums, scales, bucket_count, hashed, metric.hashed_power, num_warps=1)
    if metric.embed is not as_given:
        return unit_length(sums.sqrt_())
    # The sign rounds a subnormal coordinate up.
    signs = sums.sign()
    return sums.sqrt_().div_(scales).add_(signs, alpha=TINY_PRODUCT)
