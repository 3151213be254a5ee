"""The tables that the commands print. Users' text is printed as it is, and not as Rich markup."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table as RichTable

from beamcli.declarations import shown
from beamcli.report import findings
from beamcli.results.comparison import Comparison
from beamcli.results.descriptions import counted
from beamcli.results.tables import Table, column_groups

if TYPE_CHECKING:
    from beamcli.experiments.dry_run import Forecast
    from beamcli.results.listing import Listed

_LEAST_TEXT_WIDTH = 14


def print_rankings(rankings: Iterable[Table]) -> None:
    for table in rankings:
        print_table(table)
        print(*table.notes, sep="\n", end="\n\n")


def print_findings(comparisons: Sequence[Comparison]) -> None:
    lone = len(comparisons) == 1
    paragraphs = findings.findings(comparisons[0]) if lone else findings.overview(comparisons)
    Console(markup=False, emoji=False, highlight=False).print(*paragraphs, sep="\n")
    if lone and (command := findings.command_for_baselines(comparisons[0])):
        print(f"To add baselines: {command}")


def print_runs(listed: Sequence[Listed]) -> None:
    groups = defaultdict(list)
    for entry in listed:
        date, size = f"{entry.date:%Y-%m-%d %H:%M}", decimal(entry.size_bytes)
        row = [entry.name, entry.run.folder.name, entry.score, date, size, entry.state]
        groups[entry.title, entry.score_title].append(row)
    for (title, score_title), rows in groups.items():
        headers = ["Policy", "Folder", score_title, "Date", "Size", "State"]
        print_table(Table(headers, rows, title=title), texts=2)
        print()
    print(f"{_count_and_size(listed)} in all.")


def print_deleted(deleted: Sequence[Listed]) -> None:
    for entry in deleted:
        print(f"Deleted {entry.run.folder}, which was {entry.state}.", file=sys.stderr)
    print(f"Deleted {_count_and_size(deleted)}.", file=sys.stderr)


def print_forecasts(forecasts: Sequence[Forecast]) -> None:
    rows = [
        [
            f"{cost.scenario} {cost.what}",
            " ".join(f"{name}={shown(value)}" for name, value in cost.settings.items()),
            f"{cost.links:,}",
            f"{cost.share_done:.0%}",
            _duration(cost.seconds),
            decimal(round(cost.disk_bytes)),
        ]
        for cost in forecasts
    ]
    headers = ["Run", "Settings", "Links", "Stored", "Time", "Disk"]
    print_table(Table(headers, rows, title="Dry run"), texts=2)
    seconds = sum(cost.seconds for cost in forecasts)
    disk = decimal(round(sum(cost.disk_bytes for cost in forecasts)))
    runs = counted(sum(cost.what != "prepare" for cost in forecasts), "run")
    print(
        f"{runs} would take about {_duration(seconds)} on this machine, and {disk} of disk. "
        "That time does not include compiling, or the training of networks."
    )


def _count_and_size(listed: Sequence[Listed]) -> str:
    return f"{counted(len(listed), 'run')} of {decimal(sum(entry.size_bytes for entry in listed))}"


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def print_table(table: Table, texts: int = 1) -> None:
    """Print a table whose first `texts` columns are text, which may wrap. Numbers never wrap.

    Columns that do not fit the terminal go in another table below, beside the same text.
    """
    headers, rows = table.headers, table.rows
    width = None if sys.stdout.isatty() else 1000
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    widths = [
        max(map(len, [*header.split(), *cells]))
        for header, *cells in zip(headers, *rows, strict=True)
    ]
    room = console.width - min(sum(widths[:texts]), _LEAST_TEXT_WIDTH) - 2 * (texts - 1)
    parts = column_groups([width + 2 for width in widths], texts, room)
    console.print(table.title, style="bold")
    for part in parts:
        grid = RichTable(
            box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True
        )
        for header in headers[:texts]:
            grid.add_column(header, overflow="fold")
        for place in part:
            fixed = widths[place] if console.is_terminal else None
            grid.add_column(headers[place], justify="right", overflow="fold", width=fixed)
        for row in rows:
            grid.add_row(*row[:texts], *(row[place] for place in part))
        if part is not parts[0]:
            console.print()
        console.print(grid)
