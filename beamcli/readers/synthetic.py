"""Seeded channels of a few paths, as theory papers use them."""

from collections.abc import Iterator, Sequence

import numpy as np

from beamcli.files import digest_of
from beamcli.radio.paths import BASIC_FIELDS, Paths
from beamcli.readers.deepmimo.scenario import Scenario, Station, UserBlock, block_rows, user_block
from beamcli.settings.preparing import SyntheticSettings

SYNTHETIC = "synthetic"
STRONGEST_GAIN_DB = -100.0


class SyntheticScenario(Scenario):
    """One station, and users without positions. More links or paths change no earlier one.

    The first path has a gain of -100 dB and no delay. The others are weaker by a uniform share of
    `spread_db`, and later by a uniform share of `delay_spread_ns`. Phases and angles are uniform.
    """

    name = SYNTHETIC
    format = "Seeded paths"
    frequency_hz = None

    def __init__(self, settings: SyntheticSettings) -> None:
        self._settings = settings
        self.stations, self.users = [Station("BS1", None)], settings.links
        # Scenarios of one seed share their first paths, and so are one site.
        self.digest = digest_of([SYNTHETIC, settings.channel_seed])

    def blocks(self, station: Station, fields: Sequence[str] = BASIC_FIELDS) -> Iterator[UserBlock]:
        seed, slots = self._settings.channel_seed, self._settings.paths
        streams = [np.random.default_rng([seed, slot]) for slot in range(slots)]
        for rows in block_rows(self.users):
            shape = rows.stop - rows.start, len(Paths._fields)
            drawn = self._paths(Paths(*np.stack([each.random(shape).T for each in streams], -1)))
            paths = Paths(**{field: getattr(drawn, field).astype(np.float32) for field in fields})
            yield user_block(rows.start, None, None, paths, self.name)

    def _paths(self, shares: Paths) -> Paths:
        """Paths from draws that are uniform between 0 and 1."""
        settings, uniform = self._settings, shares.given()
        later = np.arange(settings.paths) > 0

        def between(field: str, first: float, last: float) -> np.ndarray:
            return first + (last - first) * uniform[field]

        azimuth_deg = between("azimuth_deg", *settings.angles_deg)
        if (spread_deg := settings.angle_spread_deg) is not None:
            offset_deg = between("azimuth_deg", -spread_deg, spread_deg)
            azimuth_deg = azimuth_deg[:, :1] + later * offset_deg
        return Paths(
            gain_db=STRONGEST_GAIN_DB - later * between("gain_db", 0, settings.spread_db),
            phase_deg=between("phase_deg", -180, 180),
            azimuth_deg=azimuth_deg,
            zenith_deg=between("zenith_deg", *settings.zeniths_deg),
            delay_s=later * between("delay_s", 0, 1e-9 * settings.delay_spread_ns),
            arrival_azimuth_deg=between("arrival_azimuth_deg", -180, 180),
            arrival_zenith_deg=180 - between("zenith_deg", *settings.zeniths_deg),
        )
