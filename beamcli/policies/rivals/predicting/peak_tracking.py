"""Untrained predictors that follow the strongest reading of each burst, and model no channel.

Of every 8 beams in a burst, `local` lie around the predicted beam. The others are spread evenly,
at an offset that changes with each burst. The burst's readings r_a give one measurement z of the
peak's beam number, which is the centroid of the beams a near the strongest:

    z = sum_a w_a a / sum_a w_a,    w_a = 10^(sharpness r_a / 10).

The predictors differ in how they turn the measurements into a line z(t) = position + speed t:

    hold          the last strongest beam, with no speed
    extrapolate   the Theil-Sen line (Sen 1968): the median of the slopes between all pairs
    kalman        a Kalman filter of nearly constant velocity (Bar-Shalom, Li and Kirubarajan 2001)

A far beam that reads `margin_db` over all the near ones starts a new line. The defaults of
`extrapolate` and `kalman` were chosen on the tuning links and DeepSense scenario 1 together.
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Interval

from beamcli.declarations import Search
from beamcli.kernels.compiler import kernel
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import largest, random_argmax
from beamcli.policies.contract import Can, Needs, Problem, Turn, best_available, declare

Local = Annotated[
    int,
    Interval(ge=0, le=8),
    Search(0, 8),
    "Of every 8 beams in a burst, this many lie around the predicted beam.",
]
Spacing = Annotated[
    float,
    Interval(ge=0, le=10),
    "The distance between the beams around the prediction, in beam widths.",
]
Margin = Annotated[
    float,
    Interval(ge=0, le=100),
    "The policy jumps to a distant beam only if it reads this much higher than the near ones.",
]
Sharpness = Annotated[
    float,
    Interval(gt=0, le=100),
    "The peak is the centroid of the near beams, weighted by their powers to this exponent.",
]
Damping = Annotated[float, Interval(ge=0, le=1), "The share of the speed that is extrapolated."]

# Beams within this many widths of each other see the same peak.
_NEAR_WIDTHS = 1.5
_GOLDEN_RATIO = (5**0.5 - 1) / 2
# A crowded beam counts as this much further away, so it is chosen only if no other is left.
_CROWDED_WIDTHS = np.float32(1e4)
_ABILITIES = Can.OBEY_MASK | Can.TAKE_ANY_READING | Can.CHOOSE_BURST


class PeakTracker(NamedTuple):
    """Chooses the bursts and measures the peak. A subclass's `fit` turns the peaks into a line.

    nearness: (beams, beams), minus the distance in beam widths.
    places: (beams,), each beam's distance in beam widths from the first, scaled to end at 1.
    readings_dbm: (beams,), this burst's readings, with -inf for unread and undetected beams.
    crowded: (beams,), whether a beam that is already in this burst is nearer than `spacing`.
    history: what a subclass's `fit` keeps from one burst to the next.
    state: the line is at `position` at `time`, has `speed`, and rests on `count` measurements.
        `now` is the time of the last burst, which is later than `time` if it detected nothing.
    """

    nearness: np.ndarray
    places: np.ndarray
    readings_dbm: np.ndarray
    crowded: np.ndarray
    scores: np.ndarray
    history: np.ndarray
    settings: Scalars
    state: Scalars

    @staticmethod
    def new(problem: Problem, history: np.ndarray, **settings: float) -> "PeakTracker":
        separation, arms = problem.separation, problem.arms
        widths = np.cumsum([1e-9, *np.minimum(np.diagonal(separation, 1), 1)])
        return PeakTracker(
            constant(-separation),
            constant(widths / widths[-1]),
            aligned(np.zeros(arms)),
            np.zeros(arms, bool),
            aligned(np.zeros(arms)),
            history,
            scalars(
                ahead=float(problem.ahead),
                **{name: float(value) for name, value in settings.items()},
            ),
            scalars(count=0, time=0.0, now=0.0, position=0.0, speed=0.0, offset=0.0),
        )

    def reset(self, random: Stream) -> None:
        state = self.state
        state.count, state.speed, state.offset = 0, 0.0, random.uniform()
        state.time = state.now = 0.0
        state.position = (len(self.places) - 1) / 2

    def choose(self, turn: Turn) -> int:
        state, scores = self.state, self.scores
        if turn.slot == 0:
            self.crowded[:] = False
            state.offset = (state.offset + _GOLDEN_RATIO) % 1
        # Rounding at the changing offset keeps the mean number of local beams exact.
        local = int(self.settings.local * turn.burst / 8 + state.offset) if state.count else 0
        nearness = self.nearness[self.beam_at(turn.time, 1.0)]
        place = (turn.slot - local + state.offset) / max(turn.burst - local, 1)
        for arm in range(len(scores)):
            score = nearness[arm] if turn.slot < local else -abs(self.places[arm] - place)
            scores[arm] = score - _CROWDED_WIDTHS * self.crowded[arm]
        chosen = best_available(scores, turn)
        for arm in range(len(scores)):
            self.crowded[arm] |= -self.nearness[chosen, arm] < self.settings.spacing
        return chosen

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        state, readings_dbm = self.state, self.readings_dbm
        state.now = turn.time
        if turn.slot == 0:
            readings_dbm[:] = -np.inf
        if turn.detected:
            readings_dbm[arm] = reading_dbm
        if turn.slot + 1 < turn.burst or largest(readings_dbm) == -np.inf:
            return
        predicted = self.beam_at(turn.time, 1.0)
        for beam in range(len(readings_dbm)):
            far = state.count > 0 and not self.near(predicted, beam)
            self.scores[beam] = readings_dbm[beam] - self.settings.margin_db * far
        strongest = random_argmax(self.scores, turn.random)
        state.count = state.count + 1 if self.near(predicted, strongest) else 1
        self.fit(turn.time, strongest)
        state.time = turn.time

    def near(self, beam: int, other: int) -> bool:
        """Whether two beams see the same peak.

        The first and the last beam may point alike, but they never count as near, because the
        fitted line cannot wrap around.
        """
        same_half = 2 * abs(beam - other) <= len(self.places)
        return same_half and self.nearness[beam, other] > -_NEAR_WIDTHS

    def fit(self, time: float, strongest: int) -> None:
        """Update the line from a burst and its strongest beam. By default the line is that beam."""
        self.state.position = strongest

    def centroid(self, strongest: int) -> float:
        moment = total = 0.0
        for beam in range(len(self.places)):
            if self.readings_dbm[beam] > -np.inf and self.near(strongest, beam):
                under_db = min(self.readings_dbm[beam] - self.readings_dbm[strongest], 0)
                weight = 10 ** (self.settings.sharpness * under_db / 10)
                moment, total = moment + weight * beam, total + weight
        return moment / total

    def beam_at(self, time: float, damping: float) -> int:
        """The beam that the line reaches at `time`, if it moves at `damping` times its speed."""
        position = self.state.position + damping * self.state.speed * (time - self.state.time)
        return int(min(max(position + 0.5, 0.0), len(self.places) - 1.0))

    def recommend_at(self, time: float) -> int:
        return self.beam_at(time, self.settings.damping)

    def recommend(self) -> int:
        return self.recommend_at(self.state.now + self.settings.ahead)

    def beam_scores(self) -> np.ndarray:
        return self.nearness[self.recommend()]


@declare("the usual baseline", Needs.BURSTS, abilities=_ABILITIES | Can.PAIRS)
class Hold(PeakTracker):
    """Read evenly spaced beams, and keep the strongest of the last burst."""

    @staticmethod
    def build(
        problem: Problem, local: Local = 0, spacing: Spacing = 0.25, margin_db: Margin = 0.0
    ) -> PeakTracker:
        return PeakTracker.new(
            problem, np.zeros(0), local=local, spacing=spacing, margin_db=margin_db, damping=0
        )


@declare("Sen 1968; our interpretation", Needs.BURSTS | Needs.LINE, abilities=_ABILITIES)
class Extrapolate(PeakTracker):
    """Fit a robust line to the strongest directions of the last bursts, and extend it."""

    @staticmethod
    def build(
        problem: Problem,
        window: Annotated[
            int, Interval(ge=2, le=64), "The number of bursts that the line is fitted to."
        ] = 9,
        local: Local = 6,
        spacing: Spacing = 0.35,
        margin_db: Margin = 1.5,
        sharpness: Sharpness = 4.0,
        damping: Damping = 0.8,
    ) -> PeakTracker:
        return PeakTracker.new(
            problem,
            np.zeros((2 + window, window)),
            local=local,
            spacing=spacing,
            margin_db=margin_db,
            sharpness=sharpness,
            damping=damping,
        )

    def fit(self, time: float, strongest: int) -> None:
        """Note the peak's direction at this time, and fit a Theil-Sen line to the latest peaks.

        The rows of `history` hold their times, their directions, and then working space.
        """
        state, times, peaks = self.state, self.history[0], self.history[1]
        values = self.history[2:].ravel()
        newest, count = (state.count - 1) % len(times), min(state.count, len(times))
        times[newest], peaks[newest] = time, self.centroid(strongest)
        slopes = 0
        for one in range(count):
            for other in range(count):
                if times[one] > times[other]:
                    slope = (peaks[one] - peaks[other]) / (times[one] - times[other])
                    slopes = _insert(values, slopes, slope)
        state.speed = _median(values, slopes) if slopes else 0.0
        for one in range(count):
            _insert(values, one, peaks[one] + state.speed * (time - times[one]))
        state.position = _median(values, count)


@kernel
def _insert(ascending: np.ndarray, count: int, value: float) -> int:
    """Insert a value among the first `count`, which are sorted, and return the new count.

    `np.median` is not used, because it allocates memory and is slow to compile.
    """
    place = count
    while place > 0 and ascending[place - 1] > value:
        ascending[place] = ascending[place - 1]
        place -= 1
    ascending[place] = value
    return count + 1


@kernel
def _median(ascending: np.ndarray, count: int) -> float:
    return (ascending[(count - 1) // 2] + ascending[count // 2]) / 2


@declare("Kalman 1960; our interpretation", Needs.BURSTS | Needs.LINE, abilities=_ABILITIES)
class Kalman(PeakTracker):
    """Track the strongest direction and its speed with a Kalman filter, and extrapolate."""

    @staticmethod
    def build(
        problem: Problem,
        acceleration: Annotated[
            float,
            Interval(ge=0, le=100),
            "The standard deviation of a period's change of speed, over that of a measured peak.",
        ] = 0.25,
        first_speed: Annotated[
            float,
            Interval(ge=0, le=100),
            "The standard deviation of the first speed, in the unit of `acceleration`.",
        ] = 0.3,
        local: Local = 5,
        spacing: Spacing = 0.17,
        margin_db: Margin = 0.0,
        sharpness: Sharpness = 4.0,
        damping: Damping = 1.0,
    ) -> PeakTracker:
        return PeakTracker.new(
            problem,
            np.zeros(3),
            acceleration=acceleration,
            first_speed=first_speed,
            local=local,
            spacing=spacing,
            margin_db=margin_db,
            sharpness=sharpness,
            damping=damping,
        )

    def fit(self, time: float, strongest: int) -> None:
        """Do one Kalman step.

        `history` holds the position's variance, its covariance with the speed, and the speed's
        variance, each divided by the variance of a measurement.
        """
        state, history, peak = self.state, self.history, self.centroid(strongest)
        if state.count == 1:
            state.position, state.speed = peak, 0.0
            history[0], history[1], history[2] = 1.0, 0.0, self.settings.first_speed**2
            return
        periods = time - state.time
        noise = self.settings.acceleration**2 * periods
        variance = history[0] + periods * (2 * history[1] + periods * (history[2] + noise / 3))
        covariance = history[1] + periods * (history[2] + noise / 2)
        speed_variance = history[2] + noise

        precision, predicted = 1 / (variance + 1), state.position + state.speed * periods
        state.position = predicted + variance * precision * (peak - predicted)
        state.speed += covariance * precision * (peak - predicted)
        history[0], history[1] = variance * precision, covariance * precision
        history[2] = speed_variance - covariance * covariance * precision
