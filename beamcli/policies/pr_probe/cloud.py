"""The posterior as a cloud of channels: sequential Monte Carlo with Metropolis moves."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import fast_exp, largest, total
from beamcli.policies.contract import Problem
from beamcli.policies.pr_probe.channel_prior import (
    DIFFUSE,
    FIT,
    FLOOR,
    PATHS,
    PEAK,
    PRIOR,
    ROWS,
    ChannelPrior,
)
from beamcli.policies.pr_probe.logbook import Logbook
from beamcli.policies.pr_probe.proposals import proposal_steps
from beamcli.policies.pr_probe.repertoire import Repertoire

_STEPS = 8192
_FIRST_SNR_DB = 27.0
# A reading this many times the strongest channel's power starts the levels afresh.
_OUTSHONE = 30.0
_USUAL_SURVIVING, _SURPRISE_EXPONENT, _MOST_SURPRISE = 0.3, 0.8, 6.0


class Cloud(NamedTuple):
    """After each reading the channels are drawn again by how well they foresaw it. Each then
    tries a few random steps, judged on all the readings, which brings lost directions back.

    gains: (directions, probes), the repertoire's.
    channels, proposed: (ROWS, count), all of equal weight.
    first_thermal: the noise assumed before any reading, as a share of the strongest path.
    """

    gains: np.ndarray
    prior: ChannelPrior
    logbook: Logbook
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
        repertoire: Repertoire,
        count: int,
        moves: int,
        random: np.random.Generator,
    ) -> "Cloud":
        return Cloud(
            gains=constant(repertoire.gains),
            prior=ChannelPrior.new(problem, repertoire, count, random),
            logbook=Logbook.new(problem, repertoire, count),
            steps=constant(proposal_steps(repertoire, _STEPS + 2 * count, random)),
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
        self.logbook.clear()
        self.logbook.state.thermal = self.first_thermal
        for row in range(ROWS):
            for each in range(len(self.work)):
                self.channels[row, each] = self.prior.starts[self.state.station, row, each]

    def add(self, arm: int, reading_dbm: float, detected: bool) -> None:
        """Enter a reading, which the next `stir` takes into account."""
        is_first, factor = self.logbook.used() == 0, np.float32(self.logbook.rebase(reading_dbm))
        for row in range(PEAK, DIFFUSE):
            for each in range(len(self.work)):
                self.channels[row, each] *= factor
        heard = self.logbook.add(arm, reading_dbm, detected, self.gains[:, arm])
        loudest = largest(self.channels[PEAK]) + self.logbook.state.thermal
        self.state.scaled = is_first or (detected and heard > _OUTSHONE * loudest)
        if self.state.scaled:
            self.scale_to(arm, heard)

    def stir(self, effort: float) -> None:
        """Resample, then move: the fewer channels survive, the more moves it takes to recover."""
        done, moves = 0, 0
        while done <= moves:
            self.propose(done > 0)
            self.prior.weigh(
                self.proposed, self.state.station, self.logbook.state.unit_dbm, self.work
            )
            self.logbook.weigh(self.proposed)
            if done > 0:
                self.accept()
            else:
                # Channels that were scaled to fit the reading have earned nothing by it.
                surviving = self.resample(0.0 if self.state.scaled else 1.0)
                surprise = min((_USUAL_SURVIVING / surviving) ** _SURPRISE_EXPONENT, _MOST_SURPRISE)
                moves = round(effort * self.moves * (2.0 if self.state.scaled else surprise))
            done += 1
        self.state.scaled = False

    def scale_to(self, arm: int, heard: float) -> None:
        """Give each channel the level at which it foresees this reading."""
        channels = self.channels
        for each in range(len(self.work)):
            expected = channels[PEAK, each] * (channels[DIFFUSE, each] + channels[FLOOR, each])
            for path in range(PATHS):
                gain = self.gains[np.uint32(channels[path, each]), arm]
                expected += channels[PEAK + path, each] * gain
            for row in range(PEAK, DIFFUSE):
                channels[row, each] *= heard / expected

    def propose(self, stepping: bool) -> None:
        """Fill `proposed` with the channels, each moved by one of the steps if `stepping`."""
        offset, directions = self.random.below(_STEPS), np.float32(len(self.gains))
        for row in range(FIT):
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
        allowances = self.steps[FIT, self.random.below(_STEPS) :]
        for each in range(len(margins)):
            better = proposed[FIT, each] - channels[FIT, each]
            margins[each] = (
                better + proposed[PRIOR, each] - channels[PRIOR, each] + allowances[each]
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
            weights[each] = np.float32(trust) * (proposed[FIT, each] - channels[FIT, each])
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

    def foresee(self, each: int, lift: np.float32, amplitudes: np.ndarray) -> None:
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
