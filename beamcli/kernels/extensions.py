"""Three things taught to Numba: methods on named tuples, optional methods, and borrowed arrays.

Nothing here needs to be understood to write a policy.
"""

from collections.abc import Callable
from functools import cache, wraps
from inspect import getattr_static, isfunction
from typing import Any, TypeVar, cast

from numba import types
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.extending import infer_getattr, lower_builtin, type_callable

State = TypeVar("State")
Function = TypeVar("Function", bound=Callable[..., Any])


def compile_methods_with(callee_type: Callable[[Any], Any]) -> None:
    """Compile `instance.name(...)` as the call `callee_type(function)(instance, ...)`.

    Numba's `overload_method` allows one signature per name for all named tuples together.
    """

    @infer_getattr
    class Methods(AttributeTemplate):
        key = types.BaseNamedTuple

        def generic_resolve(self, owner: Any, name: str) -> Any:
            function = getattr_static(owner.instance_class, name, None)
            if not isfunction(function):
                return None
            return types.BoundFunction(_method_template(callee_type(function)), owner)


@cache
def optional_method_type(default: Any, callee_type: Callable[[Any], Any]) -> Any:
    """The type of a function that `unless_defined` made from `default`."""

    def callee_for(owner: Any) -> Any:
        return callee_type(getattr(owner.instance_class, default.__name__, default))

    class Call(AbstractTemplate):
        key = ("optional", default)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return callee_for(arguments[0]).get_call_type(self.context, arguments, keywords)

    _lower_as_call(Call.key, callee_for)
    return types.Function(Call)


@cache
def _method_template(callee: Any) -> type:
    class Method(AbstractTemplate):
        key = ("method", callee)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return callee.get_call_type(self.context, (self.this, *arguments), keywords).as_method()

    _lower_as_call(Method.key, lambda _: callee)
    return Method


def _lower_as_call(key: Any, callee_for: Callable[[Any], Any]) -> None:
    @lower_builtin(key, types.BaseNamedTuple, types.VarArg(types.Any))
    def compile_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = callee_for(signature.args[0])
        call = context.get_function(
            callee, callee.get_call_type(context.typing_context, signature.args, {})
        )
        context.add_linking_libs(getattr(call, "libs", ()))
        return call(builder, arguments)


def unless_defined(default: Function) -> Function:
    """`name(owner, ...)` calls `owner.name(...)` if there is one, and else `default`."""

    @wraps(default)
    def call(owner: Any, *arguments: Any) -> Any:
        return getattr(type(owner), default.__name__, default)(owner, *arguments)

    call.default_method = default  # type: ignore[attr-defined]
    return cast(Function, call)


def borrow(state: State) -> State:
    """The tuple `state`, with reference counting off for its arrays; the caller keeps them alive.

    Otherwise every method call counts every array up and down atomically, which costs more than
    a policy's step and makes threads fight over shared tables.
    """
    return state


@type_callable(borrow)
def _type_of_borrowed(_context: Any) -> Any:
    return lambda state: state


@lower_builtin(borrow, types.BaseTuple)
def _compile_borrow(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    def without_owners(kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, value)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        if isinstance(kind, types.BaseTuple):
            for place, member_kind in enumerate(kind):
                member = without_owners(member_kind, builder.extract_value(value, place))
                value = builder.insert_value(value, member, place)
            return value
        context.nrt.incref(builder, kind, value)
        return value

    return without_owners(signature.args[0], arguments[0])
