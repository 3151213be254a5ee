"""Converting readings to dBm, and recognising the values that mark an undetected beam."""

import re
from collections.abc import Sequence

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.readers.tables import number, plain_name
from beamcli.settings.reading import ReadingSettings

# No radio reads this far from 0 dB, so such a value is a marker, a time or a mistake.
MAX_DECIBELS = 400.0
# Each unit's name in messages, the dB that convert it to dBm, and its spellings in a column's name.
_UNITS = {
    "dbm": ("dBm", 0, ("db", "dbm", "dbi")),
    "dbw": ("dBW", 30, ("dbw",)),
    "linear": ("linear powers in milliwatts", 0, ("linear", "lin")),
    "w": ("linear powers in watts", 30, ("w", "watt", "watts")),
    "mw": ("linear powers in milliwatts", 0, ("mw", "milliwatt", "milliwatts")),
    "uw": ("linear powers in microwatts", -30, ("uw", "\N{GREEK SMALL LETTER MU}w", "microwatts")),
    "nw": ("linear powers in nanowatts", -60, ("nw",)),
    "pw": ("linear powers in picowatts", -90, ("pw",)),
    "amplitude": ("amplitudes, whose squares are milliwatts", 0, ("amp", "magnitude", "mag")),
}
UNIT_OF_WORD = {word: unit for unit, (*_, words) in _UNITS.items() for word in (unit, *words)}


def unit_in_name(name: str) -> str | None:
    """The unit that a column's name states, such as "w" for `Beam 0 (W)`."""
    # In a file that is not UTF-8 the sign for micro is unreadable, and must not just be dropped.
    name = plain_name(name.replace("\N{REPLACEMENT CHARACTER}", "u"))
    words = re.split(r"[_\d]+", name)
    # The letter of w0, w1, ... or of rsrp_w3 names a wide beam, and not watts.
    words = [word for word in words if word != "w" or name.endswith("_w")]
    return next((UNIT_OF_WORD[word] for word in words[::-1] if word in UNIT_OF_WORD), None)


def in_dbm(
    values: np.ndarray, settings: ReadingSettings, label: str, stated: str | None = None
) -> tuple[np.ndarray, str]:
    """Readings of any shape in dBm, and the name of the unit that they had.

    `stated` is the unit that the file itself gives. In the result, NaN is a beam that was not
    detected, and +inf is a bad reading such as a negative power.
    """
    unit = _unit(settings.unit, stated, label)
    if values.dtype.kind == "c" and not (abs(values.imag) > 1e-6 * abs(values.real)).any():
        values = values.real  # A product such as y * conj(y) is a power, stored as complex.
    if values.dtype.kind == "c" and unit != "amplitude":
        raise BeamcliError(
            f"{label} is complex, and sweeps are powers. If these are the beams' complex outputs, "
            "give --unit amplitude. If they are channels, give --axes users,antennas."
        )
    if unit is None:
        raise BeamcliError(
            f"{label} does not say what its readings are. Give --unit dbm for decibels, --unit mw "
            "or --unit w for linear powers, or --unit amplitude for the square roots of powers."
        )
    if (marker := number(settings.undetected or "")) is None:
        raise BeamcliError(f"--undetected must be a number or `none` for {label}.")
    meaning, offset_db, _ = _UNITS[unit]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        marked = abs(values - marker) <= 1e-6 * abs(marker)  # It may be in single precision.
        power = abs(values) ** 2 if unit == "amplitude" else values
        dbm = power if unit.startswith("db") else np.where(power < 0, np.inf, 10 * np.log10(power))
    dbm = dbm + offset_db
    dbm[marked | (dbm == -np.inf) | (power == -np.inf)] = np.nan
    if not (finite := np.isfinite(dbm)).any():
        cause = " or negative. Are the readings in dBm?" if "linear" in meaning else "."
        raise BeamcliError(f"{label}: the readings of every sweep are missing{cause}")
    suspects, remedy = values[finite & (abs(dbm) > MAX_DECIBELS)], ""
    marker_is_known = marked.any() or (settings.undetected and np.isnan(marker))
    if not len(suspects) and not marker_is_known:
        negative = values[np.isposinf(dbm) & np.isfinite(values)]
        one_recurs = len(negative) > 1 and len(set(negative)) == 1
        suspects = negative if one_recurs else values[_marker(dbm)]
        remedy = ", or --undetected none if it is a reading"
    if len(suspects):
        raise BeamcliError(
            f"{label} has the value {suspects[0]:.7g}, which stands apart from its readings. Give "
            f"--undetected {suspects[0]:.7g} if it marks a beam that was not received{remedy}."
        )
    return dbm, meaning


def _unit(given: str | None, stated: str | None, label: str) -> str | None:
    """The unit from `--unit` and from the file, which must not contradict each other."""
    if not (given and stated):
        return given or stated
    # The flag `linear` says only that the powers are linear, so the file may give their scale.
    if given == "linear" and stated.endswith("w") and stated != "dbw":
        return stated
    vague = {"linear", "amplitude"} & {given, stated}
    if given != stated and (not vague or given.startswith("db") or stated.startswith("db")):
        raise BeamcliError(f"{label} gives its unit as {stated}, not {given}. Leave out --unit.")
    return given


def _marker(dbm: np.ndarray) -> np.ndarray:
    """Return a mask of the readings that seem to be a marker for an undetected beam, such as -100.

    A marker lies at the top or the bottom of the range, and its gap to the next value is over three
    times the gaps that follow. It is also ten times as common as those values, or else it is the
    outermost value, recurs, and has a gap of 5 dB at the bottom or of 10 dB at the top.
    """
    ascending: Sequence[np.ndarray] = np.unique(dbm[np.isfinite(dbm)], return_counts=True)
    for direction, least_gap_db in ((1, 5), (-1, 10)) if len(ascending[0]) > 2 else ():
        levels, counts = (values[::direction] for values in ascending)
        # A few real readings may lie beyond a marker that is common.
        outer = np.searchsorted(counts.cumsum(), max(1, counts.sum() // 100), side="right")
        for level in (0, counts[: min(outer + 1, len(levels) - 2)].argmax()):
            gap_db, *next_gaps_db = abs(np.diff(levels[level : level + 12]))
            common = counts[level] >= 10 * counts[level + 1 : level + 12].mean() and gap_db >= 1
            outermost = level == 0 and counts[0] > counts.min() and gap_db >= least_gap_db
            if (common or outermost) and gap_db > 3 * np.median(next_gaps_db):
                return dbm == levels[level]
    return np.zeros(dbm.shape, bool)


def mean_dbm(dbm: np.ndarray, cell: np.ndarray, cells: int) -> np.ndarray:
    """Average readings in linear power by group, and return the means (cells,) in dBm.

    `cell` is each reading's group, from 0 to `cells` - 1, and broadcasts against `dbm`. Readings of
    NaN are skipped, and a group without readings gets NaN.
    """
    read = ~np.isnan(dbm)
    cell, power_mw = np.broadcast_to(cell, dbm.shape)[read], 10 ** (dbm[read] / 10)
    with np.errstate(invalid="ignore"):
        mean_mw = np.bincount(cell, power_mw, cells) / np.bincount(cell, minlength=cells)
    return 10 * np.log10(mean_mw)
