"""The grid of directions on which pr-track follows the path, and the beams' gains on that grid."""

from typing import NamedTuple

import numpy as np

from beamcli.policies.contract import Problem
from beamcli.policies.inference.gain_table import GainTable
from beamcli.policies.pr_track.constants import Constants
from beamcli.radio.codebook import Codebook, directions_at

# `Codebook.direction_grid` has this many angles for each beam width of a linear array.
_ANGLES_PER_WIDTH = 16
# The filter's loops take this many cells at a time.
_CELLS_PER_VECTOR = 16


class DirectionGrid(NamedTuple):
    """The gains G of each end of the link, in dB under each direction's best beam.

    station_db, user_db: (zeniths, angles, beams). Without pairs, `user_db` is a single 0.
    cell_deg: the angle between two of the station's cells at broadside.
    resolution: the cells per beam width that were asked for.
    """

    station_db: np.ndarray
    user_db: np.ndarray
    cell_deg: float
    resolution: float

    @staticmethod
    def of(problem: Problem, constants: Constants) -> "DirectionGrid":
        station, user = problem.codebook, problem.user_codebook
        assert station is not None
        # The n readings of a burst place a path sqrt(n) times as finely as one reading does.
        resolution = constants.resolution * problem.burst**0.5
        if station.array.planar:
            directions = _even_cosines(station, constants.resolution)
            cell_rad = 2 / directions.shape[1]
        else:
            angles = _road_angles(station, resolution, constants.narrowest_cell_share)
            directions = directions_at(np.degrees(angles), np.array([90.0]))[None]
            cell_rad = np.diff(angles).max()
        user_db = np.zeros((1, 1, 1))
        if user:
            user_db = _gains_db(user, _even_cosines(user, constants.resolution), constants)
        station_db = _gains_db(station, directions, constants)
        return DirectionGrid(station_db, user_db, float(np.degrees(cell_rad)), resolution)

    @property
    def shape(self) -> tuple[int, ...]:
        """The counts of the station's angles and zeniths, and then of the user's."""
        return (*self.station_db.shape[1::-1], *self.user_db.shape[1::-1])


def _road_angles(codebook: Codebook, resolution: float, narrowest_share: float) -> np.ndarray:
    """The cells' angles in radians, for a linear array or for measured patterns.

    A cell's width is proportional to sin^2 of its angle, down to `narrowest_share`. A user on a
    straight road along the array then crosses cells at a constant rate.
    """
    fine = codebook.direction_grid()
    angles = np.arccos(fine[:, 0])
    cells = resolution / _ANGLES_PER_WIDTH / np.maximum(np.sin(angles) ** 2, narrowest_share)
    count = _CELLS_PER_VECTOR * max(1, round(cells.sum() / _CELLS_PER_VECTOR))
    if not codebook.coherent:
        # Outside the sector in which some beam stands out, measured patterns show only noise. All
        # the cells are therefore put into that sector.
        gains = codebook.gains(fine)
        clear = np.flatnonzero(gains.max(axis=1) > 2 * np.median(gains, axis=1))
        sector = slice(clear[0], clear[-1] + 1) if len(clear) > 1 else slice(None)
        angles, cells = angles[sector], cells[sector]
    middles = (np.arange(count) + 0.5) * cells.sum() / count
    return np.interp(middles, np.cumsum(cells) - cells / 2, angles)


def _even_cosines(codebook: Codebook, resolution: float) -> np.ndarray:
    """Directions (zeniths, angles, 2) that are evenly spaced in each cosine.

    Each beam width gets `resolution` * 2 / pi of them, as evenly spaced angles give at broadside.
    """
    widths = 2 * codebook.array.spacing_wavelengths * np.array(codebook.array.shape)
    counts = np.where(
        np.array(codebook.array.shape) > 1, np.ceil(resolution * 2 / np.pi * widths), 1
    )
    cosines = [(2 * np.arange(count) + 1) / count - 1 for count in counts]
    return np.stack(np.meshgrid(*cosines), axis=-1)


def _gains_db(codebook: Codebook, directions: np.ndarray, constants: Constants) -> np.ndarray:
    """Return the gains G in dB, (zeniths, angles, beams), relative to each direction's best beam.

    Zeniths at either edge are left out if no beam comes within 10 dB of the peak gain there.
    """
    table = GainTable.of(codebook, directions.reshape(-1, 2))
    served = np.flatnonzero(table.coverage.reshape(directions.shape[:2]).max(axis=1) >= 0.1)
    mean_gain_db = 10 * np.log10(table.gains.mean() / table.coverage.mean())
    # With N elements the mean gain falls as 1 / N, but the far side lobes fall as 1 / N^2.
    deepening_db = 10 * np.log10(max(codebook.array.elements / 16, 1))
    gains_db = table.relative_db(mean_gain_db - deepening_db - constants.scatter_db)
    return gains_db.reshape(*directions.shape[:2], -1)[served[0] : served[-1] + 1]
