"""pr-bayes: Bayesian optimisation over a posterior of multipath channels. The method is ours.

Each reading becomes a likelihood (`inference.observation`), which updates a posterior over
thousands of channels (`posterior`). The next beam is the one of highest score (`acquisition`), with

    exploration_weight = optimism * steps left.

A better beam pays at every step that is left, so a small chance of one is worth a reading early on
and none at the end. docs/reference/pr-bayes.md has the whole rule.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.declarations import Search
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.kernels.vector import add_scaled, argmax
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.inference.choosing import highest_available, random_available
from beamcli.policies.inference.observation import (
    FAR_OVER_BOUND_DB,
    MOST_LOST_IN_A_ROW,
    ObservationModel,
    under_bound,
)
from beamcli.policies.pr_bayes.acquisition import ExpectedSquaredImprovement
from beamcli.policies.pr_bayes.constants import TUNED
from beamcli.policies.pr_bayes.posterior import Posterior, hypotheses_db
from beamcli.policies.pr_bayes.residual import prior_covariance

OptimismSetting = Annotated[
    float, Interval(ge=0, le=1000), "Weight of a squared dB of improvement, per step left."
]


@declare(
    "ours", Needs.CODEBOOK_OR_PRIOR, abilities=Can.PAIRS | Can.OBEY_MASK | Can.TAKE_ANY_READING
)
class PrBayes(NamedTuple):
    """Weigh thousands of multipath channels, and play the best mean plus expected improvement.

    A beam known as well as after n readings is held for 1 + patience * n steps, whose mean is one
    reading to the posterior. So a long episode takes few decisions. `hold` is the beam, the steps
    planned for it (0 if a decision is due), and the readings that the posterior has yet to see.

    deviation_weight: the weight of the hypotheses' deviation about a beam, with 10 steps left.
    told_level_dbm: the best beam's reward if the problem tells it, and otherwise NaN.

    In `state`, `has_levels` tells whether the hypotheses have any belief about the level yet. A
    reading over `restart_dbm` starts that belief afresh. `lost` counts the reports in a row that
    were taken for lost.
    """

    horizon: int
    probing: bool
    optimism: float
    deviation_weight: float
    patience: float
    told_level_dbm: float
    observation: ObservationModel
    posterior: Posterior
    acquisition: ExpectedSquaredImprovement
    forecasts_dbm: np.ndarray
    hold: Scalars
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        hypotheses: Annotated[
            int | None,
            Search(1024, 16_384),
            Interval(ge=1, le=2**16),
            "Channels in the table; by default 4,096 to 16,384, as the arrays grow.",
        ] = None,
        optimism: OptimismSetting = 0.09,
        residual_db: Annotated[
            float, Interval(ge=0, le=100), "Deviation of a link from its nearest hypothesis."
        ] = 2.5,
        patience: Annotated[
            float, Interval(ge=0, le=1000), "Steps a beam is held per reading known of it."
        ] = 0.28,
        table_seed: Annotated[int, Ge(0), "Seed of the table of hypotheses."] = 0,
    ) -> "PrBayes":
        return PrBayes.new(problem, optimism, 0.0, residual_db, patience, hypotheses, table_seed)

    @staticmethod
    def new(
        problem: Problem,
        optimism: float,
        deviation_weight: float,
        residual_db: float,
        patience: float,
        hypotheses: int | None = None,
        table_seed: int = 0,
    ) -> "PrBayes":
        random = np.random.default_rng(table_seed)
        steps = TUNED.probing_steps if problem.probing else problem.horizon
        posterior = Posterior.new(
            hypotheses_db(problem, hypotheses, random),
            prior_covariance(problem, residual_db),
            float(np.clip(TUNED.least_steps_at_stake / steps, *TUNED.least_stratum_shares)),
            random,
        )
        observation = ObservationModel.of(problem, least_db=TUNED.least_noise_db)
        # A user who moves or is blocked does not keep the level that it was scaled to.
        snr_db = problem.snr_db if problem.period_ms is None else None
        return PrBayes(
            horizon=problem.horizon,
            probing=problem.probing,
            optimism=float(optimism),
            deviation_weight=float(deviation_weight),
            patience=0.0 if problem.probing else float(patience),
            told_level_dbm=math.nan if snr_db is None else observation.thermal_dbm + snr_db,
            observation=observation,
            posterior=posterior,
            acquisition=ExpectedSquaredImprovement.new(posterior),
            forecasts_dbm=aligned(np.zeros(problem.arms)),
            hold=scalars(beam=0, steps=0, readings=0, sum_dbm=0.0),
            state=scalars(has_levels=False, restart_dbm=0.0, lost=0),
        )

    def reset(self, random: Stream) -> None:
        hold, state = self.hold, self.state
        self.posterior.reset(0.0, 0.0)
        hold.steps, hold.readings, hold.sum_dbm = 0, 0, 0.0
        state.has_levels, state.restart_dbm, state.lost = False, -math.inf, 0

    def assume(self, prior: np.ndarray) -> None:
        """After `reset`, start from a prior over best beams and levels, as `Posterior.assume`.

        The posterior is then still to be summarised.
        """
        self.state.has_levels, self.state.restart_dbm = True, math.inf
        self.posterior.assume(prior)

    def choose(self, turn: Turn) -> int:
        hold, posterior = self.hold, self.posterior
        if hold.steps > 0 and (not turn.masked or turn.available[hold.beam]):
            return hold.beam
        if not self.state.has_levels:
            return random_available(turn)
        longest_plan = TUNED.first_plan_steps + TUNED.plan_growth * turn.step
        steps_left = max(min(self.horizon - turn.step, longest_plan), 1)
        # Until a reading fixes the level, the hypotheses differ mostly in that.
        paying_steps = TUNED.probing_steps if self.probing else steps_left
        paying_steps = paying_steps if posterior.state.readings else 0
        means_dbm = posterior.means_dbm
        best_dbm = means_dbm[highest_available(means_dbm, turn)]
        detectable_dbm = self.observation.floor_dbm - TUNED.detectable_under_floor_db
        scores = self.acquisition.score(
            posterior,
            best_dbm,
            np.float32(max(detectable_dbm - best_dbm, 0.0)),
            np.float32(self.optimism * paying_steps),
            np.float32(self.deviation_weight * math.sqrt(math.sqrt(max(paying_steps - 1, 0) / 9))),
        )
        beam = highest_available(scores, turn)
        if hold.steps == 0:
            known = self.observation.variance(float(means_dbm[beam])) / posterior.variance(beam)
            hold.beam, hold.steps = beam, min(int(1 + self.patience * known), steps_left)
        return beam

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        hold, state = self.hold, self.state
        seems_lost = (
            not turn.detected
            and state.has_levels
            and self.posterior.means_dbm[arm] > reading_dbm + TUNED.lost_margin_db
        )
        state.lost = state.lost + 1 if seems_lost else 0
        if 0 < state.lost <= MOST_LOST_IN_A_ROW:
            return
        is_clear = turn.detected and reading_dbm >= self.observation.clear_dbm
        if reading_dbm > state.restart_dbm:
            self.start_from(reading_dbm, is_clear)
        if is_clear:
            state.restart_dbm = math.inf
        is_held = is_clear and arm == hold.beam
        if is_held:
            hold.readings += 1
            hold.sum_dbm += reading_dbm
            if hold.readings < hold.steps:
                return
        self.end_hold()
        if not is_held:
            self.posterior.add(arm, self.observation.likelihood(reading_dbm, turn.detected, 1))
        self.posterior.summarise()

    def start_from(self, reading_dbm: float, is_clear: bool) -> None:
        """Guess the level from the first reading, and again if that proves to be a lost report."""
        anchor_dbm = max(reading_dbm, self.observation.floor_dbm)
        level_dbm = anchor_dbm + TUNED.level_over_first_db
        deviation_db = TUNED.level_deviation_if_weak_db
        if not math.isnan(self.told_level_dbm):
            level_dbm, deviation_db = self.told_level_dbm, TUNED.level_deviation_if_told_db
        elif is_clear:
            deviation_db = TUNED.level_deviation_if_clear_db
        self.posterior.reset(level_dbm, deviation_db * deviation_db)
        self.state.has_levels, self.state.restart_dbm = True, anchor_dbm + FAR_OVER_BOUND_DB

    def end_hold(self) -> None:
        """Tell the posterior of the held readings. Its means are then still to be summarised."""
        hold = self.hold
        if hold.readings:
            mean_dbm = hold.sum_dbm / hold.readings
            self.posterior.add(
                hold.beam, self.observation.likelihood(mean_dbm, True, hold.readings)
            )
        hold.steps, hold.readings, hold.sum_dbm = 0, 0, 0.0

    def beam_scores(self) -> np.ndarray:
        """The expected rewards in dBm. A hold's readings so far move them as a residual."""
        hold, forecasts_dbm, means_dbm = self.hold, self.forecasts_dbm, self.posterior.means_dbm
        for beam in range(len(forecasts_dbm)):
            forecasts_dbm[beam] = means_dbm[beam]
        if hold.readings > 0:
            mean_dbm = hold.sum_dbm / hold.readings
            noise_variance = self.observation.variance(mean_dbm) / hold.readings
            gains = self.posterior.residual.gains_of(hold.beam, noise_variance)
            add_scaled(forecasts_dbm, mean_dbm - forecasts_dbm[hold.beam], gains)
        return forecasts_dbm

    def recommend(self) -> int:
        return argmax(self.beam_scores())

    def chance_within_1db(self) -> float:
        """The mean over the hypotheses of the chance that no beam is 1 dB better.

        Under each, that is taken as the least chance over the beams, with the residual's variance.
        """
        if not self.state.has_levels:
            return 0.0
        best, posterior = self.recommend(), self.posterior
        sample, residual = posterior.sample, posterior.residual
        variances, slopes, means_dbm = residual.variances, residual.slopes, posterior.means_dbm
        regressions, chance = residual.gains_of(best, 0.0), 0.0
        for place in range(sample.state.count):
            shape_db, level_dbm = (
                sample.shape_db(place),
                posterior.levels_dbm[sample.members[place]],
            )
            least = np.float32(1)
            for beam in range(len(self.forecasts_dbm)):
                lead_db = (
                    shape_db[beam] - shape_db[best] + level_dbm * (slopes[beam] - slopes[best])
                )
                lead_db += residual.smoothed_dbm[beam] - residual.smoothed_dbm[best]
                lead_db += self.forecasts_dbm[beam] - self.forecasts_dbm[best]
                lead_db -= means_dbm[beam] - means_dbm[best]
                variance = abs(variances[beam] + variances[best] * (1 - 2 * regressions[beam]))
                least = min(
                    least, under_bound(np.float32(lead_db - 1), np.float32(variance + 1e-3))[0]
                )
            chance += sample.weights[place] * least
        return chance

    def fitted_dbm(self) -> np.ndarray:
        return self.beam_scores().astype(float)
