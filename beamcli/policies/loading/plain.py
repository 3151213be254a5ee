"""An ordinary Python object as a policy: the compiled loop calls back into Python."""

import ctypes
import operator
import random as python_random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from beamcli.kernels.random import Stream
from beamcli.policies.contract import Turn

METHODS = ("reset", "next_user", "choose", "update", "recommend", "beam_scores", "finished")
_RESET, _NEXT_USER, _CHOOSE, _UPDATE, _RECOMMEND, _BEAM_SCORES, _FINISHED = range(len(METHODS))

_INT, _FLOAT, _BOOL = ctypes.c_int64, ctypes.c_double, ctypes.c_bool
_Callback = ctypes.CFUNCTYPE(_INT, _INT, _INT, _FLOAT, _INT, _INT, _BOOL, _BOOL, _FLOAT, _INT, _INT)


class BadReturnError(Exception):
    """Its arguments are the method, and what the method should have returned."""


class CallbackPolicy(NamedTuple):
    """What the loop plays in place of a plain policy. `scores` is empty if that has none."""

    call: Any
    scores: np.ndarray

    def ask(self, method: int) -> int:
        return self.call(method, 0, 0.0, 0, 0, False, False, 0.0, 0, 0)

    def tell(self, method: int, turn: Turn, arm: int, reading_dbm: float) -> int:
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
        self.ask(_RESET)

    def next_user(self, random: Stream) -> None:
        self.ask(_NEXT_USER)

    def choose(self, turn: Turn) -> int:
        return self.tell(_CHOOSE, turn, 0, 0.0)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.tell(_UPDATE, turn, arm, reading_dbm)

    def recommend(self) -> int:
        return self.ask(_RECOMMEND)

    def beam_scores(self) -> np.ndarray:
        self.ask(_BEAM_SCORES)
        return self.scores

    def finished(self) -> bool:
        return self.ask(_FINISHED) > 0


class PythonAdapter:
    """The Python end of a `CallbackPolicy`. `turn` lends its stream and arrays to every call.

    An exception cannot cross compiled code. It is kept in `error`, and every later call gives -1,
    which the loop refuses as an arm.
    """

    def __init__(self, policy: Any, turn: Turn, seeds_globals: bool) -> None:
        self.policy, self._seeds_globals = policy, seeds_globals
        self.error: BaseException | None = None
        self._shared = turn.random, turn.available, turn.context, turn.position_m
        self._scores = np.zeros(len(turn.available) * hasattr(policy, "beam_scores"))

    def stand_in(self) -> CallbackPolicy:
        return CallbackPolicy(_Callback(self._call), self._scores)

    def raise_any_error(self) -> None:
        error, self.error = self.error, None
        if error:
            raise error

    def _call(self, method: int, arm: int, dbm: float, step: int, *rest_of_turn: Any) -> int:
        if self.error:
            return -1
        try:
            if method not in (_CHOOSE, _UPDATE):
                return self._ask(method)
            turn = Turn(step, *self._shared, *rest_of_turn)
            if method == _CHOOSE:
                return _whole(self.policy.choose(turn), method)
            self.policy.update(turn, arm, dbm)
        except BaseException as error:
            self.error = error
        return -1

    def _ask(self, method: int) -> int:
        policy, random = self.policy, self._shared[0]
        if method == _RECOMMEND:
            return _whole(policy.recommend(), method)
        if method == _FINISHED:
            return int(hasattr(policy, "finished") and bool(policy.finished()))
        if method != _BEAM_SCORES:
            if self._seeds_globals:
                _seed_globally(int(random.state[0]))
            getattr(policy, METHODS[method], policy.reset)(random)
        elif len(self._scores):
            scores = np.asarray(policy.beam_scores(), float)
            if scores.shape != self._scores.shape:
                raise BadReturnError(METHODS[method], f"{len(self._scores)} numbers")
            self._scores[:] = scores
        return 0


def _whole(arm: Any, method: int) -> int:
    try:
        # The callback would drop the high bits of a larger number.
        return max(-(2**62), min(operator.index(arm), 2**62))
    except TypeError:
        raise BadReturnError(METHODS[method], f"a whole number, not {arm!r}") from None


def _seed_globally(seed: int) -> None:
    """SciPy and PyTorch draw from these generators unless told otherwise."""
    np.random.seed(seed % 2**32)  # noqa: NPY002
    python_random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


@contextmanager
def seeded_globally() -> Iterator[None]:
    """Seed the global generators, and afterwards give the caller's own program its states back."""
    states = np.random.get_state(), python_random.getstate()  # noqa: NPY002
    torch = sys.modules.get("torch")
    torch_state = torch and torch.get_rng_state()
    _seed_globally(0)
    try:
        yield
    finally:
        np.random.set_state(states[0])  # noqa: NPY002
        python_random.setstate(states[1])
        if torch:
            torch.set_rng_state(torch_state)
