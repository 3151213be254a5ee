"""The Gaussian kernel over beams: how strongly the RSRP of two beams is taken to correlate."""

import numpy as np

from beamcli.policies.contract import Problem
from beamcli.policies.inference.gain_table import end_codebooks


def gaussian_kernel(separation: np.ndarray, length: float) -> np.ndarray:
    """exp(-d^2 / (2 length^2)), with the distances d and the length in beam widths."""
    return np.exp(-((separation / length) ** 2) / 2)


def end_separations(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Distances in beam widths among the station's beams, and among the user's.

    Without beam pairs the user has a single beam, so the second matrix is [[0]].
    """
    separation, beams = problem.separation, problem.user_beams
    return separation[::beams, ::beams], separation[:beams, :beams]


def end_features(problem: Problem, length: float) -> list[np.ndarray]:
    """Return a matrix F (modes, beams) for the station and one for the user, with F^T F = kernel.

    The kernel is `gaussian_kernel` of the distances among that end's beams. The rows of F are its
    scaled eigenvectors, the modes.

    The kernel of beam pairs is the Kronecker product of the two. Distances that wrap around, or
    beams of unequal widths, can give negative eigenvalues. Those modes are left out.
    """
    features = []
    for separation in end_separations(problem):
        strengths, shapes = np.linalg.eigh(gaussian_kernel(separation, length))
        kept = strengths > 1e-9
        features.append((shapes[:, kept] * np.sqrt(strengths[kept])).T)
    return features


def aperture_doublings(problem: Problem) -> float:
    """Return log2(N / 16), where N antennas at half a wavelength give beams of this width.

    For beam pairs, N is the product of both ends' numbers. Without a codebook the result is 0.
    """
    ends = end_codebooks(problem)
    elements = np.prod([2 / np.median(end.widths, axis=0) for end in ends])
    return float(np.log2(elements / 16)) if problem.codebook else 0.0


def length_factor(problem: Problem) -> float:
    """A factor on the correlation length: 1.2 for each doubling of the aperture past 16 elements.

    A larger aperture has more directions to search, so each reading must inform more of them.
    """
    return 1.2 ** max(aperture_doublings(problem), 0)
