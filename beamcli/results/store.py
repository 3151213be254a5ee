"""A run's folder: run.json, immutable chunks, and regret.csv once every chunk is there."""

import io
import logging
import shutil
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from beamcli.cores import in_threads
from beamcli.errors import BeamcliError
from beamcli.files import file_digest, replacing, write_bytes
from beamcli.results.link_table import write_link_table
from beamcli.results.manifest import MANIFEST_NAME, Manifest, read_manifest
from beamcli.results.run_name import RunName
from beamcli.simulator.tasks.catalogue import task_class
from beamcli.simulator.totals import GAP_BINS, Outcome

TABLE_NAME = "regret.csv"

Columns = dict[str, np.ndarray]

_LOCK_NAME = ".lock"
# From this many links on, it pays to read chunks in threads, and to compile the writing of the CSV.
_MANY_LINKS = 50_000
_SCORES = ("means", "curves", "cpu_seconds", "gap_bins", "gap_counts")
# The tables that a chunk holds only under --trace. They dwarf the rest, and are read on demand.
_TRACE_TABLES = ("trace", "episodes")
# These fields of a manifest stay as they are when a later command reuses the run.
_OF_THE_SIMULATING_COMMAND = (
    *("played_at", "versions", "typed_command", "trained_digest", "table_digest"),
)

_logger = logging.getLogger(__name__)


class StoredChunk(NamedTuple):
    """Some links and their scores. `links` has `station`, `user` and the cache's other columns."""

    links: Columns
    outcome: Outcome


@dataclass(frozen=True, repr=False)
class Run:
    """One policy with one set of settings on one cache. It can be passed in place of its folder."""

    folder: Path
    manifest: Manifest
    digest: str

    @staticmethod
    def open(folder: Path) -> "Run":
        return Run(folder, *read_manifest(folder))

    @staticmethod
    def at(results: Path, manifest: Manifest) -> "Run":
        """Return the run with this manifest, in its folder under `results` or in a new one.

        Two runs can have the same digest but different `RunName`s, as when they read two copies of
        one file. The later folders then end in _2, _3 and so on.
        """
        manifest = manifest.stored_in(results.resolve())
        for number in count(1):
            ending = manifest.digest[:12] + (f"_{number}" if number > 1 else "")
            new_folder = results / f"{manifest.folder_stem}_{ending}"
            folder = min(results.glob(f"*_{ending}"), default=new_folder)
            run = Run(folder, manifest, manifest.digest)
            stored = run.stored_manifest()
            if stored is None or run.name.matches(replace(run, manifest=stored).name):
                break
        return run

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<Run of {self.label} on {self.manifest.links:,} links, in {self.folder}>"

    @cached_property
    def name(self) -> RunName:
        return RunName.of(self.manifest, self._results)

    @cached_property
    def _results(self) -> Path:
        return self.folder.resolve().parent

    def place(self, role: str) -> Path | None:
        """Where one of the manifest's `files` is now, allowing for a study that has been moved."""
        if role not in self.manifest.files:
            return None
        places = [Path(place) for place in self.manifest.files[role].places(self._results)]
        return next(filter(Path.exists, places), places[0])

    def with_places(self, role: str, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the settings `values` of "algo" or "impairment", with files' present paths."""
        places = {name: self.place(f"{role}.{name}") for name in values}
        return {**values, **{name: str(place) for name, place in places.items() if place}}

    @property
    def cache_path(self) -> Path:
        return self.place("cache") or Path(self.manifest.cache_path)

    @property
    def label(self) -> str:
        return self.manifest.policy.label

    @property
    def table_path(self) -> Path:
        return self.folder / TABLE_NAME

    def chunk_path(self, number: int) -> Path:
        return self.folder / "chunks" / f"{number:06}.npz"

    def stored_chunks(self) -> int:
        """Count the run's chunks that exist."""
        folder = self.chunk_path(0).parent
        names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
        return sum(f"{number:06}.npz" in names for number in range(self.manifest.chunks))

    def stored_manifest(self) -> Manifest | None:
        """The manifest that is in the folder now, if any."""
        return read_manifest(self.folder)[0] if (self.folder / MANIFEST_NAME).exists() else None

    # Writing. A command enters `locked`, calls `begin` before its first chunk, and then `finish`.

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the run's lock, after waiting for any other command that holds it.

        If nothing was stored by the end, the folders that this made are removed again.
        """
        from filelock import FileLock, Timeout  # Slow to import, and reports do not need it.

        made_results = not self.folder.parent.exists()
        with ExitStack() as held:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self.folder / _LOCK_NAME)
                try:
                    held.enter_context(lock.acquire(blocking=False))
                except Timeout:
                    _logger.warning(
                        "Waiting for another command, which is running %s.", self.folder
                    )
                    held.enter_context(lock.acquire())
            except OSError as error:
                raise BeamcliError(f"Cannot write {self.folder}: {error.strerror}.") from error
            try:
                yield
            finally:
                if {path.name for path in self.folder.glob("*")} <= {_LOCK_NAME}:
                    shutil.rmtree(self.folder, ignore_errors=True)
                    if made_results:
                        with suppress(OSError):  # Another command has stored a run there.
                            self.folder.parent.rmdir()

    def is_locked(self) -> bool:
        """Whether a command is now writing this run."""
        from filelock import FileLock, Timeout

        try:
            if (self.folder / _LOCK_NAME).exists():
                with FileLock(self.folder / _LOCK_NAME, blocking=False):
                    pass
        except Timeout:
            return True
        except OSError:  # The folder is read-only.
            pass
        return False

    def chunks_to_simulate(self) -> list[int]:
        """List the chunks to simulate: those that are missing, damaged or lack a wanted trace."""
        tables = _TRACE_TABLES if self.manifest.settings.trace else ()
        numbers = []
        for number in range(self.manifest.chunks):
            try:
                arrays = self._read_arrays(number, "link", *_SCORES, *tables)
                if not all(_table(arrays, name) for name in tables):
                    numbers.append(number)
            except BeamcliError:
                numbers.append(number)
                if self.chunk_path(number).exists():
                    _logger.warning(
                        "%s is damaged, and is simulated again.", self.chunk_path(number)
                    )
        return numbers

    def begin(self, sources: Mapping[str, bytes], waiting: Collection[int]) -> None:
        """Save the manifest and the user's sources, and delete the chunks that are `waiting`.

        A run that is interrupted after this is unfinished, and never part old and part new.
        """
        manifest, before = replace(self.manifest, requested_at=now()), self.stored_manifest()
        if before and len(waiting) < manifest.chunks:
            manifest = replace(manifest, versions=_joined(before.versions, manifest.versions))
        for path in (self.table_path, *map(self.chunk_path, waiting)):
            path.unlink(missing_ok=True)
        manifest.save(self.folder)
        for relative, source in sources.items():
            write_bytes(self.folder / relative, source)

    def write_chunk(self, number: int, chunk: StoredChunk) -> None:
        links, outcome = chunk
        counts = outcome.gap_counts.ravel()  # Most bins are empty.
        arrays: dict[str, Any] = {
            "owner": f"{self.digest} {number}",
            "means": outcome.means,
            "curves": outcome.curves,
            "cpu_seconds": outcome.cpu_seconds,
            "gap_bins": np.flatnonzero(counts),
            "gap_counts": counts[counts > 0],
        }
        tables = {"link": links} | {name: getattr(outcome, name) for name in _TRACE_TABLES}
        for table, columns in tables.items():
            arrays |= {f"{table}_{name}": values for name, values in (columns or {}).items()}
        with replacing(self.chunk_path(number)) as temporary:
            np.savez(temporary, allow_pickle=False, **arrays)

    def finish(self) -> "Run":
        """Write regret.csv unless it is intact, and record that the run was asked for now."""
        stored = self.stored_manifest() or self.manifest
        if stored.table_digest is None or stored.table_digest != self._digest_of_table():
            self._write_table()
            stored = replace(stored, table_digest=self._digest_of_table())
        kept = {name: getattr(stored, name) for name in _OF_THE_SIMULATING_COMMAND}
        manifest = replace(self.manifest, requested_at=now(), **kept)
        manifest.save(self.folder)
        return replace(self, manifest=manifest)

    def has_whole_table(self) -> bool:
        """Whether regret.csv is unchanged. For formats 1 and 2, only whether it exists."""
        digest = self._digest_of_table()
        return digest is not None and self.manifest.table_digest in (None, digest)

    def _write_table(self) -> None:
        manifest, columns = self.manifest, self.manifest.table_columns
        places = [manifest.metrics.index(name) for name in columns]
        parts = ((links, outcome.means[:, -1, places]) for links, outcome in self.chunks())
        with replacing(self.table_path) as temporary, temporary.open("wb") as stream:
            write_link_table(stream, manifest.data.stations, columns, parts, self._is_long)

    def _digest_of_table(self) -> str | None:
        return file_digest(self.table_path) if self.table_path.is_file() else None

    # Reading

    def read_chunk(self, number: int) -> StoredChunk:
        arrays = self._read_arrays(number, "link", *_SCORES)
        task = task_class(self.manifest.settings.task)
        rows = len(self.manifest.checkpoints) + bool(task.tail_reference)
        counts = np.zeros((rows, GAP_BINS), np.int64)
        counts.flat[arrays["gap_bins"]] = arrays["gap_counts"]
        outcome = Outcome(arrays["means"], arrays["curves"], counts, float(arrays["cpu_seconds"]))
        return StoredChunk(_table(arrays, "link"), outcome)

    def pieces(self) -> Iterator[StoredChunk]:
        """Every chunk as it is stored, without its traces."""
        numbers = range(self.manifest.chunks)
        if self._is_long:
            return in_threads(self.read_chunk, numbers)
        return map(self.read_chunk, numbers)

    def chunks(self) -> Iterator[StoredChunk]:
        """Yield one chunk for each group of links. Repeats that are stored apart are combined."""
        pieces = self.pieces()
        for links, total in pieces:
            if others := [piece.outcome for piece in islice(pieces, self.manifest.pieces - 1)]:
                means, curves, gap_counts, cpu_seconds, *_ = zip(total, *others, strict=True)
                mean = np.mean(means, 0, float).astype(np.float32)
                total = Outcome(mean, np.sum(curves, 0), np.sum(gap_counts, 0), sum(cpu_seconds))
            yield StoredChunk(links, total)

    def links(self) -> Columns:
        """Each link's station, user and other columns of the cache, for the whole run."""
        firsts = range(0, self.manifest.chunks, self.manifest.pieces)
        return concatenated([_table(self._read_arrays(first, "link"), "link") for first in firsts])

    @property
    def _is_long(self) -> bool:
        return self.manifest.links >= _MANY_LINKS

    def is_traced(self) -> bool:
        return all(columns for _, columns in self.traces("episodes"))

    def traces(self, table: str) -> Iterator[tuple[Columns, Columns]]:
        """Yield each chunk's links with the `table` that is named, "trace" or "episodes".

        The table's column `link` indexes those links. It is empty for a run without --trace.
        """
        for number in range(self.manifest.chunks):
            arrays = self._read_arrays(number, "link", table)
            yield _table(arrays, "link"), _table(arrays, table)

    def _read_arrays(self, number: int, *groups: str) -> Columns:
        """The arrays of a chunk whose names start with one of `groups`."""
        path, starts = self.chunk_path(number), ("owner", *groups)
        try:
            # Reading each member to its end is what checks its CRC.
            with zipfile.ZipFile(path) as stored:
                names = stored.namelist()
                arrays = {
                    name.removesuffix(".npy"): _array(stored.read(name))
                    for name in names
                    if name.startswith(starts)
                }
                # A flipped bit in the directory could rename a member, and so hide it.
                for name in (name for name in names if not name.startswith(starts)):
                    stored.open(name).close()
            if arrays["owner"] != f"{self.digest} {number}":
                raise ValueError("another run's chunk")
            if not {f"{name}.npy" for name in ("link_station", "link_user", *_SCORES)} <= {*names}:
                raise ValueError("a member is missing")
        except MemoryError:
            raise
        except Exception as error:  # A flipped bit can make a zip reader raise almost anything.
            raise BeamcliError(
                f"{path} is damaged or belongs to another run. Repeat its `beamcli run` to mend "
                "it, or move that run's folder away."
            ) from error
        return arrays


def concatenated(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _array(content: bytes) -> np.ndarray:
    """Parse the bytes of a .npy file. `np.load` would spend most of its time on the headers."""
    start = content.index(b"\n", 10) + 1
    shape, by_columns, dtype = _header(content[:start])
    values = np.frombuffer(content, dtype, offset=start)
    return values.reshape(shape, order="F" if by_columns else "C")


@lru_cache(maxsize=256)
def _header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    stream = io.BytesIO(header)
    np.lib.format.read_magic(stream)
    return np.lib.format.read_array_header_1_0(stream)


def _table(arrays: Columns, table: str) -> Columns:
    prefix = f"{table}_"
    return {
        name.removeprefix(prefix): values
        for name, values in arrays.items()
        if name.startswith(prefix)
    }


def _joined(before: Mapping[str, str], versions: Mapping[str, str]) -> dict[str, str]:
    """Merge the library versions of a resumed run, as in {"numpy": "2.3.1, 2.4.0"}."""
    return {
        name: ", ".join(dict.fromkeys([*before.get(name, version).split(", "), version]))
        for name, version in versions.items()
    }


def now() -> str:
    """The present time, as a manifest records it."""
    return datetime.now(UTC).isoformat(timespec="microseconds")
