"""Hierarchical searches: walk down a tree of wide beams, always to the strongest child."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, constant, scalars
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import counted_dbm, tie_key, wins_tie
from beamcli.policies.inference.wide_beams import (
    OVERLAP_WIDTHS,
    compact_groups,
    covering_beams,
    places_in_widths,
)

_SOURCE = "as in Heng, Mo and Andrews 2022; the wide beams and repeats are ours"
_NEEDS = Needs.CODEBOOK | Needs.PROBING | Needs.OWN_BEAMS | Needs.HORIZON
_ABILITIES = Can.PLAN_ROUNDS | Can.TAKE_SET_B
_MOST_REPEATS = 4096

Tilt = Annotated[
    float,
    Interval(ge=-4, le=4),
    "How much wide beams are favoured for repeats: a level is read in proportion to width^tilt.",
]
Closing = Annotated[
    float,
    Interval(ge=0, le=1),
    "Share of the spare probes that is kept to compare the winning beam with its neighbours.",
]
Overlap = Annotated[
    float, Interval(gt=0, le=100), "Beam widths that a wide beam spans beyond its data beams."
]


class HierarchicalCodebook(NamedTuple):
    """A tree of beams. Node 0 is the root, and a node's children have consecutive numbers.

    arms: (nodes,), the beam that reads a node: a data beam at a leaf, and otherwise a wide beam.
    children: (nodes, 2), the first child and one past the last.
    leaves: (nodes, 2), the start and end of the slice of `beams` that lies under each node.
    beams: the data beams, in the tree's order.
    weights: (wide beams, antennas), the policy's `probing_beams`.
    """

    arms: np.ndarray
    children: np.ndarray
    leaves: np.ndarray
    depths: np.ndarray
    beams: np.ndarray
    weights: np.ndarray

    @staticmethod
    def new(
        problem: Problem, branches: Sequence[int], overlap: float, set_b: Sequence[int] = ()
    ) -> "HierarchicalCodebook":
        """A node at depth d has `branches[d]` children. The last number serves all deeper nodes.

        If `set_b` is given, its beams are the root's children in place of `branches[0]` wide ones.
        """
        assert problem.codebook is not None
        places, beams = places_in_widths(problem.codebook), np.arange(problem.arms)
        sectors = _sectors_of_set_b(problem, set_b)
        leaves, depths, children = [(0, len(beams))], [0], []
        # Each node appends its children, so the loop runs until it has visited the whole tree.
        for (first, end), depth in zip(leaves, depths, strict=True):
            count = min(max(branches[min(depth, len(branches) - 1)], 2), end - first)
            groups = compact_groups(beams[first:end].copy(), places, count) if count > 1 else []
            if sectors and depth == 0:
                groups = list(sectors.values())
            children.append((len(leaves), len(leaves) + len(groups)))
            for group in groups:
                beams[first : first + len(group)] = group
                leaves.append((first, first + len(group)))
                depths.append(depth + 1)
                first += len(group)
        groups = [beams[first:end] for first, end in leaves]
        wide = np.array([len(group) > 1 for group in groups])
        own_arms = problem.first_own_beam + np.cumsum(wide) - 1
        arms = np.where(wide, own_arms, [group[0] for group in groups])
        arms[1 : 1 + len(sectors)] = list(sectors)
        wide_groups = [group for group in groups if len(group) > 1]
        weights = covering_beams(problem.codebook, wide_groups, overlap)
        tables = arms, children, leaves, depths, beams
        numbers = (constant(np.array(table), np.int64) for table in tables)
        return HierarchicalCodebook._make([*numbers, constant(weights, complex)])

    def is_leaf(self, node: int) -> bool:
        return self.children[node, 0] == self.children[node, 1]

    def beams_under(self, node: int) -> np.ndarray:
        return self.beams[self.leaves[node, 0] : self.leaves[node, 1]]

    def arms_of_children(self, node: int) -> np.ndarray:
        return self.arms[self.children[node, 0] : self.children[node, 1]]


def _sectors_of_set_b(problem: Problem, set_b: Sequence[int]) -> dict[int, np.ndarray]:
    """Map each beam of Set B to the data beams that it covers, or that are nearest to it."""
    assert problem.codebook is not None
    if not set_b:
        return {}
    if min(set_b) >= problem.arms:
        places = places_in_widths(problem.codebook)
        groups = compact_groups(np.arange(problem.arms), places, len(set_b))
        return dict(zip(set_b, groups, strict=True))
    nearest = np.array(set_b)[problem.separation[list(set_b)].argmin(axis=0)]
    return {int(beam): np.flatnonzero(nearest == beam) for beam in np.unique(nearest)}


class HierarchicalSearch(NamedTuple):
    """Read the children of a node, and move to the one with the highest mean amplitude.

    The search moves only at the end of a round. Spare probes repeat children, the strongest first.
    Once the search is at a data beam, they compare the best beam so far with its neighbours.

    repeats: (levels,), the readings at each depth beyond one for each child.
    neighbours: (beams, beams), for each beam all beams in order of their distance from it.
    compared: how many of a beam's `neighbours`, itself included, the last probes compare.
    sums, counts: (arms,), of the amplitudes that were read.
    visits: (arms,), like `counts`, but including the probes of the round that is being chosen.
    state.readings: the readings since the search came to `state.node`.
    state.key: puts the beams whose readings tie in a random order.
    """

    tree: HierarchicalCodebook
    repeats: np.ndarray
    neighbours: np.ndarray
    compared: int
    separation: np.ndarray
    sums: np.ndarray
    counts: np.ndarray
    visits: np.ndarray
    state: Scalars

    @staticmethod
    def over(
        problem: Problem, branches: Sequence[int], overlap: float, tilt: float, closing: float
    ) -> "HierarchicalSearch":
        assert problem.codebook is not None
        tree = HierarchicalCodebook.new(problem, branches, overlap, problem.set_b)
        sums, counts, visits = (
            np.zeros(problem.first_own_beam + len(tree.weights)) for _ in range(3)
        )
        # In rounds, the probes that a level does not need in its own round are its repeats.
        horizon = 0 if _in_rounds(problem) else problem.horizon
        return HierarchicalSearch(
            tree=tree,
            repeats=constant(_repeats(tree, horizon, tilt, closing), np.int64),
            neighbours=constant(np.argsort(problem.separation.round(4), kind="stable"), np.int64),
            compared=5 if problem.codebook.array.planar else 3,
            separation=constant(problem.separation),
            sums=sums,
            counts=counts,
            visits=visits,
            state=scalars(node=0, readings=0, key=np.uint64(0)),
        )

    def probing_beams(self) -> np.ndarray:
        return self.tree.weights

    def reset(self, random: Stream) -> None:
        self.sums.fill(0)
        self.counts.fill(0)
        self.visits.fill(0)
        self.state.node, self.state.readings, self.state.key = 0, 0, tie_key(random)

    def choose(self, turn: Turn) -> int:
        children = self.tree.arms_of_children(self.state.node)
        all_children_chosen = self.state.readings + turn.slot >= len(children)
        last_level = len(children) in (0, len(self.tree.beams_under(self.state.node)))
        if last_level and all_children_chosen and (len(children) == 0 or turn.burst > 1):
            # The best beam may lie just outside the winning wide beam, so a round reaches past it.
            reach = max(self.compared, turn.burst)
            arm = self.least_visited(self.neighbours[self.recommend(), :reach])
        else:
            arm = self.least_visited(children)
        self.visits[arm] += 1
        return arm

    def least_visited(self, arms: np.ndarray) -> int:
        """The strongest among those of `arms` that were chosen least often."""
        least = arms[0]
        for arm in arms:
            tied = self.visits[arm] == self.visits[least]
            if self.visits[arm] < self.visits[least] or (tied and self.is_stronger(arm, least)):
                least = arm
        return least

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        tree, state = self.tree, self.state
        self.sums[arm] += 10 ** (counted_dbm(reading_dbm, turn.detected) / 20)
        self.counts[arm] += 1
        self.visits[arm] = self.counts[arm]
        state.readings += 1
        if turn.slot == turn.burst - 1 and not tree.is_leaf(state.node):
            needed = len(tree.arms_of_children(state.node)) + self.repeats[tree.depths[state.node]]
            if state.readings >= needed:
                state.node, state.readings = self.strongest_child(), 0

    def mean(self, arm: int) -> float:
        return self.sums[arm] / max(self.counts[arm], 1.0)

    def is_stronger(self, arm: int, other: int) -> bool:
        """Compare mean amplitudes, with ties broken at random. A beam never read does not win."""
        if self.counts[arm] > 0 and self.mean(arm) == self.mean(other):
            return wins_tie(self.state.key, arm, other)
        return self.mean(arm) > self.mean(other)

    def strongest_child(self) -> int:
        strongest, end = self.tree.children[self.state.node]
        for child in range(strongest + 1, end):
            if self.is_stronger(self.tree.arms[child], self.tree.arms[strongest]):
                strongest = child
        return strongest

    def search_unfinished(self) -> bool:
        return not self.tree.is_leaf(self.state.node)

    def recommend(self) -> int:
        """The strongest data beam that was read, or else the middle beam of the leading node."""
        node = self.state.node
        if self.state.readings and not self.tree.is_leaf(node):
            node = self.strongest_child()
        under = self.tree.beams_under(node)
        best = under[len(under) // 2]
        for beam in range(len(self.neighbours)):
            if self.counts[beam] and self.is_stronger(beam, best):
                best = beam
        return best

    def beam_scores(self) -> np.ndarray:
        """Beams rank by nearness to the recommended one, and equally near ones by their reading."""
        best = self.recommend()
        scores = -self.separation[best].astype(np.float64)
        best_mean = max(self.mean(best), 1e-300)
        for beam in range(len(scores)):
            if self.counts[beam]:
                scores[beam] += 1e-3 * self.mean(beam) / best_mean
        return scores


@declare(_SOURCE, _NEEDS, abilities=_ABILITIES)
class BinarySearch(HierarchicalSearch):
    """Read both halves of what is left and keep the stronger. K beams take 2 log2(K) probes."""

    @staticmethod
    def build(
        problem: Problem,
        overlap: Overlap = OVERLAP_WIDTHS,
        tilt: Tilt = 0.5,
        closing: Closing = 0.2,
    ) -> HierarchicalSearch:
        return HierarchicalSearch.over(problem, [2], overlap, tilt, closing)


@declare(_SOURCE, _NEEDS, abilities=_ABILITIES)
class TreeSearch(HierarchicalSearch):
    """Read several parts of what is left and keep the strongest. In rounds, a round is a level."""

    @staticmethod
    def build(
        problem: Problem,
        branches: Annotated[int, Ge(0), "Parts in a level; 0 is a round's probes, or else 4."] = 0,
        overlap: Overlap = OVERLAP_WIDTHS,
        tilt: Tilt = 0.5,
        closing: Closing = 0.2,
    ) -> HierarchicalSearch:
        levels = problem.rounds if _in_rounds(problem) and not branches else [branches or 4]
        return HierarchicalSearch.over(problem, levels, overlap, tilt, closing)


@declare(_SOURCE, _NEEDS, abilities=_ABILITIES)
class TwoTier(HierarchicalSearch):
    """Read wide beams, then the data beams under the strongest. K beams take 2 sqrt(K) probes."""

    @staticmethod
    def build(
        problem: Problem,
        sectors: Annotated[
            int,
            Ge(0),
            "Wide beams; 0 is the root of the number of beams, or what fills the rounds.",
        ] = 0,
        overlap: Overlap = OVERLAP_WIDTHS,
        tilt: Tilt = 0.5,
        closing: Closing = 0.2,
    ) -> HierarchicalSearch:
        levels = [sectors or _usual_sectors(problem), problem.arms]
        return HierarchicalSearch.over(problem, levels, overlap, tilt, closing)


def _in_rounds(problem: Problem) -> bool:
    return max(problem.rounds, default=1) > 1


def _usual_sectors(problem: Problem) -> int:
    """The number of wide beams for K data beams. Without rounds it is sqrt(K).

    In rounds, the wide beams fill as few rounds as possible, such that the remaining probes can
    read all the data beams under the winner.
    """
    if not _in_rounds(problem):
        return math.ceil(math.sqrt(problem.arms))
    counts = np.cumsum(problem.rounds)
    fitting = counts * (problem.horizon - counts)
    return int(counts[np.minimum(fitting, problem.arms).argmax()])


def _repeats(tree: HierarchicalCodebook, horizon: int, tilt: float, closing: float) -> np.ndarray:
    """Return how many of the spare probes each level of the tree gets, (levels,).

    They are handed out one by one, so a longer horizon never gives a level fewer.
    """
    levels = [tree.depths == depth for depth in range(tree.depths.max())]
    costs = np.array([np.ptp(tree.children[level], axis=1).max() for level in levels])
    widths = np.array([np.ptp(tree.leaves[level], axis=1).max() for level in levels]) / costs
    repeats = np.zeros(len(levels), int)
    spare = int((1 - closing) * (horizon - costs.sum())) if levels else 0  # One beam has no levels.
    for _ in range(min(spare, _MOST_REPEATS)):
        repeats[np.argmax(widths**tilt * costs / (costs + repeats))] += 1
    return repeats
