"""Functions that choose one of the arms that `Turn.available` allows."""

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
    """Return the available arm with the highest float32 score. Ties go to the lowest number."""
    if not turn.masked:
        return argmax(scores[: len(turn.available)])
    best = -1
    for arm in range(len(turn.available)):
        if turn.available[arm] and (best < 0 or scores[arm] > scores[best]):
            best = arm
    return best
