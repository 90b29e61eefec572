"""A check that the input fits in memory."""

from pathlib import Path

from stnn.execution.memory import MEMORY_CHECK_MIN_BYTES, free_bytes


def check_memory(path: Path, required_bytes: float) -> None:
    if required_bytes > MEMORY_CHECK_MIN_BYTES and required_bytes > (free := free_bytes()):
        raise MemoryError(
            f"{path} needs about {required_bytes / 1e9:,.1f} GB of memory, but {free / 1e9:,.1f} GB is free. "
            "Use fewer rows or columns, or an unscaled .npy file, which is searched from disk."
        )
