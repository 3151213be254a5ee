"""Sweeps in text tables: a row for each sweep, or a radio's log with a row for each reading."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from beamcli.errors import BeamcliError, unknown
from beamcli.limits import MAX_ARRAY_BYTES, MAX_BEAMS, check_limit
from beamcli.readers.formats.text import Table, number, plain_name
from beamcli.readers.measured.mistakes import check_no_counter
from beamcli.readers.measured.positions import table_positions_m
from beamcli.readers.measured.series import find_series
from beamcli.readers.measured.sweeps import Readings


def _numbered(*nouns: str) -> tuple[str, ...]:
    endings = ("", "_id", "_index", "_idx", "_no", "_number")
    return tuple(noun + ending for noun in nouns for ending in endings)


STATION_NOUNS = ("bs", "station", "base_station", "gnb", "ap", "trp", "cell", "pci")

_STATION_NAMES = _numbered(*STATION_NOUNS)
_PASS_NAMES = ("pass_index", "pass", "seq_index")
_SWEEP_NAMES = _numbered("sweep", "point", "ue", "user", "sample", "location", "frame", "burst")
_TIME_NAMES = ("time", "time_s", "time_ms", "timestamp", "t")
_BEAM_NAMES = _numbered("beam", "tx_beam", "bs_beam", "ssb", "sector", "tx_sector")
_USER_BEAM_NAMES = _numbered("user_beam", "rx_beam", "ue_beam", "rx_sector")
# A power is preferred to a ratio, if a log has both.
_READING_NAMES = [
    re.compile(rf"(?:\w+_)?(?:{nouns})(?:_(?P<unit>[a-z]+))?")
    for nouns in ("rsrp|rssi|rss|power|pwr|reading", "snr|sinr|gain")
]


def read_named_table(
    table: Table, variable: str | None, trusted: bool, first: Table | None = None
) -> Readings:
    """A table with a header.

    `variable` names the column of readings in a log. If `trusted`, columns that are only numbered
    are all beams. Positions in degrees are measured from the first fix in `first`.
    """
    series = find_series(table, "beam")
    if series is None or (variable and table.column(*_BEAM_NAMES) is not None):
        return _pivoted(table, variable, first)
    if variable:
        raise BeamcliError(
            f"--variable has no meaning for {table.file}, which has a row per sweep."
        )
    values = table.numbers(series.columns)
    if series.noun != "beam" and not trusted:
        check_no_counter(values, table.file, first_column=series.columns[0] + 1)
    return replace(
        described(table, values[..., None], first),
        stated_unit=series.suffix,
        beam_ids=np.array(series.numbers),
    )


def described(table: Table, values: np.ndarray, first: Table | None = None) -> Readings:
    """`values`, with what the table's other columns say of each row."""
    pass_column, station_column = table.column(*_PASS_NAMES), table.column(*_STATION_NAMES)
    # Stations may number their sweeps alike and yet differ in time, or the other way round.
    choices = _SWEEP_NAMES, _TIME_NAMES, ("",)
    clues = [clue for names in choices if (clue := _joined(table, names)) is not None]
    if len(clues) > 1:
        clues.insert(0, clues[0] + "|" + clues[1])
    return Readings(
        label=str(table.file),
        name=Path(table.file.label).stem,
        format="CSV sweeps",
        values=values,
        position_m=table_positions_m(table, first),
        pass_index=None if pass_column is None else table.numbers([pass_column])[:, 0],
        station=None if station_column is None else table.labels([station_column])[:, 0],
        place=np.column_stack(clues) if clues else None,
    )


def _pivoted(table: Table, variable: str | None, first: Table | None) -> Readings:
    """A log, in which a beam that a sweep does not list was not detected."""
    beam_column = table.column(*_BEAM_NAMES)
    if beam_column is None:
        _, cells = next(table.rows(range(table.width)))
        listed = any(cell.startswith("[") for cell in cells)
        raise table.lacks(
            "a column for each beam, named beam_0, beam_1, ..."
            + (" and not a list in one cell." if listed else " or else sweep, beam and rssi_dbm.")
        )
    reading_column, unit = _reading_column(table, variable)
    rows = described(table, table.numbers([reading_column]), first)
    beam_ids, beam = np.unique(_whole_numbers(table, beam_column), return_inverse=True)
    user_beam = np.zeros_like(beam)
    if (column := table.column(*_USER_BEAM_NAMES)) is not None:
        user_beam = np.unique(_whole_numbers(table, column), return_inverse=True)[1]
    user_beams = int(user_beam.max()) + 1
    check_limit(f"Beams in {table.file}", len(beam_ids) * user_beams, MAX_BEAMS)

    sweep = _sweep_numbers(table, rows, beam * user_beams + user_beam)
    _, starts = np.unique(sweep, return_index=True)
    shape = len(starts), len(beam_ids), user_beams
    check_limit(f"Bytes of the sweeps in {table.file}", 8 * int(np.prod(shape)), MAX_ARRAY_BYTES)
    values = np.full(shape, np.nan)
    values[sweep, beam, user_beam] = rows.values[:, 0]
    return replace(
        rows,
        values=values,
        stated_unit=unit,
        beam_ids=beam_ids,
        position_m=None if rows.position_m is None else rows.position_m[starts],
        pass_index=None if rows.pass_index is None else rows.pass_index[starts],
        station=None if rows.station is None else rows.station[starts],
        place=None if rows.place is None else rows.place[starts],
    )


def _sweep_numbers(table: Table, rows: Readings, arm: np.ndarray) -> np.ndarray:
    """Each reading's sweep, in order of appearance.

    Sweeps are told apart by the fewest columns under which none reads a beam twice, since each
    reading of one sweep may have a time and a position of its own.
    """
    import pandas as pd  # Slow to import, and only logs need it.

    position = None if rows.position_m is None else pd.Series(map(str, rows.position_m.tolist()))
    keys = {"arm": arm, "station": rows.station, "pass": rows.pass_index}
    frame = pd.DataFrame({name: values for name, values in keys.items() if values is not None})
    frame["place"] = ""
    for clue in (_joined(table, _SWEEP_NAMES), _joined(table, _TIME_NAMES), position):
        if clue is None:
            continue
        frame["place"] += "|" + clue
        if not frame.duplicated().any():
            sweep = frame.groupby(list(frame.columns[1:]), sort=False, dropna=False).ngroup()
            if sweep.is_unique:
                break
            return sweep.to_numpy()
    raise table.lacks(
        "a column `sweep` that numbers the sweeps, each of several readings and with no beam twice."
    )


def _reading_column(table: Table, variable: str | None) -> tuple[int, str]:
    """The column of readings, and the unit in its name."""
    names = table.names or []
    if variable is not None:
        if (column := table.column(name := plain_name(variable))) is None:
            raise unknown(f"column of {table.file}", variable, names)
        return column, name.rpartition("_")[2]
    for pattern in _READING_NAMES:
        matches = [match for name in names if (match := pattern.fullmatch(name))]
        if len(matches) == 1:
            return names.index(matches[0][0]), matches[0]["unit"] or ""
        if matches:
            break
    raise table.lacks("one column of readings, such as rssi_dbm. Name it with --variable.")


def _whole_numbers(table: Table, column: int) -> np.ndarray:
    numbers: list[int] = []
    for line, (cell,) in table.rows([column]):
        value = number(cell)
        if not (isinstance(value, float) and value.is_integer() and abs(value) < 2**53):
            raise BeamcliError(f"{table.file}, line {line}: '{cell[:40]}' is not a beam's number.")
        numbers.append(int(value))
    return np.array(numbers)


def _joined(table: Table, names: tuple[str, ...]) -> np.ndarray | None:
    """For each row, the text of all the columns that have one of `names`."""
    columns = [column for column, name in enumerate(table.names or []) if name in names]
    if not columns:
        return None
    return np.array(["|".join(cells) for _, cells in table.rows(columns)], object)
