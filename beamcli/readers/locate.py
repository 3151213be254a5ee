"""From what the user typed to the files that it means: a scenario, an index or some stations."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from beamcli.errors import BeamcliError, unknown
from beamcli.files import beside
from beamcli.readers.arrays import ARRAY_SUFFIXES
from beamcli.readers.deepmimo_v3 import DeepMimoV2, DeepMimoV3
from beamcli.readers.deepmimo_v4 import DeepMimoV4
from beamcli.readers.files import (
    File,
    Folder,
    folders_in_zip,
    folders_on_disk,
    natural_order,
    reading,
)
from beamcli.readers.scenario import SYNTHETIC, Scenario
from beamcli.readers.tables import STATION_NOUNS, TEXT_SUFFIXES

BUNDLED_CITY = Path(__file__).parent / "bundled" / "munich_28ghz"
# Where DeepMIMO's own tools put their downloads.
_SHELVES = (Path("deepmimo_scenarios"), Path("scenarios"), Path("Raytracing_scenarios"))
_PARAMETER_FILE = re.compile(r"params\.json|params\.mat|(?P<prefix>.+)(?<!\.BSBS)\.params\.mat")
_SNAPSHOT = re.compile(r"scene_?\d+", re.IGNORECASE)
_STATION = re.compile(rf"(?<![a-z])(?:{STATION_NOUNS}|tx)[ _-]?\d+", re.IGNORECASE)
_DEEPSENSE_HEADER = re.compile(rb"unit1_pwr(_60ghz|\d)", re.IGNORECASE)


def locate(source: str | Path | None, folder: Path = Path()) -> Path:
    """The file or folder that `source` means, as seen from `folder`. None is the bundled city.

    A bare name is also sought, in any letter case, among DeepMIMO's downloads and the bundled city.
    """
    if source is None:
        return BUNDLED_CITY
    with reading(source):
        path = beside(folder, str(source))
        if path.exists():
            return path
        if len(Path(source).parts) > 1:
            raise BeamcliError(f"{path} does not exist.")
        shelved = [entry for shelf in _SHELVES for entry in sorted((folder / shelf).glob("[!.]*"))]
        known = [*filter(Path.is_dir, shelved), *filter(_is_zip, shelved), BUNDLED_CITY]
    for entry in sorted(known, key=lambda entry: entry.name != path.name):
        if path.name.casefold() in (entry.name.casefold(), scenario_name(entry).casefold()):
            return entry
    names = dict.fromkeys([*map(scenario_name, known), SYNTHETIC])
    raise unknown("file, folder or scenario", path.name, names)


@contextmanager
def open_scenario(path: Path, wanted: Sequence[str] = ()) -> Iterator[Scenario]:
    """The one DeepMIMO scenario in or under a folder or zip. Read its blocks inside the `with`.

    If some stations are `wanted`, the files of the others may be missing.
    """
    with ExitStack() as stack:
        yield scenario_in(path, searched_folders(path, stack), wanted)


def holds_scenario(path: Path, folders: list[Folder]) -> bool:
    return any(map(_parameter_files, folders)) or bool(_shared_parameters(path, folders))


def scenario_in(path: Path, folders: list[Folder], wanted: Sequence[str]) -> Scenario:
    """The one scenario in the `folders` of `path`."""
    if not any(map(_parameter_files, folders)) and (shared := _shared_parameters(path, folders)):
        name = f"{shared.parent.name}_{scenario_name(path)}"
        reader = DeepMimoV3 if shared.suffix == ".mat" else DeepMimoV4
        return reader(name, folders[0], wanted, File.on_disk(shared))
    folder, parameters = _only_scenario(path, folders)
    name = scenario_name(folder.path)
    snapshots = [
        each for each in folders if each.path.parent == folder.path and _has_v4_arrays(each)
    ]
    if snapshots and parameters[0] == "params.json" and not _has_v4_arrays(folder):
        return DeepMimoV4(name, snapshots[0], wanted, folder.need("params.json"))
    if parameters["prefix"]:
        return DeepMimoV2(name, folder, parameters["prefix"], wanted)
    return (DeepMimoV3 if parameters[0] == "params.mat" else DeepMimoV4)(name, folder, wanted)


def is_parameter_file(path: Path) -> bool:
    return bool(_PARAMETER_FILE.fullmatch(path.name))


def _shared_parameters(path: Path, folders: list[Folder]) -> Path | None:
    """The parameter file above `path`, if that is one time snapshot of a v3 or v4 scenario."""
    is_v4 = any(map(_has_v4_arrays, folders[:1]))
    shared = path.resolve().parent / ("params.json" if is_v4 else "params.mat")
    is_snapshot = is_v4 or _SNAPSHOT.fullmatch(path.resolve().name)
    return shared if is_snapshot and path.is_dir() and shared.is_file() else None


def _has_v4_arrays(folder: Folder) -> bool:
    return any(name.startswith("power_t") for name in folder.files)


def searched_folders(path: Path, stack: ExitStack) -> list[Folder]:
    """The folders to search. A lone zip is looked into when nothing is unpacked beside it."""
    with reading(path):
        if _is_zip(path):
            return folders_in_zip(path, stack.enter_context(zipfile.ZipFile(path)))
        if path.is_file():
            if is_parameter_file(path):
                (folder,) = folders_on_disk(path.parent, depth=0)
                for match in _parameter_files(folder):
                    if match[0] != path.name:
                        del folder.files[match[0]]
                return [folder]
            with File.on_disk(path).open():  # This names the kinds of file that it knows.
                raise BeamcliError(
                    f"{path} is neither a DeepMIMO folder or zip, nor a table "
                    f"({', '.join(TEXT_SUFFIXES)}), nor an array ({', '.join(ARRAY_SUFFIXES)})."
                )
    folders = list(folders_on_disk(path))
    zips = sorted(filter(_is_zip, (path / name for name in folders[0].files)))
    if not zips or any(map(_parameter_files, folders)) or find_index(path, folders):
        return folders
    if len(zips) > 1:
        raise BeamcliError(f"{path} holds several zips. Give one of: {_listed(zips, path)}.")
    return searched_folders(zips[0], stack)


def _only_scenario(path: Path, folders: list[Folder]) -> tuple[Folder, re.Match[str]]:
    """The folder that holds a parameter file, and that file's name."""
    found = [(folder, match) for folder in folders for match in _parameter_files(folder)]
    homes = {folder.path for folder, _ in found}
    # Version 4 takes any folder under a params.json that has no arrays beside it as a snapshot.
    bare = {
        each.path for each, match in found if match[0] == "params.json" and not _has_v4_arrays(each)
    }
    snapshots = [
        each.path
        for each in folders
        if path in each.path.parents
        and (
            _SNAPSHOT.fullmatch(each.path.name)
            or (each.path.parent in bare and _has_v4_arrays(each))
        )
    ]
    if len(snapshots) > 1 or any(place.parent in homes - bare for place in snapshots):
        raise BeamcliError(
            f"{path} holds time snapshots, and beamcli reads one scene. Give one of these "
            f"folders, unzipped: {_listed(snapshots, path)}."
        )
    if not found:
        raise BeamcliError(
            f"{path} holds no DeepMIMO scenario: there is no params.json, params.mat or "
            "<name>.params.mat in or under it. Nor does it hold a DeepSense index, or a file "
            "for each station, named like BS1_rsrp.csv. Give any other file by its own name."
        )
    if len(found) > 1:
        files = [folder.path / match[0] for folder, match in found]
        choices = _listed(homes if len(homes) == len(found) else files, path)
        raise BeamcliError(f"{path} holds several scenarios. Give one of: {choices}.")
    return found[0]


def find_index(path: Path, folders: Sequence[Folder]) -> File | None:
    """The DeepSense index that lies least deep in `folders`, if any does."""

    def is_index(file: File) -> bool:
        with reading(file), file.opener() as stream:
            return bool(_DEEPSENSE_HEADER.search(stream.readline(2**16)))

    tables = (file for each in folders for file in each.files.values() if file.suffix == ".csv")
    indexes = {Path(file.label): file for file in filter(is_index, tables)}
    depth = min((len(place.parts) for place in indexes), default=0)
    outermost = [place for place in indexes if len(place.parts) == depth]
    if len(outermost) > 1:
        raise BeamcliError(
            f"{path} holds several DeepSense indexes. Give one, unzipped: "
            f"{_listed(outermost, path)}."
        )
    return indexes[outermost[0]] if outermost else None


def station_files(folder: Folder) -> dict[str, File]:
    """Files whose names differ only in a station's, such as BS1_rsrp.csv and BS2_rsrp.csv."""
    files, patterns = {}, set()
    readable = TEXT_SUFFIXES + (ARRAY_SUFFIXES if folder.path.is_dir() else ())  # Not in a zip.
    for name in sorted(folder.files, key=natural_order):
        if (match := _STATION.search(name)) and folder.files[name].suffix in readable:
            files[match[0]] = folder.files[name]
            patterns.add(_STATION.sub("*", name, count=1))
    return files if len(patterns) == 1 else {}


def _parameter_files(folder: Folder) -> list[re.Match[str]]:
    return list(filter(None, map(_PARAMETER_FILE.fullmatch, folder.files)))


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def scenario_name(path: Path) -> str:
    """The folder's name, or the zip's without what DeepMIMO's downloader adds."""
    name = Path(os.path.abspath(path)).name  # noqa: PTH100 (a link keeps its own name)
    return re.sub(r"(_downloaded)?\.zip$", "", name, flags=re.IGNORECASE) or "scenario"


def _listed(paths: Iterable[Path], under: Path, most: int = 20) -> str:
    names = sorted((os.path.relpath(path, under) for path in paths), key=natural_order)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
