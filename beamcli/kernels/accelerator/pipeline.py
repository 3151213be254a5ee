"""Numba's compiler with all the shortcuts, and without the passes that serve rare features."""

import copy
from types import CodeType
from typing import Any

from numba import types
from numba.core import compiler, ir, typed_passes, untyped_passes
from numba.core.compiler_machinery import register_pass

from beamcli.kernels.accelerator.built_ins import DirectBuiltIns
from beamcli.kernels.accelerator.linking import Translated, WholeProgram, short_name
from beamcli.kernels.accelerator.lowering import Lowering
from beamcli.kernels.accelerator.references import Counting

_RARELY_NEEDED = {
    *("with_lifting", "inline_inlinables", "find_literally", "literal_unroll", "inline_overloads"),
    *("LiteralPropagation", "dump_parfor_diagnostics", "rewrite_semantic_constants"),
}


@register_pass(mutates_CFG=True, analysis_only=False)
class _FusingArrays(typed_passes.NopythonRewrites):
    """Numba's pass that fuses arithmetic on whole arrays, run only where there is some."""

    _name = "beamcli_fusing_arrays"

    def run_pass(self, state: Any) -> bool:
        computes_arrays = any(
            isinstance(state.typemap[line.target.name], types.Array)
            and getattr(line.value, "op", None) in ("unary", "binop", "call")
            for block in state.func_ir.blocks.values()
            for line in block.find_insts(ir.Assign)
        )
        return computes_arrays and super().run_pass(state)


class _Pipeline(compiler.Compiler):
    """Compiles a function with the shortcuts, and with Numba's own passes if that fails."""

    _takes_shortcuts = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._arguments = arguments

    def compile_extra(self, function: Any) -> Any:
        try:
            return super().compile_extra(function)
        except Exception:
            thorough = type(self)(*self._arguments)
        thorough._takes_shortcuts = False
        return compiler.Compiler.compile_extra(thorough, function)

    def new_library(self, generator: Any) -> Any:
        raise NotImplementedError

    def define_pipelines(self) -> Any:
        state, (pipeline,) = self.state, super().define_pipelines()
        state.library = self.new_library(state.targetctx.codegen())
        state.targetctx.nrt = Counting(state.targetctx, True)
        state.targetctx.mangler = short_name
        if self._takes_shortcuts:
            skipped = set(_RARELY_NEEDED)
            if not any(isinstance(value, CodeType) for value in state.func_id.code.co_consts):
                skipped.add("inline_closure_likes")
            replaced = {
                typed_passes.NativeLowering: Lowering,
                typed_passes.NopythonRewrites: _FusingArrays,
            }
            pipeline.add_pass_after(DirectBuiltIns, untyped_passes.IRProcessing)
            pipeline.passes = [
                (replaced.get(step, step), description)
                for step, description in pipeline.passes
                if step.name() not in skipped
            ]
            pipeline.finalize()
        return [pipeline]


class EntryPipeline(_Pipeline):
    """The compiler of a function that Python calls."""

    def new_library(self, generator: Any) -> Any:
        library = WholeProgram(generator, "program")
        library.enable_object_caching()
        return library

    def compile_extra(self, function: Any) -> Any:
        result = super().compile_extra(function)
        # A callee that prints needs its environment, and it was not assembled to register one.
        for environment in result._find_referenced_environments():
            result.codegen.set_env(environment.env_name, environment)
        return result


class CalleePipeline(_Pipeline):
    """The compiler of a function that only compiled code calls."""

    def new_library(self, generator: Any) -> Any:
        generator = copy.copy(generator)
        generator.set_env = lambda *_: None
        return Translated(generator, "translated")
