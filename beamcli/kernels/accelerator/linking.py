"""Optimises a program once, as a whole.

Numba optimises and assembles every function together with all that it calls. Here a function is
only translated to LLVM, and the entry point is then optimised together with all its callees.
"""

import hashlib
from typing import Any

from llvmlite import binding as llvm
from numba.core import codegen, funcdesc


class Translated(codegen.JITCodeLibrary):
    """One function in LLVM, which is not yet optimised, linked to its callees or assembled."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _get_module_for_linking(self) -> Any:
        """This function with its callees, for a caller that Numba's own pipeline compiles."""
        module = self._final_module.clone()
        _link(module, self._linking_libraries)
        for function in module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "linkonce_odr"
        return module


class WholeProgram(codegen.JITCodeLibrary):
    """An entry point with every function that it reaches, optimised together."""

    _optimize_functions = Translated._optimize_functions
    _linking_libraries: list[Any]

    def finalize(self) -> None:
        _link(self._final_module, self._linking_libraries)
        self._linking_libraries = []
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self.get_defined_functions():
            if not function.name.startswith(("_ZN7cpython", "NRT_")):
                function.linkage = "internal"
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.slp_vectorization = False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


def short_name(name: str, kinds: Any, *, abi_tags: Any = (), uid: int | None = None) -> str:
    """A function's symbol. Numba's own spells out every type, which takes kilobytes."""
    digest = hashlib.sha256(repr((kinds, abi_tags)).encode()).hexdigest()[:16]
    return funcdesc.default_mangler(name, (), abi_tags=[digest], uid=uid)


def _link(module: Any, libraries: list[Any]) -> None:
    """Link the libraries and all that they call into `module`, each once."""
    reached = list(dict.fromkeys(libraries))
    for library in reached:  # The list grows as callees are found.
        if isinstance(library, Translated):
            callees = dict.fromkeys(library._linking_libraries)
            reached += [callee for callee in callees if callee not in reached]
            module.link_in(library._final_module, preserve=True)
        else:
            module.link_in(library._get_module_for_linking(), preserve=True)
