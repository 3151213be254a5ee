"""Hierarchical posterior matching (hiePM): our interpretation of Chiu, Ronquillo and Javidi 2019.

The original takes complex readings, and this version takes powers. With G the table of gains, the
posterior over one path's direction j and power S is a product of Rician likelihoods,

    p(j, S | readings) ~ product over t of Rice(reading_t; S G[j, arm_t], thermal + diffuse S).

The next probe is the node of a binary tree of beams whose chance is nearest one half. A round
of n probes reads n nodes that divide the chance about equally, which is our extension.
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import argmax, fast_exp, largest, total
from beamcli.policies.contract import Can, Needs, Problem, Turn, declare
from beamcli.policies.inference.gain_table import GainTable
from beamcli.policies.inference.observation import (
    ObservationModel,
    or_lost,
    rician_log_likelihood,
    rician_log_undetected,
)
from beamcli.policies.inference.wide_beams import OVERLAP_WIDTHS
from beamcli.policies.rivals.probing.hierarchies import HierarchicalCodebook, Overlap
from beamcli.radio.designs import quantised_weights

# The grid of S: the path's power in its best beam, as a multiple of the first reading.
_LEVELS = 10 ** (np.arange(-5, 61, 2.0) / 10)
_RANGE_DB = 90.0


@declare(
    "Chiu, Ronquillo and Javidi 2019; our interpretation for powers",
    Needs.CODEBOOK | Needs.PROBING | Needs.OWN_BEAMS,
    abilities=Can.PLAN_ROUNDS | Can.TAKE_SET_B,
)
class HiePm(NamedTuple):
    """Keep a posterior over one path, and probe the wide beam that holds about half of it.

    gains: (arms, directions), linear, and 1 at a data beam's highest peak.
    serves: (directions,), the best data beam in each direction.
    log_posterior: (levels * directions,), up to a constant.
    sums: (directions,), the posterior summed over the levels.
    chances: (beams,), each data beam's chance of being the best.
    shares: (nodes,), the chance of each node that may join the round, and otherwise -1.
    """

    tree: HierarchicalCodebook
    gains: np.ndarray
    serves: np.ndarray
    thermal_mw: float
    diffuse: float
    relative: np.float32
    log_posterior: np.ndarray
    sums: np.ndarray
    chances: np.ndarray
    shares: np.ndarray
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        overlap: Overlap = OVERLAP_WIDTHS,
        diffuse_db: Annotated[
            float, Interval(ge=-60, le=0), "The assumed power of the other paths over the main one."
        ] = -30.0,
        misfit_db: Annotated[
            float, Interval(ge=0, le=100), "The standard deviation of a reading from the model."
        ] = 0.5,
    ) -> "HiePm":
        codebook = problem.codebook
        assert codebook is not None
        tree = HierarchicalCodebook.new(problem, [2], overlap)
        loaded = quantised_weights(tree.weights, problem.phase_bits)
        set_b = [problem.probing_codebook] if problem.probing_codebook else []
        table = GainTable.of(codebook, codebook.direction_grid(0.5), *set_b, loaded)
        model, directions = ObservationModel.of(problem, misfit_db), len(table.directions)
        return HiePm(
            tree,
            constant(table.gains.T),
            constant(table.best_beams, np.int64),
            model.thermal_mw,
            10 ** (diffuse_db / 10),
            model.relative,
            aligned(np.zeros(len(_LEVELS) * directions)),
            aligned(np.zeros(directions)),
            aligned(np.zeros(problem.arms)),
            aligned(np.zeros(len(tree.arms))),
            scalars(unit_dbm=0.0),
        )

    def probing_beams(self) -> np.ndarray:
        return self.tree.weights

    def reset(self, random: Stream) -> None:
        self.log_posterior[:] = 0
        self.marginalise()

    def mass(self, node: int) -> float:
        """The chance that the best data beam lies under a node."""
        mass = 0.0
        for beam in self.tree.beams_under(node):
            mass += self.chances[beam]
        return mass

    def choose(self, turn: Turn) -> int:
        if turn.burst == 1:
            return self.arm_nearest_half()
        if turn.slot == 0 or largest(self.shares) < 0:
            self.divide(turn.burst - turn.slot)
        node = argmax(self.shares)
        self.shares[node] = -1
        return self.tree.arms[node]

    def divide(self, count: int) -> None:
        """Fill `shares` with up to `count` nodes, by splitting the likeliest wide node in turn.

        Once there are `count` nodes, a split pushes out the least likely one. The splitting ends
        when that node holds at least half the chance of the node that would be split.
        """
        tree, shares, nodes = self.tree, self.shares, 1
        shares.fill(-1)
        shares[0] = 1
        while True:
            likeliest, least = -1, argmax(shares)
            for node in range(len(shares)):
                if shares[node] < 0:
                    continue
                if not tree.is_leaf(node) and (likeliest < 0 or shares[node] > shares[likeliest]):
                    likeliest = node
                if shares[node] < shares[least]:
                    least = node
            if likeliest < 0 or (nodes == count and shares[likeliest] <= 2 * shares[least]):
                return
            if nodes == count:
                shares[least] = -1
            nodes, shares[likeliest] = min(nodes + 1, count), -1
            for child in range(tree.children[likeliest, 0], tree.children[likeliest, 1]):
                shares[child] = self.mass(child)

    def arm_nearest_half(self) -> int:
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
            self.state.unit_dbm = reading_dbm
        measured_db = min(max(reading_dbm - self.state.unit_dbm, -_RANGE_DB), _RANGE_DB)
        measured_power, gains = np.float32(10 ** (measured_db / 10)), self.gains[arm]
        thermal = self.thermal_mw / 10 ** (self.state.unit_dbm / 10)
        for level in range(len(_LEVELS)):
            peak = np.float32(_LEVELS[level])
            log_posterior = self.log_posterior[level * len(gains) :]
            noise = np.float32(thermal + self.diffuse * peak)
            if turn.detected:
                for direction in range(len(gains)):
                    log_posterior[direction] += rician_log_likelihood(
                        measured_power, peak * gains[direction], noise, self.relative
                    )
            else:
                for direction in range(len(gains)):
                    log_chance = rician_log_undetected(
                        measured_power, peak * gains[direction], noise, self.relative
                    )
                    log_posterior[direction] += or_lost(log_chance)
        if turn.slot == turn.burst - 1:
            self.marginalise()

    def marginalise(self) -> None:
        sums, top = self.sums, largest(self.log_posterior)
        sums[:] = 0
        for level in range(len(_LEVELS)):
            log_posterior = self.log_posterior[level * len(sums) :]
            for direction in range(len(sums)):
                sums[direction] += fast_exp(log_posterior[direction] - top)
        self.chances[:] = 0
        whole = total(sums)
        for direction in range(len(sums)):
            self.chances[self.serves[direction]] += sums[direction] / whole

    def recommend(self) -> int:
        return argmax(self.chances)

    def beam_scores(self) -> np.ndarray:
        return self.chances

    def belief(self) -> np.ndarray:
        return self.chances.astype(float)
