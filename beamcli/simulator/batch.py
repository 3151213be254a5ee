"""The episode loop for a batched policy, which chooses for many episodes at once.

Each episode is a replica of one `Simulation`, so its task and receiver are those of the main loop.
"""

from bisect import bisect_right
from typing import Any, NamedTuple

import numpy as np

from beamcli.kernels.compiler import compile_bound, kernel
from beamcli.kernels.extensions import Checked
from beamcli.kernels.replicas import replica, replicate, stacked
from beamcli.kernels.state import read_only
from beamcli.policies import contract
from beamcli.policies.contract import Turn
from beamcli.policies.loading.batched import Streams
from beamcli.policies.loading.global_generators import seed_globally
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

# The operations that `_act` can apply to every episode.
_BEGIN, _READ_ARMS, _READ_WEIGHTS, _RECORD, _ADVANCE = range(5)


class _Exchange(NamedTuple):
    """Arrays that Python and compiled code share, with a row per episode.

    steps: the number of steps that each episode lasts.
    arms, unfinished, scores: the policy's last answers.
    ranked: (1,), the number of columns of `scores` that the policy has filled.
    """

    steps: np.ndarray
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
    """Simulates a batch of episodes. The choices for an episode that has ended are ignored.

    simulation: the simulation of the batch's first episode, from which `replica` finds the rest.
    computed: the probes that the policy computed for the last episode of the batch.
    """

    def __init__(
        self, policy: Any, period: int, rules: BeamRules, simulation: Simulation, checked: Checked
    ) -> None:
        self.policy, self._period, self._rules = policy, period, rules
        self._stop, self._trace = simulation.stop, simulation.trace
        size = len(simulation.trace.steps)
        # Replica i writes row i of the trace, which is therefore not copied.
        first_row = Trace(*(values[:1] for values in simulation.trace))
        self.simulation = replicate(simulation._replace(trace=()), size)._replace(trace=first_row)  # type: ignore[arg-type]
        self.computed: list[np.ndarray] = []
        self._exchange = _Exchange(
            steps=np.zeros(size, np.int64),
            arms=np.zeros(size, np.int64),
            unfinished=np.zeros(size, bool),
            scores=np.zeros((size, len(simulation.shown.available))),
            ranked=np.zeros(1, np.int64),
        )
        bound = self.simulation, self._exchange
        self._act = compile_bound(_act, bound, 0, 0, 0, 0, checked=checked)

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
        self._act(_BEGIN, count, 0, first)
        self.computed.clear()
        turn = self._first_turn(simulation.schedule.stations[first : first + count])
        driven: Any = Restarting.around(self, self._period) if self._period else self  # type: ignore[arg-type]
        seed_globally(int(simulation.shown.random.state[0]))
        driven.reset(turn.random)
        driven.see_position(turn._replace(burst=int(rounds.size(0))))

        steps, checkpoints = self._exchange.steps[:count], simulation.checkpoints.tolist()
        ends, step, round_number, recorded = set(steps.tolist()), 0, 0, 0
        while round_number == 0 or step < max(ends):
            if self._stop[0]:
                return STOPPED, 0
            if round_number and simulation.moving:
                self._act(_ADVANCE, count, round_number, 0)
            if (refused := self._round(driven, turn, round_number)) >= 0:
                return BAD_CHOICE, self._exchange.arms[refused]
            step = int(rounds.step_of(rounds.first_reading(round_number + 1)))
            if simulation.probing and hasattr(self.policy, "finished"):
                finished = shaped(self.policy.finished(), (count,), "biu", "finished")
                steps[(finished != 0) & (steps > step)] = step
                ends = set(steps.tolist())
            reached = bisect_right(checkpoints, step)
            if simulation.predicting or reached > recorded or step >= max(ends) or step in ends:
                self._ask_for_answers(round_number)
                if (refused := self._act(_RECORD, count, round_number, recorded)) >= 0:
                    return BAD_RECOMMENDATION, self._exchange.arms[refused]
            round_number, recorded = round_number + 1, reached
        return FINISHED, 0

    def _first_turn(self, stations: np.ndarray) -> Turn:
        """Return the `Turn` of step 0. Its arrays show every replica's, with a row for each."""
        first, count = self.simulation.shown, len(stations)
        arrays = first.available, first.context, first.position_m
        fields: list[Any] = [stacked(array, count) for array in arrays]
        fields += [stations, np.full(count, first.masked), np.ones(count, bool)]
        return Turn(0, Streams(first.random, count), *map(read_only, fields))  # type: ignore[arg-type]

    def _round(self, driven: Any, turn: Turn, round_number: int) -> int:
        """Simulate one round. Return the row of the first episode with an invalid arm, or -1."""
        rounds, trace, count = self.simulation.rounds, self._trace, self._count
        start, size = int(rounds.first_reading(round_number)), int(rounds.size(round_number))
        time, chosen = float(round_number), []
        for slot in range(size):
            shown = turn.in_burst(start + slot, turn.detected, time, slot, size, turn.station)
            fixed = rounds.fixed_beam(shown.step)
            returned = driven.choose(shown) if fixed < 0 else np.full(count, fixed)
            operation, arms = self._load(returned)
            chosen.append((shown, arms))
            if (refused := self._act(operation, count, round_number, slot)) >= 0:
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
            return _READ_ARMS, arms[:count].copy()
        loaded = self._rules.loaded(returned, (count,), "choose")
        stacked(probe_weights(self.simulation.environment), count)[:] = loaded
        self.computed.append(loaded[-1].copy())
        return _READ_WEIGHTS, self._rules.as_returned(loaded, returned)

    def _ask_for_answers(self, round_number: int) -> None:
        """Write the policy's recommendations after that round, and its scores, to the exchange."""
        exchange, count, simulation = self._exchange, self._count, self.simulation
        if simulation.predicting and hasattr(self.policy, "recommend_at"):
            time = float(round_number + simulation.environment.ahead)  # type: ignore[attr-defined]
            answers = shaped(self.policy.recommend_at(time), (count,), "iu", "recommend_at")
        else:
            answers = shaped(self.policy.recommend(), (count,), "iu", "recommend")
        exchange.arms[:count] = answers
        if hasattr(self.policy, "search_unfinished"):
            exchange.unfinished[:count] = as_array(self.policy.search_unfinished())
        wanted = simulation.probing or simulation.predicting or simulation.ranking_dbm is not None
        if wanted and hasattr(self.policy, "beam_scores"):
            scores = self.policy.beam_scores()
            exchange.ranked[0] = arms = exchange.scores.shape[1]
            exchange.scores[:count] = shaped(scores, (count, arms), "biuf", "beam_scores")


def _act(
    first: Simulation,
    exchange: _Exchange,
    operation: int,
    count: int,
    round_number: int,
    index: int,
) -> int:
    """Apply an operation to `count` episodes. Return the first row with an invalid arm, or -1.

    `index` is the schedule's first episode for `_BEGIN`, the slot in the round for a reading, and
    the first checkpoint that is not yet recorded for `_RECORD`. Each operation has a loop of its
    own, because one loop for all would compute the address of every array for every episode.
    """
    step = first.rounds.step_of(first.rounds.first_reading(round_number))
    if operation == _BEGIN:
        for row in range(count):
            simulation = replica(first, row)
            exchange.steps[row] = simulation.begin(index + row)
            simulation.advance(0, 0)
    elif operation == _ADVANCE:
        for row in range(count):
            if step < exchange.steps[row]:
                replica(first, row).advance(0, step)
    elif operation == _RECORD:
        for row in range(count):
            in_progress = round_number == 0 or step < exchange.steps[row]
            if in_progress and not _record(replica(first, row), exchange, row, round_number, index):
                return row
    else:
        for row in range(count):
            if step < exchange.steps[row]:
                simulation, arm = replica(first, row), exchange.arms[row]
                if operation == _READ_WEIGHTS:
                    arm = COMPUTED_PROBE
                elif arm == COMPUTED_PROBE or not simulation.can_read(arm):
                    return row
                simulation.read(0, first.rounds.first_reading(round_number) + index, arm)
                if index + 1 == first.rounds.size(round_number):
                    simulation.report(0, round_number)
    return -1


@kernel
def _record(
    simulation: Simulation, exchange: _Exchange, row: int, round_number: int, first_checkpoint: int
) -> bool:
    """Score an episode's recommendation after that round. Return whether it is a valid arm."""
    arm, rounds = exchange.arms[row], simulation.rounds
    if not simulation.can_recommend(arm):
        return False
    answer: Any = _Answer(arm, exchange.unfinished[row], exchange.scores[row, : exchange.ranked[0]])
    # Only the predict task scores each step, and there a round is one step.
    score_step(simulation.environment, answer, simulation.trace, 0, round_number)
    steps_taken = rounds.step_of(rounds.first_reading(round_number + 1))
    ended = steps_taken >= exchange.steps[row]
    for checkpoint in range(first_checkpoint, len(simulation.checkpoints)):
        # An episode that ends here counts at every later checkpoint too.
        if simulation.checkpoints[checkpoint] > steps_taken and not ended:
            break
        simulation.record(0, checkpoint, answer, arm, steps_taken)
    if ended:
        simulation.end(0, steps_taken)
    return True
