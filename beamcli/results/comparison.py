"""Grouping runs into comparisons: policies that met the same links and noise, in rank order."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from beamcli.declarations import shown
from beamcli.errors import BeamcliError, unknown
from beamcli.results.descriptions import (
    experiment_of,
    is_of_experiment,
    setting_title,
    settings_of,
)
from beamcli.results.discovery import outdated
from beamcli.results.intervals import Blocks, Estimate, make_blocks
from beamcli.results.layouts import Layout, layout_of
from beamcli.results.manifest import Manifest
from beamcli.results.marks import impairment_mark, site_names, version_marks
from beamcli.results.naming import Names
from beamcli.results.store import Columns, Run
from beamcli.results.summary import Summary
from beamcli.simulator.scores import Score
from beamcli.simulator.tasks.catalogue import task_class
from beamcli.simulator.tasks.task import Task


@dataclass(repr=False, eq=False)
class Comparison:
    """A ranking of the policies that ran with the same settings on the same links.

    A site is the set of links in one cache. Under --pool, a comparison may cover several sites.

    site: a name for the links, which no other set of links in the report has.
    links: for each site, columns with each link's station, user and any position.
    ranking: the score that orders `summaries`.
    blocks_note: the sentence that says how the intervals were found.
    notes: a sentence for each policy that is left out because it did not run on every site.
    is_outdated: whether later runs of this task used a newer simulator or impairment.
    impairment_mark: a suffix for the impairment's name, if another impairment has that name too.
    varied: the settings in which other comparisons of this task differ from this one.
    """

    summaries: list[Summary]
    site: str
    links: list[Columns]
    ranking: Score
    blocks_note: str
    notes: list[str]
    is_outdated: bool = False
    impairment_mark: str = ""
    varied: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        names = ", ".join(summary.name for summary in self.summaries)
        return f"<Comparison of {names} on {self.title}>"

    @property
    def manifest(self) -> Manifest:
        """The best run's manifest. What it says of the data and settings holds for every run."""
        return self.summaries[0].manifest

    @property
    def manifests(self) -> list[Manifest]:
        """The best policy's manifest on each site."""
        return [run.manifest for run in self.summaries[0].runs]

    @property
    def task(self) -> type[Task]:
        return task_class(self.manifest.settings.task)

    @property
    def layout(self) -> Layout:
        return layout_of(self.manifest.settings.task)

    @property
    def metric(self) -> str:
        return self.ranking.name

    @cached_property
    def scores(self) -> dict[str, Score]:
        """Every score that at least one of the policies has, by name."""
        return _scores_of(self.summaries)

    @property
    def users_scores(self) -> list[Score]:
        """The scores that `run --score` added."""
        own = {score.name for policy in self.summaries for score in policy.manifest.user_scores}
        return [score for name, score in self.scores.items() if name in own]

    def references(self, score: str) -> dict[str, str]:
        """Map the legend of each reference line for `score` to the name of its stored score."""
        lines = self.layout.references(score).items()
        return {legend: name for legend, name in lines if self.summaries[0].has(name)}

    def having(self, score: str) -> list[Summary]:
        """List the policies that have this score. For example, not every policy has `top3`."""
        return [summary for summary in self.summaries if summary.has(score)]

    @cached_property
    def title(self) -> str:
        varied = {name: self.coordinates[name] for name in self.varied}
        title = setting_title(self.manifests, self.site, varied)
        older = f"{title}, older simulator {self.manifest.simulator_digest[:6]}"
        return older if self.is_outdated else title

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Every setting. Where the sites of a pool differ, their values are joined by " + "."""
        sites = [settings_of(manifest) for manifest in self.manifests]
        settings = dict(sites[0])
        for name in settings:
            values = [site[name] for site in sites]
            if len(set(values)) > 1:
                texts = ("none" if value is None else shown(value) for value in values)
                settings[name] = " + ".join(texts)
        if self.impairment_mark:
            settings["impairment"] += self.impairment_mark
        return settings

    @cached_property
    def coordinates(self) -> dict[str, Any]:
        """The values that identify this comparison in a parameter study: its site and settings.

        A setting that only picks or reads links, or that may differ between policies, is None.
        """
        own = {
            name: value if is_of_experiment(name, self.manifest) else None
            for name, value in self.settings.items()
        }
        return {"scenario": self.site} | own | {"limit": self.manifest.settings.limit}

    def behind_the_best(self, summary: Summary, step: int | None = None) -> Estimate:
        """Estimate how much worse a policy is than the first, from their paired scores."""
        pair = self.summaries[0], summary
        larger, smaller = pair if self.ranking.higher_is_better else pair[::-1]
        return larger.estimate(self.metric, step, less=smaller)


def _scores_of(summaries: Iterable[Summary]) -> dict[str, Score]:
    return {
        score.name: score
        for summary in summaries
        for score in summary.manifest.scores
        if summary.has(score.name)
    }


def ranking_of(manifest: Manifest) -> Score:
    """Give the score that a run's task ranks policies by."""
    name = task_class(manifest.settings.task).ranking(manifest.data)
    return next(score for score in manifest.scores if score.name == name)


def compare(
    runs: Iterable[Run], names: Names | None = None, pool: bool = False, rank_by: str | None = None
) -> list[Comparison]:
    """Group runs into comparisons, and read their scores.

    With `pool`, runs with equal settings on different sites share a ranking. `rank_by` names the
    ranking score of each comparison that has it.

    >>> (comparison,) = compare(beamcli.run(algo=["ucb", "random"], limit=100))
    >>> comparison.behind_the_best(comparison.summaries[1])
    """
    runs = list(runs)
    columns = dict.fromkeys(name for run in runs for name in run.manifest.table_columns)
    if rank_by and rank_by not in columns:
        raise unknown("score of these runs", rank_by, columns)
    sites, older, versions = site_names(runs), outdated(runs), version_marks(runs)
    pools = defaultdict(list)
    for number, group in enumerate(comparable_groups(runs)):
        site = sites[group[0].manifest.data.digest]
        pools[_pool_key(group[0].manifest) if pool else number].append((site, group))
    comparisons = [
        _comparison(parts, names or Names(), versions, rank_by) for parts in pools.values()
    ]
    if rank_by and all(comparison.metric != rank_by for comparison in comparisons):
        raise BeamcliError(f"None of these policies has a value for {rank_by}.")
    for comparison in comparisons:
        comparison.is_outdated = comparison.summaries[0].run in older
        comparison.impairment_mark = impairment_mark(comparison.summaries[0].run, runs)
    comparisons.sort(key=_reading_order)
    for task in {comparison.task for comparison in comparisons}:
        family = [comparison for comparison in comparisons if comparison.task is task]
        varied = varied_settings(family)
        for comparison in family:
            comparison.varied = varied
    return comparisons


def varied_settings(comparisons: Sequence[Comparison]) -> list[str]:
    """Name the settings in which these comparisons differ. The site counts as "scenario"."""
    return [
        name
        for name, value in comparisons[0].coordinates.items()
        if any(other.coordinates[name] != value for other in comparisons)
    ]


def comparable_groups(runs: Iterable[Run]) -> list[list[Run]]:
    """Group the runs that have the same data, settings and simulator."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.manifest.setting_digest, run.manifest.simulator_digest].append(run)
    return list(groups.values())


def distinct_names(
    group: Sequence[Run], names: Names, versions: Mapping[Path, str], any_prior: bool = False
) -> list[str]:
    """Name each run of a group, and add a digest where two would have the same name.

    A calibrated run may share its name with an uncalibrated one, as tables mark it later.
    With `any_prior`, a name leaves out the training set unless two names would then be equal.
    """
    plain = [
        names.of(run.manifest.policy, any_prior=any_prior) + versions[run.folder] for run in group
    ]
    keys = [name + _calibrated(run) for name, run in zip(plain, group, strict=True)]
    if any_prior:
        fuller = distinct_names(group, names, versions)
    else:
        fuller = [f"{name} [{run.digest[:6]}]" for name, run in zip(plain, group, strict=True)]
    counts = Counter(keys)
    return [plain[at] if counts[key] == 1 else fuller[at] for at, key in enumerate(keys)]


def _calibrated(run: Run) -> str:
    return " (calibrated)" if run.manifest.settings.calibration else ""


def _pool_key(manifest: Manifest) -> Hashable:
    """Give a key that is equal for runs with the same settings, whatever their sites."""
    settings = experiment_of(manifest)
    for name in settings.keys() & {"weights", "patterns"}:
        settings[name] = manifest.data.codebook_digest or settings[name]
    settings["impairment"] = manifest.impairment and manifest.impairment.digest
    return frozenset(settings.items()), manifest.simulator_digest, ranking_of(manifest).name


def _comparison(
    parts: list[tuple[str, list[Run]]],
    names: Names,
    versions: Mapping[Path, str],
    rank_by: str | None,
) -> Comparison:
    """Rank the runs in `parts`, a list of (site, runs). Names match policies across sites."""
    sites, groups = zip(*sorted(parts, key=lambda part: part[0]), strict=True)
    firsts, pooled = [group[0] for group in groups], len(parts) > 1
    links = [run.links() for run in firsts]
    _refuse_shared_links(firsts, links, sites)
    by_name = [
        {
            name + _calibrated(run): run
            for name, run in zip(distinct_names(group, names, versions, pooled), group, strict=True)
        }
        for group in groups
    ]
    labels = distinct_names(groups[0], Names(), versions, pooled)
    blocks = Blocks.joined(list(map(make_blocks, links)))
    summaries = []
    for (name, run), label in zip(by_name[0].items(), labels, strict=True):
        if all(name in runs for runs in by_name):
            mark = versions[run.folder] + _calibrated(run)
            summaries.append(Summary([runs[name] for runs in by_name], blocks, label, name, mark))

    site = " + ".join(sites)
    title = setting_title([run.manifest for run in firsts], site)
    notes = [
        f"{name} is left out of {title}: it has no run on {lacking}."
        for name in dict.fromkeys(name for runs in by_name for name in runs)
        for runs, lacking in zip(by_name, sites, strict=True)
        if name not in runs
    ]
    if not summaries:
        raise BeamcliError(f"No policy ran on every site, so nothing is pooled. {' '.join(notes)}")
    ranking = _scores_of(summaries).get(rank_by or "", ranking_of(firsts[0].manifest))
    summaries.sort(key=lambda summary: (*summary.rank_key(ranking), summary.label))
    blocks_note = blocks.note + _history_note(summaries[0])
    return Comparison(summaries, site, links, ranking, blocks_note, notes)


def _history_note(summary: Summary) -> str:
    if not summary.history_counts.size:
        return ""
    stations, repeats = summary.history_counts.shape
    shared = " The users of a station share what it has learned, so"
    if stations == repeats == 1:
        return f"{shared} one station with one repeat gives no interval: use --repeats 3 or more."
    spread = f"the {repeats} repeats of each station" if repeats > 1 else f"the {stations} stations"
    return f"{shared} the intervals also include the spread between {spread}."


def _reading_order(comparison: Comparison) -> tuple[object, ...]:
    """Sort by site and task, then by falling horizon, then by the settings, with numbers first."""
    manifest = comparison.manifest
    values = [
        (0, value, "") if isinstance(value, int | float) else (1, 0, value or "")
        for value in comparison.settings.values()
    ]
    task = manifest.settings.task
    return comparison.is_outdated, comparison.site, task, -manifest.horizon, values


def _refuse_shared_links(runs: list[Run], links: list[Columns], sites: Sequence[str]) -> None:
    """Refuse two sites that hold the same station and user of the same source."""

    def links_of(site: int) -> set[tuple[str, int]]:
        stations = np.array(runs[site].manifest.data.stations)[links[site]["station"]]
        return set(zip(stations.tolist(), links[site]["user"].tolist(), strict=True))

    for one, other in combinations(range(len(runs)), 2):
        first, second = runs[one].manifest.data, runs[other].manifest.data
        alike = first.source_digest == second.source_digest or first.digest == second.digest
        if alike and links_of(one) & links_of(other):
            raise BeamcliError(
                f"{sites[one]} and {sites[other]} share links, which a pool would count twice: "
                f"see {runs[one].folder} and {runs[other].folder}. Name only the runs to pool."
            )
