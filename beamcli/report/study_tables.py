"""The tables of parameter studies: policies, or training sets, against a setting's values."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from beamcli.report.file_names import FileNames
from beamcli.report.request import Request
from beamcli.report.studies import ParameterStudy
from beamcli.results.naming import Names
from beamcli.results.summary import Summary
from beamcli.results.tables import Table, best_of, warning_notes
from beamcli.simulator.scores import Score

# A row's results, by the value of the varied setting.
Row = dict[Any, Summary]


def study_tables(
    studies: Sequence[ParameterStudy], request: Request, names: FileNames
) -> dict[str, Table]:
    """Make each study's tables, of the scores asked for or else of the ranking score, by name."""
    tables = {}
    for study in studies:
        first, asked = study.comparisons[0], dict.fromkeys(request.settings.score)
        scores = [first.scores[name] for name in asked if name in first.scores] or [first.ranking]
        table = tables[names.stem(study.held, f"against_{study.setting}")] = _table(study, scores)
        if study.setting == "scenario" and (trained := _by_training(study, scores, request.names)):
            name = names.stem(study.held, "generalisation")
            tables[name] = _generalisation_table(table, trained, study.values, scores)
    return tables


def _table(study: ParameterStudy, scores: Sequence[Score]) -> Table:
    """Tabulate policies against the setting's values, with the best of each column in bold."""
    rows, bold = [], set()
    for score in scores:
        if len(scores) > 1:
            rows.append([score.title])
        ranked = study.ranked(score)
        bold |= _best_cells(list(ranked.values()), study.values, score, len(rows))
        for name, row in ranked.items():
            rows.append([name, *_cells(row, study.values, score.name, score.format)])
        for legend, (metric, row) in study.references(score).items():
            rows.append([f"({legend})", *_cells(row, study.values, metric, score.format)])
    title = f"{' and '.join(score.title for score in scores)}, for {study.conditions}"
    summaries = [summary for row in study.series.values() for summary in row.values()]
    notes = ["The best mean of each column is in bold."] if bold else []
    notes += warning_notes(summaries)
    return Table(["Policy", *study.texts.values()], rows, {}, title, notes, bold, study.title)


def _by_training(
    study: ParameterStudy, scores: Sequence[Score], names: Names
) -> dict[str, dict[str, Row]]:
    """Return {policy: {training set: row}} for the policies that had two training sets or more."""
    trained: dict[str, dict[str, Row]] = defaultdict(lambda: defaultdict(dict))
    for row in study.ranked(scores[0]).values():
        for site, summary in row.items():
            policy = summary.manifest.policy
            if "prior" in policy.values:
                source = Path(policy.values["prior"]).stem if policy.values["prior"] else "none"
                source += summary.mark.removesuffix(summary.brackets)
                trained[names.of(policy, without="prior")][source][site] = summary
    return {name: dict(sorted(rows.items())) for name, rows in trained.items() if len(rows) > 1}


def _generalisation_table(
    plain: Table, trained: dict[str, dict[str, Row]], sites: list[str], scores: Sequence[Score]
) -> Table:
    """Recast the `plain` table of a study of data sets, with a row for each training set."""
    rows, bold = [], set()
    for score in scores:
        for name, by_source in trained.items():
            rows.append([f"{name}: {score.title}" if len(scores) > 1 else name])
            bold |= _best_cells(list(by_source.values()), sites, score, len(rows))
            for source, row in by_source.items():
                cells = zip(sites, _cells(row, sites, score.name, score.format), strict=True)
                marked = [cell + row[site].brackets if cell else "" for site, cell in cells]
                rows.append([source, *marked])
    warnings = plain.notes[1:] if plain.bold else plain.notes
    notes = ["Each policy's best training set for a test set is in bold.", *warnings]
    headers = ["Training set", *plain.headers[1:]]
    return Table(headers, rows, {}, f"Generalisation: {plain.title}", notes, bold, "Test set")


def _cells(row: Row, values: list[Any], metric: str, style: str) -> list[str]:
    means = {value: summary.mean(metric) for value, summary in row.items() if summary.has(metric)}
    return [format(means[value], style) if value in means else "" for value in values]


def _best_cells(
    rows: list[Row], values: list[Any], score: Score, first_row: int
) -> set[tuple[int, int]]:
    """Find the (row, column) of the best mean in each column of a table, with every tie."""
    best = set()
    for column, value in enumerate(values, 1):
        present = {
            number: row[value]
            for number, row in enumerate(rows, first_row)
            if value in row and row[value].has(score.name)
        }
        best |= {(number, column) for number in best_of(present, score)}
    return best
