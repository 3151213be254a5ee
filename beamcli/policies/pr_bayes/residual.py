"""Gaussian-process regression of what a hypothesis gets wrong: a residual, smooth over the beams.

The estimate is linear in the data, with weights that depend only on which beams were read
(Rasmussen and Williams 2006, "Gaussian Processes for Machine Learning", section 2.2). So one Kalman
filter serves every hypothesis. Each beam that was read has a slot s. For any curve d of rewards,

    estimate[a] = sum over s of influence[s, a] (readings_dbm[s] - d[beams[s]]).
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import add_scaled
from beamcli.policies.contract import Problem
from beamcli.policies.inference.correlations import end_separations, gaussian_kernel
from beamcli.policies.pr_bayes.constants import TUNED

_MOST_SLOTS = 256
_LEAST_DEVIATION_DB = 0.03
# Rounding must not leave a negative variance.
_LEAST_VARIANCE = np.float32(1e-5)
_LEAST_INFLUENCE = 1e-6


def prior_covariance(problem: Problem, deviation_db: float) -> np.ndarray:
    """(arms, arms), in dB^2. For pairs, the correlations at the two ends multiply."""
    at_station, at_user = map(_correlation, end_separations(problem))
    return np.kron(at_station, max(deviation_db, _LEAST_DEVIATION_DB) ** 2 * at_user)


def _correlation(separation: np.ndarray) -> np.ndarray:
    """About the Gaussian kernel of the distance in beam widths, and exactly 0 for distant ones.

    Taken as the overlap of two bumps, that is a valid correlation for any layout of beams.
    """
    near = np.minimum(separation, TUNED.reach_widths, dtype=np.float32)
    bumps = gaussian_kernel(near, TUNED.correlation_widths / 2**0.5)
    bumps *= separation < TUNED.reach_widths
    bumps /= np.linalg.norm(bumps, axis=1, keepdims=True)
    return bumps @ bumps.T


class ResidualProcess(NamedTuple):
    """There are at most 256 slots, which keeps a thread's memory small on any codebook.

    covariance: (beams, beams), of the prior, in dB^2.
    variances: (beams,), of the estimate, in dB^2.
    readings_dbm, precisions: (slots,), a beam's weighted mean reading and its weight.
    smoothed_dbm: (beams,), the estimate for d = 0.
    slopes: (beams,), the share of an error common to all beams that the estimate misses.
    kalman_gains: (beams,), as left by `gains_of`.

    `state.changes` counts the readings added or forgotten, of which the last was of `state.beam`.
    """

    covariance: np.ndarray
    variances: np.ndarray
    influence: np.ndarray
    beams: np.ndarray
    readings_dbm: np.ndarray
    precisions: np.ndarray
    smoothed_dbm: np.ndarray
    slopes: np.ndarray
    kalman_gains: np.ndarray
    state: Scalars

    @staticmethod
    def new(covariance: np.ndarray) -> "ResidualProcess":
        beams = len(covariance)
        slots = min(beams + 1, _MOST_SLOTS)
        return ResidualProcess(
            covariance=constant(covariance),
            variances=aligned(np.zeros(beams)),
            influence=aligned(np.zeros((slots, beams))),
            beams=np.zeros(slots, np.int64),
            readings_dbm=np.zeros(slots),
            precisions=np.zeros(slots),
            smoothed_dbm=aligned(np.zeros(beams)),
            slopes=aligned(np.zeros(beams)),
            kalman_gains=aligned(np.zeros(beams)),
            state=scalars(slots=0, changes=0, beam=0),
        )

    def reset(self) -> None:
        self.variances.fill(self.covariance[0, 0])
        self.smoothed_dbm.fill(np.float32(0))
        self.slopes.fill(np.float32(1))
        self.state.slots = self.state.changes = 0

    def gains_of(self, beam: int, noise_variance: float) -> np.ndarray:
        """How far a reading of `beam` would move the estimate, per dB of innovation."""
        precision = 1 / (self.variances[beam] + noise_variance)
        self.kalman_gains.fill(np.float32(0))
        add_scaled(self.kalman_gains, precision, self.covariance[beam])
        for slot in range(self.state.slots):
            shared = self.covariance[beam, self.beams[slot]]
            if shared != 0:
                add_scaled(self.kalman_gains, -precision * shared, self.influence[slot])
        return self.kalman_gains

    def add(self, beam: int, reading_dbm: float, noise_variance: float) -> None:
        gains, own = self.gains_of(beam, noise_variance), self.state.slots
        for slot in range(self.state.slots):
            if abs(self.influence[slot, beam]) > _LEAST_INFLUENCE:
                add_scaled(self.influence[slot], -self.influence[slot, beam], gains)
            if self.beams[slot] == beam:
                own = slot
        if own == self.state.slots:
            self.influence[own].fill(np.float32(0))
            self.beams[own], self.readings_dbm[own], self.precisions[own] = beam, 0.0, 0.0
            self.state.slots += 1
        add_scaled(self.influence[own], 1.0, gains)
        self.move(beam, reading_dbm, 1.0, gains)
        self.precisions[own] += 1 / noise_variance
        share = 1 / (noise_variance * self.precisions[own])
        self.readings_dbm[own] += share * (reading_dbm - self.readings_dbm[own])
        spread = np.float32(self.variances[beam] + noise_variance)
        for other in range(len(gains)):
            variance = self.variances[other] - spread * gains[other] * gains[other]
            self.variances[other] = max(variance, _LEAST_VARIANCE)
        if self.state.slots == len(self.beams):
            self.forget_weakest()

    def move(self, beam: int, reading_dbm: float, factor: float, gains: np.ndarray) -> None:
        add_scaled(self.smoothed_dbm, factor * (reading_dbm - self.smoothed_dbm[beam]), gains)
        add_scaled(self.slopes, -factor * self.slopes[beam], gains)
        self.state.changes, self.state.beam = self.state.changes + 1, beam

    def forget_weakest(self) -> None:
        """Free the slot of the lowest reading, as if that beam had never been read."""
        weakest, last = 0, self.state.slots - 1
        for slot in range(self.state.slots):
            if self.readings_dbm[slot] < self.readings_dbm[weakest]:
                weakest = slot
        beam, row = self.beams[weakest], self.influence[weakest]
        unexplained = max(1 - row[beam], _LEAST_INFLUENCE)
        for slot in range(self.state.slots):
            if slot != weakest:
                add_scaled(self.influence[slot], self.influence[slot, beam] / unexplained, row)
        self.move(beam, self.readings_dbm[weakest], -1 / unexplained, row)
        spread = 1 / (self.precisions[weakest] * unexplained)
        for other in range(len(row)):
            self.variances[other] += spread * row[other] * row[other]
            row[other] = self.influence[last, other]
        self.beams[weakest], self.precisions[weakest] = self.beams[last], self.precisions[last]
        self.readings_dbm[weakest] = self.readings_dbm[last]
        self.state.slots = last
