"""Everything that leans on Numba's internals. None of it is needed to write a policy.

It teaches Numba methods on named tuples, optional methods and borrowed arrays, and gives it a
quicker pipeline. Numba's own optimises and assembles every function with all that it calls, and
passes a tuple as its hundreds of numbers. Ours only translates each function, and optimises once.
"""

import copy
import gc
import hashlib
import operator
import pickle
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from inspect import getattr_static, isfunction
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numba
from llvmlite import binding as llvm
from llvmlite import ir as llvm_ir
from numba import _helperlib, types
from numba.core import (
    analysis,
    caching,
    cgutils,
    codegen,
    compiler,
    funcdesc,
    ir,
    ir_utils,
    lowering,
    pythonapi,
    registry,
    serialize,
    typed_passes,
    untyped_passes,
)
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.datamodel import default_manager, models
from numba.core.runtime import rtsys
from numba.core.runtime.context import NRTContext
from numba.core.runtime.nrtdynmod import incref_decref_ty
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.cpython import slicing
from numba.extending import infer_getattr, intrinsic, lower_builtin, type_callable, typeof_impl

from beamcli.kernels.extensions import DEBUG, borrow
from beamcli.kernels.replicas import replica
from beamcli.provenance.own_code import is_beamcli, is_library

# No blanket fast-math: unplayed arms rely on infinity.
_OPTIONS = {"nopython": True, "error_model": "numpy", "fastmath": False, "forceinline": True}
# While a program whose indices are checked compiles, its name.
_checking: ContextVar[str] = ContextVar("checking", default="")

lock = global_compiler_lock


def environment() -> tuple[Any, ...]:
    """All that machine code depends on besides its source: the processor, and Numba's settings."""
    switches = numba.config.BOUNDSCHECK, int(numba.config.OPT), DEBUG
    return _context().codegen().magic_tuple(), numba.__version__, switches


def cache_folder(function: Callable[..., Any]) -> Path | None:
    """Where Numba would cache `function`; None if it may write nowhere."""
    try:
        return Path(caching.FunctionCache(function).cache_path)
    except RuntimeError:
        return None


def compiled(entry_point: Any, signature: tuple[Any, ...], name: str, checked: bool) -> Any:
    """Numba's result of compiling, whose `entry_point` may be called from Python."""
    named = FunctionType(entry_point.__code__, entry_point.__globals__)
    named.__qualname__ = name
    options = _OPTIONS | {"nogil": True, "boundscheck": checked or DEBUG, "no_cfunc_wrapper": True}
    pipeline = compiler.Compiler if DEBUG else _EntryPipeline
    dispatcher = registry.CPUDispatcher(named, targetoptions=options, pipeline_class=pipeline)
    token, collecting = _checking.set(name if checked else ""), gc.isenabled()
    gc.disable()  # Numba makes millions of objects, and nearly all of them stay.
    try:
        dispatcher.compile(signature)
    finally:
        _checking.reset(token)
        if collecting:
            gc.enable()
    (result,) = dispatcher.overloads.values()
    for each in result._find_referenced_environments():  # A callee that prints needs its own.
        result.codegen.set_env(each.env_name, each)
    return result


def saved(result: Any) -> bytes | None:
    """Machine code for another process; None if it holds an address of this one.

    The argument types stay out, so that loading it cannot touch a user's class.
    """
    if result.library.has_dynamic_globals:
        return None
    code, description, own, _, *others = result._reduce()
    description = copy.copy(description)
    description.argtypes = description.restype = None
    return serialize.dumps((code, description, own, None, *others))


def loaded(code: bytes) -> Any:
    """Unlike Numba's own cache, this does not import all that Numba can compile."""
    rtsys.initialize(_context())
    return compiler.CompileResult._rebuild(_context(), *pickle.loads(code))


def forget_callees() -> None:
    _callee.cache_clear()


def global_generators() -> tuple[Any, ...]:
    """The states behind `np.random` and `random` in this thread's compiled code."""
    pointers = _helperlib.rnd_get_np_state_ptr(), _helperlib.rnd_get_py_state_ptr()
    return tuple(map(_helperlib.rnd_get_state, pointers))


def _context() -> Any:
    return registry.cpu_target.target_context


# Which functions compiled code may call.


class _Callee(registry.CPUDispatcher):
    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """Numba would compile the function again for each literal that it is called with."""
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)


@cache
def _callee(function: Any, checked: object) -> Any:
    options = _OPTIONS | getattr(function, "kernel_options", {})
    options |= {"boundscheck": bool(checked or DEBUG)}
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    pipeline = compiler.Compiler if DEBUG else _CalleePipeline
    return _Callee(function, targetoptions=options, pipeline_class=pipeline)


def _callee_type(function: Any) -> Any:
    """A user's function is compiled for each program, as the constants that it reads may change."""
    program = _checking.get()
    return types.Dispatcher(_callee(function, program if _is_users(function) else bool(program)))


def _is_users(function: Any) -> bool:
    """A user's helpers need no mark, and are checked even if Numba's own decorators marked them."""
    file = function.__code__.co_filename
    return bool(_checking.get()) and not is_library(file) and not is_beamcli(file)


@typeof_impl.register(FunctionType)
def _type_of_function(function: Any, _context: Any) -> Any:
    if hasattr(function, "default_method"):
        return _optional_method_type(function.default_method)
    is_kernel = hasattr(function, "kernel_options") or _is_users(function)
    return _callee_type(function) if is_kernel else None


@typeof_impl.register(registry.CPUDispatcher)
def _type_of_jitted(jitted: Any, _context: Any) -> Any:
    return _callee_type(jitted.py_func) if _is_users(jitted.py_func) else jitted._numba_type_


# Methods. Numba's `overload_method` allows one signature per name for all named tuples together.


@infer_getattr
class _Methods(AttributeTemplate):
    """Compiles `instance.name(...)` as the call `function(instance, ...)`."""

    key = types.BaseNamedTuple

    def generic_resolve(self, owner: Any, name: str) -> Any:
        function = getattr_static(owner.instance_class, name, None)
        if not isfunction(function):
            return None
        return types.BoundFunction(_method_template(_callee_type(function)), owner)


@cache
def _method_template(callee: Any) -> type:
    class Method(AbstractTemplate):
        key = ("method", callee)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return callee.get_call_type(self.context, (self.this, *arguments), keywords).as_method()

    _lower_as_call(Method.key, lambda _: callee)
    return Method


@cache
def _optional_method_type(default: Any) -> Any:
    """The type of a function that `unless_defined` made from `default`."""

    def callee_for(owner: Any) -> Any:
        return _callee_type(getattr(owner.instance_class, default.__name__, default))

    class Call(AbstractTemplate):
        key = ("optional", default)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return callee_for(arguments[0]).get_call_type(self.context, arguments, keywords)

    _lower_as_call(Call.key, callee_for)
    return types.Function(Call)


def _lower_as_call(key: Any, callee_for: Callable[[Any], Any]) -> None:
    @lower_builtin(key, types.BaseNamedTuple, types.VarArg(types.Any))
    def compile_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = callee_for(signature.args[0])
        call = context.get_function(
            callee, callee.get_call_type(context.typing_context, signature.args, {})
        )
        context.add_linking_libs(getattr(call, "libs", ()))
        return call(builder, arguments)


# Tuples of arrays.


def _leaves(kind: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[Any, list[int]]]:
    """Each member of nested tuples that is not itself a tuple, and the indices that lead to it."""
    if not isinstance(kind, types.BaseTuple):
        yield kind, list(path)
        return
    for place, member in enumerate(kind):
        yield from _leaves(member, (*path, place))


type_callable(borrow)(lambda _context: lambda state: state)


@lower_builtin(borrow, types.BaseTuple)
def _compile_borrow(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (value,) = arguments
    for kind, path in _leaves(signature.args[0]):
        if isinstance(kind, types.Array):  # Its first field names its owner.
            value = builder.insert_value(value, cgutils.voidptr_t(None), [*path, 0])
    context.nrt.incref(builder, signature.args[0], value)
    return value


type_callable(replica)(lambda _context: lambda first, index: first)


@lower_builtin(replica, types.BaseTuple, types.Integer)
def _compile_replica(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)

    def moved(kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array) and kind.mutable:
            array = context.make_array(kind)(context, builder, value)
            array.data = builder.gep(array.data, [builder.mul(index, array.nitems)])
            return array._getvalue()
        if isinstance(kind, types.Record):
            return builder.gep(value, [index])
        if isinstance(kind, types.BaseTuple):
            for place, member_kind in enumerate(kind):
                member = moved(member_kind, builder.extract_value(value, place))
                value = builder.insert_value(value, member, place)
        return value

    return moved(signature.args[0], arguments[0])


class _WholeTuple(models.TupleModel):
    """Passed to a function as one value."""

    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, _builder: Any, value: Any) -> Any:
        return value

    from_argument = as_return = from_return = as_argument
    get_return_type = get_argument_type


def _tuple_model(manager: Any, kind: Any) -> Any:
    """Other tuples keep their convention, which the caller's own cached code may rely on."""
    is_ours = kind.instance_class.__module__.startswith("beamcli.") and not DEBUG
    return (_WholeTuple if is_ours else models.TupleModel)(manager, kind)


default_manager.register(types.NamedTuple, _tuple_model)


# The pipeline.


class _NullChecking(NRTContext):
    """Asks first whether an array has an owner, so that counting borrowed ones folds away."""

    def _call_incref_decref(self, builder: Any, kind: Any, value: Any, name: str) -> None:
        for _, owner in self.get_meminfos(builder, kind, value):
            with builder.if_then(cgutils.is_not_null(builder, owner)):
                count = cgutils.get_or_insert_function(builder.module, incref_decref_ty, name)
                builder.call(count, [owner])


class _Counting(_NullChecking):
    """Leaves out the counting of references that our kernels do not need: half of their code.

    They count none through named tuples, so they must not put an array that they allocate in one.
    `viewing` is a function that holds only views of its arguments, and so counts nothing at all.
    """

    viewing = None

    def get_meminfos(self, builder: Any, kind: Any, value: Any) -> list[Any]:
        if isinstance(kind, types.BaseNamedTuple) or builder.function is self.viewing:
            return []
        return super().get_meminfos(builder, kind, value)


def _is_counted(kind: Any) -> bool:
    if isinstance(kind, types.BaseTuple):
        return not isinstance(kind, types.BaseNamedTuple) and any(map(_is_counted, kind))
    if isinstance(kind, types.BoundFunction):
        return _is_counted(kind.this)
    return default_manager[kind].contains_nrt_meminfo()


def _only_views(function_ir: Any, kinds: Any, returned: Any) -> bool:
    """Whether a function neither makes nor returns an array."""

    def may_make(value: Any, kind: Any) -> bool:
        if not isinstance(value, ir.Expr) or not _is_counted(kind):
            return False
        if value.op in ("getitem", "static_getitem"):
            index = value.index if value.op == "getitem" else value.index_var
            return index is not None and _is_counted(kinds[index.name])
        if value.op == "call":
            return getattr(kinds[value.func.name], "typing_key", None) not in (
                enumerate,
                zip,
                borrow,
            )
        return value.op not in _VIEWING_OPERATIONS

    blocks = function_ir.blocks.values()
    assignments = (each for block in blocks for each in block.find_insts(ir.Assign))
    return not _is_counted(returned) and not any(
        may_make(each.value, kinds[each.target.name]) for each in assignments
    )


_VIEWING_OPERATIONS = (
    *("getattr", "build_tuple", "exhaust_iter", "cast", "phi", "null"),
    *("getiter", "iternext", "pair_first"),
)


class _Lower(lowering.Lower):
    """Keeps a variable that is assigned once out of memory, and unpacks arguments cheaply."""

    context: Any

    def pre_lower(self) -> None:
        super().pre_lower()
        counting, kinds = self.context.nrt, self.fndesc.typemap
        dominators = analysis.compute_cfg_from_blocks(self.blocks).dominators()
        self._latches = {
            id(block)
            for label, block in self.blocks.items()
            if dominators[label].intersection(block.terminator.get_targets())
        }
        if not isinstance(counting, _Counting):
            return
        if viewing := _only_views(self.func_ir, kinds, self.fndesc.restype):
            counting.viewing = self.function
        assigned, used = dict[str, list[int]](), dict[str, set[int]]()
        for label, block in self.blocks.items():
            for statement in block.body:
                if isinstance(statement, ir.Assign):
                    assigned.setdefault(statement.target.name, []).append(label)
                for variable in statement.list_vars():
                    used.setdefault(variable.name, set()).add(label)
        self._uncounted = {name for name in assigned if viewing or not _is_counted(kinds[name])}
        self._singly_assigned_vars |= {
            name
            for name, (first, *others) in assigned.items()
            if not others
            and name in self._uncounted
            and all(first <= label and first in dominators[label] for label in used[name])
        }

    _uncounted: Any = ()

    def post_block(self, block: Any) -> None:
        """Unrolling a loop of unknown length doubles the time to compile, and gains nothing."""
        super().post_block(block)
        if id(block) in self._latches:
            module = self.module
            hint = module.add_metadata(["llvm.loop.unroll.runtime.disable"])
            loop = llvm_ir.MDValue(module, [], str(len(module.metadata)))
            loop.operands = loop, hint
            self.builder.block.terminator.set_metadata("llvm.loop", loop)

    def lower_getitem(
        self, kind: Any, expression: Any, array: Any, index: Any, signature: Any
    ) -> Any:
        if place := self._element(array, index):
            item = self.context.unpack_value(self.builder, self.typeof(array.name).dtype, place)
            return self.context.cast(self.builder, item, signature.return_type, kind)
        return super().lower_getitem(kind, expression, array, index, signature)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if place := self._element(array, index):
            kind = self.typeof(array.name).dtype
            item = self._cast_var(value, signature.args[2])
            item = self.context.cast(self.builder, item, signature.args[2], kind)
            return self.context.pack_value(self.builder, kind, item, place)
        return super().lower_setitem(array, index, value, signature)

    def _element(self, array: Any, index: Any) -> Any:
        """The address of one number of an array, without the copy of it that Numba would make."""
        kind, index_kind, builder = self.typeof(array.name), self.typeof(index.name), self.builder
        kinds = list(index_kind) if isinstance(index_kind, types.BaseTuple) else [index_kind]
        if self.context.enable_boundscheck or not (
            isinstance(kind, types.Array)
            and isinstance(kind.dtype, types.Number | types.Boolean)
            and kind.aligned
            and [isinstance(each, types.Integer) for each in kinds] == [True] * kind.ndim
        ):
            return None
        fields, given = self.loadvar(array.name), self.loadvar(index.name)
        data, *vectors = map(default_manager[kind].get_field_position, ("data", "shape", "strides"))
        shape, strides = (
            [builder.extract_value(fields, [vector, axis]) for axis in range(kind.ndim)]
            for vector in vectors
        )
        values = (
            cgutils.unpack_tuple(builder, given, len(kinds)) if kinds != [index_kind] else [given]
        )
        indices = []
        for value, each, size in zip(values, kinds, shape, strict=True):
            whole = self.context.cast(builder, value, each, types.intp)
            indices.append(slicing.fix_index(builder, whole, size) if each.signed else whole)
        start = builder.extract_value(fields, data)
        return cgutils.get_item_pointer2(
            self.context, builder, start, shape, strides, kind.layout, indices
        )

    def delvar(self, name: str) -> None:
        if name not in self._uncounted:
            super().delvar(name)

    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        self.context = context = self.context.subtarget()
        context.get_python_api = lambda builder: _Borrowing(context, builder)
        context.nrt = _CountingAllButArrays(context, True)
        super().create_cpython_wrapper(release_gil)


class _Borrowing(pythonapi.PythonAPI):
    """Python holds an entry point's arguments until it returns, so their arrays need no owner."""

    def to_native_value(self, kind: Any, value: Any) -> Any:
        if not isinstance(kind, types.Array):
            return super().to_native_value(kind, value)
        builder, array = self.builder, self.context.make_array(kind)(self.context, self.builder)
        itemsize = array.itemsize.type(self.context.get_abi_sizeof(array.data.type.pointee))
        place = builder.bitcast(array._getpointer(), self.voidptr)
        failed = builder.call(self._array_reader(), [value, place, itemsize])
        return pythonapi.NativeValue(array._getvalue(), is_error=failed)

    def _array_reader(self) -> Any:
        """One function for all arrays, where Numba repeats its code for each."""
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
    def get_meminfos(self, builder: Any, kind: Any, value: Any) -> list[Any]:
        if isinstance(kind, types.BaseNamedTuple) and not any(
            _is_counted(leaf) and not isinstance(leaf, types.Array) for leaf, _ in _leaves(kind)
        ):
            return []
        return super().get_meminfos(builder, kind, value)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "beamcli_lowering"
    lowering_class = _Lower


@register_pass(mutates_CFG=True, analysis_only=False)
class _FusingArrays(typed_passes.NopythonRewrites):
    _name = "beamcli_fusing_arrays"

    def run_pass(self, state: Any) -> bool:
        viewing = _only_views(state.func_ir, state.typemap, state.return_type)
        return not viewing and super().run_pass(state)


def _extreme(comparison: Any) -> Any:
    def choose(typing: Any, first: Any, second: Any) -> Any:
        kind = typing.unify_types(first, second)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            beats = context.get_function(comparison, types.boolean(kind, kind))
            return builder.select(beats(builder, values[::-1]), values[1], values[0])

        return kind(kind, kind), lower

    return intrinsic(choose)


@intrinsic
def _whole(_typing: Any, number: Any) -> Any:
    kind = number if isinstance(number, types.Integer) else types.intp
    return kind(number), lambda context, builder, _, values: context.cast(
        builder, *values, number, kind
    )


_BUILT_INS = {
    ("min", 2): _extreme(operator.lt),
    ("max", 2): _extreme(operator.gt),
    ("int", 1): _whole,
}


@register_pass(mutates_CFG=False, analysis_only=False)
class _DirectBuiltIns(FunctionPass):
    """Numba compiles `min`, `max` and `int` as functions of their own, for each pair of types."""

    _name = "beamcli_direct_built_ins"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        definitions = ir_utils.build_definitions(state.func_ir.blocks)
        for block in state.func_ir.blocks.values():
            for call in block.find_exprs("call"):
                called, *others = definitions.get(call.func.name, [None])
                is_global = isinstance(called, ir.Global) and not others and call.func.is_temp
                if is_global and (direct := _BUILT_INS.get((called.name, len(call.args)))):
                    called.name, called.value = f"direct_{called.name}", direct
        return True


class _Translated(codegen.JITCodeLibrary):
    """One function, neither optimised nor linked to what it calls, nor assembled."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _get_module_for_linking(self) -> Any:
        """For a caller that Numba's own pipeline compiles."""
        module = self._final_module.clone()
        _link(module, self._linking_libraries)
        for function in module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "linkonce_odr"
        return module


def _link(module: Any, libraries: list[Any]) -> None:
    """Add the libraries and all that they call, each once."""
    reached = list(dict.fromkeys(libraries))
    for library in reached:
        if isinstance(library, _Translated):
            reached += [
                each for each in dict.fromkeys(library._linking_libraries) if each not in reached
            ]
            module.link_in(library._final_module, preserve=True)
        else:
            module.link_in(library._get_module_for_linking(), preserve=True)


class _Program(codegen.JITCodeLibrary):
    """An entry point with all that it reaches, optimised as a whole."""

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


# Our kernels use none of what these passes serve.
_NEEDLESS = {
    *("with_lifting", "inline_inlinables", "find_literally", "literal_unroll", "inline_overloads"),
    *("LiteralPropagation", "dump_parfor_diagnostics", "rewrite_semantic_constants"),
}


def _short_name(name: str, kinds: Any, *, abi_tags: Any = (), uid: int | None = None) -> str:
    """Numba spells out every type, which takes kilobytes at each call."""
    digest = hashlib.sha256(repr((kinds, abi_tags)).encode()).hexdigest()[:16]
    return funcdesc.default_mangler(name, (), abi_tags=[digest], uid=uid)


class _EntryPipeline(compiler.Compiler):
    def _library(self, generator: Any) -> Any:
        library = _Program(generator, "program")
        library.enable_object_caching()
        return library

    def define_pipelines(self) -> Any:
        state, (pipeline,) = self.state, super().define_pipelines()
        state.library, code = self._library(state.targetctx.codegen()), state.func_id.code
        swapped = {typed_passes.NativeLowering: _Lowering}
        state.targetctx.nrt = _NullChecking(state.targetctx, True)
        state.targetctx.mangler = _short_name
        if is_beamcli(code.co_filename):
            state.targetctx.nrt = _Counting(state.targetctx, True)
            swapped[typed_passes.NopythonRewrites] = _FusingArrays
            pipeline.add_pass_after(_DirectBuiltIns, untyped_passes.IRProcessing)
            nested = any(isinstance(value, CodeType) for value in code.co_consts)
            needless = _NEEDLESS if nested else {*_NEEDLESS, "inline_closure_likes"}
            pipeline.passes = [each for each in pipeline.passes if each[0].name() not in needless]
        pipeline.passes = [(swapped.get(step, step), text) for step, text in pipeline.passes]
        pipeline.finalize()
        return [pipeline]


class _CalleePipeline(_EntryPipeline):
    def _library(self, generator: Any) -> Any:
        generator = copy.copy(generator)
        generator.set_env = lambda *_: None
        return _Translated(generator, "translated")
