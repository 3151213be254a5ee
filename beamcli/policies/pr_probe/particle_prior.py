"""What a particle is, and its density before any reading.

A particle is one possible channel, stored as a column. It has a main path and a weaker second path,
each with a direction (a row of the `ProbeSet`'s table) and a power in dBm, as a data beam would
receive it at its peak. Two more numbers say how wrong that picture is:

    DIFFUSE, in dBm, reaches every beam alike, as an array's errors and many weak paths do.
    SPREAD, in dB relative to a path, lies around that path, as a cluster of paths does.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import constant
from beamcli.policies.contract import Problem
from beamcli.policies.inference import channel_prior
from beamcli.policies.pr_probe.constants import Constants
from beamcli.policies.pr_probe.probe_set import ProbeSet

PATHS = 2
# The rows of an array of particles, after the rows of the paths' directions.
MAIN, SECOND, DIFFUSE, SPREAD, LOG_POSTERIOR, ROWS = range(PATHS, PATHS + 6)
_HALF, _IMPOSSIBLE = np.float32(0.5), np.float32(-1e30)


class ParticlePrior(NamedTuple):
    """The prior density of a particle, and the particles with which an episode starts.

    The losses are explained in `Constants`. Neither DIFFUSE nor SPREAD may exceed the main path.

    main_logs: (stations, directions), the log chance of the main path's direction. Without a
        training set, one row serves all stations.
    second_logs: (directions,), the same for the second path.
    usual_dbm, level_slope: the log density of the main path's power falls with this slope below
        `usual_dbm`. Above it the density is flat, or falls likewise if `level_known`.
    level_known: whether `--snr-db` tells the policy the best beam's power.
    starts: (stations, ROWS, particles), the particles at the start of an episode.
    """

    main_logs: np.ndarray
    second_logs: np.ndarray
    usual_dbm: np.float32
    level_slope: np.float32
    level_known: bool
    second_loss_db: np.float32
    diffuse_loss_db: np.float32
    spread_loss_db: np.float32
    spread_slope: np.float32
    loss_precision: np.float32
    starts: np.ndarray

    @staticmethod
    def new(
        problem: Problem,
        probes: ProbeSet,
        count: int,
        constants: Constants,
        random: np.random.Generator,
    ) -> "ParticlePrior":
        usual_dbm, scale_db = _main_power(problem, probes, constants)
        diffuse_loss_db = constants.diffuse_loss_db
        if not has_phases(problem):
            diffuse_loss_db = constants.floor_loss_db

        start = np.zeros((ROWS, count))
        start[1] = random.choice(len(probes.shares), count, p=probes.shares)
        # Unless the power is known, the first reading will set it. Until then it is taken to be
        # low, so that the first probes suit the weak links, on which a search most often fails.
        start[MAIN] = usual_dbm - 2 * constants.snr_scale_db
        if problem.snr_db is not None:
            start[MAIN] = random.laplace(usual_dbm, scale_db, count)
        start[SECOND] = start[MAIN] - random.uniform(0, constants.second_loss_db, count)
        diffuse, spread = random.normal(0, constants.loss_deviation_db, (2, 8 * count))
        spread += constants.spread_slope * diffuse
        levels_db = np.array([diffuse - diffuse_loss_db, spread - constants.spread_loss_db])
        start[[DIFFUSE, SPREAD]] = levels_db[:, levels_db.max(axis=0) < 0][:, :count]
        start[DIFFUSE] += start[MAIN]
        main_shares = _main_shares(problem, probes)
        starts = np.repeat(start[None], len(main_shares), axis=0)
        for station, shares in enumerate(main_shares):
            # Even quantiles leave no direction out by chance.
            starts[station, 0] = np.searchsorted(shares.cumsum(), (np.arange(count) + 0.5) / count)
        return ParticlePrior(
            main_logs=constant(np.log(main_shares)),
            second_logs=constant(np.log(probes.shares)),
            usual_dbm=np.float32(usual_dbm),
            level_slope=np.float32(1 / scale_db),
            level_known=problem.snr_db is not None,
            second_loss_db=np.float32(constants.second_loss_db),
            diffuse_loss_db=np.float32(diffuse_loss_db),
            spread_loss_db=np.float32(constants.spread_loss_db),
            spread_slope=np.float32(constants.spread_slope),
            loss_precision=np.float32(constants.loss_deviation_db**-2),
            starts=constant(starts),
        )

    def log_density(self, particles: np.ndarray, directions: np.ndarray, station: int) -> None:
        """Write each particle's log prior density into the row LOG_POSTERIOR of `particles`.

        `directions` holds the first two rows of `particles` as integers.
        """
        logs, main_logs = particles[LOG_POSTERIOR], self.main_logs[station]
        for particle in range(len(logs)):
            main, second = directions[0, particle], directions[1, particle]
            logs[particle] = main_logs[main] + self.second_logs[second]
        for particle in range(len(logs)):
            main_dbm, spread_db = particles[MAIN, particle], particles[SPREAD, particle]
            diffuse_db = particles[DIFFUSE, particle] - main_dbm
            too_weak_db = main_dbm - particles[SECOND, particle] - self.second_loss_db
            diffuse = diffuse_db + self.diffuse_loss_db
            spread = spread_db + self.spread_loss_db - self.spread_slope * diffuse
            squares = _HALF * self.loss_precision * (diffuse * diffuse + spread * spread)
            # The bounds have a little slack for rounding.
            possible = max(too_weak_db, diffuse_db, spread_db) < np.float32(1e-3)
            logs[particle] += self.level_log(main_dbm) - squares if possible else _IMPOSSIBLE

    def level_log(self, main_dbm: np.float32) -> np.float32:
        """The log density of the main path's power."""
        excess = (main_dbm - self.usual_dbm) * self.level_slope
        return min(excess, -excess * np.float32(self.level_known))


def has_phases(problem: Problem) -> bool:
    """Whether the beams are known by their weights, and not only by measured powers."""
    return problem.codebook is not None and problem.codebook.coherent


def _main_power(problem: Problem, probes: ProbeSet, constants: Constants) -> tuple[float, float]:
    """The usual power of the main path in dBm, and the scale of its prior in dB."""
    noise_dbm = problem.noise_floor_dbm if problem.thermal_dbm is None else problem.thermal_dbm
    if noise_dbm is None:
        # A detection threshold says little about the power, and only places the first particles.
        return (problem.detect_dbm or 0.0) + constants.usual_snr_db, np.inf
    if problem.snr_db is None:
        return noise_dbm + constants.usual_snr_db, constants.snr_scale_db
    # The best beam's power is known, and the path is stronger where it falls between beams.
    shortfall_db = -10 * np.log10(probes.shares @ probes.table.coverage)
    return noise_dbm + problem.snr_db + shortfall_db, 1 + shortfall_db


def _main_shares(problem: Problem, probes: ProbeSet) -> np.ndarray:
    """Return the prior chance of each direction for the main path, (stations, directions).

    It mixes the general prior with a smoothed histogram of the best beams of the station's links in
    the training set. The histogram's weight is chosen by two-fold cross-validation, so it is small
    if those links say little about other positions.
    """
    general = probes.shares
    if problem.prior_dbm is None:
        return general[None]
    cluster_widths = channel_prior.FITTED.cluster_deviation_widths
    around = np.exp(-problem.separation[:, probes.table.best_beams] / cluster_widths) * general
    around /= around.sum(axis=1, keepdims=True)
    shares, weights = np.tile(general, (len(problem.stations), 1)), np.linspace(0, 0.9, 10)
    for station in range(len(shares)):
        beams = problem.prior_dbm[problem.prior_stations == station].argmax(axis=1)
        if len(beams) > 1:
            counts = [
                np.bincount(half, minlength=problem.arms) for half in np.array_split(beams, 2)
            ]
            halves = np.array(counts) @ around
            halves /= halves.sum(axis=1, keepdims=True)
            mixtures = general + np.multiply.outer(weights, halves - general)
            fits = (halves[::-1] * np.log(mixtures)).sum(axis=(1, 2))
            shares[station] = mixtures[fits.argmax()].mean(axis=0)
    return shares
