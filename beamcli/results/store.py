"""A run's folder: run.json, immutable chunks, and regret.csv once every chunk is there."""

import csv
import io
import json
import logging
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import compress, islice, starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.files import replacing, spreadsheet_text
from beamcli.results.manifest import Manifest, read_manifest
from beamcli.simulator.tasks.catalogue import task_class
from beamcli.simulator.totals import GAP_BINS, Outcome

TABLE_NAME = "regret.csv"

_logger = logging.getLogger(__name__)


class StoredChunk(NamedTuple):
    """`links` has `station` and `user`, and whatever else the cache knew of each link."""

    links: dict[str, np.ndarray]
    outcome: Outcome


@dataclass(frozen=True)
class Run:
    folder: Path
    manifest: Manifest
    digest: str

    @staticmethod
    def open(folder: Path) -> "Run":
        return Run(folder, *read_manifest(folder))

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

    def begin(self, sources: Mapping[str, bytes], outdated: list[int]) -> None:
        """Save the manifest and a user's source, and drop stored chunks that are played again.

        So a run that is interrupted from here on is unfinished, and never half old and half new.
        """
        self.manifest.save(self.folder)
        for relative, source in sources.items():
            with replacing(self.folder / "source" / relative) as temporary:
                temporary.write_bytes(source)
        for path in (self.table_path, *map(self.chunk_path, outdated)) if outdated else ():
            path.unlink(missing_ok=True)

    def write_chunk(self, number: int, chunk: StoredChunk) -> None:
        arrays: dict[str, Any] = {f"link_{name}": values for name, values in chunk.links.items()}
        arrays |= chunk.outcome._asdict() | {"opened": json.dumps(chunk.outcome.opened)}
        del arrays["trace"], arrays["episodes"]
        # Most bins are empty.
        counts = arrays.pop("gap_counts").ravel()
        arrays |= {"gap_bins": np.flatnonzero(counts), "gap_counts": counts[counts > 0]}
        with replacing(self.chunk_path(number)) as temporary:
            np.savez(temporary, allow_pickle=False, owner=f"{self.digest} {number}", **arrays)

    def read_chunk(self, number: int) -> StoredChunk:
        path, task = self.chunk_path(number), task_class(self.manifest.settings.task)
        try:
            # Reading each member to its end is what checks its CRC.
            with zipfile.ZipFile(path) as stored:
                arrays = {
                    member.filename[:-4]: np.load(io.BytesIO(stored.read(member)))
                    for member in stored.infolist()
                }
            if arrays["owner"] != f"{self.digest} {number}":
                raise ValueError("another run's chunk")
            rows = len(self.manifest.checkpoints) + bool(task.tail_reference)
            counts = np.zeros((rows, GAP_BINS), np.int64)
            counts.flat[arrays["gap_bins"]] = arrays["gap_counts"]
            seconds, opened = float(arrays["cpu_seconds"]), str(arrays.get("opened", "{}"))
            outcome = Outcome(
                arrays["means"], arrays["curves"], counts, seconds, json.loads(opened)
            )
        except MemoryError:
            raise
        except Exception as error:  # A flipped bit can make a zip reader raise almost anything.
            raise BeamcliError(
                f"{path} is damaged or belongs to another run. Repeat its `beamcli run` to mend "
                "it, or move that run's folder away."
            ) from error
        links = {name[5:]: values for name, values in arrays.items() if name.startswith("link_")}
        return StoredChunk(links, outcome)

    def pieces(self) -> Iterator[StoredChunk]:
        """Every chunk as it is stored."""
        return map(self.read_chunk, range(self.manifest.chunks))

    def chunks(self) -> Iterator[StoredChunk]:
        """Each group of links once, over all its repeats."""
        pieces, count = self.pieces(), self.manifest.pieces
        for links, total in pieces:
            for _, piece in islice(pieces, count - 1):
                total = Outcome(
                    total.means.astype(float) + piece.means,
                    total.curves + piece.curves,
                    total.gap_counts + piece.gap_counts,
                    total.cpu_seconds + piece.cpu_seconds,
                    total.opened | piece.opened,
                )
            yield StoredChunk(links, total._replace(means=(total.means / count).astype(np.float32)))

    def chunks_to_play(self, unchanged: Callable[[str, str], bool]) -> list[int]:
        """The chunks that are missing or damaged, or that read a file which has changed since.

        `unchanged(file, digest)` tells the last.
        """
        numbers = []
        for number in range(self.manifest.chunks):
            try:
                if not all(starmap(unchanged, self.read_chunk(number).outcome.opened.items())):
                    numbers.append(number)
            except BeamcliError:
                numbers.append(number)
                if self.chunk_path(number).exists():
                    _logger.warning("%s is damaged, and is played again.", self.chunk_path(number))
        return numbers

    def has_whole_table(self) -> bool:
        if not self.table_path.exists():
            return False
        with self.table_path.open("rb") as table:
            return sum(line.endswith(b"\n") for line in table) > self.manifest.links

    def write_table(self) -> None:
        """regret.csv: a row per link, at the horizon, averaged over repeats."""
        stations = np.array([spreadsheet_text(name) for name in self.manifest.data.stations])
        settings = self.manifest.settings
        hidden = {
            each.name for each in task_class(settings.task).scores(settings) if not each.in_table
        }
        shown = [name not in hidden for name in self.manifest.metrics]
        with (
            replacing(self.table_path) as temporary,
            temporary.open("w", encoding="utf-8", newline="") as stream,
        ):
            writer = csv.writer(stream, lineterminator="\n")
            writer.writerow(["bs", "user", "x_m", "y_m", *compress(self.manifest.metrics, shown)])
            for links, outcome in self.chunks():
                places = links.get("position_m", np.full((len(links["user"]), 2), np.nan))
                columns = [
                    stations[links["station"]].tolist(),
                    links["user"].tolist(),
                    *(_numbers(axis, ".3f") for axis in places[:, :2].T),
                    *(_numbers(metric, ".7g") for metric in outcome.means[:, -1, shown].T),
                ]
                writer.writerows(zip(*columns, strict=True))


def _numbers(values: np.ndarray, style: str) -> list[str]:
    """An unknown value is an empty cell."""
    return [format(value, style) if value == value else "" for value in values.tolist()]
