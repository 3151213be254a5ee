"""Runs that may share a ranking: those of one simulator, on the same links and noise."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from beamcli.declarations import shown
from beamcli.errors import BeamcliError
from beamcli.results.descriptions import (
    experiment_of,
    is_of_experiment,
    setting_title,
    settings_of,
    site_name,
)
from beamcli.results.discovery import outdated, version_marks
from beamcli.results.intervals import Blocks, Estimate, make_blocks
from beamcli.results.layouts import Layout, layout_of
from beamcli.results.manifest import Manifest
from beamcli.results.naming import Names
from beamcli.results.store import Columns, Run
from beamcli.results.summary import Summary
from beamcli.simulator.scores import Score
from beamcli.simulator.tasks.catalogue import task_class
from beamcli.simulator.tasks.task import Task


@dataclass(frozen=True, repr=False)
class Comparison:
    """Policies with the same settings on one site, or on each site of a pool, the best first.

    `site` names the links, and tells them from those of every other comparison. `notes` say
    which policies a pool had to leave out.
    """

    summaries: list[Summary]
    site: str
    is_outdated: bool
    blocks_note: str
    notes: list[str]

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(each.name for each in self.summaries)} on {self.title}>"

    @property
    def manifest(self) -> Manifest:
        """The best run's; all that does not concern the policy holds for every run."""
        return self.summaries[0].manifest

    @property
    def manifests(self) -> list[Manifest]:
        """One for each site."""
        return [run.manifest for run in self.summaries[0].runs]

    @property
    def task(self) -> type[Task]:
        return task_class(self.manifest.settings.task)

    @property
    def layout(self) -> Layout:
        return layout_of(self.manifest.settings.task)

    def references(self, score: str) -> dict[str, str]:
        """For each reference line of `score`, give its legend and the score that holds it."""
        lines = self.layout.references(score).items()
        return {legend: name for legend, name in lines if name in self.scores}

    @cached_property
    def scores(self) -> dict[str, Score]:
        """The task's scores that some policy here has."""
        return {
            score.name: score
            for score in self.task.scores(self.manifest.settings)
            if any(summary.has(score.name) for summary in self.summaries)
        }

    @property
    def ranking(self) -> Score:
        return ranking_of(self.manifest)

    @property
    def metric(self) -> str:
        return self.ranking.name

    @property
    def title(self) -> str:
        title = setting_title(self.manifests, self.site)
        older = f"{title}, older simulator {self.manifest.simulator_digest[:6]}"
        return older if self.is_outdated else title

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Every setting. Where the sites of a pool differ, their values are listed."""
        each = [settings_of(manifest) for manifest in self.manifests]
        return {
            name: value
            if all(other[name] == value for other in each)
            else " + ".join("none" if other[name] is None else shown(other[name]) for other in each)
            for name, value in each[0].items()
        }

    @cached_property
    def coordinates(self) -> dict[str, Any]:
        """The site, and each setting in which comparisons on one site may differ; else None."""
        own = {
            name: value if is_of_experiment(name, self.manifest) else None
            for name, value in self.settings.items()
        }
        return {"scenario": self.site} | own | {"limit": self.manifest.settings.limit}

    def behind_the_best(self, summary: Summary, step: int | None = None) -> Estimate:
        """The paired difference from the policy that is best at the horizon; positive is worse."""
        pair = self.summaries[0], summary
        larger, smaller = pair if self.ranking.higher_is_better else pair[::-1]
        return larger.estimate(self.metric, step, less=smaller)


def ranking_of(manifest: Manifest) -> Score:
    task = task_class(manifest.settings.task)
    name = task.ranking(manifest.data)
    return next(score for score in task.scores(manifest.settings) if score.name == name)


def compare(
    runs: Iterable[Run], names: Names | None = None, pool: bool = False
) -> list[Comparison]:
    """Group the runs. Only with `pool` do runs on different sites share a ranking."""
    runs = list(runs)
    groups, sites, older = comparable_groups(runs), _site_names(runs), outdated(runs)
    versions = version_marks(runs)
    pools = defaultdict(list)
    for number, group in enumerate(groups):
        pools[_pool_key(group[0].manifest) if pool else number].append(group)
    comparisons = [
        _comparison(
            sorted(parts, key=lambda part: sites[part[0].manifest.data.digest]),
            names or Names(),
            versions,
            sites,
            parts[0][0] in older,
        )
        for parts in pools.values()
    ]
    return sorted(comparisons, key=_reading_order)


def comparable_groups(runs: Iterable[Run]) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[run.manifest.setting_digest, run.manifest.simulator_digest].append(run)
    return list(groups.values())


def distinct_names(
    group: Sequence[Run], names: Names, versions: Mapping[Path, str], any_prior: bool = False
) -> list[str]:
    """Two files, priors or labels may give the same name; a digest tells those runs apart.

    A calibrated run may share its name with one that is not.
    """
    given = [
        (names.of(run.manifest.policy, any_prior=any_prior) + versions[run.folder], _told(run))
        for run in group
    ]
    counts = Counter(given)
    apart = [f"{name} [{run.digest[:6]}]" for run, (name, _) in zip(group, given, strict=True)]
    apart = distinct_names(group, names, versions) if any_prior else apart
    return [key[0] if counts[key] == 1 else own for key, own in zip(given, apart, strict=True)]


def _told(run: Run) -> str:
    return " (calibrated)" if run.manifest.settings.calibration else ""


def _pool_key(manifest: Manifest) -> Hashable:
    """Files of beams count by their contents, where the cache knows those."""
    settings = experiment_of(manifest)
    for name in settings.keys() & {"weights", "patterns"}:
        settings[name] = manifest.data.codebook_digest or settings[name]
    return frozenset(settings.items()), manifest.simulator_digest, ranking_of(manifest).name


def _comparison(
    parts: list[list[Run]],
    names: Names,
    versions: Mapping[Path, str],
    sites: Mapping[str, str],
    is_outdated: bool,
) -> Comparison:
    """`parts` holds the runs of each site. Across sites, a policy is known by its name."""
    pooled = len(parts) > 1
    site_texts = [sites[part[0].manifest.data.digest] for part in parts]
    links = [part[0].links() for part in parts]
    _refuse_shared_links([part[0] for part in parts], links, site_texts)
    by_name = [
        {
            name + _told(run): run
            for name, run in zip(distinct_names(part, names, versions, pooled), part, strict=True)
        }
        for part in parts
    ]
    labels = dict(zip(by_name[0], distinct_names(parts[0], Names(), versions, pooled), strict=True))
    everywhere = [name for name in labels if all(name in runs for runs in by_name)]
    site = " + ".join(site_texts)
    title = setting_title([part[0].manifest for part in parts], site)
    if not everywhere:
        held = [
            f"{text} has {', '.join(runs)}" for text, runs in zip(site_texts, by_name, strict=True)
        ]
        raise BeamcliError(
            f"No policy ran in one version on every site of {title}, so there is nothing to pool: "
            f"{'; '.join(held)}."
        )
    notes = [
        f"{name} is left out of {title}: it has no run on {text}."
        for name in dict.fromkeys(name for runs in by_name for name in runs)
        for runs, text in zip(by_name, site_texts, strict=True)
        if name not in runs
    ]
    blocks, summaries = Blocks.joined(list(map(make_blocks, links))), []
    for name in everywhere:
        runs = [each[name] for each in by_name]
        mark = versions[runs[0].folder] + _told(runs[0])
        summaries.append(Summary(runs, blocks, labels[name], name, mark))
    ranking = ranking_of(parts[0][0].manifest)
    sign = -1 if ranking.higher_is_better else 1
    summaries.sort(key=lambda summary: (sign * summary.mean(ranking.name), summary.label))
    return Comparison(
        summaries, site, is_outdated, blocks.note + _history_note(summaries[0]), notes
    )


def _history_note(summary: Summary) -> str:
    if not summary.history_counts.size:
        return ""
    stations, repeats = summary.history_counts.shape
    shared = " The users of a station share what it has learned, so"
    if stations == repeats == 1:
        return f"{shared} one station with one repeat gives no interval: use --repeats 3 or more."
    spread = f"the {repeats} repeats of each station" if repeats > 1 else f"the {stations} stations"
    return f"{shared} they are widened by the spread between {spread}."


def _reading_order(comparison: Comparison) -> tuple[object, ...]:
    settings = comparison.manifest.settings
    values = [
        (0, value, "") if isinstance(value, int | float) else (1, 0, value or "")
        for value in comparison.settings.values()
    ]
    return (
        comparison.is_outdated,
        comparison.site,
        settings.task,
        -comparison.manifest.horizon,
        values,
    )


def _site_names(runs: Iterable[Run]) -> dict[str, str]:
    """A name for the links of each cache, by its digest. Other data of that name is told apart."""
    manifests = [group[0].manifest for group in comparable_groups(runs)]
    names = {}
    for manifest in manifests:
        name = site_name(manifest)
        namesakes = [
            other
            for other in manifests
            if other.simulator_digest == manifest.simulator_digest
            and other.data.digest != manifest.data.digest
            and site_name(other) == name
        ]
        names[manifest.data.digest] = name + _site_mark(manifest, namesakes)
    return names


def _site_mark(manifest: Manifest, namesakes: list[Manifest]) -> str:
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


def _refuse_shared_links(runs: list[Run], links: list[Columns], site_texts: list[str]) -> None:
    """A link is known by the contents of its source, its station and its user."""

    def links_of(site: int) -> set[tuple[str, int]]:
        stations = np.array(runs[site].manifest.data.stations)[links[site]["station"]]
        return set(zip(stations.tolist(), links[site]["user"].tolist(), strict=True))

    for one, other in combinations(range(len(runs)), 2):
        first, second = runs[one].manifest.data, runs[other].manifest.data
        alike = first.source_digest == second.source_digest or first.digest == second.digest
        if alike and links_of(one) & links_of(other):
            raise BeamcliError(
                f"{site_texts[one]} and {site_texts[other]} share links, which a pool would count "
                f"twice: see {runs[one].folder} and {runs[other].folder}. Name only the runs to "
                "pool."
            )
