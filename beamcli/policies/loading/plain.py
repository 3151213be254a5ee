"""Lets the compiled loop run a policy that is an ordinary class, by calling back into Python."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from beamcli.kernels.random import Stream
from beamcli.policies import contract
from beamcli.policies.contract import Turn
from beamcli.policies.loading.global_generators import seed_globally
from beamcli.policies.loading.returns import COMPUTED_PROBE, BeamRules, are_weights, shaped, whole

# A call between Python and compiled code names the policy's method by one of these numbers.
RESET, NEXT_USER, CHOOSE, UPDATE, RECOMMEND, RECOMMEND_AT, BEAM_SCORES, FINISHED, CHANCE = range(9)
SEE_POSITION, SEARCH_UNFINISHED = range(9, 11)

_INT, _FLOAT, _BOOL = ctypes.c_int64, ctypes.c_double, ctypes.c_bool
_Callback = ctypes.CFUNCTYPE(_INT, _INT, _INT, _FLOAT, _INT, _INT, _BOOL, _BOOL, _FLOAT, _INT, _INT)


class CallbackPolicy(NamedTuple):
    """A compiled stand-in for an ordinary Python policy, to which it forwards every call.

    call: the `PythonAdapter`, as a C function that returns an integer.
    numbers: where the adapter writes an answer that is not an integer.
    sees_position, searches: whether the policy has `see_position` and `search_unfinished`.
    """

    call: Any
    numbers: np.ndarray
    sees_position: bool
    searches: bool

    def ask(self, method: int, number: float) -> int:
        """Call a method that takes no `Turn`. `number` is the time for `recommend_at`."""
        return self.call(method, 0, number, 0, 0, False, False, 0.0, 0, 0)

    def tell(self, method: int, turn: Turn, arm: int, reading_dbm: float) -> int:
        """Call a method that takes a `Turn`. The adapter already has the turn's arrays."""
        return self.call(
            method,
            arm,
            reading_dbm,
            turn.step,
            turn.station,
            turn.masked,
            turn.detected,
            turn.time,
            turn.slot,
            turn.burst,
        )

    def reset(self, random: Stream) -> None:
        self.ask(RESET, 0.0)

    def next_user(self, random: Stream) -> None:
        self.ask(NEXT_USER, 0.0)

    def see_position(self, turn: Turn) -> None:
        if self.sees_position:
            self.tell(SEE_POSITION, turn, 0, 0.0)

    def search_unfinished(self) -> bool:
        return self.searches and self.ask(SEARCH_UNFINISHED, 0.0) > 0

    def choose(self, turn: Turn) -> int:
        return self.tell(CHOOSE, turn, 0, 0.0)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.tell(UPDATE, turn, arm, reading_dbm)

    def recommend(self) -> int:
        return self.ask(RECOMMEND, 0.0)

    def recommend_at(self, time: float) -> int:
        return self.ask(RECOMMEND_AT, time)

    def beam_scores(self) -> np.ndarray:
        return self.numbers[: max(self.ask(BEAM_SCORES, 0.0), 0)]

    def finished(self) -> bool:
        return self.ask(FINISHED, 0.0) > 0

    def chance_within_1db(self) -> float:
        self.ask(CHANCE, 0.0)
        return self.numbers[0]


class PythonAdapter:
    """The Python side of a `CallbackPolicy`. Every call uses the stream and arrays of `turn`.

    error: an exception that the policy raised. It cannot pass through compiled code, so it is
        kept here, and every later call returns -1, which the loop refuses as an arm.
    weights: where a computed probe is written for the simulator to read.
    returned: the weights chosen in this round, by their index in it, to be passed to `update`.
    computed: the episode's computed probes. A live episode may be endless, so it keeps none.
    """

    def __init__(
        self, policy: Any, turn: Turn, rules: BeamRules, weights: np.ndarray, live: bool
    ) -> None:
        self.policy, self.weights, self._rules, self._live = policy, weights, rules, live
        self.error: BaseException | None = None
        self.computed: list[np.ndarray] = []
        self._shared = turn.random, turn.available, turn.context, turn.position_m
        self._numbers = np.zeros(len(turn.available))
        self.returned: dict[int, Any] = {}

    def callback(self) -> CallbackPolicy:
        optional = (hasattr(self.policy, name) for name in ("see_position", "search_unfinished"))
        return CallbackPolicy(_Callback(self._call), self._numbers, *optional)

    def raise_any_error(self) -> None:
        error, self.error = self.error, None
        if error:
            raise error

    def _call(self, method: int, arm: int, number: float, step: int, *rest_of_turn: Any) -> int:
        if self.error:
            return -1
        try:
            if method not in (CHOOSE, UPDATE, SEE_POSITION):
                return self._ask(method, number)
            turn = Turn(step, *self._shared, *rest_of_turn)
            if method == CHOOSE:
                choice = self.policy.choose(turn)
                return self._load(choice, turn) if are_weights(choice) else whole(choice, "choose")
            if method == UPDATE:
                read = self.returned[turn.slot] if arm == COMPUTED_PROBE else arm
                self.policy.update(turn, read, number)
            else:
                contract.see_position(self.policy, turn)
        except BaseException as error:
            self.error = error
        return -1

    def _load(self, returned: Any, turn: Turn) -> int:
        self.weights[:] = loaded = self._rules.loaded(returned, (), "choose")
        self.returned[turn.slot] = self._rules.as_returned(loaded, returned)
        if not self._live:
            self.computed.append(self.weights.copy())
        return COMPUTED_PROBE

    def _ask(self, method: int, time: float) -> int:
        policy, random = self.policy, self._shared[0]
        if method == RECOMMEND:
            return whole(policy.recommend(), "recommend")
        if method == RECOMMEND_AT:
            return whole(contract.recommend_at(policy, time), "recommend_at")
        if method == FINISHED:
            return int(bool(contract.finished(policy)))
        if method == SEARCH_UNFINISHED:
            return int(bool(contract.search_unfinished(policy)))
        if method == BEAM_SCORES:
            if (scores := contract.beam_scores(policy)) is contract.NO_SCORES:
                return 0
            self._numbers[:] = shaped(scores, self._numbers.shape, "biuf", "beam_scores")
            return len(self._numbers)
        if method == CHANCE:
            self._numbers[0] = float(contract.chance_within_1db(policy))
            return 0
        self.computed.clear()
        if not self._live:
            seed_globally(int(random.state[0]))
        if method == NEXT_USER:
            contract.next_user(policy, random)
        else:
            policy.reset(random)
        return 0
