"""`beamcli inspect`: one link, replayed for every run that has it."""

import csv
import logging
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from beamcli.dataset.cache import open_cache
from beamcli.declarations import with_settings
from beamcli.errors import BeamcliError, unknown
from beamcli.experiments.replay import Replay, replay
from beamcli.files import spreadsheet_text
from beamcli.report.drawing.rendering import Plot, editable_figure, render
from beamcli.report.figures.context import report_style, runs_of
from beamcli.report.figures.episodes import Codebooks, episode_figure
from beamcli.report.file_names import FileNames, distinguishing_settings
from beamcli.report.folder import ReportFolder, image_html
from beamcli.report.request import read_request
from beamcli.results.comparison import Comparison, compare
from beamcli.results.discovery import Folders
from beamcli.results.store import Run
from beamcli.results.tables import Table, notebook_html
from beamcli.settings.reporting import ChoiceSettings

_logger = logging.getLogger(__name__)


class Inspection(NamedTuple):
    """One link, replayed for every policy of a comparison.

    table: each policy's row of regret.csv, as the replay found it. figure: the path of the PNG.
    differences: a sentence for each run whose stored row differs from its replay.
    draw: a function that draws the figure again, as a Matplotlib figure to change and save.
    """

    title: str
    replays: dict[str, Replay]
    table: Table
    figure: Path
    differences: list[str]
    draw: Callable[[], Figure]

    def __repr__(self) -> str:
        return f"<Inspection of {self.title}, drawn in {self.figure}>"

    def _repr_html_(self) -> str:
        return notebook_html(self.table) + image_html(self.figure)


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

    The result has an inspection for each set of comparable runs. `data` names the cache, if it has
    moved, and only the runs on that cache are then replayed. The rest is as for `write_report`.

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
    folder, names = ReportFolder(request.settings.out), FileNames()
    style, styles = report_style(comparisons, request)
    held = distinguishing_settings(comparisons)
    inspections, refusals = [], list[str]()
    for comparison in comparisons:
        codebooks, replays = Codebooks(None, None), {}
        for summary in comparison.summaries:
            try:
                codebooks, replays[summary.name] = _replay(summary.run, data, bs, user, repeat)
            except BeamcliError as refusal:
                refusals.append(str(refusal))
        if not replays:
            continue
        stem = names.stem(held[comparison], f"inspect_{bs[:16]}_user{user}_repeat{repeat}")
        draw = partial(episode_figure, comparison, codebooks, replays, styles)
        plot = Plot(stem, "", draw, runs_of(comparison))
        rendered = render([plot], style)[stem]
        folder.write({stem + suffix: content for suffix, content in rendered.files.items()})
        table, differences = _replayed_rows(comparison, replays, bs, user)
        figure, again = folder.path / f"{stem}.png", partial(editable_figure, plot, style)
        inspections.append(Inspection(table.title, replays, table, figure, differences, again))
    if not inspections:
        raise BeamcliError(refusals[0])
    left_out = [f"Left out: {refusal}" for refusal in dict.fromkeys(refusals)]
    differences = [sentence for found in inspections for sentence in found.differences]
    for message in (*request.notes, *left_out, *differences):
        _logger.warning("%s", message)
    return inspections


def _runs_with_link(runs: list[Run], bs: str, user: int) -> list[Run]:
    stations = dict.fromkeys(name for run in runs for name in run.manifest.data.stations)
    if bs not in stations:
        raise unknown("station", bs, stations)
    users = {}
    for run in runs:
        if bs in run.manifest.data.stations:
            links, station = run.links(), run.manifest.data.stations.index(bs)
            users[run.folder] = links["user"][links["station"] == station].astype(int)
    if found := [run for run in runs if user in users.get(run.folder, ())]:
        return found
    others = np.concatenate(list(users.values())).tolist()
    nearest = min(others, key=lambda other: abs(other - user), default=None)
    hint = f" The nearest is user {nearest}." if others else ""
    raise BeamcliError(f"No run has a link of {bs} and user {user}.{hint}")


def _replay(
    run: Run, data: Path | str | None, bs: str, user: int, repeat: int
) -> tuple[Codebooks, Replay]:
    path = Path(data or run.cache_path).expanduser()
    advice = "give --data with a cache prepared as that one was"
    if not path.is_file():
        raise BeamcliError(f"Replaying needs the cache {path}, which is gone: {advice}.")
    with open_cache(path) as cache:
        if cache.summary.digest != run.manifest.data.digest:
            raise BeamcliError(f"{path} has been prepared anew since the run: {advice}.")
        on_station = cache.column("station") == cache.summary.stations.index(bs)
        (row,) = np.flatnonzero(on_station & (cache.column("user") == user))
        codebooks = Codebooks(cache.codebook, cache.probing_codebook)
        return codebooks, replay(run, cache, int(row), repeat)


def _replayed_rows(
    comparison: Comparison, replays: dict[str, Replay], bs: str, user: int
) -> tuple[Table, list[str]]:
    """Tabulate the replayed scores, and say where they differ from the stored ones."""
    cells = {
        name: {score: f"{value:.7g}".replace("nan", "") for score, value in replayed.row.items()}
        for name, replayed in replays.items()
    }
    differences = [
        sentence
        for summary in comparison.summaries
        if summary.name in cells
        and (sentence := _difference(summary.run, cells[summary.name], bs, user))
    ]
    scores = list(dict.fromkeys(score for row in cells.values() for score in row))
    rows = [[name, *(row.get(score, "") for score in scores)] for name, row in cells.items()]
    title = f"{bs}, user {user} of {comparison.title}"
    return Table(["Policy", *scores], rows, title=title), differences


def _difference(run: Run, replayed: dict[str, str], bs: str, user: int) -> str | None:
    """Say how a replay differs from the link's row of regret.csv, if it does."""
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
