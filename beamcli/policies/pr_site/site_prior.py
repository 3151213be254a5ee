"""The site's prior: an empirical-Bayes forecast of a new user's best beam and level.

The station remembers a past user by a few outcomes drawn from that user's last posterior, so it
keeps the user's doubt too. Four experts forecast the next user's outcome, and `mixture` joins them:

    line of sight   the beams that point at the user, at the level of free space
    neighbours      the nearest users' outcomes, by kernel regression (Nadaraya 1964, Watson 1964)
    strong users    all past outcomes whose level was over the station's mean
    weak users      all the other past outcomes

A neighbour's weight is its `nearness`. The first expert gets that weight times the chance that the
neighbour was in line of sight, and the neighbour's own outcomes get the rest.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import bulky_kernel
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import add_scaled
from beamcli.policies.contract import Problem, Turn
from beamcli.policies.inference.correlations import gaussian_kernel
from beamcli.policies.inference.resampling import systematic_sample
from beamcli.policies.pr_bayes.posterior import Posterior
from beamcli.policies.pr_site.constants import Constants
from beamcli.policies.pr_site.line_of_sight import LineOfSightModel
from beamcli.policies.pr_site.mixture import (
    EXPERTS,
    LINE_OF_SIGHT,
    NEIGHBOURS,
    STRONG_USERS,
    WEAK_USERS,
    ExpertMixture,
    add_outcome,
)
from beamcli.policies.pr_site.pooling import nearness

_OUTCOME = np.dtype([("beam", np.int32), ("level_dbm", float), ("variance", float)])
# A new station has this fraction of a user, so that its forecasts are never empty.
_FIRST_USER = 1e-3


class SitePrior(NamedTuple):
    """What the station remembers of its users' outcomes.

    spreads: (beams + 1, beams). Row a spreads a weight of 1 over the hypotheses whose best beam is
        near a, and the last row spreads it over all hypotheses.
    outcomes: (slots of past users, draws), draws of each user's best beam and level.
    drawn: (draws,), working space for the hypotheses that are drawn.
    in_sight: (slots,), the chance that each of those users was in line of sight.
    forecasts: (experts, 3, beams), each expert's weight and weighted moments of the level for each
        best beam (see `add_outcome`). Those of strong and weak users are sums over all past users.
    state: `mean_dbm` and `scatter` are Welford's sums of the levels of `users` users, of whom
        `strong_users` were over the mean. All these sums fade over as many users as there are
        slots.
    """

    constants: Constants
    error_m: float
    spreads: np.ndarray
    outcomes: np.ndarray
    drawn: np.ndarray
    in_sight: np.ndarray
    forecasts: np.ndarray
    line_of_sight: LineOfSightModel
    mixture: ExpertMixture
    state: Scalars

    @staticmethod
    def new(
        problem: Problem, posterior: Posterior, slots: int, constants: Constants
    ) -> "SitePrior":
        counts = np.bincount(posterior.best_beams, minlength=problem.arms)
        bumps = gaussian_kernel(problem.separation, constants.blur_widths)
        near = bumps / np.maximum(bumps @ counts, 1)[:, None]
        even, draws = np.full(problem.arms, 1 / counts.sum()), round(constants.draws)
        # One more draw falls outside the first n with the chance 1 / (n + 1).
        spreads = near + (even - near) / (draws + 1)
        return SitePrior(
            constants=constants,
            error_m=float(problem.position_error_m or 0),
            spreads=constant(np.vstack([spreads, even])),
            outcomes=np.zeros((slots, draws), _OUTCOME),
            drawn=np.zeros(draws, np.uint32),
            in_sight=np.zeros(slots),
            forecasts=aligned(np.zeros((EXPERTS, 3, problem.arms))),
            line_of_sight=LineOfSightModel.new(problem, constants),
            mixture=ExpertMixture.new(posterior, problem.arms, constants),
            state=scalars(users=0.0, strong_users=0.0, mean_dbm=0.0, scatter=0.0),
        )

    @bulky_kernel
    def forget(self) -> None:
        self.line_of_sight.forget()
        self.mixture.forget()
        self.forecasts.fill(np.float32(0))
        state = self.state
        state.users, state.strong_users, state.scatter = _FIRST_USER, _FIRST_USER / 2, 0.0
        state.mean_dbm = self.constants.first_level_dbm
        for expert in range(STRONG_USERS, EXPERTS):
            add_outcome(self.forecasts[expert], self.spreads[-1], _FIRST_USER, state.mean_dbm, 0.0)

    def forecast(
        self, turn: Turn, neighbours: np.ndarray, squared_distances: np.ndarray, pooled_share: float
    ) -> None:
        """Give `mixture` the forecasts for a new user, from the slots of its neighbours.

        Where the neighbours' readings are pooled, past outcomes would say the same again and could
        confirm themselves. The share `pooled_share` of them is therefore spread over all beams.
        """
        constants, state, forecasts = self.constants, self.state, self.forecasts
        forecasts[LINE_OF_SIGHT].fill(np.float32(0))
        forecasts[NEIGHBOURS].fill(np.float32(0))
        sight_weight, neighbour_weight = constants.general_weight, 0.0
        for rank in range(len(neighbours)):
            slot = neighbours[rank]
            weight = nearness(squared_distances[slot], constants.reach_m, self.error_m)
            sight_weight += weight * self.in_sight[slot]
            weight *= 1 - self.in_sight[slot]
            neighbour_weight += weight
            for draw in range(len(self.drawn)):
                outcome = self.outcomes[slot, draw]
                spread, level_dbm = self.spreads[outcome["beam"]], outcome["level_dbm"]
                add_outcome(forecasts[NEIGHBOURS], spread, weight, level_dbm, outcome["variance"])

        station_variance = state.scatter / max(state.users, 1.0)
        if self.line_of_sight.locate(turn):
            level_dbm, variance = self.line_of_sight.level(state.mean_dbm, station_variance)
            add_outcome(forecasts[LINE_OF_SIGHT], self.line_of_sight.aim, 1.0, level_dbm, variance)
        else:
            sight_weight = 0.0

        unsettled_db = constants.first_deviation_db / (1 + state.users)
        added = constants.blur_db * constants.blur_db + unsettled_db * unsettled_db
        strong_weight = constants.general_weight * state.strong_users / state.users
        weak_weight = constants.general_weight - strong_weight
        mixture = self.mixture
        mixture.take(LINE_OF_SIGHT, forecasts[LINE_OF_SIGHT], sight_weight, added, 0.0)
        mixture.take(NEIGHBOURS, forecasts[NEIGHBOURS], neighbour_weight, added, pooled_share)
        mixture.take(STRONG_USERS, forecasts[STRONG_USERS], strong_weight, added, pooled_share)
        mixture.take(WEAK_USERS, forecasts[WEAK_USERS], weak_weight, added, pooled_share)

    def learn(self, slot: int, posterior: Posterior, uniform: float) -> bool:
        """Remember the present user in `slot`, and say whether the site seems to have changed.

        Its outcomes are drawn from the posterior by systematic sampling, at the offset `uniform`.
        """
        state, sample, draws = self.state, posterior.sample, len(self.drawn)
        kept = 1 - 1 / len(self.outcomes)
        state.users, state.strong_users = kept * state.users, kept * state.strong_users
        state.scatter *= kept
        for expert in range(STRONG_USERS, EXPERTS):
            for moment in range(3):
                add_scaled(self.forecasts[expert, moment], kept - 1, self.forecasts[expert, moment])

        systematic_sample(sample.weights[: sample.state.count], uniform, self.drawn)
        self.in_sight[slot] = 0.0
        for draw in range(draws):
            place = self.drawn[draw]
            outcome, member = self.outcomes[slot, draw], sample.members[place]
            beam = outcome["beam"] = posterior.best_beams[member]
            level_dbm = outcome["level_dbm"] = np.float64(sample.expected_by(place)[beam])
            variance = outcome["variance"] = np.float64(posterior.level_variances[member])
            self.in_sight[slot] += self.mixture.learn(beam, level_dbm, 1 / draws) / draws
            self.add_to_station(beam, level_dbm, variance, 1 / draws)
            if draw == draws // 2:
                self.line_of_sight.learn(beam, level_dbm, kept)
        return self.mixture.end_user(kept)

    def add_to_station(self, beam: int, level_dbm: float, variance: float, share: float) -> None:
        """Add an outcome, with the weight `share`, to the forecast of the strong or weak users.

        While the station has seen few users, most of that weight is spread over all beams.
        """
        state, start = self.state, self.constants.starting_users
        error_db, doubt = level_dbm - state.mean_dbm, start / (start + state.users)
        forecast = self.forecasts[STRONG_USERS if error_db > 0 else WEAK_USERS]
        add_outcome(forecast, self.spreads[beam], share * (1 - doubt), level_dbm, variance)
        add_outcome(forecast, self.spreads[-1], share * doubt, level_dbm, variance)
        state.users += share
        state.strong_users += share if error_db > 0 else 0.0
        state.mean_dbm += share * error_db / state.users
        state.scatter += share * (error_db * (level_dbm - state.mean_dbm) + variance)
