"""Finding the file or folder that a user named, and the files in it."""

import os
import re
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from beamcli.errors import BeamcliError, unknown
from beamcli.files import beside
from beamcli.readers.columns import STATION_NOUNS
from beamcli.readers.files import Archive, File, Folder, folders_on_disk, natural_order, reading

SYNTHETIC = "synthetic"
BUNDLED_CITY = Path(__file__).parent / "bundled" / "munich_28ghz"
# The folders into which DeepMIMO's own tools put their downloads.
_DOWNLOADS = ("deepmimo_scenarios", "scenarios", "Raytracing_scenarios")
_STATION = re.compile(rf"(?<![a-z])(?:{STATION_NOUNS}|tx)[ _-]?\d+", re.IGNORECASE)


def locate(source: str | Path | None, folder: Path = Path()) -> Path:
    """The file or folder that `source` means, as seen from `folder`. None is the bundled city.

    A bare name is also sought, in any letter case, among DeepMIMO's downloads and the bundled city.
    """
    if source is None:
        return BUNDLED_CITY
    with reading(source):
        if (path := beside(folder, str(source))).exists():
            return path
        if len(Path(source).parts) > 1:
            raise BeamcliError(f"{path} does not exist.")
        found = [entry for name in _DOWNLOADS for entry in sorted((folder / name).glob("[!.]*"))]
        known = [*filter(Path.is_dir, found), *filter(is_zip, found), BUNDLED_CITY]
    # Names match whatever their case, but a scenario with exactly the given name is preferred.
    for entry in sorted(known, key=lambda entry: entry.name != path.name):
        if path.name.casefold() in (entry.name.casefold(), scenario_name(entry).casefold()):
            return entry
    names = dict.fromkeys([*map(scenario_name, known), SYNTHETIC])
    raise unknown("file, folder or scenario", path.name, names)


class Location:
    """A source's file, folder or zip. Files that readers open stay open until `stack` closes."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path, self.stack = path, stack
        self.is_single_file = path.is_file() and not is_zip(path)
        self.name = path.stem if self.is_single_file else scenario_name(path)

    @cached_property
    def folders(self) -> list[Folder]:
        """The folder and those under it, or the folders in the zip. A single file has none."""
        if not is_zip(self.path):
            return [] if self.is_single_file else list(folders_on_disk(self.path))
        with reading(self.path):
            return Archive(
                self.path, self.stack.enter_context(zipfile.ZipFile(self.path))
            ).folders()

    @property
    def held_files(self) -> list[File]:
        return [file for folder in self.folders for file in folder.files.values()]

    def files(self, suffixes: tuple[str, ...]) -> dict[str, File]:
        """The files with these suffixes that make one source, by their station's name.

        A single file holds all stations, and has the key "". In a folder, the names must differ
        only in the station, as BS1_rsrp.csv and BS2_rsrp.csv do.
        """
        if self.is_single_file:
            return {"": File(self.path)} if self.path.suffix.lower() in suffixes else {}
        files, patterns = {}, set()
        held = next((folder.files for folder in self.folders if folder.files), {})
        for name in sorted(held, key=natural_order):
            if (station := _STATION.search(name)) and held[name].suffix in suffixes:
                files[station[0]] = held[name]
                patterns.add(_STATION.sub("*", name, count=1))
        return files if len(patterns) == 1 else {}


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def scenario_name(path: Path) -> str:
    """The folder's name, or the zip's name without the ending that DeepMIMO's downloader adds."""
    name = Path(os.path.abspath(path)).name  # noqa: PTH100 (a link keeps its own name)
    return re.sub(r"(_downloaded)?\.zip$", "", name, flags=re.IGNORECASE) or "scenario"


def listed_paths(paths: Iterable[Path], under: Path, most: int = 20) -> str:
    """List up to `most` paths in one text for a message, relative to the folder `under`."""
    names = sorted((os.path.relpath(path, under) for path in paths), key=natural_order)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
