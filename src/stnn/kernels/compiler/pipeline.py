"""Numba's compiler without the passes that these kernels do not need.

Numba optimizes every helper and turns it into machine code, and does so again inside each of its callers. Here a
helper stays LLVM IR, and only the entry point is optimized, once. That halves the time of a first call.
"""

from typing import Any

from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

# For `with` blocks, closures, `literally` and IR-level inlining, none of which kernels use.
_UNUSED_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.NopythonRewrites,
)


class _EntryLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _IrOnlyCodegen:
    def __init__(self, codegen: Any) -> None:
        self._codegen = codegen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)

    def set_env(self, name: str, environment: Any) -> None:
        """Do nothing: a helper has no machine code, and so no global to store `environment` in."""


class _HelperLibrary(_EntryLibrary):
    @property
    def codegen(self) -> Any:
        return _IrOnlyCodegen(self._codegen)

    def _optimize_final_module(self) -> None:
        """Do nothing: the entry point optimizes its helpers."""

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class EntryCompiler(Compiler):
    _library: type = _EntryLibrary

    def define_pipelines(self) -> Any:
        self.state.library = self._library(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0] not in _UNUSED_PASSES]
        pipeline.finalize()
        return [pipeline]


class HelperCompiler(EntryCompiler):
    _library = _HelperLibrary
