"""pr-bayes with a prior that the station learns, as in docs/reference/pr-site.md."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Interval

from beamcli.kernels.compiler import bulky_kernel
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, scalars
from beamcli.kernels.vector import largest
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.pr_bayes.policy import PrBayes
from beamcli.policies.pr_bayes.sample import GROUPS
from beamcli.policies.pr_site.curiosity import UncertaintyBonus
from beamcli.policies.pr_site.exploration import ERRAND_STEP, ForcedExploration
from beamcli.policies.pr_site.forecast import LAYERS, LEAST_VARIANCE
from beamcli.policies.pr_site.site_prior import DRAWS, SitePrior

_RESIDUAL_DB = 2.0
_PATIENCE = 0.15


@declare(
    "ours",
    Needs.CODEBOOK_OR_PRIOR | Needs.MANY_USERS,
    abilities=Can.OBEY_MASK | Can.TAKE_ANY_READING,
)
class PrSite(NamedTuple):
    """Play `pr-bayes` from a prior that the station learns from its earlier users.

    `experience` forecasts each user's best beam and level, and `link` starts from that forecast.
    When the user leaves, the link's posterior goes back into the experience.
    """

    link: PrBayes
    site_prior: SitePrior
    exploration: ForcedExploration
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        curiosity: Annotated[
            float, Interval(ge=0, le=1000), "Worth of a dB of disagreement about a beam."
        ] = 0.4,
        optimism: Annotated[
            float, Interval(ge=0, le=1000), "Worth of a squared dB of upside, per step left."
        ] = 0.04,
        scouting: Annotated[
            float, Interval(ge=0, le=1), "Share of users out of sight who try one random beam."
        ] = 0.15,
        memory: Annotated[int, Interval(ge=1, le=2**20), "Users whose places are kept."] = 4096,
    ) -> "PrSite":
        # With an optimism of 1, the worth that the link passes on is the steps left.
        link = PrBayes.build(problem, optimism=1, residual_db=_RESIDUAL_DB, patience=_PATIENCE)
        rule = UncertaintyBonus.around(link.acquisition, optimism, curiosity)
        return PrSite(
            link._replace(acquisition=rule),  # type: ignore[arg-type]
            SitePrior.new(problem, link.posterior.best_beams, memory),
            ForcedExploration.new(problem, scouting, memory),
            scalars(met=False, read=False, asked=False),
        )

    def reset(self, random: Stream) -> None:
        self.site_prior.forget()
        self.state.read = False
        self.next_user(random)

    @bulky_kernel
    def next_user(self, random: Stream) -> None:
        if self.state.read:
            self.remember(random)
        self.link.reset(random)
        self.state.met = self.state.read = self.state.asked = False
        self.exploration.reset()

    def choose(self, turn: Turn) -> int:
        if not self.state.met:
            self.meet(turn)
        if turn.step == ERRAND_STEP and not self.state.asked:
            self.state.asked = True
            self.consider_errand(turn)
        if self.exploration.state.under_way and turn.available[self.exploration.state.beam]:
            return self.exploration.state.beam
        return self.link.choose(turn)

    def consider_errand(self, turn: Turn) -> None:
        """No beam can do much better than a line of sight, so such a user is not sent."""
        site_prior, nearest_users = self.site_prior, self.site_prior.nearest_users
        means_dbm = self.link.posterior.means_dbm[: len(turn.available)]
        if not (
            site_prior.state.has_sightline
            and site_prior.line_of_sight.is_reached_by(largest(means_dbm))
        ):
            self.exploration.send(
                turn, nearest_users.neighbours(), nearest_users.state.users, means_dbm
            )

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if not self.state.met:
            self.meet(turn)
        self.link.update(turn, arm, reading_dbm)
        self.exploration.hear(turn, arm, reading_dbm)
        self.state.read = True

    @bulky_kernel
    def meet(self, turn: Turn) -> None:
        """Give each hypothesis the prior and the level that its layer has for its best beam."""
        forecast, posterior = self.site_prior.forecast(turn), self.link.posterior
        bank, count = posterior.bank, len(posterior.best_beams)
        for index in range(count):
            # Layers alternate within each group, and from group to group.
            layer, beam = (index + index // GROUPS) % LAYERS, np.uint32(posterior.best_beams[index])
            weight = forecast[layer, 0, beam]
            level_dbm = forecast[layer, 1, beam] / weight
            variance = forecast[layer, 2, beam] / weight - level_dbm * level_dbm
            bank.priors[index] = weight * np.float32(count)
            bank.levels_dbm[index] = level_dbm
            bank.level_variances[index] = max(variance, LEAST_VARIANCE)
        self.link.assume()
        self.state.met = True

    def remember(self, random: Stream) -> None:
        """Draw outcomes at even quantiles of the posterior, and learn from them."""
        link, site_prior, posterior = self.link, self.site_prior, self.link.posterior
        if link.hold.readings:
            link.end_hold(0, math.nan, True)
        sample, bank = posterior.sample, posterior.bank
        slot, lot, place, passed = site_prior.nearest_users.admit(), random.uniform(), 0, 0.0
        for draw in range(DRAWS):
            quantile = (draw + lot) / DRAWS
            while place < sample.state.count - 1 and passed + sample.weights[place] < quantile:
                passed += sample.weights[place]
                place += 1
            index = sample.hypotheses[place]
            beam = posterior.best_beams[index]
            residual_db = posterior.residual_db(beam)
            site_prior.beams[slot, draw] = beam
            site_prior.levels_dbm[slot, draw] = bank.levels_dbm[index] + residual_db
            site_prior.variances[slot, draw] = bank.level_variances[index]
        self.exploration.close(slot, link.recommend())
        site_prior.learn(slot)

    def recommend(self) -> int:
        return self.link.recommend()

    def beam_scores(self) -> np.ndarray:
        return self.link.beam_scores()

    def fitted_dbm(self) -> np.ndarray:
        return self.link.fitted_dbm()
