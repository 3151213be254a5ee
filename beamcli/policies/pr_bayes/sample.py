"""A stratified sample of the hypotheses, so that means over them need not visit the whole table.

The hypotheses are sorted by their best beam and cut into strata of equal size. Each stratum draws
one member by weighted reservoir sampling (Chao 1982, "A general purpose unequal probability
sampling plan"), and that member carries the whole weight of the stratum. An unlikely direction
thus keeps its small weight, where a simple random sample would miss it.
"""

from typing import NamedTuple

import numpy as np

from beamcli.kernels.state import Scalars, aligned, constant, scalars
from beamcli.kernels.vector import total
from beamcli.policies.pr_bayes.residual import ResidualProcess

# This floor on the fit keeps its eighth power a normal float32, as subnormal numbers are slow.
_LEAST_FIT = np.float32(1e-3)
_ZERO, _NOBODY = np.float32(0), -1


def stratified_order(best_beams: np.ndarray, strata: int) -> np.ndarray:
    """Return indices that reorder the hypotheses so that number j lies in stratum j % strata.

    Each stratum holds hypotheses with similar best beams. Some are repeated to fill the strata.
    """
    given = len(best_beams)
    count = given + -given % strata
    by_best_beam = np.argsort(best_beams, kind="stable")[np.arange(count) * given // count]
    return by_best_beam.reshape(strata, -1).T.ravel()


class StratifiedSample(NamedTuple):
    """The sampled hypotheses, called members, and the RSRP that each expects of every beam.

    least_share: a stratum with a smaller share of the total weight gets no member.
    step_db, depths: the table, (hypotheses, beams), as G = -step_db * depth.
    uniforms: one random number for each index within a stratum. They are drawn once, so that a
        stratum keeps its member while the weights change little.
    members, strata, weights: the first `state.count` entries are the hypotheses that were drawn,
        their strata, and their weights, which sum to 1.
    expected_dbm: (strata, beams), G + level + residual. A row was last computed for the hypothesis
        in `row_members`, at the level in `row_levels_dbm`.
    """

    least_share: float
    step_db: float
    depths: np.ndarray
    uniforms: np.ndarray
    members: np.ndarray
    strata: np.ndarray
    weights: np.ndarray
    expected_dbm: np.ndarray
    row_members: np.ndarray
    row_levels_dbm: np.ndarray
    state: Scalars

    @staticmethod
    def new(
        depths: np.ndarray,
        step_db: float,
        strata: int,
        least_share: float,
        random: np.random.Generator,
    ) -> "StratifiedSample":
        return StratifiedSample(
            least_share=min(least_share, 0.5 / strata),
            step_db=step_db,
            depths=constant(depths, np.uint8),
            uniforms=constant(random.random(len(depths) // strata)),
            members=aligned(np.zeros(strata), np.int32),
            strata=aligned(np.zeros(strata), np.uint32),
            weights=aligned(np.zeros(strata)),
            expected_dbm=aligned(np.zeros((strata, depths.shape[1]))),
            row_members=np.full(strata, _NOBODY, np.int32),
            row_levels_dbm=aligned(np.zeros(strata)),
            state=scalars(count=0),
        )

    def draw(
        self, priors: np.ndarray, deviances: np.ndarray, least: np.float32, scale: np.float32
    ) -> None:
        """Draw the members, with the weights prior * (1 + (deviance - least) / scale)^-8."""
        members, weights, shift = self.members, self.weights, scale - least
        weights.fill(_ZERO)
        members.fill(0)
        for place in range(len(self.uniforms)):
            first, uniform = place * len(weights), self.uniforms[place]
            row_deviances, row_priors = deviances[first:], priors[first:]
            for stratum in range(len(weights)):
                weight = scale / (shift + row_deviances[stratum]) + _LEAST_FIT
                weight *= weight
                weight *= weight
                weight = weight * weight * row_priors[stratum]
                weights[stratum] += weight
                takes_over = weight > uniform * weights[stratum]
                # `first` only grows, and a maximum is far faster than a conditional store.
                members[stratum] = max(members[stratum], np.int32(first if takes_over else 0))

        least_weight, count = np.float32(self.least_share) * total(weights), 0
        for stratum in range(len(weights)):
            member, weight = members[stratum] + stratum, weights[stratum]
            members[count], self.strata[count], weights[count] = member, stratum, weight
            count += weight >= least_weight
        factor = np.float32(1) / total(weights[:count])
        for place in range(len(weights)):
            weights[place] *= factor
        self.state.count = count

    def mean_of(self, values: np.ndarray) -> float:
        """The sample's weighted mean of `values`, which has a number for each hypothesis."""
        mean = 0.0
        for place in range(self.state.count):
            mean += self.weights[place] * values[self.members[place]]
        return mean

    def expected_by(self, place: int) -> np.ndarray:
        """Return the RSRP in dBm that the hypothesis `members[place]` expects of each beam."""
        return self.expected_dbm[self.strata[place]]

    def update_expectations(
        self, residual: ResidualProcess, levels_dbm: np.ndarray, means_dbm: np.ndarray
    ) -> None:
        """Bring each member's expected RSRP up to date, and fill `means_dbm` with their mean.

        If a member was in the last sample and at most one reading has come since, its row takes
        one Kalman step. Any other row is computed in full.
        """
        last, gains, slopes = residual.state, residual.kalman_gains, residual.slopes
        means_dbm.fill(_ZERO)
        for place in range(self.state.count):
            member, stratum, weight = self.members[place], self.strata[place], self.weights[place]
            row_dbm, level_dbm = self.expected_dbm[stratum], levels_dbm[member]
            rise_db = level_dbm - self.row_levels_dbm[stratum]
            error_db = last.reading_dbm - row_dbm[last.beam] if last.changes else _ZERO
            if last.changes > 1 or self.row_members[stratum] != member:
                residual.expect(row_dbm, level_dbm, np.float32(self.step_db), self.depths[member])
                rise_db = error_db = _ZERO
            for beam in range(len(row_dbm)):
                value_dbm = row_dbm[beam] + error_db * gains[beam] + rise_db * slopes[beam]
                row_dbm[beam] = value_dbm
                means_dbm[beam] += weight * value_dbm
            self.row_levels_dbm[stratum] = level_dbm
        self.row_members.fill(_NOBODY)
        for place in range(self.state.count):
            self.row_members[self.strata[place]] = self.members[place]
        last.changes = 0
