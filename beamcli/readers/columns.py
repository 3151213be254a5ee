"""What a table's columns mean.

A column may have a role, such as "beam" or "time", which its name or `--column` gives it. Columns
whose names differ only in a number, such as beam_0, beam_1, ..., form a series.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError, unknown
from beamcli.readers.tables import Table, plain_name

STATION_NOUNS = "bs|station|base_station|gnb|ap|trp|cell|pci"
_ID_SUFFIX = "(_?(id|index|idx|no|num|number|name))?"
_OF_USER = r"((ue|user|rx|gps|pos|position|loc|location)_?)*"
# For each role, a regular expression for the usual names of its column.
USUAL_NAMES = {
    "sweep": f"(sweep|point|sample|location|frame|burst){_ID_SUFFIX}",
    "user": f"(ue|user|rnti|imsi|imei|device|vehicle|car|client|terminal|phone|mobile|sta|receiver)"
    f"{_ID_SUFFIX}",
    "beam": f"((tx|bs)_?)?(beam|ssb|sector|cri){_ID_SUFFIX}",
    "user_beam": f"(rx|ue|user)_?(beam|sector){_ID_SUFFIX}",
    "reading": r"(?!(tx|transmit|noise|interference|max|best)_)(\w+_)?"
    "(rsrp|rssi|rss|power|pwr|reading|snr|sinr|gain)(_[a-z]+)?",
    "station": f"({STATION_NOUNS}){_ID_SUFFIX}",
    "pass": f"(pass|drive|route|trajectory|lap){_ID_SUFFIX}|seq_index",
    "time": "(time_?stamp|time|t)(_[mun]?s)?",
    **{axis: f"{_OF_USER}{axis}(_pos)?(_m)?" for axis in "xyz"},
    "lat": f"{_OF_USER}lat(itude)?(_deg|_degrees)?",
    "lon": f"{_OF_USER}(lon|long|longitude|lng)(_deg|_degrees)?",
    "ignore": "repeat|repetition|trial",
}

_BEAM_NOUN = re.compile(rf"(\w+_)?(tx|bs)?(beam|ssb|sector|cri){_ID_SUFFIX}|\w+_b")
_USER_BEAM_NOUN = re.compile(r"(\w*rx|\w*(rx|ue|user)_?(beam|sector))")
_NUMBER_IN_NAME = re.compile(r"([-+]?\d{1,9}(?:[.,]\d{1,20})?)")
# The dash of beam-3 is a hyphen, whereas the dashes of az-30 and steer=-30 are minus signs.
_HYPHEN = re.compile(r"(?<!az)(?<!azimuth)(?<!angle)(?<!theta)(?<!phi)(?<=[a-z])-\d", re.IGNORECASE)


class Columns:
    """The roles of a table's columns. `choices` are the texts ROLE=NAME of `--column`.

    stated: for each role, the columns that `--column` gives that role.
    roles: for each role, its stated columns, or else the columns that have a usual name for it.
    others: the columns without a role.
    """

    def __init__(self, table: Table, choices: Iterable[str] = ()) -> None:
        self.table = table
        self.stated: dict[str, list[int]] = defaultdict(list)
        free = dict(enumerate(table.names))
        for role, _, name in dict.fromkeys(choice.partition("=") for choice in choices):
            if (role := plain_name(role)) not in USUAL_NAMES:
                raise unknown("role in --column ROLE=NAME:", role, USUAL_NAMES)
            for column in _columns_called(name, table):
                if free.pop(column, None) is None:
                    raise BeamcliError(f"--column names {name} twice.")
                self.stated[role].append(column)
        self.roles = {
            role: self.stated[role] or [column for column in free if is_named(role, free[column])]
            for role in USUAL_NAMES
        }
        self.others = sorted(set(free).difference(*self.roles.values()))

    def only(self, role: str) -> list[int]:
        """Return the columns with this role, of which there may be at most one."""
        if len(columns := self.roles[role]) > 1:
            listed = self.table.listed(columns)
            raise self.table.lacks(f"one {role} column, not {listed}. Give --column {role}=NAME.")
        return columns

    def having(self, *roles: str) -> list[int]:
        return [column for role in roles for column in self.roles[role]]

    @cached_property
    def candidates(self) -> list[int]:
        """The columns that may hold readings: the stated ones, or all that have no other role."""
        return sorted(self.stated["reading"] or self.others + self.roles["reading"])

    @cached_property
    def series(self) -> list["Series"]:
        """The groups of `candidates` whose names differ only in a number, as beam_0 and beam_1."""
        return numbered_series(self.table, self.candidates)

    @cached_property
    def lone_readings(self) -> list[int]:
        """The columns of readings that are not numbered like rsrp_0, rsrp_1, ..."""
        in_series = (series.columns for series in self.series)
        return sorted(set(self.roles["reading"]).difference(*in_series))

    @cached_property
    def lone_powers(self) -> list[int]:
        """The `lone_readings` that are powers, and not ratios such as an SNR."""
        names = self.table.names
        return [
            place for place in self.lone_readings if not re.search("snr|sinr|gain", names[place])
        ]

    def summary(self, used: dict[str, list[int]]) -> str:
        """A sentence that lists the columns `used` for each purpose, and the ignored rest."""
        used = used | {"ignored": sorted(set(range(self.table.width)).difference(*used.values()))}
        parts = (
            f"{role}: {self.table.listed(columns)}" for role, columns in used.items() if columns
        )
        return f"Columns taken as {'; '.join(parts)}"


def is_named(role: str, name: str) -> bool:
    return bool(re.fullmatch(USUAL_NAMES[role], name))


def _columns_called(name: str, table: Table) -> list[int]:
    """The columns spelt exactly `name`, or else those that match it, with * for any text."""
    pattern = "*".join(map(plain_name, name.split("*")))
    alike = [column for column in range(table.width) if fnmatchcase(table.names[column], pattern)]
    if not alike:
        raise unknown(f"column of {table.file}", name, table.header[:40])
    return [column for column in alike if table.header[column] == name] or alike


class Series(NamedTuple):
    """Columns whose names differ only in their numbers, in the order of those numbers.

    words: the shared name without its numbers, such as "tx_rx_dbm" for `tx0_rx1_dbm`.
    nouns: the text before each number that varies, such as ["tx", "rx"].
    numbers: (columns, nouns), the numbers in each column's name, such as 0, 1.
    """

    words: str
    nouns: list[str]
    numbers: np.ndarray
    columns: list[int]

    @property
    def names_beams(self) -> bool:
        """Whether the numbers count the station's beams, as in `beam_3` or `rsrp_b3`."""
        return any(
            _BEAM_NOUN.fullmatch(noun) and not _USER_BEAM_NOUN.fullmatch(noun)
            for noun in self.nouns
        )


def role_of_noun(noun: str) -> str:
    """What the number after a word counts, such as "user" for the "ue" of ue1_beam0."""
    if _USER_BEAM_NOUN.fullmatch(noun):
        return "user_beam"
    for role in ("station", "user"):
        if re.search(f"(^|_)({USUAL_NAMES[role]})$", noun):
            return role
    return "beam"


def numbered_series(table: Table, columns: Iterable[int], shortest: int = 2) -> list[Series]:
    """Find each set of at least `shortest` of `columns` whose names differ only in numbers."""
    by_words: dict[tuple[str, ...], dict[int, list[str]]] = defaultdict(dict)
    for column in columns:
        parts = _NUMBER_IN_NAME.split(table.header[column].replace("\N{MINUS SIGN}", "-"))
        if len(parts) > 1:
            by_words[tuple(map(plain_name, parts[::2]))][column] = parts[1::2]
    found = []
    for words, members in by_words.items():
        if len(members) < shortest:
            continue
        numbers = np.char.replace(list(members.values()), ",", ".").astype(float)
        if _HYPHEN.search(table.header[min(members)]):
            numbers = np.where(np.signbit(numbers).all(axis=0), -numbers, numbers)
        varying = np.flatnonzero(np.ptp(numbers, axis=0)).tolist() or [len(words) - 2]
        numbers, order = np.unique(numbers[:, varying], axis=0, return_index=True)
        # pandas renames a second beam0 to beam0.1, whereas a fine grid of angles also has 0.5.
        renamed = [f"{table.header[min(members)]}.{digit}" in table.header for digit in "15"]
        if len(order) < len(members) or renamed == [True, False]:
            raise BeamcliError(f"{table.file} repeats one of {table.listed(list(members))}.")
        nouns, ordered = [words[place] for place in varying], np.array(list(members))[order]
        found.append(Series("_".join(filter(None, words)), nouns, numbers, ordered.tolist()))
    return found
