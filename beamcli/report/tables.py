"""A comparison's tables, as cells of text for the terminal, the page and LaTeX."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from beamcli.results.bootstrap import Estimate
from beamcli.results.comparison import Comparison
from beamcli.results.summary import Summary


class Table(NamedTuple):
    headers: list[str]
    rows: list[list[str]]


class _Column(NamedTuple):
    """`score` is the name of the score in its cells, if they hold one."""

    header: str
    cell: Callable[[Summary], str]
    score: str = ""


def ranking(comparison: Comparison) -> Table:
    """The ranking score, the task's headline scores, and a row for each yardstick."""
    score, best = comparison.ranking, comparison.summaries[0]

    def behind(summary: Summary) -> str:
        difference = comparison.behind_the_best(summary)
        return "" if summary is best else interval(difference, score.format, "+")

    columns = [
        _Column(
            score.title, lambda each: interval(each.estimate(score.name), score.format), score.name
        ),
        *[_Column("Behind the best", behind)] * (len(comparison.summaries) > 1),
        *_columns(comparison, comparison.task.layout.headline),
    ]
    table = _table(comparison, columns)
    reference_lines = [
        each for each in comparison.task.layout.reference_lines if each.score in comparison.scores
    ]
    for legend in dict.fromkeys(each.legend for each in reference_lines):
        own = {each.bounds: each.score for each in reference_lines if each.legend == legend}
        cells = [
            format(best.mean(own[column.score]), comparison.scores[column.score].format)
            if column.score in own
            else ""
            for column in columns
        ]
        if score.name in own:
            cells[0] = interval(best.estimate(own[score.name]), score.format)
        if any(cells):
            table.rows.append([f"({legend})", *cells])
    return table


def details(comparison: Comparison) -> Table:
    """The task's further scores, the ranking score by line of sight, and the cost."""
    score, best = comparison.ranking, comparison.summaries[0]

    def by_sight(name: str, sight: bool) -> _Column:
        header = f"{score.title}, {name} ({best.counts[int(sight)].sum():,.0f} links)"
        return _Column(
            header, lambda each: interval(each.estimate_by_sight(score.name, sight), score.format)
        )

    columns = _columns(comparison, comparison.task.layout.details)
    # A route passes in and out of sight.
    if not comparison.task.moving and best.counts.any(axis=1).all():
        columns += [by_sight("line of sight", True), by_sight("no line of sight", False)]
    cost = _Column("CPU per step (ns)", lambda each: f"{each.step_ns:,.0f}")
    return _table(comparison, [*columns, cost])


def interval(value: Estimate, style: str, sign: str = "") -> str:
    mean = f"{value.mean:{sign}{style}}"
    return mean if value.low is None else f"{mean} [{value.low:{style}}, {value.high:{style}}]"


def _columns(comparison: Comparison, names: Iterable[str]) -> list[_Column]:
    """A column for each of these scores and statistics that the comparison has."""
    scores = comparison.scores

    def mean_of(name: str) -> _Column:
        style = scores[name].format
        return _Column(
            scores[name].title, lambda each: format(each.mean(name), style) * each.has(name), name
        )

    known = {name: mean_of(name) for name in scores if name != comparison.metric}
    if tail := scores.get(comparison.task.tail_score):
        known["gap_p95_db"] = _Column(
            f"{tail.title.removesuffix(' (dB)')}, 95% (dB)",
            lambda each: f"{each.gap_quantile_db(0.95):.1f}",
        )
    if comparison.summaries[0].recovery_steps() is not None:
        known["recovery_steps"] = _Column(
            "Recovery (steps)", lambda each: f"{each.recovery_steps():.1f}"
        )
    return [known[name] for name in names if name in known]


def _table(comparison: Comparison, columns: list[_Column]) -> Table:
    rows = [
        [each.name, *(column.cell(each) for column in columns)] for each in comparison.summaries
    ]
    return Table(["Policy", *(column.header for column in columns)], rows)
