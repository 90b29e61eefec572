"""The dot-product tile is selected on Arm although LLVM's feature list omits `dotprod`."""

import llvmlite.binding as llvm
import pytest

from stnn.kernels.simd import arm
from stnn.kernels.simd.targets import detect_cpu_features

LINUX, MACOS = "aarch64-unknown-linux-gnu", "arm64-apple-darwin24.0.0"
# In the format that LLVM's `getHostCPUFeatures` returns on Linux.
HOST_FEATURES = "+aes,+crc,+fp-armv8,+lse,+neon,+sha2"


@pytest.mark.parametrize(
    ("triple", "cpu", "features", "host_has_dotprod", "expected"),
    [
        (LINUX, "neoverse-n1", HOST_FEATURES, True, True),
        (LINUX, "neoverse-v1", f"{HOST_FEATURES},+sve", True, True),
        (LINUX, "neoverse-v2", f"{HOST_FEATURES},+sve,+sve2", True, True),
        (LINUX, "neoverse-n1", HOST_FEATURES, False, False),
        (LINUX, "neoverse-n1", "-dotprod", True, False),
        (LINUX, "cortex-a72", HOST_FEATURES, False, False),
        (LINUX, "generic", HOST_FEATURES, True, False),
        (LINUX, "generic", "+dotprod", True, True),
        (MACOS, "apple-m1", "", True, True),
        ("x86_64-unknown-linux-gnu", "haswell", "+avx2", True, False),
    ],
)
def test_dotprod_needs_host_and_target_support(monkeypatch, triple, cpu, features, host_has_dotprod, expected):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    monkeypatch.setattr(arm, "host_has_dotprod", lambda: host_has_dotprod)
    assert ("dotprod" in detect_cpu_features(triple, cpu, features)) == expected
