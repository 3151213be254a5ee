"""What a batched policy is given. Every value has a leading axis with an entry per episode."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from beamcli.kernels.compiler import compile_for
from beamcli.kernels.random import Stream
from beamcli.kernels.replicas import replica
from beamcli.policies import contract
from beamcli.policies.contract import Turn
from beamcli.policies.loading.returns import BadReturnError, are_weights, as_array, shaped

_UNIFORM, _NORMAL, _SHUFFLED = range(3)


class Streams(NamedTuple):
    """The random streams of `count` episodes. Each draws the same numbers as outside a batch."""

    first: Stream
    count: int  # type: ignore[assignment]

    def uniform(self) -> np.ndarray:
        return self._draw(_UNIFORM, 1)[:, 0]

    def normal(self) -> np.ndarray:
        return self._draw(_NORMAL, 1)[:, 0]

    def below(self, limit: Any) -> np.ndarray:
        """Integers from 0 to `limit` - 1, where `limit` is one number or one per episode."""
        return (self.uniform() * as_array(limit)).astype(np.int64)

    def shuffled(self, orders: np.ndarray) -> None:
        """Fill each row of `orders` with 0 .. n - 1 in random order."""
        orders[:] = self._draw(_SHUFFLED, orders.shape[1])

    def _draw(self, kind: int, columns: int) -> np.ndarray:
        values = np.empty((self.count, columns))
        _compiled_draw()(self.first, kind, values)
        return values


@cache
def _compiled_draw() -> Callable[[Stream, int, np.ndarray], None]:
    return compile_for(_draw, Stream.new(), 0, np.zeros((1, 1)))


def _draw(first: Stream, kind: int, values: np.ndarray) -> None:
    for episode in range(len(values)):
        random = replica(first, episode)
        if kind == _SHUFFLED:
            random.shuffled(values[episode])
        else:
            values[episode, 0] = random.normal() if kind == _NORMAL else random.uniform()


class SingleEpisode:
    """Lets a batched policy run one episode at a time, by giving it batches of one."""

    def __init__(self, policy: Any) -> None:
        self.batched_policy = policy

    def reset(self, random: Stream) -> None:
        self.batched_policy.reset(Streams(random, 1), 1)

    def next_user(self, random: Stream) -> None:
        getattr(self.batched_policy, "next_user", self.batched_policy.reset)(Streams(random, 1), 1)

    def see_position(self, turn: Turn) -> None:
        contract.see_position(self.batched_policy, _batch_of_one(turn))

    def choose(self, turn: Turn) -> Any:
        choices = self.batched_policy.choose(_batch_of_one(turn))
        if not are_weights(choices):
            return shaped(choices, (1,), "iu", "choose")[0]
        if np.ndim(choices) != 2 or len(choices) != 1:
            raise BadReturnError("choose", "a row of weights for each episode")
        return choices[0]

    def update(self, turn: Turn, arm: Any, reading_dbm: float) -> None:
        arms = arm[None] if are_weights(arm) else np.array([arm])
        self.batched_policy.update(_batch_of_one(turn), arms, np.array([reading_dbm]))

    def recommend(self) -> int:
        return shaped(self.batched_policy.recommend(), (1,), "iu", "recommend")[0]

    def recommend_at(self, time: float) -> int:
        arms = contract.recommend_at(self.batched_policy, time)
        return shaped(arms, (1,), "iu", "recommend_at")[0]

    def __getattr__(self, name: str) -> Callable[[], Any]:
        """Forward any other optional method to the policy, and drop its result's batch axis."""
        method = getattr(self.batched_policy, name)
        return lambda: _first_row(method())


def _batch_of_one(turn: Turn) -> Turn:
    arrays = turn.available[None], turn.context[None], turn.position_m[None]
    numbers = np.array([turn.station]), np.array([turn.masked]), np.array([turn.detected])
    fields: Any = Streams(turn.random, 1), *arrays, *numbers, turn.time, turn.slot, turn.burst
    return Turn(turn.step, *fields)


def _first_row(answer: Any) -> Any:
    return as_array(answer)[0] if np.ndim(answer) else answer
