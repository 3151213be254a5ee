"""The table of gains: G[j, a] = |w_a^H steering(direction j)|^2, beam a's gain on one path.

Every gain comes through `codebook.array`, so a policy that reads this table models a calibrated
array. Measured patterns give their own gains. They have no phases, so their paths add in power.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_TABLE_VALUES
from beamcli.policies.contract import Problem
from beamcli.radio.channel import pair_power
from beamcli.radio.codebook import Codebook, batches


class GainTable(NamedTuple):
    """Every beam's gain in each of a list of directions.

    directions: (count, 2), the direction cosines (u, v).
    gains: float32 (count, beams), linear, and 1 at the highest peak of a data beam. The data beams
        come first, and then any probing beams.
    """

    directions: np.ndarray
    gains: np.ndarray
    data_beams: int

    @staticmethod
    def of(
        codebook: Codebook, directions: np.ndarray, *probes: Codebook | np.ndarray
    ) -> "GainTable":
        """The table of a codebook's data beams and then of `probes`, in these directions.

        Each of `probes` is a codebook, or weights (beams, antennas) on the same array.
        """
        books = [codebook] + [
            beams if isinstance(beams, Codebook) else Codebook(codebook.array, beams)
            for beams in probes
        ]
        if (values := len(directions) * sum(book.beams for book in books)) > MAX_TABLE_VALUES:
            raise BeamcliError(
                f"A policy's table of directions by beams would hold {values:,} values, past the "
                f"limit of {MAX_TABLE_VALUES:,}. Use fewer antennas, data beams or probing beams."
            )
        gains = np.hstack([book.gains(directions) for book in books if book.beams])
        gains /= gains[:, : codebook.beams].max()
        return GainTable(directions, gains, codebook.beams)

    @property
    def best_beams(self) -> np.ndarray:
        """(count,), the data beam that serves each direction best."""
        return self.gains[:, : self.data_beams].argmax(axis=1)

    @property
    def coverage(self) -> np.ndarray:
        """(count,), the gain of the best data beam in each direction."""
        return self.gains[:, : self.data_beams].max(axis=1)

    @property
    def columns(self) -> int:
        """If the directions are a grid, how many lie in one row of equal v."""
        return int(np.sum(self.directions[:, 1] == self.directions[0, 1]))

    def relative_db(self, null_db: float) -> np.ndarray:
        """Return the gains in dB, relative to the best data beam of each direction.

        A constant power of `null_db` is added to every gain, so that no null is deeper than that.
        """
        tiny = np.finfo(np.float32).tiny
        relative = (self.gains + tiny) / (self.coverage[:, None] + tiny)
        return 10 * np.log10(relative + 10 ** (null_db / 10))


def end_codebooks(problem: Problem) -> list[Codebook]:
    """Return the station's codebook and then the user's, leaving out any that is unknown."""
    return [codebook for codebook in (problem.codebook, problem.user_codebook) if codebook]


def arm_power(
    ends: Sequence[Codebook],
    amplitudes: np.ndarray,
    directions: Sequence[np.ndarray],
    probes: Codebook | None = None,
) -> np.ndarray:
    """Linear power, float32 (channels, beams), of several paths that add as complex amplitudes.

    ends: the station's codebook and, for beam pairs, the user's.
    amplitudes: (channels, paths).
    directions: (channels, paths, 2) at each end.
    probes: probing beams of the station, whose powers then follow those of the data beams.
    """
    station, (channels, paths) = ends[0], amplitudes.shape
    power = np.empty((channels, math.prod(end.beams for end in ends)), np.float32)
    for rows in batches(channels, paths * max(power.shape[1], station.array.elements)):
        if len(ends) == 1:
            power[rows] = station.power(amplitudes[rows], directions[0][rows])
        else:
            at_user = amplitudes[rows, :, None] * ends[1].responses(directions[1][rows])
            power[rows] = pair_power(station, directions[0][rows], at_user)
    return np.hstack([power, arm_power([probes], amplitudes, directions)]) if probes else power
