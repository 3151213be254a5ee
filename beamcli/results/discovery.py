"""The runs in folders of results, and which of them are unfinished or superseded."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

from beamcli.declarations import flag_of, shown
from beamcli.errors import BeamcliError
from beamcli.files import digest_of
from beamcli.results.manifest import MANIFEST_NAME, Manifest
from beamcli.results.naming import changed_values, spec_of
from beamcli.results.store import Run
from beamcli.settings.running import RunSettings

Folders = PathLike | str | Sequence[PathLike | str]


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
        folders = shown([str(folder) for folder in _listed(results)])
        raise BeamcliError(f"There is no finished run in {folders}. {' '.join(notes)}")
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
        newest = {rule.group_key(run.manifest): run for run in standing}
        for run in standing:
            newer = newest[rule.group_key(run.manifest)]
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


def version_marks(runs: Sequence[Run]) -> dict[Path, str]:
    """What each run's name gains, by its folder: nothing, unless its policy has other versions.

    Two priors or calibrations of one name, on the same data, are told apart too.
    """
    marks: dict[Path, str] = {}
    namesakes = defaultdict(list)
    for versions in _versions(runs).values():
        for version, own in versions.items():
            mark = f" [version {version}]" if len(versions) > 1 else ""
            marks |= dict.fromkeys((run.folder for run in own), mark)
    for run in runs:
        manifest = run.manifest
        told = digest_of([manifest.policy.prior_digest, manifest.calibration_digest])[:6]
        key = run.label, manifest.data.digest, manifest.calibration_digest is None
        namesakes[key].append((run.folder, told))
    for pairs in namesakes.values():
        if len({told for _, told in pairs}) > 1:
            marks |= {folder: f"{marks[folder]} [{told}]" for folder, told in pairs}
    return marks


def comparability_notes(runs: Sequence[Run]) -> list[str]:
    """Which of these runs are shown apart, or may differ unseen, and what to do about it."""
    notes = _simulator_notes(runs)
    for (title, _), versions in _versions(runs).items():
        if len(versions) > 1:
            notes.append(
                f"{title} was played in {len(versions)} versions, which share no row or line. "
                "To compare them as one, repeat the older `beamcli run`."
            )
        for own in versions.values():
            commands = {run.manifest.command or run.manifest.played_at for run in own}
            if len(commands) > 1 and not own[0].manifest.policy.is_built_in:
                notes.append(
                    f"{title} was played by {len(commands)} different commands. beamcli cannot "
                    "tell whether a file or a library that it uses changed between them."
                )
    return list(dict.fromkeys(notes))


def _versions(runs: Sequence[Run]) -> dict[tuple[str, str], dict[str, list[Run]]]:
    """The runs of each policy and simulator, by the policy's version.

    A version is a source text. Where a replay of the same text gave other numbers, as after
    retraining, all that the earlier command played is another version.
    """
    contradicted = {
        (run.manifest.policy.title, command) for run in runs for command in run.manifest.contradicts
    }
    policies: dict[tuple[str, str], dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        manifest, title = run.manifest, run.manifest.policy.title
        # In formats 1 and 2, the digest of a user's policy depends on the data too.
        known = manifest.command or manifest.policy.is_built_in
        stale = (title, manifest.command) in contradicted
        version = digest_of([bool(known) and manifest.code_digest, stale and manifest.command])
        policies[title, manifest.simulator_digest][version[:6]].append(run)
    return policies


def _simulator_notes(runs: Iterable[Run]) -> list[str]:
    groups = defaultdict(list)
    for run in outdated(runs):
        settings = run.manifest.settings
        groups[run.manifest.data.digest, settings, run.folder.parent].append(run)
    return [
        f"An older simulator played {', '.join(run.label for run in group)} on "
        f"{group[0].manifest.data.scenario}, and runs of different simulators are ranked apart. "
        f"To compare them, run again: {command_of(group)}"
        for group in groups.values()
    ]


def command_of(runs: Sequence[Run], more_specs: Iterable[str] = ()) -> str:
    """The command that plays these runs, which share their data and settings, and `more_specs`.

    A class from a notebook has no spec, so it is named as if it were in a file.
    """
    manifest = runs[0].manifest
    words = ["beamcli", "run", "--data", manifest.cache_path, "--out", str(runs[0].folder.parent)]
    for name, value in _typed_settings(manifest.settings).items():
        for each in value if isinstance(value, tuple) else [value]:
            words += [flag_of(name)] if each is True else [flag_of(name), shown(each)]
    for spec in (*(_spec_of_run(run) for run in runs), *more_specs):
        words += ["--algo", spec]
    return shlex.join(words)


def _typed_settings(settings: RunSettings) -> dict[str, Any]:
    """The flags that give these settings. One flag may change another's default."""
    changed = settings.changed()
    implied = vars(RunSettings.of(changed))
    return changed | {name: each for name, each in vars(settings).items() if each != implied[name]}


def _spec_of_run(run: Run) -> str:
    policy = run.manifest.policy
    title = (
        policy.title if policy.is_built_in else f"{policy.file or 'FILE.py'}:{policy.class_name}"
    )
    return spec_of(title, changed_values(policy))


class _Rule(NamedTuple):
    """Among runs of equal `group_key`, one whose `version` is not the newest's is superseded."""

    group_key: Callable[[Manifest], Hashable]
    version: Callable[[Run], Hashable]
    cause: str


def _prior_key(manifest: Manifest) -> Hashable:
    policy = manifest.policy
    lineage = policy.prior_lineage or policy.prior_digest
    return lineage and (lineage, Path(policy.values["prior"]))


def _calibration_key(manifest: Manifest) -> Hashable:
    file = manifest.settings.calibration
    return file and (manifest.data.digest, Path(file))


# A file corrects another only by taking its place. Two that can both exist are two experiments.
_RULES = (
    _Rule(
        lambda manifest: (manifest.data.lineage, manifest.cache_path),
        lambda run: run.manifest.data.digest,
        "its data has been corrected since, and {0.folder.name} has the corrected data.",
    ),
    _Rule(
        _prior_key,
        lambda run: run.manifest.policy.prior_digest,
        "its prior has been corrected since, and {0.folder.name} has the corrected prior.",
    ),
    _Rule(
        _calibration_key,
        lambda run: run.manifest.calibration_digest,
        "its calibration has been corrected since, and {0.folder.name} has the corrected one.",
    ),
    _Rule(
        lambda manifest: manifest.identity,
        lambda run: run.folder,
        "the newer {0.folder.name} has the same policy, data and settings.",
    ),
)


def _listed(results: Folders) -> list[Path]:
    given = [results] if isinstance(results, PathLike | str) else results
    return [Path(folder).expanduser() for folder in given]


def _run_folders(results: Folders) -> list[Path]:
    folders: dict[Path, Path] = {}
    for top in _listed(results):
        manifests = [*top.glob(MANIFEST_NAME)] or sorted(top.glob(f"*/{MANIFEST_NAME}"))
        if not manifests:
            raise BeamcliError(f"There is no finished run in {top}. Make one with `beamcli run`.")
        folders |= {path.parent.resolve(): path.parent for path in manifests}
    return list(folders.values())
