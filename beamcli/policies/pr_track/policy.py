"""pr-track: an upper confidence bound over two models that fail in different ways.

A point-mass filter follows the strongest path, and a time-varying Gaussian process (GP) keeps every
other peak. With m and s a model's mean and deviation of an arm's reward, the policy reads the arm
of highest index

    m_GP + optimism s_GP + trust (m_path + dither s_path),

and recommends that of highest m_GP + trust m_path, with the path carried on to the time asked. The
filter infers how the path moves and how often it fails to explain a reading, which sets the trust.
In a burst, each beam chosen lowers the index around it (local penalisation; Gonzalez, Dai, Hennig
and Lawrence 2016).
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Interval

from beamcli.declarations import Search
from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import add_scaled, argmax, random_argmax
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.inference.correlations import end_separations, gaussian_kernel
from beamcli.policies.inference.observation import MOST_DROP_DB, MissedDetections, ObservationModel
from beamcli.policies.pr_track import constants as tuned
from beamcli.policies.pr_track.forecast import PathForecast, end_gains_db
from beamcli.policies.pr_track.gaussian_process import MEAN, FadingGaussianProcess
from beamcli.policies.pr_track.path_filter import GAIN, PathFilter

# A reading is cut to this range around the recent peak, which follows lower readings at this rate.
_MOST_OVER_PEAK_DB, _MOST_UNDER_PEAK_DB, _PEAK_RATE = 25.0, 60.0, 0.1
# If more than this many in a row are cut, the link has changed and the policy starts afresh.
_MOST_OUTLIERS = 2

_FACTOR = Interval(ge=0, le=100)
_ABILITIES = Can.PAIRS | Can.OBEY_MASK | Can.TAKE_ANY_READING | Can.CHOOSE_BURST
_ZERO, _ONE = np.float32(0), np.float32(1)


@declare("ours", Needs.CODEBOOK, abilities=_ABILITIES)
class PrTrack(NamedTuple):
    """Follow the strongest path by a Bayes filter, and other peaks by a fading Gaussian process.

    The filter knows the beams' shapes, so it places a peak finely, keeps up with it and looks
    ahead. Its deviation makes readings alternate between the peak's flanks. Alone it would stay on
    a weaker path, so the process's deviation sends a probe to arms that have long gone unread.

    Arms are stored in the order user beam * width + station beam, so that long loops vectorise.
    station_overlaps, user_overlaps: (beams, beams), the shape of a burst's penalty at each end.
    scores: (3, user beams * width): the index, the ranking, and the ranking in the arms' own order.
    """

    ahead: float
    width: int
    observation: ObservationModel
    path: PathFilter
    forecast: PathForecast
    process: FadingGaussianProcess
    missed: MissedDetections
    station_overlaps: np.ndarray
    user_overlaps: np.ndarray
    scores: np.ndarray
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        optimism: Annotated[
            float, _FACTOR, Search(0.5, 8), "Deviations added to the process's mean."
        ] = 3.0,
        dither: Annotated[
            float, _FACTOR, Search(0.1, 3), "Deviations added to the path's mean."
        ] = 0.8,
        pace: Annotated[
            float, Interval(ge=0.01, le=50), Search(0.1, 10), "Scales how fast the process fades."
        ] = 1.0,
    ) -> "PrTrack":
        if problem.user_beams > 1 and problem.user_codebook is None:
            raise BeamcliError("pr-track needs to know the user's beams, and these pairs do not.")
        constants = tuned.PREDICTING if problem.predicting else tuned.TRACKING
        station_db, user_db = end_gains_db(problem, constants)
        path = PathFilter.new((*station_db.shape[1::-1], *user_db.shape[1::-1]), constants)
        forecast = PathForecast.new(station_db, user_db, constants.forecast_depth_db)
        width = forecast.station_db.shape[1]
        # Rounding leaves no denormal number, whose products are slow.
        station_overlaps, user_overlaps = (
            constant(gaussian_kernel(separation, constants.penalty_widths).round(6))
            for separation in end_separations(problem)
        )
        return PrTrack(
            float(problem.ahead),
            width,
            ObservationModel.of(problem, constants.misfit_db),
            path,
            forecast,
            FadingGaussianProcess.new(problem, width, constants),
            MissedDetections.new(problem.arms),
            station_overlaps,
            user_overlaps,
            aligned(np.zeros((3, width * problem.user_beams))),
            scalars(
                optimism=np.float32(optimism),
                dither=np.float32(dither * constants.dither_scale),
                pace=np.float32(pace),
                started=False,
                time=0.0,
                trust=_ONE,
                peak_dbm=0.0,
                outliers=0,
                beam=0,
                user_beam=0,
            ),
        )

    def reset(self, random: Stream) -> None:
        self.state.started = False
        self.missed.clear()

    def choose(self, turn: Turn) -> int:
        state, scores, width = self.state, self.scores[0], self.width
        beams, user_beams = len(self.station_overlaps), len(self.user_overlaps)
        if turn.slot > 0:
            penalty_db = self.path.constants.penalty_db * (_ONE + state.trust)
            for user_beam in range(user_beams):
                row = scores[user_beam * width : user_beam * width + beams]
                factor = -penalty_db * self.user_overlaps[state.user_beam, user_beam]
                add_scaled(row, factor, self.station_overlaps[state.beam])
        elif state.started:
            samples = self.path.sample(np.float32(turn.time - state.time))
            factors = state.optimism, state.dither, state.trust
            self.forecast.fill_index(scores, samples, self.process.arms, *factors)
        else:
            scores[:] = _ZERO
        if turn.masked or not state.started:
            for user_beam in range(user_beams):
                for beam in range(width):
                    if beam >= beams or not turn.available[beam * user_beams + user_beam]:
                        scores[user_beam * width + beam] = -np.inf
        state.user_beam, state.beam = divmod(random_argmax(scores, turn.random), width)
        return state.beam * user_beams + state.user_beam

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        state, path, process = self.state, self.path, self.process
        if state.started and turn.detected:
            cut_dbm = max(reading_dbm, state.peak_dbm - _MOST_UNDER_PEAK_DB)
            cut_dbm = min(cut_dbm, state.peak_dbm + _MOST_OVER_PEAK_DB)
            state.outliers = state.outliers + 1 if cut_dbm != reading_dbm else 0
            state.started = state.outliers <= _MOST_OUTLIERS
            reading_dbm = cut_dbm if state.started else reading_dbm
        if not state.started:
            state.started, state.outliers = True, 0
            state.time, state.peak_dbm = turn.time, reading_dbm
            path.reset(reading_dbm)
            process.reset(np.float32(reading_dbm))

        likelihood = self.observation.likelihood(reading_dbm, turn.detected, 1)
        periods, state.time = np.float32(max(turn.time - state.time, 0.0)), turn.time
        beam, user_beam = divmod(arm, len(self.user_overlaps))
        self.forecast.gains(path.directions[GAIN], beam, user_beam)
        path.predict(periods)
        evidence = path.correct(likelihood, periods)
        trust = fading = _ZERO
        for motion in range(len(path.shares)):
            trust += path.shares[motion] * path.motions[motion].trust
            fading += path.shares[motion] * path.motions[motion].fading
        state.trust, fading = trust, min(state.pace * fading * periods, _ONE)

        self.missed.add(arm, turn.detected)
        place, value_dbm, belief = user_beam * self.width + beam, likelihood.value_dbm, _ONE
        if not turn.detected:
            # A bound never raises the process, and counts as far as it does not seem a lost report.
            mean_dbm = process.arms[MEAN, place]
            value_dbm = min(max(value_dbm, mean_dbm - np.float32(MOST_DROP_DB)), mean_dbm)
            if not self.missed.lasting(arm):
                belief = max(_ONE - likelihood.lost / evidence, _ZERO)
        elif likelihood.step > 0:
            # The process has no bounds, so a reading that may be noise alone counts as a low one.
            noise_mass = likelihood.step * path.constants.faint_span_db
            value_dbm -= path.constants.faint_drop_db * noise_mass / (noise_mass + likelihood.bump)
        prior_dbm = path.level_dbm() - path.constants.depth_db
        process.update(place, value_dbm, likelihood.variance, belief, fading, prior_dbm)
        if not (state.outliers and turn.detected):
            rise_db = value_dbm - state.peak_dbm
            state.peak_dbm += max(rise_db, _PEAK_RATE * rise_db)

    def recommend(self) -> int:
        return self.recommend_at(self.state.time + self.ahead)

    def recommend_at(self, time: float) -> int:
        scores, samples = self.scores[1], self.path.sample(np.float32(time - self.state.time))
        factors = _ZERO, _ZERO, self.state.trust
        self.forecast.fill_index(scores, samples, self.process.arms, *factors)
        user_beam, beam = divmod(argmax(scores), self.width)
        return beam * len(self.user_overlaps) + user_beam

    def beam_scores(self) -> np.ndarray:
        self.recommend()
        beams, user_beams = len(self.station_overlaps), len(self.user_overlaps)
        for beam in range(beams):
            for user_beam in range(user_beams):
                place = user_beam * self.width + beam
                self.scores[2, beam * user_beams + user_beam] = self.scores[1, place]
        return self.scores[2, : beams * user_beams]

    def fitted_dbm(self) -> np.ndarray:
        """The mean of both models, weighed by the trust."""
        trust, level_dbm = float(self.state.trust), float(self.path.level_dbm())
        return (self.beam_scores().astype(float) + trust * level_dbm) / (1 + trust)
