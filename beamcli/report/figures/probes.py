"""One replayed episode of probing."""

import numpy as np
from matplotlib.ticker import MaxNLocator

from beamcli.experiments.replay import Replay
from beamcli.radio.codebook import Codebook
from beamcli.report.drawing.panels import Span
from beamcli.report.drawing.picture import Quantity
from beamcli.report.figures.episode_row import BEAM, ON_IMAGE, STATION_BEAM, Row

_PROBE = Quantity("probe", "Probe")
_SHAPE_DEPTH_DB = 25
_LEAST_CHANCE = 1e-4


def draw_probes(row: Row) -> None:
    """Down the page go the probes: each one's shape, its reading, and what is believed after it.

    On pairs the pictures are over the station's beams.
    """
    (shapes, readings, beliefs), replay = row.panels, row.replay
    beam = STATION_BEAM if row.user_beams > 1 else BEAM
    gain = Quantity("gain_db", "Probe's gain, under the highest (dB)")
    gains = _probe_gains(row)
    gains_db = 10 * np.log10(np.maximum(gains / gains.max(), 1e-10))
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
        panel.plot("Best beam", best, marker="*", markersize=7, clip_on=False, **ON_IMAGE)
        panel.axes.set_xlim(-0.5, len(true_dbm) - 0.5)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=True).tick_values(1, len(gains))
    for panel in row.panels:
        panel.axes.set_yticks([tick for tick in ticks if 1 <= tick <= len(gains)])
        panel.axes.set_ylim(2 * foot - len(gains) - 0.5, 0.5)


def _probe_gains(row: Row) -> np.ndarray:
    """(probes, station's beams): each probe's gain in the direction of each beam.

    Where the beams' shapes are unknown, a probe marks only its own beam.
    """
    arms, codebook = row.data.beams, row.codebook
    gains = (
        np.eye(arms // row.user_beams)
        if codebook is None
        else codebook.gains(codebook.directions).T
    )
    if codebook is not None and row.replay.probing_beams is not None:
        own = Codebook(codebook.array, row.replay.probing_beams)
        gains = np.vstack([gains, own.gains(codebook.directions).T])
    own_places = row.arms - arms + arms // row.user_beams
    return gains[np.where(row.arms < arms, row.arms // row.user_beams, own_places)]


def _shaded_beliefs(beliefs: np.ndarray, replay: Replay) -> tuple[np.ndarray, Quantity, Span]:
    """Chances are shaded on a log scale. Scores have no unit, so each probe's span the shades."""
    if replay.beliefs_are_chances:
        chance = Quantity("log10_chance", "Posterior (log10 of each beam's chance)")
        return np.log10(beliefs.sum(axis=-1).clip(1e-30)), chance, (np.log10(_LEAST_CHANCE), 0)
    scores = np.ma.masked_invalid(beliefs).max(axis=-1)
    scores -= scores.min(axis=1, keepdims=True)
    shares = scores / np.maximum(scores.max(axis=1, keepdims=True), 1e-30)
    return shares.filled(np.nan), Quantity("relative_score", "Score, from least to most"), (0, 1)
