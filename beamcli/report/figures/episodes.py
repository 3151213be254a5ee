"""One replayed episode, with a row of panels per policy. A task names the kind of its rows."""

from collections.abc import Callable, Mapping

import numpy as np

from beamcli.experiments.replay import Replay
from beamcli.radio.codebook import Codebook
from beamcli.report.drawing.lettering import lettered
from beamcli.report.drawing.looks import Looks
from beamcli.report.drawing.panels import Panel
from beamcli.report.drawing.picture import Picture, Quantity
from beamcli.report.drawing.style import MUTED, PAGE_INCHES, text_inches
from beamcli.report.figures.episode_row import BEAM, ON_IMAGE, STATION_BEAM, Row
from beamcli.report.figures.probes import draw_probes
from beamcli.results.comparison import Comparison

_SHOWN_DEPTH_DB = 45

_STEP = Quantity("step", "Step (readings)")
_USER_BEAM = Quantity("user_beam", "User's beam")
_POWER = Quantity("power_dbm", "Power (dBm)")
_REWARD = Quantity("reward_dbm", "Expected reward (dBm)")
_TRUTHS = ("True reward", "Best beam", "Best pair")


def episode_picture(
    name: str,
    comparison: Comparison,
    codebook: Codebook | None,
    replays: Mapping[str, Replay],
    looks: Looks,
) -> Picture:
    draw, widths, pair_widths = _KINDS[comparison.task.layout.episode_figure]
    pairs = comparison.manifest.data.user_beams > 1 and not comparison.task.among_stations
    widths = pair_widths if pairs else widths
    size_inches = PAGE_INCHES, text_inches(7) + (1.15 + text_inches(2)) * len(replays)
    shape = len(replays), len(widths)
    picture = Picture(name, "", size_inches, shape, sharex="col", width_ratios=widths)
    rows = []
    for axes, (policy, replay) in zip(picture.axes, replays.items(), strict=True):
        axes[0].set_title(lettered(policy, 45), loc="left", fontweight="bold")
        rows.append(
            [Panel(picture, each, policy, looks[policy]["color"], _TRUTHS) for each in axes]
        )
        draw(Row(comparison, codebook, replay, rows[-1]))
    for column in zip(*rows, strict=True):
        Panel.finish_column(column)
    keys = {
        text: handle
        for axes in picture.axes[::-1].ravel()
        for handle, text in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    picture.add_legend(list(keys.values()), list(keys))
    return picture


def _beams(row: Row) -> None:
    """The readings over the true reward of every arm, and the gap at each step."""
    (panel, *_), replay = row.panels, row.replay
    true_dbm, readings_dbm = replay.rewards_dbm[0], replay.trace.readings_dbm
    if row.user_beams > 1:
        _pairs(row)
    else:
        beams = np.arange(len(true_dbm))
        panel.plot("True reward", {BEAM: beams, _POWER: true_dbm}, color=MUTED, linewidth=0.8)
        if replay.fitted_dbm is not None:
            panel.plot("Fitted", {BEAM: beams, _POWER: replay.fitted_dbm}, linestyle="--")
        readings = {BEAM: row.arms, _POWER: readings_dbm}
        panel.plot("Readings", readings, linestyle="", marker="x", markersize=2.5, rasterized=True)
        best = {BEAM: [true_dbm.argmax()], _POWER: [true_dbm.max()]}
        panel.plot("Best beam", best, marker="*", markersize=7, **ON_IMAGE)
        bottom_dbm = max(true_dbm.min(), true_dbm.max() - _SHOWN_DEPTH_DB) - 10
        panel.axes.set_ylim(bottom_dbm, max(true_dbm.max() + 12, readings_dbm.max() + 1))
    _gaps(row)


def _pairs(row: Row) -> None:
    """The pairs that were read, over the true rewards; and beside them the policy's model."""
    truth, model, _ = row.panels
    true_dbm, fitted_dbm = row.replay.rewards_dbm[0], row.replay.fitted_dbm
    ends = STATION_BEAM, _USER_BEAM
    limits_dbm = true_dbm.max() - _SHOWN_DEPTH_DB, true_dbm.max()
    truth.image("True reward", row.by_ends(true_dbm), *ends, _REWARD, limits_dbm)
    read = dict(zip(ends, np.divmod(np.unique(row.arms), row.user_beams), strict=True))
    truth.plot("Read", read, marker="o", markersize=2.2, markeredgewidth=0.4, **ON_IMAGE)
    if fitted_dbm is None:
        model.say("No model")
    else:
        fitted = Quantity("fitted_dbm", "Fitted reward (dBm)")
        model.image("Fitted", row.by_ends(fitted_dbm), *ends, fitted, limits_dbm)
    best = dict(zip(ends, np.divmod([true_dbm.argmax()], row.user_beams), strict=True))
    for panel in (truth, model) if fitted_dbm is not None else (truth,):
        panel.plot("Best pair", best, marker="*", markersize=7, **ON_IMAGE)


def _history(row: Row) -> None:
    """The chosen arm over a picture of arms against time. What is unavailable is blank.

    On pairs each end has a picture, which shows the best reward over the other end's beams.
    """
    rewards_dbm, played = row.by_ends(row.replay.rewards_dbm), row.arms >= 0
    top_dbm = np.nanmax(rewards_dbm, initial=-300)
    limits_dbm = (
        max(np.nanmin(rewards_dbm, initial=top_dbm - 1), top_dbm - _SHOWN_DEPTH_DB),
        top_dbm,
    )
    stations = row.arm_noun == "station"
    ends = [Quantity("station", "Station") if stations else BEAM]
    ends = [STATION_BEAM, _USER_BEAM] if row.user_beams > 1 else ends
    chosen = np.divmod(row.arms[played], row.user_beams)
    for panel, end, other_end, arms in zip(row.panels, ends, (2, 1), chosen, strict=False):
        best_dbm = np.fmax.reduce(rewards_dbm, axis=other_end)
        panel.image("True reward", best_dbm, _STEP, end, _REWARD, limits_dbm, (1, len(row.steps)))
        dots = {"marker": "o", "markersize": 3 if stations else 1.8, "markeredgewidth": 0.25}
        places = {_STEP: row.steps[played], end: arms}
        panel.plot("Chosen", places, rasterized=True, **dots, **ON_IMAGE)
    if stations:
        names = [lettered(name, 16) for name in row.data.stations]
        row.panels[0].axes.set_yticks(range(len(names)), names)
    _gaps(row)


def _gaps(row: Row) -> None:
    panel, gaps_db = row.panels[-1], row.replay.trace.gaps_db
    gap, top_right = Quantity("gap_db", "Gap (dB)"), panel.axes.figure.axes[len(row.panels) - 1]
    if panel.axes is not top_right:
        panel.axes.sharey(top_right)
    dots = {"linestyle": "", "marker": ".", "markersize": 1.5, "rasterized": True}
    panel.plot("Gap", {_STEP: row.steps, gap: gaps_db}, **dots)
    running = {_STEP: row.steps, gap: np.cumsum(gaps_db) / row.steps}
    panel.plot("Mean gap so far", running, color="black", linewidth=0.8)
    panel.axes.set_title(f"Regret {gaps_db.sum():,.0f} dB", loc="right")


# Each kind's drawing, and the widths of its panels on beams and on pairs.
_KINDS: dict[str, tuple[Callable[[Row], None], list[int], list[int]]] = {
    "beams": (_beams, [5, 3], [4, 4, 3]),
    "history": (_history, [5, 3], [4, 4, 3]),
    "probes": (draw_probes, [3, 1, 3], [3, 1, 3]),
}
