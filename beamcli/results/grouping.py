"""Which runs met the same links, and names that tell runs and sites apart."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations
from pathlib import PurePath

from beamcli.errors import BeamcliError
from beamcli.results.descriptions import experiment_of, site_name
from beamcli.results.manifest import Manifest
from beamcli.results.naming import Names
from beamcli.results.store import Run
from beamcli.results.summary import link_columns


def comparable_groups(runs: Iterable[Run]) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[run.manifest.setting_digest, run.manifest.simulator_digest].append(run)
    return list(groups.values())


def distinct_names(group: Sequence[Run], names: Names, any_prior: bool = False) -> list[str]:
    """Two files, priors or labels may give the same name; a digest tells those runs apart."""
    given = [names.of(run.manifest.policy, any_prior=any_prior) for run in group]
    counts = Counter(given)
    apart = [f"{name} [{run.digest[:6]}]" for run, name in zip(group, given, strict=True)]
    apart = distinct_names(group, names) if any_prior else apart
    return [name if counts[name] == 1 else own for name, own in zip(given, apart, strict=True)]


def site_names(runs: Iterable[Run]) -> dict[Hashable, str]:
    """A name for the links of each run. Other data of the same name is told apart."""
    manifests = [group[0].manifest for group in comparable_groups(runs)]
    names = {}
    for manifest in manifests:
        data, name = manifest.data, site_name(manifest)
        namesakes = [
            other
            for other in manifests
            if other.simulator_digest == manifest.simulator_digest
            and other.data.scenario == data.scenario
            and other.data.digest != data.digest
            and site_name(other) == name
        ]
        names[site_key(manifest)] = name + _mark(manifest, namesakes)
    return names


def _mark(manifest: Manifest, namesakes: list[Manifest]) -> str:
    """The folders in which a source differs from its namesakes, or failing that a digest."""
    data = manifest.data
    strangers = [
        other.data for other in namesakes if other.data.source_digest != data.source_digest
    ]
    twins = [other.data for other in namesakes if experiment_of(other) == experiment_of(manifest)]
    if not (strangers or twins):
        return ""
    if data.location and all(other.location != data.location for other in twins):
        others = {
            part for other in (*strangers, *twins) for part in PurePath(other.location or "").parts
        }
        if own := [part for part in PurePath(data.location).parts if part not in others]:
            return f" [{'/'.join(own)}]"
        if all(other.location == data.location for other in (*strangers, *twins)):
            return ""
    return f" [{data.digest[:6]}]"


def site_key(manifest: Manifest) -> Hashable:
    return manifest.data.scenario, manifest.data.digest


def refuse_shared_links(parts: list[list[Run]], site_texts: list[str]) -> None:
    for (one, name), (other, other_name) in combinations(zip(parts, site_texts, strict=True), 2):
        same_scenario = one[0].manifest.data.scenario == other[0].manifest.data.scenario
        if same_scenario and _links_of(one[0]) & _links_of(other[0]):
            raise BeamcliError(
                f"{name} and {other_name} share links, which a pool would count twice: "
                f"see {one[0].folder} and {other[0].folder}. Name only the runs to pool."
            )


def _links_of(run: Run) -> set[tuple[str, int]]:
    links, stations = link_columns(run), run.manifest.data.stations
    return {(stations[at], user) for at, user in zip(links["station"], links["user"], strict=True)}
