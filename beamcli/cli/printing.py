"""What the commands print. Users' text is never read as markup."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from beamcli.declarations import shown

if TYPE_CHECKING:
    from beamcli.experiments.dry_run import Forecast
    from beamcli.report.inspection import Inspection
    from beamcli.results.comparison import Comparison
    from beamcli.results.listing import Listed

_LEAST_TEXT_WIDTH = 14


def print_rankings(comparisons: Iterable[Comparison]) -> None:
    from beamcli.results.tables import ranking

    for comparison in comparisons:
        table = ranking(comparison)
        _print_table(comparison.title, table.headers, table.rows)
        print(comparison.blocks_note, end="\n\n")


def print_findings(comparisons: Sequence[Comparison]) -> None:
    from beamcli.report import findings

    lone = len(comparisons) == 1
    paragraphs = findings.findings(comparisons[0]) if lone else findings.overview(comparisons)
    Console(markup=False, emoji=False, highlight=False).print(*paragraphs, sep="\n")
    if lone and (command := findings.command_for_rivals(comparisons[0])):
        print(f"To add rivals: {command}")


def print_inspection(inspection: Inspection) -> None:
    _print_table(inspection.title, inspection.table.headers, inspection.table.rows)


def print_runs(listed: Sequence[Listed]) -> None:
    groups = defaultdict(list)
    for each in listed:
        groups[each.title, each.score_title].append(each)
    for (title, score_title), group in groups.items():
        rows = [
            [
                each.name,
                each.run.folder.name,
                each.score,
                f"{each.played_at:%Y-%m-%d %H:%M}",
                decimal(each.size_bytes),
                each.state,
            ]
            for each in group
        ]
        _print_table(title, ["Policy", "Folder", score_title, "Played", "Size", "State"], rows, 2)
        print()
    print(f"{_count_and_size(listed)} in all.")


def print_deleted(deleted: Sequence[Listed]) -> None:
    for each in deleted:
        print(f"Deleted {each.run.folder}, which was {each.state}.", file=sys.stderr)
    print(f"Deleted {_count_and_size(deleted)}.", file=sys.stderr)


def print_forecasts(forecasts: Sequence[Forecast]) -> None:
    rows = [
        [
            f"{each.scenario} {each.what}",
            " ".join(f"{name}={shown(value)}" for name, value in each.settings.items()),
            f"{each.links:,}",
            f"{each.share_done:.0%}",
            _duration(each.seconds),
            decimal(round(each.disk_bytes)),
        ]
        for each in forecasts
    ]
    _print_table("Dry run", ["Run", "Settings", "Links", "Stored", "Time", "Disk"], rows, texts=2)
    seconds = sum(each.seconds for each in forecasts)
    disk = decimal(round(sum(each.disk_bytes for each in forecasts)))
    runs = sum(each.what != "prepare" for each in forecasts)
    print(f"{runs} runs: about {_duration(seconds)} on this machine besides compiling, and {disk}.")


def _count_and_size(listed: Sequence[Listed]) -> str:
    from beamcli.results.descriptions import counted

    return f"{counted(len(listed), 'run')} of {decimal(sum(each.size_bytes for each in listed))}"


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def _print_table(
    title: str, headers: Sequence[str], rows: Sequence[Sequence[str]], texts: int = 1
) -> None:
    """The first `texts` columns are text, which may wrap. A number is never broken.

    Columns that do not fit the terminal go in another table below, beside the same text.
    """
    width = None if sys.stdout.isatty() else 1000
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    widths = [
        max(map(len, [*header.split(), *cells]))
        for header, *cells in zip(headers, *rows, strict=True)
    ]
    room = console.width - min(sum(widths[:texts]), _LEAST_TEXT_WIDTH) - 2 * (texts - 1)
    parts: list[list[int]] = [[]]
    for place in range(texts, len(headers)):
        if parts[-1] and sum(widths[each] + 2 for each in [*parts[-1], place]) > room:
            parts.append([])
        parts[-1].append(place)

    console.print(title, style="bold")
    for part in parts:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for header in headers[:texts]:
            table.add_column(header, overflow="fold")
        for place in part:
            fixed = widths[place] if console.is_terminal else None
            table.add_column(headers[place], justify="right", overflow="fold", width=fixed)
        for row in rows:
            table.add_row(*row[:texts], *(row[place] for place in part))
        if part is not parts[0]:
            console.print()
        console.print(table)
