"""Compiled kernels are reused, unless the cache file is stale or corrupt."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stnn

KERNEL = """
from stnn.kernels.compiler.jit import kernel
from stnn.helper import STEP

@kernel
def advance(value):
    return value + STEP
"""
RUN = "from stnn.example import advance; print(advance(1), sum(advance.stats.cache_hits.values()))"


def test_cache_invalidated_by_changed_import_or_corruption(tmp_path):
    package, cache = tmp_path / "stnn", tmp_path / "cache"
    shutil.copytree(Path(stnn.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "example.py").write_text(KERNEL)
    (package / "helper.py").write_text("STEP = 1")

    def run():
        env = {**os.environ, "PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(cache)}
        return subprocess.check_output([sys.executable, "-B", "-c", RUN], env=env, text=True).split()

    assert run() == ["2", "0"]
    assert run() == ["2", "1"]
    (package / "helper.py").write_text("STEP = 5")
    assert run() == ["6", "0"]
    (cache_file,) = cache.rglob("*.kernel")
    cache_file.write_bytes(cache_file.read_bytes()[:-9])
    assert run() == ["6", "0"]


def test_failed_write_leaves_no_temporary_file(tmp_path):
    pytest.importorskip("resource")
    script = """
import resource
from stnn.validation.distinct import find_distinct_rows, np
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
print(find_distinct_rows(np.ones((3, 1)), 2).numbers)
"""
    env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-B", "-c", script], env=env, text=True) == "[0 0 0]\n"
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("call", ["Index([[0], [1]]).search(k=1)", "Index.load(sys.argv[1]).search(k=1)"])
def test_disabled_jit_raises_with_variable_name(call):
    saved_path = Path(__file__).parents[1] / "index" / "format-1.stnn"
    command = [sys.executable, "-c", f"import sys; from stnn import Index; print('imported'); {call}", saved_path]
    result = subprocess.run(command, env={**os.environ, "NUMBA_DISABLE_JIT": "1"}, capture_output=True, text=True)
    assert result.stdout == "imported\n"
    assert result.stderr.splitlines()[-1].startswith("RuntimeError: NUMBA_DISABLE_JIT is set")
