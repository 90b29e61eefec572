"""Limits are read from the process's own control group and its ancestors, in a mock file system."""

import os

import numpy as np
import pytest

import stnn
from stnn.core import cgroups, thread_limits
from stnn.core.threads import get_thread_count
from stnn.execution import memory

MIB = 1 << 20
V2_MOUNT = "30 20 0:26 / {root} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1_MOUNTS = """
31 20 0:27 {group} {root}/cpuset rw - cgroup cgroup rw,cpuset
32 20 0:28 {group} {root}/cpu rw - cgroup cgroup rw,cpu,cpuacct
33 20 0:29 {group} {root}/memory rw - cgroup cgroup rw,memory
"""


@pytest.fixture
def mock_cgroups(tmp_path, monkeypatch):
    def clear_caches():
        thread_limits._get_cpu_quota.cache_clear()
        memory._read_free_bytes.cache_clear()

    def write_files(membership, mounts, files, mounted_group="/"):
        root = tmp_path / "cgroup fs"
        (tmp_path / "cgroup").write_text(membership)
        (tmp_path / "mountinfo").write_text(mounts.format(root=str(root).replace(" ", r"\040"), group=mounted_group))
        for name, contents in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{contents}\n")
        clear_caches()

    monkeypatch.setattr(cgroups, "_PROCESS_DIRECTORY", tmp_path)
    yield write_files
    clear_caches()


@pytest.mark.parametrize(
    ("group", "files", "expected"),
    [
        ("/", {"cpu.max": "250000 100000"}, 3),
        ("/", {"cpu.max": "10000 100000"}, 1),
        ("/", {"cpu.max": "max 100000"}, None),
        ("/job/step", {"job/cpu.max": "200000 100000", "job/step/cpu.max": "max 100000"}, 2),
        ("/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "150000 50000"}, 3),
        ("/job/step", {"other/cpu.max": "100000 100000"}, None),
    ],
)
def test_v2_cpu_quota(mock_cgroups, group, files, expected):
    mock_cgroups(f"0::{group}\n", V2_MOUNT, files)
    assert cgroups.read_cpu_quota() == expected


@pytest.mark.parametrize(("quota", "expected"), [(200000, 2), (-1, None)])
@pytest.mark.parametrize(("mounted_group", "directory"), [("/", "cpu/docker/id"), ("/docker/id", "cpu")])
def test_v1_cpu_quota(mock_cgroups, quota, expected, mounted_group, directory):
    files = {f"{directory}/cpu.cfs_quota_us": quota, f"{directory}/cpu.cfs_period_us": 100000}
    mock_cgroups("3:cpu,cpuacct:/docker/id\n2:cpuset:/other\n0::/\n", V1_MOUNTS, files, mounted_group)
    assert cgroups.read_cpu_quota() == expected


def test_no_limits_without_cgroups(mock_cgroups):
    assert (cgroups.read_cpu_quota(), cgroups.read_available_memory()) == (None, None)


def test_thread_count_obeys_cpu_quota(mock_cgroups, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    mock_cgroups("0::/\n", V2_MOUNT, {"cpu.max": "400000 100000"})
    assert [get_thread_count(n_jobs) for n_jobs in (None, -1, -2, 6)] == [4, 4, 3, 6]


def test_v2_memory_counts_siblings_but_not_page_cache(mock_cgroups):
    files = {
        "job/memory.max": 1000,
        "job/memory.current": 900,
        "job/memory.stat": "anon 600\nactive_file 100\ninactive_file 200",
        "job/step/memory.max": 800,
        "job/step/memory.current": 100,
        "job/step/task/memory.max": "max",
    }
    mock_cgroups("0::/job/step/task\n", V2_MOUNT, files)
    assert cgroups.read_available_memory() == 400


def test_v1_memory_limit_of_ancestor(mock_cgroups):
    files = {
        "memory/slurm/job/memory.limit_in_bytes": 1000,
        "memory/slurm/job/memory.usage_in_bytes": 900,
        "memory/slurm/job/memory.stat": "inactive_file 0\ntotal_inactive_file 200",
        "memory/slurm/job/task/memory.limit_in_bytes": 2**63 - 4096,
    }
    mock_cgroups("4:memory:/slurm/job/task\n", V1_MOUNTS, files)
    assert cgroups.read_available_memory() == 300


def test_result_above_memory_limit_raises(mock_cgroups):
    mock_cgroups("0::/system.slice/a.service\n", V2_MOUNT, {"system.slice/memory.max": 200 * MIB})
    with pytest.raises(MemoryError, match=r"0\.4 GB, but 0\.2 GB"):
        stnn.search(np.arange(5000.0)[:, None], k=4999)
