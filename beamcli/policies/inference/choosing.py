"""Choices among the arms of `Turn.available`. Without a mask they skip looking at it."""

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.vector import argmax
from beamcli.policies.contract import Turn


@kernel
def random_available(turn: Turn) -> int:
    """An available arm, drawn uniformly."""
    while True:
        arm = turn.random.below(len(turn.available))
        if not turn.masked or turn.available[arm]:
            return arm


@kernel
def highest_available(scores: np.ndarray, turn: Turn) -> int:
    """The available arm of highest float32 score; ties go to the lowest."""
    if not turn.masked:
        return argmax(scores[: len(turn.available)])
    best = -1
    for arm in range(len(turn.available)):
        if turn.available[arm] and (best < 0 or scores[arm] > scores[best]):
            best = arm
    return best
