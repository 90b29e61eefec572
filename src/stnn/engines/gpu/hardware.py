"""The device, and the block shapes that suit it."""

import contextlib
import functools
from typing import Any, NamedTuple

import torch
import triton

# With TRITON_INTERPRET=1, Triton runs the kernels in NumPy, on tensors in the host's memory.
INTERPRETED = bool(triton.knobs.runtime.interpret)
# The most programs along the second axis of a launch.
MAX_GRID = 65535


class Shape(NamedTuple):
    """What one program works on at a time."""

    items: int  # queries of a tile, or pairs, or lists
    run: int = 1  # features
    warps: int = 4
    stages: int = 3
    registers: int | None = None  # for each thread, at most
    programs: int = 6  # of a sweep, for each processor: enough that the last to finish leave few idle

    def get_launch_options(self, *, fused: bool = True) -> dict[str, int | None]:
        """Triton's options. Bounds hold with multiply-add `fused` or not; exact distances must not have it."""
        return {
            "num_warps": self.warps,
            "num_stages": self.stages,
            "maxnreg": self.registers,
            "enable_fp_fusion": fused,
        }


class Shapes(NamedTuple):
    narrow_screen: Shape  # up to 128 features: the queries stay in shared memory, and programs overlap
    wide_screen: Shape
    dense_tile: Shape
    sparse_tile: Shape
    dense_pairs: Shape
    sparse_pairs: Shape
    lists: Shape
    row_codes: Shape
    query_codes: Shape
    selection: Shape
    traversal: Shape
    elementwise: Shape


AMPERE = Shapes(
    narrow_screen=Shape(128, 128),
    wide_screen=Shape(128, 128, warps=8),
    dense_tile=Shape(16, stages=1, programs=24),
    sparse_tile=Shape(4, stages=1, programs=48),
    dense_pairs=Shape(16, 64, stages=1, programs=64),
    sparse_pairs=Shape(32, warps=1, stages=1, programs=256),
    lists=Shape(32, warps=1, stages=1),
    row_codes=Shape(128, 32, warps=8, stages=1),
    query_codes=Shape(2, 256, stages=1),
    selection=Shape(1, warps=1, stages=1),
    traversal=Shape(1, warps=1, stages=1, registers=64),
    elementwise=Shape(256, stages=1),
)
# Triton waits for each integer product, so on narrow rows three programs share a processor and take turns. On wide
# rows only a larger tile lets the L2 cache keep up with the tensor cores.
HOPPER = AMPERE._replace(narrow_screen=Shape(128, 128, registers=168), wide_screen=Shape(256, 128, warps=8))
# The interpreter's time goes by operations, not by their size.
INTERPRETER = Shapes(
    narrow_screen=Shape(32, 128, warps=1, programs=2),
    wide_screen=Shape(32, 128, warps=1, programs=2),
    dense_tile=Shape(32, 32, programs=2),
    sparse_tile=Shape(32, programs=2),
    dense_pairs=Shape(256, 32, programs=1),
    sparse_pairs=Shape(256, programs=1),
    lists=Shape(2048),
    row_codes=Shape(128, 32),
    query_codes=Shape(32, 128),
    selection=Shape(32),
    traversal=Shape(1),
    elementwise=Shape(4096),
)


class Hardware(NamedTuple):
    device: torch.device
    processors: int
    shapes: Shapes

    @property
    def name(self) -> str:
        return f"cuda:{self.device.index or 0}"

    def use_device(self) -> contextlib.AbstractContextManager[Any]:
        """Triton launches on PyTorch's current device, wherever the tensors are."""
        return contextlib.nullcontext() if INTERPRETED else torch.cuda.device(self.device.index)

    def synchronize(self) -> None:
        if not INTERPRETED:
            torch.cuda.current_stream(self.device).synchronize()

    def get_free_bytes(self) -> int:
        if INTERPRETED:
            return 1 << 32
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return int(torch.cuda.mem_get_info(self.device)[0] + cached)


@functools.cache
def _describe_device(number: int) -> Hardware:
    properties = torch.cuda.get_device_properties(number)
    shapes = HOPPER if properties.major == 9 else AMPERE
    return Hardware(torch.device("cuda", number), properties.multi_processor_count, shapes)


def find_hardware(name: str) -> Hardware:
    if INTERPRETED:
        return Hardware(torch.device("cpu"), 1, INTERPRETER)
    number = torch.device(name).index
    return _describe_device(torch.cuda.current_device() if number is None else number)
