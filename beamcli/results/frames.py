"""Stored runs as pandas tables: a row per link, per episode or per reading."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from beamcli.declarations import shown
from beamcli.errors import BeamcliError
from beamcli.results.comparison import comparable_groups, distinct_names
from beamcli.results.descriptions import setting_columns, settings_of
from beamcli.results.discovery import Folders, comparability_notes, find_runs
from beamcli.results.marks import version_marks
from beamcli.results.naming import Names
from beamcli.results.store import Columns, Run, concatenated

_logger = logging.getLogger(__name__)


def load_results(
    folder: Folders = "results", step: int | None = None, episodes: bool = False
) -> pd.DataFrame:
    """Load results as a table, with a row per run and link and a column per score and setting.

    folder: a folder of runs, one run, a list of either, or what `run` returned.
    step: give the scores at this checkpoint, and not at the horizon.
    episodes: give a row per repeat, with `best_beam_rank`, for the runs made with `trace=True`.

    Without `episodes`, scores are means over repeats. A policy's own settings begin with `algo_`.
    The column `marks` holds warnings such as "overlap". Runs that a report leaves out are left out.

    >>> links = beamcli.load_results("results")
    >>> links.groupby("algo").n_regret.mean()
    """
    if episodes and step is not None:
        raise BeamcliError("Episodes are scored at the horizon alone, so leave out `step`.")
    frames = []
    for run, label in _labelled_runs(folder, traced=episodes):
        links, scores = _episode_scores(run) if episodes else _link_scores(run, step)
        frames.append(_frame(run, label, links, scores))
    return pd.concat(frames, ignore_index=True).infer_objects()


def load_traces(folder: Folders = "results") -> pd.DataFrame:
    """Load a table with a row for each reading of each run that was made with `trace=True`.

    The columns are run, scenario, algo, bs, user, repeat, step (from 0), arm, reading_dbm,
    detected, gap_db and best_dbm, and then each setting in which the runs differ. On the predict
    task, `step` counts bursts, `slot` is the place in a burst, and `gap_db` is that of the beam
    `predicted_arm`. An `arm` is a beam's number, and -2 is a probe that the policy computed.

    >>> steps = beamcli.load_traces(beamcli.run(algo="ucb", limit=100, trace=True))
    >>> steps.groupby("step").gap_db.median()
    """
    labels = _labelled_runs(folder, traced=True)
    # Text is stored as categories, since each text is repeated in millions of rows.
    names = pd.DataFrame([_names(run, label) for run, label in labels]).astype("category")
    settings = pd.DataFrame(
        setting_columns(settings_of(run.manifest), run.manifest, ()) for run, _ in labels
    )
    settings = settings.loc[:, settings.nunique(dropna=False) > 1].drop(
        columns=["checkpoint", "trace"], errors="ignore"
    )
    texts = settings.select_dtypes(exclude=["number", "bool"]).columns
    settings[texts] = settings[texts].astype("category")
    stations = pd.Index([name for run, _ in labels for name in run.manifest.data.stations]).unique()
    frames = []
    for number, (run, _) in enumerate(labels):
        codes = stations.get_indexer(run.manifest.data.stations)
        for links, columns in run.traces("trace"):
            link = columns.pop("link")
            bs = pd.Categorical.from_codes(codes[links["station"]][link], stations)
            rows = np.full(len(link), number)
            parts = [
                names.take(rows).reset_index(drop=True),
                pd.DataFrame({"bs": bs, "user": links["user"][link], **columns}),
                settings.take(rows).reset_index(drop=True),
            ]
            frames.append(pd.concat(parts, axis=1))
    return pd.concat(frames, ignore_index=True)


def _labelled_runs(folder: Folders, traced: bool) -> list[tuple[Run, str]]:
    runs, notes = find_runs(folder)
    if traced:
        untraced = [run for run in runs if not run.is_traced()]
        if len(untraced) == len(runs):
            raise BeamcliError("None of these runs has traces. Repeat `beamcli run` with --trace.")
        notes += [f"{run.folder.name} has no traces, and is left out." for run in untraced]
        runs = [run for run in runs if run not in untraced]
    for note in (*notes, *comparability_notes(runs)):
        _logger.warning("%s", note)
    versions = version_marks(runs)
    return [
        pair
        for group in comparable_groups(runs)
        for pair in zip(group, distinct_names(group, Names(), versions), strict=True)
    ]


def _link_scores(run: Run, step: int | None) -> tuple[Columns, dict[str, Any]]:
    manifest = run.manifest
    step = manifest.horizon if step is None else step
    if step not in manifest.checkpoints:
        raise BeamcliError(
            f"{run.folder.name} did not keep step {step}. It has {shown(manifest.checkpoints)}."
        )
    slot = manifest.checkpoints.index(step)
    means = np.concatenate([chunk.outcome.means[:, slot].astype(float) for chunk in run.chunks()])
    scores = {name: means[:, manifest.metrics.index(name)] for name in manifest.table_columns}
    return run.links(), {"step": step, **scores}


def _episode_scores(run: Run) -> tuple[Columns, dict[str, Any]]:
    link_parts, score_parts = [], []
    for links, columns in run.traces("episodes"):
        link = columns.pop("link")
        link_parts.append({name: values[link] for name, values in links.items()})
        score_parts.append(columns)
    links, scores = concatenated(link_parts), concatenated(score_parts)
    floats = {
        name: score.astype(float) for name, score in scores.items() if score.dtype.kind == "f"
    }
    return links, {"step": run.manifest.horizon, **scores, **floats}


def _names(run: Run, label: str) -> dict[str, str]:
    return {"run": run.folder.name, "scenario": run.manifest.data.scenario, "algo": label}


def _frame(run: Run, label: str, links: Columns, scores: dict[str, Any]) -> pd.DataFrame:
    manifest = run.manifest
    places_m = links.get("position_m", np.full((len(links["user"]), 2), np.nan))
    columns: dict[str, Any] = {
        **_names(run, label),
        "bs": np.array(manifest.data.stations, object)[links["station"]],
        "user": links["user"],
        "x_m": places_m[:, 0],
        "y_m": places_m[:, 1],
        **{name: links[name] for name in ("line_of_sight", "pass_index") if name in links},
        **scores,
        "simulator": manifest.simulator_digest[:12],
        "marks": ", ".join(manifest.marks),
    }
    settings = setting_columns(settings_of(manifest), manifest, columns)
    return pd.DataFrame(
        columns | {name: np.nan if value is None else value for name, value in settings.items()}
    )
