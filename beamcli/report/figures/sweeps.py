"""Scores against each setting that a study swept, with all else held equal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from beamcli.declarations import shown, unit_of
from beamcli.report.drawing.charts import Chart, Line, points
from beamcli.report.drawing.figure import DataFigure, Quantity
from beamcli.report.figures.context import FigureContext, explained, line_of, quantity_of
from beamcli.results.summary import Summary

Points = dict[Any, Summary]

# A sweep of one of these changes the sample, and says nothing of the policies.
_NOT_PLOTTED = ("limit", "repeats", "seed", "error_seed")
_TITLES = {
    "burst": "Readings in a burst",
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
    """Comparisons that differ only in `settings`, by the value of the first.

    There are several settings if they move in step, as phase and gain errors may.
    """

    settings: tuple[str, ...]
    contexts: dict[Any, FigureContext]


def find_sweeps(contexts: Sequence[FigureContext]) -> list[Sweep]:
    """No sweep spans two tasks, two simulators or two ranking scores."""
    families = defaultdict(list)
    for context in contexts:
        comparison = context.comparison
        key = comparison.task, comparison.manifest.simulator_digest, comparison.metric
        families[key].append(context)
    sweeps = []
    for family in families.values():
        for settings in _swept_settings([each.comparison.coordinates for each in family]):
            # A site with fewer links than the limit has none.
            free = ("scenario", "limit") if "scenario" in settings else settings
            groups: dict[tuple, dict[Any, FigureContext]] = defaultdict(dict)
            for context in family:
                values = context.comparison.coordinates
                held = tuple(value for name, value in values.items() if name not in free)
                groups[held][values[settings[0]]] = context
            sweeps += [
                Sweep(settings, group)
                for group in groups.values()
                if any(len(each) > 1 for each in _by_policy(group).values())
            ]
    return sweeps


def _swept_settings(coordinates: list[dict[str, Any]]) -> list[tuple[str, ...]]:
    """The settings that vary. Numbers that each fix the others' values go together."""
    together = defaultdict(list)
    for name in (name for name in coordinates[0] if name not in _NOT_PLOTTED):
        values = [each[name] for each in coordinates]
        if len(set(values)) > 1:
            numeric = all(type(value) in (int, float) for value in values)
            together[tuple(map(values.index, values)) if numeric else name].append(name)
    return [tuple(names) for names in together.values()]


def sweep_figures(sweep: Sweep, held: str) -> Iterator[DataFigure]:
    first = next(iter(sweep.contexts.values()))
    comparison, setting = first.comparison, sweep.settings[0]
    periods = f"periods of {comparison.manifest.settings.period_ms:g} ms"
    titles = _TITLES | {
        "horizon": f"Horizon ({comparison.layout.step}s)",
        "ahead": f"Time ahead ({'sweeps' if comparison.manifest.data.measured else periods})",
    }
    if "period_ms" in sweep.settings:
        titles["ahead"] = "Time ahead (periods)"
    x = Quantity(setting, " / ".join(_setting_axis(name, titles).title for name in sweep.settings))
    ticks = {
        value: " / ".join(shown(each.comparison.coordinates[name]) for name in sweep.settings)
        for value, each in sweep.contexts.items()
        if len(sweep.settings) > 1
    }
    plotted = {score.name: score for each in sweep.contexts.values() for score in each.plotted}
    for score in plotted.values():
        reference_lines = {
            legend: name
            for each in sweep.contexts.values()
            for legend, name in each.reference_lines(score).items()
        }
        best = {value: each.comparison.summaries[0] for value, each in sweep.contexts.items()}
        lines = [_line(name, each, score.name) for name, each in _by_policy(sweep.contexts).items()]
        bounds = [_line(legend, best, name) for legend, name in reference_lines.items()]
        chart = Chart(
            x,
            quantity_of(score),
            sorted(filter(None, lines), key=lambda line: _rank_key(line, score.higher_is_better)),
            [line._replace(low=None, high=None) for line in bounds if line],
        )
        caption = f"{explained(score)} It is drawn with 95% intervals, for {held}."
        yield points(f"{score.name}_against_{setting}", caption, chart, first.styles, ticks)


def policy_sweep_figures(context: FigureContext) -> Iterator[DataFigure]:
    """A figure per policy's setting that takes several numbers while its others are equal."""
    sweeps: dict[str, dict[str, Points]] = defaultdict(lambda: defaultdict(dict))
    for summary in context.comparison.summaries:
        policy = summary.manifest.policy
        for name, value in policy.values.items():
            if type(value) in (int, float):
                sweeps[name][context.names.of(policy, without=name) + summary.mark][value] = summary
    for setting, series in sweeps.items():
        swept = {name: each for name, each in series.items() if len(each) > 1}
        # A line that is no run's name borrows the style of one of its runs.
        styles = {
            name: context.styles.get(name) or context.styles[min(run.name for run in each.values())]
            for name, each in swept.items()
        }
        for score in context.plotted if context.scores else [context.comparison.ranking]:
            if lines := [line for name in swept if (line := _line(name, swept[name], score.name))]:
                chart = Chart(_setting_axis(setting, {}), quantity_of(score), lines)
                caption = f"{explained(score)} It is drawn against the policy's {setting}."
                yield points(f"{score.name}_against_algo_{setting}", caption, chart, styles)


def _by_policy(contexts: dict[Any, FigureContext]) -> dict[str, Points]:
    series: dict[str, Points] = defaultdict(dict)
    for value, context in contexts.items():
        for summary in context.comparison.summaries:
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


def _rank_key(line: Line, higher_is_better: bool) -> float:
    return float(-line.y.mean() if higher_is_better else line.y.mean())


def _setting_axis(name: str, titles: dict[str, str]) -> Quantity:
    unit = unit_of(name)
    words = (name.rpartition("_")[0] if unit else name).replace("_", " ").capitalize()
    unit = unit or _COUNTED_IN.get(name)
    return Quantity(name, titles.get(name, f"{words} ({unit})" if unit else words))
