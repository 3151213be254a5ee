"""summary.csv: a row per run and checkpoint, and a column per score and setting."""

from collections.abc import Iterable
from typing import Any

from beamcli.report.sheets import csv_text
from beamcli.results.comparison import Comparison
from beamcli.results.descriptions import score_columns, setting_columns
from beamcli.results.summary import Summary

# Programs may count on the places of these, so they come first even where they are empty.
_FIRST_COLUMNS = (
    *("run", "scenario", "task", "algo", "horizon", "noise_db", "step"),
    *("n_regret", "n_regret_low", "n_regret_high", "simple_regret", "miss_rate", "links"),
    *("gap_p95_db", "mean_gap_db_low", "mean_gap_db_high", "mean_gap_db", "regret_db"),
    *("final_gap_db", "recommended_gap_db", "recommended_miss_rate", "steps_to_3db"),
    *("outage_share", "switches", "ping_pongs", "fixed_gap_db", "recovery_steps"),
)


def summary_csv(comparisons: Iterable[Comparison]) -> str:
    """What a task does not measure is an empty cell."""
    rows = [
        (_results(comparison, summary, step), settings, summary.manifest.policy)
        for comparison in comparisons
        for settings in [comparison.settings]
        for summary in comparison.summaries
        for step in summary.checkpoints
    ]
    names = dict.fromkeys(name for results, _, _ in rows for name in results)
    taken = names.keys() - {"task", "horizon", "noise_db"}
    return csv_text(
        [
            names | results | setting_columns(settings, policy, taken)
            for results, settings, policy in rows
        ]
    )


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
