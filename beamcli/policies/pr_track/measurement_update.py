"""How a path of some weight and Gaussian level accounts for a reading.

A weight w, with a level of mean m and variance v, is given back as the moments w, w m and
w (m^2 + v), because a mixture of Gaussians is then merged into one by adding.
"""

import math

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.vector import fast_exp
from beamcli.policies.inference.undetected import under_bound
from beamcli.policies.pr_track.likelihood import Likelihood

# A beam off the main lobe may see another, weaker path: a flat density, per dB under the level.
OTHER_PATH_DENSITY = 0.0016
OTHER_PATH_EDGE_DB = 7.0
MAIN_LOBE_DB = -5.0
# Likelihoods stop at exp(-25), which keeps every weight a normal float32.
LEAST_EXPONENT = -25.0

Moments = tuple[np.float32, np.float32, np.float32]


@kernel
def kalman_moments(
    weight: np.float32,
    mean_db: np.float32,
    variance: np.float32,
    offset_dbm: np.float32,
    evidence: Likelihood,
    stepped: bool,
) -> Moments:
    """The posterior if the beam pays level + `offset_dbm`, times the reading's likelihood."""
    precision = np.float32(1) / (variance + evidence.variance)
    surprise_db = evidence.value_dbm - offset_dbm - mean_db
    exponent = np.float32(-0.5) * precision * surprise_db * surprise_db
    peak = np.sqrt(precision * np.float32(0.5 / math.pi))
    bumped = weight * peak * fast_exp(max(exponent, np.float32(LEAST_EXPONENT)))
    gain = variance * precision
    after_db, after_variance = mean_db + gain * surprise_db, gain * evidence.variance
    if not stepped:
        return moments(bumped, after_db, after_variance)
    excess_db = mean_db + offset_dbm - evidence.edge_dbm
    chance, pull, bend = under_bound(excess_db, variance + evidence.edge_variance)
    weight *= evidence.step * chance
    under = moments(weight, mean_db - variance * pull, variance - variance * variance * bend)
    at = moments(evidence.bump * bumped, after_db, after_variance)
    return at[0] + under[0], at[1] + under[1], at[2] + under[2]


@kernel
def unrelated_likelihood(
    gain_db: np.float32, level_dbm: np.float32, evidence: Likelihood
) -> np.float32:
    """Of a lost report, or of another path. That fades out across the level, as noise blurs it."""
    ramp = np.float32(0.5) + (level_dbm - evidence.value_dbm) * np.float32(1 / OTHER_PATH_EDGE_DB)
    density = np.float32(OTHER_PATH_DENSITY) * min(max(ramp, np.float32(0)), np.float32(1))
    off_lobe = gain_db < np.float32(MAIN_LOBE_DB)
    return evidence.lost + (evidence.bump * density if off_lobe else np.float32(0))


@kernel
def moments(weight: np.float32, mean_db: np.float32, variance: np.float32) -> Moments:
    return weight, weight * mean_db, weight * (mean_db * mean_db + variance)
