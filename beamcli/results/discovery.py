"""The runs in folders of results, and which of them are unfinished or superseded."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from beamcli.declarations import flag_of, shown
from beamcli.errors import BeamcliError
from beamcli.results.manifest import MANIFEST_NAME, Manifest
from beamcli.results.naming import changed_values, spec_of
from beamcli.results.store import Run

Folders = Path | str | Sequence[Path | str]


class Found(NamedTuple):
    """`note` says why a run that is not finished and current is left out of reports."""

    run: Run
    state: Literal["finished", "unfinished", "superseded"]
    note: str = ""


def find_runs(results: Folders) -> tuple[list[Run], list[str]]:
    """The runs that a report may show, and a note on each other one."""
    found = survey(results)
    runs = [each.run for each in found if each.state == "finished"]
    notes = [each.note for each in found if each.note]
    if not runs:
        raise BeamcliError(f"There is no finished run in {shown(results)}. {' '.join(notes)}")
    return runs, notes


def survey(results: Folders) -> list[Found]:
    """Every run in the folders, each of which holds runs or is one, in the order last asked for.

    Of finished runs that disagree about a source, a prior or code, the one last asked for stands.
    """
    runs = sorted(map(Run.open, _run_folders(results)), key=lambda run: run.manifest.requested_at)
    found = {run.folder: Found(run, "finished") for run in runs}
    for run in runs:
        stored, needed = run.stored_chunks(), run.manifest.chunks
        if stored < needed:
            note = (
                f"{run.folder.name} is unfinished ({stored} of {needed} chunks) and is left out. "
                "Repeat its `beamcli run` to carry on."
            )
            found[run.folder] = Found(run, "unfinished", note)
    finished = [each.run for each in found.values() if each.state == "finished"]
    for rule in _RULES:
        standing = [run for run in finished if found[run.folder].state == "finished"]
        newest = {rule.kin(run.manifest): run for run in standing}
        for run in standing:
            newer = newest[rule.kin(run.manifest)]
            if rule.version(run) != rule.version(newer):
                note = f"{run.folder.name} is superseded and is left out: "
                found[run.folder] = Found(run, "superseded", note + rule.cause.format(newer))
    return list(found.values())


def outdated(runs: Iterable[Run]) -> list[Run]:
    """Those played by another simulator than the run of their task that was last asked for."""
    ordered = sorted(runs, key=lambda run: run.manifest.requested_at)
    current = {run.manifest.settings.task: run.manifest.simulator_digest for run in ordered}
    return [
        run
        for run in ordered
        if run.manifest.simulator_digest != current[run.manifest.settings.task]
    ]


def simulator_notes(runs: Iterable[Run]) -> list[str]:
    """What to run again, so that runs of an older simulator can be compared with the others."""
    groups = defaultdict(list)
    for run in outdated(runs):
        groups[run.manifest.setting_digest, run.folder.parent].append(run)
    return [
        f"An older simulator played {', '.join(run.label for run in group)} on "
        f"{group[0].manifest.data.scenario}, and runs of different simulators are ranked apart. "
        f"To compare them, run again: {_command(group)}"
        for group in groups.values()
    ]


class _Rule(NamedTuple):
    """Among runs of equal `kin`, those whose `version` is not the newest run's are superseded."""

    kin: Callable[[Manifest], Hashable]
    version: Callable[[Run], Hashable]
    cause: str


def _prior_kin(manifest: Manifest) -> Hashable:
    policy = manifest.policy
    return policy.prior_lineage or policy.prior_digest


_RULES = (
    _Rule(
        lambda manifest: manifest.data.lineage,
        lambda run: run.manifest.data.digest,
        "its data has been corrected since, and {0.folder.name} has the corrected data.",
    ),
    _Rule(
        _prior_kin,
        lambda run: run.manifest.policy.prior_digest,
        "its prior has been corrected since, and {0.folder.name} has the corrected prior.",
    ),
    _Rule(
        lambda manifest: manifest.identity,
        lambda run: run.folder,
        "the newer {0.folder.name} differs from it only in code or checkpoints.",
    ),
)


def _run_folders(results: Folders) -> list[Path]:
    folders: dict[Path, Path] = {}
    for given in [results] if isinstance(results, Path | str) else results:
        top = Path(given).expanduser()
        manifests = [*top.glob(MANIFEST_NAME)] or sorted(top.glob(f"*/{MANIFEST_NAME}"))
        if not manifests:
            raise BeamcliError(f"There is no finished run in {top}. Make one with `beamcli run`.")
        folders |= {path.parent.resolve(): path.parent for path in manifests}
    return list(folders.values())


def _command(runs: list[Run]) -> str:
    """The command that plays these runs, which share their data and settings."""
    manifest = runs[0].manifest
    words = ["beamcli", "run", "--data", manifest.cache_path, "--out", str(runs[0].folder.parent)]
    for name, value in manifest.settings.changed().items():
        for each in value if isinstance(value, tuple) else [value]:
            words += [flag_of(name)] if each is True else [flag_of(name), shown(each)]
    for policy in (run.manifest.policy for run in runs):
        title = f"{policy.file}:{policy.class_name}" if policy.file else policy.title
        words += ["--algo", spec_of(title, changed_values(policy))]
    return shlex.join(words)
