"""PR-Greedy and PR-ETC, the phase-retrieval policies of Qin, Duong, Li and Zhang (2025).

Both play the best beam of the least-squares channel. With G[j, a] the gain of hypothesis j on beam
a in dB, that is the j and the level m that minimise sum_t (reading_t - m - G[j, a_t])^2.
"""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.errors import BeamcliError
from beamcli.kernels.compiler import kernel
from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, scalars
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.inference import hypotheses
from beamcli.policies.inference.choosing import highest_available, random_available
from beamcli.policies.inference.estimator import Estimator
from beamcli.policies.inference.gain_table import end_codebooks

GridSetting = Annotated[
    Literal["fine", "paper"], "fine: exact level, fine angles. paper: 180 angles, 50 levels."
]
PathsSetting = Annotated[int, Interval(ge=1, le=4), "Paths in the fitted channel."]
_ABILITIES = Can.PAIRS | Can.OBEY_MASK | Can.TAKE_ANY_READING


def _model(problem: Problem, grid: str, paths: int, forget: float = 1.0) -> Estimator:
    if problem.prior_dbm is not None:
        if grid == "paper" or paths > 1:
            raise BeamcliError("A prior is the whole table of hypotheses: drop grid and paths.")
        return Estimator.new(hypotheses.prior_table(problem.prior_dbm), forget=forget)
    ends = end_codebooks(problem)
    if grid == "fine":
        return Estimator.new(hypotheses.fine_table(*ends, paths=paths), forget=forget)
    if paths > 1 or len(ends) > 1 or ends[0].array.planar:
        raise BeamcliError("grid=paper fits one path on one line of antennas: use grid=fine.")
    if problem.snr_db is not None:
        raise BeamcliError(
            "grid=paper has levels 20 dB apart, and --snr-db puts every link at one arbitrary "
            "level among them: use grid=fine."
        )
    return Estimator.new(hypotheses.paper_table(ends[0]), level_grid=True, forget=forget)


@kernel
def _or_next_best(beam: int, model: Estimator, turn: Turn) -> int:
    """`beam` if it is available, and otherwise the available one that the fit ranks highest."""
    if turn.masked and not turn.available[beam]:
        return highest_available(model.fitted_dbm(), turn)
    return beam


@declare("Qin et al. 2025, algorithm 2", Needs.CODEBOOK_OR_PRIOR, abilities=_ABILITIES)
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
        model = self.model
        if model.state.beam < 0:
            return random_available(turn)
        beam = _or_next_best(model.best_beam(), model, turn)
        if model.state.merges == 0 and beam == model.state.beam and not model.level_grid:
            # One beam's readings fit every hypothesis alike: it would stay there for good.
            beam = (beam + self.beams // 2) % self.beams
            return beam if turn.available[beam] else random_available(turn)
        return beam

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.model.add(arm, reading_dbm)

    def recommend(self) -> int:
        return self.model.best_beam()

    def beam_scores(self) -> np.ndarray:
        return self.model.fitted_dbm()

    def fitted_dbm(self) -> np.ndarray:
        return self.beam_scores().astype(float)


@declare("Qin et al. 2025, algorithm 1", Needs.CODEBOOK_OR_PRIOR, abilities=_ABILITIES)
class PrEtc(NamedTuple):
    """Read `explore` random beams, fit the channel once, and commit to its best beam."""

    explore: int
    model: Estimator
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        grid: GridSetting = "fine",
        paths: PathsSetting = 1,
        explore: Annotated[int, Ge(1), "Random readings before the fit (M)."] = 20,
    ) -> "PrEtc":
        return PrEtc(explore, _model(problem, grid, paths), scalars(answer=-1))

    def reset(self, random: Stream) -> None:
        self.model.reset()
        self.state.answer = -1

    def choose(self, turn: Turn) -> int:
        if self.state.answer < 0:
            return random_available(turn)
        return _or_next_best(self.state.answer, self.model, turn)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if self.state.answer < 0:
            self.model.add(arm, reading_dbm)
            if turn.step + 1 >= self.explore:
                self.state.answer = self.model.best_beam()

    def recommend(self) -> int:
        return self.model.best_beam() if self.state.answer < 0 else self.state.answer

    def beam_scores(self) -> np.ndarray:
        return self.model.fitted_dbm()

    def fitted_dbm(self) -> np.ndarray:
        return self.beam_scores().astype(float)
