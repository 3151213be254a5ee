"""Searches that walk down a tree of wide beams, always to the strongest child."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, constant, scalars
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import tie_key, wins_tie
from beamcli.policies.inference.wide_beams import covering_beams, places_in_widths
from beamcli.radio.codebook import Codebook

_NEEDS = Needs.CODEBOOK | Needs.PROBING | Needs.OWN_BEAMS | Needs.HORIZON
Tilt = Annotated[float, Interval(ge=-4, le=4), "Repeats go as a level's width to this power."]
Closing = Annotated[float, Interval(ge=0, le=1), "Share of spare probes kept for the last climb."]
Overlap = Annotated[
    float, Interval(gt=0, le=100), "Widths by which a wide beam outspans its beams."
]


class HierarchicalCodebook(NamedTuple):
    """Node 0 is the root, and a node's children have consecutive numbers.

    arms: (nodes,), the arm that reads a node: a data beam at a leaf, and else a row of `weights`.
    children: (nodes, 2), the first child and one past the last.
    leaves: (nodes, 2), likewise the part of `beams` that lies under a node.
    beams: the data beams, in the tree's order.
    """

    arms: np.ndarray
    children: np.ndarray
    leaves: np.ndarray
    depths: np.ndarray
    beams: np.ndarray
    weights: np.ndarray

    @staticmethod
    def new(codebook: Codebook, branches: Sequence[int], overlap: float) -> "HierarchicalCodebook":
        """A node at depth d has `branches[d]` children, the last number serving all deeper ones.

        A wide beam spans its data beams' directions and `overlap` widths more.
        """
        places, beams = places_in_widths(codebook), np.arange(codebook.beams)
        leaves, depths, children = [(0, len(beams))], [0], []
        for (first, end), depth in zip(leaves, depths, strict=True):  # Both grow as we go.
            count = min(branches[min(depth, len(branches) - 1)], end - first) * (end - first > 1)
            children.append((len(leaves), len(leaves) + count))
            for group in _groups(beams[first:end].copy(), places, count):
                beams[first : first + len(group)] = group
                leaves.append((first, first + len(group)))
                depths.append(depth + 1)
                first += len(group)
        groups = [beams[first:end] for first, end in leaves]
        wide = np.array([len(group) > 1 for group in groups])
        arms = np.where(wide, len(beams) + np.cumsum(wide) - 1, [group[0] for group in groups])
        weights = covering_beams(codebook, [group for group in groups if len(group) > 1], overlap)
        tables = arms, children, leaves, depths, beams
        numbers = (constant(np.array(each), np.int64) for each in tables)
        return HierarchicalCodebook._make([*numbers, constant(weights, complex)])

    def is_leaf(self, node: int) -> bool:
        return self.children[node, 0] == self.children[node, 1]

    def beams_under(self, node: int) -> np.ndarray:
        return self.beams[self.leaves[node, 0] : self.leaves[node, 1]]


def _groups(beams: np.ndarray, places: np.ndarray, count: int) -> list[np.ndarray]:
    """`count` compact groups of about equal size, by cutting across the longer side in turn."""
    if count < 2:
        return [beams] * count
    along = places[beams, np.ptp(places[beams], axis=0).argmax()]
    beams, share = beams[np.argsort(along, kind="stable")], count // 2
    cut = len(beams) * share // count
    return _groups(beams[:cut], places, share) + _groups(beams[cut:], places, count - share)


class HierarchicalSearch(NamedTuple):
    """Read a node's children in turn, and move to the one of highest mean amplitude.

    Probes that the tree does not need go to repeats, and to a last climb among the data beams:
    each then reads the least-read of the best one so far and its nearest neighbours.

    pulls: (levels,), readings of each child of a node at that depth.
    neighbours: (beams, few), each beam and those nearest to it.
    sums, counts: (arms,), of the amplitudes read.
    state.key: orders the arms whose readings tie.
    """

    tree: HierarchicalCodebook
    pulls: np.ndarray
    neighbours: np.ndarray
    separation: np.ndarray
    sums: np.ndarray
    counts: np.ndarray
    state: Scalars

    @staticmethod
    def over(
        tree: HierarchicalCodebook, problem: Problem, tilt: float, closing: float
    ) -> "HierarchicalSearch":
        assert problem.codebook is not None
        nearest = np.argsort(problem.separation.round(4), axis=1, kind="stable")
        arms = problem.arms + len(tree.weights)
        return HierarchicalSearch(
            tree,
            constant(_pulls(tree, problem.horizon, tilt, closing), np.int64),
            constant(nearest[:, : 5 if problem.codebook.array.planar else 3], np.int64),
            constant(problem.separation),
            np.zeros(arms),
            np.zeros(arms),
            scalars(node=0, readings=0, key=np.uint64(0)),
        )

    def probing_beams(self) -> np.ndarray:
        return self.tree.weights

    def reset(self, random: Stream) -> None:
        self.sums[:] = 0
        self.counts[:] = 0
        self.state.node, self.state.readings, self.state.key = 0, 0, tie_key(random)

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

    def is_stronger(self, arm: int, other: int) -> bool:
        """Rounded readings tie, and ties fall at random. An arm that was not read never wins."""
        if self.counts[arm] > 0 and self.mean(arm) == self.mean(other):
            return wins_tie(self.state.key, arm, other)
        return self.mean(arm) > self.mean(other)

    def strongest_child(self) -> int:
        strongest, end = self.tree.children[self.state.node]
        for child in range(strongest + 1, end):
            if self.is_stronger(self.tree.arms[child], self.tree.arms[strongest]):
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
            best = beam if self.is_stronger(beam, best) else best
        return best

    def beam_scores(self) -> np.ndarray:
        """Nearness to the recommended beam, with the stronger side first."""
        best = self.recommend()
        scores = -self.separation[best].astype(np.float64)
        for beam in range(len(scores)):
            scores[beam] += 1e-3 * self.mean(beam) / max(self.mean(best), 1e-300)
        return scores


@declare("as in Heng, Mo and Andrews 2022; the wide beams and repeats are ours", _NEEDS)
class BinarySearch(HierarchicalSearch):
    """Read both halves of what is left with wide beams, and keep the stronger: 2 log2 K probes."""

    @staticmethod
    def build(
        problem: Problem, overlap: Overlap = 0.5, tilt: Tilt = 0.5, closing: Closing = 0.2
    ) -> HierarchicalSearch:
        assert problem.codebook is not None
        return HierarchicalSearch.over(
            HierarchicalCodebook.new(problem.codebook, [2], overlap), problem, tilt, closing
        )


@declare("as in Heng, Mo and Andrews 2022; the wide beams and repeats are ours", _NEEDS)
class TwoTier(HierarchicalSearch):
    """Sweep a few wide beams, then the data beams under the strongest: 2 sqrt K probes or more."""

    @staticmethod
    def build(
        problem: Problem,
        sectors: Annotated[int, Ge(0), "Wide beams; 0 is as many as the horizon allows."] = 0,
        overlap: Overlap = 0.5,
        tilt: Tilt = 0.5,
        closing: Closing = 0.2,
    ) -> HierarchicalSearch:
        assert problem.codebook is not None
        beams = problem.arms
        fitting = (n for n in range(2, beams) if n + math.ceil(beams / n) <= problem.horizon)
        sectors = sectors or max(fitting, default=math.isqrt(beams))
        tree = HierarchicalCodebook.new(problem.codebook, [max(sectors, 2), beams], overlap)
        return HierarchicalSearch.over(tree, problem, tilt, closing)


def _pulls(tree: HierarchicalCodebook, horizon: int, tilt: float, closing: float) -> np.ndarray:
    """Readings per child at each level: one, and more while the spare probes last."""
    levels = [tree.depths == depth for depth in range(tree.depths.max())]
    costs = np.array([np.ptp(tree.children[level], axis=1).max() for level in levels])
    widths = np.array([np.ptp(tree.leaves[level], axis=1).max() for level in levels]) / costs
    pulls, spare = np.ones(len(levels), int), (1 - closing) * (min(horizon, 2**16) - costs.sum())
    while (affordable := costs <= spare).any():
        level = np.argmax(affordable * widths**tilt / pulls)
        pulls[level] += 1
        spare -= costs[level]
    return pulls
