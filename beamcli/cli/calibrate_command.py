"""`beamcli calibrate`, and what it says of each array."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from beamcli.experiments.calibration import StationCalibration


def calibrate(
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE.h5", help="The sweeps. Default: the cache prepared last."),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="FILE.csv", help="The calibration, for run --calibration.")
    ] = Path("calibration.csv"),
) -> None:
    """Estimate each element's gain and phase from ordinary power sweeps.

    Calibrate on other links than those that you report.
    """
    from beamcli.experiments import calibration

    found = calibration.calibrate(data, out)
    lines = [line for name, each in found.stations.items() for line in _described(name, each)]
    if unsettled := [name for name, each in found.stations.items() if not each.settled]:
        lines.append(
            f"These beams cannot settle the phases of {', '.join(unsettled)}: other errors give "
            "nearly the same powers. The result describes these beams, and may mislead a policy "
            "that forms its own. Add pseudo-random beams: about as many as there are antennas."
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
