"""What geometry says of a user who is in sight of the station."""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import argmax
from beamcli.policies.contract import Problem
from beamcli.policies.inference.sightlines import Sightlines
from beamcli.policies.pr_site.forecast import add_outcome, bell
from beamcli.policies.pr_site.yaw import YawEstimator

_SPOTS = 32
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_LEVEL_VARIANCE = 2.2**2
_FIRST_VARIANCE = 200.0
_REACHED_DB = 6.0
# The votes cover this many dB about the first.
_VOTE_BINS = 256
_VOTE_REACH_DB = 8
_VOTE_VARIANCE = 6.0
# A user out of sight is taken to have any best beam, and any level in a range this wide.
_HIDDEN_RANGE_DB = 40.0


class LineOfSightModel(NamedTuple):
    """The user stands on one of 32 spots about the reported position. In sight, its best beam
    points at that spot, and its level is `state.metre_dbm` - 20 log10 distance.

    That level at one metre is learned by a vote among the users whose best beam did point at
    them. A mode is used since echoes and side lobes would drag a mean down.

    offsets_m: (spots, 2), a spiral whose density is that of the position's error.
    blurs: as in `forecast.blurs`, and `hypotheses` the size of the table.
    beams, losses_db: (spots,), of the present user.
    votes: per dB, upwards from `state.lowest_dbm`.
    """

    error_m: float
    hypotheses: int
    lines: Sightlines
    yaw: YawEstimator
    offsets_m: np.ndarray
    blurs: np.ndarray
    beams: np.ndarray
    losses_db: np.ndarray
    votes: np.ndarray
    state: Scalars

    @staticmethod
    def new(problem: Problem, blurs: np.ndarray, hypotheses: int) -> "LineOfSightModel":
        error_m, spots = float(problem.position_error_m or 0), np.arange(_SPOTS)
        radii_m = error_m * np.sqrt(-2 * np.log1p(-(spots + 0.5) / _SPOTS))
        turns = np.column_stack([np.cos(spots * _GOLDEN_ANGLE), np.sin(spots * _GOLDEN_ANGLE)])
        return LineOfSightModel(
            error_m,
            hypotheses,
            Sightlines.new(problem),
            YawEstimator.new(problem),
            constant(radii_m[:, None] * turns, float),
            blurs,
            np.zeros(_SPOTS, np.int64),
            np.zeros(_SPOTS),
            aligned(np.zeros(_VOTE_BINS)),
            scalars(voters=0.0, lowest_dbm=0.0, metre_dbm=0.0, users=0, height_m=0.0, scatter=0.0),
        )

    def forget(self) -> None:
        self.yaw.forget()
        self.votes.fill(0)
        self.state.voters, self.state.users, self.state.height_m, self.state.scatter = (
            0.0,
            0,
            0.0,
            0.0,
        )

    def look(self, station: int, position_m: np.ndarray) -> None:
        x_m, y_m = self.yaw.corrected(self.lines, station, position_m)
        height_m = self.likely_height_m(position_m[2])
        for spot in range(_SPOTS):
            spot_m = x_m + self.offsets_m[spot, 0], y_m + self.offsets_m[spot, 1], height_m
            self.beams[spot], distance_m = self.lines.aim(station, spot_m)
            self.losses_db[spot] = 20 * math.log10(distance_m)

    def likely_height_m(self, reported_m: float) -> float:
        """Heights count as differing only as far as they scatter by more than their error."""
        state, surprise_m = self.state, reported_m - self.state.height_m
        state.users += 1
        state.height_m += surprise_m / state.users
        state.scatter += surprise_m * (reported_m - state.height_m)
        from_error = self.error_m**2 * state.users
        real_share = 1 - from_error / state.scatter if state.scatter > from_error else 0.0
        return state.height_m + real_share * (reported_m - state.height_m)

    def variance(self) -> float:
        return _LEVEL_VARIANCE + _FIRST_VARIANCE / (1 + self.state.voters) ** 1.5

    def is_reached_by(self, level_dbm: np.float32) -> bool:
        """Whether the present user would get little more than this if it were in sight."""
        sighted_dbm = self.state.metre_dbm - self.losses_db.mean()
        return self.state.voters > 0 and level_dbm > sighted_dbm - _REACHED_DB

    def forecast(self, into: np.ndarray, mean_dbm: float, vague_variance: float) -> None:
        """Add a chance of 1. `mean_dbm` divides the layers, and is the level until a first vote."""
        variance = self.variance() if self.state.voters else vague_variance
        for spot in range(_SPOTS):
            level_dbm = (
                self.state.metre_dbm - self.losses_db[spot] if self.state.voters else mean_dbm
            )
            layer, blur = into[int(level_dbm < mean_dbm)], self.blurs[self.beams[spot]]
            add_outcome(layer, blur, 1 / _SPOTS, level_dbm, variance)

    def learn(self, beam: int, level_dbm: float, weight: float) -> float:
        """Count an outcome of the present user, and give the chance that it was in sight."""
        state, variance = self.state, self.variance()
        aim_odds = odds = loss_db = 0.0
        for spot in range(_SPOTS):
            fit = self.blurs[self.beams[spot], beam] * self.hypotheses / _SPOTS
            aim_odds += fit
            loss_db += fit * self.losses_db[spot]
            odds += fit * bell(level_dbm + self.losses_db[spot] - state.metre_dbm, variance)
        odds = odds * _HIDDEN_RANGE_DB if state.voters else aim_odds
        if aim_odds > 0.1:
            self.vote(level_dbm + loss_db / aim_odds, weight * aim_odds / (aim_odds + 2))
        return odds / (1 + odds)

    def vote(self, metre_dbm: float, weight: float) -> None:
        state = self.state
        if not state.voters:
            state.lowest_dbm = metre_dbm - _VOTE_BINS // 2
        state.voters += weight
        place = metre_dbm - state.lowest_dbm
        first, last = round(place) - _VOTE_REACH_DB, round(place) + _VOTE_REACH_DB
        for index in range(max(first, 0), min(last + 1, _VOTE_BINS)):
            self.votes[index] += weight * bell(index - place, _VOTE_VARIANCE)
        state.metre_dbm = state.lowest_dbm + argmax(self.votes)
