"""Reading the HDF5 cache: a row per link, with its expected reward for every beam."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from beamcli.errors import BeamcliError
from beamcli.files import check_format
from beamcli.limits import MAX_BEAMS, MAX_LINKS, check_limit
from beamcli.radio.array import AntennaArray
from beamcli.radio.codebook import Codebook
from beamcli.radio.paths import BASIC_FIELDS, Paths
from beamcli.settings.preparing import FILE_SETTINGS, PrepareSettings

CACHE_FORMAT = "beamcli cache"
CACHE_VERSION = 2
CODEBOOK_ARRAYS = ("weights", "pattern_angles_deg", "pattern_gains_db", "aims")
SLAB_ROWS = 512


@dataclass(frozen=True)
class CacheSummary:
    """What a cache says of itself. A run keeps a copy, so that reports need no cache.

    digest: a hash of the links and the codebook. recipe: a hash of how they were made.
    beams: the number of arms, which for pairs is the station's beams times `user_beams`.
    left_out: counts by cause.
    location: what `prepare` was given, as an absolute path if it was one. Format 1 has None.
    lineage: shared by two caches if the later corrects the earlier. They have the same location and
    settings, apart from those that say how to read the files.
    detect_dbm: for sweeps with beams that were not detected, a level under every real reading and
    over the rewards that stand in for those beams.
    division: shared by the two parts of a source that `--part` divided by passes or stretches.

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
    lineage: str = ""
    detect_dbm: float | None = None
    division: str | None = None

    def __post_init__(self) -> None:
        if not self.lineage:
            object.__setattr__(self, "lineage", self.digest)
        if not self.station_rotations_deg:
            rotations_deg = [list(self.settings["rotation"]) for _ in self.stations]
            object.__setattr__(self, "station_rotations_deg", rotations_deg)

    @property
    def changed_settings(self) -> dict[str, Any]:
        """The settings of `prepare` that were not at their defaults; files by name alone."""
        changed = PrepareSettings.of(self.settings).changed()
        return changed | {key: Path(changed[key]).name for key in FILE_SETTINGS if key in changed}

    @property
    def origin(self) -> str | None:
        return self.location and origin_of(self.location, self.settings)

    @property
    def bandwidth_hz(self) -> float:
        return 1e6 * self.settings.get("bandwidth_mhz", 0.0)

    @property
    def measured(self) -> bool:
        """Whether the rewards are sweeps as a radio read them, and not computed from channels."""
        return self.source_format.endswith("sweeps") or self.source_format == "DeepSense 6G"


def origin_of(location: str, settings: Mapping[str, Any]) -> str:
    """What tells a source from others: its location, and which variable or seed of it."""
    seed = settings.get("channel_seed")
    return "/".join(filter(None, [location, settings.get("variable"), seed and f"seed {seed}"]))


class Cache:
    """An open cache. It stays whole and readable even if `prepare` replaces the file."""

    def __init__(self, path: Path, file: h5py.File) -> None:
        self.path, self._file = path, file
        check_format(path, file.attrs, CACHE_FORMAT, CACHE_VERSION)
        self.summary = CacheSummary(**json.loads(file.attrs["summary"]))
        links, beams = file["rewards_dbm"].shape
        check_limit(f"Links in {path}", links, MAX_LINKS)
        check_limit(f"Beams in {path}", beams, MAX_BEAMS)
        lengths = {len(file[name]) for name in ("rewards_dbm", "station", "user")}
        if lengths != {self.summary.links} or beams != self.summary.beams:
            raise ValueError("its tables disagree in size")

    def __contains__(self, name: str) -> bool:
        return name in self._file

    def __enter__(self) -> "Cache":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def shape(self, name: str) -> tuple[int, ...]:
        with _reading(self.path):
            return self._file[name].shape

    def column(self, name: str) -> np.ndarray:
        """A whole dataset. For the narrow ones: `station`, `user`, `position_m` and the like."""
        with _reading(self.path):
            return self._file[name][()]

    def read(self, name: str, rows: np.ndarray) -> np.ndarray:
        """The given ascending rows of a dataset, read slab by slab."""
        with _reading(self.path):
            dataset = self._file[name]
            values = np.empty((len(rows), *dataset.shape[1:]), dataset.dtype)
            edges = np.flatnonzero(np.diff(rows // SLAB_ROWS, prepend=-1, append=-1))
            for start, end in pairwise(edges):
                wanted = rows[start:end]
                values[start:end] = dataset[wanted[0] : wanted[-1] + 1][wanted - wanted[0]]
            return values

    def is_intact(self) -> bool:
        """Whether every dataset passes its checksums."""

        def read_through(_name: str, node: Any) -> None:
            for start in range(
                0, len(node) if isinstance(node, h5py.Dataset) else 0, 16 * SLAB_ROWS
            ):
                node[start : start + 16 * SLAB_ROWS]

        try:
            with _reading(self.path):
                self._file.visititems(read_through)
        except BeamcliError:
            return False
        return True

    def paths(self, rows: np.ndarray) -> Paths:
        """Delays are there if the cache has a bandwidth, and arrival angles if it has pairs."""
        names = [name for name in Paths._fields if name in BASIC_FIELDS or f"paths/{name}" in self]
        return Paths(**{name: self.read(f"paths/{name}", rows) for name in names})

    @cached_property
    def codebook(self) -> Codebook | None:
        """The station's beams, turned as the first station is."""
        return self._codebook("codebook")

    @cached_property
    def user_codebook(self) -> Codebook | None:
        """The user's beams, if the arms are pairs."""
        return self._codebook("user_codebook")

    def _codebook(self, group_name: str) -> Codebook | None:
        if group_name not in self:
            return None
        with _reading(self.path):
            group = self._file[group_name]
            array: dict[str, Any] = {
                name: tuple(value) if isinstance(value, list) else value
                for name, value in json.loads(group.attrs["array"]).items()
            }
            arrays = {name: group[name][()] for name in CODEBOOK_ARRAYS if name in group}
            return Codebook(AntennaArray(**array), **arrays)


def open_cache(path: Path | str) -> Cache:
    """Open a cache, for use in a `with` block."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise BeamcliError(f"There is no cache file at {path}. Make one with `beamcli prepare`.")
    with _reading(path):
        # A finished cache never changes, and some network file systems refuse locks.
        return Cache(path, h5py.File(path, "r", locking=False))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise BeamcliError(
            f"{path} is damaged or is not a beamcli cache ({error}). "
            "Move it away and run `beamcli prepare` again."
        ) from error
