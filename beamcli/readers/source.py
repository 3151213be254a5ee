"""Telling what kind of source the user gave, and reading it as paths, channels or sweeps."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from beamcli.declarations import declared
from beamcli.errors import BeamcliError
from beamcli.radio.paths import Paths
from beamcli.readers import locate
from beamcli.readers.arrays import ARRAY_SUFFIXES, Variable, check_shape, read_array, real
from beamcli.readers.files import File
from beamcli.readers.matrices import (
    Channels,
    Matrix,
    checked_positions_m,
    matrix_readings,
    named_axes,
    open_matrix,
)
from beamcli.readers.scenario import SYNTHETIC, PathArrays, Scenario, SyntheticScenario
from beamcli.readers.sweep_tables import DEEPSENSE_LOCATIONS, DEEPSENSE_POWER, read_sweep_table
from beamcli.readers.sweeps import Readings, Sweeps, joined_stations, sweeps_of
from beamcli.readers.tables import TEXT_SUFFIXES, read_table
from beamcli.settings.preparing import PrepareSettings, SyntheticSettings
from beamcli.settings.reading import WEIGHT_SETTINGS, ReadingSettings

IN_MEMORY = "<arrays>"

_NOT_FOR_PATHS = tuple(name for name in declared(ReadingSettings) if name not in WEIGHT_SETTINGS)

Contents = Scenario | Channels | Sweeps


@dataclass(frozen=True)
class Arrays:
    """A source in memory: an array or `Paths`, or a mapping from stations' names to either."""

    values: Any
    positions: Any = None
    name: str | None = None


def read_source(
    given: Path | str | Arrays | None, settings: PrepareSettings, stack: ExitStack
) -> tuple[Contents, str | None]:
    """What the source holds, and where it lies. Its files stay open as long as `stack` does."""
    if isinstance(given, Path | str) and str(given) == SYNTHETIC and not Path(given).exists():
        settings.refuse(_NOT_FOR_PATHS, "is for reading a file")
        return SyntheticScenario(settings), SYNTHETIC
    found = given if isinstance(given, Arrays) else locate.locate(given)
    settings.refuse(tuple(declared(SyntheticSettings)), f"is for `prepare {SYNTHETIC}`")
    if isinstance(found, Arrays):
        # Arrays of one name are one source, so that preparing it again corrects it.
        return _in_memory(found, settings), found.name and f"{IN_MEMORY}/{found.name}"
    location = found.name if found == locate.BUNDLED_CITY else str(found.resolve())
    return _on_disk(found, settings, stack), location


def _on_disk(path: Path, settings: PrepareSettings, stack: ExitStack) -> Contents:
    readable = path.suffix.lower() in TEXT_SUFFIXES + ARRAY_SUFFIXES
    if path.is_file() and readable and not locate.is_parameter_file(path):
        return _of_files({"": File.on_disk(path)}, path, settings, stack)
    folders = locate.searched_folders(path, stack)
    if not locate.holds_scenario(path, folders):
        if index := locate.find_index(path, folders):
            return _of_files({"": index}, path, settings, stack)
        filled = [folder for folder in folders if folder.files]
        if filled and (files := locate.station_files(filled[0])):
            return _of_files(files, path, settings, stack)
    scenario = locate.scenario_in(path, folders, settings.bs)
    settings.refuse(_NOT_FOR_PATHS, "is for measured sweeps and matrices, not for DeepMIMO")
    return scenario


def _of_files(
    files: dict[str, File], path: Path, settings: PrepareSettings, stack: ExitStack
) -> Contents:
    """`files` has a file for each station's name, or under "" one that holds all the stations."""
    name = Path(files[""].label).stem if "" in files else locate.scenario_name(path)
    if next(iter(files.values())).suffix in TEXT_SUFFIXES:
        read = {key: read_sweep_table(read_table(file), settings) for key, file in files.items()}
        return sweeps_of(name, joined_stations(str(path), read), settings)
    opened = {key: open_matrix(Path(file.label), settings, stack) for key, file in files.items()}
    _, position_m, understood = next(iter(opened.values()))
    matrices = {station: matrix for station, (matrix, *_) in opened.items()}
    contents = _of_matrices(name, matrices, position_m, settings, path)
    return contents._replace(understood=contents.understood + understood)


def _in_memory(arrays: Arrays, settings: PrepareSettings) -> Contents:
    given, name = arrays.values, arrays.name or "arrays"
    by_station = {"": given}
    if isinstance(given, Mapping):
        by_station = {str(key): each for key, each in given.items()}
        if not by_station or "" in by_station:
            raise BeamcliError("A mapping of stations needs at least one, and a name for each.")
    if all(isinstance(each, Paths) for each in by_station.values()):
        settings.refuse(_NOT_FOR_PATHS, "has no meaning for paths")
        named = {station or "BS1": paths for station, paths in by_station.items()}
        return PathArrays(name, named, arrays.positions)
    for_files = ("variable", "column", "imag", "positions")
    settings.refuse(for_files, "is for reading a file, and the source is an array")
    matrices, position_m = {}, None
    for station, each in by_station.items():
        values = Variable.of(f"The array of {station}" if station else "The array", each)
        matrices[station] = matrix = Matrix(values, named_axes(values, settings.axes))
    if arrays.positions is not None:
        places = Variable.of("positions", arrays.positions)
        position_m = checked_positions_m(places, matrix.size("users"))
    return _of_matrices(name, matrices, position_m, settings, None)


def _of_matrices(
    name: str,
    matrices: dict[str, Matrix],
    position_m: np.ndarray | None,
    settings: PrepareSettings,
    path: Path | None,
) -> Channels | Sweeps:
    """`matrices` has a matrix for each station's name, or under "" one that holds them all."""
    first = next(iter(matrices.values()))
    if "" not in matrices and "stations" in first.axes:
        raise BeamcliError("Each station has an array of its own, so --axes cannot have stations.")
    if first.holds_channels:
        stations = {station: (matrix, 0) for station, matrix in matrices.items()}
        if "" in matrices:
            stations = {f"BS{index + 1}": (first, index) for index in range(first.size("stations"))}
        return Channels(name, stations, position_m, (first.understood,))
    read = {key: matrix_readings(each, settings, position_m) for key, each in matrices.items()}
    readings = joined_stations(str(path or name), read)
    if path and path.suffix.lower() == ".npy" and f"_{DEEPSENSE_POWER}_" in name:
        name, readings = (
            name.partition(f"_{DEEPSENSE_POWER}_")[0] or name,
            _with_siblings(readings, path),
        )
    return sweeps_of(name, readings, settings)


def _with_siblings(readings: Readings, path: Path) -> Readings:
    """A DeepSense export takes its passes and positions from the arrays beside it."""
    known, understood = dict(readings.known), readings.understood
    wanted = {"pass_index": (("seq_index",), 1), "degrees": (DEEPSENSE_LOCATIONS, 2)}
    for key, (columns, width) in wanted.items():
        places = (path.with_name(path.name.replace(DEEPSENSE_POWER, column)) for column in columns)
        place = next(filter(Path.exists, places), None)
        if place and not (key == "degrees" and "position_m" in known):
            file = File.on_disk(place)
            values = real(read_array(file), file, np.float64)
            values = values[:, None] if values.ndim == 1 else values
            check_shape(values, (len(readings.dbm), width), file, path)
            known[key] = values if width > 1 else values[:, 0]
            understood = (
                f"{'Positions' if width > 1 else 'Passes'} from {place.name}",
                *understood,
            )
    return readings._replace(known=known, understood=understood)
