"""`beamcli export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import beamcli
from beamcli.cli.options import given, with_flags
from beamcli.settings.exporting import EXPORT_SETTINGS
from beamcli.settings.running import RunSettings


@with_flags(RunSettings, only=EXPORT_SETTINGS)
def export(
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE.h5", help="A cache. Default: the one prepared last."),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The file to write: .npz, .mat or .csv.")
    ] = Path("data_set.npz"),
    **flags: Any,
) -> None:
    """Write a data set for supervised learning: Set B's readings, positions and labels.

    The readings are exactly those that `run --task probe` gives a policy with the same flags. Set B
    is evenly spaced unless --set-b says otherwise. To score your model, give `run` its predictions
    with --algo predictions:file=FILE.csv.
    """
    beamcli.export(data, out, **given(flags))
