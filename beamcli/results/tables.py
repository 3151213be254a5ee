"""A comparison's tables, as cells of text for the terminal, the page, LaTeX and notebooks."""

from collections.abc import Callable, Iterable, Mapping
from html import escape
from typing import NamedTuple

from beamcli.results.comparison import Comparison
from beamcli.results.intervals import Estimate
from beamcli.results.summary import Summary

# What each score or statistic means, as a page's headings and captions say it.
MEANINGS = {
    "behind": "the difference on the same links and noise; beyond chance if it excludes 0",
    "n_regret": "power lost while searching; 0 is always the best beam, and 1 is random play",
    "simple_regret": "power lost at the last step; 0 is the best beam, and 1 is random play",
    "regret_db": "dB lost against the best, summed over the steps",
    "mean_gap_db": "how far the choice is below the best, over all steps",
    "final_gap_db": "how far the choice is below the best, at the last step",
    "first_gap_db": "how far the first beam tried for a user is below the best",
    "gap_p95_db": "the gap that 95% of episodes stay within",
    "miss_rate": "how often the last beam read is over 3 dB below the best",
    "recommended_gap_db": "how far the beam picked at the end is below the best",
    "recommended_miss_rate": "how often the beam picked at the end is over 3 dB below the best",
    "within_1db": "how often the beam picked is at most 1 dB below the best",
    "top1": "how often the beam picked is the best",
    "top3": "how often the best beam is among the 3 ranked first",
    "top5": "how often the best beam is among the 5 ranked first",
    "probes": "readings taken before picking",
    "rate_bps_hz": "log2(1 + SNR) of the beam in use",
    "effective_rate_bps_hz": "the rate, less the share of time spent on probes",
    "outage_share": "how often the power is over 10 dB below the unblocked best",
    "recovery_steps": "steps from a blockage or sleep, or its end, to within 3 dB",
    "switches": "changes of choice in an episode",
    "ping_pongs": "returns within 1 s to the choice just left",
    "step_ns": "with noise and scoring, on the machine that played",
}


class Table(NamedTuple):
    """`meanings` explains some of the headers."""

    headers: list[str]
    rows: list[list[str]]
    meanings: Mapping[str, str] = {}


class _Column(NamedTuple):
    """`score` is the name of the score or statistic in its cells."""

    header: str
    cell: Callable[[Summary], str]
    score: str = ""


def ranking(comparison: Comparison) -> Table:
    """The ranking score, the task's headline scores, and a row for each reference line."""
    score, best = comparison.ranking, comparison.summaries[0]

    def behind(summary: Summary) -> str:
        difference = comparison.behind_the_best(summary)
        return "" if summary is best else interval(difference, score.format, "+")

    columns = [
        _Column(
            score.title, lambda each: interval(each.estimate(score.name), score.format), score.name
        ),
        *([_Column("Behind the best", behind, "behind")] if len(comparison.summaries) > 1 else []),
        *_columns(comparison, comparison.layout.headline),
    ]
    table = _table(comparison, columns)
    for legend in dict.fromkeys(line.legend for line in comparison.layout.reference_lines):
        own = {
            name: comparison.references(name)[legend]
            for name in comparison.scores
            if legend in comparison.references(name)
        }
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

    columns = _columns(comparison, comparison.layout.details)
    # A route passes in and out of sight.
    if not comparison.task.moving and best.counts.any(axis=1).all():
        columns += [by_sight("line of sight", True), by_sight("no line of sight", False)]
    cost = _Column("CPU per step (ns)", lambda each: f"{each.step_ns:,.0f}", "step_ns")
    return _table(comparison, [*columns, cost])


def rankings_html(comparisons: Iterable[Comparison]) -> str:
    return "".join(
        notebook_html(each.title, ranking(each), [each.blocks_note]) for each in comparisons
    )


def notebook_html(title: str, table: Table, paragraphs: Iterable[str] = ()) -> str:
    """The class keeps a notebook from reading a dollar sign as the start of a formula."""
    head = "".join(
        f'<th title="{escape(table.meanings.get(text, ""))}">{escape(text)}</th>'
        for text in table.headers
    )
    rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in table.rows)
    return (
        f'<div class="tex2jax_ignore"><p><b>{escape(title)}</b></p>'
        f"<table><thead><tr>{head}</tr></thead>"
        f"<tbody>{''.join(f'<tr>{row}</tr>' for row in rows)}</tbody></table>"
        f"{''.join(f'<p>{escape(text)}</p>' for text in paragraphs)}</div>"
    )


def interval(value: Estimate, style: str, sign: str = "") -> str:
    mean = f"{value.mean:{sign}{style}}"
    return mean if value.low is None else f"{mean} [{value.low:{style}}, {value.high:{style}}]"


def _columns(comparison: Comparison, names: Iterable[str]) -> list[_Column]:
    """A column for each of these scores and statistics that the comparison has."""
    scores = comparison.scores

    def mean_of(name: str) -> _Column:
        style = scores[name].format
        return _Column(
            scores[name].title,
            lambda each: format(each.mean(name), style) if each.has(name) else "",
            name,
        )

    known = {name: mean_of(name) for name in scores if name != comparison.metric}
    if tail := scores.get(comparison.task.tail_score):
        known["gap_p95_db"] = _Column(
            f"{tail.title.removesuffix(' (dB)')}, 95% (dB)",
            lambda each: f"{each.gap_quantile_db(0.95):.1f}",
            "gap_p95_db",
        )
    if comparison.summaries[0].recovery_steps() is not None:
        known["recovery_steps"] = _Column(
            "Recovery (steps)", lambda each: f"{each.recovery_steps():.1f}", "recovery_steps"
        )
    return [known[name] for name in names if name in known]


def _table(comparison: Comparison, columns: list[_Column]) -> Table:
    rows = [
        [each.name, *(column.cell(each) for column in columns)] for each in comparison.summaries
    ]
    meanings = {each.header: MEANINGS[each.score] for each in columns if each.score in MEANINGS}
    return Table(["Policy", *(column.header for column in columns)], rows, meanings)
