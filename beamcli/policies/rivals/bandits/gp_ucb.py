"""GP-UCB over the beams' directions."""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Gt

from beamcli.kernels.random import Stream
from beamcli.kernels.state import aligned
from beamcli.kernels.vector import argmax, random_argmax
from beamcli.policies.contract import Problem, Turn, declare
from beamcli.policies.models.gaussian_process import GaussianProcess

# A constant in the covariance absorbs the link's unknown level.
_LEVEL_DEVIATION_DB = 20.0


@declare("Srinivas et al. 2010; the kernel is ours")
class GpUcb(NamedTuple):
    """Read a random beam, then maximise the Gaussian-process mean plus `optimism` deviations.

    The prior mean is the first reading, and the covariance of beams d widths apart is
    deviation^2 exp(-d^2 / (2 length^2)) + 20^2.

    A larger array's peak is narrower, and stands higher over its side lobes. So by default each
    doubling of the aperture past 16 elements adds 0.5 to `optimism` and a fifth to `length`.
    """

    optimism: float
    noise_variance: float
    process: GaussianProcess
    scores: np.ndarray

    @staticmethod
    def build(
        problem: Problem,
        optimism: Annotated[
            float | None, Ge(0), "Deviations added to the mean: 2, and more on larger arrays."
        ] = None,
        deviation_db: Annotated[float, Gt(0), "Prior deviation of a beam's reward."] = 8.0,
        length: Annotated[
            float | None, Gt(0), "Correlation length in beam widths: 0.7, and more likewise."
        ] = None,
        misfit_db: Annotated[float, Ge(0), "Model error, added to the noise in power."] = 2.0,
    ) -> "GpUcb":
        doublings = _doublings(problem)
        optimism = max(2 + doublings / 2, 1.75) if optimism is None else optimism
        length = length or 0.7 * 1.2 ** max(doublings, 0)
        prior = deviation_db**2 * _correlations(problem.separation, length) + _LEVEL_DEVIATION_DB**2
        process = GaussianProcess.new(prior, problem.horizon)
        noise_variance = problem.noise_db**2 + misfit_db**2
        return GpUcb(optimism, noise_variance, process, aligned(np.zeros(problem.arms)))

    def reset(self, random: Stream) -> None:
        self.process.reset()

    def choose(self, turn: Turn) -> int:
        if turn.step == 0:
            return turn.random.below(len(self.scores))
        means_db, variances = self.process.means_db, self.process.variances
        for beam in range(len(self.scores)):
            deviation_db = np.sqrt(abs(variances[beam]))
            self.scores[beam] = means_db[beam] + np.float32(self.optimism) * deviation_db
        return random_argmax(self.scores, turn.random)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if turn.step == 0:
            self.process.means_db[:] = reading_dbm
        self.process.add(arm, reading_dbm, self.noise_variance)

    def recommend(self) -> int:
        return argmax(self.process.means_db)

    def fitted_dbm(self) -> np.ndarray:
        return self.process.means_db.copy()


def _doublings(problem: Problem) -> float:
    """Of the aperture past 16 elements half a wavelength apart, whose beams are 2 / 16 wide."""
    if problem.codebook is None:
        return 0.0
    return float(np.log2(np.prod(2 / np.median(problem.codebook.widths, axis=0)) / 16))


def _correlations(separation: np.ndarray, length: float) -> np.ndarray:
    """Less its negative eigenvalues, which distances that wrap around or vary in unit can give."""
    strengths, shapes = np.linalg.eigh(np.exp(-((separation / length) ** 2) / 2))
    return (shapes * strengths.clip(0) @ shapes.T).astype(np.float32)
