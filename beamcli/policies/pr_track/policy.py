"""pr-track: an upper confidence bound over two models of a moving user's beams.

A point-mass filter follows the strongest path, and a time-varying Gaussian process keeps every
other peak. With m and s a model's mean and deviation of a beam's true RSRP, the policy reads the
beam with the highest index

    m_process + optimism s_process + trust max(m_path + dither s_path, -deviation_db).

Here m_path is counted from the path's level. The lower limit keeps a trusted path from stopping
the search for a stronger one. The policy recommends by the same index without optimism and dither,
with the path carried on to the time that is asked for. The trust rises when the path moves
steadily, because the process lags behind a moving peak. In a burst, each chosen beam lowers the
index around it (local penalisation; Gonzalez, Dai, Hennig and Lawrence 2016).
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
from beamcli.policies.inference.correlations import end_separations, gaussian_kernel, length_factor
from beamcli.policies.inference.observation import LOST_SHARE, MissedDetections, ObservationModel
from beamcli.policies.pr_track import constants as tuned
from beamcli.policies.pr_track.forecast import PathForecast
from beamcli.policies.pr_track.gaussian_process import MEAN, FadingGaussianProcess
from beamcli.policies.pr_track.grid import DirectionGrid
from beamcli.policies.pr_track.path_filter import GAIN, PathFilter

# A reading further than this from the level may be a faulty report, and is clipped.
_MOST_OVER_LEVEL_DB, _MOST_UNDER_LEVEL_DB = 25.0, 60.0
# If more readings in a row than this are clipped, the policy starts anew.
_MOST_OUTLIERS = 2
# Longer times count as this long, which keeps float32 arithmetic finite.
_MOST_PERIODS = 1e6
# The time between readings on tasks that state none. It is the default of --step-ms.
_USUAL_PERIOD_MS = 20.0

_FACTOR = Interval(ge=0, le=100)
_ABILITIES = Can.PAIRS | Can.OBEY_MASK | Can.TAKE_ANY_READING | Can.CHOOSE_BURST
_ZERO, _ONE = np.float32(0), np.float32(1)


@declare("ours", Needs.CODEBOOK, abilities=_ABILITIES)
class PrTrack(NamedTuple):
    """Follow the strongest path with a Bayes filter, and watch for other paths that may beat it.

    The filter knows the beams' shapes, so it can place a peak finely and look ahead. Its deviation
    makes the readings alternate between the flanks of the peak. The process's deviation sends a
    probe to beams that have long gone unread, where a stronger path may have appeared.

    Pairs are stored at user beam * width + station beam, so that the long loops vectorise.
    station_overlaps, user_overlaps: (beams, beams), the shape of a burst's penalty at each end.
    scores: (3, user beams * width): the index, the ranking, and the ranking by arm number.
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
            float,
            _FACTOR,
            Search(0.5, 8),
            "How much the policy explores other paths, in standard deviations of a beam's RSRP.",
        ] = 3.0,
        dither: Annotated[
            float,
            _FACTOR,
            Search(0.1, 3),
            "How much it explores around the tracked path, in standard deviations per reading.",
        ] = 1.1,
        pace: Annotated[
            float,
            Interval(ge=0.01, le=50),
            Search(0.1, 10),
            "Multiplies the rate at which readings of other paths are forgotten.",
        ] = 1.0,
    ) -> "PrTrack":
        if problem.user_beams > 1 and problem.user_codebook is None:
            raise BeamcliError("pr-track needs to know the user's beams, and these pairs do not.")
        constants, observation = tuned.FITTED, ObservationModel.of(problem)
        period_ms = problem.period_ms or _USUAL_PERIOD_MS
        period_s = period_ms / 1000
        grid = DirectionGrid.of(problem, constants)
        forecast = PathForecast.new(grid, constants)
        width = forecast.compressed_db.shape[1]
        # Rounding leaves no denormal number, whose products are slow.
        station_overlaps, user_overlaps = (
            constant(gaussian_kernel(separation, 1 / constants.resolution).round(6))
            for separation in end_separations(problem)
        )
        # The best rate at which to look for other paths grows with the square root of the number of
        # readings at hand, which is counted per burst, or else per usual period.
        readings = problem.burst if problem.predicting else _USUAL_PERIOD_MS / period_ms
        settings = {
            "optimism": optimism,
            "dither": dither * problem.burst,
            "fading": pace * readings**0.5 * length_factor(problem),
            "period_s": period_s,
            "null_db": grid.station_db.min(),
            # The process gains more from a burst than the path does.
            "trust_factor": problem.burst**-0.5,
        }
        variables = {"started": False, "time": 0.0, "outliers": 0, "beam": 0, "user_beam": 0}
        return PrTrack(
            float(problem.ahead),
            width,
            observation,
            PathFilter.new(grid, period_s, problem.burst, observation.thermal_dbm, constants),
            forecast,
            FadingGaussianProcess.new(problem, width, constants),
            MissedDetections.new(problem.arms),
            station_overlaps,
            user_overlaps,
            aligned(np.zeros((3, width * problem.user_beams))),
            scalars(
                **{name: np.float32(value) for name, value in settings.items()},
                **variables,
                trust=_ONE,
            ),
        )

    def reset(self, random: Stream) -> None:
        self.state.started = False
        self.missed.clear()

    def seconds_until(self, time: float) -> np.float32:
        """The seconds from the last reading to `time`, which is given in periods."""
        periods = min(max(time - self.state.time, -_MOST_PERIODS), _MOST_PERIODS)
        return np.float32(periods) * self.state.period_s

    def choose(self, turn: Turn) -> int:
        state, scores, width = self.state, self.scores[0], self.width
        beams, user_beams = len(self.station_overlaps), len(self.user_overlaps)
        if turn.slot > 0:
            penalty_db = self.path.constants.deviation_db * (_ONE + state.trust)
            for user_beam in range(user_beams):
                row = scores[user_beam * width : user_beam * width + beams]
                factor = -penalty_db * self.user_overlaps[state.user_beam, user_beam]
                add_scaled(row, factor, self.station_overlaps[state.beam])
        elif state.started:
            samples = self.path.sample(self.seconds_until(turn.time))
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
        state, path, observation = self.state, self.path, self.observation
        beam, user_beam = divmod(arm, len(self.user_overlaps))
        self.forecast.fill_gains(path.hypotheses[GAIN], beam, user_beam)
        value_dbm = np.float32(
            self.screened_dbm(reading_dbm) if turn.detected else observation.bound_dbm(reading_dbm)
        )
        if not state.started:
            state.started, state.time = True, turn.time
            # An undetected first reading may be a lost report, so one clipped reading after it
            # restarts the policy.
            state.outliers = 0 if turn.detected else _MOST_OUTLIERS
            path.reset(value_dbm)
            self.process.reset(value_dbm)
        seconds, state.time = max(self.seconds_until(turn.time), _ZERO), turn.time

        variance = np.float32(observation.variance(float(value_dbm)))
        lost_chance = _ZERO if turn.detected else np.float32(LOST_SHARE)
        if seconds > 0:
            path.predict(seconds)
        belief = max(_ONE - lost_chance / path.correct(value_dbm, variance, lost_chance), _ZERO)
        # A beam that goes undetected again and again is weak, whatever the filter expects of it.
        self.missed.add(arm, turn.detected)
        belief = _ONE if self.missed.lasting(arm) else belief
        state.trust = state.trust_factor * (self.path_precision() + path.motion())

        place = user_beam * self.width + beam
        self.process.update(
            place,
            self.process_value_dbm(place, value_dbm, turn.detected),
            variance + path.constants.misfit_variance,
            belief,
            min(state.fading * path.jump_hz() * seconds, _ONE),
            path.state.level_dbm - path.constants.deviation_db,
        )

    def path_precision(self) -> np.float32:
        """The variance of a reading at the peak, over that variance plus the path's own misfit.

        It is near 0 if readings are almost exact and the beams differ from the filter's table.
        """
        constants, state = self.path.constants, self.path.state
        noise = np.float32(self.observation.variance(state.level_dbm)) + constants.misfit_variance
        return noise / (noise + (state.misfit_slope * constants.compression_db) ** 2)

    def screened_dbm(self, reading_dbm: float) -> float:
        """Clip a reading to the plausible range. Too many clipped in a row restart the policy."""
        state, level_dbm = self.state, float(self.path.state.level_dbm)
        cut_dbm = max(reading_dbm, level_dbm - _MOST_UNDER_LEVEL_DB)
        cut_dbm = min(cut_dbm, level_dbm + _MOST_OVER_LEVEL_DB)
        state.outliers = state.outliers + 1 if cut_dbm != reading_dbm else 0
        state.started = state.started and state.outliers <= _MOST_OUTLIERS
        return cut_dbm if state.started else reading_dbm

    def process_value_dbm(self, place: int, value_dbm: np.float32, detected: bool) -> np.float32:
        """Return the value that the Gaussian process gets in place of a reading.

        The process can model neither undetected readings nor deep nulls. So a reading is lowered by
        `deviation_db` times the share of its power that is noise, and an undetected one by all of
        `deviation_db`. The value is never under the path's nulls, unless the beam was undetected
        and its mean is lower still.
        """
        state, path = self.state, self.path
        noise_share = (
            np.float32(self.observation.noise_share(float(value_dbm))) if detected else _ONE
        )
        value_dbm = (
            max(value_dbm, path.floor.state.thermal_dbm) - path.constants.deviation_db * noise_share
        )
        value_dbm = max(value_dbm, path.state.level_dbm + state.null_db)
        return value_dbm if detected else min(value_dbm, self.process.arms[MEAN, place])

    def recommend(self) -> int:
        return self.recommend_at(self.state.time + self.ahead)

    def recommend_at(self, time: float) -> int:
        state, scores = self.state, self.scores[1]
        if not state.started:
            scores[:] = _ZERO
            return 0
        samples = self.path.sample(self.seconds_until(time))
        self.forecast.fill_index(scores, samples, self.process.arms, _ZERO, _ZERO, state.trust)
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
        """The mean of the two models' estimates, with the weights 1 and `trust`."""
        trust, level_dbm = float(self.state.trust), float(self.path.state.level_dbm)
        return (self.beam_scores().astype(float) + trust * level_dbm) / (1 + trust)
