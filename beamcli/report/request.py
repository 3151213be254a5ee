"""What a report is asked to show: its settings, its runs and their names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from beamcli.declarations import declared, resolve
from beamcli.errors import BeamcliError
from beamcli.results.discovery import Folders, comparability_notes, find_runs
from beamcli.results.naming import Names, pick, unknown_policy
from beamcli.results.store import Run
from beamcli.settings.reporting import ReportSettings
from beamcli.settings.running import ExecutionSettings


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
    stored_results, stored = _read_config(Path(config).expanduser()) if config else (None, {})
    values = stored | {name: value for name, value in given.items() if value is not None}
    values.pop("label", None)
    settings = ReportSettings(**resolve(declared(ReportSettings), values, "report"))
    runs, notes = find_runs(results or stored_results or ExecutionSettings.out)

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


def _read_config(path: Path) -> tuple[str | None, dict[str, Any]]:
    from beamcli.experiments.config import read_config

    values = read_config(path)
    table, out = values.get("report", {}), values.get("out")
    if not isinstance(table, dict):
        raise BeamcliError(f"In {path}, report must be a table: [report], and then its keys.")
    if stray := [key for key in declared(ReportSettings).keys() - {"algo", "out"} if key in values]:
        raise BeamcliError(f"In {path}, '{stray[0]}' belongs in the table [report].")
    results = declared(ExecutionSettings)["out"].checked(out, str(path)) if out else None
    return results, {key.replace("-", "_"): value for key, value in table.items()}
