"""The wheel and a git URL each install into a clean environment and run there.

This needs a package index, so it is outside the default run: `make test-install`.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.install
CHECKOUT = Path(__file__).parents[1]
SEARCH_SCRIPT = """
import numpy as np, stnn
X = np.random.default_rng(0).standard_normal((5000, 40), np.float32)
index = stnn.Index(X, algorithm="brute")
print((index.search(X[:500], k=3).indices[:, 0] == np.arange(500)).all(), index.explain(X[:500], k=3).engine)
"""
# Root ignores file permissions unless it drops this capability.
DROP_ROOT_PREFIX = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


def run_command(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("environment")
    run_command(sys.executable, "-m", "venv", directory)
    return directory


@pytest.fixture
def pip(environment):
    yield environment / "bin/pip"
    run_command("chmod", "-R", "u+w", environment)
    run_command(environment / "bin/pip", "uninstall", "--yes", "stnn")


def assert_runs(environment, home, *prefix):
    options = {"cwd": home, "env": {"HOME": str(home), "PATH": os.environ["PATH"]}}
    assert (
        run_command(*prefix, environment / "bin/python", "-c", SEARCH_SCRIPT, **options).strip() == "True screened scan"
    )
    assert "predict" in run_command(*prefix, environment / "bin/stnn", "--help", **options)


def test_wheel_runs_read_only_without_writable_home(environment, pip, tmp_path):
    run_command(pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, CHECKOUT)
    run_command(pip, "install", *tmp_path.glob("stnn-*.whl"))
    run_command("chmod", "-R", "a-w", environment, tmp_path)
    assert_runs(environment, tmp_path, *DROP_ROOT_PREFIX)
    assert list(environment.rglob("stnn/py.typed"))
    assert not list(environment.rglob("*.kernel"))


def test_git_install_runs_and_caches_kernels(environment, pip, tmp_path):
    run_command(pip, "install", f"git+{CHECKOUT.as_uri()}")
    assert_runs(environment, tmp_path)
    assert list(environment.rglob("*.kernel"))
