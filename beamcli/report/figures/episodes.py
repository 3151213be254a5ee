"""The figure of one replayed episode, with a row of panels for each policy."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from beamcli.experiments.replay import Replay
from beamcli.radio.codebook import Codebook
from beamcli.report.drawing.colours import Styles
from beamcli.report.drawing.figure import DataFigure, Quantity
from beamcli.report.drawing.panels import Panel, Span
from beamcli.report.drawing.style import MUTED, escape_label, page_inches, text_inches
from beamcli.report.figures.scores import step_axis
from beamcli.results.comparison import Comparison
from beamcli.simulator.tasks.predict import FIRST_SCORED_BURST

_BEAM = Quantity("beam", "Beam (index)")
_STATION_BEAM = Quantity("station_beam", "Station's beam")
_ENDS = _STATION_BEAM, Quantity("user_beam", "User's beam")

# White with a black edge is seen on every colour of an image, and in greyscale.
_ON_IMAGE: dict[str, Any] = {"linestyle": "", "color": "white", "markeredgecolor": "black"}
_STAR = _ON_IMAGE | {"marker": "*", "markersize": 7}
_DOTS = _ON_IMAGE | {"marker": "o", "markersize": 1.8, "markeredgewidth": 0.25, "rasterized": True}

_SHOWN_DEPTH_DB = 45

_POWER = Quantity("power_dbm", "RSRP (dBm)")
_TRUE_RSRP = Quantity("reward_dbm", "True RSRP (dBm)")
_TRUTHS = ("True RSRP", "Best beam", "Best pair")

_PROBE = Quantity("probe", "Probe")
_SHAPE_DEPTH_DB = 25
_LEAST_CHANCE = 1e-4


class Codebooks(NamedTuple):
    """The station's data beams and its measured probing beams, as far as the cache knows them."""

    data: Codebook | None
    probing: Codebook | None


class EpisodeRow:
    """A policy's episode, and the panels that it is drawn in.

    `arms` has the beam that is scored at each step, and `read_arms` the beam of each reading.
    """

    def __init__(
        self, comparison: Comparison, codebooks: Codebooks, replay: Replay, panels: list[Panel]
    ) -> None:
        self.codebooks, self.replay, self.panels = codebooks, replay, panels
        self.task, self.data = comparison.task, comparison.manifest.data
        self.settings = comparison.manifest.settings
        self.user_beams = 1 if self.task.among_stations else self.data.user_beams
        self.step, self.steps = step_axis(comparison), np.arange(1, replay.steps + 1)
        self.arms, self.read_arms = replay.trace.arms, replay.trace.read_arms

    def by_ends(self, values: np.ndarray) -> np.ndarray:
        """Reshape (..., pairs of beams) into (..., station's beams, user's beams)."""
        return values.reshape(*values.shape[:-1], -1, self.user_beams)


def episode_figure(
    comparison: Comparison,
    codebooks: Codebooks,
    replays: Mapping[str, Replay],
    styles: Styles,
) -> DataFigure:
    draw, widths, pair_widths = _KINDS[comparison.layout.episode_figure]
    pairs = comparison.manifest.data.user_beams > 1 and not comparison.task.among_stations
    widths = pair_widths if pairs else widths
    size_inches = page_inches(), text_inches(7) + (1.15 + text_inches(2)) * len(replays)
    shape = len(replays), len(widths)
    drawing = DataFigure(size_inches, shape, sharex="col", width_ratios=widths)
    rows = []
    for axes, (policy, replay) in zip(drawing.axes, replays.items(), strict=True):
        axes[0].set_title(escape_label(policy, 45), loc="left", fontweight="bold")
        rows.append([Panel(drawing, one, policy, styles[policy]["color"], _TRUTHS) for one in axes])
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
    """Draw the readings over the true RSRP of every beam, and the gap at each step."""
    (panel, *_), replay = row.panels, row.replay
    true_dbm, readings_dbm = replay.rewards_dbm[0], replay.trace.readings_dbm
    if row.user_beams > 1:
        _pairs(row)
    else:
        beams = np.arange(len(true_dbm))
        panel.plot("True RSRP", {_BEAM: beams, _POWER: true_dbm}, color=MUTED, linewidth=0.8)
        if replay.fitted_dbm is not None:
            panel.plot("Fitted", {_BEAM: beams, _POWER: replay.fitted_dbm}, linestyle="--")
        readings = {_BEAM: row.arms, _POWER: readings_dbm}
        panel.plot("Readings", readings, linestyle="", marker="x", markersize=2.5, rasterized=True)
        best = {_BEAM: [true_dbm.argmax()], _POWER: [true_dbm.max()]}
        panel.plot("Best beam", best, **_STAR)
        bottom_dbm = max(true_dbm.min(), true_dbm.max() - _SHOWN_DEPTH_DB) - 10
        panel.axes.set_ylim(bottom_dbm, max(true_dbm.max() + 12, readings_dbm.max() + 1))
    _gaps(row)


def _pairs(row: EpisodeRow) -> None:
    """Draw the pairs that were read over their true RSRP, and the policy's model beside them."""
    truth, model, _ = row.panels
    true_dbm, fitted_dbm = row.replay.rewards_dbm[0], row.replay.fitted_dbm
    limits_dbm = true_dbm.max() - _SHOWN_DEPTH_DB, true_dbm.max()
    truth.image("True RSRP", row.by_ends(true_dbm), *_ENDS, _TRUE_RSRP, limits_dbm)
    read = dict(zip(_ENDS, np.divmod(np.unique(row.arms), row.user_beams), strict=True))
    truth.plot("Read", read, marker="o", markersize=2.2, markeredgewidth=0.4, **_ON_IMAGE)
    if fitted_dbm is None:
        model.say("No model")
    else:
        fitted = Quantity("fitted_dbm", "Fitted RSRP (dBm)")
        model.image("Fitted", row.by_ends(fitted_dbm), *_ENDS, fitted, limits_dbm)
    best = dict(zip(_ENDS, np.divmod([true_dbm.argmax()], row.user_beams), strict=True))
    truth.plot("Best pair", best, **_STAR)
    if fitted_dbm is not None:
        model.plot("Best pair", best, **_STAR)


def _history(row: EpisodeRow) -> None:
    """Draw the chosen beam or station over the true RSRP against time, and then the gaps."""
    served, stations = row.arms >= 0, row.task.among_stations
    dots = _DOTS | {"markersize": 3} if stations else _DOTS
    chosen = np.divmod(row.arms[served], row.user_beams)
    for (panel, end), beams in zip(_rsrp_images(row), chosen, strict=False):
        panel.plot("Chosen", {row.step: row.steps[served], end: beams}, **dots)
    if stations:
        names = [escape_label(name, 16) for name in row.data.stations]
        row.panels[0].axes.set_yticks(range(len(names)), names)
    _gaps(row)


def _predictions(row: EpisodeRow) -> None:
    """Draw the beams read, and each prediction at the time that it is for, over the true RSRP."""
    bursts = np.repeat(row.steps, len(row.read_arms) // len(row.steps))
    read, predicted = np.divmod(row.read_arms, row.user_beams), np.divmod(row.arms, row.user_beams)
    for side, (panel, end) in enumerate(_rsrp_images(row, row.settings.ahead)):
        panel.plot("Read", {row.step: bursts, end: read[side]}, **_DOTS)
        places = {row.step: row.steps + row.settings.ahead, end: predicted[side]}
        panel.plot("Predicted for that burst", places, color="red", linewidth=0.8)
    axes = row.panels[-1].axes
    axes.axvspan(0.5, FIRST_SCORED_BURST - 0.5, color="#dddddd", linewidth=0, label="Not scored")
    mean_db = _gaps(row, FIRST_SCORED_BURST).mean()
    axes.set_title(f"Mean gap of this repeat: {mean_db:.2f} dB", loc="right")


def _rsrp_images(row: EpisodeRow, ahead: int = 0) -> list[tuple[Panel, Quantity]]:
    """Draw heat maps of true RSRP by beam and time. Return each one's panel and vertical axis.

    For pairs of beams each end has an image, which shows the best over the other end's beams.
    A station is blank while it is unavailable.
    """
    rsrp_dbm = row.by_ends(row.replay.rewards_dbm)
    top_dbm = np.nanmax(rsrp_dbm, initial=-300)
    limits_dbm = max(np.nanmin(rsrp_dbm, initial=top_dbm - 1), top_dbm - _SHOWN_DEPTH_DB), top_dbm
    ends = [Quantity("station", "Station") if row.task.among_stations else _BEAM]
    images = list(zip(row.panels, _ENDS if row.user_beams > 1 else ends, strict=False))
    for side, (panel, end) in enumerate(images):
        best_dbm, span = np.fmax.reduce(rsrp_dbm, axis=2 - side), (1, len(row.steps) + ahead)
        panel.image("True RSRP", best_dbm, row.step, end, _TRUE_RSRP, limits_dbm, span)
    return images


def _gaps(row: EpisodeRow, first_scored: int = 1) -> np.ndarray:
    """Draw the gap at each step, with the running mean of the scored gaps, and give those."""
    panel, gaps_db = row.panels[-1], row.replay.trace.gaps_db
    gap = Quantity("gap_db", "Gap (dB)")
    top_right = panel.axes.figure.axes[len(row.panels) - 1]
    if panel.axes is not top_right:
        panel.axes.sharey(top_right)
    dots = {"linestyle": "", "marker": ".", "markersize": 1.5, "rasterized": True}
    panel.plot("Gap", {row.step: row.steps, gap: gaps_db}, **dots)
    scored_db = gaps_db[first_scored - 1 :]
    means_db = np.cumsum(scored_db) / np.arange(1, len(scored_db) + 1)
    running = {row.step: row.steps[first_scored - 1 :], gap: means_db}
    panel.plot("Mean gap so far", running, color="black", linewidth=0.8)
    panel.axes.set_title(f"Regret of this repeat: {scored_db.sum():,.0f} dB", loc="right")
    return scored_db


def _probes(row: EpisodeRow) -> None:
    """Draw a line for each probe: its shape, its reading, and the policy's belief after it.

    For pairs of beams, the images show the station's beams.
    """
    (shapes, readings, beliefs), replay = row.panels, row.replay
    beam = _STATION_BEAM if row.user_beams > 1 else _BEAM
    true_dbm = row.by_ends(replay.rewards_dbm[0]).max(axis=-1)
    readings.axes.set_title(f"Chosen beam's gap: {replay.recommended_gap_db:.1f} dB")
    if not replay.steps:
        shapes.plot("True RSRP", {beam: np.arange(len(true_dbm)), _POWER: true_dbm}, color=MUTED)
        readings.say("No probes")
        beliefs.say("No probes")
        return
    gain = Quantity("gain_db", "Probe's gain, relative to the highest (dB)")
    gains = _probe_gains(row)
    gains_db = 10 * np.log10(np.maximum(gains / np.fmax.reduce(gains, None, initial=1e-300), 1e-10))
    limits_db, every_probe = (-_SHAPE_DEPTH_DB, 0), (1, len(gains))
    shapes.image("Shape", gains_db.T, beam, _PROBE, gain, limits_db, y_span=every_probe)
    reading = Quantity("reading_dbm", "Reading (dBm)")
    heard = {reading: replay.trace.readings_dbm, _PROBE: row.steps}
    readings.plot("Reading", heard, linestyle="", marker="x")
    if replay.beliefs is None:
        beliefs.say("No model")
    else:
        values, shade, limits = _shaded_beliefs(row.by_ends(replay.beliefs), replay)
        beliefs.image("Belief", values.T, beam, _PROBE, shade, limits, y_span=(1, len(values)))
        kind = "Posterior" if replay.beliefs_are_chances else "Score"
        when = "the probe's round" if row.settings.round_sizes else "the probe"
        beliefs.axes.set_title(f"{kind} after {when}", loc="right")

    foot = 1.06 * len(gains) + 0.8
    for panel in (shapes, beliefs):
        best = {beam: [true_dbm.argmax()], _PROBE: [foot]}
        panel.plot("Best beam", best, clip_on=False, **_STAR)
        panel.axes.set_xlim(-0.5, len(true_dbm) - 0.5)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=True).tick_values(1, len(gains))
    for panel in row.panels:
        panel.axes.set_yticks([tick for tick in ticks if 1 <= tick <= len(gains)])
        panel.axes.set_ylim(2 * foot - len(gains) - 0.5, 0.5)


def _probe_gains(row: EpisodeRow) -> np.ndarray:
    """Give each probe's gain in the direction of each beam, as (probes, station's beams).

    If the beams' shapes are unknown, a data beam has gain 1 at itself, and a probing beam NaN.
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
    """Scale beliefs for an image: probabilities by log10, and scores from 0 to 1 at each probe."""
    if replay.beliefs_are_chances:
        chance = Quantity("log10_chance", "Posterior (log10 of each beam's chance)")
        return np.log10(beliefs.sum(axis=-1).clip(1e-30)), chance, (np.log10(_LEAST_CHANCE), 0)
    scores = np.ma.masked_invalid(beliefs).max(axis=-1)
    scores -= scores.min(axis=1, keepdims=True)
    shares = scores / np.maximum(scores.max(axis=1, keepdims=True), 1e-30)
    return shares.filled(np.nan), Quantity("relative_score", "Score, from least to most"), (0, 1)


# For each kind of row: its drawing, its panels' widths, and their widths for pairs of beams.
_KINDS: dict[str, tuple[Callable[[EpisodeRow], None], list[int], list[int]]] = {
    "beams": (_beams, [5, 3], [4, 4, 3]),
    "history": (_history, [5, 3], [4, 4, 3]),
    "predictions": (_predictions, [5, 3], [4, 4, 3]),
    "probes": (_probes, [3, 1, 3], [3, 1, 3]),
}
