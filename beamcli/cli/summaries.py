"""The sentences with which `prepare`, `tune` and `calibrate` say what they did."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from beamcli.dataset.prepare import Prepared
    from beamcli.experiments.calibration import Calibration, StationCalibration
    from beamcli.experiments.tune import Tuned


def of_prepare(prepared: Prepared) -> str:
    summary = prepared.summary
    frequency = f", {summary.frequency_hz / 1e9:g} GHz" if summary.frequency_hz else ""
    left_out = ", ".join(f"{count:,} {cause}" for cause, count in summary.left_out.items())
    beams = f"{summary.beams:,} beams"
    if summary.user_beams > 1:
        beams = f"{summary.beams // summary.user_beams:,} x {summary.user_beams:,} beam pairs"
    if summary.probing_beams:
        beams += f" and {summary.probing_beams:,} probing beams"
    lines = [
        f"{summary.scenario}: {summary.source_format}{frequency}",
        *prepared.understood,
        f"Stations: {', '.join(summary.stations)}",
        f"Kept {summary.links:,} links of {beams}; left out {left_out or 'none'}",
        f"{prepared.path} is up to date" if prepared.reused else f"Wrote {prepared.path}",
    ]
    return "\n".join(lines)


def of_tune(tuned: Tuned) -> str:
    before, after, gain, low, high = (
        "?" if value is None else format(value, tuned.score.format)
        for value in (tuned.before, tuned.after, *tuned.gain)
    )
    is_clear = tuned.gain.low is not None and tuned.gain.low > 0
    return (
        f"{tuned.algo}: {tuned.score.title} went from {before} to {after} on fresh noise, "
        f"after {tuned.trials} trials. The gain of {gain} [{low}, {high}] is "
        f"{'beyond' if is_clear else 'not beyond'} chance."
    )


def of_calibrate(found: Calibration) -> str:
    lines = []
    if found.random_beams:
        lines.append(f"Each sweep also has {found.random_beams} simulated pseudo-random beams.")
    lines += [_of_station(name, station) for name, station in found.stations.items()]
    if unsettled := [name for name, station in found.stations.items() if not station.settled]:
        lines.append(
            f"These beams cannot settle the phases of {', '.join(unsettled)}, because other errors "
            "give nearly the same powers. The result holds for these beams only, so it will not be "
            "used where policies form beams of their own. To settle the phases, also measure about "
            "as many pseudo-random beams as there are antennas."
        )
    return "\n".join([*lines, f"Wrote {found.path}"])


def _of_station(name: str, station: StationCalibration) -> str:
    import numpy as np

    fit = (
        f"{name}: fitted on {station.fitted_sweeps:,} sweeps. On {station.held_out_sweeps:,} "
        f"others, the unexplained power went from {station.ideal_misfit:.2%} to "
        f"{station.misfit:.2%}."
    )
    if not station.better:
        return f"{fit}\n  That is no better than an ideal array, so its elements are left ideal."
    magnitudes = abs(station.gains)
    live = magnitudes > np.median(magnitudes) / 5
    errors = (
        f"Its errors are {np.angle(station.gains[live], deg=True).std():.0f} degrees and "
        f"{20 * np.log10(magnitudes[live]).std():.1f} dB"
    )
    if station.settled and not live.all():
        errors += f", and these elements look dead: {', '.join(map(str, np.flatnonzero(~live)))}"
    return f"{fit}\n  {errors}."
