"""LinUCB on the user's position."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Gt

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, scalars
from beamcli.policies.contract import (
    Needs,
    Policy,
    Problem,
    Turn,
    best_available,
    declare,
)
from beamcli.policies.wrappers import AboveSetting, BelowSetting, UnitRewards


@declare("Li et al. 2010, one model per arm", Needs.CONTEXT)
class LinUcb(NamedTuple):
    """Per arm, ridge regression on x = (1, position) / sqrt(2); add alpha sqrt(x^T A^-1 x).

    `inverses` holds each arm's A^-1, kept by the Sherman-Morrison formula.
    """

    alpha: float
    ridge: float
    inverses: np.ndarray
    slopes: np.ndarray
    features: np.ndarray
    leverage: np.ndarray
    scores: np.ndarray
    now: Scalars

    @staticmethod
    def build(
        problem: Problem,
        alpha: Annotated[float, Ge(0), "Factor on the confidence bonus."] = 1.0,
        ridge: Annotated[float, Gt(0), "A starts as this multiple of the identity."] = 1.0,
        below_db: BelowSetting = 20.0,
        above_db: AboveSetting = 20.0,
    ) -> Policy:
        arms, size = problem.arms, 1 + problem.context_size
        policy = LinUcb(
            alpha,
            ridge,
            np.zeros((arms, size, size)),
            np.zeros((arms, size)),
            np.full(size, math.sqrt(0.5)),
            np.zeros(size),
            aligned(np.zeros(arms)),
            scalars(likeliest=0),
        )
        return UnitRewards.around(policy, below_db, above_db)

    def reset(self, random: Stream) -> None:
        self.slopes[:] = 0
        self.inverses[:] = 0
        for row in range(len(self.features)):
            self.inverses[:, row, row] = 1 / self.ridge
        self.now.likeliest = 0

    def predict(self, arm: int) -> tuple[float, float]:
        """The arm's expected reward and x^T A^-1 x. Leaves A^-1 x in `leverage`."""
        mean = variance = 0.0
        for row in range(len(self.features)):
            self.leverage[row] = 0
            for column in range(len(self.features)):
                self.leverage[row] += self.inverses[arm, row, column] * self.features[column]
            mean += self.slopes[arm, row] * self.features[row]
            variance += self.leverage[row] * self.features[row]
        return mean, max(variance, 0.0)

    def choose(self, turn: Turn) -> int:
        for axis in range(len(turn.context)):
            self.features[1 + axis] = turn.context[axis] * math.sqrt(0.5)
        best_mean = -np.inf
        for arm in range(len(self.scores)):
            mean, variance = self.predict(arm)
            self.scores[arm] = mean + self.alpha * math.sqrt(variance)
            if turn.available[arm] and mean > best_mean:
                best_mean, self.now.likeliest = mean, arm
        return best_available(self.scores, turn)

    def update(self, turn: Turn, arm: int, reward: float) -> None:
        mean, variance = self.predict(arm)
        for row in range(len(self.features)):
            gain = self.leverage[row] / (1 + variance)
            self.slopes[arm, row] += gain * (reward - mean)
            for column in range(len(self.features)):
                self.inverses[arm, row, column] -= gain * self.leverage[column]

    def recommend(self) -> int:
        return self.now.likeliest
