"""Sweeps in a text table: a wide one has a row for each sweep, and a long one for each reading.

Either way each reading gets a sweep, a beam and a user's beam, from a cell or from its column's
name. A table that could be read in two ways is refused, with the flag that settles it.
"""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.limits import MAX_ARRAY_BYTES, MAX_BEAMS, check_limit
from beamcli.readers.files import inner_parts, reading
from beamcli.readers.sweeps import Readings, check_bare_table, check_no_counter, in_dbm, numbered
from beamcli.readers.tables import USUAL_NAMES, Series, Table, is_named, number, read_text
from beamcli.settings.reading import ReadingSettings

DEEPSENSE_POWER = "unit1_pwr_60ghz"
# Raw fixes can be tens of metres off, so the calibrated ones come first.
DEEPSENSE_LOCATIONS = ("unit2_loc_cal", "unit2_loc")

_WIDE, _TURNED = "users,beams", "beams,users"
_LABEL_WORD = r"^[A-Za-z_ ]+[-#]?(?=\d)"  # As in "Beam 3".
_BEAM_ID = re.compile(r"[A-Za-z_ ]*\d+([.,]0+)?")
_FRACTION = re.compile(r"\d[.,]\d*[1-9]")
_ANGLE_NAMES = {"angle", "angle_deg", "az", "azimuth"}
_DEEPSENSE_COLUMN = re.compile(r"unit\d_(?!pwr_60ghz_\d)")


class _Layout(NamedTuple):
    """The columns of readings. Beams are a list of columns, or an array of the columns' numbers."""

    reading: list[int]
    beam: list[int] | np.ndarray
    user_beam: list[int] | np.ndarray


def read_sweep_table(table: Table, settings: ReadingSettings) -> Readings:
    settings.refuse(("imag", "positions"), "is for an array file; a table has columns for that")
    if (axes := settings.axes and settings.axes.replace(" ", "")) not in (None, _WIDE, _TURNED):
        raise BeamcliError(f"{table.file} is a table, so its --axes are {_WIDE} or {_TURNED}.")
    named = [f"reading={settings.variable}"] if settings.variable else []
    table.assign_roles([*settings.column, *named])
    if arrays := _deepsense_arrays(table):
        return _deepsense_readings(table, arrays, settings)

    layout, marker = _layout(table, axes), ""
    if number(word := settings.undetected or "") is None:  # A word marks them, and not a number.
        marker, settings = f"(?i)^{re.escape(word)}$", replace(settings, undetected="none")
    kind = complex if settings.unit == "amplitude" else float
    values = table.numbers(layout.reading, kind, marker)
    roles = {role: each for role, each in layout._asdict().items() if isinstance(each, list)}
    if not (axes or table.stated["reading"] or "beam" in roles):
        _check_beams(table, layout.reading, values.real)
    words = re.split(r"[\d_]+", table.names[layout.reading[0]])
    dbm, unit = in_dbm(values, settings, str(table.file), words)
    beam, user_beam = (
        table.numbers(each, blank=_LABEL_WORD) if isinstance(each, list) else each
        for each in layout[1:]
    )
    known, told = ({}, {}) if axes == _TURNED else _row_facts(table)
    sweep, rule = np.arange(len(dbm))[:, None], "A sweep is a row"
    if axes == _TURNED:
        beam = beam if "beam" in roles else sweep
        sweep, rule = np.arange(dbm.shape[1]), "A sweep is a column"
        if _repeats(*np.broadcast_arrays(beam, user_beam)):
            raise BeamcliError(f"{table.file} lists a beam twice, so its rows are not the beams.")
    elif len(roles.get("beam", ())) > 1:
        beam = np.where(np.isnan(dbm), np.nan, beam)  # A report's unused places name no beam.
    elif "beam" in roles or (user_beam.ndim == 2 and len(np.unique(user_beam)) > 1):
        arm = np.hstack([each for each in (beam, user_beam) if each.ndim == 2])
        sweep, rule = _sweep_of_each_row(table, arm, known, layout.reading)
        starts = np.unique(sweep, return_index=True)[1]
        sweep, known = sweep[:, None], {name: each[starts] for name, each in known.items()}
    pivoted, beam_ids = _pivoted(dbm, sweep, beam, user_beam, table)
    if np.isfinite(pivoted).sum() < np.isfinite(dbm).sum():
        rule += ", and repeated readings of a beam are averaged in power"
    understood = columns_understood(table, roles | told), rule
    ids = beam_ids if table.has_header or "beam" in roles else None
    return Readings(str(table.file), "CSV sweeps", pivoted, unit, known, understood, ids)


def _layout(table: Table, axes: str | None) -> _Layout:
    """Columns that are named for a role win over a numbered series."""
    roles, stated, user_beam = table.roles, table.stated, table.only("user_beam") or np.zeros(1)
    loose = sorted(stated["reading"] or table.others + roles["reading"])
    every = table.series(loose)
    of_beams = [each for each in every if is_named("beam", each.nouns[0])]
    of_readings = [each for each in every if stated["reading"] or is_named("reading", each.words)]
    lone = sorted(set(roles["reading"]).difference(*(each.columns for each in every)))

    # A report of the strongest beams: beam_1, rsrp_1, beam_2, rsrp_2, ...
    ids = [each for each in table.series(stated["beam"] or table.others) if _holds_ids(table, each)]
    if ids and of_readings:
        mixed = any(is_named("station", e.words) or is_named("user_beam", e.words) for e in every)
        if mixed or [len(each.columns) for each in ids + of_readings] != [len(ids[0].columns)] * 2:
            wanted = "one series of beams and one of their readings, or a row for each reading."
            raise table.lacks(wanted, "'reading=NAME*' or 'ignore=NAME*' to choose")
        return _Layout(of_readings[0].columns, ids[0].columns, user_beam)
    if roles["beam"] and not axes and (not every or (lone and not of_beams)):
        powers = [each for each in lone if not re.search("snr|sinr|gain", table.names[each])]
        if len(powers or lone) != 1:
            raise table.lacks("one column of readings, such as rssi_dbm.", "reading=NAME")
        return _Layout(powers or lone, table.only("beam"), user_beam)

    named = {each.words: each for each in of_beams + of_readings}.values()
    found = list(named) if named and not ids else every
    if stated["reading"]:  # Columns that are not one series are the beams in the file's order.
        found = [each for each in found if len(each.columns) == len(loose)]
    if len(found) > 1:
        listed = " and ".join(table.listed(each.columns) for each in found[:2])
        raise table.lacks(f"one of several series, such as {listed}.", "'reading=NAME*'")
    columns = [column for column in loose if table.names[column]]
    if not (found or (columns and (axes or stated["reading"][1:] or not table.has_header))):
        raise table.lacks(
            "a column for each beam, named beam_0, beam_1, ..., and not a list in one cell; or "
            "else sweep, beam and rssi_dbm.",
            f"ROLE=NAME for other names, or --axes {_WIDE} if each other column is a beam",
        )
    series = found[0] if found else Series("", [""], np.arange(len(columns))[:, None], columns)
    if axes == _TURNED:
        return _Layout(series.columns, table.only("beam") or np.zeros(1), user_beam)
    lone = [column for column in lone if column not in series.columns]
    doubt = (roles["beam"] and lone) if of_beams else (lone or _rows_may_be_beams(table, series))
    if doubt and not axes:
        raise BeamcliError(
            f"{table.file} can be read in several ways. If {table.listed(series.columns)} are "
            f"the beams, give --axes {_WIDE}; if they are sweeps, --axes {_TURNED}. If each row "
            "is one reading, give --column beam=NAME --column reading=NAME."
        )
    if len(series.nouns) == 1:
        return _Layout(series.columns, series.numbers[:, 0], user_beam)
    at_user = [bool(re.search("rx$|(rx|ue|user)_?(beam|sector)$", noun)) for noun in series.nouns]
    if sorted(at_user) == [False, True] and not roles["user_beam"]:
        return _Layout(series.columns, *series.numbers.T[np.argsort(at_user)])
    if not axes:
        raise table.lacks(f"names like tx0_rx1, a row for each reading, or --axes {_WIDE}.")
    return _Layout(sorted(series.columns), np.arange(len(series.columns)), user_beam)


def _rows_may_be_beams(table: Table, series: Series) -> bool:
    """Whether a column names beams or angles, or the series is named for sweeps."""
    labels = any(re.fullmatch(r"(?i)(beam|ssb|sector)\W?\d+", cell) for cell in table.cells[0])
    angles = _ANGLE_NAMES & set(table.names) and not is_named("reading", series.words)
    return bool(table.roles["beam"] or labels or angles or is_named("sweep", series.nouns[0]))


def _holds_ids(table: Table, series: Series) -> bool:
    """Whether a series is named for beams' numbers, and some of its first rows could be such."""
    named = table.stated["beam"] or re.fullmatch(rf"(\w+_)?{USUAL_NAMES['beam']}", series.words)
    whole = (row for row in table.cells[:20, series.columns] if not _FRACTION.search(" ".join(row)))
    rows = ([*filter(_BEAM_ID.fullmatch, row)] for row in whole)
    return bool(named) and any(1 < len(ids) == len(set(ids)) for ids in rows)


def _check_beams(table: Table, columns: list[int], values: np.ndarray) -> None:
    """Refuse supposed beams that include something else, or that leave a beam out."""
    if not table.has_header:
        check_bare_table(values, table.file)
    elif not table.names[columns[0]].startswith(("beam", "ssb", "sector")):
        check_no_counter(values, table.file, first_column=columns[0] + 1)
    for column in sorted(set(table.others) - set(columns)):
        name, value = table.header[column], number(table.cells[0, column].replace(",", "."))
        alike = value and (values <= value).any() and (values >= value).any()
        stem = table.names[column].rstrip("_0123456789")
        if re.search(r"\d", name) and (alike or is_named("reading", stem)):
            wanted = f"one spelling for its readings, and {name} may be one of them."
            raise table.lacks(wanted, f"'ignore={name}' if it is not")


def _sweep_of_each_row(
    table: Table, arm: np.ndarray, known: dict[str, np.ndarray], readings: list[int]
) -> tuple[np.ndarray, str]:
    """The sweep of each row of a log whose beams are `arm` (rows, ends), and the rule that gave it.

    The sweep columns decide, unless a beam then comes twice. In that case the time or the position
    divides them further, or else each return to the first beams. Other repeats stay in one sweep.
    """
    named, time = table.roles["sweep"], table.roles["time"]
    keys = [known[name] for name in ("station", "pass_index") if name in known]
    group = numbered(np.zeros(len(arm)), *keys, table.labels(named))
    by_name = group, f"Rows make sweeps by: {table.listed(named)}"
    if table.stated["sweep"] or (named and not _repeats(group, arm)):
        return by_name

    cycle = numbered(group, _restarts(arm, group))
    cycles, arms, read = cycle.max() + 1, numbered(arm).max() + 1, len(arm) - _repeats(cycle, arm)
    # The log keeps an order if its rounds hold four beams on average, or most of a few.
    cyclic = read >= cycles * max(1.2, min(4, 0.6 * arms)) and (cycles > 1 or read == len(arm))
    complete = read == cycles * arms
    position = [column for role in ("x", "y", "z", "lat", "lon") for column in table.roles[role]]
    for columns in filter(None, (time, position, time + position)):
        sweep = numbered(group, table.labels(columns))
        if (count := sweep.max() + 1) > len(arm) / 1.5 or _repeats(sweep, arm):
            continue
        # A clock that ticks during a sweep cuts it in pieces, or cuts across two.
        agrees = numbered(sweep, cycle).max() < count <= cycles * (1 if complete else 1.5)
        if agrees or not cyclic or read < len(arm):
            return sweep, f"Rows make sweeps by: {table.listed(named + columns)}"
        if not complete:
            raise BeamcliError(
                f"{table.file} has {count:,} sweeps by its {table.listed(columns)}, and {cycles:,} "
                "by the order of its beams. Give --column sweep=NAME or --column ignore=NAME."
            )

    for column in set(table.others) - set(readings):
        name, labels = table.header[column], table.cells[:, column]
        is_label = len(set(labels)) <= len(arm) / 2 and not _FRACTION.search(labels[0])
        if is_label and _repeats(group, labels, arm) < _repeats(group, arm):
            wanted = f"a role for {name}, which tells readings of one beam apart."
            raise table.lacks(wanted, f"'ROLE={name}' with sweep, user_beam, station or ignore")
    # A user is swept again and again, a point is measured again, and a frame's number may wrap.
    nouns = {table.names[column].partition("_")[0] for column in named}
    if named and (not cyclic or cycles == group.max() + 1 or nouns <= {"point", "location"}):
        return by_name
    if not cyclic or nouns - {"ue", "user"}:
        remedy = "sweep=NAME, or --column ignore=NAME for one whose numbers come round again"
        raise table.lacks("a column that numbers the sweeps.", remedy)
    return cycle, "A sweep ends where the order of the beams starts again"


def _repeats(*keys: np.ndarray) -> int:
    """How many rows have the same `keys` as an earlier one."""
    return len(keys[0]) - 1 - numbered(*keys).max()


def _restarts(arm: np.ndarray, group: np.ndarray) -> np.ndarray:
    """How often each row's group has gone back so far, in the order of beams that it best keeps."""
    import pandas as pd

    ranks = [numbered(arm, sort=True), numbered(arm[:, ::-1], sort=True), numbered(arm)]
    steps = pd.DataFrame(np.column_stack([*ranks, -ranks[0]])).groupby(group).diff()
    return (steps[(steps < 0).sum().idxmin()] < 0).groupby(group).cumsum().to_numpy()


def _pivoted(
    dbm: np.ndarray, sweep: np.ndarray, beam: np.ndarray, user_beam: np.ndarray, table: Table
) -> tuple[np.ndarray, np.ndarray]:
    """The mean readings (sweeps, beams, user beams), and the beams' numbers."""
    import pandas as pd

    read = ~np.isnan(dbm)
    if (nameless := read & ~(np.maximum(abs(beam), abs(user_beam)) < 2**53)).any():
        line = table.lines[nameless.any(axis=1).argmax()]
        raise BeamcliError(f"{table.file}, line {line}: a reading has no beam.")
    ends = [(each, np.unique(each[abs(each) < 2**53])) for each in (beam, user_beam)]
    ends.sort(key=lambda end: len(end[1]) == 1)  # If only the user steers, its beams are the arms.
    shape, ids = (int(sweep.max()) + 1, *(len(ids) for _, ids in ends)), ends[0][1]
    check_limit(f"Beams in {table.file}", shape[1] * shape[2], MAX_BEAMS)
    check_limit(f"Bytes of the sweeps in {table.file}", 8 * int(np.prod(shape)), MAX_ARRAY_BYTES)
    places = sweep, *(np.searchsorted(ids, each) for each, ids in ends)
    cell = np.broadcast_to(np.ravel_multi_index(places, shape, mode="clip"), dbm.shape)
    power = pd.Series(10 ** (dbm[read] / 10)).groupby(cell[read]).mean()
    mean_dbm = 10 * np.log10(power.reindex(range(np.prod(shape))).to_numpy())
    return mean_dbm.reshape(shape), ids if (ids % 1).any() else ids.astype(int)


def _row_facts(table: Table) -> tuple[dict[str, np.ndarray], dict[str, list[int]]]:
    """What the other columns say of each row, as `Readings.known`, and the columns by role."""
    known, told = table_positions(table)
    if columns := table.only("pass"):
        known["pass_index"] = table.numbers(columns)[:, 0]
    if columns := table.only("station"):
        known["station"] = table.labels(columns)[:, 0]
    # Stations may number their sweeps alike and yet differ in time, or the other way round.
    sweep, time = table.roles["sweep"], table.roles["time"]
    clues = sweep + time, sweep, time, [n for n, name in enumerate(table.names) if not name]
    if places := [(table.labels(each) + "|").sum(axis=1) for each in clues if each]:
        known["place"] = np.column_stack(places)
    told |= {role: table.roles[role] for role in ("sweep", "time", "pass", "station")}
    return known, told | {"row label": clues[-1]}


def table_positions(table: Table) -> tuple[dict[str, np.ndarray], dict[str, list[int]]]:
    """`position_m` (rows, 2 or 3) or else `degrees` (rows, 2), and the columns by role."""
    kinds = [("position_m", "x", "y", "z"), ("degrees", "lat", "lon")]
    for name, *roles in kinds[:: -1 if table.stated["lat"] else 1]:
        told = {role: table.only(role) for role in roles}
        if len(told[roles[0]]) != len(told[roles[1]]):
            raise table.lacks(f"both of {roles[0]} and {roles[1]}, or neither.", "ROLE=NAME")
        values = table.numbers([column for each in told.values() for column in each])
        if told[roles[0]] and not (empty := np.isnan(values).all(axis=0))[:2].all():
            return {name: values[:, : 2 if empty[-1] else 3]}, told
    return {}, {}


def columns_understood(table: Table, roles: dict[str, list[int]]) -> str:
    roles = roles | {"ignored": sorted(set(range(table.width)).difference(*roles.values()))}
    taken = (f"{role}: {table.listed(columns)}" for role, columns in roles.items() if columns)
    return f"Columns taken as {'; '.join(taken)}"


def _deepsense_arrays(table: Table) -> list[int]:
    """Each array's column of files in a DeepSense 6G index, unless the powers are in the table."""
    files = {name for name, cell in zip(table.names, table.cells[0], strict=True) if "txt" in cell}
    if f"{DEEPSENSE_POWER}_1" in files:
        raise BeamcliError(
            f"{table.file} is a DeepSense task index, in which each row is a time series of "
            f"sweeps. Give the scenario's own index, which has the one column {DEEPSENSE_POWER}."
        )
    own = (n for n, name in enumerate(table.names) if not _DEEPSENSE_COLUMN.match(name))
    arrays = sorted(name for name in table.names if re.fullmatch(r"unit1_pwr(_60ghz|\d)", name))
    return [table.names.index(name) for name in arrays] if arrays and not table.series(own) else []


def _deepsense_readings(index: Table, arrays: list[int], settings: ReadingSettings) -> Readings:
    powers = [_listed_numbers(index, column) for column in arrays]
    if len({power.shape for power in powers}) > 1:
        raise BeamcliError(f"{index.file} lists arrays with different numbers of beams.")
    dbm, unit = in_dbm(np.hstack(powers)[..., None], settings, str(index.file), ["linear"])
    known, told = _row_facts(index)
    if (fix := index.column(*DEEPSENSE_LOCATIONS)) is not None and not {"x", "lat"} & set(told):
        known["degrees"], told["files of fixes"] = _listed_numbers(index, fix)[:, :2], [fix]
    understood = columns_understood(index, {"files of readings": arrays} | told)
    return Readings(str(index.file), "DeepSense 6G", dbm, unit, known, (understood,))


def _listed_numbers(index: Table, column: int) -> np.ndarray:
    """The numbers in the file that each row names, (rows, numbers). An empty cell gives NaN."""
    table = np.empty((len(index.cells), 0))
    for row, relative in enumerate(index.cells[:, column]):
        if not (parts := inner_parts(relative, index.file)):
            continue
        file = index.file.beside(parts)
        with reading(file):
            values = np.array(read_text(file).replace(",", " ").split(), float)
        if not len(values):
            raise BeamcliError(f"{file} is empty. Is the download complete?")
        if not table.size:
            check_limit(f"Bytes in {index.file}", len(table) * values.nbytes, MAX_ARRAY_BYTES)
            table, first_file = np.full((len(table), len(values)), np.nan), file
        if len(values) != table.shape[1]:
            raise BeamcliError(f"{file} and {first_file} hold different counts of numbers.")
        table[row] = values
    return table
