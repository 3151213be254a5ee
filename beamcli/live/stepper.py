"""Calls a policy's methods one at a time from Python, with no episode loop around them."""

from typing import Any

import numpy as np

from beamcli.kernels import compiler
from beamcli.kernels.state import read_only
from beamcli.policies import contract
from beamcli.policies.contract import Policy, Problem, Turn
from beamcli.policies.loading import plain
from beamcli.policies.loading.building import BuiltPolicy
from beamcli.policies.loading.returns import COMPUTED_PROBE


class PolicyStepper:
    """Calls a built policy's methods, and holds the arrays that the policy sees in its `Turn`.

    weights: the probe that the policy computed last.
    readable: the number of arms plus that of probing beams.
    masked: what the policy is told as `Turn.masked`.
    """

    def __init__(self, built: BuiltPolicy, problem: Problem) -> None:
        self.built, self.all_arms = built, read_only(np.ones(problem.arms, bool))
        own = 0 if built.probing_beams is None else len(built.probing_beams)
        self.readable = problem.first_own_beam + own
        self.available, self.context = self.all_arms.copy(), np.zeros(problem.context_size)
        self.position_m = np.zeros(0 if problem.position_error_m is None else 3)
        self.weights = np.zeros(built.rules.antennas, complex)
        self.masked = self._always_masked = problem.among_stations or problem.predicting
        self.turn = Turn.showing(self.available, self.context, self.position_m, self.masked)
        self._in_rounds = bool(problem.rounds)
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
        self._in_python = built.plain or not compiler.JIT
        examples = 0, False, 0, 0.0, 0, 1, 0, 0.0, True
        with built.compiling():
            bound = self._policy, self.turn
            self._act = compiler.compile_bound(_act, bound, *examples, checked=built.checked)

    def __getstate__(self) -> dict[str, Any]:
        connected = ("_policy", "_adapter", "_act")
        return {name: value for name, value in vars(self).items() if name not in connected}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect()

    def allow(self, arms: np.ndarray) -> None:
        if arms is not self.all_arms or self.masked:
            self.available[:] = arms
            self.masked = bool(self._always_masked or not arms.all())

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
        arguments = method, self.masked, step, time, slot, burst, arm, dbm, detected
        if self._in_python:
            with self.built.calling(), np.errstate(over="ignore"):
                answer = self._act(*arguments)
                self.built.check_calls(self._adapter)
            return answer
        try:
            return self._act(*arguments)
        except Exception:
            # The call is repeated in Python, because machine code cannot say where it failed.
            with self.built.debugging():
                _act(self._policy, self.turn, *arguments)
                raise

    def choice(self, step: int, time: float, slot: int = 0, burst: int = 1) -> int:
        """Call the policy's `choose`, and refuse an arm that may not be read."""
        arm = int(self.ask(plain.CHOOSE, step, time, slot, burst))
        if 0 <= arm < self.readable:
            # A round of probes may hold a beam that the mask hides.
            hidden = self.masked and arm < len(self.available) and not self.available[arm]
            if self._in_rounds or not hidden:
                return arm
        elif arm == COMPUTED_PROBE and not self.built.rules.refusal:
            return arm
        raise self.built.refusal_of("choose", arm, self.readable)

    def recommendation(self, time: float | None = None) -> int:
        """Call the policy's `recommend`, or its `recommend_at` if a time is given."""
        arm = int(self.ask(plain.RECOMMEND if time is None else plain.RECOMMEND_AT, 0, time or 0.0))
        if not 0 <= arm < len(self.available):
            method = "recommend" if time is None else "recommend_at"
            raise self.built.refusal_of(method, arm, len(self.available))
        return arm


def _act(
    policy: Policy,
    shown: Turn,
    method: int,
    masked: bool,
    step: int,
    time: float,
    slot: int,
    burst: int,
    arm: int,
    dbm: float,
    detected: bool,
) -> float:
    arrays = shown.available, shown.context, shown.position_m
    turn = Turn(step, shown.random, *arrays, 0, masked, detected, time, slot, burst)
    if method == plain.CHOOSE:
        return policy.choose(turn)
    if method == plain.RECOMMEND:
        return policy.recommend()
    if method == plain.RECOMMEND_AT:
        return contract.recommend_at(policy, turn.time)
    if method == plain.FINISHED:
        return 1.0 * contract.finished(policy)
    if method == plain.CHANCE:
        return contract.chance_within_1db(policy)
    if method == plain.UPDATE:
        policy.update(turn, arm, dbm)
    elif method == plain.SEE_POSITION:
        contract.see_position(policy, turn)
    elif method == plain.NEXT_USER:
        contract.next_user(policy, turn.random)
    else:
        policy.reset(turn.random)
    return 0.0
