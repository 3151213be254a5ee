"""The search that `point` and `fingerprint` share: GP-UCB that starts from a guess."""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Gt

from beamcli.kernels.random import Stream
from beamcli.kernels.state import aligned, constant
from beamcli.kernels.vector import fast_exp, random_argmax
from beamcli.policies.contract import Problem, Turn
from beamcli.policies.rivals.bandits.gp_ucb import GpUcb

LiftSetting = Annotated[float, Gt(0), "How much stronger a guessed beam is expected to be."]
ReachSetting = Annotated[
    float, Gt(0), "Beams within about this many beam widths of a guess share in that lead."
]
OptimismSetting = Annotated[float, Ge(0), "Standard deviations added to a beam's expected RSRP."]
DeviationSetting = Annotated[float, Gt(0), "Standard deviation of a beam's RSRP around the guess."]


class GuidedSearch(NamedTuple):
    """Read the beam with the highest guess, and then run GP-UCB with the guesses as its prior mean.

    guesses_db: (beams,), each beam's guessed RSRP, up to a common offset.
    focus: (beams,), min(median beam width / this beam's width, 1). It scales the beam's guess. A
        measured beam with no main lobe is close to every direction, and would otherwise lead.
    """

    search: GpUcb
    separation: np.ndarray
    focus: np.ndarray
    guesses_db: np.ndarray

    @staticmethod
    def new(problem: Problem, optimism: float, deviation_db: float) -> "GuidedSearch":
        search = GpUcb.build(problem, optimism=optimism, deviation_db=deviation_db)
        areas = problem.codebook.widths.prod(axis=1) if problem.codebook else np.ones(1)
        focus = np.repeat(np.minimum(np.median(areas) / areas, 1), problem.arms // len(areas))
        return GuidedSearch(
            search, constant(problem.separation), constant(focus), aligned(np.zeros(problem.arms))
        )

    def reset(self, random: Stream) -> None:
        self.search.reset(random)
        self.guesses_db.fill(0)

    def guess(self, beam: int, lift_db: float, reach: float) -> None:
        """Raise the guess of each beam by focus * lift_db * exp(-d^2 / (2 reach^2)).

        Here d is that beam's distance from `beam`, in beam widths.
        """
        widths, fading = self.separation[beam], np.float32(-0.5 / reach**2)
        for other in range(len(widths)):
            share = self.focus[other] * fast_exp(fading * widths[other] ** 2)
            self.guesses_db[other] += np.float32(lift_db) * share

    def choose(self, turn: Turn) -> int:
        if turn.step == 0:
            return random_argmax(self.guesses_db, turn.random)
        return self.search.choose(turn)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.search.update(turn, arm, reading_dbm)
        if turn.step == 0:
            # This reading has set the level, so the guesses are added relative to its beam.
            means_dbm = self.search.beam_scores()
            for beam in range(len(means_dbm)):
                means_dbm[beam] += self.guesses_db[beam] - self.guesses_db[arm]

    def beam_scores(self) -> np.ndarray:
        return self.search.beam_scores() if self.search.state.started else self.guesses_db
