"""The layouts that a table of sweeps can have.

Each layout is one function in `LAYOUTS`. It returns a `Layout` if it can account for every numeric
column: by a role, as readings, or as a column that cannot be a lost beam or reading. Otherwise it
raises `Declined` with the reason, or returns None if the table does not resemble it at all. A table
is read only if exactly one layout fits.
"""

import re
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.readers.columns import (
    ID_SUFFIX,
    USUAL_NAMES,
    Columns,
    Series,
    is_named,
    numbered,
    numbered_series,
)
from beamcli.readers.logs import Declined, check_other_columns, divide_log
from beamcli.readers.unnamed_columns import check_columns_are_beams, check_rows_are_sweeps

BY_ROWS, BY_COLUMNS = "users,beams", "beams,users"

_LABEL_WORD = r"^[A-Za-z_ ]+[-#]?(?=\d)"  # As in "Beam 3".
_BEAM_NOUN = re.compile(rf"(\w+_)?(tx|bs)?(beam|ssb|sector|cri){ID_SUFFIX}|\w+_b")
_USER_BEAM_NOUN = re.compile(r"(\w*rx|\w*(rx|ue|user)_?(beam|sector))")
_ANGLE_NAMES = {"angle", "angle_deg", "az", "azimuth"}


class Layout(NamedTuple):
    """Where each reading of a table belongs.

    columns: the columns by role. Those of "reading" make the array of readings (rows, readings).
    keys: arrays that broadcast against the readings. "sweep" counts from 0. "beam" and "user_beam"
    are the file's own numbers. "station" and "user" (readings,) tell blocks of columns apart.
    rule: a sentence that says what a sweep is.
    cut_short: bool (sweeps,), the interrupted sweeps of a log.
    """

    columns: dict[str, list[int]]
    keys: dict[str, np.ndarray]
    rule: str
    cut_short: np.ndarray | None = None


def row_per_sweep(columns: Columns, axes: str | None) -> Layout | None:
    """A wide table: `beam_0, beam_1, ...`, `tx0_rx0, ...` or `ue1_beam0, ..., ue2_beam0, ...`."""
    table = columns.table
    if axes == BY_COLUMNS or not (series := _series_of_readings(columns, axes)):
        return None
    if not axes:
        _check_serving_beam(columns, series)
    if not (axes or columns.stated["reading"]):
        _check_series(columns, series)
    keys = _numbers_by_role(columns, series, axes)
    if user_beam := columns.only("user_beam"):
        keys["user_beam"] = _beam_numbers(columns, user_beam, series.columns)
    used = {"reading": series.columns, "user_beam": user_beam}
    if user_beam and len(np.unique(keys["user_beam"])) > 1:
        sweep, rule, cut_short = divide_log(columns, [keys["user_beam"]], series.columns)
        return Layout(used, keys | {"sweep": sweep[:, None]}, rule, cut_short)
    if columns.roles["time"]:
        # Rows of the same time may belong to several users, whom an unknown column tells apart.
        known = columns.having("station", "pass", "user", "sweep", "time")
        moment = numbered(*map(table.values, known))
        check_other_columns(columns, moment, np.zeros_like(moment), series.columns, fully=True)
    blocks = "".join(f" of each {role}'s columns" for role in ("station", "user") if role in keys)
    return Layout(used, keys | {"sweep": np.c_[: table.rows]}, f"A sweep is a row{blocks}")


def column_per_sweep(columns: Columns, axes: str | None) -> Layout | None:
    """A wide table turned on its side, with a row for each beam: `beam, point_1, point_2, ...`."""
    table = columns.table
    if axes == BY_ROWS or not (axes or _rows_may_be_beams(columns)):
        return None
    if not (series := _series_of_readings(columns, axes)):
        return None
    used = {"reading": series.columns} | {
        role: columns.only(role) for role in ("beam", "user_beam")
    }
    keys = {"beam": np.c_[: table.rows]}
    keys |= {
        role: _beam_numbers(columns, used[role]) for role in ("beam", "user_beam") if used[role]
    }
    if numbered(*keys.values()).max() + 1 < table.rows:
        if axes:
            raise Declined("it lists a beam twice, so its rows are not the beams.")
        return None
    return Layout(used, keys | {"sweep": np.arange(len(series.columns))}, "A sweep is a column")


def row_per_reading(columns: Columns, axes: str | None) -> Layout | None:
    """A long table, or log: `sweep, beam, rssi_dbm`."""
    table, lone = columns.table, _lone_readings(columns)
    every = [] if columns.stated["reading"] else _loose_series(columns)
    if axes or columns.stated["reading"][1:] or (every and not (lone or columns.roles["beam"])):
        return None
    powers = [column for column in lone if not re.search("snr|sinr|gain", table.names[column])]
    if len(reading := powers or lone) != 1 or not columns.roles["beam"]:
        raise Declined(
            "it needs one column of beams and one of readings, as in sweep,beam,rssi_dbm. To name "
            "them, give --column beam=NAME --column reading=NAME."
        )
    used = {"reading": reading} | {role: columns.only(role) for role in ("beam", "user_beam")}
    keys = {
        role: _beam_numbers(columns, used[role], reading) for role in list(used)[1:] if used[role]
    }
    for series in every:
        # The beam column may also hold a marker for "no beam", which needs no column of its own.
        if _names_beams(series) or len(series.columns) >= len(np.unique(keys["beam"])) - 1:
            raise Declined(
                f"the columns {table.listed(series.columns)} may hold a whole sweep. If they do "
                f"not, give --column 'reading={table.header[reading[0]]}'."
            )
    sweep, rule, cut_short = divide_log(columns, list(keys.values()), reading)
    return Layout(used, keys | {"sweep": sweep[:, None]}, rule, cut_short)


def strongest_beams(columns: Columns, axes: str | None) -> Layout | None:
    """A report of the strongest beams in each row: `beam_1, rsrp_1, beam_2, rsrp_2, ...`."""
    table, ids = columns.table, _series_of_beam_numbers(columns)
    others = [series for series in _loose_series(columns) if not _is_among(series, ids)]
    if not (ids and others) or axes == BY_COLUMNS:
        return None
    length, stated = len(ids[0].columns), columns.stated["reading"]
    readings = [series for series in others if stated or is_named("reading", series.words)]
    unexplained = [
        series
        for series in others
        if is_named("station", series.words)
        or is_named("user_beam", series.words)
        or len(series.columns) > length
    ]
    if unexplained or [len(series.columns) for series in ids + readings] != [length, length]:
        raise Declined(
            "it needs one series of beams and one of their readings, all of one station. Choose "
            "them with --column 'reading=NAME*' or 'ignore=NAME*', or write a row for each reading."
        )
    used = {"reading": readings[0].columns, "beam": ids[0].columns}
    used["user_beam"] = columns.only("user_beam")
    keys = {
        role: _beam_numbers(columns, used[role], used["reading"])
        for role in ("beam", "user_beam")
        if used[role]
    }
    return Layout(used, keys | {"sweep": np.c_[: table.rows]}, "A sweep is a row")


# Each layout, its description, and the flags that choose it where another fits as well.
LAYOUTS = {
    row_per_sweep: ("a row for each sweep", f"--axes {BY_ROWS}"),
    column_per_sweep: ("a column for each sweep, and a row for each beam", f"--axes {BY_COLUMNS}"),
    row_per_reading: ("a row for each reading", "--column beam=NAME --column reading=NAME"),
    strongest_beams: ("the strongest beams in each row", "--column 'beam=NAME*'"),
}


def choose_layout(columns: Columns, axes: str | None) -> Layout:
    """The one layout that fits. Otherwise the error lists the candidates and their flags."""
    fitting, reasons = {}, {}
    for layout_of, (description, flags) in LAYOUTS.items():
        try:
            if layout := layout_of(columns, axes):
                fitting[f"If it has {description}, give {flags}."] = layout
        except Declined as declined:
            reasons.setdefault(str(declined), f"As a table with {description}, {declined}")
    if len(fitting) == 1:
        return next(iter(fitting.values()))
    table = columns.table
    verdict = "can be read in several ways" if fitting else "cannot be read as it is"
    opening = f"{table.file} {verdict}. Its columns are {table.listed(range(table.width))}."
    raise BeamcliError("\n- ".join([opening, *(fitting or reasons.values())]))


def _series_of_readings(columns: Columns, axes: str | None) -> Series | None:
    """The columns of readings in a wide table, or None if the table looks like another layout."""
    table, stated = columns.table, columns.stated["reading"]
    found = every = _loose_series(columns)
    if len(stated) == 1 or not (every or axes or stated or not columns.roles["beam"]):
        return None
    named = [
        series for series in every if _names_beams(series) or is_named("reading", series.words)
    ]
    ids = _series_of_beam_numbers(columns)
    if any(not _is_among(series, ids) for series in every) and ids:
        # A series of beam numbers, and a series of the same length, are a report's.
        found = [series for series in named if len(series.columns) != len(ids[0].columns)]
        if not found:
            return None
    elif stated:
        found = [series for series in every if len(series.columns) == len(stated)]
    elif named:
        found = named
    if len(found) > 1:
        raise Declined(
            f"it has several series, such as {table.listed(found[0].columns)} and "
            f"{table.listed(found[1].columns)}. Choose one with --column 'reading=NAME*'."
        )
    loose = sorted(stated or columns.others + columns.roles["reading"])
    loose = [column for column in loose if table.names[column]]
    if not (found or (loose and (axes or stated or not table.has_header))):
        raise Declined(
            "it needs a column for each beam, named beam_0, beam_1, ..., and not a list in one "
            f"cell. If each of {table.listed(loose)} is a beam, give --axes {BY_ROWS}."
        )
    return found[0] if found else Series("", [""], np.c_[: len(loose)], loose)


def _check_serving_beam(columns: Columns, series: Series) -> None:
    """Decline a column of beams or of readings beside a series, unless the series explains it.

    A series that is named for beams explains both. Any other series explains a beam column that
    follows its strongest column, and a reading column that repeats one of its values.
    """
    table, lone = columns.table, [] if columns.stated["reading"] else _lone_readings(columns)
    beam, lone = columns.roles["beam"], [column for column in lone if column not in series.columns]
    if _names_beams(series) or not (beam or lone):
        return
    sweeps = np.nan_to_num(table.sample(series.columns), nan=-1e300, neginf=-1e300)
    repeated = (np.isclose(table.sample([column]), sweeps, 1e-3, 0).any(axis=1) for column in lone)
    unexplained = [column for column, rows in zip(lone, repeated, strict=True) if rows.mean() < 0.5]
    if beam:
        serving = _beam_numbers(columns, beam[:1])[:, 0]
        offsets = serving[: len(sweeps)] - series.numbers[sweeps.argmax(axis=1), -1]
        follows = any(np.mean(offsets == offset) > 0.5 for offset in (-1, 0, 1))
        # A column without repeats labels the rows, and then `column_per_sweep` fits too.
        if not (follows or len(np.unique(serving)) == table.rows):
            unexplained += beam
    if unexplained:
        raise Declined(
            f"it has no use for {table.listed(unexplained)}. If each row is a whole sweep of the "
            f"beams {table.listed(series.columns)}, give --axes {BY_ROWS}."
        )


def _check_series(columns: Columns, series: Series) -> None:
    """Refuse a series that includes something other than a beam, or that leaves a beam out."""
    table = columns.table
    strays = [
        column
        for column in sorted(set(columns.others) - set(series.columns))
        if table.has_header and re.search(r"\d", table.header[column])
    ]
    if _names_beams(series) and not strays:
        return
    sweeps = table.sample(series.columns)
    if not table.has_header:
        check_rows_are_sweeps(sweeps, table.rows, table.file)
    if not _names_beams(series):
        check_columns_are_beams(sweeps, series.columns, table.file, in_table=True)
    for column, first in zip(strays, table.sample(strays)[0] if strays else (), strict=True):
        among_readings = first and (sweeps <= first).any() and (sweeps >= first).any()
        if among_readings or is_named("reading", table.names[column].rstrip("_0123456789")):
            raise Declined(
                f"its beams need one spelling, and {table.header[column]} may be one of them. If "
                f"it is not, give --column 'ignore={table.header[column]}'."
            )


def _numbers_by_role(columns: Columns, series: Series, axes: str | None) -> dict[str, np.ndarray]:
    """What the numbers in a series' names count: beams, and perhaps user beams, users, stations."""
    if len(series.nouns) == 1:
        return {"beam": series.numbers[:, 0]}
    roles = [_role_of_noun(noun) for noun in series.nouns]
    in_columns = any(columns.roles[role] for role in roles if role != "beam")
    if len(set(roles)) == len(roles) and "beam" in roles and not in_columns:
        return dict(zip(roles, series.numbers.T, strict=True))
    # In names like car1_beam0 the first number may well count users, so --axes is not enough.
    if axes and set(roles) == {"beam"} and (columns.stated["reading"] or not _names_beams(series)):
        return {"beam": np.argsort(np.argsort(series.columns))}
    start, first = re.split(r"(\d+)", columns.table.header[series.columns[0]])[:2]
    raise Declined(
        f"it is unclear what the numbers in {columns.table.listed(series.columns)} count. Name "
        "them like tx0_rx1, ue1_beam0 or bs1_beam0. If the first number counts users or stations, "
        f"choose one with --column 'reading={start}{first}_*'. Only if all are beams of one "
        f"station and one user, give --axes {BY_ROWS} --column 'reading={start}*'."
    )


def _role_of_noun(noun: str) -> str:
    if _USER_BEAM_NOUN.fullmatch(noun):
        return "user_beam"
    roles = (
        role for role in ("station", "user") if re.search(f"(^|_)({USUAL_NAMES[role]})$", noun)
    )
    return next(roles, "beam")


def _rows_may_be_beams(columns: Columns) -> bool:
    """Whether a column names beams or angles, or a series is named for sweeps."""
    table, every = columns.table, _loose_series(columns)
    if not every or _lone_readings(columns) or any(map(_names_beams, every)):
        return False
    first_row = table.text(range(table.width), rows=1)[0]
    return bool(
        columns.roles["beam"]
        or any(re.fullmatch(r"(?i)(beam|ssb|sector)\W?\d+", cell) for cell in first_row)
        or (_ANGLE_NAMES & set(table.names) and not is_named("reading", every[0].words))
        or any(is_named(role, every[0].nouns[-1]) for role in ("sweep", "user"))
    )


def _loose_series(columns: Columns) -> list[Series]:
    """The series among the columns that may be readings."""
    loose = columns.stated["reading"] or columns.others + columns.roles["reading"]
    return numbered_series(columns.table, sorted(loose))


def _lone_readings(columns: Columns) -> list[int]:
    """The columns of readings that belong to no series."""
    in_series = (series.columns for series in _loose_series(columns))
    return sorted(set(columns.roles["reading"]).difference(*in_series))


def _series_of_beam_numbers(columns: Columns) -> list[Series]:
    """The series that are named for beams, and have a row of distinct whole numbers."""
    table, stated, found = columns.table, columns.stated["beam"], []
    for series in numbered_series(table, stated or columns.others):
        if stated or re.fullmatch(rf"(\w+_)?{USUAL_NAMES['beam']}", series.words):
            rows = (list(filter(None, row)) for row in table.text(series.columns, rows=20))
            whole = (row for row in rows if not re.search(r"\d[.,]\d*[1-9]", " ".join(row)))
            ids = ([cell for cell in row if re.match(r"[A-Za-z_ ]*\d", cell)] for row in whole)
            found += [series] if any(1 < len(row) == len(set(row)) for row in ids) else []
    return found


def _is_among(series: Series, others: list[Series]) -> bool:
    return any(series.columns == other.columns for other in others)


def _names_beams(series: Series) -> bool:
    """Whether a series' numbers count the station's beams, as in `beam_3` or `rsrp_b3`."""
    return any(
        _BEAM_NOUN.fullmatch(noun) and not _USER_BEAM_NOUN.fullmatch(noun) for noun in series.nouns
    )


def _beam_numbers(
    columns: Columns, beams: list[int], readings: list[int] | None = None
) -> np.ndarray:
    """The numbers (rows, columns) in columns of beams. Each of the `readings` must have a beam."""
    table = columns.table
    numbers = table.numbers(beams, removed=_LABEL_WORD)
    missing = ~(abs(numbers) < 2**53)
    if readings and missing.any():
        nameless = missing & np.isfinite(table.numbers(readings))
        if nameless.any():
            raise BeamcliError(
                f"{table.place(nameless.any(axis=1).argmax())}: a reading has no beam."
            )
    return np.where(missing, np.nan, numbers) if missing.any() else numbers
