"""Propagation paths between a station and its users."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Paths(NamedTuple):
    """The propagation paths of some links. Each field is (links, paths), padded with NaN.

    Example: `Paths(gain_db=[[-100]], phase_deg=0, azimuth_deg=[[30]], zenith_deg=90)` is one link.

    Zenith 0 is +z and 90 the horizon. Azimuth runs from +x towards +y. `azimuth_deg` and
    `zenith_deg` are the angles of departure at the station. The delays are needed only for a mean
    over a band, and the arrival angles only if the user has several antennas.
    """

    gain_db: np.ndarray
    phase_deg: np.ndarray
    azimuth_deg: np.ndarray
    zenith_deg: np.ndarray
    delay_s: np.ndarray | None = None
    arrival_azimuth_deg: np.ndarray | None = None
    arrival_zenith_deg: np.ndarray | None = None

    def given(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in self._asdict().items() if values is not None}

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Paths":
        """The paths with a function applied to every given field."""
        return Paths(**{name: change(values) for name, values in self.given().items()})

    def at(self, *index: slice | np.ndarray) -> "Paths":
        """Return the paths with every field indexed as `field[index]`: links first, then paths."""
        return self.map(lambda values: values[index])


BASIC_FIELDS: tuple[str, ...] = Paths._fields[:4]
DELAY_FIELDS = ("delay_s",)
ARRIVAL_FIELDS = ("arrival_azimuth_deg", "arrival_zenith_deg")
