"""summary.csv: every score of every policy, at every checkpoint."""

from collections.abc import Iterable
from typing import Any

from beamcli.report.text import csv_text
from beamcli.results.comparison import Comparison
from beamcli.results.descriptions import setting_columns
from beamcli.results.summary import Summary

# The manual promises these columns in this order, so they come first even where they are empty.
_FIRST_COLUMNS = (
    *("run", "scenario", "task", "algo", "horizon", "noise_db", "step"),
    *("n_regret", "n_regret_low", "n_regret_high", "simple_regret", "miss_rate"),
)


def summary_csv(comparisons: Iterable[Comparison]) -> str:
    """Write a row for each policy and checkpoint, with every score, interval and setting."""
    blocks = [
        (_results(comparison, summary), comparison.settings, summary.manifest)
        for comparison in comparisons
        for summary in comparison.summaries
    ]
    names = dict.fromkeys(name for results, _, _ in blocks for name in results)
    taken = names.keys() - {"task", "horizon", "noise_db"}
    return csv_text(
        [
            names | results | setting_columns(settings, manifest, taken)
            for results, settings, manifest in blocks
        ]
    )


def _results(comparison: Comparison, summary: Summary) -> dict[str, Any]:
    """Give each column of one policy's rows, as a list over its checkpoints or as one value."""
    manifests, steps = [run.manifest for run in summary.runs], summary.checkpoints
    columns: dict[str, Any] = dict.fromkeys(_FIRST_COLUMNS) | {
        "run": summary.run_names,
        "scenario": " + ".join(manifest.data.scenario for manifest in manifests),
        "algo": summary.label,
        "label": summary.name,
        "step": steps,
        "links": sum(manifest.links for manifest in manifests),
        "gap_p95_db": [summary.gap_quantile_db(0.95, step) for step in steps],
        "recovery_steps": [summary.recovery_steps(step) for step in steps],
        "simulator": summary.manifest.simulator_digest[:12],
        "ranked_by": comparison.metric,
    }
    paired_steps = comparison.summaries[0].checkpoints if summary.has(comparison.metric) else ()
    paired = [
        comparison.behind_the_best(summary, step) if step in paired_steps else [None] * 3
        for step in steps
    ]
    columns |= zip(("behind", "behind_low", "behind_high"), zip(*paired, strict=True), strict=True)
    tabled = summary.manifest.table_columns
    references = [line for name in tabled for line in comparison.references(name).values()]
    for name in (name for name in (*tabled, *references) if name in summary.metrics):
        columns[name], columns[f"{name}_low"], columns[f"{name}_high"] = summary.over_steps(name)
    return columns
