"""Everything in an episode besides the policy: the world moves, and the receiver reads it."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.random import POLICY, WORLD, Stream, combine
from beamcli.kernels.state import Scalars
from beamcli.policies.contract import Policy, Turn, beam_scores
from beamcli.policies.loading.returns import COMPUTED_PROBE
from beamcli.simulator.receiver import Receiver
from beamcli.simulator.rounds import Rounds, SingleReadings
from beamcli.simulator.scores import best_beam_rank
from beamcli.simulator.tasks.task import Environment, record_extras, scored_dbm
from beamcli.simulator.trace import Trace


class Schedule(NamedTuple):
    """A chunk's episodes in the order of play, each with its link's random key and station.

    links: indices into the environment's links.
    """

    links: np.ndarray
    repeats: np.ndarray
    keys: np.ndarray
    stations: np.ndarray

    def part(self, episodes: slice | np.ndarray) -> "Schedule":
        return Schedule(*(values[episodes] for values in self))


class Ranking(NamedTuple):
    """Notes where the policy ranks the best arm. `rewards_dbm` is room for one row."""

    rewards_dbm: np.ndarray

    def wanted(self) -> bool:
        return True

    def rank(self, environment: Environment, policy: Policy, recommendation: int) -> float:
        for arm in range(len(self.rewards_dbm)):
            available = environment.available[arm]
            self.rewards_dbm[arm] = scored_dbm(environment, arm) if available else -np.inf
        return best_beam_rank(self.rewards_dbm, recommendation, beam_scores(policy))


class NoRanking(NamedTuple):
    """Unless a run is traced, so that nothing is asked of the policy, or compiled."""

    unknown: float = np.nan

    def wanted(self) -> bool:
        return False

    def rank(self, environment: Environment, policy: Policy, recommendation: int) -> float:
        return self.unknown


class Simulation(NamedTuple):
    """A step is one instant, with a burst of readings: one, unless the task predicts.

    readable: counts the arms and any probing beams.
    computed_probes: whether weights may be read too. The five rules after it are as in `Task`.
    shown: the policy's stream, and read-only views of what the policy may see.
    reported_m: the position that the policy is told; empty if it is told none.
    stop: setting `stop[0]` from another thread asks the loop to give up.
    state: `step`, `steps` and `checkpoint` serve only where episodes go side by side.
    """

    readable: int
    computed_probes: bool
    users: np.ndarray
    among_stations: bool
    moving: bool
    probing: bool
    lifelong: bool
    predicting: bool
    checkpoints: np.ndarray
    schedule: Schedule
    environment: Environment
    receiver: Receiver
    rounds: Rounds | SingleReadings
    ranking: Ranking | NoRanking
    world: Stream
    shown: Turn
    reported_m: np.ndarray
    trace: Trace
    stop: np.ndarray
    state: Scalars

    def begin(self, episode: int) -> int:
        """Start an episode of the schedule, and give its number of steps."""
        return self.begin_with_key(episode, self.schedule.keys[episode])

    def begin_with_key(self, episode: int, key: np.uint64) -> int:
        repeat = self.schedule.repeats[episode]
        # The streams are apart, so that every policy meets the same noise and the same world.
        self.world.restart(key, repeat, WORLD)
        self.shown.random.restart(key, repeat, POLICY)
        self.receiver.start(key, repeat)
        self.state.episode, self.state.settled = episode, False
        self.state.key = combine(key, repeat)
        self.state.station = self.schedule.stations[episode]
        link, horizon = self.schedule.links[episode], self.checkpoints[-1]
        return self.environment.start(link, repeat, horizon, self.world)

    def turn(self, number: int, slot: int, detected: bool) -> Turn:
        """What the policy is shown for reading `slot` of round `number`."""
        reading, size = self.rounds.first_reading(number) + slot, self.rounds.size(number)
        return self.shown.in_burst(reading, detected, number + 0.0, slot, size, self.state.station)

    def advance(self, row: int, step: int) -> bool:
        """Move the world to `step` and note the truth. Tells whether any arm is available."""
        if step > 0 and not self.moving:
            return True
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
        if not self.state.settled:
            self.receiver.scale_to(truth.clear_best_dbm)
            trace.shifts_db[row], self.state.settled = self.receiver.state.shift_db, True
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
        """The arm's reading, whether that was detected, and the arm's true gap."""
        reward_dbm = self.environment.reward_dbm(arm)
        reading_dbm, detected = self.receiver.read(reading, reward_dbm)
        return reading_dbm, detected, self.state.best_dbm - reward_dbm

    def read(self, row: int, reading: int, arm: int) -> None:
        """Measure a beam into the trace. The policy may see the reading only after `report`."""
        trace, step = self.trace, self.rounds.step_of(reading)
        reading_dbm, detected, gap_db = self.measure(reading, arm)
        trace.read_arms[row, reading], trace.gaps_db[row, step] = arm, gap_db
        trace.readings_dbm[row, reading], trace.detected[row, reading] = reading_dbm, detected
        self.rounds.add(arm)

    def report(self, row: int, number: int) -> None:
        """End round `number`, and leave in the trace only what the user reports of it."""
        start, end = self.rounds.first_reading(number), self.rounds.first_reading(number + 1)
        trace, key = self.trace, self.state.key + np.uint64(number)
        self.rounds.close(trace.readings_dbm[row, start:end], trace.detected[row, start:end], key)

    def record(self, row: int, checkpoint: int, policy: Policy, arm: int, steps: int) -> None:
        """Write down a recommendation. An unavailable station counts as the one in use."""
        environment, trace = self.environment, self.trace
        arm = arm if environment.available[arm] else trace.arms[row, steps - 1]
        trace.recommended_dbm[row, checkpoint] = scored_dbm(environment, arm)
        trace.recommended[row] = arm
        trace.ranks[row] = self.ranking.rank(environment, policy, arm)
        record_extras(environment, trace.extras[row, checkpoint], policy, arm, self.receiver)
