"""Reading the HDF5 cache: a row per link, with its expected reward for every beam."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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
from beamcli.radio.paths import Paths
from beamcli.settings.preparing import PrepareSettings

CACHE_FORMAT = "beamcli cache"
CACHE_VERSION = 1
CODEBOOK_ARRAYS = ("weights", "pattern_angles_deg", "pattern_gains_db", "aims")
SLAB_ROWS = 512


@dataclass(frozen=True)
class CacheSummary:
    """What a cache says of itself. A run keeps a copy, so that reports need no cache.

    digest: a hash of the links and the codebook. recipe: a hash of how they were made.
    left_out: counts by cause.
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

    @property
    def changed_settings(self) -> dict[str, Any]:
        """The settings of `prepare` that were not at their defaults; files by name alone."""
        changed = PrepareSettings.of(self.settings).changed()
        return changed | {
            key: Path(changed[key]).name for key in {"weights", "patterns"} & set(changed)
        }

    @property
    def measured(self) -> bool:
        return not self.source_format.startswith("DeepMIMO")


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
        return Paths(*(self.read(f"paths/{field}", rows) for field in Paths._fields))

    @cached_property
    def codebook(self) -> Codebook | None:
        if "codebook" not in self:
            return None
        with _reading(self.path):
            group = self._file["codebook"]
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
