"""Writes a report's files, and never replaces or deletes a file that a person made or edited."""

import base64
import hashlib
import html
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from beamcli.cores import in_threads
from beamcli.errors import BeamcliError
from beamcli.files import write_bytes, write_text

RECORD_NAME = ".beamcli-files.json"


class ReportFolder:
    """A folder with a hidden record of the digest of each file that a report wrote there.

    A file with any other contents was made or edited by the user, and is never replaced.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self._record = self._read_record()

    def check(self, names: Iterable[str]) -> None:
        """Raise an error if one of these files exists and is not as an earlier report wrote it."""
        for name in names:
            if (self.path / name).exists() and not self._is_ours(name):
                raise BeamcliError(
                    f"{self.path / name} was not written by a report, or has been edited since, "
                    "so it is kept. Move it away, or give another --out."
                )

    def write(self, files: Mapping[str, bytes], clearing: Iterable[str] = ()) -> None:
        """Write `files`, and remove what earlier reports wrote in the subfolders `clearing`."""
        digests = {name: _digest(content) for name, content in files.items()}
        # The record first holds both the old and the new digests, in case we crash half-way.
        for name, digest in digests.items():
            self._record[name] = [*self._record.get(name, []), digest]
        self.check(files)
        self._write_record()
        # Threads wait for the disk together.
        list(in_threads(lambda name: write_bytes(self.path / name, files[name]), files))
        for path in [path for folder in clearing for path in self.path.glob(f"{folder}/*")]:
            name = path.relative_to(self.path).as_posix()
            if name not in files and self._is_ours(name):
                path.unlink()
        kept = {name: known for name, known in self._record.items() if (self.path / name).exists()}
        self._record = kept | {name: [digest] for name, digest in digests.items()}
        self._write_record()

    def _is_ours(self, name: str) -> bool:
        path = self.path / name
        known = self._record.get(name, [])
        return bool(known) and path.is_file() and _digest(path.read_bytes()) in known

    def _read_record(self) -> dict[str, list[str]]:
        try:
            stored = json.loads((self.path / RECORD_NAME).read_bytes())
            return {name: list(digests) for name, digests in stored.items()}
        except (OSError, ValueError, AttributeError, TypeError):
            return {}

    def _write_record(self) -> None:
        write_text(self.path / RECORD_NAME, json.dumps(self._record, indent=0))


def image_html(png: Path) -> str:
    """Embed an image in HTML, since a notebook's browser may not be able to read the file."""
    encoded = base64.b64encode(png.read_bytes()).decode()
    return f'<img alt="{html.escape(png.stem)}" src="data:image/png;base64,{encoded}" width="700">'


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
