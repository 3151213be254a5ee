"""Tracking with two models that fail in different ways: one sharp path, and a blurred map."""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Interval

from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.kernels.vector import argmax
from beamcli.policies.contract import Can, Needs, Problem, Turn, best_available, declare
from beamcli.policies.inference.choosing import random_available
from beamcli.policies.inference.undetected import MOST_DROP_DB, Silences
from beamcli.policies.pr_track.gaussian_process import FadingGaussianProcess
from beamcli.policies.pr_track.likelihood import MISFIT_VARIANCE, ObservationModel
from beamcli.policies.pr_track.path_filter import PathFilter

# For each of the filter's motions: its say against the map's 1, and the map's rate of fading.
TRUST = (0.35, 1.2, 1.2, 1.2)
FADING = (0.0035, 0.013, 0.013, 0.013)

_FACTOR = Interval(ge=0, le=100)


@declare("ours", Needs.CODEBOOK, abilities=Can.PAIRS | Can.OBEY_MASK | Can.TAKE_ANY_READING)
class PrTrack(NamedTuple):
    """Follow the strongest path by a Bayes filter, and other peaks by a map that fades.

    After a random beam, maximise

        map mean + optimism map deviation + trust (path mean + dither path deviation).

    The `PathFilter` knows the beams' shapes, so it places a peak finely and keeps up with it; its
    deviation makes readings alternate between the peak's flanks. Alone it would stay on a weaker
    path. The map remembers every peak, and its deviation sends a probe to those long unread.
    The filter also infers how the path moves, which sets the trust and the rate of fading.
    """

    optimism: float
    dither: float
    pace: float
    observation: ObservationModel
    path: PathFilter
    gaussian_process: FadingGaussianProcess
    silences: Silences
    scores: np.ndarray
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        optimism: Annotated[float, _FACTOR, "Deviations added to the map's mean."] = 3.0,
        dither: Annotated[float, _FACTOR, "Deviations added to the path's mean."] = 0.8,
        pace: Annotated[float, Interval(ge=0.01, le=50), "Scales how fast the map fades."] = 1.0,
    ) -> "PrTrack":
        assert problem.codebook is not None
        if problem.user_beams > 1 and problem.user_codebook is None:
            raise BeamcliError("pr-track needs to know the user's beams, and these pairs do not.")
        return PrTrack(
            optimism,
            dither,
            pace,
            ObservationModel.of(problem),
            PathFilter.new(problem.codebook, problem.user_codebook),
            FadingGaussianProcess.new(problem),
            Silences.new(problem.arms),
            aligned(np.zeros(problem.arms)),
            scalars(started=False, trust=np.float32(0)),
        )

    def reset(self, random: Stream) -> None:
        self.state.started = False
        self.state.trust = 0
        self.gaussian_process.reset(0.0)
        self.silences.clear()

    def choose(self, turn: Turn) -> int:
        if not self.state.started:
            return random_available(turn)
        self.score(np.float32(self.optimism), np.float32(self.dither))
        return best_available(self.scores, turn) if turn.masked else argmax(self.scores)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if not self.state.started:
            self.state.started = True
            self.path.reset(reading_dbm)
            self.gaussian_process.reset(reading_dbm)
        evidence = self.observation.evidence(reading_dbm, turn.detected)
        likelihood = self.path.add(arm, evidence)
        trust = fading = 0.0
        for motion, share in enumerate(self.path.shares):
            trust += share * TRUST[motion]
            fading += share * FADING[motion]
        self.state.trust = trust
        self.silences.add(arm, turn.detected)
        value_dbm, belief = float(evidence.value_dbm), 1.0
        if not turn.detected:
            # A bound never raises the map, and counts as far as it does not seem a lost report.
            mean_dbm = self.gaussian_process.means_dbm[arm]
            value_dbm = min(max(value_dbm, mean_dbm - MOST_DROP_DB), mean_dbm)
            if not self.silences.lasting(arm):
                belief = max(1 - float(evidence.lost) / likelihood, 0.0)
        self.gaussian_process.add(arm, value_dbm, float(evidence.variance), belief)
        self.gaussian_process.fade(np.float32(self.pace * fading), reading_dbm)

    def recommend(self) -> int:
        return argmax(self.beam_scores())

    def beam_scores(self) -> np.ndarray:
        self.score(np.float32(0), np.float32(0))
        return self.scores

    def score(self, optimism: np.float32, dither: np.float32) -> None:
        station, user, scores = self.path.station, self.path.user, self.scores
        user_beams, misfit = len(user.means_db), np.float32(MISFIT_VARIANCE)
        if user_beams == 1:  # A loop over one user beam would not vectorise.
            for arm in range(len(scores)):
                deviation_db = np.sqrt(station.variances[arm] + misfit)
                scores[arm] = station.means_db[arm] + dither * deviation_db
        else:
            for beam in range(len(station.means_db)):
                row, mean_dbm = scores[beam * user_beams :], station.means_db[beam]
                variance = station.variances[beam] + misfit
                for other in range(user_beams):
                    deviation_db = np.sqrt(variance + user.variances[other])
                    row[other] = mean_dbm + user.means_db[other] + dither * deviation_db
        trust, means_dbm, variances = (
            self.state.trust,
            self.gaussian_process.means_dbm,
            self.gaussian_process.variances,
        )
        for arm in range(len(scores)):
            scores[arm] = (
                means_dbm[arm] + optimism * np.sqrt(abs(variances[arm])) + trust * scores[arm]
            )

    def fitted_dbm(self) -> np.ndarray:
        path_dbm = np.add.outer(self.path.station.means_db, self.path.user.means_db).ravel()
        return (self.gaussian_process.means_dbm + self.state.trust * path_dbm) / (
            1 + float(self.state.trust)
        )
