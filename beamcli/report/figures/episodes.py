"""One replayed episode, with a row of panels per policy. A task names the kind of its rows."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from beamcli.experiments.replay import Replay
from beamcli.radio.codebook import Codebook
from beamcli.report.drawing.figure import DataFigure, Panel, Quantity, Span
from beamcli.report.drawing.style import MUTED, PAGE_INCHES, Styles, escape_label, text_inches
from beamcli.report.figures.scores import step_axis
from beamcli.results.comparison import Comparison

_BEAM = Quantity("beam", "Beam (index)")
_STATION_BEAM = Quantity("station_beam", "Station's beam")

# White with a black edge is seen on every colour of an image, and in greyscale.
_ON_IMAGE = {"linestyle": "", "color": "white", "markeredgecolor": "black"}

_SHOWN_DEPTH_DB = 45

_USER_BEAM = Quantity("user_beam", "User's beam")
_POWER = Quantity("power_dbm", "Power (dBm)")
_REWARD = Quantity("reward_dbm", "Expected reward (dBm)")
_TRUTHS = ("True reward", "Best beam", "Best pair")

_PROBE = Quantity("probe", "Probe")
_SHAPE_DEPTH_DB = 25
_LEAST_CHANCE = 1e-4


class Codebooks(NamedTuple):
    """The station's data beams and its measured probing beams, as far as the cache knows them."""

    data: Codebook | None
    probing: Codebook | None


class EpisodeRow:
    """A policy's episode, and the panels that it is drawn in.

    `arms` has the arm that is scored at each step, and `read_arms` that of each reading.
    """

    def __init__(
        self, comparison: Comparison, codebooks: Codebooks, replay: Replay, panels: list[Panel]
    ) -> None:
        self.codebooks, self.replay, self.panels = codebooks, replay, panels
        self.task, self.data = comparison.task, comparison.manifest.data
        self.ahead = comparison.manifest.settings.ahead if self.task.predicting else 0
        self.user_beams = 1 if self.task.among_stations else self.data.user_beams
        self.step, self.steps = step_axis(comparison), np.arange(1, replay.steps + 1)
        self.arms, self.read_arms = replay.trace.arms, replay.trace.read_arms

    def by_ends(self, values: np.ndarray) -> np.ndarray:
        """(..., arms) as (..., station's beams, user's beams)."""
        return values.reshape(*values.shape[:-1], -1, self.user_beams)


def episode_figure(
    name: str,
    comparison: Comparison,
    codebooks: Codebooks,
    replays: Mapping[str, Replay],
    styles: Styles,
) -> DataFigure:
    draw, widths, pair_widths = _KINDS[comparison.layout.episode_figure]
    pairs = comparison.manifest.data.user_beams > 1 and not comparison.task.among_stations
    widths = pair_widths if pairs else widths
    size_inches = PAGE_INCHES, text_inches(7) + (1.15 + text_inches(2)) * len(replays)
    shape = len(replays), len(widths)
    drawing = DataFigure(name, "", size_inches, shape, sharex="col", width_ratios=widths)
    rows = []
    for axes, (policy, replay) in zip(drawing.axes, replays.items(), strict=True):
        axes[0].set_title(escape_label(policy, 45), loc="left", fontweight="bold")
        rows.append(
            [Panel(drawing, each, policy, styles[policy]["color"], _TRUTHS) for each in axes]
        )
        draw(EpisodeRow(comparison, codebooks, replay, rows[-1]))
    for column in zip(*rows, strict=True):
        Panel.finish_column(column)
    keys = {
        text: handle
        for axes in drawing.axes[::-1].ravel()
        for handle, text in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    drawing.add_legend(list(keys.values()), list(keys))
    return drawing


def _beams(row: EpisodeRow) -> None:
    """The readings over the true reward of every arm, and the gap at each step."""
    (panel, *_), replay = row.panels, row.replay
    true_dbm, readings_dbm = replay.rewards_dbm[0], replay.trace.readings_dbm
    if row.user_beams > 1:
        _pairs(row)
    else:
        beams = np.arange(len(true_dbm))
        panel.plot("True reward", {_BEAM: beams, _POWER: true_dbm}, color=MUTED, linewidth=0.8)
        if replay.fitted_dbm is not None:
            panel.plot("Fitted", {_BEAM: beams, _POWER: replay.fitted_dbm}, linestyle="--")
        readings = {_BEAM: row.arms, _POWER: readings_dbm}
        panel.plot("Readings", readings, linestyle="", marker="x", markersize=2.5, rasterized=True)
        best = {_BEAM: [true_dbm.argmax()], _POWER: [true_dbm.max()]}
        panel.plot("Best beam", best, marker="*", markersize=7, **_ON_IMAGE)
        bottom_dbm = max(true_dbm.min(), true_dbm.max() - _SHOWN_DEPTH_DB) - 10
        panel.axes.set_ylim(bottom_dbm, max(true_dbm.max() + 12, readings_dbm.max() + 1))
    _gaps(row)


def _pairs(row: EpisodeRow) -> None:
    """The pairs that were read, over the true rewards; and beside them the policy's model."""
    truth, model, _ = row.panels
    true_dbm, fitted_dbm = row.replay.rewards_dbm[0], row.replay.fitted_dbm
    ends = _STATION_BEAM, _USER_BEAM
    limits_dbm = true_dbm.max() - _SHOWN_DEPTH_DB, true_dbm.max()
    truth.image("True reward", row.by_ends(true_dbm), *ends, _REWARD, limits_dbm)
    read = dict(zip(ends, np.divmod(np.unique(row.arms), row.user_beams), strict=True))
    truth.plot("Read", read, marker="o", markersize=2.2, markeredgewidth=0.4, **_ON_IMAGE)
    if fitted_dbm is None:
        model.say("No model")
    else:
        fitted = Quantity("fitted_dbm", "Fitted reward (dBm)")
        model.image("Fitted", row.by_ends(fitted_dbm), *ends, fitted, limits_dbm)
    best = dict(zip(ends, np.divmod([true_dbm.argmax()], row.user_beams), strict=True))
    for panel in (truth, model) if fitted_dbm is not None else (truth,):
        panel.plot("Best pair", best, marker="*", markersize=7, **_ON_IMAGE)


def _history(row: EpisodeRow) -> None:
    """The chosen arm over an image of arms against time. What is unavailable is blank.

    On pairs each end has an image, which shows the best reward over the other end's beams.
    A prediction is drawn at the time that it is for.
    """
    rewards_dbm, played = row.by_ends(row.replay.rewards_dbm), row.arms >= 0
    top_dbm = np.nanmax(rewards_dbm, initial=-300)
    limits_dbm = (
        max(np.nanmin(rewards_dbm, initial=top_dbm - 1), top_dbm - _SHOWN_DEPTH_DB),
        top_dbm,
    )
    stations = row.task.among_stations
    ends = [Quantity("station", "Station") if stations else _BEAM]
    ends = [_STATION_BEAM, _USER_BEAM] if row.user_beams > 1 else ends
    chosen, read = (np.divmod(each, row.user_beams) for each in (row.arms[played], row.read_arms))
    for place, (panel, end) in enumerate(zip(row.panels, ends, strict=False)):
        best_dbm = np.fmax.reduce(rewards_dbm, axis=2 - place)
        panel.image(
            "True reward", best_dbm, row.step, end, _REWARD, limits_dbm, (1, len(row.steps))
        )
        dots = {"marker": "o", "markersize": 3 if stations else 1.8, "markeredgewidth": 0.25}
        places = {row.step: row.steps[played] + row.ahead, end: chosen[place]}
        if not row.task.predicting:
            panel.plot("Chosen", places, rasterized=True, **dots, **_ON_IMAGE)
            continue
        bursts = np.repeat(row.steps, len(row.read_arms) // len(row.steps))
        panel.plot(
            "Read", {row.step: bursts, end: read[place]}, rasterized=True, **dots, **_ON_IMAGE
        )
        panel.plot("Predicted for that burst", places, color="red", linewidth=0.8)
    if stations:
        names = [escape_label(name, 16) for name in row.data.stations]
        row.panels[0].axes.set_yticks(range(len(names)), names)
    _gaps(row)


def _gaps(row: EpisodeRow) -> None:
    panel, gaps_db = row.panels[-1], row.replay.trace.gaps_db
    gap, top_right = Quantity("gap_db", "Gap (dB)"), panel.axes.figure.axes[len(row.panels) - 1]
    if panel.axes is not top_right:
        panel.axes.sharey(top_right)
    dots = {"linestyle": "", "marker": ".", "markersize": 1.5, "rasterized": True}
    panel.plot("Gap", {row.step: row.steps, gap: gaps_db}, **dots)
    running = {row.step: row.steps, gap: np.cumsum(gaps_db) / row.steps}
    panel.plot("Mean gap so far", running, color="black", linewidth=0.8)
    total = f"Mean {gaps_db.mean():.2f}" if row.task.predicting else f"Regret {gaps_db.sum():,.0f}"
    panel.axes.set_title(f"{total} dB", loc="right")


def _probes(row: EpisodeRow) -> None:
    """Down the page go the probes: each one's shape, its reading, and what is believed after it.

    On pairs the images are over the station's beams.
    """
    (shapes, readings, beliefs), replay = row.panels, row.replay
    beam = _STATION_BEAM if row.user_beams > 1 else _BEAM
    gain = Quantity("gain_db", "Probe's gain, under the highest (dB)")
    gains = _probe_gains(row)
    gains_db = 10 * np.log10(np.maximum(gains / np.fmax.reduce(gains, None, initial=1e-300), 1e-10))
    limits_db, every_probe = (-_SHAPE_DEPTH_DB, 0), (1, len(gains))
    shapes.image("Shape", gains_db.T, beam, _PROBE, gain, limits_db, y_span=every_probe)
    reading = Quantity("reading_dbm", "Reading (dBm)")
    heard = {reading: replay.trace.readings_dbm, _PROBE: row.steps}
    readings.plot("Reading", heard, linestyle="", marker="x")
    readings.axes.set_title(f"Chosen beam's gap: {replay.recommended_gap_db:.1f} dB")
    if replay.beliefs is None:
        beliefs.say("No model")
    else:
        values, shade, limits = _shaded_beliefs(row.by_ends(replay.beliefs), replay)
        beliefs.image("Belief", values.T, beam, _PROBE, shade, limits, y_span=(1, len(values)))
        beliefs.axes.set_title("Posterior" if replay.beliefs_are_chances else "Score", loc="right")

    true_dbm, foot = row.by_ends(replay.rewards_dbm[0]).max(axis=-1), 1.06 * len(gains) + 0.8
    for panel in (shapes, beliefs):
        best = {beam: [true_dbm.argmax()], _PROBE: [foot]}
        panel.plot("Best beam", best, marker="*", markersize=7, clip_on=False, **_ON_IMAGE)
        panel.axes.set_xlim(-0.5, len(true_dbm) - 0.5)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=True).tick_values(1, len(gains))
    for panel in row.panels:
        panel.axes.set_yticks([tick for tick in ticks if 1 <= tick <= len(gains)])
        panel.axes.set_ylim(2 * foot - len(gains) - 0.5, 0.5)


def _probe_gains(row: EpisodeRow) -> np.ndarray:
    """(probes, station's beams): each probe's gain in the direction of each beam.

    Where shapes are unknown, a data beam marks only itself, and a probing beam is NaN.
    """
    (codebook, probing), arms = row.codebooks, row.data.beams
    beams = arms // row.user_beams
    gains = [np.eye(beams), np.full((row.data.probing_beams, beams), np.nan)]
    if codebook is not None:
        gains[0] = codebook.gains(codebook.directions).T
        if probing is not None:
            gains[1] = probing.gains(codebook.directions).T
        if row.replay.probing_beams is not None:
            own = Codebook(codebook.array, row.replay.probing_beams)
            gains.append(own.gains(codebook.directions).T)
    read = row.read_arms
    return np.vstack(gains)[np.where(read < arms, read // row.user_beams, read - arms + beams)]


def _shaded_beliefs(beliefs: np.ndarray, replay: Replay) -> tuple[np.ndarray, Quantity, Span]:
    """Chances are shaded on a log scale. Scores have no unit, so each probe's span the shades."""
    if replay.beliefs_are_chances:
        chance = Quantity("log10_chance", "Posterior (log10 of each beam's chance)")
        return np.log10(beliefs.sum(axis=-1).clip(1e-30)), chance, (np.log10(_LEAST_CHANCE), 0)
    scores = np.ma.masked_invalid(beliefs).max(axis=-1)
    scores -= scores.min(axis=1, keepdims=True)
    shares = scores / np.maximum(scores.max(axis=1, keepdims=True), 1e-30)
    return shares.filled(np.nan), Quantity("relative_score", "Score, from least to most"), (0, 1)


# Each kind's drawing, and the widths of its panels on beams and on pairs.
_KINDS: dict[str, tuple[Callable[[EpisodeRow], None], list[int], list[int]]] = {
    "beams": (_beams, [5, 3], [4, 4, 3]),
    "history": (_history, [5, 3], [4, 4, 3]),
    "predictions": (_history, [5, 3], [4, 4, 3]),
    "probes": (_probes, [3, 1, 3], [3, 1, 3]),
}
