"""What standards do: sweep the beams, then commit."""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Gt

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, scalars
from beamcli.policies.contract import Problem, Turn, declare
from beamcli.policies.rivals.searches.rounds import Rounds


@declare("exhaustive search, as in IEEE 802.11ad's sector sweep")
class Sweep(NamedTuple):
    """Read every beam in turn, then commit to the best mean."""

    beams: int
    pulls: int
    rounds: Rounds

    @staticmethod
    def build(problem: Problem, pulls: Annotated[int, Ge(1), "Readings per beam."] = 1) -> "Sweep":
        return Sweep(problem.arms, pulls, Rounds.new(problem.arms))

    def reset(self, random: Stream) -> None:
        self.rounds.tally.clear()
        self.rounds.start(self.pulls)
        for beam in range(self.beams):
            self.rounds.enter(beam)

    def choose(self, turn: Turn) -> int:
        return self.rounds.next_arm()

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if self.rounds.add(reading_dbm):
            self.rounds.commit(self.rounds.winner())

    def recommend(self) -> int:
        return self.rounds.tally.best()


@declare("after 5G NR's P1 and P2 procedures")
class TwoStage(NamedTuple):
    """Sweep a coarse set of beams, then the winner's neighbours, and commit to the best of those.

    `neighbours[slot]` marks the beams of the second stage if that slot of `coarse` wins.
    """

    coarse: np.ndarray
    neighbours: np.ndarray
    fine_pulls: int
    rounds: Rounds
    now: Scalars

    @staticmethod
    def build(
        problem: Problem,
        spacing: Annotated[float, Gt(0), "Beam widths between coarse beams."] = 1.5,
        reach: Annotated[float, Ge(0), "Beam widths searched around the winner."] = 0.6,
        fine_spacing: Annotated[float, Gt(0), "Beam widths between fine beams."] = 0.5,
        fine_pulls: Annotated[int, Ge(1), "Readings per fine beam."] = 2,
    ) -> "TwoStage":
        separation = problem.separation
        # Growing the set from the most central beam keeps it symmetric.
        from_centre = np.argsort(separation[problem.arms // 2], kind="stable")
        coarse = np.sort(_thinned(from_centre, separation, spacing))
        neighbours = np.zeros((len(coarse), problem.arms), bool)
        for slot, beam in enumerate(coarse):
            nearest = np.argsort(separation[beam], kind="stable")
            near = nearest[separation[beam, nearest] <= reach]
            neighbours[slot, _thinned(near, separation, fine_spacing)] = True
        rounds = Rounds.new(problem.arms)
        return TwoStage(coarse, neighbours, fine_pulls, rounds, scalars(refining=False))

    def reset(self, random: Stream) -> None:
        self.now.refining = False
        self.rounds.tally.clear()
        self.rounds.start(1)
        for beam in self.coarse:
            self.rounds.enter(beam)

    def choose(self, turn: Turn) -> int:
        return self.rounds.next_arm()

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if not self.rounds.add(reading_dbm):
            return
        winner = self.rounds.winner()
        if self.now.refining:
            self.rounds.commit(winner)
            return
        self.now.refining = True
        self.rounds.start(self.fine_pulls)
        for beam in range(self.neighbours.shape[1]):
            if self.neighbours[winner, beam]:
                self.rounds.enter(beam)

    def recommend(self) -> int:
        return self.rounds.tally.best()


def _thinned(beams: np.ndarray, separation: np.ndarray, spacing: float) -> list[int]:
    """`beams`, less each that lies nearer than `spacing` to one kept before it."""
    kept: list[int] = []
    for beam in beams:
        if (separation[beam, kept] >= spacing - 1e-9).all():
            kept.append(beam)
    return kept
