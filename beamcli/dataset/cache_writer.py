"""Writing the HDF5 cache, a block of links at a time."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict

import h5py
import numpy as np

from beamcli.dataset.cache import (
    CACHE_FORMAT,
    CACHE_VERSION,
    CODEBOOK_ARRAYS,
    SLAB_ROWS,
    CacheSummary,
)
from beamcli.limits import MAX_LINKS, check_limit
from beamcli.radio.codebook import Codebook

_CHUNK_BYTES = 2**20


class CacheWriter:
    def __init__(
        self,
        file: h5py.File,
        stations: list[str],
        codebook: Codebook | None,
        user_codebook: Codebook | None,
        beam_ids: np.ndarray | None,
    ) -> None:
        self.links = 0
        self._file = file
        self._names = np.array([name.encode() for name in stations])
        self._hash = hashlib.sha256(self._names.tobytes())
        for name, beams in {"codebook": codebook, "user_codebook": user_codebook}.items():
            if beams is not None:
                self._write_codebook(file.create_group(name), beams)
        if beam_ids is not None:
            file.create_dataset("beam_ids", data=beam_ids, fletcher32=True)

    def _write_codebook(self, group: h5py.Group, codebook: Codebook) -> None:
        group.attrs["array"] = json.dumps(asdict(codebook.array))
        for name in CODEBOOK_ARRAYS:
            if (values := getattr(codebook, name)) is not None:
                group.create_dataset(name, data=values, fletcher32=True)
        self._hash.update(codebook.digest.encode())

    def append(self, station: int, columns: Mapping[str, np.ndarray]) -> None:
        """Add links of one station. A path table widens as needed, with NaN in unused slots."""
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
        chunk_rows = np.clip(_CHUNK_BYTES // max(1, values[0].nbytes), 1, SLAB_ROWS)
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
        self._file["stations/name"] = self._names
        if None not in summary.station_positions_m:
            self._file["stations/position_m"] = summary.station_positions_m
        self._file.attrs.update(
            format=CACHE_FORMAT,
            format_version=CACHE_VERSION,
            source_digest=summary.source_digest,
            settings=json.dumps(summary.settings),
            summary=json.dumps(asdict(summary)),
        )
