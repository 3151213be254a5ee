"""A point-mass filter for the strongest path, with interacting motions and a Kalman-filtered level.

The state is a direction j on a grid, a motion m, and a level x: the power of the path's best beam.

    reading of arm a = (x + G[j, a]) (+) F + noise,    in dB.

G[j, a] <= 0 is the table of gains, and (+) F adds the power of any `NoiseFloor`.

Each cell (m, j) holds a weight w and a Gaussian N(mean, v) over x, as the moments w, w mean and
w (mean^2 + v). Gaussians are then merged by adding, as in the interacting multiple model filter
(Blom and Bar-Shalom 1988). Prediction lets the motions switch, and shifts each by its speed.
Correction adds three explanations of a reading:

    the same path    an extended Kalman update of x, weighed by the density of its innovation
    a jump           a new level, and a new direction, mostly where the path has lately been
    unrelated        a lost report or, off the main lobe, a weaker path; the cell stays as it is

For pairs, j is a direction at each end, the station's running fastest.
"""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel, summing_kernel
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import add_scaled
from beamcli.limits import MAX_TABLE_VALUES, check_limit
from beamcli.policies.inference.observation import Likelihood, under_bound
from beamcli.policies.pr_track.constants import Constants, Motion
from beamcli.policies.pr_track.noise_floor import NoiseFloor, power_sum

# The rows of `PathFilter.directions`. JUMPED is the first of three.
WEIGHT, OCCUPANCY, GAIN, UNRELATED, JUMPED = range(5)
# A direction at each end, the level there over the mean level, and room for `PathForecast`.
SAMPLE = np.dtype(
    (np.record, [("station", "u4"), ("user", "u4"), ("level_db", "f4"), ("offset_db", "f4")])
)

# A path wanders this much less in zenith, and at the user's end.
_SIDEWAYS_SHARE = 0.3
# The density of another path falls to 0 over this many dB around the level.
_OTHER_PATH_EDGE_DB = np.float32(7)
# After a jump, a power under a bound is uniform over this many dB.
_UNDER_BOUND_DB = 25.0
# After a longer pause than this, a jump explains the next reading anyway.
_MOST_INTERVALS = 32
# These keep every weight a normal float32 number.
_LEAST_JUMP, _MOST_JUMP, _LEAST_WEIGHT = np.float32(1e-7), np.float32(0.9), np.float32(1e-30)
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)

Moments = tuple[np.float32, np.float32, np.float32]


class PathFilter(NamedTuple):
    """Levels are in dB over `state.reference_dbm`, which follows them so that float32 can square.

    motions: a record of `Motion` for each.
    columns, stations: the cells along the grid's first axis, and those of the station's grid.
    strides: the steps to a cell's neighbours along the other axes.
    moments: (motions, 2, values). [:, 0] has the three moments of all directions one after the
        other, with `margin` zeros around each. [:, 1] is room.
    inside: 1 on the cells of a motion's three moments and 0 between them, so one loop moves all.
    pool: room for one motion's moments.
    directions: (7, directions). WEIGHT is the sum over motions, and sums to `state.total`.
        OCCUPANCY is the running mean of its share. GAIN is G for the arm being read, which the
        caller fills. UNRELATED is the likelihood of that reading if it is not of this path, and
        JUMPED holds the moments after a jump and that reading.
    shares: (motions,), the chance of each.
    samples: what `sample` fills.
    `state.lag` is the time by which the moments are behind the last reading.
    """

    constants: Scalars
    motions: np.ndarray
    columns: int
    stations: int
    strides: np.ndarray
    margin: int
    moments: np.ndarray
    inside: np.ndarray
    pool: np.ndarray
    directions: np.ndarray
    shares: np.ndarray
    samples: np.ndarray
    floor: NoiseFloor
    state: Scalars

    @staticmethod
    def new(shape: tuple[int, ...], constants: Constants) -> "PathFilter":
        """`shape` counts the station's angles and zeniths, and then the user's."""
        sizes = np.cumprod(shape)
        strides, count = sizes[:-1][np.array(shape[1:]) > 1], int(sizes[-1])
        motions = _motion_table(constants, len(strides))
        farthest = math.ceil(constants.fast.speed * constants.interval) + 2
        margin = 16 * math.ceil(strides.max(initial=farthest) / 16)
        room = (len(motions), 2, 3 * (count + margin) + margin)
        check_limit("Values in pr-track's filter", math.prod(room), MAX_TABLE_VALUES)
        numbers = {
            k: np.float32(v) for k, v in constants._asdict().items() if not isinstance(v, Motion)
        }
        return PathFilter(
            scalars(**numbers),
            constant(motions, motions.dtype),
            shape[0],
            int(sizes[1]),
            constant(np.concatenate([strides, -strides]), np.int64),
            margin,
            aligned(np.zeros(room)),
            constant(np.tile(np.pad(np.ones(count), (0, margin)), 3)[:-margin]),
            aligned(np.zeros(room[2])),
            aligned(np.zeros((JUMPED + 3, count))),
            aligned(np.zeros(len(motions))),
            aligned(np.zeros(constants.samples, SAMPLE), SAMPLE),
            NoiseFloor.new(),
            scalars(lag=_ZERO, reference_dbm=_ZERO, level_db=_ZERO, total=_ONE),
        )

    def reset(self, level_dbm: float) -> None:
        """Empty the cells, so that a jump from that level to anywhere explains the next reading."""
        state = self.state
        state.lag, state.reference_dbm, state.level_db, state.total = _ZERO, level_dbm, _ZERO, _ONE
        self.floor.reset(level_dbm)
        self.moments.ravel()[:] = _ZERO
        self.directions.ravel()[:] = np.float32(1 / self.directions.shape[1])
        self.shares[:] = np.float32(1 / len(self.shares))

    def level_dbm(self) -> np.float32:
        """The mean level."""
        return self.state.reference_dbm + self.state.level_db

    def predict(self, periods: np.float32) -> None:
        """Let that much time pass. The moments follow it in whole intervals."""
        state, interval = self.state, self.constants.interval
        state.lag = min(state.lag + periods, np.float32(_MOST_INTERVALS) * interval)
        while state.lag > _HALF * interval:
            state.lag -= interval
            _switch(self.moments, self.pool, self.motions, self.constants)
            _move(self.moments, self.motions, self.strides, self.inside, self.margin, interval)

    def correct(self, likelihood: Likelihood, periods: np.float32) -> np.float32:
        """Learn from a reading that comes `periods` after the last, and give its likelihood."""
        state, constants, shares = self.state, self.constants, self.shares
        exposure = max(periods, constants.least_periods)
        state.reference_dbm += state.level_db
        self.floor.predict(likelihood, periods)
        floored = self.floor.state.mean_dbm > state.reference_dbm - constants.floor_depth_db
        floor_density = self.floor.density(likelihood) if floored else _ZERO
        _jump(self.directions, likelihood, floor_density, state, constants, exposure)
        total = level_db = score = information = _ZERO
        for index in range(len(shares)):
            motion = self.motions[index]
            jump = min(motion.jump * exposure, _MOST_JUMP)
            cells, growth = self.moments[index, 0], motion.level_variance * exposure
            staying, jumping = (_ONE - jump) / state.total, jump * shares[index] + _LEAST_JUMP
            changes = staying, jumping, growth
            # Each call is optimised apart, so a reading pays for no bound or floor that it lacks.
            if likelihood.step > 0:
                sums = _correct(cells, self, changes, likelihood, False, True)
            elif floored:
                sums = _correct(cells, self, changes, likelihood, True, False)
            else:
                sums = _correct(cells, self, changes, likelihood, False, False)
            shares[index], total, level_db = sums[0], total + sums[0], level_db + sums[1]
            score, information = score + sums[2], information + sums[3]
        self.floor.correct(score / total, information / total)
        for index in range(len(shares)):
            shares[index] /= total
        state.total, state.level_db = total, level_db / total
        return total

    def sample(self, periods: np.float32) -> np.ndarray:
        """Evenly spaced quantiles of the direction, each carried `periods` on at its mean speed."""
        state, samples, weights = self.state, self.samples, self.directions[WEIGHT]
        count = len(samples)
        for k in range(count):
            samples[k].station = 0
        # Systematic resampling in which quantile k follows the last cell that falls short of it.
        scale, reached = np.float32(count) / state.total, _HALF
        for j in range(len(weights) - 1):
            reached += scale * weights[j]
            if not reached < np.float32(count):
                break
            samples[np.uint32(np.int32(reached))].station = j + 1

        j, periods = 0, state.lag + periods
        span = np.uint64(self.margin + len(weights))
        for k in range(count):
            sample, first, travel = samples[k], _ZERO, _ZERO
            j = max(j, int(np.int64(sample.station)))
            cell = np.uint64(self.margin + j)
            for index in range(len(self.motions)):
                first += self.moments[index, 0, cell + span]
                travel += self.moments[index, 0, cell] * self.motions[index].speed
            column = np.int64(np.uint32(j) % np.uint32(self.columns))
            moved = np.float32(column) + _HALF + periods * travel / weights[j]
            moved = min(max(moved, _ZERO), np.float32(self.columns - 1))
            sample.user = np.uint32(j) // np.uint32(self.stations)
            sample.station = j - np.int64(sample.user) * self.stations - column + np.int64(moved)
            sample.level_db = first / weights[j] - state.level_db
        return samples


@kernel
def _jump(
    rows: np.ndarray,
    likelihood: Likelihood,
    floor_density: np.float32,
    state: Scalars,
    constants: Scalars,
    periods: np.float32,
) -> None:
    """Move WEIGHT into OCCUPANCY, and fill UNRELATED and JUMPED.

    The level's prior is so wide that the reading alone sets the new level. The prior only weighs
    it, by (1 - z / 8)^8 in place of exp(-z). A reading that may be the floor alone is a bound.
    """
    bounded = (likelihood.step + floor_density) * np.float32(_UNDER_BOUND_DB)
    mass = likelihood.bump + bounded
    bounded /= mass
    drop_db = likelihood.edge_dbm - np.float32(_UNDER_BOUND_DB / 2) - likelihood.value_dbm
    power_db = likelihood.value_dbm + bounded * drop_db - state.reference_dbm
    spread = np.float32(_UNDER_BOUND_DB**2 / 12) + (_ONE - bounded) * drop_db * drop_db
    variance = likelihood.variance + bounded * spread

    per_square = np.float32(1 / 16) / constants.jump_variance
    mass /= np.sqrt(np.float32(2 * math.pi) * constants.jump_variance)
    returning = mass * constants.return_share
    anywhere = (mass - returning) / np.float32(rows.shape[1])
    weaker = _HALF + (state.reference_dbm - likelihood.value_dbm) / _OTHER_PATH_EDGE_DB
    other_path = likelihood.bump * constants.other_path_density * min(max(weaker, _ZERO), _ONE)
    main_lobe_db = constants.main_lobe_db
    scale, rate = _ONE / state.total, min(constants.occupancy_rate * periods, _ONE)
    for j in range(rows.shape[1]):
        rows[OCCUPANCY, j] += rate * (scale * rows[WEIGHT, j] - rows[OCCUPANCY, j])
        rows[WEIGHT, j] = 0
        rows[UNRELATED, j] = likelihood.lost + (
            other_path if rows[GAIN, j] < main_lobe_db else _ZERO
        )
        mean_db = power_db - rows[GAIN, j]
        mean_db -= bounded * max(mean_db, _ZERO)  # A bound is no reason to rise.
        prior = _eighth_power(max(_ONE - per_square * mean_db * mean_db, np.float32(0.1)))
        after = _moments(prior * (anywhere + returning * rows[OCCUPANCY, j]), mean_db, variance)
        rows[JUMPED, j], rows[JUMPED + 1, j], rows[JUMPED + 2, j] = after


@summing_kernel
def _correct(
    cells: np.ndarray,
    path: PathFilter,
    changes: tuple[np.float32, np.float32, np.float32],
    likelihood: Likelihood,
    floored: bool,
    bounded: bool,
) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Update one motion's `cells`. Give the sums of their weights and first moments, and then of
    their weighted arguments for `NoiseFloor.correct`.

    `changes` are the weights of staying and of jumping, and the growth of the level's variance.
    The innovation e, of variance S, is weighed by (1 + e^2 / 32 S)^-16. That is Student's law,
    which has heavier tails than the Gaussian, and is quicker. Unless `floored` there is no floor,
    and unless `bounded` the likelihood has no step.
    """
    rows, state, floor = path.directions, path.state, path.floor.state
    staying, jumping, growth = changes
    weights, span = cells[path.margin :], path.margin + rows.shape[1]
    firsts, seconds = weights[span:], weights[2 * span :]
    shift_db = state.level_db
    value_db = likelihood.value_dbm - state.reference_dbm
    edge_db = likelihood.edge_dbm - state.reference_dbm
    height = likelihood.bump * np.float32((2 * math.pi) ** -0.5)
    floor_db, floor_variance = floor.mean_dbm - state.reference_dbm, floor.variance
    share = level_db = score = information = _ZERO
    for j in range(rows.shape[1]):
        inverse, weight = _ONE / (weights[j] + _LEAST_WEIGHT), staying * weights[j]
        mean_db, gain_db = firsts[j] * inverse, rows[GAIN, j]
        variance = abs(seconds[j] * inverse - mean_db * mean_db) + growth
        mean_db -= shift_db

        expected_db, slope, rest, noise = mean_db + gain_db, _ONE, _ZERO, likelihood.variance
        if floored:
            expected_db, slope = power_sum(expected_db, floor_db)
            rest = _ONE - slope
            noise += rest * rest * floor_variance
        innovation_db = value_db - expected_db
        spread = noise + slope * slope * variance
        precision, wide = _ONE / spread, np.float32(32) * spread
        root = _eighth_power(max(wide / (wide + innovation_db * innovation_db), np.float32(0.2)))
        fitting, gain = (root * root) * (height * weight * np.sqrt(precision)), variance * precision
        same = _moments(fitting, mean_db + gain * slope * innovation_db, gain * noise)

        unrelated = _moments(weight * rows[UNRELATED, j], mean_db, variance)

        zeroth = same[0] + unrelated[0] + jumping * rows[JUMPED, j]
        first = same[1] + unrelated[1] + jumping * rows[JUMPED + 1, j]
        second = same[2] + unrelated[2] + jumping * rows[JUMPED + 2, j]
        if floored:
            score += fitting * precision * rest * innovation_db
            information += fitting * precision * rest * rest
        if bounded:
            excess_db = mean_db + gain_db - edge_db
            chance, pull, bend = under_bound(excess_db, variance + likelihood.edge_variance)
            weight *= likelihood.step * chance
            under = _moments(weight, mean_db - variance * pull, variance * (_ONE - variance * bend))
            zeroth, first, second = zeroth + under[0], first + under[1], second + under[2]
        weights[j], firsts[j], seconds[j] = zeroth, first, second
        rows[WEIGHT, j] += zeroth
        share, level_db = share + zeroth, level_db + first
    return share, level_db, score, information


@kernel
def _moments(weight: np.float32, mean_db: np.float32, variance: np.float32) -> Moments:
    return weight, weight * mean_db, weight * (mean_db * mean_db + variance)


@kernel
def _eighth_power(value: np.float32) -> np.float32:
    value *= value
    value *= value
    return value * value


@kernel
def _switch(moments: np.ndarray, pool: np.ndarray, motions: np.ndarray, constants: Scalars) -> None:
    """From [:, 0] to [:, 1]: a motion changes to any, through `pool`, or to the next in speed."""
    count, interval = len(motions), constants.interval
    pool[:] = _ZERO
    for index in range(count):
        leaving = motions[index].change * interval / np.float32(count)
        add_scaled(pool, leaving, moments[index, 0])
    passing = constants.acceleration * interval
    for index in range(count):
        # The restless motion is last, and has no speed to change.
        slower = moments[max(index - 1, 0) if index < count - 1 else index, 0]
        faster = moments[index + 1 if index < count - 2 else index, 0]
        own, target = moments[index, 0], moments[index, 1]
        stay = _ONE - motions[index].change * interval - passing - passing
        for j in range(len(pool)):
            target[j] = pool[j] + stay * own[j] + passing * (slower[j] + faster[j])


@kernel
def _move(
    moments: np.ndarray,
    motions: np.ndarray,
    strides: np.ndarray,
    inside: np.ndarray,
    margin: int,
    periods: np.float32,
) -> None:
    """From [:, 1] back to [:, 0]: shift by whole cells, and share out the rest among neighbours.

    What leaves the grid is lost.
    """
    for index in range(len(motions)):
        shift, wander = motions[index].speed * periods, motions[index].wander * periods
        whole = np.rint(shift)
        rise, fall = wander + max(shift - whole, _ZERO), wander + max(whole - shift, _ZERO)
        sideways = np.float32(_SIDEWAYS_SHARE) * wander
        stay = _ONE - rise - fall - np.float32(len(strides)) * sideways
        target, source = moments[index, 0, margin:], moments[index, 1]
        near = source[margin - np.int64(whole) - 1 :]
        for j in range(len(inside)):
            target[j] = inside[j] * (rise * near[j] + stay * near[j + 1] + fall * near[j + 2])
        for side in range(len(strides)):
            near = source[margin + strides[side] :]
            for j in range(len(inside)):
                target[j] += inside[j] * sideways * near[j]


def _motion_table(constants: Constants, other_axes: int) -> np.ndarray:
    """Records of `Motion` in order of speed, but for the restless one, which is last."""
    slow, fast = np.array(constants.slow), np.array(constants.fast)
    shares = np.linspace(0, 1, constants.speeds) ** 1.5
    forwards = [Motion(*slow + share * (fast - slow)) for share in shares]
    backwards = [motion._replace(speed=-motion.speed) for motion in reversed(forwards)]
    rows = [*backwards, constants.calm, *forwards, constants.restless]
    table = np.array(rows, (np.record, [(name, np.float32) for name in Motion._fields]))
    # Half of a cell's weight may leave by its speed, so at most half may wander.
    most = 0.25 / (1 + _SIDEWAYS_SHARE * other_axes) / constants.interval
    table["wander"] = np.minimum(table["wander"], most)
    return table
