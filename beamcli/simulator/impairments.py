"""Custom impairments, which change the power that reaches the receiver before noise is added."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import compile_for, global_generators
from beamcli.kernels.copying import private_copy
from beamcli.kernels.random import IMPAIRMENT, Stream, combine
from beamcli.kernels.state import Scalars, scalars
from beamcli.policies.contract import Problem
from beamcli.policies.loading.building import check_fields
from beamcli.policies.loading.explanations import line_with
from beamcli.policies.loading.extensions import ImpairmentSpec
from beamcli.policies.loading.global_generators import seeded_globally
from beamcli.policies.loading.user_files import UserCode, uncompiled

# This stands for no power at all, because policies and scores cannot compute with -inf.
NO_SIGNAL_DBM = -300.0
_MOST_POWER_DBM = 300.0
_BAD_POWER = "An impairment must return a power in dBm that is not NaN, and is at most 300."
_TRIAL_POWER_DBM = -70.0
_MOST_TRIAL_STEPS = 1000


class BadPowerError(BeamcliError):
    """An impairment returned NaN, or a power that no receiver could take."""


class Impaired(NamedTuple):
    """A custom impairment together with its random stream.

    The stream is seeded again at each reading, from the episode and the reading's number. So every
    policy meets the same random numbers, even if `apply` draws more of them for some beams.
    """

    impairment: Any
    random: Stream
    state: Scalars

    def start(self, key: np.uint64, repeat: int) -> None:
        self.random.restart(key, repeat, IMPAIRMENT)
        self.state.key = self.random.state[0]
        self.impairment.reset(self.random)

    def apply(self, reading: int, arm: int, step: int, power_dbm: float) -> float:
        self.random.state[0] = combine(self.state.key, reading)
        impaired_dbm = np.float64(self.impairment.apply(arm, step, power_dbm, self.random))
        if not impaired_dbm <= max(power_dbm, _MOST_POWER_DBM):
            raise BadPowerError(_BAD_POWER)
        return max(impaired_dbm, min(power_dbm, NO_SIGNAL_DBM))


class Unimpaired(NamedTuple):
    """Takes the place of `Impaired` in a run without an impairment, and costs nothing."""

    unused: bool = True

    def start(self, key: np.uint64, repeat: int) -> None:
        pass

    def apply(self, reading: int, arm: int, step: int, power_dbm: float) -> float:
        return power_dbm


@dataclass(frozen=True, eq=False)
class BuiltImpairment:
    """A custom impairment that is ready to use. `state` is the NamedTuple from its `build`."""

    name: str
    code: UserCode
    state: Any

    def unused(self) -> Impaired:
        return Impaired(private_copy(self.state), Stream.new(), scalars(key=np.uint64(0)))

    def place(self, method: str) -> str:
        """Return "FILE, line N: Class.method" for this method, to start an error message."""
        code = getattr(type(self.state), method).__code__
        return f"{code.co_filename}, line {code.co_firstlineno}: {self.name}.{method}"

    @contextmanager
    def debugging(self) -> Iterator[None]:
        """Run the impairment uncompiled inside this context, so that an error names its line."""
        with self.code.calling(), np.errstate(all="ignore"), uncompiled(type(self.state)):
            try:
                yield
            except BadPowerError:
                raise BeamcliError(f"{self.place('apply')} failed. {_BAD_POWER}") from None


def build_impairment(spec: ImpairmentSpec, problem: Problem) -> BuiltImpairment:
    """Call the impairment's `build`, and try the result on a few made-up episodes."""
    # On the probe task, the exhaustive sweep meets the impairment too.
    steps = max(problem.horizon, problem.arms if problem.probing else 1)
    code = spec.code.anew()
    state = None
    if hasattr(code.value, "build"):
        with code.calling(), seeded_globally():
            state = code.value.build(replace(copy.deepcopy(problem), horizon=steps), **spec.values)
    if not all(hasattr(state, name) for name in ("_fields", "reset", "apply")):
        raise BeamcliError(
            f"{line_with(rf'class {spec.name}', code.path)}: {spec.name} must be a NamedTuple with "
            "the methods reset and apply, and a static method build that returns one."
        )
    check_fields(state, code)
    built = BuiltImpairment(spec.name, code, state)
    _try_out(built, problem.arms, min(steps, _MOST_TRIAL_STEPS), problem.burst)
    return built


def _try_out(built: BuiltImpairment, arms: int, readings: int, burst: int) -> None:
    """Refuse an impairment that fails, does not compile, or depends on earlier episodes."""
    powers_dbm = np.zeros((3, readings))
    with built.debugging(), seeded_globally():
        _impair_episodes(built.unused(), arms, burst, powers_dbm)
    arguments, generators = (built.unused(), arms, burst, powers_dbm), global_generators()
    with built.debugging():
        compile_for(_impair_episodes, *arguments, checked="users")(*arguments)
    if generators != global_generators() or not np.array_equal(powers_dbm[0], powers_dbm[2]):
        raise BeamcliError(
            f"{built.place('reset')} does not make an episode repeatable. Set back there all that "
            "`apply` changes, and draw random numbers only from the argument `random`."
        )


def _impair_episodes(impaired: Impaired, arms: int, burst: int, powers_dbm: np.ndarray) -> None:
    """Fill each row of `powers_dbm` with an episode's powers. Rows 0 and 2 share a seed."""
    for row in range(len(powers_dbm)):
        impaired.start(np.uint64(row % 2), 0)
        for reading in range(powers_dbm.shape[1]):
            arm, step = reading % arms, reading // burst
            powers_dbm[row, reading] = impaired.apply(reading, arm, step, _TRIAL_POWER_DBM)
