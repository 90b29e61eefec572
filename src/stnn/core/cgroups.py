"""The CPU and memory limits of this process's Linux control groups, in cgroup v1 and v2.

Containers set limits on the root of the mounted hierarchy. Slurm and systemd set them on any ancestor of the
process's own group, so every level is read.
"""

import math
import re
from pathlib import Path, PurePosixPath

_PROCESS_DIRECTORY = Path("/proc/self")


def _read_text(path: Path) -> str:
    """The contents of a kernel file, or "" if this system does not have it."""
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""


def _read_integers(*paths: Path) -> list[int]:
    """The non-negative integers in the files. "max" and -1 both mean no limit, and are skipped."""
    return [int(word) for path in paths for word in _read_text(path).split() if word.isdecimal()]


def _unescape_path(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _find_directories(controller: str) -> list[Path]:
    """The directories of the process's group and of its visible ancestors, in each hierarchy that may apply."""
    groups = {}
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", _read_text(_PROCESS_DIRECTORY / "cgroup"), re.M):
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    mount_pattern = r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)$"
    mounts = re.findall(mount_pattern, _read_text(_PROCESS_DIRECTORY / "mountinfo"), re.M)
    directories = []
    for root, mount_point, filesystem, options in mounts:
        if filesystem in groups and (filesystem == "cgroup2" or controller in options.split(",")):
            group, root = groups[filesystem], _unescape_path(root)
            relative = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
            directories += [Path(_unescape_path(mount_point), level) for level in (relative, *relative.parents)]
    return directories


def read_cpu_quota() -> int | None:
    """The smallest CPU quota, in cores rounded up, or None if there is none."""
    quotas = []
    for directory in _find_directories("cpu"):
        match _read_integers(*(directory / name for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))):
            case [quota, period] if quota and period:
                quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def _read_memory_usage(directory: Path) -> int:
    """The bytes charged to a group and its descendants, less the caches that the kernel reclaims before it kills."""
    stats = dict(re.findall(r"^(\w+) (\d+)$", _read_text(directory / "memory.stat"), re.M))
    # In v1, only the "total_" entries include the descendants.
    reclaimable = sum(
        int(stats.get(f"total_{name}", stats.get(name, 0)))
        for name in ("active_file", "inactive_file", "slab_reclaimable")
    )
    return max(0, sum(_read_integers(directory / "memory.current", directory / "memory.usage_in_bytes")) - reclaimable)


def read_available_memory() -> int | None:
    """The bytes left under the tightest memory limit, or None if there is no limit."""
    return min(
        (
            limit - _read_memory_usage(directory)
            for directory in _find_directories("memory")
            for limit in _read_integers(directory / "memory.max", directory / "memory.limit_in_bytes")
        ),
        default=None,
    )
