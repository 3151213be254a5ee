"""Translates a function from Numba's intermediate form to less LLVM code than Numba would write.

A named tuple is passed as one value, a variable that is assigned once gets no place on the stack,
and an array's element is addressed directly. Without these three shortcuts, compiling `pr-greedy`
takes 28%, 7% and 5% longer.
"""

from collections import defaultdict
from typing import Any

from llvmlite import ir as llvm_ir
from numba import types
from numba.core import analysis, cgutils, ir, lowering, typed_passes
from numba.core.compiler_machinery import register_pass
from numba.core.datamodel import default_manager, models
from numba.cpython import slicing

from beamcli.kernels.accelerator.references import (
    Borrowing,
    CountingAllButArrays,
    is_counted,
    uncounted_variables,
)


class _WholeTuple(models.TupleModel):
    """A tuple that is passed to a function, and returned from it, as one LLVM value."""

    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, _builder: Any, value: Any) -> Any:
        return value

    from_argument = as_return = from_return = as_argument
    get_return_type = get_argument_type


def _tuple_model(manager: Any, kind: Any) -> Any:
    """Choose how a named tuple is passed to compiled functions: as one value, or member by member.

    Only beamcli's are passed as one value, because other people's cached code expects members.
    """
    is_ours = kind.instance_class.__module__.startswith("beamcli.")
    return (_WholeTuple if is_ours else models.TupleModel)(manager, kind)


default_manager.register(types.NamedTuple, _tuple_model)


class _Lower(lowering.Lower):
    context: Any

    def pre_lower(self) -> None:
        super().pre_lower()
        dominators = analysis.compute_cfg_from_blocks(self.blocks).dominators()
        self._loop_ends = {
            id(block)
            for label, block in self.blocks.items()
            if dominators[label].intersection(block.terminator.get_targets())
        }
        self._uncounted: set[str] = set()
        if not self.func_ir.func_id.is_generator:  # A generator outlives its arguments.
            self._uncounted = uncounted_variables(self.blocks, self.fndesc.typemap)
        self._singly_assigned_vars |= self._uncounted & self._assigned_once(dominators)

    def _assigned_once(self, dominators: dict[int, set[int]]) -> set[str]:
        """Variables with one assignment that comes before every use. They need no stack slot."""
        assigned_in, used_in = defaultdict(list), defaultdict(set)
        for label, block in self.blocks.items():
            for statement in block.body:
                if isinstance(statement, ir.Assign):
                    assigned_in[statement.target.name].append(label)
                for variable in statement.list_vars():
                    used_in[variable.name].add(label)
        return {
            name
            for name, (first, *others) in assigned_in.items()
            if not others
            and all(first <= label and first in dominators[label] for label in used_in[name])
        }

    def lower_inst(self, statement: Any) -> None:
        if isinstance(statement, ir.Del) and statement.value in self._uncounted:
            return
        target = statement.target.name if isinstance(statement, ir.Assign) else None
        if target in self._uncounted and is_counted(self.typeof(target)):
            self.context.nrt.paused_in = self.function
        super().lower_inst(statement)
        self.context.nrt.paused_in = None

    def post_block(self, block: Any) -> None:
        """Forbid unrolling loops of unknown length, which slows compiling and gains no speed."""
        super().post_block(block)
        if id(block) in self._loop_ends:
            module = self.module
            hint = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
            loop = llvm_ir.MDValue(module, [], str(len(module.metadata)))
            loop.operands = loop, hint
            self.builder.block.terminator.set_metadata("llvm.loop", loop)

    def lower_getitem(
        self, kind: Any, expression: Any, array: Any, index: Any, signature: Any
    ) -> Any:
        if address := self._element_address(array, index):
            item = self.context.unpack_value(self.builder, self.typeof(array.name).dtype, address)
            return self.context.cast(self.builder, item, signature.return_type, kind)
        return super().lower_getitem(kind, expression, array, index, signature)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if address := self._element_address(array, index):
            kind = self.typeof(array.name).dtype
            item = self._cast_var(value, signature.args[2])
            item = self.context.cast(self.builder, item, signature.args[2], kind)
            return self.context.pack_value(self.builder, kind, item, address)
        return super().lower_setitem(array, index, value, signature)

    def _element_address(self, array: Any, index: Any) -> Any:
        """The address of `array[index]` if that is one unchecked number, and otherwise None."""
        kind, index_kind, builder = self.typeof(array.name), self.typeof(index.name), self.builder
        is_tuple = isinstance(index_kind, types.BaseTuple)
        axis_kinds = list(index_kind) if is_tuple else [index_kind]
        if self.context.enable_boundscheck or not (
            isinstance(kind, types.Array)
            and isinstance(kind.dtype, types.Number | types.Boolean)
            and kind.aligned
            and len(axis_kinds) == kind.ndim
            and all(isinstance(axis_kind, types.Integer) for axis_kind in axis_kinds)
        ):
            return None
        fields, given = self.loadvar(array.name), self.loadvar(index.name)
        data, *vectors = map(default_manager[kind].get_field_position, ("data", "shape", "strides"))
        shape, strides = (
            [builder.extract_value(fields, [vector, axis]) for axis in range(kind.ndim)]
            for vector in vectors
        )
        values = cgutils.unpack_tuple(builder, given, kind.ndim) if is_tuple else [given]
        indices = []
        for value, axis_kind, size in zip(values, axis_kinds, shape, strict=True):
            whole = self.context.cast(builder, value, axis_kind, types.intp)
            indices.append(slicing.fix_index(builder, whole, size) if axis_kind.signed else whole)
        start = builder.extract_value(fields, data)
        return cgutils.get_item_pointer2(
            self.context, builder, start, shape, strides, kind.layout, indices
        )

    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        self.context = context = self.context.subtarget()
        context.get_python_api = lambda builder: Borrowing(context, builder)
        context.nrt = CountingAllButArrays(context, True)
        super().create_cpython_wrapper(release_gil)


@register_pass(mutates_CFG=True, analysis_only=False)
class Lowering(typed_passes.NativeLowering):
    _name = "beamcli_lowering"
    lowering_class = _Lower
