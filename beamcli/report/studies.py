"""Finding parameter studies among a report's runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from beamcli.declarations import shown, unit_of
from beamcli.report.file_names import distinguishing_settings
from beamcli.results.comparison import Comparison, varied_settings
from beamcli.results.naming import Names
from beamcli.results.summary import Summary
from beamcli.simulator.scores import Score

ALIGNMENT_TIME = "alignment_time_ms"
POLICY_PREFIX = "algo_"

# Varying one of these changes only the sample, and says nothing about the policies.
_NOT_STUDIED = ("limit", "repeats", "seed", "error_seed")
# In a study of each key, the listed settings may vary too. More rounds may need a longer horizon.
_FOLLOWERS = {"scenario": ("limit",), "rounds": ("horizon",)}
_TITLES = {
    "burst": "Readings in a burst",
    "position_error_m": "Position error (m)",
    "report_top": "Readings reported in a round",
    "rounds": "Probes in each round",
    "scenario": "Data set",
    "set_b": "Set B",
    "snr_db": "SNR of the best beam (dB)",
    "thermal_dbm": "Thermal noise (dBm)",
    "transmit_dbm": "Transmit power (dBm)",
}
_COUNTED_IN = {
    **dict.fromkeys(("explore", "probes", "pulls", "window"), "readings"),
    "period": "steps",
}


class ParameterStudy(NamedTuple):
    """Runs that differ in one setting, with all else held equal.

    setting: the name of the varied setting. A policy's own setting has the prefix algo_.
    title: that setting in words, for an axis or a heading.
    series: the results, as series[policy's name][value of the setting].
    held: the fixed settings that distinguish this study from others of the same setting.
    texts: the text shown for each value of the setting, in sorted order.
    """

    setting: str
    title: str
    series: dict[str, dict[Any, Summary]]
    comparisons: list[Comparison]
    held: dict[str, Any]
    texts: dict[Any, str]

    @property
    def values(self) -> list[Any]:
        return list(self.texts)

    @property
    def conditions(self) -> str:
        """The study's fixed settings, as text for a title."""
        return ", ".join(
            value if name == "scenario" else f"{name} {shown(value)}"
            for name, value in self.held.items()
        )

    def ranked(self, score: Score) -> dict[str, dict[Any, Summary]]:
        """Return the entries of `series` that have `score`, sorted by policy.

        Policies that were run at more values come first, and then those with a better mean.
        """
        having, keys = {}, {}
        for name, results in self.series.items():
            present = [value for value in self.texts if value in results]
            if own := {
                value: results[value] for value in present if results[value].has(score.name)
            }:
                *last_places, mean = np.mean([run.rank_key(score) for run in own.values()], axis=0)
                having[name], keys[name] = own, (*last_places, -len(own), mean)
        return dict(sorted(having.items(), key=lambda item: keys[item[0]]))

    def references(self, score: Score) -> dict[str, tuple[str, dict[Any, Summary]]]:
        """Map each reference line's legend to (its score's name, {value: a result})."""
        lines: dict[str, tuple[str, dict[Any, Summary]]] = {}
        # No policy affects a reference line, so any run at a value gives its level there.
        runs = {value: summary for own in self.series.values() for value, summary in own.items()}
        for comparison in self.comparisons:
            for legend, name in comparison.references(score.name).items():
                lines[legend] = (
                    name,
                    {value: runs[value] for value in self.texts if runs[value].has(name)},
                )
        return lines


def find_studies(comparisons: Sequence[Comparison], names: Names) -> list[ParameterStudy]:
    """Find each setting of `prepare`, `run` or a policy that takes several values.

    No study spans two tasks, two simulators or two ranking scores.
    """
    held = distinguishing_settings(comparisons)
    studies: list[ParameterStudy] = []
    for family in _families(comparisons):
        for settings in _moving_in_step(family):
            studies += filter(_shares_a_policy, _studies_of(settings, family, held))
    for comparison in comparisons:
        studies += _policy_studies(comparison, names, held[comparison])
    return studies


def _shares_a_policy(study: ParameterStudy) -> bool:
    """Whether a policy was run at two or more of the study's values, even with changed settings."""
    titles = [
        {summary.manifest.policy.title for summary in comparison.summaries}
        for comparison in study.comparisons
    ]
    return sum(map(len, titles)) > len(set().union(*titles))


def timed_studies(comparisons: Sequence[Comparison]) -> list[ParameterStudy]:
    """Group the runs that have an alignment time and differ only in their rounds."""
    held = distinguishing_settings(comparisons)
    timed = [comparison for comparison in comparisons if ALIGNMENT_TIME in comparison.scores]
    return [
        study._replace(setting=ALIGNMENT_TIME)
        for family in _families(timed)
        for study in _studies_of(("rounds",), family, held)
    ]


def _families(comparisons: Sequence[Comparison]) -> list[list[Comparison]]:
    families = defaultdict(list)
    for comparison in comparisons:
        key = comparison.task, comparison.manifest.simulator_digest, comparison.metric
        families[key].append(comparison)
    return list(families.values())


def _moving_in_step(family: list[Comparison]) -> list[tuple[str, ...]]:
    """Group the varied settings. Numeric settings that always change together form one group."""
    together = defaultdict(list)
    for name in varied_settings(family):
        if name in _NOT_STUDIED:
            continue
        values = [comparison.coordinates[name] for comparison in family]
        numeric = name not in _FOLLOWERS and all(type(value) in (int, float) for value in values)
        # Each value is replaced by the place where it first occurs, which gives its pattern.
        together[tuple(map(values.index, values)) if numeric else name].append(name)
    return [tuple(names) for names in together.values()]


def _studies_of(
    settings: tuple[str, ...], family: list[Comparison], held: dict[Comparison, dict[str, Any]]
) -> Iterator[ParameterStudy]:
    """Yield a study of these settings for each combination of the other settings' values."""
    setting, free = settings[0], (*settings, *_FOLLOWERS.get(settings[0], ()))
    groups: dict[tuple, dict[Any, Comparison]] = defaultdict(dict)
    for comparison in family:
        coordinates = comparison.coordinates
        others = tuple(value for name, value in coordinates.items() if name not in free)
        value = "none" if coordinates[setting] is None else coordinates[setting]
        groups[others][_rounds_text(comparison) if setting == "rounds" else value] = comparison
    for group in groups.values():
        series: dict[str, dict[Any, Summary]] = defaultdict(dict)
        texts = {}
        for value in sorted(group, key=lambda value: _place(setting, value, group[value])):
            comparison = group[value]
            in_step = [shown(comparison.coordinates[name]) for name in settings[1:]]
            texts[value] = " / ".join([shown(value), *in_step])
            for summary in comparison.summaries:
                series[summary.name][value] = summary
        yield ParameterStudy(
            setting,
            " / ".join(_title(name, comparison, settings) for name in settings),
            series,
            list(group.values()),
            {name: value for name, value in held[comparison].items() if name not in free},
            texts,
        )


def _rounds_text(comparison: Comparison) -> str:
    """Describe the rounds. Without --rounds, Set B is one round, or else there are no rounds."""
    settings, horizon = comparison.manifest.settings, comparison.manifest.horizon
    return settings.rounds or shown(settings.round_sizes) or f"{horizon}, no rounds"


def _place(setting: str, value: Any, comparison: Comparison) -> tuple[Any, ...]:
    """Sort numbers before texts, and rounds by how many there are."""
    sizes = comparison.manifest.settings.round_sizes
    if setting == "rounds":
        return len(sizes), sum(sizes), value
    return isinstance(value, str), value


def _policy_studies(
    comparison: Comparison, names: Names, held: dict[str, Any]
) -> Iterator[ParameterStudy]:
    """Yield a study for each numeric setting of which a policy was run with several values."""
    found: dict[str, dict[str, dict[Any, Summary]]] = defaultdict(lambda: defaultdict(dict))
    for summary in comparison.summaries:
        policy = summary.manifest.policy
        for setting, value in policy.values.items():
            if type(value) in (int, float):
                found[setting][names.of(policy, without=setting) + summary.mark][value] = summary
    for setting, every in found.items():
        if series := {name: results for name, results in every.items() if len(results) > 1}:
            numbers = sorted({value for results in series.values() for value in results})
            title, texts = _in_words(setting), {value: shown(value) for value in numbers}
            yield ParameterStudy(POLICY_PREFIX + setting, title, series, [comparison], held, texts)


def _title(setting: str, comparison: Comparison, varied: tuple[str, ...]) -> str:
    if setting == "horizon":
        return f"Horizon ({comparison.layout.step}s)"
    if setting == "ahead":
        period_ms = comparison.manifest.settings.period_ms
        periods = "periods" if "period_ms" in varied else f"periods of {period_ms:g} ms"
        return f"Time ahead ({'sweeps' if comparison.manifest.data.measured else periods})"
    return _TITLES.get(setting) or _in_words(setting)


def _in_words(setting: str) -> str:
    """Turn a name such as noise_db into "Noise (dB)"."""
    unit = unit_of(setting)
    words = (setting.rpartition("_")[0] if unit else setting).replace("_", " ").capitalize()
    unit = unit or _COUNTED_IN.get(setting)
    return f"{words} ({unit})" if unit else words
