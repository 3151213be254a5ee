"""A small weighted sample of the hypotheses, which stands for them all in every sum over beams."""

from typing import Any, NamedTuple

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import total
from beamcli.policies.pr_bayes.candidates import Candidates

GROUPS = 256

_LEAST_GROUP_WEIGHT = np.float32(4e-4)
# Its eighth power is still a normal float32; smaller ones are slow.
_LEAST_FIT = np.float32(1e-3)
# A pass over the beams serves this many delegates, which saves most loads and stores.
_ABREAST = 4


def grouped(best_beams: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """An order of the hypotheses in which those 256 apart have about the same best beam.

    Some are repeated if that is needed to fill the groups evenly.
    """
    given = len(best_beams)
    count = given + -given % GROUPS
    by_best_beam = np.argsort(best_beams, kind="stable")[np.arange(count) * given // count]
    return random.permuted(by_best_beam.reshape(GROUPS, -1), axis=1).T.ravel()


class Delegates(NamedTuple):
    """Each group of hypotheses draws one delegate by weight, who carries the weight of them all.

    So an unlikely direction keeps its small weight, where a plain sample would miss it.

    depths: (hypotheses, beams), uint8. Hypothesis j is in group j % GROUPS.
    lots: a uniform number for each place in a group. They are fixed, so delegates seldom change.
    hypotheses, weights: the first `now.count` are the delegates. Their weights sum to 1.
    tops: room for a number per delegate.
    """

    depths: np.ndarray
    lots: np.ndarray
    group_weights: np.ndarray
    group_offsets: np.ndarray
    hypotheses: np.ndarray
    weights: np.ndarray
    tops: np.ndarray
    now: Scalars

    @staticmethod
    def new(depths: np.ndarray, random: np.random.Generator) -> "Delegates":
        return Delegates(
            depths=constant(depths, np.uint8),
            lots=constant(random.random(len(depths) // GROUPS)),
            group_weights=aligned(np.zeros(GROUPS)),
            group_offsets=aligned(np.zeros(GROUPS), np.int32),
            hypotheses=aligned(np.zeros(GROUPS + _ABREAST), np.int32),
            weights=aligned(np.zeros(GROUPS + _ABREAST)),
            tops=aligned(np.zeros(GROUPS + _ABREAST)),
            now=scalars(count=0),
        )

    def draw(self, candidates: Candidates) -> None:
        """In each group, a member takes over with probability its weight / the total so far."""
        totals, offsets, tolerance = self.group_weights, self.group_offsets, candidates.tolerance()
        shift = tolerance - candidates.now.least
        totals.fill(0)
        offsets.fill(0)
        for place in range(len(self.lots)):
            offset, lot = place * GROUPS, self.lots[place]
            misfits, priors = candidates.misfits[offset:], candidates.priors[offset:]
            for group in range(len(totals)):
                weight = tolerance / (shift + misfits[group]) + _LEAST_FIT
                for _ in range(3):
                    weight *= weight
                weight *= priors[group]
                totals[group] += weight
                takes_over = weight > lot * totals[group]
                # Offsets only grow, and a maximum is far faster than a conditional store.
                offsets[group] = max(offsets[group], np.int32(offset if takes_over else 0))

        least, count = _LEAST_GROUP_WEIGHT * total(totals), 0
        for group in range(len(totals)):
            self.hypotheses[count], self.weights[count] = group + offsets[group], totals[group]
            count += totals[group] >= least
        scale = np.float32(1) / total(self.weights[:count])
        for place in range(len(self.weights)):
            self.weights[place] *= scale if place < count else np.float32(0)
        self.now.count = count

    def mean_of(self, values: np.ndarray) -> float:
        """The weighted mean of a value per hypothesis."""
        mean = 0.0
        for place in range(self.now.count):
            mean += self.weights[place] * values[self.hypotheses[place]]
        return mean

    def add_mean_depths(self, sums: np.ndarray, factor: np.float32) -> None:
        """sums[a] += factor * the weighted mean of depths[j, a]."""
        for place in range(0, self.now.count, _ABREAST):
            rows, weights = self.rows(place), _four(self.weights, place)
            for beam in range(len(sums)):
                depth = weights[0] * np.float32(rows[0][beam])
                for lane in range(1, _ABREAST):
                    depth += weights[lane] * np.float32(rows[lane][beam])
                sums[beam] += factor * depth

    def add_upsides(self, sums: np.ndarray, bars: np.ndarray, bonus: np.float32) -> None:
        """sums[a] += the weighted mean of u (u + bonus), u = max(top - depth[a] - bars[a], 0)."""
        for place in range(0, self.now.count, _ABREAST):
            rows, weights = self.rows(place), _four(self.weights, place)
            tops = _four(self.tops, place)
            for beam in range(len(sums)):
                score, bar = sums[beam], bars[beam]
                for lane in range(_ABREAST):
                    upside = max(tops[lane] - np.float32(rows[lane][beam]) - bar, np.float32(0))
                    score += weights[lane] * upside * (upside + bonus)
                sums[beam] = score

    def rows(self, place: int) -> tuple[np.ndarray, ...]:
        first, second, third, fourth = _four(self.hypotheses, place)
        return self.depths[first], self.depths[second], self.depths[third], self.depths[fourth]


@kernel
def _four(values: np.ndarray, place: int) -> tuple[Any, ...]:
    return values[place], values[place + 1], values[place + 2], values[place + 3]
