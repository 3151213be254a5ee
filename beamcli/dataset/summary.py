"""A cache's description. It is apart from `cache.py`, so that a report need not import h5py."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from beamcli.settings.preparing import FILE_SETTINGS, PrepareSettings


@dataclass(frozen=True)
class CacheSummary:
    """A cache's description. Each run stores a copy, so that a report needs no cache.

    source_digest: a hash of the source's contents, whatever its files are called.
    recipe: a hash of the source, the settings and the code that made the cache.
    digest: a hash of the links and the codebooks.
    beams: the number of data beams, or of beam pairs if the user has several beams too.
    left_out: the number of users that were dropped, by cause.
    location: the source's absolute path or name. It is None in a cache of format version 1.
    detect_dbm: for sweeps with undetected beams, the threshold of detection. The RSRP stored for
        those beams lies under it.
    undetected_share: the share of the stored RSRP that is under `detect_dbm`.
    probing_beams: the number of measured probing beams. Their RSRP is the column `probes_dbm`.
    codebook_digest: a hash of the nominal beams at both ends, if they are known.
    measured: whether the RSRP was read by a radio, and not computed from channels.
    file_paths: the absolute path of each file that a setting, such as `weights`, names.
    origin_deg: for GPS positions, the latitude and longitude of x = y = 0.

    The fields with defaults are those that format 1 lacks.
    """

    scenario: str
    source_format: str
    source_digest: str
    frequency_hz: float | None
    settings: dict[str, Any]
    stations: list[str]
    station_positions_m: list[list[float] | None]
    links: int
    beams: int
    left_out: dict[str, int]
    recipe: str
    digest: str
    user_beams: int = 1
    station_rotations_deg: list[list[float]] = field(default_factory=list)
    location: str | None = None
    detect_dbm: float | None = None
    undetected_share: float = 0.0
    probing_beams: int = 0
    codebook_digest: str | None = None
    measured: bool | None = None
    file_paths: dict[str, str] = field(default_factory=dict)
    origin_deg: list[float] | None = None

    def __post_init__(self) -> None:
        if self.measured is None:
            # Formats 1 to 3 did not store this, and gave measured sources these names.
            measured = self.source_format.endswith(("sweeps", "DeepSense 6G"))
            object.__setattr__(self, "measured", measured)
        if not self.station_rotations_deg:
            rotations_deg = [list(self.settings["rotation"]) for _ in self.stations]
            object.__setattr__(self, "station_rotations_deg", rotations_deg)

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "CacheSummary":
        """Build the summary from a cache's stored fields, ignoring any that are obsolete."""
        return cls(**{key.name: stored[key.name] for key in fields(cls) if key.name in stored})

    @property
    def changed_settings(self) -> dict[str, Any]:
        """The settings of `prepare` that are not at their defaults. A file is given by its name."""
        changed = PrepareSettings.of(self.settings).changed()
        return changed | {key: Path(changed[key]).name for key in FILE_SETTINGS if key in changed}

    @property
    def origin(self) -> str | None:
        return self.location and origin_of(self.location, self.settings)

    @property
    def bandwidth_hz(self) -> float:
        return 1e6 * self.settings.get("bandwidth_mhz", 0.0)


def origin_of(location: str, settings: Mapping[str, Any]) -> str:
    """Return a source's location, plus any `--variable` or `--channel-seed`, joined by "/"."""
    seed = settings.get("channel_seed")
    return "/".join(filter(None, [location, settings.get("variable"), seed and f"seed {seed}"]))
