"""summary.csv and the figures' numbers, in which an unknown value is an empty cell."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from beamcli.files import spreadsheet_text
from beamcli.results.comparison import Comparison
from beamcli.results.descriptions import score_columns, setting_columns
from beamcli.results.summary import Summary

# The manual promises these, in these places, so they come first even where they are empty.
_FIRST_COLUMNS = (
    *("run", "scenario", "task", "algo", "horizon", "noise_db", "step"),
    *("n_regret", "n_regret_low", "n_regret_high", "simple_regret", "miss_rate"),
)


def csv_text(blocks: Sequence[Mapping[str, Any]]) -> str:
    """Blocks of rows, one under another. A block's column is a list, or one value for all rows."""
    names = list(dict.fromkeys(name for block in blocks for name in block))
    # Importing pandas for this would take a quarter of a short report's time.
    writer = csv.writer(stream := io.StringIO(), lineterminator="\n")
    writer.writerow(map(spreadsheet_text, names))
    for block in blocks:
        rows = max((len(each) for each in block.values() if np.ndim(each)), default=1)
        columns = [
            map(_cell, each) if np.ndim(each) else [_cell(each)] * rows
            for each in (block.get(name, "") for name in names)
        ]
        writer.writerows(zip(*columns, strict=True))
    return stream.getvalue()


def _cell(value: Any) -> Any:
    """Users' text stays text in a spreadsheet."""
    if isinstance(value, float | np.floating):
        return f"{value:.6g}".replace("nan", "")
    return spreadsheet_text(value) if isinstance(value, str) else value


def summary_csv(comparisons: Iterable[Comparison]) -> str:
    """What a task does not measure is an empty cell."""
    rows = [
        (_results(comparison, summary, step), settings, summary.manifest)
        for comparison in comparisons
        for settings in [comparison.settings]
        for summary in comparison.summaries
        for step in summary.checkpoints
    ]
    names = dict.fromkeys(name for results, _, _ in rows for name in results)
    taken = names.keys() - {"task", "horizon", "noise_db"}
    cells = [
        names | results | setting_columns(settings, manifest, taken)
        for results, settings, manifest in rows
    ]
    return csv_text(cells)


def _results(comparison: Comparison, summary: Summary, step: int) -> dict[str, Any]:
    manifests, best = [run.manifest for run in summary.runs], comparison.summaries[0]
    row: dict[str, Any] = dict.fromkeys(_FIRST_COLUMNS) | {
        "run": " + ".join(run.folder.name for run in summary.runs),
        "scenario": " + ".join(manifest.data.scenario for manifest in manifests),
        "algo": summary.label,
        "label": summary.name,
        "step": step,
        "links": sum(manifest.links for manifest in manifests),
        "gap_p95_db": summary.gap_quantile_db(0.95, step),
        "recovery_steps": summary.recovery_steps(step),
        "simulator": summary.manifest.simulator_digest[:12],
        "ranked_by": comparison.metric,
    }
    paired = comparison.behind_the_best(summary, step) if step in best.checkpoints else [None] * 3
    row |= zip(("behind", "behind_low", "behind_high"), paired, strict=True)
    references = [
        name for score in comparison.scores for name in comparison.references(score).values()
    ]
    for name in (*score_columns(summary.manifest), *references):
        row[name], row[f"{name}_low"], row[f"{name}_high"] = summary.estimate(name, step)
    return row
