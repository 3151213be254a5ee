"""Steps many episodes side by side from Python, for batched policies and for Gymnasium.

Each episode is a replica of one `Simulation`, so its task and receiver are those of the main loop.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from beamcli.kernels.compiler import compile_for, kernel
from beamcli.kernels.extensions import Checked
from beamcli.kernels.replicas import replica, replicate, stacked
from beamcli.policies import contract
from beamcli.policies.contract import Turn
from beamcli.policies.loading.batched import Streams, batched_turn
from beamcli.policies.loading.plain import seed_globally
from beamcli.policies.loading.returns import (
    COMPUTED_PROBE,
    BeamRules,
    are_weights,
    as_array,
    shaped,
)
from beamcli.policies.wrappers import Restarting
from beamcli.simulator.episode import BAD_CHOICE, BAD_RECOMMENDATION, FINISHED, STOPPED
from beamcli.simulator.simulation import Simulation
from beamcli.simulator.tasks.task import probe_weights, score_step
from beamcli.simulator.trace import Trace

# The operations that `_act` applies to every episode. A sum of them is done in this order.
_BEGIN, _READ, _READ_WEIGHTS, _REPORT, _SCORE, _RECORD, _ADVANCE = (2**bit for bit in range(7))


@kernel
def begin(simulation: Simulation, episode: int, key: np.uint64) -> None:
    """Start that episode of the schedule with the random seed `key`, and go to step 0."""
    state = simulation.state
    state.step = state.round_number = state.checkpoint = 0
    state.steps = simulation.begin_with_key(episode, key)
    simulation.advance(0, 0)


class _Exchange(NamedTuple):
    """Arrays that pass a batched policy's answers to compiled code, with a row per episode.

    `ranked[0]` is the number of columns of `scores` that the policy has filled.
    """

    arms: np.ndarray
    unfinished: np.ndarray
    scores: np.ndarray
    ranked: np.ndarray


class _Answer(NamedTuple):
    """One episode's row of an `_Exchange`, which stands in for the policy when it is scored."""

    arm: int
    unfinished: bool
    scores: np.ndarray

    def recommend(self) -> int:
        return self.arm

    def search_unfinished(self) -> bool:
        return self.unfinished

    def beam_scores(self) -> np.ndarray:
        return self.scores


class BatchLoop:
    """The episode loop for a batched policy. Choices for an episode that has ended are ignored.

    simulation: the simulation of the batch's first episode, from which `replica` finds the rest.
    computed: the probes that the policy computed for the last episode of the batch.
    """

    def __init__(
        self, policy: Any, period: int, rules: BeamRules, simulation: Simulation, checked: Checked
    ) -> None:
        self.policy, self._period, self._rules = policy, period, rules
        self._stop, self._trace, size = (
            simulation.stop,
            simulation.trace,
            len(simulation.trace.steps),
        )
        # Replica i writes row i of the trace, which is therefore not copied.
        first_row = Trace(*(values[:1] for values in simulation.trace))
        self.simulation = replicate(simulation._replace(trace=()), size)._replace(trace=first_row)  # type: ignore[arg-type]
        self.computed: list[np.ndarray] = []
        self._exchange = _Exchange(
            arms=np.zeros(size, np.int64),
            unfinished=np.zeros(size, bool),
            scores=np.zeros((size, len(simulation.shown.available))),
            ranked=np.zeros(1, np.int64),
        )
        arguments = self.simulation, self._exchange, 0, 0, 0
        self._compiled: Callable[..., int] = compile_for(_act, *arguments, checked=checked)

    def reset(self, random: Streams) -> None:
        """Reset the policy. This and the next three methods exist for `Restarting` to call."""
        self.policy.reset(random, random.count)

    def see_position(self, turn: Turn) -> None:
        contract.see_position(self.policy, turn)

    def choose(self, turn: Turn) -> Any:
        return self.policy.choose(turn)

    def update(self, turn: Turn, arms: Any, readings_dbm: np.ndarray) -> None:
        self.policy.update(turn, arms, readings_dbm)

    def play(self, first: int, count: int) -> tuple[int, int]:
        """Simulate `count` episodes from number `first`, and return as `play_episodes` does."""
        simulation, rounds, self._count = self.simulation, self.simulation.rounds, count
        self._act(_BEGIN, first)
        self.computed.clear()
        states, checkpoints = stacked(simulation.state, count), set(simulation.checkpoints.tolist())
        lengths = states["steps"]
        turn = batched_turn(simulation.shown, states["station"], np.ones(count, bool))
        driven: Any = Restarting.around(self, self._period) if self._period else self  # type: ignore[arg-type]
        seed_globally(int(simulation.shown.random.state[0]))
        driven.reset(turn.random)
        driven.see_position(turn._replace(burst=int(rounds.size(0))))
        may_finish = simulation.probing and hasattr(self.policy, "finished")
        ends = set(lengths.tolist())

        step = number = 0
        while number == 0 or step < max(ends):
            if self._stop[0]:
                return STOPPED, 0
            if (refused := self._round(driven, turn, number)) >= 0:
                return BAD_CHOICE, self._exchange.arms[refused]
            number += 1
            previous, step = step, int(rounds.step_of(rounds.first_reading(number)))
            if may_finish:
                finished = shaped(self.policy.finished(), (count,), "biu", "finished")
                lengths[(finished != 0) & (lengths > step)] = step
                ends = set(lengths.tolist())
            operations = _ADVANCE
            at_checkpoint = not checkpoints.isdisjoint(range(previous + 1, step + 1))
            if simulation.predicting or at_checkpoint or step >= max(ends) or step in ends:
                self._ask_for_answers(previous)
                operations += _SCORE + _RECORD
            if (refused := self._act(operations, 0)) >= 0:
                return BAD_RECOMMENDATION, self._exchange.arms[refused]
        return FINISHED, 0

    def _round(self, driven: Any, turn: Turn, number: int) -> int:
        """Simulate one round. Return the row of the first episode with an invalid arm, or -1."""
        rounds, trace, count = self.simulation.rounds, self._trace, self._count
        start, size = int(rounds.first_reading(number)), int(rounds.size(number))
        chosen = []
        for slot in range(size):
            shown = turn.in_burst(
                start + slot, turn.detected, float(number), slot, size, turn.station
            )
            fixed = rounds.fixed_beam(shown.step)
            operations, arms = self._load(
                driven.choose(shown) if fixed < 0 else np.full(count, fixed)
            )
            chosen.append((shown, arms))
            operations += _REPORT if slot == size - 1 else 0
            if (refused := self._act(operations, shown.step)) >= 0:
                return refused
        for shown, arms in chosen:
            detected: Any = trace.detected[:count, shown.step].copy()
            readings_dbm = trace.readings_dbm[:count, shown.step].copy()
            driven.update(shown.at(shown.step, detected), arms, readings_dbm)
        return -1

    def _load(self, returned: Any) -> tuple[int, Any]:
        """Check and store the beams or weights that `choose` returned.

        Return the operation that measures them, and the choices in the form that `update` is given.
        """
        count, arms = self._count, self._exchange.arms
        if not are_weights(returned):
            arms[:count] = shaped(returned, (count,), "iu", "choose")
            return _READ, arms[:count].copy()
        loaded = self._rules.loaded(returned, (count,), "choose")
        stacked(probe_weights(self.simulation.environment), count)[:] = loaded
        self.computed.append(loaded[-1].copy())
        return _READ_WEIGHTS, self._rules.as_returned(loaded, returned)

    def _ask_for_answers(self, step: int) -> None:
        """Write the policy's recommendations after `step`, and its scores, to the exchange."""
        exchange, count, simulation = self._exchange, self._count, self.simulation
        if simulation.predicting and hasattr(self.policy, "recommend_at"):
            time = float(step + simulation.environment.ahead)  # type: ignore[attr-defined]
            answers = shaped(self.policy.recommend_at(time), (count,), "iu", "recommend_at")
        else:
            answers = shaped(self.policy.recommend(), (count,), "iu", "recommend")
        exchange.arms[:count] = answers
        if hasattr(self.policy, "search_unfinished"):
            exchange.unfinished[:count] = as_array(self.policy.search_unfinished())
        wanted = simulation.probing or simulation.predicting or simulation.ranking.wanted()
        if wanted and hasattr(self.policy, "beam_scores"):
            scores = self.policy.beam_scores()
            exchange.ranked[0] = arms = exchange.scores.shape[1]
            exchange.scores[:count] = shaped(scores, (count, arms), "biuf", "beam_scores")

    def _act(self, operations: int, number: int) -> int:
        return self._compiled(self.simulation, self._exchange, self._count, operations, number)


def _act(first: Simulation, exchange: _Exchange, count: int, operations: int, number: int) -> int:
    """Apply the operations to `count` episodes. Return the first row with an invalid arm, or -1.

    `number` is the schedule's first episode for `_BEGIN`, and the reading's number for a read.
    """
    for row in range(count):
        if not _act_on(replica(first, row), exchange, row, operations, number):
            return row
    return -1


@kernel
def _act_on(
    simulation: Simulation, exchange: _Exchange, row: int, operations: int, number: int
) -> bool:
    state, arm, checkpoints = simulation.state, exchange.arms[row], simulation.checkpoints
    if operations & _BEGIN:
        begin(simulation, number + row, simulation.schedule.keys[number + row])
    if state.round_number > 0 and state.step >= state.steps:
        return True
    if operations & _READ:
        if arm == COMPUTED_PROBE or not simulation.can_read(arm):
            return False
        simulation.read(0, number, arm)
    if operations & _READ_WEIGHTS:
        simulation.read(0, number, COMPUTED_PROBE)
    if operations & _REPORT:
        simulation.report(0, state.round_number)
    answer: Any = _Answer(arm, exchange.unfinished[row], exchange.scores[row, : exchange.ranked[0]])
    rounds = simulation.rounds
    next_step = rounds.step_of(rounds.first_reading(state.round_number + 1))
    if operations & _SCORE:
        if not simulation.can_recommend(arm):
            return False
        score_step(simulation.environment, answer, simulation.trace, 0, state.step)
    if operations & _RECORD:
        # An episode that ends here counts at every later checkpoint too.
        while state.checkpoint < len(checkpoints) and (
            checkpoints[state.checkpoint] <= next_step or next_step >= state.steps
        ):
            simulation.record(0, state.checkpoint, answer, arm, next_step)
            state.checkpoint += 1
        if next_step >= state.steps:
            simulation.end(0, next_step)
    if operations & _ADVANCE:
        state.step, state.round_number = next_step, state.round_number + 1
        if state.step < state.steps:
            simulation.advance(0, state.step)
    return True
