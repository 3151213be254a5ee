"""`beamcli runs`: what a folder of results holds, and deleting what no report would show."""

import shutil
from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from beamcli.errors import BeamcliError
from beamcli.results.comparison import ranking_of
from beamcli.results.descriptions import setting_title, site_name
from beamcli.results.discovery import Found, outdated, survey
from beamcli.results.store import Run


class Listed(NamedTuple):
    """`title` gives a run's data and settings. `score` is its ranking score's mean, as text."""

    run: Run
    title: str
    score_title: str
    score: str
    played_at: datetime
    size_bytes: int
    state: str


def list_runs(results: Path) -> list[Listed]:
    found = survey(results)
    older = outdated(each.run for each in found if each.state == "finished")
    return [_listed(each, each.run in older) for each in found]


def delete_runs(listed: list[Listed], states: Collection[str]) -> list[Listed]:
    """Delete the runs in these states, and give them. One that a command has taken up is spared."""
    deleted = []
    for each in listed:
        if each.state in states and not each.run.is_being_played():
            shutil.rmtree(each.run.folder)
            deleted.append(each)
    return deleted


def _listed(found: Found, is_outdated: bool) -> Listed:
    run, manifest = found.run, found.run.manifest
    ranking, score = ranking_of(manifest), ""
    state: str = "older simulator" if is_outdated else found.state
    if run.is_being_played():
        state = "playing"
    elif state != "unfinished":
        if state == "finished" and not run.has_whole_table():
            state = "damaged"
        column = manifest.metrics.index(ranking.name)
        try:
            total = sum(each.means[:, -1, column].sum(dtype=float) for _, each in run.chunks())
            score = format(total / manifest.links, ranking.format)
        except BeamcliError:
            state = "damaged" if state == "finished" else state
    return Listed(
        run,
        setting_title([manifest], site_name(manifest)),
        ranking.title,
        score,
        datetime.fromisoformat(manifest.played_at).astimezone(),
        sum(path.stat().st_size for path in run.folder.rglob("*") if path.is_file()),
        state,
    )
