"""A comparison's tables, as cells of text for the terminal, the page, LaTeX and notebooks."""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from html import escape
from typing import NamedTuple

from beamcli.results.comparison import Comparison
from beamcli.results.intervals import Estimate
from beamcli.results.summary import Summary
from beamcli.simulator.scores import Score

# The meaning of each score or statistic, for headings and captions.
MEANINGS = {
    "behind": "how much worse than the first row, on the same links and noise",
    "n_regret": "power lost while searching; 0 means always the best beam, 1 means random beams",
    "simple_regret": "power lost at the last step; 0 means the best beam, 1 means a random beam",
    "regret_db": "dB lost against the best beam, summed over the steps",
    "mean_gap_db": "how far the choice is below the best, averaged over the steps",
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
    "probes": "readings taken before picking a beam",
    "rounds": "reports that the station waited for",
    "alignment_time_ms": "the time taken by the probes and the reports",
    "rate_bps_hz": "log2(1 + SNR) of the beam in use",
    "effective_rate_bps_hz": "the rate, less the share of time spent on probes",
    "outage_share": "how often the power is over 10 dB below the unblocked best",
    "recovery_steps": "steps to get within 3 dB after a blockage or a sleep begins or ends",
    "switches": "changes of choice in an episode",
    "ping_pongs": "returns within 1 s to the choice just left",
    "step_ns": "including noise and scoring",
}


class Table(NamedTuple):
    """Rows of text under headers. A row with a single cell is a heading for the rows below it.

    meanings: an explanation for some of the headers. notes: sentences to print underneath.
    bold: the (row, column) of each cell to set in bold.
    over: a heading that spans every column but the first.
    """

    headers: list[str]
    rows: list[list[str]]
    meanings: Mapping[str, str] = {}
    title: str = ""
    notes: Sequence[str] = ()
    bold: Container[tuple[int, int]] = ()
    over: str = ""


class _Column(NamedTuple):
    """`key` names the score or statistic, and `cell` gives its text for a policy."""

    key: str
    header: str
    cell: Callable[[Summary], str]


def ranking(comparison: Comparison, scores: Sequence[str] = ()) -> Table:
    """Tabulate the ranking score with its interval, and then `scores` or the task's main ones.

    The last rows are the reference lines, such as the exhaustive sweep.
    """
    score = comparison.ranking
    columns = [_score_column(score, with_interval=True)]
    if len(comparison.summaries) > 1:
        columns.append(_behind_the_best(comparison))
    users = [score.name for score in comparison.users_scores]
    main = [comparison.task.ranking(comparison.manifest.data), *users, *comparison.layout.headline]
    columns += _columns(comparison, scores or main)
    table = _table(comparison, columns)
    for legend in dict.fromkeys(line.legend for line in comparison.layout.reference_lines):
        cells = [_reference_cell(comparison, legend, column.key) for column in columns]
        if any(cells):
            table.rows.append([f"({legend})", *cells])
    best_rows = best_of(dict(enumerate(comparison.summaries)), score)
    notes = [comparison.blocks_note, *warning_notes(comparison.summaries)]
    return table._replace(notes=notes, bold={(row, 1) for row in best_rows})


def best_of(rows: Mapping[int, Summary], score: Score) -> list[int]:
    """List the rows to set in bold: those with the best mean, if there is more than one row."""
    keys = {row: summary.rank_key(score) for row, summary in rows.items() if summary.can_be_best}
    return [row for row, key in keys.items() if len(rows) > 1 and key == min(keys.values())]


def _reference_cell(comparison: Comparison, legend: str, score: str) -> str:
    """Write a reference line's value of a score. Only the ranking score gets its interval."""
    if not (stored := comparison.references(score).get(legend)):
        return ""
    value, style = comparison.summaries[0].estimate(stored), comparison.scores[score].format
    return interval(value, style) if score == comparison.metric else format(value.mean, style)


def details(comparison: Comparison) -> Table:
    """Tabulate the task's further scores, the ranking score by line of sight, and CPU time."""
    score, links = comparison.ranking, comparison.summaries[0].counts.sum(axis=1)

    def by_sight(words: str, in_sight: bool) -> _Column:
        def cell(summary: Summary) -> str:
            if not summary.has(score.name):
                return ""
            return interval(summary.estimate_by_sight(score.name, in_sight), score.format)

        return _Column("", f"{score.title}, {words} ({links[int(in_sight)]:,.0f} links)", cell)

    columns = _columns(comparison, comparison.layout.details)
    # A moving user passes in and out of sight.
    if not comparison.task.moving and links.all():
        columns += [by_sight("line of sight", True), by_sight("no line of sight", False)]
    cost = _Column("step_ns", "CPU per step (ns)", lambda summary: f"{summary.step_ns:,.0f}")
    return _table(comparison, [*columns, cost])


def warning_notes(summaries: Iterable[Summary]) -> list[str]:
    """Explain each warning that stands in brackets after one of these policies' names."""
    texts = {mark: text for summary in summaries for mark, text in summary.warnings.items()}
    return [f"({mark}): {text}" for mark, text in texts.items()]


def column_groups(widths: Sequence[float], first: int, room: float) -> list[list[int]]:
    """Split the columns from number `first` on into groups that are at most `room` wide."""
    groups: list[list[int]] = [[]]
    for column in range(first, len(widths)):
        if groups[-1] and sum(widths[member] for member in [*groups[-1], column]) > room:
            groups.append([])
        groups[-1].append(column)
    return groups


def notebook_html(table: Table, paragraphs: Iterable[str] = ()) -> str:
    """Write a table as HTML. Its class stops a notebook from reading $ as the start of TeX."""
    head = "".join(
        f'<th title="{escape(table.meanings.get(text, ""))}">{escape(text)}</th>'
        for text in table.headers
    )
    rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in table.rows)
    return (
        f'<div class="tex2jax_ignore"><p><b>{escape(table.title)}</b></p>'
        f"<table><thead><tr>{head}</tr></thead>"
        f"<tbody>{''.join(f'<tr>{row}</tr>' for row in rows)}</tbody></table>"
        f"{''.join(f'<p>{escape(text)}</p>' for text in (*table.notes, *paragraphs))}</div>"
    )


def interval(value: Estimate, style: str) -> str:
    """Write an estimate as "mean [low, high]", in a format such as ".2f"."""
    mean = format(value.mean, style)
    return mean if value.low is None else f"{mean} [{value.low:{style}}, {value.high:{style}}]"


def _score_column(score: Score, with_interval: bool) -> _Column:
    def cell(summary: Summary) -> str:
        if not summary.has(score.name):
            return ""
        value = summary.estimate(score.name)
        return interval(value, score.format) if with_interval else format(value.mean, score.format)

    return _Column(score.name, score.title, cell)


def _behind_the_best(comparison: Comparison) -> _Column:
    """Make the column of paired differences from the best policy. Percentages differ in points."""
    score = comparison.ranking

    def cell(summary: Summary) -> str:
        if summary is comparison.summaries[0] or not summary.has(score.name):
            return ""
        return interval(comparison.behind_the_best(summary), score.format).replace("%", "")

    unit = " (points)" if "%" in score.format else "".join(re.findall(r" \(.*\)$", score.title))
    return _Column("behind", f"Behind the best{unit}", cell)


def _columns(comparison: Comparison, names: Iterable[str]) -> list[_Column]:
    """Make a column for each of these scores and statistics that the comparison has."""
    users = comparison.users_scores
    columns = [_score_column(score, score in users) for score in comparison.scores.values()]
    if tail := comparison.scores.get(comparison.task.tail_score):
        header = f"{tail.title.removesuffix(' (dB)')}, 95% (dB)"
        columns.append(
            _Column("gap_p95_db", header, lambda summary: f"{summary.gap_quantile_db(0.95):.1f}")
        )
    if comparison.summaries[0].recovery_steps() is not None:
        header = "Recovery (steps)"
        columns.append(
            _Column("recovery_steps", header, lambda summary: f"{summary.recovery_steps():.1f}")
        )
    known = {column.key: column for column in columns if column.key != comparison.metric}
    return [known[name] for name in dict.fromkeys(names) if name in known]


def _table(comparison: Comparison, columns: list[_Column]) -> Table:
    rows = [
        [summary.name, *(column.cell(summary) for column in columns)]
        for summary in comparison.summaries
    ]
    meanings = {
        column.header: MEANINGS[column.key].replace("beam", comparison.layout.choice)
        for column in columns
        if column.key in MEANINGS
    }
    return Table(
        ["Policy", *(column.header for column in columns)], rows, meanings, comparison.title
    )
