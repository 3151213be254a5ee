"""pr-bayes: Bayesian optimisation over a posterior of multipath channels. The method is ours.

Each reading becomes a likelihood (`inference.observation`), which updates a `posterior` over a
`table` of thousands of channels. The next beam is the one of highest score (`acquisition`), with

    exploration_weight = optimism * steps left.

A better beam lowers the regret at every step that is left. A small chance of finding one is thus
worth a reading early on, but not at the end. docs/reference/pr-bayes.md has the whole rule.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.declarations import Search
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import add_scaled, argmax
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.inference.choosing import highest_available
from beamcli.policies.inference.observation import (
    FAR_OVER_BOUND_DB,
    MOST_LOST_IN_A_ROW,
    ObservationModel,
    under_bound,
)
from beamcli.policies.pr_bayes import constants
from beamcli.policies.pr_bayes.acquisition import ExpectedSquaredImprovement
from beamcli.policies.pr_bayes.constants import Constants
from beamcli.policies.pr_bayes.posterior import Posterior
from beamcli.policies.pr_bayes.residual import prior_covariance
from beamcli.policies.pr_bayes.table import hypotheses_db

OptimismSetting = Annotated[
    float,
    Interval(ge=0, le=1000),
    "How much the policy explores. It weighs a beam's expected squared improvement, per step left.",
]
ABILITIES = Can.OBEY_MASK | Can.TAKE_ANY_READING | Can.CHOOSE_BURST
# A level with this deviation is as good as unknown.
_UNKNOWN_DB = 300.0


@declare("ours", Needs.CODEBOOK_OR_PRIOR, abilities=ABILITIES | Can.PAIRS | Can.TAKE_SET_B)
class PrBayes(NamedTuple):
    """Weigh thousands of possible channels, and read beams that are strong or may be stronger.

    To save time, the policy holds a beam for 1 + patience * n steps before it decides again. Here n
    is the variance of one reading divided by the posterior variance of that beam's RSRP. The
    posterior gets the mean of the held readings as one reading. The level is the RSRP of the best
    beam.

    deviation_weight: the acquisition function's weight on sd(c[a]) when 10 steps are left. It is 0
        except in pr-site.
    told_level_dbm: the RSRP of the best beam if `Problem.snr_db` tells it, and otherwise NaN.
    prior_means_db: (beams,), each beam's mean gain over the hypotheses.
    forecasts_dbm, power_shares: (beams,), the last results of `forecast` and of `beam_scores`.
    hold: the beam that is held, the `steps` planned for it (0 if a decision is due), and the number
        and the sum of its readings so far.
    state: `has_level` says whether the hypotheses have a belief about the level yet. A reading over
        `restart_dbm` starts that belief again. `lost` counts the reports in a row that seemed lost.
    """

    constants: Constants
    horizon: int
    probing: bool
    optimism: float
    deviation_weight: float
    patience: float
    told_level_dbm: float
    observation: ObservationModel
    posterior: Posterior
    acquisition: ExpectedSquaredImprovement
    prior_means_db: np.ndarray
    forecasts_dbm: np.ndarray
    power_shares: np.ndarray
    hold: Scalars
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        hypotheses: Annotated[
            int | None,
            Search(1024, 16_384),
            Interval(ge=1, le=2**16),
            "The number of possible channels. The default grows with the antennas and the horizon.",
        ] = None,
        optimism: OptimismSetting = 0.09,
        residual_db: Annotated[
            float,
            Interval(ge=0, le=100),
            "The standard deviation of a link's RSRP from that of the closest possible channel.",
        ] = 2.8,
        patience: Annotated[
            float,
            Interval(ge=0, le=1000),
            "To save time, a beam that has been read n times is kept for patience * n more steps.",
        ] = 0.25,
        table_seed: Annotated[int, Ge(0), "The seed of the possible channels."] = 0,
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
        fitted, random = constants.FITTED, np.random.default_rng(table_seed)
        steps = fitted.longest_plan_steps if problem.probing else max(problem.horizon, 1)
        gains_db = hypotheses_db(problem, hypotheses, fitted, random)
        prior_means_db = constant(gains_db.mean(axis=0))
        posterior = Posterior.new(
            gains_db,
            prior_covariance(problem, residual_db, fitted.correlation_widths),
            fitted.strata_factor * math.sqrt(len(gains_db)),
            fitted.least_steps_at_stake / steps,
            random,
        )
        observation = ObservationModel.of(problem, least_db=fitted.least_noise_db)
        # A user who moves or is blocked does not keep the level that it was scaled to.
        snr_db = problem.snr_db if problem.period_ms is None else None
        return PrBayes(
            constants=fitted,
            horizon=problem.horizon,
            probing=problem.probing,
            optimism=float(optimism),
            deviation_weight=float(deviation_weight),
            patience=0.0 if problem.probing else float(patience),
            told_level_dbm=math.nan if snr_db is None else observation.thermal_dbm + snr_db,
            observation=observation,
            posterior=posterior,
            acquisition=ExpectedSquaredImprovement.new(posterior),
            prior_means_db=prior_means_db,
            forecasts_dbm=aligned(np.zeros(problem.arms)),
            power_shares=aligned(posterior.means_dbm),
            hold=scalars(beam=0, steps=0, readings=0, sum_dbm=0.0),
            state=scalars(has_level=False, restart_dbm=0.0, lost=0),
        )

    def reset(self, random: Stream) -> None:
        hold, state = self.hold, self.state
        self.posterior.reset(0.0, 0.0)
        hold.steps, hold.readings, hold.sum_dbm = 0, 0, 0.0
        state.has_level, state.restart_dbm, state.lost = False, -math.inf, 0

    def see_position(self, turn: Turn) -> None:
        """Ignore the position. Before any reading, the table alone gives the recommendation."""

    def choose(self, turn: Turn) -> int:
        hold, posterior, is_single = self.hold, self.posterior, turn.burst == 1
        if is_single and hold.steps > 0 and (not turn.masked or turn.available[hold.beam]):
            return hold.beam
        if is_single and not self.state.has_level:
            return highest_available(self.prior_means_db, turn)
        posterior.summarise()
        means_dbm = posterior.means_dbm
        if turn.slot == 0:
            floor_dbm = self.observation.floor_dbm if self.state.has_level else -math.inf
            target_dbm = max(means_dbm[highest_available(means_dbm, turn)], floor_dbm)
            self.acquisition.begin_round(posterior, np.float32(target_dbm))
        steps_left = self.constants.longest_plan_steps + turn.step
        if not self.probing:
            steps_left = max(min(self.horizon - turn.step, steps_left), 1)
        # Before the first reading, the hypotheses of a site differ mostly in their levels.
        paying_steps = steps_left if turn.step or not is_single else 0
        scores = self.acquisition.score(
            posterior,
            np.float32(self.optimism * paying_steps),
            np.float32(self.deviation_weight * math.sqrt(math.sqrt(max(paying_steps - 1, 0) / 9))),
        )
        beam = highest_available(scores, turn)
        if not is_single:
            self.acquisition.add_to_round(posterior, beam)
        elif hold.steps == 0:
            known = self.observation.variance(float(means_dbm[beam])) / posterior.variance(beam)
            hold.beam, hold.steps = beam, int(min(1 + self.patience * known, steps_left))
        return beam

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        hold, state, posterior = self.hold, self.state, self.posterior
        is_clear, seems_lost = turn.detected and reading_dbm >= self.observation.clear_dbm, False
        if state.has_level and not turn.detected:
            posterior.summarise()
            seems_lost = posterior.means_dbm[arm] > reading_dbm + FAR_OVER_BOUND_DB
        state.lost = state.lost + 1 if seems_lost else 0
        if 0 < state.lost <= MOST_LOST_IN_A_ROW:
            return
        if reading_dbm > state.restart_dbm:
            self.guess_level(reading_dbm, is_clear)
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
            posterior.add(arm, self.observation.likelihood(reading_dbm, turn.detected, 1))

    def guess_level(self, reading_dbm: float, is_clear: bool) -> None:
        """Reset the posterior, with a prior on the best beam's RSRP that rests on this reading.

        This happens at the first reading, and again if that reading proves to be a lost report.
        """
        anchor_dbm = max(reading_dbm, self.observation.floor_dbm)
        level_dbm = anchor_dbm + self.constants.level_over_first_db
        deviation_db = _UNKNOWN_DB if is_clear else self.constants.level_deviation_db
        if not math.isnan(self.told_level_dbm):
            level_dbm, deviation_db = self.told_level_dbm, 0.0
        self.posterior.reset(level_dbm, deviation_db * deviation_db)
        self.state.has_level, self.state.restart_dbm = True, anchor_dbm + FAR_OVER_BOUND_DB

    def end_hold(self) -> None:
        """Give the posterior the mean of the held readings, as one reading."""
        hold = self.hold
        if hold.readings:
            mean_dbm = hold.sum_dbm / hold.readings
            likelihood = self.observation.likelihood(mean_dbm, True, hold.readings)
            self.posterior.add(hold.beam, likelihood)
        hold.steps, hold.readings, hold.sum_dbm = 0, 0, 0.0

    def forecast(self) -> np.ndarray:
        """Each beam's expected RSRP in dBm. The readings of an unfinished hold count too."""
        hold, forecasts_dbm, posterior = self.hold, self.forecasts_dbm, self.posterior
        posterior.summarise()
        for beam in range(len(forecasts_dbm)):
            forecasts_dbm[beam] = posterior.means_dbm[beam]
        if hold.readings > 0:
            mean_dbm = hold.sum_dbm / hold.readings
            noise_variance = self.observation.variance(mean_dbm) / hold.readings
            gains = posterior.residual.gains_of(hold.beam, noise_variance)
            add_scaled(forecasts_dbm, mean_dbm - forecasts_dbm[hold.beam], gains)
        return forecasts_dbm

    def beam_scores(self) -> np.ndarray:
        """Return each beam's expected RSRP in dBm, except on the probe task.

        On that task the score is the beam's expected power as a share of the best beam's. If
        several directions are still possible, the beam with the best mean in dB may be best in none
        of them. Such a beam keeps the regret low, but it is a poor recommendation.
        """
        if not self.probing:
            return self.forecast()
        self.posterior.summarise()
        self.posterior.expect_power_shares(self.power_shares)
        return self.power_shares[: len(self.forecasts_dbm)]

    def recommend(self) -> int:
        return argmax(self.beam_scores())

    def chance_within_1db(self) -> float:
        """The chance that no beam is over 1 dB better than the recommended one.

        Under one hypothesis, each beam's lead over the recommended one is Gaussian. The chance that
        all leads are under 1 dB is approximated by the smallest chance that a single lead is. The
        result is the weighted mean of that chance over the sampled hypotheses.
        """
        if not self.state.has_level:
            return 0.0
        best, sample, residual = self.recommend(), self.posterior.sample, self.posterior.residual
        forecasts_dbm, means_dbm = self.forecasts_dbm, self.posterior.means_dbm
        variances, regressions, chance = residual.variances, residual.gains_of(best, 0.0), 0.0
        for place in range(sample.state.count):
            row_dbm, least = sample.expected_by(place), np.float32(1)
            best_dbm = row_dbm[best] + forecasts_dbm[best] - means_dbm[best]
            for beam in range(len(forecasts_dbm)):
                lead_db = row_dbm[beam] + forecasts_dbm[beam] - means_dbm[beam] - best_dbm
                variance = abs(variances[beam] + variances[best] * (1 - 2 * regressions[beam]))
                under = under_bound(np.float32(lead_db - 1), np.float32(variance + 1e-3))[0]
                least = min(least, under)
            chance += sample.weights[place] * least
        return chance

    def fitted_dbm(self) -> np.ndarray:
        return self.forecast().astype(float)
