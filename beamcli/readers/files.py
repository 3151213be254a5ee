"""Input files and folders, on disk or inside a zip, and the messages for unreadable ones."""

import hashlib
import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import IO

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_FILE_BYTES, MAX_UNZIPPED_BYTES, check_limit

_SEARCH_DEPTH = 4
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
# Files that people bring and that beamcli does not read, by a mark in their first bytes.
_UNSUPPORTED = {
    b"version https://git-lfs": "a Git LFS pointer, not the data. Fetch it with `git lfs pull`",
    b"ns3::": "an ns-3 codebook. Save its complex weights as a CSV with a row per beam",
    b'"PAA_TX"': "the output of a Q-D channel model. Give its paths to beamcli.prepare in Python",
}


@contextmanager
def reading(label: object) -> Iterator[None]:
    """Turn whatever a parser raises on a damaged file into one message that names the file."""
    try:
        yield
    except BeamcliError:
        raise
    except OSError as error:
        raise BeamcliError(f"{label} cannot be read: {error.strerror or error}.") from error
    except Exception as error:
        raise BeamcliError(f"{label} is damaged or incomplete: {error}") from error


@dataclass(frozen=True)
class File:
    """A file on disk, or in the zip `archive`. There, its `path` starts with the zip's own path."""

    path: Path
    archive: "Archive | None" = None

    def __str__(self) -> str:
        return str(self.path)

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @property
    def size_bytes(self) -> int:
        return self.archive.entry(self.path).file_size if self.archive else self.path.stat().st_size

    def stream(self) -> IO[bytes]:
        """Open the file without the checks that `open` makes."""
        if self.archive:
            return self.archive.opened.open(self.archive.entry(self.path))
        return self.path.open("rb")

    @contextmanager
    def open(self, limit_bytes: int = MAX_FILE_BYTES) -> Iterator[IO[bytes]]:
        """Open the file. An error inside the `with` block becomes a message that names it."""
        with reading(self):
            if self.suffix in _WORKBOOK_SUFFIXES:
                raise BeamcliError(f"{self} is a workbook. Save its sheet as CSV, and give that.")
            check_limit(f"Bytes in {self}", self.size_bytes, limit_bytes)
            with self.stream() as stream:
                start = stream.read(128)
                for mark, what in _UNSUPPORTED.items():
                    if mark in start:
                        raise BeamcliError(f"{self} is {what}.")
                stream.seek(0)
                yield stream


@dataclass(frozen=True)
class Folder:
    """The files that lie directly in one folder, by name."""

    path: Path
    files: dict[str, File] = field(default_factory=dict)

    def need(self, *names: str) -> File:
        """Return the first file of `names` that is in this folder, or raise an error."""
        for name in names:
            if name in self.files:
                return self.files[name]
        others = f" (or {', '.join(names[1:])})" if names[1:] else ""
        raise BeamcliError(f"{self.path} lacks {names[0]}{others}. Is the download complete?")


def folders_on_disk(path: Path, depth: int = _SEARCH_DEPTH) -> Iterator[Folder]:
    """`path` and the folders up to `depth` levels under it."""
    with reading(path):
        entries = [entry for entry in path.iterdir() if not _is_hidden(entry.name)]
        files = {entry.name: File(entry) for entry in entries if entry.is_file()}
    yield Folder(path, files)
    for entry in entries if depth else ():
        if entry.name not in files and entry.is_dir() and os.access(entry, os.R_OK | os.X_OK):
            yield from folders_on_disk(entry, depth - 1)


class Archive:
    """An open zip. `entries` lists its files, by the zip's path joined with the path inside it."""

    def __init__(self, path: Path, opened: zipfile.ZipFile) -> None:
        unzipped_bytes = sum(entry.file_size for entry in opened.infolist())
        check_limit(f"Unzipped bytes in {path}", unzipped_bytes, MAX_UNZIPPED_BYTES)
        self.opened, self.entries = opened, {}
        for entry in opened.infolist():
            parts, is_folder = (
                inner_parts(entry.filename, path),
                entry.filename.endswith(("/", "\\")),
            )
            if parts and not is_folder and not any(map(_is_hidden, parts)):
                self.entries[path.joinpath(*parts)] = entry

    def entry(self, path: Path) -> zipfile.ZipInfo:
        if path not in self.entries:
            raise BeamcliError(f"{path.parent} lacks {path.name}. Is the download complete?")
        return self.entries[path]

    def folders(self) -> list[Folder]:
        folders = {path.parent: Folder(path.parent) for path in self.entries}
        for path in self.entries:
            folders[path.parent].files[path.name] = File(path, self)
        return list(folders.values())


def inner_parts(relative: str, listed_in: object) -> tuple[str, ...]:
    """The parts of a relative path with / or \\. A path that leaves its folder is refused."""
    path = PureWindowsPath(relative)
    if path.anchor or ".." in path.parts:
        raise BeamcliError(f"{listed_in} lists '{relative}', which lies outside its own folder.")
    return path.parts


def digest_of(files: Iterable[File], limit_bytes: int = MAX_FILE_BYTES) -> str:
    """A SHA-256 of the files' contents, in order. Their names and places do not count."""
    digest = hashlib.sha256()
    for file in files:
        with file.open(limit_bytes) as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())  # type: ignore[call-overload]
    return digest.hexdigest()


def natural_order(name: object) -> list[str | int]:
    """A sort key that puts BS2 before BS10."""
    parts = re.split(r"(\d{1,18})", str(name).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
