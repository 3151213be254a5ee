"""GP-UCB over the beams' directions."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Gt

from beamcli.kernels.random import Stream
from beamcli.kernels.state import aligned
from beamcli.kernels.vector import random_argmax
from beamcli.policies.contract import Problem, Turn, declare
from beamcli.policies.models.gaussian_process import GaussianProcess

# A constant in the covariance absorbs the link's unknown level.
_LEVEL_DEVIATION_DB = 20.0


@declare("Srinivas et al. 2010; the kernel is ours")
class GpUcb(NamedTuple):
    """Read a random beam, then maximise the Gaussian-process mean plus `optimism` deviations.

    The prior mean is the first reading, and the covariance of beams d widths apart is
    deviation^2 exp(-d^2 / (2 length^2)) + 20^2.
    """

    optimism: float
    process: GaussianProcess
    scores: np.ndarray

    @staticmethod
    def build(
        problem: Problem,
        optimism: Annotated[float, Ge(0), "Deviations added to the mean."] = 2.0,
        deviation_db: Annotated[float, Gt(0), "Prior deviation of a beam's reward."] = 8.0,
        length: Annotated[float, Gt(0), "Correlation length in beam widths."] = 0.7,
        misfit_db: Annotated[float, Ge(0), "Model error, added to the noise in power."] = 2.0,
    ) -> "GpUcb":
        prior = deviation_db**2 * np.exp(-((problem.separation / length) ** 2) / 2)
        strengths, shapes = np.linalg.eigh(prior + _LEVEL_DEVIATION_DB**2)
        kept = strengths > min(1e-3, strengths[-1] / 2)
        features = (shapes[:, kept] * np.sqrt(strengths[kept])).T
        process = GaussianProcess.new(features, problem.noise_db**2 + misfit_db**2, np.float64)
        return GpUcb(optimism, process, aligned(np.zeros(problem.arms)))

    def reset(self, random: Stream) -> None:
        self.process.reset()

    def choose(self, turn: Turn) -> int:
        if turn.step == 0:
            return turn.random.below(len(self.scores))
        for beam in range(len(self.scores)):
            deviation_db = math.sqrt(max(self.process.variances[beam], 0.0))
            self.scores[beam] = self.process.means_db[beam] + self.optimism * deviation_db
        return random_argmax(self.scores, turn.random)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if turn.step == 0:
            self.process.means_db[:] = reading_dbm
        self.process.add(arm, reading_dbm)

    def recommend(self) -> int:
        return int(np.argmax(self.process.means_db))

    def fitted_dbm(self) -> np.ndarray:
        return self.process.means_db.copy()
