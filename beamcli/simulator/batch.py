"""Many episodes side by side, stepped from Python: for batched policies and for Gymnasium.

Each episode is a replica of one `Simulation`, so the task and the receiver are those of the loop.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from beamcli.kernels.compiler import compile_for, kernel
from beamcli.kernels.replicas import replica, replicate, stacked
from beamcli.kernels.state import read_only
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

# What `_act` does to every episode. They may be added, and then happen in this order.
_BEGIN, _CHOOSE, _READ, _SCORE, _RECORD, _ADVANCE = (2**power for power in range(6))


def side_by_side(simulation: Simulation, count: int) -> Simulation:
    """The first of `count` replicas, whose traces are the rows of the simulation's own."""
    rows = Trace(*(values[:1] for values in simulation.trace))
    return replicate(simulation._replace(trace=()), count)._replace(trace=rows)  # type: ignore[arg-type]


@kernel
def begin(simulation: Simulation, episode: int, key: np.uint64) -> None:
    """Start an episode on a replica, and move to its first step."""
    state = simulation.state
    state.step = state.round_number = state.checkpoint = 0
    state.steps = simulation.begin_with_key(episode, key)
    simulation.advance(0, 0)


@kernel
def advance(simulation: Simulation) -> None:
    """Count a round, and move to the next if there is one."""
    state, rounds = simulation.state, simulation.rounds
    state.round_number += 1
    state.step = rounds.step_of(rounds.first_reading(state.round_number))
    if state.step < state.steps:
        simulation.advance(0, state.step)


class _Exchange(NamedTuple):
    """What passes between the policy and the replicas. `scores` has `ranked[0]` columns in use."""

    arms: np.ndarray
    unfinished: np.ndarray
    scores: np.ndarray
    ranked: np.ndarray


class _Answer(NamedTuple):
    """One episode's recommendation and scores, in the shape of a policy."""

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
    """The episode loop for a batched policy. An episode that has ended ignores the policy.

    `simulation` is the first replica, and `computed` lists the probes that the last one computed.
    """

    def __init__(self, policy: Any, period: int, rules: BeamRules, simulation: Simulation) -> None:
        self.policy, self._period, self._rules = policy, period, rules
        self._stop, size = simulation.stop, len(simulation.trace.steps)
        self._trace, self._ahead = simulation.trace, getattr(simulation.environment, "ahead", 0)
        self.simulation = side_by_side(simulation, size)
        self.computed: list[np.ndarray] = []
        self._exchange = _Exchange(
            np.zeros(size, np.int64),
            np.zeros(size, bool),
            np.zeros((size, len(simulation.shown.available))),
            np.zeros(1, np.int64),
        )
        self._compiled: Callable[..., int] = compile_for(
            _act, self.simulation, self._exchange, 0, 0, 0
        )

    def reset(self, random: Streams) -> None:
        """With `choose` and `update`, this lets a wrapper drive the policy as it does any other."""
        self.policy.reset(random, random.count)

    def see_position(self, turn: Turn) -> None:
        contract.see_position(self.policy, turn)

    def choose(self, turn: Turn) -> Any:
        return self.policy.choose(turn)

    def update(self, turn: Turn, arms: Any, readings_dbm: np.ndarray) -> None:
        self.policy.update(turn, arms, readings_dbm)

    def play(self, first: int, count: int) -> tuple[int, int]:
        """As `play_episodes`."""
        simulation, exchange, self._count = self.simulation, self._exchange, count
        self._act(_BEGIN, first)
        self.computed.clear()
        states, checkpoints = stacked(simulation.state, count), set(simulation.checkpoints.tolist())
        lengths, rounds, trace = states["steps"], simulation.rounds, self._trace
        turn = batched_turn(simulation.shown, states["station"], np.ones(count, bool))
        played: Any = Restarting.around(self, self._period) if self._period else self  # type: ignore[arg-type]
        seed_globally(int(simulation.shown.random.state[0]))
        played.reset(turn.random)
        played.see_position(turn._replace(burst=rounds.size(0)))
        may_finish = simulation.probing and hasattr(self.policy, "finished")
        ends = set(lengths.tolist())

        step = number = 0
        while number == 0 or step < max(ends):
            if self._stop[0]:
                return STOPPED, 0
            start, size = int(rounds.first_reading(number)), int(rounds.size(number))
            turns = [
                turn._replace(step=start + slot, time=float(number), slot=slot, burst=size)
                for slot in range(size)
            ]
            chosen = []
            for shown in turns:
                fixed = rounds.fixed_beam(shown.step)
                chosen.append(
                    self._load(played.choose(shown) if fixed < 0 else np.full(count, fixed))
                )
                operations = _CHOOSE + (_READ if shown.slot == size - 1 else 0)
                if (bad := self._act(operations, shown.step)) >= 0:
                    return BAD_CHOICE, exchange.arms[bad]
            for shown, arms in zip(turns, chosen, strict=True):
                detected = read_only(trace.detected[:count, shown.step].copy())
                readings_dbm = trace.readings_dbm[:count, shown.step].copy()
                played.update(shown._replace(detected=detected), arms, readings_dbm)
            number += 1
            previous, step = step, int(rounds.step_of(rounds.first_reading(number)))
            if may_finish:
                finished = shaped(self.policy.finished(), (count,), "biu", "finished")
                lengths[(finished != 0) & (lengths > step)] = step
                ends = set(lengths.tolist())
            operations = _ADVANCE
            passed = not checkpoints.isdisjoint(range(previous + 1, step + 1))
            if simulation.predicting or passed or step in ends:
                self._ask_for_answers(previous + self._ahead)
                operations += _SCORE + _RECORD
            if (bad := self._act(operations, 0)) >= 0:
                return BAD_RECOMMENDATION, exchange.arms[bad]
        return FINISHED, 0

    def _load(self, returned: Any) -> Any:
        """Hand the choices to the replicas, and give them as `update` is to get them."""
        count, arms = self._count, self._exchange.arms
        if not are_weights(returned):
            arms[:count] = shaped(returned, (count,), "iu", "choose")
            return arms[:count].copy()
        loaded = self._rules.loaded(returned, (count,), "choose")
        stacked(probe_weights(self.simulation.environment), count)[:] = loaded
        arms[:count] = COMPUTED_PROBE
        self.computed.append(loaded[-1].copy())
        return self._rules.as_returned(loaded, returned)

    def _ask_for_answers(self, time: float) -> None:
        exchange, count, simulation = self._exchange, self._count, self.simulation
        if simulation.predicting and hasattr(self.policy, "recommend_at"):
            answers = shaped(self.policy.recommend_at(float(time)), (count,), "iu", "recommend_at")
        else:
            answers = shaped(self.policy.recommend(), (count,), "iu", "recommend")
        exchange.arms[:count] = answers
        exchange.unfinished[:count] = as_array(contract.search_unfinished(self.policy))
        wanted = simulation.probing or simulation.predicting or simulation.ranking.wanted()
        if wanted and (scores := contract.beam_scores(self.policy)) is not contract.NO_SCORES:
            exchange.ranked[0] = arms = exchange.scores.shape[1]
            exchange.scores[:count] = shaped(scores, (count, arms), "biuf", "beam_scores")

    def _act(self, operations: int, number: int) -> int:
        return self._compiled(self.simulation, self._exchange, self._count, operations, number)


def _act(first: Simulation, exchange: _Exchange, count: int, operations: int, number: int) -> int:
    """Gives the first episode whose arm is refused, or -1.

    number: the schedule's first episode for `_BEGIN`, and otherwise the slot of the burst.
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
    if operations & _CHOOSE:
        if not simulation.can_read(arm):
            return False
        simulation.read(0, number, arm)
    if operations & _READ:
        simulation.report(0, state.round_number)
    answer: Any = _Answer(arm, exchange.unfinished[row], exchange.scores[row, : exchange.ranked[0]])
    if operations & _SCORE:
        if not simulation.can_recommend(arm):
            return False
        score_step(simulation.environment, answer, simulation.trace, 0, state.step)
    if operations & _RECORD:
        rounds = simulation.rounds
        played = simulation.trace.steps[0] = rounds.step_of(
            rounds.first_reading(state.round_number + 1)
        )
        # An episode that ends here counts at every later checkpoint too.
        while state.checkpoint < len(checkpoints) and (
            checkpoints[state.checkpoint] <= played or played >= state.steps
        ):
            simulation.record(0, state.checkpoint, answer, arm, played)
            state.checkpoint += 1
    if operations & _ADVANCE:
        advance(simulation)
    return True
