"""The site's prior: an empirical-Bayes forecast of a new user's best beam and level.

A past user is remembered by 8 outcomes drawn from its last posterior, so doubt stays doubt. Five
experts forecast the next user's outcome from them, and `experts` mixes the forecasts:

    line of sight   the beams that point at the user, at the level of free space
    neighbours      the nearest users' outcomes, by kernel regression (Nadaraya 1964, Watson 1964)
    station         all users' outcomes
    any beam        any best beam, at the neighbours' levels
    anything        any best beam, at the station's levels

With e the position error, a neighbour d metres away weighs (1 + d^2 / (4^2 + 3 e^2))^-1.7.
"""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import bulky_kernel, kernel
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.policies.contract import Problem, Turn
from beamcli.policies.pr_site.constants import TUNED
from beamcli.policies.pr_site.experts import (
    ANY_BEAM,
    ANYTHING,
    LINE_OF_SIGHT,
    NEIGHBOURS,
    STATION,
    ExpertMixture,
    add_forecast,
    add_outcome,
    add_wide_outcome,
    blurs,
    scale_forecast,
)
from beamcli.policies.pr_site.line_of_sight import LineOfSightModel

_OUTCOME = np.dtype([("beam", np.int32), ("level_dbm", np.float32), ("variance", np.float32)])


class SitePrior(NamedTuple):
    """position_weight: what a reported position is worth against an exact one.
    any_beam: (beams,), a blur that gives every hypothesis the same weight.
    outcomes: (slots of past users, draws).
    in_sight: (slots,), the chance that each of those users was in line of sight.
    station: the sum of all users' outcomes, as a forecast.

    In `state`, `mean_dbm` and `scatter` are Welford's sums of the levels of `users`, of whom
    `in_sight` were in line of sight. All of these fade, as `station` does. `has_sightline` tells
    whether geometry has a say about the present user.
    """

    squared_reach: float
    position_weight: float
    blurs: np.ndarray
    any_beam: np.ndarray
    outcomes: np.ndarray
    in_sight: np.ndarray
    station: np.ndarray
    line_of_sight: LineOfSightModel
    experts: ExpertMixture
    state: Scalars

    @staticmethod
    def new(problem: Problem, best_beams: np.ndarray, slots: int) -> "SitePrior":
        """`best_beams` are those of the table's hypotheses."""
        blurring, experts = blurs(problem.separation, best_beams), ExpertMixture.new(problem.arms)
        error_m = float(problem.position_error_m or 0)
        return SitePrior(
            squared_reach=TUNED.reach_m**2 + 3 * error_m**2,
            position_weight=1 / (1 + (error_m / TUNED.useless_error_m) ** 2),
            blurs=blurring,
            any_beam=constant(np.full(problem.arms, 1 / len(best_beams))),
            outcomes=np.zeros((slots, TUNED.draws), _OUTCOME),
            in_sight=np.zeros(slots),
            station=aligned(experts.prior),
            line_of_sight=LineOfSightModel.new(problem, blurring, len(best_beams)),
            experts=experts,
            state=scalars(users=0.0, in_sight=0.0, mean_dbm=0.0, scatter=0.0, has_sightline=False),
        )

    @bulky_kernel
    def forget(self, told_level_dbm: float) -> None:
        """`told_level_dbm` is every user's level if that is known, and otherwise NaN."""
        self.line_of_sight.forget()
        self.experts.forget()
        self.station.fill(np.float32(0))
        state = self.state
        state.users, state.in_sight, state.scatter = 0.0, 0.0, 0.0
        state.mean_dbm = TUNED.first_level_dbm if math.isnan(told_level_dbm) else told_level_dbm

    def forecast(
        self, turn: Turn, neighbours: np.ndarray, squared_distances: np.ndarray, pooled_share: float
    ) -> np.ndarray:
        """A new user's prior, from its neighbours' slots and each slot's squared distance.

        `pooled_share` is as in `ExpertMixture.mix`.
        """
        experts, line_of_sight, state = self.experts, self.line_of_sight, self.state
        forecasts, weights = experts.forecasts, experts.prior_weights
        users, mean_dbm = state.users, state.mean_dbm
        unsettled_db = TUNED.first_deviation_db / (1 + users)
        variance = state.scatter / max(users, 1.0) + unsettled_db * unsettled_db
        experts.clear()

        weights[NEIGHBOURS], in_sight, local_dbm, local_variance = self.forecast_by_neighbours(
            forecasts[NEIGHBOURS], neighbours, squared_distances, variance
        )

        state.has_sightline = len(turn.position_m) > 0 and line_of_sight.knows(turn.station)
        if state.has_sightline:
            line_of_sight.locate(turn.station, turn.position_m)
            line_of_sight.forecast(forecasts[LINE_OF_SIGHT], mean_dbm, variance)
            usual = TUNED.station_neighbours * (state.in_sight + 1) / (users + 2)
            weights[LINE_OF_SIGHT] = in_sight + self.position_weight * usual

        if users:
            add_forecast(forecasts[STATION], 1 / users, self.station)
            weights[STATION] = TUNED.station_weight * users / (users + TUNED.station_half_users)

        local_variance += TUNED.any_beam_deviation_db * TUNED.any_beam_deviation_db
        add_wide_outcome(forecasts[ANY_BEAM], self.any_beam, local_dbm, local_variance, mean_dbm)
        # A young station has yet to see whether its positions mean anything.
        weights[ANY_BEAM] = TUNED.any_beam_weight + TUNED.youth_weight / (users + TUNED.youth_users)
        weights[ANY_BEAM] += TUNED.any_beam_per_neighbour * weights[NEIGHBOURS]

        variance += TUNED.anything_deviation_db * TUNED.anything_deviation_db
        add_wide_outcome(forecasts[ANYTHING], self.any_beam, mean_dbm, variance, mean_dbm)
        weights[ANYTHING] = TUNED.anything_weight
        return experts.mix(pooled_share)

    def forecast_by_neighbours(
        self,
        into: np.ndarray,
        neighbours: np.ndarray,
        squared_distances: np.ndarray,
        station_variance: float,
    ) -> tuple[float, float, float, float]:
        """Fill `into` with their outcomes.

        Gives the prior weight of that forecast, the weight of the neighbours who were in line of
        sight, and the mean and the variance of the neighbours' levels.
        """
        mean_dbm, draws = self.state.mean_dbm, self.outcomes.shape[1]
        total = in_sight = first = 0.0
        second = TUNED.station_neighbours * station_variance
        for rank in range(len(neighbours)):
            slot = neighbours[rank]
            weight = (
                self.position_weight
                * (1 + squared_distances[slot] / self.squared_reach) ** -TUNED.fading
            )
            in_sight += weight * self.in_sight[slot]
            chance = weight * (1 - TUNED.left_to_geometry * self.in_sight[slot]) / draws
            for draw in range(draws):
                outcome = self.outcomes[slot, draw]
                _add_remembered(into, self.blurs, outcome, chance, mean_dbm)
                offset_db = outcome["level_dbm"] - mean_dbm
                total, first = total + chance, first + chance * offset_db
                second += chance * offset_db * offset_db
        if total:
            scale_forecast(into, 1 / total)
        count = TUNED.station_neighbours + total
        return total, in_sight, mean_dbm + first / count, (second - first * first / count) / count

    def learn(self, slot: int, draw: int, beam: int, level_dbm: float, variance: float) -> None:
        """Take in one of the present user's outcomes."""
        state, outcome, share = self.state, self.outcomes[slot, draw], 1 / TUNED.draws
        outcome["beam"], outcome["level_dbm"], outcome["variance"] = beam, level_dbm, variance
        self.experts.learn(beam, level_dbm, share)
        if draw == 0:
            self.in_sight[slot] = 0.0
        if state.has_sightline:
            self.in_sight[slot] += share * self.line_of_sight.learn(beam, level_dbm, share)
            if draw == TUNED.draws // 2:
                self.line_of_sight.learn_yaw(beam)
        innovation_db = level_dbm - state.mean_dbm
        state.users += share
        state.mean_dbm += share * innovation_db / state.users
        state.scatter += share * (innovation_db * (level_dbm - state.mean_dbm) + variance)
        _add_remembered(self.station, self.blurs, outcome, share, state.mean_dbm)

    def end_user(self, slot: int) -> bool:
        """After the user's last outcome. Tells whether the site seems to have changed."""
        state, kept = self.state, TUNED.station_kept
        scale_forecast(self.station, kept)
        state.users, state.scatter = kept * state.users, kept * state.scatter
        state.in_sight = kept * (state.in_sight + self.in_sight[slot])
        return self.experts.end_user()

    def free_space_dbm(self) -> float:
        """What the present user would get in line of sight; infinite if that is not known."""
        return self.line_of_sight.free_space_dbm() if self.state.has_sightline else math.inf


@kernel
def _add_remembered(
    forecast: np.ndarray, blurs: np.ndarray, outcome: Scalars, chance: float, divide_dbm: float
) -> None:
    """Add a past user's outcome to the layer on its side of `divide_dbm`."""
    level_dbm = np.float64(outcome["level_dbm"])
    layer, variance = 1 if level_dbm < divide_dbm else 0, outcome["variance"] + TUNED.blur_db**2
    add_outcome(forecast[layer], blurs[outcome["beam"]], chance, level_dbm, variance)
