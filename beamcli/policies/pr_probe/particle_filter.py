"""The posterior over channels: a resample-move particle filter (Gilks and Berzuini 2001).

After a reading, the particles are drawn again in proportion to its likelihood. Each particle then
tries a few Metropolis steps, which bring back directions that resampling lost. A step is accepted
with the chance min(1, posterior(new) / posterior(old)), given all the readings.

A path that moves into a null of the probes must become stronger to explain the same readings. With
E(direction) the sum of the gains of all the probes so far, a jump therefore keeps the product of a
path's power and E. Without that, most jumps are rejected.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import bulky_kernel, kernel
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import DB_PER_LOG, bits_of, fast_exp, fast_log, largest, total
from beamcli.policies.contract import Problem
from beamcli.policies.inference.resampling import systematic_sample
from beamcli.policies.pr_probe.constants import Constants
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
from beamcli.policies.pr_probe.probe_set import ProbeSet, gain_in

_STEPS = 8192
# The further rows of the steps, which `proposal_steps` explains.
_JUMPS, _HASTINGS = ROWS, ROWS + 1
# If a reading lies this far over every particle's main path, `scale_to` resets their powers.
_OUTSHONE_DB = 15.0


class ParticleFilter(NamedTuple):
    """The particles, which all have equal weight, and the working arrays of their Metropolis steps.

    steps: (ROWS + 2, many), from `proposal_steps`. Each proposal uses a random run of columns.
    particles, proposed: (ROWS, count), a column for each particle and for its proposed successor.
    directions, powers: the particles' direction indices and linear powers, from `unpack`. After
        `start` and `move` they describe `particles`, not `proposed`.
    exposures_db: (directions,), E in dB. It starts at `side_lobe_db`, the probes' median gain.
    scatter_db: the range over which `scale_to` scatters the powers.
    work, parents: (count,), working space.
    """

    prior: ParticlePrior
    history: MeasurementHistory
    steps: np.ndarray
    particles: np.ndarray
    proposed: np.ndarray
    directions: np.ndarray
    powers: np.ndarray
    exposures_db: np.ndarray
    side_lobe_db: np.float32
    scatter_db: float
    work: np.ndarray
    parents: np.ndarray
    random: Stream
    state: Scalars

    @staticmethod
    def new(
        problem: Problem,
        probes: ProbeSet,
        count: int,
        constants: Constants,
        random: np.random.Generator,
    ) -> "ParticleFilter":
        return ParticleFilter(
            prior=ParticlePrior.new(problem, probes, count, constants, random),
            history=MeasurementHistory.new(problem, probes, count, constants),
            steps=constant(proposal_steps(probes, _STEPS + 2 * count, constants, random)),
            particles=aligned(np.zeros((ROWS, count))),
            proposed=aligned(np.zeros((ROWS, count))),
            directions=aligned(np.zeros((PATHS, count)), np.uint32),
            powers=aligned(np.zeros((LOG_POSTERIOR - MAIN, count))),
            exposures_db=aligned(np.zeros(len(probes.shares))),
            side_lobe_db=np.float32(10 * np.log10(np.median(probes.table.gains) + 1e-7)),
            scatter_db=2 * constants.snr_scale_db,
            work=aligned(np.zeros(count)),
            parents=np.zeros(count, np.uint32),
            random=Stream.new(),
            state=scalars(station=0),
        )

    def start(self, station: int) -> None:
        station = self.state.station = min(station, len(self.prior.starts) - 1)
        for row in range(ROWS):
            for particle in range(len(self.work)):
                self.particles[row, particle] = self.prior.starts[station, row, particle]
        self.exposures_db.fill(self.side_lobe_db)
        self.history.clear(self.prior.usual_dbm)
        self.evaluate(self.particles)

    def add(self, arm: int, reading_dbm: np.float32, detected: bool) -> float:
        """Resample by a reading, and return its surprise as `resample` does. `move` must follow."""
        history, particles, log_weights = self.history, self.particles, self.work
        for particle in range(len(log_weights)):
            log_weights[particle] = -particles[LOG_POSTERIOR, particle]
        strongest_dbm = max(largest(particles[MAIN]), history.thermal_dbm, history.floor_dbm)
        outshone = detected and reading_dbm > strongest_dbm + _OUTSHONE_DB
        afresh = outshone or (history.state.used == 0 and not self.prior.level_known)
        if afresh:
            self.scale_to(arm, reading_dbm, log_weights)
        if history.add(arm, reading_dbm, detected) and not afresh:
            logs, last = particles[LOG_POSTERIOR], history.state.used - 1
            history.add_log_likelihood(logs, self.directions, self.powers, last)
        else:
            self.evaluate(particles)
        for particle in range(len(log_weights)):
            log_weights[particle] += particles[LOG_POSTERIOR, particle]
        exposures_db, gains = self.exposures_db, history.gains[arm]
        for direction in range(len(exposures_db)):
            exposure = linear(exposures_db[direction]) + gain_in(gains[direction])
            exposures_db[direction] = DB_PER_LOG * fast_log(exposure)
        return self.resample(log_weights)

    def scale_to(self, arm: int, reading_dbm: np.float32, log_weights: np.ndarray) -> None:
        """Scale each particle's powers so that it roughly predicts this reading.

        The new power does not depend on the old one, so the old power's log prior is cancelled in
        `log_weights`.
        """
        history, particles = self.history, self.particles
        history.predict(arm, self.directions, self.powers)
        for particle in range(len(log_weights)):
            log_weights[particle] += self.prior.level_log(particles[MAIN, particle])
            power = history.signals[particle] + history.noises[particle]
            shift_db = reading_dbm - history.state.unit_dbm - DB_PER_LOG * fast_log(power)
            shift_db += np.float32(self.scatter_db * (self.random.uniform() - 0.5))
            for row in range(MAIN, SPREAD):
                particles[row, particle] += shift_db

    def resample(self, weights: np.ndarray) -> float:
        """Draw the particles again by their log `weights`, which are overwritten.

        Returns the surprise in nats, log(number of particles / effective sample size).
        """
        particles, squares, top = self.particles, self.proposed[0], largest(weights)
        for particle in range(len(weights)):
            weights[particle] = fast_exp(weights[particle] - top)
            squares[particle] = weights[particle] * weights[particle]
        surprise = np.log(len(weights) * total(squares) / total(weights) ** 2)
        systematic_sample(weights, self.random.uniform(), self.parents)
        for row in range(ROWS):
            for particle in range(len(weights)):
                weights[particle] = particles[row, self.parents[particle]]
            for particle in range(len(weights)):
                particles[row, particle] = weights[particle]
        return surprise

    @bulky_kernel
    def move(self, steps: float) -> None:
        """Let every particle try this many Metropolis steps. A fraction is rounded at random."""
        particles, proposed, margins = self.particles, self.proposed, self.work
        for _ in range(int(steps + self.random.uniform())):
            self.propose()
            self.evaluate(proposed)
            allowances = self.steps[LOG_POSTERIOR, self.random.below(_STEPS) :]
            for particle in range(len(margins)):
                gained = proposed[LOG_POSTERIOR, particle] - particles[LOG_POSTERIOR, particle]
                margins[particle] += gained + allowances[particle]
            for row in range(ROWS):
                old, new = particles[row], proposed[row]
                for particle in range(len(margins)):
                    old[particle] = if_negative(margins[particle], old[particle], new[particle])
        self.unpack(particles)

    def propose(self) -> None:
        """Fill `proposed` with the particles plus a step each, and `work` with log Hastings ratios.

        Directions wrap around the grid.
        """
        proposed, leads, offset = self.proposed, self.work, self.random.below(_STEPS)
        for row in range(LOG_POSTERIOR):
            old, new, steps = self.particles[row], proposed[row], self.steps[row, offset:]
            period = np.float32(len(self.exposures_db) if row < PATHS else np.inf)
            for particle in range(len(leads)):
                value = old[particle] + steps[particle]
                new[particle] = value - period if value >= period else value
        jumps = self.steps[_JUMPS, offset:]
        for path in range(PATHS):
            old, new, powers_dbm = self.particles[path], proposed[path], proposed[MAIN + path]
            for particle in range(len(leads)):
                before_db = self.exposures_db[np.uint32(np.int32(old[particle]))]
                after_db = self.exposures_db[np.uint32(np.int32(new[particle]))]
                powers_dbm[particle] += jumps[particle] * (before_db - after_db)
        # The paths change places wherever the second has become the stronger.
        for particle in range(len(leads)):
            leads[particle] = proposed[MAIN, particle] - proposed[SECOND, particle]
        for row in range(0, DIFFUSE, PATHS):
            upper, lower = proposed[row], proposed[row + 1]
            for particle in range(len(leads)):
                lead, one, other = leads[particle], upper[particle], lower[particle]
                upper[particle] = if_negative(lead, other, one)
                lower[particle] = if_negative(lead, one, other)
        hastings = self.steps[_HASTINGS, offset:]
        for particle in range(len(leads)):
            leads[particle] = if_negative(leads[particle], hastings[particle], np.float32(0))

    @bulky_kernel
    def evaluate(self, particles: np.ndarray) -> None:
        """Compute each particle's log prior plus log likelihood, into the row LOG_POSTERIOR."""
        self.unpack(particles)
        self.prior.log_density(particles, self.directions, self.state.station)
        self.history.add_log_likelihood(particles[LOG_POSTERIOR], self.directions, self.powers, 0)

    @bulky_kernel
    def unpack(self, particles: np.ndarray) -> None:
        """Fill the integer `directions` (PATHS, count) and the linear `powers` (4, count).

        MAIN, SECOND and DIFFUSE are relative to `history.state.unit_dbm`, and SPREAD is a ratio.
        """
        for path in range(PATHS):
            for particle in range(len(self.work)):
                self.directions[path, particle] = np.int32(particles[path, particle])
        for row in range(MAIN, LOG_POSTERIOR):
            powers = self.powers[row - MAIN]
            unit_dbm = np.float32(0) if row == SPREAD else self.history.state.unit_dbm
            for particle in range(len(powers)):
                powers[particle] = linear(particles[row, particle] - unit_dbm)


@kernel
def if_negative(value: np.float32, then: np.float32, otherwise: np.float32) -> np.float32:
    """`then if value < 0 else otherwise`, by bit masks, as LLVM would compile a slow branch."""
    mask = np.int32(bits_of(value) >> 31)
    return np.int32(bits_of(then) & mask | bits_of(otherwise) & ~mask).view(np.float32)


def proposal_steps(
    probes: ProbeSet, count: int, constants: Constants, random: np.random.Generator
) -> np.ndarray:
    """Draw `count` Metropolis steps to add to particles, as the columns of (ROWS + 2, count).

    In a birth, one path gets any direction and a very different power. In any other step, one path
    jumps by a distance whose scale is uniform in its logarithm. The reverse of every step is also
    among the columns. Three rows are not added to the particle:

        LOG_POSTERIOR is the loss of log posterior up to which the step is accepted.
        _JUMPS is 1 for a jump and 0 for a birth.
        _HASTINGS is log(chance of the reverse step / chance of this one), if the step makes the
            paths change places. The main path jumps more often than the second does.
    """
    half, directions, columns = count // 2, len(probes.shares), probes.table.columns
    birth = random.random(half) < constants.birth_share
    # A birth often reorders the paths, so it must favour neither.
    second = random.random(half) < np.where(birth, 0.5, constants.second_share)
    moved = np.array([~second, second])

    shortest = min(probes.rows_per_width / 4, columns)
    longest = min(constants.longest_jump_widths * probes.rows_per_width, columns)
    lengths = shortest * (longest / shortest) ** random.random(half)
    across, up = np.rint(lengths * random.normal(size=(2, half)))
    anywhere = random.integers(directions, size=half)
    # This is the standard deviation of the difference between two losses of a second path.
    birth_db = constants.second_loss_db / np.sqrt(6)
    steps = random.normal(size=(LOG_POSTERIOR, half))
    steps[:PATHS] = moved * np.where(birth, anywhere, across + up * columns)
    steps[MAIN:DIFFUSE] *= moved * np.where(birth, birth_db, constants.step_db)
    steps[DIFFUSE:] *= constants.step_db

    steps = np.hstack([steps, -steps])
    steps[:PATHS] %= directions
    log_odds = np.log(constants.second_share / (1 - constants.second_share))
    hastings = ~birth * np.where(second, -log_odds, log_odds)
    steps = np.vstack([steps, random.exponential(size=count), np.tile([~birth, hastings], 2)])
    return random.permutation(steps, axis=1)
