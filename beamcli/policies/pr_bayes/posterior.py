"""A Bayesian posterior over a table of hypotheses: multiple-model adaptive estimation.

Hypothesis j is one channel, kept as the gain G[j, a] in dB of each beam a, 0 at its best beam:

    reward[a] = G[j, a] + level + residual[a].

Given j, the level and the residual are Gaussian, so a Kalman filter predicts each reading (Magill
1965, "Optimal adaptive estimation of sampled stochastic processes"). The hypothesis's deviance is
D[j] = -2 sum log p(reading | earlier readings, j). Its weight is a Student t,

    prior[j] (1 + (D[j] - min D) / scale)^-8,

in place of exp(-D[j] / 2), so that no hypothesis is ever dropped. A reading that is not Gaussian
is taken in by matching moments, which is assumed-density filtering (Minka 2001).
"""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import bulky_kernel, kernel
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import LARGEST_KEY, add_scaled, bits_of, fast_exp, fast_log
from beamcli.policies.contract import Problem
from beamcli.policies.inference.channel_prior import ChannelPrior, resampled_sweeps_db
from beamcli.policies.inference.gain_table import end_codebooks
from beamcli.policies.inference.observation import Likelihood, under_bound
from beamcli.policies.pr_bayes.constants import TUNED
from beamcli.policies.pr_bayes.residual import ResidualProcess
from beamcli.policies.pr_bayes.sample import STRATA, StratifiedSample, stratified_order

_DEEPEST_DB, _DEEPEST_BYTE = 90.0, 255
_MOST_DEFAULT_VALUES = 2**25
# Loops over a multiple of this many beams have no slow remainder.
_LANES = 64
# Leaving out the beams of less influence on a prediction saves most passes over the table.
_LEAST_INFLUENCE = 0.03
_FURTHEST_PULL_DB = 15.0
_ZERO, _ONE = np.float32(0), np.float32(1)
_MOST_SQUARES, _ROOT_TWO_PI = np.float32(80), np.float32(math.sqrt(2 * math.pi))


def hypotheses_db(problem: Problem, count: int | None, random: np.random.Generator) -> np.ndarray:
    """G, (count, arms): other links' sweeps if there is a prior, and else simulated channels."""
    ends = end_codebooks(problem)
    if count is None:
        wanted = TUNED.hypotheses_per_antenna * math.prod(end.array.elements for end in ends)
        count = min(wanted, TUNED.most_hypotheses, _MOST_DEFAULT_VALUES // problem.arms)
        count = max(count, TUNED.fewest_hypotheses)
    if problem.prior_dbm is not None:
        gains_db = resampled_sweeps_db(problem.prior_dbm, count, random, TUNED.most_stretch)
        return gains_db.clip(min=-_DEEPEST_DB, out=gains_db)

    power = ChannelPrior().powers(ends, count, random)
    power /= power.max(axis=1, keepdims=True)
    nulls = np.median(power[:: 1 + count // 256]) * 10 ** (-TUNED.nulls_under_median_db / 10)
    depths_db = random.uniform(TUNED.least_floor_depth_db, TUNED.most_floor_depth_db, (count, 1))
    is_floored = random.random((count, 1)) < TUNED.floored_share
    floors = np.where(is_floored, 10 ** (-depths_db / 10), max(nulls, 10 ** (-_DEEPEST_DB / 10)))
    power += floors
    power /= 1 + floors
    return np.multiply(np.log10(power, out=power), 10, out=power).clip(max=0, out=power)


class Posterior(NamedTuple):
    """G is stored in bytes, as G = -step_db * depth, so that it stays in the processor's cache.

    depths: (beams, hypotheses), so that one reading runs along one row.
    best_beams, priors, deviances: (hypotheses,). The deviances lack a constant.
    levels_dbm, level_variances: (hypotheses,), each one's belief about its best beam's reward.
    offsets_dbm: (hypotheses,). Each expects offset + slope * level of the beam being read, where
        the slope is the same for all.
    means_dbm: the expected rewards. They are padded past the last beam, as are the residual and
        the sample.

    In `state`, `gaussian_deviance` is what the `gaussian_readings`, of all `readings`, have added
    to the least deviance. `equal_variances` holds while all level variances are equal.
    """

    step_db: float
    depths: np.ndarray
    best_beams: np.ndarray
    priors: np.ndarray
    deviances: np.ndarray
    levels_dbm: np.ndarray
    level_variances: np.ndarray
    offsets_dbm: np.ndarray
    residual: ResidualProcess
    sample: StratifiedSample
    means_dbm: np.ndarray
    state: Scalars

    @staticmethod
    def new(
        gains_db: np.ndarray,
        covariance: np.ndarray,
        least_share: float,
        random: np.random.Generator,
    ) -> "Posterior":
        """From G, (hypotheses, beams), which is overwritten, and the residual's covariance."""
        best_beams, beams = gains_db.argmax(axis=1), gains_db.shape[1]
        order, padding = stratified_order(best_beams, random), (0, -beams % _LANES)
        step_db = max(-float(gains_db.min()), 1.0) / _DEEPEST_BYTE
        gains_db /= -step_db
        depths = np.rint(gains_db, out=gains_db).astype(np.uint8)[order]
        padded_depths = np.pad(depths, ((0, 0), padding), "edge")
        return Posterior(
            step_db=step_db,
            depths=constant(depths.T, np.uint8),
            best_beams=constant(best_beams[order], np.int32),
            priors=aligned(np.ones(len(order))),
            deviances=aligned(np.zeros(len(order))),
            levels_dbm=aligned(np.zeros(len(order))),
            level_variances=aligned(np.zeros(len(order))),
            offsets_dbm=aligned(np.zeros(len(order))),
            residual=ResidualProcess.new(np.pad(covariance, padding)),
            sample=StratifiedSample.new(padded_depths, step_db, least_share, random),
            means_dbm=aligned(np.zeros(beams + padding[1])),
            state=scalars(
                equal_variances=True,
                least_deviance=_ZERO,
                gaussian_deviance=0.0,
                gaussian_readings=0,
                readings=0,
            ),
        )

    @bulky_kernel
    def reset(self, level_dbm: float, level_variance: float) -> None:
        """Forget the readings, and give every hypothesis this belief about the level."""
        self.residual.reset()
        self.sample.reset()
        self.deviances.fill(_ZERO)
        self.means_dbm.fill(_ZERO)
        self.levels_dbm.fill(np.float32(level_dbm))
        self.level_variances.fill(np.float32(level_variance))
        state = self.state
        state.equal_variances, state.least_deviance, state.readings = True, 0, 0
        state.gaussian_deviance, state.gaussian_readings = 0, 0

    def assume(self, prior: np.ndarray) -> None:
        """After `reset`, start from `prior`, (layers, 3, beams).

        The hypotheses are dealt evenly to the layers. Each takes the weight, the level and the
        level's variance that its layer has for its best beam.
        """
        for index in range(len(self.priors)):
            # Layers alternate within each stratum, and from stratum to stratum.
            layer, beam = (index + index // STRATA) % len(prior), np.uint32(self.best_beams[index])
            self.priors[index] = prior[layer, 0, beam] * np.float32(len(self.priors))
            self.levels_dbm[index] = prior[layer, 1, beam]
            self.level_variances[index] = prior[layer, 2, beam]
        self.state.equal_variances = False
        self.resample()

    @bulky_kernel
    def add(self, beam: int, likelihood: Likelihood) -> None:
        """Take in a reading. It shows in the means only after `summarise`."""
        slope, variance = self.predict(beam), self.residual.variances[beam]
        value_dbm, noise_variance = float(likelihood.value_dbm), float(likelihood.variance)
        is_gaussian = likelihood.step == 0
        if is_gaussian:
            self.kalman_update(likelihood.value_dbm, slope, variance + likelihood.variance)
        else:
            self.moment_update(likelihood, slope, variance)
        self.state.readings += 1
        self.resample()

        if not is_gaussian:
            # All hypotheses share one residual, so it learns only of a bound that they all break.
            agreed_dbm = self.sample.mean_of(self.offsets_dbm)
            agreed_dbm += float(slope) * self.sample.mean_of(self.levels_dbm)
            value_dbm, noise_variance = equivalent_reading(likelihood, agreed_dbm, variance)
            if noise_variance > TUNED.most_bound_variances * likelihood.edge_variance:
                return
        self.residual.add(beam, value_dbm, noise_variance)

    def predict(self, beam: int) -> np.float32:
        """Fill `offsets_dbm` for `beam`, and give the slope."""
        residual, offsets_dbm = self.residual, self.offsets_dbm
        slope, shared_dbm = 1.0, 0.0
        for slot in range(residual.state.slots):
            influence = residual.influence[slot, beam]
            if abs(influence) > _LEAST_INFLUENCE:
                slope -= influence
                shared_dbm += influence * residual.readings_dbm[slot]
        depths, step_db = self.depths[beam], np.float32(self.step_db)
        for index in range(len(offsets_dbm)):
            offsets_dbm[index] = np.float32(shared_dbm) - step_db * np.float32(depths[index])
        for slot in range(residual.state.slots):
            influence = residual.influence[slot, beam]
            if abs(influence) > _LEAST_INFLUENCE:
                add_scaled(offsets_dbm, step_db * influence, self.depths[residual.beams[slot]])
        return np.float32(slope)

    def kalman_update(self, value_dbm: np.float32, slope: np.float32, variance: np.float32) -> None:
        """Every hypothesis takes in a Gaussian reading, whose noise is part of `variance`."""
        state, deviances, offsets_dbm = self.state, self.deviances, self.offsets_dbm
        levels_dbm, level_variances = self.levels_dbm, self.level_variances
        if not state.equal_variances:
            # A hypothesis pays for being vague.
            scale = slope * slope / variance
            for index in range(len(deviances)):
                deviances[index] += fast_log(_ONE + scale * level_variances[index])
        least, least_bits = state.least_deviance, LARGEST_KEY
        for index in range(len(deviances)):
            covariance = slope * level_variances[index]
            precision = _ONE / (variance + slope * covariance)
            innovation_db = value_dbm - offsets_dbm[index] - slope * levels_dbm[index]
            pull = precision * innovation_db
            deviance = deviances[index] - least + pull * innovation_db
            levels_dbm[index] += covariance * pull
            level_variances[index] *= variance * precision
            deviances[index], least_bits = deviance, min(least_bits, bits_of(deviance))
        state.least_deviance = np.int32(least_bits).view(np.float32)
        state.gaussian_deviance += state.least_deviance
        state.gaussian_readings += 1

    def moment_update(
        self, likelihood: Likelihood, slope: np.float32, variance: np.float32
    ) -> None:
        """Every hypothesis takes in a bound or a weak reading."""
        state, deviances, offsets_dbm = self.state, self.deviances, self.offsets_dbm
        levels_dbm, level_variances = self.levels_dbm, self.level_variances
        least, least_bits = state.least_deviance, LARGEST_KEY
        for index in range(len(deviances)):
            covariance = slope * level_variances[index]
            expected_dbm = offsets_dbm[index] + slope * levels_dbm[index]
            added, pull, bend = moment_match(
                likelihood, expected_dbm, variance + slope * covariance
            )
            levels_dbm[index] += covariance * pull
            level_variances[index] -= covariance * covariance * max(bend, _ZERO)
            deviance = deviances[index] - least + abs(added)
            deviances[index], least_bits = deviance, min(least_bits, bits_of(deviance))
        state.equal_variances, state.least_deviance = False, np.int32(least_bits).view(np.float32)

    def resample(self) -> None:
        """When even the best hypothesis fits badly, the scale grows and the weights flatten."""
        state = self.state
        share = TUNED.scale_readings / max(state.gaussian_readings, TUNED.scale_readings)
        scale = TUNED.least_scale + TUNED.scale_per_deviance * share * state.gaussian_deviance
        self.sample.draw(self.priors, self.deviances, state.least_deviance, np.float32(scale))

    @bulky_kernel
    def summarise(self) -> None:
        """Work out the means from the sample."""
        residual, means_dbm = self.residual, self.means_dbm
        level_dbm = np.float32(self.sample.mean_of(self.levels_dbm))
        for beam in range(len(means_dbm)):
            means_dbm[beam] = residual.smoothed_dbm[beam] + level_dbm * residual.slopes[beam]
        self.sample.update_shapes(residual, means_dbm)

    def variance(self, beam: int) -> float:
        """Of a beam's reward given the hypothesis, in dB^2."""
        slope = self.residual.slopes[beam]
        level_variance = self.sample.mean_of(self.level_variances)
        return self.residual.variances[beam] + slope * slope * level_variance

    def outcome_at(self, quantile: float) -> tuple[int, float, float]:
        """A hypothesis by its place in the weights: its best beam, and that beam's reward as a
        mean in dBm and a variance."""
        sample = self.sample
        index = sample.at_quantile(quantile)
        beam = self.best_beams[index]
        # The residual is what the readings add to the sample's mean of G + level.
        table_dbm = sample.mean_of(self.levels_dbm)
        table_dbm -= self.step_db * sample.mean_of(self.depths[beam])
        level_dbm = self.levels_dbm[index] + (self.means_dbm[beam] - table_dbm)
        return beam, level_dbm, self.level_variances[index]


@kernel
def moment_match(
    likelihood: Likelihood, mean_dbm: np.float32, variance: np.float32
) -> tuple[np.float32, np.float32, np.float32]:
    """-2 log Z, pull = (log Z)' and bend = -(log Z)'', for a Gaussian belief about the reward.

    Z is the reading's likelihood under that belief, as a function of its mean m. The belief moves
    to m + v pull, and its variance v to v - v^2 bend. Lost reports are the policy's to find. There
    is no branch, so that loops over this vectorise.
    """
    precision = _ONE / (variance + likelihood.variance)
    bump_pull = precision * (likelihood.value_dbm - mean_dbm)
    squares = min(bump_pull * (likelihood.value_dbm - mean_dbm), _MOST_SQUARES)
    bump = (
        likelihood.bump * np.sqrt(precision) * fast_exp(np.float32(-0.5) * squares) / _ROOT_TWO_PI
    )
    under, step_pull, step_bend = under_bound(
        mean_dbm - likelihood.edge_dbm, variance + likelihood.edge_variance
    )
    inverse = _ONE / (bump + likelihood.step * under)
    share = bump * inverse
    pull, apart = share * bump_pull - (_ONE - share) * step_pull, bump_pull + step_pull
    bend = share * precision + (_ONE - share) * (step_bend - share * apart * apart)
    return np.float32(2) * fast_log(inverse), pull, bend


@kernel
def equivalent_reading(
    likelihood: Likelihood, mean_dbm: float, variance: np.float32
) -> tuple[float, float]:
    """The Gaussian reading, and its noise variance, that move this belief as `likelihood` does.

    Where that would widen the belief, the reading is a faint one a little way off.
    """
    _, pull, bend = moment_match(likelihood, np.float32(mean_dbm), variance)
    precision = max(float(bend), max(float(abs(pull)) / _FURTHEST_PULL_DB, 1e-6))
    noise_variance = max(1 / precision - float(variance), float(likelihood.edge_variance))
    return mean_dbm + float(pull) / precision, noise_variance
