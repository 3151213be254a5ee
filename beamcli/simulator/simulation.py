"""Everything in an episode except the policy: the environment, the receiver and the trace."""

from typing import Any, NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.random import POLICY, WORLD, Stream, combine
from beamcli.kernels.state import Scalars
from beamcli.policies.contract import Policy, Turn, beam_scores
from beamcli.policies.loading.returns import COMPUTED_PROBE
from beamcli.simulator.receiver import Receiver
from beamcli.simulator.rounds import Rounds, SingleReadings
from beamcli.simulator.scores import TIE_DB, rank_among
from beamcli.simulator.tasks.task import Environment, end_episode, record_extras, scored_dbm
from beamcli.simulator.trace import Trace


class Schedule(NamedTuple):
    """A chunk's episodes in the order in which they are simulated. Each array is (episodes,).

    links: indices into the environment's links.
    keys: the 64-bit seed of each episode's link, from which all its random streams start.
    """

    links: np.ndarray
    repeats: np.ndarray
    keys: np.ndarray
    stations: np.ndarray

    def part(self, episodes: slice | np.ndarray) -> "Schedule":
        return Schedule(*(values[episodes] for values in self))


class Simulation(NamedTuple):
    """A chunk that is ready to be simulated. The episode loop calls its methods.

    readable: the number of arms plus that of probing beams.
    computed_probes: whether `choose` may return complex weights in place of a beam's number.
    users: (links,), each link's user number, which only built-in policies are told.
    among_stations, moving, probing, lifelong, predicting: whether the arms are stations, the user
        moves, readings cost no regret, learning lasts across links, and a later beam is scored.
    traces_readings: whether the readings are written to the trace. No score needs them.
    ranking_dbm: (arms,), working space to rank the best arm. It is None without --trace.
    world: the random stream of the environment.
    shown: the policy's stream, and read-only views of the arrays that the policy may see.
    reported_m: the position that the policy is told. It is empty if the policy is told none.
    stop: another thread sets `stop[0]` to make the loop give up.
    state: the present episode's number, seed and station, and its best arm's true RSRP.
    """

    readable: int
    computed_probes: bool
    users: np.ndarray
    among_stations: bool
    moving: bool
    probing: bool
    lifelong: bool
    predicting: bool
    traces_readings: bool
    checkpoints: np.ndarray
    schedule: Schedule
    environment: Environment
    receiver: Receiver
    rounds: Rounds | SingleReadings
    ranking_dbm: np.ndarray | None
    world: Stream
    shown: Turn
    reported_m: np.ndarray
    trace: Trace
    stop: np.ndarray
    state: Scalars

    def begin(self, episode: int) -> int:
        return self.begin_with_key(episode, self.schedule.keys[episode])

    def begin_with_key(self, episode: int, key: np.uint64) -> int:
        """Start an episode with `key` as the seed of its random streams, and return its length."""
        repeat = self.schedule.repeats[episode]
        # The streams are separate, so that every policy meets the same noise and the same world.
        self.world.restart(key, repeat, WORLD)
        self.shown.random.restart(key, repeat, POLICY)
        self.receiver.start(key, repeat)
        self.state.episode, self.state.scaled = episode, False
        self.state.key = combine(key, repeat)
        self.state.station = self.schedule.stations[episode]
        link, horizon = self.schedule.links[episode], self.checkpoints[-1]
        return self.environment.start(link, repeat, horizon, self.world)

    def turn(self, number: int, slot: int, detected: bool) -> Turn:
        """Return the `Turn` that the policy gets for the `slot`-th reading of round `number`."""
        reading, size = self.rounds.first_reading(number) + slot, self.rounds.size(number)
        return self.shown.in_burst(reading, detected, number + 0.0, slot, size, self.state.station)

    def advance(self, row: int, step: int) -> bool:
        """Move to `step` and trace its `GroundTruth`. Return whether any arm is available.

        Unless the user moves, this must be called for step 0 only, as the trace has one column.
        """
        truth, trace = self.environment.advance(step, self.world), self.trace
        for axis in range(len(self.reported_m)):
            error_m = self.receiver.position_errors_m[axis]
            self.reported_m[axis] = self.environment.position_m[axis] + error_m
        trace.spreads_db[row, step], trace.changes[row, step] = truth.spread_db, truth.changed
        if truth.best_dbm == -np.inf:
            # The step is an outage, and costs no regret.
            trace.arms[row, step] = -1
            trace.best_dbm[row, step] = trace.gaps_db[row, step] = 0.0
            return False
        if not self.state.scaled:
            self.receiver.scale_to(truth.clear_best_dbm)
            trace.shifts_db[row], self.state.scaled = self.receiver.state.shift_db, True
        trace.best_dbm[row, step] = self.state.best_dbm = truth.best_dbm
        trace.clear_best_dbm[row, step] = truth.clear_best_dbm
        return True

    def can_read(self, arm: int) -> bool:
        if not 0 <= arm < self.readable:
            return arm == COMPUTED_PROBE and self.computed_probes
        return self.environment.available[arm] if self.among_stations else self.rounds.admits(arm)

    def can_recommend(self, arm: int) -> bool:
        return 0 <= arm < len(self.environment.available)

    def measure(self, reading: int, arm: int) -> tuple[float, bool, float]:
        """Give the arm's reading, whether that was detected, and the arm's true gap."""
        reward_dbm = self.environment.reward_dbm(arm)
        reading_dbm, detected = self.receiver.read(
            reading, reward_dbm, arm, self.rounds.step_of(reading)
        )
        return reading_dbm, detected, self.state.best_dbm - reward_dbm

    def read(self, row: int, reading: int, arm: int) -> tuple[float, bool]:
        """Measure an arm and record it in the trace. Return the reading and if it was detected."""
        trace, step = self.trace, self.rounds.step_of(reading)
        trace.read_arms[row, reading] = arm
        reading_dbm, detected, trace.gaps_db[row, step] = self.measure(reading, arm)
        if self.traces_readings:
            trace.readings_dbm[row, reading], trace.detected[row, reading] = reading_dbm, detected
        self.rounds.add(arm)
        return reading_dbm, detected

    def report(self, row: int, number: int) -> None:
        """End round `number`, and leave in the trace only what the user reports of it."""
        self.rounds.close(number, self.trace, row, self.state.key)

    def reported(self, row: int, reading: int) -> tuple[Any, float, bool]:
        trace = self.trace
        arm = np.int64(trace.read_arms[row, reading])
        return arm, trace.readings_dbm[row, reading], trace.detected[row, reading]

    def record(self, row: int, checkpoint: int, policy: Policy, arm: int, steps: int) -> None:
        """Record a recommendation. An unavailable station is scored as the one in use."""
        environment, trace = self.environment, self.trace
        arm = arm if environment.available[arm] else trace.arms[row, steps - 1]
        trace.recommended_dbm[row, checkpoint] = scored_dbm(environment, arm)
        trace.recommended[row] = arm
        trace.ranks[row] = _best_arms_rank(self.ranking_dbm, environment, policy, arm)
        record_extras(environment, trace.extras[row, checkpoint], policy, arm)

    def repeat_readings(self, episode: int, row: int) -> None:
        """Measure again, without a policy, the arms that a row of the trace holds."""
        steps = self.begin(episode)
        for step in range(steps):
            if (step > 0 and not self.moving) or self.advance(row, step):
                first = step * self.rounds.readings_per_step
                for reading in range(first, first + self.rounds.readings_per_step):
                    self.measure(reading, self.trace.read_arms[row, reading])
        self.end(row, steps)

    def end(self, row: int, steps: int) -> None:
        self.trace.steps[row] = steps
        end_episode(self.environment, self.trace.extras[row], self.receiver)


@kernel
def _best_arms_rank(
    rewards_dbm: np.ndarray | None, environment: Environment, policy: Policy, recommendation: int
) -> float:
    """Return the policy's rank of the best arm, as `rank_among` does, or NaN without working space.

    The compiler drops the rest of this function if `rewards_dbm` is None.
    """
    if rewards_dbm is None:
        return np.nan
    best_dbm = -np.inf
    for arm in range(len(rewards_dbm)):
        rewards_dbm[arm] = scored_dbm(environment, arm) if environment.available[arm] else -np.inf
        best_dbm = max(best_dbm, rewards_dbm[arm])
    return rank_among(rewards_dbm, best_dbm - TIE_DB, recommendation, beam_scores(policy))
