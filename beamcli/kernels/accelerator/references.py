"""Counts fewer references. Without this shortcut, compiling takes 2.7 times as long.

Numba counts references to every array in every variable, and a policy is a tuple of many arrays.
A variable that only ever views the function's arguments needs no count.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from llvmlite import ir as llvm_ir
from numba import types
from numba.core import cgutils, ir, pythonapi
from numba.core.datamodel import default_manager
from numba.core.runtime.context import NRTContext
from numba.core.runtime.nrtdynmod import incref_decref_ty

from beamcli.kernels.intrinsics import borrow
from beamcli.kernels.replicas import replica

# The answers of `is_counted`, by Numba's number for a type. Hashing a large tuple's type is slow.
_counted_types: dict[int, bool] = {}


def is_counted(kind: Any) -> bool:
    """Whether Numba counts references to a value of this type, or to any of its members."""
    if kind._code not in _counted_types:
        members = (default_manager[member] for member in _members(kind))
        _counted_types[kind._code] = any(member.contains_nrt_meminfo() for member in members)
    return _counted_types[kind._code]


def _is_made_of_arrays(kind: Any) -> bool:
    """Whether arrays are the only reference-counted values in this type. A list would not pass."""
    return all(
        isinstance(member, types.Array) or not is_counted(member) for member in _members(kind)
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


def uncounted_variables(blocks: dict[int, Any], kinds: Any) -> set[str]:
    """The variables of a function whose references need not be counted.

    A caller keeps its arguments alive until the function returns. So a variable needs no count if
    it is not returned, and if every value that it is given is a view of arguments or constants.
    """
    assignments = [line for block in blocks.values() for line in block.find_insts(ir.Assign)]
    names = {line.target.name for line in assignments}
    counted = {name for name in names if is_counted(kinds[name])}
    owning = {line.value.name for block in blocks.values() for line in block.find_insts(ir.Return)}
    viewers = defaultdict(set)
    for line in assignments:
        if line.target.name in counted and not _is_view(line, kinds):
            owning.add(line.target.name)
        for variable in line.list_vars():
            viewers[variable.name].add(line.target.name)
    # A view of a counted variable is counted too, because it may outlive that variable.
    owning &= counted
    waiting = list(owning)
    for name in waiting:  # The list grows as views are found.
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
        return index is None or not is_counted(kinds[index.name])
    if value.op == "call":
        function = kinds[value.func.name]
        viewing = getattr(function, "typing_key", None) in (enumerate, zip, borrow, replica)
        return viewing or isinstance(function, types.NamedTupleClass)
    return value.op in ("build_tuple", "exhaust_iter", "null", "getiter", "iternext", "pair_first")


class Counting(NRTContext):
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


class Borrowing(pythonapi.PythonAPI):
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


class CountingAllButArrays(NRTContext):
    """Counts references to all but arrays, because `Borrowing` gives arrays no owner."""

    def get_meminfos(self, builder: Any, kind: Any, value: Any) -> list[Any]:
        return [] if _is_made_of_arrays(kind) else super().get_meminfos(builder, kind, value)
