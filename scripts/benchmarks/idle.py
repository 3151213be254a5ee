"""Policies that do nothing, so that a step costs only what beamcli adds."""

from typing import Any

import numpy as np


class Idle:
    def __init__(self, problem: Any) -> None:
        self.beams: Any = 0

    def reset(self, *_: Any) -> None:
        pass

    def choose(self, turn: Any) -> Any:
        return self.beams

    def update(self, turn: Any, arm: Any, reading_dbm: Any) -> None:
        pass

    def recommend(self) -> Any:
        return self.beams


class BatchedIdle(Idle):
    batched = True

    def reset(self, *arguments: Any) -> None:
        self.beams = np.zeros(arguments[1], int)
