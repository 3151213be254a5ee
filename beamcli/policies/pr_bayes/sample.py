"""A small weighted sample of the hypotheses, which stands for them all in every sum over beams."""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import total
from beamcli.policies.pr_bayes.bank import HypothesisBank

GROUPS = 256
# A pass over the beams serves this many rows, which saves most loads and stores.
ABREAST = 4

# Its eighth power is still a normal float32; smaller ones are slow.
_LEAST_FIT = np.float32(1e-3)


def grouped(best_beams: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """An order of the hypotheses in which those 256 apart have about the same best beam.

    Some are repeated if that is needed to fill the groups evenly.
    """
    given = len(best_beams)
    count = given + -given % GROUPS
    by_best_beam = np.argsort(best_beams, kind="stable")[np.arange(count) * given // count]
    return random.permuted(by_best_beam.reshape(GROUPS, -1), axis=1).T.ravel()


class StratifiedSample(NamedTuple):
    """Each group of hypotheses draws one delegate by weight, who carries the weight of them all.

    So an unlikely direction keeps its small weight, where a plain sample would miss it.
    Hypothesis j is in group j % GROUPS.

    least_weight: a group with a smaller share of the weight gets no delegate.
    lots: a uniform number for each place in a group. They are fixed, so delegates seldom change.
    hypotheses, groups, weights: the first `state.count` are the delegates. Their weights sum to 1,
        and the others' are 0.
    tops_dbm: room for a level per delegate.
    """

    least_weight: float
    uniforms: np.ndarray
    group_weights: np.ndarray
    group_offsets: np.ndarray
    hypotheses: np.ndarray
    groups: np.ndarray
    weights: np.ndarray
    tops_dbm: np.ndarray
    state: Scalars

    @staticmethod
    def new(count: int, least_weight: float, random: np.random.Generator) -> "StratifiedSample":
        return StratifiedSample(
            least_weight=least_weight,
            uniforms=constant(random.random(count // GROUPS)),
            group_weights=aligned(np.zeros(GROUPS)),
            group_offsets=aligned(np.zeros(GROUPS), np.int32),
            hypotheses=aligned(np.zeros(GROUPS + ABREAST), np.int32),
            groups=aligned(np.zeros(GROUPS + ABREAST), np.int32),
            weights=aligned(np.zeros(GROUPS + ABREAST)),
            tops_dbm=aligned(np.zeros(GROUPS + ABREAST)),
            state=scalars(count=0),
        )

    def draw(self, bank: HypothesisBank) -> None:
        """In each group, a member takes over with probability its weight / the total so far."""
        totals, offsets, tolerance = self.group_weights, self.group_offsets, bank.tolerance()
        shift = tolerance - bank.state.least
        totals.fill(0)
        offsets.fill(0)
        for place in range(len(self.uniforms)):
            offset, lot = place * GROUPS, self.uniforms[place]
            deviances, priors = bank.deviances[offset:], bank.priors[offset:]
            for group in range(len(totals)):
                weight = tolerance / (shift + deviances[group]) + _LEAST_FIT
                for _ in range(3):
                    weight *= weight
                weight *= priors[group]
                totals[group] += weight
                takes_over = weight > lot * totals[group]
                # Offsets only grow, and a maximum is far faster than a conditional store.
                offsets[group] = max(offsets[group], np.int32(offset if takes_over else 0))

        least, count = np.float32(self.least_weight) * total(totals), 0
        for group in range(len(totals)):
            self.hypotheses[count], self.groups[count] = group + offsets[group], group
            self.weights[count] = totals[group]
            count += totals[group] >= least
        scale = np.float32(1) / total(self.weights[:count])
        for place in range(len(self.weights)):
            self.weights[place] *= scale if place < count else np.float32(0)
        self.state.count = count

    def mean_of(self, values: np.ndarray) -> float:
        """The weighted mean of a value per hypothesis."""
        mean = 0.0
        for place in range(self.state.count):
            mean += self.weights[place] * values[self.hypotheses[place]]
        return mean
