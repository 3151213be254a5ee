"""The posterior as a posterior of channels: sequential Monte Carlo with Metropolis moves."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import fast_exp, largest, total
from beamcli.policies.contract import Problem
from beamcli.policies.pr_probe.channel_prior import (
    DIFFUSE,
    FLOOR,
    LOG_LIKELIHOOD,
    LOG_PRIOR,
    PATHS,
    PEAK,
    ROWS,
    ChannelPrior,
)
from beamcli.policies.pr_probe.history import MeasurementHistory
from beamcli.policies.pr_probe.probe_set import ProbeSet

_STEPS = 8192
_FIRST_SNR_DB = 27.0
# A reading this many times the strongest channel's power starts the levels afresh.
_OUTSHONE = 30.0
_USUAL_SURVIVING, _SURPRISE_EXPONENT, _MOST_SURPRISE = 0.3, 0.8, 6.0
# A path is nudged, leaps any distance at about its power, or is born anew; or all powers change.
_NUDGE, _LEAP, _BIRTH, _RESCALE = range(4)
_KIND_SHARES = (0.15, 0.52, 0.25, 0.08)
_PATH_SHARES = (0.84, 0.13, 0.03)
_SMALLEST, _LARGEST = 0.5, 3.0
_LEAP_DEVIATION_DB = 3.0
_BIRTH_DEVIATION_DB = 15.0


class ParticleFilter(NamedTuple):
    """After each reading the channels are drawn again by how well they predicted it. Each then
    tries a few random steps, judged on all the readings, which brings lost directions back.

    gains: (directions, probes), the probe_set's.
    channels, proposed: (ROWS, count), all of equal weight.
    first_thermal: the noise assumed before any reading, as a share of the strongest path.
    """

    gains: np.ndarray
    prior: ChannelPrior
    history: MeasurementHistory
    steps: np.ndarray
    moves: int
    first_thermal: float
    channels: np.ndarray
    proposed: np.ndarray
    work: np.ndarray
    parents: np.ndarray
    random: Stream
    state: Scalars

    @staticmethod
    def new(
        problem: Problem,
        probe_set: ProbeSet,
        count: int,
        moves: int,
        random: np.random.Generator,
    ) -> "ParticleFilter":
        return ParticleFilter(
            gains=constant(probe_set.gains),
            prior=ChannelPrior.new(problem, probe_set, count, random),
            history=MeasurementHistory.new(problem, probe_set, count),
            steps=constant(proposal_steps(probe_set, _STEPS + 2 * count, random)),
            moves=moves,
            first_thermal=0.0 if problem.thermal_dbm is None else 10 ** (-_FIRST_SNR_DB / 10),
            channels=aligned(np.zeros((ROWS, count))),
            proposed=aligned(np.zeros((ROWS, count))),
            work=aligned(np.zeros(count)),
            parents=np.zeros(count, np.uint32),
            random=Stream.new(),
            state=scalars(station=0, scaled=False),
        )

    def start(self, station: int) -> None:
        self.state.station = min(station, len(self.prior.starts) - 1)
        self.history.clear()
        self.history.state.thermal = self.first_thermal
        for row in range(ROWS):
            for each in range(len(self.work)):
                self.channels[row, each] = self.prior.starts[self.state.station, row, each]

    def add(self, arm: int, reading_dbm: float, detected: bool) -> None:
        """Enter a reading, which the next `resample_move` takes into account."""
        is_first, factor = self.history.used() == 0, np.float32(self.history.rebase(reading_dbm))
        for row in range(PEAK, DIFFUSE):
            for each in range(len(self.work)):
                self.channels[row, each] *= factor
        measured_power = self.history.add(arm, reading_dbm, detected, self.gains[:, arm])
        loudest = largest(self.channels[PEAK]) + self.history.state.thermal
        self.state.scaled = is_first or (detected and measured_power > _OUTSHONE * loudest)
        if self.state.scaled:
            self.scale_to(arm, measured_power)

    def resample_move(self, effort: float) -> None:
        """Resample, then move: the fewer channels survive, the more moves it takes to recover."""
        done, moves = 0, 0
        while done <= moves:
            self.propose(done > 0)
            self.prior.log_density(
                self.proposed, self.state.station, self.history.state.unit_dbm, self.work
            )
            self.history.log_likelihood(self.proposed)
            if done > 0:
                self.accept()
            else:
                # Channels that were scaled to fit the reading have earned nothing by it.
                surviving = self.resample(0.0 if self.state.scaled else 1.0)
                surprise = min((_USUAL_SURVIVING / surviving) ** _SURPRISE_EXPONENT, _MOST_SURPRISE)
                moves = round(effort * self.moves * (2.0 if self.state.scaled else surprise))
            done += 1
        self.state.scaled = False

    def scale_to(self, arm: int, measured_power: float) -> None:
        """Give each channel the level at which it predicts this reading."""
        channels = self.channels
        for each in range(len(self.work)):
            expected = channels[PEAK, each] * (channels[DIFFUSE, each] + channels[FLOOR, each])
            for path in range(PATHS):
                gain = self.gains[np.uint32(channels[path, each]), arm]
                expected += channels[PEAK + path, each] * gain
            for row in range(PEAK, DIFFUSE):
                channels[row, each] *= measured_power / expected

    def propose(self, stepping: bool) -> None:
        """Fill `proposed` with the channels, each moved by one of the steps if `stepping`."""
        offset, directions = self.random.below(_STEPS), np.float32(len(self.gains))
        for row in range(LOG_LIKELIHOOD):
            old, new, steps = self.channels[row], self.proposed[row], self.steps[row, offset:]
            if not stepping:
                for each in range(len(new)):
                    new[each] = old[each]
            elif row < PATHS:
                for each in range(len(new)):
                    direction = old[each] + steps[each]
                    new[each] = direction - directions if direction >= directions else direction
            else:
                for each in range(len(new)):
                    new[each] = old[each] * steps[each]
        for path in (1, 0, 1):
            self.put_in_order(path)

    def put_in_order(self, path: int) -> None:
        """Swap this path and the next wherever the next is stronger."""
        proposed, excess = self.proposed, self.work
        for each in range(len(excess)):
            excess[each] = proposed[PEAK + path + 1, each] - proposed[PEAK + path, each]
        for row in (path, PEAK + path):
            upper, lower = proposed[row], proposed[row + 1]
            for each in range(len(excess)):
                one, other = upper[each], lower[each]
                upper[each], lower[each] = (other, one) if excess[each] > 0 else (one, other)

    def accept(self) -> None:
        channels, proposed, margins = self.channels, self.proposed, self.work
        allowances = self.steps[LOG_LIKELIHOOD, self.random.below(_STEPS) :]
        for each in range(len(margins)):
            better = proposed[LOG_LIKELIHOOD, each] - channels[LOG_LIKELIHOOD, each]
            margins[each] = (
                better + proposed[LOG_PRIOR, each] - channels[LOG_PRIOR, each] + allowances[each]
            )
        for row in range(ROWS):
            old, new = channels[row], proposed[row]
            for each in range(len(margins)):
                kept, taken = old[each], new[each]
                old[each] = taken if margins[each] > 0 else kept

    def resample(self, trust: float) -> float:
        """Draw the channels from `proposed`, systematically, by the fit that each has gained.

        Gives the share that survives, as the effective size of the sample over its size.
        """
        channels, proposed, weights = self.channels, self.proposed, self.work
        for each in range(len(weights)):
            weights[each] = np.float32(trust) * (
                proposed[LOG_LIKELIHOOD, each] - channels[LOG_LIKELIHOOD, each]
            )
        top = largest(weights)
        for each in range(len(weights)):
            weights[each] = fast_exp(weights[each] - top)
        spacing, offset = total(weights) / len(weights), self.random.uniform()
        parent, reached, squares = 0, np.float64(weights[0]), 0.0
        for each in range(len(weights)):
            while reached < (each + offset) * spacing and parent < len(weights) - 1:
                parent += 1
                reached += weights[parent]
            self.parents[each] = parent
            squares += np.float64(weights[each]) ** 2
        for row in range(ROWS):
            for each in range(len(weights)):
                channels[row, each] = proposed[row, self.parents[each]]
        return spacing * spacing * len(weights) / squares

    def predict(self, each: int, lift: np.float32, amplitudes: np.ndarray) -> None:
        """The root of the mean power of every probe on one channel, with the power `lift` added."""
        channels, gains = self.channels, self.gains
        first, second, third = (
            np.uint32(channels[0, each]),
            np.uint32(channels[1, each]),
            np.uint32(channels[2, each]),
        )
        peak, middle, least = (
            channels[PEAK, each],
            channels[PEAK + 1, each],
            channels[PEAK + 2, each],
        )
        floor = lift + peak * channels[FLOOR, each]
        for arm in range(len(amplitudes)):
            power = (
                peak * gains[first, arm] + middle * gains[second, arm] + least * gains[third, arm]
            )
            amplitudes[arm] = np.sqrt(power + floor)


def proposal_steps(probe_set: ProbeSet, count: int, random: np.random.Generator) -> np.ndarray:
    """(LOG_LIKELIHOOD + 1, count), for an even count. They are symmetric: each one's
    reverse is there.

    A direction's row is added, around the grid. A power's or share's row is a factor. Row
    LOG_LIKELIHOOD is
    the loss of log posterior up to which a move is accepted.
    """
    half, directions, columns = count // 2, len(probe_set.gains), probe_set.columns
    kinds = random.choice(len(_KIND_SHARES), half, p=_KIND_SHARES)
    nudge, leap, birth, rescale = (kinds == kind for kind in (_NUDGE, _LEAP, _BIRTH, _RESCALE))
    # A birth often reorders the paths, so it must favour none of them.
    paths = np.where(birth, random.choice(PATHS, half), random.choice(PATHS, half, p=_PATH_SHARES))
    moved = np.arange(PATHS)[:, None] == paths
    sizes = np.exp(random.uniform(np.log(_SMALLEST), np.log(_LARGEST), half))

    leaps = max(columns / probe_set.per_width, 1) ** random.random(half)
    deviations = probe_set.per_width * (nudge * sizes / 2 + leap * leaps)
    across, up = np.rint(deviations * random.normal(size=(2, half)))
    steps = np.zeros((LOG_LIKELIHOOD, half))
    steps[:PATHS] = moved * (across + up * columns + birth * random.integers(directions, size=half))
    own_db = 2 * nudge * sizes + leap * _LEAP_DEVIATION_DB + birth * _BIRTH_DEVIATION_DB
    steps[PEAK:DIFFUSE] = moved * own_db * random.normal(size=half)
    steps[PEAK:DIFFUSE] += 3 * rescale * sizes * random.normal(size=half)
    steps[DIFFUSE:] = (
        [[3], [2 * probe_set.measured]] * (nudge | rescale) * random.normal(size=(2, half))
    )

    steps = random.permutation(np.hstack([steps, -steps]), axis=1)
    allowances = random.exponential(size=count)
    return np.vstack([steps[:PATHS] % directions, 10 ** (steps[PATHS:] / 10), allowances])
