"""One checksummed file that holds JSON values and arrays, read through a memory map.

docs/storage.md describes the layout.
"""

import json
import math
import mmap
import os
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from stnn.core.results import Array
from stnn.core.threads import split_range
from stnn.storage.atomic import atomic_write
from stnn.storage.mapped import CHUNK_BYTES, MappedFile, Region
from stnn.validation.values import to_numpy

FORMAT_VERSION = 1
_MAGIC = b"\x89STNN\r\n\x1a"
# The magic, the version, and the offset, size and checksum of the table of contents.
_PREAMBLE = struct.Struct("<8sQQQQ24x")
_ALIGNMENT = 64
_RAW_KINDS = "biufcSUmM"


@dataclass(frozen=True)
class BulkArray:
    """An array whose checksum a reader may skip, because its values are never used as offsets."""

    values: Array


def _align_size(size: int) -> int:
    return size + -size % _ALIGNMENT


def _write_array(values: Array, file: BinaryIO) -> dict[str, Any]:
    is_fortran = values.flags.f_contiguous and not values.flags.c_contiguous
    entry = {"dtype": values.dtype.str, "shape": values.shape, "order": "F" if is_fortran else "C", "at": file.tell()}
    raw, digest = values.ravel("F" if is_fortran else "C").view(np.uint8).data, xxhash.xxh3_64()
    for chunk in [
        *(raw[span] for span in split_range(len(raw), CHUNK_BYTES)),
        memoryview(bytes(-len(raw) % _ALIGNMENT)),
    ]:
        digest.update(chunk)
        file.write(chunk)
    return {**entry, "checksum": digest.hexdigest()}


def _encode(value: Any, file: BinaryIO) -> Any:
    """Convert `value` to JSON in which every object is a one-key tag, and write its arrays to `file`."""
    if isinstance(value, BulkArray):
        return {"bulk": _write_array(value.values, file)}
    if isinstance(value, np.ma.MaskedArray):
        value = to_numpy(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in _RAW_KINDS:
        return {"array": _write_array(value, file)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
        return {"cells": [value.shape, [_encode(cell, file) for cell in value.ravel().tolist()]]}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: _encode(item, file) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return [_encode(item, file) for item in value]
    scalar = value.item() if isinstance(value, np.generic) and value.dtype.kind in "biuf" else value
    if scalar is None or isinstance(scalar, str | int | float):
        return scalar
    raise TypeError(f"A saved index holds only arrays and JSON values, not this {type(value).__name__}: {value!r:.80}")


def write_container(path: str | os.PathLike[str], document: dict[str, Any], check_sources: Callable[[], None]) -> None:
    """Write `document` to `path`. `check_sources` runs after the arrays are read, and may raise to abort."""
    with atomic_write(path) as file:
        file.write(bytes(_PREAMBLE.size))
        table, offset = json.dumps(_encode(document, file)).encode(), file.tell()
        check_sources()
        file.write(table)
        file.seek(0)
        file.write(_PREAMBLE.pack(_MAGIC, FORMAT_VERSION, offset, len(table), xxhash.xxh3_64_intdigest(table)))


def create_corruption_error(path: str | os.PathLike[str], cause: str) -> ValueError:
    return ValueError(f"The saved index {os.fspath(path)} is corrupt: {cause}.")


class _Reader:
    def __init__(self, path: str | os.PathLike[str], verify: bool) -> None:
        self._path, self._verify = path, verify
        with Path(path).open("rb") as file:
            start = file.read(len(_MAGIC))
            if not _MAGIC.startswith(start):
                raise ValueError(f"{os.fspath(path)} is not a saved stnn index.")
            if os.fstat(file.fileno()).st_size < _PREAMBLE.size:
                raise create_corruption_error(path, "it is truncated")
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            # The preamble's checksum covers every other checksum, so it identifies the contents.
            preamble = np.frombuffer(mapping, np.uint8, _PREAMBLE.size)
            self.file = MappedFile(os.fspath(path), file.fileno(), mapping, len(mapping), preamble)
        self._bytes = memoryview(mapping)

    def read_document(self) -> Any:
        fields = _, version, offset, size, checksum = _PREAMBLE.unpack_from(self._bytes)
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{os.fspath(self._path)} has format version {version}, which is newer than the version "
                f"{FORMAT_VERSION} that this release reads. Upgrade stnn."
            )
        if offset + size > len(self._bytes):
            raise create_corruption_error(
                self._path, f"it is truncated, to {len(self._bytes):,} of {offset + size:,} bytes"
            )
        table = self._bytes[offset:]
        intact = version > 0 and len(table) == size and _PREAMBLE.pack(*fields) == self._bytes[: _PREAMBLE.size]
        if not intact or xxhash.xxh3_64_intdigest(table) != checksum:
            raise create_corruption_error(self._path, "its header does not match its checksum")
        try:
            return self._decode(json.loads(bytes(table)))
        except (LookupError, TypeError, OverflowError, RecursionError, json.JSONDecodeError) as error:
            raise create_corruption_error(self._path, "its table of contents is malformed") from error

    def _decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "dict" in value:
            return {key: self._decode(item) for key, item in dict(value["dict"]).items()}
        if "cells" in value:
            shape, cells = value["cells"]
            return np.fromiter(self._decode(cells), object).reshape(shape)
        return (
            self._read_array(value["bulk"], self._verify) if "bulk" in value else self._read_array(value["array"], True)
        )

    def _read_array(self, entry: dict[str, Any], verify: bool) -> Array:
        dtype, start = np.dtype(entry["dtype"]), entry["at"]
        stop = start + _align_size(math.prod(entry["shape"]) * dtype.itemsize)
        if dtype.kind not in _RAW_KINDS or start % _ALIGNMENT or not 0 < start <= stop <= len(self._bytes):
            raise create_corruption_error(self._path, "its table of contents is malformed")
        raw = self._bytes[start:stop]
        self.file.regions.append(region := Region(raw, entry["checksum"]))
        if verify and not region.is_intact():
            raise create_corruption_error(self._path, f"bytes {start:,} to {stop:,} do not match their checksum")
        values = np.frombuffer(raw, dtype, math.prod(entry["shape"])).reshape(entry["shape"], order=entry["order"])
        return values if dtype.isnative else values.astype(dtype.newbyteorder("="))


def read_container(path: str | os.PathLike[str], verify: bool) -> tuple[Any, MappedFile]:
    """Return the document, with lists for tuples and read-only mapped arrays, and the file that backs the arrays."""
    reader = _Reader(path, verify)
    return reader.read_document(), reader.file
