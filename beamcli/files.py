"""Writing files safely, and the digests and format stamps that identify them."""

import hashlib
import json
import os
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from beamcli.errors import BeamcliError


def beside(folder: Path, text: str) -> Path:
    """Return the path `text`, with ~ expanded, taken from `folder` unless it is absolute."""
    return folder / os.path.expanduser(text)  # noqa: PTH111 (Path's raises on an unknown user)


def names_a_file(text: str, folder: Path = Path()) -> bool:
    """Whether `text` is the path of a file, taken from `folder`. Invalid paths give False."""
    return os.path.isfile(beside(folder, text))  # noqa: PTH113 (Path's raises on a long name)


def relative_path(path: Path, folder: Path) -> str:
    """Return `path` relative to `folder`, or absolute if they are on different Windows drives."""
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:
        return path.absolute().as_posix()


def check_output(path: Path, kind: str, is_of_kind: Callable[[Path], object]) -> None:
    """Refuse an output path that holds anything but an empty file or a file of the output's kind.

    Every command calls this before it starts its work. If `is_of_kind` raises an error, the file
    is not of that kind. Example: `check_output(out, "a file of weights", holds_weights)`.
    """
    if file := next(filter(Path.is_file, path.parents), None):
        raise BeamcliError(f"Cannot write {path}, because {file} is a file and not a folder.")
    if not path.exists():
        return
    with suppress(Exception):
        if path.is_file() and (path.stat().st_size == 0 or is_of_kind(path)):
            return
    raise BeamcliError(
        f"{path} already exists and is not {kind}, so beamcli will not replace it. "
        "Choose another name, or move it away."
    )


def holds_weights(path: Path) -> bool:
    """Whether `path` is a `torch.save` file that has a training record or a layer's weights."""
    with zipfile.ZipFile(path) as archive:
        names = {name.rpartition("/")[2]: name for name in archive.namelist()}
        return "training_records.jsonl" in names or b".weight" in archive.read(names["data.pkl"])


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path to write to, and rename it to `path` once the data is on disk.

    A crash or an error therefore leaves the old file whole.
    """
    temporary = path.with_name(f".{uuid.uuid4().hex[:12]}.tmp{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise BeamcliError(f"Cannot write {path}: {cause}.") from error


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def digest_of(value: Any) -> str:
    """The SHA-256 hash of any value that JSON can hold, in hexadecimal."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """The SHA-256 hash of a file's bytes, in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def spreadsheet_text(text: str) -> str:
    """Return `text`, with an apostrophe in front if a spreadsheet would take it for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def check_format(path: Path, stamp: Any, kind: str, newest: int) -> None:
    """Refuse a file of another kind, or one that a later release of beamcli wrote.

    `stamp` is the mapping in the file that holds its `format` and its `format_version`.
    """
    if str(stamp.get("format")) != kind:
        raise BeamcliError(f"{path} is not a {kind}.")
    if int(stamp["format_version"]) > newest:
        raise BeamcliError(
            f"{path} has format version {stamp['format_version']}, and this beamcli reads up to "
            f"{newest}: upgrade beamcli."
        )
