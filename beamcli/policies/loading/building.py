"""A policy, built once for a problem. Threads and other processes play copies of it."""

import copy
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numba
import numpy as np

from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import named_tuple_classes
from beamcli.kernels.copying import private_copy
from beamcli.policies import contract
from beamcli.policies.contract import Can, Policy, Problem, Turn
from beamcli.policies.loading.explanations import WRITE_IT_PLAIN, explain_error, line_with
from beamcli.policies.loading.plain import BadReturnError, PythonAdapter, seeded_globally
from beamcli.policies.loading.spec import PolicySpec, constructor
from beamcli.policies.loading.user_files import UserCode, packed_by_value, uncompiled
from beamcli.policies.wrappers import Restarting

_METHODS = ("reset", "choose", "update", "recommend")
_OPTIONAL_METHODS = [
    name for name, each in vars(contract).items() if hasattr(each, "default_method")
]


@dataclass(frozen=True, eq=False)
class BuiltPolicy:
    """`state` is a compiled policy's NamedTuple, or an instance of a plain class.

    period: steps between restarts, or 0.
    code: the user's code that `state` came from.
    probing_beams: (probes, antennas), or None.
    beams_repeat: whether a user's `probing_beams()` gives them again whenever it is asked.
    """

    choice: PolicySpec
    state: Any
    period: int
    code: UserCode | None
    probing_beams: np.ndarray | None = None
    beams_repeat: bool = False

    @property
    def plain(self) -> bool:
        return not hasattr(self.state, "_fields")

    @property
    def checked(self) -> bool:
        """Whether its compiled code checks array bounds."""
        return self.code is not None and not self.plain

    @property
    def size_bytes(self) -> int:
        return self._packed_bytes if self.plain else _size_bytes(self.state)

    def calling(self) -> AbstractContextManager[None]:
        """The context for any call into the policy's own Python."""
        return self.code.calling() if self.code else nullcontext()

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """The context for compiling a caller of the policy."""
        with self.calling():
            try:
                yield
            except numba.NumbaError as error:
                if self.code and ", line " not in str(explain_error(error, self.code.path)):
                    # Its methods compiled, so what fails is the loop's use of them.
                    raise BeamcliError(
                        f"{self.place('choose')} and recommend must return a whole number, and "
                        "each method must take the arguments of beamcli.policies.contract.Policy."
                    ) from error
                raise

    @contextmanager
    def debugging(self) -> Iterator[None]:
        """The context for running compiled methods in Python, to find the line that failed."""
        with self.calling(), np.errstate(all="ignore"), uncompiled(self.choice.policy_class):
            yield

    def unused(self) -> Any:
        """A copy of the state as it was built. A plain policy that resists copying is shared."""
        if not self.can_travel:
            return self.state
        with self.calling() if self.plain else nullcontext():
            return private_copy(self.state)

    @property
    def can_travel(self) -> bool:
        return not self.plain or self._packed_bytes > 0

    @cached_property
    def _packed_bytes(self) -> int:
        with suppress(Exception):
            return len(packed_by_value(self.state))
        return 0

    def for_loop(self, turn: Turn, live: bool = False) -> tuple[Any, Policy, PythonAdapter | None]:
        """A state (an unused one, unless `live`), the tuple for compiled code, and any adapter."""
        state = self.state if live else self.unused()
        adapter = PythonAdapter(state, turn, seeds_globals=not live) if self.plain else None
        policy = adapter.stand_in() if adapter else state
        return state, Restarting.around(policy, self.period) if self.period else policy, adapter

    def check_calls(self, adapter: PythonAdapter | None) -> None:
        """Raise whatever a plain policy raised when compiled code called it."""
        try:
            if adapter:
                adapter.raise_any_error()
        except BadReturnError as error:
            method, wanted = error.args
            raise BeamcliError(f"{self.place(method)} must return {wanted}.") from None
        except TypeError:
            if adapter:
                _check_methods(self, adapter.policy)
            raise

    def has_its_beams(self, state: Any) -> bool:
        """Whether `state` still gives the probing beams that the simulator was given."""
        with self.calling():
            return np.array_equal(np.array(state.probing_beams(), complex), self.probing_beams)  # type: ignore[arg-type]

    def place(self, method: str) -> str:
        """Where a method is written, for a message."""
        code = getattr(getattr(self.choice.policy_class, method, None), "__code__", None)
        if self.code and code:
            return f"{code.co_filename}, line {code.co_firstlineno}: {self.choice.name}.{method}"
        return f"{self.code.path if self.code else self.choice.title}: {method}"


def build_policy(choice: PolicySpec, problem: Problem, no_own_beams: str = "") -> BuiltPolicy:
    own = {name: choice.values[name] for name in choice.own_settings}
    period = 0 if "period" in own else choice.values["period"]
    told = replace(problem, horizon=min(period or problem.horizon, problem.horizon))
    code = choice.code.anew() if choice.code else None
    if code:
        # Its own problem, so that nothing it changes reaches another policy.
        choice = replace(choice, policy_class=code.policy_class, code=code)
        told = replace(copy.deepcopy(told))
    built = BuiltPolicy(choice, None, period, code)
    had_torch = "torch" in sys.modules
    with built.calling(), seeded_globally() if code else nullcontext():
        state = constructor(choice.policy_class)(told, **own)
        if code and not had_torch and "torch" in sys.modules:  # It came too late to be seeded.
            return build_policy(choice, problem, no_own_beams)
        built = replace(built, state=_as_subclass(state, choice.policy_class))
        _check_shape(built)
        beams = built.state.probing_beams() if hasattr(built.state, "probing_beams") else None
        if beams is None or not len(beams):
            return built
        if not problem.own_beams_allowed:
            raise BeamcliError(f"{choice.title} has probing beams of its own, and {no_own_beams}.")
        built = replace(built, probing_beams=_checked_beams(built, np.array(beams, complex), told))
        repeat = bool(code and built.can_travel) and built.has_its_beams(built.unused())
        return replace(built, beams_repeat=repeat)


def _size_bytes(state: Any) -> int:
    return sum(map(_size_bytes, state)) if isinstance(state, tuple) else getattr(state, "nbytes", 0)


def _as_subclass(state: Any, cls: type) -> Any:
    """An inherited `build` makes the parent's tuple, which would run the parent's methods."""
    if not isinstance(state, tuple) or isinstance(state, cls):
        return state
    if hasattr(state, "_fields") and issubclass(cls, type(state)):
        return cls._make(state)  # type: ignore[attr-defined]
    return getattr(state, "_make", tuple)(_as_subclass(member, cls) for member in state)


def _check_shape(built: BuiltPolicy) -> None:
    cls, state = built.choice.policy_class, built.state
    if missing := [name for name in _METHODS if not hasattr(state, name)]:
        raise BeamcliError(
            f"{built.place('build' if hasattr(cls, 'build') else '__init__')} must give a policy "
            f"with {', '.join(_METHODS)}; this one has no {missing[0]}."
        )
    if built.code is None:
        return
    _check_methods(built, state)
    used = isinstance(state, cls) or cls in named_tuple_classes(state)
    if not used and any(name in vars(cls) for name in _METHODS):
        raise BeamcliError(
            f"{built.place('build')} returns a {type(state).__name__}, so the methods of "
            f"{cls.__name__} would never run. Make it return a {cls.__name__}."
        )
    if not built.plain:
        _check_fields(state, built.code)


def _check_methods(built: BuiltPolicy, state: Any) -> None:
    for name in (*_METHODS, *_OPTIONAL_METHODS):
        if built.code and not callable(value := getattr(state, name, int)):
            where = line_with(rf"\b{name}\b[\w., ]*(:|=(?!=))", built.code.path)
            raise BeamcliError(
                f"{where}: {built.choice.name}.{name} is a {type(value).__name__}, but beamcli "
                f"calls {name}() as a method. Give the attribute another name."
            )


def _check_fields(state: Any, code: UserCode, outer: str = "") -> None:
    for name, value in zip(getattr(state, "_fields", [outer] * len(state)), state, strict=True):
        if isinstance(value, tuple):
            _check_fields(value, code, name)
        elif not _compiles(value):
            where = line_with(rf"^\s*{name}\s*:", code.path)
            raise BeamcliError(
                f"{where}: the field {name} holds a {type(value).__name__}, which cannot be "
                f"compiled. Keep numbers and NumPy arrays of numbers there, or {WRITE_IT_PLAIN}."
            )


def _compiles(value: object) -> bool:
    if not isinstance(value, int | float | complex | str | np.ndarray | np.generic | None):
        return False
    try:
        numba.typeof(value)
    except (ValueError, numba.NumbaError):
        return False
    return True


def _checked_beams(built: BuiltPolicy, beams: np.ndarray, problem: Problem) -> np.ndarray:
    assert problem.codebook is not None
    antennas = problem.codebook.array.elements
    free = Can.SET_AMPLITUDES in built.choice.traits.abilities
    if beams.ndim != 2 or beams.shape[1] != antennas:
        fault = f"an array of (probes, {antennas}), not {beams.shape}"
    elif not np.allclose(np.linalg.norm(beams, axis=1), 1, rtol=0, atol=1e-3):
        fault = "beams of norm 1"
    elif not free and not np.allclose(abs(beams) * np.sqrt(antennas), 1, rtol=0, atol=1e-3):
        fault = "weights of equal magnitude, unless the policy declares Can.SET_AMPLITUDES"
    else:
        return beams
    raise BeamcliError(f"{built.place('probing_beams')} must return {fault}.")
