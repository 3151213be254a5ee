"""`beamcli calibrate`, and the summary that it prints for each array."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from beamcli.experiments.calibration import StationCalibration


def calibrate(
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE.h5", help="The cache to fit. Default: the one prepared last."),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="FILE.csv", help="The file to write, for run --calibration.")
    ] = Path("calibration.csv"),
    random_beams: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="For ray tracing or channels, also simulate N pseudo-random beams in each sweep. "
            "Default: one for each antenna.",
        ),
    ] = None,
) -> None:
    """Estimate the gain and phase error of each antenna element from sweeps of RSRP.

    Calibrate on a training part: `run` refuses a calibration that was fitted on the scored links.
    """
    from beamcli.experiments import calibration

    found = calibration.calibrate(data, out, random_beams)
    lines = [line for name in found.stations for line in _described(name, found.stations[name])]
    if found.random_beams:
        lines.insert(0, f"Each sweep also has {found.random_beams} simulated pseudo-random beams.")
    if unsettled := [name for name, station in found.stations.items() if not station.settled]:
        lines.append(
            f"These beams cannot settle the phases of {', '.join(unsettled)}, because other errors "
            "give nearly the same powers. The result holds for these beams only, so it will not be "
            "used where policies form beams of their own. To settle the phases, also measure about "
            "as many pseudo-random beams as there are antennas."
        )
    print(*lines, f"Wrote {found.path}", sep="\n", file=sys.stderr)


def _described(name: str, station: "StationCalibration") -> list[str]:
    import numpy as np

    fit = (
        f"{name}: fitted on {station.fitted_sweeps:,} sweeps. On {station.held_out_sweeps:,} "
        f"others, the unexplained power went from {station.ideal_misfit:.2%} to "
        f"{station.misfit:.2%}."
    )
    if not station.better:
        return [fit, "  That is no better than an ideal array, so its elements are left ideal."]
    magnitudes = abs(station.gains)
    live = magnitudes > np.median(magnitudes) / 5
    errors = (
        f"  Its errors are {np.angle(station.gains[live], deg=True).std():.0f} degrees and "
        f"{20 * np.log10(magnitudes[live]).std():.1f} dB"
    )
    if station.settled and not live.all():
        errors += f", and these elements look dead: {', '.join(map(str, np.flatnonzero(~live)))}"
    return [fit, f"{errors}."]
