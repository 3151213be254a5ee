"""A policy that recommends the beams that your own model has predicted in a file.

`experiments/predictions.py` reads and checks the file, and puts its rows in `Problem.predictions`.
"""

from typing import Annotated, Literal, NamedTuple

import numpy as np

from beamcli.declarations import InputFile
from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.rivals.probing.subset import even_subset


@declare("your own model", Needs.PROBING, abilities=Can.RANK_AFTER_ONE_ROUND | Can.TAKE_SET_B)
class Predictions(NamedTuple):
    """Recommend the beams that a file lists for each link, as predicted by a model of your own.

    The first round is the model's input, and its readings count as probes. It is Set B, or else
    evenly spaced beams. Later rounds measure the highest-ranked beams, and the strongest of those
    is chosen.

    links: (links,), the number user * `stations` + station of each link, in ascending order.
    rankings: (links, repeats or 1, ranks), the predicted beams, best first.
    first_round: the beams that are read if there is no Set B.
    scores: (beams,), or empty if the file ranks only one beam.
    """

    stations: int
    links: np.ndarray
    rankings: np.ndarray
    first_round: np.ndarray
    scores: np.ndarray
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        file: Annotated[
            str,
            InputFile(),
            "A CSV file with the columns bs, user, optionally repeat, and then either beam or a "
            "ranking beam_1, beam_2 and so on.",
        ] = "",
        count_from: Annotated[
            Literal["", "0", "1"],
            "The number of the first beam in the file. By default it is 0, and a file that seems "
            "to count from 1 is refused.",
        ] = "",
    ) -> "Predictions":
        if problem.predictions is None:
            raise BeamcliError("predictions scores a file on a cache, so only `run` can use it.")
        links, rankings = problem.predictions
        scores = aligned(np.zeros(problem.arms if rankings.shape[2] > 1 else 0))
        state = scalars(link=0, column=0)
        first_round = constant(even_subset(problem, max(problem.horizon, 1)), np.int64)
        return Predictions(len(problem.stations), links, rankings, first_round, scores, state)

    def reset(self, random: Stream) -> None:
        """Nothing is learned during an episode."""

    def identify_episode(self, station: int, user: int, repeat: int) -> None:
        link = user * self.stations + station
        # A link's repeats follow one another, so the last link is often the right one.
        if self.links[self.state.link] != link:
            # This is a bisection. Loading compiled `np.searchsorted` imports SciPy, in 0.25 s.
            low, high = 0, len(self.links) - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if self.links[middle] < link else (low, middle)
            self.state.link = low
        self.state.column = repeat % self.rankings.shape[1]

    def see_position(self, turn: Turn) -> None:
        """The model has already seen the position."""

    def choose(self, turn: Turn) -> int:
        return self.first_round[turn.step % len(self.first_round)]

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        """The model has already seen the readings of the first round."""

    def recommend(self) -> int:
        return int(self.rankings[self.state.link, self.state.column, 0])

    def beam_scores(self) -> np.ndarray:
        """The listed beams score in the order of their ranks, and all the others score 0."""
        ranking = self.rankings[self.state.link, self.state.column]
        if len(self.scores):
            self.scores.fill(0)
            for rank in range(len(ranking)):
                self.scores[ranking[rank]] = len(ranking) - rank
        return self.scores
