"""A Bayes filter for the strongest path: its direction, its level and how it moves.

The model is power = level + G[j, arm], with G[j, a] the gain in dB of arm a for a path in direction
j of a grid. For pairs, j is a direction at each end, the station's running fastest, and G is the
sum of both ends' gains. Each (motion, direction) has a weight and a Gaussian level.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.kernels.vector import add_scaled, total
from beamcli.limits import MAX_TABLE_VALUES, check_limit
from beamcli.policies.pr_track.direction_grid import DirectionGrid
from beamcli.policies.pr_track.likelihood import Likelihood
from beamcli.policies.pr_track.measurement_update import (
    kalman_moments,
    moments,
    unrelated_likelihood,
)
from beamcli.policies.pr_track.transition import MOTIONS, TransitionModel
from beamcli.radio.codebook import Codebook

JUMP_VARIANCE = 400.0
# Most jumps return to where the path has been in the last few hundred steps.
RETURN_SHARE = 0.9
OCCUPANCY_RATE = 0.003
# The reference follows a level that strays this far, so that float32 can square the levels.
_MOST_LEVEL_DB = 20.0


class PathFilter(NamedTuple):
    """Levels are in dB over `state.reference_dbm`.

    moments: (3, motions, directions); in any other order LLVM fears overlap and will not vectorise.
    totals: (3, directions), their sum over motions.
    jumped: (3, directions), the moments after a jump and the last reading.
    gains_db: (directions,), G for the arm being read.
    occupancy: (directions,), a running mean of their weights.
    shares: (motions,), the chance of each.
    """

    station: DirectionGrid
    user: DirectionGrid
    transition: TransitionModel
    moments: np.ndarray
    totals: np.ndarray
    jumped: np.ndarray
    gains_db: np.ndarray
    occupancy: np.ndarray
    shares: np.ndarray
    state: Scalars

    @staticmethod
    def new(codebook: Codebook, user_codebook: Codebook | None) -> "PathFilter":
        station = DirectionGrid.of_station(codebook, paired=user_codebook is not None)
        user = DirectionGrid.of_user(user_codebook)
        count = len(station.weights) * len(user.weights)
        check_limit("Values in pr-track's filter", 3 * len(MOTIONS) * count, MAX_TABLE_VALUES)
        grid = [size for end in (station, user) for size in (end.row, len(end.weights) // end.row)]
        return PathFilter(
            station,
            user,
            TransitionModel.new(tuple(grid)),
            aligned(np.zeros((3, len(MOTIONS), count))),
            aligned(np.zeros((3, count))),
            aligned(np.zeros((3, count))),
            aligned(np.zeros(count)),
            aligned(np.zeros(count)),
            np.zeros(len(MOTIONS)),
            scalars(reference_dbm=np.float32(0), level_db=np.float32(0)),
        )

    def reset(self, level_dbm: float) -> None:
        """As after a jump to anywhere, from that level."""
        weight = 1 / (len(MOTIONS) * len(self.occupancy))
        self.moments[0].fill(weight)
        self.moments[1].fill(0)
        self.moments[2].fill(weight * JUMP_VARIANCE)
        self.shares.fill(1 / len(MOTIONS))
        self.occupancy.fill(1 / len(self.occupancy))
        self.state.reference_dbm, self.state.level_db = level_dbm, 0

    def add(self, arm: int, evidence: Likelihood) -> float:
        """Let one step pass, and learn from its reading. Gives that reading's likelihood."""
        if abs(self.state.level_db) > _MOST_LEVEL_DB:
            self.move_reference()
        for order in range(3):
            self.transition.move(self.moments[order])
        self.aim(arm)
        # Each call is compiled apart, so the usual reading does not pay for a step.
        if evidence.step > 0 or evidence.lost > 0:
            self.correct(evidence, True)
        else:
            self.correct(evidence, False)
        likelihood = self.normalise()
        self.forecast()
        return likelihood

    def move_reference(self) -> None:
        for index in range(len(MOTIONS)):
            weights, firsts = self.moments[0, index], self.moments[1, index]
            add_scaled(self.moments[2, index], -self.state.level_db, firsts)
            add_scaled(firsts, -self.state.level_db, weights)
            add_scaled(self.moments[2, index], -self.state.level_db, firsts)
        self.state.reference_dbm += self.state.level_db
        self.state.level_db = 0

    def aim(self, arm: int) -> None:
        station_beam, user_beam = divmod(arm, len(self.user.means_db))
        station_db = self.station.beam_gains_db[station_beam]
        for arrival, user_db in enumerate(self.user.beam_gains_db[user_beam]):
            gains_db = self.gains_db[arrival * len(station_db) :]
            for j in range(len(station_db)):
                gains_db[j] = station_db[j] + user_db

    def correct(self, evidence: Likelihood, stepped: bool) -> None:
        """Add up three accounts of a reading: the same path, a jump, or nothing to do with it."""
        gains_db, jumped, reference_dbm = self.gains_db, self.jumped, self.state.reference_dbm
        anywhere, last_db = np.float32((1 - RETURN_SHARE) / len(gains_db)), self.state.level_db
        for j in range(len(gains_db)):
            landing = anywhere + np.float32(RETURN_SHARE) * self.occupancy[j]
            offset_dbm = reference_dbm + gains_db[j]
            jumped[0, j], jumped[1, j], jumped[2, j] = kalman_moments(
                landing, last_db, np.float32(JUMP_VARIANCE), offset_dbm, evidence, stepped
            )
        for index, motion in enumerate(MOTIONS):
            sums, growth = self.moments, np.float32(motion.level_variance)
            weights, firsts, seconds = sums[0, index], sums[1, index], sums[2, index]
            staying, jump = np.float32(1 - motion.jump), motion.jump * self.shares[index]
            for j in range(len(weights)):
                weight, inverse = weights[j], np.float32(1) / weights[j]
                level_db, offset_dbm = firsts[j] * inverse, reference_dbm + gains_db[j]
                variance = abs(seconds[j] * inverse - level_db * level_db) + growth
                same = kalman_moments(
                    staying * weight, level_db, variance, offset_dbm, evidence, stepped
                )
                weight *= unrelated_likelihood(gains_db[j], reference_dbm + level_db, evidence)
                other = moments(weight, level_db, variance)
                weights[j] = same[0] + other[0]
                firsts[j] = same[1] + other[1]
                seconds[j] = same[2] + other[2]
            for order in range(3):
                add_scaled(sums[order, index], jump, jumped[order])

    def normalise(self) -> float:
        """Bring the summaries up to date. The weights then sum to 1; gives their sum before."""
        likelihood = 0.0
        for index in range(len(MOTIONS)):
            self.shares[index] = total(self.moments[0, index])
            likelihood += self.shares[index]
        for index in range(len(MOTIONS)):
            self.shares[index] /= likelihood
        for order in range(3):
            totals = self.totals[order]
            totals.fill(0)
            for index in range(len(MOTIONS)):
                moment = self.moments[order, index]
                for j in range(len(moment)):
                    moment[j] *= np.float32(1 / likelihood)
                    totals[j] += moment[j]
        self.state.level_db = total(self.totals[1])
        for j in range(len(self.occupancy)):
            self.occupancy[j] += np.float32(OCCUPANCY_RATE) * (
                self.totals[0, j] - self.occupancy[j]
            )
        return likelihood

    def forecast(self) -> None:
        """Each end forecasts its beams from its own marginal. The level goes with the station."""
        station, count = self.station, len(self.station.weights)
        station.weights.fill(0)
        station.weighted_db.fill(0)
        for arrival in range(len(self.user.weights)):
            first, end = arrival * count, (arrival + 1) * count
            add_scaled(station.weights, 1.0, self.totals[0, first:end])
            add_scaled(station.weighted_db, 1.0, self.totals[1, first:end])
            self.user.weights[arrival] = total(self.totals[0, first:end])
        station.forecast(self.state.level_db, self.state.reference_dbm)
        self.user.forecast(np.float32(0), np.float32(0))
