"""Compressive sector selection: correlate a few probes with the known beam patterns."""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, constant, scalars
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import counted_dbm
from beamcli.policies.inference.gain_table import GainTable


@declare(
    "Steinmetzer et al. 2017; our interpretation",
    Needs.CODEBOOK,
    abilities=Can.PLAN_ROUNDS | Can.TAKE_SET_B,
)
class Compressive(NamedTuple):
    """Read random beams, and keep the beam for the direction that best explains the readings.

    With p the readings and x a direction's gains on those beams, both in linear power, that
    direction maximises (p . x)^2 / |x|^2. `gains` is (arms, directions). The steps from
    `first_step` to `end_step` read the `candidates` in a random `order`. Earlier steps read Set B.
    """

    first_step: int
    end_step: int
    candidates: np.ndarray
    gains: np.ndarray
    best_beams: np.ndarray
    order: np.ndarray
    products: np.ndarray
    norms: np.ndarray
    scores: np.ndarray
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        probes: Annotated[
            int,
            Ge(1),
            "The number of beams that are read. The probe task uses every probe instead.",
        ] = 20,
        wide: Annotated[bool, "Read measured probing beams, if there are any."] = True,
    ) -> "Compressive":
        codebook = problem.codebook
        assert codebook is not None
        grid = codebook.direction_grid(0.5 if codebook.array.planar else 1)
        measured = [problem.probing_codebook] if problem.probing_codebook else []
        table = GainTable.of(codebook, grid, *measured)
        unread = np.setdiff1d(np.arange(table.gains.shape[1]), problem.set_b)
        narrow, probing = unread[unread < problem.arms], unread[unread >= problem.arms]
        candidates = probing if wide and len(probing) else narrow
        if problem.probing:
            probes = len(candidates)
        return Compressive(
            len(problem.set_b),
            len(problem.set_b) + min(probes, len(candidates)),
            constant(candidates, np.int64),
            constant(table.gains.T),
            constant(table.best_beams, np.int64),
            np.arange(len(candidates)),
            np.zeros(len(grid)),
            np.zeros(len(grid)),
            np.zeros(problem.arms),
            scalars(answer=-1),
        )

    def reset(self, random: Stream) -> None:
        random.shuffled(self.order)
        self.products[:] = 0
        self.norms[:] = 0
        self.state.answer = -1

    def choose(self, turn: Turn) -> int:
        if turn.step >= self.end_step:
            return self.recommend()
        return self.candidates[self.order[turn.step - self.first_step]]

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if self.state.answer >= 0 or arm >= len(self.gains):
            return
        power_mw, gains = 10 ** (counted_dbm(reading_dbm, turn.detected) / 10), self.gains[arm]
        for direction in range(len(gains)):
            self.products[direction] += power_mw * np.float64(gains[direction])
            self.norms[direction] += np.float64(gains[direction]) ** 2
        if turn.step + 1 == self.end_step:
            self.state.answer = self.recommend()

    def recommend(self) -> int:
        return self.state.answer if self.state.answer >= 0 else int(np.argmax(self.beam_scores()))

    def beam_scores(self) -> np.ndarray:
        """The best correlation among the directions that each beam serves best."""
        self.scores.fill(0)
        for direction, beam in enumerate(self.best_beams):
            if self.norms[direction] > 0:
                match = self.products[direction] ** 2 / self.norms[direction]
                self.scores[beam] = max(self.scores[beam], match)
        return self.scores
