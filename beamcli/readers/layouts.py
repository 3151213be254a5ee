"""The layouts that a table of sweeps can have.

Each layout is one function in `LAYOUTS`. The function returns a `Layout` if every numeric column
has a role, holds readings, or is safe to ignore because it cannot be a beam or a reading. Otherwise
it raises `Declined` with the reason, or returns None if the table does not resemble its layout at
all. A table is read only if exactly one layout fits.
"""

import re
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.readers.columns import (
    USUAL_NAMES,
    Columns,
    Series,
    is_named,
    numbered_series,
    role_of_noun,
)
from beamcli.readers.logs import Declined, check_not_interleaved, divide_log
from beamcli.readers.numbering import count_of, numbered
from beamcli.readers.tables import Table
from beamcli.readers.unnamed_columns import check_columns_are_beams, check_rows_are_sweeps

BY_ROWS, BY_COLUMNS = "users,beams", "beams,users"

_LABEL_WORD = r"^[A-Za-z_ ]+[-#]?(?=\d)"  # As in "Beam 3".
_BEAM_COLUMN = re.compile(rf"(\w+_)?{USUAL_NAMES['beam']}")
_SERVING_BEAM = re.compile(rf"((serving|best)_)?{USUAL_NAMES['beam']}")
_ANGLE_NAMES = {"angle", "angle_deg", "az", "azimuth"}


class Layout(NamedTuple):
    """The sweep and the beam that each reading of a table belongs to.

    columns: the columns by role. The "reading" columns form the readings, (rows, reading columns).
    keys: labels for the readings, as arrays that broadcast against them. "sweep" counts from 0.
        "beam" and "user_beam" are the file's own numbers. "station" and "user" label each column,
        if several stations or users stand side by side.
    rule: a sentence that says what a sweep is.
    cut_short: bool (sweeps,), the interrupted sweeps of a log.
    """

    columns: dict[str, list[int]]
    keys: dict[str, np.ndarray]
    rule: str
    cut_short: np.ndarray | None = None

    @property
    def sweeps_are_columns(self) -> bool:
        return self.keys["sweep"].ndim == 1


def row_per_sweep(columns: Columns, axes: str | None) -> Layout | None:
    """Try a row for each sweep, with columns such as `beam_0`, `tx0_rx0` or `ue1_beam0`."""
    if axes == BY_COLUMNS or not (series := _series_of_readings(columns, axes)):
        return None
    if not axes:
        if not _may_be_whole_sweep(columns, series):
            return None
        if not columns.stated["reading"]:
            _check_series(columns, series)
    layout = _by_rows(columns, series.columns, beams=[])
    layout.keys.update(_numbers_by_role(columns, series, axes))
    if layout.columns["user_beam"] and len(np.unique(layout.keys["user_beam"])) > 1:
        # A sweep of beam pairs then has a row for each of the user's beams.
        return _as_log(columns, layout)
    check_not_interleaved(columns, series.columns)
    return layout


def column_per_sweep(columns: Columns, axes: str | None) -> Layout | None:
    """Try a column for each sweep and a row for each beam: `beam, point_1, point_2, ...`."""
    if axes == BY_ROWS or not (axes or _rows_may_be_beams(columns)):
        return None
    if not (series := _series_of_readings(columns, axes)):
        return None
    used, keys, *_ = _by_rows(columns, series.columns, columns.only("beam"))
    # Without a column of beams, the rows' numbers are the beams.
    keys.setdefault("beam", keys.pop("sweep"))
    if count_of(numbered(*keys.values())) == columns.table.rows:
        return Layout(used, keys | {"sweep": np.arange(len(series.columns))}, "A sweep is a column")
    if axes:
        raise Declined("it lists a beam twice, so its rows are not the beams.")
    return None


def row_per_reading(columns: Columns, axes: str | None) -> Layout | None:
    """Try a log, which has a row for each reading: `sweep, beam, rssi_dbm`."""
    table, lone, every = columns.table, columns.lone_readings, columns.series
    is_wide = every and (axes or not (lone or columns.roles["beam"]))
    if is_wide or axes == BY_COLUMNS or columns.stated["reading"][1:] or columns.stated["beam"][1:]:
        return None
    if len(reading := columns.lone_powers or lone) != 1 or not columns.roles["beam"]:
        raise Declined(
            "it needs one column of beams and one of readings, as in sweep,beam,rssi_dbm, and not "
            "a list in one cell. To name them, give --column beam=NAME --column reading=NAME."
        )
    layout = _by_rows(columns, reading, columns.only("beam"))
    # The beam column may also hold a marker for "no beam", which needs no column of its own.
    beams = len(np.unique(layout.keys["beam"])) - 1
    # Other columns may hold a whole sweep, and then the two columns describe the serving beam.
    suspects = [
        series.columns for series in every if series.names_beams or len(series.columns) >= beams
    ]
    numeric = [] if columns.stated["reading"] else list(filter(table.is_numeric, columns.others))
    if len(numeric) >= max(2, beams) and _repeats_one_of(table, reading[0], numeric):
        suspects.append(numeric)
    if suspects:
        raise Declined(
            f"the columns {table.listed(suspects[0])} may hold a whole sweep. If they do not, give "
            f"--column 'reading={table.header[reading[0]]}'."
        )
    return _as_log(columns, layout)


def strongest_beams(columns: Columns, axes: str | None) -> Layout | None:
    """Try a row for each report of the strongest beams: `beam_1, rsrp_1, beam_2, rsrp_2, ...`."""
    ids, others = _split_off_beam_numbers(columns)
    if not (ids and others) or axes == BY_COLUMNS:
        return None
    length, stated = len(ids[0].columns), columns.stated["reading"]
    # The serving beam may have two columns of its own, beside a series of its neighbours.
    names, lone = columns.table.names, columns.lone_powers
    serving = [place for place, name in enumerate(names) if lone and _SERVING_BEAM.fullmatch(name)]
    readings = [series for series in others if stated or is_named("reading", series.words)]
    mixed = any(
        is_named(role, series.words) for series in others for role in ("station", "user_beam")
    )
    paired = len(ids) == len(readings) == 1 and len(readings[0].columns) == length
    has_longer = any(len(series.columns) > length for series in others)
    if mixed or has_longer or not (paired and len(lone) == len(serving) < 2):
        raise Declined(
            "it needs one series of beams and one of their readings, all of one station. Choose "
            "them with --column 'reading=NAME*' or 'ignore=NAME*', or write a row for each reading."
        )
    return _by_rows(columns, readings[0].columns + lone, ids[0].columns + serving)


# Each layout, its description, and the flags that choose it where another fits as well.
LAYOUTS = {
    row_per_sweep: ("a row for each sweep", f"--axes {BY_ROWS}"),
    column_per_sweep: ("a column for each sweep, and a row for each beam", f"--axes {BY_COLUMNS}"),
    row_per_reading: ("a row for each reading", "--column beam=NAME --column reading=NAME"),
    strongest_beams: ("the strongest beams in each row", "--column 'beam=NAME*'"),
}


def choose_layout(columns: Columns, axes: str | None) -> Layout:
    """The one layout that fits. Otherwise the error lists the candidates and their flags."""
    fitting, candidates = [], []
    reasons: dict[str, str] = {}
    for layout_of, (description, flags) in LAYOUTS.items():
        try:
            if layout := layout_of(columns, axes):
                fitting.append(layout)
                candidates.append(f"If it has {description}, give {flags}.")
        except Declined as declined:
            reasons.setdefault(str(declined), f"As a table with {description}, {declined}")
    # Almost any table could have a column for each sweep, so that layout always needs --axes.
    if len(fitting) == 1 and (axes or not fitting[0].sweeps_are_columns):
        return fitting[0]
    table, is_ambiguous = columns.table, len(fitting) > 1
    verdict = "can be read in several ways" if is_ambiguous else "cannot be read as it is"
    opening = f"{table.file} {verdict}. Its columns are {table.listed(range(table.width))}."
    raise BeamcliError(
        "\n- ".join([opening, *candidates, *([] if is_ambiguous else reasons.values())])
    )


def _by_rows(columns: Columns, readings: list[int], beams: list[int]) -> Layout:
    """Build a layout with a row for each sweep. The columns `beams` hold the readings' beams."""
    table = columns.table
    used = {"reading": readings, "beam": beams, "user_beam": columns.only("user_beam")}
    keys = {"sweep": np.c_[: table.rows]}
    for role in filter(used.get, ("beam", "user_beam")):
        keys[role] = numbers = table.numbers(used[role], removed=_LABEL_WORD)
        if (missing := ~(abs(numbers) < 2**53)).any():
            keys[role] = np.where(missing, np.nan, numbers)
            if (nameless := (missing & np.isfinite(table.numbers(readings))).any(axis=1)).any():
                raise BeamcliError(f"{table.place(nameless.argmax())}: a reading has no beam.")
    return Layout(used, keys, "A sweep is a row")


def _as_log(columns: Columns, layout: Layout) -> Layout:
    """Return `layout` with its rows grouped into sweeps, for a table whose sweeps span rows."""
    del layout.keys["sweep"]
    ends = [layout.keys[role] for role in ("beam", "user_beam") if layout.columns[role]]
    sweep, rule, cut_short = divide_log(columns, ends, layout.columns["reading"])
    return Layout(layout.columns, layout.keys | {"sweep": sweep[:, None]}, rule, cut_short)


def _series_of_readings(columns: Columns, axes: str | None) -> Series | None:
    """Find the columns of readings if a row holds many, or return None for another layout."""
    table, stated = columns.table, columns.stated["reading"]
    found = every = columns.series
    is_log = 0 < len(columns.lone_readings) < 3 and (columns.roles["beam"] or not axes)
    if len(stated) == 1 or (is_log and not every and not stated and axes != BY_COLUMNS):
        return None
    named = [series for series in every if series.names_beams or is_named("reading", series.words)]
    ids, others = _split_off_beam_numbers(columns)
    if ids and others:
        # A series of beam numbers, and any series of the same length, belong to a report.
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
    if found:
        return found[0]
    loose = [column for column in columns.candidates if table.names[column]]
    if loose and (axes or stated or not table.has_header):
        return Series("", [""], np.c_[: len(loose)], loose)
    if columns.roles["beam"]:
        return None
    raise Declined(
        "it needs a column for each beam, named beam_0, beam_1, ..., and not a list in one "
        f"cell. If each of {table.listed(loose)} is a beam, give --axes {BY_ROWS}."
    )


def _may_be_whole_sweep(columns: Columns, series: Series) -> bool:
    """Whether `series` can be a whole sweep although the table also has a beam or reading column.

    It can if the series is named for beams. It also can if those columns describe the serving beam:
    the beam column follows the series' strongest column, and the reading repeats one of the series'
    values. It cannot if the beam column has more beams than the series has columns. In the
    remaining cases `Declined` asks for `--axes`.
    """
    table, lone = columns.table, [] if columns.stated["reading"] else columns.lone_readings
    if series.names_beams:
        return True
    unexplained = [column for column in lone if not _repeats_one_of(table, column, series.columns)]
    if beam := columns.roles["beam"][:1]:
        serving = table.numbers(beam, removed=_LABEL_WORD)[:, 0]
        strongest = np.nan_to_num(table.sample(series.columns), nan=-np.inf).argmax(axis=1)
        offsets = serving[: len(strongest)] - series.numbers[strongest, -1]
        follows = any(np.mean(offsets == offset) > 0.5 for offset in (-1, 0, 1))
        if (beams := len(np.unique(serving))) > len(series.columns) + 1 and not follows:
            return False
        # A column without repeats labels the rows, and then `column_per_sweep` fits too.
        unexplained += [] if follows or beams == table.rows else beam
    if unexplained:
        raise Declined(
            f"it has no use for {table.listed(unexplained)}. If each row is a whole sweep of the "
            f"beams {table.listed(series.columns)}, give --axes {BY_ROWS}."
        )
    return True


def _repeats_one_of(table: Table, column: int, others: list[int]) -> bool:
    """Whether a column has the value of one of the `others` in most rows."""
    equal = np.isclose(table.sample([column]), table.sample(others), rtol=1e-3, atol=0)
    return equal.any(axis=1).mean() > 0.5


def _check_series(columns: Columns, series: Series) -> None:
    """Refuse numbered columns if one of them is no beam, or if they omit a misspelt beam."""
    table = columns.table
    strays = [
        column
        for column in sorted(set(columns.others) - set(series.columns))
        if table.has_header and re.search(r"\d", table.header[column])
    ]
    if series.names_beams and not strays:
        return
    sweeps = table.sample(series.columns)
    if not table.has_header:
        check_rows_are_sweeps(sweeps, table.rows, table.file)
    if not series.names_beams:
        check_columns_are_beams(sweeps, series.columns, table.file, in_table=True)
    for column in strays:
        first = table.sample([column])[0, 0]
        among_readings = first and (sweeps <= first).any() and (sweeps >= first).any()
        if among_readings or is_named("reading", table.names[column].rstrip("_0123456789")):
            raise Declined(
                f"its beams need one spelling, and {table.header[column]} may be one of them. If "
                f"it is not, give --column 'ignore={table.header[column]}'."
            )


def _numbers_by_role(columns: Columns, series: Series, axes: str | None) -> dict[str, np.ndarray]:
    """Return each column's beam number by role, with any user beam, user or station in its name."""
    if len(series.nouns) == 1:
        return {"beam": series.numbers[:, 0]}
    roles = [role_of_noun(noun) for noun in series.nouns]
    in_columns = any(columns.roles[role] for role in roles if role != "beam")
    if len(set(roles)) == len(roles) and "beam" in roles and not in_columns:
        return dict(zip(roles, series.numbers.T, strict=True))
    # In names like car1_beam0 the first number may well count users, so --axes is not enough.
    of_angles = all(re.search(r"az|\bel|_el|theta|phi", noun) for noun in series.nouns)
    if axes and set(roles) == {"beam"} and (columns.stated["reading"] or of_angles):
        return {"beam": np.argsort(np.argsort(series.columns))}
    start, first = re.split(r"(\d+)", columns.table.header[series.columns[0]])[:2]
    raise Declined(
        f"it is unclear what the numbers in {columns.table.listed(series.columns)} count. Name "
        "them like tx0_rx1, ue1_beam0 or bs1_beam0. If the first number counts users or stations, "
        f"choose one with --column 'reading={start}{first}_*'. Only if all are beams of one "
        f"station and one user, give --axes {BY_ROWS} --column 'reading={start}*'."
    )


def _rows_may_be_beams(columns: Columns) -> bool:
    """Whether a column names beams or angles, or a series is named for sweeps."""
    table, every = columns.table, columns.series
    if not every or columns.lone_readings or any(series.names_beams for series in every):
        return False
    first_row = table.text(range(table.width), rows=1)[0]
    return bool(
        columns.roles["beam"]
        or any(re.fullmatch(r"(?i)(beam|ssb|sector)\W?\d+", cell) for cell in first_row)
        or (_ANGLE_NAMES & set(table.names) and not is_named("reading", every[0].words))
        or any(is_named(role, every[0].nouns[-1]) for role in ("sweep", "user"))
    )


def _split_off_beam_numbers(columns: Columns) -> tuple[list[Series], list[Series]]:
    """Return the series whose cells are beam numbers, and the series that may hold readings.

    The first kind is named for beams, and lists beams in one of its first 20 rows.
    """
    table, stated, found = columns.table, columns.stated["beam"], []
    for series in numbered_series(table, stated or columns.others):
        is_named_so = stated or _BEAM_COLUMN.fullmatch(series.words)
        if is_named_so and any(map(_lists_beams, table.text(series.columns, rows=20))):
            found.append(series)
    taken = [series.columns for series in found]
    return found, [series for series in columns.series if series.columns not in taken]


def _lists_beams(cells: np.ndarray) -> bool:
    """Whether the texts of some cells are two or more distinct whole numbers, as in "SSB 3"."""
    has_fraction = re.search(r"\d[.,]\d*[1-9]", " ".join(cells))
    ids = [cell for cell in cells if re.match(r"[A-Za-z_ ]*\d", cell)]
    return not has_fraction and 1 < len(ids) == len(set(ids))
