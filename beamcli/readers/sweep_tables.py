"""The reader of sweeps in text tables. `layouts.py` decides where each reading belongs."""

import re
from dataclasses import replace

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_ARRAY_BYTES, MAX_BEAMS, check_limit
from beamcli.readers.columns import Columns
from beamcli.readers.files import File
from beamcli.readers.layouts import BY_COLUMNS, BY_ROWS, choose_layout
from beamcli.readers.locate import Location
from beamcli.readers.numbering import count_of, numbered
from beamcli.readers.positions import positions_in_columns
from beamcli.readers.sweeps import Readings, Sweeps
from beamcli.readers.tables import TEXT_SUFFIXES, number, read_table
from beamcli.readers.units import in_dbm, mean_dbm, unit_in_name
from beamcli.settings.reading import ReadingSettings


def read_sweep_tables(location: Location, settings: ReadingSettings) -> Sweeps | None:
    """The sweeps in one table, or in a table for each station."""
    if not (files := location.files(TEXT_SUFFIXES)):
        return None
    by_station = {station: table_readings(file, settings) for station, file in files.items()}
    return Sweeps(location.name, str(location.path), by_station, settings)


def table_columns(file: File, settings: ReadingSettings) -> Columns:
    """A table, with the roles that `--column` and `--variable` give its columns."""
    settings.refuse(("imag", "positions"), "is for an array file; a table has columns for that")
    reading = [f"reading={settings.variable}"] if settings.variable else []
    return Columns(read_table(file), [*settings.column, *reading])


def table_readings(file: File, settings: ReadingSettings) -> Readings:
    """The readings of a table in any layout, as sweeps by beams."""
    axes = settings.axes and settings.axes.replace(" ", "")
    if axes not in (None, BY_ROWS, BY_COLUMNS):
        raise BeamcliError(f"{file} is a table, so its --axes are {BY_ROWS} or {BY_COLUMNS}.")
    columns = table_columns(file, settings)
    table, layout = columns.table, choose_layout(columns, axes)
    used, keys, rule, cut_short = layout
    known: dict[str, np.ndarray] = {}
    if not layout.sweeps_are_columns:
        known, described = row_facts(columns, np.unique(keys["sweep"], return_index=True)[1])
        used |= described
    if cut_short is not None and not settings.insist:
        known["cut short"] = cut_short
    sweep, known = _with_blocks(keys, known)
    rule += "".join(f" of one {role}'s columns" for role in ("station", "user") if role in keys)

    marker = ""
    if settings.undetected and number(settings.undetected) is None:
        # The marker is a word such as "lost", so its cells are emptied before they become numbers.
        marker = f"(?i)^{re.escape(settings.undetected)}$"
        settings = replace(settings, undetected="none")
    kind = float if all(map(table.is_numeric, used["reading"])) else complex
    values = table.numbers(used["reading"], kind, marker)
    unit = unit_in_name(table.header[used["reading"][0]])
    summary, has_ids = columns.summary(used), table.has_header or used.get("beam")
    del columns, table  # A long table takes as much memory as all that follows.

    dbm, meaning = in_dbm(values, settings, str(file), unit)
    del values
    pivoted, beam_ids = _pivoted(dbm, sweep, keys.pop("beam"), keys.pop("user_beam", None), file)
    if np.isfinite(pivoted).sum() < np.isfinite(dbm).sum():
        rule += ", and repeated readings of a beam are averaged in power"
    ids = beam_ids if has_ids else None
    return Readings(str(file), "CSV sweeps", pivoted, meaning, known, (summary, rule), ids)


def row_facts(
    columns: Columns, rows: np.ndarray
) -> tuple[dict[str, np.ndarray], dict[str, list[int]]]:
    """Read the position, station, pass, user, sweep number and time of `rows`, where present.

    The result is those values, in the form of `Readings.known`, and the columns used, by role.
    """
    table = columns.table
    known, used = positions_in_columns(columns)
    known = {kind: values[rows] for kind, values in known.items()}
    used |= {role: columns.roles[role] for role in ("sweep", "user", "time")}
    used |= {role: columns.only(role) for role in ("pass", "station")}
    used["row label"] = [column for column in range(table.width) if not table.names[column]]
    for role in filter(used.get, ("sweep", "user", "time", "pass", "row label")):
        values = [table.values(column)[rows].astype(object) for column in used[role]]
        known[role] = np.column_stack(values)
    if used["station"]:
        known["station"] = table.text(used["station"])[rows, 0]
    return known, used


def _with_blocks(
    keys: dict[str, np.ndarray], known: dict[str, np.ndarray]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Give each user or station its own sweeps, where a row holds several side by side.

    The result is each reading's sweep number, and `known` with a row for each of the new sweeps.
    """
    if not (roles := [role for role in ("station", "user") if role in keys]):
        return keys["sweep"], known
    block = numbered(*(keys[role] for role in roles), sort=True)
    sweeps, firsts = count_of(keys["sweep"]), np.unique(block, return_index=True)[1]
    known = {name: np.concatenate([values] * len(firsts)) for name, values in known.items()}
    for role in roles:
        names = [f"{value:g}" for value in keys[role][firsts]]
        known[role] = np.array(names, object).repeat(sweeps)
    return block * sweeps + keys["sweep"], known


def _pivoted(
    dbm: np.ndarray, sweep: np.ndarray, beam: np.ndarray, user_beam: np.ndarray | None, file: File
) -> tuple[np.ndarray, np.ndarray]:
    """Arrange readings as (sweeps, beams, user beams), and return the file's beam numbers too.

    Repeated readings are averaged in power, and a beam without a reading gets NaN.
    """
    if beam.shape == dbm.shape and dbm.shape[1] > 1:
        beam = np.where(np.isnan(dbm), np.nan, beam)  # An empty reading has no beam.
    ends = [beam, np.zeros(1) if user_beam is None else user_beam]
    ids = [(distinct := np.unique(end))[~np.isnan(distinct)] for end in ends]
    if len(ids[0]) == 1:  # If only the user steers, the user's beams are the ones to choose from.
        ends, ids = ends[::-1], ids[::-1]
    sweeps, beams, user_beams = count_of(sweep), len(ids[0]), len(ids[1])
    check_limit(f"Beams in {file}", beams * user_beams, MAX_BEAMS)
    check_limit(f"Bytes of the sweeps in {file}", 8 * sweeps * beams * user_beams, MAX_ARRAY_BYTES)
    cell = (sweep * beams + np.searchsorted(ids[0], ends[0]).astype(np.int32)) * user_beams
    cell = cell + np.searchsorted(ids[1], ends[1]).astype(np.int32)
    pivoted = mean_dbm(dbm, cell, sweeps * beams * user_beams).reshape(sweeps, beams, user_beams)
    return pivoted, ids[0] if (ids[0] % 1).any() else ids[0].astype(int)
