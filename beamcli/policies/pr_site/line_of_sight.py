"""The line-of-sight model: what geometry says of a user whom the station can see.

Such a user's best beam points at it, and its level follows free space (Friis 1946):

    level = level at one metre - 20 log10 distance.

The level at one metre is the mode of a kernel density estimate, over the users whose best beam did
point at them. Echoes and side lobes would drag a mean down. The array's yaw, its turn about the
vertical, is found by maximum likelihood on a grid, as a radio is seldom mounted just as it is told.
"""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import argmax, fast_exp, fast_log
from beamcli.policies.contract import Problem
from beamcli.policies.inference.positions import Sightlines
from beamcli.policies.pr_site.constants import TUNED
from beamcli.policies.pr_site.experts import add_outcome, normal_density

_SPOTS, _YAWS = 32, 720
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
# The votes cover this many dB about the first.
_VOTE_BINS, _VOTE_REACH_DB = 256, 8
_ZERO = np.float32(0)


class LineOfSightModel(NamedTuple):
    """The user stands on one of 32 spots about the reported position.

    aim_variance: of the cosine u between a sightline and its best beam.
    blurs: as in `experts.blurs`, and `hypotheses` the size of the table.
    offsets_m: (spots, 2), a spiral whose density is that of the position's error.
    beams, losses_db: (spots,), the beam that points at each spot, and the spot's path loss.
    votes: the density of the level at one metre, per dB, upwards from `state.lowest_dbm`.
    yaws: (2, yaws), their cosines and sines. `state.yaw` is the index of the one in use.
    yaw_log_odds: (yaws,), the log likelihood ratio of each against best beams that point anywhere.

    `state.x_m`, `y_m` and `z_m` lead from `state.station` to the present user, as reported.
    """

    error_m: float
    aim_variance: float
    hypotheses: int
    sightlines: Sightlines
    blurs: np.ndarray
    offsets_m: np.ndarray
    beams: np.ndarray
    losses_db: np.ndarray
    votes: np.ndarray
    yaws: np.ndarray
    yaw_log_odds: np.ndarray
    heights: Scalars
    state: Scalars

    @staticmethod
    def new(problem: Problem, blurs: np.ndarray, hypotheses: int) -> "LineOfSightModel":
        error_m, spots = float(problem.position_error_m or 0), np.arange(_SPOTS)
        radii_m = error_m * np.sqrt(-2 * np.log1p(-(spots + 0.5) / _SPOTS))
        offsets_m = radii_m * [np.cos(spots * _GOLDEN_ANGLE), np.sin(spots * _GOLDEN_ANGLE)]
        width = np.median(problem.codebook.widths[:, 0]) if problem.codebook else 1
        yaws = np.linspace(0, 2 * np.pi, _YAWS, endpoint=False)
        user = {"station": 0, "x_m": 0.0, "y_m": 0.0, "z_m": 0.0}
        return LineOfSightModel(
            error_m=error_m,
            aim_variance=float(TUNED.aim_deviation_widths * width) ** 2,
            hypotheses=hypotheses,
            sightlines=Sightlines.new(problem),
            blurs=blurs,
            offsets_m=constant(offsets_m.T, float),
            beams=np.zeros(_SPOTS, np.int64),
            losses_db=np.zeros(_SPOTS),
            votes=aligned(np.zeros(_VOTE_BINS)),
            yaws=constant(np.array([np.cos(yaws), np.sin(yaws)])),
            yaw_log_odds=aligned(np.zeros(_YAWS)),
            heights=scalars(users=0, mean_m=0.0, scatter=0.0),
            state=scalars(voters=0.0, lowest_dbm=0.0, metre_dbm=0.0, loss_db=0.0, yaw=0, **user),
        )

    def forget(self) -> None:
        self.votes.fill(_ZERO)
        self.yaw_log_odds.fill(_ZERO)
        self.state.voters, self.state.yaw = 0.0, 0
        self.heights.users, self.heights.mean_m, self.heights.scatter = 0, 0.0, 0.0

    def knows(self, station: int) -> bool:
        """Whether that station's place and array are known."""
        return self.sightlines.known[station]

    def locate(self, station: int, position_m: np.ndarray) -> None:
        """Find the beam and the path loss of each spot about a new user."""
        state, sightlines = self.state, self.sightlines
        x_m, y_m, z_m = sightlines.offset_m(station, position_m)
        state.station, state.x_m, state.y_m, state.z_m, state.loss_db = station, x_m, y_m, z_m, 0.0
        # An array at the told yaw would see a user here as the real one sees this user.
        cosine, sine = self.yaws[0, state.yaw], self.yaws[1, state.yaw]
        x_m, y_m, z_m = cosine * x_m + sine * y_m, cosine * y_m - sine * x_m, self.height_m(z_m)
        for spot in range(len(self.beams)):
            spot_m = x_m + self.offsets_m[spot, 0], y_m + self.offsets_m[spot, 1], z_m
            self.beams[spot], distance_m = sightlines.aim(station, spot_m)
            self.losses_db[spot] = 20 * math.log10(distance_m)
            state.loss_db += self.losses_db[spot] / _SPOTS

    def height_m(self, reported_m: float) -> float:
        """Shrink a height to the users' mean, as far as their scatter is due to the error."""
        heights, innovation_m = self.heights, reported_m - self.heights.mean_m
        heights.users += 1
        heights.mean_m += innovation_m / heights.users
        heights.scatter += innovation_m * (reported_m - heights.mean_m)
        from_error = self.error_m * self.error_m * heights.users
        real_share = 1 - from_error / heights.scatter if heights.scatter > from_error else 0.0
        return heights.mean_m + real_share * (reported_m - heights.mean_m)

    def variance(self) -> float:
        """Of a level about free space."""
        unsettled = TUNED.first_free_space_variance / (1 + self.state.voters) ** 1.5
        return TUNED.free_space_deviation_db * TUNED.free_space_deviation_db + unsettled

    def free_space_dbm(self) -> float:
        """The present user's level if it is in line of sight; infinite until a first vote."""
        return self.state.metre_dbm - self.state.loss_db if self.state.voters else math.inf

    def forecast(self, into: np.ndarray, mean_dbm: float, vague_variance: float) -> None:
        """Add a chance of 1. `mean_dbm` divides the layers, and is the level until a first vote."""
        state = self.state
        variance = self.variance() if state.voters else vague_variance
        for spot in range(len(self.beams)):
            level_dbm = state.metre_dbm - self.losses_db[spot] if state.voters else mean_dbm
            layer, blur = into[1 if level_dbm < mean_dbm else 0], self.blurs[self.beams[spot]]
            add_outcome(layer, blur, 1 / _SPOTS, level_dbm, variance)

    def learn(self, beam: int, level_dbm: float, share: float) -> float:
        """Count an outcome of the present user, and give the chance that it was in sight."""
        state, variance = self.state, self.variance()
        aim_odds = odds = loss_db = 0.0
        for spot in range(len(self.beams)):
            fit = self.blurs[self.beams[spot], beam] * self.hypotheses / _SPOTS
            aim_odds += fit
            loss_db += fit * self.losses_db[spot]
            odds += fit * normal_density(
                level_dbm + self.losses_db[spot] - state.metre_dbm, variance
            )
        odds = odds * TUNED.hidden_range_db if state.voters else aim_odds
        if aim_odds > 0.1:
            self.vote(level_dbm + loss_db / aim_odds, share * aim_odds / (aim_odds + 2))
        return odds / (1 + odds)

    def vote(self, metre_dbm: float, weight: float) -> None:
        state, votes = self.state, self.votes
        if not state.voters:
            state.lowest_dbm = metre_dbm - _VOTE_BINS // 2
        state.voters += weight
        place = metre_dbm - state.lowest_dbm
        first = int(place + 0.5) - _VOTE_REACH_DB
        for index in range(max(first, 0), min(first + 2 * _VOTE_REACH_DB + 1, _VOTE_BINS)):
            votes[index] += weight * normal_density(index - place, TUNED.vote_variance)
        state.metre_dbm = state.lowest_dbm + argmax(votes)

    def learn_yaw(self, beam: int) -> None:
        """Each yaw gains log(1 + odds) that the user's best beam points along its sightline.

        Only the cosine u is compared, against one that is uniform on [-1, 1].
        """
        state, log_odds, yaws = self.state, self.yaw_log_odds, self.yaws
        x_m, y_m, z_m, axis = (
            state.x_m,
            state.y_m,
            state.z_m,
            self.sightlines.axes[state.station, 0],
        )
        distance_m = max(math.sqrt(x_m * x_m + y_m * y_m + z_m * z_m), max(self.error_m, 1.0))
        along = np.float32((x_m * axis[0] + y_m * axis[1]) / distance_m)
        across = np.float32((y_m * axis[0] - x_m * axis[1]) / distance_m)
        wanted = np.float32(self.sightlines.directions[0, beam] - z_m * axis[2] / distance_m)
        variance = self.aim_variance + self.error_m * self.error_m / (distance_m * distance_m)
        peak, fading = np.float32(2 * normal_density(0.0, variance)), np.float32(-0.5 / variance)
        for yaw in range(len(log_odds)):
            miss = along * yaws[0, yaw] + across * yaws[1, yaw] - wanted
            gain = fast_log(np.float32(1) + peak * fast_exp(fading * miss * miss))
            log_odds[yaw] = np.float32(TUNED.record_kept) * log_odds[yaw] + gain
        best = argmax(log_odds)
        state.yaw = best if log_odds[best] > log_odds[0] + TUNED.told_yaw_log_odds else 0
