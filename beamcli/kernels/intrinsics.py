"""Operations that beamcli writes in LLVM: sums in any order, and cheap ways to pass tuples."""

import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils, rewrites
from numba.core.datamodel import default_manager, models
from numba.extending import NativeValue, lower_builtin, register_model, type_callable, unbox

from beamcli.kernels.replicas import replica

# Sums in any order. Numba's own fast-math would let LLVM regroup every operation of a function, and
# the two pipelines would then round differently.


def _add_in_any_order(total: Any, term: Any) -> Any:
    return total + term


@rewrites.register_rewrite("before-inference")
class _UnorderedSums(rewrites.Rewrite):
    """Replaces each `+=` of a `summing_kernel` by `_add_in_any_order`."""

    def match(self, function_ir: Any, block: Any, *_: Any) -> bool:
        if not hasattr(function_ir.func_id.func, "sums_in_any_order"):
            return False
        self._block, expressions = block, block.find_exprs("inplace_binop")
        self._sums = [expression for expression in expressions if expression.fn is operator.iadd]
        return bool(self._sums)

    def apply(self) -> Any:
        for expression in self._sums:
            expression.fn = expression.immutable_fn = _add_in_any_order
        return self._block


@type_callable(_add_in_any_order)
def _type_of_sum(context: Any) -> Any:
    def typer(total: Any, term: Any) -> Any:
        is_number = isinstance(total, types.Number)
        return context.resolve_function_type(operator.add, (total, term), {}) if is_number else None

    return typer


@lower_builtin(_add_in_any_order, types.Number, types.Any)
def _compile_sum(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    result = context.get_function(operator.add, signature)(builder, arguments)
    if isinstance(signature.return_type, types.Float):
        result.flags = ["reassoc", "nsz"]
    return result


# Arguments that are read from Python only once.


class Pinned(types.Type):
    """The Numba type of an argument that `compile_bound` fixes. Compiled code gets its address.

    Python passes a list [value, None]. The first call reads the value, and replaces None by the
    bytes of its native form. Later calls use those bytes, however many arrays the value holds.
    """

    def __init__(self, pinned_type: Any) -> None:
        self.pinned_type = pinned_type
        super().__init__(f"pinned({pinned_type})")

    @property
    def key(self) -> Any:
        return self.pinned_type


register_model(Pinned)(models.OpaqueModel)


@unbox(Pinned)
def _read_pinned(pinned: Pinned, pair: Any, unboxing: Any) -> Any:
    context, builder, python = unboxing.context, unboxing.builder, unboxing.pyapi
    value_place, bytes_place = cgutils.intp_t(0), cgutils.intp_t(1)
    stored = python.list_getitem(pair, bytes_place)
    with builder.if_then(builder.icmp_unsigned("==", stored, python.borrow_none()), likely=False):
        native = unboxing.unbox(pinned.pinned_type, python.list_getitem(pair, value_place))
        with builder.if_then(builder.not_(native.is_error)):
            copy = cgutils.alloca_once_value(builder, native.value)
            start = builder.bitcast(copy, python.cstring)
            size = cgutils.intp_t(context.get_abi_sizeof(native.value.type))
            python.list_setitem(pair, bytes_place, python.bytes_from_string_and_size(start, size))
            # Unboxing counted a reference to each array. The Python list already keeps those
            # arrays alive, so the references are released here.
            context.nrt.decref(builder, pinned.pinned_type, native.value)
            if native.cleanup:
                native.cleanup()
    address = python.bytes_as_string(python.list_getitem(pair, bytes_place))
    return NativeValue(address, is_error=cgutils.is_null(builder, address))


# `borrow` and `replica`, each of which changes every array in nested tuples.


def borrow(arguments: Any) -> Any:
    """Return an entry point's arguments, with reference counting turned off for their arrays.

    Otherwise every call of a method would count every array up and down atomically. That costs
    more than a policy's step, and makes threads contend for the tables that they share.
    """
    raise NotImplementedError("Only compiled code calls borrow.")


@type_callable(borrow)
def _type_of_borrowed(_context: Any) -> Any:
    def typer(arguments: Any) -> Any:
        return types.Tuple([getattr(kind, "pinned_type", kind) for kind in arguments])

    return typer


@lower_builtin(borrow, types.BaseTuple)
def _compile_borrow(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    def without_owner(kind: Any, value: Any) -> Any:
        if not isinstance(kind, types.Array | types.UnicodeType):
            return value
        owner_field = default_manager[kind].get_field_position("meminfo")
        return builder.insert_value(value, cgutils.voidptr_t(None), owner_field)

    members = cgutils.unpack_tuple(builder, arguments[0])
    for place, kind in enumerate(signature.args[0]):
        if isinstance(kind, Pinned):
            pointer_type = context.get_value_type(kind.pinned_type).as_pointer()
            members[place] = builder.load(builder.bitcast(members[place], pointer_type))
    unpinned = context.make_tuple(builder, signature.return_type, members)
    return _changed(context, builder, signature.return_type, unpinned, without_owner)


type_callable(replica)(lambda _context: lambda first, index: first)


@lower_builtin(replica, types.BaseTuple, types.Integer)
def _compile_replica(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)

    def moved(kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array) and kind.mutable:
            array = context.make_array(kind)(context, builder, value)
            array.data = builder.gep(array.data, [builder.mul(index, array.nitems)])
            return array._getvalue()
        return builder.gep(value, [index]) if isinstance(kind, types.Record) else value

    return _changed(context, builder, signature.args[0], arguments[0], moved)


def _changed(context: Any, builder: Any, kind: Any, value: Any, change: Callable[..., Any]) -> Any:
    """A new reference to nested tuples, with `change(type, value)` applied to each member."""

    def visit(kind: Any, value: Any) -> Any:
        if not isinstance(kind, types.BaseTuple):
            return change(kind, value)
        for place, member_kind in enumerate(kind):
            member = visit(member_kind, builder.extract_value(value, place))
            value = builder.insert_value(value, member, place)
        return value

    result = visit(kind, value)
    context.nrt.incref(builder, kind, result)
    return result
