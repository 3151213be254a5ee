"""What a station remembers of its users, and the forecast that it makes of the next."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import bulky_kernel
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.policies.contract import Problem, Turn
from beamcli.policies.inference.nearest_users import NearestUsers
from beamcli.policies.pr_site.experts import (
    ANY_BEAM,
    ANYTHING,
    NEIGHBOURS,
    SIGHT,
    STATION,
    ExpertMixture,
)
from beamcli.policies.pr_site.forecast import add_forecast, add_outcome, add_vague, blurs
from beamcli.policies.pr_site.line_of_sight import LineOfSightModel

DRAWS = 8

_BLUR_WIDTHS = 0.15
_BLUR_VARIANCE = 2.0**2
_NEIGHBOURS = 24
_REACH_M = 4.0
_FADING = 1.7
# A position that is this far off is worth half of an exact one.
_USELESS_ERROR_M = 50.0
_LEFT_TO_SIGHT = 0.6
_KEPT_PER_USER = 0.999
# The station's own figures count as this many neighbours.
_STATION_WEIGHT = 0.4
_STATION_CLAIM, _ANY_BEAM_CLAIM, _ANYTHING_CLAIM = 0.1, 0.07, 0.02
_ANY_BEAM_CLAIM_PER_NEIGHBOUR = 0.05
_ANY_BEAM_VARIANCE, _ANYTHING_VARIANCE = 4.0**2, 15.0**2
_FIRST_LEVEL_DBM, _FIRST_VARIANCE = -60.0, 40.0**2


class SitePrior(NamedTuple):
    """A user is remembered by 8 outcomes drawn from its last posterior, so doubt stays doubt.

    beams, levels_dbm, variances: (slots of `visitors`, draws), those outcomes.
    in_sight: (slots,), the chance that the user was in sight of the station.
    station: the sum of all users' outcomes as a forecast. It fades, as do the sums in `state`.
    evenly: (beams,), a blur that gives every hypothesis the same weight.
    """

    reach_square: float
    position_worth: float
    blurs: np.ndarray
    evenly: np.ndarray
    nearest_users: NearestUsers
    beams: np.ndarray
    levels_dbm: np.ndarray
    variances: np.ndarray
    in_sight: np.ndarray
    station: np.ndarray
    line_of_sight: LineOfSightModel
    experts: ExpertMixture
    state: Scalars

    @staticmethod
    def new(problem: Problem, best_beams: np.ndarray, slots: int) -> "SitePrior":
        """`best_beams` are those of the table's hypotheses."""
        blurring, experts = (
            blurs(problem.separation, best_beams, _BLUR_WIDTHS),
            ExpertMixture.new(problem.arms),
        )
        error_m = float(problem.position_error_m or 0)
        return SitePrior(
            reach_square=_REACH_M**2 + 3 * error_m**2,
            position_worth=1 / (1 + (error_m / _USELESS_ERROR_M) ** 2),
            blurs=blurring,
            evenly=constant(np.full(problem.arms, 1 / len(best_beams))),
            nearest_users=NearestUsers.new(slots, _NEIGHBOURS),
            beams=np.zeros((slots, DRAWS), np.int32),
            levels_dbm=np.zeros((slots, DRAWS), np.float32),
            variances=np.zeros((slots, DRAWS), np.float32),
            in_sight=np.zeros(slots),
            station=aligned(experts.mixed),
            line_of_sight=LineOfSightModel.new(problem, blurring, len(best_beams)),
            experts=experts,
            state=scalars(
                users=0.0, in_sight=0.0, mean_dbm=0.0, scatter=0.0, has_sightline=False, restarts=0
            ),
        )

    @bulky_kernel
    def forget(self) -> None:
        self.nearest_users.clear()
        self.line_of_sight.forget()
        self.experts.forget()
        self.station.fill(0)
        state = self.state
        state.users, state.in_sight, state.mean_dbm, state.scatter = 0.0, 0.0, _FIRST_LEVEL_DBM, 0.0

    def level_variance(self) -> float:
        """Of the station's users, and more while they are few."""
        return (
            self.state.scatter / max(self.state.users, 1)
            + _FIRST_VARIANCE / (1 + self.state.users) ** 2
        )

    def forecast(self, turn: Turn) -> np.ndarray:
        experts, state, variance = self.experts, self.state, self.level_variance()
        experts.clear()
        sighted, local_dbm, local_variance = self.ask_neighbours(turn.position_m)
        state.has_sightline = (
            len(turn.position_m) > 0 and self.line_of_sight.lines.known[turn.station]
        )
        if state.has_sightline:
            self.line_of_sight.look(turn.station, turn.position_m)
            self.line_of_sight.forecast(experts.forecasts[SIGHT], state.mean_dbm, variance)
            usual_share = (state.in_sight + 1) / (state.users + 2)
            experts.claims[SIGHT] = sighted + self.position_worth * _STATION_WEIGHT * usual_share

        if state.users:
            add_forecast(experts.forecasts[STATION], 1 / state.users, self.station)
            experts.claims[STATION] = _STATION_CLAIM * state.users / (state.users + 10)

        local_variance += _ANY_BEAM_VARIANCE
        add_vague(
            experts.forecasts[ANY_BEAM], self.evenly, local_dbm, local_variance, state.mean_dbm
        )
        claim = _ANY_BEAM_CLAIM_PER_NEIGHBOUR * experts.claims[NEIGHBOURS]
        # A young station has yet to see whether its positions mean anything.
        experts.claims[ANY_BEAM] = _ANY_BEAM_CLAIM + claim + 2 / (state.users + 5)

        variance += _ANYTHING_VARIANCE
        add_vague(
            experts.forecasts[ANYTHING], self.evenly, state.mean_dbm, variance, state.mean_dbm
        )
        experts.claims[ANYTHING] = _ANYTHING_CLAIM
        experts.mix()
        return experts.mixed

    def ask_neighbours(self, position_m: np.ndarray) -> tuple[float, float, float]:
        """Fill their forecast. Gives their weight in sight, and their levels' mean and variance."""
        experts, mean_dbm = self.experts, self.state.mean_dbm
        sighted = first = 0.0
        second = _STATION_WEIGHT * self.level_variance()
        for slot in self.nearest_users.meet(position_m)[: _NEIGHBOURS if len(position_m) else 0]:
            remoteness = 1 + self.nearest_users.squares[slot] / self.reach_square
            weight = self.position_worth * remoteness**-_FADING
            sighted += weight * self.in_sight[slot]
            # Geometry knows better than a neighbour where a user in sight is.
            chance = weight * (1 - _LEFT_TO_SIGHT * self.in_sight[slot]) / DRAWS
            for draw in range(DRAWS):
                self.add_draw(experts.forecasts[NEIGHBOURS], slot, draw, chance)
                experts.claims[NEIGHBOURS] += chance
                first += chance * (self.levels_dbm[slot, draw] - mean_dbm)
                second += chance * (self.levels_dbm[slot, draw] - mean_dbm) ** 2
        experts.masses[NEIGHBOURS] = experts.claims[NEIGHBOURS] or 1.0
        total = _STATION_WEIGHT + experts.claims[NEIGHBOURS]
        return sighted, mean_dbm + first / total, second / total - (first / total) ** 2

    def add_draw(self, forecast: np.ndarray, slot: int, draw: int, chance: float) -> None:
        level_dbm, blur = float(self.levels_dbm[slot, draw]), self.blurs[self.beams[slot, draw]]
        variance = self.variances[slot, draw] + _BLUR_VARIANCE
        add_outcome(
            forecast[int(level_dbm < self.state.mean_dbm)], blur, chance, level_dbm, variance
        )

    def learn(self, slot: int) -> None:
        """Take in the present user, whose outcomes the owner has put in that slot."""
        state, self.in_sight[slot] = self.state, 0.0
        add_forecast(self.station, _KEPT_PER_USER - 1, self.station)
        state.users *= _KEPT_PER_USER
        state.scatter *= _KEPT_PER_USER
        for draw in range(DRAWS):
            beam, level_dbm = self.beams[slot, draw], float(self.levels_dbm[slot, draw])
            self.experts.moment_match(beam, level_dbm, 1 / DRAWS)
            if state.has_sightline:
                self.in_sight[slot] += self.line_of_sight.learn(beam, level_dbm, 1 / DRAWS) / DRAWS
            surprise_db = level_dbm - state.mean_dbm
            state.users += 1 / DRAWS
            state.mean_dbm += surprise_db / (DRAWS * state.users)
            state.scatter += (
                surprise_db * (level_dbm - state.mean_dbm) + self.variances[slot, draw]
            ) / DRAWS
            self.add_draw(self.station, slot, draw, 1 / DRAWS)
        state.in_sight = _KEPT_PER_USER * state.in_sight + self.in_sight[slot]
        if state.has_sightline:
            self.line_of_sight.yaw.learn(self.line_of_sight.lines, self.beams[slot, DRAWS // 2])
        if self.experts.settle():
            self.forget()
            state.restarts += 1
