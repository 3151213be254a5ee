"""Hierarchical beam alignment (HBA; Wu et al. 2019): optimistic search down a tree of beams.

A node of the binary tree is an interval of beams. At step t it has two upper bounds on its RSRP:

    E = mean + scale noise sqrt(2 ln t / pulls) + rho gamma^depth,
    Q = min(E, the larger Q of its two children).
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, constant, scalars
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.inference.arm_statistics import ArmStatistics


@declare("Wu et al. 2019; our interpretation", Needs.LINE)
class HierarchicalBeamAlignment(NamedTuple):
    """Search a binary tree of intervals of beams, always in the interval with the highest bound.

    Each step reads the middle beam of a new interval. The root is node 1, and node n has the
    children 2n and 2n + 1.

    slack_db: rho gamma^depth, for each depth.
    members: the nodes that have been added to the tree, parents first.
    bounds_dbm: each node's Q, which is infinite until it is added.
    root_pulls: the square root of each node's number of readings.
    """

    scale_db: float
    slack_db: np.ndarray
    members: np.ndarray
    depths: np.ndarray
    bounds_dbm: np.ndarray
    root_pulls: np.ndarray
    nodes: ArmStatistics
    statistics: ArmStatistics
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        scale: Annotated[float, Ge(0), "Multiplies the confidence bonus."] = 2.0,
        rho_db: Annotated[float, Ge(0), "The assumed range of RSRP over all beams."] = 20.0,
        gamma: Annotated[
            float, Interval(gt=0, lt=1), "That range shrinks by this factor at each level."
        ] = 0.5,
        zeta: Annotated[
            float, Ge(0.01), "Stop at an interval narrower than this many beams."
        ] = 0.3,
    ) -> "HierarchicalBeamAlignment":
        deepest = max(1, math.floor(math.log2(problem.arms / zeta)) + 1)
        size = 2 ** (deepest + 1)
        return HierarchicalBeamAlignment(
            scale * problem.noise_db,
            constant(rho_db * gamma ** np.arange(deepest + 1), np.float64),
            np.ones(size, np.int64),
            constant(np.log2(np.arange(size).clip(1)), np.int64),
            np.full(2 * size, np.inf),
            np.zeros(size),
            ArmStatistics.new(size),
            ArmStatistics.new(problem.arms),
            scalars(grown=1, answer=-1),
        )

    def reset(self, random: Stream) -> None:
        for node in self.members[: self.state.grown]:
            self.nodes.pulls[node] = self.nodes.sums[node] = 0
            self.bounds_dbm[node] = np.inf
        self.statistics.clear(random)
        self.state.grown = 1
        self.state.answer = -1

    def choose(self, turn: Turn) -> int:
        if self.state.answer >= 0:
            return self.state.answer
        node = 1
        while node == 1 or self.nodes.pulls[node] > 0:
            left, right = self.bounds_dbm[2 * node], self.bounds_dbm[2 * node + 1]
            node = 2 * node + (turn.random.below(2) if left == right else int(right > left))
        self.members[self.state.grown] = node
        self.state.grown += 1
        level_size = 1 << self.depths[node]
        return int(len(self.statistics.pulls) * (node - level_size + 0.5) / level_size)

    def update(self, turn: Turn, arm: int, reading_dbm: float) -> None:
        self.statistics.add(arm, reading_dbm)
        node = self.members[self.state.grown - 1]
        if self.state.answer >= 0:
            return
        if self.depths[node] == len(self.slack_db) - 1:
            self.state.answer = arm
        while node > 0:
            self.nodes.add(node, reading_dbm)
            self.root_pulls[node] = math.sqrt(self.nodes.pulls[node])
            node //= 2
        bonus_db = self.scale_db * math.sqrt(2 * math.log(turn.step + 1))
        for place in range(self.state.grown - 1, -1, -1):
            node = self.members[place]
            own_dbm = self.nodes.means[node] + bonus_db / self.root_pulls[node]
            children_dbm = max(self.bounds_dbm[2 * node], self.bounds_dbm[2 * node + 1])
            self.bounds_dbm[node] = min(own_dbm + self.slack_db[self.depths[node]], children_dbm)

    def recommend(self) -> int:
        return self.statistics.best()

    def beam_scores(self) -> np.ndarray:
        return self.statistics.means

    def finished(self) -> bool:
        return self.state.answer >= 0
