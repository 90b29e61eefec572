"""Putting together, on the device, results that were found in parts."""

from collections.abc import Iterator

import numpy as np
import torch

from stnn.core.device_arrays import as_tensor, convert_like, is_device
from stnn.core.results import NO_ROW, Array, Hits, Neighbors
from stnn.core.threads import split_range
from stnn.engines.gpu.pairs import MAX_PAIRS, Pairs


def split_by_total(ends: Array, size: int) -> list[slice]:
    """Consecutive slices that each add at most `size` to a running total, unless one item alone adds more."""
    slices, start = [], 0
    while start < len(ends):
        stop = max(start + 1, int(np.searchsorted(ends, (ends[start - 1] if start else 0) + size, "right")))
        slices.append(slice(start, stop))
        start = stop
    return slices


def merge_neighbors(out: Neighbors, later: Neighbors, first_row: int) -> None:
    """Add to `out`, on the host or the device, the device's results for rows numbered from `first_row`."""
    queries, k = out.indices.shape
    for span in split_range(queries, MAX_PAIRS // (2 * k)):
        kept, (distances, rows) = out.part(span), map(as_tensor, later.part(span))
        parts = [
            Pairs.from_neighbors(*(as_tensor(each).to(rows.device) for each in kept)),
            Pairs.from_neighbors(distances, rows.where(rows == NO_ROW, rows + first_row)),
        ]
        for result, merged in zip(kept, Pairs.join(parts).ordered().first(len(rows), k), strict=True):
            as_tensor(result).copy_(merged)


def merge_hits(found: dict[int, Hits]) -> list[Hits]:
    """The hits of consecutive runs of queries, from their device hits among the rows numbered from each key."""
    if len(found) == 1:
        return [found[0]]
    parts = []
    for first_row, hits in found.items():
        indptr, rows, distances = map(as_tensor, hits)
        parts.append(
            Pairs(torch.repeat_interleave(indptr.diff(), output_size=len(rows)).int(), rows + first_row, distances)
        )
    return list(iter_ordered_hits(parts, len(indptr) - 1, rows.device, rows.device))


def iter_ordered_hits(parts: list[Pairs], queries: int, device: torch.device, home: torch.device) -> Iterator[Hits]:
    """The hits of consecutive runs of queries, ordered on the device, as tensors in the memory of `home`."""
    parts = parts or [Pairs.none(device)]
    starts = [part.starts(queries).cpu().numpy() for part in parts]
    indptr = np.sum(starts, axis=0)
    for run in split_by_total(indptr[1:], MAX_PAIRS):
        shares = [part.take(slice(at[run.start], at[run.stop])) for part, at in zip(parts, starts, strict=True)]
        pairs = Pairs.join([share.to(device) for share in shares]).ordered()
        offsets = torch.from_numpy(indptr[run.start : run.stop + 1] - indptr[run.start])
        yield Hits(offsets.to(home), pairs.rows.long().to(home), pairs.distances.to(home))


def stack_hits(batches: list[Hits], model: object) -> Hits:
    """Join the hits of consecutive queries into arrays of the kind of `model`. Empties `batches` on the host."""
    if not is_device(model):
        batches[:] = [Hits(*(np.asarray(each) for each in hits)) for hits in batches]
        return Hits.stack(batches)
    if len(batches) == 1:
        return Hits(*(convert_like(model, as_tensor(each)) for each in batches[0]))
    indptrs, rows, distances = zip(*(map(as_tensor, hits) for hits in batches), strict=True)
    counts = torch.cat([indptrs[0][:1], *(indptr.diff() for indptr in indptrs)])
    return Hits(*(convert_like(model, each) for each in (counts.cumsum(0), torch.cat(rows), torch.cat(distances))))
