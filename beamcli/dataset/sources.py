"""Any source of links, as `prepare` sees it: blocks of users whose rewards are made on demand."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beamcli.dataset.cache import origin_of
from beamcli.limits import MAX_BEAMS, check_limit
from beamcli.radio.codebook import Codebook
from beamcli.readers.deepmimo.scenario import Station
from beamcli.settings.preparing import PrepareSettings

Columns = dict[str, np.ndarray]

IN_MEMORY = "<arrays>"


def unnamed_location(digest: str) -> str:
    """Arrays without a name are known only by their contents."""
    return f"{IN_MEMORY}/{digest[:8]}"


class Block(NamedTuple):
    """Some users of one station.

    places: the cache's columns `user` and, if known, `position_m` and `pass_index`.
    faults: for each reason why a user is no link, a mask of the users that it applies to.
    columns: from rows of the block to `rewards_dbm` and the cache's other columns. A user who
    receives nothing has rewards of -inf.
    """

    places: Columns
    faults: dict[str, np.ndarray]
    columns: Callable[[np.ndarray], Columns]


@dataclass(frozen=True, kw_only=True)
class Source:
    """Stations, and for each its blocks.

    settings: those given, with the sizes that the source itself fixes filled in.
    stations: all that can be read, whichever of them are wanted.
    channel_bytes: about how much a link's paths or channel add to the cache.
    beam_ids: the numbers that a file gives the station's beams.
    probing_beams: how many measured beams only probe. They are the column `probes_dbm`.
    understood: sentences that say which column or axis was taken for what.
    The other fields are those of `CacheSummary`.
    """

    name: str
    format: str
    digest: str
    location: str
    settings: PrepareSettings
    stations: list[Station]
    users: int
    blocks: Callable[[Station], Iterator[Block]]
    station_beams: int
    user_beams: int = 1
    codebook: Codebook | None = None
    user_codebook: Codebook | None = None
    channel_bytes: int = 0
    frequency_hz: float | None = None
    beam_ids: np.ndarray | None = None
    detect_dbm: float | None = None
    probing_beams: int = 0
    probing_codebook: Codebook | None = None
    understood: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        pairs = f"Beam pairs (--beams {self.station_beams} x --user-beams {self.user_beams})"
        check_limit(pairs, self.arms, MAX_BEAMS)

    @property
    def arms(self) -> int:
        return self.station_beams * self.user_beams

    @property
    def origin(self) -> str:
        return origin_of(self.location, vars(self.settings))

    @property
    def wanted_stations(self) -> list[Station]:
        wanted = self.settings.bs
        return [station for station in self.stations if station.name in wanted or not wanted]
