"""A point-mass filter for the strongest path's direction and speed, with a Kalman-filtered level.

The path has a direction j on a grid, a speed from a fixed list, and a level x, which is the power
of its best beam. With G the table of gains and F the noise floor, beam a reads

    (x + G[j, a]) (+) F + noise,    in dB.

Between two readings the path either stays on its course, or jumps to a new direction and level. So
each direction has two hypotheses, and each hypothesis has a weight and a Gaussian over x. When time
passes, the two are merged by their moments and branch anew, as in the interacting multiple model
filter (Blom and Bar-Shalom 1988). A reading says nothing of the speed once j is given, so the joint
weights of speed and direction are needed only when the path moves, which is once in each interval.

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
MOVED, SPEED, OCCUPANCY, WORK = range(4)
# A sample holds a direction at each end, its level minus the mean level, and working space.
SAMPLE = np.dtype(
    (np.record, [("station", "u4"), ("user", "u4"), ("level_db", "f4"), ("offset_db", "f4")])
)

# These keep the products of weights normal float32 numbers.
_LEAST_WEIGHT, _LEAST_SHARE, _LEAST_RATIO = np.float32(1e-12), np.float32(1e-5), np.float32(0.25)
_ZERO, _QUARTER, _HALF, _ONE = np.float32(0), np.float32(0.25), np.float32(0.5), np.float32(1)


class PathFilter(NamedTuple):
    """The posterior of the strongest path's direction, speed and level.

    constants: the policy's `Constants` as float32, with a few values that follow from them.
    speeds: in cells of the station's first axis per interval.
    columns, stations: the numbers of cells along that axis, and in the station's whole grid.
    strides: the steps from a cell to its neighbours along the other axes.
    margin: the number of zeros at each end of a row of `mixed` and of `moments`.
    hypotheses: (4, 2 * directions), for staying, then for jumping. The rows are the WEIGHT, which
        sums to `state.total`; the level's MEAN in dBm and VARIANCE; and the GAIN of the beam being
        read, which the caller fills.
    cells: (4, directions). MOVED is the weight that the last move brought to a direction, and SPEED
        its mean speed. OCCUPANCY is the running mean of the direction's weight.
    joint: (speeds, directions), the weights after the last move. `mixed` is working space for it.
    shares: (speeds,), the chance of each speed.
    moments: (2, 3, padded directions), working space for the level's moments of order 0 to 2.
    drawn, samples: the directions that `sample` last drew, and the samples that it returned.
    state: `lag_s` is the time from the last move to the last reading, and `level_dbm` is the mean
        level. The filter remembers `jumps` jumps in `watched_s` seconds. `misfit_slope` is the
        standard deviation of the model's error for each dB under a beam's peak. `speed` and
        `squared_speed` are posterior means.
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
        grid: DirectionGrid, period_s: float, burst: int, thermal_dbm: float, constants: Constants
    ) -> "PathFilter":
        sizes = np.cumprod(grid.shape)
        strides, count = sizes[:-1][np.array(grid.shape[1:]) > 1], int(sizes[-1])
        interval_s = period_s * max(1, round(constants.interval_s / period_s))
        each_way, speed_unit = max(1, round(grid.resolution)), grid.cell_deg / interval_s
        fastest = min(constants.fastest_deg_per_s / speed_unit, grid.shape[0] / 4)
        ramp = np.linspace(-1, 1, 2 * each_way + 1)
        margin = 16 * math.ceil(strides.max(initial=math.ceil(fastest) + 2) / 16)
        padded = count + 2 * margin
        check_limit("Values in pr-track's filter", 2 * len(ramp) * padded, MAX_TABLE_VALUES)
        values = constants._asdict() | {
            "interval_s": interval_s,
            "fresh_share": (1 - constants.return_share) / 2,
            # With bursts the list of speeds is finer, so the same acceleration takes more steps.
            "speed_steps": constants.wander * burst**0.5,
            "learning_rate": constants.interval_s / constants.memory_s,
            "misfit_variance": constants.misfit_db**2,
            # The readings of a burst share the model's errors, so these do not average out.
            "misfit_slope": burst**0.5 * constants.misfit_db / constants.scatter_db,
        }
        samples = 4 * math.ceil(3 * each_way / 4)
        variables = ("lag_s", "total", "level_dbm", "jumps", "watched_s", "misfit_slope")
        return PathFilter(
            scalars(**{name: np.float32(value) for name, value in values.items()}),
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
            NoiseFloor.new(thermal_dbm, constants.deviation_db**2),
            scalars(**dict.fromkeys(variables, _ZERO), speed=_ZERO, squared_speed=_ONE),
        )

    def reset(self, reading_dbm: np.float32) -> None:
        """Start anew, and give each direction the level that explains this reading.

        The caller must first fill the row GAIN with the gains of the beam that was read.
        """
        state, rows, count = self.state, self.hypotheses, self.cells.shape[1]
        state.lag_s = state.jumps = state.watched_s = state.speed = _ZERO
        state.squared_speed = _ONE
        state.total, state.level_dbm = _ONE, reading_dbm
        state.misfit_slope = self.constants.misfit_slope
        self.floor.reset(reading_dbm)
        self.shares[:] = np.float32(1 / len(self.shares))
        self.joint.ravel()[:] = np.float32(1 / self.joint.size)
        self.cells.ravel()[:] = np.float32(1 / count)
        self.cells[SPEED] = _ZERO
        for j in range(2 * count):
            rows[WEIGHT, j] = np.float32(1 / count) if j < count else _LEAST_WEIGHT
            rows[MEAN, j] = reading_dbm - rows[GAIN, j]
            rows[VARIANCE, j] = self.constants.jump_deviation_db**2

    def jump_hz(self) -> np.float32:
        """The posterior mean of the rate of jumps, whose prior has the weight of one jump."""
        return (_ONE + self.state.jumps) / (_ONE / self.constants.jump_hz + self.state.watched_s)

    def motion(self) -> np.float32:
        """The square of the cells that the path crosses in `crossing_s`, times a certainty.

        For the speed v, the certainty is E[v]^2 / E[v^2]. It is 1 if the speed is known exactly.
        """
        state, constants = self.state, self.constants
        crossed = state.speed * constants.crossing_s / constants.interval_s
        return crossed**2 * state.speed**2 / state.squared_speed

    def predict(self, seconds: np.float32) -> None:
        """Let time pass. The path moves only in whole intervals."""
        state, constants = self.state, self.constants
        # A pause longer than the filter's memory is shortened, so that it takes no more computing.
        seconds = min(seconds, constants.memory_s + constants.interval_s)
        self.merge(seconds)
        state.lag_s += seconds
        while state.lag_s > _HALF * constants.interval_s:
            state.lag_s -= constants.interval_s
            jumps = self.jump_hz() * constants.interval_s
            self.wander(constants.wander * jumps)
            self.change_speeds(jumps)
            self.move(jumps)
        self.branch(self.jump_hz() * seconds)
        self.floor.drift(constants.misfit_variance * seconds / constants.memory_s)

    def merge(self, seconds: np.float32) -> None:
        """Merge each hypothesis of a jump into that of staying, and update what is remembered."""
        state, rows, cells, count = self.state, self.hypotheses, self.cells, self.cells.shape[1]
        weights, means_dbm = rows[WEIGHT, count:], rows[MEAN, count:]
        variances = rows[VARIANCE, count:]
        scale, kept = _ONE / state.total, max(_ONE - seconds / self.constants.memory_s, _ZERO)
        state.jumps = kept * state.jumps + scale * np.float32(total(weights))
        state.watched_s = kept * state.watched_s + seconds
        for j in range(count):
            weight = rows[WEIGHT, j] + weights[j]
            jumped, change_db = weights[j] / weight, means_dbm[j] - rows[MEAN, j]
            variance = variances[j] + (_ONE - jumped) * change_db * change_db
            rows[WEIGHT, j] = scale * weight
            rows[MEAN, j] += jumped * change_db
            rows[VARIANCE, j] += jumped * (variance - rows[VARIANCE, j])
        renewal = seconds / (state.watched_s + _ONE / self.constants.jump_hz)
        for j in range(count):
            cells[OCCUPANCY, j] += renewal * (rows[WEIGHT, j] - cells[OCCUPANCY, j])

    def wander(self, chance: np.float32) -> None:
        """Let the path step, with this chance each, to its neighbours along the other axes.

        Afterwards `moments[0]` holds each direction's weight, and the mean and mean square of its
        level over `state.level_dbm`.
        """
        rows, margin, count = self.hypotheses, self.margin, self.cells.shape[1]
        own, spread, level_dbm = self.moments[1], self.moments[0], self.state.level_dbm
        zeroth, first, second = own[0, margin:], own[1, margin:], own[2, margin:]
        for j in range(count):
            zeroth[j], mean_db = rows[WEIGHT, j], rows[MEAN, j] - level_dbm
            first[j] = rows[WEIGHT, j] * mean_db
            second[j] = rows[WEIGHT, j] * (mean_db * mean_db + rows[VARIANCE, j])

        sides = np.float32(len(self.strides))
        chance, inner = min(chance, _ONE / (_ONE + sides)), spread.ravel()[margin:-margin]
        inner[:] = _ZERO
        add_scaled(inner, _ONE - sides * chance, own.ravel()[margin:])
        for stride in self.strides:
            add_scaled(inner, chance, own.ravel()[margin + stride :])

        zeroth, first, second = spread[0, margin:], spread[1, margin:], spread[2, margin:]
        for j in range(count):
            inverse = _ONE / zeroth[j]
            first[j], second[j] = first[j] * inverse, second[j] * inverse

    def change_speeds(self, jumps: np.float32) -> None:
        """Fill `mixed` with the posterior of speed and direction, after a change of speed.

        `jumps` is the number of jumps to expect in an interval. A path that has jumped has the
        present distribution of speeds. Any path may step to a neighbouring speed, or turn a corner
        and take any speed.
        """
        constants, joint, cells, last = self.constants, self.joint, self.cells, len(self.speeds) - 1
        weights, arrived = self.moments[0, 0, self.margin :], jumps / np.float32(cells.shape[1])
        # The readings since the last move have multiplied each direction's weight by this factor.
        for j in range(cells.shape[1]):
            cells[WORK, j] = weights[j] / (cells[MOVED, j] + arrived)

        stepping = min(constants.speed_steps * jumps, _QUARTER)
        turning = min(constants.fresh_share * jumps, _QUARTER)
        keeping, turned = _ONE - stepping - stepping - turning, turning / np.float32(last + 1)
        zeroth = first = second = _ZERO
        for index in range(last + 1):
            own, target = joint[index], self.mixed[index, self.margin :]
            slower, faster = joint[max(index - 1, 0)], joint[min(index + 1, last)]
            jumped, speed = arrived * (self.shares[index] + _LEAST_SHARE), self.speeds[index]
            for j in range(len(own)):
                changed = stepping * (slower[j] + faster[j]) + turned * cells[MOVED, j]
                target[j] = (keeping * own[j] + changed + jumped) * cells[WORK, j]
            share = self.shares[index] = np.float32(total(target[: len(own)]))
            zeroth, first, second = zeroth + share, first + share * speed, second + share * speed**2
        self.state.speed, self.state.squared_speed = first / zeroth, second / zeroth

    def move(self, jumps: np.float32) -> None:
        """Shift each speed's weights from `mixed` into `joint`, and add up what each cell gets.

        A fraction of a cell is shared between two cells. Weight that leaves the grid is lost.
        """
        rows, cells, count = self.hypotheses, self.cells, self.cells.shape[1]
        arrived, level_dbm = jumps / np.float32(count), self.state.level_dbm
        for j in range(count):
            cells[MOVED, j], cells[SPEED, j] = _LEAST_WEIGHT, arrived * self.state.speed
            rows[MEAN, j] = rows[VARIANCE, j] = _ZERO
        for index in range(len(self.speeds)):
            speed = self.speeds[index]
            whole = np.floor(speed)
            far, near, start = speed - whole, _ONE - (speed - whole), self.margin - int(whole) - 1
            source, target = self.mixed[index, start:], self.joint[index]
            means_db, squares = self.moments[0, 1, start:], self.moments[0, 2, start:]
            for j in range(count):
                target[j] = weight = far * source[j] + near * source[j + 1]
                cells[MOVED, j] += weight
                cells[SPEED, j] += weight * speed
            for j in range(count):
                from_far, from_near = far * source[j], near * source[j + 1]
                rows[MEAN, j] += from_far * means_db[j] + from_near * means_db[j + 1]
                rows[VARIANCE, j] += from_far * squares[j] + from_near * squares[j + 1]
        for j in range(count):
            inverse = _ONE / cells[MOVED, j]
            mean_db = rows[MEAN, j] * inverse
            rows[WEIGHT, j], rows[MEAN, j] = cells[MOVED, j], level_dbm + mean_db
            rows[VARIANCE, j] = abs(rows[VARIANCE, j] * inverse - mean_db * mean_db)
            cells[SPEED, j] /= cells[MOVED, j] + arrived

    def branch(self, jumps: np.float32) -> None:
        """Add the hypotheses of a jump, whose odds against staying are `jumps`.

        The share `return_share` of jumps lead to where the path has lately been. Half of the others
        lead to any direction, and half change only the level, as fading does.
        """
        constants, rows, cells = self.constants, self.hypotheses, self.cells
        returning, fresh = jumps * constants.return_share, jumps * constants.fresh_share
        count, growth = cells.shape[1], jumps * constants.level_variance
        weights, anywhere = rows[WEIGHT, count:], fresh / np.float32(count)
        for j in range(count):
            weights[j] = returning * cells[OCCUPANCY, j] + anywhere + fresh * rows[WEIGHT, j]
            rows[VARIANCE, j] += growth
        # A path that takes over as the strongest tends to be stronger than the last one.
        rows[MEAN, count:] = self.state.level_dbm + constants.deviation_db
        rows[VARIANCE, count:] = constants.jump_deviation_db**2
        self.state.total = total(rows[WEIGHT])

    def correct(
        self, value_dbm: np.float32, variance: np.float32, lost_chance: np.float32
    ) -> np.float32:
        """Learn from a reading with that noise variance, and return its likelihood.

        If `lost_chance` is over 0 the beam was not detected. Then either its report was lost, or
        its power is under `value_dbm`.
        """
        state, constants = self.state, self.constants
        self.floor.keep_under(value_dbm, variance)
        value_dbm = max(value_dbm, self.floor.state.thermal_dbm)
        sums = _correct(self, value_dbm, variance, lost_chance)
        evidence, level_dbm, floor_score, floor_information, misfit_score = sums
        state.total, state.level_dbm = evidence, level_dbm / evidence
        self.floor.correct(floor_score / evidence, floor_information / evidence)
        slope = state.misfit_slope * (_ONE + constants.learning_rate * misfit_score / evidence)
        state.misfit_slope = min(max(slope, constants.misfit_slope), _ONE)
        return evidence

    def sample(self, seconds: np.float32) -> np.ndarray:
        """Return samples of the path's direction and level, so many `seconds` after the reading.

        Directions are taken at evenly spaced quantiles of the posterior. Each then advances at the
        mean angular speed of the hypotheses in that direction.
        """
        state, rows, cells, count = self.state, self.hypotheses, self.cells, self.cells.shape[1]
        weights, jumped = cells[WORK], rows[WEIGHT, count:]
        for j in range(count):
            weights[j] = rows[WEIGHT, j] + jumped[j]
        systematic_sample(weights, 0.5, self.drawn)
        intervals = (state.lag_s + seconds) / self.constants.interval_s
        for k in range(len(self.samples)):
            sample, j = self.samples[k], int(np.int64(self.drawn[k]))
            stayed, jump_dbm = rows[WEIGHT, j] / weights[j], rows[MEAN, count + j]
            sample.level_db = jump_dbm + stayed * (rows[MEAN, j] - jump_dbm) - state.level_dbm
            column = np.int64(np.uint32(j) % np.uint32(self.columns))
            moved = np.float32(column) + _HALF + intervals * cells[SPEED, j]
            moved = min(max(moved, _ZERO), np.float32(self.columns - 1))
            sample.user = np.uint32(j) // np.uint32(self.stations)
            sample.station = j - np.int64(sample.user) * self.stations - column + np.int64(moved)
        return self.samples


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
