"""Calls a policy's methods one at a time from Python, with no episode loop around them."""

from typing import Any

import numba
import numpy as np

from beamcli.kernels.compiler import compile_for
from beamcli.kernels.state import read_only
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
    SEE_POSITION,
    UPDATE,
)
from beamcli.policies.loading.returns import COMPUTED_PROBE


class PolicyStepper:
    """Calls a built policy's methods, and holds the arrays that the policy sees in its `Turn`.

    weights: the probe that the policy computed last.
    readable: the number of arms plus that of probing beams.
    any_beam_allowed: whether `choose` may return a beam marked unavailable, as it may in rounds.
    """

    def __init__(self, built: BuiltPolicy, problem: Problem) -> None:
        self.built, self.all_arms = built, read_only(np.ones(problem.arms, bool))
        own = 0 if built.probing_beams is None else len(built.probing_beams)
        self.readable = problem.first_own_beam + own
        self.available, self.context = self.all_arms.copy(), np.zeros(problem.context_size)
        self.position_m = np.zeros(0 if problem.position_error_m is None else 3)
        self.weights = np.zeros(built.rules.antennas, complex)
        self._always_masked = problem.among_stations or problem.predicting
        self.turn = Turn.showing(self.available, self.context, self.position_m, self._always_masked)
        self.any_beam_allowed = bool(problem.rounds)
        self._wrapper_state: Any = None
        self._computed_probes: dict[int, Any] = {}
        self._connect()

    def _connect(self) -> None:
        """Make the parts that cannot be pickled: the adapter and the machine code."""
        built = self.built
        self._policy: Any
        self._policy, self._adapter = built.for_loop(built.state, self.turn, self.weights, True)
        # Probes that wait for their readings, and a wrapper's state, must survive pickling.
        if self._adapter:
            self._adapter.returned = self._computed_probes
        if built.period or built.top_beams_from:
            if self._wrapper_state is None:
                self._wrapper_state = self._policy.state
            self._policy = self._policy._replace(state=self._wrapper_state)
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
        """Show the policy that these arms, bool (arms,), are the available ones."""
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
        """Call the policy's method that `method` names, such as CHOOSE, and return its answer."""
        arguments = self._policy, self.turn, method, step, time, slot, burst, arm, dbm, detected
        if self.built.plain or numba.config.DISABLE_JIT:
            with self.built.calling(), np.errstate(over="ignore"):
                answer = self._act(*arguments)
                self.built.check_calls(self._adapter)
            return answer
        try:
            return self._act(*arguments)
        except Exception:
            # The call is repeated in Python, because machine code cannot say where it failed.
            with self.built.debugging():
                _act(*arguments)
                raise

    def arm(self, method: int, *arguments: Any) -> int:
        """Call a method that returns an arm, and refuse an arm that does not exist."""
        arm, arms = int(self.ask(method, *arguments)), len(self.available)
        if method != CHOOSE:
            if not 0 <= arm < arms:
                name = "recommend_at" if method == RECOMMEND_AT else "recommend"
                raise self.built.refusal_of(name, arm, arms)
        elif arm != COMPUTED_PROBE or self.built.rules.refusal:
            hidden = 0 <= arm < arms and not self.available[arm] and not self.any_beam_allowed
            if hidden or not 0 <= arm < self.readable:
                raise self.built.refusal_of("choose", arm, self.readable)
        return arm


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
    turn = turn.in_burst(step, detected, time, slot, burst, 0)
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
        policy.update(turn, arm, dbm)
    elif method == SEE_POSITION:
        contract.see_position(policy, turn)
    elif method == NEXT_USER:
        contract.next_user(policy, turn.random)
    else:
        policy.reset(turn.random)
    return 0.0
