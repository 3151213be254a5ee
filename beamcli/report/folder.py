"""A report's folder, in which a report replaces and removes only what a report wrote."""

import hashlib
import html
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from beamcli.errors import BeamcliError
from beamcli.files import replacing, write_text

RECORD_NAME = ".beamcli-files.json"


class ReportFolder:
    """A hidden record lists each file that was written, with the digests of what it may hold.

    So a file that the user has made, or edited since, is known to be theirs.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self._record = self._read_record() or self._files_of_an_unrecorded_report()

    def check(self, names: Iterable[str]) -> None:
        """Refuse if one of these files is there, and is the user's."""
        for name in names:
            if (self.path / name).exists() and not self._is_ours(name):
                raise BeamcliError(
                    f"{self.path / name} was not written by a report, or has been edited since, "
                    "so it is kept. Move it away, or give another --out."
                )

    def write(self, files: Mapping[str, bytes], clearing: str | None = None) -> None:
        """Write `files`, and remove what earlier reports wrote in the subfolder `clearing`."""
        digests = {name: _digest(content) for name, content in files.items()}
        # Recorded first, beside the old contents, so that a crash leaves no file unrecorded.
        for name, digest in digests.items():
            self._record[name] = [*self._record.get(name, []), digest]
        self.check(files)
        self._write_record()
        for name, content in files.items():
            with replacing(self.path / name) as temporary:
                temporary.write_bytes(content)
        for path in self.path.glob(f"{clearing}/*") if clearing else ():
            name = f"{clearing}/{path.name}"
            if name not in files and self._is_ours(name):
                path.unlink()
        kept = {name: each for name, each in self._record.items() if (self.path / name).exists()}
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

    def _files_of_an_unrecorded_report(self) -> dict[str, list[str]]:
        """Release 0.1.0 kept no record. Its page vouches for its tables, and its figures' names
        hold a digest or a study's number."""
        page = self._text("index.html")
        if "<title>beamcli report</title>" not in page or "Made with beamcli 0.1.0." not in page:
            return {}
        tabulars = map(html.unescape, re.findall(r"<pre>(.*?)</pre>", page, re.DOTALL))
        names = ["index.html"]
        names += ["summary.tex"] * (self._text("summary.tex") == "\n".join(tabulars))
        names += ["summary.csv"] * self._text("summary.csv").startswith("run,scenario,task,algo,")
        names += [
            f"figures/{path.name}"
            for path in self.path.glob("figures/*")
            if re.fullmatch(r"(.*_T\d+_[0-9a-f]{6}|study\d+_against)_\w+\.(png|pdf)", path.name)
        ]
        return {name: [_digest((self.path / name).read_bytes())] for name in names}

    def _text(self, name: str) -> str:
        path = self.path / name
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
