"""The two phase-retrieval policies of Qin, Duong, Li and Zhang (2025)."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.errors import BeamcliError
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, scalars
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.models import hypotheses
from beamcli.policies.models.estimator import Estimator

GridSetting = Annotated[
    Literal["fine", "paper"], "fine: exact level, fine angles. paper: 180 angles, 50 levels."
]
PathsSetting = Annotated[int, Interval(ge=1, le=4), "Paths in the fitted channel."]


def _model(problem: Problem, grid: str, paths: int, forget: float = 1.0) -> Estimator:
    if problem.prior_dbm is not None:
        if grid == "paper" or paths > 1:
            raise BeamcliError("A prior is the whole table of hypotheses: drop grid and paths.")
        return Estimator.new(hypotheses.prior_table(problem.prior_dbm), forget=forget)
    assert problem.codebook is not None
    if grid == "fine":
        return Estimator.new(hypotheses.fine_table(problem.codebook, paths), forget=forget)
    if paths > 1 or problem.codebook.array.planar:
        raise BeamcliError("grid=paper fits one path on a line of antennas: use grid=fine.")
    return Estimator.new(hypotheses.paper_table(problem.codebook), level_grid=True, forget=forget)


@declare("Qin et al. 2025, algorithm 2", Needs.CODEBOOK_OR_PRIOR)
class PrGreedy(NamedTuple):
    """Read a random beam, then always the best beam of the least-squares channel."""

    beams: int
    model: Estimator

    @staticmethod
    def build(
        problem: Problem,
        grid: GridSetting = "fine",
        paths: PathsSetting = 1,
        forget: Annotated[float, Interval(gt=0, le=1), "Discount per step on old readings."] = 1.0,
    ) -> "PrGreedy":
        return PrGreedy(problem.arms, _model(problem, grid, paths, forget))

    def reset(self, random: Stream) -> None:
        self.model.reset()

    def choose(self, turn: Turn) -> int:
        if turn.step == 0:
            return turn.random.below(self.beams)
        beam = self.model.best_beam()
        if turn.step == 1 and beam == self.model.now.beam and not self.model.level_grid:
            # One beam's readings fit every hypothesis alike: it would stay there for good.
            return (beam + self.beams // 2) % self.beams
        return beam

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.model.add(arm, reading_dbm)

    def recommend(self) -> int:
        return self.model.best_beam()

    def fitted_dbm(self) -> np.ndarray:
        return self.model.fitted_dbm()


@declare("Qin et al. 2025, algorithm 1", Needs.CODEBOOK_OR_PRIOR)
class PrEtc(NamedTuple):
    """Read `explore` random beams, fit the channel once, and commit to its best beam."""

    beams: int
    explore: int
    model: Estimator
    now: Scalars

    @staticmethod
    def build(
        problem: Problem,
        grid: GridSetting = "fine",
        paths: PathsSetting = 1,
        explore: Annotated[int, Ge(1), "Random readings before the fit (M)."] = 20,
    ) -> "PrEtc":
        return PrEtc(problem.arms, explore, _model(problem, grid, paths), scalars(answer=-1))

    def reset(self, random: Stream) -> None:
        self.model.reset()
        self.now.answer = -1

    def choose(self, turn: Turn) -> int:
        return turn.random.below(self.beams) if self.now.answer < 0 else self.now.answer

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if self.now.answer < 0:
            self.model.add(arm, reading_dbm)
            if turn.step + 1 >= self.explore:
                self.now.answer = self.model.best_beam()

    def recommend(self) -> int:
        return self.model.best_beam() if self.now.answer < 0 else self.now.answer

    def fitted_dbm(self) -> np.ndarray:
        return self.model.fitted_dbm()
