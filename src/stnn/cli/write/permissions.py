"""Keeping an output file no more accessible than the files that it was made from."""

import contextlib
import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path


def _get_allowed_mode(sources: Sequence[Path], group_id: int) -> int:
    """The mode bits that give no access beyond that to `sources`, for a file of the group `group_id`."""
    allowed = 0o777
    for status in (source.stat() for source in sources):
        group_bits, other_bits = status.st_mode >> 3 & 0o7, status.st_mode & 0o7
        if status.st_gid != group_id:
            group_bits = other_bits = group_bits & other_bits
        allowed &= stat.S_IRWXU | group_bits << 3 | other_bits
    return allowed


@contextlib.contextmanager
def restrict_permissions(path: Path, sources: Sequence[Path]) -> Iterator[None]:
    """Limit the mode of the file that the block writes atomically to `path`, and of its temporary file."""
    umask = os.umask(0o077)
    try:
        mode = 0o666 & ~umask
        # The temporary file inherits the mode of the file that it replaces.
        if path.is_file():
            status = path.stat()
            mode = stat.S_IMODE(status.st_mode)
            if mode != (restricted := mode & _get_allowed_mode(sources, status.st_gid)):
                path.chmod(restricted)
        yield
    finally:
        os.umask(umask)
    # Some file systems, such as FAT, refuse `chmod`.
    with contextlib.suppress(PermissionError):
        if path.is_file():
            path.chmod(mode & _get_allowed_mode(sources, path.stat().st_gid))
