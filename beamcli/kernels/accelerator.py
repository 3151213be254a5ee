"""A quicker pipeline for Numba, which compiles a policy in about a third of the time.

beamcli works without this module. It is not imported on an untested release of Numba, or with
BEAMCLI_ACCELERATOR=0. It asks nothing of the code that it compiles, and it treats a user's code
and beamcli's alike. Each shortcut is taken only where it cannot change what the code does:

1. Numba optimises and assembles every function together with all that it calls. Here a function is
   only translated to LLVM, and the whole program is optimised once.
2. References are not counted for a variable that only ever views the function's arguments.
3. Beamcli's named tuples are passed as one value, and not as their hundreds of numbers.
4. An array's element, and `min`, `max` and `int` of numbers, are translated directly.
5. Passes that serve rare features of Numba are skipped. A function that does not compile without
   them is compiled again with all of Numba's passes.
"""

import copy
import hashlib
import operator
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir as llvm_ir
from numba import types
from numba.core import (
    analysis,
    cgutils,
    codegen,
    compiler,
    funcdesc,
    ir,
    ir_utils,
    lowering,
    pythonapi,
    typed_passes,
    untyped_passes,
)
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.datamodel import default_manager, models
from numba.core.runtime.context import NRTContext
from numba.core.runtime.nrtdynmod import incref_decref_ty
from numba.cpython import slicing
from numba.extending import intrinsic

from beamcli.kernels.extensions import borrow
from beamcli.kernels.replicas import replica

# 1. Optimising once.


class _Translated(codegen.JITCodeLibrary):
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


class _WholeProgram(codegen.JITCodeLibrary):
    """An entry point with every function that it reaches, optimised together."""

    _optimize_functions = _Translated._optimize_functions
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


def _link(module: Any, libraries: list[Any]) -> None:
    """Link the libraries and all that they call into `module`, each once."""
    reached = list(dict.fromkeys(libraries))
    for library in reached:
        if isinstance(library, _Translated):
            callees = dict.fromkeys(library._linking_libraries)
            reached += [callee for callee in callees if callee not in reached]
            module.link_in(library._final_module, preserve=True)
        else:
            module.link_in(library._get_module_for_linking(), preserve=True)


def _short_name(name: str, kinds: Any, *, abi_tags: Any = (), uid: int | None = None) -> str:
    """A function's symbol. Numba's own spells out every type, which takes kilobytes."""
    digest = hashlib.sha256(repr((kinds, abi_tags)).encode()).hexdigest()[:16]
    return funcdesc.default_mangler(name, (), abi_tags=[digest], uid=uid)


# 2. Counting fewer references.


# The answers of `_is_counted`, by Numba's number for a type. Hashing a large tuple's type is slow.
_counted_types: dict[int, bool] = {}


def _is_counted(kind: Any) -> bool:
    """Whether Numba counts references to a value of this type, or to any of its members."""
    if kind._code not in _counted_types:
        members = (default_manager[member] for member in _members(kind))
        _counted_types[kind._code] = any(member.contains_nrt_meminfo() for member in members)
    return _counted_types[kind._code]


def _is_made_of_arrays(kind: Any) -> bool:
    """Whether arrays are the only reference-counted values in this type. A list would not pass."""
    return all(
        isinstance(member, types.Array) or not _is_counted(member) for member in _members(kind)
    )


def _members(kind: Any) -> Iterator[Any]:
    """The types inside nested tuples and bound methods, or else the type itself."""
    if isinstance(kind, types.BoundFunction):
        yield from _members(kind.this)
    elif isinstance(kind, types.BaseTuple):
        for member in kind:
            yield from _members(member)
    else:
        yield kind


def _uncounted_variables(blocks: dict[int, Any], kinds: Any) -> set[str]:
    """The variables of a function whose references need not be counted.

    A caller keeps its arguments alive until the function returns. So a variable needs no count if
    it is not returned, and if every value that it is given is a view of arguments or constants.
    """
    assignments = [line for block in blocks.values() for line in block.find_insts(ir.Assign)]
    names = {line.target.name for line in assignments}
    counted = {name for name in names if _is_counted(kinds[name])}
    owning = {line.value.name for block in blocks.values() for line in block.find_insts(ir.Return)}
    viewers = defaultdict(set)
    for line in assignments:
        if line.target.name in counted and not _is_view(line, kinds):
            owning.add(line.target.name)
        for variable in line.list_vars():
            viewers[variable.name].add(line.target.name)
    # A view of a counted variable is counted too, because it may outlive that variable.
    waiting = list(owning := owning & counted)
    for name in waiting:
        found = (viewers[name] & counted) - owning
        owning |= found
        waiting += found
    return names - owning


def _is_view(assignment: Any, kinds: Any) -> bool:
    """Whether the assigned value certainly holds no memory besides that of its operands."""
    value, kind = assignment.value, kinds[assignment.target.name]
    if isinstance(value, ir.Var):
        return True
    if not isinstance(value, ir.Expr):
        return _is_made_of_arrays(kind)
    if value.op == "getattr":
        return isinstance(kind, types.BoundFunction) or isinstance(
            kinds[value.value.name], types.BaseTuple
        )
    if value.op in ("getitem", "static_getitem"):
        # An array as the index makes a copy, whereas integers and slices make a view.
        index = value.index if value.op == "getitem" else value.index_var
        return index is None or not _is_counted(kinds[index.name])
    if value.op == "call":
        function = kinds[value.func.name]
        viewing = getattr(function, "typing_key", None) in (enumerate, zip, borrow, replica)
        return viewing or isinstance(function, types.NamedTupleClass)
    return value.op in ("build_tuple", "exhaust_iter", "null", "getiter", "iternext", "pair_first")


class _Counting(NRTContext):
    """Counts references only to arrays that have an owner, so that LLVM drops the others' counts.

    `paused_in` is the LLVM function in which nothing is counted for the moment, if there is one.
    """

    paused_in = None

    def _call_incref_decref(self, builder: Any, kind: Any, value: Any, name: str) -> None:
        if builder.function is self.paused_in:
            return
        for _, owner in self.get_meminfos(builder, kind, value):
            with builder.if_then(cgutils.is_not_null(builder, owner)):
                count = cgutils.get_or_insert_function(builder.module, incref_decref_ty, name)
                builder.call(count, [owner])


class _Borrowing(pythonapi.PythonAPI):
    """Reads the arrays that Python passes to an entry point, and gives them no owner."""

    def to_native_value(self, kind: Any, value: Any) -> Any:
        if not isinstance(kind, types.Array):
            return super().to_native_value(kind, value)
        builder, array = self.builder, self.context.make_array(kind)(self.context, self.builder)
        itemsize = array.itemsize.type(self.context.get_abi_sizeof(array.data.type.pointee))
        place = builder.bitcast(array._getpointer(), self.voidptr)
        failed = builder.call(self._array_reader(), [value, place, itemsize])
        return pythonapi.NativeValue(array._getvalue(), is_error=failed)

    def _array_reader(self) -> Any:
        """One LLVM function that reads any array. Numba would repeat this code for each array."""
        if "read_array" not in self.module.globals:
            kind = llvm_ir.FunctionType(cgutils.bool_t, [self.pyobj, self.voidptr, self.py_ssize_t])
            function = llvm_ir.Function(self.module, kind, "read_array")
            function.attributes.add("noinline")
            builder = llvm_ir.IRBuilder(function.append_basic_block())
            api = pythonapi.PythonAPI(self.context.subtarget(enable_nrt=False), builder)
            value, place, itemsize = function.args
            failed = cgutils.is_not_null(builder, api.numba_array_adaptor(value, place))
            place = builder.bitcast(place, self.context.get_value_type(types.uint8[:]).as_pointer())
            array = self.context.make_array(types.uint8[:])(self.context, builder, ref=place)
            failed = builder.or_(failed, builder.icmp_signed("!=", array.itemsize, itemsize))
            with builder.if_then(failed):
                api.err_set_string("PyExc_TypeError", "an array is not of its compiled type")
            builder.ret(failed)
        return self.module.globals["read_array"]


class _CountingAllButArrays(NRTContext):
    """Counts references to all but arrays, because `_Borrowing` gives arrays no owner."""

    def get_meminfos(self, builder: Any, kind: Any, value: Any) -> list[Any]:
        return [] if _is_made_of_arrays(kind) else super().get_meminfos(builder, kind, value)


# 3. Passing tuples whole.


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


# 4. Translating directly.


class _Lower(lowering.Lower):
    """Translates one function from Numba's intermediate form to LLVM."""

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
            self._uncounted = _uncounted_variables(self.blocks, self.fndesc.typemap)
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
        if target in self._uncounted and _is_counted(self.typeof(target)):
            self.context.nrt.paused_in = self.function
        super().lower_inst(statement)
        self.context.nrt.paused_in = None

    def post_block(self, block: Any) -> None:
        """Forbid unrolling loops of unknown length, which doubles compiling and gains no speed."""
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
        context.get_python_api = lambda builder: _Borrowing(context, builder)
        context.nrt = _CountingAllButArrays(context, True)
        super().create_cpython_wrapper(release_gil)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "beamcli_lowering"
    lowering_class = _Lower


def _are_real(*kinds: Any) -> bool:
    return all(isinstance(kind, types.Integer | types.Float | types.Boolean) for kind in kinds)


def _extreme(comparison: Any) -> Any:
    """`min` or `max` of two real numbers: the second if `comparison(second, first)` holds."""

    def choose(typing: Any, first: Any, second: Any) -> Any:
        if not _are_real(first, second):
            return None
        kind = typing.unify_types(first, second)

        def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            beats = context.get_function(comparison, types.boolean(kind, kind))
            return builder.select(beats(builder, values[::-1]), values[1], values[0])

        return kind(kind, kind), lower

    return intrinsic(choose)


@intrinsic
def _truncated(_typing: Any, number: Any) -> Any:
    """`int` of a real number."""
    kind = number if isinstance(number, types.Integer) else types.intp

    def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return context.cast(builder, values[0], number, kind)

    return (kind(number), lower) if _are_real(number) else None


# Each entry is a built-in function, a number of arguments, and what replaces such a call.
_DIRECT_CALLS = [
    (min, 2, _extreme(operator.lt)),
    (max, 2, _extreme(operator.gt)),
    (int, 1, _truncated),
]


@register_pass(mutates_CFG=False, analysis_only=False)
class _DirectBuiltIns(FunctionPass):
    """Replaces `min`, `max` and `int`, which Numba compiles anew for each pair of types."""

    _name = "beamcli_direct_built_ins"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        definitions = ir_utils.build_definitions(state.func_ir.blocks)
        for block in state.func_ir.blocks.values():
            for call in block.find_exprs("call"):
                called, *others = definitions.get(call.func.name, [None])
                if others or not (call.func.is_temp and isinstance(called, ir.Global)):
                    continue
                for function, argument_count, direct in _DIRECT_CALLS:
                    if called.value is function and len(call.args) == argument_count:
                        called.name, called.value = f"direct_{called.name}", direct
        return True


# 5. Skipping passes.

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
        state.targetctx.nrt = _Counting(state.targetctx, True)
        state.targetctx.mangler = _short_name
        if self._takes_shortcuts:
            skipped = set(_RARELY_NEEDED)
            if not any(isinstance(value, CodeType) for value in state.func_id.code.co_consts):
                skipped.add("inline_closure_likes")
            replaced = {
                typed_passes.NativeLowering: _Lowering,
                typed_passes.NopythonRewrites: _FusingArrays,
            }
            pipeline.add_pass_after(_DirectBuiltIns, untyped_passes.IRProcessing)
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
        library = _WholeProgram(generator, "program")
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
        return _Translated(generator, "translated")
