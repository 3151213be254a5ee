"""pr-site: pr-bayes with a prior that the station learns from its users. The method is ours.

This is empirical Bayes (Robbins 1956, "An empirical Bayes approach to statistics"). A user's
outcome is its best beam and its level, which is the true RSRP of that beam. For each user:

1. `see_position`: the `SitePrior` forecasts the outcome, and that forecast becomes the prior of a
   pr-bayes. Where near users have much the same RSRP, it also takes in their `PooledReadings`.
2. That pr-bayes chooses the beams and learns from the readings, which are also kept for pooling.
3. `next_user`: outcomes are drawn from its posterior, and the `SitePrior` remembers them.

docs/reference/pr-site.md has the whole rule.
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Interval

from beamcli.kernels.compiler import bulky_kernel
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, scalars
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.inference.observation import gaussian_likelihood
from beamcli.policies.inference.positions import NearestUsers
from beamcli.policies.pr_bayes.policy import ABILITIES, OptimismSetting, PrBayes
from beamcli.policies.pr_site import constants
from beamcli.policies.pr_site.pooling import PooledReadings
from beamcli.policies.pr_site.site_prior import SitePrior


@declare("ours", Needs.CODEBOOK_OR_PRIOR | Needs.MANY_USERS, abilities=ABILITIES)
class PrSite(NamedTuple):
    """Run `pr-bayes` from a prior that the station learns from its earlier users.

    link: the pr-bayes that serves the present user.
    past_users: the past users' positions. Each has an index, its slot, in the arrays of
        `site_prior` and `pooled`.
    state: whether the present user `has_prior` yet, and whether it `has_reading`.
    """

    link: PrBayes
    past_users: NearestUsers
    site_prior: SitePrior
    pooled: PooledReadings
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        curiosity: Annotated[
            float,
            Interval(ge=0, le=1000),
            "The bonus for a beam whose RSRP is uncertain, in dB per dB of standard deviation.",
        ] = 0.48,
        optimism: OptimismSetting = 0.03,
        memory: Annotated[
            int, Interval(ge=1, le=2**16), "The number of past users that the station remembers."
        ] = 4096,
    ) -> "PrSite":
        fitted = constants.FITTED
        link = PrBayes.build(problem, optimism=optimism, residual_db=fitted.blur_db)
        return PrSite(
            link._replace(deviation_weight=float(curiosity)),
            NearestUsers.new(memory, round(fitted.neighbours)),
            SitePrior.new(problem, link.posterior, memory, fitted),
            PooledReadings.new(problem, memory, fitted),
            scalars(has_prior=False, has_reading=False),
        )

    def reset(self, random: Stream) -> None:
        self.forget()
        self.state.has_reading = False
        self.next_user(random)

    def forget(self) -> None:
        self.past_users.clear()
        self.pooled.forget()
        self.site_prior.forget()

    @bulky_kernel
    def next_user(self, random: Stream) -> None:
        link = self.link
        if self.state.has_reading:
            link.end_hold()
            link.posterior.summarise()
            if self.site_prior.learn(self.past_users.admit(), link.posterior, random.uniform()):
                self.forget()
        link.reset(random)
        self.state.has_prior = self.state.has_reading = False

    def see_position(self, turn: Turn) -> None:
        """Set the present user's prior, once.

        `choose` and `update` call this too, as a live user may never report a position.
        """
        if not self.state.has_prior:
            self.begin_user(turn)

    @bulky_kernel
    def begin_user(self, turn: Turn) -> None:
        past_users, pooled, link = self.past_users, self.pooled, self.link
        neighbours = past_users.meet(turn.position_m)
        squared_distances = past_users.squared_distances
        if len(turn.position_m) == 0:
            neighbours = neighbours[:0]
        pooled_share = pooled.begin_user(past_users.next_slot(), neighbours, squared_distances)
        self.site_prior.forecast(turn, neighbours, squared_distances, pooled_share)
        self.site_prior.mixture.give_to(link.posterior)
        link.state.has_level, link.state.restart_dbm = True, np.inf
        for beam in range(len(turn.available)):
            mean_dbm, variance = pooled.reading(beam)
            if variance < np.inf:
                link.posterior.add(beam, gaussian_likelihood(mean_dbm, variance))
        self.state.has_prior = True

    def choose(self, turn: Turn) -> int:
        self.see_position(turn)
        return self.link.choose(turn)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.see_position(turn)
        self.link.update(turn, arm, reading_dbm)
        if turn.detected:
            self.pooled.add(arm, reading_dbm, self.link.observation.variance(reading_dbm))
        self.state.has_reading = True

    def recommend(self) -> int:
        return self.link.recommend()

    def beam_scores(self) -> np.ndarray:
        return self.link.beam_scores()

    def chance_within_1db(self) -> float:
        return self.link.chance_within_1db()

    def fitted_dbm(self) -> np.ndarray:
        return self.link.fitted_dbm()
