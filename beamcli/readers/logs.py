"""Dividing the rows of a log, which has a row for each reading, into sweeps."""

import re
from collections.abc import Iterator

import numpy as np

from beamcli.errors import BeamcliError
from beamcli.readers.columns import Columns
from beamcli.readers.numbering import count_of, numbered

# A log is refused if its sweeps would have fewer beams than this on average.
_FEWEST_BEAMS = 1.5


class Declined(BeamcliError):
    """Raised when a table does not fit a layout. The message says why, and which flags may help."""


def divide_log(
    columns: Columns, ends: list[np.ndarray], readings: list[int]
) -> tuple[np.ndarray, str, np.ndarray]:
    """Return each row's sweep, the rule of division in words, and a mask of interrupted sweeps.

    `ends` holds each row's beam (rows, 1) at the station, at the user, or one array for each. Rows
    with the same station, pass, user and sweep number form a group. A group is one sweep, unless it
    lists a beam twice, in which case `_divided_further` may split it.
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
    if listed < _FEWEST_BEAMS * count_of(sweep):
        raise _no_sweeps(columns, "most of them would have a single beam")
    if listed == count_of(sweep) * count_of(beam):
        return sweep, rule, np.zeros(count_of(sweep), bool)
    return sweep, rule, _cut_short(sweep, _order_of_beams(ends, sweep)[0])


def _divided_further(
    columns: Columns,
    group: np.ndarray,
    beam: np.ndarray,
    ends: list[np.ndarray],
    readings: list[int],
) -> tuple[np.ndarray, str] | None:
    """Split groups of rows that list a beam twice. Return each row's sweep, and the rule in words.

    The time or the position splits the groups if no beam then repeats within a sweep. Otherwise a
    new sweep starts with each cycle, that is, wherever the order of the beams starts again. The
    result is None if the repeated readings should be averaged instead.
    """
    table, named = columns.table, columns.having("sweep", "user")
    cycle = numbered(group, _order_of_beams(ends, group)[1])
    cycles, listed = count_of(cycle), table.rows - _repeats(cycle, beam)
    # The beams count as ordered if a cycle holds four on average, or most of a small codebook.
    ordered = listed >= cycles * max(1.2, min(4, 0.6 * count_of(beam)))
    time, position = columns.having("time"), columns.having("x", "y", "z", "lat", "lon")
    for dividers in filter(None, (time, position, time + position)):
        sweep = numbered(group, *map(table.values, dividers))
        if count_of(sweep) * _FEWEST_BEAMS > table.rows or _repeats(sweep, beam):
            continue
        # A clock that ticks during a sweep cuts that sweep in pieces, or joins pieces of two.
        complete = listed == cycles * count_of(beam)
        unmixed = count_of(numbered(sweep, cycle)) == count_of(sweep)
        agrees = unmixed and count_of(sweep) <= cycles * (1 if complete else 1.5)
        if agrees or not ordered or listed < table.rows:
            return sweep, f"Rows make sweeps by: {table.listed(named + dividers)}"
        if not complete:
            raise Declined(
                f"it has {count_of(sweep):,} sweeps by its {table.listed(dividers)}, and "
                f"{cycles:,} by the order of its beams. If that column tells the sweeps apart, "
                "give --column sweep=NAME. If it can change in a sweep, give --column ignore=NAME."
            )

    if table.has_header:
        _check_other_columns(columns, group, beam, readings)
    if numbering := columns.roles["sweep"]:
        is_place = all(table.names[column].startswith(("point", "loc")) for column in numbering)
        if is_place or not ordered or cycles == count_of(group):
            return None
        raise Declined(
            f"the numbers in {table.listed(numbering)} come round again. If each return is a new "
            "sweep, give --column ignore=NAME. To average them, give --column sweep=NAME."
        )
    # A sweep may read each beam several times, but a serving beam stays for uneven times.
    even = listed == table.rows
    if not even:
        visits = np.unique(_sorted_cells(cycle, beam), return_counts=True)[1]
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
    """Raise `Declined` if a column without a role separates rows with the same sweep and beam."""
    repeats = _repeats(sweep, beam)
    for name, label in _label_columns(columns, readings) if repeats else ():
        if _repeats(numbered(sweep, label), beam) < repeats:
            raise _needs_role(name)


def check_not_interleaved(columns: Columns, readings: list[int]) -> None:
    """Raise `Declined` if a column without a role suggests that rows alternate between users.

    Such a column cycles through its values in a fixed order, or differs between all rows that have
    the same time.
    """
    table, known = columns.table, columns.having("station", "pass", "user", "sweep", "time")
    for name, label in _label_columns(columns, readings):
        if re.search("(?i)beam|best|ssb|sector|label", name) or columns.roles["user"]:
            continue
        successions = count_of(numbered(label[:-1], label[1:]))
        alternates = np.diff(label).all() and successions == count_of(label)
        if columns.roles["time"]:
            moment = numbered(*map(table.values, known))
            alternates |= count_of(moment) < table.rows and not _repeats(moment, label)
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
        if not fractional and count_of(label := numbered(values)) <= table.rows / 2:
            yield table.header[column], label


def _needs_role(name: str) -> Declined:
    return Declined(
        f"the column {name} tells rows apart that would otherwise be mixed. Say what it is with "
        f"--column 'ROLE={name}', where ROLE is sweep, user, user_beam, station or ignore."
    )


def _order_of_beams(ends: list[np.ndarray], group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the order in which a log sweeps its beams. Return each row's rank and cycle number.

    A new cycle starts where the rank decreases among rows of one `group`. The order with the fewest
    restarts wins. The candidates are ascending (with the station's or the user's beam varying
    fastest), descending, and the order of first appearance. The last is charged one extra restart
    per group, since it also fits a log that merely starts in the middle of a sweep.
    """
    rows = np.argsort(group, kind="stable")
    continues = np.diff(group[rows], prepend=-1) == 0
    ascending = numbered(*ends, sort=True)
    orders = [ascending, numbered(*ends[::-1], sort=True), ascending.max() - ascending]
    orders.append(numbered(*ends))
    restarts = [continues & (np.diff(rank[rows], prepend=0) < 0) for rank in orders]
    best = np.argmin(np.add(np.count_nonzero(restarts, axis=1), [0, 0, 0, count_of(group)]))
    cycle = np.empty_like(group)
    cycle[rows] = restarts[best].cumsum()
    return orders[best], cycle


def _cut_short(sweep: np.ndarray, rank: np.ndarray) -> np.ndarray:
    """Which sweeps were interrupted, given each row's rank in the order of the beams.

    An interrupted sweep lacks its last beams, or its first if it opens the log. Any other beam
    that a sweep lacks was not detected. So a sweep counts as interrupted if it lacks over twice as
    many beams at its end as any sweep lacks elsewhere, unless that is true of most sweeps.
    """
    beams = count_of(rank)
    cells = _sorted_cells(sweep, rank)
    cells = cells[np.r_[True, cells[1:] != cells[:-1]]]  # np.unique hashes, and is 10 times slower.
    listed = np.bincount(cells // beams)
    at_end = beams - 1 - cells[listed.cumsum() - 1] % beams
    at_end[0] += cells[0]
    interrupted = at_end > 2 * (beams - listed - at_end).max()
    return interrupted & (interrupted.mean() <= 0.5)


def _sorted_cells(sweep: np.ndarray, beam: np.ndarray) -> np.ndarray:
    """Return the rows' flat indices in an array of shape (sweeps, beams), in ascending order."""
    cells = sweep * np.int64(count_of(beam)) + beam
    cells.sort()
    return cells


def _repeats(sweep: np.ndarray, beam: np.ndarray) -> int:
    """How many rows have the same sweep and beam as an earlier row."""
    cells = _sorted_cells(sweep, beam)
    return int(np.count_nonzero(cells[1:] == cells[:-1]))
