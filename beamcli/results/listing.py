"""`beamcli runs`: listing a folder of results, and deleting the runs that no report would show."""

import shutil
from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from beamcli.errors import BeamcliError
from beamcli.results.comparison import ranking_of
from beamcli.results.descriptions import setting_title, site_name
from beamcli.results.discovery import outdated, survey
from beamcli.results.marks import version_marks
from beamcli.results.store import Run


class Listed(NamedTuple):
    """One run in `beamcli runs`. `title` describes its data and settings; `score` is its mean."""

    run: Run
    name: str
    title: str
    score_title: str
    score: str
    date: datetime
    size_bytes: int
    state: str


def list_runs(results: Path) -> list[Listed]:
    found = survey(results)
    finished = [run for run, state in found if state == "finished"]
    older, marks = {run.folder for run in outdated(finished)}, version_marks(finished)
    return [
        _listed(run, "older simulator" if run.folder in older else state, marks.get(run.folder, ""))
        for run, state in found
    ]


def delete_runs(listed: list[Listed], states: Collection[str]) -> list[Listed]:
    """Delete and return the runs in these states, except any that a command is now running."""
    deleted = [row for row in listed if row.state in states and not row.run.is_locked()]
    for row in deleted:
        shutil.rmtree(row.run.folder)
    return deleted


def _listed(run: Run, state: str, mark: str) -> Listed:
    manifest = run.manifest
    ranking, score = ranking_of(manifest), ""
    if run.is_locked():
        state = "running"
    elif state != "unfinished":
        if state == "finished" and not run.has_whole_table():
            state = "damaged"
        column = manifest.metrics.index(ranking.name)
        try:
            total = sum(
                chunk.outcome.means[:, -1, column].sum(dtype=float) for chunk in run.chunks()
            )
            score = format(total / manifest.links, ranking.format)
        except BeamcliError:
            state = "damaged" if state == "finished" else state
    return Listed(
        run,
        run.label + mark + "".join(f" ({word})" for word in manifest.marks),
        setting_title([manifest], site_name(manifest)),
        ranking.title,
        score,
        datetime.fromisoformat(manifest.played_at).astimezone(),
        sum(path.stat().st_size for path in run.folder.rglob("*") if path.is_file()),
        state,
    )
