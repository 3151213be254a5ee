"""Calling a policy's methods one at a time from Python, with no episode loop around them."""

from typing import Any

import numba
import numpy as np

from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import compile_for, kernel
from beamcli.kernels.state import Scalars, read_only
from beamcli.policies import contract
from beamcli.policies.contract import Policy, Problem, Turn
from beamcli.policies.loading.building import BuiltPolicy
from beamcli.policies.loading.plain import (
    CHANCE,
    CHOOSE,
    FINISHED,
    NEXT_USER,
    RECOMMEND,
    RECOMMEND_AT,
    UPDATE,
)
from beamcli.policies.loading.returns import COMPUTED_PROBE
from beamcli.policies.wrappers import Restarting


class PolicyStepper:
    """It plays the built state itself, and owns the arrays that `turn` shows.

    `weights` holds the probe that the policy computed last.
    """

    def __init__(self, built: BuiltPolicy, problem: Problem) -> None:
        self.built, self.all_arms = built, read_only(np.ones(problem.arms, bool))
        own = 0 if built.probing_beams is None else len(built.probing_beams)
        self.readable = problem.arms + problem.measured_probes + own
        self.available, self.context = self.all_arms.copy(), np.zeros(problem.context_size)
        self.position_m = np.zeros(0 if problem.position_error_m is None else 3)
        self.weights = np.zeros(built.rules.antennas, complex)
        self._always_masked = problem.among_stations or problem.predicting
        self.turn = Turn.showing(self.available, self.context, self.position_m, self._always_masked)
        self._restarts: Scalars = None
        self._connect()

    def _connect(self) -> None:
        built = self.built
        self._policy, self._adapter = built.for_loop(built.state, self.turn, self.weights, True)
        if isinstance(self._policy, Restarting):  # Its count of steps outlives a pickle.
            if self._restarts is None:
                self._restarts = self._policy.state
            self._policy = self._policy._replace(state=self._restarts)
        arguments = self._policy, self.turn, 0, 0, 0.0, 0, 1, 0, 0.0, True
        with built.compiling():
            self._act = compile_for(_act, *arguments, checked=built.checked)

    def __getstate__(self) -> dict[str, Any]:
        connected = ("_policy", "_adapter", "_act")
        return {name: value for name, value in vars(self).items() if name not in connected}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect()

    def allow(self, arms: np.ndarray) -> None:
        if arms is not self.all_arms or self.turn.masked:
            self.available[:] = arms
            self.turn = self.turn._replace(masked=bool(self._always_masked or not arms.all()))

    def ask(
        self,
        method: int,
        step: int = 0,
        time: float = 0.0,
        slot: int = 0,
        burst: int = 1,
        arm: int = 0,
        dbm: float = 0.0,
        detected: bool = True,
    ) -> float:
        arguments = self._policy, self.turn, method, step, time, slot, burst, arm, dbm, detected
        if self.built.plain or numba.config.DISABLE_JIT:
            with self.built.calling(), np.errstate(over="ignore"):
                answer = self._act(*arguments)
                self.built.check_calls(self._adapter)
            return answer
        try:
            return self._act(*arguments)
        except Exception:
            # Machine code cannot say where it failed, and Python can.
            with self.built.debugging():
                _act(*arguments)
                raise

    def arm(self, method: int, *arguments: Any) -> int:
        """`ask`, for a method that gives an arm."""
        arm, arms = int(self.ask(method, *arguments)), len(self.available)
        if method == CHOOSE and arm == COMPUTED_PROBE and not self.built.rules.refusal:
            return arm
        if not 0 <= arm < (limit := self.readable if method == CHOOSE else arms):
            fault = f"is outside 0 to {limit - 1}"
        elif method == CHOOSE and arm < arms and not self.available[arm]:
            fault = "is not available"
        else:
            return arm
        place = self.built.place("choose" if method == CHOOSE else "recommend")
        raise BeamcliError(f"{place} returned {arm}, which {fault}.")


def _act(
    policy: Policy,
    turn: Turn,
    method: int,
    step: int,
    time: float,
    slot: int,
    burst: int,
    arm: int,
    dbm: float,
    detected: bool,
) -> float:
    return _call(policy, turn.in_burst(step, detected, time, slot, burst, 0), method, arm, dbm)


@kernel
def _call(policy: Policy, turn: Turn, method: int, arm: int, reading_dbm: float) -> float:
    if method == CHOOSE:
        return policy.choose(turn)
    if method == RECOMMEND:
        return policy.recommend()
    if method == RECOMMEND_AT:
        return contract.recommend_at(policy, turn.time)
    if method == FINISHED:
        return 1.0 * contract.finished(policy)
    if method == CHANCE:
        return contract.chance_within_1db(policy)
    if method == UPDATE:
        policy.update(turn, arm, reading_dbm)
    elif method == NEXT_USER:
        contract.next_user(policy, turn.random)
    else:
        policy.reset(turn.random)
    return 0.0
