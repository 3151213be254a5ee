"""Runs that may share a ranking: those of one simulator, on the same links and noise."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from beamcli.declarations import shown
from beamcli.errors import BeamcliError
from beamcli.results.bootstrap import Blocks, Estimate, make_blocks
from beamcli.results.descriptions import (
    SITE_SETTINGS,
    experiment_of,
    setting_title,
    settings_of,
)
from beamcli.results.discovery import outdated
from beamcli.results.grouping import (
    comparable_groups,
    distinct_names,
    refuse_shared_links,
    site_key,
    site_names,
)
from beamcli.results.manifest import Manifest
from beamcli.results.naming import Names
from beamcli.results.store import Run
from beamcli.results.summary import Summary, link_columns
from beamcli.simulator.scores import Score
from beamcli.simulator.tasks.catalogue import task_class
from beamcli.simulator.tasks.task import Task


@dataclass(frozen=True)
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
        older = f", older simulator {self.manifest.simulator_digest[:6]}" * self.is_outdated
        return setting_title(self.manifests, self.site) + older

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
        """The site, and each setting in which comparisons on one site may differ."""
        return {"scenario": self.site, "limit": self.manifest.settings.limit} | {
            name: value
            for name, value in self.settings.items()
            if name not in SITE_SETTINGS and name != "checkpoint"
        }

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
    groups, sites, older = comparable_groups(runs), site_names(runs), outdated(runs)
    pools = defaultdict(list)
    for number, group in enumerate(groups):
        pools[_pool_key(group[0].manifest) if pool else number].append(group)
    comparisons = [
        _comparison(
            sorted(parts, key=lambda part: sites[site_key(part[0].manifest)]),
            names or Names(),
            sites,
            parts[0][0] in older,
        )
        for parts in pools.values()
    ]
    return sorted(comparisons, key=_reading_order)


def _pool_key(manifest: Manifest) -> Hashable:
    settings = frozenset(experiment_of(manifest).items())
    return settings, manifest.simulator_digest, ranking_of(manifest).name


def _comparison(
    parts: list[list[Run]], names: Names, sites: dict[Hashable, str], is_outdated: bool
) -> Comparison:
    """`parts` holds the runs of each site. Across sites, a policy is known by its name."""
    pooled = len(parts) > 1
    site_texts = [sites[site_key(part[0].manifest)] for part in parts]
    refuse_shared_links(parts, site_texts)
    by_name = [dict(zip(distinct_names(part, names, pooled), part, strict=True)) for part in parts]
    labels = dict(zip(by_name[0], distinct_names(parts[0], Names(), pooled), strict=True))
    everywhere = [name for name in labels if all(name in runs for runs in by_name)]
    site = " + ".join(site_texts)
    title = setting_title([part[0].manifest for part in parts], site)
    if not everywhere:
        raise BeamcliError(f"No policy ran on every site of {title}, so there is nothing to pool.")
    notes = [
        f"{name} is left out of {title}: it has no run on {text}."
        for name in dict.fromkeys(name for runs in by_name for name in runs)
        for runs, text in zip(by_name, site_texts, strict=True)
        if name not in runs
    ]
    blocks = Blocks.joined([make_blocks(link_columns(part[0])) for part in parts])
    summaries = [
        Summary([runs[name] for runs in by_name], blocks, labels[name], name) for name in everywhere
    ]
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
