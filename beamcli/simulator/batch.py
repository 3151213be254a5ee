"""Many episodes side by side, stepped from Python: for batched policies and for Gymnasium.

Each episode is a replica of one `Simulation`, so the task and the receiver are those of the loop.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from beamcli.kernels.compiler import compile_for, kernel
from beamcli.kernels.extensions import borrow
from beamcli.kernels.replicas import replica, replicate, stacked
from beamcli.policies import contract
from beamcli.policies.contract import Turn
from beamcli.policies.loading.batched import Streams, batched_turn
from beamcli.policies.loading.plain import seed_globally
from beamcli.policies.loading.returns import COMPUTED_PROBE, BeamRules, are_weights, shaped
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
    state.step, state.checkpoint, state.steps = 0, 0, simulation.begin_with_key(episode, key)
    simulation.advance(0, 0)


@kernel
def advance(simulation: Simulation) -> None:
    """Count a step, and move to the next if there is one."""
    state = simulation.state
    state.step += 1
    if state.step < state.steps:
        simulation.advance(0, state.step)


class _Exchange(NamedTuple):
    """What passes between the policy and the replicas. `scores` has `ranked[0]` columns in use."""

    arms: np.ndarray
    readings_dbm: np.ndarray
    detected: np.ndarray
    scores: np.ndarray
    ranked: np.ndarray


class _Answer(NamedTuple):
    """One episode's recommendation and scores, in the shape of a policy."""

    arm: int
    scores: np.ndarray

    def recommend(self) -> int:
        return self.arm

    def beam_scores(self) -> np.ndarray:
        return self.scores


class BatchLoop:
    """The episode loop for a batched policy. An episode that has ended ignores the policy.

    `simulation` is the first replica, and `computed` lists the probes that the last one computed.
    """

    def __init__(self, policy: Any, period: int, rules: BeamRules, simulation: Simulation) -> None:
        self.policy, self._period, self._rules = policy, period, rules
        self._stop, size = simulation.stop, len(simulation.trace.steps)
        self.simulation = side_by_side(simulation, size)
        self.computed: list[np.ndarray] = []
        self._exchange = _Exchange(
            np.zeros(size, np.int64),
            np.zeros(size),
            np.ones(size, bool),
            np.zeros((size, len(simulation.shown.available))),
            np.zeros(1, np.int64),
        )
        self._compiled: Callable[..., int] = compile_for(
            _act, self.simulation, self._exchange, 0, 0, 0
        )

    def reset(self, random: Streams) -> None:
        """With `choose` and `update`, this lets a wrapper drive the policy as it does any other."""
        self.policy.reset(random, random.count)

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
        lengths, size = states["steps"], simulation.burst.size()
        turn = batched_turn(simulation.shown, states["station"], exchange.detected[:count])
        all_detected: Any = np.broadcast_to(True, count)
        played: Any = Restarting.around(self, self._period) if self._period else self  # type: ignore[arg-type]
        seed_globally(int(simulation.shown.random.state[0]))
        played.reset(turn.random)
        may_finish = simulation.probing and hasattr(self.policy, "finished")
        ends = set(lengths.tolist())

        step = 0
        while step < max(ends):
            if self._stop[0]:
                return STOPPED, 0
            turns = [
                turn._replace(step=step * size + slot, time=float(step), slot=slot, burst=size)
                for slot in range(size)
            ]
            chosen = []
            for slot, each in enumerate(turns):
                chosen.append(self._load(played.choose(each._replace(detected=all_detected))))
                if (bad := self._act(_CHOOSE + (_READ if size == 1 else 0), slot)) >= 0:
                    return BAD_CHOICE, exchange.arms[bad]
            for slot, each in enumerate(turns):
                if size > 1:
                    self._act(_READ, slot)
                played.update(each, chosen[slot], exchange.readings_dbm[:count].copy())
            step += 1
            if may_finish:
                finished = shaped(self.policy.finished(), (count,), "biu", "finished")
                lengths[(finished != 0) & (lengths > step)] = step
                ends = set(lengths.tolist())
            operations = _ADVANCE
            if simulation.predicting or step in checkpoints or step in ends:
                self._ask_for_answers()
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

    def _ask_for_answers(self) -> None:
        exchange, count, simulation = self._exchange, self._count, self.simulation
        exchange.arms[:count] = shaped(self.policy.recommend(), (count,), "iu", "recommend")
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
    first, exchange = borrow((first, exchange))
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
    if state.step >= state.steps:
        return True
    if operations & _CHOOSE:
        if not simulation.can_read(arm):
            return False
        simulation.burst.add(number, arm)
    if operations & _READ:
        simulation.burst.close()
        _, exchange.readings_dbm[row], exchange.detected[row] = simulation.read(
            0, state.step, number
        )
    answer: Any = _Answer(arm, exchange.scores[row, : exchange.ranked[0]])
    if operations & _SCORE:
        if not simulation.can_recommend(arm):
            return False
        score_step(simulation.environment, answer, simulation.trace, 0, state.step)
    if operations & _RECORD:
        played = simulation.trace.steps[0] = state.step + 1
        # An episode that ends here counts at every later checkpoint too.
        while state.checkpoint < len(checkpoints) and (
            checkpoints[state.checkpoint] <= played or played == state.steps
        ):
            simulation.record(0, state.checkpoint, answer, arm)
            state.checkpoint += 1
    if operations & _ADVANCE:
        advance(simulation)
    return True
