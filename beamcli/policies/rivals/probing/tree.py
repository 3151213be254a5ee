"""A hierarchical codebook: data beams at the leaves, and a wide beam over each group of them."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Interval

from beamcli.kernels.state import constant
from beamcli.policies.inference.wide_beams import covering_beams, places_in_widths
from beamcli.radio.codebook import Codebook

Overlap = Annotated[
    float, Interval(gt=0, le=100), "Widths by which a wide beam outspans its beams."
]


class Tree(NamedTuple):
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
    def new(codebook: Codebook, branches: Sequence[int], overlap: float) -> "Tree":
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
        return Tree._make([*numbers, constant(weights, complex)])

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
