"""Calling a policy's methods one at a time from Python, with no episode loop around them."""

from typing import Any

import numba
import numpy as np

from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import compile_for, kernel
from beamcli.kernels.extensions import borrow
from beamcli.kernels.state import Scalars, read_only
from beamcli.policies.contract import Policy, Problem, Turn, finished, next_user
from beamcli.policies.loading.building import BuiltPolicy
from beamcli.policies.wrappers import Restarting

RESET, NEXT_USER, CHOOSE, UPDATE, RECOMMEND, FINISHED = range(6)


class PolicyStepper:
    """It plays the built state itself, and owns the arrays that `turn` shows."""

    def __init__(self, built: BuiltPolicy, problem: Problem) -> None:
        self.built, self.all_arms = built, read_only(np.ones(problem.arms, bool))
        self.readable = problem.arms + (
            0 if built.probing_beams is None else len(built.probing_beams)
        )
        self._available, self.context = self.all_arms.copy(), np.zeros(problem.context_size)
        self.position_m = np.zeros(0 if problem.position_error_m is None else 3)
        self.turn = Turn.showing(
            self._available, self.context, self.position_m, len(self.context) > 0
        )
        self._restarts: Scalars = None
        self._connect()

    def _connect(self) -> None:
        _, self._policy, self._adapter = self.built.for_loop(self.turn, live=True)
        if isinstance(self._policy, Restarting):  # Its count of steps outlives a pickle.
            if self._restarts is None:
                self._restarts = self._policy.state
            self._policy = self._policy._replace(state=self._restarts)
        arguments = self._policy, self.turn, 0, 0, 0, 0.0, True
        with self.built.compiling():
            self._act = compile_for(_act, *arguments, checked=self.built.checked)

    def __getstate__(self) -> dict[str, Any]:
        connected = ("_policy", "_adapter", "_act")
        return {name: value for name, value in vars(self).items() if name not in connected}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect()

    def allow(self, arms: np.ndarray) -> None:
        if arms is not self.all_arms or self.turn.masked:
            self._available[:] = arms
            self.turn = self.turn._replace(masked=bool(len(self.context) or not arms.all()))

    def ask(
        self, action: int, step: int = 0, arm: int = 0, dbm: float = 0.0, detected: bool = True
    ) -> int:
        arguments = self._policy, self.turn, action, step, arm, dbm, detected
        if self.built.plain or numba.config.DISABLE_JIT:
            with self.built.calling(), np.errstate(over="ignore"):
                answer = self._act(*arguments)
                self.built.check_calls(self._adapter)
        else:
            try:
                answer = self._act(*arguments)
            except Exception:
                # Machine code cannot say where it failed, and Python can.
                with self.built.debugging():
                    _act(*arguments)
                    raise
        if action in (CHOOSE, RECOMMEND):
            self._check_arm(action, answer)
        return int(answer)

    def _check_arm(self, action: int, arm: int) -> None:
        arms = len(self._available)
        if not 0 <= arm < (limit := self.readable if action == CHOOSE else arms):
            fault = f"is outside 0 to {limit - 1}"
        elif action == CHOOSE and arm < arms and not self._available[arm]:
            fault = "is not available"
        else:
            return
        place = self.built.place("choose" if action == CHOOSE else "recommend")
        raise BeamcliError(f"{place} returned {arm}, which {fault}.")


def _act(
    policy: Policy, turn: Turn, action: int, step: int, arm: int, dbm: float, detected: bool
) -> int:
    policy, turn = borrow((policy, turn))
    return _call(policy, turn.at(step, detected), action, arm, dbm)


@kernel
def _call(policy: Policy, turn: Turn, action: int, arm: int, reading_dbm: float) -> int:
    if action == CHOOSE:
        return policy.choose(turn)
    if action == RECOMMEND:
        return policy.recommend()
    if action == FINISHED:
        return int(finished(policy))
    if action == UPDATE:
        policy.update(turn, arm, reading_dbm)
    elif action == NEXT_USER:
        next_user(policy, turn.random)
    else:
        policy.reset(turn.random)
    return 0
