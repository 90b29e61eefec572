"""An index is a tuple of immutable segments, so `add` needs no lock against searches."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stnn.core.grouping import Grouping
from stnn.core.locks import LockPerProcess
from stnn.core.results import Array, Matrix
from stnn.engines.base import BuildArguments, Engine
from stnn.engines.specs import EngineSpec
from stnn.filters import NO_FILTER, Filter
from stnn.metrics.base import Metric
from stnn.storage.mapped import MappedFile
from stnn.validation.rows import is_csr, stack_rows

# Each segment is at least this many times the size of the next, so there are few, and a row is seldom copied.
_GROWTH = 4
# A segment this small is cheaper to copy than to search separately.
_TINY_BYTES = 64 << 10
# Mapped rows beyond this size are never copied into memory.
_MAPPED_BYTES = 32 << 20


class IndexConfig(NamedTuple):
    """The options that all segments of an index share."""

    metric: Metric
    algorithm: str
    params: dict[str, Any]
    device: str | None

    def create_arguments(self, rows: Matrix, threads: int, query_count: int = 0, k: int = 0) -> BuildArguments:
        return BuildArguments(rows, self.metric, threads, query_count, k, self.params)


@dataclass(slots=True)
class QueryHistory:
    """What the planner remembers about one segment."""

    served_counts: list[int] = field(default_factory=lambda: [0, 0])  # the queries of large and of small searches
    specs: dict[str, EngineSpec] = field(default_factory=dict)  # by name: the engines built, or about to be
    choices: dict[Any, Any] = field(default_factory=dict)  # cached choices of engine, by kind of search
    unchecked_allowance: int = 0  # how many more queries may run before an engine is checked again
    forgone_seconds: float = 0.0  # what filtered searches would have saved, had an engine been built
    tree_profile: Any = None


class Segment:
    """Consecutive rows of an index, their group codes, and the engines built on them so far."""

    def __init__(
        self, config: IndexConfig, rows: Matrix, groups: Array | None, start: int, file: MappedFile | None = None
    ) -> None:
        self.config, self.rows, self.groups = config, rows, groups
        self.file = file  # the file that the rows are mapped from
        self.size: int = rows.shape[0]
        self.start, self.stop = start, start + self.size
        self.is_long_lived = False  # whether the rows are known to be searched more than once
        self.engines: dict[str, tuple[EngineSpec, Engine]] = {}  # by name; replaced as a whole, under `lock`
        self.history, self.lock = QueryHistory(), LockPerProcess()
        self.ball: Any = None  # STNNfr's ball around the rows
        self._grouping: Grouping | None = None

    @property
    def is_prepared(self) -> bool:
        return any(engine.structure is not None for _, engine in self.engines.values())

    @property
    def grouping(self) -> Grouping:
        if self._grouping is None:
            assert self.groups is not None
            self._grouping = Grouping.from_codes(self.groups)
        return self._grouping

    def localize_filter(self, row_filter: Filter, query_segment: "Segment | None") -> Filter:
        """Restrict a filter over all rows to this segment. Its `own_rows` index `query_segment`."""
        if row_filter is NO_FILTER:
            return row_filter
        allowed, _, query_groups, same_group, own_rows = row_filter
        return Filter(
            allowed[self.start : self.stop] if allowed.size else allowed,
            self.groups if query_groups.size and self.groups is not None else NO_FILTER.row_groups,
            query_groups,
            same_group,
            own_rows if query_segment is self else NO_FILTER.own_rows,
        )


def count_stored_bytes(rows: Matrix) -> int:
    return int(rows.data.nbytes + rows.indices.nbytes if is_csr(rows) else rows.nbytes)


def get_mapped_file(file: MappedFile | None, data: Any, rows: Matrix) -> MappedFile | None:
    """The `file` of `data`, unless the rows read from it are a copy."""
    return file if file and isinstance(rows, np.ndarray) and np.may_share_memory(data, rows) else None


def check_files(segments: Sequence[Segment]) -> None:
    """Raise if mapped rows have changed. Call it before reading them, to prevent SIGBUS, and again after."""
    for segment in segments:
        if segment.file:
            segment.file.check_unchanged()


def verify_files(segments: Sequence[Segment], max_region_bytes: float = np.inf) -> None:
    for file in {segment.file for segment in segments if segment.file}:
        file.verify_checksums(max_region_bytes)


def stack_segment_rows(segments: Sequence[Segment]) -> Matrix:
    check_files(segments)
    rows = stack_rows([segment.rows for segment in segments])
    check_files(segments)
    return rows


def merge_segments(segments: Sequence[Segment]) -> Segment:
    verify_files(segments, _MAPPED_BYTES)  # Larger regions stay mapped.
    groups = [segment.groups for segment in segments if segment.groups is not None]
    return Segment(
        segments[0].config, stack_segment_rows(segments), np.concatenate(groups) if groups else None, segments[0].start
    )


def _may_copy(segment: Segment) -> bool:
    return not segment.file or count_stored_bytes(segment.rows) <= _MAPPED_BYTES


def append_segment(segments: tuple[Segment, ...], new: Segment) -> tuple[Segment, ...]:
    """Append a segment, merged with those before it that are not much larger."""
    kept_count = len(segments)
    while kept_count and _may_copy(new) and _may_copy(last := segments[kept_count - 1]):
        if last.size >= _GROWTH * (new.stop - last.stop) and count_stored_bytes(last.rows) > _TINY_BYTES:
            break
        kept_count -= 1
    return (
        *segments[:kept_count],
        merge_segments([*segments[kept_count:], new]) if kept_count < len(segments) else new,
    )
