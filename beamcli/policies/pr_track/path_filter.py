"""A point-mass filter for the strongest path's direction and speed, with a Kalman-filtered level.

The path has a direction j on a grid, a speed from a fixed list, and a level x, which is the power
of its best beam. With G the table of gains and F the noise floor, beam a reads

    (x + G[j, a]) (+) F + noise,    in dB.

Time passes in intervals. In each, the path either stays on its course or jumps to a new direction
and level. So each direction has two hypotheses, and each hypothesis has a weight and a Gaussian
over x. A reading says nothing of the speed once j is given, so it updates only the hypotheses.
Between intervals the two are merged by their moments, as in the interacting multiple model filter
(Blom and Bar-Shalom 1988), and the joint weights of speed and direction are moved on.

For beam pairs, j numbers a direction at each end, and the station's direction varies fastest.
"""

import math
from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel, summing_kernel
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import add_scaled, total
from beamcli.limits import MAX_TABLE_VALUES, check_limit
from beamcli.policies.inference.resampling import systematic_sample
from beamcli.policies.pr_track.constants import Constants
from beamcli.policies.pr_track.grid import DirectionGrid
from beamcli.policies.pr_track.noise_floor import NoiseFloor, power_sum

# The rows of `PathFilter.hypotheses`.
WEIGHT, MEAN, VARIANCE, GAIN = range(4)
# The rows of `PathFilter.cells`.
STAYED, ARRIVED, SPEED, OCCUPANCY = range(4)
# A sample holds a direction at each end, its level minus the mean level, and working space.
SAMPLE = np.dtype(
    (np.record, [("station", "u4"), ("user", "u4"), ("level_db", "f4"), ("offset_db", "f4")])
)

# A pause counts as at most this many intervals, which bounds the time that one reading takes.
_MOST_INTERVALS = np.float32(32)
# These keep the products of weights normal float32 numbers.
_LEAST_WEIGHT, _LEAST_SHARE, _LEAST_RATIO = np.float32(1e-12), np.float32(1e-5), np.float32(0.25)
# The inferred misfit stays in this range, from either end of which it can soon return.
_LEAST_SLOPE, _MOST_SLOPE = np.float32(0.05), np.float32(1)
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


class PathFilter(NamedTuple):
    """The posterior of the strongest path's direction, speed and level.

    Time is in intervals, and speeds are in cells of the station's first axis per interval.

    constants: the constants, converted to those units.
    columns, stations: the numbers of cells along that axis, and in the station's whole grid.
    strides: the steps from a cell to its neighbours along the other axes.
    margin: the number of zeros at each end of a row of `mixed` and of `moments`.
    hypotheses: (4, 2 * directions), for staying, then for jumping. The rows are the WEIGHT, which
        sums to `state.total`; the level's MEAN in dBm and VARIANCE; and the GAIN of the beam being
        read, which the caller fills.
    cells: (4, directions). STAYED is the weight that the last move brought to a direction, and
        SPEED its mean speed. OCCUPANCY is the running mean of the direction's weight. ARRIVED is
        working space.
    joint: (speeds, directions), the weights after the last move. `mixed` is working space for it.
    shares: (speeds,), the chance of each speed.
    moments: (2, 3, padded directions), working space for the level's moments of order 0 to 2.
    drawn, samples: the directions that `sample` last drew, and the samples that it returned.
    state: `lag` is the time from the last move to the last reading. `level_dbm` is the mean level,
        and `usual_dbm` its running mean. `jumps` is the running mean of the chance of a jump.
        `misfit_slope` is the deviation of the model's error for each dB under a beam's peak.
    """

    constants: Scalars
    speeds: np.ndarray
    columns: int
    stations: int
    strides: np.ndarray
    margin: int
    hypotheses: np.ndarray
    cells: np.ndarray
    joint: np.ndarray
    mixed: np.ndarray
    shares: np.ndarray
    moments: np.ndarray
    drawn: np.ndarray
    samples: np.ndarray
    floor: NoiseFloor
    state: Scalars

    @staticmethod
    def new(
        grid: DirectionGrid, interval_s: float, thermal_dbm: float, constants: Constants
    ) -> "PathFilter":
        sizes = np.cumprod(grid.shape)
        strides, count = sizes[:-1][np.array(grid.shape[1:]) > 1], int(sizes[-1])
        each_way, cells_per_deg = max(1, round(grid.resolution)), interval_s / grid.cell_deg
        fastest = min(constants.fastest_deg_per_s * cells_per_deg, grid.shape[0] / 4)
        ramp = np.linspace(-1, 1, 2 * each_way + 1)
        margin = 16 * math.ceil(strides.max(initial=math.ceil(fastest) + 2) / 16)
        padded = count + 2 * margin
        check_limit("Values in pr-track's filter", 2 * len(ramp) * padded, MAX_TABLE_VALUES)
        converted = {
            "jump_chance": min(constants.jump_hz * interval_s, 0.5),
            "jump_variance": constants.jump_deviation_db**2,
            "seen_share": constants.seen_share,
            "return_share": constants.return_share,
            "renewal": min(interval_s / constants.memory_s, 1),
            "passing": min(constants.acceleration_hz * interval_s, 1 / 3),
            "wander": constants.wander,
            "level_variance": constants.level_variance,
            "misfit_variance": constants.misfit_db**2,
            "misfit_slope": constants.misfit_slope,
            "floor_drift": constants.floor_drift * interval_s,
            "still_variance": (constants.still_deg_per_s * cells_per_deg) ** 2,
        }
        samples = 4 * math.ceil(each_way / 2)
        variables = ("lag", "total", "level_dbm", "usual_dbm", "jumps", "misfit_slope")
        return PathFilter(
            scalars(**{name: np.float32(value) for name, value in converted.items()}),
            constant(fastest * ramp * abs(ramp)),
            grid.shape[0],
            int(sizes[1]),
            constant(np.concatenate([strides, -strides]), np.int64),
            margin,
            aligned(np.zeros((4, 2 * count))),
            aligned(np.zeros((4, count))),
            aligned(np.zeros((len(ramp), count))),
            aligned(np.zeros((len(ramp), padded))),
            aligned(np.zeros(len(ramp))),
            aligned(np.zeros((2, 3, padded))),
            np.zeros(samples, np.uint32),
            aligned(np.zeros(samples, SAMPLE), SAMPLE),
            NoiseFloor.new(thermal_dbm, constants.common_deviation_db**2),
            scalars(**dict.fromkeys(variables, _ZERO), speed=_ZERO, speed_variance=_ZERO),
        )

    def reset(self, reading_dbm: np.float32) -> None:
        """Start anew, and give each direction the level that explains this reading.

        The caller must first fill the row GAIN with the gains of the beam that was read.
        """
        state, rows, count = self.state, self.hypotheses, self.cells.shape[1]
        state.lag = state.speed = state.speed_variance = _ZERO
        state.total, state.jumps = _ONE, self.constants.jump_chance
        state.level_dbm = state.usual_dbm = reading_dbm
        state.misfit_slope = self.constants.misfit_slope
        self.floor.reset(reading_dbm)
        self.shares[:] = np.float32(1 / len(self.shares))
        self.joint.ravel()[:] = np.float32(1 / self.joint.size)
        self.cells.ravel()[:] = np.float32(1 / count)
        self.cells[SPEED] = _ZERO
        for j in range(2 * count):
            rows[WEIGHT, j] = np.float32(1 / count) if j < count else _LEAST_WEIGHT
            rows[MEAN, j] = reading_dbm - rows[GAIN, j]
            rows[VARIANCE, j] = self.constants.jump_variance

    def jump_chance(self) -> np.float32:
        """Return the chance of a jump in one interval, a blend of the prior and recent rates."""
        prior = self.constants.jump_chance
        return prior + self.constants.seen_share * (self.state.jumps - prior)

    def steadiness(self) -> np.float32:
        """The squared mean speed over its variance. It is large if the path surely moves."""
        return self.state.speed**2 / (self.state.speed_variance + self.constants.still_variance)

    def expected_level_dbm(self) -> np.float32:
        """Return the level to expect: the present estimate, or its running mean if that is higher.

        A path that has faded has often been replaced by another of the usual strength.
        """
        return max(self.state.level_dbm, self.state.usual_dbm)

    def predict(self, intervals: np.float32) -> None:
        """Advance time by `intervals`. The path moves only in whole intervals."""
        state = self.state
        state.lag = min(state.lag + intervals, _MOST_INTERVALS)
        while state.lag > _HALF:
            state.lag -= _ONE
            self.merge()
            self.change_speeds()
            self.move()
            self.branch()

    def merge(self) -> None:
        """Join each direction's two hypotheses, and let the path wander along the other axes.

        Afterwards `moments[0]` holds each direction's weight, and the mean and mean square of its
        level over `state.level_dbm`. STAYED is the factor by which the readings changed the weight
        of staying, and ARRIVED the weight that came by a jump or by wandering.
        """
        state, rows, cells, margin = self.state, self.hypotheses, self.cells, self.margin
        count, scale, renewal = cells.shape[1], _ONE / state.total, self.constants.renewal
        state.jumps += renewal * (scale * total(rows[WEIGHT, count:]) - state.jumps)
        state.usual_dbm += renewal * (state.level_dbm - state.usual_dbm)

        own, merged, level_dbm = self.moments[1], self.moments[0], state.level_dbm
        self.moments.ravel()[:] = _ZERO
        zeroth, first, second = own[0, margin:], own[1, margin:], own[2, margin:]
        for start in (0, count):
            weights, means_dbm = rows[WEIGHT, start:], rows[MEAN, start:]
            variances = rows[VARIANCE, start:]
            for j in range(count):
                weight, mean_db = scale * weights[j], means_dbm[j] - level_dbm
                zeroth[j] += weight
                first[j] += weight * mean_db
                second[j] += weight * (mean_db * mean_db + variances[j])

        sides = np.float32(len(self.strides))
        wander = min(self.constants.wander * self.jump_chance(), _ONE / (_ONE + sides))
        staying, inner = _ONE - sides * wander, merged.ravel()[margin:-margin]
        add_scaled(inner, staying, own.ravel()[margin:])
        for stride in self.strides:
            add_scaled(inner, wander, own.ravel()[margin + stride :])

        zeroth, first, second = merged[0, margin:], merged[1, margin:], merged[2, margin:]
        for j in range(count):
            stayed = staying * scale * rows[WEIGHT, j]
            cells[STAYED, j], cells[ARRIVED, j] = stayed / cells[STAYED, j], abs(zeroth[j] - stayed)
            cells[OCCUPANCY, j] += renewal * (zeroth[j] - cells[OCCUPANCY, j])
        for j in range(count):
            inverse = _ONE / zeroth[j]
            first[j], second[j] = first[j] * inverse, second[j] * inverse

    def change_speeds(self) -> None:
        """Fill `mixed` with the posterior of speed and direction, after a step in speed."""
        joint, last = self.joint, len(self.speeds) - 1
        zeroth = first = second = _ZERO
        for index in range(last + 1):
            neighbours = joint[max(index - 1, 0)], joint[min(index + 1, last)]
            share, speed = self.shares[index] + _LEAST_SHARE, self.speeds[index]
            share = _mix(self, self.mixed[index, self.margin :], joint[index], neighbours, share)
            self.shares[index] = share
            zeroth, first, second = zeroth + share, first + share * speed, second + share * speed**2
        self.state.speed = first / zeroth
        self.state.speed_variance = abs(second / zeroth - self.state.speed**2)

    def move(self) -> None:
        """Shift each speed's weights from `mixed` into `joint`, and add up what each cell gets.

        A fraction of a cell is shared between two cells. Weight that leaves the grid is lost.
        """
        rows, cells, count = self.hypotheses, self.cells, self.cells.shape[1]
        for j in range(count):
            cells[STAYED, j], cells[SPEED, j] = _LEAST_WEIGHT, _ZERO
            rows[MEAN, j] = rows[VARIANCE, j] = _ZERO
        for index in range(len(self.speeds)):
            speed = self.speeds[index]
            whole = np.floor(speed)
            far, near, start = speed - whole, _ONE - (speed - whole), self.margin - int(whole) - 1
            source, target = self.mixed[index, start:], self.joint[index]
            means_db, squares = self.moments[0, 1, start:], self.moments[0, 2, start:]
            for j in range(count):
                target[j] = weight = far * source[j] + near * source[j + 1]
                cells[STAYED, j] += weight
                cells[SPEED, j] += weight * speed
            for j in range(count):
                from_far, from_near = far * source[j], near * source[j + 1]
                rows[MEAN, j] += from_far * means_db[j] + from_near * means_db[j + 1]
                rows[VARIANCE, j] += from_far * squares[j] + from_near * squares[j + 1]

    def branch(self) -> None:
        """Build the hypotheses of staying from the sums of `move`, and the hypotheses of a jump."""
        constants, rows, cells = self.constants, self.hypotheses, self.cells
        count, chance, level_dbm = cells.shape[1], self.jump_chance(), self.state.level_dbm
        growth = constants.level_variance * chance
        for j in range(count):
            inverse = _ONE / cells[STAYED, j]
            mean_db = rows[MEAN, j] * inverse
            rows[WEIGHT, j] = (_ONE - chance) * cells[STAYED, j]
            rows[MEAN, j] = level_dbm + mean_db
            rows[VARIANCE, j] = abs(rows[VARIANCE, j] * inverse - mean_db * mean_db) + growth
            cells[SPEED, j] *= inverse
        returning, weights = chance * constants.return_share, rows[WEIGHT, count:]
        anywhere = (chance - returning) / np.float32(count)
        for j in range(count):
            weights[j] = anywhere + returning * cells[OCCUPANCY, j]
        rows[MEAN, count:] = self.expected_level_dbm()
        rows[VARIANCE, count:] = constants.jump_variance
        self.state.total = total(rows[WEIGHT])
        self.floor.drift(constants.floor_drift)

    def correct(
        self, value_dbm: np.float32, variance: np.float32, lost_chance: np.float32
    ) -> np.float32:
        """Learn from a reading with that noise variance, and return its likelihood.

        If `lost_chance` is over 0 the beam was not detected. Then either its report was lost, or
        its power is under `value_dbm`.
        """
        self.floor.keep_under(value_dbm, variance)
        value_dbm = max(value_dbm, self.floor.state.thermal_dbm)
        state, sums = self.state, _correct(self, value_dbm, variance, lost_chance)
        evidence, level_dbm, floor_score, floor_information, misfit_score = sums
        state.total, state.level_dbm = evidence, level_dbm / evidence
        self.floor.correct(floor_score / evidence, floor_information / evidence)
        slope = state.misfit_slope * (_ONE + self.constants.renewal * misfit_score / evidence)
        state.misfit_slope = min(max(slope, _LEAST_SLOPE), _MOST_SLOPE)
        return evidence

    def sample(self, intervals: np.float32) -> np.ndarray:
        """Return samples of the path's direction and level in dBm, so many `intervals` from now.

        Directions are taken at evenly spaced quantiles of the posterior. Each then advances at the
        mean angular speed of the hypotheses in that direction.
        """
        state, rows, cells, count = self.state, self.hypotheses, self.cells, self.cells.shape[1]
        weights, jumped = cells[ARRIVED], rows[WEIGHT, count:]
        for j in range(count):
            weights[j] = rows[WEIGHT, j] + jumped[j]
        systematic_sample(weights, 0.5, self.drawn)
        for k in range(len(self.samples)):
            sample, j = self.samples[k], int(np.int64(self.drawn[k]))
            stayed, jump_dbm = rows[WEIGHT, j] / weights[j], rows[MEAN, count + j]
            sample.level_db = jump_dbm + stayed * (rows[MEAN, j] - jump_dbm) - state.level_dbm
            speed = state.speed + stayed * (cells[SPEED, j] - state.speed)
            column = np.int64(np.uint32(j) % np.uint32(self.columns))
            moved = np.float32(column) + _HALF + (state.lag + intervals) * speed
            moved = min(max(moved, _ZERO), np.float32(self.columns - 1))
            sample.user = np.uint32(j) // np.uint32(self.stations)
            sample.station = j - np.int64(sample.user) * self.stations - column + np.int64(moved)
        return self.samples


@kernel
def _mix(
    path: PathFilter,
    target: np.ndarray,
    own: np.ndarray,
    neighbours: tuple[np.ndarray, np.ndarray],
    share: np.float32,
) -> np.float32:
    """Fill `target` with one speed's new weights, and return their sum.

    The speed exchanges weight with the two `neighbours` in the list of speeds. It also gets the
    fraction `share` of the weight that came to each direction by a jump or by wandering.
    """
    (slower, faster), cells, passing = neighbours, path.cells, path.constants.passing
    keeping = _ONE - passing - passing
    for j in range(len(own)):
        prior = keeping * own[j] + passing * (slower[j] + faster[j])
        target[j] = prior * cells[STAYED, j] + share * cells[ARRIVED, j]
    return np.float32(total(target[: len(own)]))


@summing_kernel
def _correct(
    path: PathFilter, value_dbm: np.float32, noise_variance: np.float32, lost_chance: np.float32
) -> tuple[np.float32, np.float32, np.float32, np.float32, np.float32]:
    """Do one robust extended Kalman step for every hypothesis.

    An innovation e with the variance S has Student's law of 32 degrees of freedom. Its density is
    proportional to S^16 / R^16.5 with R = S + e^2 / 32, and R replaces S in the Kalman gain.

    Returns the sum of the new weights, and then four weighted sums: of the levels, of the two
    arguments of `NoiseFloor.correct`, and of the log-likelihood's slope in ln(`misfit_slope`).
    """
    rows, scale, detected = path.hypotheses, _ONE / path.state.total, lost_chance == 0
    floor_dbm, floor_variance = path.floor.state.mean_dbm, path.floor.state.variance
    least_variance = noise_variance + path.constants.misfit_variance
    misfit_slope = path.state.misfit_slope
    # A bound is no surprise, and teaches nothing, to a hypothesis that expects less.
    most_db = np.float32(np.inf) if detected else _ZERO
    evidence = level_dbm = floor_score = floor_information = misfit_score = _ZERO
    for j in range(rows.shape[1]):
        mean_dbm, variance, gain_db = rows[MEAN, j], rows[VARIANCE, j], rows[GAIN, j]
        expected_dbm, slope = power_sum(mean_dbm + gain_db, floor_dbm)
        floor_slope, misfit_db = _ONE - slope, slope * misfit_slope * gain_db
        spread = least_variance + misfit_db * misfit_db + slope * slope * variance
        spread = spread + floor_slope * floor_slope * floor_variance
        innovation_db = min(value_dbm - expected_dbm, most_db)
        inverse = _ONE / (spread + np.float32(1 / 32) * innovation_db * innovation_db)
        fit = _sixteenth_power(max(spread * inverse, _LEAST_RATIO))
        likelihood = fit * (np.sqrt(inverse) if detected else _ONE) + lost_chance
        precision = inverse if detected else inverse * fit / likelihood
        precision = precision if innovation_db < most_db else _ZERO
        gain = variance * slope * precision
        rows[WEIGHT, j] = weight = max(scale * rows[WEIGHT, j] * likelihood, _LEAST_WEIGHT)
        rows[MEAN, j] = mean_dbm = mean_dbm + gain * innovation_db
        rows[VARIANCE, j] = variance * (_ONE - gain * slope)
        evidence += weight
        level_dbm += weight * mean_dbm
        taught = weight * precision
        floor_score += taught * floor_slope * innovation_db
        floor_information += taught * floor_slope * floor_slope
        excess = precision * innovation_db * innovation_db - _ONE
        misfit_score += taught * misfit_db * misfit_db * excess
    return evidence, level_dbm, floor_score, floor_information, misfit_score


@kernel
def _sixteenth_power(value: np.float32) -> np.float32:
    fourth = (value * value) * (value * value)
    return (fourth * fourth) * (fourth * fourth)
