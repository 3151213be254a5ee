"""Tracking with two models that fail in different ways: one sharp path, and a blurred map."""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.kernels.vector import argmax
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.pr_track.beam_map import fade, new_beam_map
from beamcli.policies.pr_track.path_filter import PathFilter
from beamcli.policies.pr_track.process import GaussianProcess

# For each of the filter's motions: its say against the map's 1, and the map's rate of fading.
TRUST = (0.35, 1.2, 1.2, 1.2)
FADING = (0.0035, 0.013, 0.013, 0.013)
# What neither model describes, in dB^2. It is added to the noise and to the filter's forecasts.
MISFIT_VARIANCE = 0.5

_FACTOR = Interval(ge=0, le=100)


@declare("ours", Needs.CODEBOOK)
class PrTrack(NamedTuple):
    """Follow the strongest path by a Bayes filter, and other peaks by a map that fades.

    After a random beam, maximise

        map mean + optimism map deviation + trust (path mean + dither path deviation).

    The `PathFilter` knows the beams' shapes, so it places a peak finely and keeps up with it; its
    deviation makes readings alternate between the peak's flanks. Alone it would stay on a weaker
    path. The `beam_map` remembers every peak, and its deviation sends a probe to those long unread.
    The filter also infers how the path moves, which sets the trust and the rate of fading.
    """

    optimism: float
    dither: float
    pace: float
    path: PathFilter
    beam_map: GaussianProcess
    path_means_db: np.ndarray
    path_variances: np.ndarray
    scores: np.ndarray
    now: Scalars

    @staticmethod
    def build(
        problem: Problem,
        optimism: Annotated[float, _FACTOR, "Deviations added to the map's mean."] = 3.0,
        dither: Annotated[float, _FACTOR, "Deviations added to the path's mean."] = 0.8,
        pace: Annotated[float, Interval(ge=0.01, le=50), "Scales how fast the map fades."] = 1.0,
    ) -> "PrTrack":
        assert problem.codebook is not None
        noise_variance = problem.noise_db**2 + MISFIT_VARIANCE
        means_db, variances, scores = (aligned(np.zeros(problem.arms)) for _ in range(3))
        return PrTrack(
            optimism,
            dither,
            pace,
            PathFilter.new(problem.codebook, noise_variance),
            new_beam_map(problem.separation, noise_variance),
            means_db,
            variances,
            scores,
            scalars(first_dbm=0.0, trust=0.0),
        )

    def reset(self, random: Stream) -> None:
        self.path.reset()
        self.beam_map.reset()

    def choose(self, turn: Turn) -> int:
        if turn.step == 0:
            return turn.random.below(len(self.scores))
        return self.best_beam(np.float32(self.optimism), np.float32(self.dither))

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if turn.step == 0:
            self.now.first_dbm = reading_dbm
        reading_db = np.float32(reading_dbm - self.now.first_dbm)
        self.path.move()
        self.path.weigh(arm, reading_db)
        self.path.normalise()
        self.path.forecast(self.path_means_db, self.path_variances)
        self.now.trust = fading = 0.0
        for motion, share in enumerate(self.path.shares):
            self.now.trust += share * TRUST[motion]
            fading += share * FADING[motion]
        self.beam_map.add(arm, reading_db)
        fade(self.beam_map, np.float32(self.pace * fading))

    def recommend(self) -> int:
        return self.best_beam(np.float32(0), np.float32(0))

    def best_beam(self, optimism: np.float32, dither: np.float32) -> int:
        trust, misfit = np.float32(self.now.trust), np.float32(MISFIT_VARIANCE)
        means_db, variances = self.beam_map.means_db, self.beam_map.variances
        for beam in range(len(self.scores)):
            map_db = means_db[beam] + optimism * np.sqrt(abs(variances[beam]))
            path_db = self.path_means_db[beam] + dither * np.sqrt(
                self.path_variances[beam] + misfit
            )
            self.scores[beam] = map_db + trust * path_db
        return argmax(self.scores)

    def fitted_dbm(self) -> np.ndarray:
        sums_db = self.beam_map.means_db + self.now.trust * self.path_means_db
        return self.now.first_dbm + sums_db / (1 + self.now.trust)
