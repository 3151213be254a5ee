"""The steps that a channel may take in a Metropolis move, drawn once for all episodes."""

import numpy as np

from beamcli.policies.pr_probe.channel_prior import DIFFUSE, FIT, PATHS, PEAK
from beamcli.policies.pr_probe.repertoire import Repertoire

# A path is nudged, leaps any distance at about its power, or is born anew; or all powers change.
_NUDGE, _LEAP, _BIRTH, _RESCALE = range(4)
_KIND_SHARES = (0.15, 0.52, 0.25, 0.08)
_PATH_SHARES = (0.84, 0.13, 0.03)
_SMALLEST, _LARGEST = 0.5, 3.0
_LEAP_DEVIATION_DB = 3.0
_BIRTH_DEVIATION_DB = 15.0


def proposal_steps(repertoire: Repertoire, count: int, random: np.random.Generator) -> np.ndarray:
    """(FIT + 1, count), for an even count. They are symmetric: each one's reverse is there.

    A direction's row is added, around the grid. A power's or share's row is a factor. Row FIT is
    the loss of log posterior up to which a move is accepted.
    """
    half, directions, columns = count // 2, len(repertoire.gains), repertoire.columns
    kinds = random.choice(len(_KIND_SHARES), half, p=_KIND_SHARES)
    nudge, leap, birth, rescale = (kinds == kind for kind in (_NUDGE, _LEAP, _BIRTH, _RESCALE))
    # A birth often reorders the paths, so it must favour none of them.
    paths = np.where(birth, random.choice(PATHS, half), random.choice(PATHS, half, p=_PATH_SHARES))
    moved = np.arange(PATHS)[:, None] == paths
    sizes = np.exp(random.uniform(np.log(_SMALLEST), np.log(_LARGEST), half))

    leaps = max(columns / repertoire.per_width, 1) ** random.random(half)
    deviations = repertoire.per_width * (nudge * sizes / 2 + leap * leaps)
    across, up = np.rint(deviations * random.normal(size=(2, half)))
    steps = np.zeros((FIT, half))
    steps[:PATHS] = moved * (across + up * columns + birth * random.integers(directions, size=half))
    own_db = 2 * nudge * sizes + leap * _LEAP_DEVIATION_DB + birth * _BIRTH_DEVIATION_DB
    steps[PEAK:DIFFUSE] = moved * own_db * random.normal(size=half)
    steps[PEAK:DIFFUSE] += 3 * rescale * sizes * random.normal(size=half)
    steps[DIFFUSE:] = (
        [[3], [2 * repertoire.measured]] * (nudge | rescale) * random.normal(size=(2, half))
    )

    steps = random.permutation(np.hstack([steps, -steps]), axis=1)
    allowances = random.exponential(size=count)
    return np.vstack([steps[:PATHS] % directions, 10 ** (steps[PATHS:] / 10), allowances])
