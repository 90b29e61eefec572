"""These tests run on the GPU if there is one, and otherwise under Triton's interpreter."""

import dataclasses
import importlib
import importlib.util

import numpy as np
import pytest

INSTALLED = all(importlib.util.find_spec(name) for name in ("torch", "triton"))
collect_ignore_glob = [] if INSTALLED else ["test_*.py"]

if INSTALLED:
    import torch

    # Triton decides as each kernel is defined. Other tests must not see the variable.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", str(int(not torch.cuda.is_available())))
        importlib.import_module("stnn.engines.gpu.driver")


@pytest.fixture(autouse=True)
def _interpreter(monkeypatch):
    if torch.cuda.is_available():
        yield
        return
    from triton.runtime.interpreter import InterpretedFunction, interpreter_builder

    monkeypatch.setenv("TRITON_INTERPRET", "1")
    # Each call inside a kernel patches `triton.language` again, which the launch has done, and which takes most
    # of the time. Triton's own functions also need `triton.language.core`, which a launch patches if it can see it.
    monkeypatch.setattr(InterpretedFunction, "__call__", lambda self, *args, **kwargs: self.rewrite()(*args, **kwargs))
    for name in (
        "codes",
        "hashing",
        "hilbert",
        "lists",
        "screen",
        "selection",
        "thresholds",
        "tiles",
        "traversal",
        "verification",
    ):
        core = importlib.import_module("triton.language.core")
        monkeypatch.setattr(f"stnn.engines.gpu.{name}.core", core, raising=False)
    # These checks are computed and then dropped, outside Triton's debug mode.
    monkeypatch.setattr(
        interpreter_builder, "options", dataclasses.replace(interpreter_builder.options, sanitize_overflow=False)
    )
    # A GPU computes both sides of a `where` in silence.
    with np.errstate(all="ignore"):
        yield


@pytest.fixture
def on_device(monkeypatch):
    """Makes a device tensor. Without a GPU every tensor passes for one, as the interpreter treats it."""
    if not torch.cuda.is_available():
        monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
        monkeypatch.setattr(torch.Tensor, "get_device", lambda tensor: 0, raising=False)
        move = torch.Tensor.to
        monkeypatch.setattr(torch.Tensor, "to", lambda self, target: self if target == "cuda:0" else move(self, target))
    return lambda array: torch.tensor(array, device="cuda" if torch.cuda.is_available() else "cpu")
