"""Hierarchical posterior matching."""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import argmax, fast_exp, largest
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.models.rician import log_likelihood
from beamcli.policies.rivals.probing.hierarchies import Overlap
from beamcli.policies.rivals.probing.tree import Tree
from beamcli.radio.codebook import Codebook

_LEVELS_DB = np.arange(-20, 50, 2.0)


@declare(
    "Chiu, Ronquillo and Javidi 2019; our reading for powers",
    Needs.CODEBOOK | Needs.PROBING | Needs.OWN_BEAMS,
)
class HiePm(NamedTuple):
    """Keep a posterior over the data beams, and probe the tree's node that holds about half."""

    tree: Tree
    responses: np.ndarray
    noise_mw: float
    relative: float
    misfit: float
    logs: np.ndarray
    chances: np.ndarray
    now: Scalars

    @staticmethod
    def build(
        problem: Problem,
        overlap: Overlap = 0.5,
        misfit: Annotated[float, Interval(gt=0, le=1), "Other paths, over the peak."] = 0.04,
    ) -> "HiePm":
        codebook = problem.codebook
        assert codebook is not None
        assert codebook.weights is not None
        tree = Tree.new(codebook, [2], overlap)
        arms = Codebook(codebook.array, np.concatenate([codebook.weights, tree.weights]))
        gains = arms.gains(codebook.directions).T
        return HiePm(
            tree,
            constant(np.sqrt(gains / gains.max())),
            0.0 if problem.thermal_dbm is None else 10 ** (problem.thermal_dbm / 10),
            2 * (problem.added_noise_db * np.log(10) / 20) ** 2,
            float(misfit),
            aligned(np.zeros(len(_LEVELS_DB) * problem.arms)),
            aligned(np.zeros(problem.arms)),
            scalars(unit_dbm=0.0),
        )

    def probing_beams(self) -> np.ndarray:
        return self.tree.weights

    def reset(self, random: Stream) -> None:
        self.logs[:] = 0
        self.chances[:] = 1 / len(self.chances)

    def mass(self, node: int) -> float:
        total = 0.0
        for beam in self.tree.beams_under(node):
            total += self.chances[beam]
        return total

    def choose(self, turn: Turn) -> int:
        node = 0
        while not self.tree.is_leaf(node):
            first = self.tree.children[node, 0]
            child = first + (self.mass(first + 1) > self.mass(first))
            if self.mass(child) <= 0.5:
                nearer = node == 0 or 0.5 - self.mass(child) <= self.mass(node) - 0.5
                return self.tree.arms[child if nearer else node]
            node = child
        return self.tree.arms[node]

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        if turn.step == 0:
            self.now.unit_dbm = reading_dbm
        heard = np.float32(10 ** ((reading_dbm - self.now.unit_dbm) / 20))
        noise = self.noise_mw / 10 ** (self.now.unit_dbm / 10)
        responses, relative = self.responses[arm], np.float32(self.relative)
        for level in range(len(_LEVELS_DB)):
            peak = np.float32(10 ** (_LEVELS_DB[level] / 20))
            variance = np.float32(noise + (self.misfit * peak) ** 2)
            logs = self.logs[level * len(responses) :]
            for beam in range(len(responses)):
                logs[beam] += log_likelihood(heard, peak * responses[beam], variance, relative)
        top = largest(self.logs)
        self.chances[:] = 0
        for level in range(len(_LEVELS_DB)):
            logs = self.logs[level * len(responses) :]
            for beam in range(len(responses)):
                self.chances[beam] += fast_exp(logs[beam] - top)
        np.divide(self.chances, self.chances.sum(), self.chances)

    def recommend(self) -> int:
        return argmax(self.chances)

    def beam_scores(self) -> np.ndarray:
        return self.chances

    def belief(self) -> np.ndarray:
        return self.chances.astype(float)
