"""The HDF5 cache, read and written: a row per link, with the true RSRP of every beam."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cached_property
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from beamcli.dataset.summary import CacheSummary
from beamcli.errors import BeamcliError, unknown
from beamcli.files import check_format, digest_of
from beamcli.limits import MAX_BEAMS, MAX_LINKS, check_limit
from beamcli.radio.array import AntennaArray
from beamcli.radio.codebook import Codebook
from beamcli.radio.paths import BASIC_FIELDS, Paths
from beamcli.settings.preparing import PrepareSettings

CACHE_FORMAT = "beamcli cache"
CACHE_VERSION = 4

_CODEBOOKS = ("codebook", "user_codebook", "probing_codebook")
_CODEBOOK_ARRAYS = ("weights", "pattern_angles_deg", "pattern_gains_db", "aims")
_SLAB_ROWS = 512
_CHUNK_BYTES = 2**20


class Cache:
    """An open cache. It stays readable even if `prepare` replaces its file meanwhile."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._datasets: dict[str, h5py.Dataset] = {}
        with _reading(path), ExitStack() as stack:
            # h5py is given a Python file, because HDF5's own driver takes locks that some network
            # file systems refuse. With locking off, that driver clashes with other h5py.Files.
            self._file = stack.enter_context(h5py.File(stack.enter_context(path.open("rb")), "r"))
            check_format(path, self._file.attrs, CACHE_FORMAT, CACHE_VERSION)
            self.summary = CacheSummary.of(json.loads(self._file.attrs["summary"]))
            self._check_attributes()
            self._check_sizes()
            self._opened = stack.pop_all()

    def _check_attributes(self) -> None:
        attributes, settings = self._file.attrs, self.summary.settings
        if attributes["format_version"] >= 3 or "checksum" in attributes:
            intact = attributes["checksum"] == _attribute_checksum(self._file)
        else:
            # Older formats have no checksum, but they hold the settings and the array twice.
            intact = json.loads(attributes["settings"]) == settings
            if self.codebook:
                array = self.codebook.array
                intact &= array.spacing_wavelengths == settings["spacing"]
                intact &= list(array.field_of_view_deg) == settings["fov"]
            stated = PrepareSettings.of(settings)
            rotations_deg = [list(stated.rotation_of(name)) for name in self.summary.stations]
            intact &= rotations_deg == self.summary.station_rotations_deg
        if not intact:
            raise ValueError("its attributes have changed since it was written")

    def _check_sizes(self) -> None:
        path, file = self.path, self._file
        links, beams = file["rewards_dbm"].shape
        check_limit(f"Links in {path}", links, MAX_LINKS)
        check_limit(f"Beams in {path}", beams, MAX_BEAMS)
        lengths = {len(file[name]) for name in ("rewards_dbm", "station", "user")}
        if lengths != {self.summary.links} or beams != self.summary.beams:
            raise ValueError("its tables disagree in size")

    def __contains__(self, name: str) -> bool:
        with _reading(self.path):
            return name in self._file

    def __enter__(self) -> "Cache":
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def _dataset(self, name: str) -> h5py.Dataset:
        """An HDF5 dataset. It stays open, as h5py takes longer to find one than to read rows."""
        if name not in self._datasets:
            if name not in self._file or not isinstance(self._file[name], h5py.Dataset):
                raise unknown(f"column of {self.path}", name, self._dataset_names())
            self._datasets[name] = self._file[name]
        return self._datasets[name]

    def _dataset_names(self) -> list[str]:
        names: list[str] = []
        self._file.visit(names.append)
        return [name for name in names if isinstance(self._file[name], h5py.Dataset)]

    def shape(self, name: str) -> tuple[int, ...]:
        with _reading(self.path):
            return self._dataset(name).shape

    def column(self, name: str) -> np.ndarray:
        """A whole column, such as `user` or `position_m`. `read` suits the large ones better."""
        with _reading(self.path):
            return self._dataset(name)[()]

    def read(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Read `rows` of the column `name`. The row numbers must be in ascending order."""
        with _reading(self.path):
            dataset = self._dataset(name)
            if len(rows) and (np.diff(rows) == 1).all():
                return dataset[rows[0] : rows[-1] + 1]
            values = np.empty((len(rows), *dataset.shape[1:]), dataset.dtype)
            edges = np.flatnonzero(np.diff(rows // _SLAB_ROWS, prepend=-1, append=-1))
            for start, end in pairwise(edges):
                wanted = rows[start:end]
                values[start:end] = dataset[wanted[0] : wanted[-1] + 1][wanted - wanted[0]]
            return values

    def is_intact(self) -> bool:
        """Whether every dataset passes its checksums."""
        try:
            with _reading(self.path):
                for dataset in map(self._dataset, self._dataset_names()):
                    for start in range(0, len(dataset) if dataset.shape else 0, 16 * _SLAB_ROWS):
                        dataset[start : start + 16 * _SLAB_ROWS]
        except BeamcliError:
            return False
        return True

    def paths(self, rows: np.ndarray) -> Paths:
        """Read the propagation paths of the links in `rows`.

        Delays are stored only with `--bandwidth-mhz`, and arrival angles only with
        `--user-antennas`.
        """
        names = [name for name in Paths._fields if name in BASIC_FIELDS or f"paths/{name}" in self]
        return Paths(**{name: self.read(f"paths/{name}", rows) for name in names})

    @cached_property
    def codebook(self) -> Codebook | None:
        """The station's beams on an ideal array, rotated as the first station is."""
        return self._codebook("codebook")

    def codebook_of(self, station: int) -> Codebook | None:
        """Return the beams on an ideal array that has the rotation of station number `station`."""
        x_deg, y_deg, z_deg = self.summary.station_rotations_deg[station]
        return self.codebook and self.codebook.turned((x_deg, y_deg, z_deg))

    @cached_property
    def element_gains(self) -> np.ndarray | None:
        """The true complex gains (stations, elements) of arrays with errors, or None."""
        return self.column("stations/element_gains") if "stations/element_gains" in self else None

    @cached_property
    def probing_codebook(self) -> Codebook | None:
        """The beams of the column `probes_dbm`, if their weights or patterns were given."""
        return self._codebook("probing_codebook")

    @cached_property
    def user_codebook(self) -> Codebook | None:
        """The user's beams, if the cache has beam pairs."""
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
            arrays = {name: group[name][()] for name in _CODEBOOK_ARRAYS if name in group}
            return Codebook(AntennaArray(**array), **arrays)


def open_cache(path: PathLike[str] | str) -> Cache:
    """Open a cache for reading.

    Example: `with open_cache("test.h5") as cache: rsrp_dbm = cache.column("rewards_dbm")`.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise BeamcliError(f"There is no cache file at {path}. Make one with `beamcli prepare`.")
    return Cache(path)


def is_cache(path: Path) -> bool:
    """Whether an HDF5 file is stamped as a cache. Any other file raises `OSError`."""
    with path.open("rb") as stream, h5py.File(stream, "r") as file:
        return bool(file.attrs.get("format") == CACHE_FORMAT)


class CacheWriter:
    """Writes a cache to `stream`, a block of links at a time. For use in a `with` block."""

    def __init__(self, stream: IO[bytes], stations: list[str]) -> None:
        self.links = 0
        # HDF5's own driver reports a full disk badly; a Python file raises a plain OSError.
        # From its format 1.8 on, the headers of datasets have checksums too.
        self._file = h5py.File(stream, "w", rdcc_nbytes=0, libver=("v108", "v108"))
        self._names = np.array([name.encode() for name in stations])
        self._hash = hashlib.sha256(self._names.tobytes())

    def __enter__(self) -> "CacheWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def write(self, name: str, values: Any) -> None:
        if values is not None:
            self._file.create_dataset(name, data=values, fletcher32=True)

    def write_codebook(self, name: str, codebook: Codebook | None) -> None:
        if codebook is not None:
            self._file.create_group(name).attrs["array"] = json.dumps(asdict(codebook.array))
            for part in _CODEBOOK_ARRAYS:
                self.write(f"{name}/{part}", getattr(codebook, part))
            self._hash.update(codebook.digest.encode())

    def append(self, station: int, columns: Mapping[str, np.ndarray]) -> None:
        """Append links of one station. Columns of paths widen as needed, padded with NaN."""
        count = len(columns["user"])
        check_limit("Links", self.links + count, MAX_LINKS)
        text = h5py.string_dtype("utf-8", self._names.itemsize)
        identity = {
            "station": np.full(count, station, np.int32),
            "bs": np.full(count, self._names[station]).astype(text),
        }
        for name, values in {**identity, **columns}.items():
            if name not in self._file:
                self._create(name, values)
            dataset = self._file[name]
            dataset.resize((self.links + count, *map(max, dataset.shape[1:], values.shape[1:])))
            dataset[(slice(self.links, None), *map(slice, values.shape[1:]))] = values
            self._hash.update(values.tobytes())
        self.links += count

    def _create(self, name: str, values: np.ndarray) -> None:
        chunk_rows = np.clip(_CHUNK_BYTES // max(1, values[0].nbytes), 1, _SLAB_ROWS)
        self._file.create_dataset(
            name,
            shape=(0, *values.shape[1:]),
            maxshape=(None,) * values.ndim,
            chunks=(chunk_rows, *values.shape[1:]),
            dtype=values.dtype,
            fillvalue=np.nan if values.dtype.kind == "f" else None,
            fletcher32=True,
        )

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def finish(self, summary: CacheSummary) -> None:
        self.write("stations/name", self._names)
        if None not in summary.station_positions_m:
            self.write("stations/position_m", summary.station_positions_m)
        self._file.attrs.update(
            format=CACHE_FORMAT,
            format_version=CACHE_VERSION,
            source_digest=summary.source_digest,
            settings=json.dumps(summary.settings),
            summary=json.dumps(asdict(summary)),
        )
        self._file.attrs["checksum"] = _attribute_checksum(self._file)


def _attribute_checksum(file: h5py.File) -> str:
    """A hash of the text attributes, which none of HDF5's own checksums covers."""
    texts = [file.attrs[name] for name in ("source_digest", "settings", "summary")]
    arrays = {name: file[name].attrs["array"] for name in _CODEBOOKS if name in file}
    return digest_of([int(file.attrs["format_version"]), texts, arrays])


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise BeamcliError(
            f"{path} is damaged or is not a beamcli cache ({error}). "
            "Move it away and run `beamcli prepare` again."
        ) from error
