"""Scores against each setting that a study swept, with all else held equal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from beamcli.declarations import shown, unit_of
from beamcli.report.drawing.lines import Chart, Line, points
from beamcli.report.drawing.picture import Picture, Quantity
from beamcli.report.figures.subject import Subject, line_of, quantity_of
from beamcli.results.summary import Summary

Points = dict[Any, Summary]

# A sweep of one of these changes the sample, and says nothing of the policies.
_NOT_PLOTTED = ("limit", "repeats", "seed")
_TITLES = {
    "position_error_m": "Position error (m)",
    "scenario": "",
    "snr_db": "SNR of the best beam (dB)",
    "thermal_dbm": "Thermal noise (dBm)",
    "transmit_dbm": "Transmit power (dBm)",
}
_COUNTED_IN = {
    **dict.fromkeys(("explore", "probes", "pulls", "window"), "readings"),
    "period": "steps",
}


class Sweep(NamedTuple):
    """Comparisons that differ in one setting alone, by its value."""

    setting: str
    subjects: dict[Any, Subject]


def find_sweeps(subjects: Sequence[Subject]) -> list[Sweep]:
    """No sweep spans two tasks, two simulators or two ranking scores."""
    groups: dict[tuple, dict[Any, Subject]] = defaultdict(dict)
    for subject in subjects:
        comparison, values = subject.comparison, dict(subject.comparison.coordinates)
        apart = values.pop("task"), comparison.manifest.simulator_digest, comparison.metric
        for name in (name for name in values if name not in _NOT_PLOTTED):
            # A site with fewer links than the limit has none.
            free = (name, "limit") if name == "scenario" else (name,)
            held = tuple(value for other, value in values.items() if other not in free)
            groups[name, apart, held][values[name]] = subject
    return [
        Sweep(name, group)
        for (name, *_), group in groups.items()
        if any(len(each) > 1 for each in _by_policy(group).values())
    ]


def sweep_pictures(sweep: Sweep, context: str) -> Iterator[Picture]:
    first = next(iter(sweep.subjects.values()))
    horizon_title = {"horizon": first.comparison.task.layout.horizon_title}
    x = _setting_axis(sweep.setting, _TITLES | horizon_title)
    plotted = {score.name: score for each in sweep.subjects.values() for score in each.plotted}
    for score in plotted.values():
        reference_lines = {
            legend: name
            for each in sweep.subjects.values()
            for legend, name in each.reference_lines(score).items()
        }
        best = {value: each.comparison.summaries[0] for value, each in sweep.subjects.items()}
        lines = [_line(name, each, score.name) for name, each in _by_policy(sweep.subjects).items()]
        bounds = [_line(legend, best, name) for legend, name in reference_lines.items()]
        chart = Chart(
            x,
            quantity_of(score),
            sorted(filter(None, lines), key=lambda line: _worse(line, score.higher_is_better)),
            [line._replace(low=None, high=None) for line in bounds if line],
        )
        caption = f"{score.title} against {sweep.setting}, with 95% intervals, for {context}."
        yield points(f"{score.name}_against_{sweep.setting}", caption, chart, first.looks)


def policy_trends(subject: Subject) -> Iterator[Picture]:
    """A figure per policy's setting that takes several numbers while its others are equal."""
    sweeps: dict[str, dict[str, Points]] = defaultdict(lambda: defaultdict(dict))
    for summary in subject.comparison.summaries:
        policy = summary.manifest.policy
        for name, value in policy.values.items():
            if type(value) in (int, float):
                sweeps[name][subject.names.of(policy, without=name)][value] = summary
    for setting, series in sweeps.items():
        swept = {name: each for name, each in series.items() if len(each) > 1}
        # A line that is no run's name borrows the look of one of its runs.
        looks = {
            name: subject.looks.get(name) or subject.looks[min(run.name for run in each.values())]
            for name, each in swept.items()
        }
        for score in subject.plotted if subject.scores else [subject.comparison.ranking]:
            if lines := [line for name in swept if (line := _line(name, swept[name], score.name))]:
                chart = Chart(_setting_axis(setting, {}), quantity_of(score), lines)
                caption = f"{score.title} against the policy's {setting}, with 95% intervals."
                yield points(f"{score.name}_against_algo_{setting}", caption, chart, looks)


def _by_policy(subjects: dict[Any, Subject]) -> dict[str, Points]:
    series: dict[str, Points] = defaultdict(dict)
    for value, subject in subjects.items():
        for summary in subject.comparison.summaries:
            series[summary.name][value] = summary
    return series


def _line(name: str, summaries: Points, metric: str) -> Line | None:
    present = {
        value if type(value) in (int, float) else "none" if value is None else shown(value): each
        for value, each in summaries.items()
        if each.has(metric)
    }
    values = sorted(present, key=lambda value: (isinstance(value, str), value))
    estimates = [present[value].estimate(metric) for value in values]
    return line_of(name, values, estimates) if values else None


def _worse(line: Line, higher_is_better: bool) -> float:
    return float(-line.y.mean() if higher_is_better else line.y.mean())


def _setting_axis(name: str, titles: dict[str, str]) -> Quantity:
    unit = unit_of(name)
    words = (name.rpartition("_")[0] if unit else name).replace("_", " ").capitalize()
    unit = unit or _COUNTED_IN.get(name)
    return Quantity(name, titles.get(name, f"{words} ({unit})" if unit else words))
