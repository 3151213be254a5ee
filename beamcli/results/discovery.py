"""Finding stored runs, deciding which are left out or out of date, and how to repeat them."""

import shlex
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

from beamcli.declarations import flag_of, shown
from beamcli.errors import BeamcliError
from beamcli.policies.loading.spec_text import spelled
from beamcli.results.manifest import MANIFEST_NAME
from beamcli.results.marks import version_marks
from beamcli.results.store import Run

Folders = PathLike | str | Sequence[PathLike | str]


class Found(NamedTuple):
    run: Run
    state: Literal["finished", "unfinished", "superseded"]


def survey(results: Folders) -> list[Found]:
    """List every run in the folders with its state, in the order of the commands that asked.

    A run is superseded if a later finished run has the same `RunName`: the same source, settings
    and policy.
    """
    runs = sorted(map(Run.open, _run_folders(results)), key=lambda run: run.manifest.requested_at)
    found = []
    finished: dict[Hashable, list[Run]] = defaultdict(list)
    for run in reversed(runs):
        later = finished[run.manifest.policy.title, run.manifest.settings.task]
        if run.stored_chunks() < run.manifest.chunks:
            found.append(Found(run, "unfinished"))
        elif any(run.name.matches(other.name) for other in later):
            found.append(Found(run, "superseded"))
        else:
            found.append(Found(run, "finished"))
            later.append(run)
    return found[::-1]


def find_runs(results: Folders) -> tuple[list[Run], list[str]]:
    """The runs that a report may show, and notes on what is left out."""
    found = survey(results)
    runs, notes = _without_earlier_scores([run for run, state in found if state == "finished"])
    notes += [
        f"{run.folder.name} is unfinished ({run.stored_chunks()} of {run.manifest.chunks} chunks) "
        "and is left out. Repeat its `beamcli run` to carry on."
        for run, state in found
        if state == "unfinished"
    ]
    if titles := {run.manifest.policy.title for run, state in found if state == "superseded"}:
        notes.append(
            f"Earlier runs of {', '.join(sorted(titles))} are superseded by later ones with the "
            "same data and settings, and are left out. `beamcli runs` lists them."
        )
    if not runs:
        folders = shown([str(folder) for folder in _listed(results)])
        raise BeamcliError(f"There is no finished run in {folders}. {' '.join(notes)}")
    return runs, notes


def _without_earlier_scores(runs: list[Run]) -> tuple[list[Run], list[str]]:
    """Hide each user's score that older code computed, by renaming it. Return notes on that too."""
    latest = {score.name: score for run in runs for score in run.manifest.user_scores}
    kept, hidden = [], set[str]()
    for run in runs:
        scores = run.manifest.user_scores
        if stale := {score.name for score in scores if score.digest != latest[score.name].digest}:
            manifest = replace(
                run.manifest,
                metrics=tuple(
                    f"_{name}" if name in stale else name for name in run.manifest.metrics
                ),
                user_scores=tuple(score for score in scores if score.name not in stale),
            )
            run = replace(run, manifest=manifest)
        kept.append(run)
        hidden |= stale
    return kept, [
        f"The code of the score {name} has changed, so it is left blank for the earlier runs. "
        "Repeat their `beamcli run` to fill it in."
        for name in sorted(hidden)
    ]


def outdated(runs: Iterable[Run]) -> list[Run]:
    """List the runs whose simulator or impairment is older than in their task's latest run."""
    ordered = sorted(runs, key=lambda run: run.manifest.requested_at)
    latest = {key: digest for run in ordered for key, digest in _simulating_code(run).items()}
    return [run for run in ordered if not _simulating_code(run).items() <= latest.items()]


def _simulating_code(run: Run) -> dict[Hashable, str]:
    """Return the digests of the simulator and of any impairment, keyed by what identifies each."""
    manifest, task = run.manifest, run.manifest.settings.task
    digests: dict[Hashable, str] = {task: manifest.simulator_digest}
    if manifest.impairment:
        files = tuple(run.place(role) for role in manifest.files if role.startswith("impairment"))
        digests[task, manifest.settings.impairment, files] = manifest.impairment.digest
    return digests


def comparability_notes(runs: Sequence[Run]) -> list[str]:
    """Write notes on the runs that used older code or inputs, and on how to update them."""
    groups = defaultdict(list)
    for run in outdated(runs):
        groups[run.manifest.data.digest, run.manifest.settings, run.folder.parent].append(run)
    notes = [
        f"An older {'simulator or impairment' if settings.impairment else 'simulator'} ran "
        f"{', '.join(run.label for run in group)} on {group[0].manifest.data.scenario}, and such "
        f"runs are ranked apart. To compare them, run again: {command_of(group)}"
        for (_, settings, _), group in groups.items()
    ]
    marks = version_marks(runs)
    if edited := {run.manifest.policy.title for run in runs if "(version" in marks[run.folder]}:
        notes.append(
            f"The code or an input of {', '.join(sorted(edited))} has changed since some of its "
            "runs. Those are shown as an earlier version until you repeat their `beamcli run`."
        )
    return notes


def command_of(runs: Sequence[Run], more_specs: Iterable[str] = ()) -> str:
    """Return the command that repeats these runs, and also runs the policies in `more_specs`.

    The runs must share their data and settings. Code from a notebook has no file, so the command
    calls its file FILE.py.
    """
    first, manifest = runs[0], runs[0].manifest
    flags: dict[str, Any] = {"data": first.cache_path, "out": first.folder.parent}
    flags |= manifest.settings.changed()
    if manifest.settings.thermal_dbm is not None:  # Thermal noise changes the default of noise_db.
        flags["noise_db"] = manifest.settings.noise_db
    if "calibration" in manifest.files:
        flags["calibration"] = first.place("calibration")
    if impairment := manifest.impairment:
        flags["impairment"] = _spec(first, "impairment", impairment.class_name, impairment.values)
    flags["score"] = tuple(
        _spec(first, f"score.{score.name}", score.name, {}) for score in manifest.user_scores
    )
    flags["algo"] = (*map(_policy_spec, runs), *more_specs)
    words = ["beamcli", "run"]
    for name, value in flags.items():
        for item in value if isinstance(value, tuple) else [value]:
            words += [flag_of(name)] if item is True else [flag_of(name), shown(item)]
    return shlex.join(words)


def _policy_spec(run: Run) -> str:
    policy = run.manifest.policy
    if policy.is_built_in:
        return spelled(policy.title, run.with_places("algo", policy.changed))
    return _spec(run, "algo", policy.class_name, policy.changed, policy.file)


def _spec(run: Run, role: str, name: str, values: dict[str, Any], file: str | None = None) -> str:
    return spelled(f"{run.place(role) or file or 'FILE.py'}:{name}", run.with_places(role, values))


def _listed(results: Folders) -> list[Path]:
    given = [results] if isinstance(results, PathLike | str) else results
    return [Path(folder).expanduser() for folder in given]


def _run_folders(results: Folders) -> list[Path]:
    """List the run folders in `results`, each of which is a run's folder or a folder of runs."""
    folders: dict[Path, Path] = {}
    for top in _listed(results):
        manifests = [*top.glob(MANIFEST_NAME)] or sorted(top.glob(f"*/{MANIFEST_NAME}"))
        if not manifests:
            raise BeamcliError(f"There is no finished run in {top}. Make one with `beamcli run`.")
        folders |= {path.parent.resolve(): path.parent for path in manifests}
    return list(folders.values())
