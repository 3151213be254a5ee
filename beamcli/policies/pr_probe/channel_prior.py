"""What a channel is to pr-probe, and how likely each is before any reading.

A channel is a column of numbers. It has three paths, strongest first, each with a direction (a row
of the probe_set) and a power. DIFFUSE is the power of all else that scatters, and FLOOR a power
under which no beam falls; both are shares of the strongest path's, which is in row PEAK.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import constant
from beamcli.kernels.vector import DB_PER_LOG, fast_log
from beamcli.policies.contract import Problem
from beamcli.policies.pr_probe.probe_set import ProbeSet

PATHS = 3
# The rows of an array of channels. LOG_LIKELIHOOD and LOG_PRIOR are the logs of its
# likelihood and its prior.
PEAK = PATHS
DIFFUSE, FLOOR, LOG_LIKELIHOOD, LOG_PRIOR, ROWS = range(2 * PATHS, 2 * PATHS + 5)

_DEEPEST_PATH_DB = 60.0
_DIFFUSE_DB = (-60.0, -28.0)
_FLOOR_DB = (-90.0, -80.0)
_MEASURED_FLOOR_DB = (-25.0, 0.0)
_USUAL_SNR_DB, _SNR_DEVIATION_DB = 28.0, 15.0
_SITE_WIDTHS, _SITE_DEVIATION_DB = 1.5, 5.0
_OWN_SITE_SHARE, _OTHER_SITE_SHARE = 0.8, 0.5
_LOWEST_DBM, _LEVELS, _LEVEL_STEP_DB = -200, 128, 2
_IMPOSSIBLE = np.float32(-1e30)


class ChannelPrior(NamedTuple):
    """Each weaker path is uniform in dB down to `depth`, as are the two shares in their `bounds`.

    direction_logs: (directions,), the log of each path's chance of leaving that way.
    peak_logs: (stations, beams, levels), what the strongest path adds, by the data beam that
        `serves` its direction and by its power. A single table serves all stations.
    starts: (stations, ROWS, channels), a sample whose strongest paths have power 1.
    """

    depth: np.float32
    bounds: np.ndarray
    direction_logs: np.ndarray
    serves: np.ndarray
    peak_logs: np.ndarray
    starts: np.ndarray

    @staticmethod
    def new(
        problem: Problem, probe_set: ProbeSet, count: int, random: np.random.Generator
    ) -> "ChannelPrior":
        shares, serves = probe_set.shares, probe_set.gains[:, : problem.arms].argmax(axis=1)
        tables = _peak_tables(problem, np.bincount(serves, shares, problem.arms))
        bounds_db = np.array([_DIFFUSE_DB, _MEASURED_FLOOR_DB if probe_set.measured else _FLOOR_DB])

        start = np.zeros((ROWS, count))
        start[:PATHS] = random.choice(len(shares), (PATHS, count), p=shares)
        losses_db = np.sort(random.uniform(0, _DEEPEST_PATH_DB, (PATHS - 1, count)), axis=0)
        start[PEAK], start[PEAK + 1 : DIFFUSE] = 1, 10 ** (-losses_db / 10)
        start[DIFFUSE:LOG_LIKELIHOOD] = 10 ** (
            random.uniform(bounds_db[:, 0], bounds_db[:, 1], (count, 2)).T / 10
        )
        starts = np.repeat(start[None], len(tables), axis=0)
        for own, table in zip(starts, tables, strict=True):
            # Even quantiles leave no direction out by chance.
            reached = np.cumsum(shares * table.sum(axis=1)[serves])
            own[0] = np.searchsorted(reached, (np.arange(count) + 0.5) / count * reached[-1])
        return ChannelPrior(
            np.float32(10 ** (-_DEEPEST_PATH_DB / 10)),
            constant(10 ** (bounds_db / 10)),
            constant(np.log(shares)),
            constant(serves, np.uint32),
            constant(np.log(tables)),
            constant(starts),
        )

    def log_density(
        self, channels: np.ndarray, station: int, unit_dbm: float, work: np.ndarray
    ) -> None:
        """Fill in row LOG_PRIOR. The channels' powers are in units of `unit_dbm`."""
        (least_diffuse, most_diffuse), (least_floor, most_floor) = self.bounds[0], self.bounds[1]
        shift_db = np.float32(unit_dbm - _LOWEST_DBM)
        for each in range(len(work)):
            peak, diffuse, floor = (
                channels[PEAK, each],
                channels[DIFFUSE, each],
                channels[FLOOR, each],
            )
            level = (DB_PER_LOG * fast_log(peak) + shift_db) * np.float32(1 / _LEVEL_STEP_DB)
            possible = (
                (channels[DIFFUSE - 1, each] >= self.depth * peak)
                & (least_diffuse <= diffuse)
                & (diffuse <= most_diffuse)
                & (least_floor <= floor)
                & (floor <= most_floor)
            )
            level = min(max(level, np.float32(0)), np.float32(_LEVELS - 1))
            work[each] = level if possible else np.float32(-1)
        for each in range(len(work)):
            beam = self.serves[np.uint32(channels[0, each])]
            log = self.peak_logs[station, beam, np.uint32(abs(work[each]))]
            for path in range(PATHS):
                log += self.direction_logs[np.uint32(channels[path, each])]
            channels[LOG_PRIOR, each] = log + _IMPOSSIBLE * np.float32(work[each] < 0)


def _peak_tables(problem: Problem, beam_shares: np.ndarray) -> np.ndarray:
    """(stations, beams, levels): each best beam's and level's chance, over the beam's usual one.

    A station's own links in the prior teach both. Another site's teach only the level.
    """
    levels_dbm = _LOWEST_DBM + _LEVEL_STEP_DB * (np.arange(_LEVELS) + 0.5)
    usual = np.ones(_LEVELS)
    if problem.thermal_dbm is not None:
        excess = (levels_dbm - problem.thermal_dbm - _USUAL_SNR_DB) / _SNR_DEVIATION_DB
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
