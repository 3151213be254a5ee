"""The Gaussian kernel over beams: how alike two arms' rewards are thought to be."""

import numpy as np

from beamcli.policies.contract import Problem
from beamcli.policies.inference.gain_table import end_codebooks


def gaussian_kernel(separation: np.ndarray, length: float) -> np.ndarray:
    """exp(-d^2 / (2 length^2)), with the distances d and the length in beam widths."""
    return np.exp(-((separation / length) ** 2) / 2)


def end_separations(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Distances in beam widths among the station's beams, and among the user's.

    Unless the arms are beam pairs, the user has a single beam.
    """
    separation, beams = problem.separation, problem.user_beams
    return separation[::beams, ::beams], separation[:beams, :beams]


def end_features(problem: Problem, length: float) -> list[np.ndarray]:
    """For each end, orthogonal rows F (modes, beams) such that F^T F is its correlations.

    Those of pairs are the Kronecker product. Distances that wrap around, or that vary in unit, can
    give negative eigenvalues, which are left out.
    """
    features = []
    for separation in end_separations(problem):
        strengths, shapes = np.linalg.eigh(gaussian_kernel(separation, length))
        kept = strengths > 1e-9
        features.append((shapes[:, kept] * np.sqrt(strengths[kept])).T)
    return features


def aperture_doublings(problem: Problem) -> float:
    """Of both ends together, past 16 elements half a wavelength apart, whose beams are 1/8 wide."""
    ends = end_codebooks(problem)
    elements = np.prod([2 / np.median(end.widths, axis=0) for end in ends])
    return float(np.log2(elements / 16)) if problem.codebook else 0.0


def length_factor(problem: Problem) -> float:
    """A larger aperture has more arms to search, so each reading must speak for more of them."""
    return 1.2 ** max(aperture_doublings(problem), 0)
