"""PR-Greedy and PR-ETC, the phase-retrieval policies of Qin, Duong, Li and Zhang (2025).

Both use the best beam of the channel that fits the readings best. A hypothesis is a candidate
channel. With G[j, a] the gain in dB of beam a under hypothesis j, the fit is the j and the power
offset m, in dB, that minimise

    sum over readings t of (reading[t] - m - G[j, beam[t]])^2.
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
    Literal["fine", "paper"],
    "The channels that are tried. `fine` has many angles and any gain. `paper` has the paper's "
    "180 angles and 50 gains.",
]
PathsSetting = Annotated[int, Interval(ge=1, le=4), "The number of paths in the fitted channel."]
_ABILITIES = Can.PAIRS | Can.OBEY_MASK | Can.TAKE_ANY_READING | Can.TAKE_SET_B


def _table_db(problem: Problem, grid: str, paths: int) -> np.ndarray:
    """Return each beam's gain in dB under each candidate channel, (hypotheses, beams).

    If Set B holds probing beams, their columns follow those of the data beams.
    """
    sweeps_dbm, probes = hypotheses.known_beams(problem)
    if sweeps_dbm is not None:
        if grid == "paper" or paths > 1:
            raise BeamcliError("With prior=, the training set is the table: drop grid and paths.")
        return hypotheses.prior_table(sweeps_dbm)
    ends = end_codebooks(problem)
    if grid == "fine":
        return hypotheses.fine_table(*ends, paths=paths, probes=probes)
    if paths > 1 or len(ends) > 1 or ends[0].array.planar or probes:
        raise BeamcliError(
            "grid=paper fits one path to the data beams of a linear array: use grid=fine."
        )
    if problem.snr_db is not None:
        raise BeamcliError(
            "grid=paper has levels 20 dB apart, and --snr-db puts every link at one arbitrary "
            "level among them: use grid=fine."
        )
    return hypotheses.paper_table(ends[0])


@kernel
def _or_next_best(beam: int, model: Estimator, turn: Turn) -> int:
    """`beam` if it is available, and otherwise the available one that the fit ranks highest."""
    if turn.masked and not turn.available[beam]:
        return highest_available(model.fitted_dbm(), turn)
    return beam


@declare("Qin et al. 2025, algorithm 2", Needs.CODEBOOK_OR_PRIOR, abilities=_ABILITIES)
class PrGreedy(NamedTuple):
    """Fit a channel to all readings by least squares, and read that channel's best beam.

    The first beam is random. In a round, the further probes are the best beams of the channels
    that fit next best.
    """

    beams: int
    in_rounds: bool
    model: Estimator

    @staticmethod
    def build(
        problem: Problem,
        grid: GridSetting = "fine",
        paths: PathsSetting = 1,
        forget: Annotated[
            float,
            Interval(gt=0, le=1),
            "At each step, the weight of every earlier reading is multiplied by this.",
        ] = 1.0,
    ) -> "PrGreedy":
        model = Estimator.new(
            _table_db(problem, grid, paths), grid == "paper", forget, problem.arms
        )
        return PrGreedy(problem.arms, bool(problem.rounds), model)

    def reset(self, random: Stream) -> None:
        self.model.reset()

    def see_position(self, turn: Turn) -> None:
        """Ignore the position. Having this method lets the policy run with a horizon of 0."""

    def choose(self, turn: Turn) -> int:
        model = self.model
        if model.state.beam < 0:
            return random_available(turn)
        beam = model.best_beam_among(turn.available) if self.in_rounds else model.best_beam()
        beam = _or_next_best(beam, model, turn)
        if model.state.merges == 0 and beam == model.state.beam and not model.level_grid:
            # Readings of one beam fit all hypotheses equally, so the policy must read another.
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
        explore: Annotated[int, Ge(1), "Random beams to read before the fit (the paper's M)."] = 20,
    ) -> "PrEtc":
        model = Estimator.new(_table_db(problem, grid, paths), grid == "paper", 1.0, problem.arms)
        return PrEtc(explore, model, scalars(answer=-1))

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
