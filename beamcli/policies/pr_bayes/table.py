"""The table of hypotheses: G[j, a] is the gain in dB of beam a on channel j, 0 at its best beam."""

import math

import numpy as np

from beamcli.policies.contract import Problem
from beamcli.policies.inference.channel_prior import resampled_sweeps_db, simulated_powers
from beamcli.policies.inference.gain_table import end_codebooks
from beamcli.policies.inference.hypotheses import known_beams
from beamcli.policies.pr_bayes.constants import Constants

# Limits on the default size of the table, which bound its time and its memory.
_FEWEST_ANTENNAS, _MOST_ANTENNAS, _MOST_VALUES = 16, 64, 2**25
_DEEPEST_DB = 90.0
_STRETCHES, _MOST_COMPARED = 5, 2048


def hypotheses_db(
    problem: Problem, count: int | None, constants: Constants, random: np.random.Generator
) -> np.ndarray:
    """Return the gains G, (count, beams). Set B's probing beams follow the data beams."""
    if count is None:
        antennas = math.prod(end.array.elements for end in end_codebooks(problem))
        antennas = min(max(antennas, _FEWEST_ANTENNAS), _MOST_ANTENNAS)
        # A long episode gains more from finding a rare channel, and takes few decisions per step.
        growth = 1 + min(problem.horizon / constants.longest_plan_steps, 1) / 2
        count = int(constants.hypotheses_per_antenna * antennas * growth)
        count = min(count, _MOST_VALUES // problem.arms)
    power = _powers(problem, count, constants.most_training_share, random)
    power /= power[:, : problem.arms].max(axis=1, keepdims=True)

    median_db = 10 * np.log10(np.median(power[:: 1 + count // 256]) + np.finfo(np.float32).tiny)
    nulls_db = min(constants.nulls_under_median_db - median_db, _DEEPEST_DB)
    is_floored = random.random((count, 1)) < constants.floored_share
    floors = 10 ** (-nulls_db * np.where(is_floored, random.random((count, 1)), 1) / 10)
    power += floors
    power /= 1 + floors
    return np.multiply(np.log10(power, out=power), 10, out=power).clip(max=0, out=power)


def _powers(
    problem: Problem, count: int, most_share: float, random: np.random.Generator
) -> np.ndarray:
    """Return the linear powers (count, beams) of simulated channels and of training links.

    At most `most_share` of the rows are links of the training set, which alone would lack the
    directions that its own users did not have. If there is no codebook to simulate, some links are
    shifted circularly along the beams to supply those directions.
    """
    ends, (sweeps_dbm, probes) = end_codebooks(problem), known_beams(problem)
    beams = math.prod(end.beams for end in ends) + (probes.beams if probes else 0)
    if sweeps_dbm is not None and sweeps_dbm.shape[1] != beams:
        # Probing beams lie in no order, so sweeps that hold some cannot be rolled.
        rolled_share = 1 - most_share if sweeps_dbm.shape[1] == problem.arms else 0.0
        return 10 ** (resampled_sweeps_db(sweeps_dbm, count, random, rolled_share) / 10)
    power = simulated_powers(ends, count, random, probes)
    if sweeps_dbm is not None and (links := int(most_share * advantage(sweeps_dbm, power) * count)):
        power[:links] = 10 ** (resampled_sweeps_db(sweeps_dbm, links, random, 0.0) / 10)
    return power


def advantage(sweeps_dbm: np.ndarray, simulated_power: np.ndarray) -> float:
    """How much better a training set predicts new links than simulated channels do, from 0 to 1.

    This is cross-validation. The links are cut into five blocks of consecutive rows, because
    consecutive rows are neighbours. Each link is correlated, by its beams' amplitudes, with the
    links of the other blocks and with as many simulated channels. If a share v of the links have
    their best match in the training set, the result is max(2 v - 1, 0).
    """
    sweeps_dbm = sweeps_dbm[:: 1 + len(sweeps_dbm) // min(len(simulated_power), _MOST_COMPARED)]
    stretches = np.arange(len(sweeps_dbm)) * _STRETCHES // len(sweeps_dbm)
    links = 10 ** ((sweeps_dbm - sweeps_dbm.max(axis=1, keepdims=True)) / 20)
    channels = np.sqrt(simulated_power[: np.count_nonzero(stretches) or 1])
    links, channels = (rows / np.linalg.norm(rows, axis=1)[:, None] for rows in (links, channels))
    matches = np.where(stretches[:, None] != stretches, links @ links.T, 0).max(axis=1)
    return max(2 * np.mean(matches > (links @ channels.T).max(axis=1)) - 1, 0.0)
