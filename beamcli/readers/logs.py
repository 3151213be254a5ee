"""Dividing the rows of a log, which has a row for each reading, into sweeps."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.readers.columns import Columns, numbered

# Rows that make sweeps of fewer beams than this, on average, hold no sweeps.
_FEWEST_BEAMS = 1.5


class Declined(BeamcliError):
    """Why a table does not have a layout. The text also says which flags would change that."""


class Division(NamedTuple):
    """sweep: (rows,), each row's sweep from 0. rule: a sentence that says how rows were divided.

    cut_short: bool (sweeps,), the sweeps that were interrupted before they had read every beam.
    """

    sweep: np.ndarray
    rule: str
    cut_short: np.ndarray


def divide_log(columns: Columns, ends: list[np.ndarray], readings: list[int]) -> Division:
    """The sweeps of a log. `ends` holds each row's beam (rows, 1) at one end or at both.

    Rows of one station, pass, user and sweep number form a group. A group is one sweep unless it
    reads a beam twice, and then `_divided_further` decides.
    """
    table, named = columns.table, columns.having("sweep", "user")
    keys = [table.values(column) for column in columns.having("station", "pass") + named]
    group, beam = numbered(*keys or [np.zeros(table.rows, bool)]), numbered(*ends)
    sweep, rule = group, f"Rows make sweeps by: {table.listed(named) or 'station and pass'}"
    if _repeats(group, beam):
        if not columns.stated["sweep"]:
            sweep, rule = _divided_further(columns, group, beam, ends, readings) or (sweep, rule)
        _check_other_columns(columns, sweep, beam, readings)
    listed = table.rows - _repeats(sweep, beam)
    if listed < _FEWEST_BEAMS * _count(sweep):
        raise _no_sweeps(columns, "most of them would have a single beam")
    if listed == _count(sweep) * _count(beam):
        return Division(sweep, rule, np.zeros(_count(sweep), bool))
    return Division(sweep, rule, _cut_short(sweep, _order_of_beams(ends, sweep)[0]))


def _divided_further(
    columns: Columns,
    group: np.ndarray,
    beam: np.ndarray,
    ends: list[np.ndarray],
    readings: list[int],
) -> tuple[np.ndarray, str] | None:
    """Sweeps within groups that repeat a beam, and their rule. None means to average the repeats.

    The time or the position divides the groups if it leaves no repeat. Otherwise a new sweep starts
    with each cycle, that is, wherever the order of the beams starts again.
    """
    table, named = columns.table, columns.having("sweep", "user")
    cycle = numbered(group, _order_of_beams(ends, group)[1])
    cycles, listed = _count(cycle), table.rows - _repeats(cycle, beam)
    # A log keeps an order if its cycles hold four beams on average, or most of a small codebook.
    ordered = listed >= cycles * max(1.2, min(4, 0.6 * _count(beam)))
    time, position = columns.having("time"), columns.having("x", "y", "z", "lat", "lon")
    for dividers in filter(None, (time, position, time + position)):
        sweep = numbered(group, *map(table.values, dividers))
        if _count(sweep) * _FEWEST_BEAMS > table.rows or _repeats(sweep, beam):
            continue
        # A clock that ticks during a sweep cuts that sweep in pieces, or joins pieces of two.
        complete = listed == cycles * _count(beam)
        unmixed = _count(numbered(sweep, cycle)) == _count(sweep)
        agrees = unmixed and _count(sweep) <= cycles * (1 if complete else 1.5)
        if agrees or not ordered or listed < table.rows:
            return sweep, f"Rows make sweeps by: {table.listed(named + dividers)}"
        if not complete:
            raise Declined(
                f"it has {_count(sweep):,} sweeps by its {table.listed(dividers)}, and {cycles:,} "
                "by the order of its beams. If that column tells the sweeps apart, give --column "
                "sweep=NAME. If it can change during a sweep, give --column ignore=NAME."
            )

    if table.has_header:
        _check_other_columns(columns, group, beam, readings)
    if numbering := columns.roles["sweep"]:
        is_place = all(table.names[column].startswith(("point", "loc")) for column in numbering)
        if is_place or not ordered or cycles == _count(group):
            return None
        raise Declined(
            f"the numbers in {table.listed(numbering)} come round again. If each return is a new "
            "sweep, give --column ignore=NAME. To average them, give --column sweep=NAME."
        )
    # A sweep may read each beam several times, but a serving beam stays for uneven times.
    even = listed == table.rows
    if not even:
        visits = np.unique(_cells(cycle, beam), return_counts=True)[1]
        even = np.bincount(visits).max() >= 0.8 * listed
    if not (ordered and even and (named or cycles > 1)):
        raise _no_sweeps(columns, "its beams do not come in a repeating order")
    return cycle, "A sweep ends where the order of the beams starts again"


def _no_sweeps(columns: Columns, evidence: str) -> Declined:
    remedy = "If a column numbers its sweeps, give --column sweep=NAME."
    if named := columns.roles["sweep"]:
        remedy += f" If {columns.table.listed(named)} does not, give --column ignore=NAME."
    return Declined(
        f"it holds no sweeps, as {evidence}. A log of only the serving beam cannot be used, "
        f"because it does not say what the other beams would have received. {remedy}"
    )


def _check_other_columns(
    columns: Columns, sweep: np.ndarray, beam: np.ndarray, readings: list[int]
) -> None:
    """Decline a log in which a column without a role tells rows of one sweep and beam apart."""
    repeats = _repeats(sweep, beam)
    for name, label in _label_columns(columns, readings) if repeats else ():
        if _repeats(numbered(sweep, label), beam) < repeats:
            raise _needs_role(name)


def check_not_interleaved(columns: Columns, readings: list[int]) -> None:
    """Decline a wide table in which a column without a role may tell alternating users apart.

    Such a column goes round its values in a fixed order, or tells all rows of equal times apart.
    """
    table, known = columns.table, columns.having("station", "pass", "user", "sweep", "time")
    for name, label in _label_columns(columns, readings):
        if re.search("(?i)beam|best|ssb|sector|label", name) or columns.roles["user"]:
            continue
        alternates = np.diff(label).all() and _count(numbered(label[:-1], label[1:])) == _count(
            label
        )
        if columns.roles["time"]:
            moment = numbered(*map(table.values, known))
            alternates |= _count(moment) < table.rows and not _repeats(moment, label)
        if alternates:
            raise _needs_role(name)


def _label_columns(columns: Columns, readings: list[int]) -> Iterator[tuple[str, np.ndarray]]:
    """The name and numbered values of each column without a role that may label groups of rows.

    Such a column holds text or whole numbers, and each value comes twice or more on average.
    """
    table = columns.table
    for column in sorted(set(columns.others) - set(readings)):
        values = table.values(column)
        fractional = values.dtype.kind == "f" and (values[np.isfinite(values)] % 1).any()
        if not fractional and _count(label := numbered(values)) <= table.rows / 2:
            yield table.header[column], label


def _needs_role(name: str) -> Declined:
    return Declined(
        f"the column {name} tells rows apart that would otherwise be mixed. Say what it is with "
        f"--column 'ROLE={name}', where ROLE is sweep, user, user_beam, station or ignore."
    )


def _order_of_beams(ends: list[np.ndarray], group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's rank in the order of beams that the groups keep best, and the row's cycle.

    The orders tried are ascending (with either end counting fastest), descending, and that of
    first appearance. The last must save more than one restart in each group, since it also fits a
    log that merely starts in the middle of a sweep.
    """
    rows = np.argsort(group, kind="stable")
    continues = np.diff(group[rows], prepend=-1) == 0
    ascending = numbered(*ends, sort=True)
    orders = [ascending, numbered(*ends[::-1], sort=True), ascending.max() - ascending]
    orders.append(numbered(*ends))
    restarts = [continues & (np.diff(rank[rows], prepend=0) < 0) for rank in orders]
    best = np.argmin(np.add(np.count_nonzero(restarts, axis=1), [0, 0, 0, _count(group)]))
    cycle = np.empty_like(group)
    cycle[rows] = restarts[best].cumsum()
    return orders[best], cycle


def _cut_short(sweep: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Which sweeps were interrupted, given each row's rank in the order of the beams.

    An interrupted sweep lacks its last beams, or its first if it opens the log. Any other beam
    that a sweep lacks was not detected. So a sweep counts as interrupted if it lacks over twice as
    many beams at its end as any sweep lacks elsewhere, unless that is true of most sweeps.
    """
    beams = _count(rank)
    (cells := _cells(sweep, rank)).sort()
    cells = cells[np.r_[True, cells[1:] != cells[:-1]]]  # np.unique hashes, and is 10 times slower.
    listed = np.bincount(cells // beams)
    at_end = beams - 1 - cells[listed.cumsum() - 1] % beams
    at_end[0] += cells[0]
    interrupted = at_end > 2 * (beams - listed - at_end).max()
    return interrupted & (interrupted.mean() <= 0.5)


def _cells(sweep: np.ndarray, beam: np.ndarray) -> np.ndarray:
    """Each row's place in a table of sweeps by beams."""
    return sweep * np.int64(_count(beam)) + beam


def _repeats(sweep: np.ndarray, beam: np.ndarray) -> int:
    """How many rows have the same sweep and beam as an earlier row."""
    (cells := _cells(sweep, beam)).sort()
    return int(np.count_nonzero(cells[1:] == cells[:-1]))


def _count(numbers: np.ndarray) -> int:
    """How many distinct values there are among numbers that count from 0."""
    return int(numbers.max()) + 1
