"""Detecting Arm's dot-product instructions, which LLVM's host detection does not list."""

import ctypes
import sys

import llvmlite.binding as llvm

_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20
# LLVM lowers this sum of products to `sdot` if the target has it, and to other instructions if not.
_PROBE = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)

define i32 @probe(<16 x i8> %left, <16 x i8> %right) {
  %wide_left = sext <16 x i8> %left to <16 x i32>
  %wide_right = sext <16 x i8> %right to <16 x i32>
  %products = mul <16 x i32> %wide_left, %wide_right
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
"""


def host_has_dotprod() -> bool:
    """Return whether the operating system of an AArch64 host reports the instructions."""
    if sys.platform != "linux":
        return sys.platform == "darwin"  # Every Apple CPU that runs macOS has them.
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.argtypes, getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
    return bool(getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP)


def target_has_dotprod(triple: str, cpu: str, features: str) -> bool:
    """Return whether LLVM can emit `sdot` for this target. If not, compiling the intrinsic aborts the process."""
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features)
    return "sdot" in machine.emit_assembly(llvm.parse_assembly(_PROBE))
