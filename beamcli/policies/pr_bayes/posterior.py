"""A Bayesian posterior over a table of hypotheses, by multiple-model adaptive estimation.

Hypothesis j is one channel, kept as the gain G[j, a] in dB of each beam a, which is 0 at its best
beam. Under that hypothesis the true RSRP of beam a is

    G[j, a] + level + residual[a].

The level and the residual are Gaussian, so a Kalman filter predicts each reading (Magill 1965,
"Optimal adaptive estimation of sampled stochastic processes"). The deviance of the hypothesis is
D[j] = -2 sum log p(reading | earlier readings, j). Its weight is

    prior[j] (1 + (D[j] - min D) / (16 + M))^-8.

That is a Student t likelihood in place of the Gaussian exp(-D[j] / 2), so no hypothesis is ever
dropped. M measures the recent misfit: each Gaussian reading multiplies M by 15 / 16, and adds the
amount by which it raised min D. The weights therefore flatten when even the best hypothesis fits
badly. Any other reading is taken in by matching moments (assumed-density filtering; Minka 2001).
"""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import bulky_kernel, kernel
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import LARGEST_KEY, LOG_PER_DB, add_scaled, bits_of, fast_exp, fast_log
from beamcli.policies.inference.observation import Likelihood, rough_log, under_bound
from beamcli.policies.pr_bayes.residual import ResidualProcess
from beamcli.policies.pr_bayes.sample import StratifiedSample, stratified_order

# Twice the weight's exponent, which gives the weight the slope of the Gaussian likelihood.
_DEGREES = 16
# The processor handles many values in one instruction, and any left over one at a time. A loop
# whose length is a multiple of this number has none left over.
_LANES = 32
# Predictions are summed in 16-bit integers, for speed. A weight of 1 is then this number.
_WHOLE = 64
# An equivalent reading lies at most this far from the mean, which keeps it finite.
_FURTHEST_PULL_DB = 15.0
_ZERO, _ONE = np.float32(0), np.float32(1)
_MOST_SQUARES, _ROOT_TWO_PI = np.float32(80), np.float32(math.sqrt(2 * math.pi))


class Prediction(NamedTuple):
    """Hypothesis j expects a beam's RSRP to be shared_dbm + unit_db * offsets[j] + slope * level.

    `variance` is that of the residual at the beam, in dB^2.
    """

    shared_dbm: np.float32
    unit_db: np.float32
    slope: np.float32
    variance: np.float32


class Posterior(NamedTuple):
    """The belief about one link: a weight and a Gaussian level per hypothesis, and one residual.

    depths: (beams, hypotheses), -G / `sample.step_db`, rounded to one byte.
    best_beams, priors, deviances: (hypotheses,), each hypothesis's best beam, prior weight and D.
        The deviances are stored up to a common constant.
    levels_dbm, level_variances: (hypotheses,), each one's belief about the RSRP of its best beam.
    offsets: (hypotheses,), the part of the last `Prediction` that comes from each one's gains.
    means_dbm: the expected RSRP of each beam, as of the last `summarise`. It is padded past the
        last beam, as are the residual and the sample.

    In `state`, `misfit` is M, and `least_deviance` is the least of `deviances`.
    """

    depths: np.ndarray
    best_beams: np.ndarray
    priors: np.ndarray
    deviances: np.ndarray
    levels_dbm: np.ndarray
    level_variances: np.ndarray
    offsets: np.ndarray
    residual: ResidualProcess
    sample: StratifiedSample
    means_dbm: np.ndarray
    state: Scalars

    @staticmethod
    def new(
        gains_db: np.ndarray,
        covariance: np.ndarray,
        strata: float,
        least_share: float,
        random: np.random.Generator,
    ) -> "Posterior":
        """A posterior over G = `gains_db`, (hypotheses, beams), which is overwritten.

        `covariance` is the residual's, among the data beams. The columns of G past those are
        probing beams, whose residuals are independent. `strata` is rounded to a multiple of 32.
        """
        data_beams, beams = len(covariance), gains_db.shape[1]
        strata, padding = _LANES * max(round(strata / _LANES), 1), (0, -beams % _LANES)
        best_beams = gains_db[:, :data_beams].argmax(axis=1)
        order, step_db = stratified_order(best_beams, strata), max(-float(gains_db.min()), 1) / 255
        gains_db /= -step_db
        depths = np.rint(gains_db, out=gains_db).astype(np.uint8)[order]
        padded_depths = np.pad(depths, ((0, 0), padding), "edge")
        covariance = np.pad(covariance, (0, padded_depths.shape[1] - data_beams))
        np.fill_diagonal(covariance, covariance[0, 0])
        return Posterior(
            depths=constant(depths.T, np.uint8),
            best_beams=constant(best_beams[order], np.uint32),
            priors=aligned(np.ones(len(order))),
            deviances=aligned(np.zeros(len(order))),
            levels_dbm=aligned(np.zeros(len(order))),
            level_variances=aligned(np.zeros(len(order))),
            offsets=aligned(np.zeros(len(order)), np.int16),
            residual=ResidualProcess.new(covariance),
            sample=StratifiedSample.new(padded_depths, step_db, strata, least_share, random),
            means_dbm=aligned(np.zeros(len(covariance))),
            state=scalars(equal_variances=True, summarised=False, least_deviance=_ZERO, misfit=0.0),
        )

    @bulky_kernel
    def reset(self, level_dbm: float, level_variance: float) -> None:
        """Forget the readings, and give every hypothesis this belief about the level."""
        self.residual.reset()
        self.deviances.fill(_ZERO)
        self.levels_dbm.fill(np.float32(level_dbm))
        self.level_variances.fill(np.float32(level_variance))
        state = self.state
        state.equal_variances, state.summarised = True, False
        state.least_deviance, state.misfit = 0, 0

    @bulky_kernel
    def add(self, beam: int, likelihood: Likelihood) -> None:
        """Update every hypothesis with a reading. The means follow at the next `summarise`."""
        prediction, self.state.summarised = self.predict(beam), False
        value_dbm, noise_variance = float(likelihood.value_dbm), float(likelihood.variance)
        if likelihood.step == 0:
            self.kalman_update(prediction, likelihood)
        else:
            self.moment_update(prediction, likelihood)
            value_dbm, noise_variance = self.equivalent_reading(prediction, likelihood)
            # A reading this vague would get no weight in `predict`, and would only take up a slot.
            if noise_variance > _WHOLE * self.residual.covariance[0, 0]:
                return
        self.residual.add(beam, value_dbm, noise_variance)

    def predict(self, beam: int) -> Prediction:
        """Return the RSRP that each hypothesis expects of `beam`, partly by filling `offsets`."""
        residual, offsets, depths = self.residual, self.offsets, self.depths[beam]
        slope, shared_dbm = 1.0, 0.0
        for index in range(len(offsets)):
            offsets[index] = np.int16(-_WHOLE) * np.int16(depths[index])
        for slot in range(residual.state.slots):
            weight = np.int16(np.rint(_WHOLE * residual.influence[slot, beam]))
            # Leaving out the smallest weight too saves many passes over the table.
            if abs(weight) > 1:
                slope -= weight / _WHOLE
                shared_dbm += weight / _WHOLE * residual.readings_dbm[slot]
                add_scaled(offsets, float(weight), self.depths[residual.beams[slot]])
        unit_db = np.float32(self.sample.step_db / _WHOLE)
        return Prediction(
            np.float32(shared_dbm), unit_db, np.float32(slope), residual.variances[beam]
        )

    def kalman_update(self, prediction: Prediction, likelihood: Likelihood) -> None:
        """Update each hypothesis's level and deviance with a Gaussian reading."""
        state, deviances, offsets = self.state, self.deviances, self.offsets
        levels_dbm, level_variances = self.levels_dbm, self.level_variances
        value_db, unit = likelihood.value_dbm - prediction.shared_dbm, prediction.unit_db
        slope, variance = prediction.slope, prediction.variance + likelihood.variance
        least, least_bits = state.least_deviance, LARGEST_KEY
        if state.equal_variances:
            # In this usual case one Kalman gain serves all hypotheses, which is twice as fast.
            precision = _ONE / (variance + slope * slope * level_variances[0])
            gain = slope * level_variances[0] * precision
            for index in range(len(deviances)):
                error_db = value_db - unit * np.float32(offsets[index]) - slope * levels_dbm[index]
                levels_dbm[index] += gain * error_db
                deviance = deviances[index] - least + precision * error_db * error_db
                deviances[index], least_bits = deviance, min(least_bits, bits_of(deviance))
            level_variances.fill(level_variances[0] * variance * precision)
        else:
            for index in range(len(deviances)):
                error_db = value_db - unit * np.float32(offsets[index]) - slope * levels_dbm[index]
                precision = _ONE / (variance + slope * slope * level_variances[index])
                levels_dbm[index] += slope * level_variances[index] * precision * error_db
                level_variances[index] *= variance * precision
                deviance = deviances[index] - least + precision * error_db * error_db
                deviance += abs(rough_log(variance * precision))
                deviances[index], least_bits = deviance, min(least_bits, bits_of(deviance))
        state.least_deviance = np.int32(least_bits).view(np.float32)
        state.misfit += state.least_deviance - state.misfit / _DEGREES

    def moment_update(self, prediction: Prediction, likelihood: Likelihood) -> None:
        """Update each hypothesis's level and deviance with a weak or undetected reading."""
        state, deviances, offsets = self.state, self.deviances, self.offsets
        levels_dbm, level_variances = self.levels_dbm, self.level_variances
        shared_dbm, unit_db, slope, variance = prediction
        least, least_bits = state.least_deviance, LARGEST_KEY
        for index in range(len(deviances)):
            covariance = slope * level_variances[index]
            mean_dbm = shared_dbm + unit_db * np.float32(offsets[index]) + slope * levels_dbm[index]
            added, pull, bend = moment_match(likelihood, mean_dbm, variance + slope * covariance)
            levels_dbm[index] += covariance * pull
            level_variances[index] -= covariance * covariance * max(bend, _ZERO)
            deviance = deviances[index] - least + abs(added)
            deviances[index], least_bits = deviance, min(least_bits, bits_of(deviance))
        state.equal_variances, state.least_deviance = False, np.int32(least_bits).view(np.float32)

    def equivalent_reading(
        self, prediction: Prediction, likelihood: Likelihood
    ) -> tuple[float, float]:
        """Return the value and variance of a Gaussian reading that can replace a weak reading.

        The replacement moves the residual as the weak reading would. All hypotheses share the
        residual's filter, so the two are matched at the mean RSRP that the updated hypotheses
        expect. The variance is small only if no hypothesis foresaw the reading.
        """
        self.draw_sample()
        mean_dbm = prediction.shared_dbm + prediction.unit_db * self.sample.mean_of(self.offsets)
        mean_dbm += prediction.slope * self.sample.mean_of(self.levels_dbm)
        _, pull, bend = moment_match(likelihood, np.float32(mean_dbm), prediction.variance)
        precision = max(float(bend), abs(float(pull)) / _FURTHEST_PULL_DB, 1e-6)
        variance = max(1 / precision - float(prediction.variance), float(likelihood.edge_variance))
        return float(mean_dbm + pull / precision), variance

    @bulky_kernel
    def draw_sample(self) -> None:
        scale = np.float32(_DEGREES + self.state.misfit)
        self.sample.draw(self.priors, self.deviances, self.state.least_deviance, scale)

    @bulky_kernel
    def summarise(self) -> None:
        """Draw the sample and compute `means_dbm`, unless no reading has come since last time."""
        if not self.state.summarised:
            self.draw_sample()
            self.sample.update_expectations(self.residual, self.levels_dbm, self.means_dbm)
            self.state.summarised = True

    def expect_power_shares(self, shares: np.ndarray) -> None:
        """Fill `shares` with each beam's expected power, as a share of the best beam's.

        For speed, the share exp(x) is taken as (1 + x / 4)^4, which ranks the beams as well.
        """
        sample = self.sample
        shares.fill(_ZERO)
        for place in range(sample.state.count):
            row_dbm, weight = sample.expected_by(place), sample.weights[place]
            best_dbm = row_dbm[self.best_beams[sample.members[place]]]
            for beam in range(len(shares)):
                root = max(_ONE + LOG_PER_DB / np.float32(4) * (row_dbm[beam] - best_dbm), _ZERO)
                shares[beam] += weight * (root * root) * (root * root)

    def variance(self, beam: int) -> float:
        """The variance in dB^2 of a beam's RSRP if the hypothesis is known."""
        slope = self.residual.slopes[beam]
        level_variance = self.sample.mean_of(self.level_variances)
        return self.residual.variances[beam] + slope * slope * level_variance


@kernel
def moment_match(
    likelihood: Likelihood, mean_dbm: np.float32, variance: np.float32
) -> tuple[np.float32, np.float32, np.float32]:
    """Update a Gaussian belief N(m, v) about a beam's RSRP with any reading, by its moments.

    With Z(m) the likelihood of the reading under that belief, this returns -2 log Z, the pull
    (log Z)' and the bend -(log Z)''. The updated belief has the mean m + v pull and the variance
    v - v^2 bend. The chance of a lost report is left out, because the policy looks for those.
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
