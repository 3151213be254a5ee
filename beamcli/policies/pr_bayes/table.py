"""The table of hypotheses: G[j, a] is the gain in dB of beam a on channel j, 0 at its best beam."""

import math

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.policies.contract import Problem
from beamcli.policies.inference.channel_prior import resampled_sweeps_db, simulated_powers
from beamcli.policies.inference.gain_table import end_codebooks
from beamcli.policies.pr_bayes.constants import Constants

# Limits on the default size of the table, which bound its time and its memory.
_FEWEST_ANTENNAS, _MOST_ANTENNAS, _MOST_VALUES = 16, 64, 2**25
_DEEPEST_DB = 90.0


def hypotheses_db(
    problem: Problem, count: int | None, constants: Constants, random: np.random.Generator
) -> np.ndarray:
    """G, (count, beams). If Set B holds probing beams, those follow the data beams."""
    if count is None:
        antennas = math.prod(end.array.elements for end in end_codebooks(problem))
        antennas = min(max(antennas, _FEWEST_ANTENNAS), _MOST_ANTENNAS)
        count = min(int(constants.hypotheses_per_antenna * antennas), _MOST_VALUES // problem.arms)
    power = _powers(problem, count, constants.training_share, random)
    power /= power[:, : problem.arms].max(axis=1, keepdims=True)

    median_db = 10 * np.log10(np.median(power[:: 1 + count // 256]) + np.finfo(np.float32).tiny)
    nulls_db = min(constants.nulls_under_median_db - median_db, _DEEPEST_DB)
    is_floored = random.random((count, 1)) < constants.floored_share
    floors = 10 ** (-nulls_db * np.where(is_floored, random.random((count, 1)), 1) / 10)
    power += floors
    power /= 1 + floors
    return np.multiply(np.log10(power, out=power), 10, out=power).clip(max=0, out=power)


def _powers(
    problem: Problem, count: int, training_share: float, random: np.random.Generator
) -> np.ndarray:
    """Linear powers: links of the training set if there is one, and simulated channels.

    A training set alone would lack the directions that its own users did not have. If there is no
    codebook to simulate, its links are rolled along the beams to supply those directions.
    """
    ends, probes, sweeps_dbm = end_codebooks(problem), None, problem.prior_dbm
    can_simulate = math.prod(end.beams for end in ends) == problem.arms
    rolled_share = 0.0 if can_simulate else 1 - training_share
    if max(problem.set_b, default=0) >= problem.arms:
        probes, probes_dbm, rolled_share = problem.probing_codebook, problem.prior_probes_dbm, 0.0
        can_simulate = can_simulate and probes is not None
        sweeps_dbm = (
            None if probes_dbm is None else np.hstack([problem.prior.rewards_dbm, probes_dbm])
        )
    if sweeps_dbm is None and not can_simulate:
        raise BeamcliError(
            "pr-bayes does not know the probing beams of this Set B. Prepare the cache with their "
            "--weights or --patterns, or give a prior= that has them."
        )
    power = simulated_powers(ends, count, random, probes) if can_simulate else None
    if sweeps_dbm is None:
        return power
    known = 10 ** (resampled_sweeps_db(sweeps_dbm, count, random, rolled_share) / 10)
    return (
        known
        if power is None
        else np.where(random.random((count, 1)) < training_share, known, power)
    )
