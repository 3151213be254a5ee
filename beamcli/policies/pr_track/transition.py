"""The ways in which a path may move, and one step of them over the grid of directions."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import aligned, constant


class Motion(NamedTuple):
    """Chances are per step.

    wander: the chance of moving to each neighbouring angle of the station's grid.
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
_CHANGES = tuple(np.float32(motion.change / len(MOTIONS)) for motion in MOTIONS)
# A path wanders this much less in zenith, and at the user's end.
SIDEWAYS_SHARE = 0.3


class TransitionModel(NamedTuple):
    """Neighbouring angles are next to each other; those on each other axis are a stride apart."""

    strides: np.ndarray
    changing: np.ndarray
    padded: np.ndarray

    @staticmethod
    def new(shape: tuple[int, ...]) -> "TransitionModel":
        """For a grid whose first axis runs fastest."""
        sizes = np.cumprod(shape)
        strides = sizes[:-1][np.array(shape[1:]) > 1]
        padded = np.zeros(sizes[-1] + 2 * strides.max(initial=1))
        return TransitionModel(
            constant(strides, np.int64), aligned(np.zeros(sizes[-1])), aligned(padded)
        )

    def move(self, masses: np.ndarray) -> None:
        """Change motion, then direction, in (motions, directions). What leaves the grid is lost."""
        padded, changing = self.padded, self.changing
        margin = (len(padded) - len(changing)) // 2
        here, before, after = padded[margin:], padded[margin - 1 :], padded[margin + 1 :]
        for j in range(len(changing)):
            changed = np.float32(0)
            for index in range(len(MOTIONS)):
                changed += _CHANGES[index] * masses[index, j]
            changing[j] = changed
        for index, motion in enumerate(MOTIONS):
            rise = np.float32(motion.wander + max(motion.drift, 0.0))
            fall = np.float32(motion.wander + max(-motion.drift, 0.0))
            sideways = np.float32(SIDEWAYS_SHARE * motion.wander)
            stay = np.float32(1 - rise - fall - 2 * sideways * len(self.strides))
            mass, keep = masses[index], np.float32(1 - motion.change)
            for j in range(len(mass)):
                here[j] = keep * mass[j] + changing[j]
            for j in range(len(mass)):
                mass[j] = stay * here[j] + rise * before[j] + fall * after[j]
            for stride in self.strides:
                above, below = padded[margin - stride :], padded[margin + stride :]
                for j in range(len(mass) if sideways else 0):
                    mass[j] += sideways * (above[j] + below[j])
