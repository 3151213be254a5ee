"""summary.csv and the figures' numbers, in which an unknown value is an empty cell."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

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
    frames = [
        pd.DataFrame(block if any(map(np.ndim, block.values())) else [block]) for block in blocks
    ]
    return _csv_of(
        pd.concat([frame.dropna(axis=1, how="all") for frame in frames]).reindex(
            columns=list(dict.fromkeys(name for block in blocks for name in block))
        )
    )


def _csv_of(table: pd.DataFrame) -> str:
    """Users' text stays text in a spreadsheet."""
    for name in table.select_dtypes(exclude=["number", "bool"]):
        texts = [cell for cell in table[name].unique() if isinstance(cell, str)]
        if formulas := {text: safe for text in texts if (safe := spreadsheet_text(text)) != text}:
            table[name] = table[name].replace(formulas)
    table = table.rename(columns=spreadsheet_text)
    return table.to_csv(index=False, float_format="%.6g", lineterminator="\n")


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
    # Whole numbers stay whole, even in a column with empty cells.
    return _csv_of(pd.DataFrame(cells, dtype=object).convert_dtypes())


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
    task = comparison.task
    bounded = {
        "n_regret",
        "mean_gap_db",
        comparison.metric,
        *task.layout.headline,
        *task.layout.plotted,
    }
    reference_lines = [
        each.score for each in task.layout.reference_lines if summary.has(each.score)
    ]
    for name in (*score_columns(summary.manifest), *reference_lines):
        row[name] = summary.mean(name, step)
        if name in bounded:
            _, row[f"{name}_low"], row[f"{name}_high"] = summary.estimate(name, step)
    return row
