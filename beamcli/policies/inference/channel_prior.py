"""The prior over channels: how many paths there are, where they leave, and how strong they are.

A channel is the sparse geometric model h = sum over paths of amplitude * steering(direction). A
path has a uniform azimuth, and mostly leaves near the horizon. Its chance is also weighted by the
gain of the best beam in its direction, because users are served where the beams reach.

The prior depends on the codebook's geometry alone. `direction_shares` gives the distribution of a
path's direction on a grid, and `simulated_powers` draws whole channels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beamcli.policies.inference.gain_table import GainTable, arm_power
from beamcli.radio.array import AntennaArray
from beamcli.radio.codebook import Codebook, batches


class Constants(NamedTuple):
    """Fitted on the tuning data, with `scripts/fit_constants.py pr-bayes`."""

    # A channel has from 1 to this many paths, at uniform phases.
    most_paths: float = 3.0
    # Each further path is weaker than the main one by an exponential loss with this mean.
    mean_loss_db: float = 13.0
    # This share of the weaker paths leaves near the main one, with this deviation.
    clustered_share: float = 0.6
    cluster_deviation_widths: float = 2.0
    # A path's angle under the horizon follows Cauchy's law, with this median and this half-width.
    # So three paths in four point downward, and a few are steep.
    depression_deg: float = 4.0


FITTED = Constants()

# The prior is summed over this many points on each cone around a linear array's axis.
_CONE_POINTS = 90
# About half a step of `Codebook.direction_grid`. Directions are drawn this far off its points.
_JITTER_WIDTHS = 0.05
# No direction has a chance of exactly 0, since a reading may come from there all the same.
_NEGLIGIBLE = 1e-4


def direction_shares(codebook: Codebook, table: GainTable) -> np.ndarray:
    """Return the prior chance that a path leaves in each direction of `table`, (directions,).

    The directions of `table` must be those of `codebook.direction_grid`.
    """
    array, (u, v) = codebook.array, table.directions.T[..., None]
    if array.planar:
        # A panel cannot tell its front from its back. Its grid is even in both angles.
        x = np.sqrt((1 - u**2 - v**2).clip(0)) * [1, -1]
        solid_angles = np.sqrt(1 - v**2)
    else:
        # A linear array cannot tell apart the directions of a cone around its axis.
        around, solid_angles = 2 * np.pi * np.arange(_CONE_POINTS) / _CONE_POINTS, np.sqrt(1 - u**2)
        x, v = solid_angles * np.cos(around), solid_angles * np.sin(around)
    azimuths_deg, zeniths_deg = _world_angles_deg(array, np.stack(np.broadcast_arrays(x, u, v), -1))
    in_view = np.where(array.view(azimuths_deg, zeniths_deg)[1], 1, _NEGLIGIBLE)
    densities = in_view / (1 + ((zeniths_deg - 90) / FITTED.depression_deg - 1) ** 2)
    shares = (solid_angles * densities).sum(axis=1) * np.maximum(table.coverage, _NEGLIGIBLE)
    return shares / shares.sum()


def _world_angles_deg(array: AntennaArray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The azimuths and zeniths of unit vectors (..., 3) that are given in the array's frame."""
    along_y, along_z = array.view(np.array([0, 90, 0]), np.array([90, 90, 0]))[0].T
    x, y, z = np.moveaxis(units @ [np.cross(along_y, along_z), along_y, along_z], -1, 0)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arccos(z.clip(-1, 1)))


def simulated_powers(
    ends: Sequence[Codebook],
    count: int,
    random: np.random.Generator,
    probes: Codebook | None = None,
) -> np.ndarray:
    """Every beam's linear power on `count` channels drawn from the prior: (count, beams).

    `ends` holds the station's codebook and, for beam pairs, the user's. The beams of `probes` are
    the station's too, and follow the data beams. The main path has a power of 1.
    """
    shape = count, round(FITTED.most_paths)
    losses_db = random.exponential(FITTED.mean_loss_db, shape)
    losses_db[:, 0] = 0
    present = np.arange(shape[1]) <= random.integers(shape[1], size=(count, 1))
    amplitudes = present * 10 ** (-losses_db / 20) * np.exp(2j * np.pi * random.random(shape))
    clustered = random.random(shape) < FITTED.clustered_share
    clustered[:, 0] = False
    directions = [path_directions(end, clustered, random) for end in ends]
    return arm_power(ends, amplitudes, directions, probes)


def path_directions(
    codebook: Codebook, clustered: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Draw the direction cosines (channels, paths, 2) of every path from the prior.

    `clustered` is (channels, paths), and marks the paths that leave near their channel's first.

    The first paths are drawn at even quantiles, so that no direction is left out by chance.
    """
    table, channels = GainTable.of(codebook, codebook.direction_grid()), len(clustered)
    quantiles = random.random(clustered.shape)
    quantiles[:, 0] = (random.permutation(channels) + 0.5) / channels
    cumulative = np.cumsum(direction_shares(codebook, table))
    directions = table.directions[np.searchsorted(cumulative, quantiles * cumulative[-1])]
    offsets = np.median(codebook.widths, axis=0) * random.normal(size=directions.shape)
    nearby = directions[:, :1] + FITTED.cluster_deviation_widths * offsets
    return np.where(clustered[..., None], nearby, directions + _JITTER_WIDTHS * offsets)


def resampled_sweeps_db(
    sweeps_dbm: np.ndarray, count: int, random: np.random.Generator, varied_share: float = 0.25
) -> np.ndarray:
    """Draw `count` of a training set's sweeps (links, beams), each with its best beam at 0 dB.

    The training set may lack some directions. A share of the rows, `varied_share`, is therefore
    shifted circularly by a random number of beams.
    """
    links, beams = sweeps_dbm.shape
    rows = np.resize(random.permutation(links), (count, 1))
    shifts = (random.random((count, 1)) < varied_share) * random.integers(beams, size=(count, 1))
    gains_db = np.empty((count, beams), np.float32)
    for part in batches(count, beams):
        rolled_dbm = sweeps_dbm[rows[part], (np.arange(beams) + shifts[part]) % beams]
        gains_db[part] = rolled_dbm - rolled_dbm.max(axis=1, keepdims=True)
    return gains_db
