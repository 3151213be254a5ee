"""Reading any source as paths, channels or sweeps.

A reader is a function of a `Location` and the settings. It returns the source's contents, or None
if the source is not of its kind. To add one, write its file and add it to `READERS`.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from beamcli.declarations import declared
from beamcli.errors import BeamcliError
from beamcli.radio.paths import Paths
from beamcli.readers.arrays import ARRAY_SUFFIXES
from beamcli.readers.contents import Contents
from beamcli.readers.deepmimo import read_deepmimo
from beamcli.readers.deepsense import read_deepsense
from beamcli.readers.files import File
from beamcli.readers.locate import BUNDLED_CITY, SYNTHETIC, Location, is_zip, listed_paths, locate
from beamcli.readers.matrices import matrices_in_memory, read_matrices
from beamcli.readers.scenario import PathArrays, SyntheticScenario
from beamcli.readers.sweep_tables import read_sweep_tables
from beamcli.readers.tables import TEXT_SUFFIXES
from beamcli.settings.preparing import PrepareSettings, SyntheticSettings

READERS = (read_deepmimo, read_deepsense, read_sweep_tables, read_matrices)
IN_MEMORY = "<arrays>"


@dataclass(frozen=True)
class Arrays:
    """A source in memory: an array or `Paths`, or a mapping from stations' names to either."""

    values: Any
    positions: Any = None
    name: str | None = None


def read_source(
    given: Path | str | Arrays | None, settings: PrepareSettings, stack: ExitStack
) -> tuple[Contents, str | None]:
    """A source's contents, and its absolute path or name. `stack` keeps its files open."""
    if isinstance(given, Path | str) and str(given) == SYNTHETIC and not Path(given).exists():
        return SyntheticScenario(settings), SYNTHETIC
    found = given if isinstance(given, Arrays) else locate(given)
    settings.refuse(tuple(declared(SyntheticSettings)), f"is for `prepare {SYNTHETIC}`")
    if isinstance(found, Arrays):
        # Data with the same `name` counts as one source, so preparing it again replaces its cache.
        return _in_memory(found, settings), found.name and f"{IN_MEMORY}/{found.name}"
    contents = _on_disk(Location(found, stack), settings)
    return contents, found.name if found == BUNDLED_CITY else str(found.resolve())


def _on_disk(location: Location, settings: PrepareSettings) -> Contents:
    for reader in READERS:
        if (contents := reader(location, settings)) is not None:
            return contents
    path = location.path
    if location.is_single_file:
        with File(path).open():  # `open` has better errors for some kinds of file.
            raise BeamcliError(
                f"{path} is neither a DeepMIMO folder or zip, nor a table "
                f"({', '.join(TEXT_SUFFIXES)}), nor an array ({', '.join(ARRAY_SUFFIXES)}). "
                "If it is a table in plain text, rename it to end in .csv."
            )
    held = [file.path for file in location.held_files]
    if zips := [file for file in held if file.parent == path and is_zip(file)]:
        if len(zips) > 1:
            raise BeamcliError(
                f"{path} holds several zips. Give one of: {listed_paths(zips, path)}."
            )
        return _on_disk(Location(zips[0], location.stack), settings)
    if data := [file for file in held if file.suffix.lower() in TEXT_SUFFIXES + ARRAY_SUFFIXES]:
        raise BeamcliError(
            f"{path} holds {listed_paths(data, path, 3)}, and beamcli reads one file, or an "
            "unzipped folder with one file for each station, named like BS1_rsrp.csv. Join the "
            "tables of several drives under one header, with a column `drive`. Stack the arrays of "
            "single links in the order of their users, as in numpy.save('BS1.npy', "
            "numpy.stack(arrays)). If this is a DeepMIMO scenario, its params file is missing."
        )
    raise BeamcliError(
        f"{path} holds no DeepMIMO scenario (params.json or params.mat), and no tables or arrays."
    )


def _in_memory(arrays: Arrays, settings: PrepareSettings) -> Contents:
    name, by_station = arrays.name or "arrays", {"": arrays.values}
    if isinstance(arrays.values, Mapping):
        by_station = {str(station): values for station, values in arrays.values.items()}
        if not by_station or "" in by_station:
            raise BeamcliError("A mapping of stations needs at least one, and a name for each.")
    if all(isinstance(values, Paths) for values in by_station.values()):
        named = {station or "BS1": paths for station, paths in by_station.items()}
        return PathArrays(name, named, arrays.positions)
    return matrices_in_memory(name, by_station, arrays.positions, settings)
