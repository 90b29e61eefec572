"""What a sweep over tiles of rows writes: the best row of each lane, or lists of the rows that passed a test.

A program takes a block of queries and every `splits`-th of its tiles. Tensor cores deal a tile's 128 rows to four
threads, in pairs. Each thread's 32 rows are a lane, which has its own list and counts for each query and split. So a
row that passes costs one store, with no atomic operation and no branch.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from stnn.engines.gpu.hardware import Shape

TILE_ROWS, LANES = 128, 4
EXCLUDED = -(2**31)
# The score that a lane starts with, and that a row gets if it must not be picked.
UNPICKED = {torch.float32: 2.0**120, torch.float64: 2.0**1023}
_TILE_ROWS, _LANES, _EXCLUDED = tl.constexpr(TILE_ROWS), tl.constexpr(LANES), tl.constexpr(EXCLUDED)
_UNPICKED_32, _UNPICKED_64 = map(tl.constexpr, UNPICKED.values())


class Labels(NamedTuple):
    """A row is eligible if it is not EXCLUDED, and having the query's label is as `same` asks."""

    rows: torch.Tensor  # per position
    queries: torch.Tensor
    same: torch.Tensor  # one number


class Picks(NamedTuple):
    """[query, split, lane]: the least score so far, and the position of its row or -1."""

    scores: torch.Tensor
    positions: torch.Tensor


class Lists(NamedTuple):
    words: torch.Tensor  # [query, split, lane]: entries that the list should hold, which may be more than fit
    rows: torch.Tensor  # likewise: the rows in those entries
    entries: torch.Tensor  # [query, split, lane, slot]: a tile's number, and below it a bit for each row of the lane


class Schedule(NamedTuple):
    """The tiles that each block of queries sweeps."""

    tiles: torch.Tensor  # int32[block, slot]
    counts: torch.Tensor  # int32[block]: the slots in use
    used: torch.Tensor  # bool[tile]: whether any block lists it


class Sweep(NamedTuple):
    """A pass over the first `tile_count` tiles, or over those among them that a schedule lists."""

    out: Any  # Picks or Lists
    labels: Labels | None
    schedule: Schedule | None
    tile_count: int

    @property
    def picking(self) -> bool:
        return isinstance(self.out, Picks)

    @property
    def capacity(self) -> int:
        return 0 if self.picking else self.out.entries.shape[3]

    @property
    def query_count(self) -> int:
        return len(self.out[0])

    def get_grid(self, shape: Shape) -> tuple[int, int]:
        """Programs that run together read the same tiles, so the rows leave the device's memory about once."""
        return triton.cdiv(self.query_count, shape.items), self.out[0].shape[1]


@triton.jit
def count_scheduled(schedule: Schedule, tile_count: tl.tensor) -> tl.tensor:
    if schedule is not None:
        tile_count = tl.load(schedule.counts + tl.program_id(0))
    return tile_count


@triton.jit
def get_scheduled(schedule: Schedule, slot: tl.tensor, tile_count: tl.tensor) -> tl.tensor:
    if schedule is not None:
        slot = tl.load(schedule.tiles + tl.program_id(0) * tile_count + slot)
    return slot


@triton.jit
def _by_thread(lanes: tl.tensor, WARPS: tl.constexpr) -> tl.tensor:
    """Flatten [query, lane] in the order in which tensor cores leave it, so that storing it moves nothing."""
    SIZE: tl.constexpr = lanes.shape[0] * _LANES
    if SIZE >= 64 * WARPS:
        return tl.reshape(tl.permute(tl.reshape(lanes, (SIZE // (64 * WARPS), WARPS, 2, 32)), (0, 2, 1, 3)), (SIZE,))
    else:
        return tl.reshape(lanes, (SIZE,))


@triton.jit
def load_state(
    out: tl.tensor, queries: tl.tensor, query_count: tl.tensor, resumes: tl.tensor, WARPS: tl.constexpr
) -> tl.tensor:
    """This program's part of the first two arrays of `out`, and the number of each list, or -1 for the padding."""
    numbers = (queries[:, None] * tl.num_programs(1) + tl.program_id(1)) * _LANES + tl.arange(0, _LANES)[None, :]
    numbers = _by_thread(tl.where(queries[:, None] < query_count, numbers, -1), WARPS)
    stored = (numbers >= 0) & (numbers * 0 + resumes != 0)
    if len(out) == 2:
        DTYPE: tl.constexpr = out[0].dtype.element_ty
        START: tl.constexpr = _UNPICKED_64 if tl.float64 == DTYPE else _UNPICKED_32
        scores = tl.where(stored, tl.load(out[0] + numbers, stored), tl.full(numbers.shape, START, DTYPE))
        return scores, tl.load(out[1] + numbers, stored, -1), numbers
    else:
        return tl.load(out[0] + numbers, stored, 0), tl.load(out[1] + numbers, stored, 0), numbers


@triton.jit
def store_state(out: tl.tensor, state: tl.tensor) -> None:
    tl.store(out[0] + state[2], state[0], state[2] >= 0)
    tl.store(out[1] + state[2], state[1], state[2] >= 0)


@triton.jit
def _by_lane(block: tl.tensor) -> tl.tensor:
    """A block as [query, byte, pair, lane, member]. A row's bit in its lane is 8 * byte + 2 * pair + member."""
    return tl.reshape(block, (block.shape[0], 4, 4, _LANES, 2))


@triton.jit
def _bits_of_byte() -> tl.tensor:
    return tl.arange(0, 4)[None, None, :, None, None] * 2 + tl.arange(0, 2)[None, None, None, None, :]


@triton.jit
def _position(tile: tl.tensor, lane: tl.tensor, bit: tl.tensor) -> tl.tensor:
    return tile * _TILE_ROWS + (bit >> 1) * (2 * _LANES) + lane * 2 + (bit & 1)


@triton.jit
def _count_bits(words: tl.tensor) -> tl.tensor:
    """LLVM turns this into one instruction."""
    words = words.to(tl.uint32, bitcast=True)
    words = words - ((words >> 1) & 0x55555555)
    words = (words & 0x33333333) + ((words >> 2) & 0x33333333)
    return ((((words + (words >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def where_eligible(
    values: tl.tensor, other: tl.tensor, labels: Labels, queries: tl.tensor, positions: tl.tensor
) -> tl.tensor:
    if labels is not None:
        rows = tl.load(labels.rows + positions)
        matches = (rows == tl.load(labels.queries + queries)) == (tl.load(labels.same) != 0)
        values = tl.where(matches & (rows != _EXCLUDED), values, other)
    return values


@triton.jit
def keep_best(state: tl.tensor, scores: tl.tensor, tile: tl.tensor, WARPS: tl.constexpr) -> tl.tensor:
    """Each score carries its row in its five lowest bits. It must be finite."""
    WHOLE: tl.constexpr = tl.int64 if scores.dtype == tl.float64 else tl.int32
    bits = tl.arange(0, 4)[None, :, None, None, None] * 8 + _bits_of_byte()
    lanes = ((_by_lane(scores).to(WHOLE, bitcast=True) & -32) | bits).to(scores.dtype, bitcast=True)
    least = _by_thread(tl.min(tl.min(tl.min(lanes, 4), 2), 1), WARPS)
    positions = _position(tile, state[2] & (_LANES - 1), (least.to(WHOLE, bitcast=True) & 31).to(tl.int32))
    return tl.where(least < state[0], least, state[0]), tl.where(least < state[0], positions, state[1]), state[2]


@triton.jit
def append(
    state: tl.tensor, marks: tl.tensor, tile: tl.tensor, out: Lists, capacity: tl.tensor, WARPS: tl.constexpr
) -> tl.tensor:
    """The top byte of a pair's mark is all ones if it passed, and otherwise 0. One instruction then takes its bit."""
    bits = _by_lane(marks).to(tl.uint32, bitcast=True) & (
        tl.full((1,), 1 << 24, tl.uint32) << _bits_of_byte().to(tl.uint32)
    )
    shifts = (-tl.arange(0, 4) * 8 + 24).to(tl.uint32)[None, :, None]
    words = _by_thread(tl.sum(tl.sum(tl.sum(bits, 4), 2) >> shifts, 1), WARPS)
    entry = words.to(tl.int64) | (tl.cast(tile, tl.int64) << 32)
    tl.store(
        out.entries + (state[2] * capacity + state[0]), entry, (words != 0) & (state[0] < capacity) & (state[2] >= 0)
    )
    return state[0] + (words != 0).to(tl.int32), state[1] + _count_bits(words), state[2]


@triton.jit(do_not_specialize=["list_count", "lists_per_query", "list_capacity", "capacity"])
def _expand(
    lists: Lists,
    positions: tl.tensor,
    counts: tl.tensor,
    dropped: tl.tensor,
    list_count: tl.tensor,
    lists_per_query: tl.tensor,
    list_capacity: tl.tensor,
    capacity: tl.tensor,
    LISTS: tl.constexpr,
) -> None:
    numbers = tl.program_id(0) * LISTS + tl.arange(0, LISTS)
    queries, words = numbers // lists_per_query, tl.load(lists.words + numbers, numbers < list_count, 0)
    row_counts = tl.load(lists.rows + numbers, numbers < list_count, 0)
    tl.atomic_add(dropped + queries, row_counts, words > list_capacity, sem="relaxed")
    words = tl.where(words > list_capacity, 0, words)
    slots = tl.atomic_add(counts + queries, row_counts, words > 0, sem="relaxed")
    starts, words = positions + queries.to(tl.int64) * capacity, tl.where(slots < capacity, words, 0)
    for index in range(tl.max(words)):
        entry = tl.load(lists.entries + (numbers * list_capacity + index), words > index, 0)
        tile, word = (entry >> 32).to(tl.int32), entry.to(tl.int32)
        for _ in range(tl.max(_count_bits(word))):
            position = _position(tile, numbers % _LANES, _count_bits((word - 1) & ~word))
            tl.store(starts + slots, position, (word != 0) & (slots < capacity))
            slots, word = slots + (word != 0).to(tl.int32), word & (word - 1)


def expand_lists(
    lists: Lists, positions: torch.Tensor, counts: torch.Tensor, dropped: torch.Tensor, shape: Shape
) -> None:
    """Gather each query's listed positions, in any order, as far as its row of `positions` has room.

    Adds their number to `counts`, or to `dropped` for a list that has overflowed.
    """
    list_count = lists.words.numel()
    sizes = list_count, list_count // len(positions), lists.entries.shape[3], positions.shape[1], shape.items
    _expand[(triton.cdiv(list_count, shape.items),)](
        lists, positions, counts, dropped, *sizes, **shape.get_launch_options()
    )
