"""Translates `min`, `max` and `int` of numbers directly. Numba compiles each for every type."""

import operator
from typing import Any

from numba import types
from numba.core import ir, ir_utils
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.extending import intrinsic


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
class DirectBuiltIns(FunctionPass):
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
