"""Optimism over a posterior of multipath channels, as in docs/reference/pr-bayes.md."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.kernels.compiler import bulky_kernel
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.kernels.vector import add_scaled, argmax
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.inference.choosing import highest_available, random_available
from beamcli.policies.inference.undetected import FAR_OVER_BOUND_DB
from beamcli.policies.pr_bayes.acquisition import ExpectedSquaredImprovement
from beamcli.policies.pr_bayes.evidence import Hearing
from beamcli.policies.pr_bayes.mixture import Posterior
from beamcli.policies.pr_bayes.multipath import table_of_gains_db
from beamcli.policies.pr_bayes.residual import prior_covariance

# The best beam is expected this far over the first reading or the floor. That counts only if the
# reading is weak; after a clear one the level is as good as unknown beforehand.
_LEVEL_OVER_FIRST_DB = 18.0
_VARIANCE_IF_WEAK = 12.0**2
_VARIANCE_IF_CLEAR = 300.0**2
# However far off the horizon is, plan for at most this many steps and four times those played.
_FIRST_PLAN_STEPS = 1000
_PLAN_GROWTH = 4
_PROBING_STEPS = 1000
# A group of hypotheses is left out if it would matter for less than this many steps.
_LEAST_STEPS_AT_STAKE = 0.3
_LEAST_WEIGHTS = (1e-4, 1.6e-3)
_HEARD_UNDER_FLOOR_DB = 2.0
_LOST_MARGIN_DB = 30.0
_MOST_LOST_IN_A_ROW = 3


@declare(
    "ours", Needs.CODEBOOK_OR_PRIOR, abilities=Can.PAIRS | Can.OBEY_MASK | Can.TAKE_ANY_READING
)
class PrBayes(NamedTuple):
    """Weigh thousands of multipath channels, and play the beam of highest mean plus upside.

    After one random beam, play the best score of `Upside`, with worth = optimism * steps left.
    A better beam pays at every step that is left, so a small chance of one is worth a reading
    early on and none at the end.

    A beam known as well as after n readings is held for 1 + patience * n steps, whose mean is one
    reading to the posterior. So a long episode takes few decisions. `hold` is the beam, the steps
    planned for it (0 if a decision is due), and the readings that the posterior has yet to see.
    """

    horizon: int
    probing: bool
    optimism: float
    patience: float
    hearing: Hearing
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
            Interval(ge=1, le=2**16),
            "Channels in the table; by default 4,096 to 16,384, as the arrays grow.",
        ] = None,
        optimism: Annotated[
            float, Interval(ge=0, le=1000), "Worth of a squared dB of upside, per step left."
        ] = 0.09,
        residual_db: Annotated[
            float, Interval(ge=0, le=100), "Deviation of a link from its nearest hypothesis."
        ] = 2.5,
        patience: Annotated[
            float, Interval(ge=0, le=1000), "Steps a beam is held per reading known of it."
        ] = 0.28,
        table_seed: Annotated[int, Ge(0), "Seed of the table of hypotheses."] = 0,
    ) -> "PrBayes":
        random = np.random.default_rng(table_seed)
        steps = _PROBING_STEPS if problem.probing else problem.horizon
        posterior = Posterior.new(
            table_of_gains_db(problem, hypotheses, random),
            prior_covariance(problem, residual_db),
            float(np.clip(_LEAST_STEPS_AT_STAKE / steps, *_LEAST_WEIGHTS)),
            random,
        )
        return PrBayes(
            horizon=problem.horizon,
            probing=problem.probing,
            optimism=float(optimism),
            patience=0.0 if problem.probing else float(patience),
            hearing=Hearing.of(problem),
            posterior=posterior,
            acquisition=ExpectedSquaredImprovement.new(posterior),
            forecasts_dbm=aligned(np.zeros(problem.arms)),
            hold=scalars(beam=0, steps=0, readings=0, sum_dbm=0.0),
            state=scalars(has_levels=False, restart_dbm=0.0, lost=0),
        )

    def reset(self, random: Stream) -> None:
        self.posterior.reset()
        self.hold.steps, self.hold.readings, self.hold.sum_dbm = 0, 0, 0.0
        self.state.has_levels, self.state.restart_dbm, self.state.lost = False, -math.inf, 0

    def assume(self) -> None:
        """After `reset`, start from the priors and levels that the owner gave the candidates."""
        self.state.has_levels, self.state.restart_dbm = True, math.inf
        self.posterior.bank.state.alike = False
        self.posterior.sample.draw(self.posterior.bank)
        self.posterior.summarise()

    def choose(self, turn: Turn) -> int:
        hold, posterior = self.hold, self.posterior
        if hold.steps > 0 and (not turn.masked or turn.available[hold.beam]):
            return hold.beam
        if not self.state.has_levels:
            return random_available(turn)
        steps_left = min(self.horizon - turn.step, _FIRST_PLAN_STEPS + _PLAN_GROWTH * turn.step)
        exploration_weight = self.optimism * (_PROBING_STEPS if self.probing else steps_left)
        best_dbm = posterior.means_dbm[highest_available(posterior.means_dbm, turn)]
        gap_db = max(self.hearing.floor_dbm - _HEARD_UNDER_FLOOR_DB - best_dbm, 0.0)
        self.acquisition.score(posterior, best_dbm, gap_db, exploration_weight)
        beam = highest_available(self.acquisition.scores, turn)
        if hold.steps == 0:
            known = self.hearing.variance(posterior.means_dbm[beam]) / posterior.variance(beam)
            hold.beam, hold.steps = beam, int(min(1 + self.patience * known, steps_left))
        return beam

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        hold, state = self.hold, self.state
        is_value = turn.detected and self.hearing.is_clear(reading_dbm)
        state.lost = (
            state.lost + 1 if not turn.detected and self.seems_lost(arm, reading_dbm) else 0
        )
        if 0 < state.lost <= _MOST_LOST_IN_A_ROW:
            return
        if reading_dbm > state.restart_dbm:
            self.start_from(reading_dbm, is_value)
        if is_value:
            state.restart_dbm = math.inf
        is_held = is_value and arm == hold.beam
        if is_held:
            hold.readings += 1
            hold.sum_dbm += reading_dbm
        if not is_held or hold.readings >= hold.steps:
            self.end_hold(arm, math.nan if is_held else reading_dbm, turn.detected)

    def seems_lost(self, arm: int, bound_dbm: float) -> bool:
        """Whether a beam is too strong to go undetected, so that its report must have failed."""
        return self.state.has_levels and self.posterior.means_dbm[arm] > bound_dbm + _LOST_MARGIN_DB

    def start_from(self, reading_dbm: float, is_value: bool) -> None:
        """Guess the level from the first reading, and again if that proves to be a lost report."""
        bank, anchor_dbm = self.posterior.bank, max(reading_dbm, self.hearing.floor_dbm)
        self.posterior.reset()
        bank.levels_dbm.fill(anchor_dbm + _LEVEL_OVER_FIRST_DB)
        bank.level_variances.fill(_VARIANCE_IF_CLEAR if is_value else _VARIANCE_IF_WEAK)
        self.state.has_levels, self.state.restart_dbm = True, anchor_dbm + FAR_OVER_BOUND_DB

    @bulky_kernel
    def end_hold(self, arm: int, reading_dbm: float, detected: bool) -> None:
        """Tell the posterior of the held readings, and then of one more unless it is NaN."""
        hold = self.hold
        held = hold.beam, hold.sum_dbm / max(hold.readings, 1), hold.readings, True
        further = arm, reading_dbm, 0 if math.isnan(reading_dbm) else 1, detected
        for beam, mean_dbm, readings, heard in (held, further):
            if readings > 0:
                self.posterior.weigh(beam, self.hearing.evidence(mean_dbm, readings, heard))
        self.posterior.summarise()
        hold.steps, hold.readings, hold.sum_dbm = 0, 0, 0.0

    def beam_scores(self) -> np.ndarray:
        """The expected rewards in dBm. A hold's readings so far move them as a residual."""
        hold, posterior, forecasts_dbm = self.hold, self.posterior, self.forecasts_dbm
        for beam in range(len(forecasts_dbm)):
            forecasts_dbm[beam] = posterior.means_dbm[beam]
        if hold.readings > 0:
            mean_dbm, residual = hold.sum_dbm / hold.readings, posterior.residual
            residual.find_gains(hold.beam, self.hearing.variance(mean_dbm) / hold.readings)
            add_scaled(forecasts_dbm, mean_dbm - forecasts_dbm[hold.beam], residual.kalman_gains)
        return forecasts_dbm

    def recommend(self) -> int:
        return argmax(self.beam_scores())

    def fitted_dbm(self) -> np.ndarray:
        return self.beam_scores().astype(float)
