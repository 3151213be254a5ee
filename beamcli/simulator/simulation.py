"""Everything in an episode besides the policy: the world moves, and the receiver reads it."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.random import POLICY, WORLD, Stream
from beamcli.kernels.state import Scalars
from beamcli.policies.contract import Turn
from beamcli.simulator.receiver import Receiver
from beamcli.simulator.tasks.task import Environment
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


class Rules(NamedTuple):
    """`readable` counts the arms and the policy's own beams; the others are as in `Task`."""

    readable: int
    moving: bool
    probing: bool
    lifelong: bool


class Simulation(NamedTuple):
    """`shown` holds the policy's stream, and read-only views of what the policy may see.

    reported_m: the position that the policy is told; empty if it is told none.
    stop: setting `stop[0]` from another thread asks the loop to give up.
    """

    rules: Rules
    checkpoints: np.ndarray
    schedule: Schedule
    environment: Environment
    receiver: Receiver
    world: Stream
    shown: Turn
    reported_m: np.ndarray
    trace: Trace
    stop: np.ndarray
    state: Scalars

    def begin(self, episode: int) -> int:
        """Start an episode of the schedule, and give its number of steps."""
        key, repeat = self.schedule.keys[episode], self.schedule.repeats[episode]
        # The streams are apart, so that every policy meets the same noise and the same world.
        self.world.restart(key, repeat, WORLD)
        self.shown.random.restart(key, repeat, POLICY)
        self.receiver.start(key, repeat)
        self.state.episode, self.state.settled = episode, False
        link, horizon = self.schedule.links[episode], self.checkpoints[-1]
        return self.environment.start(link, repeat, horizon, self.world)

    def turn(self, episode: int) -> Turn:
        shown, station = self.shown, self.schedule.stations[episode]
        return Turn(
            0,
            shown.random,
            shown.available,
            shown.context,
            shown.position_m,
            station,
            shown.masked,
            True,
        )

    def advance(self, row: int, step: int) -> bool:
        """Move the world to `step` and note the truth. Tells whether any arm is available."""
        if step > 0 and not self.rules.moving:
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
        if not 0 <= arm < self.rules.readable:
            return False
        return not self.shown.masked or self.shown.available[arm]

    def read(self, row: int, step: int, arm: int) -> tuple[float, bool]:
        """The arm's reading, and whether it was detected."""
        reward_dbm, trace = self.environment.reward_dbm(arm), self.trace
        reading_dbm, detected = self.receiver.read(step, reward_dbm)
        trace.arms[row, step], trace.readings_dbm[row, step] = arm, reading_dbm
        trace.gaps_db[row, step] = self.state.best_dbm - reward_dbm
        return reading_dbm, detected
