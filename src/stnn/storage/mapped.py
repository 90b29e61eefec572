"""Detecting that a memory-mapped file has changed since an index read it."""

import contextlib
import mmap
import os
import weakref
from typing import Any, NamedTuple

import numpy as np
import xxhash

from stnn.core.results import Array
from stnn.core.threads import split_range
from stnn.validation.rows import is_read_only_map

# Small enough to stay in cache between a checksum and a write, and to keep Ctrl-C responsive.
CHUNK_BYTES = 1 << 20
_SAMPLE_SIZE = 16


class Region(NamedTuple):
    """Mapped bytes and their expected checksum."""

    buffer: memoryview
    checksum: str

    def is_intact(self) -> bool:
        return compute_checksum(self.buffer) == self.checksum


def compute_checksum(buffer: memoryview) -> str:
    digest = xxhash.xxh3_64()
    for span in split_range(len(buffer), CHUNK_BYTES):
        digest.update(buffer[span])
    return digest.hexdigest()


class MappedFile:
    """A read-only mapping whose contents must not change.

    `check_unchanged` compares the file's size, its timestamps and a sample of its values, which covers timestamps that
    are coarse or not updated. Only a difference costs a pass over `regions`, so `touch` or an identical copy is
    harmless. The descriptor follows the inode, so replacing the file by a rename is harmless too.
    """

    def __init__(self, name: str, descriptor: int | None, mapping: mmap.mmap, min_size: int, sample: Array) -> None:
        self._name, self._mapping, self._min_size, self._sample = name, mapping, min_size, sample
        self._descriptor = None if descriptor is None else os.dup(descriptor)
        if self._descriptor is not None:
            weakref.finalize(self, os.close, self._descriptor).atexit = False
        self.regions: list[Region] = []  # If empty, any new modification time counts as a change.
        self._failure: str | None = None
        self._version = self._get_version()
        self._check_size()
        self._sample_bytes = sample.tobytes()

    def _get_version(self) -> tuple[int, ...]:
        if self._descriptor is None:
            return self._mapping.size(), 0, 0
        status = os.fstat(self._descriptor)
        # Unlinking the file, as a rename over it does, updates its ctime.
        return status.st_size, status.st_mtime_ns, status.st_nlink and status.st_ctime_ns

    def _fail(self, cause: str) -> None:
        # Permanent, since an engine may have been built from the changed values.
        self._version, self._failure = (), cause
        raise ValueError(
            f"The memory-mapped file {self._name} {cause}. Load or build the index again. "
            "To update a file that is in use, write a new file and rename it over the old one, as Index.save does."
        )

    def _check_size(self) -> None:
        """Reading a mapping past the end of its file kills the process with SIGBUS."""
        if (size := self._mapping.size()) < self._min_size:
            self._fail(f"has changed since it was opened: it shrank from {self._min_size:,} to {size:,} bytes")

    def check_unchanged(self) -> None:
        version, previous = self._get_version(), self._version
        if version == previous and self._sample.tobytes() == self._sample_bytes:
            return
        if self._failure:
            self._fail(self._failure)
        self._check_size()
        sample_bytes = self._sample.tobytes()
        unmodified = version[:2] == previous[:2] and sample_bytes == self._sample_bytes
        only_unlinked = unmodified and not version[2]
        if self.regions and not only_unlinked:
            unmodified = all(region.is_intact() for region in self.regions)
        if not unmodified:
            self._fail("has changed since it was opened")
        self._version, self._sample_bytes = version, sample_bytes

    def verify_checksums(self, max_region_bytes: float = np.inf) -> None:
        """Verify the regions in full, before their values are copied to memory that has no checksum."""
        self.check_unchanged()
        if not all(region.is_intact() for region in self.regions if len(region.buffer) <= max_region_bytes):
            self._fail("is corrupt, or has changed since it was opened: its values do not match their checksum")


def watch_memmap(data: Any, *, checksum: bool = True) -> MappedFile | None:
    """Start watching the file of `data`, if that is a read-only `np.memmap` that an index would not copy."""
    if not is_read_only_map(data) or not data.flags.c_contiguous or not data.size or data.dtype.hasobject:
        return None
    mapping, values = data._mmap, np.asarray(data).reshape(-1)
    min_size = data.offset - data.offset % mmap.ALLOCATIONGRANULARITY + len(mapping)
    # An odd stride samples every column at common widths.
    sample = values[:: len(values) // _SAMPLE_SIZE | 1]
    with contextlib.ExitStack() as stack:
        descriptor = None
        # `mmap` does not expose its descriptor. The path may have been deleted, or may refer to another file.
        with contextlib.suppress(OSError, TypeError):
            descriptor = stack.enter_context(open(data.filename, "rb")).fileno()  # noqa: PTH123
        if descriptor is not None and os.fstat(descriptor).st_size != mapping.size():
            descriptor = None
        file = MappedFile(str(data.filename or "of X"), descriptor, mapping, min_size, sample)
    if checksum:
        buffer = values.view(np.uint8).data
        file.regions.append(Region(buffer, compute_checksum(buffer)))
    return file
