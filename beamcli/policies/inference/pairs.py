"""The two ends of arms that are beam pairs. Without pairs, the user's end is a single beam."""

import numpy as np

from beamcli.policies.contract import Problem
from beamcli.radio.codebook import Codebook


def end_codebooks(problem: Problem) -> list[Codebook]:
    """The station's codebook and then the user's, as far as they are known."""
    return [codebook for codebook in (problem.codebook, problem.user_codebook) if codebook]


def end_separations(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Distances in beam widths among the station's beams, and among the user's."""
    separation, beams = problem.separation, problem.user_beams
    return separation[::beams, ::beams], separation[:beams, :beams]
