"""What a particle is, and how likely each is before any reading.

A particle is a channel, stored as a column. It has a main path and a weaker second one, each with a
direction (a row of the `ProbeSet`) and a power. Two more powers say how wrong that picture is:

    DIFFUSE reaches every beam alike, as an array's errors and many weak paths do;
    SPREAD lies around the two paths, as a cluster of paths and raised side lobes do.

All four powers are in dBm, as a data beam would receive them at its peak.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import constant
from beamcli.policies.contract import Problem
from beamcli.policies.pr_probe.constants import Constants
from beamcli.policies.pr_probe.probe_set import ProbeSet

PATHS = 2
# The rows of an array of particles, after those of the paths' directions.
MAIN, SECOND, DIFFUSE, SPREAD, LOG_POSTERIOR, ROWS = range(PATHS, PATHS + 6)
# Before the first reading every main path has this power, whose entry of the prior is the marginal.
UNKNOWN_DBM = 100.0

_SITE_WIDTHS, _SITE_DEVIATION_DB = 1.5, 5.0
_OWN_SITE_SHARE, _OTHER_SITE_SHARE = 0.5, 0.5
_LOWEST_DBM, _LEVELS, _LEVEL_STEP_DB = -200, 144, 2
_IMPOSSIBLE = np.float32(-1e30)


class ParticlePrior(NamedTuple):
    """The powers under the main path's follow the laws in `Constants`.

    direction_logs: (directions,), the log of a path's chance of leaving that way.
    main_logs: (stations, beams, levels + 1), what the main path adds, by the best beam of its
        direction and by its power. Without `prior=`, a single table serves all stations.
    starts: (stations, ROWS, particles), a sample.
    laws: the numbers of those laws, as `log_density` takes them.
    """

    direction_logs: np.ndarray
    best_beams: np.ndarray
    main_logs: np.ndarray
    starts: np.ndarray
    laws: np.ndarray

    @staticmethod
    def new(
        problem: Problem,
        probes: ProbeSet,
        count: int,
        tuned: Constants,
        random: np.random.Generator,
    ) -> "ParticlePrior":
        shares, best_beams = probes.shares, probes.best_beams
        tables = _main_tables(problem, np.bincount(best_beams, shares, problem.arms), tuned)
        marginals = tables.sum(axis=-1, keepdims=True)

        start = np.zeros((ROWS, count))
        start[1] = random.choice(len(shares), count, p=shares)
        start[SECOND] = -random.uniform(0, tuned.second_depth_db, count)
        diffuse_db = random.normal(tuned.diffuse_db, tuned.diffuse_deviation_db, 8 * count)
        start[DIFFUSE] = diffuse_db[diffuse_db < tuned.most_diffuse_db][:count]
        start[SPREAD] = random.normal(start[DIFFUSE] + tuned.spread_db, tuned.spread_deviation_db)
        start[MAIN:LOG_POSTERIOR] += UNKNOWN_DBM
        starts = np.repeat(start[None], len(tables), axis=0)
        for own, marginal in zip(starts, marginals, strict=True):
            # Even quantiles leave no direction out by chance.
            reached = np.cumsum(shares * marginal[best_beams, 0])
            own[0] = np.searchsorted(reached, (np.arange(count) + 0.5) / count * reached[-1])
        laws = [
            tuned.second_depth_db,
            *(tuned.diffuse_db, tuned.most_diffuse_db, 0.5**0.5 / tuned.diffuse_deviation_db),
            *(tuned.spread_db, 0.5**0.5 / tuned.spread_deviation_db),
        ]
        return ParticlePrior(
            constant(np.log(shares)),
            constant(best_beams, np.uint32),
            constant(np.log(np.concatenate([tables, marginals], axis=-1))),
            constant(starts),
            constant(np.array(laws)),
        )

    def log_density(self, particles: np.ndarray, directions: np.ndarray, station: int) -> None:
        """Fill row LOG_POSTERIOR. `directions` holds the first two rows as whole numbers."""
        logs, main_dbm = particles[LOG_POSTERIOR], particles[MAIN]
        for each in range(len(logs)):
            level = (main_dbm[each] - np.float32(_LOWEST_DBM)) * np.float32(1 / _LEVEL_STEP_DB)
            column = np.uint32(np.int32(min(max(level, np.float32(0)), np.float32(_LEVELS))))
            main, second = directions[0, each], directions[1, each]
            logs[each] = self.main_logs[station, self.best_beams[main], column] + (
                self.direction_logs[main] + self.direction_logs[second]
            )
        depth_db, usual_db, most_db, diffuse_scale, excess_db, spread_scale = self.laws
        for each in range(len(logs)):
            diffuse_db = particles[DIFFUSE, each] - main_dbm[each]
            diffuse = diffuse_scale * (diffuse_db - usual_db)
            spread = spread_scale * (particles[SPREAD, each] - particles[DIFFUSE, each] - excess_db)
            beyond_db = max(
                diffuse_db - most_db, main_dbm[each] - particles[SECOND, each] - depth_db
            )
            logs[each] += _IMPOSSIBLE if beyond_db > 1e-3 else -diffuse * diffuse - spread * spread


def _main_tables(problem: Problem, beam_shares: np.ndarray, tuned: Constants) -> np.ndarray:
    """(stations, beams, levels): each best beam's and level's chance, over the beam's usual one.

    A station's own links in the prior teach both. Another site's teach only the level.
    """
    levels_dbm = _LOWEST_DBM + _LEVEL_STEP_DB * (np.arange(_LEVELS) + 0.5)
    usual = np.ones(_LEVELS)
    floor_dbm = problem.detect_dbm if problem.thermal_dbm is None else problem.thermal_dbm
    if floor_dbm is not None:
        excess = (levels_dbm - floor_dbm - tuned.usual_snr_db) / tuned.snr_deviation_db
        usual = np.exp(-(excess**2) / 2) + np.where(excess > 0, 1e-2, 1e-6)
    usual = np.tile(usual / usual.sum(), (problem.arms, 1))
    if problem.prior_dbm is None:
        return usual[None]

    offsets_db = problem.prior_dbm.max(axis=1)[:, None] - levels_dbm
    levels = _normalised(np.exp(-((offsets_db / _SITE_DEVIATION_DB) ** 2) / 2) + 1e-12)
    nearby = _normalised(np.exp(-((problem.separation / _SITE_WIDTHS) ** 2) / 2))
    general = (1 - _OTHER_SITE_SHARE) * usual + _OTHER_SITE_SHARE * levels.mean(axis=0)
    tables = np.repeat(general[None], len(problem.stations), axis=0)
    for station, table in enumerate(tables):
        if np.any(own := problem.prior_stations == station):
            joint = nearby[problem.prior_dbm[own].argmax(axis=1)].T @ levels[own] / np.sum(own)
            table += _OWN_SITE_SHARE * (joint / (beam_shares[:, None] + 0.1 / problem.arms) - table)
    return tables


def _normalised(rows: np.ndarray) -> np.ndarray:
    return rows / rows.sum(axis=1, keepdims=True)
