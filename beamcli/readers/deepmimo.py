"""The reader of DeepMIMO scenarios: it finds the scenario in a folder, and tells its version."""

import re
from pathlib import Path

from beamcli.errors import BeamcliError
from beamcli.readers.deepmimo_v3 import DeepMimoV2, DeepMimoV3
from beamcli.readers.deepmimo_v4 import DeepMimoV4
from beamcli.readers.files import File, Folder, folders_on_disk
from beamcli.readers.locate import Location, listed_paths, scenario_name
from beamcli.readers.scenario import Scenario
from beamcli.settings.preparing import PrepareSettings

_PARAMETER_FILE = re.compile(r"params\.json|params\.mat|(?P<prefix>.+)(?<!\.BSBS)\.params\.mat")
_SNAPSHOT = re.compile(r"scene_?\d+", re.IGNORECASE)


def read_deepmimo(location: Location, settings: PrepareSettings) -> Scenario | None:
    """Open the DeepMIMO scenario in a folder, zip or parameter file. Return None if it has none."""
    path, folders, wanted = location.path, location.folders, settings.bs
    found = [
        (folder, name)
        for folder in folders
        for name in filter(_PARAMETER_FILE.fullmatch, folder.files)
    ]
    if location.is_single_file and _PARAMETER_FILE.fullmatch(path.name):
        found = [(next(folders_on_disk(path.parent)), path.name)]
    if not found:
        return _one_snapshot(path, folders[0], wanted) if path.is_dir() else None

    # A scenario that moves has a folder for each time snapshot. In version 4 those have any names,
    # and lie under a params.json that has no arrays beside it.
    homes = {folder.path for folder, _ in found}
    bare = {home.path for home, name in found if name == "params.json" and not _has_v4_arrays(home)}
    snapshots = {
        folder.path: folder
        for folder in folders
        if path in folder.path.parents
        and (
            _SNAPSHOT.fullmatch(folder.path.name)
            or (folder.path.parent in bare and _has_v4_arrays(folder))
        )
    }
    if len(snapshots) > 1 or any(place.parent in homes - bare for place in snapshots):
        raise BeamcliError(
            f"{path} holds time snapshots, and beamcli reads one scene. Give one of these "
            f"folders, unzipped: {listed_paths(snapshots, path)}."
        )
    if len(found) > 1:
        files = [folder.path / name for folder, name in found]
        choices = listed_paths(homes if len(homes) == len(found) else files, path)
        raise BeamcliError(f"{path} holds several scenarios. Give one of: {choices}.")

    ((folder, parameters),) = found
    name, file = scenario_name(folder.path), folder.need(parameters)
    if parameters == "params.json":
        arrays = next(iter(snapshots.values()), folder) if bare else folder
        return DeepMimoV4(name, arrays, wanted, file)
    if parameters == "params.mat":
        return DeepMimoV3(name, folder, wanted)
    return DeepMimoV2(name, folder, parameters.removesuffix(".params.mat"), wanted)


def _one_snapshot(path: Path, folder: Folder, wanted: tuple[str, ...]) -> Scenario | None:
    """The scenario in a time snapshot whose parameter file lies in the folder above."""
    is_v4, parent = _has_v4_arrays(folder), path.resolve().parent
    shared = parent / ("params.json" if is_v4 else "params.mat")
    if not ((is_v4 or _SNAPSHOT.fullmatch(path.resolve().name)) and shared.is_file()):
        return None
    version = DeepMimoV4 if is_v4 else DeepMimoV3
    return version(f"{parent.name}_{scenario_name(path)}", folder, wanted, File(shared))


def _has_v4_arrays(folder: Folder) -> bool:
    return any(name.startswith("power_t") for name in folder.files)
