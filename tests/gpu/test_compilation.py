"""Every kernel compiles for Ampere and Hopper, which the interpreter does not show."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

# What an A10 or an RTX card allows a program, and what an H100 does.
SHARED_BYTES = {80: 99 << 10, 90: 227 << 10}


@pytest.fixture(scope="module", params=[80, 90], ids=["sm_80", "sm_90"])
def compiled(request):
    command = [sys.executable, "-m", "tests.gpu.offline", str(request.param)]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment)
    return request.param, json.loads(output)


def test_every_kernel_compiles_and_fits(compiled):
    capability, kernels = compiled
    assert {kernel["name"] for kernel in kernels} == {
        *("_add_to_buckets", "_encode", "_compute_thresholds", "_compute_reaches", "_screen", "_compare"),
        *("_expand", "_verify", "_select", "_compute_keys", "traverse"),
    }
    assert max(kernel["shared"] for kernel in kernels) <= SHARED_BYTES[capability]


def test_the_screen_uses_integer_tensor_cores(compiled):
    capability, kernels = compiled
    screens = [kernel for kernel in kernels if kernel["name"] == "_screen"]
    assert len(screens) == 8
    for kernel in screens:
        (product,) = kernel["products"]
        assert product.startswith({80: "mma.sync", 90: "wgmma.mma_async"}[capability])
        assert ".s32.s8.s8" in product
        assert kernel["stack"] <= 128, "the tile spills from its registers"


def test_verification_rounds_each_step_as_ieee_754_says(compiled):
    for name_and_label in (("_verify", "narrow"), ("traverse", "tree")):
        (kernel,) = (each for each in compiled[1] if (each["name"], each["label"]) == name_and_label)
        assert not kernel["fused"]
        assert not kernel["approximate"]


def test_new_sizes_compile_nothing(compiled):
    assert not [kernel for kernel in compiled[1] if kernel["label"].startswith("again")]
