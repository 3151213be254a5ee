"""Gaussian-process regression of the residual, which is the error of a hypothesis over the beams.

The estimate is linear in the readings, with weights that depend only on which beams were read
(Rasmussen and Williams 2006, "Gaussian Processes for Machine Learning", section 2.2). One Kalman
filter therefore serves every hypothesis. Each beam that was read has a slot s. For a hypothesis
that expects the RSRP d[a] of beam a,

    residual[a] = sum over s of influence[s, a] (readings_dbm[s] - d[beams[s]]).
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import add_scaled
from beamcli.policies.contract import Problem
from beamcli.policies.inference.correlations import end_separations, gaussian_kernel

# The limit on slots keeps a thread's memory small on any codebook.
_MOST_SLOTS = 256
# Each beam's own variance in dB^2, without which exact readings of near beams would make the
# filter diverge in float32.
_JITTER = 1e-2
# Rounding must not give a negative variance, and products must not underflow.
_LEAST_VARIANCE, _NEGLIGIBLE = np.float32(1e-5), 1e-6


def prior_covariance(problem: Problem, deviation_db: float, length_widths: float) -> np.ndarray:
    """The residual's covariance in dB^2, (beams, beams).

    The correlation of two beams is the overlap of Gaussian bumps around them. That is close to
    exp(-d^2 / (2 length^2)) at a distance of d beam widths, and is a valid correlation for any
    layout of beams. For beam pairs, the correlations at the two ends multiply.
    """
    correlations = []
    for separation in end_separations(problem):
        bumps = gaussian_kernel(separation, length_widths / 2**0.5).astype(np.float32)
        bumps[bumps < _NEGLIGIBLE] = 0
        bumps /= np.linalg.norm(bumps, axis=1, keepdims=True)
        correlations.append(bumps @ bumps.T)
    covariance = deviation_db**2 * np.kron(*correlations)
    np.fill_diagonal(covariance, deviation_db**2 + _JITTER)
    return covariance


class ResidualProcess(NamedTuple):
    """The Kalman filter of the residual. It starts afresh if more than 256 beams are read.

    covariance: (beams, beams), of the prior, in dB^2.
    variances: (beams,), of the estimate, in dB^2.
    influence: (slots, beams), the weight of each slot's reading in the estimate at each beam.
    beams: (slots,), the beam of each slot. The first `state.slots` slots are in use.
    readings_dbm, precisions: (slots,), that beam's weighted mean reading and its total weight.
    slopes: (beams,), 1 - sum over s of influence[s, a]. Raising a hypothesis's level by 1 dB raises
        its estimate at each beam, with the residual included, by this many dB.
    kalman_gains: (beams,), the last result of `gains_of`.

    `state.beam` and `state.reading_dbm` are those of the last reading. `state.changes` counts the
    readings since a caller last set it to 0, and a reset counts as two.
    """

    covariance: np.ndarray
    variances: np.ndarray
    influence: np.ndarray
    beams: np.ndarray
    readings_dbm: np.ndarray
    precisions: np.ndarray
    slopes: np.ndarray
    kalman_gains: np.ndarray
    state: Scalars

    @staticmethod
    def new(covariance: np.ndarray) -> "ResidualProcess":
        beams = len(covariance)
        slots = min(beams, _MOST_SLOTS) + 1
        return ResidualProcess(
            covariance=constant(covariance),
            variances=aligned(np.zeros(beams)),
            influence=aligned(np.zeros((slots, beams))),
            beams=np.zeros(slots, np.int64),
            readings_dbm=np.zeros(slots),
            precisions=np.zeros(slots),
            slopes=aligned(np.zeros(beams)),
            kalman_gains=aligned(np.zeros(beams)),
            state=scalars(slots=0, changes=0, beam=0, reading_dbm=np.float32(0)),
        )

    def reset(self) -> None:
        self.variances.fill(self.covariance[0, 0])
        self.slopes.fill(np.float32(1))
        self.state.slots, self.state.changes = 0, 2

    def gains_of(self, beam: int, noise_variance: float) -> np.ndarray:
        """Return the Kalman gains (beams,) for a reading of `beam` with that noise variance."""
        precision = 1 / (self.variances[beam] + noise_variance)
        self.kalman_gains.fill(np.float32(0))
        add_scaled(self.kalman_gains, precision, self.covariance[beam])
        for slot in range(self.state.slots):
            shared = self.covariance[beam, self.beams[slot]]
            if shared != 0:
                add_scaled(self.kalman_gains, -precision * shared, self.influence[slot])
        return self.kalman_gains

    def add(self, beam: int, reading_dbm: float, noise_variance: float) -> None:
        """The Kalman update with one reading, whose noise has that variance in dB^2."""
        if self.state.slots == len(self.beams):
            self.reset()
        gains, own = self.gains_of(beam, noise_variance), self.state.slots
        for slot in range(self.state.slots):
            if abs(self.influence[slot, beam]) > _NEGLIGIBLE:
                add_scaled(self.influence[slot], -self.influence[slot, beam], gains)
            if self.beams[slot] == beam:
                own = slot
        if own == self.state.slots:
            self.influence[own].fill(np.float32(0))
            self.beams[own], self.readings_dbm[own], self.precisions[own] = beam, 0.0, 0.0
            self.state.slots += 1
        add_scaled(self.influence[own], 1.0, gains)
        add_scaled(self.slopes, -self.slopes[beam], gains)
        self.precisions[own] += 1 / noise_variance
        share = 1 / (noise_variance * self.precisions[own])
        self.readings_dbm[own] += share * (reading_dbm - self.readings_dbm[own])
        state = self.state
        state.changes, state.beam, state.reading_dbm = state.changes + 1, beam, reading_dbm
        spread = np.float32(self.variances[beam] + noise_variance)
        for other in range(len(gains)):
            variance = self.variances[other] - spread * gains[other] * gains[other]
            self.variances[other] = max(variance, _LEAST_VARIANCE)

    def expect(
        self, into_dbm: np.ndarray, level_dbm: np.float32, step_db: np.float32, depths: np.ndarray
    ) -> None:
        """Fill `into_dbm` with the RSRP that one hypothesis expects, with its residual included.

        Without the residual, the hypothesis expects level_dbm - step_db * depths.
        """
        for beam in range(len(into_dbm)):
            into_dbm[beam] = level_dbm - step_db * np.float32(depths[beam])
        for slot in range(self.state.slots):
            expected_dbm = level_dbm - step_db * np.float32(depths[self.beams[slot]])
            add_scaled(into_dbm, self.readings_dbm[slot] - expected_dbm, self.influence[slot])
