"""A stratified sample of the hypotheses, which stands for them all in every sum over beams.

The hypotheses are sorted by best beam into 256 strata. Each stratum draws one member by weighted
reservoir sampling (Chao 1982, "A general purpose unequal probability sampling plan"), and that
member carries the stratum's whole weight. So an unlikely direction keeps its small weight, where a
plain sample would miss it. A member of gains G expects beam a to pay

    shape[a] + level * slopes[a] + smoothed_dbm[a],

where the last two arrays are the residual's, and the shape is G less the residual's estimate from
G itself. So a shape depends on which beams were read, and not on the readings.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.compiler import bulky_kernel
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import add_scaled, total
from beamcli.policies.pr_bayes.residual import ResidualProcess

STRATA = 256

# A pass over the beams serves four rows, which saves most loads and stores.
_ROWS = 4
# Its eighth power is still a normal float32; smaller ones are slow.
_LEAST_FIT = np.float32(1e-3)
_ZERO, _NOBODY = np.float32(0), -1


def stratified_order(best_beams: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """An order in which hypothesis j belongs to stratum j % 256. Some repeat, to fill them all."""
    given = len(best_beams)
    count = given + -given % STRATA
    by_best_beam = np.argsort(best_beams, kind="stable")[np.arange(count) * given // count]
    return random.permuted(by_best_beam.reshape(STRATA, -1), axis=1).T.ravel()


class StratifiedSample(NamedTuple):
    """least_share: a stratum with a smaller share of the weight gets no member.
    depths: (hypotheses, beams), with G = -step_db * depth.
    uniforms: a number for each place in a stratum. They are fixed, so members seldom change.
    members, weights: the first `state.count` are the hypotheses drawn and their weights, which
        sum to 1. The other weights are 0.
    shapes_db: (strata, beams), of the hypotheses `shaped`, after `state.changes` of the residual.
    """

    least_share: float
    step_db: float
    depths: np.ndarray
    uniforms: np.ndarray
    members: np.ndarray
    weights: np.ndarray
    shapes_db: np.ndarray
    shaped: np.ndarray
    state: Scalars

    @staticmethod
    def new(
        depths: np.ndarray, step_db: float, least_share: float, random: np.random.Generator
    ) -> "StratifiedSample":
        return StratifiedSample(
            least_share=least_share,
            step_db=step_db,
            depths=constant(depths, np.uint8),
            uniforms=constant(random.random(len(depths) // STRATA)),
            members=aligned(np.zeros(STRATA + _ROWS), np.int32),
            weights=aligned(np.zeros(STRATA + _ROWS)),
            shapes_db=aligned(np.zeros((STRATA, depths.shape[1]))),
            shaped=np.full(STRATA, _NOBODY, np.int32),
            state=scalars(count=0, changes=0),
        )

    def reset(self) -> None:
        self.shaped.fill(_NOBODY)
        self.state.changes = 0

    @bulky_kernel
    def draw(
        self, priors: np.ndarray, deviances: np.ndarray, least: np.float32, scale: np.float32
    ) -> None:
        """In each stratum, a hypothesis takes over with the chance weight / total so far."""
        members, weights, shift = self.members, self.weights, scale - least
        weights.fill(_ZERO)
        members.fill(0)
        for place in range(len(self.uniforms)):
            first, uniform = place * STRATA, self.uniforms[place]
            row_deviances, row_priors = deviances[first:], priors[first:]
            for stratum in range(len(self.shaped)):
                weight = scale / (shift + row_deviances[stratum]) + _LEAST_FIT
                weight *= weight
                weight *= weight
                weight = weight * weight * row_priors[stratum]
                weights[stratum] += weight
                takes_over = weight > uniform * weights[stratum]
                # `first` only grows, and a maximum is far faster than a conditional store.
                members[stratum] = max(members[stratum], np.int32(first if takes_over else 0))

        least_weight, count = np.float32(self.least_share) * total(weights), 0
        for stratum in range(STRATA):
            members[count], weights[count] = members[stratum] + stratum, weights[stratum]
            count += weights[count] >= least_weight
        factor = np.float32(1) / total(weights[:count])
        for place in range(len(weights)):
            weights[place] *= factor if place < count else _ZERO
        self.state.count = count

    def mean_of(self, values: np.ndarray) -> float:
        """The weighted mean of a value per hypothesis."""
        mean = 0.0
        for place in range(self.state.count):
            mean += self.weights[place] * values[self.members[place]]
        return mean

    def at_quantile(self, quantile: float) -> int:
        """The member at which the weights, in the order of the best beams, add up to this."""
        place, passed = 0, float(self.weights[0])
        while place < self.state.count - 1 and passed < quantile:
            place += 1
            passed += self.weights[place]
        return self.members[place]

    def shape_db(self, place: int) -> np.ndarray:
        return self.shapes_db[self.members[place] % STRATA]

    def update_shapes(self, residual: ResidualProcess, sums: np.ndarray) -> None:
        """Bring the shapes up to date, and add their weighted mean to `sums`.

        A member who stays takes one Kalman step, and a new one's shape is worked out in full.
        """
        missed, gains = residual.state.changes - self.state.changes, residual.kalman_gains
        self.state.changes = residual.state.changes
        for place in range(self.state.count):
            member, weight, shape_db = (
                self.members[place],
                self.weights[place],
                self.shape_db(place),
            )
            error_db = shape_db[residual.state.beam] if missed else _ZERO
            if missed > 1 or self.shaped[member % STRATA] != member:
                self.work_out(shape_db, self.depths[member], residual)
                error_db = _ZERO
            for beam in range(len(shape_db)):
                value_db = shape_db[beam] - error_db * gains[beam]
                shape_db[beam] = value_db
                sums[beam] += weight * value_db
        self.shaped.fill(_NOBODY)
        for place in range(self.state.count):
            self.shaped[self.members[place] % STRATA] = self.members[place]

    def work_out(self, shape_db: np.ndarray, depths: np.ndarray, residual: ResidualProcess) -> None:
        step_db, slots = np.float32(self.step_db), residual.state.slots
        beams, rows = residual.beams, residual.influence
        for beam in range(len(shape_db)):
            shape_db[beam] = -step_db * np.float32(depths[beam])
        for slot in range(0, slots - _ROWS + 1, _ROWS):
            a, b = np.float32(depths[beams[slot]]), np.float32(depths[beams[slot + 1]])
            c, d = np.float32(depths[beams[slot + 2]]), np.float32(depths[beams[slot + 3]])
            for beam in range(len(shape_db)):
                depth = a * rows[slot, beam] + b * rows[slot + 1, beam]
                shape_db[beam] += step_db * (
                    depth + c * rows[slot + 2, beam] + d * rows[slot + 3, beam]
                )
        for slot in range(slots - slots % _ROWS, slots):
            add_scaled(shape_db, step_db * depths[beams[slot]], rows[slot])

    @bulky_kernel
    def squared_excess(
        self,
        means: np.ndarray,
        levels_dbm: np.ndarray,
        slopes: np.ndarray,
        thresholds_dbm: np.ndarray,
        bonus_db: np.float32,
    ) -> None:
        """Fill `means` with that of u (u + bonus), u = max(shape + level * slopes - thresholds, 0).

        `levels_dbm` has a level for each place of `weights`. The other arrays are (beams,).
        """
        means.fill(_ZERO)
        for first in range(0, self.state.count, _ROWS):
            weights, levels = self.weights[first:], levels_dbm[first:]
            row_a, row_b = self.shape_db(first), self.shape_db(first + 1)
            row_c, row_d = self.shape_db(first + 2), self.shape_db(first + 3)
            weight_a, weight_b, weight_c, weight_d = weights[0], weights[1], weights[2], weights[3]
            level_a, level_b, level_c, level_d = levels[0], levels[1], levels[2], levels[3]
            for beam in range(len(means)):
                slope, threshold_dbm = slopes[beam], thresholds_dbm[beam]
                a = max(row_a[beam] + level_a * slope - threshold_dbm, _ZERO)
                b = max(row_b[beam] + level_b * slope - threshold_dbm, _ZERO)
                c = max(row_c[beam] + level_c * slope - threshold_dbm, _ZERO)
                d = max(row_d[beam] + level_d * slope - threshold_dbm, _ZERO)
                mean = means[beam] + weight_a * a * (a + bonus_db) + weight_b * b * (b + bonus_db)
                means[beam] = mean + weight_c * c * (c + bonus_db) + weight_d * d * (d + bonus_db)
