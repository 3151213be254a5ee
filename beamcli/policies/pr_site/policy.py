"""pr-site: pr-bayes with a prior that the station learns from its users. The method is ours.

This is empirical Bayes (Robbins 1956, "An empirical Bayes approach to statistics"). One user's
way through it:

1. `begin_user`: the `SitePrior` forecasts the best beam and its level, and `link` starts there.
   Where near users are alike, it also takes in their `PooledReadings`.
2. `choose` is that of `link`, unless `ForcedExploration` names a beam. `update` gives a reading to
   the link's posterior, and keeps it for pooling.
3. `end_user`, when the next one comes: outcomes drawn from the link's posterior go back into the
   `SitePrior`. An outcome is a best beam and its level, which is what that beam pays.

docs/reference/pr-site.md has the whole rule.
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Interval

from beamcli.kernels.compiler import bulky_kernel
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, scalars
from beamcli.kernels.vector import argmax
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.inference.observation import gaussian_likelihood
from beamcli.policies.inference.positions import NearestUsers
from beamcli.policies.pr_bayes.policy import OptimismSetting, PrBayes
from beamcli.policies.pr_site.constants import TUNED
from beamcli.policies.pr_site.exploration import NO_BEAM, ForcedExploration
from beamcli.policies.pr_site.pooling import PooledReadings
from beamcli.policies.pr_site.site_prior import SitePrior


@declare(
    "ours",
    Needs.CODEBOOK_OR_PRIOR | Needs.MANY_USERS,
    abilities=Can.OBEY_MASK | Can.TAKE_ANY_READING,
)
class PrSite(NamedTuple):
    """Play `pr-bayes` from a prior that the station learns from its earlier users.

    `link` is the pr-bayes that serves the present user.
    A past user has one slot, which `past_users` deals out, in the arrays of all the later fields.
    In `state`, the present user has `begun` once it has its prior, has `read` once it has a
    reading, and is `considered` once forced exploration has had its chance.
    """

    link: PrBayes
    past_users: NearestUsers
    site_prior: SitePrior
    exploration: ForcedExploration
    pooled: PooledReadings
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        curiosity: Annotated[
            float, Interval(ge=0, le=1000), "Weight of a dB of deviation among the hypotheses."
        ] = 0.4,
        optimism: OptimismSetting = 0.025,
        scouting: Annotated[
            float, Interval(ge=0, le=1), "Share of users out of sight who try one random beam."
        ] = 0.15,
        memory: Annotated[int, Interval(ge=1, le=2**20), "Users whose places are kept."] = 4096,
    ) -> "PrSite":
        link = PrBayes.new(problem, optimism, curiosity, TUNED.residual_db, TUNED.patience)
        return PrSite(
            link,
            NearestUsers.new(memory, TUNED.neighbours),
            SitePrior.new(problem, link.posterior.best_beams, memory),
            ForcedExploration.new(problem, scouting, memory),
            PooledReadings.new(problem, memory),
            scalars(begun=False, read=False, considered=False, restarts=0),
        )

    def reset(self, random: Stream) -> None:
        self.forget()
        self.state.read = False
        self.next_user(random)

    def forget(self) -> None:
        self.past_users.clear()
        self.pooled.forget()
        self.site_prior.forget(self.link.told_level_dbm)

    @bulky_kernel
    def next_user(self, random: Stream) -> None:
        state = self.state
        if state.read:
            self.end_user(random)
        self.link.reset(random)
        self.exploration.reset()
        state.begun = state.read = state.considered = False

    @bulky_kernel
    def begin_user(self, turn: Turn) -> None:
        """Give `link` its prior. This waits for the first turn, which has the user's position."""
        past_users, pooled, link = self.past_users, self.pooled, self.link
        neighbours = past_users.meet(turn.position_m)
        if len(turn.position_m) == 0:
            neighbours = neighbours[:0]
        squared_distances = past_users.squared_distances
        pooled_share = pooled.begin_user(past_users.next_slot(), neighbours, squared_distances)
        link.assume(self.site_prior.forecast(turn, neighbours, squared_distances, pooled_share))
        for beam in range(len(turn.available)):
            mean_dbm, variance = pooled.reading(beam)
            if variance < np.inf:
                link.posterior.add(beam, gaussian_likelihood(mean_dbm, variance))
        link.posterior.summarise()
        self.state.begun = True

    def choose(self, turn: Turn) -> int:
        link, exploration, state = self.link, self.exploration, self.state
        if not state.begun:
            self.begin_user(turn)
        if turn.step == TUNED.forced_step and not state.considered:
            state.considered = True
            means_dbm = link.posterior.means_dbm[: len(turn.available)]
            best, past_users = argmax(means_dbm), self.past_users
            # No beam can do much better than a line of sight.
            if means_dbm[best] < self.site_prior.free_space_dbm() - TUNED.near_free_space_db:
                users = past_users.state.users
                exploration.consider(turn, past_users.neighbours(), users, best, means_dbm[best])
        forced = exploration.beam(turn)
        return link.choose(turn) if forced == NO_BEAM else forced

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if not self.state.begun:
            self.begin_user(turn)
        self.link.update(turn, arm, reading_dbm)
        self.exploration.update(arm, reading_dbm, turn.detected)
        if turn.detected:
            self.pooled.add(arm, reading_dbm, self.link.observation.variance(reading_dbm))
        self.state.read = True

    def end_user(self, random: Stream) -> None:
        """Draw outcomes at even quantiles of the posterior, and learn from them."""
        link, site_prior, posterior = self.link, self.site_prior, self.link.posterior
        link.end_hold()
        posterior.summarise()
        slot, offset = self.past_users.admit(), random.uniform()
        for draw in range(TUNED.draws):
            beam, level_dbm, variance = posterior.outcome_at((draw + offset) / TUNED.draws)
            site_prior.learn(slot, draw, beam, level_dbm, variance)
        self.exploration.end_user(slot, link.recommend())
        if site_prior.end_user(slot):
            self.forget()
            self.state.restarts += 1

    def recommend(self) -> int:
        return self.link.recommend()

    def beam_scores(self) -> np.ndarray:
        return self.link.beam_scores()

    def chance_within_1db(self) -> float:
        return self.link.chance_within_1db()

    def fitted_dbm(self) -> np.ndarray:
        return self.link.fitted_dbm()
