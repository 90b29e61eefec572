"""The first k of a query's candidates in (distance, row) order.

One warp keeps 32 of them sorted, one in each lane, and merges the others in by a bitonic network. A larger k takes one
pass for each such page. An entry is a pair of an integer key, which sorts as the distance does, and a row.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from stnn.core.results import NO_ROW
from stnn.engines.gpu.distances.walk import any_of
from stnn.engines.gpu.hardware import Shape
from stnn.engines.gpu.pairs import Pairs

PAGE_SIZE = tl.constexpr(32)
# Bits of a query's flags.
MISSED, OUT_OF_RANGE = 1, 2
# Above this k, sorting all the candidates costs less than a pass for each page.
MAX_PAGED_K = 256
_MISSED, _OUT_OF_RANGE, _NO_ROW = tl.constexpr(MISSED), tl.constexpr(OUT_OF_RANGE), tl.constexpr(NO_ROW)
_EMPTY, _MAX_KEY, _INFINITY_BITS = tl.constexpr(2**31 - 1), tl.constexpr(2**63 - 1), tl.constexpr(0x7FF << 52)


class Candidates(NamedTuple):
    """The first `counts[query]` slots of each query, as far as there are slots."""

    rows: torch.Tensor  # int32[query, slot]
    distances: torch.Tensor  # likewise; NaN for a row that may not be returned
    counts: torch.Tensor  # int32

    def narrow(self, slot_count: int) -> "Candidates":
        return Candidates(self.rows[:, :slot_count], self.distances[:, :slot_count], self.counts)


@triton.jit
def _flip_negative(bits: tl.tensor) -> tl.tensor:
    return bits ^ ((bits >> 63) & _MAX_KEY)


@triton.jit
def to_key(distances: tl.tensor) -> tl.tensor:
    return _flip_negative(distances.to(tl.int64, bitcast=True))


@triton.jit
def to_distance(keys: tl.tensor) -> tl.tensor:
    return _flip_negative(keys).to(tl.float64, bitcast=True)


@triton.jit
def _precedes(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    return (first[0] < second[0]) | ((first[0] == second[0]) & (first[1] < second[1]))


@triton.jit
def _choose(condition: tl.tensor, first: tl.tensor, second: tl.tensor) -> tl.tensor:
    return tl.where(condition, first[0], second[0]), tl.where(condition, first[1], second[1])


@triton.jit
def get_lanes(entries: tl.tensor, lanes: tl.tensor) -> tl.tensor:
    lanes = lanes + tl.full(entries[1].shape, 0, tl.int32)
    return tl.gather(entries[0], lanes, 1), tl.gather(entries[1], lanes, 1)


@triton.jit
def _sort_bitonic(entries: tl.tensor, descending: tl.tensor, LOG_SIZE: tl.constexpr) -> tl.tensor:
    """Sort each bitonic run of 2^LOG_SIZE lanes."""
    lanes = tl.arange(0, PAGE_SIZE)[None, :]
    for step in tl.static_range(LOG_SIZE):
        other = get_lanes(entries, lanes ^ (1 << (LOG_SIZE - 1 - step)))
        keeps_larger = ((lanes & (1 << (LOG_SIZE - 1 - step))) != 0) ^ descending
        entries = _choose(_precedes(other, entries) ^ keeps_larger, other, entries)
    return entries


@triton.jit
def create_page(limits: tl.tensor) -> tl.tensor:
    """Empty entries, which only rows within the limits precede. Adding zero turns -0.0 into 0.0."""
    keys = to_key(limits + tl.full((limits.shape[0], PAGE_SIZE), 0, tl.float64))
    return keys, tl.full(keys.shape, _EMPTY, tl.int32)


@triton.jit
def create_start(QUERIES: tl.constexpr) -> tl.tensor:
    """The entry that precedes the first page."""
    return tl.full((QUERIES, PAGE_SIZE), -_MAX_KEY, tl.int64), tl.full((QUERIES, PAGE_SIZE), 0, tl.int32)


@triton.jit
def is_between(distances: tl.tensor, rows: tl.tensor, start: tl.tensor, end: tl.tensor) -> tl.tensor:
    entries = (to_key(distances), rows)
    return (distances == distances) & _precedes(start, entries) & _precedes(entries, end)


@triton.jit
def merge_into(page: tl.tensor, distances: tl.tensor, rows: tl.tensor, accepted: tl.tensor) -> tl.tensor:
    entries, lanes = (tl.where(accepted, to_key(distances), _MAX_KEY), rows), tl.arange(0, PAGE_SIZE)[None, :]
    for log_size in tl.static_range(1, 6):
        entries = _sort_bitonic(entries, (lanes & (1 << log_size)) == 0, log_size)
    return _sort_bitonic(_choose(_precedes(entries, page), entries, page), lanes < 0, 5)


@triton.jit
def store_page(page: tl.tensor, out: tl.tensor, queries: tl.tensor, first: tl.tensor, k: tl.tensor) -> tl.tensor:
    """Write ranks from `first` to (distances, indices). Return which may be distances that float64 cannot hold."""
    ranks, distances = first + tl.arange(0, PAGE_SIZE)[None, :], to_distance(page[0])
    offsets, inside, real = queries.to(tl.int64) * k + ranks, (queries >= 0) & (ranks < k), page[1] != _EMPTY
    tl.store(out[0] + offsets, tl.where(real, distances, float("inf")), inside)
    tl.store(out[1] + offsets, tl.where(real, page[1].to(tl.int64), _NO_ROW), inside)
    sizes = distances.to(tl.int64, bitcast=True) & _MAX_KEY
    return inside & real & ((sizes == _INFINITY_BITS) | (sizes == 1))


@triton.jit(
    do_not_specialize=["query_count", "capacity", "k", "presorted"],
    do_not_specialize_on_alignment=["distances", "indices"],
)
def _select(
    candidates: Candidates,
    limits: tl.tensor,
    radii: tl.tensor,
    distances: tl.tensor,
    indices: tl.tensor,
    bounds: tl.tensor,
    flags: tl.tensor,
    query_count: tl.tensor,
    capacity: tl.tensor,
    k: tl.tensor,
    presorted: tl.tensor,
    QUERIES: tl.constexpr,
) -> None:
    numbers, lanes = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)[:, None], tl.arange(0, PAGE_SIZE)[None, :]
    queries, inside = tl.minimum(numbers, query_count - 1), numbers < query_count
    counts, starts = tl.minimum(tl.load(candidates.counts + queries), capacity), queries.to(tl.int64) * capacity
    end, out_of_range = create_start(QUERIES), tl.full((QUERIES, PAGE_SIZE), 0, tl.int1)
    for first in range(0, k, PAGE_SIZE):
        start, page = end, create_page(tl.load(limits + queries))
        end, stop = page, tl.where(presorted != 0, first + 1, tl.max(counts))
        for offset in range(first * presorted, stop, PAGE_SIZE):
            slots = offset + lanes
            found = tl.load(candidates.distances + starts + slots, slots < counts, float("nan"))
            rows = tl.load(candidates.rows + starts + slots, slots < counts, 0)
            accepted = is_between(found, rows, start, end)
            if any_of(accepted):
                page = merge_into(page, found, rows, accepted)
                end = get_lanes(page, tl.minimum(k - first, PAGE_SIZE) - 1)
        out_of_range |= store_page(page, (distances, indices), tl.where(inside, queries, -1), first, k)
    bound = to_distance(tl.max(end[0], 1, keep_dims=True))
    missed = (bound > tl.load(radii + queries)).to(tl.int32)
    tl.store(bounds + queries, bound, inside)
    out_of_range_flag = tl.max(out_of_range.to(tl.int32), 1, keep_dims=True) * _OUT_OF_RANGE
    tl.store(flags + queries, missed * _MISSED + out_of_range_flag, inside)


def _get_filled_slots(candidates: Candidates) -> torch.Tensor:
    slots = torch.arange(candidates.rows.shape[1], dtype=torch.int32, device=candidates.rows.device)
    return slots < candidates.counts[:, None]


def _sort_candidates(candidates: Candidates) -> Candidates:
    candidates = candidates.narrow(max(1, int(candidates.counts.max())))
    rows, order = candidates.rows.sort()
    distances = candidates.distances.where(_get_filled_slots(candidates), torch.nan).gather(1, order)
    distances, order = distances.sort(stable=True)
    return Candidates(rows.gather(1, order), distances, candidates.counts)


def select_nearest(
    candidates: Candidates,
    limits: torch.Tensor,
    radii: torch.Tensor,
    out: tuple[torch.Tensor, torch.Tensor],
    flags: torch.Tensor,
    shape: Shape,
) -> torch.Tensor:
    """Fill `out` with the nearest candidates within the limits, and return each k-th distance, or else the limit.

    A query is flagged as MISSED if that lies beyond the radius within which its candidates are complete.
    """
    (query_count, k), bounds = out[0].shape, torch.empty_like(limits)
    if presorted := k > MAX_PAGED_K:
        candidates = _sort_candidates(candidates)
    sizes = query_count, candidates.rows.shape[1], k, int(presorted), shape.items
    grid = (triton.cdiv(query_count, shape.items),)
    _select[grid](candidates, limits, radii, *out, bounds, flags, *sizes, **shape.get_launch_options())
    return bounds


def select_within(candidates: Candidates, limits: torch.Tensor, query_numbers: torch.Tensor) -> Pairs:
    """The candidates within the limits, by the given numbers of their queries."""
    numbers, order = query_numbers.sort()
    inside = _get_filled_slots(candidates) & (candidates.distances <= limits[:, None])
    queries, slots = inside[order].nonzero(as_tuple=True)
    chosen = order[queries], slots
    return Pairs(numbers[queries].int(), candidates.rows[chosen], candidates.distances[chosen])
