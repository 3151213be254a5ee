"""Policies, an impairment and a score that do nothing, so that only beamcli's share is timed."""

from typing import Any, NamedTuple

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


class NoImpairment(NamedTuple):
    unused: int = 0

    @staticmethod
    def build(problem: Any) -> "NoImpairment":
        return NoImpairment()

    def reset(self, random: Any) -> None:
        pass

    def apply(self, arm: int, step: int, power_dbm: float, random: Any) -> float:
        return power_dbm


def last_gap_db(episodes: Any) -> Any:
    return episodes.gaps_db[:, -1]
