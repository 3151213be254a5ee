"""pr-track made of whole matrices in float64. It takes the constants, and no table or code."""

import numpy as np
from scipy import sparse
from scipy.special import expit
from scipy.stats import norm

from beamcli.policies.pr_track import (
    direction_grid,
    gaussian_process,
    measurement_update,
    path_filter,
)
from beamcli.policies.pr_track import policy as tracker
from beamcli.policies.pr_track.transition import MOTIONS, SIDEWAYS_SHARE
from tests.policies.twins import distances_between, line_aims, steered_gains

LOST = 0.05


def middles(count):
    return (np.arange(count) + 0.5) / count


def end_gains_db(shape, aims, cosines, elevations=(0,)):
    """(directions, beams), for half-wavelength spacing and up to 16 elements."""
    paths = np.array([(u, v) for v in elevations for u in cosines])
    gains = steered_gains(shape, aims, paths)
    null_db = -40 if shape[1] > 1 else -30
    return 10 * np.log10(gains / gains.max(axis=1, keepdims=True) + 10 ** (null_db / 10))


def line_radio(beams):
    aims = line_aims(beams)
    gains_db = end_gains_db((16, 1), aims, np.cos(np.pi * middles(128)))
    return gains_db, np.zeros((1, 1)), [], distances_between(aims, (16, 1))


def panel_radio():
    """4x4 antennas and 8x8 beams. Every zenith of the grid is served."""
    zeniths = np.radians(90 + 90 * (np.arange(8) - 3) / 8)
    aims = np.array([(np.sin(z) * u, np.cos(z)) for z in zeniths for u in line_aims(8)[:, 0]])
    cosines = 2 * middles(12) - 1
    gains_db = end_gains_db((4, 4), aims, cosines, cosines)
    return gains_db, np.zeros((1, 1)), [12], distances_between(aims, (4, 4))


def paired_radio():
    """8 antennas and 16 beams at the station, and 2 and 4 at the user."""
    station_db = end_gains_db((8, 1), line_aims(16), np.cos(np.pi * middles(64)))
    user_db = end_gains_db((2, 1), line_aims(4), 2 * middles(8) - 1)
    ends = distances_between(line_aims(16), (8, 1)), distances_between(line_aims(4), (2, 1))
    squares = np.kron(ends[0] ** 2, np.ones((4, 4))) + np.kron(np.ones((16, 16)), ends[1] ** 2)
    return station_db, user_db, [64], np.sqrt(squares)


def transitions(count, strides):
    """The chance of going from each (motion, direction) to each other, as one matrix."""
    changes = np.array([motion.change for motion in MOTIONS])
    switching = np.diag(1 - changes) + changes[:, None] / len(MOTIONS)
    moves = []
    for motion in MOTIONS:
        chances = {1: max(motion.drift, 0), -1: max(-motion.drift, 0)}
        chances = {shift: chance + motion.wander for shift, chance in chances.items()}
        for stride in strides:
            chances[stride] = chances[-stride] = SIDEWAYS_SHARE * motion.wander
        chances[0] = 1 - sum(chances.values())
        moves.append(sum(chance * sparse.eye(count, k=shift) for shift, chance in chances.items()))
    return sparse.kron(switching, sparse.eye(count)) @ sparse.block_diag(moves)


def likelihood_of(problem, reading_dbm, detected):
    """(weight, centre, variance) of a bump and of a step, and a constant."""
    variance = problem.added_noise_db**2 + problem.report_step_db**2 / 12 + 0.5
    bump, step = [1.0 * detected, reading_dbm, variance], [1.0 - detected, reading_dbm, variance]
    if problem.thermal_dbm is not None:

        def at(ratio, sharpness=None):
            spread = 37.72 / (sharpness or ratio + 1.3)
            return problem.thermal_dbm + 10 * np.log10(ratio), variance + spread

        snr = 10 ** ((reading_dbm - problem.thermal_dbm) / 10)
        bump = [1.0 * (detected and snr >= 1.5), *at(max(snr - 0.5, 0.3), max(snr - 0.5, 1))]
        if not detected:
            step = [1 - np.exp(-snr), *at(snr + 0.5)]
        elif snr < 1.5:
            step = [1, *at(0.7 + 1.7 * snr)]
        else:
            step = [0.2303 * snr * np.exp(-snr) * (snr < 12), *at(1)]
    if not detected:
        step[0] *= 1 - LOST
        bump[1] -= 2
    return bump, step, LOST * (not detected)


def gaussian(weight, mean, variance):
    return np.array(np.broadcast_arrays(weight, weight * mean, weight * (mean**2 + variance)))


def observed(weight, mean, variance, gains_db, bump, step):
    seen, deviation = bump[1] - gains_db, np.sqrt(variance + bump[2])
    farthest = np.sqrt(-2 * measurement_update.LEAST_EXPONENT)
    density = norm.pdf(np.minimum(abs(seen - mean) / deviation, farthest)) / deviation
    after = 1 / (1 / variance + 1 / bump[2])
    at = gaussian(weight * bump[0] * density, after * (mean / variance + seen / bump[2]), after)
    slope = 1.7 / np.sqrt(variance + step[2])
    chance = expit(np.maximum(slope * (step[1] - gains_db - mean), -25))
    moved = mean - variance * slope * (1 - chance)
    narrowed = variance - (variance * slope) ** 2 * chance * (1 - chance)
    return at + gaussian(weight * step[0] * chance, moved, narrowed)


def forecast(weights, levels_db, gains_db):
    curves_db = levels_db[:, None] + gains_db
    kept = weights * (weights > direction_grid.LEAST_SHARE * weights.max())
    means_db = np.average(curves_db, 0, kept)
    return means_db, np.average((curves_db - means_db) ** 2, 0, kept)


class TwinPath:
    def __init__(self, station_db, user_db, strides, level_dbm):
        count = len(station_db) * len(user_db)
        self.station_db, self.user_db = station_db, user_db
        self.moves = transitions(count, strides)
        weights = np.full((len(MOTIONS), count), 1 / (len(MOTIONS) * count))
        self.moments = gaussian(weights, level_dbm, path_filter.JUMP_VARIANCE)
        self.occupancy = weights.sum(axis=0)

    def add(self, arm, bump, step, lost):
        beam, user_beam = divmod(arm, self.user_db.shape[1])
        gains_db = np.add.outer(self.user_db[:, user_beam], self.station_db[:, beam]).ravel()
        _, _, growths, jumps, _ = np.array(MOTIONS).T[:, :, None]
        shares, last_dbm = self.moments[0].sum(axis=1, keepdims=True), self.moments[1].sum()
        weights, *sums = (self.moments.reshape(3, -1) @ self.moves).reshape(self.moments.shape)
        means_dbm = sums[0] / weights
        variances = sums[1] / weights - means_dbm**2 + growths

        returning = path_filter.RETURN_SHARE
        landing = jumps * shares * (returning * self.occupancy + (1 - returning) / len(gains_db))
        ramp = (0.5 + (means_dbm - bump[1]) / measurement_update.OTHER_PATH_EDGE_DB).clip(0, 1)
        other = (
            bump[0]
            * measurement_update.OTHER_PATH_DENSITY
            * ramp
            * (gains_db < measurement_update.MAIN_LOBE_DB)
        )
        self.moments = (
            observed((1 - jumps) * weights, means_dbm, variances, gains_db, bump, step)
            + observed(landing, last_dbm, path_filter.JUMP_VARIANCE, gains_db, bump, step)
            + gaussian(weights * (other + lost), means_dbm, variances)
        )
        self.moments /= (likelihood := self.moments[0].sum())
        self.occupancy += path_filter.OCCUPANCY_RATE * (
            self.moments[0].sum(axis=0) - self.occupancy
        )
        return likelihood

    def forecast(self):
        weights, firsts, _ = self.moments.sum(axis=1).reshape(3, len(self.user_db), -1)
        station = forecast(weights.sum(0), firsts.sum(0) / weights.sum(0), self.station_db)
        user = forecast(weights.sum(1), np.zeros(len(weights)), self.user_db)
        return [np.add.outer(*ends).ravel() for ends in zip(station, user, strict=True)]


class TwinTracker:
    def __init__(self, problem, radio, first_dbm):
        *ends, distances = radio
        self.problem, self.path, self.heard = problem, TwinPath(*ends, first_dbm), {}
        strengths, shapes = np.linalg.eigh(
            np.exp(-((distances / gaussian_process.LENGTH_WIDTHS) ** 2) / 2)
        )
        bumps = (
            shapes @ np.diag(strengths * (strengths > gaussian_process.WEAKEST_FEATURE)) @ shapes.T
        )
        self.prior = (
            gaussian_process.DEVIATION_DB**2 * bumps + gaussian_process.LEVEL_DEVIATION_DB**2
        )
        self.means_dbm, self.covariance = np.full(problem.arms, first_dbm), self.prior.copy()

    def add(self, arm, reading_dbm, detected):
        bump, step, lost = likelihood_of(self.problem, reading_dbm, detected)
        believed = max(1 - lost / self.path.add(arm, bump, step, lost), 0)
        self.heard.setdefault(arm, [True]).append(detected)
        believed = believed if any(self.heard[arm][-4:]) else 1
        if detected and bump[1] > self.means_dbm.max() + gaussian_process.STALE_DB:
            self.means_dbm[:], self.covariance = bump[1], self.prior.copy()
        gains = believed * self.covariance[arm] / (self.covariance[arm, arm] + bump[2])
        surprise_db = bump[1] - self.means_dbm[arm]
        self.means_dbm += gains * (surprise_db if detected else np.clip(surprise_db, -20, 0))
        self.covariance -= np.outer(gains, self.covariance[arm])

        fading = self.path.moments[0].sum(axis=1) @ tracker.FADING
        best_dbm = max(self.means_dbm.max(), reading_dbm - gaussian_process.DEPTH_DB)
        self.means_dbm += fading * (best_dbm - gaussian_process.DEPTH_DB - self.means_dbm)
        self.covariance += fading * (self.prior - self.covariance)

    def scores(self, optimism, dither):
        means_dbm, variances = self.path.forecast()
        trust = self.path.moments[0].sum(axis=1) @ tracker.TRUST
        path_dbm = means_dbm + dither * np.sqrt(variances + 0.5)
        return self.means_dbm + optimism * np.sqrt(self.covariance.diagonal()) + trust * path_dbm
