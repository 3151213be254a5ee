"""From a source to a cache of bandit instances."""

import re
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from tqdm import tqdm

from beamcli.errors import BeamcliError
from beamcli.files import digest_of, replacing
from beamcli.instances.cache import CacheSummary, open_cache
from beamcli.instances.cache_writer import CacheWriter
from beamcli.instances.latest import CACHE_FOLDER, remember_latest
from beamcli.instances.sources import Columns, Source, open_source
from beamcli.provenance import source_digest
from beamcli.readers.locate import locate
from beamcli.settings.preparing import PrepareSettings

# Rewards that differ by less are equal up to float32 rounding.
_FLAT_DB = 1e-4
_PREVIEW_USERS = 50_000


@dataclass(frozen=True)
class Prepared:
    path: Path
    summary: CacheSummary
    reused: bool


def prepare(
    source: Path | str | None = None, out: Path | str | None = None, **settings: Any
) -> Prepared:
    """Write the cache of `source` (by default the bundled city), unless `out` is up to date.

    The keywords are those of `PrepareSettings`.
    """
    prepared = ensure_cache(
        source, PrepareSettings.of(settings), Path(out).expanduser() if out else None
    )
    remember_latest(prepared.path)
    return prepared


def ensure_cache(
    location: Path | str | None, settings: PrepareSettings, out: Path | None, tagged: bool = False
) -> Prepared:
    """If `tagged`, the default file name carries a digest, so that a study's caches coexist."""
    with open_source(locate(location), settings) as source:
        path = out or _default_path(source, settings, tagged)
        return _reusable(path, source, settings) or _written(path, source, settings)


def preview_cache(
    location: Path | str | None, settings: PrepareSettings, scratch: Path
) -> tuple[Prepared, float]:
    """A study's cache if it exists, else a part of it in `scratch`; and whole size over part."""
    with open_source(locate(location), settings) as source:
        if existing := _reusable(_default_path(source, settings, True), source, settings):
            return existing, 1.0
        stride = 1 + source.users // _PREVIEW_USERS
        part = replace(source, blocks=lambda station: source.blocks(station, stride))
        return _written(scratch / "preview.h5", part, settings), float(stride)


def _default_path(source: Source, settings: PrepareSettings, tagged: bool) -> Path:
    tag = f"-{digest_of([source.digest, settings.changed()])[:8]}" if tagged else ""
    return CACHE_FOLDER / (re.sub(r"[^\w.-]+", "_", source.name) + f"{tag}.h5")


def _reusable(path: Path, source: Source, settings: PrepareSettings) -> Prepared | None:
    if path.exists() and path.stat().st_size:
        # This also refuses to overwrite anything that is not a cache.
        with open_cache(path) as old:
            if old.summary.recipe == _recipe(source, settings) and old.is_intact():
                return Prepared(path, old.summary, reused=True)
    return None


def _written(path: Path, source: Source, settings: PrepareSettings) -> Prepared:
    # HDF5's own driver reports a full disk badly; a Python file raises a plain OSError.
    with (
        replacing(path) as temporary,
        temporary.open("w+b") as stream,
        h5py.File(stream, "w", rdcc_nbytes=0) as file,
    ):
        summary = _write(file, source, settings)
    return Prepared(path, summary, reused=False)


def _recipe(source: Source, settings: PrepareSettings) -> str:
    beams = source.codebook.digest if source.codebook else None
    code = source_digest([__name__])
    return digest_of([source.name, source.digest, settings.changed(), beams, code])


def _write(file: h5py.File, source: Source, settings: PrepareSettings) -> CacheSummary:
    names = [station.name for station in source.stations]
    writer = CacheWriter(file, names, source.codebook)
    left_out = Counter({"with bad readings": source.bad_sweeps})
    pairs = source.users * len(names)
    with tqdm(total=pairs, desc=source.name, unit=" pairs", leave=False, disable=None) as progress:
        for index, station in enumerate(source.stations):
            for columns in source.blocks(station):
                kept = _links_among(columns, settings, left_out)
                if kept.any():
                    writer.append(index, {name: values[kept] for name, values in columns.items()})
                progress.update(len(kept))
    if not writer.links:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in (+left_out).items())
        raise BeamcliError(f"{source.name} has no link to keep ({causes or 'it is empty'}).")
    summary = CacheSummary(
        scenario=source.name,
        source_format=source.format,
        source_digest=source.digest,
        frequency_hz=source.frequency_hz,
        settings=asdict(settings),
        stations=names,
        station_positions_m=[
            None if station.position_m is None else station.position_m.tolist()
            for station in source.stations
        ],
        links=writer.links,
        beams=source.beams,
        left_out=dict(+left_out),
        recipe=_recipe(source, settings),
        digest=writer.digest,
    )
    writer.finish(summary)
    return summary


def _links_among(columns: Columns, settings: PrepareSettings, left_out: Counter[str]) -> np.ndarray:
    """Which pairs are links. The others are counted in `left_out`, each under its first cause."""
    rewards_dbm = columns["rewards_dbm"]
    best_dbm, worst_dbm = rewards_dbm.max(axis=1), rewards_dbm.min(axis=1)
    causes = {}
    if settings.region:
        if "position_m" not in columns:
            raise BeamcliError("--region needs positions, and this source has none.")
        low_m, high_m = np.sort(np.reshape(settings.region, (2, 2)), axis=0)
        place_m = columns["position_m"][:, :2]
        causes["outside the region"] = ~((low_m <= place_m) & (place_m <= high_m)).all(axis=1)
    causes["without a path"] = np.isneginf(best_dbm)
    # A lone beam is trivially equal to itself, and still makes a valid problem.
    causes["with all beams equal"] = (best_dbm <= worst_dbm + _FLAT_DB) & (rewards_dbm.shape[1] > 1)
    kept = np.ones(len(best_dbm), bool)
    for cause, applies in causes.items():
        left_out[cause] += int((kept & applies).sum())
        kept &= ~applies
    return kept
