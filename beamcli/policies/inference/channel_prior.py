"""The prior over channels: where paths leave, how many there are and how strong.

It is a sparse geometric model, h = sum over paths of amplitude * steering(direction). A path has a
uniform azimuth, and mostly leaves near the horizon. The main path is also weighted by

    coverage^1.5 (1 - u^2)^0.15,

where coverage is the best beam's gain: users are served where the beams reach, and directions near
the array's axis (u = 1) all look alike. Only the codebooks' geometry goes in. `ChannelPrior` draws
channels from this law, and gives the law itself on a grid of directions.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beamcli.policies.inference.gain_table import GainTable, arm_power
from beamcli.radio.array import AntennaArray
from beamcli.radio.codebook import Codebook, batches

_ROLLS = 90


class ChannelPrior(NamedTuple):
    """The law's constants, as tuned on the tuning links."""

    # A channel has from 1 to this many paths, at uniform phases.
    most_paths: int = 4
    # A weaker path lies this far under the main one, plus an exponential loss of this mean.
    least_loss_db: float = 1.5
    mean_further_loss_db: float = 10.0
    # This share of the weaker paths leaves near the main one, with this deviation.
    clustered_share: float = 0.5
    cluster_deviation_widths: float = 2.0
    # The angle from the horizon is exponential, and mostly downward. Steep paths point anywhere.
    mean_elevation_deg: float = 8.0
    downward_share: float = 0.75
    steep_share: float = 0.07
    # The main path's weight, in which a direction outside the field of view has this coverage.
    coverage_exponent: float = 1.5
    broadside_exponent: float = 0.15
    unseen_coverage: float = 0.01

    def powers(
        self, ends: Sequence[Codebook], count: int, random: np.random.Generator
    ) -> np.ndarray:
        """Every arm's linear power on `count` channels whose main path has power 1: (count, arms).

        `ends` holds the station's codebook and, if the arms are pairs, the user's.
        """
        clustered = random.random((count, self.most_paths, 1)) < self.clustered_share
        directions = [self.directions(codebook, clustered, random) for codebook in ends]
        return arm_power(ends, self.amplitudes(count, random), directions)

    def amplitudes(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Complex (count, paths): the main path first, and zeros for the paths that are absent."""
        shape = count, self.most_paths
        losses_db = self.least_loss_db + random.exponential(self.mean_further_loss_db, shape)
        losses_db[:, 0] = 0
        present = np.arange(self.most_paths) <= random.integers(self.most_paths, size=(count, 1))
        return present * 10 ** (-losses_db / 20) * np.exp(2j * np.pi * random.random(shape))

    def directions(
        self, codebook: Codebook, clustered: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """(count, paths, 2). A weaker path lies near the main one if `clustered`."""
        shape = clustered.shape[:2]
        main = random.permutation(self.main_directions(codebook, shape[0], random))[:, None]
        deviations = self.cluster_deviation_widths * np.median(codebook.widths, axis=0)
        nearby = main + deviations * random.normal(size=(*shape, 2))
        anywhere, _ = codebook.array.view(
            random.uniform(0, 360, shape), self._zeniths_deg(shape, random)
        )
        directions = np.where(clustered, nearby, anywhere)
        directions[:, :1] = main
        return directions

    def main_directions(
        self, codebook: Codebook, count: int, random: np.random.Generator
    ) -> np.ndarray:
        """(count, 2), drawn at even quantiles so that no direction is left out by chance."""
        quantiles = (np.arange(count) + 0.5) / count
        directions, seen = codebook.array.view(360 * quantiles, self._zeniths_deg((count,), random))
        order = np.argsort(directions[:, 0])
        table = GainTable.of(codebook, directions[order])
        shares = np.cumsum(self._visibility(seen[order]) * self._main_weights(table))
        return table.directions[np.searchsorted(shares, quantiles * shares[-1])]

    def direction_shares(self, codebook: Codebook, table: GainTable) -> np.ndarray:
        """The main path's chance of each direction of a table on `codebook.direction_grid`."""
        array, (u, v) = codebook.array, table.directions.T[..., None]
        if array.planar:
            # A panel cannot tell its front from its back. Its grid is even in both angles.
            x = np.sqrt((1 - u**2 - v**2).clip(0)) * [1, -1]
            solid_angles = np.sqrt(1 - v**2)
        else:
            # A line cannot tell the directions of a cone around its axis.
            rolls, solid_angles = 2 * np.pi * np.arange(_ROLLS) / _ROLLS, np.sqrt(1 - u**2)
            x, v = solid_angles * np.cos(rolls), solid_angles * np.sin(rolls)
        azimuths_deg, zeniths_deg = _world_angles_deg(
            array, np.stack(np.broadcast_arrays(x, u, v), -1)
        )
        seen = array.view(azimuths_deg, zeniths_deg)[1]
        densities = solid_angles * self._visibility(seen) * self._density(zeniths_deg)
        shares = densities.sum(axis=1) * self._main_weights(table)
        return shares / shares.sum()

    def _main_weights(self, table: GainTable) -> np.ndarray:
        broadside = np.maximum(1 - table.directions[:, 0] ** 2, 1e-6)
        coverage = np.maximum(table.coverage, 1e-6)
        return coverage**self.coverage_exponent * broadside**self.broadside_exponent

    def _visibility(self, seen: np.ndarray) -> np.ndarray:
        return np.where(seen, 1, self.unseen_coverage**self.coverage_exponent)

    def _zeniths_deg(self, shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        signs = np.where(random.random(shape) < self.downward_share, 1, -1)
        shallow_deg = 90 + signs * random.exponential(self.mean_elevation_deg, shape)
        any_deg = np.degrees(np.arccos(random.uniform(-1, 1, shape)))
        return np.where(random.random(shape) < self.steep_share, any_deg, shallow_deg)

    def _density(self, zeniths_deg: np.ndarray) -> np.ndarray:
        """Of `_zeniths_deg` at a uniform azimuth, per solid angle, times 2 pi."""
        side = np.where(zeniths_deg > 90, self.downward_share, 1 - self.downward_share)
        shallow = side * np.exp(-abs(zeniths_deg - 90) / self.mean_elevation_deg)
        shallow /= np.radians(self.mean_elevation_deg) * np.sin(np.radians(zeniths_deg)).clip(0.1)
        return (1 - self.steep_share) * shallow + self.steep_share / 2


def _world_angles_deg(array: AntennaArray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The azimuths and zeniths of unit vectors (..., 3) in the array's own frame."""
    along_y, along_z = array.view(np.array([0, 90, 0]), np.array([90, 90, 0]))[0].T
    x, y, z = np.moveaxis(units @ [np.cross(along_y, along_z), along_y, along_z], -1, 0)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arccos(z.clip(-1, 1)))


def resampled_sweeps_db(
    sweeps_dbm: np.ndarray,
    count: int,
    random: np.random.Generator,
    most_stretch: float = 1.0,
    varied_share: float = 0.25,
) -> np.ndarray:
    """An empirical prior: `count` of the sweeps (links, beams), each with its best beam at 0 dB.

    Those links may have missed some directions, or stood lower over the receiver's floor. So a
    share of the rows is rolled along the beams, and stretched in dB by up to `most_stretch`.
    """
    links, beams = sweeps_dbm.shape
    rows = np.resize(random.permutation(links), (count, 1))
    varied = random.random((count, 1)) < varied_share
    shifts = varied * random.integers(beams, size=(count, 1))
    stretches = np.where(varied, random.uniform(1, most_stretch, (count, 1)), 1)
    gains_db = np.empty((count, beams), np.float32)
    for part in batches(count, beams):
        rewards_dbm = sweeps_dbm[rows[part], (np.arange(beams) + shifts[part]) % beams]
        gains_db[part] = stretches[part] * (rewards_dbm - rewards_dbm.max(axis=1, keepdims=True))
    return gains_db
