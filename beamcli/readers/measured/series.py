"""The columns of a table that are numbered beams or antennas."""

import re
from collections import defaultdict
from typing import NamedTuple

from beamcli.errors import BeamcliError
from beamcli.readers.formats.text import Table

_NUMBERED_NAME = re.compile(r"(\D*)(\d{1,9})(\D*)")


class Series(NamedTuple):
    """Columns named like `beam_0_db`, `beam_1_db`, in the order of their numbers."""

    noun: str
    suffix: str
    numbers: list[int]
    columns: list[int]


def find_series(table: Table, noun: str) -> Series | None:
    """The series called `noun`, else the only one. So no index or time is taken for a beam."""
    found: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
    for column, name in enumerate(table.names or []):
        if match := _NUMBERED_NAME.fullmatch(name):
            found[match[1].strip("_"), match[3].strip("_")][column] = int(match[2])
    keys = [key for key in found if key[0] == noun] or [key for key in found if len(found[key]) > 1]
    if len(keys) > 1:
        raise table.lacks(f"one series such as {noun}_0, {noun}_1, ..., and has several series.")
    if not keys:
        return None
    own = found.pop(keys[0])
    numbers, columns = sorted(own.values()), sorted(own, key=own.__getitem__)
    # Numbers may skip, but a lone column whose number fills a gap is one of the series, misspelt.
    misspelt = any(
        numbers[0] < number < numbers[-1] and number not in numbers
        for other in found.values()
        for column, number in other.items()
        if len(other) == 1 and min(columns) < column < max(columns)
    )
    if misspelt or len(set(numbers)) < len(numbers):
        raise BeamcliError(f"{table.file} repeats or misspells one of its {noun} columns.")
    return Series(*keys[0], numbers, columns)
