"""What a report is asked to show: its settings, its runs and their names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from beamcli.declarations import declared, resolve
from beamcli.experiments.config_file import read_config
from beamcli.results.discovery import Folders, comparability_notes, find_runs
from beamcli.results.naming import Names, pick, unknown_policy
from beamcli.results.store import Run
from beamcli.settings.reporting import ReportSettings


class Request(NamedTuple):
    """`notes` say which runs are left out or ranked apart, and why."""

    settings: ReportSettings
    runs: list[Run]
    names: Names
    notes: list[str]


def read_request(
    results: Folders | None, config: Path | str | None, given: Mapping[str, Any]
) -> Request:
    """`given` overrides the config's table [report], but its labels add to those there.

    Without `results`, the runs are where the config's `out` puts them.
    """
    study = read_config(config)
    stored = study.report
    values = stored | {name: value for name, value in given.items() if value is not None}
    values.pop("label", None)
    settings = ReportSettings(**resolve(declared(ReportSettings), values, "report"))
    runs, notes = find_runs(results or study.results_folders)

    own, inherited = Names(given.get("label") or ()), Names(stored.get("label", ()))
    if unused := own.unused(runs):
        raise unknown_policy(unused[0], runs)
    # A config may name more policies than have been run so far.
    notes += [
        f"{config} has a label for {text}, which has no run." for text in inherited.unused(runs)
    ]
    picked = pick(runs, settings.algo)
    return Request(
        settings, picked, own.over(inherited, picked), notes + comparability_notes(picked)
    )
