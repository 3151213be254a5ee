"""The posterior over channels: a resample-move particle filter (Gilks and Berzuini 2001).

After a reading the particles are drawn again in proportion to its likelihood. Each then tries a few
Metropolis steps, accepted with the chance min(1, posterior(new) / posterior(old)) on all readings,
which brings lost directions back.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import bulky_kernel, kernel
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import DB_PER_LOG, bits_of, fast_exp, fast_log, largest, total
from beamcli.policies.contract import Problem
from beamcli.policies.pr_probe.constants import TUNED, Constants
from beamcli.policies.pr_probe.history import MeasurementHistory, linear
from beamcli.policies.pr_probe.particle_prior import (
    DIFFUSE,
    LOG_POSTERIOR,
    MAIN,
    PATHS,
    ROWS,
    SECOND,
    SPREAD,
    ParticlePrior,
)
from beamcli.policies.pr_probe.probe_set import ProbeSet

_STEPS = 8192
# A reading this far over every particle's main path starts the levels afresh.
_OUTSHONE_DB = 15.0
_SMALLEST_STEP, _LARGEST_STEP = 0.5, 3.0


class ParticleFilter(NamedTuple):
    """particles, proposed: (ROWS, count), all of equal weight.
    steps: (ROWS, many), from `proposal_steps`. A move takes a stretch of them.
    directions, powers: from `unpack`; after `start` and `move`, those of `particles`.
    """

    prior: ParticlePrior
    history: MeasurementHistory
    steps: np.ndarray
    moves: int
    particles: np.ndarray
    proposed: np.ndarray
    directions: np.ndarray
    powers: np.ndarray
    work: np.ndarray
    parents: np.ndarray
    random: Stream
    state: Scalars

    @staticmethod
    def new(
        problem: Problem,
        probes: ProbeSet,
        count: int,
        moves: int,
        tuned: Constants,
        random: np.random.Generator,
    ) -> "ParticleFilter":
        return ParticleFilter(
            prior=ParticlePrior.new(problem, probes, count, tuned, random),
            history=MeasurementHistory.new(problem, probes, count, tuned),
            steps=constant(proposal_steps(probes, _STEPS + 2 * count, tuned, random)),
            moves=moves,
            particles=aligned(np.zeros((ROWS, count))),
            proposed=aligned(np.zeros((ROWS, count))),
            directions=aligned(np.zeros((PATHS, count)), np.uint32),
            powers=aligned(np.zeros((LOG_POSTERIOR - MAIN, count))),
            work=aligned(np.zeros(count)),
            parents=np.zeros(count, np.uint32),
            random=Stream.new(),
            state=scalars(station=0),
        )

    def start(self, station: int) -> None:
        self.state.station = min(station, len(self.prior.starts) - 1)
        self.history.clear()
        for row in range(ROWS):
            for each in range(len(self.work)):
                self.particles[row, each] = self.prior.starts[self.state.station, row, each]
        self.evaluate(self.particles)

    def add(self, arm: int, reading_dbm: np.float32, detected: bool) -> float:
        """Resample by a reading. Gives the effort of the `move` that should follow."""
        history, particles, weights = self.history, self.particles, self.work
        loudest_dbm = max(largest(particles[MAIN]), history.thermal_dbm)
        afresh = history.state.used == 0 or (detected and reading_dbm > loudest_dbm + _OUTSHONE_DB)
        if afresh:
            self.scale_to(arm, reading_dbm)
        appended = history.add(arm, reading_dbm, detected)
        for each in range(len(weights)):
            weights[each] = -particles[LOG_POSTERIOR, each]
        if appended and not afresh:
            logs, last = particles[LOG_POSTERIOR], history.state.used - 1
            history.add_log_likelihood(logs, self.directions, self.powers, last)
        else:
            self.evaluate(particles)
        for each in range(len(weights)):
            weights[each] += particles[LOG_POSTERIOR, each]
        survival = systematic_sample(weights, self.parents, self.random.uniform())
        for row in range(ROWS):
            for each in range(len(weights)):
                weights[each] = particles[row, self.parents[each]]
            for each in range(len(weights)):
                particles[row, each] = weights[each]
        if afresh:
            return TUNED.first_effort
        effort = min(TUNED.usual_survival / survival, TUNED.most_effort)
        return effort * (10 / (4 + history.state.used)) ** TUNED.taper

    def scale_to(self, arm: int, reading_dbm: np.float32) -> None:
        """Give each particle about the level at which it predicts this reading."""
        history = self.history
        history.predict(arm, self.directions, self.powers)
        for each in range(len(self.work)):
            power = history.signals[each] + history.noises[each]
            shift_db = reading_dbm - history.state.unit_dbm - DB_PER_LOG * fast_log(power)
            shift_db += np.float32(TUNED.first_range_db * (self.random.uniform() - 0.5))
            for row in range(MAIN, LOG_POSTERIOR):
                self.particles[row, each] += shift_db

    def move(self, effort: float) -> None:
        """`effort` times `moves` Metropolis steps of every particle."""
        particles, proposed, margins = self.particles, self.proposed, self.work
        for _ in range(int(effort * self.moves + 0.5)):
            self.propose()
            self.evaluate(proposed)
            allowances = self.steps[LOG_POSTERIOR, self.random.below(_STEPS) :]
            for each in range(len(margins)):
                gained = proposed[LOG_POSTERIOR, each] - particles[LOG_POSTERIOR, each]
                margins[each] = gained + allowances[each]
            for row in range(ROWS):
                old, new = particles[row], proposed[row]
                for each in range(len(margins)):
                    old[each] = if_negative(margins[each], old[each], new[each])
        self.unpack(particles)

    def propose(self) -> None:
        proposed, leads, offset = self.proposed, self.work, self.random.below(_STEPS)
        for row in range(LOG_POSTERIOR):
            old, new, steps = self.particles[row], proposed[row], self.steps[row, offset:]
            period = np.float32(len(self.prior.best_beams) if row < PATHS else np.inf)
            for each in range(len(leads)):
                value = old[each] + steps[each]
                new[each] = value - period if value >= period else value
        # The paths change places wherever the second has become the stronger.
        for each in range(len(leads)):
            leads[each] = proposed[MAIN, each] - proposed[SECOND, each]
        for row in range(0, DIFFUSE, PATHS):
            upper, lower = proposed[row], proposed[row + 1]
            for each in range(len(leads)):
                lead, one, other = leads[each], upper[each], lower[each]
                upper[each] = if_negative(lead, other, one)
                lower[each] = if_negative(lead, one, other)

    @bulky_kernel
    def evaluate(self, particles: np.ndarray) -> None:
        """Fill their row LOG_POSTERIOR."""
        self.unpack(particles)
        self.prior.log_density(particles, self.directions, self.state.station)
        self.history.add_log_likelihood(particles[LOG_POSTERIOR], self.directions, self.powers, 0)

    @bulky_kernel
    def unpack(self, particles: np.ndarray) -> None:
        """Fill `directions` (PATHS, count) with whole numbers, and `powers` (4, count) with linear
        ones: MAIN, SECOND and DIFFUSE in the history's unit, and SPREAD as a share of MAIN."""
        unit_dbm = self.history.state.unit_dbm
        for path in range(PATHS):
            for each in range(len(self.work)):
                self.directions[path, each] = np.int32(particles[path, each])
        for row in range(MAIN, LOG_POSTERIOR):
            powers = self.powers[row - MAIN]
            for each in range(len(powers)):
                under_dbm = particles[MAIN, each] if row == SPREAD else unit_dbm
                powers[each] = linear(particles[row, each] - under_dbm)


@kernel
def if_negative(value: np.float32, then: np.float32, otherwise: np.float32) -> np.float32:
    """By masks, since LLVM turns a choice that may leave memory as it is into a branch."""
    mask = np.int32(bits_of(value) >> 31)
    return np.int32(bits_of(then) & mask | bits_of(otherwise) & ~mask).view(np.float32)


@kernel
def systematic_sample(weights: np.ndarray, parents: np.ndarray, offset: float) -> float:
    """Fill `parents` at even quantiles of exp(`weights`), which are overwritten.

    Gives the share that survives: the effective size of the sample over its size.
    """
    top = largest(weights)
    for each in range(len(weights)):
        weights[each], parents[each] = fast_exp(weights[each] - top), 0
    whole, reached, squares = np.float64(total(weights)), 0.0, 0.0
    scale = len(weights) / whole
    # Each marks where its copies start, and the marks are then carried on: no branch to mispredict.
    for each in range(len(weights)):
        first = int(reached * scale + offset)
        if first < len(parents):
            parents[first] = each
        reached += weights[each]
        squares += np.float64(weights[each]) * weights[each]
    parent = np.uint32(0)
    for place in range(len(parents)):
        parent = max(parent, parents[place])
        parents[place] = parent
    return whole / scale / squares


def proposal_steps(
    probes: ProbeSet, count: int, tuned: Constants, random: np.random.Generator
) -> np.ndarray:
    """(ROWS, count), to be added to particles. Each step's reverse is there, as Metropolis needs.

    A path is nudged, leaps any distance at about its power, or is born anew; or all powers are
    rescaled; or the diffuse and spread powers change. Directions wrap around the grid. Row
    LOG_POSTERIOR is the loss of log posterior up to which a step is accepted.
    """
    half, directions, columns = count // 2, len(probes.shares), probes.columns
    shares = np.array(
        [tuned.nudges, tuned.leaps, tuned.births, tuned.rescalings, tuned.misfit_steps]
    )
    kinds = random.choice(len(shares), half, p=shares / shares.sum())
    nudge, leap, birth, rescale, misfit = kinds == np.arange(len(shares))[:, None]
    # A birth often reorders the paths, so it must favour neither.
    second = random.random(half) < np.where(birth, 0.5, tuned.second_share)
    moved = np.array([~second, second])
    sizes = np.exp(random.uniform(np.log(_SMALLEST_STEP), np.log(_LARGEST_STEP), half))

    leaps = max(columns / probes.per_width, 1) ** random.random(half)
    deviations = probes.per_width * (nudge * sizes / 2 + leap * leaps)
    across, up = np.rint(deviations * random.normal(size=(2, half)))
    steps = np.zeros((LOG_POSTERIOR, half))
    steps[:PATHS] = moved * (across + up * columns + birth * random.integers(directions, size=half))
    own_db = 2 * nudge * sizes + leap * tuned.leap_db + birth * tuned.birth_db
    steps[MAIN:DIFFUSE] = moved * own_db * random.normal(size=half)
    steps[MAIN:] += 3 * rescale * sizes * random.normal(size=half)
    steps[DIFFUSE:] += (3 * nudge + tuned.misfit_step_db * misfit) * random.normal(size=half)
    steps[DIFFUSE:] += tuned.misfit_step_db / 2 * misfit * random.normal(size=(2, half))

    steps = random.permutation(np.hstack([steps, -steps]), axis=1)
    steps[:PATHS] %= directions
    return np.vstack([steps, random.exponential(size=count)])
