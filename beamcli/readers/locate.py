"""From what the user typed to an open scenario."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from beamcli.errors import BeamcliError, unknown
from beamcli.readers.deepmimo.scenario import Scenario
from beamcli.readers.deepmimo.v2 import DeepMimoV2
from beamcli.readers.deepmimo.v3 import DeepMimoV3
from beamcli.readers.deepmimo.v4 import DeepMimoV4
from beamcli.readers.formats.folders import (
    File,
    Folder,
    folders_in_zip,
    folders_on_disk,
    natural_order,
    reading,
)

BUNDLED_CITY = Path(__file__).parent / "bundled" / "munich_28ghz"
# Where DeepMIMO's own tools put their downloads.
_SHELVES = (Path("deepmimo_scenarios"), Path("scenarios"), Path("Raytracing_scenarios"))
_PARAMETER_FILE = re.compile(r"params\.json|params\.mat|(?P<prefix>.+)(?<!\.BSBS)\.params\.mat")
_SNAPSHOT = re.compile(r"scene_?\d+", re.IGNORECASE)


def locate(source: str | Path | None) -> Path:
    """The file or folder that `source` means. None is the bundled city.

    A bare name is also sought, in any letter case, among DeepMIMO's downloads and the bundled city.
    """
    if source is None:
        return BUNDLED_CITY
    with reading(source):
        path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises on an unknown user)
        if path.exists():
            return path
        if len(path.parts) > 1:
            raise BeamcliError(f"{path} does not exist.")
        shelved = [entry for shelf in _SHELVES for entry in sorted(shelf.glob("[!.]*"))]
        known = [*filter(Path.is_dir, shelved), *filter(_is_zip, shelved), BUNDLED_CITY]
    for entry in sorted(known, key=lambda entry: entry.name != path.name):
        if path.name.casefold() in (entry.name.casefold(), _scenario_name(entry).casefold()):
            return entry
    raise unknown("file, folder or scenario", path.name, dict.fromkeys(map(_scenario_name, known)))


@contextmanager
def open_scenario(path: Path, wanted: Sequence[str] = ()) -> Iterator[Scenario]:
    """The one DeepMIMO scenario in or under a folder or zip. Read its blocks inside the `with`.

    If some stations are `wanted`, the files of the others may be missing.
    """
    with ExitStack() as stack:
        folders = _folders(path, stack)
        above = path.resolve().parent
        snapshot = _SNAPSHOT.fullmatch(_scenario_name(path)) and not _parameter_files(folders[0])
        if snapshot and (shared := above / "params.mat").is_file():
            name = f"{above.name}_{_scenario_name(path)}"
            yield DeepMimoV3(name, folders[0], wanted, File.on_disk(shared))
            return
        folder, parameters = _only_scenario(path, folders)
        name = _scenario_name(folder.path)
        if parameters["prefix"]:
            yield DeepMimoV2(name, folder, parameters["prefix"], wanted)
        elif parameters[0] == "params.mat":
            yield DeepMimoV3(name, folder, wanted)
        else:
            yield DeepMimoV4(name, folder, wanted)


def _folders(path: Path, stack: ExitStack) -> list[Folder]:
    """The folders to search. A lone zip is looked into when nothing is unpacked beside it."""
    with reading(path):
        if _is_zip(path):
            return folders_in_zip(path, stack.enter_context(zipfile.ZipFile(path)))
        if path.is_file():
            if _PARAMETER_FILE.fullmatch(path.name):
                (folder,) = folders_on_disk(path.parent, depth=0)
                for match in _parameter_files(folder):
                    if match[0] != path.name:
                        del folder.files[match[0]]
                return [folder]
            raise BeamcliError(
                f"{path} is neither a DeepMIMO folder or zip, nor sweeps as .npy or .csv."
            )
    folders = list(folders_on_disk(path))
    zips = sorted(filter(_is_zip, (path / name for name in folders[0].files)))
    if any(map(_parameter_files, folders)) or not zips:
        return folders
    if len(zips) > 1:
        raise BeamcliError(f"{path} holds several zips. Give one of: {_listed(zips, path)}.")
    return _folders(zips[0], stack)


def _only_scenario(path: Path, folders: list[Folder]) -> tuple[Folder, re.Match[str]]:
    """The folder that holds a parameter file, and that file's name."""
    found = [(folder, match) for folder in folders for match in _parameter_files(folder)]
    homes = {folder.path for folder, _ in found}
    inner = [folder.path for folder in folders if path in folder.path.parents]
    snapshots = [place for place in inner if _SNAPSHOT.fullmatch(place.name)]
    if len(snapshots) > 1 or any(place.parent in homes for place in snapshots):
        raise BeamcliError(
            f"{path} holds time snapshots, and beamcli reads one scene. Give one of these "
            f"folders, unzipped: {_listed(snapshots, path)}."
        )
    if not found:
        raise BeamcliError(
            f"{path} holds no DeepMIMO scenario: there is no params.json, params.mat or "
            "<name>.params.mat in or under it."
        )
    if len(found) > 1:
        files = [folder.path / match[0] for folder, match in found]
        choices = _listed(homes if len(homes) == len(found) else files, path)
        raise BeamcliError(f"{path} holds several scenarios. Give one of: {choices}.")
    return found[0]


def _parameter_files(folder: Folder) -> list[re.Match[str]]:
    return list(filter(None, map(_PARAMETER_FILE.fullmatch, folder.files)))


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def _scenario_name(path: Path) -> str:
    """The folder's name, or the zip's without what DeepMIMO's downloader adds."""
    name = Path(os.path.abspath(path)).name  # noqa: PTH100 (a link keeps its own name)
    return re.sub(r"(_downloaded)?\.zip$", "", name, flags=re.IGNORECASE) or "scenario"


def _listed(paths: Iterable[Path], under: Path, most: int = 20) -> str:
    names = sorted((os.path.relpath(path, under) for path in paths), key=natural_order)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
