"""Suffixes that tell apart files, versions of a file, and caches that have the same name."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path, PurePath

from beamcli.declarations import shown
from beamcli.results.descriptions import experiment_of, site_name
from beamcli.results.manifest import Manifest
from beamcli.results.store import Run


def version_marks(runs: Sequence[Run]) -> dict[Path, str]:
    """Return the suffix that tables add to each run's name, keyed by its folder. Most are empty.

    Two files of one name are told apart by their folders, as in " [long/net.pt]". A run whose code
    or files have been changed since is marked as in " (version 1 of 2)".
    """
    # by_name[name][path] lists the runs that used the file at `path`, oldest first. Each run comes
    # with the digest that the file had at that time.
    by_name: dict[Hashable, dict[Path, list[tuple[Run, str]]]] = defaultdict(dict)
    for run in sorted(runs, key=lambda run: run.manifest.requested_at):
        for name, role, digest in _code_and_inputs(run.manifest):
            path = run.place(role) or Path(run.manifest.policy.file or "")
            by_name[name].setdefault(path, []).append((run, digest))
    marks = {run.folder: "" for run in runs}
    for paths in by_name.values():
        for path, uses in paths.items():
            newest_first = list(dict.fromkeys(digest for _, digest in reversed(uses)))
            versions = len(newest_first)
            for run, digest in uses:
                if len(paths) > 1:
                    marks[run.folder] += f" [{_distinct_ending(path, paths)}]"
                if age := newest_first.index(digest):
                    marks[run.folder] += f" (version {versions - age} of {versions})"
    return marks


def _code_and_inputs(manifest: Manifest) -> list[tuple[Hashable, str, str]]:
    """List (name, role, digest) for the policy's code, its input files and any calibration.

    An input's name includes the cache's digest, since each cache may have its own training set.
    """
    code = (manifest.policy.title, manifest.simulator_digest), "algo", manifest.code_digest
    inputs = [
        ((role, Path(file.path).name, manifest.data.digest), role, file.digest)
        for role, file in manifest.files.items()
        if role == "calibration" or role.startswith("algo.")
    ]
    return [code, *inputs]


def _distinct_ending(path: Path, paths: Collection[Path]) -> str:
    """Return the shortest ending of `path` that none of the other `paths` shares."""
    count = 1
    while any(other != path and other.parts[-count:] == path.parts[-count:] for other in paths):
        count += 1
    return Path(*path.parts[-count:]).as_posix()


def impairment_mark(run: Run, runs: Sequence[Run]) -> str:
    """Return a suffix for the run's impairment, if one of `runs` has another of the same name.

    The suffix is the folder of the impairment's file, or its digest if the folders do not differ.
    """
    if not (own := run.manifest.impairment):
        return ""
    folders = {
        other.manifest.impairment.digest: (other.place("impairment") or Path()).parent.name
        for other in runs
        if other.manifest.impairment
        and other.manifest.settings.impairment == run.manifest.settings.impairment
    }
    if len(folders) == 1:
        return ""
    folders_differ = len(set(folders.values())) == len(folders)
    return f" [{folders[own.digest] if folders_differ else own.digest[:6]}]"


def site_names(runs: Sequence[Run]) -> dict[str, str]:
    """Return a distinct name for each cache of these runs, keyed by the cache's digest."""
    namesakes: dict[tuple[str, str], dict[str, Manifest]] = defaultdict(dict)
    for manifest in (run.manifest for run in runs):
        namesakes[site_name(manifest), manifest.simulator_digest][manifest.data.digest] = manifest
    return {
        digest: name + _site_mark(manifest, caches.values())
        for (name, _), caches in namesakes.items()
        for digest, manifest in caches.items()
    }


def _site_mark(manifest: Manifest, namesakes: Collection[Manifest]) -> str:
    """Return a suffix, such as " [north]", that distinguishes a cache from others of the same name.

    The suffix gives the source's folder, a setting, the cache's file name or "earlier data". It
    omits settings that every title shows already, such as the number of antennas.
    """
    data, others = manifest.data, [other for other in namesakes if other is not manifest]
    elsewhere = [other.data.location for other in others if other.data.location != data.location]
    shared = {part for location in elsewhere for part in PurePath(location or "").parts}
    folders = [part for part in PurePath(data.location or "").parts if part not in shared]
    words = folders[-1:] if elsewhere else []
    for other in others:
        if other.data.location == data.location and experiment_of(other) == experiment_of(manifest):
            own, theirs = data.changed_settings, other.data.changed_settings
            words += [f"{key} {shown(own[key])}" for key in own if own[key] != theirs.get(key)]
            file, other_file = PurePath(manifest.cache_path).stem, PurePath(other.cache_path).stem
            if own == theirs and file != other_file:
                words.append(file)
            elif own == theirs and other.requested_at >= manifest.requested_at:
                words.append(f"earlier data {data.digest[:6]}")
    return f" [{'; '.join(dict.fromkeys(words))}]" if words else ""
