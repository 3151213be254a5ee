"""Hierarchical posterior matching (hiePM): Chiu, Ronquillo and Javidi 2019, read for powers.

The posterior over one path's direction j and power S is the product of Rician likelihoods,

    p(j, S | readings) ~ product over t of Rice(reading_t; S G[j, arm_t], thermal + diffuse S).

The next probe is the node of a binary tree of beams whose share of it is nearest one half.
"""

from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Interval

from beamcli.kernels.random import Stream
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import argmax, fast_exp, largest, total
from beamcli.policies.contract import Needs, Problem, Turn, declare
from beamcli.policies.inference.gain_table import GainTable
from beamcli.policies.inference.observation import (
    ObservationModel,
    or_lost,
    rician_log_likelihood,
    rician_log_undetected,
)
from beamcli.policies.rivals.probing.hierarchies import HierarchicalCodebook, Overlap
from beamcli.radio.designs import quantised_weights

# The path's power in its best beam, over the first reading.
_LEVELS = 10 ** (np.arange(-5, 61, 2.0) / 10)
_RANGE_DB = 90.0


@declare(
    "Chiu, Ronquillo and Javidi 2019; our reading for powers",
    Needs.CODEBOOK | Needs.PROBING | Needs.OWN_BEAMS,
)
class HiePm(NamedTuple):
    """Keep a posterior over one path, and probe the node of a binary tree that holds about half.

    gains: (arms, directions), linear, and 1 at a data beam's highest peak.
    serves: (directions,), the best data beam of each.
    log_posterior: (levels * directions,), the log posterior.
    chances: (beams,), its sum over the levels and over each beam's directions.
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
    state: Scalars

    @staticmethod
    def build(
        problem: Problem,
        overlap: Overlap = 0.5,
        diffuse_db: Annotated[
            float, Interval(ge=-60, le=0), "Power of the other paths, over that of the first."
        ] = -30.0,
        misfit_db: Annotated[
            float, Interval(ge=0, le=100), "Deviation of a reading from the model."
        ] = 0.5,
    ) -> "HiePm":
        codebook = problem.codebook
        assert codebook is not None
        tree = HierarchicalCodebook.new(codebook, [2], overlap)
        loaded = quantised_weights(tree.weights, problem.phase_bits)
        table = GainTable.of(codebook, codebook.direction_grid(0.5), loaded)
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
            scalars(unit_dbm=0.0),
        )

    def probing_beams(self) -> np.ndarray:
        return self.tree.weights

    def reset(self, random: Stream) -> None:
        self.log_posterior[:] = 0
        self.marginalise()

    def mass(self, node: int) -> float:
        mass = 0.0
        for beam in self.tree.beams_under(node):
            mass += self.chances[beam]
        return mass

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
            self.state.unit_dbm = reading_dbm
        measured_db = min(max(reading_dbm - self.state.unit_dbm, -_RANGE_DB), _RANGE_DB)
        measured_power, gains = np.float32(10 ** (measured_db / 10)), self.gains[arm]
        thermal = self.thermal_mw / 10 ** (self.state.unit_dbm / 10)
        for level in range(len(_LEVELS)):
            peak, log_posterior = (
                np.float32(_LEVELS[level]),
                self.log_posterior[level * len(gains) :],
            )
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
