"""Regret against each setting that a study swept, with all else held equal."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from matplotlib.ticker import NullLocator

from beamcli.declarations import shown
from beamcli.report.charts import Styles
from beamcli.report.style import Picture, legend_below, line_panel, wrapped
from beamcli.report.tables import METRIC_NAMES
from beamcli.results.summary import Comparison, Summary
from beamcli.settings.preparing import DEFAULT_BEAMS

Series = dict[str, dict[Any, Summary]]

_UNITS = {"_db": "dB", "_dbm": "dBm", "_mps": "m/s", "_ms": "ms", "_hz": "Hz"}
_OTHER_UNITS = {
    **dict.fromkeys(("explore", "probes", "pulls", "window"), "readings"),
    "horizon": "steps",
    "period": "steps",
    "antennas": "elements",
}


def trend_charts(comparisons: list[Comparison], styles: Styles) -> Iterator[Picture]:
    yield from _across_comparisons(comparisons, styles)
    for comparison in comparisons:
        yield from _within_comparison(comparison, styles)


def _across_comparisons(comparisons: list[Comparison], styles: Styles) -> Iterator[Picture]:
    """A figure per setting of `prepare` or `run`, and per set of values of all the others."""
    settings = [_settings_of(comparison) for comparison in comparisons]
    varying = [name for name in settings[0] if len({each[name] for each in settings}) > 1]
    for name in varying:
        groups: dict[tuple, Series] = defaultdict(lambda: defaultdict(dict))
        for comparison, values in zip(comparisons, settings, strict=True):
            held = tuple((other, values[other]) for other in varying if other != name)
            for summary in comparison.summaries:
                groups[comparison.metric, values["task"], held][summary.label][values[name]] = (
                    summary
                )
        for (metric, _, held), series in groups.items():
            if name != "task" and any(len(points) > 1 for points in series.values()):
                context = ", ".join(
                    f"{other} {shown(value)}" for other, value in held if value is not None
                )
                yield _chart(name, metric, series, styles, context)


def _within_comparison(comparison: Comparison, styles: Styles) -> Iterator[Picture]:
    """A figure per policy setting that takes several values while the others are equal."""
    sweeps: dict[str, Series] = defaultdict(lambda: defaultdict(dict))
    for summary in comparison.summaries:
        policy = summary.manifest.policy
        changed = policy.label.removeprefix(policy.title).lstrip(":").split(",")
        for name, value in policy.values.items():
            others = ",".join(pair for pair in changed if not pair.startswith(f"{name}="))
            sweeps[name][f"{policy.title}:{others}".rstrip(":")][value] = summary
    for name, series in sweeps.items():
        swept = {label: points for label, points in series.items() if len(points) > 1}
        if swept and name != "prior":
            # A line that is no run's name borrows a run's style, the same one in every figure.
            own = {
                label: styles.get(label) or styles[min(each.label for each in points.values())]
                for label, points in swept.items()
            }
            yield _chart(name, comparison.metric, swept, own, comparison.title)


def _settings_of(comparison: Comparison) -> dict[str, Any]:
    data = comparison.manifest.data
    values = {
        "scenario": data.scenario,
        **data.settings,
        **data.changed_settings,
        **vars(comparison.manifest.settings),
    }
    values |= {"beams": values["beams"] or str(DEFAULT_BEAMS), "checkpoint": None}
    return {
        name: shown(value) if isinstance(value, list | tuple) else value
        for name, value in values.items()
    }


def _chart(name: str, metric: str, series: Series, styles: Styles, context: str) -> Picture:
    values = {value for points in series.values() for value in points}
    numeric = all(_number(value) is not None for value in values)
    ordered = sorted(values, key=lambda value: (_number(value) is None, _number(value), str(value)))
    places = {
        value: _number(value) or 0 if numeric else place for place, value in enumerate(ordered)
    }
    figure, axes = line_panel(list(series))
    for label, points in series.items():
        present = [value for value in ordered if value in points]
        xs, estimates = (
            [places[value] for value in present],
            [points[value].estimate(metric) for value in present],
        )
        style: dict[str, Any] = styles[label] | (
            {} if numeric else {"linestyle": ":", "linewidth": 0.6}
        )
        axes.plot(
            xs, [each.mean for each in estimates], marker="o", markersize=3, label=label, **style
        )
        for x, each in zip(xs, estimates, strict=True):
            if each.low is not None and each.high is not None:
                axes.vlines(x, each.low, each.high, colors=style["color"], linewidth=0.7)
    if not numeric:
        axes.set_xlim(-0.5, len(ordered) - 0.5)
    if numeric and 0 < 8 * min(places.values()) <= max(places.values()):
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    ticks = ordered[:: 1 + len(ordered) // 10] if numeric else ordered
    texts = ["none" if value in (None, "") else wrapped(shown(value), 14) for value in ticks]
    axes.set_xticks(
        [places[value] for value in ticks],
        texts,
        rotation=90 if len(ticks) > 4 and not numeric else 0,
    )
    axes.set(xlabel=_axis_name(name), ylabel=METRIC_NAMES[metric], ylim=(0, None))
    legend_below(figure, axes)
    caption = f"{METRIC_NAMES[metric]} against {name}, with 95% intervals" + f" ({context})" * bool(
        context
    )
    return Picture(f"against_{name}", caption + ".", figure)


def _number(value: Any) -> float | None:
    """Counts of antennas and beams are text, since they may be grids."""
    return float(value) if isinstance(value, int | float) or str(value).isdecimal() else None


def _axis_name(name: str) -> str:
    for suffix, unit in _UNITS.items():
        if name.endswith(suffix):
            return f"{name.removesuffix(suffix).replace('_', ' ')} ({unit})"
    return name.replace("_", " ") + (f" ({_OTHER_UNITS[name]})" if name in _OTHER_UNITS else "")
