"""A Bayes filter for the strongest path: its direction, its level and how it moves.

The model is reading = level + G[j, beam] + noise, with G[j, a] the gain in dB of beam a for a path
in direction j of a grid. Each pair (motion, direction) has a weight w and a Gaussian level of mean
m and variance v. They are kept as the moments w, w m and w (m^2 + v), because a mixture of
Gaussians is then merged into one by adding.
"""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.kernels.vector import add_scaled, fast_exp, largest, total
from beamcli.radio.codebook import Codebook


class Motion(NamedTuple):
    """One way in which the path may behave. Chances are per step.

    wander: the chance of moving to each neighbour on the grid.
    drift: a further chance of moving to the next angle or, if negative, to the previous one.
    level_variance: added to the level's variance at each step, in dB^2.
    jump: the chance that direction and level are drawn afresh, as in a blockage.
    change: the chance that the motion is drawn afresh.
    """

    wander: float
    drift: float
    level_variance: float
    jump: float
    change: float


MOTIONS = (
    Motion(wander=0.03, drift=0.0, level_variance=0.005, jump=0.004, change=0.0015),  # calm
    Motion(wander=0.1, drift=0.0, level_variance=0.7, jump=0.06, change=0.005),  # restless
    Motion(wander=0.0, drift=0.65, level_variance=0.7, jump=0.03, change=0.005),  # sweeping
    Motion(wander=0.0, drift=-0.65, level_variance=0.7, jump=0.03, change=0.005),  # sweeping back
)
# Other paths fill a path's nulls up to about here.
NULL_DB = -30.0
JUMP_VARIANCE = 400.0
# Most jumps return to where the path has been in the last few hundred steps.
RETURN_SHARE = 0.9
HABIT_RATE = 0.003
# A beam off the main lobe may see another, weaker path: a flat density, per dB under the level.
OTHER_PATH_DENSITY = 0.0016
OTHER_PATH_EDGE_DB = 7.0
MAIN_LOBE_DB = -5.0
# Directions less likely than this share of the likeliest are left out of a forecast.
LEAST_SHARE = 0.035
# Likelihoods stop at exp(-25), which keeps every weight a normal float32.
LEAST_EXPONENT = -25.0


class PathFilter(NamedTuple):
    """Levels are in dB from any reference near the readings, so that float32 can square them.

    gains_db: G, (directions, beams), each direction's best beam at 0 dB. `beam_gains_db` is G^T.
    row: how many directions share a zenith.
    moments: (3, motions, directions); in any other order LLVM fears overlap and will not vectorise.
    totals: (3, directions), their sum over motions.
    shares: (motions,), the chance of each.
    habit: (directions,), a running mean of their weights.
    """

    noise_variance: float
    gains_db: np.ndarray
    beam_gains_db: np.ndarray
    row: int
    moments: np.ndarray
    totals: np.ndarray
    shares: np.ndarray
    habit: np.ndarray
    changing: np.ndarray
    padded: np.ndarray
    jumped: np.ndarray
    now: Scalars

    @staticmethod
    def new(codebook: Codebook, noise_variance: float) -> "PathFilter":
        directions = codebook.direction_grid(0.375 if codebook.array.planar else 0.5)
        power = abs(codebook.responses(directions)) ** 2 + np.finfo(float).tiny
        gains_db = 10 * np.log10(power / power.max(axis=1, keepdims=True) + 10 ** (NULL_DB / 10))
        count, row = len(directions), int(np.sum(directions[:, 1] == directions[0, 1]))
        totals, jumped = (aligned(np.zeros((3, count))) for _ in range(2))
        habit, changing = (aligned(np.zeros(count)) for _ in range(2))
        return PathFilter(
            noise_variance,
            aligned(gains_db),
            aligned(gains_db.T),
            row,
            aligned(np.zeros((3, len(MOTIONS), count))),
            totals,
            np.zeros(len(MOTIONS)),
            habit,
            changing,
            aligned(np.zeros(count + 2 * row)),
            jumped,
            scalars(level_db=0.0),
        )

    def reset(self) -> None:
        """As after a jump to anywhere, from a level of 0 dB."""
        weight = 1 / (len(MOTIONS) * len(self.habit))
        for index in range(len(MOTIONS)):
            self.shares[index] = 1 / len(MOTIONS)
            for j in range(len(self.habit)):
                self.moments[0, index, j] = weight
                self.moments[1, index, j] = 0
                self.moments[2, index, j] = weight * JUMP_VARIANCE
                self.habit[j] = 1 / len(self.habit)
        self.now.level_db = 0.0

    def move(self) -> None:
        """Let one step pass: change motion, then direction. Weight that leaves the grid is lost."""
        row, padded, changing = self.row, self.padded, self.changing
        here, before, after = padded[row:], padded[row - 1 :], padded[row + 1 :]
        above, below = padded, padded[2 * row :]
        for order in range(3):
            changing.fill(0)
            for index, motion in enumerate(MOTIONS):
                add_scaled(changing, motion.change / len(MOTIONS), self.moments[order, index])
            for index, motion in enumerate(MOTIONS):
                rise = np.float32(motion.wander + max(motion.drift, 0.0))
                fall = np.float32(motion.wander + max(-motion.drift, 0.0))
                tilt = np.float32(motion.wander if row < len(changing) else 0.0)
                stay = np.float32(1 - rise - fall - 2 * tilt)
                moment, keep = self.moments[order, index], np.float32(1 - motion.change)
                for j in range(len(moment)):
                    here[j] = keep * moment[j] + changing[j]
                for j in range(len(moment)):
                    along = stay * here[j] + rise * before[j] + fall * after[j]
                    moment[j] = along + tilt * (above[j] + below[j])

    def weigh(self, beam: int, reading_db: np.float32) -> None:
        """Add up three accounts of a reading: the same path, a jump, or another, weaker path."""
        gains_db, noise = self.beam_gains_db[beam], np.float32(self.noise_variance)
        jumped, last_level_db = self.jumped, np.float32(self.now.level_db)
        anywhere = np.float32((1 - RETURN_SHARE) / len(gains_db))
        for j in range(len(gains_db)):
            landing = anywhere + np.float32(RETURN_SHARE) * self.habit[j]
            jumped[0, j], jumped[1, j], jumped[2, j] = _observe(
                landing, last_level_db, np.float32(JUMP_VARIANCE), reading_db - gains_db[j], noise
            )
        for index, motion in enumerate(MOTIONS):
            moments, growth = self.moments, np.float32(motion.level_variance)
            weights, firsts, seconds = moments[0, index], moments[1, index], moments[2, index]
            staying, jump = np.float32(1 - motion.jump), motion.jump * self.shares[index]
            for j in range(len(weights)):
                weight, level_db = weights[j], firsts[j] / weights[j]
                variance = abs(seconds[j] / weight - level_db * level_db) + growth
                seen_db = reading_db - gains_db[j]
                same = _observe(staying * weight, level_db, variance, seen_db, noise)
                other = weight * _other_path_density(gains_db[j], level_db - reading_db)
                weights[j] = same[0] + other
                firsts[j] = same[1] + other * level_db
                seconds[j] = same[2] + other * (level_db * level_db + variance)
            for order in range(3):
                add_scaled(moments[order, index], jump, jumped[order])

    def normalise(self) -> None:
        """Make the weights sum to 1, and bring the summaries up to date."""
        evidence = 0.0
        for index in range(len(MOTIONS)):
            self.shares[index] = total(self.moments[0, index])
            evidence += self.shares[index]
        for index in range(len(MOTIONS)):
            self.shares[index] /= evidence
        for order in range(3):
            totals = self.totals[order]
            totals.fill(0)
            for index in range(len(MOTIONS)):
                moment = self.moments[order, index]
                for j in range(len(moment)):
                    moment[j] *= np.float32(1 / evidence)
                    totals[j] += moment[j]
        self.now.level_db = total(self.totals[1])
        for j in range(len(self.habit)):
            self.habit[j] += np.float32(HABIT_RATE) * (self.totals[0, j] - self.habit[j])

    def forecast(self, means_db: np.ndarray, variances: np.ndarray) -> None:
        """Fill in each beam's mean and variance of m[j] + G[j, beam] over the directions j."""
        weights, kept = self.totals[0], np.float32(0)
        least, centre_db = LEAST_SHARE * largest(weights), np.float32(self.now.level_db)
        means_db.fill(0)
        variances.fill(0)
        for j in range(len(weights)):
            if weights[j] > least:
                weight, gains_db = weights[j], self.gains_db[j]
                level_db = self.totals[1, j] / weight - centre_db
                kept += weight
                for beam in range(len(means_db)):
                    reward_db = level_db + gains_db[beam]
                    means_db[beam] += weight * reward_db
                    variances[beam] += weight * reward_db * reward_db
        for beam in range(len(means_db)):
            mean_db = means_db[beam] / kept
            variances[beam] = max(variances[beam] / kept - mean_db * mean_db, np.float32(0))
            means_db[beam] = centre_db + mean_db


@kernel
def _observe(
    weight: np.float32,
    mean_db: np.float32,
    variance: np.float32,
    seen_db: np.float32,
    noise_variance: np.float32,
) -> tuple[np.float32, np.float32, np.float32]:
    """The moments of a Gaussian level after a Kalman update, weighted by its likelihood."""
    precision, surprise_db = np.float32(1) / (variance + noise_variance), seen_db - mean_db
    exponent = np.float32(-0.5) * precision * surprise_db * surprise_db
    peak = np.sqrt(precision * np.float32(0.5 / math.pi))
    weight *= peak * fast_exp(max(exponent, np.float32(LEAST_EXPONENT)))
    gain = variance * precision
    mean_db += gain * surprise_db
    square = mean_db * mean_db + gain * noise_variance
    return weight, weight * mean_db, weight * square


@kernel
def _other_path_density(gain_db: np.float32, depth_db: np.float32) -> np.float32:
    """Of a reading `depth_db` under the level. It fades out across the level, as noise blurs it."""
    ramp = np.float32(0.5) + depth_db * np.float32(1 / OTHER_PATH_EDGE_DB)
    density = np.float32(OTHER_PATH_DENSITY) * min(max(ramp, np.float32(0)), np.float32(1))
    return density if gain_db < np.float32(MAIN_LOBE_DB) else np.float32(0)
