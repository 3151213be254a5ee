"""What a report is asked to show: its settings, its runs and their names."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from beamcli.declarations import declared, resolve
from beamcli.experiments.config_file import read_config
from beamcli.results.comparison import comparable_groups
from beamcli.results.discovery import Folders, comparability_notes, find_runs
from beamcli.results.naming import Names, matching, pick, read_labels
from beamcli.results.store import Run
from beamcli.settings.reporting import ReportSettings


class Request(NamedTuple):
    """The settings of `report`, the runs that they pick, and the policies' display names.

    tex_labels: the labels that are to be read as TeX.
    notes: sentences that say which runs are left out or ranked apart, and why.
    """

    settings: ReportSettings
    runs: list[Run]
    names: Names
    tex_labels: list[str]
    notes: list[str]


def read_request(
    results: Folders | None, config: Path | str | None, given: Mapping[str, Any]
) -> Request:
    """Combine the `given` flags with a config's table [report], and find the runs.

    A flag overrides the config, but labels add to the config's. Without `results`, the runs are
    sought where the config stores them.
    """
    study = read_config(config)
    stored = study.report
    values = stored | {name: value for name, value in given.items() if value is not None}
    values.pop("label", None)
    settings = ReportSettings(**resolve(declared(ReportSettings), values, "report"))
    runs, notes = find_runs(results or study.results_folders)

    typed, inherited = read_labels(given.get("label") or ()), read_labels(stored.get("label", ()))
    pick(runs, typed)  # This refuses a typed label that matches no run.
    notes += [
        f"{config} has a label for {text}, which has no run."
        for text in inherited
        if not matching(text, runs)
    ]
    picked, names = pick(runs, settings.algo), Names(inherited | typed)
    name_of = {run.folder: names.of(run.manifest.policy) for run in picked}
    # Settings are appended to a label only if two policies in one ranking would share it. So models
    # that are trained for different horizons can share a label, and form one curve.
    clashing = {}
    for group in comparable_groups(picked):
        counts = Counter(name_of[run.folder] for run in group)
        for run in group:
            if counts[name_of[run.folder]] > 1:
                clashing[run.label] = run.manifest.policy
    specs = {Names().of(run.manifest.policy) for run in picked}
    tex_labels = sorted({*name_of.values()} - specs) if settings.tex_labels else []
    names = names._replace(clashing=list(clashing.values()))
    return Request(settings, picked, names, tex_labels, notes + comparability_notes(picked))
