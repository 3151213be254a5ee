"""The line-of-sight model: what geometry says about a user whom the station can see.

Such a user's best beam points at it, and its level follows free space (Friis 1946):

    level = level at one metre - 20 log10 distance.

The level at one metre is the mode of a kernel density estimate over the users whose best beam did
point at them. A mean would be dragged down by reflections. The array's yaw, its rotation about the
vertical, is found by maximum likelihood on a grid, since a radio is seldom mounted just as told.
"""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import DB_PER_LOG, argmax, fast_exp, fast_log
from beamcli.policies.contract import Problem, Turn
from beamcli.policies.inference.positions import Sightlines
from beamcli.policies.pr_site.constants import Constants

# The grids: yaws in steps of half a degree, and levels at one metre in steps of 1 dB.
_YAWS, _LEVELS, _LOWEST_DBM = 720, 384, -256
# Gaussian bumps stop at exp(-25), which keeps their products normal float32 numbers.
_LEAST_EXPONENT = np.float32(-25)


class LineOfSightModel(NamedTuple):
    """The station's estimates of its yaw and of the level at one metre.

    error_m: the deviation of a reported position on each axis.
    beam_deviation: the standard deviation of a best beam's direction cosine from the sightline's.
    aim: (beams,), the likelihood that each is the present user's best beam, with its peak at 1.
    level_votes: (levels,), the density of the level at one metre, upwards from -256 dBm.
    yaws: (2, yaws), the cosines and sines of the yaws, counted from the one that was told.
    yaw_log_odds: (yaws,), the log likelihood ratio of each against best beams that point anywhere.
    user: the present user's `station`, its offset from there in metres, its `distance_m` (0 if that
        is unknown), and the `variance` of the direction cosine of its best beam.
    state: the total weight of the `votes`, their mode `metre_dbm`, and the index of the `yaw`.
    """

    constants: Constants
    error_m: float
    beam_deviation: float
    sightlines: Sightlines
    aim: np.ndarray
    level_votes: np.ndarray
    yaws: np.ndarray
    yaw_log_odds: np.ndarray
    user: Scalars
    state: Scalars

    @staticmethod
    def new(problem: Problem, constants: Constants) -> "LineOfSightModel":
        yaws = np.linspace(0, 2 * np.pi, _YAWS, endpoint=False)
        width = np.median(problem.codebook.widths[:, 0]) if problem.codebook else 1
        return LineOfSightModel(
            constants=constants,
            error_m=float(problem.position_error_m or 0),
            beam_deviation=float(constants.blur_widths * width),
            sightlines=Sightlines.new(problem),
            aim=aligned(np.zeros(problem.arms)),
            level_votes=aligned(np.zeros(_LEVELS)),
            yaws=constant(np.array([np.cos(yaws), np.sin(yaws)])),
            yaw_log_odds=aligned(np.zeros(_YAWS)),
            user=scalars(station=0, x_m=0.0, y_m=0.0, z_m=0.0, distance_m=0.0, variance=0.0),
            state=scalars(votes=0.0, metre_dbm=0.0, yaw=0),
        )

    def forget(self) -> None:
        self.level_votes.fill(np.float32(0))
        self.yaw_log_odds.fill(np.float32(0))
        self.state.votes, self.state.yaw = 0.0, 0

    def locate(self, turn: Turn) -> bool:
        """Fill `aim` for a new user. Return False if its position or the station's is unknown."""
        user, sightlines = self.user, self.sightlines
        user.distance_m = 0.0
        if len(turn.position_m) == 0 or not sightlines.known[turn.station]:
            return False
        x_m, y_m, z_m = sightlines.offset_m(turn.station, turn.position_m)
        user.station, user.x_m, user.y_m, user.z_m = turn.station, x_m, y_m, z_m
        # An array at the told yaw would see a user at this offset as the real array sees this one.
        cosine, sine = self.yaws[0, self.state.yaw], self.yaws[1, self.state.yaw]
        rotated_m = cosine * x_m + sine * y_m, cosine * y_m - sine * x_m, z_m
        nearest, distance_m = sightlines.aim(turn.station, rotated_m)
        user.distance_m = max(distance_m, self.error_m)

        # An error of d radians in the sightline moves its cosine u by d sqrt(1 - u^2).
        angle, u = self.error_m / user.distance_m, sightlines.directions[0, nearest]
        user.variance = self.beam_deviation * self.beam_deviation
        user.variance += angle * angle * max(1 - u * u, angle * angle)
        peak, fading = sightlines.closeness[nearest], np.float32(0.5 / user.variance)
        for beam in range(len(self.aim)):
            exponent = fading * (sightlines.closeness[beam] - peak)
            self.aim[beam] = fast_exp(max(exponent, _LEAST_EXPONENT))
        return True

    def level(self, station_dbm: float, station_variance: float) -> tuple[float, float]:
        """The mean in dBm and the variance of the present user's level, if it is in line of sight.

        The arguments are the mean and variance of all past users' levels. They are used while few
        users have been in line of sight.
        """
        state, distance_m = self.state, self.user.distance_m
        level_dbm = state.metre_dbm - 20 * math.log10(distance_m) if state.votes else station_dbm
        error_db, votes = 2 * DB_PER_LOG * self.error_m / distance_m, 1 + state.votes
        return level_dbm, error_db * error_db + station_variance / (votes * votes)

    def learn(self, beam: int, level_dbm: float, kept: float) -> None:
        """Learn from an outcome of the present user. Earlier evidence is multiplied by `kept`."""
        if self.user.distance_m:
            self.vote(level_dbm + 20 * math.log10(self.user.distance_m), self.aim[beam])
            self.learn_yaw(beam, np.float32(kept))

    def vote(self, metre_dbm: float, weight: np.float32) -> None:
        votes, place = self.level_votes, np.float32(metre_dbm - _LOWEST_DBM)
        fading = np.float32(-0.5 / (self.constants.blur_db * self.constants.blur_db))
        for index in range(len(votes)):
            error_db = np.float32(index) - place
            votes[index] += weight * fast_exp(max(fading * error_db * error_db, _LEAST_EXPONENT))
        self.state.votes += weight
        self.state.metre_dbm = _LOWEST_DBM + argmax(votes)

    def learn_yaw(self, beam: int, kept: np.float32) -> None:
        """Update each yaw's log odds with the present user's best `beam`, and estimate the yaw.

        Each yaw gains log(1 + r). Here r is the density of the beam's cosine u if the beam points
        along the sightline at that yaw, divided by the uniform density on [-1, 1].
        """
        user, log_odds, yaws = self.user, self.yaw_log_odds, self.yaws
        axis, beam_u = self.sightlines.axes[user.station, 0], self.sightlines.directions[0, beam]
        along = np.float32((user.x_m * axis[0] + user.y_m * axis[1]) / user.distance_m)
        across = np.float32((user.y_m * axis[0] - user.x_m * axis[1]) / user.distance_m)
        wanted = np.float32(beam_u - user.z_m * axis[2] / user.distance_m)
        peak = np.float32(math.sqrt(2 / (math.pi * user.variance)))
        fading = np.float32(-0.5 / user.variance)
        for yaw in range(len(log_odds)):
            miss = along * yaws[0, yaw] + across * yaws[1, yaw] - wanted
            gain = fast_log(np.float32(1) + peak * fast_exp(fading * miss * miss))
            log_odds[yaw] = kept * log_odds[yaw] + gain
        best = argmax(log_odds)
        is_sure = log_odds[best] > log_odds[0] + self.constants.change_log_odds
        self.state.yaw = best if is_sure else 0
