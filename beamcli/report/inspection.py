"""`beamcli inspect`: one link, replayed for every run that has it."""

import csv
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from beamcli.dataset.cache import Cache, open_cache
from beamcli.declarations import with_settings
from beamcli.errors import BeamcliError, unknown
from beamcli.experiments.replay import Replay, replay
from beamcli.files import spreadsheet_text
from beamcli.report.drawing.figure import render
from beamcli.report.figures.context import distinguishing_settings, file_stem, report_style
from beamcli.report.figures.episodes import Codebooks, episode_figure
from beamcli.report.folder import ReportFolder, image_html
from beamcli.report.request import read_request
from beamcli.results.comparison import Comparison, compare
from beamcli.results.discovery import Folders
from beamcli.results.store import Run
from beamcli.results.tables import Table, notebook_html
from beamcli.settings.reporting import ChoiceSettings

_logger = logging.getLogger(__name__)


class Inspection(NamedTuple):
    """`table` holds each policy's row of regret.csv, as the replay found it.

    `differences` has a sentence for each run whose stored row is another.
    """

    title: str
    replays: dict[str, Replay]
    table: Table
    figure: Path
    differences: list[str]

    def __repr__(self) -> str:
        return f"<Inspection of {self.title}, drawn in {self.figure}>"

    def _repr_html_(self) -> str:
        return notebook_html(self.title, self.table) + image_html(self.figure)


@with_settings(ChoiceSettings)
def inspect_link(
    bs: str,
    user: int,
    results: Folders | None = None,
    out: Path | str | None = None,
    repeat: int = 0,
    data: Path | str | None = None,
    config: Path | str | None = None,
    **settings: Any,
) -> list[Inspection]:
    """Replay the link of station `bs` and `user`, and draw episode `repeat` of every policy.

    There is an inspection per set of comparable runs. With `data`, only the runs on that cache are
    replayed, from there. The other arguments are as for `write_report`.

    >>> beamcli.inspect_link("BS1", 24)[0].figure
    """
    request = read_request(results, config, {"out": out} | settings)
    runs = request.runs
    if data is not None:
        with open_cache(data) as cache:
            runs = [run for run in runs if run.manifest.data.digest == cache.summary.digest]
        if not runs:
            raise BeamcliError(f"None of these runs was made on {data}.")
    comparisons = compare(_runs_with_link(runs, bs, user), request.names)
    folder, stems = ReportFolder(request.settings.out), set[str]()
    inspections, refusals = [], list[str]()
    with report_style(comparisons, request.settings.style) as styles:
        for comparison in comparisons:
            codebooks, replays = _replays(comparison, data, bs, user, repeat, refusals)
            if not replays:
                continue
            subject = f"inspect_{bs[:16]}_user{user}_repeat{repeat}"
            stem = file_stem(distinguishing_settings(comparison, comparisons), subject, stems)
            stems.add(stem.lower())
            (files,) = render([episode_figure(stem, comparison, codebooks, replays, styles)])
            folder.write({stem + suffix: content for suffix, content in files.items()})
            figure = folder.path / f"{stem}.png"
            inspections.append(_inspection(comparison, replays, bs, user, figure))
    if not inspections:
        raise BeamcliError(refusals[0])
    left_out = [f"Left out: {refusal}" for refusal in dict.fromkeys(refusals)]
    differences = [sentence for each in inspections for sentence in each.differences]
    for message in (*request.notes, *left_out, *differences):
        _logger.warning("%s", message)
    return inspections


def _runs_with_link(runs: list[Run], bs: str, user: int) -> list[Run]:
    stations = dict.fromkeys(name for run in runs for name in run.manifest.data.stations)
    if bs not in stations:
        raise unknown("station", bs, stations)
    found, nearby = [], []
    for run in (run for run in runs if bs in run.manifest.data.stations):
        links = run.links()
        users = links["user"][links["station"] == run.manifest.data.stations.index(bs)].tolist()
        nearby += sorted(users, key=lambda other: abs(other - user))[:1]
        if user in users:
            found.append(run)
    if not found:
        nearest = min(nearby, key=lambda other: abs(other - user), default=None)
        hint = f" The nearest is user {nearest}." if nearby else ""
        raise BeamcliError(f"No run has a link of {bs} and user {user}.{hint}")
    return found


def _replays(
    comparison: Comparison,
    data: Path | str | None,
    bs: str,
    user: int,
    repeat: int,
    refusals: list[str],
) -> tuple[Codebooks, dict[str, Replay]]:
    """The station's beams, and each policy's replay. Why one has none is added to `refusals`."""
    codebooks, replays = Codebooks(None, None), {}
    for summary in comparison.summaries:
        try:
            with _cache_of(summary.run, data) as cache:
                on_station = cache.column("station") == cache.summary.stations.index(bs)
                (row,) = np.flatnonzero(on_station & (cache.column("user") == user))
                replays[summary.name] = replay(summary.run, cache, int(row), repeat)
                codebooks = Codebooks(cache.codebook, cache.probing_codebook)
        except BeamcliError as refusal:
            refusals.append(str(refusal))
    return codebooks, replays


@contextmanager
def _cache_of(run: Run, data: Path | str | None) -> Iterator[Cache]:
    path = Path(data or run.manifest.cache_path).expanduser()
    advice = "give --data with a cache prepared as that one was"
    if not path.is_file():
        raise BeamcliError(f"Replaying needs the cache {path}, which is gone: {advice}.")
    with open_cache(path) as cache:
        if cache.summary.digest != run.manifest.data.digest:
            raise BeamcliError(f"{path} has been prepared anew since the run: {advice}.")
        yield cache


def _inspection(
    comparison: Comparison, replays: dict[str, Replay], bs: str, user: int, figure: Path
) -> Inspection:
    cells = {
        name: {
            score: "" if math.isnan(value) else f"{value:.7g}" for score, value in each.row.items()
        }
        for name, each in replays.items()
    }
    differences = [
        sentence
        for summary in comparison.summaries
        if summary.name in cells
        and (sentence := _difference(summary.run, cells[summary.name], bs, user))
    ]
    rows = [[name, *row.values()] for name, row in cells.items()]
    table = Table(["Policy", *next(iter(cells.values()))], rows)
    return Inspection(
        f"{bs}, user {user} of {comparison.title}", replays, table, figure, differences
    )


def _difference(run: Run, replayed: dict[str, str], bs: str, user: int) -> str | None:
    """How the replay differs from the link's row of regret.csv, if it does."""
    if not run.table_path.is_file():
        return None
    with run.table_path.open(encoding="utf-8", errors="replace", newline="") as table:
        link = spreadsheet_text(bs), str(user)
        rows = (row for row in csv.DictReader(table) if (row.get("bs"), row.get("user")) == link)
        stored = next(rows, {})
    for score, text in replayed.items():
        if not _same_number(text, stored.get(score) or ""):
            return (
                f"The replay of {run.label} differs from its stored row: {score} is {text} now, "
                f"and {stored.get(score) or 'missing'} in {run.table_path}. Something that it "
                "depends on has changed, so trust neither until you repeat its `beamcli run`."
            )
    return None


def _same_number(one: str, other: str) -> bool:
    try:
        return one == other or math.isclose(float(one), float(other), rel_tol=1e-5, abs_tol=1e-7)
    except ValueError:
        return False
