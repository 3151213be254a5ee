"""Builds a policy once for a problem. Threads and other processes then run copies of it."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import can_compile, is_compile_error, named_tuple_classes
from beamcli.kernels.copying import private_copy
from beamcli.policies import contract
from beamcli.policies.contract import Can, Policy, Problem, Turn
from beamcli.policies.loading.batched import SingleEpisode
from beamcli.policies.loading.explanations import WRITE_IT_PLAIN, explain_error, line_with
from beamcli.policies.loading.global_generators import seeded_globally
from beamcli.policies.loading.plain import PythonAdapter
from beamcli.policies.loading.returns import BadReturnError, BeamRules, are_weights
from beamcli.policies.loading.spec import PolicySpec, constructor
from beamcli.policies.loading.user_files import UserCode, packed_by_value, uncompiled
from beamcli.policies.wrappers import Restarting, TopBeams

_METHODS = ("reset", "choose", "update", "recommend")
_OPTIONAL_METHODS = [
    name for name, function in vars(contract).items() if hasattr(function, "default_method")
]


@dataclass(frozen=True, eq=False)
class BuiltPolicy:
    """A policy that is ready to be copied and run.

    state: a compiled policy's NamedTuple, or an instance of an ordinary (plain) Python class.
    period: the steps between restarts, or 0 for none.
    code: the user's code that made `state`, or None for a built-in policy.
    probing_beams: the policy's own beams (probes, antennas) with rounded phases, or None.
    beams_repeat: whether a user's `probing_beams()` gives the same beams at every call.
    interpreted: whether a NamedTuple runs uncompiled, because its `choose` returns weights.
    top_beams_from: the step from which `TopBeams` chooses for the policy, or 0 for never.
    """

    spec: PolicySpec
    state: Any
    period: int
    code: UserCode | None
    rules: BeamRules
    probing_beams: np.ndarray | None = None
    beams_repeat: bool = False
    interpreted: bool = False
    top_beams_from: int = 0

    @property
    def plain(self) -> bool:
        return self.interpreted or not hasattr(self.state, "_fields")

    @property
    def batched(self) -> bool:
        return self.plain and bool(getattr(self.state, "batched", False))

    @property
    def batch_size(self) -> int | None:
        """The most episodes that a batched policy wants at once."""
        return getattr(self.state, "batch_size", None)

    @property
    def checked(self) -> bool:
        """Whether the policy is compiled with a check of every array index."""
        return self.code is not None and not self.plain

    @property
    def size_bytes(self) -> int:
        return self._packed_bytes if self.plain else _size_bytes(self.state)

    def calling(self) -> AbstractContextManager[None]:
        """The context for calling the policy in Python. A user's error then names its line."""
        return self.code.calling() if self.code else nullcontext()

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """The context for compiling a function that calls the policy."""
        with self.calling():
            try:
                yield
            except Exception as error:
                if not (self.code and is_compile_error(error)):
                    raise
                if ", line " not in str(explain_error(error, self.code.path)):
                    # No line of the user's is at fault, so a signature must be wrong.
                    raise BeamcliError(
                        f"{self.place('choose')} and recommend must return a whole number, and "
                        "each method must take the arguments of beamcli.policies.contract.Policy."
                    ) from error
                raise

    @contextmanager
    def debugging(self) -> Iterator[None]:
        """The context for running compiled methods in Python, to find the line that failed."""
        with self.calling(), np.errstate(all="ignore"), uncompiled(self.spec.policy_class):
            yield

    def unused(self) -> Any:
        """Return a fresh copy of the built policy, or the policy itself if it cannot be pickled."""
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

    def for_loop(
        self, state: Any, turn: Turn, weights: np.ndarray, live: bool = False
    ) -> tuple[Policy, PythonAdapter | None]:
        """Wrap the policy `state` in a NamedTuple that the compiled loop can call.

        It also returns the `PythonAdapter` of an uncompiled policy, or None for a compiled one.
        """
        adapter = None
        if self.plain:
            single = SingleEpisode(state) if self.batched else state
            adapter = PythonAdapter(single, turn, self.rules, weights, live)
        policy = adapter.callback() if adapter else state
        if self.top_beams_from:
            return TopBeams.around(policy, len(turn.available), self.top_beams_from), adapter
        return Restarting.around(policy, self.period) if self.period else policy, adapter

    @contextmanager
    def checking_returns(self) -> Iterator[None]:
        """A context in which a `BadReturnError` becomes a message that names the method."""
        try:
            yield
        except BadReturnError as error:
            method, wanted = error.args
            raise BeamcliError(f"{self.place(method)} must return {wanted}.") from None

    def check_calls(self, adapter: PythonAdapter | None) -> None:
        """Raise any exception that an uncompiled policy raised while compiled code called it."""
        if adapter and adapter.error:
            if isinstance(adapter.error, TypeError):
                _check_methods(self, getattr(adapter.policy, "batched_policy", adapter.policy))
            with self.checking_returns():
                adapter.raise_any_error()

    def beams_of(self, state: Any) -> np.ndarray | None:
        """Return the checked and phase-rounded probing beams of the policy `state`, or None."""
        with self.calling(), self.checking_returns():
            beams = contract.probing_beams(state)
            if beams is None or not len(beams):
                return None
            if self.rules.refusal:
                raise BeamcliError(
                    f"{self.spec.title} has probing beams of its own, and {self.rules.refusal}."
                )
            return np.array(self.rules.loaded(beams, (len(beams),), "probing_beams"), complex)

    def has_its_beams(self, state: Any) -> bool:
        """Whether `state` still gives the probing beams that the simulator was given."""
        return np.array_equal(self.beams_of(state), self.probing_beams)  # type: ignore[arg-type]

    def refusal_of(self, method: str, arm: int, arms: int) -> BeamcliError:
        fault = f"is outside 0 to {arms - 1}"
        if 0 <= arm < arms:
            fault = (
                "is not available. Choose among `turn.available`, which excludes the beams that a "
                "burst already holds, and the stations that sleep or are out of reach"
            )
        return BeamcliError(f"{self.place(method)} returned {arm}, which {fault}.")

    def place(self, method: str) -> str:
        """Return "FILE, line N: Class.method" for this method, to start an error message."""
        code = getattr(getattr(self.spec.policy_class, method, None), "__code__", None)
        if self.code and code:
            return f"{code.co_filename}, line {code.co_firstlineno}: {self.spec.name}.{method}"
        return f"{self.code.path if self.code else self.spec.title}: {method}"


def build_policy(spec: PolicySpec, problem: Problem) -> BuiltPolicy:
    own = {name: spec.values[name] for name in spec.own_settings}
    period = 0 if "period" in own else spec.values["period"]
    told = replace(problem, horizon=min(period or problem.horizon, problem.horizon))
    top_beams_from = 0
    if len(problem.rounds) > 1 and Can.RANK_AFTER_ONE_ROUND in spec.traits.abilities:
        top_beams_from = problem.rounds[0]
        told = replace(problem, horizon=top_beams_from, rounds=problem.rounds[:1])
    code = spec.code.anew() if spec.code else None
    if code:
        # A user's policy gets its own copy of the problem, so it cannot change another policy's.
        spec = replace(spec, policy_class=code.value, code=code)
        told = replace(copy.deepcopy(told))  # `replace` makes the copied arrays read-only again.
    rules = BeamRules.of(problem, spec.traits.abilities)
    built = BuiltPolicy(spec, None, period, code, rules, top_beams_from=top_beams_from)
    if code and any(b"torch" in source for source in code.sources().values()):
        with suppress(ImportError):  # A constructor that imports PyTorch must find it seeded.
            import_module("torch")
    with built.calling(), seeded_globally() if code else nullcontext():
        state = constructor(spec.policy_class)(told, **own)
        built = replace(built, state=_as_subclass(state, spec.policy_class))
        _check_shape(built)
    built = replace(built, probing_beams=built.beams_of(built.state))
    renumbered = built.probing_beams is not None and problem.measured_probes
    if renumbered and Can.TAKE_SET_B not in spec.traits.abilities:
        raise BeamcliError(
            f"{spec.title} has probing beams of its own, which a wide Set B renumbers. It must "
            "declare Can.TAKE_SET_B, and count them from problem.first_own_beam."
        )
    if code and problem.own_beams_allowed and not built.plain:
        built = replace(built, interpreted=_computes_probes(built, problem))
    if code and built.probing_beams is not None and built.can_travel:
        built = replace(built, beams_repeat=built.has_its_beams(built.unused()))
    return built


def _computes_probes(built: BuiltPolicy, problem: Problem) -> bool:
    """Whether a NamedTuple policy's first `choose` returns weights. It is False if that fails."""
    position_m = np.zeros(0 if problem.position_error_m is None else 3)
    turn = Turn.showing(np.ones(problem.arms, bool), np.zeros(0), position_m, False)
    with suppress(Exception), np.errstate(all="ignore"), seeded_globally():
        state = built.unused()
        state.reset(turn.random)
        contract.see_position(state, turn)
        return are_weights(state.choose(turn))
    return False


def _size_bytes(state: Any) -> int:
    return sum(map(_size_bytes, state)) if isinstance(state, tuple) else getattr(state, "nbytes", 0)


def _as_subclass(state: Any, cls: type) -> Any:
    """Convert `state` to the subclass `cls`, as an inherited `build` returns the parent class."""
    if not isinstance(state, tuple) or isinstance(state, cls):
        return state
    if hasattr(state, "_fields") and issubclass(cls, type(state)):
        return cls._make(state)  # type: ignore[attr-defined]
    return getattr(state, "_make", tuple)(_as_subclass(member, cls) for member in state)


def _check_shape(built: BuiltPolicy) -> None:
    """Refuse a policy that lacks a method, or whose methods would not run."""
    cls, state = built.spec.policy_class, built.state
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
        check_fields(state, built.code)


def _check_methods(built: BuiltPolicy, state: Any) -> None:
    """Refuse a user's policy with an attribute that has the name of one of the methods."""
    for name in (*_METHODS, *_OPTIONAL_METHODS):
        if built.code and not callable(value := getattr(state, name, int)):
            where = line_with(rf"\b{name}\b[\w., ]*(:|=(?!=))", built.code.path)
            raise BeamcliError(
                f"{where}: {built.spec.name}.{name} is a {type(value).__name__}, but beamcli "
                f"calls {name}() as a method. Give the attribute another name."
            )


def check_fields(state: Any, code: UserCode, outer: str = "") -> None:
    """Refuse a user's NamedTuple with a field that cannot be compiled."""
    for name, value in zip(getattr(state, "_fields", [outer] * len(state)), state, strict=True):
        if isinstance(value, tuple):
            check_fields(value, code, name)
        elif not can_compile(value):
            where = line_with(rf"^\s*{name}\s*:", code.path)
            raise BeamcliError(
                f"{where}: the field {name} holds a {type(value).__name__}, which cannot be "
                f"compiled. Keep numbers and NumPy arrays of numbers there, or {WRITE_IT_PLAIN}."
            )
