"""What each beam pays according to each delegate."""

from typing import Any, NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import add_scaled
from beamcli.policies.pr_bayes.residual import ResidualProcess
from beamcli.policies.pr_bayes.sample import ABREAST, GROUPS, StratifiedSample

_NOBODY = -1


class PredictedRewards(NamedTuple):
    """A delegate of gains G expects beam a to pay

        shape[a] + level * unexplained[a] + smoothed_dbm[a],

    where the last two arrays are the residual's, and the shape is G less the residual's estimate
    from G itself. So a shape depends on which beams were read, and not on the readings.

    depths: (hypotheses, beams), with G = -step_db * depth.
    shapes_db: (groups, beams), of the hypotheses `owners`, after `state.changes` of the residual.
    """

    step_db: float
    depths: np.ndarray
    shapes_db: np.ndarray
    owners: np.ndarray
    state: Scalars

    @staticmethod
    def new(depths: np.ndarray, step_db: float) -> "PredictedRewards":
        return PredictedRewards(
            step_db,
            constant(depths, np.uint8),
            aligned(np.zeros((GROUPS, depths.shape[1]))),
            np.full(GROUPS, _NOBODY, np.int32),
            scalars(changes=0),
        )

    def reset(self) -> None:
        self.owners.fill(_NOBODY)
        self.state.changes = 0

    def follow(self, sample: StratifiedSample, residual: ResidualProcess, sums: np.ndarray) -> None:
        """Bring the shapes up to date, and add their weighted mean to `sums`.

        A delegate who stays takes one Kalman step, and a new one's shape is worked out in full.
        """
        missed, gains = residual.state.changes - self.state.changes, residual.kalman_gains
        self.state.changes = residual.state.changes
        for place in range(sample.state.count):
            hypothesis, group = sample.hypotheses[place], sample.groups[place]
            shape_db, weight = self.shapes_db[group], sample.weights[place]
            error_db = shape_db[residual.state.beam] if missed else np.float32(0)
            if missed > 1 or self.owners[group] != hypothesis:
                self.work_out(shape_db, self.depths[hypothesis], residual)
                error_db = np.float32(0)
            for beam in range(len(shape_db)):
                value_db = shape_db[beam] - error_db * gains[beam]
                shape_db[beam] = value_db
                sums[beam] += weight * value_db
        self.owners.fill(_NOBODY)
        for place in range(sample.state.count):
            self.owners[sample.groups[place]] = sample.hypotheses[place]

    def work_out(self, shape_db: np.ndarray, depths: np.ndarray, residual: ResidualProcess) -> None:
        step_db, slots = np.float32(self.step_db), residual.state.slots
        for beam in range(len(shape_db)):
            shape_db[beam] = -step_db * np.float32(depths[beam])
        for slot in range(0, slots - ABREAST + 1, ABREAST):
            rows = _four(residual.influence, slot)
            read = _picked(depths, _four(residual.beams, slot))
            for beam in range(len(shape_db)):
                depth = np.float32(read[0]) * rows[0][beam]
                for lane in range(1, ABREAST):
                    depth += np.float32(read[lane]) * rows[lane][beam]
                shape_db[beam] += step_db * depth
        for slot in range(slots - slots % ABREAST, slots):
            add_scaled(shape_db, step_db * depths[residual.beams[slot]], residual.influence[slot])

    def add_upsides(
        self,
        sums: np.ndarray,
        sample: StratifiedSample,
        residual: ResidualProcess,
        thresholds_dbm: np.ndarray,
        bonus_db: float,
    ) -> None:
        """Add the weighted mean of u (u + bonus), u = max(shape + top * unexplained - bars, 0)."""
        zero = np.float32(0)
        for place in range(0, sample.state.count, ABREAST):
            rows = _picked(self.shapes_db, _four(sample.groups, place))
            weights, tops_dbm = _four(sample.weights, place), _four(sample.tops_dbm, place)
            for beam in range(len(sums)):
                score, lean, bar_dbm = sums[beam], residual.unexplained[beam], thresholds_dbm[beam]
                for lane in range(ABREAST):
                    upside_db = max(rows[lane][beam] + tops_dbm[lane] * lean - bar_dbm, zero)
                    score += weights[lane] * upside_db * (upside_db + np.float32(bonus_db))
                sums[beam] = score


@kernel
def _four(values: np.ndarray, place: int) -> tuple[Any, ...]:
    return values[place], values[place + 1], values[place + 2], values[place + 3]


@kernel
def _picked(values: np.ndarray, places: tuple[Any, ...]) -> tuple[Any, ...]:
    return values[places[0]], values[places[1]], values[places[2]], values[places[3]]
