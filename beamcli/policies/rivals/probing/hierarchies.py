"""Searches that walk down a tree of wide beams, always to the strongest child."""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, constant, scalars
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.rivals.probing.tree import Overlap, Tree

_NEEDS = Needs.CODEBOOK | Needs.PROBING | Needs.OWN_BEAMS | Needs.HORIZON
Tilt = Annotated[float, Interval(ge=-4, le=4), "Repeats go as a level's width to this power."]
Closing = Annotated[float, Interval(ge=0, le=1), "Share of spare probes kept for the last climb."]


class Descent(NamedTuple):
    """Read a node's children in turn, and move to the one of highest mean amplitude.

    Probes that the tree does not need go to repeats, and to a last climb among the data beams:
    each then reads the least-read of the best one so far and its nearest neighbours.

    pulls: (levels,), readings of each child of a node at that depth.
    neighbours: (beams, few), each beam and those nearest to it.
    sums, counts: (arms,), of the amplitudes read.
    """

    tree: Tree
    pulls: np.ndarray
    neighbours: np.ndarray
    separation: np.ndarray
    sums: np.ndarray
    counts: np.ndarray
    state: Scalars

    @staticmethod
    def over(tree: Tree, problem: Problem, tilt: float, closing: float) -> "Descent":
        assert problem.codebook is not None
        nearest = np.argsort(problem.separation.round(4), axis=1, kind="stable")
        arms = problem.arms + len(tree.weights)
        return Descent(
            tree,
            constant(_pulls(tree, problem.horizon, tilt, closing), np.int64),
            constant(nearest[:, : 5 if problem.codebook.array.planar else 3], np.int64),
            constant(problem.separation),
            np.zeros(arms),
            np.zeros(arms),
            scalars(node=0, readings=0),
        )

    def probing_beams(self) -> np.ndarray:
        return self.tree.weights

    def reset(self, random: Stream) -> None:
        self.sums[:] = 0
        self.counts[:] = 0
        self.state.node, self.state.readings = 0, 0

    def choose(self, turn: Turn) -> int:
        if self.tree.is_leaf(self.state.node):
            near = self.neighbours[self.recommend()]
            least = near[0]
            for beam in near:
                least = beam if self.counts[beam] < self.counts[least] else least
            return least
        first, end = self.tree.children[self.state.node]
        return self.tree.arms[first + self.state.readings % (end - first)]

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        tree, state = self.tree, self.state
        self.sums[arm] += 10 ** (reading_dbm / 20)
        self.counts[arm] += 1
        state.readings += 1
        first, end = tree.children[state.node]
        if first < end and state.readings == (end - first) * self.pulls[tree.depths[state.node]]:
            state.node, state.readings = self.strongest_child(), 0

    def mean(self, arm: int) -> float:
        return self.sums[arm] / max(self.counts[arm], 1.0)

    def strongest_child(self) -> int:
        strongest, end = self.tree.children[self.state.node]
        for child in range(strongest + 1, end):
            if self.mean(self.tree.arms[child]) > self.mean(self.tree.arms[strongest]):
                strongest = child
        return strongest

    def recommend(self) -> int:
        """The strongest data beam read, or else the middle one under the node that leads."""
        node = self.state.node
        if self.state.readings and not self.tree.is_leaf(node):
            node = self.strongest_child()
        under = self.tree.beams_under(node)
        best = under[len(under) // 2]
        for beam in range(len(self.neighbours)):
            best = beam if self.mean(beam) > self.mean(best) else best
        return best

    def beam_scores(self) -> np.ndarray:
        """Nearness to the recommended beam, with the stronger side first."""
        best = self.recommend()
        scores = -self.separation[best].astype(np.float64)
        for beam in range(len(scores)):
            scores[beam] += 1e-3 * self.mean(beam) / max(self.mean(best), 1e-300)
        return scores


@declare("as in Heng, Mo and Andrews 2022; the wide beams and repeats are ours", _NEEDS)
class BinarySearch(Descent):
    """Read both halves of what is left with wide beams, and keep the stronger: 2 log2 K probes."""

    @staticmethod
    def build(
        problem: Problem, overlap: Overlap = 0.5, tilt: Tilt = 0.5, closing: Closing = 0.2
    ) -> Descent:
        assert problem.codebook is not None
        return Descent.over(Tree.new(problem.codebook, [2], overlap), problem, tilt, closing)


@declare("as in Heng, Mo and Andrews 2022; the wide beams and repeats are ours", _NEEDS)
class TwoTier(Descent):
    """Sweep a few wide beams, then the data beams under the strongest: 2 sqrt K probes or more."""

    @staticmethod
    def build(
        problem: Problem,
        sectors: Annotated[int, Ge(0), "Wide beams; 0 is as many as the horizon allows."] = 0,
        overlap: Overlap = 0.5,
        tilt: Tilt = 0.5,
        closing: Closing = 0.2,
    ) -> Descent:
        assert problem.codebook is not None
        beams = problem.arms
        fitting = (n for n in range(2, beams) if n + math.ceil(beams / n) <= problem.horizon)
        sectors = sectors or max(fitting, default=math.isqrt(beams))
        tree = Tree.new(problem.codebook, [max(sectors, 2), beams], overlap)
        return Descent.over(tree, problem, tilt, closing)


def _pulls(tree: Tree, horizon: int, tilt: float, closing: float) -> np.ndarray:
    """Readings per child at each level: one, and more while the spare probes last."""
    levels = [tree.depths == depth for depth in range(tree.depths.max())]
    costs = np.array([np.ptp(tree.children[level], axis=1).max() for level in levels])
    claims = np.array([np.ptp(tree.leaves[level], axis=1).max() for level in levels]) / costs
    pulls, spare = np.ones(len(levels), int), (1 - closing) * (min(horizon, 2**16) - costs.sum())
    while (affordable := costs <= spare).any():
        level = np.argmax(affordable * claims**tilt / pulls)
        pulls[level] += 1
        spare -= costs[level]
    return pulls
