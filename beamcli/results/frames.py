"""Stored runs as one pandas table."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from beamcli.declarations import shown
from beamcli.errors import BeamcliError
from beamcli.results.descriptions import score_columns, setting_columns, settings_of
from beamcli.results.discovery import Folders, find_runs, simulator_notes
from beamcli.results.grouping import comparable_groups, distinct_names
from beamcli.results.naming import Names
from beamcli.results.store import Run
from beamcli.results.summary import link_columns

_logger = logging.getLogger(__name__)


def load_results(folder: Folders = "results", step: int | None = None) -> pd.DataFrame:
    """A row per run and link, and a column per setting and score.

    Scores are means over repeats, at the horizon or at the checkpoint `step`. A policy's own
    settings begin with `algo_`. Unfinished and superseded runs are left out, with a warning.
    """
    runs, notes = find_runs(folder)
    for note in (*notes, *simulator_notes(runs)):
        _logger.warning("%s", note)
    frames = [
        _frame(run, label, step or run.manifest.horizon)
        for group in comparable_groups(runs)
        for run, label in zip(group, distinct_names(group, Names()), strict=True)
    ]
    return pd.concat(frames, ignore_index=True).infer_objects()


def _frame(run: Run, label: str, step: int) -> pd.DataFrame:
    manifest, links = run.manifest, link_columns(run)
    if step not in manifest.checkpoints:
        raise BeamcliError(
            f"{run.folder.name} did not keep step {step}. It has {shown(manifest.checkpoints)}."
        )
    slot = manifest.checkpoints.index(step)
    scores = np.concatenate([outcome.means[:, slot].astype(float) for _, outcome in run.chunks()])
    places_m = links.get("position_m", np.full((len(scores), 2), np.nan))
    columns: dict[str, Any] = {
        "run": run.folder.name,
        "scenario": manifest.data.scenario,
        "algo": label,
        "bs": np.array(manifest.data.stations, object)[links["station"]],
        "user": links["user"],
        "x_m": places_m[:, 0],
        "y_m": places_m[:, 1],
        **{name: links[name] for name in ("line_of_sight", "pass_index") if name in links},
        "step": step,
        **{name: scores[:, manifest.metrics.index(name)] for name in score_columns(manifest)},
        "simulator": manifest.simulator_digest[:12],
    }
    settings = setting_columns(settings_of(manifest), manifest.policy, columns)
    return pd.DataFrame(
        columns | {name: np.nan if value is None else value for name, value in settings.items()}
    )
