"""Telling what kind of source the user gave, and opening it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from beamcli.dataset.from_channels import channel_source
from beamcli.dataset.from_paths import traced_source
from beamcli.dataset.from_sweeps import sweep_source
from beamcli.dataset.sources import IN_MEMORY, Source, unnamed_location
from beamcli.declarations import declared
from beamcli.errors import BeamcliError, unknown
from beamcli.radio.paths import Paths
from beamcli.readers.formats.folders import File
from beamcli.readers.formats.text import TEXT_SUFFIXES, read_table
from beamcli.readers.formats.variables import ARRAY_SUFFIXES, Variable
from beamcli.readers.locate import (
    BUNDLED_CITY,
    holds_scenario,
    is_parameter_file,
    locate,
    scenario_in,
    scenario_name,
    searched_folders,
)
from beamcli.readers.matrices import Matrix, checked_positions_m, named_axes, open_matrix
from beamcli.readers.measured import deepsense, layouts
from beamcli.readers.path_arrays import PathArrays
from beamcli.readers.synthetic import SYNTHETIC, SyntheticScenario
from beamcli.settings.preparing import PrepareSettings, ReadingSettings, SyntheticSettings

_READING = tuple(name for name in declared(ReadingSettings) if name != "weights_unit")


@dataclass(frozen=True)
class Arrays:
    """A source in memory: an array or `Paths`, or a mapping from stations' names to either."""

    values: Any
    positions: Any = None
    name: str | None = None


@contextmanager
def open_source(given: Path | str | Arrays | None, settings: PrepareSettings) -> Iterator[Source]:
    with ExitStack() as stack:
        if isinstance(given, Path | str) and str(given) == SYNTHETIC and not Path(given).exists():
            settings.refuse(_READING, "is for reading a file")
            source = traced_source(SyntheticScenario(settings), SYNTHETIC, settings)
        else:
            settings.refuse(tuple(declared(SyntheticSettings)), f"is for `prepare {SYNTHETIC}`")
            if isinstance(given, Arrays):
                source = _in_memory(given, settings)
            else:
                source = _on_disk(locate(given), settings, stack)
        names = [station.name for station in source.stations]
        for name in settings.named_stations:
            if name not in names:
                raise unknown("station", name, names)
        yield source


def _on_disk(path: Path, settings: PrepareSettings, stack: ExitStack) -> Source:
    location = path.name if path == BUNDLED_CITY else str(path.resolve())
    suffix = path.suffix.lower()
    if path.is_file() and suffix in TEXT_SUFFIXES + ARRAY_SUFFIXES and not is_parameter_file(path):
        return _of_files({"": File.on_disk(path)}, path, location, settings, stack)
    folders = searched_folders(path, stack)
    if not holds_scenario(path, folders):
        if index := layouts.find_index(path, folders):
            return _of_files({"": index}, path, location, settings, stack)
        filled = [folder for folder in folders if folder.files]
        if filled and (files := layouts.station_files(filled[0])):
            return _of_files(files, path, location, settings, stack)
    scenario = scenario_in(path, folders, settings.bs)
    settings.refuse(_READING, "is for measured sweeps and matrices, not for a DeepMIMO scenario")
    return traced_source(scenario, location, settings)


def _of_files(
    files: dict[str, File], path: Path, location: str, settings: PrepareSettings, stack: ExitStack
) -> Source:
    """`files` has a file for each station's name, or under "" one that holds all the stations."""
    name = path.stem if "" in files else scenario_name(path)
    if next(iter(files.values())).suffix in TEXT_SUFFIXES:
        tables = {station: read_table(file) for station, file in files.items()}
        first = next(iter(tables.values()))
        read = {key: layouts.table_readings(each, settings, first) for key, each in tables.items()}
        return sweep_source(layouts.joined_stations(name, str(path), read), location, settings)
    opened = {key: open_matrix(Path(file.label), settings, stack) for key, file in files.items()}
    matrices = {station: matrix for station, (matrix, _) in opened.items()}
    position_m = next(iter(opened.values()))[1]
    return _of_matrices(name, location, matrices, position_m, settings, path)


def _in_memory(arrays: Arrays, settings: PrepareSettings) -> Source:
    """Arrays of one name are one source, so that preparing it again corrects it."""
    given, name = arrays.values, arrays.name or "arrays"
    by_station = (
        {str(key): each for key, each in given.items()}
        if isinstance(given, Mapping)
        else {"": given}
    )
    if not by_station or (isinstance(given, Mapping) and "" in by_station):
        raise BeamcliError("A mapping of stations needs at least one, and a name for each.")
    location = arrays.name and f"{IN_MEMORY}/{arrays.name}"
    if all(isinstance(each, Paths) for each in by_station.values()):
        settings.refuse(_READING, "has no meaning for paths")
        named = {station or "BS1": paths for station, paths in by_station.items()}
        scenario = PathArrays(name, named, arrays.positions)
        return traced_source(scenario, location or unnamed_location(scenario.digest), settings)
    settings.refuse(("variable", "imag", "positions"), "names a file, and the source is an array")
    matrices = {}
    for station, each in by_station.items():
        values = Variable.of(f"The array of {station}" if station else "The array", each)
        matrices[station] = matrix = Matrix(values, named_axes(values, settings.axes))
    position_m = None
    if arrays.positions is not None:
        position_m = checked_positions_m(
            Variable.of("positions", arrays.positions), matrix.size("users")
        )
    return _of_matrices(name, location, matrices, position_m, settings, None)


def _of_matrices(
    name: str,
    location: str | None,
    matrices: dict[str, Matrix],
    position_m: np.ndarray | None,
    settings: PrepareSettings,
    path: Path | None,
) -> Source:
    """`matrices` has a matrix for each station's name, or under "" one that holds them all."""
    first = next(iter(matrices.values()))
    if "" not in matrices and "stations" in first.axes:
        raise BeamcliError("Each station has an array of its own, so --axes cannot have stations.")
    if first.holds_channels:
        stations = {station: (matrix, 0) for station, matrix in matrices.items()}
        if "" in matrices:
            stations = {f"BS{index + 1}": (first, index) for index in range(first.size("stations"))}
        return channel_source(name, location, stations, position_m, settings)
    if position_m is not None and any(
        each.size("users") != len(position_m) for each in matrices.values()
    ):
        raise BeamcliError(
            "The stations have different numbers of users, and one set of positions."
        )
    read = {
        station: layouts.matrix_readings(matrix, name, bool(settings.axes), position_m)
        for station, matrix in matrices.items()
    }
    readings = layouts.joined_stations(name, str(path or name), read)
    if path and "" in matrices:
        readings = deepsense.with_siblings(readings, path)
    return sweep_source(readings, location, settings)
