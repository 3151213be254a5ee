"""A Gaussian process over all beams' rewards, which fades back to its prior as time passes.

It knows nothing of paths, so it can hold several peaks at once. The prior covariance of beams d
widths apart is deviation^2 exp(-d^2 / (2 length^2)) + level^2.
"""

import numpy as np

from beamcli.kernels.compiler import kernel
from beamcli.kernels.vector import largest
from beamcli.policies.pr_track.process import GaussianProcess

DEVIATION_DB = 5.3
LEVEL_DEVIATION_DB = 6.0
LENGTH_WIDTHS = 1.0
# A beam long unread is expected this far under the best.
DEPTH_DB = 6.0
# Features weaker than this share of the mean variance are dropped.
_WEAKEST_FEATURE = 0.05


def new_beam_map(separation: np.ndarray, noise_variance: float) -> GaussianProcess:
    """`separation` is in beam widths, (beams, beams)."""
    strengths, shapes = np.linalg.eigh(np.exp(-((separation / LENGTH_WIDTHS) ** 2) / 2))
    kept = strengths > _WEAKEST_FEATURE
    bumps = DEVIATION_DB * (shapes[:, kept] * np.sqrt(strengths[kept])).T
    features = np.vstack([np.full(len(separation), LEVEL_DEVIATION_DB), bumps])
    return GaussianProcess.new(features, noise_variance, np.float32)


@kernel
def fade(beam_map: GaussianProcess, share: np.float32) -> None:
    """Move the covariance `share` of the way to the prior, and the means to DEPTH_DB down."""
    entries = beam_map.covariance.ravel()
    means_db, variances = beam_map.means_db, beam_map.variances
    for entry in range(len(entries)):
        entries[entry] *= np.float32(1) - share
    for weight in range(len(beam_map.covariance)):
        beam_map.covariance[weight, weight] += share
    usual_db = largest(means_db) - np.float32(DEPTH_DB)
    for beam in range(len(means_db)):
        means_db[beam] += share * (usual_db - means_db[beam])
        variances[beam] += share * (beam_map.prior_variances[beam] - variances[beam])
