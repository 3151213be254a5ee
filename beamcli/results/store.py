"""A run's folder: run.json, immutable chunks, and regret.csv once every chunk is there."""

import csv
import hashlib
import io
import logging
import shutil
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import reduce
from itertools import compress, islice
from operator import add
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.files import replacing, spreadsheet_text
from beamcli.results.manifest import MANIFEST_NAME, Manifest, read_manifest
from beamcli.simulator.tasks.catalogue import task_class
from beamcli.simulator.totals import GAP_BINS, Outcome

TABLE_NAME = "regret.csv"

Columns = dict[str, np.ndarray]

_LOCK_NAME = ".lock"
_SCORES = ("means", "curves", "cpu_seconds", "gap_bins", "gap_counts")
# The tables that a chunk holds only under --trace. They dwarf the rest, and are read on demand.
_TRACE_TABLES = ("trace", "episodes")

_logger = logging.getLogger(__name__)


class StoredChunk(NamedTuple):
    """`links` has `station` and `user`, and whatever else the cache knew of each link."""

    links: Columns
    outcome: Outcome


@dataclass(frozen=True, repr=False)
class Run:
    """One policy with one set of settings on one cache. It serves wherever its folder would."""

    folder: Path
    manifest: Manifest
    digest: str

    @staticmethod
    def open(folder: Path) -> "Run":
        return Run(folder, *read_manifest(folder))

    @staticmethod
    def at(results: Path, manifest: Manifest) -> "Run":
        """Where that run is stored, or will be. Only the digest in a folder's name counts."""
        stored = results.glob(f"*_{manifest.digest[:12]}")
        return Run(min(stored, default=results / manifest.folder_name), manifest, manifest.digest)

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<Run of {self.label} on {self.manifest.links:,} links, in {self.folder}>"

    def _repr_html_(self) -> str:
        return Runs([self])._repr_html_()

    @property
    def label(self) -> str:
        return self.manifest.policy.label

    @property
    def table_path(self) -> Path:
        return self.folder / TABLE_NAME

    def chunk_path(self, number: int) -> Path:
        return self.folder / "chunks" / f"{number:06}.npz"

    def stored_chunks(self) -> int:
        return sum(self.chunk_path(number).exists() for number in range(self.manifest.chunks))

    # Writing. A command enters `playing`, calls `begin` before its first chunk, and then `finish`.

    @contextmanager
    def playing(self) -> Iterator[None]:
        """Hold the run's lock, after waiting for any other command that plays it."""
        from filelock import FileLock, Timeout  # Slow to import, and reports do not need it.

        made_results = not self.folder.parent.exists()
        with ExitStack() as held:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                lock = FileLock(self.folder / _LOCK_NAME)
                try:
                    held.enter_context(lock.acquire(blocking=False))
                except Timeout:
                    _logger.warning("Waiting for another command, which plays %s.", self.folder)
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

    def is_being_played(self) -> bool:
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

    def chunks_to_play(self) -> list[int]:
        """The chunks that are missing or damaged, or that lack the traces which are asked for."""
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
                    _logger.warning("%s is damaged, and is played again.", self.chunk_path(number))
        return numbers

    def begin(self, sources: Mapping[str, bytes], waiting: Collection[int]) -> None:
        """Save the manifest and a user's sources, and drop stored chunks that are played again.

        So a run that is interrupted from here on is unfinished, and never half old and half new.
        A finished run that is played again as a whole moves to a folder beside this one.
        """
        manifest, before = replace(self.manifest, requested_at=_now()), self._stored_manifest()
        if before:
            manifest = replace(manifest, contradicts=before.contradicts)
        if before and len(waiting) < manifest.chunks:
            manifest = replace(manifest, versions=_joined(before.versions, manifest.versions))
        elif before and self.stored_chunks() == manifest.chunks:
            self._move_aside()
        for path in (self.table_path, *map(self.chunk_path, waiting)):
            path.unlink(missing_ok=True)
        manifest.save(self.folder)
        for relative, source in sources.items():
            with replacing(self.folder / "source" / relative) as temporary:
                temporary.write_bytes(source)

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
        """Write regret.csv unless it is intact, and record that the run was asked for now.

        An earlier play of the run is deleted if it had the same numbers, and is otherwise kept as
        superseded.
        """
        stored = self._stored_manifest() or self.manifest
        table_digest = stored.table_digest
        if table_digest is None or table_digest != self._digest_of_table():
            self.write_table()
            table_digest = self._digest_of_table()
        contradicts = set(stored.contradicts)
        for path in self.folder.parent.glob(f"{self.folder.name}_until_*/{MANIFEST_NAME}"):
            earlier, _ = read_manifest(path.parent)
            if earlier.table_digest in (table_digest, None):
                shutil.rmtree(path.parent)
            else:
                contradicts.add(earlier.command)
        manifest = replace(
            self.manifest,
            requested_at=_now(),
            played_at=stored.played_at,
            versions=stored.versions,
            command=stored.command,
            contradicts=tuple(sorted(contradicts)),
            table_digest=table_digest,
        )
        manifest.save(self.folder)
        return replace(self, manifest=manifest)

    def has_whole_table(self) -> bool:
        """Whether regret.csv is as it was written. Formats 1 and 2 can only tell if it is there."""
        digest = self._digest_of_table()
        return digest is not None and self.manifest.table_digest in (None, digest)

    def write_table(self) -> None:
        """regret.csv: a row per link, at the horizon, averaged over repeats.

        One `%` formats a whole chunk, several times as fast as the csv module or pandas.
        """
        manifest = self.manifest
        scores = task_class(manifest.settings.task).scores(manifest.settings)
        hidden = {score.name for score in scores if not score.in_table}
        shown = [name not in hidden for name in manifest.metrics]
        stations = np.array([_csv_cell(name) for name in manifest.data.stations], object)
        numbers = ",%d,%.3f,%.3f" + ",%.7g" * sum(shown) + "\n"
        with (
            replacing(self.table_path) as temporary,
            temporary.open("w", encoding="utf-8", newline="") as stream,
        ):
            print("bs,user,x_m,y_m", *compress(manifest.metrics, shown), sep=",", file=stream)
            for links, means in zip(self._links(), self.means(), strict=True):
                cells = np.empty((len(links["user"]), 3 + sum(shown)), object)
                cells[:, 0] = links["user"]
                cells[:, 1:3] = links["position_m"][:, :2] if "position_m" in links else np.nan
                cells[:, 3:] = means[:, -1, shown]
                text = (numbers * len(cells) % tuple(cells.ravel().tolist())).replace("nan", "")
                stream.writelines(map(add, stations[links["station"]], text.splitlines(True)))

    def _stored_manifest(self) -> Manifest | None:
        return read_manifest(self.folder)[0] if (self.folder / MANIFEST_NAME).exists() else None

    def _digest_of_table(self) -> str | None:
        if not self.table_path.is_file():
            return None
        with self.table_path.open("rb") as table:
            return hashlib.file_digest(table, "sha256").hexdigest()

    def _move_aside(self) -> None:
        aside = f"{self.folder.name}_until_{datetime.now(UTC):%Y%m%dT%H%M%S%f}"
        (folder := self.folder.with_name(aside)).mkdir()
        # The manifest goes last, since it makes the folder a run.
        for name in ("source", TABLE_NAME, "chunks", MANIFEST_NAME):
            if (self.folder / name).exists():
                (self.folder / name).rename(folder / name)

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
        return map(self.read_chunk, range(self.manifest.chunks))

    def chunks(self) -> Iterator[StoredChunk]:
        """Each group of links once, over all its repeats."""
        pieces, count = self.pieces(), self.manifest.pieces
        for links, total in pieces:
            for _, piece in islice(pieces, count - 1):
                total = total._replace(
                    means=total.means.astype(float) + piece.means,
                    curves=total.curves + piece.curves,
                    gap_counts=total.gap_counts + piece.gap_counts,
                    cpu_seconds=total.cpu_seconds + piece.cpu_seconds,
                )
            yield StoredChunk(links, total._replace(means=(total.means / count).astype(np.float32)))

    def links(self) -> Columns:
        """The columns of `StoredChunk.links`, over the whole run."""
        parts = list(self._links())
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def means(self) -> Iterator[np.ndarray]:
        """Only the `means` of `chunks`, which are several times as quick to read."""
        count = self.manifest.pieces
        for first in range(0, self.manifest.chunks, count):
            pieces = (self._read_arrays(first + piece, "means")["means"] for piece in range(count))
            yield (reduce(add, (each.astype(float) for each in pieces)) / count).astype(np.float32)

    def _links(self) -> Iterator[Columns]:
        for number in range(0, self.manifest.chunks, self.manifest.pieces):
            yield _table(self._read_arrays(number, "link"), "link")

    def is_traced(self) -> bool:
        return all(columns for _, columns in self.traces("episodes"))

    def traces(self, table: str) -> Iterator[tuple[Columns, Columns]]:
        """Each chunk's links, and its "trace" or its "episodes", whose `link` indexes them.

        The table is empty if the chunk was played without --trace.
        """
        for number in range(self.manifest.chunks):
            arrays = self._read_arrays(number, "link", table)
            yield _table(arrays, "link"), _table(arrays, table)

    def _read_arrays(self, number: int, *groups: str) -> Columns:
        """The members of a chunk that have one of these names, or are of such a table."""
        path, starts = self.chunk_path(number), ("owner", *groups)
        try:
            # Reading each member to its end is what checks its CRC.
            with zipfile.ZipFile(path) as stored:
                names = stored.namelist()
                arrays = {
                    name.removesuffix(".npy"): np.load(io.BytesIO(stored.read(name)))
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


class Runs(list[Run]):
    """The finished runs that `beamcli.run` returns. A notebook shows their rankings."""

    def __repr__(self) -> str:
        labels = list(dict.fromkeys(run.label for run in self))
        listed = ", ".join([*labels[:4], "..."] if len(labels) > 4 else labels)
        folders = ", ".join(dict.fromkeys(str(run.folder.parent) for run in self))
        return f"<{len(self)} {'run' if len(self) == 1 else 'runs'} of {listed}, in {folders}>"

    def _repr_html_(self) -> str:
        from beamcli.results import comparison, tables  # Late, since both import this module.

        return tables.rankings_html(comparison.compare(self))


def _table(arrays: Columns, table: str) -> Columns:
    prefix = f"{table}_"
    return {
        name.removeprefix(prefix): values
        for name, values in arrays.items()
        if name.startswith(prefix)
    }


def _csv_cell(text: str) -> str:
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\r\n").writerow([spreadsheet_text(text), ""])
    return stream.getvalue().removesuffix(",\r\n")


def _joined(before: Mapping[str, str], versions: Mapping[str, str]) -> dict[str, str]:
    """Each piece of software's versions, as in "2.3.1, 2.4.0", where two commands share a run."""
    return {
        name: ", ".join(dict.fromkeys([*before.get(name, version).split(", "), version]))
        for name, version in versions.items()
    }


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")
