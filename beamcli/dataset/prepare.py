"""`prepare`: select the links of a source, and write them to a cache with their true RSRP."""

import logging
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from rich.filesize import decimal

from beamcli.dataset.cache import CacheWriter, is_cache, open_cache
from beamcli.dataset.codebooks import draw_element_gains
from beamcli.dataset.locations import default_path, remember_latest, study_path
from beamcli.dataset.sources import Block, Columns, MeasuredSource, Source, open_source
from beamcli.dataset.split import Part, choose_part
from beamcli.dataset.summary import CacheSummary
from beamcli.errors import BeamcliError
from beamcli.files import check_output, digest_of, names_a_file, replacing
from beamcli.provenance.own_code import source_digest
from beamcli.radio.codebook import batches
from beamcli.readers.source import Arrays
from beamcli.settings.preparing import FILE_SETTINGS, PrepareSettings

_PREVIEW_USERS = 50_000
_LARGE_BYTES = 10**9
# A link's user, station, position and other narrow columns take about this much.
_OTHER_BYTES = 40
# Two values of RSRP that differ by less than this are equal up to float32 rounding.
_FLAT_DB = 1e-4

_logger = logging.getLogger("beamcli")


@dataclass(frozen=True)
class Prepared:
    """A cache that `prepare` wrote or reused. It can be given wherever a cache's path is wanted.

    understood: sentences that say how each column or axis of the source was read.
    """

    path: Path
    summary: CacheSummary
    reused: bool
    understood: tuple[str, ...] = ()

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        summary = self.summary
        return f"<Prepared {self.path}: {summary.links:,} links of {summary.beams:,} beams>"


class Selection:
    """The links of a source that a cache keeps. With a `stride` of n, only every nth block counts.

    left_out: how many users `links` has dropped so far, by cause.
    """

    def __init__(self, source: Source, stride: int = 1) -> None:
        self.source, self.stride, settings = source, stride, source.settings
        self.users = source.contents.users // stride * len(source.wanted_stations)
        self.left_out: Counter[str] = Counter()
        self.part: Part | None = None
        if settings.part:
            # All stations decide the parts, so that a user's part does not depend on --bs.
            places = map(self.places, source.contents.stations)
            self.part = choose_part(source.name, places, settings.part, settings.val_share)

    def places(self, station: str) -> Iterator[Columns]:
        """Yield a station's links in blocks of user numbers, positions and passes, without RSRP."""
        for block in self.source.blocks(station):
            rows = self._candidates(block, Counter())
            yield {name: values[rows] for name, values in block.places.items()}

    def links(self, station: str, progress: Callable[[int], object]) -> Iterator[Columns]:
        """Yield the cache's columns for a station's links. `progress` gets each block's size."""
        for block in islice(self.source.blocks(station), 0, None, self.stride):
            yield from self._links_of(block)
            progress(len(block.places["user"]))

    def _links_of(self, block: Block) -> Iterator[Columns]:
        candidates = self._candidates(block, self.left_out)
        for batch in batches(len(candidates), self.source.arms):
            rows = candidates[batch]
            columns = {name: values[rows] for name, values in block.places.items()}
            columns |= block.columns(rows)
            best_dbm, worst_dbm = columns["rewards_dbm"].max(1), columns["rewards_dbm"].min(1)
            # A link whose beams are all equal has no best beam, unless there is only one beam.
            flat = (best_dbm <= worst_dbm + _FLAT_DB) & (self.source.arms > 1)
            faults = {"whose paths cancel": np.isneginf(best_dbm), "with all beams equal": flat}
            if len(kept := _without(faults, self.left_out)):
                yield {name: values[kept] for name, values in columns.items()}

    def _candidates(self, block: Block, left_out: Counter[str]) -> np.ndarray:
        settings, faults = self.source.settings, {}
        if settings.region:
            if "position_m" not in block.places:
                raise BeamcliError("--region needs positions, and this source has none.")
            low_m, high_m = np.sort(np.reshape(settings.region, (2, 2)), axis=0)
            place_m = block.places["position_m"][:, :2]
            faults["outside the region"] = ((place_m < low_m) | (place_m > high_m)).any(axis=1)
        faults |= block.faults
        if self.part:
            faults |= self.part.faults(block.places["user"])
        return _without(faults, left_out)


def _without(faults: dict[str, np.ndarray], left_out: Counter[str]) -> np.ndarray:
    """Return the rows that no mask in `faults` marks. Count the rest in `left_out` by cause."""
    kept = np.ones(len(next(iter(faults.values()))), bool)
    for cause, applies in faults.items():
        left_out[cause] += int((kept & applies).sum())
        kept &= ~applies
    return np.flatnonzero(kept)


def prepare(
    source: Any = None, out: Path | str | None = None, *, name: str | None = None, **settings: Any
) -> Prepared:
    """Write the cache of `source` (by default the bundled city), unless `out` is up to date.

    `source` is a file, a folder or a scenario's name. It may also be data in memory: a NumPy
    array of channels or sweeps, a `Paths`, or a mapping from stations' names to either. In that
    case `positions` may be an array too, and `name` names the scenario. The other keywords are the
    flags of `beamcli prepare`.

    Example: `prepare(out="train.h5", part="train", antennas=32, beams=64, codebook="dft")`.
    """
    if isinstance(source, str | PathLike | None):
        if name is not None:
            raise BeamcliError("`name` is for a source of arrays. Name a file's cache with `out`.")
        source = Path(source) if isinstance(source, PathLike) else source
    else:
        source = Arrays(source, settings.pop("positions", None), name)
    path = Path(out).expanduser() if out else None
    prepared = ensure_cache(source, PrepareSettings.of(settings), path)
    remember_latest(prepared.path)
    return prepared


def ensure_cache(
    location: Path | str | Arrays | None,
    settings: PrepareSettings,
    out: Path | None,
    tagged: bool = False,
) -> Prepared:
    """Reuse the cache at `out` if it has this source and these settings, and else write it.

    Without `out` the cache goes to `cache/`. If `tagged`, its name there includes a digest of the
    settings, so that the caches of a parameter study do not replace each other.
    """
    with open_source(location, settings) as source:
        out = out or (study_path(source) if tagged else default_path(source))
        return _reusable(out, source) or _written(out, Selection(source))


def preview_cache(
    location: Path | str | None, settings: PrepareSettings, scratch: Path, out: Path | None = None
) -> tuple[Prepared, float]:
    """Return a cache for a dry run, and how many times larger the full cache would be.

    The full cache is returned if it exists and is up to date. Otherwise a sample of the source is
    written into the folder `scratch`.
    """
    with open_source(location, settings) as source:
        if existing := _reusable(out or study_path(source), source):
            return existing, 1.0
        stride = 1 + source.contents.users // _PREVIEW_USERS
        path = scratch / (out.name if out else "preview.h5")
        return _written(path, Selection(source, stride)), float(stride)


def _reusable(path: Path, source: Source) -> Prepared | None:
    """The cache at `path` if it is up to date. A file of another kind there is refused."""
    check_output(path, "a cache", is_cache)
    if path.exists() and path.stat().st_size:
        with open_cache(path) as old:
            if old.summary.recipe == _recipe(source) and old.is_intact():
                return Prepared(path, old.summary, reused=True, understood=source.understood)
    return None


def _recipe(source: Source) -> str:
    """A hash of everything that decides a cache's contents, the code included."""
    beams = [part and part.digest for part in (source.codebook, source.probing_codebook)]
    code = source_digest("readers", "radio", "dataset", "settings", "provenance")
    identity = [source.name, source.location, source.contents.digest]
    return digest_of([*identity, source.settings.changed(), beams, code])


def _written(path: Path, selection: Selection) -> Prepared:
    source = selection.source
    with replacing(path) as temporary:
        _check_room(path, selection)
        with temporary.open("w+b") as stream, CacheWriter(stream, source.wanted_stations) as writer:
            summary = _write(writer, selection)
    return Prepared(path, summary, reused=False, understood=source.understood)


def _check_room(path: Path, selection: Selection) -> None:
    """Warn of a cache over 1 GB, and refuse one that will not fit on its disk."""
    source = selection.source
    link_bytes = 4 * (source.arms + source.probing_beams) + source.channel_bytes + _OTHER_BYTES
    most_bytes = selection.users * link_bytes
    free_bytes = shutil.disk_usage(path.parent).free
    if most_bytes > free_bytes:
        # The estimate counts users without a link too, so count the real links before refusing.
        links = 0
        for station in source.wanted_stations:
            for places in selection.places(station):
                links += len(places["user"])
                if links * link_bytes > free_bytes:
                    raise BeamcliError(
                        f"{path} would take up to {decimal(most_bytes)}, and its disk has "
                        f"{decimal(free_bytes)} free. Keep less with --bs, --region or --beams, "
                        "or give --out on another disk."
                    )
        most_bytes = links * link_bytes
    if most_bytes >= _LARGE_BYTES:
        _logger.warning("%s will take up to %s.", path, decimal(most_bytes))


@contextmanager
def _progress_bar(users: int, title: str) -> Iterator[Callable[[int], object]]:
    """Give a function that advances a bar. tqdm is slow to start, so only a terminal gets one."""
    if not sys.stderr.isatty():
        yield lambda users: None
        return
    from tqdm import tqdm

    with tqdm(total=users, desc=title, unit=" users", leave=False) as bar:
        yield bar.update


def _write(writer: CacheWriter, selection: Selection) -> CacheSummary:
    source, contents = selection.source, selection.source.contents
    settings, names = source.settings, source.wanted_stations
    rotations_deg = [settings.rotation_of(name) for name in names]
    codebook = source.codebook and source.codebook.turned(rotations_deg[0])
    writer.write_codebook("codebook", codebook)
    writer.write_codebook("user_codebook", source.user_codebook)
    writer.write_codebook("probing_codebook", source.probing_codebook)
    writer.write("beam_ids", source.beam_ids)
    if codebook and settings.imperfect:
        gains = [draw_element_gains(settings, name, codebook.array.elements) for name in names]
        writer.write("stations/element_gains", np.array(gains))
    undetected = 0
    with _progress_bar(selection.users, source.name) as advance:
        for index, station in enumerate(names):
            for columns in selection.links(station, advance):
                writer.append(index, columns)
                if source.detect_dbm is not None:
                    undetected += int((columns["rewards_dbm"] < source.detect_dbm).sum())
    left_out = {cause: count for cause, count in selection.left_out.items() if count}
    if not writer.links:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in left_out.items())
        raise BeamcliError(f"{source.name} has no link to keep ({causes or 'it is empty'}).")
    ends, masts_m = (codebook, source.user_codebook), map(contents.stations.get, names)
    summary = CacheSummary(
        scenario=source.name,
        source_format=contents.format,
        source_digest=contents.digest,
        frequency_hz=contents.frequency_hz,
        settings=asdict(settings),
        stations=names,
        station_positions_m=[None if mast_m is None else mast_m.tolist() for mast_m in masts_m],
        links=writer.links,
        beams=source.arms,
        left_out=left_out,
        recipe=_recipe(source),
        digest=writer.digest,
        user_beams=source.user_beams,
        station_rotations_deg=[list(rotation_deg) for rotation_deg in rotations_deg],
        location=source.location,
        detect_dbm=source.detect_dbm,
        undetected_share=undetected / (writer.links * source.arms),
        probing_beams=source.probing_beams,
        codebook_digest=digest_of([end.digest for end in ends if end]) if codebook else None,
        measured=isinstance(source, MeasuredSource),
        file_paths={
            name: str(Path(text).expanduser().resolve())
            for name in FILE_SETTINGS
            if (text := getattr(settings, name)) and names_a_file(text)
        },
        origin_deg=contents.origin_deg,
    )
    writer.finish(summary)
    return summary
